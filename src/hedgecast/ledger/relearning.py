"""Taking a new learner through a ledger's history, a page at a time."""

import math

import numpy as np

from hedgecast.inputs.arrays import Bools, Floats
from hedgecast.ledger.database import Page, blank_where, unpacked
from hedgecast.ledger.learner import INPUTS, NO_REPORTS, Learner, Reports
from hedgecast.ledger.pending import NO_IDS
from hedgecast.ledger.recording import hand_in
from hedgecast.stream.pending import Rows
from hedgecast.stream.settling import UNKNOWN, VOID

PAGE_NUMBERS = 2_000_000
COLUMNS = (*INPUTS, "batch", "outcome", "void", "known_at", "informs", "expired")


class Relearning:
    """Goes through what the `old` learner has seen, and mends the stored times and expiries on the way.

    From the id `own_from` on, the forecasts keep the values that were issued. The times of the forecasts in the
    batches `without`, and all times after `latest`, are slips: each gives way to the last good one before it.
    """

    def __init__(self, learner: Learner, old: Learner, own_from: int, without: set[int], latest: float) -> None:
        self.learner = learner
        self.old = old
        self.unit = old.stream.clock.unit
        self.own_from = own_from
        self.without = [] if self.unit == "rows" else list(without)
        self.latest = latest
        self._done = -1
        self._waiting = NO_REPORTS
        self._had_expired = [NO_IDS]
        self._expired = [NO_IDS]

    def run_to(self, last_id: int) -> None:
        """Take the forecasts up to this one, and the outcomes that came before it."""
        learner = self.learner
        size = max(PAGE_NUMBERS // learner.algorithm.record_width, 100)
        for end in (min(last_id, self.own_from - 1), last_id):
            while (page := learner.database.page(self._done, end, size, *COLUMNS))["id"]:
                self._take(page)
                self._done = page["id"][-1]
                self._expired.append(learner.flush())

    def finish(self) -> None:
        """Take all the rest."""
        self.run_to(self.old.notes.last_id)
        hand_in(self.learner, self._waiting)
        had = np.concatenate(self._had_expired)
        has = np.concatenate(self._expired)
        self.learner.database.set_expired(np.setdiff1d(had, has), False)
        self.learner.database.set_expired(np.setdiff1d(has, had), True)

    def _take(self, page: Page) -> None:
        learner = self.learner
        rows = learner.rows_of(page)
        slips = (rows.issued > self.latest) | np.isin(unpacked(page["batch"]), self.without)
        if slips.any():
            rows.issued[slips] = self._last_good_times(rows, slips)[slips]
        dated = rows.issued.copy()
        expired = np.array(page["expired"], bool)
        self._had_expired.append(rows.id[expired])
        known = np.fmax(unpacked(page["known_at"]), dated)
        if (misdated := known > self.latest).any():
            known[misdated] = dated[misdated]
            learner.database.update(rows.id[misdated], {"known_at": dated[misdated].tolist()})

        # Most outcomes have their place among the forecasts on record. The others go by their times.
        outcomes = np.where(unpacked(page["void"]) == 1, VOID, unpacked(page["outcome"], UNKNOWN)).astype(np.int64)
        informs = unpacked(page["informs"])
        came_last = np.isnan(informs) & ~expired & (outcomes >= 0) & (known >= self.old.stream.caught_up_to)
        informs[came_last] = self.old.notes.last_id + 1
        by_time = (outcomes != UNKNOWN) & np.isnan(informs)
        rows.outcome[by_time] = outcomes[by_time]
        rows.known[by_time] = known[by_time]
        table = np.column_stack((rows.id, outcomes, known, informs))[(outcomes != UNKNOWN) & ~by_time]
        reports = Reports.of_table(np.concatenate((self._waiting.table(), table)))
        self._waiting = reports.take(reports.informs > rows.id[-1])
        issued = unpacked(page["forecast"]) if rows.id[0] >= self.own_from else None
        learner.play(rows, self.unit, reports.take(reports.informs <= rows.id[-1]), issued)

        moved = (rows.issued != unpacked(page["issued_at"])) | slips
        if (self.without or self.latest < math.inf) and moved.any():
            stamps = rows.issued[moved]
            times = {"issued_at": stamps.tolist(), "dated_at": blank_where(stamps == dated[moved], dated[moved])}
            learner.database.update(rows.id[moved], times)

    def _last_good_times(self, rows: Rows, slips: Bools) -> Floats:
        """Where no good time comes before, it is the first one after."""
        clock = self.learner.stream.clock
        start = clock.now if clock.unit == self.unit else -math.inf
        if start == -math.inf:
            start = rows.issued[~slips][0] if not slips.all() else min(rows.issued[0], self.latest)
        return np.maximum.accumulate(np.where(slips, start, np.maximum(rows.issued, start)))
