"""Histogram binning, with confidence intervals that hold for all bins at once."""

import numpy as np

from hedgecast.calibrate.calibrator import WithIntervals, are_probabilities, ascending, check_scale
from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import Floats, Scale
from hedgecast.inputs.options import choice, fraction, whole
from hedgecast.measure.errors import Strategy
from hedgecast.measure.intervals import rate_intervals
from hedgecast.measure.tally import Tally


class Histogram(WithIntervals):
    """Each bin of scores is mapped to its observed rate (Zadrozny and Elkan 2001).

    With probability `level`, `predict_interval` covers the true rate of every bin at once (Clopper–Pearson, with
    a union bound). That assumes independent rows from the source on which it is later used, and is approximate
    with unequal weights. A uniform bin that got no rows predicts its midpoint, with the interval [0, 1].

    >>> low, high = Histogram(bins=1).fit([0.5] * 100, [0, 1] * 50).predict_interval([0.5])
    >>> low.round(3), high.round(3)
    (array([0.398]), array([0.602]))
    """

    def __init__(
        self, *, bins: int = 15, strategy: Strategy = "quantile", level: float = 0.95, scale: Scale = "probability"
    ) -> None:
        whole(bins, "bins", 1, limits.BINS)
        fraction(level, "level")
        self.bins, self.level, self.scale = bins, level, check_scale(scale)
        self.strategy = choice(strategy, "strategy", ("uniform", "quantile"))
        if strategy == "uniform" and scale != "probability":
            raise InputError('uniform bins need probabilities: use strategy="quantile"')

    def _fit_column(self, tally: Tally, scale: Scale, columns: int) -> Floats:
        """Rows of lower edges, rates, lows and highs."""
        limits.within(self.bins * columns, limits.STATE_NUMBERS // 4, "bins over all classes", "use fewer")
        starts = tally.uniform_starts(self.bins) if self.strategy == "uniform" else tally.quantile_starts(self.bins)
        bins = tally.pooled(starts)
        found = np.stack((tally.score[starts], bins.rate, *rate_intervals(bins, (1 - self.level) / columns)))
        if self.strategy == "quantile":
            return found
        edges = np.arange(self.bins) / self.bins
        table = np.stack((edges, edges + 0.5 / self.bins, np.zeros(self.bins), np.ones(self.bins)))
        table[1:, _bin(edges, found[0])] = found[1:]
        return table

    def _predict_column(self, table: Floats, values: Floats, scale: Scale) -> Floats:
        return np.asarray(table[1, _bin(table[0], values)])

    def _interval_column(self, table: Floats, values: Floats) -> tuple[Floats, Floats]:
        low, high = table[2:, _bin(table[0], values)]
        return low, high

    def _is_sound(self, table: Floats) -> bool:
        return len(table) == 4 and ascending(table[0]) and are_probabilities(table[1:])


def _bin(edges: Floats, values: Floats) -> np.ndarray:
    return np.searchsorted(edges[1:], values, side="right")
