"""Taking a new learner through a ledger's history, a page at a time."""

import math

import numpy as np

from hedgecast.inputs.arrays import Bools, Floats, Ints
from hedgecast.ledger import events, journal
from hedgecast.ledger.checkpoint import Checkpoint
from hedgecast.ledger.database import Conflict
from hedgecast.ledger.hiding import Acted
from hedgecast.ledger.journal import NO_REPORTS, Entry, Reports
from hedgecast.ledger.learner import Learner
from hedgecast.ledger.open_forecasts import NO_IDS
from hedgecast.ledger.schema import NO_ID, RuledRows, Rulings, StoredRows
from hedgecast.ledger.undoing import InForce, Withdrawals, first_with_its_settings
from hedgecast.migrate import histories
from hedgecast.stream.pending import Rows
from hedgecast.stream.settling import UNKNOWN, VOID

PAGE_NUMBERS = 2_000_000


class Relearning:
    """Goes through what the `old` learner has seen, and writes new rulings on the way.

    From the id `own_from` on, the forecasts keep the values that were issued. Before it, a forecaster with other
    settings would have issued others, and it is those that its promise is about. A time that is a slip, by the rebuilds
    that are `in_force`, gives way to the last good one before it.
    """

    def __init__(self, learner: Learner, old: Learner, checkpoint: Checkpoint | None) -> None:
        self.learner = learner
        self._read_the_journal(old)
        self._done = NO_ID
        self._last_event = max(
            (entry.batch for entry in self._events(checkpoint.last_id if checkpoint else NO_ID)), default=0
        )
        self._has_forecasts = checkpoint is not None
        self._waiting = NO_REPORTS
        self._undated = NO_IDS  # Of the waiting outcomes, those whose times are the clock's own.
        self._page_size = max(PAGE_NUMBERS // learner.algorithm.record_width, 100)

    def go_on_from(self, checkpoint: Checkpoint) -> None:
        """For a learner that is a checkpoint's: take what is now said of the forecasts that it had issued."""
        database = self.learner.database
        self._done = checkpoint.last_id
        self._look_again(np.union1d(checkpoint.reopen(database), database.ids_above("informs", self._done, self._done)))

    def move_to(self, old: Learner, batch: int) -> None:
        """Leave a trial that saw up to this batch for the ledger itself, and take what has changed meanwhile."""
        sent_again = self._withdrawals.sent_again.id
        self.learner.pending.database = database = old.database
        self._read_the_journal(old)
        if len(np.setxor1d(sent_again, self._withdrawals.sent_again.id)):
            raise Conflict(
                f"forecasts were sent again to {database.location} meanwhile. Nothing was changed: try again"
            )
        later = [entry.details.get("ids", ()) for entry in self.entries if entry.batch > batch]
        changed = np.concatenate([database.ids_above("outcome_batch", batch, self._done), *later]).astype(np.int64)
        stored = database.by_id(np.unique(changed[changed <= self._done]), "id", "batch", "void")
        ids = stored.id[~self._withdrawals.among(stored)]
        self._waiting = self._waiting.take(~np.isin(self._waiting.id, ids))
        self._look_again(ids)
        self.learner.count_as_unlearned(np.setdiff1d(ids, np.append(self.learner.peek(ids).id, self._waiting.id)))

    def run_to(self, last_id: int, with_next_events: bool = False) -> None:
        """Take the forecasts up to this one, the outcomes and the events before it, and perhaps the events after it."""
        for entry in self._events(last_id + with_next_events):
            if entry.batch > self._last_event:
                self._take_forecasts_to(entry.details["before_id"] - 1)
                if entry.kind == "acknowledge":
                    self._hand_in_before(entry)
                events.apply(self.learner, entry.kind, entry.rows, entry.details)
                self._last_event = entry.batch
        self._take_forecasts_to(last_id)

    def finish(self) -> None:
        """Take all the rest."""
        learner = self.learner
        self.run_to(self.old.notes.last_id, with_next_events=True)
        learner.hand_in(self._no_later_than_the_clock(self._waiting, NO_IDS, np.empty(0)))
        learner.notes.last_id = self.old.notes.last_id
        learner.close_gaps_before(np.array([learner.next_id]))
        learner.forget_old_gaps()
        clock = learner.stream.clock
        if self.old.dated is not None and clock.unit != self.unit:  # Every forecast has been left out.
            clock.unit = self.unit
            clock.now = -math.inf
        if self.old.dated is False and not self._has_forecasts:  # Their lack of times may have been the mistake.
            learner.dated = None

    def _read_the_journal(self, old: Learner) -> None:
        self.old = old
        self._places = histories.Places(old.database)
        self.unit = old.stream.clock.unit
        self.entries = journal.entries(old.database)
        self.in_force = InForce.of(self.entries)
        self.own_from = first_with_its_settings(self.entries)
        self._withdrawals = Withdrawals.of(old.database, self.in_force.left_out)
        self.learner.dated = old.dated

    def _events(self, last_id: int) -> list[Entry]:
        """Those that count, and came before this forecast."""
        counting = (entry for entry in self.entries if entry.batch not in self.in_force.left_out)
        return [entry for entry in counting if entry.kind in events.EVENTS and entry.details["before_id"] <= last_id]

    @property
    def _columns(self) -> tuple[str, ...]:
        return *self.learner.columns, *StoredRows.REPORT, "batch"

    def _take_forecasts_to(self, last_id: int) -> None:
        database = self.learner.database
        for end in (min(last_id, self.own_from - 1), last_id):
            while page := database.page(self._done, end, self._page_size, *self._columns, with_pruned=True):
                stored = database.with_rulings(page)
                database.drop_rulings(self._done, int(stored.id[-1]))
                self._take(stored)
                self._done = int(stored.id[-1])
                self.learner.flush()

    def _hand_in_before(self, event: Entry) -> None:
        """Hand in the outcomes that came between the last forecast and an event."""
        ids = self._waiting.id[self._waiting.informs <= event.details["before_id"]]
        stored = self.learner.database.by_id(ids, "id", "outcome_batch")
        came = np.isin(self._waiting.id, stored.id[stored.outcome_batch < event.batch])
        reports, self._waiting = self._waiting.take(came), self._waiting.take(~came)
        self.learner.hand_in(self._no_later_than_the_clock(reports, NO_IDS, np.empty(0)))

    def _look_again(self, ids: Ints) -> None:
        """For forecasts that it has taken already, by rising id: take their outcomes as they now stand."""
        learner = self.learner
        for start in range(0, len(ids), self._page_size):
            page = learner.database.by_id(ids[start : start + self._page_size], *self._columns)
            stored = learner.database.with_rulings(page)
            no_records = np.empty((len(stored), 0))
            rows = Rows.unanswered(stored.id, stored.counts_as_issued_at, no_records, stored.settle_at)
            reports = self._place_outcomes(stored, rows, learner.acted(stored))
            has_come = reports.informs <= self._done
            self._waiting = self._waiting.followed_by(reports.take(~has_come))
            places = np.searchsorted(rows.id, reports.id[has_come])
            rows.outcome[places] = reports.outcome[has_come]
            latest = np.where(stored.undated[places], learner.stream.clock.now, math.inf)
            rows.known[places] = np.minimum(reports.known[has_come], latest)
            learner.restate(rows)

    def _take(self, stored: RuledRows) -> None:
        learner = self.learner
        # What is withdrawn leaves no trace in the learner: no label, no feature and no time.
        counts = ~self._withdrawals.among(stored)
        self._has_forecasts |= bool(counts.any())
        times = self._times_of(stored, counts)
        own = stored if counts.all() else stored.take(counts)
        acted = learner.acted(own)
        rows = learner.as_chosen(learner.rows_of(own), acted)
        rows.issued[:] = times[counts]

        reports = self._waiting.followed_by(self._place_outcomes(own, rows, acted))
        is_due = reports.informs <= stored.id[-1]
        self._waiting = reports.take(~is_due)
        due = self._no_later_than_the_clock(reports.take(is_due), rows.id, rows.issued)
        learner.close_gaps_before(rows.id)
        learner.play_stored(rows, self.unit, due, own.forecast if stored.id[0] >= self.own_from else None)
        learner.notes.withdrawn += len(stored) - len(own)

        times[counts] = rows.issued
        if (moved := times != stored.issued_at).any():
            learner.database.put_rulings(Rulings.of(id=stored.id[moved], stamped_at=times[moved]))

    def _times_of(self, stored: RuledRows, counts: Bools) -> Floats:
        """The time of each forecast, before it is moved up to the clock."""
        if self.unit == "rows":
            return np.maximum(self.learner.stream.counts.issued + np.cumsum(counts) - 1.0, 0)
        given = stored.given_at
        is_left_out = np.isin(stored.batch, list(self.in_force.left_out))
        # A time is good after all if a batch that counts has repeated the forecast, with that time or a later one.
        again = self._withdrawals.sent_again
        again = again.take(np.isin(again.id, stored.id))
        places = np.searchsorted(stored.id, again.id)
        is_left_out[places[~(again.known_at < given[places])]] = False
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
        if self.unit == "rows":  # A repair's outcome is in time, however the rows have been numbered since.
            deadline = np.where(
                np.isnan(rows.settle_at), rows.issued + self.learner.stream.settling.age, rows.settle_at
            )
            known = np.where(stored.outcome_came_from_repair, np.minimum(known, deadline), known)
        known[is_slip] = rows.issued[is_slip]
        self._rule_on(stored.id[is_slip], known[is_slip])

        outcomes = stored.reported
        informs = self._places.informs(stored, stored.has_report & ~stored.void)
        if acted is not None:
            outcomes[acted.issued.hidden] = UNKNOWN
            overridden = acted.is_hidden_by_override  # Each of these is void from the start.
            outcomes[overridden] = VOID
            known[overridden] = rows.issued[overridden]
            informs[overridden] = NO_ID
        by_time = (outcomes != UNKNOWN) & (informs == NO_ID)
        rows.outcome[by_time] = outcomes[by_time]
        rows.known[by_time] = known[by_time]
        by_place = (outcomes != UNKNOWN) & ~by_time
        self._undated = np.append(self._undated, stored.id[by_place & (stored.undated | (self.unit == "rows"))])
        return Reports(rows.id, outcomes, known, informs).take(by_place)

    def _no_later_than_the_clock(self, reports: Reports, ids: Ints, issued: Floats) -> Reports:
        """An outcome without a time took the clock's, which may have come from a slip. It takes the new clock's."""
        is_undated = np.isin(reports.id, self._undated)
        self._undated = np.setdiff1d(self._undated, reports.id)
        if not is_undated.any():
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
