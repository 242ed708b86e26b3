"""A ledger's time. It cannot be wound back, so a slip that would move it far is refused before it does."""

import time
import warnings

import numpy as np

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.times import Unit, show
from hedgecast.ledger.state import State

Times = tuple[Floats, Unit]

FURTHEST_AHEAD = 366 * 86_400  # Of the wall clock. Beyond that, a date is a mistyped year.


class Timing:
    """Reads the times of a ledger's calls, and moves its clock."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.clock = state.forecaster.stream.clock
        self.counts = state.forecaster.stream.counts

    def of_forecasts(self, times: Times | None, count: int) -> Times:
        """When each of `count` new forecasts is issued."""
        if times is None and self.state.dated:
            raise InputError(
                "this ledger's forecasts come with their times, so these must too: pass --issued-at, or at="
            )
        issued, unit = times or self._present(count)
        self._check(issued.max(), unit)
        if (backwards := np.diff(issued, prepend=-np.inf) < 0).any():
            raise InputError(f"rows must be in time order, but {show(issued[backwards.argmax()], unit)} is not")
        if unit == self.clock.unit and (early := int(np.count_nonzero(issued < self.clock.now))):
            warnings.warn(
                f"{early:,} forecasts are dated before {show(self.clock.now, unit)}, which the ledger has reached. "
                "They use what was known by then, and are stamped with that time",
                stacklevel=1,
            )
            issued = np.maximum(issued, self.clock.now)
        self.state.dated = times is not None
        return issued, unit

    def of_outcomes(self, times: Times | None, count: int) -> Floats:
        """When each became known. The clock moves on to the latest."""
        if times is None and (self.state.dated or self.clock.unit != "dates"):
            return np.full(count, float(self.clock.now))
        known, unit = times or self._present(count)
        self.advance(float(known.max()), unit)
        return known

    def advance(self, now: float, unit: Unit) -> None:
        """Move the clock on, and never back."""
        self._check(now, unit)
        self.clock.now = max(self.clock.now, now) if unit == self.clock.unit else now
        self.clock.unit = unit

    def _check(self, latest: float, unit: Unit) -> None:
        if self.state.dated is not None and unit != self.clock.unit:
            cure = ": give no times, or start a new ledger" if self.clock.unit == "rows" else ""
            raise InputError(f"this ledger keeps time in {self.clock.unit}, so it cannot take {unit}{cure}")
        self.clock.check_unit(unit, self.counts.n_open)
        if unit == "dates" and latest > time.time() + FURTHEST_AHEAD:
            raise InputError(f"the date {show(latest, unit)} is more than a year from now: mend it")

    def _present(self, count: int) -> Times:
        now, unit = self.clock.read(None, self.counts.issued, self.counts.n_open)
        return now + np.arange(count) * float(unit == "rows"), unit
