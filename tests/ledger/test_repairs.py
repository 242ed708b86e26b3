"""Mistakes and their undoing, retraining, and alarms, on both stores."""

import pickle
from datetime import datetime, timedelta

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

import hedgecast as hc
from hedgecast.ledger import learner, relearning
from hedgecast.ledger.database import Access
from hedgecast.ledger.handle import present_of
from tests.forecasters import FORECASTERS, WAITING, Case
from tests.ledger.crashes import contents

pytestmark = pytest.mark.filterwarnings("ignore:.* known in time", "ignore:.* stamped")
START = np.datetime64("2024-01-01T09:00")
MONTH = timedelta(days=30)


def learned(book):
    """All that the algorithm holds once it has caught up, and the counts."""
    with hc.Ledger(book.sessions.store.address).sessions.open(Access.READ) as session:
        twin = session.learner.stream.twin(session.learner.stream.present)
        twin.catch_up(twin.present, session.learner.pending.twin(twin))
    return [np.asarray(part).tolist() for part in twin.algorithm.dump(twin.counts).values()], twin.counts


def run_days(book, days, rng, rows=40):
    """A fraud team's daily job. A yes is reported two days later, and a no never."""
    told = []
    for day in days:
        keys, p = np.arange(rows) + rows * day, rng.random(rows)
        book.forecast_many(keys, p, at=START + np.timedelta64(day, "D"))
        told.append(keys[rng.random(rows) < p**2])
        if len(told) > 2:
            book.observe_many(told[-3], np.ones(len(told[-3]), int), at=START + np.timedelta64(day, "D"))


@pytest.mark.slow
@pytest.mark.parametrize("waiting", WAITING)
@pytest.mark.parametrize("name", ["Recalibrator", "FosterHart", "TreeCal", "MulticlassRecalibrator with a decision"])
def test_saving_catching_up_and_rebuilding_all_give_the_same_learner(place, name, waiting, rng, monkeypatch):
    case = Case(*FORECASTERS[name])
    rarely, often = (hc.Ledger.create(place(), case.make(**waiting)) for _ in range(2))
    silent = []
    for rows in np.split(np.arange(200), 25):
        told, silent = np.array_split(rng.permutation([*silent, *rows]), 2)
        for book in (rarely, often):
            book.forecast_many(rows, case.score(rows), at=case.issued[rows])
            book.observe_many(told[1:], case.y[told[1:]], at=case.issued[rows[-1]] + rows[0] % 3 // 2 / 2)
            if case.issued[told[0]] > case.issued[rows[-1]] - 5:
                book.void(told[0])
        with often.sessions.open() as session:
            session.learner.save()
    expected = learned(often)
    assert learned(rarely) == expected
    monkeypatch.setattr(relearning, "PAGE_NUMBERS", 1)
    rarely.rebuild()
    assert learned(rarely) == expected
    assert [row[8] for row in contents(rarely)["forecasts"]] == [row[8] for row in contents(often)["forecasts"]]


@pytest.mark.parametrize("waiting", [{}, {"settle_after": 5, "on_expiry": 0}])
def test_after_repairs_and_a_rebuild_the_learner_is_that_of_the_right_history(place, waiting, rng):
    p, y = rng.random(300), rng.integers(2, size=300)
    wrong, right = (hc.Ledger.create(place(), hc.Recalibrator(seed=0, **waiting)) for _ in range(2))
    for book in (wrong, right):
        book.forecast_many(range(300), p, at=0)
    wrong.observe_many(range(300), np.where(np.arange(300) < 100, 1 - y, y), at=1)
    right.observe_many(range(280), y[:280], at=1)
    right.void(range(280, 300))
    for book in (wrong, right):
        book.forecast("next", 0.5, at=1 if waiting else 9)
        book.advance(9)
    issued = [row[4] for row in contents(wrong)["forecasts"]]
    assert wrong.correct(range(100), y[:100], reason="swapped").changed == 100
    assert wrong.void(range(280, 300)).need_rebuild == (0 if waiting else 20)
    assert wrong.status().before.brier == right.status().before.brier
    wrong.rebuild()
    assert learned(wrong)[0][0] == learned(right)[0][0]
    assert wrong.forecast("new", 0.3, at=9).p == right.forecast("new", 0.3, at=9).p
    assert [row[4] for row in contents(wrong)["forecasts"]][:-1] == issued
    assert [entry.kind for entry in wrong.log()][-3:] == ["correct", "void", "rebuild"]
    assert wrong.log()[-3].details["was"] == (1 - y[:100]).tolist()
    assert wrong.status().need_rebuild == 0


def test_a_rebuild_keeps_the_issued_forecasts_in_its_error(path, rng):
    book = hc.Ledger.create(path, hc.Recalibrator(seed=0))
    p, y, issued = rng.random(600), rng.integers(2, size=600), []
    for rows in np.split(np.arange(600), 12):
        issued.extend(book.forecast_many(rows, p[rows]))
        book.observe_many(rows, np.ones(50, int) if rows[0] < 200 else y[rows])
    book.correct(range(200), y[:200])
    book.rebuild()
    cells = np.searchsorted(hc.Recalibrator().edges, issued, side="right")
    assert book.status().forecaster.error == pytest.approx(np.abs(np.bincount(cells, y - issued)).sum() / 600)


def test_a_mistyped_date_is_refused_and_can_be_undone_if_it_was_confirmed(place):
    slipped, calm = (hc.Ledger.create(place(), hc.Recalibrator(settle_after=MONTH, on_expiry=0, seed=0)) for _ in "ab")
    for book in (slipped, calm):
        run_days(book, range(10), np.random.default_rng(0))
    before = contents(slipped)
    slips = [
        lambda: slipped.observe(399, 1, at=datetime(2024, 10, 1)),
        lambda: slipped.forecast_many(["x", "y"], [0.5, 0.5], at=[datetime(2024, 1, 11), datetime(2024, 10, 1)]),
    ]
    for slip in slips:
        with pytest.raises(hc.InputError, match="would expire .* allow_jump"):
            slip()
    assert contents(slipped) == before

    slipped.forecast_many(["x", "y"], [0.5, 0.5], at=datetime(2024, 10, 1), allow_jump=True)
    with pytest.warns(UserWarning, match="stamped"):
        run_days(slipped, range(10, 20), np.random.default_rng(1))
    run_days(calm, range(10, 20), np.random.default_rng(1))
    assert slipped.status().forecaster.expired > 200
    slipped.rebuild(back_to=datetime(2024, 1, 21))
    assert slipped.void(["x", "y"]).need_rebuild == 0
    status = slipped.status().forecaster
    assert (status.expired, status.voided, status.open) == (0, 2, calm.status().forecaster.open)
    for book in (slipped, calm):
        run_days(book, range(20, 60), np.random.default_rng(2))
    slipped.rebuild()
    assert slipped.status().before.brier == calm.status().before.brier
    assert slipped.status().before.periods == calm.status().before.periods


def test_a_wrong_file_of_outcomes_is_taken_out_and_the_right_one_stored(path):
    book = hc.Ledger.create(path, hc.Recalibrator(seed=0))
    book.forecast_many(range(100), np.full(100, 0.2))
    book.observe_many(range(100), np.arange(100) % 5 > 0)
    assert book.forecast("a", 0.2).p > 0.4
    book.rebuild(without=book.log()[-1].batch)
    assert book.observe_many(range(100), np.arange(100) % 5 == 0).new == 100
    assert book.forecast("b", 0.2).p == pytest.approx(0.2, abs=0.03)
    with pytest.raises(hc.InputError, match="no batch 99"):
        book.rebuild(without=99)


def test_new_settings_relearn_as_if_they_had_been_there_from_the_start(place):
    changed = hc.Ledger.create(place(), hc.Recalibrator(expire_after=MONTH, seed=0))
    right = hc.Ledger.create(place(), hc.Recalibrator(settle_after=timedelta(days=5), on_expiry=0, seed=0))
    run_days(changed, range(20), np.random.default_rng(0))
    run_days(right, range(20), np.random.default_rng(0))
    changed.rebuild(hc.Recalibrator(settle_after=timedelta(days=5), on_expiry=0, seed=0))
    assert learned(changed) == learned(right)
    changed.rebuild()
    assert learned(changed) == learned(right)
    with pytest.raises(hc.InputError, match="groups"):
        changed.rebuild(hc.Recalibrator(groups="shop"))


def test_a_blocked_payment_is_not_learned_as_innocent(path):
    book = hc.Ledger.create(path, hc.Recalibrator(settle_after=5, on_expiry=0, seed=0))
    book.forecast_many(range(200), np.full(200, 0.9), at=0)
    book.observe_many(range(100, 200, 20), np.ones(5, int), at=1)
    book.void(range(100), reason="blocked")
    assert book.forecast("a", 0.9, at=6).p < 0.6
    assert book.void(range(200)).need_rebuild == 100
    book.rebuild()
    assert book.forecast("b", 0.9, at=6).p == pytest.approx(0.9)
    with pytest.raises(hc.InputError, match="is void"):
        book.observe(0, 1)
    book.correct(range(200), np.ones(200, int))
    book.rebuild()
    assert (book.status().forecaster.resolved, book.audit().base_rate) == (200, 1)


def test_every_bad_row_is_listed_and_the_rest_can_be_stored(path):
    decision = hc.Decision.from_costs({"pass": [0, 4], "check": [1, 1]})
    book = hc.Ledger.create(path, hc.Recalibrator(decision=decision))
    book.forecast("a", 0.1, at=datetime(2024, 1, 5, 14))
    batch = {"keys": ["a", None, "b", "c"], "p": [0.2, 0.5, 0.1, 0.9], "at": datetime(2024, 1, 5, 15)}
    with pytest.raises(hc.InputError, match="2 rows cannot") as refusal:
        book.forecast_many(**batch)
    assert [row.place for row in pickle.loads(pickle.dumps(refusal.value)).rows] == [0, 1]
    found = pickle.loads(pickle.dumps(book.forecast_many(**batch, drop_bad=True)))
    assert found.action.tolist() == [None, None, "pass", "check"]
    assert type(found + 1) is type(found[1:]) is np.ndarray
    np.testing.assert_allclose(found, [np.nan, np.nan, 0.1, 0.9])
    days = [datetime(2024, 1, day) for day in (4, 5, 6, 6, 6)]
    observed = book.observe_many(["a", "b", "typo", "c", "c"], [1, 1, 1, 0, 1], at=days, drop_bad=True)
    assert (observed.new, [row.place for row in observed.dropped]) == (2, [0, 2, 4])
    assert "before its forecast" in observed.dropped[0].reason


def test_a_retrained_model_is_followed_at_once_and_a_rebuild_remembers_it(path, rng):
    book = hc.Ledger.create(path, hc.Recalibrator(settle_after=10, seed=0))
    truth = rng.random(4000)
    book.forecast_many(range(4000), truth**0.5, at=np.arange(4000) / 100, version="v1")
    book.observe_many(range(3000, 4000), rng.random(1000) < truth[3000:])
    book.correct(range(3000), rng.random(3000) < truth[:3000])
    book.rebuild()
    assert book.retrained("v2", keys=range(4000), p=truth**2) == pytest.approx(3000, abs=2)
    assert book.forecast("new", 0.25, at=40).p == pytest.approx(0.5, abs=0.05)
    book.observe("new", 1)
    book.advance(51)
    before = learned(book)[0]
    book.rebuild()
    assert learned(book)[0] == before
    assert [(each.version, each.rows) for each in book.status().versions] == [("v1", 4000), ("v2", 1)]


def test_an_alarm_says_where_and_can_be_acknowledged_and_a_window_looks_at_the_latest(path, rng):
    book = hc.Ledger.create(path, hc.Recalibrator(groups="shop", seed=0))
    shops = np.array(['a "b"\n', "south"] * 100)
    for day in range(80):
        keys, p, at = np.arange(200) + 200 * day, rng.uniform(0.1, 0.6, 200), START + np.timedelta64(day, "D")
        book.forecast_many(keys, p, groups=shops, at=at)
        book.observe_many(keys, rng.random(200) < p + 0.3 * (shops == "south") * (day >= 40), at=at)
    status = book.status(window=timedelta(days=9), period="day")
    assert (status.after.rows, len(status.after.periods), len(status.after.groups)) == (2000, 10, 2)
    assert status.score_alarm.on
    assert abs(status.score_alarm.since - datetime(2024, 2, 10)) < timedelta(days=12)
    samples = {
        (sample.name, *(label for name, label in sample.labels.items() if name != "ledger")): sample.value
        for family in text_string_to_metric_families(book.metrics())
        for sample in family.samples
    }
    assert samples["hedgecast_alarm", "scores"] == 1
    assert samples["hedgecast_brier_score", "forecasts"] == book.audit().brier
    assert ("hedgecast_group_calibration_error", 'a "b"\n') in samples
    assert [book.acknowledge("seen"), book.acknowledge()] == [True, False]
    book.rebuild()
    assert not book.status().score_alarm.on


def test_a_forecast_leaves_the_saved_state_alone_until_enough_have_come(path, monkeypatch):
    monkeypatch.setattr(learner, "SAVE_EVERY", 20)
    book = hc.Ledger.create(path, hc.Recalibrator())
    states = []
    for key in range(41):
        book.forecast(key, 0.5)
        states.append(repr(contents(book)["state"]))
    assert len(set(states)) == 3


def test_a_copy_carries_on_as_the_original(path, tmp_path, place, rng):
    book = hc.Ledger.create(path, hc.Recalibrator(settle_after=timedelta(days=5), on_expiry=0, seed=0))
    run_days(book, range(30), rng)
    book.void(3)
    book.forecast("unsaved", 0.5, at=START + np.timedelta64(29, "D"))
    back = book.copy_to(tmp_path / "file.db").copy_to(place())
    assert contents(back) == contents(book)
    for each in (book, back):
        run_days(each, range(30, 40), np.random.default_rng(1))
    assert contents(back) == contents(book)
    with pytest.raises(hc.InputError, match="exists already"):
        book.copy_to(tmp_path / "file.db")


def test_taking_out_a_file_leaves_other_files_and_repairs_alone_and_a_late_outcome_can_be_made_to_count(path):
    book = hc.Ledger.create(path, hc.Recalibrator(settle_after=10, on_expiry=0, seed=0))
    book.forecast_many(range(100), [0.3] * 100, at=0)
    book.forecast_many(range(100, 200), [0.3] * 100, at=8)
    assert book.observe_many(range(100), [1] * 100, at=12).late == 100
    book.observe_many(range(100, 200), [1] * 100, at=12)
    bad_file = book.log()[-1].batch
    book.void(100)
    book.rebuild(without=bad_file)
    assert (book.status().forecaster.expired, book.status().forecaster.voided) == (100, 1)
    assert book.forecast("a", 0.3, at=12).p == 0.3  # Their silence is not believed.
    assert [book.correct(range(100), [1] * 100).changed for _ in range(2)] == [100, 0]
    book.rebuild()
    assert book.forecast("b", 0.3, at=12).p > 0.5


@pytest.mark.parametrize("options", [{"without": [1, 2]}, {"back_to": 5}])
def test_mistyped_first_batches_are_wound_back(path, options):
    book = hc.Ledger.create(path, hc.Recalibrator(expire_after=10))
    for key, at in enumerate([365, 366, 1, 2]):
        book.forecast(key, 0.5, at=at)
    for _ in range(2):
        book.rebuild(**options)
        options = {}
        assert book.history()["stamped_at"].to_pylist() == [1, 1, 1, 2]


def test_forecasts_that_were_issued_while_outcomes_were_wrong_widen_the_bound(place, rng):
    p = rng.random(4000)
    y = rng.random(4000) < p
    wrong, right = (hc.Ledger.create(place(), hc.Recalibrator(seed=0)) for _ in range(2))
    for rows in np.split(np.arange(4000), 200):
        for book in (wrong, right):
            book.forecast_many(rows, p[rows])
            book.observe_many(rows, y[rows] ^ (book is wrong and rows[0] < 1000))
    wrong.correct(range(1000), y[:1000])
    for _ in range(2):  # A second rebuild neither forgets that nor counts it twice.
        wrong.rebuild()
        extra = learned(wrong)[1].sum_open - learned(right)[1].sum_open
        assert extra == sum(3999 - row for row in range(1000))
    bounds = [present_of(book).forecaster.algorithm.assess(learned(book)[1]).bound for book in (wrong, right)]
    assert bounds[0] > 1.5 * bounds[1]


@pytest.mark.parametrize(("waiting", "rows"), [({"settle_after": 30}, 100), ({"expire_after": 30}, 110)])
def test_a_window_ends_where_forecasts_have_settled(path, waiting, rows):
    book = hc.Ledger.create(path, hc.Recalibrator(seed=0, **waiting))
    for day in range(50):
        keys = np.arange(10) + 10 * day
        book.forecast_many(keys, [0.5] * 10, at=day)
        book.observe_many(keys, keys % 2, at=day)
    status = book.status(window=10)
    assert (status.since, status.after.rows) == (39 - waiting.get("settle_after", 0), rows)
