"""The open forecasts, and the order in which they close.

A forecast closes when its outcome arrives, or at its deadline if there is one. Whatever closes at time t
informs the forecasts issued strictly after t. At equal times arrivals precede deadlines, then lower ids.
"""

import copy
import heapq
import math
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hedgecast.inputs.arrays import Bools, Floats, Ints
from hedgecast.inputs.options import whole
from hedgecast.jit import kernel
from hedgecast.saving import require, stored_array

UNKNOWN = -1
Entry: TypeAlias = tuple[float, float, int, Floats]  # As the fields of Rows, after the id.


@dataclass(frozen=True)
class Rows:
    """Forecasts in columns. A memo is what the kernel noted when it issued one, and needs to learn from it."""

    id: Ints
    issued: Floats
    known: Floats
    outcome: Ints
    memo: Floats

    def __len__(self) -> int:
        return len(self.id)

    def columns(self) -> list[NDArray[Any]]:
        return [self.id, self.issued, self.known, self.outcome, self.memo]

    def take(self, rows: NDArray[Any] | slice) -> Self:
        return type(self)(*(column[rows] for column in self.columns()))

    def __add__(self, other: Self) -> Self:
        if not len(self):
            return other
        return type(self)(*map(np.concatenate, zip(self.columns(), other.columns(), strict=True)))


@dataclass(frozen=True)
class Schedule:
    """A batch's work, in order: an event `i` issues row i, and `~i` learns `lesson[i]` from it.

    An event's load is the most forecasts ever left open at an issue, or the number open beside a lesson.
    """

    events: Ints
    loads: Ints
    lesson: Ints
    closed: Bools
    closes_at: Floats


class Book:
    """`entries` may hold only some of the open forecasts: a ledger keeps the rest in its file."""

    COUNTS = ("issued", "n_open", "expired", "most_open", "sum_open")

    def __init__(self, age: float | timedelta | None, settles: bool, silence: int) -> None:
        self.age = age.total_seconds() if isinstance(age, timedelta) else age
        self.settles, self.silence = settles, silence
        self.entries: dict[int, Entry] = {}
        self.queue: list[tuple[float, int]] = []
        self.issued = self.n_open = self.expired = self.most_open = self.sum_open = 0

    @property
    def resolved(self) -> int:
        return self.issued - self.n_open - (self.expired if self.silence == UNKNOWN else 0)

    def closing(self, issued: Floats, known: Floats) -> tuple[Floats, Bools]:
        """When each row closes, and whether it expires unanswered."""
        if self.age is None:
            return known, np.zeros(len(known), bool)
        late = known > issued + self.age
        deadline = np.nextafter(issued + self.age, np.inf)
        return (deadline if self.settles else np.where(late, deadline, known)), late

    def add(self, rows: Rows) -> None:
        ids = rows.id.tolist()
        memos = [memo.copy() for memo in rows.memo]  # A view would keep the whole batch alive.
        entries = zip(rows.issued.tolist(), rows.known.tolist(), rows.outcome.tolist(), memos, strict=True)
        self.entries.update(zip(ids, entries, strict=True))
        for item in zip(self.closing(rows.issued, rows.known)[0].tolist(), ids, strict=True):
            if item[0] < math.inf:
                heapq.heappush(self.queue, item)

    def pop_due(self, now: float) -> list[tuple[int, Entry]]:
        due = []
        while self.queue and self.queue[0][0] < now:
            key = heapq.heappop(self.queue)[1]
            if key in self.entries:  # If not, it was observed before its deadline.
                due.append((key, self.entries.pop(key)))
        return due

    def only_due(self, now: float) -> Self:
        """A copy that holds just the entries that close before `now`."""
        places = [0]
        due = []
        while places:  # Nothing below a heap's node is earlier than the node.
            i = places.pop()
            if i < len(self.queue) and self.queue[i][0] < now:
                due.append(self.queue[i])
                places += (2 * i + 1, 2 * i + 2)
        twin = copy.copy(self)
        twin.queue = sorted(due)
        # A kernel may use a memo as scratch space while it learns from it.
        twin.entries = {key: (*e[:3], e[3].copy()) for _, key in due if (e := self.entries.get(key))}
        return twin

    def schedule(self, rows: Rows, n_earlier: int, horizon: float) -> Schedule:
        """Order the issue of the new rows among all that closes before `horizon`, and count both as done."""
        closes_at, late = self.closing(rows.issued, rows.known)
        closed = closes_at < horizon
        order = np.argsort(closes_at, kind="stable")[: np.count_nonzero(closed)]
        lesson = np.where(late, self.silence, rows.outcome)
        work = np.empty((2, 2 * len(rows) - n_earlier), np.int64)
        size, self.n_open, self.most_open, summed = _interleave(
            rows.issued, n_earlier, closes_at, order, lesson, self.n_open, self.most_open, work
        )
        self.issued += len(rows) - n_earlier
        self.expired += int(np.count_nonzero(late & closed))
        self.sum_open += summed
        return Schedule(work[0, :size], work[1, :size], lesson, closed, closes_at)

    def dump(self, width: int) -> dict[str, Any]:
        rows = as_rows(sorted(self.entries.items()), width)
        counts = {name: getattr(self, name) for name in self.COUNTS}
        names = ("ids", "issued_at", "known_at", "outcomes", "memos")
        return counts | dict(zip(names, rows.columns(), strict=True))

    def restore(self, state: dict[str, Any], n_classes: int, low: Floats, high: Floats) -> None:
        """`low` and `high` bound each column of a memo."""
        for name in self.COUNTS:
            setattr(self, name, whole(state[name], name, 0, 2**62))
        ids = stored_array(state, "ids", (None,), 0, self.issued - 1, np.int64)
        issued = stored_array(state, "issued_at", ids.shape)
        known = stored_array(state, "known_at", ids.shape, issued, np.inf)
        outcomes = stored_array(state, "outcomes", ids.shape, UNKNOWN, n_classes - 1, np.int64)
        require(
            (np.diff(ids) > 0).all()
            and len(ids) <= self.n_open <= self.issued - self.expired
            and ((outcomes == UNKNOWN) == np.isinf(known)).all(),
            "its open forecasts contradict its counts",
        )
        self.add(Rows(ids, issued, known, outcomes, stored_array(state, "memos", (len(ids), len(low)), low, high)))


def as_rows(items: list[tuple[int, Entry]], width: int) -> Rows:
    issued, known, outcome, memos = ([entry[i] for _, entry in items] for i in range(4))
    return Rows(
        np.array([key for key, _ in items], np.int64),
        np.array(issued, np.float64),
        np.array(known, np.float64),
        np.array(outcome, np.int64),
        np.array(memos, np.float64).reshape(len(items), width),
    )


@kernel
def _interleave(
    issued: Floats, first: int, closes_at: Floats, order: Ints, lesson: Ints, n_open: int, most_open: int, work: Ints
) -> tuple[int, int, int, int]:
    size = done = summed = 0
    for row in range(first, len(issued) + 1):
        now = issued[row] if row < len(issued) else np.inf
        while done < len(order) and closes_at[order[done]] < now:
            n_open -= 1
            if lesson[order[done]] != UNKNOWN:
                work[0, size], work[1, size] = ~order[done], n_open
                size += 1
            done += 1
        if row < len(issued):
            most_open = max(most_open, n_open)
            summed += n_open
            work[0, size], work[1, size] = row, most_open
            size += 1
            n_open += 1
    return size, n_open, most_open, summed
