"""A range of forecasts that is off, which a small mean gap can hide. It stands in the way of "within tolerance"."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from hedgecast.measure.conclusions import Tolerance
from hedgecast.measure.reliability import ReliabilityCurve

LEAST_SHARE = 1 / 3  # Of the whole log's tolerance. Forecasts near 0 or 1 are allowed this much, whatever their ratio.


@dataclass(frozen=True)
class RangeAudit:
    """Forecasts of about one size that are shown to be off by more than the tolerance.

    Attributes
    ----------
    rows : int
    forecast, observed : float
        Their mean, and the observed rate.
    """

    rows: int
    forecast: float
    observed: float


def worst_range(curves: Iterable[ReliabilityCurve], tolerance: Tolerance, rate: float) -> RangeAudit | None:
    """Of the bins whose band lies wholly beyond the tolerance, the furthest. `rate` is the log's mean forecast."""
    found = None
    most = 1.0
    for curve in curves:
        shown = np.maximum(curve.low - curve.forecast, curve.forecast - curve.high)
        for rows, forecast, observed, gap in zip(curve.rows, curve.forecast, curve.observed, shown, strict=True):
            allowed = max(tolerance.in_part(forecast), LEAST_SHARE * tolerance.overall(rate), 1e-12)
            if gap / allowed > most:
                most = gap / allowed
                found = RangeAudit(round(float(rows)), float(forecast), float(observed))
    return found
