"""A capacity in a ledger: across calls, restarts, rebuilds and workers."""

import itertools
import time

import numpy as np
import pytest

import hedgecast as hc
from tests.capacity import MONDAY, QUEUE, REVIEW, gain_of, most_in_a_day, payments
from tests.ledger.crashes import FORK

FIXED = hc.Decision.from_costs({"pass": [0, 4], "review": [1, 1]})
DAY = np.timedelta64(1, "D")


def limited(decision=FIXED, most=10, **options):
    return hc.Recalibrator(decision=decision, capacity={"review": most}, seed=0, **options)


def reviews(book, first, count, at=MONDAY, **options):
    found = book.forecast_many(np.arange(first, first + count), np.full(count, 0.9), at=at, **options)
    return found.action.tolist().count("review")


def test_the_limit_holds_across_calls_handles_erasures_and_rebuilds(place):
    book = hc.Ledger.create(where := place(), limited())
    assert [reviews(hc.Ledger(where), first, 4) for first in (0, 4, 0)] == [4, 4, 4]
    book.erase([0], reason="asked")
    book.rebuild(limited(cells=10))
    assert [book.forecast(key, 0.9, at=MONDAY).action for key in "abc"] == ["review", "review", "pass"]
    assert reviews(book, 100, 30, at=MONDAY + DAY) == 10
    with pytest.warns(UserWarning, match="dated before"):
        assert reviews(book, 200, 5) == 0
    (own,) = book.status().forecaster.capacity
    assert (own.used, own.limit, own.periods, own.share_used) == (10, 10, 2, 1)
    assert 'hedgecast_capacity_used{action="review"' in book.metrics()
    assert reviews(book.copy_to(place()), 300, 5, at=MONDAY + DAY) == 0


@pytest.mark.parametrize("forecaster", [limited(most=3), hc.Recalibrator(decision=FIXED)])
def test_a_calls_own_capacity_is_its_periods_limit_and_counts_what_was_used(place, forecaster):
    book = hc.Ledger.create(where := place(), forecaster)
    assert reviews(book, 0, 3) == 3
    assert reviews(book, 10, 5, capacity={"review": 10}) == 5
    assert reviews(hc.Ledger(where), 20, 20, capacity={"review": 10}) == 2
    book.rebuild()
    assert hc.Ledger(where).forecast("later", 0.9, at=MONDAY).action == "pass"
    assert "10 of 10 used" in repr(book.status())
    assert reviews(book, 50, 20, at=MONDAY + DAY) == (3 if forecaster.capacity else 20)


def test_a_batch_that_is_taken_out_gives_its_room_back(place):
    book = hc.Ledger.create(place(), limited())
    assert reviews(book, 0, 3) + reviews(book, 10, 20) == 10
    book.rebuild(without=[book.log()[-1].batch])
    assert book.status().forecaster.capacity[0].used == 3
    assert reviews(book, 10, 20) == 7


def test_erased_and_pruned_rows_keep_their_room_through_other_repairs_and_a_new_period(place, tmp_path):
    book = hc.Ledger.create(place(), limited())
    assert reviews(book, 0, 12) == 10
    book.observe_many(range(12), [1] * 12, at=MONDAY)
    assert reviews(book, 20, 12, at=MONDAY + 2 * DAY) == 10
    book.prune(before=MONDAY + DAY, archive=tmp_path / "old.parquet")
    book.erase(range(20, 25), reason="asked")
    book.forecast_many(["junk", "more"], [0.1, 0.1], at=MONDAY + 2 * DAY)
    book.rebuild(without=[book.log()[-1].batch])
    assert reviews(book, 40, 12, at=MONDAY + 2 * DAY) == 0
    book.rebuild(limited(most=25, period="week"))
    assert reviews(book, 60, 12, at=MONDAY + 3 * DAY) == 5
    assert "25 of 25 used in the period from 2024-01-01" in " ".join(repr(book.status()).split())
    book.rebuild(hc.Recalibrator(decision=FIXED))
    assert book.status().forecaster.capacity == ()


def test_a_new_capacity_and_a_warm_start_count_what_the_day_has_had(tmp_path):
    book = hc.Ledger.create(tmp_path / "a.db", hc.Recalibrator(decision=FIXED))
    reviews(book, 0, 4)
    book.rebuild(limited())
    assert reviews(book, 10, 20) == 6
    warm = limited()
    warm.replay([0.9] * 4, [1] * 4, issued_at=[MONDAY] * 4)
    assert reviews(hc.Ledger.create(tmp_path / "b.db", warm), 10, 20) == 6


@pytest.mark.parametrize("make", [hc.Recalibrator, hc.MulticlassRecalibrator])
def test_a_batch_gets_the_best_choice_in_each_of_its_periods(place, make):
    p, y, amount, times = payments(0, days=6, usual=100, risk=2)
    book = hc.Ledger.create(place(), make(decision=REVIEW, capacity={"review": 10}, seed=0))
    extra = 0
    for rows in np.split(np.arange(len(p)), [np.searchsorted(times, MONDAY + 3 * DAY)]):
        data = {"amount": amount[rows]}
        found = book.forecast_many(rows, p[rows], at=times[rows], data=data)
        own, raw = (REVIEW.act(q, data=data, capacity={"review": 10}, times=times[rows]) for q in (found.p, p[rows]))
        assert found.action.tolist() == own.tolist()
        extra += gain_of(raw, y[rows], amount[rows]) - gain_of(own, y[rows], amount[rows])
        book.observe_many(rows, y[rows], at=times[rows[-1]])
    live = book.status().forecaster
    book.rebuild()
    assert live.extra_cost == book.status().forecaster.extra_cost == pytest.approx(extra / len(p))


def test_single_forecasts_are_paced_as_in_memory(place):
    p, _, amount, times = payments(1, days=3, usual=30)
    book = hc.Ledger.create(place(), f := limited(QUEUE))
    for row in range(len(p)):
        inputs = {"at": times[row], "data": {"amount": amount[row]}}
        stored, own = book.forecast(row, p[row], **inputs), f.forecast(p[row], **inputs)
        assert (stored.p, stored.action, stored.propensity) == (own.p, own.action, own.propensity)


def test_a_review_queue_explores_out_of_each_batchs_room(place):
    p, y, amount, times = payments(2, days=20, usual=300)
    book = hc.Ledger.create(place(), limited(QUEUE, 20))
    for rows in np.split(np.arange(len(p)), np.searchsorted(times, MONDAY + np.arange(1, 20) * DAY)):
        found = book.forecast_many(rows, p[rows], at=times[rows], data={"amount": amount[rows]})
        seen = found.action == "review"
        best = REVIEW.act(found.p, data={"amount": amount[rows]}, capacity={"review": 18}) == "review"
        assert seen.sum() <= 20
        assert (seen & ~found.explored).tolist() == best.tolist()
        assert found.propensity.min() > 0
        assert abs(found.explored.sum() - found.propensity[~best].sum()) < 1
        book.observe_many(rows[seen], y[rows[seen]], at=times[rows[-1]])
    status = book.status()
    assert status.hidden.explored > 20
    assert status.cost is not None
    assert status.forecaster.saving is not None
    assert "One more would save" in status.to_html()


def test_a_call_cannot_bring_a_limit_that_the_forecaster_could_not_keep(tmp_path):
    with pytest.raises(hc.InputError, match="cannot limit 'pass'"):
        reviews(hc.Ledger.create(tmp_path / "a.db", limited()), 0, 2, capacity={"pass": 1})


def keep_reviewing(book, seed, began):
    rng = np.random.default_rng(seed)
    for step in itertools.count():
        keys = [f"{seed} {step} {row}" for row in range(rng.choice([1, 1, 3]))]
        book.forecast_many(keys, np.full(len(keys), 0.9), at=MONDAY + int((time.time() - began) / 2) * DAY)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*dated before")
def test_eight_workers_some_of_them_killed_never_pass_the_limit(place):
    book = hc.Ledger.create(place(), limited(most=15))
    reviews(book, 0, 2, at=MONDAY - DAY)
    book.forecast("single", 0.9, at=MONDAY - DAY)
    began = time.time()
    children = [FORK.Process(target=keep_reviewing, args=(book, seed, began)) for seed in range(16)]
    try:
        for seed, child in enumerate(children):
            if seed >= 8:
                time.sleep(1)
                assert children[seed - 8].is_alive()
                children[seed - 8].kill()
            child.start()
    finally:
        for child in filter(FORK.Process.is_alive, children):
            child.kill()
            child.join()
    history = book.history()
    assert most_in_a_day(history["issued_at"].to_numpy(), history["action"].to_pylist()) == 15
