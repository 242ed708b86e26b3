import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hedgecast as hc
from tests.naive import measures

forecasts = st.one_of(st.floats(0, 1), st.integers(0, 30).map(lambda i: i / 30))
rows = st.lists(st.tuples(st.integers(0, 1), forecasts, st.integers(1, 5)), min_size=1, max_size=25)


@given(rows, st.sampled_from([1, 5, 10, 15, 49, "exact"]), st.sampled_from(["l1", "l2", "max"]), st.booleans())
def test_calibration_error_matches_the_oracle(rows, bins, norm, weighted):
    y, p, w = zip(*rows, strict=True)
    w = w if weighted else None
    expected = measures.calibration_error(y, p, bins, norm, w)
    assert hc.calibration_error(y, p, bins=bins, norm=norm, sample_weight=w) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("bins", [7, 10, 49, 100])
def test_edges_are_exactly_the_floats(bins):
    for edge in np.arange(1, bins) / bins:
        apart = hc.calibration_error([1, 0], [np.nextafter(edge, 0), edge], bins=bins)
        assert apart == pytest.approx(0.5)


@given(rows, st.sampled_from(["brier", "log"]))
def test_the_decomposition_uses_isotonic_regression_and_adds_up(rows, loss):
    y, p, _ = zip(*rows, strict=True)
    p = np.clip(p, 0.01, 0.99).tolist()
    score = hc.brier_score if loss == "brier" else hc.log_loss
    parts, fit = hc.decompose(y, p, loss=loss), measures.isotonic(p, y)
    assert parts.score == pytest.approx(parts.uncertainty - parts.sharpness + parts.miscalibration)
    assert parts.uncertainty == pytest.approx(score(y, np.full(len(y), np.mean(y))))
    assert parts.miscalibration == pytest.approx(score(y, p) - score(y, [fit[x] for x in p]), abs=1e-12)


@given(rows)
def test_exact_miscalibration_is_the_squared_l2_error(rows):
    y, p, w = zip(*rows, strict=True)
    squared = hc.calibration_error(y, p, bins="exact", norm="l2", sample_weight=w) ** 2
    assert hc.decompose(y, p, method="exact", sample_weight=w).miscalibration == pytest.approx(squared, abs=1e-12)


def test_many_rows_take_the_threaded_paths(rng):
    p = rng.random(1_200_000).round(3)
    y, ones = rng.random(len(p)) < p**2, np.ones(len(p))
    cell = np.minimum(np.searchsorted(np.arange(16) / 15, p, side="right") - 1, 14)
    assert hc.calibration_error(y, p) == pytest.approx(np.abs(np.bincount(cell, y - p)).sum() / len(p))
    assert hc.decompose(y, p).sharpness == pytest.approx(hc.decompose(y, p, sample_weight=ones).sharpness)


def test_three_classes_by_hand():
    y, p = [0, 1], [[0.7, 0.2, 0.1], [0.7, 0.2, 0.1]]
    assert hc.calibration_error(y, p) == pytest.approx(0.2)
    assert hc.calibration_error(y, p, kind="classwise") == pytest.approx(0.2)
    assert hc.calibration_error(y, p, kind="full", bins="exact") == pytest.approx(0.6)
    assert hc.brier_score(y, p) == pytest.approx((0.14 + 1.14) / 2)


@pytest.mark.parametrize("loss", ["brier", "log"])
@pytest.mark.parametrize("method", ["isotonic", "exact"])
def test_the_decomposition_for_classes(loss, method, rng):
    truth = rng.dirichlet(np.ones(3), 6)[rng.integers(6, size=30_000)]
    y = (truth.cumsum(axis=1) < rng.random((len(truth), 1))).sum(axis=1)
    blurred = (truth + 1 / 3) / 2
    score = hc.brier_score if loss == "brier" else hc.log_loss
    parts = hc.decompose(y, blurred, loss=loss, method=method)
    assert parts.score == pytest.approx(parts.uncertainty - parts.sharpness + parts.miscalibration)
    assert parts.miscalibration == pytest.approx(score(y, blurred) - score(y, truth), abs=0.002)


def test_debiasing_removes_the_noise_floor(rng):
    p = rng.random((200, 300))
    y = rng.random(p.shape) < p
    plain, debiased = (
        np.mean([hc.calibration_error(*row, norm="l2", debias=debias) for row in zip(y, p, strict=True)])
        for debias in (False, True)
    )
    assert debiased < 0.3 * plain
