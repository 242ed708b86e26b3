"""Open forecasts, the protocol for whatever keeps them, and their keeper in memory."""

import heapq
import math
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.stream.algorithm import Algorithm
from hedgecast.stream.settling import UNKNOWN, Closing, Outcomes

# One open forecast: when it was issued, when its outcome is known, the outcome, its record, and when it settles.
OpenRow: TypeAlias = tuple[float, float, float, Floats, float]


@dataclass(frozen=True)
class Rows:
    """Forecasts in columns.

    Attributes
    ----------
    id : array of int
    issued, known : array of float
        When each was issued, and when its outcome is known: at infinity, if it has not come.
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
            np.array(outcomes, algorithm.outcome_type),
            np.array(records, np.float64).reshape(len(items), algorithm.record_width),
            np.array(settle_at, np.float64),
        )

    @classmethod
    def none(cls, algorithm: Algorithm) -> Self:
        """No rows."""
        return cls.of_entries([], algorithm)

    @classmethod
    def unanswered(cls, ids: Ints, issued: Floats, records: Floats, settle_at: Floats, algorithm: Algorithm) -> Self:
        """Forecasts whose outcomes have not come."""
        outcomes = np.full(len(ids), UNKNOWN, algorithm.outcome_type)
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

    def keep(self, rows: Rows, due_at: Floats) -> None:
        """Hold forecasts until they are next due, to close or for a checkpoint. That may be at infinity."""

    def note_closed(self, rows: Rows, closing: Closing, places: Ints) -> None:
        """Hear that the forecasts at these `places` have closed, in this order, and how."""


class PendingInMemory:
    """Open forecasts by id in `entries`, and a heap of the times at which they are due in `queue`.

    `answered` has the ids of those that are due at once, which a single step finds sooner in a list.
    """

    def __init__(self) -> None:
        self.entries: dict[int, OpenRow] = {}
        self.queue: list[tuple[float, int]] = []
        self.answered: list[int] = []

    def take_due(self, before: float, algorithm: Algorithm) -> Rows:
        return Rows.of_entries(self.pop_due(before), algorithm)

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
            if time < math.inf:
                heapq.heappush(self.queue, (time, key))

    def note_closed(self, rows: Rows, closing: Closing, places: Ints) -> None:
        """Memory keeps no history."""

    def pop_due(self, before: float) -> list[tuple[int, OpenRow]]:
        """Remove and return the entries that are due before this time."""
        due = [(key, self.entries.pop(key)) for key in self.answered]
        self.answered.clear()
        while self.queue and self.queue[0][0] < before:
            _, key = heapq.heappop(self.queue)
            if key in self.entries:  # If not, it has closed already.
                due.append((key, self.entries.pop(key)))
        return due

    def copy_due(self, before: float) -> "PendingInMemory":
        """Copies of the entries that close before this time, at the cost of those alone."""
        due = PendingInMemory()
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
            if key in self.entries:
                issued, known, outcome, record, settle_at = self.entries[key]
                due.entries[key] = (issued, known, outcome, record.copy(), settle_at)
        return due
