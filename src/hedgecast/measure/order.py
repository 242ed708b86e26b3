"""Noticing, from a log's own order, that its rows move together.

Most logs are in the order in which they were written. If rows that are near each other miss together, the sums of
their residuals over runs of rows vary more than independent rows allow. Row order is no clock, so this may widen an
interval, and never shows a drift.
"""

import math
from typing import Any, Self

import numpy as np
import scipy

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.options import whole
from hedgecast.inputs.sample import Sample
from hedgecast.jit import lean
from hedgecast.measure.tally import quantile_starts
from hedgecast.measure.units import BLOCKS
from hedgecast.saving import stored_array

RUNS = 1024  # The most that are kept. Each is a power of two rows long.
JOINED = (1, 4, 16, 64)  # The test looks at runs this many times as long too.
FEWEST_RUNS = 6
FEWEST_ROWS = 40
BINS = 16
MOST_CLASSES = 10  # With more, only the top label is looked at.
RISK = 0.02  # Of taking independent rows for dependent ones, which costs some power and no more.
GLANCE = 256
STEPS_SEEN = 1 << 16  # Of each batch.
ONE_WAY = 0.1  # With no more steps the other way than this share, rows of one score are sorted by outcome.
MIXED = 1 / 3  # The share of the runs of one score that must have both outcomes, for that to count.

WEIGHT, RESIDUAL = range(2)
SQUARED_WEIGHT, FIRST_MOMENT, SECOND_MOMENT = range(3)  # The residuals' moments are by the squared weights too.


class Order:
    """Sums over runs of consecutive rows, in bounded memory. Batches are taken to follow one another.

    Attributes
    ----------
    rows : int
        The number so far.
    """

    def __init__(self, n_classes: int) -> None:
        questions = 1 + n_classes * (2 < n_classes <= MOST_CLASSES)
        self.rows = 0
        self._level = 0
        self._runs = np.zeros((questions, RUNS, BINS, 2))
        self._bins = np.zeros((questions, BINS, 3))
        # For the outcome, and each question's forecast: the first value, the last, and whether it has risen and fallen.
        self._trends = np.zeros((1 + questions, 4))
        # How often the outcome has risen, and fallen, between neighbours of one score, and how often that has changed.
        self._steps = np.zeros(3)

    @classmethod
    def of(cls, sample: Sample) -> Self:
        """That of rows in memory."""
        order = cls(sample.n_classes)
        order.add(sample)
        return order

    def add(self, sample: Sample) -> None:
        """Add the next rows. A table of counts is in no order of trials, so it adds none."""
        if sample.counts is not None or not len(sample):
            return
        sample = _with_chances(sample)
        views = [sample if sample.n_classes == 2 else sample.top_label()]
        views += map(sample.one_against_rest, range(len(self._runs) - 1))
        self._make_room(len(sample))
        for view, runs, bins in zip(views, self._runs, self._bins, strict=True):
            _add_rows(view.p, view.y, view.weights, self.rows, self._level, runs, bins)
        outcomes = sample.y if sample.tied is None else np.where(sample.tied, 0.5, sample.y)
        self._follow(np.array([_trend_of(values) for values in (outcomes, *(view.p for view in views))]))
        chances = views[0].p[:STEPS_SEEN]
        same = np.flatnonzero(chances[1:] == chances[:-1])
        steps = outcomes[same + 1] - outcomes[same]
        self._steps += (steps > 0).sum(), (steps < 0).sum(), len(chances) - 1 - len(same)
        self.rows += len(sample)

    def __iadd__(self, other: "Order") -> Self:
        """Add rows that follow these."""
        if other.rows:
            self._make_room(other.rows)
            firsts = np.arange(0, other.rows, 1 << other._level)
            for own, theirs in zip(self._runs, other._runs, strict=True):
                np.add.at(own, (self.rows + firsts) >> self._level, theirs[: len(firsts)])
            self._bins += other._bins
            self._steps += other._steps
            self._follow(other._trends)
            self.rows += other.rows
        return self

    def rescale(self, factor: float) -> None:
        """Multiply every weight by `factor`."""
        self._runs *= factor
        self._bins *= factor**2

    @property
    def moves_together(self) -> bool:
        """Whether rows that are near each other miss together. A log that is sorted by score or outcome cannot tell."""
        is_sorted = (self._trends[:, 2] != self._trends[:, 3]).any()
        fewer, more = sorted(self._steps[:2])
        is_written_from_counts = fewer <= ONE_WAY * more and more >= max(MIXED * self._steps[2], 3)
        if self.rows < FEWEST_ROWS or is_sorted or is_written_from_counts:
            return False
        p_values = [p_value for question in range(len(self._runs)) for p_value in self._p_values(question)]
        return bool(p_values) and min(p_values) * len(p_values) < RISK

    @property
    def widening(self) -> float:
        """How many times as wide an interval must be as one for independent rows, going by blocks of them."""
        if not self.moves_together:
            return 1.0
        ratios = [1.0]
        for question in range(len(self._runs)):
            residuals, variances = self._centred(question)
            starts = quantile_starts(variances + 1e-300, BLOCKS)
            if len(starts) > 1 and variances.sum() > 0:
                ratio = np.sum(np.add.reduceat(residuals, starts) ** 2) / variances.sum() / (1 - 1 / len(starts))
                student = scipy.special.stdtrit(len(starts) - 1, 0.975) / scipy.special.ndtri(0.975)
                ratios.append(float(student * math.sqrt(ratio)))
        return max(ratios)

    def dump(self) -> dict[str, Any]:
        """As plain values and arrays."""
        sums = {"runs": self._runs[:, : self._used], "bins": self._bins, "trends": self._trends, "steps": self._steps}
        return {"rows": self.rows} | sums

    def restore(self, state: dict[str, Any]) -> None:
        """Take back what `dump` gave."""
        rows = whole(state["rows"], "rows", 0, 2**62)
        self._make_room(rows)
        self.rows = rows
        self._runs[:, : self._used] = stored_array(state, "runs", self._runs[:, : self._used].shape, [0, -1e100], 1e100)
        self._bins = stored_array(state, "bins", self._bins.shape, [0, -1e100, 0], 1e100)
        self._trends = stored_array(state, "trends", self._trends.shape)
        self._steps = stored_array(state, "steps", (3,), 0)

    @property
    def _used(self) -> int:
        return -(-self.rows >> self._level)

    def _make_room(self, arriving: int) -> None:
        level = level_for_rows(self.rows + arriving, RUNS)
        if level > self._level and self.rows:
            joined = np.add.reduceat(self._runs, np.arange(0, RUNS, min(1 << (level - self._level), RUNS)), axis=1)
            self._runs[:] = 0
            self._runs[:, : joined.shape[1]] = joined
        self._level = level

    def _follow(self, later: Floats) -> None:
        if not self.rows:
            self._trends = later.copy()
            return
        step = later[:, 0] - self._trends[:, 1]
        self._trends[:, 2:] = np.maximum(self._trends[:, 2:], later[:, 2:]) + np.column_stack((step > 0, step < 0)) > 0
        self._trends[:, 1] = later[:, 1]

    def _centred(self, question: int) -> tuple[Floats, Floats]:
        """Each run's residuals about their bins' means, and the variance that independent rows would give those."""
        weights, residuals = np.moveaxis(self._runs[question, : self._used], -1, 0)
        totals = np.maximum(weights.sum(axis=0), 1e-300)
        means = residuals.sum(axis=0) / totals
        squared_weights, first, second = self._bins[question].T
        squares = np.maximum(second - 2 * means * first + means**2 * squared_weights, 0)
        return residuals.sum(axis=1) - weights @ means, weights @ (squares / totals)

    def _p_values(self, question: int) -> list[float]:
        """For each length of run: of the sum of the runs' squares, as a multiple of a chi-squared (Satterthwaite)."""
        residuals, variances = self._centred(question)
        total = float(variances.sum())
        if not total > 1e-12 * self._bins[question, :, SECOND_MOMENT].sum():
            return []
        found = []
        for length in JOINED:
            starts = np.arange(0, len(residuals), length)
            if len(starts) >= FEWEST_RUNS and length << self._level > 1:
                freedom = 1 / np.sum((np.add.reduceat(variances, starts) / total) ** 2)
                ratio = np.sum(np.add.reduceat(residuals, starts) ** 2) / total
                found.append(float(scipy.special.chdtrc(freedom, freedom * ratio)))
        return found


def level_for_rows(rows: int, most: int) -> int:
    """The least power of two for which runs of that many rows are at most `most`."""
    return (max(rows - 1, 0) // most).bit_length()


def _with_chances(sample: Sample) -> Sample:
    """Bare scores are only to be put in bins, for which any rising map will do."""
    if sample.scale != "score":
        return sample.as_probabilities()
    values = np.arcsinh(sample.p)
    standard = (values - values.mean()) / (values.std() or 1)
    return Sample(sample.y, scipy.special.expit(standard), sample.weights, tied=sample.tied)


def _trend_of(values: Floats | Ints) -> list[float]:
    for part in (values[:GLANCE], values):
        rises, falls = (part[1:] > part[:-1]).any(), (part[1:] < part[:-1]).any()
        if rises and falls:
            break
    return [float(values[0]), float(values[-1]), float(rises), float(falls)]


@lean
def _add_rows(p: Floats, y: Ints, weights: Floats | None, first: int, level: int, runs: Floats, bins: Floats) -> None:
    for row in range(len(p)):
        place = np.uint32(min(math.sqrt(p[row]) * BINS, BINS - 1))  # The root makes the bins finer for rare events.
        weight = 1.0 if weights is None else weights[row]
        residual = weight * (y[row] - p[row])
        run = np.uint64((first + row) >> level)
        runs[run, place, WEIGHT] += weight
        runs[run, place, RESIDUAL] += residual
        bins[place, SQUARED_WEIGHT] += weight * weight
        bins[place, FIRST_MOMENT] += weight * residual
        bins[place, SECOND_MOMENT] += residual * residual
