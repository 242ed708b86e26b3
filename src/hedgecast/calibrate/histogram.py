"""Histogram binning, with confidence intervals that hold for all bins at once."""

import numpy as np

from hedgecast.calibrate.calibrator import WithIntervals, are_probabilities, ascending, check_scale, comparable
from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import WRITTEN, Floats, Scale
from hedgecast.inputs.options import choice, fraction, whole
from hedgecast.inputs.sample import Sample
from hedgecast.measure.dependence import INDEPENDENT, Dependence
from hedgecast.measure.errors import Strategy, binary_views
from hedgecast.measure.intervals import rate_intervals
from hedgecast.measure.noise import effective_rows
from hedgecast.measure.tally import Tally


class Histogram(WithIntervals):
    """Each bin of scores is mapped to its observed rate.

    With probability `level`, `predict_interval` covers the true rate of every bin at once (Clopper–Pearson, with
    a union bound). That assumes independent rows from the source on which it is later used. With unequal weights,
    `clusters` or `times` it is approximate. A uniform bin that got no rows predicts its midpoint, with the
    interval [0, 1].

    Parameters
    ----------
    bins : int, default 15
        How many bins.
    strategy : {"quantile", "uniform"}, default "quantile"
        Whether the bins are equally full, or equally wide.
    level : float, default 0.95
        The chance that all the intervals cover.
    scale : {"probability", "percent", "odds", "logprob", "logit", "score"}, default "probability"
        What the scores are. A "score" is any other number.

    References
    ----------
    Zadrozny and Elkan 2001, "Obtaining calibrated probability estimates from decision trees and naive Bayesian
    classifiers".

    Examples
    --------
    >>> low, high = Histogram(bins=1).fit([0.5] * 100, [0, 1] * 50).predict_interval([0.5])
    >>> low.round(3), high.round(3)
    (array([0.398]), array([0.602]))
    """

    _heeds_dependence = True

    def __init__(
        self, *, bins: int = 15, strategy: Strategy = "quantile", level: float = 0.95, scale: Scale = "probability"
    ) -> None:
        whole(bins, "bins", 1, limits.BINS)
        fraction(level, "level")
        self.bins = bins
        self.level = level
        self.scale = check_scale(scale)
        self.strategy = choice(strategy, "strategy", ("uniform", "quantile"))
        if strategy == "uniform" and scale not in WRITTEN:
            raise InputError('uniform bins need probabilities: use strategy="quantile"')

    def learn_rows(self, sample: Sample, dependence: Dependence) -> None:
        values, _ = comparable(sample.p, sample.scale)
        views = binary_views(Sample(sample.y, values, sample.weights, counts=sample.counts), "classwise")
        self.tables_ = [self._table(Tally.of(view), len(views), view, dependence) for view in views]

    def fit_column(self, tally: Tally, scale: Scale, columns: int) -> Floats:
        return self._table(tally, columns, None, INDEPENDENT)

    def _table(self, tally: Tally, columns: int, view: Sample | None, dependence: Dependence) -> Floats:
        """Rows of lower edges, rates, lows and highs."""
        limits.within(self.bins * columns, limits.STATE_NUMBERS // 4, "bins over all classes", "use fewer")
        starts = tally.uniform_starts(self.bins) if self.strategy == "uniform" else tally.quantile_starts(self.bins)
        bins = tally.pooled(starts)
        risk = (1 - self.level) / columns
        # Scores may be on any scale, so each bin stands in the sums by unit as a made-up probability.
        cuts = np.arange(len(bins)) / len(bins)
        ways = {}
        if view is not None and dependence:
            numbered = Sample(view.y, cuts[_bin(tally.score[starts], view.p)], view.weights, counts=view.counts)
            ways = dependence.tables(numbered, cuts).independent_units()
        rows = effective_rows(bins, cuts, ways, tail=risk / (2 * len(bins)))
        found = np.stack((tally.score[starts], bins.rate, *rate_intervals(bins.rate, rows, risk)))
        if self.strategy == "quantile":
            return found
        edges = np.arange(self.bins) / self.bins
        table = np.stack((edges, edges + 0.5 / self.bins, np.zeros(self.bins), np.ones(self.bins)))
        table[1:, _bin(edges, found[0])] = found[1:]
        return table

    def predict_column(self, table: Floats, values: Floats, scale: Scale) -> Floats:
        return np.asarray(table[1, _bin(table[0], values)])

    def interval_column(self, table: Floats, values: Floats) -> tuple[Floats, Floats]:
        low, high = table[2:, _bin(table[0], values)]
        return low, high

    def is_sound(self, table: Floats) -> bool:
        return len(table) == 4 and ascending(table[0]) and are_probabilities(table[1:])


def _bin(edges: Floats, values: Floats) -> np.ndarray:
    return np.searchsorted(edges[1:], values, side="right")
