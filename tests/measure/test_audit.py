import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax
from sklearn.metrics import roc_auc_score

import hedgecast as hc
from hedgecast.saving import dumps, loads
from tests.naive import measures

NIAMEY = {
    "ENS": (0.266168, 0.066072, 0.044115),
    "EPC": (0.234282, 0.022350, 0.032279),
    "EMOS": (0.232025, 0.018283, 0.030469),
    "Logistic": (0.205746, 0.017076, 0.055541),
}


@pytest.mark.parametrize("name", NIAMEY)
def test_niamey(name, real_data):
    days = pd.read_csv(real_data / "niamey_rain.csv")
    found = hc.audit(days.obs, days[name])
    parts = hc.decompose(days.obs, days[name])
    assert (found.brier, found.miscalibration, found.sharpness) == pytest.approx(NIAMEY[name], abs=1e-6)
    assert (parts.score, parts.miscalibration, parts.sharpness) == pytest.approx(NIAMEY[name], abs=1e-6)
    assert parts.uncertainty == pytest.approx(0.244211, abs=1e-6)


@pytest.mark.parametrize("rows", [5, 200, 3000])
def test_the_smooth_error_is_its_own_bandwidth(rows, rng):
    p = rng.random(rows).round(2)
    y = rng.random(rows) < p**1.2
    error = hc.smooth_calibration_error(y, p)
    assert measures.smoothed_error(y, p, error) == pytest.approx(error, abs=1e-4)


def test_auc(rng):
    p, weights = rng.random(200).round(1), rng.random(200)
    y = (rng.random(200) < p).astype(int)
    assert hc.auc(y, p) == pytest.approx(measures.auc(y, p))
    assert hc.auc(y, 9 * p - 4, scale="score", sample_weight=weights) == pytest.approx(
        roc_auc_score(y, p, sample_weight=weights)
    )
    p, y = rng.dirichlet(np.ones(3), 200), rng.integers(3, size=200)
    assert hc.auc(y, p) == pytest.approx(roc_auc_score(y, p, multi_class="ovr"))


def test_the_cost_curve_integrates_to_the_brier_score(rng):
    p = rng.random(500)
    y = rng.random(500) < p**2
    curve, parts = hc.cost_curve(y, p, thresholds=(np.arange(20_000) + 0.5) / 20_000), hc.decompose(y, p)
    assert 2 * curve.cost.mean() == pytest.approx(parts.score, abs=1e-4)
    assert 2 * (curve.cost - curve.recalibrated_cost).mean() == pytest.approx(parts.miscalibration, abs=1e-4)
    acted = p >= 0.2
    assert hc.cost_curve(y, p, thresholds=0.2).net_benefit == pytest.approx(
        (acted & y).mean() - (acted & ~y).mean() / 4
    )


@pytest.mark.parametrize(
    ("rows", "truth", "words"),
    [
        (50, lambda p: p, "Too few outcomes"),
        (20_000, lambda p: p, "Within tolerance"),
        (500_000, lambda p: expit(logit(p) + 0.04), "too small to matter"),
        (5000, lambda p: p**2, "points too high"),
        (5000, lambda p: p**0.5, "points too low"),
        (5000, lambda p: expit(logit(p) / 2), "too extreme"),
        (5000, lambda p: expit(logit(p) * 2), "too timid"),
    ],
)
def test_the_verdict(rows, truth, words, rng):
    p = rng.random(rows)
    assert words in hc.audit(rng.random(rows) < truth(p), p).verdict


def test_groups_may_fill_a_narrow_integer(rng):
    groups = (np.arange(1000) % 128).astype(np.int8)
    assert len(hc.audit(rng.random(1000) < 0.5, np.full(1000, 0.5), groups=groups).groups) == 128


def test_groups_come_worst_first_and_a_tiny_one_does_not_lead(rng):
    group = np.array(["tiny"] * 2 + ["good", "low", "high", None] * 1500, object)
    p = rng.uniform(0.3, 0.7, len(group))
    y = rng.random(len(p)) < p + 0.25 * (group == "high") - 0.1 * (group == "low")
    found = hc.audit(y, p, groups=group)
    assert [g.label for g in found.groups][:3] == ["high", "low", "tiny"]
    assert found.groups[0].calibration_error == pytest.approx(
        hc.calibration_error(y[group == "high"], p[group == "high"])
    )
    assert "1 other group is off too" in found.verdict


def test_an_audit_agrees_with_each_measure_and_shows_itself(rng):
    p = rng.random(2000)
    y, decision = rng.random(2000) < p**2, hc.Decision.from_costs([[0, 4], [1, 1]])
    found = hc.audit(y, p, groups=["<b>"] * 2000, decision=decision)
    assert found.test == hc.calibration_test(y, p)
    assert found.log_loss_parts == hc.decompose(y, p, loss="log")
    assert found.error_bound == hc.calibration_error_bound(y, p)
    assert found.smooth_calibration_error == pytest.approx(hc.smooth_calibration_error(y, p))
    assert found.debiased_l2_error == pytest.approx(hc.calibration_error(y, p, norm="l2", debias=True))
    best = decision.review(y, hc.Isotonic().fit(p, y).predict(p)).cost
    assert found.decision.avoidable == pytest.approx(decision.review(y, p).cost - best)
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["rows"] == 2000
    assert "Brier score" in repr(found)
    assert "<b>" not in found._repr_html_()


@pytest.mark.parametrize("shape", ["spread", "rare", "on edges", "bunched", "classes"])
def test_a_summary_is_within_its_stated_error(shape, rng):
    z = rng.normal(size=30_000)
    y = rng.random(len(z)) < expit(z)
    p = {
        "spread": expit(1.5 * z),
        "rare": expit(z - 8),
        "on edges": (expit(z) * 30).round() / 30,
        "bunched": 0.5001 + z * 1e-5,
        "classes": softmax(np.column_stack((-z, z, 0 * z)), axis=1),
    }[shape]
    weights, groups = rng.random(len(z)), rng.integers(3, size=len(z))
    exact = hc.audit(y, p, sample_weight=weights, groups=groups)
    parts = (
        hc.Summary().update(y[rows], p[rows], weights[rows], groups=groups[rows])
        for rows in np.array_split(np.argsort(-groups), 7)
    )
    binned = loads(dumps(sum(parts)), "test").audit()
    for name in ("rows", "brier", "log_loss", "calibration_error", "uncertainty", "base_rate"):
        assert getattr(binned, name) == pytest.approx(getattr(exact, name), abs=1e-12)
    assert -1e-12 <= exact.sharpness - binned.sharpness <= binned.binning.sharpness + 1e-12
    assert abs(exact.auc - binned.auc) <= binned.binning.auc + 1e-12
    assert binned.smooth_calibration_error == pytest.approx(exact.smooth_calibration_error, abs=1e-3)
    assert {g.label: g.calibration_error for g in binned.groups} == pytest.approx(
        {g.label: g.calibration_error for g in exact.groups}
    )


def test_summaries_of_different_classes_do_not_mix():
    summary = hc.Summary().update([1], [0.5])
    with pytest.raises(hc.InputError, match="2 classes"):
        summary.update([1], [[0.2, 0.3, 0.5]])
    assert summary.rows == 1
