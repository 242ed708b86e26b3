"""Minimax hedging on a grid of probability vectors. A record is the forecast, and then its place on the grid."""

from typing import NamedTuple

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.jit import heavy, kernel, lean
from hedgecast.online.kernels.game import pick, solve, worst_row

RADIUS, OVERSHOOT = range(2)  # δ², and the sum of whatever a solve left above it.


class State(NamedTuple):
    """What has happened after each forecast."""

    counts: Floats  # [point, class]: how often each outcome followed each point of the grid.
    points: Floats  # [point, class]
    scalars: Floats


@kernel
def losses(counts: Floats, points: Floats) -> Floats:
    """`‖a − d‖² − ‖a − m(d)‖²` for each outcome a and point d, where m(d) is the mean outcome at d."""
    loss = np.zeros((points.shape[1], len(points)))
    for d in range(len(points)):
        rounds = counts[d].sum()
        if rounds:
            shared = 0.0
            for a in range(len(loss)):
                shared += points[d, a] ** 2 - (counts[d, a] / rounds) ** 2
            for a in range(len(loss)):
                loss[a, d] = shared - 2 * (points[d, a] - counts[d, a] / rounds)
    return loss


@heavy
def distribution(state: State, record: Floats, most_open: int) -> tuple[Floats, Floats]:
    return state.points, solve(losses(state.counts, state.points))[0]


@heavy
def issue(state: State, record: Floats, draw: float, most_open: int) -> float:
    loss = losses(state.counts, state.points)
    chances = solve(loss)[0]
    state.scalars[OVERSHOOT] += max(worst_row(loss, chances) - state.scalars[RADIUS] - 1e-9, 0.0)
    point = pick(chances, draw)
    for a in range(len(loss)):
        record[a] = state.points[point, a]
    record[-1] = point
    return 0.0


@lean
def update(state: State, record: Floats, outcome: int, n_open: int) -> None:
    state.counts[int(record[-1]), outcome] += 1
