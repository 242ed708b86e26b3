"""A row of quantiles as a curve: its values between the levels, its loss, and the nearest row that does not cross."""

import math

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.jit import kernel, lean

LOGISTIC = 1.7  # A logit over this is close to a normal score.


@lean
def score_of(level: float) -> float:
    """Between two levels, and beyond the outermost, a quantile is taken to be linear in this."""
    return math.log(level / (1 - level)) / LOGISTIC


@lean
def value_at(scores: Floats, quantiles: Floats, score: float) -> float:
    """The quantile at any level, from those at the levels that have these `scores`."""
    if len(scores) == 1:
        return float(quantiles[0])
    upper = 1
    while upper < len(scores) - 1 and scores[upper] <= score:
        upper += 1
    share = (score - scores[upper - 1]) / (scores[upper] - scores[upper - 1])
    if share == 1:
        return float(quantiles[upper])
    return float(quantiles[upper - 1] + share * (quantiles[upper] - quantiles[upper - 1]))


@lean
def best_amount(scores: Floats, quantiles: Floats, under: float, over: float, lowest: float) -> float:
    """The amount that costs least, if each unit too few costs `under` and each too many `over`."""
    level = min(max(under / (under + over), 1e-6), 1 - 1e-6)
    return max(value_at(scores, quantiles, score_of(level)), lowest)


@lean
def drawn_above(scores: Floats, quantiles: Floats, cut: float, draw: float, unit: float) -> float:
    """An outcome from this forecast, given that it is at least `cut`. Past the last level, its tail is exponential."""
    last = len(scores) - 1
    if cut >= quantiles[last] or quantiles[last] == quantiles[0]:
        slope = (
            (quantiles[last] - quantiles[0]) / (scores[last] - scores[0]) if quantiles[last] > quantiles[0] else unit
        )
        return float(cut - slope / LOGISTIC * math.log(max(1 - draw, 1e-9)))
    upper = 1
    while quantiles[upper] <= cut or quantiles[upper] == quantiles[upper - 1]:
        upper += 1
    share = (cut - quantiles[upper - 1]) / (quantiles[upper] - quantiles[upper - 1])
    below = 1 / (1 + math.exp(-LOGISTIC * (scores[upper - 1] + share * (scores[upper] - scores[upper - 1]))))
    level = min(max(below + draw * (1 - below), 1e-9), 1 - 1e-9)
    return max(value_at(scores, quantiles, score_of(level)), cut)


@lean
def pinball(levels: Floats, quantiles: Floats, outcome: float) -> float:
    """The sum over the levels."""
    total = 0.0
    for place in range(len(levels)):
        miss = outcome - quantiles[place]
        total += max(levels[place] * miss, (levels[place] - 1) * miss)
    return total


@lean
def most_lost(levels: Floats, quantiles: Floats, others: Floats) -> float:
    """The most by which that can exceed the others', whatever the outcome."""
    total = 0.0
    for place in range(len(levels)):
        rise = quantiles[place] - others[place]
        total += max((1 - levels[place]) * rise, -levels[place] * rise)
    return total


@lean
def uncross(values: Floats, lowest: float, highest: float, sizes: Floats) -> None:
    """Replace values by the nearest that ascend within these limits, by pooling neighbours. `sizes` is scratch."""
    pools = 0
    for place in range(len(values)):
        mean = values[place]
        size = 1.0
        while pools and values[pools - 1] > mean:
            pools -= 1
            mean = (mean * size + values[pools] * sizes[pools]) / (size + sizes[pools])
            size += sizes[pools]
        values[pools] = mean
        sizes[pools] = size
        pools += 1
    place = len(values)
    for pool in range(pools - 1, -1, -1):
        value = min(max(values[pool], lowest), highest)
        for _ in range(int(sizes[pool])):
            place -= 1
            values[place] = value


@kernel
def best_amounts(levels: Floats, quantiles: Floats, costs: Floats, lowest: float) -> Floats:
    """`best_amount` for each row, whose `costs` are under and over."""
    scores = np.empty(len(levels))
    for place in range(len(levels)):
        scores[place] = score_of(levels[place])
    found = np.empty(len(quantiles))
    for row in range(len(found)):
        found[row] = best_amount(scores, quantiles[row], costs[row, 0], costs[row, 1], lowest)
    return found
