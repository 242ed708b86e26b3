"""Gaps, names and assumptions, as every result words them."""

import calendar
import re
from collections.abc import Iterable
from datetime import datetime
from typing import Any

import numpy as np

from hedgecast.inputs.spans import Period
from hedgecast.measure.findings import Figures, Units
from hedgecast.measure.scores import is_rare
from hedgecast.measure.units import ENOUGH_UNITS
from hedgecast.views.blocks import counted, moment, quoted

NAME_THE_UNITS = "`--cluster` or `--issued-at` (`clusters=`, `times=`)"
PYTHON_NAMES = re.compile(r" \(`\w+=`(?:, `\w+=`)*\)")


def for_commands(text: str) -> str:
    """A sentence names an option, and then its Python argument in brackets, which a command's reader does not need."""
    return PYTHON_NAMES.sub("", text)


def points(gap: float) -> str:
    """A gap between two probabilities, in percentage points."""
    digits = _digits(100 * gap)
    return f"{digits} point{'s' * (digits != '1')}"


def how_far(forecast: float, observed: float) -> str:
    """How far forecasts are from what happened: as a ratio for rare events, and otherwise in points."""
    side = "too high" if forecast > observed else "too low"
    smaller, larger = sorted((forecast, observed))
    if not is_rare(forecast, observed) or smaller == 0:
        return f"{points(larger - smaller)} {side}"
    if larger < 1.5 * smaller:
        return f"{abs(forecast / observed - 1):.0%} {side}"
    return f"{_digits(larger / smaller)} times {side}"


def rates(forecast: float, observed: float) -> str:
    """The two, side by side, with enough digits to differ."""
    more = 2 * (_digits(100 * forecast) == _digits(100 * observed))
    return f"{_digits(100 * forecast, more)}% forecast, {_digits(100 * observed, more)}% observed"


def gap_in_full(forecast: float, observed: float) -> str:
    """Such as "6 points too high (39% forecast, 33% observed)"."""
    return f"{how_far(forecast, observed)} ({rates(forecast, observed)})"


def chance(p_value: float) -> str:
    """A p-value."""
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def _digits(value: float, more: int = 0) -> str:
    return np.format_float_positional(value, 2 + more + (value > 99.5), fractional=False, trim="-")


def group_name(label: Any) -> str:
    """A group's label as text."""
    return "(empty)" if label is None else str(label)


def name_among(label: Any, parts: Iterable[Any] = ()) -> str:
    """A label in quotes. It is short, but unlike those of these groups or classes."""
    return quoted([group_name(label)], (group_name(part.label) for part in parts))[0]


def period_name(start: datetime | float, kind: Period | None) -> str:
    """A period as people name it, such as June 2013."""
    if not isinstance(start, datetime):
        return f"from {moment(start)}"
    if kind is None:
        return f"from {start.isoformat(' ', 'seconds')}"
    names = {
        "day": start.date().isoformat(),
        "week": f"the week of {start.date().isoformat()}",
        "month": f"{calendar.month_name[start.month]} {start.year}",
        "year": str(start.year),
    }
    return names[kind]


def in_period(start: datetime | float, kind: Period | None) -> str:
    """Such as "in June 2013"."""
    return f"{'on' if kind == 'day' else 'in' if kind else 'in the period'} {period_name(start, kind)}"


def threshold_to_set(found: Figures) -> str:
    """The sentence that gives a decision's threshold, if it has just one."""
    if found.decision is None or len(found.decision.thresholds) != 1:
        return ""
    below, above = quoted(found.decision.actions)
    return f"Choose {above} from a probability of {found.decision.thresholds[0]:.4g}, and {below} below that."


def assumption(units: Units, advises: bool = True) -> str:
    """What was taken as independent and, if it `advises`, which options would say better."""
    if units.from_order:
        return (
            f"Rows that are near each other in the log miss together, so this takes only {units.blocks} blocks of "
            "consecutive rows as independent."
        ) + f" For a sharper answer, give {NAME_THE_UNITS}." * advises
    ways = []
    if units.clusters is not None:
        ways.append(counted(units.clusters, "cluster"))
    if units.blocks is not None:
        ways.append(f"{counted(units.blocks, 'block')} of time")
    if not ways:
        advice = f" If events repeat or share shocks, give {NAME_THE_UNITS}." * advises
        return f"This takes the rows as independent, as their order shows nothing else.{advice}"
    return f"This allows for rows that move together within {', or within '.join(ways)}."


def too_few(units: Units) -> str | None:
    """The units that are too few to tell much, if they are."""
    if units.effective is None or units.effective >= ENOUGH_UNITS:
        return None
    by_cluster = units.clusters is not None and (units.blocks is None or units.clusters <= units.blocks)
    return "clusters" if by_cluster else f"independent blocks of {'rows' if units.from_order else 'time'}"
