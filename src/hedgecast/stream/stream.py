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
from hedgecast.inputs.arrays import Floats, Ints, plain
from hedgecast.inputs.times import Moment, Unit
from hedgecast.jit import direct
from hedgecast.stream.algorithm import Algorithm, Counts, RecordMaker
from hedgecast.stream.batch import Batch
from hedgecast.stream.clock import Clock, settling_times
from hedgecast.stream.draws import shuffled
from hedgecast.stream.fairness import sums
from hedgecast.stream.fairness.watch import Watch
from hedgecast.stream.hiding import HIDDEN, SIGHT, Choices, IdSet
from hedgecast.stream.pending import OpenRow, Pending, PendingInMemory, Rows
from hedgecast.stream.schedule import schedule
from hedgecast.stream.settling import AT_ONCE, NO_TIME, UNKNOWN, VOID, Closing, Outcomes, Settling, checkpoints

if TYPE_CHECKING:
    from hedgecast.decide.decision import Decision

NEVER = math.inf
BATCH_ROWS = 1 << 14
# Wide records come in shorter batches, which stay in the processor's cache.
BATCH_NUMBERS = 1 << 20
FEW_OPEN = 100  # Below any limit on open forecasts, so that the usual round need not check it.
STEP_KERNELS = ("issue", "update", "glimpse", "act")
WATCH_KERNELS = ("note_issued", "note_closed")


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
        self.watch = Watch(algorithm, settling)
        self.memory = PendingInMemory(notes_silence=settling.silence != UNKNOWN)
        self.hidden = IdSet()  # Of the forecasts that were issued in memory. An outcome for one of them is no mistake.
        self.gaps = np.empty((0, 2), np.int64)  # In a ledger's ids: from which id on how many before it do not count.
        self._overshoot_told = 0.0
        self._has_deadline = settling.has_deadline  # A single step is too short to afford the property.
        self.caught_up_to = -math.inf  # Every step before this time has been taken.
        self._forget_machine_code()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name[1:] not in STEP_KERNELS + WATCH_KERNELS}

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
        some_are_due = self.memory.answered or (self.memory.queue and self.memory.queue[0][0] < now)
        if some_are_due or self.watch.is_due:
            source = self.twin(now)
            source.catch_up(now, source.memory if self.watch.held else None)
            if source.watch.is_due and sums.calls_for_review(source.watch.sums, float(now)):
                source.review(now)
                source.catch_up(now, source.memory)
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
        watch = self.watch
        if watch.is_on and (unit != watch.unit or key >= watch.room):
            self._make_watch_ready(key, key, unit)
        some_are_due = len(memory.answered) > 1 or (memory.queue and memory.queue[0][0] < now) or memory.held
        if some_are_due:
            self.catch_up(now)
        elif memory.answered:
            answered = memory.answered.pop()
            self._close(answered, memory.entries.pop(answered), now, NO_TIME, False)
        self.caught_up_to = now
        if watch.is_due and sums.calls_for_review(watch.sums, float(now)):
            self.review(now)
            self._let_go()
        if counts.n_open > counts.most_open:
            counts.most_open = counts.n_open

        draw = self.draws.ahead.pop() if self.draws.ahead else self.draws.refill(key)
        forecast = self._issue(algorithm.state, record, draw, counts.most_open)
        memory.entries[key] = (now, NEVER, UNKNOWN, record, own_time)
        if self._has_deadline or settle_at is not None:
            self._queue(key)
        if watch.is_on and algorithm.choice_at is None:
            self._note_issued(watch.sums, record, key, float(now), self.settling.waits or own_time == own_time, False)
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
        issued, _, _, record, settle_at = self.memory.entries[key]
        draws = self.draws.for_exploring
        draw = draws.ahead.pop() if draws.ahead else draws.refill(key)
        self._act(self.algorithm.state, record, draw, self.counts.most_open)
        choice = record[self.algorithm.choice_at]
        is_hidden = bool(choice[SIGHT] == HIDDEN)
        waits = self.settling.waits or settle_at == settle_at
        self._note_issued(self.watch.sums, record, key, float(issued), waits, is_hidden)
        if is_hidden:
            del self.memory.entries[key]
            self.hidden.flip(key)
            self.counts.n_open -= 1
            self.count_hidden(1)
        return choice

    def observe(self, key: Any, outcome: float, at: Moment | None) -> None:
        """Take an open forecast's outcome. Most algorithms learn it with all that come before the next forecast."""
        entries: dict[Any, OpenRow] = self.memory.entries
        entry = entries.get(key) if type(key) is int or isinstance(key, np.integer) else None
        if entry is None or entry[2] != UNKNOWN:
            was_issued = type(plain(key)) is int and 0 <= key < self.counts.issued
            if was_issued and plain(key) in self.hidden:
                return
            if was_issued and plain(key) in self.memory.taken_for_silent:
                self._observe_late(int(key), outcome, at)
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
            if expired and self.settling.silence == UNKNOWN:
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

    def twin(self, before: float) -> "Stream":
        """A copy that can catch up to this time, at the cost of the forecasts that are due by then.

        Learning for real has to wait for the next forecast, since more outcomes may come that go before these.
        """
        twin = copy.copy(self)
        twin.algorithm = copy.copy(self.algorithm)
        twin.algorithm.state = self.algorithm.state._make(array.copy() for array in self.algorithm.state)
        twin.counts = copy.copy(self.counts)
        twin.watch = copy.copy(self.watch)
        twin.memory = self.memory.copy_due(before)
        return twin

    def catch_up(self, now: float, pending: Pending | None = None, *, is_all: bool = True) -> None:
        """Take all the steps that are due before now: from memory, or else from wherever else they are kept.

        Unless what is handed over `is_all` that is due, it must have been foreseen, and no held outcome is let go.
        """
        if pending is not None:
            rows = pending.take_due(now, self.algorithm)
            self._batch(rows, 0, now, pending, None).run(len(rows), None, is_all)
            return
        due = self.memory.pop_due(now)
        if len(due) > 1 and not self.algorithm.learns_on_arrival:
            ids = np.array([key for key, _ in due])
            due = [due[place] for place in self._order_of(ids, np.array([entry[0] for _, entry in due], float))]
            for key, (issued, known, _, _, settle_at) in due if self.settling.silence == UNKNOWN else ():
                closes_at, expired, _ = self.settling.closing_of(issued, known, settle_at)
                if closes_at < now and not expired:
                    sums.note_answered(self.watch.sums, key)
        left = [(key, entry) for key, entry in due if not self._step_through(key, entry, now)]
        self.caught_up_to = now
        for key, entry in left:
            self.memory.entries[key] = entry
            self._queue(key)
        self._let_go()

    def foresee(self, rows: Rows, now: float) -> None:
        """Tell the watch which of these forecasts are answered before now. It does not read their records."""
        if self.watch.is_on:
            closing = self.settling.closing(rows.issued, rows.known, rows.outcome, rows.settle_at)
            is_answered = (closing.time < now) & ((closing.outcome != UNKNOWN) | (rows.outcome == VOID))
            sums.note_all_answered(self.watch.sums, rows.id[is_answered])

    def review(self, now: float) -> None:
        """Have the watch decide afresh what is fair, and tell the algorithm."""
        self.algorithm.heed(self.watch.review(now))

    def take_stock(self, now: float, pending: Pending) -> None:
        """For a twin that is to give a status: catch up, and review all that is known, whether or not that is due."""
        self.catch_up(now, pending)
        if not self.watch.is_calm(just_after := math.nextafter(now, NEVER)):
            self.review(just_after)
            self.catch_up(now, pending)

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

    def _step_through(self, key: int, entry: OpenRow, now: float) -> bool:
        """Take one forecast's steps that are due before now, and say whether that is the last of them."""
        issued, known, outcome, record, settle_at = entry
        closes_at, expired, settles = self.settling.closing_of(issued, known, settle_at)
        if not math.isnan(settles):
            *times, overdue_at = self._stage_times(issued, known, settles)
            for stage, time in enumerate(times):
                if self.caught_up_to <= time < now and not sums.is_mute(self.watch.sums, record):
                    seen = outcome if known <= time else UNKNOWN
                    self._glimpse(self.algorithm.state, record, stage, seen, self.counts.most_open)
            if self.caught_up_to <= overdue_at < now:
                sums.note_overdue(self.watch.sums, record, key)
        if closes_at >= now:
            return False
        if expired:
            self.count_expired(1)
            if self.settling.belies_silence(outcome):
                self.watch.note_late(np.array([float(known)]))
            elif outcome == UNKNOWN and self.memory.notes_silence:
                self.memory.taken_for_silent.flip(key)
        self._close(key, entry, now, settles, expired)
        return True

    def _close(self, key: int, entry: OpenRow, now: float, settles: float, expired: bool) -> None:
        """Learn from one forecast, hold it or drop it."""
        issued, known, outcome, record, _ = entry
        if expired:
            outcome = self.settling.silence
        fate = sums.DROP if outcome == UNKNOWN else sums.LEARN
        if self.watch.is_on:
            waits = settles == settles
            in_time = waits and (self._has_deadline or known <= settles)
            fate = self._note_closed(self.watch.sums, record, key, float(now - issued), waits, in_time, outcome)
        if fate == sums.HOLD:
            self.memory.hold(key, entry)
        else:
            self._finish(record, outcome, fate)

    def _finish(self, record: Floats, outcome: float, fate: int) -> None:
        self.counts.n_open -= 1
        if fate == sums.LEARN:
            self._update(self.algorithm.state, record, outcome, self.counts.n_open)
            return
        self.count_set_aside(outcome != UNKNOWN)
        if self.algorithm.kernels.drop is not None:
            self.algorithm.kernels.drop(self.algorithm.state, record)

    def _let_go(self) -> None:
        """Take the held outcomes in memory whose turn has come."""
        held = self.memory.held
        end = sums.end_of_holding(self.watch.sums) if held else 0
        while held and held[0] < end:
            key = heapq.heappop(held)
            _, _, outcome, record, _ = self.memory.entries.pop(key)
            self._finish(record, outcome, sums.let_go(self.watch.sums, key))

    def _observe_late(self, key: int, outcome: float, at: Moment | None) -> None:
        """Take the outcome of a forecast that has been taken for silent. It only tells whether the age is too short."""
        if at is not None:
            self.advance(at)
        self.memory.taken_for_silent.flip(key)
        if self.settling.belies_silence(outcome):
            self.watch.note_late(np.array([float(self.clock.now)]))

    def _queue(self, key: int) -> None:
        """`due_times`, for one forecast in memory."""
        issued, known, _, _, settle_at = self.memory.entries[key]
        due_at, _, settles = self.settling.closing_of(issued, known, settle_at)
        if not math.isnan(settles):
            times = self._stage_times(issued, known, settles)
            due_at = next((float(time) for time in times if time >= self.caught_up_to), due_at)
        if due_at < NEVER:
            heapq.heappush(self.memory.queue, (due_at, key))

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
                kernel = getattr(sums if name in WATCH_KERNELS else self.algorithm.kernels, name)
                if compiled := direct(kernel, args):
                    setattr(self, f"_{name}", compiled)
                return kernel(*args)

            return call

        self._issue = first_call("issue")
        self._update = first_call("update")
        self._glimpse = first_call("glimpse")
        self._act = first_call("act")
        self._note_issued = first_call("note_issued")
        self._note_closed = first_call("note_closed")
