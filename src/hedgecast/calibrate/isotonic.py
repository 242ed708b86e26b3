"""Isotonic regression: the best non-decreasing map."""

import numpy as np

from hedgecast.calibrate.calibrator import SCALES, Columnwise, are_probabilities, ascending, check_scale
from hedgecast.inputs.arrays import Floats, Scale
from hedgecast.measure.tally import Tally

TIE_BREAK = 1e-6


class Isotonic(Columnwise):
    """The non-decreasing map with the best Brier score and log loss on the fitted rows.

    It is linear between its levels and flat beyond the fitted scores. It needs about a thousand rows, and can
    output exactly 0 or 1. `strict=True` joins the centres of the levels and adds a slope of a millionth, so that
    the ranking, and with it the AUC, is kept.

    Only the order of the scores matters, so with no `scale` one column may hold any numbers, while several
    columns must be probabilities.

    Parameters
    ----------
    strict : bool, default False
        Whether to keep the ranking.
    scale : {"probability", "percent", "odds", "logprob", "logit", "score"}, optional
        What the scores are. A "score" is any other number.

    References
    ----------
    Zadrozny and Elkan 2002, "Transforming classifier scores into accurate multiclass probability estimates".

    Examples
    --------
    >>> Isotonic().fit([1, 2, 2, 2, 3], [1, 0, 0, 0, 1]).predict([0, 2, 3])
    array([0.25, 0.25, 1.  ])
    """

    def __init__(self, *, strict: bool = False, scale: Scale | None = None) -> None:
        self.strict = strict
        self.scale = check_scale(scale, (None, *SCALES))

    def fit_column(self, tally: Tally, scale: Scale, columns: int) -> Floats:
        starts = tally.isotonic_starts()
        levels = tally.pooled(starts)
        if self.strict:
            knots = np.concatenate((tally.score[:1], levels.score, tally.score[-1:]))
            return np.stack((knots, np.pad(levels.rate, 1, "edge")))
        ends = np.column_stack((starts, np.append(starts[1:], len(tally)) - 1))
        return np.stack((tally.score[ends.ravel()], np.repeat(levels.rate, 2)))

    def predict_column(self, table: Floats, values: Floats, scale: Scale) -> Floats:
        knots, rates = table
        fitted: Floats = np.clip(np.interp(values, knots, rates), 0, 1)
        if not self.strict:
            return fitted
        rank = 0.5 + np.arctan2(values - knots[len(knots) // 2], (knots[-1] - knots[0]) or 1.0) / np.pi
        return np.asarray((1 - TIE_BREAK) * fitted + TIE_BREAK * rank)

    def is_sound(self, table: Floats) -> bool:
        return len(table) == 2 and ascending(*table) and are_probabilities(table[1])
