"""By simulation: on logs whose rows move together, the verdicts keep their level and still find a fault.

These runs are short, and `benchmarks/verdicts.py` has long ones.
"""

import itertools

import numpy as np
import pytest
from scipy.special import expit, logit

import hedgecast as hc
from hedgecast.measure import nulls
from tests import logs

pytestmark = pytest.mark.filterwarnings("ignore:too few")

RUNS = 200
KINDS = {
    "repeated events": (logs.repeated, {"events": 100, "rows": 20}),
    "repeated events of unequal sizes": (logs.repeated, {"events": 100, "rows": 20, "unequal": True}),
    "daily shocks": (logs.shocked, {"days": 100, "rows": 30}),
    "daily shocks of unequal sizes": (logs.shocked, {"days": 100, "rows": 30, "unequal": True}),
}


def simulated(kind, rng, runs=RUNS):
    make, settings = KINDS[kind]
    return (make(rng, **settings) for _ in range(runs))


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_clusters_restore_the_tests_level(kind, rng):
    p_values = [
        [hc.calibration_test(log.y, log.p, clusters=clusters).p_value for clusters in (None, log.cluster)]
        for log in simulated(kind, rng, 400)
    ]
    by_order, clustered = np.mean(np.array(p_values) < 0.05, axis=0)
    assert by_order <= 0.08
    assert 0.01 < clustered <= 0.08


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_bands_and_intervals_cover(kind, rng):
    covered = []
    for log in simulated(kind, rng, 400):
        curve = hc.reliability_curve(log.y, log.p, clusters=log.cluster)
        line = hc.calibration_slope(log.y, log.p, clusters=log.cluster)
        in_band = ((curve.low <= curve.forecast) & (curve.forecast <= curve.high)).all()
        covered.append(
            [in_band, line.slope.low <= 1 <= line.slope.high, line.intercept.low <= 0 <= line.intercept.high]
        )
    assert (np.mean(covered, axis=0) >= 0.92).all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_compare_seldom_names_a_winner_between_equals(kind, rng):
    verdicts = [hc.compare(log.y, logs.rivals(rng, log), clusters=log.cluster).verdict for log in simulated(kind, rng)]
    assert np.mean(["by more than noise" in verdict for verdict in verdicts]) <= 0.08


def test_times_alone_allow_for_shocks_that_linger(rng):
    runs = (logs.shocked(rng, rows=20, carry=0.5) for _ in range(RUNS))
    assert np.mean([hc.calibration_test(log.y, log.p, times=log.times).p_value < 0.05 for log in runs]) <= 0.12


@pytest.mark.parametrize("option", ["clusters", "times"])
def test_a_bias_is_found_under_daily_shocks(option, rng):
    found = []
    for log in (logs.shocked(rng, bias=0.4) for _ in range(40)):
        units = {option: log.cluster}
        curve = hc.reliability_curve(log.y, log.p, **units)
        found.append(
            [
                hc.calibration_test(log.y, log.p, **units).p_value < 0.05,
                (curve.high < curve.forecast).any(),
                hc.calibration_slope(log.y, log.p, **units).intercept.high < 0,
                hc.compare(log.y, {"true": log.truth, "biased": log.p}, **units).models[1].brier_gap.low > 0,
            ]
        )
    assert (np.mean(found, axis=0) >= 0.9).all()


@pytest.mark.slow
def test_the_headline_keeps_its_level_over_groups_and_periods(rng):
    alarms = []
    for log in simulated("daily shocks", rng):
        groups = rng.integers(5, size=len(log.y))
        alarms.append(hc.audit(log.y, log.p, groups=groups, times=log.times).miscalibrated)
    assert np.mean(alarms) <= 0.08


def test_faulty_groups_are_named_among_hundreds_and_no_sound_one_is(rng):
    log, shop = logs.of_shops(rng, 300, 100, 20, wrong=20)
    named = {
        group.label for group in hc.audit(log.y, log.p, groups=shop, times=log.times).groups if group.p_value < 0.05
    }
    assert named <= set(range(20))
    assert len(named) >= 14


@pytest.mark.parametrize("bias", [0.7, 1, 3])
def test_the_flips_bound_their_exact_p_value_and_students_test_goes_below_their_floor(bias, rng):
    signs = np.array(list(itertools.product([-1.0, 1.0], repeat=18)))
    for _ in range(3):
        # Each of 18 units has 50 rows at each of three forecasts.
        y = rng.random((18, 3, 50)) < expit(logit([[0.1], [0.2], [0.3]]) + bias)
        p = np.broadcast_to([[0.1], [0.2], [0.3]], y.shape)
        walks = np.pad((signs @ (y - p).sum(axis=2)).cumsum(axis=1), ((0, 0), (1, 0)))
        reaches = np.ptp(walks, axis=1)
        exact = np.mean(reaches >= reaches[-1] - 1e-9)
        found = hc.calibration_test(y.ravel(), p.ravel(), clusters=np.arange(18).repeat(150)).p_value
        assert exact <= nulls._flipped_p_value((y - p).sum(axis=2), 1.0) < 1 / 20_000
        assert found < 2.0**-17  # No flipping of 18 signs can go so low.


@pytest.mark.parametrize(("bias", "least", "most"), [(0, 0, 0.08), (0.4, 0.9, 1)])
def test_noes_that_were_sampled_down_leave_both_level_and_power(bias, least, most, rng):
    runs = (logs.sampled_down(rng, 50_000, bias=bias) for _ in range(100))
    found = [hc.calibration_test(y, p, sample_weight=weights).p_value < 0.05 for y, p, _, weights in runs]
    assert least <= np.mean(found) <= most


@pytest.mark.slow
@pytest.mark.parametrize(("bias", "least", "most"), [(0, 0, 0.08), (0.8, 0.9, 1)])
def test_a_backtest_says_that_it_helps_only_when_it_does(bias, least, most, rng):
    assert (
        least
        <= np.mean([logs.backtest(logs.shocked(rng, 200, 20, bias=bias)).conclusion == "better" for _ in range(25)])
        <= most
    )
