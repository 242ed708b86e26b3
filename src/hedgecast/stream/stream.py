"""The stream: ids, the clock, what is open, and the order in which an algorithm issues and learns.

It calls an algorithm without looking at its state, and keeps open forecasts without knowing where.
"""

import copy
import heapq
import math
import warnings
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import Bools, Floats, Ints, plain
from hedgecast.inputs.times import Moment, Unit
from hedgecast.jit import direct, paced
from hedgecast.stream import driver
from hedgecast.stream.algorithm import Algorithm, Counts, RecordMaker
from hedgecast.stream.clock import Clock, settling_times
from hedgecast.stream.draws import shuffled
from hedgecast.stream.hiding import HIDDEN, SIGHT, Choices, IdSet
from hedgecast.stream.lags import Lags
from hedgecast.stream.pending import OpenRow, Pending, PendingInMemory, Rows
from hedgecast.stream.settling import AT_ONCE, NO_TIME, UNKNOWN, VOID, Closing, Outcomes, Settling, checkpoints

if TYPE_CHECKING:
    from hedgecast.decide.decision import Decision

NEVER = math.inf
BATCH_ROWS = 1 << 14
# Wide records come in shorter batches, which stay in the processor's cache.
BATCH_NUMBERS = 1 << 20
FEW_OPEN = 100  # Below any limit on open forecasts, so that the usual round need not check it.
STEP_KERNELS = ("issue", "update", "glimpse", "act")


class Arrivals(NamedTuple):
    """Rows to replay, in the columns of `Rows`."""

    issued: Floats
    known: Floats
    outcome: Outcomes
    settle_at: Floats


class Stream:
    """Runs an algorithm over time. Each method checks before it changes anything, and warns only after.

    Single steps keep their open forecasts in `memory`. Batches keep them wherever they are told to.
    """

    def __init__(
        self, algorithm: Algorithm, settling: Settling, age: float | timedelta | None, seed: int | None
    ) -> None:
        self.algorithm = algorithm
        self.settling = settling
        self.clock = Clock(age)
        self.draws = algorithm.draws_from(seed)
        self.counts = Counts()
        self.lags = Lags()
        self.memory = PendingInMemory()
        self.hidden = IdSet()  # Of the forecasts that were issued in memory. An outcome for one of them is no mistake.
        self._overshoot_told = 0.0
        self._has_deadline = settling.has_deadline  # A single step is too short to afford the property.
        self.caught_up_to = -math.inf  # Every step before this time has been taken.
        self._forget_machine_code()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name[1:] not in STEP_KERNELS}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget_machine_code()

    def __copy__(self) -> "Stream":
        twin = object.__new__(Stream)
        vars(twin).update(vars(self))  # With the machine code, which takes long to look up.
        return twin

    def distribution(
        self, score: Any, groups: Any, features: Any, amounts: Floats | None, at: Moment | None
    ) -> tuple[Floats, Floats]:
        """The values that the next forecast may take, and their chances."""
        distribution = self.algorithm.kernels.distribution
        if distribution is None:
            raise InputError("this forecaster's algorithm has no distribution kernel")
        now, _ = self.clock.read(at, self.counts.issued, self.counts.n_open)
        record = self.algorithm.start_record(score, groups, False)
        self.algorithm.note_features(record, features)
        if amounts is not None:
            self.algorithm.note_amounts(record[None], amounts)
        source = self
        if self.memory.answered or (self.memory.queue and self.memory.queue[0][0] < now):
            source = self.twin(now)
            source.catch_up(now)
        most_open = max(self.counts.most_open, source.counts.n_open)
        values, chances = distribution(source.algorithm.state, record, most_open)
        return values[chances > 0], chances[chances > 0]

    def issue(
        self,
        score: Any,
        groups: Any,
        features: Any,
        amounts: Floats | None,
        at: Moment | None,
        settle_at: Moment | None,
    ) -> tuple[int, Any]:
        """Issue one forecast, and return its id and its value."""
        algorithm = self.algorithm
        counts = self.counts
        clock = self.clock
        memory = self.memory
        key = counts.issued
        if at is None and clock.unit == "rows":
            now: float = key
            unit: Unit = "rows"
        else:
            now, unit = clock.read(at, key, counts.n_open)
        own_time = NO_TIME if settle_at is None else float(settling_times([settle_at], np.array([now]), unit)[0])
        if counts.n_open > FEW_OPEN:
            self._check_room(1, now)
        if features is not None or algorithm.takes_features:  # These are checked before any label is remembered.
            algorithm.note_features(algorithm.start_record(score, groups, False), features)
        record = algorithm.start_record(score, groups, True)
        if features is not None:
            algorithm.note_features(record, features)
        if amounts is not None:
            algorithm.note_amounts(record[None], amounts)

        # Learn all that has come since the last forecast. Mostly that is one outcome.
        clock.now = now
        clock.unit = unit
        some_are_due = len(memory.answered) > 1 or (memory.queue and memory.queue[0][0] < now)
        if some_are_due:
            self.catch_up(now)
        elif memory.answered:
            entry = memory.entries.pop(memory.answered.pop())
            counts.n_open -= 1
            self._update(algorithm.state, entry[3], entry[2], counts.n_open)
        self.caught_up_to = now
        if counts.n_open > counts.most_open:
            counts.most_open = counts.n_open

        draw = self.draws.ahead.pop() if self.draws.ahead else self.draws.refill(key)
        forecast = self._issue(algorithm.state, record, draw, counts.most_open)
        memory.entries[key] = (now, NEVER, UNKNOWN, record, own_time)
        if self._has_deadline or settle_at is not None:
            self._queue(key)
        counts.sum_open += counts.n_open
        counts.n_open += 1
        counts.issued += 1
        if algorithm.gives_vector:
            forecast = record[: algorithm.n_classes].copy()
            self.warn()
        elif some_are_due:
            self.warn()
        return key, forecast

    def act(self, key: int) -> Floats:
        """For an algorithm whose actions hide outcomes: make the choice for the forecast just issued, and return it."""
        record = self.memory.entries[key][3]
        draws = self.draws.for_exploring
        draw = draws.ahead.pop() if draws.ahead else draws.refill(key)
        self._act(self.algorithm.state, record, draw, self.counts.most_open)
        choice = record[self.algorithm.choice_at]
        if choice[SIGHT] == HIDDEN:
            del self.memory.entries[key]
            self.hidden.add(np.array([key]))
            self.counts.n_open -= 1
            self._count_hidden(1)
        return choice

    def observe(self, key: Any, outcome: float, at: Moment | None) -> None:
        """Take an open forecast's outcome. Most algorithms learn it with all that come before the next forecast."""
        entries: dict[Any, OpenRow] = self.memory.entries
        entry = entries.get(key) if type(key) is int or isinstance(key, np.integer) else None
        if entry is None or entry[2] != UNKNOWN:
            was_issued = type(plain(key)) is int and 0 <= key < self.counts.issued
            if was_issued and plain(key) in self.hidden:
                return
            raise InputError(
                f"id {key!r} " + ("has its outcome already, or has expired" if was_issued else "is unknown")
            )
        issued, _, _, record, settle_at = entry
        now = self.clock.now
        if at is not None:
            now, unit = self.clock.read(at, self.counts.issued, self.counts.n_open)
        waits = False
        if self._has_deadline or settle_at == settle_at:
            _, expired, settles = self.settling.closing_of(issued, now, settle_at)
            if expired:
                raise InputError(f"id {key!r} has expired, before this outcome came")
            waits = not math.isnan(settles)
        if at is not None:
            self.clock.now = now
            self.clock.unit = unit
        if waits:
            entries[key] = (issued, now, outcome, record, settle_at)
            if not self._has_deadline:  # Until now, nothing said when it would close.
                self._queue(int(key))
            return
        if self.algorithm.learns_on_arrival:
            del entries[key]
            self.counts.n_open -= 1
            self._update(self.algorithm.state, record, outcome, self.counts.n_open)
            return
        entries[key] = (issued, AT_ONCE, outcome, record, settle_at)
        self.memory.answered.append(key)
        if now == issued:  # The usual round, which only counts.
            self.lags.sums[outcome][0] += 1
        else:
            self.lags.add(outcome, now - issued)
            self.lags.check(self.clock.unit)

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

    def replay(self, log: Arrivals, unit: Unit, start_records: RecordMaker) -> tuple[Floats, Choices | None]:
        """Run a log of any length in memory. Return its forecasts, and any choices."""
        algorithm = self.algorithm
        size = len(log.issued)
        forecasts = np.empty((size, algorithm.n_classes) if algorithm.gives_vector else size)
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
        held: tuple[Ints, Ints] | None = None,
        issued: Floats | None = None,
    ) -> Floats:
        """Issue a batch of new forecasts, among all else that falls due meanwhile. Return their records.

        Parameters
        ----------
        held : (ids, places), optional
            Forecasts whose outcomes were handed in just before the new forecast at a place.
        issued : array of float, optional
            The values of the new forecasts, if they were issued elsewhere and are only to be learned from.
        """
        self.clock.now = float(new.issued[-1])
        self.clock.unit = unit
        rows = pending.take_due(self.clock.now, self.algorithm) + new
        closing = self._run(rows, len(rows) - len(new), self.clock.now, pending, held, issued)
        left = rows.take(np.flatnonzero(closing.time >= self.clock.now))
        pending.keep(left, self.due_times(left))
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
        self.lags.add_many(rows.outcome[at_once], (rows.known - rows.issued)[at_once])
        return np.where(at_once, AT_ONCE, rows.known)

    def due_times(self, rows: Rows) -> Floats:
        """When each open forecast next passes a checkpoint, or else closes."""
        closing = self.settling.closing(rows.issued, rows.known, rows.outcome, rows.settle_at)
        return np.asarray(np.fmin.reduce(self._step_times(rows, closing), axis=1))

    @property
    def present(self) -> float:
        """What closes before this time is past. More forecasts may share the latest time, but none its row number."""
        return math.nextafter(self.clock.now, NEVER) if self.clock.unit == "rows" else self.clock.now

    def twin(self, before: float) -> "Stream":
        """A copy that can catch up to this time, at the cost of the forecasts that are due by then.

        Learning for real has to wait for the next forecast, since more outcomes may come that go before these.
        """
        twin = copy.copy(self)
        twin.algorithm = copy.copy(self.algorithm)
        twin.algorithm.state = self.algorithm.state._make(array.copy() for array in self.algorithm.state)
        twin.counts = copy.copy(self.counts)
        twin.lags = Lags()
        twin.memory = self.memory.copy_due(before)
        return twin

    def catch_up(self, now: float, pending: Pending | None = None) -> None:
        """Take all the steps that are due before now: from memory, or else from wherever else they are kept."""
        if pending is not None:
            rows = pending.take_due(now, self.algorithm)
            left = rows.take(self._run(rows, len(rows), now, pending).time >= now)
            pending.keep(left, self.due_times(left))
            return
        due = self.memory.pop_due(now)
        if len(due) > 1 and not self.algorithm.learns_on_arrival:
            ids = np.array([key for key, _ in due])
            due = [due[place] for place in self._order_of(ids, np.array([entry[0] for _, entry in due], float))]
        for key, entry in due:
            if not self._step_through(entry, now):
                self.memory.entries[key] = entry
        self.caught_up_to = now
        for key, _ in due:
            if key in self.memory.entries:
                self._queue(key)

    def warn(self) -> None:
        """Give any warning that is due. The state is whole by now, so it does no harm if one is raised as an error."""
        self.lags.check(self.clock.unit)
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
        order = np.argsort(shuffled(ids))
        return order[np.argsort(ranks[order], kind="stable")]

    def _step_times(self, rows: Rows, closing: Closing) -> Floats:
        """For each row, the checkpoints that are still to come, if any row has some, and then the time of closing."""
        if self.algorithm.kernels.glimpse is None or np.isnan(closing.settles).all():
            return closing.time[:, None]
        times = np.column_stack(checkpoints(rows.issued, closing.settles))
        to_come = (times >= self.caught_up_to) & (times <= closing.time[:, None])
        return np.column_stack((np.where(to_come, times, np.nan), closing.time))

    def _run(
        self,
        rows: Rows,
        first_new: int,
        now: float,
        pending: Pending,
        held: tuple[Ints, Ints] | None = None,
        issued: Floats | None = None,
    ) -> Closing:
        """Issue the rows from `first_new` on, and take every step that is due before `now`."""
        closing = self.settling.closing(rows.issued, rows.known, rows.outcome, rows.settle_at)
        times = self._step_times(rows, closing)
        order = self.order_of(rows.id, rows.issued, closing.time)
        draws = np.concatenate((np.zeros(first_new), self.draws.of_ids(rows.id[first_new:])))
        times = np.where(times < now, times, np.nan)
        before = self.counts if self.algorithm.choice_at is None else copy.copy(self.counts)
        steps = driver.schedule(rows, first_new, closing, times, order, held, self.counts)
        given = np.empty((0, 0)) if issued is None else np.ascontiguousarray(issued).reshape(len(issued), -1)
        is_void = rows.outcome == VOID
        if self.algorithm.choice_at is None:
            driver.drive(self.algorithm, rows.record, draws, given, steps)
        else:
            hidden = self._drive_and_act(rows, first_new, draws, given, steps, before)
            closing = closing.with_hidden(hidden)
            is_void &= ~hidden
        self.caught_up_to = now

        closed = closing.time < now
        self._count_expired(int(np.count_nonzero(closing.expired & closed)))
        voided = int(np.count_nonzero(is_void & closed))
        self.counts.voided += voided
        self.counts.dropped += voided
        arrived = closed & (closing.outcome != UNKNOWN) & (closing.time != AT_ONCE) & np.isnan(closing.settles)
        self.lags.add_many(closing.outcome[arrived], (closing.time - rows.issued)[arrived])
        pending.note_closed(rows, closing, np.flatnonzero(closed))
        return closing

    def _drive_and_act(
        self, rows: Rows, first_new: int, draws: Floats, given: Floats, steps: driver.Schedule, before: Counts
    ) -> Bools:
        """Take the steps, count what is open afresh from the counts `before` them, and say which rows are hidden."""
        counts = self.counts
        exploring_draws = np.concatenate((np.zeros(first_new), self.draws.for_exploring.of_ids(rows.id[first_new:])))
        hidden = np.zeros(len(rows), bool)
        counts.n_open, counts.most_open, counts.sum_open = before.n_open, before.most_open, before.sum_open

        def args_for(some: slice) -> tuple[Any, ...]:
            work = rows.record, draws, given, steps.rows[some], steps.stages[some], steps.outcomes[some]
            return self.algorithm.state, *work, exploring_draws, hidden, counts.n_open, counts.most_open

        drive = driver.hiding_driver_for(self.algorithm.kernels)
        for n_open, most_open, summed in paced(drive, len(steps.rows), args_for):
            counts.n_open = n_open
            counts.most_open = most_open
            counts.sum_open += summed
        self._count_hidden(int(np.count_nonzero(hidden)))
        return hidden

    def _count_hidden(self, count: int) -> None:
        self.counts.hidden += count
        self.counts.dropped += count

    def _step_through(self, entry: OpenRow, now: float) -> bool:
        """Take one forecast's steps that are due before now, and say whether it has closed."""
        issued, known, outcome, record, settle_at = entry
        closes_at, expired, settles = self.settling.closing_of(issued, known, settle_at)
        state = self.algorithm.state
        if self.algorithm.kernels.glimpse is not None and not math.isnan(settles):
            for stage, time in enumerate(checkpoints(issued, settles)):
                if self.caught_up_to <= time < now:
                    self._glimpse(state, record, stage, outcome if known <= time else UNKNOWN, self.counts.most_open)
        if closes_at >= now:
            return False
        self.counts.n_open -= 1
        if expired:
            self._count_expired(1)
            outcome = self.settling.silence
        if outcome != UNKNOWN:
            self._update(state, record, outcome, self.counts.n_open)
            if closes_at != AT_ONCE and math.isnan(settles):
                self.lags.add(outcome, closes_at - issued)
        elif self.algorithm.kernels.drop is not None:
            self.algorithm.kernels.drop(state, record)
        return True

    def _queue(self, key: int) -> None:
        """`due_times`, for one forecast in memory."""
        issued, known, _, _, settle_at = self.memory.entries[key]
        due_at, _, settles = self.settling.closing_of(issued, known, settle_at)
        if self.algorithm.kernels.glimpse is not None and not math.isnan(settles):
            due_at = next((time for time in checkpoints(issued, settles) if time >= self.caught_up_to), due_at)
        if due_at < NEVER:
            heapq.heappush(self.memory.queue, (due_at, key))

    def _count_expired(self, count: int) -> None:
        self.counts.expired += count
        if self.settling.silence == UNKNOWN:
            self.counts.dropped += count

    def _most_open_in_memory(self) -> int:
        return min(limits.OPEN_FORECASTS, limits.STATE_NUMBERS // self.algorithm.record_width)

    def _check_room(self, arriving: int, now: float) -> None:
        limit = self._most_open_in_memory()
        if len(self.memory.entries) + arriving > limit:
            due = self.memory.copy_due(now).take_due(now, self.algorithm)
            closing = self.settling.closing(due.issued, due.known, due.outcome, due.settle_at)
            left = len(self.memory.entries) + arriving - int(np.count_nonzero(closing.time < now))
            limits.within(left, limit, "open forecasts", "set expire_after or settle_after, or use a Ledger")

    def _forget_machine_code(self) -> None:
        """Once its kernel has been compiled, each of these puts the machine code in its own place."""

        def first_call(name: str) -> Any:
            def call(*args: Any) -> Any:
                kernel = getattr(self.algorithm.kernels, name)
                if compiled := direct(kernel, args):
                    setattr(self, f"_{name}", compiled)
                return kernel(*args)

            return call

        self._issue = first_call("issue")
        self._update = first_call("update")
        self._glimpse = first_call("glimpse")
        self._act = first_call("act")
