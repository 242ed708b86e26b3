"""Cross-validation: cutting rows into folds, and predicting each fold from rows that are independent of it."""

import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hedgecast.calibrate.calibrator import Calibrator
from hedgecast.inputs.arrays import Bools, Floats, Ints, Scale, probabilities
from hedgecast.inputs.sample import Sample
from hedgecast.measure.dependence import INDEPENDENT, Dependence
from hedgecast.saving import require


@dataclass(frozen=True)
class Folds:
    """The `number` of each row's fold. If `forward`, folds are in time order, and only earlier ones predict.

    `known_in` is then the fold during which each row's outcome becomes known, where that is not its own.
    """

    number: Ints
    forward: bool = False
    known_in: Ints | None = None

    def take(self, rows: Bools) -> "Folds":
        """Some of the rows."""
        return Folds(self.number[rows], self.forward, None if self.known_in is None else self.known_in[rows])

    def delayed(self, times: Floats, delay: int) -> "Folds":
        """The same folds, where an outcome is known only once this many later rows have been forecast."""
        require(self.forward, "a delay needs the rows in order, but there are too few different times to tell it")
        order = np.argsort(times, kind="stable")
        known_in = np.empty_like(self.number)
        known_in[order] = self.number[order][np.minimum(np.arange(len(order)) + min(delay, len(order)), len(order) - 1)]
        return Folds(self.number, True, known_in)

    def late_by(self, times: Floats, seconds: float) -> "Folds":
        """The same, where it is known this long after its forecast."""
        require(self.forward, "a delay needs the rows in order, but there are too few different times to tell it")
        order = np.argsort(times, kind="stable")
        last_unaware = np.searchsorted(times[order], times + seconds, side="right") - 1
        return Folds(self.number, True, self.number[order][last_unaware])

    def before(self, number: int) -> Bools:
        """The rows from which a fold may be predicted."""
        if not self.forward:
            return np.asarray(self.number != number)
        return np.asarray((self.number if self.known_in is None else self.known_in) < number)

    @property
    def judged(self) -> Bools:
        """The rows that some other fold can predict."""
        first = (self.number if self.known_in is None else self.known_in).min()
        if self.forward:
            return np.asarray(self.number > first)
        return np.full(len(self.number), self.number.max() > first)


def folds_of(y: Ints, dependence: Dependence, count: int, rng: np.random.Generator) -> Folds:
    """Blocks of time if there are times, or else whole clusters, or else rows, with each outcome spread evenly."""
    ticks = dependence.ticks
    if ticks and (ticks.count >= count or not dependence.clusters):
        sizes = np.bincount(ticks.codes, dependence.counts).astype(np.int64)
        earlier_rows = np.cumsum(sizes) - sizes
        return Folds((earlier_rows * count // sizes.sum())[ticks.codes], forward=True)
    if clusters := dependence.clusters:
        return Folds((rng.permutation(clusters.count) % count)[clusters.codes])
    number = np.empty(len(y), np.int64)
    number[np.lexsort((rng.random(len(y)), y))] = np.arange(len(y)) % count
    return Folds(number)


class Cut(NamedTuple):
    """A `sample` and its `dependence`, cut into `folds`. `rows` says where each of its rows comes from."""

    sample: Sample
    dependence: Dependence
    folds: Folds
    rows: Ints | slice


def cut_into_folds(sample: Sample, dependence: Dependence, count: int, rng: np.random.Generator) -> Cut:
    """`folds_of`, but that independent trials which came as one count are dealt among the folds, as rows would be."""
    if sample.counts is None or dependence:
        return Cut(sample, dependence, folds_of(sample.y, dependence, count, rng), slice(None))
    dealt, rows, number = sample.dealt(count, rng)
    return Cut(dealt, Dependence(counts=dealt.counts), Folds(number), rows)


def out_of_fold(
    calibrator: Calibrator | None, sample: Sample, folds: Folds, dependence: Dependence = INDEPENDENT
) -> Floats:
    """Each row's probability from a fit on other folds. A row that is not `judged` gets NaN."""
    if calibrator is None:
        return as_given(sample.p, sample.scale)
    calibrated = np.full_like(sample.p, np.nan)
    for number in np.unique(folds.number[folds.judged]):
        held = folds.number == number
        others = folds.before(number)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # A poor candidate just loses.
            fitted = calibrator.unfitted().fit_sample(sample.take(others), dependence.take(others))
        calibrated[held] = fitted.calibrate(sample.p[held], sample.scale)
    return calibrated


def as_given(values: Floats, scale: Scale) -> Floats:
    """Scores as probabilities, with no calibration."""
    p = probabilities(values, scale)
    return p.copy() if p.ndim == 1 else p / p.sum(axis=1, keepdims=True)
