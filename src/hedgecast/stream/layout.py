"""The fields of a record, or of a row of a state's array. Each is named once, with its range."""

import sys
from typing import TypeAlias

import numpy as np

from hedgecast.inputs.arrays import Floats

LARGEST = sys.float_info.max
HUGE = 1e100  # For a number that a kernel squares.

# An end of a range: a number, or the name of a limit that is known only later, such as "rows" or "-rows".
End: TypeAlias = float | str


class Layout:
    """Fields, one after another. A kernel does not check its indexes, so whatever is loaded is held to their ranges.

    Parameters
    ----------
    *parts : Layout
        Those whose fields come first.

    Examples
    --------
    >>> GATE = Layout()
    >>> AGREEMENT = GATE.field("-rows", "rows")
    >>> SQUARE = GATE.field(0, "rows")
    >>> SQUARE, GATE.width, GATE.range(rows=9)
    (1, 2, (array([-9.,  0.]), array([9., 9.])))
    """

    def __init__(self, *parts: "Layout") -> None:
        self.ends: list[tuple[End, End]] = [ends for part in parts for ends in part.ends]

    @property
    def width(self) -> int:
        """The number of places so far."""
        return len(self.ends)

    def field(self, low: End = -LARGEST, high: End = LARGEST, width: int = 1) -> int:
        """Add a field of this many places, and return the first."""
        self.ends += [(low, high)] * width
        return self.width - width

    def part(self, other: "Layout") -> int:
        """Add the fields of another, and return the place at which they begin."""
        self.ends += other.ends
        return self.width - other.width

    def of_vectors(self, size: int) -> "Layout":
        """The same fields, with a vector of this size in each place."""
        found = Layout()
        found.ends = [ends for ends in self.ends for _ in range(size)]
        return found

    def range(self, **limits: float) -> tuple[Floats, Floats]:
        """The least and the most that each place can hold, given the limits that its fields name."""
        named = limits | {f"-{name}": -limit for name, limit in limits.items()}
        numbers = [[named[end] if isinstance(end, str) else end for end in ends] for ends in self.ends]
        low, high = np.array(numbers, np.float64).reshape(-1, 2).T
        return low, high
