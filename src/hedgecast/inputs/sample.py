"""Scores, outcomes and weights, checked together."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hedgecast.inputs.arrays import Floats, Ints, Scale, aligned, class_count, column, probabilities, scores
from hedgecast.inputs.errors import InputError
from hedgecast.inputs.labels import Classes, Label, outcomes, warn_of_sorted_columns


@dataclass(frozen=True)
class Sample:
    """Checked rows. `p` is on `scale`; weights are positive, at most 1, and in multiples of `weight_unit`."""

    y: Ints
    p: Floats
    weights: Floats | None = None
    scale: Scale = "probability"
    weight_unit: float = 1.0

    def __len__(self) -> int:
        return len(self.y)

    @property
    def n_classes(self) -> int:
        return class_count(self.p)

    def take(self, rows: NDArray[Any] | slice) -> Self:
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, y=self.y[rows], p=self.p[rows], weights=weights)

    def as_probabilities(self) -> Self:
        return replace(self, p=probabilities(self.p, self.scale), scale="probability")

    def one_against_rest(self, k: int) -> Self:
        return replace(self, y=(self.y == k).astype(np.int64), p=self.p[:, k].copy())

    def top_label(self) -> Self:
        """The highest probability of each row, and whether its class came true."""
        return replace(self, y=(self.p.argmax(axis=1) == self.y).astype(np.int64), p=self.p.max(axis=1))

    def mean(self, values: Floats) -> float:
        return float(np.average(values, weights=self.weights))


def checked(
    y: ArrayLike,
    p: ArrayLike,
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
) -> Sample:
    """Check everything, then leave out the rows of weight zero."""
    return without_zero_weights(with_zero_weights(y, p, sample_weight, scale, pos_label, classes))


def without_zero_weights(sample: Sample) -> Sample:
    if sample.weights is None or sample.weights.all():
        return sample
    if not sample.weights.any():
        raise InputError("sample_weight is zero in every row")
    return sample.take(sample.weights > 0)


def with_zero_weights(
    y: ArrayLike,
    p: ArrayLike,
    sample_weight: ArrayLike | None,
    scale: Scale,
    pos_label: Label | None,
    classes: Classes | None,
) -> Sample:
    """Check everything, and keep every row in its place."""
    values = scores(p, scale)
    codes = outcomes(y, class_count(values), pos_label, classes)
    if pos_label is not None and np.shape(p)[1:] == (2,):
        warn_of_sorted_columns(y, pos_label)
    weights = None if sample_weight is None else column(sample_weight, "sample_weight", 0, math.inf)
    aligned(y=y, p=p, sample_weight=sample_weight)
    if weights is None:
        return Sample(codes, values, None, scale)
    # Weights are squared for error bars, which would overflow or vanish at an extreme scale.
    unit = float(weights.max()) or 1.0
    return Sample(codes, values, np.maximum(weights / unit, 1e-70 * (weights > 0)), scale, unit)
