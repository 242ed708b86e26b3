"""The one loop that replays a batch for every algorithm, and the order of its work."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.jit import kernel, specialised
from hedgecast.online.algorithm import Counts, Kernels
from hedgecast.online.settling import UNKNOWN, Closing

# Each algorithm's copy of `_drive` finds that algorithm's own kernels under these names.
issue: Any = None
update: Any = None


class Schedule(NamedTuple):
    """A batch's work, in order. The event `i` issues row i, and the event `~i` learns from it.

    An event's load is what its kernel is told: the most forecasts ever open, or the number open beside an update.
    """

    events: Ints
    loads: Ints


def schedule(issued: Floats, first_new: int, closing: Closing, order: Ints, counts: Counts) -> Schedule:
    """Interleave the issue of the rows from `first_new` on with the closing of those in `order`. Count it all."""
    events, loads = np.empty((2, len(issued) - first_new + len(order)), np.int64)
    size, counts.n_open, counts.most_open, summed = _interleave(
        issued, first_new, closing.time, closing.outcome, order, counts.n_open, counts.most_open, events, loads
    )
    counts.issued += len(issued) - first_new
    counts.sum_open += summed
    return Schedule(events[:size], loads[:size])


@functools.cache
def driver_for(kernels: Kernels) -> Callable[..., None]:
    """The loop, compiled together with an algorithm's kernels."""
    return specialised(_drive, issue=kernels.issue, update=kernels.update)


def _drive(state: Any, records: Floats, draws: Floats, outcomes: Ints, events: Ints, loads: Ints) -> None:
    for step, row in enumerate(events):
        if row >= 0:
            issue(state, records[row], draws[row], loads[step])
        else:
            update(state, records[~row], outcomes[~row], loads[step])


@kernel
def _interleave(
    issued: Floats,
    first_new: int,
    closes_at: Floats,
    outcomes: Ints,
    order: Ints,
    n_open: int,
    most_open: int,
    events: Ints,
    loads: Ints,
) -> tuple[int, int, int, int]:
    size = 0
    n_closed = 0
    sum_open = 0
    # One more turn than there are new rows closes whatever is left.
    for row in range(first_new, len(issued) + 1):
        now = issued[row] if row < len(issued) else np.inf
        while n_closed < len(order) and closes_at[order[n_closed]] < now:
            n_open -= 1
            if outcomes[order[n_closed]] != UNKNOWN:
                events[size] = ~order[n_closed]
                loads[size] = n_open
                size += 1
            n_closed += 1
        if row < len(issued):
            most_open = max(most_open, n_open)
            sum_open += n_open
            events[size] = row
            loads[size] = most_open
            size += 1
            n_open += 1
    return size, n_open, most_open, sum_open
