"""A fold is predicted only from rows that could not have told its outcomes."""

import numpy as np
import pytest

import hedgecast as hc
from hedgecast.calibrate.folds import folds_of, out_of_fold
from hedgecast.inputs.sample import Sample
from hedgecast.measure.dependence import dependence_of


def predicted(y, p, **columns):
    dependence = dependence_of(y, slice(None), columns.get("clusters"), columns.get("times"))
    return out_of_fold(hc.Platt(), Sample(y, p), folds_of(y, dependence, 5, np.random.default_rng(0)))


@pytest.mark.parametrize("now", [0, 30, 40, 99])
def test_no_outcome_changes_a_prediction_of_its_own_time_or_before(now, rng):
    p, y, times = rng.random(1000), rng.integers(2, size=1000), rng.permutation(1000) // 10
    before, after = predicted(y, p, times=times), predicted(np.where(times >= now, 1 - y, y), p, times=times)
    np.testing.assert_array_equal(before[times <= now], after[times <= now])
    np.testing.assert_array_equal(np.isnan(before), times < 20)


def test_no_outcome_changes_a_prediction_in_its_own_cluster(rng):
    p, y, game = rng.random(1000), rng.integers(2, size=1000), rng.integers(20, size=1000)
    before, after = predicted(y, p, clusters=game), predicted(np.where(game == 3, 1, y), p, clusters=game)
    np.testing.assert_array_equal(before[game == 3], after[game == 3])
    assert (before != after).mean() > 0.7


def test_a_choice_is_never_made_on_the_rows_that_were_fitted(rng):
    p = rng.random(600)
    losses = hc.AutoCalibrator(seed=0).fit(p, rng.random(600) < p).losses_
    assert losses["VennAbers"] > losses["leave it alone"]
