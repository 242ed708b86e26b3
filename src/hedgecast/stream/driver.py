"""The one loop that replays a batch for every algorithm, and the order of its work."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from hedgecast.inputs.arrays import Bools, Floats, Ints
from hedgecast.jit import lean, paced, pasted, specialised
from hedgecast.stream.algorithm import Algorithm, Counts, Kernels
from hedgecast.stream.pending import Rows
from hedgecast.stream.settling import AT_ONCE, STAGES, UNKNOWN, VOID, Closing, Outcomes

# A step's stage is that of a checkpoint, or one of these.
CLOSE = STAGES
ISSUE = -1

# Each algorithm's copy of `_drive` finds that algorithm's own kernels under these names.
issue: Any = None
update: Any = None
glimpse: Any = None
drop: Any = None
overrule: Any = None
act: Any = None


class Schedule(NamedTuple):
    """A batch's work, step by step.

    A step's load is what its kernel is told: the number of forecasts open beside an update, and otherwise the most
    that have ever been open.
    """

    rows: Ints
    stages: Ints
    outcomes: Outcomes
    loads: Ints


def schedule(
    rows: Rows,
    first_new: int,
    closing: Closing,
    times: Floats,
    order: Ints,
    held: tuple[Ints, Ints] | None,
    counts: Counts,
) -> Schedule:
    """Put the issue of the rows from `first_new` on among all else that is due, and count it all as done.

    Parameters
    ----------
    times : array of float, shape (rows, 1 or STAGES + 1)
        When each row passes each checkpoint, if there are any, and last when it closes. NaN is not in this batch.
    order : array of int
        The order in which to take the rows whose steps fall between the same two forecasts.
    held : (ids, places) or None
        Reports that came just before the new forecast at a place, and so can close no forecast sooner.
    """
    earliest = np.arange(1 - first_new, 1 + len(rows) - first_new)  # None closes before it is issued.
    if held is not None and len(held[0]):
        _, own, theirs = np.intersect1d(rows.id, held[0], return_indices=True)
        by_report = (closing.time[own] == AT_ONCE) | (rows.outcome[own] == VOID)
        earliest[own] = np.maximum(earliest[own], held[1][theirs] * by_report)
    places, stages = _in_order(rows.issued, first_new, times, order, earliest)
    steps = Schedule(places, stages, np.empty(len(places), rows.outcome.dtype), np.empty(len(places), np.int64))
    counts.n_open, counts.most_open, summed = _fill_in(
        *steps, times, rows.known, rows.outcome, closing.outcome, counts.n_open, counts.most_open
    )
    counts.issued += len(rows) - first_new
    counts.sum_open += summed
    return steps


def drive(algorithm: Algorithm, records: Floats, draws: Floats, given: Floats, steps: Schedule) -> None:
    """Take the steps of a schedule."""

    def args_for(some: slice) -> tuple[Any, ...]:
        return algorithm.state, records, draws, given, *(column[some] for column in steps)

    for _ in paced(driver_for(algorithm.kernels), len(steps.rows), args_for):
        pass


@functools.cache
def driver_for(kernels: Kernels) -> Callable[..., None]:
    """The loop, compiled together with an algorithm's kernels."""
    return specialised(_drive, **_callees(kernels))


@functools.cache
def hiding_driver_for(kernels: Kernels) -> Callable[..., tuple[int, int, int]]:
    """The same for an algorithm whose actions hide outcomes. No other has to compile what that takes."""
    return specialised(_drive_and_act, **_callees(kernels), act=cast(Any, kernels.act))


def _callees(kernels: Kernels) -> dict[str, Any]:
    return {
        "issue": kernels.issue,
        "update": kernels.update,
        "glimpse": kernels.glimpse or _look_away,
        "drop": kernels.drop or _let_go,
        "overrule": kernels.overrule or _overwrite,
    }


def _drive(
    state: Any, records: Floats, draws: Floats, given: Floats, rows: Ints, stages: Ints, outcomes: Ints, loads: Ints
) -> None:
    for step, row in enumerate(rows):
        if stages[step] == ISSUE:
            issue(state, records[row], draws[row], loads[step])
            # A forecast that was issued elsewhere keeps its value. The new rows are the last.
            if len(given):
                overrule(state, records[row], given[row - len(records)], loads[step])
        elif stages[step] != CLOSE:
            glimpse(state, records[row], stages[step], outcomes[step], loads[step])
        elif outcomes[step] != UNKNOWN:
            update(state, records[row], outcomes[step], loads[step])
        else:
            drop(state, records[row])


def _drive_and_act(
    state: Any,
    records: Floats,
    draws: Floats,
    given: Floats,
    rows: Ints,
    stages: Ints,
    outcomes: Ints,
    exploring_draws: Floats,
    hidden: Bools,
    n_open: int,
    most_open: int,
) -> tuple[int, int, int]:
    """`_drive`, which also marks each row that is `hidden`, and skips its later steps.

    No schedule can know which rows those are, so this counts the open ones itself, and returns what `_fill_in` does.
    """
    sum_open = 0
    for step, row in enumerate(rows):
        if hidden[row]:
            continue
        if stages[step] == ISSUE:
            most_open = max(most_open, n_open)
            sum_open += n_open
            issue(state, records[row], draws[row], most_open)
            if len(given):
                overrule(state, records[row], given[row - len(records)], most_open)
            hidden[row] = act(state, records[row], exploring_draws[row], most_open)
            n_open += not hidden[row]
        elif stages[step] != CLOSE:
            glimpse(state, records[row], stages[step], outcomes[step], most_open)
        else:
            n_open -= 1
            if outcomes[step] != UNKNOWN:
                update(state, records[row], outcomes[step], n_open)
            else:
                drop(state, records[row])
    return n_open, most_open, sum_open


@pasted
def _let_go(state: Any, record: Floats) -> None:
    """In place of `drop`, for an algorithm that has none."""


@pasted
def _overwrite(state: Any, record: Floats, given: Floats, most_open: int) -> None:
    """In place of `overrule`, for an algorithm that has none."""
    for place in range(len(given)):
        record[place] = given[place]


@pasted
def _look_away(state: Any, record: Floats, stage: int, outcome: int, most_open: int) -> None:
    """In place of `glimpse`, for an algorithm that has none."""


@lean
def _next_forecast(issued: Floats, time: float, guess: int) -> int:
    """The number of forecasts issued up to this time. It is mostly the last answer, or one more."""
    for count in range(guess, min(guess + 2, len(issued))):
        if (count == 0 or issued[count - 1] <= time) and time < issued[count]:
            return count
    low = 0
    high = len(issued)
    while low < high:  # NumPy's own search takes a second to compile.
        middle = (low + high) // 2
        if issued[middle] <= time:
            low = middle + 1
        else:
            high = middle
    return low


def _in_order(issued: Floats, first_new: int, times: Floats, order: Ints, earliest: Ints) -> tuple[Ints, Ints]:
    """A counting sort of the steps, by the first new forecast that each may inform: their rows, and their stages."""
    n_new = len(issued) - first_new
    next_forecasts = np.empty(times.shape, np.int64)
    sizes = np.zeros(n_new + 1, np.int64)
    _count_steps(issued[first_new:], times, order, earliest, next_forecasts, sizes)

    # Each forecast follows the steps that inform it.
    ends = np.cumsum(sizes + 1) - 1
    rows = np.empty(ends[-1], np.int64)
    rows[ends[:-1]] = np.arange(first_new, len(issued))
    stages = np.full(len(rows), ISSUE, np.int64)
    _place_steps(times, order, next_forecasts, ends - sizes, rows, stages)
    return rows, stages


@lean
def _count_steps(issued: Floats, times: Floats, order: Ints, earliest: Ints, next_forecasts: Ints, sizes: Ints) -> None:
    """Write the first forecast that each step may inform, and how many steps come just before each forecast."""
    guess = 0
    for row in order:
        for column in range(times.shape[1]):
            if not np.isnan(times[row, column]):
                guess = _next_forecast(issued, times[row, column], guess)
                next_forecasts[row, column] = max(guess, earliest[row]) if column == times.shape[1] - 1 else guess
                sizes[next_forecasts[row, column]] += 1


@lean
def _place_steps(times: Floats, order: Ints, next_forecasts: Ints, places: Ints, rows: Ints, stages: Ints) -> None:
    """Write each step's row and stage, given the `places` at which the steps before each forecast begin."""
    for row in order:
        for column in range(times.shape[1]):
            if not np.isnan(times[row, column]):
                step = places[next_forecasts[row, column]]
                places[next_forecasts[row, column]] += 1
                rows[step] = row
                stages[step] = CLOSE if column == times.shape[1] - 1 else column


@lean
def _fill_in(
    rows: Ints,
    stages: Ints,
    outcomes: Ints,
    loads: Ints,
    times: Floats,
    known: Floats,
    reported: Ints,
    learned: Ints,
    n_open: int,
    most_open: int,
) -> tuple[int, int, int]:
    """Write each step's outcome and load. Return the forecasts then open, the most ever, and their sum at issue."""
    sum_open = 0
    for step, row in enumerate(rows):
        if stages[step] == ISSUE:
            most_open = max(most_open, n_open)
            sum_open += n_open
            n_open += 1
            loads[step] = most_open
        elif stages[step] == CLOSE:
            n_open -= 1
            outcomes[step] = learned[row]
            loads[step] = n_open
        else:
            outcomes[step] = reported[row] if known[row] <= times[row, stages[step]] else UNKNOWN
            loads[step] = most_open
    return n_open, most_open, sum_open
