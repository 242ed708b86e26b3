"""A range of forecasts that is off, which a small mean gap can hide. It stands in the way of "within tolerance"."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from hedgecast.inputs.arrays import Bools
from hedgecast.measure.conclusions import Tolerance
from hedgecast.measure.reliability import ReliabilityCurve

LEAST_SHARE = 1 / 3  # Of the whole log's tolerance. Forecasts near 0 or 1 are allowed this much, whatever their ratio.
LIKE_THE_WORST = 0.5  # A neighbour with this share of the worst one's gap belongs to the same fault.


@dataclass(frozen=True)
class RangeAudit:
    """Forecasts of about one size that are shown to be off by more than the tolerance.

    Attributes
    ----------
    rows : int
    forecast, observed : float
        Their mean, and the observed rate.
    lowest, highest : float
        The mean forecasts of the first and the last bin.
    """

    rows: int
    forecast: float
    observed: float
    lowest: float
    highest: float


def worst_range(curves: Iterable[ReliabilityCurve], tolerance: Tolerance, rate: float) -> RangeAudit | None:
    """Around the bins whose band lies wholly beyond the tolerance, the run that holds the most squared error.

    `rate` is the log's mean forecast.
    """
    found = []
    for curve in curves:
        shown = np.maximum(curve.low - curve.forecast, curve.forecast - curve.high)
        allowed = np.maximum([*map(tolerance.in_part, curve.forecast)], LEAST_SHARE * tolerance.overall(rate))
        gaps = curve.forecast - curve.observed
        for worst in np.flatnonzero(shown > np.maximum(allowed, 1e-12)).tolist():
            first, last = run_around((shown > 0) & (gaps * gaps[worst] > LIKE_THE_WORST * gaps[worst] ** 2), worst)
            own = slice(first, last + 1)
            rates = np.average([curve.forecast[own], curve.observed[own]], axis=1, weights=curve.rows[own]).tolist()
            found.append(
                RangeAudit(round(float(curve.rows[own].sum())), *rates, *curve.forecast[[first, last]].tolist())
            )
    return max(found, key=lambda each: each.rows * (each.forecast - each.observed) ** 2, default=None)


def run_around(is_alike: Bools, place: int) -> tuple[int, int]:
    """The first and the last place of the unbroken run that has this one in it."""
    breaks = np.flatnonzero(~is_alike)
    return int(breaks[breaks < place].max(initial=-1)) + 1, int(breaks[breaks > place].min(initial=len(is_alike))) - 1
