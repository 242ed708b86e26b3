"""Gaps that come round with the calendar: on some days of the week, or at some hours of the day."""

import calendar
from dataclasses import dataclass, replace

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.measure.conclusions import LEVEL
from hedgecast.measure.gaps import Gap, Noise
from hedgecast.measure.peers import differences
from hedgecast.measure.ticks import SPANS_OF_HOURS
from hedgecast.measure.units import ROWS, UnitTable

HOURS_PER_SPAN = 24 // SPANS_OF_HOURS
FEWEST_DAYS = 28
WEEKLY_LOOKS = 4
BEYOND_DOUBT = 0.001  # A p-value that will still count once the audit has corrected it for its other tests.


@dataclass(frozen=True)
class CycleAudit:
    """The part of the week, or of the day, that differs most from the rest.

    Attributes
    ----------
    when : str
        Such as "at weekends", "on Mondays" or "from 06:00 to 09:00 UTC".
    rows : int
    forecast, observed : float
        The mean forecast and the observed rate.
    low, high : float
        A 95% interval for the true rate.
    p_value : float
        A small one means that its gap is not that of the rest. It is corrected for all that the audit looked at.
    """

    when: str
    rows: int
    forecast: float
    observed: float
    low: float
    high: float
    p_value: float


def worst_weekday(by_day: UnitTable, days: Floats, step: float) -> CycleAudit | None:
    """From a table with a unit for each day. A `step` is a row's typical weight."""
    if days[-1] - days[0] < FEWEST_DAYS:
        return None
    weekdays = (np.floor(days).astype(np.int64) + 3) % 7  # 1970 began on a Thursday.

    def table(columns: Ints, count: int, first_bin: int = 0) -> UnitTable:
        sums = np.zeros((len(days), count, 4))
        sums[np.arange(len(days)), columns] = by_day.sums[:, first_bin:].sum(axis=1)
        # Whole weeks, so that every block has each of the days.
        weeks = np.flatnonzero(np.diff((days + 3) // 7, prepend=-np.inf))
        return UnitTable(np.arange(count, dtype=np.float64), sums).in_runs(weeks)

    halves = ["from Monday to Friday", "at weekends"]
    weekend = _worst(table(weekdays // 5, 2), halves, step, WEEKLY_LOOKS)
    each_day = [f"on {name}s" for name in calendar.day_name]
    day = _worst(table(weekdays, 7), each_day, step, WEEKLY_LOOKS)
    found = [each for each in (weekend, day) if each]
    # Where both stand out, the weekend is the better account unless one day is far worse.
    if weekend and day and weekend.p_value < LEVEL and _size(weekend) > 0.7 * _size(day):
        found = [weekend]
    if all(each.p_value >= BEYOND_DOUBT for each in found) and len(by_day.scores) > 1:
        # A slope that differs leaves the mean alone, but shows in the higher half of the forecasts.
        shares = by_day.weight.sum(axis=0).cumsum()
        middle = min(int(np.searchsorted(shares, shares[-1] / 2)) + 1, len(shares) - 1)
        for columns, names in ((weekdays // 5, halves), (weekdays, each_day)):
            higher = _of_higher(names, by_day.scores[middle])
            found += filter(None, [_worst(table(columns, len(names), middle), higher, step, WEEKLY_LOOKS)])
    return min(found, key=lambda each: each.p_value, default=None)


def worst_hours(by_span: UnitTable, upper: UnitTable | None, lowest: float, step: float) -> CycleAudit | None:
    """From a table by tick and by the `spans_of_hours`, and the same for the `upper` forecasts, from `lowest` on."""
    names = [f"from {hour:02}:00 to {hour + HOURS_PER_SPAN:02}:00 UTC" for hour in range(0, 24, HOURS_PER_SPAN)]
    found = _worst(by_span, names, step, 2)
    if upper is None or (found and found.p_value < BEYOND_DOUBT):
        return found
    both = filter(None, [found, _worst(upper, _of_higher(names, lowest), step, 2)])
    return min(both, key=lambda each: each.p_value, default=None)


def _of_higher(names: list[str], lowest: float) -> list[str]:
    return [f"{name}, of {100 * lowest:.2g}% or more," for name in names]


def _size(found: CycleAudit) -> float:
    return abs(found.forecast - found.observed)


def _worst(table: UnitTable, names: list[str], step: float, looks: int) -> CycleAudit | None:
    """Of the columns that differ from the rest, the one that is furthest off. It is one of `looks` such searches."""
    used = np.flatnonzero(table.weight.any(axis=0))
    if len(used) < 2:
        return None
    blocks = UnitTable(table.scores[used], table.sums[:, used]).without_empty_units().in_blocks()
    gaps = [_gap_of(blocks, column, step) for column in range(len(used))]
    tests = looks * (len(used) if len(used) > 2 else 1)  # Two columns differ from each other just once.
    found = [
        CycleAudit(
            names[place],
            round(float(blocks.sums[:, column, ROWS].sum())),
            gaps[column].forecast,
            gaps[column].observed,
            *gaps[column].interval(),
            min(difference.p_value * tests, 1.0),
        )
        for column, (place, difference) in enumerate(zip(used, differences(gaps, [blocks]), strict=True))
    ]
    surest = min(found, key=lambda each: each.p_value)
    if surest.p_value >= LEVEL:
        return surest
    worst = max((each for each in found if each.p_value < LEVEL or len(used) == 2), key=_size)
    return replace(worst, p_value=surest.p_value)


def _gap_of(blocks: UnitTable, column: int, step: float) -> Gap:
    filled = blocks.weight[:, column] > 0
    weights, yeses, spreads, residuals = (
        sums[filled, column] for sums in (blocks.weight, blocks.yeses, blocks.spread, blocks.residual)
    )
    weight = float(weights.sum())
    observed = min(float(yeses.sum()) / weight, 1.0)
    noise = Noise.of(residuals, spreads, weights, yeses if observed < 0.5 else np.maximum(weights - yeses, 0), 1.0)
    forecast = min(max(observed - float(residuals.sum()) / weight, 0.0), 1.0)
    return Gap(forecast, observed, weight / step, step * float(spreads.sum()) / weight / weight, (noise,))
