"""A ledger's status gives one message, whatever its alarm and its audit each make of the rows."""

from datetime import datetime, timedelta

import numpy as np
import pytest

import hedgecast as hc

DAY_ONE = np.datetime64("2024-01-01")


def test_a_fault_that_arrives_in_one_call_is_a_fault(path, rng):
    book = hc.Ledger.create(path, hc.Recalibrator(seed=0))
    book.forecast_many(range(1000), np.full(1000, 0.1))
    book.observe_many(range(1000), rng.random(1000) < 0.9)
    status = book.status()
    assert (status.conclusion, status.alarm.on, status.needs_a_person) == ("miscalibrated", False, True)
    assert "says little" in " ".join(status.details)
    assert "Nothing needs doing" not in status.next_step
    assert f'hedgecast_conclusion{{conclusion="miscalibrated",ledger="{book.path}"}} 1.0' in book.metrics()


def test_only_forecasts_that_are_cleared_need_nothing(path, rng):
    book = hc.Ledger.create(path, hc.Recalibrator(seed=0))
    p = rng.uniform(0.2, 0.8, 20_000)
    for rows, conclusion in ((np.arange(40), "cannot tell"), (np.arange(40, 20_000), "within tolerance")):
        book.forecast_many(rows, p[rows])
        book.observe_many(rows, rng.random(len(rows)) < p[rows])
        status = book.status()
        assert status.conclusion == conclusion
        assert (status.next_step == "Nothing needs doing.") == (conclusion == "within tolerance")


def run_days(book, rng, days, rate, lag, settle_at=None):
    """200 forecasts of 10% a day. The yeses are reported `lag` days later, and the noes never."""
    yeses = {}
    for day in range(days):
        rows = 200 * day + np.arange(200)
        now = DAY_ONE + day
        if len(due := yeses.get(day - lag, [])):
            book.observe_many(due, np.ones(len(due), int), at=now)
        deadlines = {} if settle_at is None else {"settle_at": np.full(200, now + settle_at)}
        book.forecast_many(rows, np.full(200, 0.1), at=now, **deadlines)
        yeses[day] = rows[rng.random(200) < rate(day)]


@pytest.mark.slow
@pytest.mark.parametrize("by_row", [False, True])
def test_an_alarm_and_a_window_go_by_the_forecasts_own_dates(by_row, tmp_path, rng):
    age = timedelta(days=100 if by_row else 60)
    book = hc.Ledger.create(tmp_path / "a.db", hc.Recalibrator(settle_after=age, on_expiry=0, seed=0))
    run_days(book, rng, 130, lambda day: 0.1 if day < 30 else 0.4, 5, 60 if by_row else None)
    status = book.status(window=timedelta(days=10))
    assert status.score_alarm.direction == "too low"
    assert abs(status.score_alarm.since - datetime(2024, 1, 31)).days <= 3
    assert status.score_alarm.gap == pytest.approx(0.3, abs=0.05)
    assert 1800 <= status.before.rows <= 2400


def test_an_acknowledged_alarm_is_not_hidden(tmp_path, rng):
    forecaster = hc.Recalibrator(settle_after=timedelta(days=30), on_expiry=0, seed=0)
    book = hc.Ledger.create(tmp_path / "a.db", forecaster)
    run_days(book, rng, 90, lambda day: 0.37, 5)
    status = book.status()
    assert (status.conclusion, status.alarm.direction) == ("miscalibrated", "too low")
    book.acknowledge(reason="known")
    status = book.status()
    assert (status.conclusion, status.alarm.on) == ("miscalibrated", False)
    assert "acknowledged" in " ".join(status.details)
    assert "Nothing needs doing" not in status.next_step
