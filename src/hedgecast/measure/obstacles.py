"""Faults that a small mean gap can hide. Each of them stands in the way of "within tolerance"."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from hedgecast.measure.conclusions import LEVEL, Tolerance
from hedgecast.measure.cycles import CycleAudit
from hedgecast.measure.reliability import ReliabilityCurve
from hedgecast.measure.slices import SliceAudit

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


def cycle_is_harmless(cycle: CycleAudit, tolerance: Tolerance) -> bool:
    """A part of the week or the day was not asked about, so it stands in the way only if it has shown a gap."""
    gap = max(cycle.high - cycle.forecast, cycle.forecast - cycle.low)
    return cycle.p_value >= LEVEL or gap <= tolerance.in_part(cycle.forecast)


def slice_is_harmless(worst: SliceAudit, tolerance: Tolerance) -> bool:
    """Whether the held-out rows neither confirm the slice, nor look off by a gap that matters."""
    looks_small = abs(worst.mean_forecast - worst.base_rate) <= tolerance.in_part(worst.mean_forecast)
    return worst.p_value >= LEVEL and looks_small
