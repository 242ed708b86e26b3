"""The fixed bins of a `Summary`, which are the same on every machine, and the kernels that fill them."""

import itertools
from functools import cache

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.sample import Sample
from hedgecast.jit import lean
from hedgecast.measure.tally import Tally

# A grid is its number of equal bins, and of bins to each power of ten below 0.01 and above 0.99.
# Each count of equal bins is a multiple of the audit's 15.
Grid = tuple[int, int]
MAIN = (3000, 45)
EACH_CLASS = (300, 9)
EACH_GROUP = (60, 3)
MAIN_BY_UNIT = (150, 9)
PART_BY_UNIT = (15, 3)

# The sums in each bin. TOTAL is that of the weighted forecasts, and the rest are a tally's.
TOTAL, WEIGHT, POSITIVE, SQUARE, POSITIVE_SQUARE = range(5)


def edges_of(grid: Grid) -> Floats:
    """Where each bin begins."""
    return _edges_and_marks(*grid)[0]


def blank(count: int, grid: Grid) -> Floats:
    """Empty sums for `count` questions."""
    return np.zeros((count, len(edges_of(grid)), 5))


def add_rows(view: Sample, questions: Ints | None, grid: Grid, sums: Floats) -> None:
    """Add yes-or-no rows to the sums of their questions, or all to the first."""
    _add_rows(view.p, view.y, view.weights, view.counts, questions, *_edges_and_marks(*grid), sums)


def add_runs(view: Sample, starts: Ints, sums: Floats) -> Floats:
    """Add rows to the MAIN sums of one question. Return those of each run of them in a `UnitTable`'s layout.

    This takes one pass where a sketch would take a second, and a slower one. In place of a cell's rows, which
    nothing asks of runs, it says whether there are any.
    """
    edges, marks = _edges_and_marks(*MAIN)
    columns = np.searchsorted(edges, edges_of(MAIN_BY_UNIT))
    table = np.empty((len(starts), len(columns), 4))
    for run, (start, stop) in enumerate(itertools.pairwise([*starts.tolist(), len(view)])):
        own = np.zeros_like(sums)
        weights = None if view.weights is None else view.weights[start:stop]
        _add_rows(view.p[start:stop], view.y[start:stop], weights, None, None, edges, marks, own)
        sums += own
        total, weight, positive = np.add.reduceat(own[0], columns).T[:3]
        table[run] = np.column_stack((weight > 0, weight, total, positive - total))
    return table


def tally_of(bins: Floats, grid: Grid) -> Tally:
    """One question's bins that hold any rows."""
    used = bins[:, WEIGHT] > 0
    edges = edges_of(grid)
    total, weight, *others = bins[used].T
    # Rounding must not carry a mean out of its bin: the audit's edges are among these.
    highest = np.append(np.nextafter(edges[1:], 0), 1)
    return Tally(np.clip(total / weight, edges[used], highest[used]), weight, *others)


@cache
def _edges_and_marks(equal: int, per_decade: int) -> tuple[Floats, Ints]:
    """Lower edges, and the last of them at or below each multiple of 1/equal."""
    # Quotients of whole numbers are the same floats on every machine, so summaries from anywhere add up.
    tail = (np.arange(10, 100, 90 // per_decade) / np.array([[10**power] for power in range(4, 10)])).ravel()
    marks = np.arange(equal + 2) / equal
    edges = np.unique(np.concatenate((marks[:-2], tail, 1 - tail)))
    return edges, np.searchsorted(edges, marks, side="right") - 1


@lean
def plain_losses(p: Floats, y: Ints) -> tuple[float, float]:
    """The sums of both scores for the commonest huge file, with one logarithm for hundreds of rows."""
    errors = 0.0
    losses = 0.0
    likelihood = 1.0
    for row in range(len(p)):
        errors += (p[row] - y[row]) ** 2
        given = abs(p[row] + (y[row] - 1))
        if likelihood * given < 1e-290:
            losses = losses - np.log(likelihood)
            likelihood = 1.0
        likelihood *= given
    return errors, losses - np.log(likelihood)


@lean
def _add_rows(
    p: Floats,
    y: Ints,
    weights: Floats | None,
    counts: Floats | None,
    places: Ints | None,
    edges: Floats,
    marks: Ints,
    sums: Floats,
) -> None:
    equal = len(marks) - 2
    for row in range(len(p)):
        score = p[row]
        mark = np.uint32(score * equal)  # Unsigned indexes are faster.
        low = marks[mark]
        high = marks[mark + 1]
        if score < edges[np.uint32(low)]:  # The product rounded up across an edge.
            low = high = low - 1
        while low < high:
            middle = (low + high + 1) >> 1
            if edges[middle] <= score:
                low = middle
            else:
                high = middle - 1
        w = 1.0 if weights is None else weights[row]
        cell = sums[0 if places is None else places[row], np.uint32(low)]
        cell[TOTAL] += w * score
        cell[WEIGHT] += w
        cell[POSITIVE] += w * y[row]
        square = w * (w if counts is None else w / counts[row])
        cell[SQUARE] += square
        cell[POSITIVE_SQUARE] += square * y[row]
