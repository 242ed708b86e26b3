"""The order of a batch's work: each forecast, after all the steps that may inform it."""

from typing import NamedTuple

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.jit import lean
from hedgecast.stream.pending import Rows
from hedgecast.stream.settling import AT_ONCE, STAGES, UNKNOWN, VOID, Closing, Outcomes

# A step's stage is that of a checkpoint, or one of these. A row is OVERDUE if it is silent when it should have settled.
OVERDUE = STAGES
CLOSE = STAGES + 1
ISSUE = -1


class Schedule(NamedTuple):
    """A batch's work, step by step. A step's time is that of the next forecast, and a closing's outcome may be VOID."""

    rows: Ints
    stages: Ints
    outcomes: Outcomes
    times: Floats


def schedule(
    rows: Rows,
    first_new: int,
    now: float,
    closing: Closing,
    times: Floats,
    order: Ints,
    placed: tuple[Ints, Ints] | None,
) -> Schedule:
    """Put the issue of the rows from `first_new` on among all else that is due before `now`.

    Parameters
    ----------
    times : array of float, shape (rows, 1 or CLOSE + 1)
        When each row passes each stage, if there are any, and last when it closes. NaN is not in this batch.
    order : array of int
        The order in which to take the rows whose steps fall between the same two forecasts.
    placed : (ids, places) or None
        Reports that came just before the new forecast at a place, and so can close no forecast sooner.
    """
    earliest = np.arange(1 - first_new, 1 + len(rows) - first_new)  # None closes before it is issued.
    if placed is not None and len(placed[0]):
        _, own, theirs = np.intersect1d(rows.id, placed[0], return_indices=True)
        by_report = (closing.time[own] == AT_ONCE) | (rows.outcome[own] == VOID)
        earliest[own] = np.maximum(earliest[own], placed[1][theirs] * by_report)
    places, stages = _in_order(rows.issued, first_new, times, order, earliest)
    steps = Schedule(places, stages, np.empty(len(places)), np.empty(len(places)))
    _fill_in(*steps, times, rows.issued, rows.known, rows.outcome, closing.outcome, float(now))
    return steps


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
    outcomes: Outcomes,
    step_times: Floats,
    times: Floats,
    issued: Floats,
    known: Floats,
    reported: Outcomes,
    learned: Outcomes,
    now: float,
) -> None:
    """Write each step's outcome and time."""
    for step in range(len(rows) - 1, -1, -1):
        row = rows[step]
        if stages[step] == ISSUE:
            now = issued[row]
        elif stages[step] == CLOSE:
            outcomes[step] = VOID if reported[row] == VOID else learned[row]
        else:
            outcomes[step] = reported[row] if known[row] <= times[row, stages[step]] else UNKNOWN
        step_times[step] = now
