"""Skill, slope, the ranked score and the curves, each against its definition or another library."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import hedgecast as hc


@pytest.fixture
def rows(rng):
    p = rng.integers(1, 50, 2000) / 50
    return rng.random(2000) < p**2, p, rng.exponential(size=2000)


def test_skill(rows):
    y, p, weights = rows

    def brier(forecast):
        return np.average((forecast - y) ** 2, weights=weights)

    assert hc.skill_score(y, p, sample_weight=weights) == pytest.approx(
        1 - brier(p) / brier(y @ weights / weights.sum())
    )
    expected = pytest.approx(1 - brier(p) / brier(p**2))
    assert hc.skill_score(y, p, reference=p**2, sample_weight=weights) == expected
    assert hc.audit(y, p, reference=p**2, sample_weight=weights).reference_skill == expected


def test_slope_and_intercept(rows):
    y, p, weights = rows
    found = hc.calibration_slope(y, p, sample_weight=weights)
    peer = LogisticRegression(C=1e12, tol=1e-10).fit(logit(p)[:, None], y, weights)
    assert found.slope.value == pytest.approx(peer.coef_.item(), abs=1e-5)
    assert found.intercept.value == pytest.approx(brentq(lambda a: weights @ (y - expit(logit(p) + a)), -5, 5))


def test_the_ranked_score_counts_a_near_miss_as_less_wrong():
    p = [[0.6, 0.3, 0.1]]
    assert hc.ranked_probability_score([1], p) == pytest.approx((0.6**2 + 0.1**2) / 2)
    assert hc.ranked_probability_score([2], p) == pytest.approx((0.6**2 + 0.9**2) / 2)
    assert hc.ranked_probability_score([1], [0.3]) == pytest.approx(hc.brier_score([1], [0.3]))


def test_each_class_is_audited_against_the_rest(rng):
    p = rng.dirichlet([1, 2, 3], 500)
    y = rng.integers(3, size=500)
    for k, found in enumerate(hc.audit(y, p).classes):
        alone = hc.audit(y == k, p[:, k])
        for name in ("mean_forecast", "base_rate", "calibration_error", "brier", "auc"):
            assert getattr(found, name) == pytest.approx(getattr(alone, name))


def test_the_roc_curve(rows):
    y, p, weights = rows
    found = hc.roc_curve(y, p, sample_weight=weights)
    expected = metrics.roc_curve(y, p, sample_weight=weights, drop_intermediate=False)
    np.testing.assert_allclose([found.false_positive_rate, found.true_positive_rate], expected[:2], atol=1e-12)


def test_relative_value(rows):
    y, p, _ = rows
    curve = hc.cost_curve(y, p)
    for ratio, value in zip(curve.threshold, curve.relative_value, strict=True):
        if 0 < ratio < 1 and not np.isclose(p, ratio).any():
            # Protecting costs `ratio`, and an event that finds no protection costs 1.
            climate = min(ratio, y.mean())
            expense = np.where(p > ratio, ratio, y).mean()
            assert value == pytest.approx((climate - expense) / (climate - ratio * y.mean()))
