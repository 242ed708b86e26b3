"""Forecast hedging on a grid, one hedger for each bin of the score.

The state is `counts[bin, point] = (forecasts, positives)`. These are whole numbers, so an error of exactly
zero is recognised. A memo is (forecast, score).
"""

from typing import TypeAlias

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.jit import kernel, lean

State: TypeAlias = tuple[Floats, Floats]  # counts, inner edges of the bins
FORECAST, SCORE = 0, 1


@lean
def _hedge(state: State, score: float) -> tuple[float, float, float]:
    """Two neighbouring points, and the chance of the lower. Of the valid choices, take the nearest the score."""
    counts = state[0][np.searchsorted(state[1], score, side="right")]
    grid = len(counts) - 1
    settled = crossing = -1
    before = 0.0
    for i in range(grid + 1):
        excess = counts[i, 1] * grid - counts[i, 0] * i
        if excess == 0 and (settled < 0 or abs(i - score * grid) < abs(settled - score * grid)):
            settled = i
        if before > 0 > excess and (crossing < 0 or abs(i - score * grid) < abs(crossing - score * grid)):
            crossing = i
        before = excess
    if settled >= 0 or crossing < 0:
        return max(settled, 0) / grid, max(settled, 0) / grid, 1.0
    low, high = (crossing - 1) / grid, crossing / grid
    above = counts[crossing - 1, 1] / counts[crossing - 1, 0] - low
    below = high - counts[crossing, 1] / counts[crossing, 0]
    return low, high, below / (above + below)


@kernel
def distribution(state: State, memo: Floats, most_open: int) -> tuple[Floats, Floats]:
    low, high, chance = _hedge(state, memo[SCORE])
    return np.array([low, high]), np.array([chance, 1 - chance])


@lean
def issue(state: State, memo: Floats, draw: float, most_open: int) -> float:
    low, high, chance = _hedge(state, memo[SCORE])
    memo[FORECAST] = forecast = low if draw < chance else high
    return forecast


@lean
def learn(state: State, memo: Floats, outcome: int, n_open: int) -> None:
    counts = state[0][np.searchsorted(state[1], memo[SCORE], side="right")]
    point = int(memo[FORECAST] * (len(counts) - 1) + 0.5)
    counts[point, 0] += 1
    counts[point, 1] += outcome


@lean
def run(state: State, memos: Floats, draws: Floats, lessons: Ints, events: Ints, loads: Ints) -> None:
    for i, row in enumerate(events):
        if row >= 0:
            issue(state, memos[row], draws[row], loads[i])
        else:
            learn(state, memos[~row], lessons[~row], loads[i])
