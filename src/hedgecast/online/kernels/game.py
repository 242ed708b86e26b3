"""A small dense solver for zero-sum games, which a general one would spend a thousand times longer setting up."""

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.jit import kernel, lean

TINY = 1e-11


@kernel
def solve(loss: Floats) -> tuple[Floats, Floats]:
    """The mix of columns whose worst row is least, and the mix of rows that holds it there.

    It is the simplex method on `max Σx, Ax ≤ 1`, with A the losses moved into [1, 2]. Should it run out of steps,
    the mix is still a distribution, so callers check its value and never trust it.
    """
    m, n = loss.shape
    least = loss.min()
    spread = max(loss.max() - least, 1e-300)
    # The tableau: a row for each constraint, and then the objective.
    table = np.empty((m + 1, n + 1))
    for i in range(m):
        for j in range(n):
            table[i, j] = 1 + (loss[i, j] - least) / spread
        table[i, n] = 1
    table[m, :n] = -1
    table[m, n] = 0
    basic = np.arange(n, n + m)
    free = np.arange(n)
    for step in range(50 * m + 200):
        # The steepest column enters, and the row that limits it soonest leaves.
        j = int(np.argmin(table[m, :n]))
        if table[m, j] > -TINY:
            break
        i = -1
        tightest = np.inf
        for offset in range(m):
            row = (offset + step) % m  # Ties go to a different row each step, which breaks cycles.
            if table[row, j] > TINY and max(table[row, n], 0) / table[row, j] < tightest:
                i = row
                tightest = max(table[row, n], 0) / table[row, j]
        if i < 0:
            break
        _pivot(table, i, j)
        basic[i], free[j] = free[j], basic[i]
    # The solution gives the mix of columns, and its dual the mix of rows.
    columns = np.zeros(n)
    rows = np.zeros(m)
    for i in range(m):
        if basic[i] < n and table[i, n] > TINY:
            columns[basic[i]] = table[i, n]
    for j in range(n):
        if free[j] >= n and table[m, j] > 0:
            rows[free[j] - n] = table[m, j]
    return _as_distribution(columns), _as_distribution(rows)


@lean
def _pivot(table: Floats, i: int, j: int) -> None:
    scale = 1 / table[i, j]
    table[i, j] = 1
    for column in range(table.shape[1]):
        table[i, column] *= scale
    for row in range(len(table)):
        if row != i:
            factor = table[row, j]
            table[row, j] = 0
            for column in range(table.shape[1]):
                table[row, column] -= factor * table[i, column]


@kernel
def _as_distribution(weights: Floats) -> Floats:
    total = weights.sum()
    return weights / total if 0 < total < np.inf else np.full(len(weights), 1 / len(weights))


@lean
def worst_row(loss: Floats, chances: Floats) -> float:
    """The largest mean loss of any row, under this mix of columns."""
    worst = -np.inf
    for row in range(len(loss)):
        mean = 0.0
        for column in range(len(chances)):
            mean += loss[row, column] * chances[column]
        worst = max(worst, mean)
    return worst


@lean
def pick(chances: Floats, draw: float) -> int:
    """The column on which a uniform draw falls, and never one without a chance."""
    last = 0
    for column in range(len(chances)):
        if chances[column] > 0:
            last = column
            draw = draw - chances[column]
            if draw < 0:
                break
    return last
