"""Confidence intervals for rates and means."""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.measure.dependence import INDEPENDENT, Dependence
from hedgecast.measure.units import ENOUGH_UNITS, Tables, student_margin, total_variance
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
    share_each = share if dependence.counts is None else share / dependence.counts
    rows = 1 / float(share @ share_each)
    if not math.isfinite(mean):
        return Estimate(mean, -math.inf, math.inf)
    squares = (share * (values - mean)) ** 2
    variance = float(np.sum(squares if dependence.counts is None else squares / dependence.counts))
    variance = variance * rows / max(rows - 1, 1e-9)
    return interval_around(mean, variance, rows, dependence.totals(values, weights) if dependence else None, level)


def interval_around(mean: float, variance: float, rows: float, totals: Tables | None, level: float = 0.95) -> Estimate:
    """From the mean's `variance` if its effective number of `rows` were independent, and any sums by unit."""
    if rows < 1.001:
        return Estimate(mean, -math.inf, math.inf)
    margin = student_margin(variance, rows - 1, level)
    if totals is not None:
        margin = max(margin, margin_by_units(totals, level))
    return Estimate(mean, mean - margin, mean + margin)


def allowing_for_few_events(
    found: Estimate, swings: Floats, events: Ints, weights: Floats | None, dependence: Dependence, level: float
) -> Estimate:
    """Widen an estimate whose values turn on an event that came in too few rows or clusters to show its noise.

    Parameters
    ----------
    swings : array of float
        Each value's standard deviation by its forecast, with the sign of its rise under a yes.
    events : array of int
        1 where the rarer outcome came.
    """
    share = np.full(len(swings), 1 / len(swings)) if weights is None else weights / weights.sum()
    units = np.arange(len(swings)) if dependence.clusters is None else dependence.clusters.codes
    # Without clusters, a row of counts is that many units.
    alike = 1.0 if dependence.clusters is not None or dependence.counts is None else dependence.counts

    def squared_sum(values: Floats) -> float:
        return float(np.sum(np.bincount(units, values) ** 2 / alike))

    def count_of_units(shares: Floats) -> float:
        return float(shares.sum() ** 2 / squared_sum(shares)) if shares.any() else 0.0

    if count_of_units(share * events) >= min(ENOUGH_UNITS, 0.75 * count_of_units(share)):
        return found
    # Take each cluster's rows to come out alike, as the forecasts of one event do.
    margin = float(scipy.special.ndtri((1 + level) / 2)) * math.sqrt(squared_sum(share * swings))
    return Estimate(found.value, min(found.low, found.value - margin), max(found.high, found.value + margin))


def margin_by_units(totals: Tables, level: float = 0.95) -> float:
    """Half the width of the interval for a mean, from the sums of its values by cluster and by time."""
    margins = []
    for table in totals.independent_units().values():
        weights = table.weight[:, 0] / table.weight.sum()
        sums = table.residual[:, 0] / table.weight.sum()
        variance, freedom = total_variance(sums - weights * sums.sum(), weights)
        margins.append(student_margin(variance * table.inflation, freedom, level))
    return max(margins)


def rate_intervals(rate: Floats, rows: Floats, risk: float) -> tuple[Floats, Floats]:
    """Clopper–Pearson intervals that cover every bin's rate at once, but for a chance of `risk`."""
    tail = risk / (2 * len(rate))
    hits = rows * rate
    misses = rows * (1 - rate)
    low = np.where(hits > 1e-9, scipy.special.betaincinv(np.maximum(hits, 1e-9), misses + 1, tail), 0.0)
    high = np.where(misses > 1e-9, scipy.special.betainccinv(hits + 1, np.maximum(misses, 1e-9), tail), 1.0)
    return low, high
