"""Minimax hedging on a grid of probability vectors. A memo is the forecast, and then its place on the grid."""

from typing import TypeAlias

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.jit import kernel, lean
from hedgecast.online.kernels.game import pick, solve, worst_row

State: TypeAlias = tuple[Floats, Floats, Floats]  # counts[point, class], points[point, class], dials
RADIUS, OVERSHOOT = range(2)  # δ², and the sum of whatever a solve left above it.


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


@kernel
def distribution(state: State, memo: Floats, most_open: int) -> tuple[Floats, Floats]:
    return state[1], solve(losses(state[0], state[1]))[0]


@kernel
def issue(state: State, memo: Floats, draw: float, most_open: int) -> float:
    counts, points, dials = state
    loss = losses(counts, points)
    chances = solve(loss)[0]
    dials[OVERSHOOT] += max(worst_row(loss, chances) - dials[RADIUS] - 1e-9, 0.0)
    point = pick(chances, draw)
    for a in range(len(loss)):
        memo[a] = points[point, a]
    memo[-1] = point
    return 0.0


@lean
def learn(state: State, memo: Floats, outcome: int, n_open: int) -> None:
    state[0][int(memo[-1]), outcome] += 1


@kernel
def run(state: State, memos: Floats, draws: Floats, lessons: Ints, events: Ints, loads: Ints) -> None:
    for i, row in enumerate(events):
        if row >= 0:
            issue(state, memos[row], draws[row], loads[i])
        else:
            learn(state, memos[~row], lessons[~row], loads[i])
