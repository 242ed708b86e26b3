"""TreeCal: each level forecasts the mean outcome of the finished blocks under its current parent.

A memo is the forecast, and then its round and its level.
"""

from typing import TypeAlias

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.jit import kernel, lean

# seen[level, class]: outcomes known under the current parent. held[level, class]: the current block's forecast.
# bias[level, class]: Σ(y − f) over the current block's drawn rounds. Then dials, and sizes: level l has blocks
# of sizes[l + 1] rounds, in parents of sizes[l].
State: TypeAlias = tuple[Floats, Floats, Floats, Floats, Ints]
ROUNDS, CLOSED_ERROR, SMOOTHING = range(3)
ROUND, LEVEL = -2, -1


@lean
def _forecast(state: State, level: int, out: Floats) -> None:
    """The level's forecast for the next round."""
    seen, held, _, dials, sizes = state
    t, n_classes = int(dials[ROUNDS]), seen.shape[1]
    total = 0.0
    if t % sizes[level + 1] == 0 and t % sizes[level]:
        for k in range(n_classes):
            total += seen[level, k]
    prior = dials[SMOOTHING] * sizes[level + 1]  # Peng's smoothing is one more block, of uniform outcomes.
    for k in range(n_classes):
        if t % sizes[level + 1]:
            out[k] = held[level, k]
        else:
            out[k] = (seen[level, k] + prior / n_classes) / (total + prior) if total else 1 / n_classes


@kernel
def distribution(state: State, memo: Floats, most_open: int) -> tuple[Floats, Floats]:
    values = np.empty_like(state[1])
    for level in range(len(values)):
        _forecast(state, level, values[level])
    return values, np.full(len(values), 1 / len(values))


@lean
def issue(state: State, memo: Floats, draw: float, most_open: int) -> float:
    seen, held, bias, dials, sizes = state
    t, (depth, n_classes) = int(dials[ROUNDS]), seen.shape
    for level in range(depth):
        if t % sizes[level + 1] == 0:
            _forecast(state, level, held[level])
            restarts = t % sizes[level] == 0
            for k in range(n_classes):
                dials[CLOSED_ERROR] += abs(bias[level, k])
                bias[level, k], seen[level, k] = 0, 0 if restarts else seen[level, k]
    level = min(int(draw * depth), depth - 1)
    for k in range(n_classes):
        memo[k] = held[level, k]
    memo[ROUND], memo[LEVEL] = t, level
    dials[ROUNDS] += 1
    return 0.0


@lean
def learn(state: State, memo: Floats, outcome: int, n_open: int) -> None:
    seen, _, bias, dials, sizes = state
    then, now, drawn = int(memo[ROUND]), int(dials[ROUNDS]) - 1, int(memo[LEVEL])
    for level in range(len(seen)):
        seen[level, outcome] += then // sizes[level] == now // sizes[level]
    if then // sizes[drawn + 1] == now // sizes[drawn + 1]:
        for k in range(seen.shape[1]):
            bias[drawn, k] += (k == outcome) - memo[k]
    else:  # Its block has closed, so it counts as a cell of its own.
        dials[CLOSED_ERROR] += 2 * (1 - memo[outcome])


@lean
def run(state: State, memos: Floats, draws: Floats, lessons: Ints, events: Ints, loads: Ints) -> None:
    for i, row in enumerate(events):
        if row >= 0:
            issue(state, memos[row], draws[row], loads[i])
        else:
            learn(state, memos[~row], lessons[~row], loads[i])
