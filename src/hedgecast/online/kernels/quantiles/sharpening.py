"""Sharpen the quantiles with a row's features and groups.

Each level's head says how likely this row is to be at most the tracker's quantile. That gives some points of the
row's own distribution, from which its quantiles are read.
"""

import math

from hedgecast.inputs.arrays import Floats
from hedgecast.jit import lean
from hedgecast.measure.quantile_curves import LOGISTIC, uncross
from hedgecast.online.kernels.heads import count_heads, logit_of, sharpen, teach
from hedgecast.online.kernels.quantiles import state as s
from hedgecast.online.kernels.quantiles.state import QuantileState, extra_vector, row_of, vector

WIDEST = 2.0  # Beyond the outermost points, a row's spread is at most this many times the tracker's.


@lean
def propose(state: QuantileState, record: Floats) -> None:
    """Write what the heads make of the tracker's quantiles."""
    tracked = vector(state, record, s.TRACKED)
    found = extra_vector(state, record, s.SHARPENED)
    scores = state.scratch[1][: len(found)]
    now = state.totals[s.ISSUED]
    for place in range(len(found)):
        level = state.levels[place]
        scores[place] = logit_of(sharpen(state, record, place, level, 0.5, now)) / LOGISTIC
    uncross(scores, -math.inf, math.inf, state.scratch[0])
    spread = state.scores[-1] - state.scores[0]
    unit = (tracked[-1] - tracked[0]) / spread if spread else row_of(state, record)[s.UNIT]
    # The outer points of a row that lies far to one side are all but certain, and say little of its spread.
    slope = unit * spread / max(scores[-1] - scores[0], spread / WIDEST) if spread else unit
    for place in range(len(found)):
        found[place] = _read_off(scores, tracked, slope, state.scores[place])
    uncross(found, state.limits[0], state.limits[1], state.scratch[0])


@lean
def learn(state: QuantileState, record: Floats, outcome: float) -> None:
    """Tell each head whether the outcome was at most its quantile."""
    tracked = vector(state, record, s.TRACKED)
    for place in range(count_heads(state)):
        teach(state, record, place, outcome <= tracked[place], state.totals[s.ISSUED])


@lean
def _read_off(scores: Floats, quantiles: Floats, slope: float, score: float) -> float:
    if score <= scores[0] or score >= scores[-1]:
        end = 0 if score <= scores[0] else len(scores) - 1
        return float(quantiles[end] + slope * (score - scores[end]))
    upper = 1
    while scores[upper] < score:
        upper += 1
    share = (score - scores[upper - 1]) / (scores[upper] - scores[upper - 1])
    return float(quantiles[upper - 1] + share * (quantiles[upper] - quantiles[upper - 1]))
