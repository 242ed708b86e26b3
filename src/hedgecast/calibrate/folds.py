"""Cross-validation: cutting rows into folds, and predicting each fold from rows that are independent of it."""

import functools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hedgecast.calibrate.calibrator import Calibrator, Columnwise, tallies_of
from hedgecast.inputs.arrays import Bools, Floats, Ints, Scale, probabilities
from hedgecast.inputs.sample import Sample
from hedgecast.measure.dependence import INDEPENDENT, Dependence
from hedgecast.progress import stepping
from hedgecast.saving import require
from hedgecast.threads import BLOCK_ROWS, in_threads

AT_ONCE = 3  # Folds. Each has its own copy of the rows.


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
    number[np.argsort(y + rng.random(len(y)))] = np.arange(len(y)) % count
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
    return each_out_of_fold([calibrator], sample, folds, dependence)[0]


def each_out_of_fold(
    calibrators: Sequence[Calibrator | None], sample: Sample, folds: Folds, dependence: Dependence = INDEPENDENT
) -> list[Floats]:
    """The same for several, which share each fold's rows and their sorting."""
    found = [np.full_like(sample.p, np.nan) if each else as_given(sample.p, sample.scale) for each in calibrators]

    def predict(number: int) -> None:
        held = np.flatnonzero(folds.number == number)
        if sample.p.ndim == 1:  # A map is looked up far sooner in order.
            held = held[np.argsort(sample.p[held])]
        scores = sample.p[held]
        others = np.flatnonzero(folds.before(number))
        rows, units = sample.take(others), dependence.take(others)
        tallies = functools.cache(lambda: tallies_of(rows))
        for calibrator, calibrated in zip(calibrators, found, strict=True):
            own = calibrator and calibrator.unfitted()
            if own and type(own).learn_rows is Columnwise.learn_rows:
                own.learn_tallies(*tallies())
                calibrated[held] = own.calibrate(scores, sample.scale)
            elif own:
                calibrated[held] = own.fit_sample(rows, units).calibrate(scores, sample.scale)

    numbers = np.flatnonzero(np.bincount(folds.number[folds.judged])).tolist() if any(calibrators) else []
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # A poor candidate just loses.
        for some in stepping(
            [numbers[start : start + AT_ONCE] for start in range(0, len(numbers), AT_ONCE)], "Cross-validating"
        ):
            in_threads(predict, some) if sample.p.size > BLOCK_ROWS else list(map(predict, some))
    return found


def as_given(values: Floats, scale: Scale) -> Floats:
    """Scores as probabilities, with no calibration."""
    p = probabilities(values, scale)
    return p.copy() if p.ndim == 1 else p / p.sum(axis=1, keepdims=True)
