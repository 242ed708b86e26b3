"""Proper scores: lower is better, and only the true probability minimises them."""

import numpy as np
import scipy
from numpy.typing import ArrayLike

from hedgecast.inputs.arrays import Floats, Scale
from hedgecast.inputs.labels import Classes, Label
from hedgecast.inputs.options import choice
from hedgecast.inputs.sample import Sample, checked


def brier_score(
    y: ArrayLike,
    p: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
) -> float:
    """The mean of `(p − y)²` (Brier 1950). Lower is better.

    It lies from 0 to 1. For three classes or more it is summed over the classes, and lies from 0 to 2.

    >>> round(brier_score([0, 1, 1], [0.2, 0.6, 0.9]), 6)
    0.07
    """
    sample = checked(y, p, sample_weight, scale, pos_label, classes)
    return sample.mean(squared_errors(sample))


def log_loss(
    y: ArrayLike,
    p: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
) -> float:
    """The mean of `−ln` of the probability given to what happened (Good 1952). Lower is better.

    Nothing is clipped: one outcome that was given no chance makes it infinite.

    >>> log_loss([0, 1], [40, 50], scale="logit")
    20.0
    """
    sample = checked(y, p, sample_weight, scale, pos_label, classes)
    return sample.mean(surprises(sample))


def squared_errors(sample: Sample) -> Floats:
    p = sample.as_probabilities().p
    if p.ndim == 1:
        errors = p - sample.y
        return np.square(errors, out=errors)
    return np.asarray(np.einsum("ij,ij->i", p, p) - 2 * p[np.arange(len(p)), sample.y] + 1)


def surprises(sample: Sample) -> Floats:
    p, y = sample.p, sample.y
    if choice(sample.scale, "scale", ("probability", "logit")) == "logit":
        if p.ndim == 1:
            return np.logaddexp(0, np.where(y, -p, p))
        return np.asarray(scipy.special.logsumexp(p, axis=1) - p[np.arange(len(p)), y])
    given = np.abs(p + (y - 1)) if p.ndim == 1 else p[np.arange(len(p)), y]
    with np.errstate(divide="ignore"):
        return 0.0 - np.log(given, out=given)
