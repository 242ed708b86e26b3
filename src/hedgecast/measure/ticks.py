"""Ticks: the shortest stretches of time that are told apart. Equal times always share one.

A tick of dates lasts a day times a power of two, and a tick of plain numbers is a power of two. So ticks nest, and
sums over them can be made coarser as more rows come. The power is called the level.
"""

import bisect

import numpy as np

from hedgecast.inputs import limits
from hedgecast.inputs.arrays import Floats, Ints

DAY = 86_400.0
FINEST = -40
COARSEST = 1024
MOST_TICKS = 512
RUNS_OF_ROWS = 256  # The most ticks, where there are no times and they are runs of rows.
SPANS_OF_HOURS = 8
WHOLE_DAYS = 10  # From this many days on, a day is never split: it is the commonest span of a shared shock.


def ticks_at(positions: Floats, level: int) -> Floats:
    """The number of each position's tick. Positions are in days, or in the user's own numbers."""
    return np.floor(np.ldexp(positions, -level))


def spans_of_hours(days: Floats) -> Ints:
    """For times in days since 1970, the part of the day that each falls in."""
    return np.minimum(((days % 1) * SPANS_OF_HOURS + 1e-6).astype(np.int64), SPANS_OF_HOURS - 1)


def level_for(positions: Floats, most: int, *, least: int = FINEST, days: bool = False) -> int:
    """The finest level, from `least` on, at which the positions fall into at most `most` ticks.

    Parameters
    ----------
    positions : array of float
        Sorted ascending.
    days : bool
        Whether positions are in days, and every day of a long log must be its own tick, however many they are.
    """

    def count(level: int) -> int:
        return int(np.count_nonzero(np.diff(ticks_at(positions, level)))) + 1

    if days and count(0) >= WHOLE_DAYS:
        limits.within(count(0), limits.DAYS, "different days", "check the dates, or give the times as plain numbers")
        return 0
    # No level finer than a float's own precision tells more apart, and one might overflow.
    least = max(least, int(np.frexp(np.abs(positions[[0, -1]]).max())[1]) - 60)
    return least + bisect.bisect_left(range(least, COARSEST), True, key=lambda level: count(level) <= most)


def ascending_distinct(values: Floats) -> Floats:
    """The distinct values, ascending. Times often come in order, and then need no sort."""
    steps = np.diff(values, prepend=-np.inf)
    return values[steps > 0] if (steps >= 0).all() else np.unique(values)
