"""Levels, and a model's quantiles at them."""

from typing import Any

import numpy as np

from hedgecast.inputs import limits
from hedgecast.inputs.arrays import Floats, floats, numbers
from hedgecast.inputs.errors import InputError

LARGEST = 1e100  # Of a quantity, so that sums of squares cannot overflow.
LEVEL_DECIMALS = 6  # Levels that agree to here are one, as 1 − 0.9 and 0.1 are.


def read_levels(levels: Any) -> Floats:
    """Rounded levels, which ascend from above 0 to below 1."""
    found = np.atleast_1d(floats(levels, "levels")).round(LEVEL_DECIMALS)
    if found.ndim != 1 or not len(found) or not ((found > 0) & (found < 1)).all():
        raise InputError(f"levels must be shares between 0 and 1, such as [0.1, 0.5, 0.9], not {levels!r:.80}")
    if (np.diff(found) <= 0).any():
        raise InputError(f"levels must ascend, as the columns of quantiles do, and these do not: {levels!r:.80}")
    limits.within(len(found), limits.LEVELS, "levels", "keep those that you act on")
    return found


def read_quantiles(q: Any, count: int, name: str = "q") -> Floats:
    """A row for each forecast, and a column for each of `count` levels. A single column is a point forecast."""
    found = numbers(q, name, -LARGEST, LARGEST)
    if found.ndim == 1 or found.shape[1:] == (1,):
        return np.repeat(found.reshape(-1, 1), count, axis=1)
    if found.shape[1:] != (count,):
        raise InputError(
            f"{name} must have a column for each of the {count} levels, or be one column of point forecasts, but its "
            f"shape is {found.shape}"
        )
    return np.ascontiguousarray(found)


def pinball_losses(y: Floats, quantiles: Floats, levels: Floats) -> Floats:
    """Each row's mean over the levels."""
    misses = y[:, None] - quantiles
    return np.asarray((misses @ levels - np.minimum(misses, 0).sum(axis=1)) / len(levels))
