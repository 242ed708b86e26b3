"""Round the score to the middle of its cell. The state and the memo are laid out as for hedging."""

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.jit import kernel
from hedgecast.online.kernels.hedging import FORECAST, SCORE, State


@kernel
def distribution(state: State, memo: Floats, most_open: int) -> tuple[Floats, Floats]:
    return np.array([issue(state, memo, 0.0, 0)]), np.ones(1)


@kernel
def issue(state: State, memo: Floats, draw: float, most_open: int) -> float:
    edges = state[1]
    memo[FORECAST] = forecast = (np.searchsorted(edges, memo[SCORE], side="right") + 0.5) / (len(edges) + 1)
    return float(forecast)


@kernel
def learn(state: State, memo: Floats, outcome: int, n_open: int) -> None:
    cell = np.searchsorted(state[1], memo[SCORE], side="right")
    state[0][0, cell, 0] += 1
    state[0][0, cell, 1] += outcome


@kernel
def run(state: State, memos: Floats, draws: Floats, lessons: Ints, events: Ints, loads: Ints) -> None:
    for row in events:
        if row >= 0:
            issue(state, memos[row], 0.0, 0)
        else:
            learn(state, memos[~row], lessons[~row], 0)
