"""What happened at each level of forecast, with honest error bars."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.inputs.arrays import Floats, Scale
from hedgecast.inputs.labels import Classes, Label
from hedgecast.inputs.options import fraction
from hedgecast.inputs.sample import checked
from hedgecast.measure.display import Block, Grid, Shown
from hedgecast.measure.errors import Bins, Kind, Strategy, binary_views, binned, check_bins
from hedgecast.measure.intervals import rate_intervals
from hedgecast.measure.tally import Tally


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

    def _blocks(self) -> list[Block]:
        columns = (self.rows.round().astype(int), self.forecast, self.observed, self.low, self.high)
        rows = [[i, *row] for i, row in enumerate(zip(*columns, strict=True), 1)]
        return [
            Grid(
                f"Reliability, with a {self.level:.0%} band",
                ["Bin", "Rows", "Forecast", "Observed", "Low", "High"],
                rows,
            )
        ]


def reliability_curve(
    y: ArrayLike,
    p: ArrayLike,
    *,
    bins: Bins = 15,
    strategy: Strategy = "quantile",
    level: float = 0.95,
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
) -> ReliabilityCurve:
    """The observed rate against the mean forecast in each bin. For three classes or more, of the top label.

    The band is Clopper–Pearson's, with a union bound over the bins. It assumes independent rows, and is
    approximate with unequal weights.

    >>> reliability_curve([0, 0, 1, 1], [0.2, 0.2, 0.2, 0.9], bins="exact").observed.round(2)
    array([0.33, 1.  ])
    """
    check_bins(bins, strategy)
    (view,) = binary_views(checked(y, p, sample_weight, scale, pos_label, classes).as_probabilities(), "top-label")
    return curve_of(binned(view, bins, strategy), fraction(level, "level"))


def calibration_error_bound(
    y: ArrayLike,
    p: ArrayLike,
    *,
    bins: Bins = 15,
    strategy: Strategy = "quantile",
    level: float = 0.95,
    kind: Kind = "top-label",
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
) -> float:
    """An upper confidence bound on the largest gap between a bin's true rate and its mean forecast.

    It holds with probability `level` for independent rows that did not fit the forecasts, and is approximate
    with unequal weights. It speaks of bins: errors that cancel within one are not seen. For forecasts that take
    few values, `bins="exact"` bounds the max calibration error α itself.

    >>> round(calibration_error_bound([0, 1] * 500, [0.5] * 1000), 3)
    0.031
    """
    check_bins(bins, strategy)
    views = binary_views(checked(y, p, sample_weight, scale, pos_label, classes).as_probabilities(), kind)
    each = 1 - (1 - fraction(level, "level")) / len(views)
    return max(largest_gap(curve_of(binned(view, bins, strategy), each)) for view in views)


def curve_of(bins: Tally, level: float) -> ReliabilityCurve:
    low, high = rate_intervals(bins, 1 - level)
    return ReliabilityCurve(bins.score.copy(), bins.rate, low, high, bins.rows.copy(), level)


def largest_gap(curve: ReliabilityCurve) -> float:
    return float(np.maximum(curve.high - curve.forecast, curve.forecast - curve.low).max())
