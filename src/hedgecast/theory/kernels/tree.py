"""TreeCal: each level forecasts the mean outcome of the finished blocks under its current parent.

A record is the forecast, and then its round and its level.
"""

from typing import NamedTuple

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.jit import kernel, lean

ROUNDS, CLOSED_ERROR, SMOOTHING = range(3)
ROUND = -2
LEVEL = -1


class State(NamedTuple):
    """Where each level of the tree stands."""

    seen: Floats  # [level, class]: the outcomes known under the current parent.
    held: Floats  # [level, class]: the current block's forecast.
    bias: Floats  # [level, class]: Σ(y − f) over the current block's drawn rounds.
    scalars: Floats
    sizes: Ints  # Level l has blocks of sizes[l + 1] rounds, in parents of sizes[l].


@lean
def _forecast(state: State, level: int, out: Floats) -> None:
    """The level's forecast for the next round."""
    seen = state.seen
    held = state.held
    scalars = state.scalars
    sizes = state.sizes
    t = int(scalars[ROUNDS])
    n_classes = seen.shape[1]
    total = 0.0
    if t % sizes[level + 1] == 0 and t % sizes[level]:
        for k in range(n_classes):
            total += seen[level, k]
    prior = scalars[SMOOTHING] * sizes[level + 1]  # Peng's smoothing is one more block, of uniform outcomes.
    for k in range(n_classes):
        if t % sizes[level + 1]:
            out[k] = held[level, k]
        else:
            out[k] = (seen[level, k] + prior / n_classes) / (total + prior) if total else 1 / n_classes


@kernel
def distribution(state: State, record: Floats, most_open: int) -> tuple[Floats, Floats]:
    values = np.empty_like(state.held)
    for level in range(len(values)):
        _forecast(state, level, values[level])
    return values, np.full(len(values), 1 / len(values))


@lean
def issue(state: State, record: Floats, draw: float, most_open: int) -> float:
    seen = state.seen
    held = state.held
    bias = state.bias
    scalars = state.scalars
    sizes = state.sizes
    t = int(scalars[ROUNDS])
    (depth, n_classes) = seen.shape
    # Where a block begins, fix its forecast, and add the last block's bias to the error.
    for level in range(depth):
        if t % sizes[level + 1] == 0:
            _forecast(state, level, held[level])
            restarts = t % sizes[level] == 0
            for k in range(n_classes):
                scalars[CLOSED_ERROR] += abs(bias[level, k])
                bias[level, k] = 0
                seen[level, k] = 0 if restarts else seen[level, k]
    # One level is drawn to make the forecast.
    level = min(int(draw * depth), depth - 1)
    for k in range(n_classes):
        record[k] = held[level, k]
    record[ROUND] = t
    record[LEVEL] = level
    scalars[ROUNDS] += 1
    return 0.0


@lean
def update(state: State, record: Floats, outcome: int, n_open: int) -> None:
    seen = state.seen
    bias = state.bias
    scalars = state.scalars
    sizes = state.sizes
    then = int(record[ROUND])
    now = int(scalars[ROUNDS]) - 1
    drawn = int(record[LEVEL])
    # An outcome counts only at the levels whose parent block is still running.
    for level in range(len(seen)):
        seen[level, outcome] += then // sizes[level] == now // sizes[level]
    if then // sizes[drawn + 1] == now // sizes[drawn + 1]:
        for k in range(seen.shape[1]):
            bias[drawn, k] += (k == outcome) - record[k]
    else:  # Its block has closed, so it counts as a cell of its own.
        scalars[CLOSED_ERROR] += 2 * (1 - record[outcome])
