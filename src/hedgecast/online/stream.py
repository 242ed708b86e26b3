"""The stream: ids, the clock, what is open, and the order in which an algorithm issues and learns.

It calls an algorithm without looking at its state, and a store without knowing where that keeps things.
"""

import copy
import heapq
import math
import warnings
from datetime import timedelta
from typing import Any

import numpy as np

from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import Floats, Ints, plain
from hedgecast.inputs.options import whole
from hedgecast.inputs.times import Moment, Unit
from hedgecast.jit import direct
from hedgecast.online import driver
from hedgecast.online.algorithm import Algorithm, Counts, RecordMaker
from hedgecast.online.clock import Clock
from hedgecast.online.draws import Draws
from hedgecast.online.lags import Lags
from hedgecast.online.pending import Entry, MemoryStore, Rows, Store
from hedgecast.online.settling import UNKNOWN, Closing, Settling
from hedgecast.saving import require, stored_array

NEVER = math.inf
BATCH_ROWS = 1 << 14
FEW_OPEN = 100  # Below any limit on open forecasts, so that the usual round need not check it.
SAVED_COUNTS = ("issued", "n_open", "expired", "most_open", "sum_open")
SAVED_COLUMNS = ("ids", "issued_at", "known_at", "outcomes", "memos")


class Stream:
    """Runs an algorithm over time. Each method checks before it changes anything, and warns only after.

    Single steps keep their open forecasts in `memory`. Batches keep them in whichever store they are given.
    """

    def __init__(
        self, algorithm: Algorithm, settling: Settling, age: float | timedelta | None, seed: int | None
    ) -> None:
        self.algorithm = algorithm
        self.settling = settling
        self.clock = Clock(age)
        self.draws = Draws(seed)
        self.counts = Counts()
        self.lags = Lags()
        self.memory = MemoryStore()
        self._overshoot_told = 0.0
        self._has_deadline = settling.has_deadline  # A single step is too short to afford the property.
        # The kernels' machine code, found on the first step.
        self._issue: Any = None
        self._update: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_issue": None, "_update": None}

    def distribution(self, score: Any, groups: Any, at: Moment | None) -> tuple[Floats, Floats]:
        """The values that the next forecast may take, and their chances."""
        now, _ = self.clock.read(at, self.counts.issued, self.counts.n_open)
        record = self.algorithm.start_record(score, groups, False)
        queue = self.memory.queue
        source = self._after_closing(now) if queue and queue[0][0] < now else self
        most_open = max(self.counts.most_open, source.counts.n_open)
        values, chances = self.algorithm.kernels.distribution(source.algorithm.state, record, most_open)
        return values[chances > 0], chances[chances > 0]

    def issue(self, score: Any, groups: Any, at: Moment | None) -> tuple[int, Any]:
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
        if counts.n_open > FEW_OPEN:
            self._check_room(1, now)
        record = algorithm.start_record(score, groups, True)

        # Learn all that closed before now.
        clock.now = now
        clock.unit = unit
        some_are_due = memory.queue and memory.queue[0][0] < now
        if some_are_due:
            self.close_due(now)
        if counts.n_open > counts.most_open:
            counts.most_open = counts.n_open

        if self._issue is None:
            self._issue = direct(algorithm.kernels.issue, (algorithm.state, record, 0.0, 0))
        draw = self.draws.ahead.pop() if self.draws.ahead else self.draws.refill(key)
        forecast = self._issue(algorithm.state, record, draw, counts.most_open)
        memory.entries[key] = (now, NEVER, UNKNOWN, record)
        if self._has_deadline:
            heapq.heappush(memory.queue, (self.settling.deadline(now), key))
        counts.sum_open += counts.n_open
        counts.n_open += 1
        counts.issued += 1
        if algorithm.gives_vector:
            forecast = record[: algorithm.n_classes].copy()
            self.warn()
        elif some_are_due:
            self.warn()
        return key, forecast

    def observe(self, key: Any, outcome: int, at: Moment | None) -> None:
        """Take the outcome of one open forecast."""
        entries: dict[Any, Entry] = self.memory.entries
        entry = entries.get(key) if type(key) is int or isinstance(key, np.integer) else None
        if entry is None or entry[2] != UNKNOWN:
            was_issued = type(plain(key)) is int and 0 <= key < self.counts.issued
            raise InputError(
                f"id {key!r} " + ("has its outcome already, or has expired" if was_issued else "is unknown")
            )
        issued, _, _, record = entry
        if at is not None:
            now, unit = self.clock.read(at, self.counts.issued, self.counts.n_open)
            if self.settling.is_late(issued, now):
                raise InputError(f"id {key!r} expired before this outcome came")
            self._move_to(now, unit)
        if self.settling.waits:
            entries[key] = (issued, self.clock.now, outcome, record)
            return
        del entries[key]
        self._learn(record, outcome, self.clock.now - issued)
        if self.lags.is_worth_checking:
            self.warn()

    def advance(self, to: Moment) -> None:
        """Let time pass, and learn all that closes before then."""
        self._move_to(*self.clock.read(to, self.counts.issued, self.counts.n_open))
        self.warn()

    def replay(self, issued: Floats, known: Floats, outcomes: Ints, unit: Unit, start_records: RecordMaker) -> Floats:
        """Run a log of any length over the store in memory, and return its forecasts."""
        algorithm = self.algorithm
        size = len(issued)
        forecasts = np.empty((size, algorithm.n_classes) if algorithm.gives_vector else size)
        most_rows = max(limits.STATE_NUMBERS // 8 // algorithm.record_width, 1)
        start = 0
        while start < size:
            # Rows that stay open across a cut cost far more than the rest, so long delays get long batches.
            stop = min(start + min(max(BATCH_ROWS, 256 * len(self.memory.entries)), most_rows), size)
            part = slice(start, stop)
            ids = np.arange(stop - start) + self.counts.issued
            forecasts[part] = self.play(
                Rows(ids, issued[part], known[part], outcomes[part], start_records(part)), unit, self.memory
            )
            start = stop
        self.warn()
        return forecasts

    def check_room_for(self, issued: Floats, known: Floats, outcomes: Ints, unit: Unit) -> None:
        """Refuse a log that would leave too many forecasts open in memory."""
        horizon = _horizon_after(issued[-1], unit)
        closes_at = self.settling.closing(issued, known, outcomes).time
        self._check_room(int(np.count_nonzero(closes_at >= horizon)), horizon)

    def play(self, new: Rows, unit: Unit, store: Store) -> Floats:
        """Issue a batch of new forecasts, among the closing of all that falls due meanwhile. Return the forecasts."""
        horizon = _horizon_after(new.issued[-1], unit)
        rows = store.take_due(horizon, self.algorithm.record_width) + new
        self.clock.now = float(new.issued[-1])
        self.clock.unit = unit
        closing = self._run(rows, len(rows) - len(new), horizon, store)
        left = np.flatnonzero(closing.time >= horizon)
        store.keep(rows.take(left), closing.time[left])
        return self.algorithm.forecasts_in(rows.record[-len(new) :])

    def close(self, answered: Rows, store: Store) -> None:
        """Take open forecasts whose outcomes have just come, and close those and all others that are due by now."""
        if self.settling.waits:
            answered = answered.take(slice(0))
        due = store.take_due(self.clock.now, self.algorithm.record_width)
        rows = answered + due.take(~np.isin(due.id, answered.id))
        self._run(rows, len(rows), math.inf, store)

    def warn(self) -> None:
        """Give any warning that is due. The state is whole by now, so it does no harm if one is raised as an error."""
        self.lags.check(self.clock.unit)
        if self.algorithm.overshoot() > self._overshoot_told:
            self._overshoot_told = 10 * self.algorithm.overshoot()
            warnings.warn("a round's game was not solved in full, so status() now promises a wider bound", stacklevel=1)

    def dump(self) -> dict[str, Any]:
        """The stream's own state, as plain values and arrays."""
        rows = Rows.of_entries(sorted(self.memory.entries.items()), self.algorithm.record_width)
        counts = {name: getattr(self.counts, name) for name in SAVED_COUNTS}
        return {
            "entropy": str(self.draws.entropy),
            "clock": self.clock.dump(),
            "book": counts | dict(zip(SAVED_COLUMNS, rows.columns(), strict=True)),
            "lags": self.lags.table(self.algorithm.n_classes),
            "warned": self.lags.warned,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        """Take back what `dump` gave, and have the algorithm take back its own part."""
        counts = self.counts
        for name in SAVED_COUNTS:
            setattr(counts, name, whole(saved["book"][name], name, 0, 2**62))
        counts.dropped = counts.expired if self.settling.silence == UNKNOWN else 0
        self.algorithm.restore(saved, counts)
        self.draws = Draws(whole(int(saved["entropy"]), "entropy"))
        self.clock.restore(saved["clock"])
        require(self.clock.unit != "rows" or self.clock.now < counts.issued, "its clock is ahead")
        self.lags = Lags(stored_array(saved, "lags", (self.algorithm.n_classes, 3), 0), bool(saved["warned"]))
        rows = self._open_rows_in(saved["book"])
        self.memory.keep(rows, self.settling.closing(rows.issued, rows.known, rows.outcome).time)

    def _open_rows_in(self, saved: dict[str, Any]) -> Rows:
        counts = self.counts
        ids = stored_array(saved, "ids", (None,), 0, counts.issued - 1, np.int64)
        issued = stored_array(saved, "issued_at", ids.shape)
        known = stored_array(saved, "known_at", ids.shape, issued, np.inf)
        outcomes = stored_array(saved, "outcomes", ids.shape, UNKNOWN, self.algorithm.n_classes - 1, np.int64)
        require(
            (np.diff(ids) > 0).all()
            and len(ids) <= counts.n_open <= counts.issued - counts.expired
            and ((outcomes == UNKNOWN) == np.isinf(known)).all(),
            "its open forecasts contradict its counts",
        )
        shape = len(ids), self.algorithm.record_width
        return Rows(ids, issued, known, outcomes, stored_array(saved, "memos", shape, *self.algorithm.record_range()))

    def _run(self, rows: Rows, first_new: int, horizon: float, store: Store) -> Closing:
        """Issue the rows from `first_new` on, and close all the rows that close before `horizon`."""
        closing = self.settling.closing(rows.issued, rows.known, rows.outcome)
        order = np.argsort(closing.time, kind="stable")[: np.count_nonzero(closing.time < horizon)]
        draws = np.concatenate((np.zeros(first_new), self.draws.many(self.counts.issued, len(rows) - first_new)))
        work = driver.schedule(rows.issued, first_new, closing, order, self.counts)
        driver.driver_for(self.algorithm.kernels)(self.algorithm.state, rows.record, draws, closing.outcome, *work)
        if self.settling.has_deadline:
            self._count_expired(int(np.count_nonzero(closing.expired[order])))
        if not self.settling.waits:
            learned = order[closing.outcome[order] != UNKNOWN] if self.settling.has_deadline else order
            self.lags.add_many(closing.outcome[learned], closing.time[learned] - rows.issued[learned])
        store.note_closed(rows, closing, order)
        return closing

    def _move_to(self, now: float, unit: Unit) -> None:
        self.clock.now = now
        self.clock.unit = unit
        self.close_due(now)

    def close_due(self, now: float) -> None:
        """Close, one at a time, the forecasts in memory that close before now."""
        for _, (issued, known, outcome, record) in self.memory.pop_due(now):
            if self.settling.is_late(issued, known):
                self._count_expired(1)
                self._learn(record, self.settling.silence, self.settling.age)
            else:
                self._learn(record, outcome, known - issued)

    def _learn(self, record: Floats, outcome: int, lag: float) -> None:
        """Close one forecast."""
        self.counts.n_open -= 1
        if outcome == UNKNOWN:
            return
        if self._update is None:
            self._update = direct(self.algorithm.kernels.update, (self.algorithm.state, record, 0, 0))
        self._update(self.algorithm.state, record, outcome, self.counts.n_open)
        if self.settling.waits:
            return
        if lag:
            self.lags.add(outcome, lag)
        else:  # The usual round, which only counts.
            self.lags.sums[outcome][0] += 1

    def _count_expired(self, count: int) -> None:
        self.counts.expired += count
        if self.settling.silence == UNKNOWN:
            self.counts.dropped += count

    def _after_closing(self, now: float) -> "Stream":
        """A throw-away twin that has learned what is due before `now`, at the cost of those rows alone."""
        twin = copy.copy(self)
        twin.algorithm = copy.copy(self.algorithm)
        twin.algorithm.state = copy.deepcopy(self.algorithm.state)
        twin.counts = copy.copy(self.counts)
        twin.lags = Lags()
        twin.memory = self.memory.copy_due(now)
        twin.close_due(now)
        return twin

    def _check_room(self, arriving: int, now: float) -> None:
        limit = min(limits.OPEN_FORECASTS, limits.STATE_NUMBERS // self.algorithm.record_width)
        if len(self.memory.entries) + arriving > limit:
            left = len(self.memory.entries) + arriving - len(self.memory.copy_due(now).entries)
            limits.within(left, limit, "open forecasts", "set expire_after or settle_after, or use a Ledger")


def _horizon_after(last: float, unit: Unit) -> float:
    """What closes before this time is learned by the end of a batch.

    More forecasts may yet share the last time of day, but none can share the last row number.
    """
    return math.nextafter(last, math.inf) if unit == "rows" else float(last)
