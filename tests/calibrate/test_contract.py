"""What every calibrator must do."""

import pickle

import numpy as np
import pytest
from scipy.special import expit, logit, softmax
from sklearn.base import clone

import hedgecast as hc

CALIBRATORS = [
    hc.Isotonic(),
    hc.Isotonic(strict=True),
    hc.Platt(),
    hc.Beta(),
    hc.Temperature(),
    hc.Temperature(bias=True),
    hc.Histogram(),
    hc.Histogram(strategy="uniform"),
    hc.VennAbers(),
    hc.AutoCalibrator(seed=0),
]


def overconfident(rng, n_classes, rows=4000):
    z = rng.normal(size=(rows, n_classes))
    y = (z + rng.gumbel(size=z.shape)).argmax(axis=1)
    p = softmax(2.5 * z, axis=1)
    return p[:, 1] if n_classes == 2 else p, y


@pytest.fixture(params=CALIBRATORS, ids=repr)
def calibrator(request):
    return clone(request.param)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_it_helps_on_new_rows_and_survives_storage(calibrator, n_classes, rng, tmp_path):
    (p, y), (new_p, new_y) = overconfident(rng, n_classes), overconfident(rng, n_classes)
    kept = p.copy()
    assert calibrator.fit(p, y) is calibrator
    calibrated = calibrator.predict(new_p)
    assert hc.calibration_error(new_y, calibrated) < hc.calibration_error(new_y, new_p) / 2
    assert hc.brier_score(new_y, calibrated) < hc.brier_score(new_y, new_p)
    np.testing.assert_array_equal(p, kept)
    hc.save(calibrator, tmp_path / "c.json")
    for twin in (hc.load(tmp_path / "c.json"), pickle.loads(pickle.dumps(calibrator))):
        np.testing.assert_array_equal(twin.predict(new_p), calibrated)


def test_predict_has_the_shape_of_p(calibrator, rng):
    p, y = overconfident(rng, 2, 300)
    flat = calibrator.fit(p, y).predict(p)
    np.testing.assert_array_equal(calibrator.predict(p[:, None]), flat[:, None])
    np.testing.assert_array_equal(calibrator.predict(np.column_stack((1 - p, p))), np.column_stack((1 - flat, flat)))
    assert calibrator.predict(p[0]) == pytest.approx(flat[0])


def test_misuse(calibrator, rng):
    with pytest.raises(hc.InputError, match="not fitted"):
        calibrator.predict([0.5])
    calibrator.fit(*overconfident(rng, 2, 300))
    with pytest.raises(hc.InputError, match="fitted on 2 classes"):
        calibrator.predict([[0.2, 0.3, 0.5]])
    with pytest.raises(hc.InputError, match="nan"):
        calibrator.predict([np.nan])
    with pytest.raises(hc.InputError, match="not fitted"):
        clone(calibrator).predict([0.5])


@pytest.mark.parametrize("make", [hc.Platt, hc.Beta, hc.Temperature, hc.Histogram, hc.VennAbers])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_logits_give_what_probabilities_give(make, n_classes, rng):
    p, y = overconfident(rng, n_classes, 500)
    z = logit(p) if n_classes == 2 else np.log(p) + rng.normal(size=(500, 1))
    np.testing.assert_allclose(make(scale="logit").fit(z, y).predict(z), make().fit(p, y).predict(p), atol=1e-6)


def test_a_fit_on_a_summary_is_close_to_one_on_rows(calibrator, rng):
    p, y = overconfident(rng, 2, 50_000)
    grid = expit(np.linspace(-5, 5, 101))
    binned = clone(calibrator).fit_summary(hc.Summary().update(y, p))
    assert np.abs(binned.predict(grid) - calibrator.fit(p, y).predict(grid)).mean() < 0.003
