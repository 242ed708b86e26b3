"""Ledgers whose actions hide outcomes, and overrides. On both stores."""

from dataclasses import replace

import numpy as np
import pytest

import hedgecast as hc
from hedgecast.ledger import learner, status
from hedgecast.ledger.results import Observed, Repaired
from tests.hiding import BLOCKING, BY_AMOUNT, hiding, payments, run_daily
from tests.online.test_hiding import KINDS, part, rows_for

SILENCE_IS_NO = {"settle_after": 5, "on_expiry": 0}


def column(book, name):
    return book.history()[name].to_pylist()


def counts(book):
    found = book.status().forecaster
    return {name: getattr(found, name) for name in ("resolved", "open", "hidden", "voided") if getattr(found, name)}


@pytest.mark.slow
@pytest.mark.parametrize("waiting", [{}, SILENCE_IS_NO], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_two_processes_and_a_rebuild_issue_what_a_replay_does(path, kind, waiting, monkeypatch):
    monkeypatch.setattr(learner, "SAVE_EVERY", 70)
    f = KINDS[kind](explore=0.2, seed=0, **waiting)
    books = hc.Ledger.create(path, f), hc.Ledger(path)
    p, y, inputs = rows_for(f, 240)
    days = np.arange(240) // 20
    expected = f.replay(p, y, issued_at=days, known_at=days + 0.5, **inputs)
    for day, rows in enumerate(np.split(np.arange(240), 12)):
        book = books[day % 3 % 2]
        for _ in range(2):
            found = book.forecast_many(rows, p[rows], at=day, **part(inputs, rows))
            assert np.array_equal(found, expected[rows])
            for name in ("action", "propensity", "explored"):
                assert getattr(found, name).tolist() == getattr(expected, name)[rows].tolist()
        assert book.observe_many(rows, y[rows], at=day + 0.5) == Observed(20, 0, 0)
        if day == 7:
            book.rebuild()

    assert column(book, "outcome") == y.tolist()
    assert column(book, "propensity") == expected.propensity.tolist()
    assert [state == "hidden" for state in column(book, "state")] == (expected.action == "block").tolist()
    key = int(np.flatnonzero(expected.explored)[0])
    for issued in (book.get(key), book.forecast(key, p[key], at=11, **part(inputs, key))):
        assert (issued.action, issued.propensity, issued.explored) == (
            expected.action[key],
            expected.propensity[key],
            True,
        )
    assert book.status().hidden.explored == expected.explored.sum()


def test_nothing_that_is_said_of_a_hidden_row_is_learned(path):
    book = hc.Ledger.create(path, hc.Recalibrator(decision=hiding(), explore=0, **SILENCE_IS_NO))
    book.forecast_many(range(400), [0.9] * 400, at=0)
    book.observe_many(range(100), [0] * 100, at=1)
    assert book.correct(range(100, 200), [0] * 100) == book.void(range(200, 300)) == Repaired(100, 0, 0)
    book.advance(9)
    assert book.retrained(keys=range(400), p=[0.9] * 400) == 0
    book.rebuild()
    assert book.forecast("next", 0.9, at=9).p == pytest.approx(0.9)
    assert (counts(book), book.status().after) == ({"hidden": 401}, None)


def test_a_capacity_for_one_call_alone_is_refused(path):
    book = hc.Ledger.create(path, hc.Recalibrator(decision=hiding()))
    with pytest.raises(hc.InputError, match="must have one of its own"):
        book.forecast_many(["a"], [0.9], capacity={"block": 0})


def test_a_payment_that_a_person_blocks_is_not_learned_as_honest(path):
    costs = {"allow": [0, 70], "block": [20, 20]}
    book = hc.Ledger.create(path, hc.Recalibrator(decision=hiding(costs), **SILENCE_IS_NO))
    other = hc.Ledger(path)
    book.forecast_many(["a", "b", "c"], [0.1] * 3, at=0)
    book.observe("b", 1, at=1)
    assert book.override(["a", "b"], "block", reason="stolen") == Repaired(2, 0, 0)
    assert book.override("a", "block") == Repaired(0, 1, 0)
    book.observe("a", 0, at=1)
    book.advance(9)
    for _ in range(2):
        assert counts(book) == counts(other) == {"resolved": 1, "voided": 2}
        found = book.status()
        assert (found.after.rows, found.overridden, found.cost.value) == (1, 2, pytest.approx(40 / 3))
        assert (found.is_partial, found.conclusion) == (True, "cannot tell")
        book.rebuild()
    assert (column(book, "action"), column(book, "taken")) == (["allow"] * 3, ["block", "block", "allow"])
    assert book.get("a").action == "allow"

    book.forecast("d", 0.1, at=9)  # This learns from "c".
    assert book.override("c", "block").need_rebuild == book.override("a", "allow").need_rebuild == 1
    undone = book.log()[-2].batch
    book.rebuild(without=undone)
    assert column(book, "taken") == ["allow", "block", "allow", "allow"]
    assert counts(book) == {"resolved": 2, "open": 1, "voided": 1}


def test_a_payment_that_a_person_lets_through_is_priced_and_not_learned(path):
    book = hc.Ledger.create(path, hc.Recalibrator(decision=hiding(), explore=0, **SILENCE_IS_NO))
    book.forecast_many(["fraud", "quiet"], [0.9] * 2, at=0)
    assert book.override(["fraud", "quiet"], ["allow"] * 2) == Repaired(2, 0, 0)
    book.observe("fraud", 1, at=1)
    book.advance(9)
    found = book.status()
    assert (found.cost.value, found.after, counts(book)) == (35, None, {"hidden": 2})


def test_an_override_changes_only_the_cost_where_nothing_is_hidden(path):
    book = hc.Ledger.create(path, hc.Recalibrator(decision=hc.Decision.from_costs(BLOCKING)))
    book.forecast_many(["a", "b"], [0.1, 0.1])
    book.override("a", "block")
    book.observe_many(["a", "b"], [0, 0])
    found = book.status()
    assert (found.cost.value, counts(book), [each.rows for each in found.actions]) == (15, {"resolved": 2}, [1, 1])
    for key, action, message in (
        ("a", "blok", "'blok' is not one"),
        ("z", "block", "no forecast"),
        (["a", "a"], list(BLOCKING), "twice"),
    ):
        with pytest.raises(hc.InputError, match=message):
            book.override(key, action)


def test_a_ledger_that_voided_its_blocks_states_no_cost_and_can_start_to_explore(path):
    book = hc.Ledger.create(path, hc.Recalibrator(decision=hc.Decision.from_costs(BLOCKING), seed=0))
    log = payments(0, days=10)
    blocked = book.forecast_many(range(5000), log.score).action == "block"
    book.void(np.flatnonzero(blocked))
    book.observe_many(np.flatnonzero(~blocked), log.fraud[~blocked])
    found = book.status(tolerance=0.1)
    assert (found.cost, found.after.decision, found.before.decision) == (None, None, None)
    assert (found.after.conclusion, found.conclusion) == ("within tolerance", "cannot tell")
    assert found.verdict.startswith("Cannot tell")
    assert "--hides" in found.next_step

    book.rebuild(hc.Recalibrator(decision=hiding(), seed=0))
    found = book.status()
    assert (found.cost, found.hidden.unexplorable, found.forecaster.voided) == (None, blocked.sum(), 0)
    assert book.get(int(blocked.argmax())).propensity == 0 < book.forecast("new", 0.9).propensity < 1
    with pytest.raises(hc.InputError, match="must hide just those"):
        book.rebuild(without=book.log()[-1].batch)


def daily_ledger(folder, log, costs=BLOCKING, **options):
    book = hc.Ledger.create(folder / "a.db", hc.Recalibrator(decision=hiding(costs), seed=0, **options))
    return book, run_daily(book, hiding(costs), log)


def test_the_figures_are_the_weighted_ones_on_any_size_of_page(tmp_path, monkeypatch):
    log = payments(0, days=12)
    book, actions = daily_ledger(tmp_path, log, BY_AMOUNT, explore=0.2)
    p, chance, explored = (np.array(column(book, name)) for name in ("forecast", "propensity", "explored"))
    weight = (actions == "allow") / chance
    blocking = 0.4 * log.amount * (1 - log.fraud)
    expected = 0.4 * log.amount * (1 - p)
    hidden_total = expected[actions == "block"].sum() + ((1 / chance - 1) * (blocking - expected))[explored].sum()
    allowing = log.amount * log.fraud
    for cells in (status.PAGE_CELLS, 1500):
        monkeypatch.setattr(status, "PAGE_CELLS", cells)
        found = book.status()
        assert found.cost.value == pytest.approx((allowing[actions == "allow"].sum() + hidden_total) / len(p))
        assert found.actions[1].cost == pytest.approx(hidden_total / (actions == "block").sum())
        assert found.hidden.exploring_cost == pytest.approx((allowing - blocking)[explored].sum() / len(p))
        assert found.hidden.saving.value == pytest.approx(np.average(allowing - blocking, weights=weight * explored))
        assert found.after.brier == pytest.approx(np.average((p - log.fraud) ** 2, weights=weight))
        assert found.before.brier == pytest.approx(np.average((log.score - log.fraud) ** 2, weights=weight))
        assert found.versions[0].brier_after == pytest.approx(found.after.brier)
        assert found.hidden.audit.rows == explored.sum()
        assert found.cost.low < log.cost(hiding(BY_AMOUNT), actions).mean() < found.cost.high
    assert 'exploring_cost{ledger="' in book.metrics()
    assert "Could not be explored" in found.to_html()


def test_the_interval_allows_for_a_large_stake_that_was_not_drawn(tmp_path):
    log = payments(0, days=12)
    log.amount[np.flatnonzero(log.score > 0.5)[5]] = 1e6
    cost = daily_ledger(tmp_path, log, BY_AMOUNT)[0].status().cost
    assert cost.high - cost.value > 5 * 0.4e6 / len(log.day)


@pytest.mark.parametrize("waiting", [{}, SILENCE_IS_NO], ids=str)
def test_hidden_rows_count_in_the_cost_only_once_the_others_of_their_day_do(tmp_path, waiting):
    book = hc.Ledger.create(
        tmp_path / "a.db", hc.Recalibrator(decision=hiding({"allow": [0, 70], "block": [20, 20]}), explore=0, **waiting)
    )
    book.forecast_many(range(10), [0.1, 0.9] * 5, at=0)
    assert book.status().cost is None
    book.observe_many(range(0, 10, 2), [0] * 5, at=1)
    book.forecast_many(range(10, 20), [0.1, 0.9] * 5, at=6)
    assert book.status().cost.value == 10


def test_without_exploring_it_gives_no_all_clear_and_no_cost_that_it_cannot_know(tmp_path):
    book, actions = daily_ledger(tmp_path, payments(0, days=20), explore=0)
    found = book.status(tolerance=0.1)
    assert (found.after.conclusion, found.conclusion) == ("within tolerance", "cannot tell")
    assert (found.cost, found.actions[1].cost, found.forecaster.regret) == (None, None, None)
    assert f"Nothing is known of {(actions == 'block').sum():,} hidden rows" in found.verdict
    assert "as exploring is off" in found.verdict
    assert "Nothing needs doing" not in found.next_step


def test_an_all_clear_needs_the_hidden_side_too(tmp_path):
    found = daily_ledger(tmp_path, payments(0, days=30), explore=0.5)[0].status(tolerance=0.15)
    assert (found.conclusion, found.next_step) == ("within tolerance", "Nothing needs doing.")
    unsure = replace(found.hidden, audit=None)
    assert replace(found, hidden=unsure).conclusion == "within tolerance"  # Blocking is shown to pay.
    assert replace(found, hidden=replace(unsure, saving=None)).conclusion == "cannot tell"


def test_the_trap_is_a_finding_and_an_alarm_of_its_own(tmp_path):
    book, _ = daily_ledger(tmp_path, payments(0, days=60, trap_from=30))
    found = book.status()
    assert (found.conclusion, found.hidden.audit.conclusion, found.needs_a_person) == ("miscalibrated",) * 2 + (True,)
    assert (found.hidden.alarm.direction, found.alarm.on) == ("too high", False)
    assert found.verdict.startswith("Miscalibrated. Where the action hides the outcome")
    assert hc.Ledger(book.path).acknowledge()
    assert not book.status().needs_a_person


def ledger_with_mishaps(folder, mishap, **options):
    """Thirty days of right scores. From the twentieth on, `mishap` has the explored rows in place of their outcomes."""
    book = hc.Ledger.create(folder / "a.db", hc.Recalibrator(decision=hiding(), explore=0.3, seed=0, **options))
    log = payments(0, days=30)
    missing = 0
    for day, rows in enumerate(np.split(np.arange(len(log.day)), 30)):
        found = book.forecast_many(rows, log.score[rows], at=day)
        is_missing = found.explored & (day >= 20 and mishap is not None)
        if is_missing.any():
            mishap(book, rows[is_missing])
        seen = rows[(found.action == "allow") & ~is_missing]
        book.observe_many(seen, log.fraud[seen], at=day + 0.5)
        missing += is_missing.sum()
    book.advance(40)
    return book, missing


MISHAPS = {
    "left open": (lambda book, keys: None, {}),
    "expired": (lambda book, keys: None, {"expire_after": 3}),
    "void": (lambda book, keys: book.void(keys), {}),
    "blocked by a rule": (lambda book, keys: book.override(keys, "block"), {}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MISHAPS)
def test_explored_rows_with_no_outcome_bar_an_all_clear_and_a_cost(tmp_path, name):
    mishap, options = MISHAPS[name]
    book, missing = ledger_with_mishaps(tmp_path, mishap, **options)
    found = book.status(tolerance=0.15)
    assert 0.9 * missing < found.hidden.unanswered <= missing
    assert (found.after.conclusion, found.hidden.audit.conclusion) == ("within tolerance",) * 2
    assert (found.conclusion, found.hidden.conclusion) == ("cannot tell",) * 2
    assert (found.cost, found.is_partial, found.hidden.leaves_doubt) == (None, True, True)
    assert found.actions[1].cost is None
    assert "should have an outcome by now" in found.verdict
    assert "report their outcomes" in found.next_step
    assert ("nothing is promised" in found.forecaster.promise.lower()) == (name != "left open")


@pytest.mark.slow
def test_explored_rows_that_are_as_late_as_the_others_are_not_overdue(tmp_path, rng):
    book = hc.Ledger.create(tmp_path / "a.db", hc.Recalibrator(decision=hiding(), explore=0.3, seed=0))
    log = payments(0, days=300)  # With fewer, it is not shown that the half which is reported is like the rest.
    allowed = book.forecast_many(range(len(log.day)), log.score).action == "allow"
    seen = np.flatnonzero(allowed & (rng.random(len(allowed)) < 0.5))
    book.observe_many(seen, log.fraud[seen])
    found = book.status(tolerance=0.15)
    assert (found.hidden.unanswered, found.is_partial, found.hidden.has_gaps) == (0, False, False)
    assert found.cost is not None


def test_appeals_and_two_hiding_actions_are_priced_from_the_explored_rows(tmp_path):
    costs = {"allow": [0, 70], "hold": [12, 30], "block": [30, 0]}
    decision = hc.Decision.from_costs(costs, hides=["hold", "block"])
    book = hc.Ledger.create(tmp_path / "a.db", hc.Recalibrator(decision=decision, explore=0.2, seed=0))
    log = payments(0, days=12)
    found = book.forecast_many(range(len(log.day)), log.score)
    appeals = (found.action != "allow") & (log.fraud == 0)
    book.override(np.flatnonzero(appeals), "allow")
    seen = np.flatnonzero(appeals | (found.action == "allow"))
    book.observe_many(seen, log.fraud[seen])

    table = np.array(list(costs.values()))
    expected = np.outer(1 - found.p, table[:, 0]) + np.outer(found.p, table[:, 1])
    best = 1 + expected[:, 1:].argmin(axis=1)
    forecast, happened = expected[np.arange(len(best)), best], table[best, log.fraud]
    total = table[0, log.fraud[seen]].sum() + np.delete(forecast, seen).sum()
    total += ((happened - forecast) * (found.explored * (1 / found.propensity - 1) - appeals)).sum()
    status_now = book.status()
    assert status_now.cost.value == pytest.approx(total / len(best))
    assert all(min(costs[each.action]) <= each.cost <= max(costs[each.action]) for each in status_now.actions)


def test_an_override_of_a_row_whose_outcome_is_waiting_reaches_other_processes(path):
    book = hc.Ledger.create(path, hc.Recalibrator(decision=hiding(), **SILENCE_IS_NO))
    other = hc.Ledger(path)
    book.forecast("a", 0.1, at=0)
    book.observe("a", 1, at=1)
    assert counts(other) == {"open": 1}
    book.override("a", "block")
    book.advance(9)
    assert counts(book) == counts(other) == counts(hc.Ledger(path)) == {"voided": 1}
