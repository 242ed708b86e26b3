"""A ledger's time. It cannot be wound back, so a slip that would move it far is refused before it does."""

import sqlite3
import time
import warnings

import numpy as np

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.times import Unit, show
from hedgecast.online.forecaster import Forecaster

Times = tuple[Floats, Unit]

FURTHEST_AHEAD = 366 * 86_400  # Of the wall clock. Beyond that, a date is a mistyped year.


class Timing:
    """`dated` is whether forecasts come with their own times, and is None until the first one settles that."""

    def __init__(self, database: sqlite3.Connection, forecaster: Forecaster) -> None:
        self.database, self.clock, self.book = database, forecaster._clock, forecaster._book
        found = database.execute("SELECT json FROM state WHERE name = 'dated'").fetchone()
        self.dated = found and found[0] == "true"

    def of_forecasts(self, times: Times | None, count: int) -> Times:
        if times is None and self.dated:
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
        self.dated = times is not None
        self.database.execute("INSERT OR REPLACE INTO state VALUES ('dated', ?)", ["true" if self.dated else "false"])
        return issued, unit

    def of_outcomes(self, times: Times | None, count: int) -> Floats:
        """When each became known. The clock moves on to the latest."""
        if times is None and (self.dated or self.clock.unit != "dates"):
            return np.full(count, float(self.clock.now))
        known, unit = times or self._present(count)
        self.advance(float(known.max()), unit)
        return known

    def advance(self, now: float, unit: Unit) -> None:
        self._check(now, unit)
        self.clock.now = max(self.clock.now, now) if unit == self.clock.unit else now
        self.clock.unit = unit

    def _check(self, latest: float, unit: Unit) -> None:
        if self.dated is not None and unit != self.clock.unit:
            cure = ": give no times, or start a new ledger" if self.clock.unit == "rows" else ""
            raise InputError(f"this ledger keeps time in {self.clock.unit}, so it cannot take {unit}{cure}")
        self.clock.check_unit(unit, self.book.n_open)
        if unit == "dates" and latest > time.time() + FURTHEST_AHEAD:
            raise InputError(f"the date {show(latest, unit)} is more than a year from now: mend it")

    def _present(self, count: int) -> Times:
        now, unit = self.clock.read(None, self.book.issued, self.book.n_open)
        return now + np.arange(count) * float(unit == "rows"), unit
