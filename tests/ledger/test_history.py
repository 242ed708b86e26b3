"""What was given and what was issued stay as they were, whatever is mended later. On both stores."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import numpy as np
import pytest

import hedgecast as hc
from hedgecast.ledger import learner
from hedgecast.ledger.learner import Learner
from tests.ledger.stores import take_away

pytestmark = pytest.mark.filterwarnings("ignore:.* stamped")
START = datetime(2024, 1, 1, 9)
DAY = timedelta(days=1)


def blocking_at(cost, **settings):
    return hc.Recalibrator(decision=hc.Decision.from_costs({"allow": [0, "amount"], "block": [cost, cost]}), **settings)


def column(book, name):
    return book.history()[name].to_pylist()


def test_a_mistyped_winding_back_needs_confirming_and_can_be_undone(path):
    book = hc.Ledger.create(path, hc.Recalibrator(expire_after=5 * DAY))
    days = [START + day * DAY for day in range(30)]
    book.forecast_many(range(30), [0.5] * 30, at=days)
    for mistyped in (datetime(2023, 1, 30), days[3]):
        with pytest.raises(hc.InputError, match="of the 30 forecasts for mistakes"):
            book.rebuild(back_to=mistyped)
    book.rebuild(back_to=days[3], allow_jump=True)
    assert (column(book, "issued_at"), max(column(book, "stamped_at"))) == (days, days[3])
    assert book.status().forecaster.expired == 0
    book.rebuild(without=book.log()[-1].batch)
    assert column(book, "stamped_at") == days
    assert book.status().forecaster.expired == 24


def test_a_handle_follows_the_ledger_that_takes_the_place_of_its_own(path, monkeypatch):
    monkeypatch.setattr(learner, "SAVE_EVERY", 1)
    service = hc.Ledger.create(path, hc.Recalibrator(cells=4))
    take_away(path)
    hc.Ledger.create(path, hc.Recalibrator(cells=9))
    with pytest.warns(UserWarning, match="another ledger has taken the place"):
        service.forecast_many(range(50), [0.5] * 50)
    with hc.Ledger(path).sessions.open() as session:
        assert (session.learner.forecaster.cells, session.learner.stream.counts.issued) == (9, 50)


@pytest.mark.filterwarnings("ignore:.*expired")
def test_a_batch_that_failed_leaves_no_gap_in_time(path, monkeypatch):
    book = hc.Ledger.create(path, hc.Recalibrator(expire_after=1200))
    book.forecast("first", 0.5)
    with monkeypatch.context() as patch:
        patch.setattr(Learner, "save_if_due", lambda self: 1 / 0)  # By then its ids have been drawn.
        with pytest.raises(ZeroDivisionError):
            book.forecast_many(range(1000), [0.5] * 1000)
    book.forecast_many(range(1000), [0.5] * 1000)
    book.rebuild()
    status = book.status().forecaster
    assert (status.issued, status.open, status.expired) == (1001, 1001, 0)


def test_an_action_is_stored_and_other_inputs_are_a_conflict(path):
    book = hc.Ledger.create(path, blocking_at(5, features=["shop", "hour"]))
    inputs = {"features": {"shop": "a", "hour": 3}, "data": {"amount": 8}}
    issued = book.forecast("a", 0.5, **inputs)
    book.rebuild(blocking_at(1, features=["shop", "hour"]))
    assert (issued.action, book.forecast("b", 0.5, **inputs).action) == ("allow", "block")
    assert book.forecast("a", 0.5, **inputs) == book.get("a") == issued
    assert column(book, "action") == ["allow", "block"]
    for other, what in (
        ({"data": {"amount": 80}}, "other costs"),
        ({"features": {"shop": "b", "hour": 3}}, "other features"),
        ({"features": {"shop": "a", "hour": 4}}, "other features"),
    ):
        with pytest.raises(hc.InputError, match=what):
            book.forecast("a", 0.5, **inputs | other)
    with pytest.raises(hc.InputError, match="no forecast for key 'c'"):
        book.get("c")

    book.rebuild(without=book.log()[0].batch)
    assert book.forecast("c", 0.5, **inputs).action == "allow"


def test_a_forecast_that_is_stamped_after_its_settling_time_still_waits_for_its_outcome(path, rng):
    book = hc.Ledger.create(path, hc.Recalibrator(on_expiry=0, settle_after=DAY, seed=0))
    book.forecast("before", 0.5, at=START - DAY / 2)
    book.observe("before", 1, at=START.replace(hour=23))
    found = book.forecast_many(range(500), [0.5] * 500, at=START, settle_at=[START.replace(hour=18)] * 500)
    assert found.min() > 0.45
    assert book.observe_many(range(500), rng.random(500) < 0.5, at=START.replace(hour=17)).late == 0
    assert set(column(book, "settle_at")[1:]) == {START.replace(hour=18)}


def test_threads_share_one_learner(path, monkeypatch):
    book = hc.Ledger.create(path, hc.Recalibrator())
    loads = []
    monkeypatch.setattr(Learner, "loaded", loads.append)
    with ThreadPoolExecutor(12) as threads:
        list(threads.map(book.forecast, range(60), [0.5] * 60))
    assert (loads, book.status().forecaster.issued) == ([], 60)


@pytest.mark.filterwarnings("ignore:.*groups")
def test_taking_out_a_file_frees_its_groups(path):
    book = hc.Ledger.create(path, hc.Recalibrator(groups="shop"))
    book.forecast_many(range(300), [0.5] * 300, groups=np.arange(300))
    book.forecast("a", 0.5, groups="north")
    book.rebuild(without=1)
    with book.sessions.open() as session:
        assert list(session.learner.algorithm.groups.numbers) == [(0, "north")]


def test_taking_out_a_misdated_batch_winds_back_the_undated_outcomes_after_it(path):
    book = hc.Ledger.create(path, hc.Recalibrator(expire_after=9))
    book.forecast_many(["a", "b"], [0.5] * 2, at=1)
    book.forecast_many(["c", "d"], [0.5] * 2, at=366, allow_jump=True)
    book.observe("a", 1)
    book.rebuild(without=2)
    book.forecast("e", 0.5, at=2)
    assert (column(book, "stamped_at")[-1], column(book, "state")[:2]) == (2, ["resolved", "open"])


def test_a_batch_keeps_to_its_capacity_and_a_retry_does_not_go_beyond_it(path):
    book = hc.Ledger.create(path, blocking_at(1))
    amounts = np.array([10, 40, 20, 30, 50, 60])

    def actions(rows):
        data = {"amount": amounts[:rows]}
        return book.forecast_many(range(rows), [0.5] * rows, data=data, capacity={"block": 2}).action.tolist()

    assert actions(4) == ["allow", "block", "allow", "block"]
    assert actions(6) == ["allow", "block", "allow", "block", "allow", "allow"] == column(book, "action")


def test_status_and_metrics_give_the_share_and_the_cost_of_each_action_that_was_issued(path):
    book = hc.Ledger.create(path, blocking_at(5))
    book.forecast_many(list("abdc"), [0.1, 0.1, 0.9, 0.1], data={"amount": [10, 20, 40, 30]})
    book.observe_many(["a", "b", "d"], [0, 1, 1])
    status = book.status()
    found = [(each.action, each.rows, each.share, each.judged, each.cost) for each in status.actions]
    assert found == [("allow", 3, 0.75, 2, 10), ("block", 1, 0.25, 1, 5)]
    assert status.cost.value == pytest.approx(25 / 3)
    assert f'hedgecast_action_share{{action="block",ledger="{book.path}"}} 0.25' in book.metrics()
    assert column(book, "amount") == [10, 20, 40, 30]


def test_metrics_leave_the_hosts_own_alone(path, tmp_path, monkeypatch):
    from prometheus_client import values

    (folder := tmp_path / "shared").mkdir()
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(folder))
    monkeypatch.setattr(values, "ValueClass", values.get_value_class())
    assert "hedgecast_forecasts" in hc.Ledger.create(path, hc.Recalibrator()).metrics()
    assert not list(folder.iterdir())


def test_an_export_reads_back(path, run, tmp_path):
    book = hc.Ledger.create(path, hc.Recalibrator(groups="state"))
    book.forecast_many(["-Nx3a", "=1+1", "b"], [0.5] * 3, groups=["NY", "CA", "NY"])
    run("ledger", "export", path, "--out", "all.csv")
    assert (tmp_path / "all.csv").read_text().startswith("key,group_state,score")
    run("ledger", "void", path, "all.csv", "--key", "key")
    assert column(book, "state") == ["void"] * 3


@pytest.mark.parametrize("waiting", [{}, {"expire_after": 70}, {"settle_after": 70, "on_expiry": 0}])
def test_little_memory_changes_no_forecast(place, waiting, rng, monkeypatch):
    p = rng.random(600)
    features = {"x": rng.random(600), "shop": rng.choice(list("abc"), 600)}
    found = []
    for most_held in (10**5, 16):
        monkeypatch.setattr(learner, "MOST_HELD", most_held)
        book = hc.Ledger.create(place(), hc.Recalibrator(features=list(features), seed=0, **waiting))
        for rows in np.split(np.arange(600), 6):
            book.forecast_many(rows, p[rows], features={name: each[rows] for name, each in features.items()})
            book.observe_many(rows[40:], p[rows[40:]] > 0.7)
        found.append((column(book, "forecast"), column(book, "state"), book.status().forecaster))
    assert found[0] == found[1]


@pytest.mark.parametrize("around", ['"{}"', "'{}'", "jdbc:{}", "DATABASE_URL={}", " {}"])
def test_a_url_with_something_around_it_is_refused_without_its_password(around, run):
    url = around.format("postgresql://me:hunter2@127.0.0.1:1/db")
    with pytest.raises(hc.InputError, match="begins with postgresql://") as refusal:
        hc.Ledger(url)
    assert "hunter2" not in str(refusal.value) + run.error("ledger", "init", url) + run.error("ledger", "status", url)


def last_batch(book):
    return book.log()[-1].batch


@pytest.mark.parametrize(("order", "ages"), [((1, 0), [45, 30]), ((0, 1), [60, 30])])
def test_changes_of_settings_are_undone_in_any_order(path, order, ages):
    book = hc.Ledger.create(path, hc.Recalibrator(settle_after=30))
    book.forecast("a", 0.5, at=0)
    changes = []
    for age in (45, 60):
        book.rebuild(hc.Recalibrator(settle_after=age))
        changes.append(last_batch(book))
    for change, age in zip(order, ages, strict=True):
        book.rebuild(without=changes[change])
        assert column(book, "deadline") == [age]
    book.rebuild(without=last_batch(book))
    assert column(book, "deadline") == [ages[0]]


def test_no_repair_changes_the_time_that_an_outcome_came_with(path):
    book = hc.Ledger.create(path, hc.Recalibrator(expire_after=10))
    book.forecast_many(["a", "b"], [0.3, 0.4], at=1)
    forecasts = last_batch(book)
    book.forecast("c", 0.2, at=12)
    book.observe_many(["a", "b"], [1, 1], at=[14, 15])
    for repair in (
        lambda: book.correct("a", 1),
        lambda: book.correct("a", 0),
        lambda: book.void("b"),
        lambda: book.rebuild(hc.Recalibrator(expire_after=30)),
        lambda: book.rebuild(without=forecasts),
    ):
        repair()
        assert column(book, "known_at") == [14, 15, None]


def test_a_misdated_file_of_outcomes_is_taken_out_although_its_rows_were_repaired(path):
    book = hc.Ledger.create(path, hc.Recalibrator())
    book.forecast_many(["a", "b", "c"], [0.3] * 3, at=START)
    book.observe_many(["a", "b", "c"], [1] * 3, at=START + 366 * DAY)
    misdated = last_batch(book)
    book.void("b")
    book.correct("c", 0)
    book.rebuild(without=misdated)
    taking_out = last_batch(book)
    book.forecast("d", 0.3, at=START + DAY)
    assert column(book, "stamped_at")[-1] == START + DAY
    assert column(book, "outcome") == [None, None, 0, None]
    book.rebuild(without=taking_out)
    assert column(book, "known_at")[:3] == [START + 366 * DAY] * 3


def test_a_batch_that_is_taken_out_again_is_void_again(path):
    book = hc.Ledger.create(path, hc.Recalibrator())
    book.forecast_many(["a", "b"], [0.3, 0.4])
    book.rebuild(without=last_batch(book))
    book.rebuild(without=last_batch(book))
    putting_back = last_batch(book)
    book.observe("a", 1)
    book.rebuild(without=putting_back)
    assert column(book, "state") == ["void", "void"]


def test_a_winding_back_leaves_later_outcomes_their_times(path):
    book = hc.Ledger.create(path, hc.Recalibrator(expire_after=10))
    book.forecast_many(["a", "b"], [0.3, 0.4], at=[1, 2])
    book.rebuild(back_to=2)
    book.observe("a", 1, at=20, allow_jump=True)
    book.rebuild()
    assert column(book, "state") == ["expired", "expired"]


def test_a_retraining_can_be_undone(path):
    book = hc.Ledger.create(path, hc.Recalibrator(seed=0))
    book.forecast_many(range(400), [0.9] * 400)
    book.observe_many(range(400), [0, 1] * 200)
    learned = book.forecast("before", 0.9).p
    book.retrained("v2")
    book.rebuild(without=last_batch(book))
    assert book.forecast("after", 0.9).p == pytest.approx(learned, abs=0.02)
    assert learned < 0.8
    assert column(book, "version")[-1] is None


def test_a_stored_key_that_comes_twice_uses_its_capacity_once(path):
    book = hc.Ledger.create(path, blocking_at(1))
    book.forecast("a", 0.9, data={"amount": 50})
    found = book.forecast_many(["a", "a", "b"], [0.9] * 3, data={"amount": [50] * 3}, capacity={"block": 2})
    assert found.action.tolist() == ["block"] * 3


def test_actions_may_be_true_and_false(path):
    book = hc.Ledger.create(path, hc.Recalibrator(decision=hc.Decision.from_costs({False: [0, 4], True: [1, 1]})))
    book.forecast_many(["a", "b"], [0.1, 0.9])
    assert [repr(action) for action in column(book, "action")] == ["False", "True"]
