"""Scores for quantiles and intervals. Quantiles that cross are scored as they are given."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.inputs.arrays import Floats, aligned, column, numbers
from hedgecast.inputs.options import fraction
from hedgecast.inputs.quantiles import LARGEST, pinball_losses, read_levels, read_quantiles
from hedgecast.saving import require


def pinball_loss(y: ArrayLike, q: ArrayLike, *, levels: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
    """The mean over rows and levels of the quantile loss, in the outcome's unit. Lower is better.

    A quantile at the level α loses α for each unit that it is too low, and 1 − α for each that it is too high. With
    the median and pairs of levels around it, twice this is the weighted interval score (WIS).

    Parameters
    ----------
    y : array-like of shape (n,)
        The outcomes.
    q : array-like of shape (n,) or (n, levels)
        The quantiles. A single column stands for every level.
    levels : float or array-like
        Their levels, ascending.
    sample_weight : array-like, optional
        Weights of 0 or more.

    Examples
    --------
    >>> round(pinball_loss([10], [[8, 12]], levels=[0.1, 0.9]), 6)
    0.2
    """
    aligned(y=y, q=q)
    checked = read_levels(levels)
    losses = pinball_losses(read_outcomes(y), read_quantiles(q, len(checked)), checked)
    return float(np.average(losses, weights=weights_of(y, sample_weight)))


def coverage(y: ArrayLike, q: ArrayLike, *, sample_weight: ArrayLike | None = None) -> Any:
    """The share of the outcomes that are at or below each column of quantiles. `audit` also allows for ties.

    Parameters
    ----------
    y, q, sample_weight
        As in `pinball_loss`.

    Examples
    --------
    >>> coverage([1, 5], [[0, 4], [0, 4]])
    array([0. , 0.5])
    """
    aligned(y=y, q=q)
    given = numbers(q, "q", -LARGEST, LARGEST)
    require(given.ndim in (1, 2), f"q must be one column of quantiles or several, but its shape is {given.shape}")
    shares = np.average(read_outcomes(y) <= given.T, axis=-1, weights=weights_of(y, sample_weight))
    return float(shares) if given.ndim == 1 else shares


def interval_score(
    y: ArrayLike, low: ArrayLike, high: ArrayLike, *, level: float, sample_weight: ArrayLike | None = None
) -> float:
    """The mean width of central intervals, and `2 / (1 − level)` for each unit by which an outcome is outside.

    Parameters
    ----------
    y, sample_weight
        As in `pinball_loss`.
    low, high : array-like
        The ends of each interval.
    level : float
        The share of outcomes that they are meant to hold, such as 0.8.

    References
    ----------
    Gneiting and Raftery 2007, "Strictly proper scoring rules, prediction, and estimation".

    Examples
    --------
    >>> round(interval_score([10, 13], [8, 8], [12, 12], level=0.8), 6)
    9.0
    """
    aligned(y=y, low=low, high=high)
    tail = (1 - fraction(level, "level")) / 2
    ends = np.column_stack([column(low, "low", -LARGEST, LARGEST), column(high, "high", -LARGEST, LARGEST)])
    losses = pinball_losses(read_outcomes(y), ends, np.array([tail, 1 - tail]))
    return float(np.average(losses, weights=weights_of(y, sample_weight))) * 2 / tail


def read_outcomes(y: Any) -> Floats:
    """A column of quantities."""
    return column(y, "y", -LARGEST, LARGEST)


def weights_of(y: Any, sample_weight: ArrayLike | None) -> Floats | None:
    """Checked weights, of which the largest is 1."""
    if sample_weight is None:
        return None
    aligned(y=y, sample_weight=sample_weight)
    weights = column(sample_weight, "sample_weight", 0)
    require(weights.any(), "sample_weight is zero in every row")
    return np.asarray(weights / weights.max())
