"""An audit over time: forecast against observed in each period, and whether the gap between them drifts."""

import math
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import scipy

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.options import choice
from hedgecast.inputs.spans import Period, bounds_of
from hedgecast.inputs.times import UNIX_TIMES
from hedgecast.measure.conclusions import Tolerance
from hedgecast.measure.gaps import QUARTERS
from hedgecast.measure.intervals import rate_intervals
from hedgecast.measure.noise import bennett_sigmas, effective_rows, noisier_chances, variance_terms
from hedgecast.measure.tally import Tally, quantile_starts, run_starts
from hedgecast.measure.ticks import DAY, level_for, ticks_at
from hedgecast.measure.units import FORECAST, ROWS, UnitTable

# When none is asked for, the period is the first here whose longest log, in days, is not exceeded.
LONGEST_LOG: dict[Period, float] = {"day": 21, "week": 182, "month": 1830, "year": math.inf}
SHORTEST_CALENDAR = 3  # In days. A shorter log, or one of plain numbers, is cut into equal spans.
MOST_SPANS = 16

PIECES = 48
FEWEST_PIECES = 8
SWING_LEVEL = 0.01
THIN_END = 0.5  # Of the mean period's weight: a first or last one with less is only a part of a period.
SMALL_SWING = 0.1  # In log odds. Following a swing of this size wins about 0.2% of the log loss.


@dataclass(frozen=True)
class PeriodAudit:
    """One period's figures.

    Attributes
    ----------
    start : datetime or float
        When the period begins: in UTC for dates, and otherwise in the unit of `times`.
    rows : int
    forecast, observed : float
        The mean forecast and the observed rate.
    low, high : float
        A 95% interval for the true rate of this period alone. It allows for the log's short shocks.
    tolerance, gap_at_most : float
        As in `Audit`.
    cleared : bool
        Whether a gap that matters is ruled out. A first or last period with few rows need only show no sign of one,
        unless `period=` was given.
    """

    start: datetime | float
    rows: int
    forecast: float
    observed: float
    low: float
    high: float
    tolerance: float = 0.0
    gap_at_most: float = 1.0
    cleared: bool = False


@dataclass(frozen=True)
class Drift:
    """How the gap between forecast and outcome moves over time, once the best fixed map is taken out.

    Attributes
    ----------
    p_value : float
        A small one means that the gap changes for longer than the log's short shocks explain.
    swings : bool
        Whether rows that are close in time miss together, for however short a time, by enough to matter.
    worst : PeriodAudit
        The period whose gap is hardest to put down to noise.
    slope_p_value : float
        A small one means that the forecasts are more extreme, against what happens, at some times than at others.
    """

    p_value: float
    swings: bool
    worst: PeriodAudit
    slope_p_value: float = 1.0


@dataclass(frozen=True)
class OverTime:
    """The kind of `period` (None for equal spans), each one's figures, and the drift."""

    period: Period | None
    periods: tuple[PeriodAudit, ...]
    drift: Drift


@dataclass(frozen=True)
class SumsByTick:
    """A log's sums for each tick of time, and when each tick begins: in days since 1970 if `dated`."""

    table: UnitTable
    starts: Floats
    dated: bool


def check_period(period: Period | None, has_times: bool, dated: bool) -> None:
    """Refuse a period that the times cannot give."""
    if period is None:
        return
    choice(period, "period", tuple(LONGEST_LOG))
    if not has_times:
        raise InputError("a period needs the time of each forecast: pass times=, or --issued-at")
    if not dated:
        raise InputError(
            f"the times are plain numbers, which have no {period}s: give dates, or leave out the period. {UNIX_TIMES}"
        )


def over_time(
    timeline: SumsByTick,
    bins: Tally,
    cuts: Floats,
    by_cluster: UnitTable | None,
    period: Period | None,
    tolerance: Tolerance,
) -> OverTime:
    """Each period's figures, and whether the gap or the slope drifts.

    Parameters
    ----------
    bins : Tally
        The whole log in bins of forecasts, which begin at `cuts`. Their rates are the best fixed map.
    by_cluster : UnitTable or None
        The same rows by cluster. What clusters explain is noise, and not drift.
    """
    table = timeline.table.in_bins(cuts)
    was_asked = period is not None
    period, labels = label_ticks(timeline.starts, timeline.dated, period)
    firsts = run_starts(labels)
    ticks = _Ticks.of(table, bins, cuts, by_cluster, np.ones(len(cuts)))

    # Cut the log into pieces, and group those into stretches. Differences within a stretch measure the short shocks.
    pieces = quantile_starts(table.weight.sum(axis=1), PIECES)
    stretches = np.arange(0, max(len(pieces) - 1, 1), 4 if len(pieces) >= 2 * FEWEST_PIECES else 2)
    freedom = len(pieces) - len(stretches)
    shock = _shock_size(ticks.joined(pieces), stretches)

    periods = ticks.joined(firsts)
    by_period = table.in_runs(firsts)
    figures = _figures(by_period, labels[firsts], timeline.dated, periods, shock, freedom)
    figures = _judged(figures, by_period.in_bins(cuts[bins.quantile_starts(QUARTERS)]), tolerance, was_asked)
    gaps = by_period.residual.sum(axis=1)
    worst = figures[int(np.argmax(np.abs(gaps) / np.sqrt(periods.variance(shock))))]

    # A change of slope moves the low forecasts' gap one way, and the high ones' the other.
    spreads = np.cumsum(bins.weight * bins.score * (1 - bins.score))
    sides = np.where(spreads > spreads[-1] / 2, 1.0, -1.0)
    p_value = _drift_p_value(ticks, firsts, pieces, stretches)
    slope_p_value = 1.0
    if sides[0] != sides[-1]:
        slope_p_value = _drift_p_value(_Ticks.of(table, bins, cuts, by_cluster, sides), firsts, pieces, stretches)
    return OverTime(period, figures, Drift(p_value, _swings(ticks.joined(pieces)), worst, slope_p_value))


def error_within(timeline: SumsByTick, cuts: Floats, period: Period | None, step: float) -> tuple[float, float]:
    """The calibration error by period and bin, and about what independent rows of weight `step` would show."""
    cells = timeline.table.in_bins(cuts).in_runs(run_starts(label_ticks(timeline.starts, timeline.dated, period)[1]))
    noise = np.minimum(np.sqrt(2 / np.pi * step * cells.spread), 2 * cells.spread)
    weight = cells.weight.sum()
    return float(np.abs(cells.residual).sum() / weight), float(noise.sum() / weight)


def _drift_p_value(ticks: "_Ticks", firsts: Ints, pieces: Ints, stretches: Ints) -> float:
    """One test is for a single bad period, and the other for a gap that wanders."""
    if len(pieces) < FEWEST_PIECES:
        return 1.0
    freedom = len(pieces) - len(stretches)
    shock = _shock_size(ticks.joined(pieces), stretches)
    single = len(firsts) * 2 * scipy.special.stdtr(freedom, -ticks.joined(firsts).sigmas(shock).max())
    between = np.sum(ticks.joined(pieces[stretches]).sigmas(shock) ** 2) / (len(stretches) - 1)
    return min(2 * float(min(single, scipy.special.fdtrc(len(stretches) - 1, freedom, between))), 1.0)


def _judged(
    figures: tuple[PeriodAudit, ...], quarters: UnitTable, tolerance: Tolerance, was_asked: bool
) -> tuple[PeriodAudit, ...]:
    """Add to each period the largest gap that it leaves possible, and whether that matters."""
    weights = quarters.weight.sum(axis=1)
    errors = np.abs(quarters.residual).sum(axis=1) / weights
    judged = []
    for place, (each, error) in enumerate(zip(figures, errors.tolist(), strict=True)):
        allowed = tolerance.in_part(each.forecast)
        gap = max(each.high - each.forecast, each.forecast - each.low, error + (each.high - each.low) / 2)
        is_thin_end = place in (0, len(figures) - 1) and weights[place] < THIN_END * weights.mean()
        shows_none = each.low - allowed / 2 <= each.forecast <= each.high + allowed / 2
        # Gaps of opposite signs cancel in the rate. Noise alone leaves each quarter off by under the interval's width.
        shows_none = shows_none and error <= each.high - each.low + allowed / 2
        cleared = gap <= allowed or bool(is_thin_end and shows_none and not was_asked)
        judged.append(replace(each, tolerance=allowed, gap_at_most=min(gap, 1.0), cleared=cleared))
    return tuple(judged)


@dataclass(frozen=True)
class _Ticks:
    """For runs of ticks: the residual that a fixed map leaves, and what its variance is made of.

    `noise` is the variance for rows that are independent, or that move together only within clusters. `exposure`
    is what is added if each tick's log odds get an independent shock of variance 1. `step` is one row's jump.
    """

    residual: Floats
    noise: Floats
    exposure: Floats
    step: float

    @classmethod
    def of(cls, table: UnitTable, bins: Tally, cuts: Floats, by_cluster: UnitTable | None, sides: Floats) -> "_Ticks":
        """Each bin's residual counts by its one of `sides`, which is 1 or -1."""
        weights = table.weight.sum(axis=0)
        gaps = np.divide(table.residual.sum(axis=0), weights, out=np.zeros(len(cuts)), where=weights > 0)
        chance = np.clip(noisier_chances(bins), 1e-12, 1 - 1e-12)
        terms = variance_terms(bins, chance)
        if by_cluster is not None:
            terms = terms * effective_rows(bins, cuts, {}) / effective_rows(bins, cuts, {"clusters": by_cluster})
            clusters = by_cluster.in_bins(cuts)
            centred = (clusters.residual - clusters.weight * gaps) @ sides
            terms = terms * max(float(centred @ centred / terms.sum()), 1)
        slopes = table.weight @ (chance * (1 - chance))
        noise = table.weight @ (terms / bins.weight)
        return cls((table.residual - table.weight * gaps) @ sides, noise, slopes**2, noise.sum() / slopes.sum())

    def joined(self, starts: Ints) -> "_Ticks":
        sums = (np.add.reduceat(values, starts) for values in (self.residual, self.noise, self.exposure))
        residual, noise, exposure = sums
        return _Ticks(residual, noise, exposure, self.step)

    def variance(self, shock: float) -> Floats:
        return self.noise + shock**2 * self.exposure

    def sigmas(self, shock: float) -> Floats:
        variance = self.variance(shock)
        return bennett_sigmas(self.residual, variance, self.step * variance / self.noise)


def _shock_size(pieces: _Ticks, stretches: Ints) -> float:
    """The size of the ticks' shocks, in log odds, at which pieces differ within their stretches as they do.

    This is Paule and Mandel's (1982) estimate, with a mean of its own for each stretch.
    """
    stretch = np.searchsorted(stretches, np.arange(len(pieces.residual)), side="right") - 1
    freedom = len(stretch) - len(stretches)

    def excess(shock: float) -> float:
        precision = pieces.noise / pieces.variance(shock)
        mean = np.bincount(stretch, precision * pieces.residual) / np.bincount(stretch, precision * pieces.noise)
        return float(np.sum((pieces.residual - mean[stretch] * pieces.noise) ** 2 / pieces.variance(shock))) - freedom

    largest = 1e6
    if freedom == 0 or excess(0) <= 0:
        return 0.0
    return largest if excess(largest) > 0 else float(scipy.optimize.brentq(excess, 0, largest, xtol=1e-9))


def _swings(pieces: _Ticks) -> bool:
    """Whether the pieces' sums vary more than their noise allows, and by enough to matter."""
    count = len(pieces.residual)
    if count < 2 or scipy.special.chdtrc(count - 1, np.sum(pieces.sigmas(0) ** 2)) >= SWING_LEVEL:
        return False
    return _shock_size(pieces, np.zeros(1, np.int64)) >= SMALL_SWING


def period_starts(positions: Floats, dated: bool) -> list[datetime | float]:
    """Days since 1970 as datetimes, and plain numbers as they are."""
    return list((np.rint(positions * DAY).astype(np.int64).astype("datetime64[s]") if dated else positions).tolist())


def label_ticks(starts: Floats, dated: bool, period: Period | None) -> tuple[Period | None, Floats]:
    """The kind of period, and for each tick the start of its period."""
    span = starts[-1] - starts[0]
    if period is None and dated and span >= SHORTEST_CALENDAR:
        period = next(name for name, longest in LONGEST_LOG.items() if span <= longest)
    if period is None:
        level = level_for(starts, MOST_SPANS)
        return None, np.ldexp(ticks_at(starts, level), level)
    return period, bounds_of(np.floor(starts) * DAY, period)[0] / DAY


def _figures(
    table: UnitTable, starts: Floats, dated: bool, periods: _Ticks, shock: float, freedom: int
) -> tuple[PeriodAudit, ...]:
    weight = table.weight.sum(axis=1)
    forecast = table.sums[:, :, FORECAST].sum(axis=1) / weight
    observed = np.clip(forecast + table.residual.sum(axis=1) / weight, 0, 1)
    # Each period is worth the independent rows that would give its rate the same variance.
    worth = weight / periods.step * periods.noise / periods.variance(shock)
    worth *= (scipy.special.ndtri(0.975) / scipy.special.stdtrit(max(freedom, 1), 0.975)) ** 2
    low, high = rate_intervals(observed, worth, 0.05 * len(weight))
    rows = np.rint(table.sums[:, :, ROWS].sum(axis=1)).astype(np.int64)
    columns = (column.tolist() for column in (rows, forecast, observed, low, high))
    return tuple(map(PeriodAudit, period_starts(starts, dated), *columns))
