"""What a stream keeps, the order in which it learns, and how it runs a batch of forecasts."""

import math
import warnings
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hedgecast.inputs import limits
from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.times import Moment, Unit
from hedgecast.stream.algorithm import Algorithm
from hedgecast.stream.batch import Batch
from hedgecast.stream.clock import Clock
from hedgecast.stream.counts import Counts
from hedgecast.stream.draws import shuffled
from hedgecast.stream.fairness import sums
from hedgecast.stream.fairness.watch import Watch
from hedgecast.stream.hiding import Choices, IdSet
from hedgecast.stream.pending import Pending, PendingInMemory, Rows
from hedgecast.stream.records import RecordMaker
from hedgecast.stream.schedule import schedule
from hedgecast.stream.settling import (
    AT_ONCE,
    NO_TIME,
    UNKNOWN,
    VOID,
    Closing,
    Outcomes,
    Settling,
    checkpoints,
)

if TYPE_CHECKING:
    from hedgecast.decide.decision import Decision

NEVER = math.inf
BATCH_ROWS = 1 << 14
# Wide records come in shorter batches, which stay in the processor's cache.
BATCH_NUMBERS = 1 << 20


class Arrivals(NamedTuple):
    """Rows to replay, in the columns of `Rows`."""

    issued: Floats
    known: Floats
    outcome: Outcomes
    settle_at: Floats


class Batching:
    """All of a `Stream` but its single steps. A batch keeps its open forecasts wherever it is told to."""

    def __init__(
        self, algorithm: Algorithm, settling: Settling, age: float | timedelta | None, seed: int | None
    ) -> None:
        self.algorithm = algorithm
        self.settling = settling
        self.clock = Clock(age, algorithm.period)
        self.draws = algorithm.draws_from(seed)
        self.counts = Counts()
        self.watch = Watch(algorithm, settling)
        self.memory = PendingInMemory(notes_silence=settling.silence != UNKNOWN)
        self.hidden = IdSet()  # Of the forecasts that were issued in memory. An outcome for one of them is no mistake.
        self.gaps = np.empty((0, 2), np.int64)  # In a ledger's ids: from which id on how many before it do not count.
        self._overshoot_told = 0.0
        self._has_deadline = settling.has_deadline  # A single step is too short to afford the property.
        self.caught_up_to = -math.inf  # Every step before this time has been taken.

    def advance(self, to: Moment) -> None:
        """Let time pass."""
        self.clock.now, self.clock.unit = self.clock.read(to, self.counts.issued, self.counts.n_open)

    def change_decision(self, decision: "Decision | None") -> None:
        """Tell the algorithm that another decision chooses the actions from now on."""
        entries = self.memory.entries
        rows = Rows.of_entries(list(entries.items()), self.algorithm)
        for key, record in zip(rows.id.tolist(), self.algorithm.change_decision(decision, rows.record), strict=True):
            issued, known, outcome, _, settle_at = entries[key]
            entries[key] = (issued, known, outcome, record.copy(), settle_at)
        self.watch.follow(self.algorithm)

    def replay(self, log: Arrivals, unit: Unit, start_records: RecordMaker) -> tuple[Floats, Choices | None]:
        """Run a log of any length in memory. Return its forecasts, and any choices."""
        algorithm = self.algorithm
        size = len(log.issued)
        forecasts = np.empty((size, *algorithm.kind.shape))
        most_rows = max(limits.STATE_NUMBERS // 8 // algorithm.record_width, 1)
        fewest_rows = min(BATCH_ROWS, BATCH_NUMBERS // algorithm.record_width + 1)
        rows_for_each_open = 256 * fewest_rows // BATCH_ROWS + 1
        choices = []
        start = 0
        while start < size:
            # Rows that stay open across a cut cost far more than the rest, so long delays get long batches.
            wanted_rows = max(fewest_rows, rows_for_each_open * len(self.memory.entries))
            stop = min(start + min(wanted_rows, most_rows), size)
            part = slice(start, stop)
            ids = np.arange(stop - start) + self.counts.issued
            new = Rows(
                ids, log.issued[part], log.known[part], log.outcome[part], start_records(part), log.settle_at[part]
            )
            algorithm.note_times(new.record, new.issued)
            records = self.play(new, unit, self.memory)
            forecasts[part] = algorithm.forecasts_in(records)
            if made := algorithm.choices_in(records):
                choices.append(made)
                self.hidden.add(ids[made.hidden])
            start = stop
        self.warn()
        return forecasts, Choices(*map(np.concatenate, zip(*choices, strict=True))) if choices else None

    def check_room_for(self, log: Arrivals) -> None:
        """Refuse a log that would leave too many forecasts open in memory."""
        if len(self.memory.entries) + len(log.issued) > self._most_open_in_memory():
            last = float(log.issued[-1])
            self._check_room(
                int(np.count_nonzero(self.settling.closing(*log).time > last)), math.nextafter(last, NEVER)
            )

    def play(
        self,
        new: Rows,
        unit: Unit,
        pending: Pending,
        placed: tuple[Ints, Ints] | None = None,
        issued: Floats | None = None,
    ) -> Floats:
        """Issue a batch of new forecasts, among all else that falls due meanwhile. Return their records.

        Parameters
        ----------
        placed : (ids, places), optional
            Forecasts whose outcomes were handed in just before the new forecast at a place.
        issued : array of float, optional
            The values of the new forecasts, if they were issued elsewhere and are only to be learned from.
        """
        self.clock.now = float(new.issued[-1])
        self.clock.unit = unit
        if issued is None or not self.watch.is_upgraded:
            self._make_watch_ready(int(new.id[0]), int(new.id[-1]), unit)
        rows = pending.take_due(self.clock.now, self.algorithm) + new
        self._batch(rows, len(new), self.clock.now, pending, placed).run(len(rows) - len(new), issued, True)
        return rows.record[-len(new) :]

    def play_with(self, loop: Callable[[Rows, Floats], None], new: Rows, unit: Unit) -> Floats:
        """`play` in memory, for an algorithm whose own choices decide when their outcomes become known.

        No order can be worked out beforehand, so it brings its own loop. That gets the rows that may fall due and
        then the new ones, with a draw for each new one, and writes when each of those is known.
        """
        self.clock.now = now = float(new.issued[-1])
        self.clock.unit = unit
        rows = self.memory.take_due(now, self.algorithm) + new
        loop(rows, self.draws.many(self.counts.issued, len(new)))
        left = rows.take(np.flatnonzero(rows.known >= now))
        self.memory.keep(left, left.known)
        self.counts.issued += len(new)
        self.counts.n_open = len(self.memory.entries)
        self.caught_up_to = now
        return self.algorithm.forecasts_in(rows.record[-len(new) :]).copy()

    def times_of_answers(self, rows: Rows) -> Floats:
        """For open forecasts whose outcomes have just been handed in: when each counts as known."""
        closing = self.settling.closing(rows.issued, rows.known, rows.outcome, rows.settle_at)
        at_once = np.isnan(closing.settles) & ~closing.expired & (rows.outcome != VOID)
        return np.where(at_once, AT_ONCE, rows.known)

    def due_times(self, rows: Rows) -> Floats:
        """When each open forecast next passes a checkpoint, or else closes."""
        closing = self.settling.closing(rows.issued, rows.known, rows.outcome, rows.settle_at)
        return np.asarray(np.fmin.reduce(self._step_times(rows, closing), axis=1))

    @property
    def present(self) -> float:
        """What closes before this time is past. More forecasts may share the latest time, but none its row number."""
        return math.nextafter(self.clock.now, NEVER) if self.clock.unit == "rows" else self.clock.now

    def foresee(self, rows: Rows, now: float) -> None:
        """Tell the watch which of these forecasts are answered before now. It does not read their records."""
        if self.watch.is_on:
            closing = self.settling.closing(rows.issued, rows.known, rows.outcome, rows.settle_at)
            is_answered = (closing.time < now) & ((closing.outcome != UNKNOWN) | (rows.outcome == VOID))
            sums.note_all_answered(self.watch.sums, rows.id[is_answered])

    def review(self, now: float) -> None:
        """Have the watch decide afresh what is fair, and tell the algorithm."""
        self.algorithm.heed(self.watch.review(now))

    def warn(self) -> None:
        """Give any warning that is due. The state is whole by now, so it does no harm if one is raised as an error."""
        if self.algorithm.overshoot() > self._overshoot_told:
            self._overshoot_told = 10 * self.algorithm.overshoot()
            warnings.warn("a round's game was not solved in full, so status() now promises a wider bound", stacklevel=1)

    def order_of(self, ids: Ints, issued: Floats, closes_at: Floats) -> Ints:
        """The order in which to take the steps of forecasts that fall due between the same two others."""
        return np.lexsort((ids, closes_at)) if self.algorithm.learns_on_arrival else self._order_of(ids, issued)

    def _order_of(self, ids: Ints, issued: Floats) -> Ints:
        """The order of learning between two forecasts: by time of issue, and then shuffled.

        It must owe nothing to how the outcomes came. A file of them is often sorted by outcome.
        """
        order = np.argsort(issued, kind="stable")
        is_later = np.diff(issued[order]) > 0
        if is_later.all():
            return order
        # NumPy sorts short integers by radix, so this takes a third of the time of one sort by both keys.
        ranks = np.zeros(len(ids), np.min_scalar_type(np.count_nonzero(is_later)))
        ranks[order[1:]] = np.cumsum(is_later)
        if len(self.gaps):
            ids = ids - np.append(0, self.gaps[:, 1])[np.searchsorted(self.gaps[:, 0], ids, side="right")]
        order = np.argsort(shuffled(ids))
        return order[np.argsort(ranks[order], kind="stable")]

    def count_hidden(self, count: int) -> None:
        """This many forecasts have closed as their action hid the outcome."""
        self.counts.hidden += count
        self.counts.dropped += count

    def count_voided(self, count: int) -> None:
        """This many have closed as void."""
        self.counts.voided += count
        self.counts.dropped += count

    def count_set_aside(self, count: int) -> None:
        """This many have closed with an outcome that it was not fair to learn."""
        self.counts.set_aside += count
        self.counts.dropped += count

    def count_expired(self, count: int) -> None:
        """This many have reached their deadline in silence."""
        self.counts.expired += count
        if self.settling.silence == UNKNOWN:
            self.counts.dropped += count

    def _stage_times(self, issued: Any, known: Any, settles: Any) -> list[Any]:
        """For numbers or arrays: when a forecast passes each checkpoint, and when it is overdue. NaN is never."""
        times = checkpoints(issued, settles if self.algorithm.kernels.glimpse else settles * NO_TIME)
        if self._has_deadline or not self.watch.is_on:
            return [*times, settles * NO_TIME]
        return [*times, np.where(known > settles, np.nextafter(settles, NEVER), NO_TIME)[()]]

    def _step_times(self, rows: Rows, closing: Closing) -> Floats:
        """For each row, the stages that are still to come, if any row has some, and then the time of closing."""
        if np.isnan(closing.settles).all():
            return closing.time[:, None]
        times = np.column_stack(self._stage_times(rows.issued, rows.known, closing.settles))
        to_come = (times >= self.caught_up_to) & (times <= closing.time[:, None])
        return np.column_stack((np.where(to_come, times, np.nan), closing.time))

    def _batch(self, rows: Rows, n_new: int, now: float, pending: Pending, placed: tuple[Ints, Ints] | None) -> Batch:
        """The issue of the last `n_new` rows, and every step that is due before `now`."""
        closing = self.settling.closing(rows.issued, rows.known, rows.outcome, rows.settle_at)
        times = self._step_times(rows, closing)
        order = self.order_of(rows.id, rows.issued, closing.time)
        steps = schedule(rows, len(rows) - n_new, now, closing, np.where(times < now, times, np.nan), order, placed)
        return Batch(self, pending, rows, closing, steps, now)

    def _make_watch_ready(self, first_id: int, last_id: int, unit: Unit) -> None:
        if self.watch.is_on:
            if unit != self.watch.unit:
                self.watch.begin(self.algorithm, first_id, unit, self.counts.resolved)
            self.watch.make_room(last_id + 1)

    def _most_open_in_memory(self) -> int:
        return min(limits.OPEN_FORECASTS, limits.STATE_NUMBERS // self.algorithm.record_width)

    def _check_room(self, arriving: int, now: float) -> None:
        limit = self._most_open_in_memory()
        if len(self.memory.entries) + arriving > limit:
            due = self.memory.copy_due(now).take_due(now, self.algorithm)
            closing = self.settling.closing(due.issued, due.known, due.outcome, due.settle_at)
            left = len(self.memory.entries) + arriving - int(np.count_nonzero(closing.time < now))
            limits.within(left, limit, "open forecasts", "set expire_after or settle_after, or use a Ledger")
