"""Forecast hedging on a grid, one hedger for each bin of the score.

The counts are whole numbers, so an error of exactly zero is recognised.
"""

from typing import NamedTuple

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.jit import kernel, lean
from hedgecast.stream.records import FORECAST, SCORE

USES, YESES = range(2)


class State(NamedTuple):
    """What has happened after each forecast."""

    counts: Floats  # [bin, point of the grid, column]
    edges: Floats  # Between the bins of the score.


@lean
def _hedge(state: State, score: float) -> tuple[float, float, float]:
    """Two neighbouring points, and the chance of the lower. Of the valid choices, take the nearest the score."""
    counts = state.counts[np.searchsorted(state.edges, score, side="right")]
    grid = len(counts) - 1
    settled = crossing = -1
    before = 0.0
    for point in range(grid + 1):
        # Look for a point with no error, and for a pair where the error turns from too low to too high.
        excess = counts[point, YESES] * grid - counts[point, USES] * point
        if excess == 0 and (settled < 0 or abs(point - score * grid) < abs(settled - score * grid)):
            settled = point
        if before > 0 > excess and (crossing < 0 or abs(point - score * grid) < abs(crossing - score * grid)):
            crossing = point
        before = excess
    if settled >= 0 or crossing < 0:
        return max(settled, 0) / grid, max(settled, 0) / grid, 1.0
    # Mix the two so that their errors cancel.
    low = (crossing - 1) / grid
    high = crossing / grid
    above = counts[crossing - 1, YESES] / counts[crossing - 1, USES] - low
    below = high - counts[crossing, YESES] / counts[crossing, USES]
    return low, high, below / (above + below)


@kernel
def distribution(state: State, record: Floats, most_open: int) -> tuple[Floats, Floats]:
    low, high, chance = _hedge(state, record[SCORE])
    return np.array([low, high]), np.array([chance, 1 - chance])


@lean
def issue(state: State, record: Floats, draw: float, most_open: int) -> float:
    low, high, chance = _hedge(state, record[SCORE])
    record[FORECAST] = forecast = low if draw < chance else high
    return forecast


@lean
def update(state: State, record: Floats, outcome: int, n_open: int) -> None:
    counts = state.counts[np.searchsorted(state.edges, record[SCORE], side="right")]
    point = int(record[FORECAST] * (len(counts) - 1) + 0.5)
    counts[point, USES] += 1
    counts[point, YESES] += outcome
