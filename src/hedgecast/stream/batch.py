"""One batch of a stream's work: it runs the loop, and brings it the reviews and the held rows that it asks for."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hedgecast.inputs.arrays import Bools, Floats
from hedgecast.jit import paced
from hedgecast.stream import driver
from hedgecast.stream.driver import Closable, Inputs
from hedgecast.stream.fairness import sums
from hedgecast.stream.pending import Pending, Rows
from hedgecast.stream.schedule import Schedule
from hedgecast.stream.settling import NO_TIME, UNKNOWN, VOID, Closing, held_until

if TYPE_CHECKING:
    from hedgecast.stream.batching import Batching

BACKLOG_NUMBERS = 2_000_000  # In the records of the held rows that are in memory at once.
NO_END = 2**62


class Batch:
    """The `rows` that are due or new, which close as `closing` says unless the watch holds them, and their `steps`."""

    def __init__(
        self, stream: "Batching", pending: Pending, rows: Rows, closing: Closing, steps: Schedule, now: float
    ) -> None:
        self.stream = stream
        self.pending = pending
        self.rows = rows
        self.closing = closing
        self.steps = steps
        self.now = now
        self._own = _closable(replace(rows, outcome=closing.outcome), driver.OPEN)
        self._backlog = rows.take(slice(0))
        self._old = _closable(self._backlog, sums.HOLD)
        self._cursor = np.zeros(driver.CURSOR, np.int64)
        late = np.flatnonzero(stream.settling.belies_silence(rows.outcome) & closing.expired & (closing.time < now))
        self._late = late[np.argsort(rows.known[late])]  # The rows that close as silent, and get an outcome later.

    def run(self, first_new: int, issued: Floats | None, may_let_go: bool) -> None:
        """Take every step, count what has happened, and hand `pending` what has closed and what is left.

        The new rows, from `first_new` on, keep any values that were `issued` already. Unless it `may_let_go`, held
        rows stay so after the last step.
        """
        stream = self.stream
        algorithm = stream.algorithm
        counts = stream.counts
        cursor = self._cursor
        cursor[[driver.N_OPEN, driver.MOST_OPEN, driver.SUM_OPEN]] = counts.n_open, counts.most_open, counts.sum_open
        cursor[[driver.IS_WATCHED, driver.MAY_LET_GO]] = stream.watch.is_on, may_let_go
        cursor[driver.LOADED_TO] = 0 if stream.watch.held else NO_END
        inputs = self._inputs(first_new, issued)
        self._note_late(-math.inf)

        def take_steps(drive: Any, stop: int) -> None:
            while True:
                state = stream.algorithm.state, stream.watch.sums
                wish = drive(*state, self._own, self._old, inputs, self.steps, cursor, stop)
                if wish == driver.WANTS_REVIEW:
                    self._review(float(self.steps.times[cursor[driver.STEP]]))
                elif wish == driver.WANTS_BACKLOG:
                    self._load_backlog()
                else:
                    return

        drive = driver.driver_for(algorithm.kernels, algorithm.choice_at is not None, algorithm.kind.outcome_type)
        args = stream.algorithm.state, stream.watch.sums, self._own, self._old, inputs, self.steps, cursor, 0
        paced(drive, args, len(self.steps.rows), take_steps)

        counts.n_open, counts.most_open, counts.sum_open = cursor[driver.N_OPEN : driver.SUM_OPEN + 1].tolist()
        counts.issued += len(self.rows) - first_new
        stream.caught_up_to = self.now
        self._note_late(math.inf)
        self._put_away_backlog()
        self._put_away_own()

    def _inputs(self, first_new: int, issued: Floats | None) -> Inputs:
        stream = self.stream
        rows = self.rows
        new_ids = rows.id[first_new:]
        draws = exploring_draws = np.concatenate((np.zeros(first_new), stream.draws.of_ids(new_ids)))
        if stream.algorithm.choice_at is not None:
            exploring_draws = np.concatenate((np.zeros(first_new), stream.draws.for_exploring.of_ids(new_ids)))
        by_id = np.argsort(rows.id, kind="stable")
        ranks = np.empty_like(by_id)
        ranks[by_id] = np.arange(len(rows))
        waits = ~np.isnan(self.closing.settles)
        in_time = waits & (stream.settling.has_deadline | (rows.known <= self.closing.settles))
        given = np.empty((0, 0)) if issued is None else np.array(issued).reshape(len(issued), -1)
        return Inputs(np.array(rows.issued), waits, in_time, by_id, ranks, draws, exploring_draws, given)

    def _review(self, now: float) -> None:
        self._note_late(now)
        if not self.stream.watch.is_calm(now):
            self.stream.review(now)
        self._note_late(now)

    def _note_late(self, before: float) -> None:
        """Tell the watch of the late outcomes up to a time. Only by then is it known which rows were hidden."""
        if len(self._late):
            known = self.rows.known[self._late]
            count = int(np.searchsorted(known, before))
            is_seen = self._own.fates[self._late[:count]] != driver.HIDDEN
            self.stream.watch.note_late(known[:count][is_seen], known[count:].min(initial=math.inf))
            self._late = self._late[count:]

    def _load_backlog(self) -> None:
        """Fetch the held rows whose turn has come, and as many more as the steps that are left are likely to need."""
        algorithm = self.stream.algorithm
        self._put_away_backlog()
        steps_left = len(self.steps.rows) - self._cursor[driver.STEP]
        before = sums.end_of_holding(self.stream.watch.sums) + steps_left
        most = BACKLOG_NUMBERS // algorithm.record_width + 1
        self._backlog, loaded_to = self.pending.take_held(int(before), most, algorithm)
        self._old = _closable(self._backlog, sums.HOLD)
        self._cursor[[driver.NEXT_OLD, driver.LOADED_TO]] = 0, loaded_to

    def _put_away_backlog(self) -> None:
        rows = self._backlog
        if len(rows):
            closing = Closing(rows.known, np.zeros(len(rows), bool), rows.outcome, np.full(len(rows), NO_TIME))
            self._note_closed(rows, closing, self._old)
            left = rows.take(self._old.fates == sums.HOLD)
            self.pending.keep(left, left.known)

    def _put_away_own(self) -> None:
        stream = self.stream
        fates = self._own.fates
        closed = self._note_closed(self.rows, self.closing, self._own)
        stream.count_hidden(int(np.count_nonzero(fates == driver.HIDDEN)))
        stream.count_expired(int(np.count_nonzero(self.closing.expired & closed)))
        stream.count_voided(int(np.count_nonzero((self.rows.outcome == VOID) & closed)))
        places = np.flatnonzero((fates == driver.OPEN) | (fates == sums.HOLD))
        left = self.rows.take(places)
        left.known[:] = np.where(fates[places] == sums.HOLD, held_until(left.id), left.known)
        self.pending.keep(left, stream.due_times(left))

    def _note_closed(self, rows: Rows, closing: Closing, found: Closable) -> Bools:
        """Tell `pending` which of some rows have been learned or dropped, and how, and say which those are."""
        is_dropped = found.fates == sums.DROP
        closed = is_dropped | (found.fates == sums.LEARN)
        self.stream.count_set_aside(int(np.count_nonzero(is_dropped & (closing.outcome != UNKNOWN))))
        was_held = ~np.isnan(found.let_go_at)
        time = np.where(was_held, np.minimum(found.let_go_at, self.now), closing.time)
        closing = closing._replace(time=time, outcome=np.where(is_dropped, UNKNOWN, closing.outcome))
        if was_held.any():
            rows = replace(rows, known=np.where(was_held, held_until(rows.id), rows.known))
        self.pending.note_closed(rows, closing, np.flatnonzero(closed))
        return np.asarray(closed)


def _closable(rows: Rows, fate: int) -> Closable:
    ids = np.ascontiguousarray(rows.id)
    records, outcomes = map(np.ascontiguousarray, (rows.record, rows.outcome))
    return Closable(ids, records, outcomes, np.full(len(rows), fate), np.full(len(rows), math.nan))
