"""How well scores rank the outcomes, whatever their calibration."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, Scale
from hedgecast.inputs.labels import Classes, Label
from hedgecast.inputs.sample import Ties, checked
from hedgecast.inputs.trials import Trials
from hedgecast.measure.errors import binary_views
from hedgecast.measure.tally import Tally, running_sums
from hedgecast.results import Shown


@dataclass(frozen=True, repr=False, eq=False)
class RocCurve(Shown):
    """What saying yes at each threshold catches, from never saying it to always.

    Attributes
    ----------
    threshold : array of float
        Descending from infinity. A row gets a yes if its score is at least this.
    false_positive_rate, true_positive_rate : array of float
        The shares of the noes and of the yeses that get a yes.
    """

    threshold: Floats
    false_positive_rate: Floats
    true_positive_rate: Floats


def auc(
    y: ArrayLike | Trials,
    p: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
    ties: Ties | None = None,
) -> float:
    """The chance that a positive outscores a negative, with ties counting half. Higher is better.

    For three classes or more it is the mean, over the classes that occur, of each against the rest.

    Parameters
    ----------
    y : array-like
        The outcomes.
    p : array-like
        The forecasts: one column, or one for each class.
    sample_weight, scale, pos_label, classes, ties
        As in `audit`.

    Returns
    -------
    float
        From 0 to 1, where 0.5 is guessing.

    References
    ----------
    Hanley and McNeil 1982, "The meaning and use of the area under a receiver operating characteristic (ROC) curve".

    Examples
    --------
    >>> round(auc([0, 1, 0, 0, 1], [0.1, 0.2, 0.3, 0.4, 0.5]), 4)
    0.6667
    """
    sample = checked(y, p, sample_weight, scale, pos_label, classes, ties)
    if scale == "logit" and sample.n_classes > 2:
        sample = sample.as_probabilities()
    area, _ = area_and_ties([Tally.of(view) for view in binary_views(sample, "classwise")])
    if math.isnan(area):
        raise InputError("y holds only one outcome, so there is nothing to rank")
    return area


def roc_curve(
    y: ArrayLike | Trials,
    p: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
    ties: Ties | None = None,
) -> RocCurve:
    """The receiver operating characteristic, with a point for each distinct score. Its area is `auc`.

    For three classes or more, the question is whether the top label is right.

    Parameters
    ----------
    y, p : array-like
        The outcomes, and the scores: one column, or one for each class.
    scale : {"probability", "logit", "score"}, default "probability"
        What the scores are. With two outcomes, the thresholds are on the same scale.
    sample_weight, pos_label, classes, ties
        As in `audit`.

    Raises
    ------
    InputError
        If a column cannot be used, or only one outcome occurs.

    References
    ----------
    Fawcett 2006, "An introduction to ROC analysis".

    Examples
    --------
    >>> roc_curve([0, 1, 0, 1], [0.1, 0.2, 0.3, 0.4]).true_positive_rate
    array([0. , 0.5, 0.5, 1. , 1. ])
    """
    sample = checked(y, p, sample_weight, scale, pos_label, classes, ties)
    (view,) = binary_views(sample if sample.n_classes == 2 else sample.as_probabilities(), "top-label")
    tally = Tally.of(view)
    curve = roc_of(tally, tally.score)
    if curve is None:
        raise InputError("y holds only one outcome, so there is nothing to rank")
    return curve


def roc_of(bins: Tally, cuts: Floats) -> RocCurve | None:
    """The curve at the `cuts` where the bins begin, or None if only one outcome occurs."""
    noes = running_sums(np.maximum(bins.weight - bins.positive, 0)[::-1])
    yeses = running_sums(bins.positive[::-1])
    if not (noes[-1] > 0 and yeses[-1] > 0):
        return None
    return RocCurve(np.append(np.inf, cuts[::-1]), noes / noes[-1], yeses / yeses[-1])


def area_and_ties(tallies: list[Tally]) -> tuple[float, float]:
    """The mean AUC, and the part of it that ties contribute. Both are NaN if no tally has both outcomes."""
    found = []
    for tally in tallies:
        negative = np.maximum(tally.weight - tally.positive, 0)
        pairs = negative.sum() * tally.positive.sum()
        if pairs > 0:
            tied = tally.positive @ negative / 2
            found.append(((tally.positive @ np.cumsum(negative) - tied) / pairs, tied / pairs))
    area, ties = np.mean(found, axis=0) if found else (math.nan, math.nan)
    return float(area), float(ties)
