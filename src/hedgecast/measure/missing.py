"""Whether the rows of a log that have outcomes can speak for those that have none.

Where a yes is known sooner than a no, the answered rows are mostly yeses, and sound forecasts look too low.
"""

import math

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.measure.conclusions import Tolerance

STRETCHES = 64
COMPLETE = 0.99  # A stretch with this share of its outcomes has settled.
SEEN_SIGMAS = 2.0  # For a gap that an audit would find.
PLAIN_SIGMAS = 4.0
HARMLESS = 1 / 3  # Of the tolerance.

# Sums over all of a stretch's rows, and then over its answered ones.
ROWS, SCORES, SQUARES, ANSWERED, SQUARED_WEIGHTS, THEIR_SCORES, YESES, SCORES_OF_YESES = range(8)


def sums_of(
    y: Floats | Ints, p: Floats, weights: Floats | None, stretches: Ints, trials: Floats | float = 1.0
) -> Floats:
    """Sums by class and by stretch of the log, which add up over batches.

    An outcome of -1 is missing. With `trials`, it is the share of those that were yeses.
    """
    each = np.ones(len(y)) if weights is None else weights
    every = each * trials
    answered = every * (y >= 0)
    questions = [(p, np.maximum(y, 0))] if p.ndim == 1 else [(p[:, k], y == k) for k in range(p.shape[1])]
    found = []
    for score, came in questions:
        of_all = every, every * score, every * score**2
        of_answered = answered, answered * each, answered * score, answered * came, answered * came * score
        found.append([np.bincount(stretches, column, STRETCHES) for column in (*of_all, *of_answered)])
    return np.array(found)


def may_mislead(sums: Floats, are_probabilities: bool = True) -> bool:
    """Whether the missing outcomes plainly bias the rest, or could be what most of a gap is due to."""
    return any(_may_mislead(own, are_probabilities) for own in sums)


def _may_mislead(sums: Floats, are_probabilities: bool) -> bool:
    total = sums.sum(axis=1)
    if not 0 < total[ANSWERED] < total[ROWS]:
        return False
    rate = total[YESES] / total[ANSWERED]
    forecast = total[THEIR_SCORES] / total[ANSWERED]
    step = total[SQUARED_WEIGHTS] / total[ANSWERED]
    harmless = HARMLESS * Tolerance().overall(total[SCORES] / total[ROWS] if are_probabilities else rate)
    by_scores = _bias_by_scores(total, step)
    if not are_probabilities:
        return abs(by_scores[0]) - PLAIN_SIGMAS * by_scores[1] > harmless
    gap = rate - forecast
    variance = step * max(forecast * (1 - forecast), rate * (1 - rate))
    # At worst, every missing outcome is the one that the answered rows have too few of (Manski 1989).
    reach = (1 - total[ANSWERED] / total[ROWS]) * (rate if gap > 0 else 1 - rate)
    if reach <= harmless or abs(gap) <= SEEN_SIGMAS * math.sqrt(variance / total[ANSWERED]):
        return False
    estimates = [
        (math.copysign(1, gap) * bias, error) for bias, error in (by_scores, _bias_by_place(sums, gap, variance))
    ]
    if any(bias - PLAIN_SIGMAS * error > harmless for bias, error in estimates):
        return True
    return bool(min(reach, *(max(bias, 0) + error for bias, error in estimates)) >= abs(gap) / 2)


def _bias_by_scores(total: Floats, step: float) -> tuple[float, float]:
    """The bias in the answered rows' rate, and its error. A yes has a higher score, so too many show in that."""
    rows, answered, yeses = total[[ROWS, ANSWERED, YESES]].tolist()
    mean = total[SCORES] / rows
    variance = step * max(total[SQUARES] / rows - mean**2, 0)
    if not (0 < yeses < answered and variance > 1e-12 * step):
        return 0.0, math.inf
    apart = total[SCORES_OF_YESES] / yeses - (total[THEIR_SCORES] - total[SCORES_OF_YESES]) / (answered - yeses)
    if abs(apart) <= SEEN_SIGMAS * math.sqrt(variance * (1 / yeses + 1 / (answered - yeses))):
        return 0.0, math.inf
    excess = total[THEIR_SCORES] / answered - mean
    return float(excess / apart), math.sqrt(variance * (1 / answered - 1 / rows)) / abs(float(apart))


def _bias_by_place(sums: Floats, gap: float, variance: float) -> tuple[float, float]:
    """The same from the stretches that have settled: how far their gap is from that of all the answered rows."""
    settled = sums[:, sums[ANSWERED] >= COMPLETE * sums[ROWS]].sum(axis=1)
    if not settled[ANSWERED]:
        return 0.0, math.inf
    own = (settled[YESES] - settled[THEIR_SCORES]) / settled[ANSWERED]
    return float(gap - own), math.sqrt(variance * max(1 / settled[ANSWERED] - 1 / sums[ANSWERED].sum(), 0))
