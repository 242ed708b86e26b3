"""What the rules promise, as ratios to the cost with hindsight."""

import math

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.decide.rent_or_buy.rules import conformal_plan, randomized_plan
from hedgecast.decide.rent_or_buy.terms import break_even_time, chances, one_or_each, same_rows, times
from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.options import positive, real


def worst_ratio(buy_time: ArrayLike, *, price: ArrayLike, rent: float = 1.0) -> Floats:
    """`1 + max(k/b, b/k)`: the most that any duration can make of a buy time k, whichever rule chose it.

    >>> worst_ratio([5, 10, 30], price=10)
    array([3., 2., 4.])
    """
    same_rows(buy_time=buy_time, price=price)
    with np.errstate(divide="ignore", over="ignore"):
        share = times(buy_time, "buy_time") / break_even_time(price, rent)
        return np.asarray(1 + np.maximum(share, 1 / share))[()]


def randomized_worst_ratio(p: ArrayLike, *, alpha: ArrayLike = 0.0) -> Floats:
    """The expected ratio of `randomized` for the worst single duration: `e^z/(e^z − 1)`, or 2 if it buys at b."""
    _, z, draws = randomized_plan(p, alpha)
    with np.errstate(divide="ignore"):
        return np.where(draws, 1 + 1 / np.expm1(z), 2.0)[()]


def calibrated_bound(p: ArrayLike, *, alpha: ArrayLike = 0.0) -> Floats:
    """The expected ratio of `calibrated`, at most, where the true chance is within `alpha` of `p`.

    It is `1 + 2α + min(p + α, 2·sqrt((p + α)(1 − p + α)))`.

    >>> calibrated_bound([0.5, 0.9]).round(2)
    array([1.5, 1.6])
    """
    same_rows(p=p, alpha=alpha)
    v, slack = chances(p), one_or_each(alpha, "alpha", 0, 1)
    return np.asarray(1 + 2 * slack + np.minimum(v + slack, 2 * np.sqrt((v + slack) * (1 - v + slack))))[()]


def overall_bound(*, long_rate: float, brier: float, alpha: float = 0.0) -> float:
    """The same over all predictions: `1 + 3α + min(P[Z > b], 2·sqrt(Brier + 3α))`."""
    slack = real(alpha, "alpha", 0, 1)
    spread = 2 * math.sqrt(real(brier, "brier", 0, 1) + 3 * slack)
    return 1 + 3 * slack + min(real(long_rate, "long_rate", 0, 1), spread)


def randomized_bound(p: ArrayLike, *, alpha: ArrayLike = 0.0) -> Floats:
    """The expected ratio of `randomized`, at most, where the true chance is within `alpha` of `p`: `1 + q·z`.

    >>> float(randomized_bound(0.8).round(3))
    1.506
    """
    q, z, _ = randomized_plan(p, alpha)
    return 1 + q * z


def binary_bound(error_rate: float) -> float:
    """The expected ratio of `binary`, at most, if the classifier errs no more often than it was told: `1 + 2√ε`.

    A right prediction costs at most √ε extra, and a wrong one at most 1/√ε.
    """
    return 1 + 2 * math.sqrt(real(error_rate, "error_rate", 0, 1))


def conformal_bound(
    low: ArrayLike, high: ArrayLike, *, price: ArrayLike, risk: float = 0.1, rent: float = 1.0
) -> Floats:
    """The expected ratio of `conformal`, at most, if *this* interval misses with chance at most `risk`."""
    return conformal_plan(low, high, price, risk, rent)[1]


def lower_bound(p: ArrayLike) -> Floats:
    """No fixed buy time has a lower expected ratio against every distribution: `1 + min(p, 2·sqrt(p(1 − p)))`."""
    return calibrated_bound(p)


def hard_distribution(p: float, buy_time: float, *, price: float, rent: float = 1.0) -> tuple[Floats, Floats]:
    """Two durations and their chances, which hold this buy time to `lower_bound(p)` or worse.

    The short one ends just after buying, or at b. The long one, with chance `p`, outlasts both.

    >>> durations, odds = hard_distribution(0.9, 10, price=30)
    >>> durations.round(), odds.round(1)
    (array([10., 60.]), array([0.1, 0.9]))
    """
    v, k = real(p, "p", 0, 1), real(buy_time, "buy_time", 0)
    b = float(break_even_time(positive(price, "price"), rent))
    return np.array([min(k + 1e-12 * b, b), 2 * max(k, b)]), np.array([1 - v, v])
