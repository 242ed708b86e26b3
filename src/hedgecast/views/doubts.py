"""What an audit could neither show nor rule out, and how many rows that would take."""

from collections.abc import Sequence
from typing import NamedTuple

from hedgecast.measure.findings import ClassAudit, Figures, GroupAudit
from hedgecast.views.answers import KeyFigure
from hedgecast.views.blocks import counted, rounded
from hedgecast.views.faults import with_conclusion
from hedgecast.views.phrases import gap_in_full, in_period, name_among, points, too_few

MOST_TIMES = 1e6  # As much data: a figure beyond that says nothing.
LOOKS_OFF = 0.75  # A gap of this many widths of its interval is about three standard errors.


class Doubt(NamedTuple):
    """The groups, classes or periods that are not cleared: `how_many`, and the one that is likeliest to be off.

    Attributes
    ----------
    topic : str
        That of the section which shows them.
    suspicion : float
        That one's gap, over the width of its interval.
    """

    topic: str
    how_many: str
    where: str
    forecast: float
    observed: float
    gap_at_most: float
    tolerance: float
    suspicion: float

    @property
    def sentences(self) -> list[str]:
        """The gap that was seen, and then why that is no finding."""
        return [
            f"As they stand, forecasts {self.where} are {gap_in_full(self.forecast, self.observed)}.",
            self.how_many,
        ]

    @property
    def figure(self) -> KeyFigure:
        """What is not ruled out."""
        meaning = f"How far forecasts {self.where} may be off. It takes {points(self.tolerance)} to matter."
        return KeyFigure(f"Up to {points(self.gap_at_most)}", meaning)


def doubts_of(found: Figures) -> list[Doubt]:
    """At most one for each kind of part, the most suspect first."""
    doubts = [*_among_parts(found, "group"), *_among_parts(found, "class"), *_among_periods(found)]
    return sorted(doubts, key=lambda doubt: -doubt.suspicion)


def bound_figure(found: Figures) -> KeyFigure:
    """How far the log as a whole may be off."""
    meaning = f"How far the forecasts may be off, on average. It takes {points(found.tolerance)} to matter."
    return KeyFigure(f"Up to {points(found.gap_at_most)}", meaning)


def what_would_settle(found: Figures) -> str:
    """How much data would clear the forecasts, if they are sound."""
    amount = "More data would settle it"
    if found.more_data is not None and found.more_data < MOST_TIMES:
        rows = rounded(float(f"{found.more_data * found.rows:.2g}"))
        amount = f"If the forecasts are sound, about {rows} rows would show it, nine times in ten"
    if not all(period.cleared for period in found.periods) and len(found.periods) > 1:
        kind = found.period or "period"
        longer = " Or judge longer periods, with `--period` (`period=`)." * (found.period not in (None, "year"))
        return f"{amount}. That means more rows in each {kind}.{longer}"
    moves = found.units.from_order or bool(found.drift and found.drift.swings)
    if what := too_few(found.units) or ("clusters" if found.units.clusters else "time" * moves):
        return f"{amount}, if that brings more {what}: more rows of the same ones will help little."
    return f"{amount}."


def _among_parts(found: Figures, one: str) -> list[Doubt]:
    parts: Sequence[GroupAudit | ClassAudit] = found.groups if one == "group" else found.classes
    undecided = with_conclusion(parts, "cannot tell")
    if not undecided:
        return []
    worst = max(undecided, key=_suspicion_of)
    how_many = _not_cleared(len(undecided), counted(len(parts), one, "groups" if one == "group" else "classes"))
    if untestable := sum(not part.testable for part in undecided):
        how_many += f", and {untestable:,} could not be tested, for lying in too few clusters or blocks of time"
    where = f"{'in' if one == 'group' else 'of'} the {one} {name_among(worst.label, parts)}"
    both = worst.mean_forecast, worst.base_rate
    return [Doubt(one, f"{how_many}.", where, *both, worst.gap_at_most, worst.tolerance, _suspicion_of(worst))]


def _among_periods(found: Figures) -> list[Doubt]:
    undecided = [period for period in found.periods if not period.cleared]
    if not undecided:
        return []
    worst = max(undecided, key=lambda each: _suspicion(each.forecast, each.observed, each.low, each.high))
    how_many = _not_cleared(len(undecided), counted(len(found.periods), found.period or "period"))
    both = worst.forecast, worst.observed
    suspicion = _suspicion(*both, worst.low, worst.high)
    where = in_period(worst.start, found.period)
    return [Doubt("period", f"{how_many}.", where, *both, worst.gap_at_most, worst.tolerance, suspicion)]


def _not_cleared(count: int, among: str) -> str:
    return f"{count:,} of {among} {'has' if count == 1 else 'have'} too little data to be cleared"


def _suspicion_of(part: GroupAudit | ClassAudit) -> float:
    """The interval of a group that cannot be tested rules nothing out, so it goes by that of independent rows."""
    if part.testable or isinstance(part, ClassAudit):
        return _suspicion(part.mean_forecast, part.base_rate, part.low, part.high)
    return _suspicion(part.mean_forecast, part.base_rate, 0, 2 / part.rows**0.5)


def _suspicion(forecast: float, observed: float, low: float, high: float) -> float:
    return abs(forecast - observed) / max(high - low, 1e-300)
