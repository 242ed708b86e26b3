"""The smooth calibration error, which needs no choice of bins."""

import numpy as np
import scipy
from numpy.typing import ArrayLike

from hedgecast.inputs.arrays import Scale
from hedgecast.inputs.labels import Classes, Label
from hedgecast.inputs.sample import Ties, checked
from hedgecast.inputs.trials import Trials
from hedgecast.measure.errors import Kind, binary_views, binned
from hedgecast.measure.tally import Tally

POINTS = 1 << 13


def smooth_calibration_error(
    y: ArrayLike | Trials,
    p: ArrayLike,
    *,
    kind: Kind = "top-label",
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
    ties: Ties | None = None,
) -> float:
    """`∫ |mean of K_σ(t, p)·(y − p)| dt`, at the one bandwidth σ that equals the result. Lower is better.

    `K` is the Gaussian kernel reflected at 0 and 1 (Błasiok and Nakkiran 2023). The result lies from 0 to 1
    and, unlike a binned error, changes little when the forecasts do. `kind` is `"top-label"` or `"classwise"`.

    Parameters
    ----------
    y : array-like
        The outcomes.
    p : array-like
        The forecasts: one column, or one for each class.
    kind : {"top-label", "classwise"}, default "top-label"
        For three classes or more: judge each row's highest probability, or average over the classes.
    sample_weight, scale, pos_label, classes, ties
        As in `audit`.

    References
    ----------
    Błasiok and Nakkiran 2023, "Smooth ECE: principled reliability diagrams via kernel smoothing".

    Examples
    --------
    >>> round(smooth_calibration_error([1, 0, 0, 0], [0.7] * 4), 6)
    0.45
    """
    views = binary_views(checked(y, p, sample_weight, scale, pos_label, classes, ties).as_probabilities(), kind)
    return float(np.mean([smooth_error(binned(view, POINTS, "uniform")) for view in views]))


def smooth_error(tally: Tally) -> float:
    """The smooth calibration error of a tally."""
    place = np.minimum((tally.score * POINTS).astype(np.int64), POINTS - 1)
    residual = np.bincount(place, tally.positive - tally.weight * tally.score, POINTS) / tally.weight.sum()
    # Cosines are the heat equation's modes between reflecting walls, so smoothing only damps each one.
    modes = scipy.fft.dct(residual)
    frequency = np.pi * np.arange(POINTS)

    def surplus(bandwidth: float) -> float:
        return float(np.abs(scipy.fft.idct(modes * np.exp(-0.5 * (frequency * bandwidth) ** 2))).sum()) - bandwidth

    return float(scipy.optimize.brentq(surplus, 0, 1.01, xtol=1e-12))
