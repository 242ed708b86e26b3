"""Confidence intervals for rates and means."""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from hedgecast.inputs.arrays import Floats
from hedgecast.measure.dependence import INDEPENDENT, Dependence
from hedgecast.measure.units import Tables, student_margin, total_variance
from hedgecast.results import in_words


@dataclass(frozen=True)
class Estimate:
    """A `value`, with its 95% confidence interval from `low` to `high`."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return in_words(self)


def estimate(
    values: Floats, weights: Floats | None = None, dependence: Dependence = INDEPENDENT, level: float = 0.95
) -> Estimate:
    """The mean of one value for each row, with Student's interval. For a paired interval, pass the differences.

    Where rows may move together, the interval is that of the units' sums, unless that of the rows is wider.
    """
    share = np.full(len(values), 1 / len(values)) if weights is None else weights / weights.sum()
    mean = float(share @ values)
    rows = 1 / float(share @ share)
    if rows < 1.001 or not math.isfinite(mean):
        return Estimate(mean, -math.inf, math.inf)
    variance = float(np.sum((share * (values - mean)) ** 2)) * rows / (rows - 1)
    margin = student_margin(variance, rows - 1, level)
    if dependence:
        margin = max(margin, margin_by_units(dependence.totals(values, weights), level))
    return Estimate(mean, mean - margin, mean + margin)


def margin_by_units(totals: Tables, level: float = 0.95) -> float:
    """Half the width of the interval for a mean, from the sums of its values by cluster and by time."""
    margins = []
    for table in totals.independent_units().values():
        weights = table.weight[:, 0] / table.weight.sum()
        sums = table.residual[:, 0] / table.weight.sum()
        margins.append(student_margin(*total_variance(sums - weights * sums.sum(), weights), level))
    return max(margins)


def rate_intervals(rate: Floats, rows: Floats, risk: float) -> tuple[Floats, Floats]:
    """Clopper–Pearson intervals that cover every bin's rate at once, but for a chance of `risk`."""
    tail = risk / (2 * len(rate))
    hits = rows * rate
    misses = rows * (1 - rate)
    low = np.where(hits > 1e-9, scipy.special.betaincinv(np.maximum(hits, 1e-9), misses + 1, tail), 0.0)
    high = np.where(misses > 1e-9, scipy.special.betainccinv(hits + 1, np.maximum(misses, 1e-9), tail), 1.0)
    return low, high
