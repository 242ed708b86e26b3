"""Sharpen the quantiles with a row's features and groups.

Each level's head says how likely this row is to be at most the quantile so far. That gives some points of the
row's own distribution, from which its quantiles are read.
"""

import math

from hedgecast.inputs.arrays import Floats
from hedgecast.jit import lean
from hedgecast.measure.quantile_curves import LOGISTIC, uncross, value_at
from hedgecast.online.kernels.heads import count_heads, logit_of, sharpen, teach
from hedgecast.online.kernels.quantiles import state as s
from hedgecast.online.kernels.quantiles.state import QuantileState, extra_vector, row_of, vector

WIDEST = 2.0  # Beyond the outermost points, a row's spread is at most this many times that of the quantiles so far,
FURTHEST = 2.0  # and its quantile lies at most this many standard deviations further out.


@lean
def propose(state: QuantileState, record: Floats) -> None:
    """Write what the heads make of the quantiles that the first two gates have let through."""
    plain = extra_vector(state, record, s.UNSHARPENED)
    for place in range(len(plain)):
        plain[place] = vector(state, record, s.GATED)[place]
    uncross(plain, state.limits[0], state.limits[1], state.scratch[0])
    found = extra_vector(state, record, s.SHARPENED)
    scores = state.scratch[1][: len(found)]
    now = state.totals[s.ISSUED]
    for place in range(len(found)):
        level = state.levels[place]
        scores[place] = logit_of(sharpen(state, record, place, level, 0.5, now)) / LOGISTIC
    uncross(scores, -math.inf, math.inf, state.scratch[0])
    for place in range(len(found)):
        score = _score_so_far(state.scores, scores, state.scores[place])
        found[place] = _value_at(state.scores, plain, score, row_of(state, record)[s.UNIT])
    uncross(found, state.limits[0], state.limits[1], state.scratch[0])


@lean
def learn(state: QuantileState, record: Floats, outcome: float) -> None:
    """Tell each head whether the outcome was at most its quantile."""
    plain = extra_vector(state, record, s.UNSHARPENED)
    for place in range(count_heads(state)):
        teach(state, record, place, outcome <= plain[place], state.totals[s.ISSUED])


@lean
def _score_so_far(usual: Floats, own: Floats, score: float) -> float:
    """Where the row's quantile of this score lies among those so far, whose scores are `usual` and for it are `own`."""
    last = len(own) - 1
    if own[0] < score < own[last]:
        return value_at(own, usual, score)
    # The outer points of a row that lies far to one side are all but certain, and say little of how far.
    spread = usual[last] - usual[0]
    slope = spread / max(own[last] - own[0], spread / WIDEST) if last else 1.0
    end = 0 if score <= own[0] else last
    return float(usual[end] + FURTHEST * math.tanh(slope * (score - own[end]) / FURTHEST))


@lean
def _value_at(scores: Floats, quantiles: Floats, score: float, unit: float) -> float:
    """A monotone cubic between the quantiles. Straight lines would throw a skewed forecast's median into its tail."""
    last = len(scores) - 1
    if not scores[0] < score < scores[last]:
        end = 0 if score <= scores[0] else last
        slope = _slope_at(scores, quantiles, end) if quantiles[last] > quantiles[0] else unit
        return float(quantiles[end] + slope * (score - scores[end]))
    upper = 1
    while scores[upper] < score:
        upper += 1
    width = scores[upper] - scores[upper - 1]
    share = (score - scores[upper - 1]) / width
    bend = (1 - share) * _slope_at(scores, quantiles, upper - 1) - share * _slope_at(scores, quantiles, upper)
    rise = share * share * (3 - 2 * share) * (quantiles[upper] - quantiles[upper - 1])
    return float(quantiles[upper - 1] + rise + share * (1 - share) * width * bend)


@lean
def _slope_at(scores: Floats, quantiles: Floats, place: int) -> float:
    """The harmonic mean of those on either side."""
    first, second = max(place, 1), min(place + 1, len(scores) - 1)
    below = (quantiles[first] - quantiles[first - 1]) / (scores[first] - scores[first - 1])
    above = (quantiles[second] - quantiles[second - 1]) / (scores[second] - scores[second - 1])
    return float(2 * below * (above / (below + above))) if below + above else 0.0
