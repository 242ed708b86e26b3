"""How well scores rank the outcomes, whatever their calibration."""

import math

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Scale
from hedgecast.inputs.labels import Classes, Label
from hedgecast.inputs.sample import checked
from hedgecast.measure.errors import binary_views
from hedgecast.measure.tally import Tally


def auc(
    y: ArrayLike,
    p: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
) -> float:
    """The chance that a positive outscores a negative, with ties counting half. Higher is better.

    For three classes or more it is the mean, over the classes that occur, of each against the rest.

    >>> round(auc([0, 1, 0, 0, 1], [0.1, 0.2, 0.3, 0.4, 0.5]), 4)
    0.6667
    """
    sample = checked(y, p, sample_weight, scale, pos_label, classes)
    if scale == "logit" and sample.n_classes > 2:
        sample = sample.as_probabilities()
    area, _ = area_and_ties([Tally.of(view) for view in binary_views(sample, "classwise")])
    if math.isnan(area):
        raise InputError("y holds only one outcome, so there is nothing to rank")
    return area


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
