"""Temperature scaling: one number divides all the logits."""

import math
import warnings
from typing import Any

import numpy as np
import scipy

from hedgecast.calibrate.calibrator import FLOOR, Calibrator, check_scale
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, Scale
from hedgecast.inputs.options import positive
from hedgecast.inputs.sample import Sample
from hedgecast.measure.dependence import Dependence
from hedgecast.measure.tally import Tally
from hedgecast.saving import stored_array
from hedgecast.threads import over_blocks

BLOCK_CELLS = 1 << 16
FLATTEST = 1e-6  # The least inverse temperature, for logits whose typical distance from the top one is 1.


class Temperature(Calibrator):
    """`softmax(logits / temperature + bias)`, by maximum likelihood.

    Without `bias` it never changes the top label. `bias=True` also fits an offset for each class, which mends
    changed class frequencies. Probabilities enter by their logarithms. The temperature stays positive: where the
    likelihood would push it below zero, it is left very high, with a warning.

    Parameters
    ----------
    bias : bool, default False
        Whether to fit an offset for each class too.
    scale : {"probability", "percent", "odds", "logprob", "logit", "score"}, default "probability"
        What the scores are. A "score" is any other number.

    References
    ----------
    Guo, Pleiss, Sun and Weinberger 2017, "On calibration of modern neural networks".

    Examples
    --------
    >>> round(Temperature(scale="logit").fit([2.1972246] * 4, [1, 1, 1, 0]).temperature_, 4)
    2.0
    """

    def __init__(self, *, bias: bool = False, scale: Scale = "probability") -> None:
        self.bias = bias
        self.scale = check_scale(scale)

    def learn_rows(self, sample: Sample, dependence: Dependence) -> None:
        self._fit_rows(sample, sample.size)

    def learn_tallies(self, tallies: list[Tally], scale: Scale) -> None:
        if len(tallies) > 1:
            raise InputError("a temperature for several classes needs whole rows: fit it on a sample of them")
        (tally,) = tallies
        weights = np.concatenate((np.maximum(tally.weight - tally.positive, 0), tally.positive))
        sample = Sample(np.repeat([0, 1], len(tally)), np.tile(tally.score, 2), weights, scale)
        self._fit_rows(sample.take(weights > 0), tally.rows.sum())

    def _fit_rows(self, sample: Sample, rows: float) -> None:
        z = _logits(sample.p, sample.scale)
        share = np.full(len(z), 1 / len(z)) if sample.weights is None else sample.weights / sample.weights.sum()
        centre = float(share @ z.mean(axis=1))
        actual = float(share @ z[np.arange(len(z)), sample.y])
        unit = -centre or 1.0
        z /= unit
        # If the top label is always right, the likelihood has no maximum: allow for a miss or so not yet seen.
        target = (actual or centre / (rows + 1)) / unit
        sharpness = _solve(z, share, target) if centre else 1.0
        bias = np.zeros(z.shape[1])
        if self.bias:
            # Half a row for each class keeps the bias of an unseen one finite.
            rates = np.maximum(
                np.bincount(sample.y, share, len(bias)),
                0.5 / (rows + 1) * (np.bincount(sample.y, minlength=len(bias)) == 0),
            )
            sharpness, bias = _solve_with_bias(z, share, target, rates / rates.sum(), sharpness)
        if sharpness <= FLATTEST:
            warnings.warn(
                "the scores do not favour what happened, so the temperature was left very high and the probabilities "
                "flat: check that the labels match the columns",
                stacklevel=5,
            )
        self.temperature_ = unit / sharpness
        self.bias_ = bias

    def calibrate(self, values: Floats, scale: Scale) -> Floats:
        calibrated = scipy.special.softmax(_logits(values, scale) / self.temperature_ + self.bias_, axis=1)
        return np.asarray(calibrated[:, 1].copy() if values.ndim == 1 else calibrated)

    def dump_fit(self) -> dict[str, Any]:
        return {"temperature": self.temperature_, "bias": self.bias_}

    def restore_fit(self, state: dict[str, Any]) -> None:
        self.temperature_ = positive(state["temperature"], "temperature")
        self.bias_ = stored_array(state, "bias", (self.n_classes_,))


def _logits(values: Floats, scale: Scale) -> Floats:
    """A new array with one column per class, each row's largest entry being 0."""
    if values.ndim == 1:
        # With each column in one piece, a sum over the two is as quick as an addition.
        values = np.stack((1 - values if scale == "probability" else np.zeros(len(values)), values)).T
    z = np.log(np.maximum(values, FLOOR)) if scale == "probability" else values
    return np.asarray(z - z.max(axis=1, keepdims=True))


def _solve(z: Floats, share: Floats, target: float) -> float:
    """The inverse temperature at which the expected logit is `target`, by Newton's method within a bracket."""

    def moments(rows: slice) -> tuple[float, float]:
        block = z[rows]
        odds = np.exp(block * sharpness)
        total = odds.sum(axis=1)
        odds *= block
        mean = odds.sum(axis=1) / total
        return share[rows] @ mean, share[rows] @ (np.einsum("ij,ij->i", odds, block) / total - mean * mean)

    if target <= -1:  # No better than the mean logit, which is -1 in these units.
        return FLATTEST
    low = FLATTEST
    high = math.inf
    sharpness = 1.0
    if len(z) * z.shape[1] > 16 * BLOCK_CELLS:  # The target is exact, so a few rows give a close start.
        every = len(z) * z.shape[1] // (4 * BLOCK_CELLS)
        sharpness = _solve(z[::every], share[::every] / share[::every].sum(), target)
    for _ in range(100):
        mean, variance = np.sum(over_blocks(moments, len(z), max(BLOCK_CELLS // z.shape[1], 1)), axis=0)
        low, high = (sharpness, high) if mean < target else (low, sharpness)
        step = float((target - mean) / max(variance, 1e-300))
        if abs(step) < 1e-5 * sharpness:
            return max(sharpness + step, FLATTEST)
        inside = low < sharpness + step < min(high, 100 * sharpness)
        sharpness = sharpness + step if inside else math.sqrt(low * min(high, 100 * sharpness))
    return sharpness


def _solve_with_bias(z: Floats, share: Floats, target: float, rates: Floats, start: float) -> tuple[float, Floats]:
    def loss(theta: Floats) -> tuple[float, Floats]:
        # Each row's top logit is 0 and the biases are bounded, so no exponential can overflow, nor a row vanish.
        p = z * theta[0]
        p += theta[1:]
        np.exp(p, out=p)
        total = p.sum(axis=1)
        p /= total[:, None]
        total = np.log(total)
        gradient = np.append(share @ np.einsum("ij,ij->i", p, z) - target, share @ p - rates)
        return float(share @ total - theta[0] * target - rates @ theta[1:]), gradient

    bounds = [(FLATTEST, 100 * max(start, 1)), *[(-40.0, 40.0)] * len(rates)]
    found = scipy.optimize.minimize(
        loss, np.append(start, 0 * rates), jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-13
    ).x
    return float(found[0]), found[1:] - found[1:].mean()
