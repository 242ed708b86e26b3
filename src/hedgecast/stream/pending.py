"""Open forecasts, the protocol for whatever keeps them, and their keeper in memory."""

import heapq
import math
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.stream.algorithm import Algorithm
from hedgecast.stream.hiding import IdSet
from hedgecast.stream.settling import UNKNOWN, Closing, Outcomes, held_until, is_held

# One open forecast: when it was issued, when its outcome is known, the outcome, its record, and when it settles.
OpenRow: TypeAlias = tuple[float, float, float, Floats, float]


@dataclass(frozen=True)
class Rows:
    """Forecasts in columns.

    Attributes
    ----------
    id : array of int
    issued, known : array of float
        When each was issued, and when its outcome is known: at infinity if it has not come, and see `held_until`.
    outcome : array
        UNKNOWN where it has not come.
    record : array of float, shape (rows, width)
        What the algorithm noted when it issued each one, and needs in order to learn from it.
    settle_at : array of float
        Each one's own settling time, or NaN.
    """

    id: Ints
    issued: Floats
    known: Floats
    outcome: Outcomes
    record: Floats
    settle_at: Floats

    @classmethod
    def of_entries(cls, items: list[tuple[int, OpenRow]], algorithm: Algorithm) -> Self:
        """Pairs of an id and its entry, as columns."""
        issued, known, outcomes, records, settle_at = ([entry[field] for _, entry in items] for field in range(5))
        return cls(
            np.array([key for key, _ in items], np.int64),
            np.array(issued, np.float64),
            np.array(known, np.float64),
            np.array(outcomes, np.float64),
            np.array(records, np.float64).reshape(len(items), algorithm.record_width),
            np.array(settle_at, np.float64),
        )

    @classmethod
    def none(cls, algorithm: Algorithm) -> Self:
        """No rows."""
        return cls.of_entries([], algorithm)

    @classmethod
    def unanswered(cls, ids: Ints, issued: Floats, records: Floats, settle_at: Floats) -> Self:
        """Forecasts whose outcomes have not come."""
        outcomes = np.full(len(ids), UNKNOWN)
        return cls(ids, issued, np.full(len(ids), math.inf), outcomes, records, settle_at)

    def __len__(self) -> int:
        return len(self.id)

    def __add__(self, other: Self) -> Self:
        if not (len(self) and len(other)):
            return self if len(self) else other
        return type(self)(*map(np.concatenate, zip(self.columns(), other.columns(), strict=True)))

    def columns(self) -> list[NDArray[Any]]:
        """The attributes, in order."""
        return [self.id, self.issued, self.known, self.outcome, self.record, self.settle_at]

    def take(self, rows: NDArray[Any] | slice) -> Self:
        """Some of the rows."""
        return type(self)(*(column[rows] for column in self.columns()))


class Pending(Protocol):
    """Where open forecasts are kept. It knows none of the rules: the stream says when each one is due."""

    def take_due(self, before: float, algorithm: Algorithm) -> Rows:
        """Hand over the forecasts that are due before this time."""

    def take_held(self, before: int, most: int, algorithm: Algorithm) -> tuple[Rows, int]:
        """Hand over about `most` held forecasts before this id, in order, and an id before which none is left."""

    def keep(self, rows: Rows, due_at: Floats) -> None:
        """Keep forecasts until they are next due, to close or for a checkpoint. That may be at infinity."""

    def note_closed(self, rows: Rows, closing: Closing, places: Ints) -> None:
        """Hear that the forecasts at these `places` have closed, in this order, and how."""


class PendingInMemory:
    """Open forecasts by id in `entries`, and a heap of the times at which they are due in `queue`.

    `answered` has the ids of those that are due at once, which a single step finds sooner in a list, and `held` is a
    heap of the ids that are held. `taken_for_silent` has those that have closed so, and may yet get an outcome.
    """

    def __init__(self, notes_silence: bool = False) -> None:
        self.notes_silence = notes_silence
        self.entries: dict[int, OpenRow] = {}
        self.queue: list[tuple[float, int]] = []
        self.answered: list[int] = []
        self.held: list[int] = []
        self.taken_for_silent = IdSet()

    def take_due(self, before: float, algorithm: Algorithm) -> Rows:
        return Rows.of_entries(self.pop_due(before), algorithm)

    def take_held(self, before: int, most: int, algorithm: Algorithm) -> tuple[Rows, int]:
        items: list[tuple[int, OpenRow]] = []
        while self.held and self.held[0] < before and len(items) < most:
            key = heapq.heappop(self.held)
            items.append((key, self.entries.pop(key)))
        return Rows.of_entries(items, algorithm), min(before, self.held[0]) if self.held else before

    def hold(self, key: int, entry: OpenRow) -> None:
        """Keep one forecast whose outcome is held."""
        issued, _, outcome, record, settle_at = entry
        self.entries[key] = (issued, held_until(key), outcome, record, settle_at)
        heapq.heappush(self.held, key)

    def keep(self, rows: Rows, due_at: Floats) -> None:
        ids = rows.id.tolist()
        records = [record.copy() for record in rows.record]  # A view would keep the whole batch alive.
        entries = zip(
            rows.issued.tolist(),
            rows.known.tolist(),
            rows.outcome.tolist(),
            records,
            rows.settle_at.tolist(),
            strict=True,
        )
        self.entries.update(zip(ids, entries, strict=True))
        for time, key in zip(due_at.tolist(), ids, strict=True):
            if is_held(time):
                heapq.heappush(self.held, key)
            elif time < math.inf:
                heapq.heappush(self.queue, (time, key))

    def note_closed(self, rows: Rows, closing: Closing, places: Ints) -> None:
        is_silent = closing.expired[places] & (rows.outcome[places] == UNKNOWN)
        if self.notes_silence and is_silent.any():
            self.taken_for_silent.add(rows.id[places[is_silent]])

    def pop_due(self, before: float) -> list[tuple[int, OpenRow]]:
        """Remove and return the entries that are due before this time."""
        due = [(key, self.entries.pop(key)) for key in self.answered]
        self.answered.clear()
        while self.queue and self.queue[0][0] < before:
            _, key = heapq.heappop(self.queue)
            if key in self.entries and not is_held(self.entries[key][1]):  # If not, it has been due already.
                due.append((key, self.entries.pop(key)))
        return due

    def copy_due(self, before: float) -> "PendingInMemory":
        """Copies of the entries that close before this time, at the cost of those alone."""
        due = _Borrowed(self)
        places = [0]
        while places:
            place = places.pop()
            # Nothing below a heap's node is earlier than the node.
            if place < len(self.queue) and self.queue[place][0] < before:
                due.queue.append(self.queue[place])
                places += (2 * place + 1, 2 * place + 2)
        due.queue.sort()
        due.answered = list(self.answered)
        for key in [*due.answered, *(key for _, key in due.queue)]:
            if key in self.entries and not is_held(self.entries[key][1]):
                due.entries[key] = _copy_of(self.entries[key])
        return due


class _Borrowed(PendingInMemory):
    """Copies of another's entries. A held one is copied only when it is asked for."""

    def __init__(self, lender: PendingInMemory) -> None:
        super().__init__()
        self._lender = lender
        self._places = [(lender.held[0], 0)] if lender.held else []  # In the lender's heap, the next to copy.

    def take_held(self, before: int, most: int, algorithm: Algorithm) -> tuple[Rows, int]:
        heap = self._lender.held
        for _ in range(most):
            if not self._places or self._places[0][0] >= before:
                break
            key, place = heapq.heappop(self._places)
            self.hold(key, _copy_of(self._lender.entries[key]))
            for child in range(2 * place + 1, min(2 * place + 3, len(heap))):
                heapq.heappush(self._places, (heap[child], child))
        return super().take_held(min(before, self._places[0][0]) if self._places else before, most, algorithm)


def _copy_of(entry: OpenRow) -> OpenRow:
    issued, known, outcome, record, settle_at = entry
    return issued, known, outcome, record.copy(), settle_at
