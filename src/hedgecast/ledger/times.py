"""A ledger's time. Only a rebuild winds it back, so a slip that would move it far is refused before it does."""

import bisect
import time
import warnings
from typing import Any, NamedTuple

import numpy as np

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Bools, Floats, Ints
from hedgecast.inputs.times import Unit, moment, moments, show
from hedgecast.ledger.database import Database
from hedgecast.ledger.learner import Learner

DAY = 86_400
FURTHEST_AHEAD = 366 * DAY  # Of the wall clock. Beyond that, a date is a mistyped year.
FEWEST_EXPIRING = 10  # Unless the jump is one of months.
SKEW = 300  # The seconds by which two hosts' clocks may differ.


class Times(NamedTuple):
    """A time for each row of a call, and their unit."""

    values: Floats
    unit: Unit

    @classmethod
    def of(cls, at: Any, rows: int) -> "Times | None":
        """From one time for all the rows, one for each, or none."""
        if at is None or np.ndim(at):
            return None if at is None else cls(*moments(at, "at"))
        now, unit = moment(at, "at")
        return cls(np.full(rows, now), unit)

    def take(self, rows: Ints) -> "Times":
        """Those of some of the rows."""
        return Times(self.values[rows], self.unit)


def is_before_its_forecast(known: Times, issued: Floats) -> Bools:
    """Whether each outcome is dated too early. A bare date stands for any time on that day."""
    if known.unit != "dates":
        return known.values < issued
    return np.where(known.values % DAY == 0, known.values + DAY <= issued, known.values + SKEW < issued)


def stamp_from(database: Database, first_id: int, last_id: int) -> float:
    """That of the first forecast from one id to another, or infinity."""
    found = database.with_rulings(database.page(first_id - 1, last_id, 1, "id", "issued_at", with_pruned=True))
    return float(found.counts_as_issued_at.min(initial=np.inf))


def last_id_before(database: Database, moment: float, last_id: int) -> int:
    """Up to an id, the last that is stamped before a time, or NO_ID."""
    return bisect.bisect_left(range(last_id + 1), moment, key=lambda first: stamp_from(database, first, last_id)) - 1


class Timing:
    """Reads and checks the times of a ledger's calls."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.stream = learner.stream
        self.clock = learner.stream.clock

    def of_forecasts(self, times: Times | None, count: int, allow_jump: bool) -> Times:
        """The time of each of `count` new forecasts, before any is moved up to the clock."""
        if times is None and self.learner.dated:
            raise InputError(
                "this ledger's forecasts come with their times, so these must too: pass --issued-at, or at="
            )
        dated, unit = times or self._present(count)
        self.check(dated.max(), unit)
        if (backwards := dated[1:] < dated[:-1]).any():
            raise InputError(f"rows must be in time order, but {show(dated[backwards.argmax() + 1], unit)} is not")
        if times and not allow_jump:
            self._refuse_jump(dated, unit, are_forecasts=True)
        if unit == self.clock.unit and (early := int(np.count_nonzero(dated < self.clock.now))):
            warnings.warn(
                f"{early:,} forecasts are dated before {show(self.clock.now, unit)}, which the ledger has reached. "
                "They use what was known by then, and are stamped with that time",
                stacklevel=1,
            )
        return Times(dated, unit)

    def of_outcomes(self, times: Times | None, count: int, allow_jump: bool) -> Floats:
        """When each became known."""
        if self.takes_the_clocks_time(times):
            return np.full(count, float(self.clock.now))
        known, unit = times or self._present(count)
        self.check(known.max(), unit)
        if times and not allow_jump:
            self._refuse_jump(np.sort(known), unit, are_forecasts=False)
        return known

    def of_repeats(self, times: Times | None) -> tuple[Floats | float, bool]:
        """The same for outcomes that are stored already, and whether that is the clock's time.

        They move no clock, so their times are not checked, and any that could not be used gives way to the clock's.
        """
        if times and times.unit == self.clock.unit:
            return times.values, False
        if times or self.takes_the_clocks_time(times):
            return float(self.clock.now), True
        return self._present(1).values, False

    def takes_the_clocks_time(self, times: Times | None) -> bool:
        """Whether outcomes count as known at the ledger's latest time: they have none, and the wall's is of no use."""
        return times is None and bool(self.learner.dated or self.clock.unit != "dates")

    def check(self, latest: float, unit: Unit) -> None:
        """Refuse a time of another kind than the earlier ones, or one that is absurdly far ahead."""
        if self.learner.dated is not None:
            self.clock.keep_to(unit, "ledger", ": give no times, or start a new ledger" * (self.clock.unit == "rows"))
        self.clock.check_unit(unit, self.stream.counts.n_open)
        self.clock.check_first(latest, unit)
        if unit == "dates" and latest > time.time() + FURTHEST_AHEAD:
            raise InputError(f"the date {show(latest, unit)} is more than a year from now: mend it")

    def _present(self, count: int) -> Times:
        now, unit = self.clock.read(None, self.stream.counts.issued, self.stream.counts.n_open)
        return Times(now + np.arange(count) * float(unit == "rows"), unit)

    def _refuse_jump(self, times: Floats, unit: Unit, are_forecasts: bool) -> None:
        """Refuse a gap that is unlike any so far, if most of the open forecasts would expire in it."""
        age = self.stream.settling.age
        start = (
            max(self.clock.now, times[0]) if self.clock.now == -np.inf or unit != self.clock.unit else self.clock.now
        )
        shortest = max(1.5 * age, 7 * DAY * (unit == "dates"))
        if times[-1] - start <= shortest:
            return
        ends = np.maximum(times, start)
        gaps = np.diff(ends, prepend=start)
        usual = np.maximum.accumulate(np.append(self.learner.notes.longest_gap, gaps[:-1]))
        for place in np.flatnonzero(gaps > np.maximum(shortest, 3 * usual)):
            before = ends[place] - gaps[place]
            if unit == "dates" and abs(ends[place] - time.time()) < DAY:  # It is simply today, after a pause.
                continue
            expiring, n_open = self._expiring(before, ends[place], ends[: place * are_forecasts])
            is_far = gaps[place] > (60 * DAY if unit == "dates" else 10 * age)
            if expiring > n_open / 2 and (expiring >= FEWEST_EXPIRING or is_far):
                raise InputError(
                    f"the time jumps from {show(before, unit)} to {show(ends[place], unit)}, which would expire "
                    f"{expiring:,} of the {n_open:,} open forecasts. Nothing was changed. If that time is mistyped, "
                    "mend it. If it is right, confirm it with --allow-jump, or allow_jump=True"
                )

    def _expiring(self, start: float, end: float, new: Floats) -> tuple[int, int]:
        """How many forecasts would expire between two times, and how many are open at the first."""
        rows = self.learner.peek(self.learner.pending.due_before(end)[0])
        closing = self.stream.settling.closing(rows.issued, rows.known, rows.outcome, rows.settle_at)
        still_open = int(np.count_nonzero(new + self.stream.settling.age >= start))
        expiring = np.count_nonzero(closing.expired & (closing.time >= start) & (closing.time < end))
        return int(expiring) + still_open, self.stream.counts.n_open - int(
            np.count_nonzero(closing.time < start)
        ) + still_open
