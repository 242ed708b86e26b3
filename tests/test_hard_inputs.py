"""Inputs that break other calibration libraries. Each kind is tried on every function that it could touch."""

import json
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx  # noqa: PT013

import hedgecast as hc
from hedgecast.results import jsonable
from hedgecast.saving import dumps

CALIBRATORS = [hc.Isotonic, hc.Platt, hc.Beta, hc.Temperature, hc.Histogram, hc.VennAbers, hc.AutoCalibrator]


def compare_one(y, p, **options):
    return hc.compare(y, {"model": p}, **options)


JUDGES = [
    hc.brier_score,
    hc.log_loss,
    hc.auc,
    hc.calibration_error,
    hc.smooth_calibration_error,
    hc.calibration_error_bound,
    hc.calibration_test,
    hc.decompose,
    hc.reliability_curve,
    hc.cost_curve,
    hc.audit,
    hc.Decision([[1, 0], [0, 2]]).review,
    lambda y, p, **options: hc.Summary().update(y, p, **options).audit(),
    hc.skill_score,
    hc.ranked_probability_score,
    hc.roc_curve,
    hc.calibration_slope,
    compare_one,
    *(lambda y, p, make=make, **options: make().fit(p, y, **options).predict([0, 0.3, 1]) for make in CALIBRATORS),
]
Y, P = [0, 1, 1, 0, 1, 0], [0.2, 0.6, 0.9, 0.6, 1.0, 0.0]


def numbers(result):
    """Every number in a result, flattened."""
    found = []
    json.loads(
        json.dumps(jsonable(result)),
        parse_float=lambda text: found.append(float(text)),
        parse_int=lambda text: found.append(int(text)),
    )
    return approx(found, abs=1e-6)


@pytest.mark.parametrize("judge", JUDGES)
class TestEveryFunction:
    def test_containers_shapes_and_labels(self, judge):
        expected, p, y = numbers(judge(Y, P)).expected, np.array(P), np.array(Y)
        words = np.where(y, "fraud", "ok")
        for found in (
            judge(y == 1, p[:, None]),
            judge(2 * y - 1, np.column_stack((1 - p, p))),
            judge(pd.Series(y, dtype="Int64"), pd.Series(p, dtype="Float64")),
            judge(pl.Series(y), pl.Series(p)),
            judge(y[::-1].astype(np.float32), p[::-1]),
            judge(words, p, pos_label="fraud"),
            judge(pd.Categorical(words), p, classes=["ok", "fraud"]),
        ):
            assert numbers(found) == expected

    def test_weights_at_any_scale_and_of_zero(self, judge):
        weights = np.array([1, 3, 1, 2, 1, 2.0])
        expected = numbers(judge(Y, P, sample_weight=weights)).expected
        for factor in (1e-200, 7, 1e200):
            assert numbers(judge([*Y, 1], [*P, 0], sample_weight=[*weights * factor, 0])) == expected

    @pytest.mark.parametrize(
        ("y", "p", "options", "message"),
        [
            ([0, 1], [0.5, np.nan], {}, r"p\[1\] is nan"),
            ([0, 1], [0.5, np.inf], {}, r"p\[1\] is inf"),
            ([0, 1], [0.5, None], {}, r"p\[1\] is None"),
            ([0, 1], ["0.5", "0.2"], {}, "must be a number"),
            ([0, 1], np.ma.array([0.5, 0.2], mask=[0, 1]), {}, "masked"),
            ([0, np.nan], [0.5, 0.5], {}, r"y\[1\] is nan"),
            ([0, 0.5], [0.5, 0.5], {}, r"y\[1\] is 0.5"),
            ([0, 1, -1], [0.5] * 3, {}, r"y\[2\] is -1"),
            (["a", "b"], [0.5, 0.5], {}, "pos_label"),
            (["a", np.nan], [0.5, 0.5], {"pos_label": "a"}, r"y\[1\] is nan"),
            (["a", "b"], [0.5, 0.5], {"pos_label": "A"}, "pos_label is 'A'"),
            ([], [], {}, "empty"),
            ([0, 1], [0.5], {}, "lengths differ"),
            ([0, 1], [0.5, 0.5], {"sample_weight": [1, -1]}, r"sample_weight\[1\] is -1"),
            ([0, 1], [0.5, 0.5], {"sample_weight": [0, 0]}, "zero in every row|empty"),
            ([0], [[0.3, 0.3, 0.1]], {}, "sum to 1"),
            ([0], [[0.3, 0.3]], {}, "sum to 1"),
            (pd.Series([0, 1, 1], [11, 10, 12]), pd.Series([0.2, 0.6, 0.9], [10, 11, 12]), {}, "indexes"),
        ],
    )
    def test_bad_input(self, judge, y, p, options, message):
        if judge is compare_one and message in (r"p\[1\] is nan", r"p\[1\] is None"):
            assert judge(y, p).rows == 1  # There, a missing forecast is allowed.
            return
        with pytest.raises(hc.InputError, match=message):
            judge(y, p, **options)


@pytest.mark.parametrize("bad", [np.nan, -0.1, 1.1])
def test_one_bad_value_is_found_in_a_long_column(bad):
    good = np.zeros(2_000_000)
    spoiled = np.where(np.arange(len(good)) == 1_234_567, bad, good)
    for y, p in ((good, spoiled), (spoiled, good)):
        with pytest.raises(hc.InputError, match="1234567"):
            hc.calibration_error(y, p)


def test_forecasts_of_exactly_0_and_1():
    assert hc.calibration_error([1, 0, 1], [0, 0.1, 0.9], bins=5) == approx(1 / 3)
    assert hc.calibration_error([1, 0], [0.85, 1], bins=5) == approx(0.425)
    with pytest.raises(hc.InputError, match=r"p\[0\] is 1.01"):
        hc.calibration_error([1], [1.01])


def test_ties():
    assert hc.calibration_error([1, 0, 0, 0], [0.7] * 4, strategy="quantile") == approx(0.45)
    fitted = hc.Isotonic().fit([1, 2, 2, 2, 3], [1, 0, 0, 0, 1])
    assert fitted.predict([1, 2, 3, 0, 9]) == approx([0.25, 0.25, 1, 0.25, 1])


def test_narrow_and_mixed_floats():
    assert hc.log_loss([1, 0], np.float32([1, 0.5])) == approx(0.346574, abs=1e-6)
    scores = np.float32([0.25, 0.5, 0.75])
    assert hc.Isotonic().fit(scores, [1, 0, 1], np.float64([1, 3, 1])).predict(scores) == approx([0.25, 0.25, 1])


@pytest.mark.parametrize("make", [hc.Platt, hc.Temperature, hc.Histogram, hc.VennAbers, hc.AutoCalibrator])
@pytest.mark.parametrize("size", [1e12, 1e-12, 1e200])
def test_huge_and_tiny_scores(make, size):
    scores, y = np.repeat([-size, size], 4000), [0, 0, 0, 1] * 1000 + [0, 1, 1, 1] * 1000
    assert make(scale="score").fit(scores, y).predict([-size, size]) == approx([0.25, 0.75], abs=1e-3)


def test_logits():
    assert hc.log_loss([0, 1], [40, 50], scale="logit") == approx(20)
    assert hc.audit([0, 1], [40, 50], scale="logit").log_loss == approx(20)
    summary = hc.Summary().update([1], [0.5], scale="logit").update([0], [-2], scale="logit")
    assert summary.audit().brier == approx(0.078373, abs=1e-6)


def test_other_labels_shapes_and_a_class_that_never_occurs():
    assert hc.brier_score(["fraud", "ok", "ok"], [0.8, 0.3, 0.1], pos_label="fraud") == approx(0.046667, abs=1e-6)
    assert hc.brier_score([1, -1, -1], [0.8, 0.3, 0.1]) == approx(0.046667, abs=1e-6)
    assert hc.brier_score([0, 1, 1], [[0.8, 0.2], [0.4, 0.6], [0.1, 0.9]]) == approx(0.07)
    y, p = [0, 2], [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]
    assert hc.log_loss(y, p) == hc.audit(y, p).log_loss == approx(0.433750, abs=1e-6)
    for make in (*CALIBRATORS, lambda: hc.Temperature(bias=True)):
        assert make().fit(p, y).predict(p).sum(axis=1) == approx(1)


@pytest.mark.parametrize("unit", [1e-250, 1, 1e250])
def test_weights_in_a_streamed_update(unit):
    first, second = ([0], [0.2], [3 * unit]), ([0], [0.6], [unit])
    assert hc.Summary().update(*first).update(*second).audit().brier == approx(0.12)
    assert (hc.Summary().update(*second) + hc.Summary().update(*first)).audit().brier == approx(0.12)


def test_one_against_rest_outputs_all_zero():
    fitted = hc.Isotonic(scale="score").fit(np.eye(3), [0, 1, 2])
    assert fitted.predict([[0, 0, 0]])[0] == approx([1 / 3] * 3)


def test_a_strict_calibrator_keeps_the_ranking():
    scores, y = [0.1, 0.2, 0.3, 0.4, 0.5], [0, 1, 0, 0, 1]
    assert hc.auc(y, hc.Isotonic(strict=True).fit(scores, y).predict(scores)) == approx(2 / 3)


def test_a_temperature_pushed_negative():
    with pytest.warns(UserWarning, match="temperature"):
        fitted = hc.Temperature(scale="logit").fit([4] * 4, [1, 0, 0, 0])
    assert fitted.temperature_ > 0
    assert fitted.predict([4]) == approx(0.5, abs=1e-3)


@pytest.mark.parametrize("make", CALIBRATORS)
@pytest.mark.parametrize("y", [[0, 0, 0, 1], [0] * 4, [1] * 4, [1], [0, 0, 0, 1] * 9])
@pytest.mark.parametrize("score", [0, 0.5, 1])
def test_constant_scores(make, y, score):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        calibrated = make().fit([score] * len(y), y).predict([0, 0.5, 1])
    assert ((calibrated >= 0) & (calibrated <= 1)).all()
    if make is hc.Isotonic:
        assert calibrated == approx(np.mean(y))
    assert hc.audit(y, [score] * len(y)).rows == len(y)


def test_a_test_does_not_depend_on_row_order(rng):
    y, p = np.array([0] * 300 + [1] * 700), np.full(1000, 0.7)
    assert hc.calibration_test(y, p) == hc.calibration_test(rng.permutation(y), p)
    assert hc.calibration_test(y, p).p_value > 0.9


def test_a_summary_does_not_grow():
    y, p = np.tile(Y, 1024), np.tile(P, 1024)
    summary = hc.Summary().update(y, p, groups=y)
    size = len(dumps(summary))
    for _ in range(255):
        summary.update(y, p, groups=y)
    assert summary.rows == 256 * len(y)
    assert len(dumps(summary)) < 1.05 * size  # Larger sums have more digits.
