"""Streams of quantities, and opponents for a forecaster of quantiles."""

import numpy as np
import scipy

LEVELS = [0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95]
SCORES = scipy.special.ndtri(LEVELS)


def calibrated(rng, rows, each_day=1, shared=0.0):
    """Outcomes, their true quantiles and their days. A day's shock has this share of the variance."""
    days = np.arange(rows) // each_day
    noise = np.sqrt(shared) * rng.normal(size=days[-1] + 1)[days] + np.sqrt(1 - shared) * rng.normal(size=rows)
    centres, spreads = rng.normal(0, 5, rows), rng.uniform(1, 3, rows)
    return centres + spreads * noise, centres[:, None] + spreads[:, None] * SCORES, days


# Each sees the forecast, and chooses an outcome from -5 to 5.
OPPONENTS = {
    "just above": lambda quantiles, row: quantiles[-1] + 0.01,
    "on the median's far side": lambda quantiles, row: -5.0 if quantiles[3] > 0 else 5.0,
    "between two levels": lambda quantiles, row: (quantiles[1] + quantiles[2]) / 2,
    "in long swings": lambda quantiles, row: quantiles[0] - 1 if row // 3000 % 2 else quantiles[-1] + 1,
}


def play(forecaster, opponent, rows, delay):
    """The outcomes and the forecasts."""
    outcomes = np.empty(rows)
    issued = np.empty((rows, len(LEVELS)))
    for row in range(rows):
        issued[row] = forecaster.forecast(SCORES).quantiles
        outcomes[row] = min(max(opponent(issued[row], row), -5.0), 5.0)
        if row >= delay:
            forecaster.observe(row - delay, outcomes[row - delay])
    return outcomes, issued


def coverage_error(y, quantiles, levels=LEVELS):
    """At the worst level. A tie may count either way."""
    below, at_or_below = (y[:, None] < quantiles).mean(axis=0), (y[:, None] <= quantiles).mean(axis=0)
    return float(np.maximum(below - levels, levels - at_or_below).clip(0).max())
