"""What became of rows whose action may hide their outcome (selective labels), as a record holds it."""

from typing import Any, NamedTuple, Self, cast

import numpy as np

from hedgecast.inputs.arrays import Bools, Floats, Ints
from hedgecast.stream.layout import Layout

UNDECIDED, SHOWN, EXPLORED, HIDDEN = range(4)  # What may have become of a row's outcome.

CHOICE = Layout()  # A part of a record. It starts as zeros, and a hidden row is never kept open.
SIGHT = CHOICE.field(UNDECIDED, EXPLORED)
PROPENSITY = CHOICE.field(0, 1)
TAKEN = CHOICE.field(-1, "last_choice")
CHOICE_WIDTH = CHOICE.width
LIMITED_CHOICE = Layout(CHOICE)  # Under a capacity.
RAW_TAKEN = LIMITED_CHOICE.field(-1, "last_choice")


class Choices(NamedTuple):
    """The choices of some rows.

    Attributes
    ----------
    action : array of int
        The number of the action to take.
    propensity : array of float
        The chance that the outcome had of being seen.
    explored : array of bool
        Whether the best action would have hidden the outcome, and one that shows it was drawn instead.
    hidden : array of bool
        Whether the action hides the outcome.
    raw_action : array of int
        Under a capacity: the raw score's within the same limit. Otherwise -1.
    """

    action: Ints
    propensity: Floats
    explored: Bools
    hidden: Bools
    raw_action: Ints

    @classmethod
    def of_cells(cls, cells: Floats) -> Self:
        """From the part of some records that holds them."""
        sight = cells[:, SIGHT]
        raw = cells[:, RAW_TAKEN].astype(np.int64) if cells.shape[1] > RAW_TAKEN else np.full(len(cells), -1)
        taken = cells[:, TAKEN].astype(np.int64)
        return cls(taken, cells[:, PROPENSITY].copy(), sight == EXPLORED, sight == HIDDEN, raw)

    def write(self, cells: Floats) -> None:
        """The reverse of `of_cells`."""
        sight = np.select([self.hidden, self.explored], [HIDDEN, EXPLORED], SHOWN)
        cells[:] = np.column_stack((sight, self.propensity, self.action, self.raw_action))[:, : cells.shape[1]]

    def take(self, rows: Bools) -> Self:
        """Some of the rows."""
        return type(self)(*(column[rows] for column in cast(Any, self)))

    @property
    def unexplorable(self) -> Bools:
        """Whether each outcome had no chance of being seen, so that no other row can speak for it."""
        return np.asarray(self.propensity == 0)


class IdSet:
    """A set of ids, at one bit for each id up to the highest."""

    def __init__(self, words: Ints | None = None) -> None:
        self.words = np.zeros(0, np.int64) if words is None else words

    def add(self, ids: Ints) -> None:
        """Put some in."""
        self._make_room(int(ids.max(initial=-1)))
        np.bitwise_or.at(self.words, ids // 64, np.left_shift(1, ids % 64))

    def flip(self, key: int) -> None:
        """Put one in or, if it is there, take it out."""
        self._make_room(key)
        self.words[key // 64] ^= np.int64(1) << key % 64

    def _make_room(self, key: int) -> None:
        needed = key // 64 + 1
        if needed > len(self.words):
            self.words = np.pad(self.words, (0, max(needed - len(self.words), len(self.words) // 4)))

    def __contains__(self, key: int) -> bool:
        return 0 <= key < 64 * len(self.words) and bool(self.words[key // 64] >> key % 64 & 1)
