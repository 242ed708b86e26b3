"""The stream: ids, the clock, what is open, and the order in which an algorithm issues and learns.

It calls an algorithm without looking at its state, and keeps open forecasts without knowing where.
"""

import copy
import heapq
import math
from datetime import timedelta
from typing import Any

import numpy as np

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, plain
from hedgecast.inputs.times import Moment, Unit
from hedgecast.jit import direct
from hedgecast.stream.algorithm import Algorithm
from hedgecast.stream.batching import NEVER, Batching
from hedgecast.stream.clock import settling_times
from hedgecast.stream.fairness import sums
from hedgecast.stream.hiding import HIDDEN, SIGHT
from hedgecast.stream.pending import OpenRow, Pending
from hedgecast.stream.settling import (
    AT_ONCE,
    NO_CLASS,
    NO_TIME,
    UNKNOWN,
    Settling,
)

FEW_OPEN = 100  # Below any limit on open forecasts, so that the usual round need not check it.
STEP_KERNELS = ("issue", "update", "glimpse", "act")
WATCH_KERNELS = ("note_issued", "note_closed")


class Stream(Batching):
    """Runs an algorithm over time. Each method checks before it changes anything, and warns only after.

    Single steps, which are here, keep their open forecasts in `memory`.
    """

    def __init__(
        self, algorithm: Algorithm, settling: Settling, age: float | timedelta | None, seed: int | None
    ) -> None:
        super().__init__(algorithm, settling, age, seed)
        self._gives_vector = bool(algorithm.kind.shape)
        self._as_given = algorithm.kind.outcome_type
        self._unseen = NO_CLASS if algorithm.kind.is_probability else UNKNOWN  # In place of an outcome, for a kernel.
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
        self, score: Any, groups: Any, features: Any, amounts: list[float] | None, at: Moment | None
    ) -> tuple[Floats, Floats]:
        """The values that the next forecast may take, and their chances."""
        distribution = self.algorithm.kernels.distribution
        if distribution is None:
            raise InputError("this forecaster's algorithm has no distribution kernel")
        now, _ = self.clock.read(at, self.counts.issued, self.counts.n_open)
        record = self.algorithm.record_of(score, groups, features, amounts, False)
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
        amounts: list[float] | None,
        at: Moment | None,
        settle_at: Moment | None,
    ) -> tuple[int, Any, Floats]:
        """Issue one forecast, and return its id, its value and its record."""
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
        record = algorithm.record_of(score, groups, features, amounts, True)
        if algorithm.period is not None:
            algorithm.note_times(record, float(now))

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
        if self._gives_vector:
            forecast = algorithm.forecasts_in(record[None])[0].copy()
            self.warn()
        elif some_are_due:
            self.warn()
        return key, forecast, record

    def act(self, key: int) -> Floats:
        """For an algorithm that chooses its actions: make the choice for the forecast just issued, and return it."""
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
            self._update(self.algorithm.state, record, self._as_given(outcome), self.counts.n_open)
            return
        entries[key] = (issued, AT_ONCE, outcome, record, settle_at)
        self.memory.answered.append(key)

    def twin(self, before: float) -> "Stream":
        """A copy that can catch up to this time, at the cost of the forecasts that are due by then.

        Learning for real has to wait for the next forecast, since more outcomes may come that go before these.
        """
        twin = copy.copy(self)
        twin.algorithm = copy.copy(self.algorithm)
        twin.algorithm.state = self.algorithm.state._make(array.copy() for array in self.algorithm.state)
        twin.counts = copy.copy(self.counts)
        twin.clock = copy.copy(self.clock)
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

    def take_stock(self, now: float, pending: Pending) -> None:
        """For a twin that is to give a status: catch up, and review all that is known, whether or not that is due."""
        self.catch_up(now, pending)
        if not self.watch.is_calm(just_after := math.nextafter(now, NEVER)):
            self.review(just_after)
            self.catch_up(now, pending)

    def _step_through(self, key: int, entry: OpenRow, now: float) -> bool:
        """Take one forecast's steps that are due before now, and say whether that is the last of them."""
        issued, known, outcome, record, settle_at = entry
        closes_at, expired, settles = self.settling.closing_of(issued, known, settle_at)
        if not math.isnan(settles):
            *times, overdue_at = self._stage_times(issued, known, settles)
            for stage, time in enumerate(times):
                if self.caught_up_to <= time < now and not sums.is_mute(self.watch.sums, record):
                    seen = self._as_given(outcome) if known <= time else self._unseen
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
            number = NO_CLASS if outcome == UNKNOWN else int(outcome)
            fate = self._note_closed(self.watch.sums, record, key, float(now - issued), waits, in_time, number)
        if fate == sums.HOLD:
            self.memory.hold(key, entry)
        else:
            self._finish(record, outcome, fate)

    def _finish(self, record: Floats, outcome: float, fate: int) -> None:
        self.counts.n_open -= 1
        if fate == sums.LEARN:
            self._update(self.algorithm.state, record, self._as_given(outcome), self.counts.n_open)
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
