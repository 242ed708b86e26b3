"""Rules that turn a prediction into a buy time, in the durations' unit. `price` may differ from row to row."""

import math

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.decide.rent_or_buy.terms import break_even_time, chances, one_or_each, same_rows
from hedgecast.inputs.arrays import Bools, Floats, aligned, column, numbers, refuse, times
from hedgecast.inputs.options import fraction, generator, real
from hedgecast.jit import lean
from hedgecast.threads import over_blocks

PIVOT = 1 / (math.e - 1)  # Up to this chance of a long need, no rule beats breaking even.


def break_even(*, price: ArrayLike, rent: float = 1.0) -> Floats:
    """Buy once the rent paid equals the price. The ratio is never above 2, and it needs no prediction.

    Parameters
    ----------
    price, rent
        As in `cost`.

    References
    ----------
    Karlin, Manasse, Rudolph and Sleator 1988, "Competitive snoopy caching".

    Examples
    --------
    >>> float(break_even(price=10, rent=2))
    5.0
    """
    return break_even_time(price, rent)


def trust(long: ArrayLike, *, price: ArrayLike, doubt: float = 0.5, rent: float = 1.0) -> Floats:
    """Buy at `λb` where the need is predicted `long`, and at `b/λ` elsewhere.

    `doubt` is the trust parameter λ, above 0 and at most 1. The ratio is at most `1 + λ` where the prediction
    is right, and `1 + 1/λ` always.

    Parameters
    ----------
    long : array-like of bool
        Whether each need is predicted to outlast the break-even time.
    doubt : float, default 0.5
        The lower it is, the more the prediction is trusted.
    price, rent
        As in `cost`.

    References
    ----------
    Purohit, Svitkina and Kumar 2018, "Improving online algorithms via ML predictions".

    Examples
    --------
    >>> trust([True, False], price=10)
    array([ 5., 20.])
    """
    same_rows(long=long, price=price)
    doubt = real(doubt, "doubt", 1e-12, 1)
    return break_even_time(price, rent) * np.where(_yes_or_no(long), doubt, 1 / doubt)


def binary(long: ArrayLike, *, price: ArrayLike, error_rate: float, rent: float = 1.0) -> Floats:
    """Buy at `b·sqrt(ε)` where a classifier with error rate ε says `long`, else at b.

    Parameters
    ----------
    long : array-like of bool
        Whether each need is predicted to outlast the break-even time.
    error_rate : float
        How often the classifier is wrong.
    price, rent
        As in `cost`.

    References
    ----------
    Anand, Ge and Panigrahi 2020, "Customizing ML predictions for online algorithms".

    Examples
    --------
    >>> binary([True, False], price=10, error_rate=0.04)
    array([ 2., 10.])
    """
    same_rows(long=long, price=price)
    early = math.sqrt(real(error_rate, "error_rate", 0, 1))
    return break_even_time(price, rent) * np.where(_yes_or_no(long), early, 1.0)


def calibrated(p: ArrayLike, *, price: ArrayLike, alpha: ArrayLike = 0.0, rent: float = 1.0) -> Floats:
    """Buy at b if `p ≤ (4 + 3α)/5`, else at `b·sqrt((1 − p + α)/(p + α))`.

    `alpha` is the most that the true chance may differ from `p`: one number, or one per row. From a `Histogram`,
    take `np.maximum(high - p, p - low)`. With `p = 1` and `alpha = 0` it buys at once, at an unbounded worst ratio.

    Parameters
    ----------
    p : float or array-like
        The chance that the need outlasts the break-even time.
    alpha : float or array-like, default 0.0
        The most that the true chance may differ from `p`.
    price, rent
        As in `cost`.

    References
    ----------
    Shen, Vitercik and Wikum 2025, "Algorithms with calibrated machine learning predictions".

    Examples
    --------
    >>> calibrated([0.8, 0.9], price=30).round(1)
    array([30., 10.])
    """
    same_rows(p=p, alpha=alpha, price=price)
    v = chances(p)
    slack = one_or_each(alpha, "alpha", 0, 1)
    early = np.sqrt((1 - v + slack) / np.maximum(v + slack, 0.8))
    return break_even_time(price, rent) * np.where(v <= (4 + 3 * slack) / 5, 1.0, early)


def randomized(
    p: ArrayLike, *, price: ArrayLike, alpha: ArrayLike = 0.0, rent: float = 1.0, seed: int | None = None
) -> Floats:
    """Draw the buy time with the least expected ratio in the worst case, which is never above e/(e − 1) = 1.582.

    Let q be the point within `alpha` of `p` that is nearest `1/(e − 1)`. If q is no greater, buy at b. Otherwise
    solve `e^z − z = 1/q` and buy at `b·ln(1 + U(e^z − 1))`, with U uniform. Each decision needs a fresh U, so
    do not reuse a seed from call to call.

    Parameters
    ----------
    p : float or array-like
        The chance that the need outlasts the break-even time.
    alpha : float or array-like, default 0.0
        The most that the true chance may differ from `p`.
    price, rent
        As in `cost`.
    seed : int, optional
        Makes the random draws repeatable. By default they are fresh.

    References
    ----------
    Kodialam 2019, "Optimal algorithms for ski rental with soft machine-learned predictions", has a related rule. This
    one is derived.

    Examples
    --------
    >>> randomized([0.5, 0.9], price=10, seed=0) < 10
    array([False,  True])
    """
    same_rows(p=p, alpha=alpha, price=price)
    b = break_even_time(price, rent)
    _, z, draws = randomized_plan(p, alpha)
    uniform = generator(seed, "buy times").random(np.broadcast_shapes(z.shape, b.shape))
    return b * np.where(draws, np.log1p(uniform * np.expm1(z)), 1.0)


def randomized_plan(p: ArrayLike, alpha: ArrayLike) -> tuple[Floats, Floats, Bools]:
    """The worst chance q, the latest buy time z as a share of b, and whether the time is drawn at all."""
    same_rows(p=p, alpha=alpha)
    v = chances(p)
    slack = one_or_each(alpha, "alpha", 0, 1)
    q = np.asarray(np.clip(PIVOT, v - slack, v + slack))
    z = np.empty(q.size)
    over_blocks(lambda rows: _latest_shares(q.reshape(-1)[rows], z[rows]), q.size)
    return q, z.reshape(q.shape), v + slack > PIVOT


@lean
def _latest_shares(q: Floats, z: Floats) -> None:
    """Solve `e^z − z = 1/q` by its series and one Halley step. Lambert's W is slower, and loses digits near q = 1."""
    for i in range(len(q)):
        if q[i] <= PIVOT:
            z[i] = 1.0
            continue
        excess = (1 - q[i]) / q[i]
        s = math.sqrt(2 * excess)
        root = s * (1 + s * (-1 / 6 + s * (1 / 36 + s * (-1 / 270 + s * (1 / 4320 + s / 17010)))))
        if s > 1e-2:
            slope = math.exp(root) - 1
            miss = slope - root - excess
            root -= miss * slope / (slope * slope - miss * (slope + 1) / 2)
        z[i] = root


def conformal(low: ArrayLike, high: ArrayLike, *, price: ArrayLike, risk: float = 0.1, rent: float = 1.0) -> Floats:
    """The buy time for an interval that misses the duration with chance at most `risk`, δ.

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

    References
    ----------
    Sun and others 2024, "Online algorithms with uncertainty-quantified predictions".

    Examples
    --------
    >>> conformal([1, 40], [5, 90], price=30).round(1)
    array([30., 10.])
    """
    return conformal_plan(low, high, price, risk, rent)[0]


def conformal_plan(
    low: ArrayLike, high: ArrayLike, price: ArrayLike, risk: float, rent: float
) -> tuple[Floats, Floats]:
    """The buy time, and the bound on its expected ratio."""
    same_rows(low=low, high=high, price=price)
    lows, highs = np.broadcast_arrays(one_or_each(low, "low"), times(high, "high"))
    if (lows > highs).any():
        refuse(lows, lows > highs, "low", "it must not be above high")
    b = break_even_time(price, rent)
    risk = fraction(risk, "risk")
    odds = risk / (1 - risk)
    with np.errstate(divide="ignore", over="ignore"):
        reach = b / np.minimum(lows, b)
        early = np.minimum(lows, b) * np.minimum(1, np.sqrt(odds * reach))
    if_early = np.where(odds * reach < 1, risk + (1 - risk) * (reach + 2 * np.sqrt(odds * reach)), 1 + reach)
    if_late = risk + highs / b
    cases = [highs < b, lows > b, np.minimum(if_early, if_late) >= 2, if_early <= if_late]
    buy_time = np.select(cases, [b, early, b, early], highs)
    return buy_time[()], np.select(cases, [1 + risk, if_early, 2, if_early], if_late)[()]


def conformal_intervals(
    predicted: ArrayLike, *, past_predicted: ArrayLike, past_durations: ArrayLike, risk: float = 0.1
) -> tuple[Floats, Floats]:
    """Split-conformal `(low, high)` around a model's predicted durations, from its errors on rows it did not fit.

    For exchangeable rows, each end is passed with chance at most `risk/2`. That is on average over rows, not for
    each prediction. With too few past rows the interval runs from 0 to infinity.

    Parameters
    ----------
    predicted : array-like
        The predicted durations of the new rows.
    past_predicted : array-like
        Those of past rows that did not fit the model.
    past_durations : array-like
        How long those really lasted.
    risk : float, default 0.1
        The chance that an interval misses the duration.

    References
    ----------
    Lei and others 2018, "Distribution-free predictive inference for regression".

    Examples
    --------
    >>> conformal_intervals([100], past_predicted=[10] * 19, past_durations=range(1, 20))
    (array([91.]), array([109.]))
    """
    aligned(past_predicted=past_predicted, past_durations=past_durations)
    past = column(past_predicted, "past_predicted")
    errors = np.sort(times(past_durations, "past_durations") - past)
    rank = int(fraction(risk, "risk") / 2 * (len(errors) + 1) + 1e-9)
    below, above = (errors[rank - 1], errors[-rank]) if rank else (-math.inf, math.inf)
    centre = column(predicted, "predicted")
    return np.maximum(centre + below, 0), np.maximum(centre + above, 0)


def _yes_or_no(long: ArrayLike) -> Bools:
    said = one_or_each(numbers(long, "long"), "long", 0, 1)
    if (said % 1).any():
        refuse(said, said % 1 > 0, "long", "it must be true or false; for probabilities use calibrated")
    return said > 0
