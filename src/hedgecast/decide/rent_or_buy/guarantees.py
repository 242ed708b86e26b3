"""What the rules promise, as ratios to the cost with hindsight."""

import math

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.decide.rent_or_buy.rules import conformal_plan, randomized_plan
from hedgecast.decide.rent_or_buy.terms import break_even_time, chances, one_or_each, same_rows
from hedgecast.inputs.arrays import Floats, times
from hedgecast.inputs.options import positive, real


def worst_ratio(buy_time: ArrayLike, *, price: ArrayLike, rent: float = 1.0) -> Floats:
    """`1 + max(k/b, b/k)`: the most that any duration can make of a buy time k, whichever rule chose it.

    Parameters
    ----------
    buy_time : float or array-like
        When to buy, in the durations' unit. Infinity means never.
    price, rent
        As in `cost`.

    Examples
    --------
    >>> worst_ratio([5, 10, 30], price=10)
    array([3., 2., 4.])
    """
    same_rows(buy_time=buy_time, price=price)
    with np.errstate(divide="ignore", over="ignore"):
        share = times(buy_time, "buy_time") / break_even_time(price, rent)
        return np.asarray(1 + np.maximum(share, 1 / share))[()]


def randomized_worst_ratio(p: ArrayLike, *, alpha: ArrayLike = 0.0) -> Floats:
    """The expected ratio of `randomized` for the worst single duration: `e^z/(e^z − 1)`, or 2 if it buys at b.

    It takes the `p` and the `alpha` of that rule.

    Examples
    --------
    >>> float(randomized_worst_ratio(0.5))
    2.0
    """
    _, z, draws = randomized_plan(p, alpha)
    with np.errstate(divide="ignore"):
        return np.where(draws, 1 + 1 / np.expm1(z), 2.0)[()]


def calibrated_bound(p: ArrayLike, *, alpha: ArrayLike = 0.0) -> Floats:
    """The expected ratio of `calibrated`, at most, where the true chance is within `alpha` of `p`.

    It is `1 + 2α + min(p + α, 2·sqrt((p + α)(1 − p + α)))`.

    It takes the `p` and the `alpha` of that rule.

    Examples
    --------
    >>> calibrated_bound([0.5, 0.9]).round(2)
    array([1.5, 1.6])
    """
    same_rows(p=p, alpha=alpha)
    v = chances(p)
    slack = one_or_each(alpha, "alpha", 0, 1)
    return np.asarray(1 + 2 * slack + np.minimum(v + slack, 2 * np.sqrt((v + slack) * (1 - v + slack))))[()]


def overall_bound(*, long_rate: float, brier: float, alpha: float = 0.0) -> float:
    """The expected ratio of `calibrated` over all rows, at most: `1 + 3α + min(P[Z > b], 2·sqrt(Brier + 3α))`.

    Parameters
    ----------
    long_rate : float
        The share of needs that outlast the break-even time.
    brier : float
        The Brier score of the predicted chances.
    alpha : float, default 0.0
        The most that any true chance differs from the predicted one.

    Examples
    --------
    >>> overall_bound(long_rate=0.5, brier=0.04)
    1.4
    """
    slack = real(alpha, "alpha", 0, 1)
    spread = 2 * math.sqrt(real(brier, "brier", 0, 1) + 3 * slack)
    return 1 + 3 * slack + min(real(long_rate, "long_rate", 0, 1), spread)


def randomized_bound(p: ArrayLike, *, alpha: ArrayLike = 0.0) -> Floats:
    """The expected ratio of `randomized`, at most, where the true chance is within `alpha` of `p`: `1 + q·z`.

    It takes the `p` and the `alpha` of that rule.

    Examples
    --------
    >>> float(randomized_bound(0.8).round(3))
    1.506
    """
    q, z, _ = randomized_plan(p, alpha)
    return 1 + q * z


def binary_bound(error_rate: float) -> float:
    """The expected ratio of `binary`, at most, if the classifier errs no more often than it was told: `1 + 2√ε`.

    A right prediction costs at most √ε extra, and a wrong one at most 1/√ε.

    Parameters
    ----------
    error_rate : float
        How often the classifier is wrong.

    Examples
    --------
    >>> binary_bound(0.04)
    1.4
    """
    return 1 + 2 * math.sqrt(real(error_rate, "error_rate", 0, 1))


def conformal_bound(
    low: ArrayLike, high: ArrayLike, *, price: ArrayLike, risk: float = 0.1, rent: float = 1.0
) -> Floats:
    """The expected ratio of `conformal`, at most, if *this* interval misses with chance at most `risk`.

    Parameters
    ----------
    low : array-like
        The lower end of each interval, in the durations' unit.
    high : array-like
        The upper end.
    risk : float, default 0.1
        The chance that an interval misses the duration.
    price, rent
        As in `cost`.

    Examples
    --------
    >>> float(conformal_bound(1, 5, price=30))
    1.1
    """
    return conformal_plan(low, high, price, risk, rent)[1]


def lower_bound(p: ArrayLike) -> Floats:
    """No fixed buy time has a lower expected ratio against every distribution: `1 + min(p, 2·sqrt(p(1 − p)))`.

    Parameters
    ----------
    p : float or array-like
        The chance that the need outlasts the break-even time.

    Examples
    --------
    >>> float(lower_bound(0.5))
    1.5
    """
    return calibrated_bound(p)


def hard_distribution(p: float, buy_time: float, *, price: float, rent: float = 1.0) -> tuple[Floats, Floats]:
    """Two durations and their chances, which hold this buy time to `lower_bound(p)` or worse.

    The short one ends just after buying, or at b. The long one, with chance `p`, outlasts both.

    Parameters
    ----------
    p : float
        The chance that the need outlasts the break-even time.
    buy_time : float
        The buy time to defeat.
    price : float
        What buying costs.
    rent : float, default 1.0
        What renting costs for one unit of time.

    Examples
    --------
    >>> durations, odds = hard_distribution(0.9, 10, price=30)
    >>> durations.round(), odds.round(1)
    (array([10., 60.]), array([0.1, 0.9]))
    """
    v = real(p, "p", 0, 1)
    k = real(buy_time, "buy_time", 0)
    b = float(break_even_time(positive(price, "price"), rent))
    return np.array([min(k + 1e-12 * b, b), 2 * max(k, b)]), np.array([1 - v, v])
