"""Calibration error: how far outcomes fall from the forecasts that were given for them."""

from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import Floats, Ints, Scale
from hedgecast.inputs.labels import Classes, Label
from hedgecast.inputs.options import choice, whole
from hedgecast.inputs.sample import Sample, Ties, checked
from hedgecast.inputs.trials import Trials
from hedgecast.jit import kernel, lean
from hedgecast.measure.tally import Tally
from hedgecast.threads import over_blocks

Bins: TypeAlias = int | Literal["exact"]
Strategy: TypeAlias = Literal["uniform", "quantile"]
Norm: TypeAlias = Literal["l1", "l2", "max"]
Kind: TypeAlias = Literal["top-label", "classwise", "full"]


def calibration_error(
    y: ArrayLike | Trials,
    p: ArrayLike,
    *,
    bins: Bins = 15,
    strategy: Strategy = "uniform",
    norm: Norm = "l1",
    debias: bool = False,
    kind: Kind = "top-label",
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
    ties: Ties | None = None,
) -> float:
    """The gap between each bin's mean outcome and mean forecast, averaged by weight. Lower is better.

    By default this is the expected calibration error (ECE). With the largest gap in place of the mean, it is the
    maximum calibration error (MCE).

    Parameters
    ----------
    y : array-like
        The outcomes.
    p : array-like
        The forecasts: one column, or one for each class.
    bins : int or "exact", default 15
        How many bins, or one per distinct forecast. Equal scores always share a bin.
    strategy : {"uniform", "quantile"}, default "uniform"
        Uniform bins are `[i/B, (i+1)/B)`, the last one closed. Quantile bins weigh alike.
    norm : {"l1", "l2", "max"}, default "l1"
        The mean gap, the root mean square, or the largest.
    debias : bool, default False
        With "l2", subtract what sampling noise adds to each squared gap (Kumar, Liang, Ma 2019).
    kind : {"top-label", "classwise", "full"}, default "top-label"
        For three classes or more: judge each row's highest probability, average over the classes, or take the ℓ1
        distance between whole vectors (0 to 2), where rows share a bin if every coordinate does.
    sample_weight, scale, pos_label, classes, ties
        As in `audit`.

    References
    ----------
    Naeini, Cooper and Hauskrecht 2015, "Obtaining well calibrated probabilities using Bayesian binning".

    Examples
    --------
    >>> round(calibration_error([1, 0], [0.85, 1.0], bins=5), 6)
    0.425
    """
    check_bins(bins, strategy)
    choice(norm, "norm", ("l1", "l2", "max"))
    choice(kind, "kind", ("top-label", "classwise", "full"))
    sample = checked(y, p, sample_weight, scale, pos_label, classes, ties).as_probabilities()
    full = kind == "full" and sample.n_classes > 2
    if debias and (norm != "l2" or full):
        raise InputError('debias=True needs norm="l2", and a kind other than "full"')
    if full:
        return _combine(*_vector_gaps(sample, bins, strategy), norm)
    errors = [binned_error(binned(view, bins, strategy), norm, debias) for view in binary_views(sample, kind)]
    return _combine(np.array(errors), np.ones(len(errors)), norm)


def check_bins(bins: Bins, strategy: Strategy) -> None:
    """Refuse a number of bins, or a strategy, that cannot be used."""
    if bins != "exact":
        whole(bins, "bins", 1, limits.BINS)
    choice(strategy, "strategy", ("uniform", "quantile"))


def binary_views(sample: Sample, kind: Kind) -> list[Sample]:
    """The yes-or-no questions by which a sample of probabilities is judged."""
    if sample.n_classes == 2:
        return [sample]
    if choice(kind, "kind", ("top-label", "classwise")) == "top-label":
        return [sample.top_label()]
    return [sample.one_against_rest(k) for k in range(sample.n_classes)]


def binned(sample: Sample, bins: Bins, strategy: Strategy) -> Tally:
    """The bins of a binary sample that hold any rows."""
    if bins == "exact" or strategy == "quantile":
        return pooled(Tally.of(sample), bins, strategy)
    edges = np.arange(bins + 1) / bins

    def add_up(rows: slice) -> Floats:
        block = sample.take(rows)
        sums = np.zeros((bins, 5))
        _add_to_bins(block.p, block.y, block.weights, block.counts, edges, sums)
        return sums

    sums = np.sum(over_blocks(add_up, len(sample), max(1 << 20, 64 * bins)), axis=0)
    total, weight, positive, *squares = sums[sums[:, 1] > 0].T
    return Tally(total / weight, weight, positive, *((weight, positive) if sample.weights is None else squares))


def pooled(tally: Tally, bins: Bins, strategy: Strategy) -> Tally:
    """A tally's entries, joined into bins."""
    return tally if bins == "exact" else tally.pooled(starts_of(tally, bins, strategy))


def starts_of(tally: Tally, bins: Bins, strategy: Strategy) -> Ints:
    """The entry of the tally at which each bin begins."""
    if bins == "exact":
        return np.arange(len(tally))
    return tally.uniform_starts(bins) if strategy == "uniform" else tally.quantile_starts(bins)


def binned_error(bins: Tally, norm: Norm = "l1", debias: bool = False) -> float:
    """The calibration error of a tally's bins."""
    rate = bins.rate
    gaps = np.abs(rate - bins.score)
    if not debias:
        return _combine(gaps, bins.weight, norm)
    # One row tells nothing about its bin's variance, so it gives no evidence either way.
    spare = bins.rows - 1
    squares = np.where(spare > 1e-9, gaps**2 - rate * (1 - rate) / np.maximum(spare, 1e-9), 0.0)
    return float(np.sqrt(max(np.average(squares, weights=bins.weight), 0.0)))


def _combine(gaps: Floats, weights: Floats, norm: Norm) -> float:
    if norm == "max":
        return float(gaps.max())
    power = 1 if norm == "l1" else 2
    return float(np.average(gaps**power, weights=weights) ** (1 / power))


def _vector_gaps(sample: Sample, bins: Bins, strategy: Strategy) -> tuple[Floats, Floats]:
    if bins != "exact" and strategy == "quantile":
        raise InputError('kind="full" takes uniform bins or bins="exact", not quantile bins')
    keys = sample.p if bins == "exact" else np.searchsorted(np.arange(1, bins) / bins, sample.p, side="right")
    cell = np.unique(keys, axis=0, return_inverse=True)[1].reshape(-1)
    weights = np.ones(len(sample)) if sample.weights is None else sample.weights
    weight = np.bincount(cell, weights)
    gaps = sum(np.abs(np.bincount(cell, weights * ((sample.y == k) - sample.p[:, k]))) for k in range(sample.n_classes))
    return np.asarray(gaps / weight, np.float64), np.asarray(weight, np.float64)


@lean
def _uniform_bin(p: float, edges: Floats) -> np.uint64:
    """An index that cannot be negative is not tested for counting from the end, which saves a third of the time."""
    last = len(edges) - 2
    i = max(min(int(p * (last + 1)), last), 0)
    # The product can round across an edge; the edges themselves decide.
    if p < edges[i]:
        i -= 1
    elif p >= edges[i + 1] and i < last:
        i += 1
    return np.uint64(i)


@kernel
def _add_to_bins(
    p: Floats, y: Ints, weights: Floats | None, counts: Floats | None, edges: Floats, sums: Floats
) -> None:
    for row in range(len(p)):
        i = _uniform_bin(p[row], edges)
        w = 1.0 if weights is None else weights[row]
        sums[i, 0] += w * p[row]
        sums[i, 1] += w
        sums[i, 2] += w * y[row]
        if weights is not None:
            square = w * (w if counts is None else w / counts[row])
            sums[i, 3] += square
            sums[i, 4] += square * y[row]
