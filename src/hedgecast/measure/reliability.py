"""What happened at each level of forecast, with honest error bars."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.inputs.arrays import Floats, Scale
from hedgecast.inputs.labels import Classes, Label
from hedgecast.inputs.options import fraction
from hedgecast.inputs.sample import Sample, Ties, with_zero_weights, without_zero_weights
from hedgecast.inputs.trials import Trials
from hedgecast.measure.dependence import Dependence, dependence_of
from hedgecast.measure.errors import Bins, Kind, Strategy, binary_views, binned, check_bins, starts_of
from hedgecast.measure.intervals import rate_intervals
from hedgecast.measure.noise import effective_rows
from hedgecast.measure.significance import warn_of_few_units
from hedgecast.measure.tally import Tally
from hedgecast.measure.units import UnitTable
from hedgecast.results import Shown


@dataclass(frozen=True, repr=False, eq=False)
class ReliabilityCurve(Shown):
    """For each bin: its mean `forecast`, the `observed` rate, and the number of `rows` (effective, if weighted).

    With probability `level`, the band from `low` to `high` covers the true rate of every bin at once.
    """

    forecast: Floats
    observed: Floats
    low: Floats
    high: Floats
    rows: Floats
    level: float


def reliability_curve(
    y: ArrayLike | Trials,
    p: ArrayLike,
    *,
    bins: Bins = 15,
    strategy: Strategy = "quantile",
    level: float = 0.95,
    clusters: ArrayLike | None = None,
    times: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
    ties: Ties | None = None,
) -> ReliabilityCurve:
    """The observed rate against the mean forecast in each bin. For three classes or more, of the top label.

    The band is Clopper–Pearson's, with a union bound over the bins. It is exact for independent, unweighted rows.
    Otherwise each bin counts as the number of such rows that it is worth, and the coverage is measured, not proven.

    Parameters
    ----------
    y, p : array-like
        The outcomes, and the forecasts: one column, or one for each class.
    bins : int or "exact", default 15
        The number of bins, or one for each distinct forecast.
    strategy : {"quantile", "uniform"}, default "quantile"
        Bins of equal weight, or of equal width.
    level : float, default 0.95
        The chance that the band covers every bin's true rate at once.
    clusters, times : array-like, optional
        Which rows may move together, as in `audit`. With neither, their order tells.
    sample_weight, scale, pos_label, classes, ties
        As in `audit`.

    References
    ----------
    - Clopper and Pearson 1934, "The use of confidence or fiducial limits illustrated in the case of the binomial".
    - Korn and Graubard 1998, "Confidence intervals for proportions with small expected number of positive counts
      estimated from survey data".

    Examples
    --------
    >>> reliability_curve([0, 0, 1, 1], [0.2, 0.2, 0.2, 0.9], bins="exact").observed.round(2)
    array([0.33, 1.  ])
    """
    check_bins(bins, strategy)
    everything = with_zero_weights(y, p, sample_weight, scale, pos_label, classes, ties)
    sample = without_zero_weights(everything).as_probabilities()
    (view,) = binary_views(sample, "top-label")
    dependence = dependence_of(y, everything.used_rows, clusters, times).noticing(sample)
    warn_of_few_units(dependence, view)
    return _curve_of_rows(view, bins, strategy, dependence, fraction(level, "level"))


def calibration_error_bound(
    y: ArrayLike | Trials,
    p: ArrayLike,
    *,
    bins: Bins = 15,
    strategy: Strategy = "quantile",
    level: float = 0.95,
    kind: Kind = "top-label",
    clusters: ArrayLike | None = None,
    times: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
    ties: Ties | None = None,
) -> float:
    """An upper confidence bound on the largest gap between a bin's true rate and its mean forecast.

    It is the far edge of `reliability_curve`'s band, and holds when that does, on rows that did not fit the
    forecasts. It speaks of bins: errors that cancel within one are not seen. For forecasts that take few values,
    `bins="exact"` bounds the max calibration error α itself.

    Parameters
    ----------
    y, p, bins, strategy, level, clusters, times, sample_weight, scale, pos_label, classes, ties
        As in `reliability_curve`.
    kind : {"top-label", "classwise"}, default "top-label"
        For three classes or more. `"classwise"` bounds every class at once.

    Returns
    -------
    float
        From 0 to 1. Lower is better.

    References
    ----------
    Clopper and Pearson 1934, "The use of confidence or fiducial limits illustrated in the case of the binomial".

    Examples
    --------
    >>> round(calibration_error_bound([0, 1] * 500, [0.5] * 1000), 3)
    0.031
    """
    check_bins(bins, strategy)
    everything = with_zero_weights(y, p, sample_weight, scale, pos_label, classes, ties)
    sample = without_zero_weights(everything).as_probabilities()
    views = binary_views(sample, kind)
    dependence = dependence_of(y, everything.used_rows, clusters, times).noticing(sample)
    warn_of_few_units(dependence, views[0])
    each = 1 - (1 - fraction(level, "level")) / len(views)
    return max(largest_gap(_curve_of_rows(view, bins, strategy, dependence, each)) for view in views)


def _curve_of_rows(
    view: Sample, bins: Bins, strategy: Strategy, dependence: Dependence, level: float
) -> ReliabilityCurve:
    if not dependence:
        sums = binned(view, bins, strategy)
        return curve_of(sums, sums.score, {}, level)
    tally = Tally.of(view)
    starts = starts_of(tally, bins, strategy)
    cuts = tally.score[starts]
    return curve_of(tally.pooled(starts), cuts, dependence.tables(view, cuts).independent_units(), level)


def curve_of(bins: Tally, cuts: Floats, ways: dict[str, UnitTable], level: float) -> ReliabilityCurve:
    """The curve of bins that begin at `cuts`, given each way to cut their rows into independent units."""
    rows = effective_rows(bins, cuts, ways, tail=(1 - level) / (2 * len(bins)))
    low, high = rate_intervals(bins.rate, rows, 1 - level)
    return ReliabilityCurve(bins.score.copy(), bins.rate, low, high, bins.rows.copy(), level)


def largest_gap(curve: ReliabilityCurve) -> float:
    """The furthest that any bin's band reaches from its forecast."""
    return float(np.maximum(curve.high - curve.forecast, curve.forecast - curve.low).max())
