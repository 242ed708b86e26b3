"""The periods for which a capacity comes: days, weeks, months or years in UTC, or any other length of time."""

from datetime import timedelta
from typing import Any, Literal, TypeAlias, cast, get_args

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.errors import InputError
from hedgecast.inputs.times import SECONDS_IN, UNIX_TIMES, Unit, age

Period: TypeAlias = Literal["day", "week", "month", "year"]
Span: TypeAlias = Period | timedelta | float

DAY = float(SECONDS_IN["days"])
ROUNDING = 1e-12  # So that 0.3 falls in the fourth period of 0.1.
FIRST_MONDAY = 4 * DAY  # Of 1970.


def read_span(period: Any) -> Span:
    """A checked period. By default it is a day."""
    if period is None or (isinstance(period, str) and period in get_args(Period)):
        return cast(Period, period or "day")
    length = None if isinstance(period, str) else age(period, "period")
    if not length:
        raise InputError(f"period is one of {get_args(Period)}, a timedelta or a number above 0, not {period!r}")
    return length


def check_span(period: Span, unit: Unit) -> None:
    """Refuse a kind of time that cannot be cut into such periods."""
    if isinstance(period, float) and unit == "dates":
        raise InputError(f'the period is {period:g}, but time is given in dates: use "day", "week" or a timedelta')
    if not isinstance(period, float) and unit != "dates":
        raise InputError(
            f"the capacity comes each {period}, but time is given in {unit}: give each forecast's date (issued_at=, "
            f"at=, --issued-at), or a period that is a number of rows or of your own units. {UNIX_TIMES}"
        )


def bounds_of(times: Floats | float, period: Span) -> tuple[Floats, Floats]:
    """The start and the end of the period that each time falls in. Weeks begin on Monday."""
    if period in ("month", "year"):
        seconds = np.floor(times).astype(np.int64).astype("datetime64[s]")
        own = seconds.astype("datetime64[M]" if period == "month" else "datetime64[Y]")
        start, end = (each.astype("datetime64[s]").astype(np.int64).astype(np.float64) for each in (own, own + 1))
        return start, end
    if isinstance(period, str):
        length, origin = (7 * DAY, FIRST_MONDAY) if period == "week" else (DAY, 0.0)
    else:
        length, origin = period.total_seconds() if isinstance(period, timedelta) else period, 0
    number = np.floor((times - origin) / length + ROUNDING)
    return origin + number * length, origin + (number + 1) * length
