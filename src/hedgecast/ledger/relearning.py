"""Taking a new learner through a ledger's history, a page at a time."""

import math
from dataclasses import dataclass

import numpy as np

from hedgecast.inputs.arrays import Bools, Floats
from hedgecast.ledger.journal import NO_REPORTS, Reports
from hedgecast.ledger.learner import Learner
from hedgecast.ledger.open_forecasts import NO_IDS
from hedgecast.ledger.schema import NO_ID, StoredRows
from hedgecast.stream.pending import Rows
from hedgecast.stream.settling import UNKNOWN

PAGE_NUMBERS = 2_000_000
COLUMNS = (*StoredRows.INPUTS, "batch", "outcome", "void", "known_at", "informs", "expired")


@dataclass(frozen=True)
class Slips:
    """Times that were mistyped: those of the forecasts in some `batches`, and all that are `after` a time."""

    batches: frozenset[int]
    after: float = math.inf

    def __bool__(self) -> bool:
        return bool(self.batches) or self.after < math.inf


class Relearning:
    """Goes through what the `old` learner has seen, and mends the stored times and expiries on the way.

    From the id `own_from` on, the forecasts keep the values that were issued. Each of the `slips` gives way to the
    last good time before it.
    """

    def __init__(self, learner: Learner, old: Learner, own_from: int, slips: Slips) -> None:
        self.learner = learner
        self.old = old
        self.unit = old.stream.clock.unit
        self.own_from = own_from
        self.slips = Slips(frozenset()) if self.unit == "rows" else slips
        self._done = NO_ID
        self._waiting = NO_REPORTS
        self._had_expired = [NO_IDS]
        self._expired = [NO_IDS]

    def run_to(self, last_id: int) -> None:
        """Take the forecasts up to this one, and the outcomes that came before it."""
        learner = self.learner
        size = max(PAGE_NUMBERS // learner.algorithm.record_width, 100)
        for end in (min(last_id, self.own_from - 1), last_id):
            while stored := learner.database.page(self._done, end, size, *COLUMNS):
                self._take(stored)
                self._done = int(stored.id[-1])
                self._had_expired.append(stored.id[stored.expired])
                self._expired.append(learner.flush())

    def finish(self) -> None:
        """Take all the rest."""
        self.run_to(self.old.notes.last_id)
        self.learner.hand_in(self._waiting)
        had = np.concatenate(self._had_expired)
        has = np.concatenate(self._expired)
        self.learner.database.set_expired(np.setdiff1d(had, has), False)
        self.learner.database.set_expired(np.setdiff1d(has, had), True)

    def _take(self, stored: StoredRows) -> None:
        learner = self.learner
        rows = learner.rows_of(stored)
        is_slip = (rows.issued > self.slips.after) | np.isin(stored.batch, list(self.slips.batches))
        if is_slip.any():
            rows.issued[is_slip] = self._last_good_times(rows, is_slip)[is_slip]
        dated = rows.issued.copy()
        known = np.fmax(stored.known_at, dated)
        if (misdated := known > self.slips.after).any():
            known[misdated] = dated[misdated]
            learner.database.update(rows.id[misdated], StoredRows.of(known_at=dated[misdated]))

        reports = self._waiting.followed_by(self._place_outcomes(stored, rows, known))
        is_due = reports.informs <= rows.id[-1]
        self._waiting = reports.take(~is_due)
        learner.play(rows, self.unit, reports.take(is_due), stored.forecast if rows.id[0] >= self.own_from else None)

        moved = (rows.issued != stored.issued_at) | is_slip
        if self.slips and moved.any():
            stamps = rows.issued[moved]
            earlier = np.where(stamps == dated[moved], math.nan, dated[moved])
            learner.database.update(rows.id[moved], StoredRows.of(issued_at=stamps, dated_at=earlier))

    def _place_outcomes(self, stored: StoredRows, rows: Rows, known: Floats) -> Reports:
        """Return the outcomes whose place among the forecasts is on record. The others go into `rows`, by time."""
        outcomes = stored.reported(self.learner.algorithm)
        # Format 1 kept no places. Of its outcomes, those that the old learner had yet to learn came last.
        came_last = ~stored.expired & (outcomes >= 0) & (known >= self.old.stream.caught_up_to)
        informs = np.where((stored.informs == NO_ID) & came_last, self.old.next_id, stored.informs)
        by_time = (outcomes != UNKNOWN) & (informs == NO_ID)
        rows.outcome[by_time] = outcomes[by_time]
        rows.known[by_time] = known[by_time]
        return Reports(rows.id, outcomes, known, informs).take((outcomes != UNKNOWN) & ~by_time)

    def _last_good_times(self, rows: Rows, is_slip: Bools) -> Floats:
        """Where no good time comes before, it is the first one after."""
        clock = self.learner.stream.clock
        start = clock.now if clock.unit == self.unit else -math.inf
        if start == -math.inf:
            start = rows.issued[~is_slip][0] if not is_slip.all() else min(rows.issued[0], self.slips.after)
        return np.maximum.accumulate(np.where(is_slip, start, np.maximum(rows.issued, start)))
