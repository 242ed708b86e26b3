"""The one clock. Time is counted in rows unless the user gives numbers or dates, and keeps to its unit."""

import math
import time
from datetime import timedelta
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, refuse
from hedgecast.inputs.options import choice, real, whole
from hedgecast.inputs.spans import Span, check_span
from hedgecast.inputs.times import UNIX_TIMES, Moment, Unit, moment, moments, refuse_dates_as_numbers, show

UNIX_SECONDS = (1e9, 1e10)  # Plain numbers in this range are taken for seconds since 1970, where dates are expected.


class Clock:
    """The `unit` of time, and the latest time, `now`.

    `read` and `read_batch` refuse a time that runs backwards, and change nothing: the caller sets `unit` and `now`
    once all else is sound.
    """

    def __init__(self, age: float | timedelta | None = None, period: Span | None = None) -> None:
        self.unit: Unit = "dates" if isinstance(age, timedelta) or isinstance(period, str | timedelta) else "rows"
        self.now = -math.inf
        self._age = age
        self._period = period
        if age is not None and period is not None:
            check_span(period, "dates" if isinstance(age, timedelta) else "numbers")
        self._lacks_zone = False

    def read(self, at: Moment | None, row: int, n_open: int) -> tuple[float, Unit]:
        """The time of a call: `at`, or else the row number, the wall clock or the latest time, by unit."""
        if at is not None:
            now, unit = moment(at, "at")
            self._check(now, unit, n_open)
            if self.now == -math.inf:
                self.check_first(now, unit)
            return now, unit
        if self.unit == "rows":
            return row, "rows"
        if self.unit == "dates":
            return max(time.time(), self.now), "dates"
        if self._age is not None:
            raise InputError("this forecaster keeps time in your own unit, so it needs the time: pass at=")
        return self.now, "numbers"

    def read_batch(
        self, rows: range, n_open: int, delay: int, issued_at: ArrayLike | None, known_at: ArrayLike | None
    ) -> tuple[Floats, Floats, Unit]:
        """When each row of a batch is issued, and when its outcome becomes known."""
        delay = whole(delay, "delay", 0, 2**52)
        if issued_at is None:
            if known_at is not None:
                raise InputError("known_at needs issued_at, the time of each forecast")
            self._check(rows.start, "rows", n_open)
            issued = np.arange(rows.start, rows.stop, dtype=np.float64)
            return issued, issued + delay, "rows"
        if delay:
            raise InputError("pass delay= or issued_at= and known_at=, not both")
        issued, unit = moments(issued_at, "issued_at")
        backwards = np.diff(issued, prepend=-np.inf) < 0
        if backwards.any():
            refuse(np.asarray(issued_at).reshape(-1), backwards, "issued_at", "rows must be sorted by it")
        self._check(issued[0], unit, n_open)
        if unit == "numbers" and self._age is not None:
            refuse_dates_as_numbers(
                np.append(issued, [self.now] * (self.unit == "numbers" and math.isfinite(self.now)))
            )
        known, known_unit = (issued, unit) if known_at is None else moments(known_at, "known_at", never=True)
        if known_unit != unit and np.isfinite(known).any():
            raise InputError(f"issued_at holds {unit} and known_at holds {known_unit}: use one kind for both")
        if (known < issued).any():
            refuse(np.asarray(known_at).reshape(-1), known < issued, "known_at", "that is before its issued_at")
        return issued, known, unit

    def take(self, at: Moment | None, is_in_use: bool) -> float:
        """For a scheduler, whose times may come in any order: `at`, or else the wall clock's time.

        While it `is_in_use`, a time is refused if it cannot be compared with the earlier ones.
        """
        unit: Unit
        now, unit = (time.time(), "dates") if at is None else moment(at, "at")
        lacks_zone = unit == "dates" and at is not None and getattr(at, "tzinfo", None) is None
        is_new_kind = unit != self.unit or lacks_zone != self._lacks_zone
        if is_new_kind and is_in_use and self.now > -math.inf:
            number = now if unit == "numbers" else self.now
            if not UNIX_SECONDS[0] <= number < UNIX_SECONDS[1]:
                self.keep_to(unit, "queue", ": pass at= in every call, or in none, which goes by the wall clock")
            if lacks_zone != self._lacks_zone and (time.timezone or time.altzone):
                raise InputError(
                    "a date without a time zone is read as UTC, but may be local time, so it cannot be mixed with the "
                    "wall clock or with dates that have one: pass at=datetime.now(UTC), or at= alike in every call"
                )
        self.unit = unit
        self.now = now
        self._lacks_zone = lacks_zone
        return now

    def check_first(self, first: float, unit: Unit) -> None:
        """Refuse to begin with a time such as 20240131. A stream that has begun so carries on."""
        if unit == "numbers" and self._age is not None and self.now == -math.inf:
            refuse_dates_as_numbers(np.array([first]), may_go_on=True)

    def keep_to(self, unit: Unit, owner: str, cure: str = "") -> None:
        """Refuse any other unit of time than its own."""
        if unit != self.unit:
            raise InputError(f"this {owner} keeps time in {self.unit}, so it cannot take {unit}{cure}")

    def check_unit(self, unit: Unit, n_open: int) -> None:
        """Refuse a unit of time that does not suit the age or the period, or that changes while forecasts are open."""
        if self._period is not None:
            check_span(self._period, unit)
            if self.now > -math.inf:
                self.keep_to(unit, "forecaster")
        if self._age is not None and isinstance(self._age, timedelta) != (unit == "dates"):
            raise InputError(
                f"settle_after or expire_after is {self._age}, but time is given in {unit}: "
                "dates need a length of time (30d, or a timedelta), and numbers or rows a plain number"
                + f". {UNIX_TIMES}"
                * (unit == "numbers")
            )
        if unit != self.unit and n_open:
            raise InputError(
                f"{n_open:,} forecasts are open with time in {self.unit}, so it cannot be in {unit}. If they come from "
                f"a replay or a warm start, give that its times in {unit} too, and no delay"
            )

    def _check(self, first: float, unit: Unit, n_open: int) -> None:
        self.check_unit(unit, n_open)
        if unit == self.unit and first < self.now:
            raise InputError(
                f"the time {show(first, unit)} is before {show(self.now, unit)}, which the stream has passed"
            )

    def dump(self) -> dict[str, Any]:
        """The time, as plain values."""
        saved = {"unit": self.unit, "now": float(self.now) if self.now > -math.inf else None}
        return saved | {"lacks_zone": True} if self._lacks_zone else saved

    def restore(self, state: dict[str, Any]) -> None:
        """Take back what `dump` gave."""
        self.unit = choice(state["unit"], "unit", ("rows", "numbers", "dates"))
        self.now = -math.inf if state["now"] is None else real(state["now"], "now")
        self._lacks_zone = bool(state.get("lacks_zone"))


def settling_times(settle_at: Any, issued: Floats, unit: Unit) -> Floats:
    """Each forecast's own settling time, or NaN where it has none. Without other times, it is a row number."""
    if settle_at is None:
        return np.full(len(issued), np.nan)
    if np.ndim(settle_at) and np.asarray(settle_at).dtype.kind == "f":
        settle_at = np.where(np.isnan(settle_at), np.inf, settle_at)
    times, own_unit = moments(settle_at, "settle_at", never=True)
    if (own_unit == "dates") != (unit == "dates") and np.isfinite(times).any():
        raise InputError(f"time is given in {unit}, and settle_at holds {own_unit}: use one kind for both")
    if (times < issued).any():
        refuse(np.asarray(settle_at).reshape(-1), times < issued, "settle_at", "that is before its forecast is issued")
    return np.where(np.isinf(times), np.nan, times)
