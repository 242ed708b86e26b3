"""Round the score to the middle of its cell. The state and the record are laid out as for hedging."""

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.jit import heavy, kernel
from hedgecast.stream.records import FORECAST, SCORE
from hedgecast.theory.kernels.hedging import USES, YESES, State


@heavy
def distribution(state: State, record: Floats, most_open: int) -> tuple[Floats, Floats]:
    return np.array([issue(state, record, 0.0, 0)]), np.ones(1)


@heavy
def issue(state: State, record: Floats, draw: float, most_open: int) -> float:
    edges = state.edges
    record[FORECAST] = forecast = (np.searchsorted(edges, record[SCORE], side="right") + 0.5) / (len(edges) + 1)
    return float(forecast)


@kernel
def update(state: State, record: Floats, outcome: int, n_open: int) -> None:
    cell = np.searchsorted(state.edges, record[SCORE], side="right")
    state.counts[0, cell, USES] += 1
    state.counts[0, cell, YESES] += outcome
