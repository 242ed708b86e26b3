"""By simulation: the test and the monitor keep their level, and the bounds cover."""

import numpy as np
import pytest
from scipy.special import expit, logit

import hedgecast as hc
from hedgecast.measure.intervals import estimate
from hedgecast.saving import dumps, loads

SOURCES = {
    "uniform": lambda rng: rng.random(1000),
    "few rows": lambda rng: rng.random(15),
    "tied": lambda rng: rng.choice([0.2, 0.7], 300),
    "rare": lambda rng: rng.uniform(0, 0.002, 100),
    "rare, many rows": lambda rng: rng.uniform(0, 0.002, 3000),
}


@pytest.mark.slow
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("weighted", [False, True])
def test_the_test_keeps_its_level(source, weighted, rng):
    p_values = []
    for _ in range(2500 if source == "tied" else 1000):  # The exact test is at its level, so it needs more runs.
        p = SOURCES[source](rng)
        weights = rng.exponential(size=len(p)) if weighted else None
        p_values.append(hc.calibration_test(rng.random(len(p)) < p, p, sample_weight=weights).p_value)
    assert np.mean(np.array(p_values) < 0.05) <= 0.06
    assert np.mean(np.array(p_values) < 0.01) <= 0.015
    if source == "uniform":
        assert np.mean(np.array(p_values) < 0.5) > 0.4


def test_the_test_has_power(rng):
    p = rng.random(3000)
    assert hc.calibration_test(rng.random(3000) < expit(0.7 * logit(p)), p).p_value < 0.01


@pytest.mark.parametrize("rows", [60, 2000])
def test_bands_bounds_and_histogram_intervals_cover(rows, rng):
    levels, truth = np.array([0.05, 0.3, 0.5, 0.9]), np.array([0.01, 0.4, 0.5, 0.8])
    covered = []
    for _ in range(400):
        cell = np.arange(rows) % 4
        y, p = rng.random(rows) < truth[cell], levels[cell]
        curve = hc.reliability_curve(y, p)
        low, high = hc.Histogram().fit(p, y).predict_interval(levels)
        covered.append(
            [
                ((curve.low <= truth) & (truth <= curve.high)).all(),
                ((low <= truth) & (truth <= high)).all(),
                hc.calibration_error_bound(y, p) >= 0.1,
            ]
        )
    assert (np.mean(covered, axis=0) >= 0.94).all()
    assert rows < 2000 or hc.calibration_error_bound(y, p) < 0.2


def test_intervals_for_a_mean_cover(rng):
    found = [estimate(rng.normal(3, 2, 40), rng.random(40)) for _ in range(1000)]
    assert 0.92 < np.mean([e.low <= 3 <= e.high for e in found]) < 0.98


@pytest.mark.parametrize("most", [1, 0.01])
def test_the_monitor_keeps_its_level_however_often_it_is_read(most, rng):
    forecasts = rng.uniform(0, most, (400, 5000))
    assert np.mean([hc.Monitor(risk=0.1).update(rng.random(5000) < p, p).alarm for p in forecasts]) <= 0.1


def test_the_monitors_wealth_is_a_fair_game(rng):
    monitor = hc.Monitor()
    for p in rng.random(50):
        no, yes = (loads(dumps(monitor), "test").update(y, p).e_value for y in (0, 1))
        assert (1 - p) * no + p * yes == pytest.approx(monitor.e_value, rel=1e-12)
        monitor.update(1, p)


@pytest.mark.parametrize("wrong", [lambda z: z + 0.4, lambda z: z - 0.4, lambda z: 0.7 * z, lambda z: 1.5 * z])
def test_the_monitor_catches_a_late_drift(wrong, rng):
    p = rng.random(60_000)
    y = rng.random(len(p)) < np.where(np.arange(len(p)) < 50_000, p, expit(wrong(logit(p))))
    whole, parts = hc.Monitor().update(y, p), hc.Monitor().update(y[:777], p[:777]).update(y[777:], p[777:])
    assert 50_000 < whole.alarm_row == parts.alarm_row < 55_000


def test_an_impossible_outcome_sets_off_the_alarm():
    assert hc.Monitor().update(1, 0.0).alarm
