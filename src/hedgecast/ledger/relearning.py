"""Taking a new learner through a ledger's history, a page at a time."""

import functools
import math

import numpy as np

from hedgecast.inputs.arrays import Bools, Floats, Ints
from hedgecast.ledger.hiding import Acted
from hedgecast.ledger.journal import NO_REPORTS, Reports
from hedgecast.ledger.learner import Learner
from hedgecast.ledger.open_forecasts import NO_IDS
from hedgecast.ledger.schema import NO_BATCH, NO_ID, RuledRows, Rulings, StoredRows
from hedgecast.ledger.undoing import InForce
from hedgecast.stream.pending import Rows
from hedgecast.stream.settling import UNKNOWN, VOID

PAGE_NUMBERS = 2_000_000


class Relearning:
    """Goes through what the `old` learner has seen, and writes new rulings on the way.

    From the id `own_from` on, the forecasts keep the values that were issued. A time that is a slip, by the rebuilds
    that are `in_force`, gives way to the last good one before it.
    """

    def __init__(self, learner: Learner, old: Learner, own_from: int, in_force: InForce) -> None:
        self.learner = learner
        self.old = old
        self.unit = old.stream.clock.unit
        self.own_from = own_from
        self.in_force = in_force
        self._done = NO_ID
        self._waiting = NO_REPORTS
        self._undated = NO_IDS  # Of the waiting outcomes, those whose times are the clock's own.

    def run_to(self, last_id: int) -> None:
        """Take the forecasts up to this one, and the outcomes that came before it."""
        database = self.learner.database
        size = max(PAGE_NUMBERS // self.learner.algorithm.record_width, 100)
        for end in (min(last_id, self.own_from - 1), last_id):
            while page := database.page(self._done, end, size, *self.learner.columns, *StoredRows.REPORT, "batch"):
                stored = database.with_rulings(page)
                database.drop_rulings(self._done, int(stored.id[-1]))
                self._take(stored)
                self._done = int(stored.id[-1])
                self.learner.flush()

    def finish(self) -> None:
        """Take all the rest."""
        self.run_to(self.old.notes.last_id)
        self.learner.hand_in(self._no_later_than_the_clock(self._waiting, NO_IDS, np.empty(0)))
        self.learner.notes.last_id = self.old.notes.last_id
        clock = self.learner.stream.clock
        if self.old.dated is not None and clock.unit != self.unit:  # Every forecast has been left out.
            clock.unit = self.unit
            clock.now = -math.inf

    @functools.cached_property
    def _end_of_format_1(self) -> tuple[int, float]:
        return self.learner.database.end_of_format_1()

    def _take(self, stored: RuledRows) -> None:
        learner = self.learner
        is_left_out = np.isin(stored.batch, list(self.in_force.left_out))
        times = self._times_of(stored, is_left_out)
        # What is left out and still void leaves no trace in the learner: no label, no feature and no time.
        counts = ~(is_left_out & stored.void)
        own = stored if counts.all() else stored.take(counts)
        acted = learner.acted(own)
        rows = learner.as_chosen(learner.rows_of(own), acted)
        rows.issued[:] = times[counts]

        reports = self._waiting.followed_by(self._place_outcomes(own, rows, acted))
        is_due = reports.informs <= (rows.id[-1] if len(rows) else NO_ID)
        self._waiting = reports.take(~is_due)
        due = self._no_later_than_the_clock(reports.take(is_due), rows.id, rows.issued)
        learner.play_stored(rows, self.unit, due, own.forecast if stored.id[0] >= self.own_from else None)
        learner.count_as_void(len(stored) - len(own))

        times[counts] = rows.issued
        if self.unit == "rows":
            learner.stream.clock.now = max(learner.stream.clock.now, float(times[-1]))
        if (moved := times != stored.issued_at).any():
            learner.database.put_rulings(Rulings.of(id=stored.id[moved], stamped_at=times[moved]))

    def _times_of(self, stored: RuledRows, is_left_out: Bools) -> Floats:
        """The time of each forecast, before it is moved up to the clock."""
        if self.unit == "rows":
            return self.learner.stream.counts.issued + np.arange(len(stored), dtype=np.float64)
        given = stored.given_at
        latest = np.full(len(stored), math.inf)
        for wind_back in self.in_force.wind_backs:
            latest = np.where(stored.id < wind_back.before_id, np.minimum(latest, wind_back.latest), latest)
        is_slip = is_left_out | (given > latest)
        clock = self.learner.stream.clock
        start = clock.now if clock.unit == self.unit else -math.inf
        if start == -math.inf:  # Where no good time comes before, it is the first one after.
            start = given[~is_slip][0] if not is_slip.all() else min(given[0], latest[0])
        return np.where(is_slip, np.maximum.accumulate(np.where(is_slip, start, np.maximum(given, start))), given)

    def _place_outcomes(self, stored: RuledRows, rows: Rows, acted: Acted | None) -> Reports:
        """Return the outcomes whose place among the forecasts is on record. The others go into `rows`, by time."""
        known = np.fmax(stored.known_at, rows.issued)
        is_slip = np.zeros(len(stored), bool)
        for wind_back in self.in_force.wind_backs:
            is_slip |= (stored.outcome_batch < wind_back.batch) & (known > wind_back.latest)
        known[is_slip] = rows.issued[is_slip]
        self._rule_on(stored.id[is_slip], known[is_slip])

        outcomes = stored.reported(self.learner.algorithm)
        informs = stored.informs.copy()
        if acted is not None:
            outcomes[acted.issued.hidden] = UNKNOWN
            overridden = acted.is_hidden_by_override  # Each of these is void from the start.
            outcomes[overridden] = VOID
            known[overridden] = rows.issued[overridden]
            informs[overridden] = NO_ID
        # Format 1 kept no places. Its outcomes go by their times, but for those that came after its last forecast.
        if (has_no_place := (outcomes >= 0) & (stored.outcome_batch == NO_BATCH)).any():
            next_id, last_time = self._end_of_format_1
            informs[has_no_place & (stored.known_at >= last_time)] = next_id
        by_time = (outcomes != UNKNOWN) & (informs == NO_ID)
        rows.outcome[by_time] = outcomes[by_time]
        rows.known[by_time] = known[by_time]
        by_place = (outcomes != UNKNOWN) & ~by_time
        self._undated = np.append(self._undated, stored.id[by_place & stored.undated])
        return Reports(rows.id, outcomes, known, informs).take(by_place)

    def _no_later_than_the_clock(self, reports: Reports, ids: Ints, issued: Floats) -> Reports:
        """An outcome without a time took the clock's, which may have come from a slip. It takes the new clock's."""
        is_undated = np.isin(reports.id, self._undated)
        self._undated = np.setdiff1d(self._undated, reports.id)
        if self.unit == "rows" or not is_undated.any():
            return reports
        places = np.searchsorted(ids, reports.informs)  # Of the first forecast that each informs.
        clock = np.append(self.learner.stream.clock.now, issued)
        np.maximum.at(clock, places[~is_undated], reports.known[~is_undated])
        latest = np.maximum.accumulate(clock)[places]
        is_slip = is_undated & (reports.known > latest)
        self._rule_on(reports.id[is_slip], latest[is_slip])
        return reports._replace(known=np.where(is_slip, latest, reports.known))

    def _rule_on(self, ids: Ints, heard_at: Floats) -> None:
        if len(ids):
            self.learner.database.put_rulings(Rulings.of(id=ids, heard_at=heard_at))
