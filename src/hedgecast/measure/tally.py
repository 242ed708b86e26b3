"""Rows grouped by score: the one sorted form that the measures and the calibrators work from."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import NDArray

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.sample import Sample
from hedgecast.jit import kernel
from hedgecast.threads import BLOCK_ROWS, in_threads


@dataclass(frozen=True)
class Tally:
    """Sums over the rows of each score.

    Attributes
    ----------
    score : array of float
        Ascending.
    weight, positive : array of float
        The weight of all the rows, and of those whose outcome is yes.
    square, positive_square : array of float
        The same for the squared weights.
    """

    score: Floats
    weight: Floats
    positive: Floats
    square: Floats
    positive_square: Floats

    @classmethod
    def of(cls, sample: Sample) -> Self:
        """One entry for each distinct score of a binary sample."""
        if sample.weights is not None:
            order = np.argsort(sample.p)
            p = sample.p[order]
            w = sample.weights[order]
            starts = run_starts(p)
            yes = w * sample.y[order]
            each = w if sample.counts is None else sample.weight_each[order]
            sums = (np.add.reduceat(values, starts) for values in (w, yes, w * each, yes * each))
            return cls(p[starts], *sums)
        # Sorting each outcome's scores and merging them is several times faster than one argsort.
        parted = np.empty(len(sample))
        n_negative = _part(sample.p, sample.y, parted)
        halves = [parted[:n_negative], parted[n_negative:]]
        if len(sample) > BLOCK_ROWS:
            in_threads(np.ndarray.sort, halves)
        else:
            for half in halves:
                half.sort()
        merged = np.empty((3, len(sample)))
        score, weight, positive = merged[:, : _merge(parted, n_negative, merged)]
        return cls(score, weight, positive, weight, positive)

    def __len__(self) -> int:
        return len(self.score)

    @property
    def rate(self) -> Floats:
        return np.minimum(self.positive / self.weight, 1.0)

    @property
    def base_rate(self) -> float:
        return min(float(self.positive.sum() / self.weight.sum()), 1.0)

    @property
    def mean_score(self) -> float:
        return float(np.average(self.score, weights=self.weight))

    @property
    def rows(self) -> Floats:
        """How many equally weighted rows each entry is worth (Kish's effective size)."""
        return self.weight if self.square is self.weight else self.weight**2 / self.square

    @property
    def is_weighted(self) -> bool:
        """Whether any row has a weight other than 1."""
        return self.square is not self.weight and not np.array_equal(self.square, self.weight)

    def take(self, entries: NDArray[Any]) -> Self:
        """Some of the entries."""
        columns = self.score, self.weight, self.positive, self.square, self.positive_square
        return type(self)(*(column[entries] for column in columns))

    def pooled(self, starts: Ints) -> Self:
        """Join the entries from each of `starts` to the next, at their mean score."""
        weight = np.add.reduceat(self.weight, starts)
        positive = np.add.reduceat(self.positive, starts)
        squares = [weight, positive]
        if self.square is not self.weight:
            squares = [np.add.reduceat(values, starts) for values in (self.square, self.positive_square)]
        mean = np.add.reduceat(self.score * self.weight, starts) / weight
        last = np.append(starts[1:], len(self)) - 1
        return type(self)(np.clip(mean, self.score[starts], self.score[last]), weight, positive, *squares)

    def isotonic_starts(self) -> Ints:
        """Where each level of the isotonic regression of outcome on score begins."""
        # A level can begin only where the rate rises. Pooling the rest first leaves the solver a sixth of the work.
        rate = self.positive / self.weight
        starts = np.flatnonzero(np.concatenate(([True], rate[1:] > rate[:-1])))
        weight = np.add.reduceat(self.weight, starts)
        positive = np.add.reduceat(self.positive, starts)
        return np.asarray(starts[scipy.optimize.isotonic_regression(positive / weight, weights=weight).blocks[:-1]])

    def isotonic(self) -> Self:
        """The levels of the isotonic regression of outcome on score."""
        return self.pooled(self.isotonic_starts())

    def quantile_starts(self, bins: int) -> Ints:
        """Where bins of about equal weight begin. An entry goes where its middle falls, so ties stay whole."""
        return quantile_starts(self.weight, bins)

    def uniform_starts(self, bins: int) -> Ints:
        """Where each equally wide bin that holds any entry begins."""
        starts = np.unique(np.searchsorted(self.score, np.arange(bins) / bins))
        return starts[starts < len(self)]


def quantile_starts(weights: Floats, count: int) -> Ints:
    """Where about `count` runs of equal weight begin. An entry goes where its middle falls."""
    # Rounding can put a last entry of next to no weight in a run beyond the last.
    return _quantile_starts(weights, count / float(weights.sum()), min(count + 1, len(weights)))[:count]


def run_starts(values: NDArray[Any]) -> Ints:
    """The positions at which a run of equal values begins."""
    return np.flatnonzero(np.concatenate(([True], values[1:] != values[:-1])))


def running_sums(values: NDArray[Any]) -> Floats:
    """The sum before each place, and then the total."""
    sums = np.zeros(len(values) + 1)
    np.cumsum(values, out=sums[1:])
    return sums


@kernel
def _quantile_starts(weights: Floats, runs_per_weight: float, most: int) -> Ints:
    starts = np.empty(most, np.int64)
    found = 0
    previous = -1
    end = 0.0
    for entry in range(len(weights)):
        end += weights[entry]
        # The margin keeps rounding, and so the scale of the weights, from moving an entry across a cut.
        run = int((end - weights[entry] / 2) * runs_per_weight + 1e-9)
        if run != previous and found < most:
            starts[found] = entry
            found += 1
            previous = run
    return starts[:found]


@kernel
def _part(p: Floats, y: Ints, out: Floats) -> int:
    """Put the negatives' scores first and the positives' last, without a branch to mispredict."""
    front = 0
    back = len(p) - 1
    for i in range(len(p)):
        out[front] = out[back] = p[i]
        front += 1 - y[i]
        back -= y[i]
    return front


@kernel
def _merge(parted: Floats, n_negative: int, out: Floats) -> int:
    """Merge two sorted runs into rows of score, count and positives; return the number of distinct scores."""
    n = len(parted)
    i = 0
    j = n_negative
    k = -1
    previous = np.nan
    count = 0.0
    positives = 0.0
    for _ in range(n):
        negative = parted[i] if i < n_negative else np.inf
        positive = parted[j] if j < n else np.inf
        is_positive = int(positive < negative)
        score = min(negative, positive)
        i += 1 - is_positive
        j += is_positive
        if score != previous:
            k += 1
            previous = score
            count = 0.0
            positives = 0.0
        count += 1
        positives += is_positive
        out[0, k] = score
        out[1, k] = count
        out[2, k] = positives
    return k + 1
