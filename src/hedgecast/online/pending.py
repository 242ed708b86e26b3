"""Open forecasts, the protocol for whatever keeps them, and the store that keeps them in memory."""

import heapq
import math
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.online.settling import Closing

# One open forecast: when it was issued, when its outcome is known, the outcome, and its record.
Entry: TypeAlias = tuple[float, float, int, Floats]


@dataclass(frozen=True)
class Rows:
    """Forecasts in columns.

    Attributes
    ----------
    id : array of int
    issued, known : array of float
        When each was issued, and when its outcome is known: at infinity, if it has not come.
    outcome : array of int
        UNKNOWN where it has not come.
    record : array of float, shape (rows, width)
        What the algorithm noted when it issued each one, and needs in order to learn from it.
    """

    id: Ints
    issued: Floats
    known: Floats
    outcome: Ints
    record: Floats

    @classmethod
    def of_entries(cls, items: list[tuple[int, Entry]], width: int) -> Self:
        """Pairs of an id and its entry, as columns."""
        issued, known, outcomes, records = ([entry[field] for _, entry in items] for field in range(4))
        return cls(
            np.array([key for key, _ in items], np.int64),
            np.array(issued, np.float64),
            np.array(known, np.float64),
            np.array(outcomes, np.int64),
            np.array(records, np.float64).reshape(len(items), width),
        )

    def __len__(self) -> int:
        return len(self.id)

    def __add__(self, other: Self) -> Self:
        if not (len(self) and len(other)):
            return self if len(self) else other
        return type(self)(*map(np.concatenate, zip(self.columns(), other.columns(), strict=True)))

    def columns(self) -> list[NDArray[Any]]:
        """The attributes, in order."""
        return [self.id, self.issued, self.known, self.outcome, self.record]

    def take(self, rows: NDArray[Any] | slice) -> Self:
        """Some of the rows."""
        return type(self)(*(column[rows] for column in self.columns()))


class Store(Protocol):
    """Where open forecasts are kept. It knows none of the rules: the stream says when each one closes."""

    def take_due(self, before: float, width: int) -> Rows:
        """Hand over the forecasts that close before this time, whose records have this width."""

    def keep(self, rows: Rows, closes_at: Floats) -> None:
        """Hold new forecasts until they close, which may be at infinity."""

    def note_closed(self, rows: Rows, closing: Closing, places: Ints) -> None:
        """Hear that the forecasts at these `places` have closed, in this order, and how."""


class MemoryStore:
    """Open forecasts by id in `entries`, and a heap of the times at which they close in `queue`."""

    def __init__(self) -> None:
        self.entries: dict[int, Entry] = {}
        self.queue: list[tuple[float, int]] = []

    def take_due(self, before: float, width: int) -> Rows:
        return Rows.of_entries(self.pop_due(before), width)

    def keep(self, rows: Rows, closes_at: Floats) -> None:
        ids = rows.id.tolist()
        records = [record.copy() for record in rows.record]  # A view would keep the whole batch alive.
        entries = zip(rows.issued.tolist(), rows.known.tolist(), rows.outcome.tolist(), records, strict=True)
        self.entries.update(zip(ids, entries, strict=True))
        for time, key in zip(closes_at.tolist(), ids, strict=True):
            if time < math.inf:
                heapq.heappush(self.queue, (time, key))

    def note_closed(self, rows: Rows, closing: Closing, places: Ints) -> None:
        """Memory keeps no history."""

    def pop_due(self, before: float) -> list[tuple[int, Entry]]:
        """Remove and return the entries that close before this time, in that order."""
        due = []
        while self.queue and self.queue[0][0] < before:
            _, key = heapq.heappop(self.queue)
            if key in self.entries:  # If not, it was observed before its deadline.
                due.append((key, self.entries.pop(key)))
        return due

    def copy_due(self, before: float) -> "MemoryStore":
        """A store of copies of the entries that close before this time, at the cost of those alone."""
        due = MemoryStore()
        places = [0]
        while places:
            place = places.pop()
            # Nothing below a heap's node is earlier than the node.
            if place < len(self.queue) and self.queue[place][0] < before:
                due.queue.append(self.queue[place])
                places += (2 * place + 1, 2 * place + 2)
        due.queue.sort()
        for _, key in due.queue:
            if key in self.entries:
                *fields, record = self.entries[key]
                due.entries[key] = (fields[0], fields[1], int(fields[2]), record.copy())
        return due
