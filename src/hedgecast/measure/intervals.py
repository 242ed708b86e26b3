"""Confidence intervals for rates and means, assuming independent rows."""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from hedgecast.inputs.arrays import Floats
from hedgecast.measure.display import figure
from hedgecast.measure.tally import Tally


@dataclass(frozen=True)
class Estimate:
    """A mean, with its 95% confidence interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        margin = self.high - self.value
        if not margin > 1e-12 * abs(self.value):
            return figure(self.value)
        if not 1e-6 < margin < math.inf:
            return f"{figure(self.value)} ± {figure(margin)}"
        digits = max(1 - math.floor(math.log10(margin)), 0)
        return f"{self.value:,.{digits}f} ± {margin:,.{digits}f}"


def estimate(values: Floats, weights: Floats | None = None) -> Estimate:
    """Student's interval. For a paired one, pass the differences."""
    share = np.full(len(values), 1 / len(values)) if weights is None else weights / weights.sum()
    mean, rows = float(share @ values), 1 / float(share @ share)
    if rows < 1.001 or not math.isfinite(mean):
        return Estimate(mean, -math.inf, math.inf)
    spread = math.sqrt(np.sum((share * (values - mean)) ** 2) * rows / (rows - 1))
    margin = float(scipy.special.stdtrit(rows - 1, 0.975)) * spread
    return Estimate(mean, mean - margin, mean + margin)


def rate_intervals(bins: Tally, risk: float) -> tuple[Floats, Floats]:
    """Clopper–Pearson intervals that cover every bin's rate at once, but for a chance of `risk`."""
    tail = risk / (2 * len(bins))
    hits, misses = bins.rows * bins.rate, bins.rows * (1 - bins.rate)
    low = np.where(hits > 1e-9, scipy.special.betaincinv(np.maximum(hits, 1e-9), misses + 1, tail), 0.0)
    high = np.where(misses > 1e-9, scipy.special.betainccinv(hits + 1, np.maximum(misses, 1e-9), tail), 1.0)
    return low, high
