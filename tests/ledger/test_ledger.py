from datetime import datetime, timedelta

import numpy as np
import pytest

import hedgecast as hc
from tests import logs
from tests.forecasters import FORECASTERS, WAITING, Case, N
from tests.ledger.crashes import contents

pytestmark = pytest.mark.filterwarnings("ignore:.* earlier forecasts")


@pytest.mark.parametrize("waiting", WAITING)
@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("name", FORECASTERS)
def test_a_ledger_forecasts_as_its_forecaster_would(path, rng, name, timed, waiting):
    case = Case(*FORECASTERS[name])
    f = case.make(**waiting)
    case.replay(f, slice(30), timed=timed, **{} if timed else {"delay": 3})
    book, start, silent = hc.Ledger.create(path, f), 30, []
    while start < 130:
        rows = np.arange(start, start := start + rng.choice([1, 4, 12]))
        times = case.issued[rows] if timed else [None] * len(rows)
        expected = [f.forecast(case.score(row), at=at).p for row, at in zip(rows, times, strict=True)]
        if len(rows) == 1:
            found = [hc.Ledger(path).forecast(rows[0], case.score(rows[0]), at=times[0]).p]
        else:
            found = book.forecast_many(rows, case.score(rows), at=times if timed else None)
        np.testing.assert_array_equal(found, expected)
        told, silent = np.array_split(rng.permutation([*silent, *rows]), 2)
        at = case.issued[start] if timed else None
        if timed:
            f.advance(at)
        issued_at, now = (case.issued, at) if timed else (np.arange(N), start - 1)
        in_time = [row for row in told if not waiting or now <= issued_at[row] + 6]
        for row in told if "on_expiry" in waiting else in_time:  # Where silence counts, a late outcome is taken too.
            f.observe(row, case.y[row], at=at)
        observed = book.observe_many(told, case.y[told], at=at)
        assert (observed.new, observed.late) == (len(in_time), len(told) - len(in_time))
    assert book.status().forecaster == f.status()


def test_repeats_are_harmless_and_conflicts_change_nothing(path):
    decision = hc.Decision.from_costs({"pass": [0, 4], "check": [1, 1]})
    book = hc.Ledger.create(path, hc.Recalibrator(groups="shop", decision=decision, seed=0))
    first = book.forecast(7, 0.4, groups="a")
    forecasts = book.forecast_many(["007", "x'y", "007"], [0.1, 0.2, 0.1], groups=["a", "b", "a"])
    book.observe(7, 1)
    before = contents(book)
    assert (first.id, first.action, forecasts[0]) == (7, "check", forecasts[2])
    assert book.forecast("7", 0.4, groups={"shop": "a"}).p == first.p
    assert book.observe_many([7, 7], [True, True]).repeated == 2
    assert contents(book)["forecasts"] == before["forecasts"]
    before = contents(book)
    assert book.observe_many([7, 7], [True, True]).repeated == 2
    calls = {
        "score 0.4": lambda: book.forecast_many(["new", 7], [0.5, 0.5], groups=["c", "a"]),
        "score 0.1": lambda: book.forecast_many(["new", "new"], [0.1, 0.2], groups=["a", "a"]),
        "other groups": lambda: book.forecast(7, 0.4, groups="c"),
        "outcome 1, not 0": lambda: book.observe_many(["007", 7], [1, 0]),
        "outcome 0, not 1": lambda: book.observe_many(["007", "007"], [0, 1]),
        "no forecast for key 'typo'": lambda: book.observe_many(["007", "typo"], [1, 1]),
        "key is None": lambda: book.forecast(None, 0.5, groups="a"),
        r"keys\[1\] is 1.5": lambda: book.forecast_many([1, 1.5], [0.5, 0.5], groups=["a", "a"]),
        "score must be": lambda: book.forecast("new", np.nan, groups="a"),
        "y must be": lambda: book.observe("007", 0.5),
    }
    for message, call in calls.items():
        with pytest.raises(hc.InputError, match=message):
            call()
    assert contents(book) == before
    assert book.status().forecaster.issued == 3


def test_status_audits_both_sides_and_raises_the_alarm_on_the_scores_alone(path, rng):
    book, p = hc.Ledger.create(path, hc.Recalibrator(seed=0)), rng.random(3000)
    with pytest.raises(hc.InputError, match="has an outcome yet"):
        book.audit()
    y, issued = rng.random(3000) < p**2, []
    for rows in np.split(np.arange(3000), 150):
        issued.extend(book.forecast_many(rows, p[rows]))
        book.observe_many(rows, y[rows])
    status = book.status()
    assert (status.before.brier, book.audit().brier) == (hc.brier_score(y, p), hc.brier_score(y, issued))
    assert (status.score_alarm.on, status.alarm.on) == (True, False)
    book.reset_tracker()
    assert not book.status().score_alarm.on
    assert book.forecast("new", 0.5).p == pytest.approx(0.5)


def test_silence_counts_once_time_has_passed(path):
    book = hc.Ledger.create(path, hc.Recalibrator(settle_after=timedelta(days=7), on_expiry=0))
    book.forecast_many([1, 2, 3], [0.5] * 3, at=datetime(2024, 1, 1))
    book.observe(1, 1, at=datetime(2024, 1, 2))
    assert book.status().after is None
    book.advance(datetime(2024, 1, 9))
    status = book.status()
    assert (status.forecaster.open, status.forecaster.expired, status.after.base_rate) == (0, 2, 1 / 3)


def test_slips_with_time_do_no_lasting_harm(path):
    book = hc.Ledger.create(path, hc.Recalibrator(expire_after=timedelta(days=7)))
    book.forecast_many(["a", "b"], [0.5, 0.5], at=datetime(2024, 1, 1))
    slips = {
        "these must too": lambda: book.forecast("c", 0.5),
        "more than a year": lambda: book.observe("a", 1, at=datetime(2204, 1, 2)),
        "keeps time in dates": lambda: book.forecast("c", 0.5, at=5),
    }
    for message, slip in slips.items():
        with pytest.raises(hc.InputError, match=message):
            slip()
    book.observe("a", 1, at=datetime(2024, 1, 3, 6))
    with pytest.warns(UserWarning, match="stamped with that time"):
        book.forecast("c", 0.5, at=datetime(2024, 1, 3))
    book.forecast("d", 0.5, at=datetime(2024, 1, 9))
    with pytest.warns(UserWarning, match="known in time"):
        assert book.observe_many(["b", "c"], [1, 0], at=datetime(2024, 1, 3)).late == 1


def test_without_times_an_age_goes_by_the_wall_clock(path):
    book = hc.Ledger.create(path, hc.Recalibrator(expire_after=timedelta(microseconds=10)))
    book.forecast("a", 0.5)
    assert book.observe_many(["a"], [1]).late == 1


def test_daily_shocks_do_not_set_off_the_alarm(path, rng):
    log = logs.shocked(rng, 100, 200)
    assert hc.Monitor().update(log.y, log.p).alarm
    book = hc.Ledger.create(path, hc.Recalibrator(seed=0))
    for rows in np.split(np.arange(len(log.y)), 100):
        book.forecast_many(rows, log.p[rows], at=log.times[rows])
        book.observe_many(rows, log.y[rows], at=log.times[rows])
    status = book.status()
    assert not status.score_alarm.on
    assert status.after.units.blocks
