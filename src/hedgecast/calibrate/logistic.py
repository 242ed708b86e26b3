"""Platt scaling and beta calibration: logistic regression on one or two features of the score."""

import math
from collections.abc import Callable

import numpy as np
import scipy

from hedgecast.calibrate.calibrator import FLOOR, Columnwise, check_scale
from hedgecast.inputs.arrays import READABLE, Floats, Scale, probabilities
from hedgecast.jit import kernel
from hedgecast.measure.tally import Tally
from hedgecast.threads import over_blocks

COARSE_BINS = 4096


class Platt(Columnwise):
    """`σ(slope·logit(p) + intercept)`, by maximum likelihood. It suits a few hundred rows.

    Logits and bare scores enter as they are. Where the outcomes are perfectly separated there is no maximum, and
    Platt's softened targets are used. A probability of exactly 0 or 1 is read as lying just beyond the others.

    Parameters
    ----------
    scale : {"probability", "percent", "odds", "logprob", "logit", "score"}, default "probability"
        What the scores are. A "score" is any other number.

    References
    ----------
    Platt 1999, "Probabilistic outputs for support vector machines and comparisons to regularized likelihood methods".

    Examples
    --------
    >>> Platt(scale="score").fit([-9] * 4 + [9] * 4, [0, 0, 0, 1, 0, 1, 1, 1]).predict([-9, 9]).round(6)
    array([0.25, 0.75])
    """

    def __init__(self, *, scale: Scale = "probability") -> None:
        self.scale = check_scale(scale)

    @property
    def slope_(self) -> Floats:
        """The fitted slope: one for a binary outcome, and otherwise one per class."""
        return np.array([table[0, 2] for table in self.tables_])

    @property
    def intercept_(self) -> Floats:
        """The fitted intercept, likewise."""
        return np.array([table[0, 3] for table in self.tables_])

    def fit_column(self, tally: Tally, scale: Scale, columns: int) -> Floats:
        ends = _ends(tally)
        return np.array([[*ends, *_regress(tally, lambda values: _logit(values, scale, *ends)[None])]])

    def predict_column(self, table: Floats, values: Floats, scale: Scale) -> Floats:
        low, high, slope, intercept = table[0]
        return np.asarray(scipy.special.expit(slope * _logit(values, scale, low, high) + intercept))

    def is_sound(self, table: Floats) -> bool:
        return table.shape == (1, 4) and bool(0 < table[0, 0] < table[0, 1] < 1)


class Beta(Columnwise):
    """`σ(a·ln p − b·ln(1 − p) + c)` with `a, b ≥ 0`.

    Platt's map is the case `a = b`; this one can bend each end on its own. It takes probabilities or logits.

    Parameters
    ----------
    scale : {"probability", "percent", "odds", "logprob", "logit"}, default "probability"
        What the scores are.

    References
    ----------
    Kull, Silva Filho and Flach 2017, "Beta calibration".

    Examples
    --------
    >>> Beta().fit([0.1] * 4 + [0.9] * 4, [0, 0, 0, 1, 0, 1, 1, 1]).predict([0.1, 0.9]).round(6)
    array([0.25, 0.75])
    """

    def __init__(self, *, scale: Scale = "probability") -> None:
        self.scale = check_scale(scale, READABLE)

    def fit_column(self, tally: Tally, scale: Scale, columns: int) -> Floats:
        ends = _ends(tally)

        def fit(used: list[int]) -> Floats:
            found = np.zeros(3)
            found[[*used, 2]] = _regress(tally, lambda values: _logs(values, scale, *ends)[used])
            return found

        def loss(fitted: Floats) -> float:
            z = fitted[:2] @ _logs(tally.score, scale, *ends) + fitted[2]
            return float(tally.weight @ np.logaddexp(0, z) - tally.positive @ z)

        best = fit([0, 1])
        if best[:2].min() < 0:  # The loss is convex, so the best monotone map then lies on an edge.
            best = min((f for f in map(fit, ([0], [1], [])) if f[:2].min() >= 0), key=loss)
        return np.array([[*ends, *best]])

    def predict_column(self, table: Floats, values: Floats, scale: Scale) -> Floats:
        low, high, *slopes, intercept = table[0]
        return np.asarray(scipy.special.expit(slopes @ _logs(values, scale, low, high) + intercept))

    def is_sound(self, table: Floats) -> bool:
        return table.shape == (1, 5) and bool(0 < table[0, 0] < table[0, 1] < 1 and table[0, 2:4].min() >= 0)


def _ends(tally: Tally) -> tuple[float, float]:
    """What probabilities of exactly 0 and 1 are read as. A huge logit for them would decide the slope alone."""

    def floor(nearest: Floats) -> float:
        return float(np.clip(nearest[1:].min(initial=1) / 2, FLOOR, 1e-3)) if nearest[0] == 0 else FLOOR

    return floor(tally.score[:2]), 1 - floor(1 - tally.score[::-1][:2])


def _logit(values: Floats, scale: Scale, low: float, high: float) -> Floats:
    if scale != "probability":
        return values
    p = np.clip(values, low, high)
    return np.asarray(np.log(p / (1 - p)))


def _logs(values: Floats, scale: Scale, low: float, high: float) -> Floats:
    if scale == "logit":
        return np.stack((-np.logaddexp(0, -values), np.logaddexp(0, values)))
    p = np.clip(probabilities(values, scale), low, high)
    return np.stack((np.log(p), -np.log1p(-p)))


def _regress(tally: Tally, features: Callable[[Floats], Floats]) -> Floats:
    """Slopes, then the intercept. A fit on coarse bins leaves only a step or two for all the rows."""
    if len(tally) > 4 * COARSE_BINS:
        coarse = tally.pooled(np.arange(0, len(tally), len(tally) // COARSE_BINS))
    else:
        coarse = tally
    sketch = features(coarse.score)
    size = np.maximum(np.abs(sketch).max(axis=1), 1e-300)
    centre = np.average(sketch / size[:, None], axis=1, weights=coarse.weight) * size
    spread = np.abs(sketch - centre[:, None]).max(axis=1)
    spread = np.where(spread > 1e-14 * size, spread, np.inf)
    soften = _softening(tally)
    theta = np.zeros(len(sketch) + 1)
    for rows in (coarse,) if coarse is tally else (coarse, tally):
        x = features(rows.score) - centre[:, None]
        x /= spread[:, None]
        positive = rows.positive if soften is None else soften[0] * rows.weight + soften[1] * rows.positive
        theta = _newton(x, np.ascontiguousarray(rows.weight), np.ascontiguousarray(positive), theta)
    slopes = theta[:-1] / spread
    return np.append(slopes, theta[-1] - slopes @ centre)


def _softening(tally: Tally) -> tuple[float, float] | None:
    """If a threshold separates the outcomes: a negative's target, and what a positive's adds to it."""
    has_yes = tally.positive > 0
    has_no = tally.positive < tally.weight * (1 - 1e-12)
    if has_yes.any() and has_no.any():
        (first_yes, first_no) = (has_yes.argmax(), has_no.argmax())
        last = len(tally) - 1
        overlap = first_yes < last - has_no[::-1].argmax() and first_no < last - has_yes[::-1].argmax()
        if overlap or len(tally) == 1:
            return None
    rows = tally.weight.sum() ** 2 / tally.square.sum()
    no = 1 / (rows * (1 - tally.base_rate) + 2)
    yes = 1 - 1 / (rows * tally.base_rate + 2)
    return no, yes - no


def _newton(x: Floats, weight: Floats, positive: Floats, theta: Floats) -> Floats:
    total = weight.sum()

    def evaluate(at: Floats) -> tuple[float, Floats, Floats]:
        blocks = over_blocks(lambda rows: _moments(x, weight, positive, at, rows.start, rows.stop), len(weight))
        loss, gradient, hessian = (np.sum(part, axis=0) / total for part in zip(*blocks, strict=True))
        return float(loss), np.asarray(gradient), np.asarray(hessian)

    loss, gradient, hessian = evaluate(theta)
    for _ in range(100):
        step = np.linalg.lstsq(hessian, gradient, rcond=1e-15)[0]
        if gradient @ step <= 1e-12 * loss:
            return np.asarray(theta - step)
        for _ in range(50):
            trial = evaluate(theta - step)
            if trial[0] <= loss:
                break
            step /= 2
        else:
            break
        theta = theta - step
        (loss, gradient, hessian) = trial
    return theta


@kernel
def _moments(
    x: Floats, weight: Floats, positive: Floats, theta: Floats, start: int, stop: int
) -> tuple[float, Floats, Floats]:
    """The log loss, its gradient and its Hessian over some rows, for at most two features and an intercept."""
    d = len(x)
    a = theta[0] if d > 0 else 0.0
    b = theta[1] if d > 1 else 0.0
    loss = gu = gv = g1 = uu = uv = u1 = vv = v1 = h1 = 0.0
    for i in range(start, min(stop, len(weight))):
        u = x[0, i] if d > 0 else 0.0
        v = x[1, i] if d > 1 else 0.0
        z = a * u + b * v + theta[d]
        tail = math.exp(-abs(z))
        likelier = 1 / (1 + tail)
        loss += weight[i] * (max(z, 0.0) - math.log(likelier)) - positive[i] * z
        g = weight[i] * (likelier if z > 0 else tail * likelier) - positive[i]
        h = weight[i] * tail * likelier * likelier
        gu = gu + g * u
        gv = gv + g * v
        g1 = g1 + g
        uu = uu + h * u * u
        uv = uv + h * u * v
        u1 = u1 + h * u
        vv = vv + h * v * v
        v1 = v1 + h * v
        h1 = h1 + h
    used = np.append(np.arange(d), 2)
    hessian = np.array([[uu, uv, u1], [uv, vv, v1], [u1, v1, h1]])
    return loss, np.array([gu, gv, g1])[used], hessian[used][:, used]
