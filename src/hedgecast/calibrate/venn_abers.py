"""Exact inductive Venn–Abers prediction, in linear time after one sort."""

import numpy as np

from hedgecast.calibrate.calibrator import SCALES, WithIntervals, are_probabilities, ascending, check_scale
from hedgecast.inputs.arrays import Floats, Scale
from hedgecast.jit import kernel, lean
from hedgecast.measure.tally import Tally, running_sums


class VennAbers(WithIntervals):
    """Isotonic regression with the new row added once as a no and once as a yes.

    `predict_interval` gives the two results. For exchangeable rows, the one that used the true outcome is
    perfectly calibrated; the pair is not a confidence interval. `predict` gives `high / (1 − low + high)`,
    which is never 0 or 1. With weights, the new row has a typical one. `scale` is as for `Isotonic`.

    Parameters
    ----------
    scale : {"probability", "percent", "odds", "logprob", "logit", "score"}, optional
        What the scores are. A "score" is any other number.

    References
    ----------
    Vovk, Petej and Fedorova 2015, "Large-scale probabilistic predictors with and without guarantees of validity".

    Examples
    --------
    >>> VennAbers().fit([1, 2, 3], [0, 1, 1]).predict_interval([2.5])
    (array([0.5]), array([1.]))
    """

    def __init__(self, *, scale: Scale | None = None) -> None:
        self.scale = check_scale(scale, (None, *SCALES))

    def fit_column(self, tally: Tally, scale: Scale, columns: int) -> Floats:
        """Rows of scores, lows and highs, at only those scores where either changes."""
        new = float(tally.square.sum() / tally.weight.sum())
        high = _with_a_yes(running_sums(tally.weight), running_sums(tally.positive), new)
        negative = tally.weight - tally.positive
        low = 1 - _with_a_yes(running_sums(tally.weight[::-1]), running_sums(negative[::-1]), new)[::-1]
        kept = (np.diff(low, prepend=-1) != 0) | (np.diff(high, append=2) != 0)
        return np.stack((tally.score[kept], low[kept].clip(0, 1), high[kept].clip(0, 1)))

    def interval_column(self, table: Floats, values: Floats) -> tuple[Floats, Floats]:
        scores, low, high = table
        after = np.searchsorted(scores, values)
        is_fitted = np.append(scores, np.inf)[after] == values
        return np.append(0, low)[after + is_fitted], np.append(high, 1)[after]

    def predict_column(self, table: Floats, values: Floats, scale: Scale) -> Floats:
        low, high = self.interval_column(table, values)
        return high / (1 - low + high)

    def is_sound(self, table: Floats) -> bool:
        return len(table) == 3 and ascending(table[0]) and are_probabilities(table[1:]) and bool(table[2].all())


@lean
def _turn(ax: float, ay: float, bx: float, by: float, cx: float, cy: float) -> float:
    """Positive where the path from a through b to c turns left."""
    return (bx - ax) * (cy - by) - (by - ay) * (cx - bx)


@kernel
def _with_a_yes(x: Floats, y: Floats, new: float) -> Floats:
    """The isotonic fit at each score if one more positive had that score, from cumulative weights and positives.

    The fit is the slope of the diagram's lower hull. Moving the new row one score to the right lowers just one
    point, so the hull, kept on a stack with its left end on top, is mended in amortised constant time.
    """
    n = len(x) - 1
    hx = np.empty(n + 2)
    hy = np.empty(n + 2)
    top = -1
    fits = np.empty(n)
    for step in range(-n, n + 1):
        if step <= 0:  # First build the hull from the right; then let the lowered points in, from the left.
            px = x[-step]
            py = y[-step]
        else:
            px = x[step - 1] - new
            py = y[step - 1] - new
        if step <= 1 or _turn(hx[top], hy[top], px, py, hx[top - 1], hy[top - 1]) > 0:
            top -= step > 1
            while top > 0 and _turn(px, py, hx[top], hy[top], hx[top - 1], hy[top - 1]) <= 0:
                top -= 1
            top += 1
            hx[top] = px
            hy[top] = py
        if step > 0:
            fits[step - 1] = (hy[top - 1] - hy[top]) / (hx[top - 1] - hx[top])
    return fits
