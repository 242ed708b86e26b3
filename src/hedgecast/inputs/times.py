"""Moments and ages. Dates become seconds since 1970; one without a time zone is read as UTC."""

import math
from datetime import UTC, date, datetime, timedelta
from numbers import Real
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hedgecast.inputs.arrays import Floats, as_array, one_dimensional, refuse
from hedgecast.inputs.errors import InputError
from hedgecast.inputs.options import real

Moment: TypeAlias = float | datetime | date | np.datetime64
Age: TypeAlias = float | timedelta | np.timedelta64
Delay: TypeAlias = int | timedelta | np.timedelta64
Unit: TypeAlias = Literal["rows", "numbers", "dates"]

SECONDS_IN = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400}
UNIX_TIMES = "In a file, --time-unit reads Unix times and Excel's day numbers as dates"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def moment(value: Any, name: str) -> tuple[float, Unit]:
    """One time, as a number or as seconds since 1970, and which of the two it is."""
    if isinstance(value, Real):
        return real(value, name), "numbers"
    if isinstance(value, date | np.datetime64) and math.isfinite(seconds := _seconds(value)):
        return seconds, "dates"
    raise InputError(f"{name} must be a number or a datetime, not {value!r}")


def moments(values: Any, name: str, *, never: bool = False) -> tuple[Floats, Unit]:
    """A column of times. With `never`, NaT and infinity mean a time that has not come, and give infinity."""
    if getattr(getattr(values, "dtype", None), "tz", None) is not None:
        values = np.asarray(values, "datetime64[us]")
    array = one_dimensional(as_array(values, name), name)
    unit: Unit = "dates"
    if array.dtype.kind in "iuf":
        seconds = array.astype(np.float64)
        unit = "numbers"
    elif array.dtype.kind == "M":
        seconds = np.where(np.isnat(array), np.inf, array.astype("datetime64[us]").astype(np.int64) / 1e6)
    else:
        seconds = np.array([_seconds(value) for value in array])
    good = seconds > -np.inf if never else np.isfinite(seconds)
    if not good.all():
        hint = " (NaT or infinity where it has not come yet)" if never else ""
        refuse(array, ~good, name, f"it must be a number or a datetime{hint}")
    return seconds, unit


def look_like_unix_times(numbers: Floats) -> bool:
    """Whether plain numbers are as large as the seconds since 1970 have been from 2001 on."""
    return bool(len(numbers) and numbers.min() >= 1e9)


def _seconds(value: Any) -> float:
    if value is None or (isinstance(value, date | np.datetime64) and value != value):
        return math.inf
    if isinstance(value, np.datetime64):
        return int(value.astype("datetime64[us]").astype(np.int64)) / 1e6
    if isinstance(value, datetime):
        return ((value if value.tzinfo else value.replace(tzinfo=UTC)) - _EPOCH).total_seconds()
    return (value - _EPOCH.date()).total_seconds() if isinstance(value, date) else math.nan


def age(value: Age | None, name: str) -> float | timedelta | None:
    """A checked length of time: a plain number, or a timedelta."""
    if isinstance(value, np.timedelta64):
        value = timedelta(seconds=real(value / np.timedelta64(1, "s"), name, 0))
    if isinstance(value, timedelta):
        return timedelta(seconds=real(value.total_seconds(), name, 0))
    return None if value is None else real(value, name, 0)


def delay_in_seconds(delay: Any, issued_at: Any, name: str = "issued_at") -> float | None:
    """A delay that is a length of time, which needs dates. It is None for one in rows."""
    length = age(delay, "delay") if isinstance(delay, timedelta | np.timedelta64) else None
    if not isinstance(length, timedelta):
        return None
    if issued_at is None or moments(issued_at, name)[1] != "dates":
        raise InputError(
            f"a delay that is a length of time needs each forecast's date: pass {name}=, or --issued-at. {UNIX_TIMES}"
        )
    return length.total_seconds()


def in_rows_or_times(delay: Any, issued_at: Any, known_at: Any) -> tuple[int, Any]:
    """`delay` and `known_at`, where a delay that is a length of time has been turned into the second."""
    seconds = delay_in_seconds(delay, issued_at)
    if seconds is None:
        return delay, known_at
    if known_at is not None:
        raise InputError("pass delay= or known_at=, not both")
    return 0, as_times(moments(issued_at, "issued_at")[0] + seconds, "dates")


def show(seconds: float, unit: Unit | None) -> str:
    """A time as a message words it."""
    return str(np.datetime64(round(seconds), "s")) if unit == "dates" else f"{seconds:.15g}"


def as_times(seconds: Floats, unit: Unit) -> NDArray[Any]:
    """The reverse of `moments`: datetimes if the unit is dates, and otherwise the numbers themselves."""
    return np.round(seconds * 1e6).astype(np.int64).astype("datetime64[us]") if unit == "dates" else seconds


def refuse_dates_as_numbers(times: Floats, may_go_on: bool = False) -> None:
    """An age cannot be measured in numbers such as 20240131, which jump by 70 at a month's end.

    Those of one month do no harm, unless they `may_go_on` into the next.
    """
    if not 19_000_101 <= times.min() <= times.max() <= 21_991_231:
        return
    month, day = np.divmod(times % 10_000, 100)
    if (may_go_on or np.ptp(times // 100)) and np.isin(month, range(1, 13)).all() and np.isin(day, range(1, 32)).all():
        raise InputError(
            "the times look like dates written as 20240131. As plain numbers they jump at each month's end, so a "
            "length of time would be wrong: give dates, and an age such as 7d or a timedelta"
        )
