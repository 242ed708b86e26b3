"""The terms of the problem, checked, and what a buy time costs under them."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.inputs.arrays import Floats, aligned, binary_scores, numbers, one_dimensional, refuse, times
from hedgecast.inputs.options import real

# Of a price or a rent, so that no ratio of times overflows.
LEAST = 1e-100
MOST = 1e100


def one_or_each(values: ArrayLike, name: str, low: float = 0, high: float = math.inf) -> Floats:
    """One finite number for all rows, or one for each."""
    array = numbers(values, name, low, high)
    return one_dimensional(array, name) if array.ndim else array


def chances(p: ArrayLike) -> Floats:
    """One probability for all rows, or one for each."""
    return binary_scores(p) if np.ndim(p) else numbers(p, "p", 0, 1)


def same_rows(**columns: Any) -> None:
    """Refuse columns that do not line up. A single number goes with any."""
    aligned(**{name: values for name, values in columns.items() if np.ndim(values)})


def break_even_time(price: ArrayLike, rent: float) -> Floats:
    """The time after which the rent has come to the price."""
    prices = one_or_each(price, "price", -math.inf)
    if prices.min() <= 0:
        refuse(prices, prices <= 0, "price", "it must be above 0: what is free is best bought at once")
    return one_or_each(prices, "price", LEAST, MOST) / real(rent, "rent", LEAST, MOST)


def time_paid(durations: Floats, buy_time: Floats, b: Any) -> Floats:
    """The cost, in units of rented time."""
    return np.where(durations <= buy_time, durations, buy_time + b)


def over_hindsight(paid: Floats, durations: Floats, b: Any) -> Floats:
    """What was paid, over the least that could have been."""
    best = np.minimum(durations, b)
    with np.errstate(all="ignore"):
        return np.where(best > 0, paid / best, 1.0)


def cost(durations: ArrayLike, buy_time: ArrayLike, *, price: ArrayLike, rent: float = 1.0) -> Floats:
    """What each row costs, in the price's unit. A need that ends at the buy time itself is not bought for.

    Parameters
    ----------
    durations : array-like
        How long each need lasted.
    buy_time : float or array-like
        When to buy, in the durations' unit. Infinity means never.
    price : float or array-like
        What buying costs: one price, or one per row.
    rent : float, default 1.0
        What renting costs for one unit of time.

    Examples
    --------
    >>> cost([2, 9], 4, price=10, rent=2)
    array([ 4., 18.])
    """
    same_rows(durations=durations, buy_time=buy_time, price=price)
    b = break_even_time(price, rent)
    return rent * time_paid(times(durations, "durations"), times(buy_time, "buy_time"), b)


def competitive_ratio(durations: ArrayLike, buy_time: ArrayLike, *, price: ArrayLike, rent: float = 1.0) -> Floats:
    """Each row's cost over the least that hindsight would pay. A duration of 0 costs nothing, and has ratio 1.

    It takes the arguments of `cost`.

    Examples
    --------
    >>> competitive_ratio([0, 2, 50], 10, price=10)
    array([1., 1., 2.])
    """
    same_rows(durations=durations, buy_time=buy_time, price=price)
    lengths = times(durations, "durations")
    b = break_even_time(price, rent)
    return over_hindsight(time_paid(lengths, times(buy_time, "buy_time"), b), lengths, b)[()]


def stretch_of(max_ratio: float | None) -> float:
    """How many times sooner or later than break-even a cap allows: a hair less, so that rounding cannot pass it."""
    return math.inf if max_ratio is None else max((max_ratio - 1) * (1 - 1e-14), 1.0)
