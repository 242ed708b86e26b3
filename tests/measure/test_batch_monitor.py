"""`Monitor.update_batch`: its false alarms, what it finds, and what it says."""

from datetime import datetime

import numpy as np
import pytest
from scipy.special import expit, logit

import hedgecast as hc
from tests import cases, logs

RARE = {"centre": -6, "rows": 500}


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, RARE | {"shared": 0}, RARE], ids=["shocks", "rare", "both"])
def test_false_alarms_are_few(settings, rng):
    assert np.mean([logs.watched(logs.shocked(rng, 200, **settings)).alarm for _ in range(150)]) <= 0.07


def test_a_doubled_rare_rate_is_found(rng):
    monitors = [logs.watched(logs.shocked(rng, 200, **RARE, shared=0, bias=-0.7)) for _ in range(20)]
    assert [monitor.direction for monitor in monitors] == ["too low"] * 20


def test_it_says_since_when_which_way_and_where(rng):
    days = np.arange(200).repeat(300)
    shop = rng.choice(list("abcd"), len(days))
    p = rng.uniform(0.1, 0.9, len(days))
    y = rng.random(len(p)) < expit(logit(p) - ((days >= 120) & (shop == "c")))
    monitor = hc.Monitor().update_batch(y, p, groups=shop, times=np.datetime64("2024-01-01") + days)
    assert (monitor.direction, monitor.group) == ("too high", "c")
    assert abs(monitor.since - datetime(2024, 4, 30)).days <= 10


def test_forecasts_that_are_right_on_average_can_be_too_extreme(rng):
    log = logs.shocked(rng, 100, centre=0, shared=0)
    log.p = expit(2 * logit(log.p))
    assert logs.watched(log).direction == "too extreme"


def test_the_order_of_a_batch_does_not_matter(rng):
    log = logs.shocked(rng, 60)
    order = np.lexsort((log.y, log.cluster))
    by_outcome = logs.Log(log.y[order], log.p[order], log.truth[order], log.cluster)
    assert logs.watched(by_outcome).e_value == pytest.approx(logs.watched(log).e_value)


def test_one_terrible_batch_raises_no_alarm():
    assert not hc.Monitor().update_batch([1] * 10_000, [0.01] * 10_000).alarm


def test_it_is_quiet_on_the_repaired_flights_and_not_on_the_raw_ones():
    log = hc.flights()
    repaired = hc.Recalibrator(seed=0).replay(
        log["p"], log["late"], issued_at=log["issued_at"], known_at=log["known_at"]
    )
    assert not hc.Monitor().update_batch(log["late"], repaired, times=log["issued_at"]).alarm
    assert hc.Monitor().update_batch(log["late"], log["p"], times=log["issued_at"]).alarm


@pytest.mark.slow
def test_a_few_storms_raise_few_false_alarms(rng):
    assert np.mean([cases.storms(rng).alarm for _ in range(100)]) <= 0.08


def test_a_change_is_dated_and_sized(rng):
    monitors = [cases.fall_in_one_group(rng) for _ in range(30)]
    assert {(monitor.group, monitor.direction) for monitor in monitors} == {(0, "too high")}
    assert np.mean([abs(monitor.since - 30) <= 3 for monitor in monitors]) >= 0.9
    assert np.median([monitor.gap for monitor in monitors]) == pytest.approx(-0.15, abs=0.01)


@pytest.mark.parametrize(("y", "p"), [(1, 0.01), (0, 0.99), (1, 0.5)])
def test_no_batch_more_than_doubles_the_wealth(y, p):
    monitor = hc.Monitor()
    wealth = [monitor.update_batch([y] * 1000, [p] * 1000).e_value for _ in range(60)]
    growth = np.diff(np.log2([1, *wealth]))
    assert 0.9 < growth.max() <= 1 + 1e-12
