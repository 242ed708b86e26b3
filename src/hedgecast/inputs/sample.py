"""Scores, outcomes and weights, checked together."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hedgecast.inputs import matching
from hedgecast.inputs.arrays import (
    Bools,
    Floats,
    Ints,
    Scale,
    aligned,
    as_array,
    class_count,
    column,
    on_working_scale,
    probabilities,
    scores,
)
from hedgecast.inputs.errors import InputError
from hedgecast.inputs.labels import Classes, Label, identity, outcomes
from hedgecast.inputs.options import choice
from hedgecast.inputs.trials import Trials, dealt

Ties: TypeAlias = Literal["half", "drop"]


@dataclass(frozen=True)
class Sample:
    """Checked rows. `p` is on `scale`; weights are positive, at most 1 a trial, and in multiples of `weight_unit`.

    A row that is `tied` counts as half a yes. Once the rows are ready for use, it is there twice at half its weight:
    as a no and as a yes. A row of `trials` is split likewise. Each part then stands for its `counts` of rows, and has
    the weight of them all.
    """

    y: Ints
    p: Floats
    weights: Floats | None = None
    scale: Scale = "probability"
    weight_unit: float = 1.0
    tied: Bools | None = None
    trials: Trials | None = None
    counts: Floats | None = None

    def __len__(self) -> int:
        return len(self.y)

    @property
    def n_classes(self) -> int:
        return class_count(self.p)

    def take(self, rows: NDArray[Any] | slice) -> Self:
        """Some of the rows."""
        weights = None if self.weights is None else self.weights[rows]
        tied = None if self.tied is None else self.tied[rows]
        counts = None if self.counts is None else self.counts[rows]
        return replace(self, y=self.y[rows], p=self.p[rows], weights=weights, tied=tied, counts=counts)

    def with_counts(self, rows: Ints, counts: Floats) -> Self:
        """Some rows of counts, perhaps repeated, each of which now stands for this many."""
        part = self.take(rows)
        return replace(part, weights=part.weight_each * counts, counts=counts)

    def dealt(self, parts: int, rng: np.random.Generator) -> tuple[Self, Ints, Ints]:
        """Deal its counts out at random. Return the new rows, where each comes from, and the part that each is in."""
        rows, part, counts = dealt(self.sizes, parts, rng)
        return self.with_counts(rows, counts), rows, part

    @property
    def sizes(self) -> Floats:
        """How many rows each stands for."""
        return np.ones(len(self)) if self.counts is None else self.counts

    @property
    def size(self) -> int:
        """Their sum, which is its length but for counts."""
        return len(self) if self.counts is None else int(self.counts.sum())

    @property
    def weight_each(self) -> Floats:
        """The weight of one of the rows for which each stands."""
        weights = np.ones(len(self)) if self.weights is None else self.weights
        return weights if self.counts is None else weights / self.counts

    @property
    def used_rows(self) -> Ints | slice:
        """Where each row of `without_zero_weights` comes from, so that other columns can follow."""
        if self.trials is not None:
            return np.repeat(np.arange(len(self)), self.trials.copies * (self.weight_each > 0))
        if self.weights is None or (self.tied is None and self.weights.all()):
            return slice(None)
        copies = (self.weights > 0) * (1 if self.tied is None else 1 + self.tied)
        return np.repeat(np.arange(len(self)), copies)

    @property
    def row_counts(self) -> Floats | None:
        """How many of the user's rows each row is, or None if each is one."""
        return self.counts if self.tied is None else 1 - self.tied / 2

    @property
    def n_rows(self) -> int:
        """The number of the user's rows."""
        return self.size - (0 if self.tied is None else int(self.tied.sum()) // 2)

    @property
    def tie_spread(self) -> float:
        """What the Brier score of the split rows exceeds that of outcomes of a half by."""
        return 0.0 if self.tied is None else self.mean(self.tied / 4)

    def as_probabilities(self) -> Self:
        """The same rows, with logits turned into probabilities."""
        return replace(self, p=probabilities(self.p, self.scale), scale="probability")

    def one_against_rest(self, k: int) -> Self:
        """The yes-or-no question of whether class k came true."""
        return replace(self, y=(self.y == k).astype(np.int64), p=self.p[:, k].copy())

    def top_label(self) -> Self:
        """The highest probability of each row, and whether its class came true."""
        return replace(self, y=(self.p.argmax(axis=1) == self.y).astype(np.int64), p=self.p.max(axis=1))

    def mean(self, values: Floats) -> float:
        """The weighted mean of one value per row."""
        return float(np.average(values, weights=self.weights))


def checked(
    y: ArrayLike | Trials,
    p: ArrayLike,
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
    ties: Ties | None = None,
) -> Sample:
    """Check everything, and make the rows ready for use."""
    return without_zero_weights(with_zero_weights(y, p, sample_weight, scale, pos_label, classes, ties))


def without_zero_weights(everything: Sample) -> Sample:
    """Make the rows ready for use: leave out those of weight zero, and split the tied ones and the counts."""
    rows = everything.used_rows
    if isinstance(rows, slice):
        return everything
    if not len(rows):
        raise InputError("sample_weight is zero in every row, or every row has no trials or is a tie that is dropped")
    sample = everything.take(rows)
    if everything.trials is not None:
        y, counts = everything.trials.split(rows)
        return replace(sample, y=y, weights=sample.weight_each * counts, trials=None, counts=counts)
    if sample.tied is None or sample.weights is None:
        return sample
    is_second_half = np.diff(rows, prepend=-1) == 0
    return replace(sample, y=sample.y + is_second_half, weights=sample.weights / (1 + sample.tied))


def with_zero_weights(
    y: ArrayLike | Trials,
    p: ArrayLike,
    sample_weight: ArrayLike | None,
    scale: Scale,
    pos_label: Label | None,
    classes: Classes | None,
    ties: Ties | None = None,
    *,
    is_batch: bool = False,
) -> Sample:
    """Check everything, and keep every row in its place. If `is_batch`, the rows are one batch of many."""
    if isinstance(y, Trials):
        return _with_trials(y, p, sample_weight, scale, pos_label is not None or classes is not None)
    values, scale = on_working_scale(scores(p, scale), scale)
    tied = tied_rows(y, ties, class_count(values))
    codes = matched_outcomes(y, p, values, scale, pos_label, classes, None if tied is None else ~tied, is_batch)
    weights = None if sample_weight is None else column(sample_weight, "sample_weight", 0, math.inf)
    aligned(y=y, p=p, sample_weight=sample_weight)
    if tied is not None:
        codes = np.maximum(codes, 0)
        weights = (np.ones(len(codes)) if weights is None else weights) * (ties == "half" or ~tied)
    if weights is None:
        return Sample(codes, values, None, scale)
    # Weights are squared for error bars, which would overflow or vanish at an extreme scale.
    unit = float(weights.max()) or 1.0
    weights = np.maximum(weights / unit, 1e-70 * (weights > 0))
    return Sample(codes, values, weights, scale, unit, tied if ties == "half" else None)


def _with_trials(y: Trials, p: ArrayLike, sample_weight: ArrayLike | None, scale: Scale, has_labels: bool) -> Sample:
    """A weight is that of each of its row's trials. Until the rows are split, their outcomes say nothing."""
    if has_labels:
        raise InputError("counts are of yeses, so they take no pos_label and no classes")
    if (names := matching.column_names(p)) and matching.own_words(names) not in (["0", "1"], ["no", "yes"]):
        raise InputError(f"counts are of yeses, so give only the column for yes, and not {names!r:.200}")
    aligned(y=y, p=p, sample_weight=sample_weight)
    weights = (y.trials > 0) * (1.0 if sample_weight is None else column(sample_weight, "sample_weight", 0, math.inf))
    if np.shape(p)[1:] > (2,):
        raise InputError(
            f"counts are for yes-or-no outcomes, and p has {np.shape(p)[1]} columns: judge one class at a time, with "
            "its own column and its own count"
        )
    rows = with_zero_weights(np.zeros(len(y), np.int64), scores(p, scale), weights, scale, None, None)
    return replace(rows, trials=y)


def matched_outcomes(
    y: ArrayLike,
    p: Any,
    values: Floats,
    scale: Scale,
    pos_label: Label | None,
    classes: Classes | None,
    only: Bools | None = None,
    is_batch: bool = False,
) -> Ints:
    """Each outcome as the number of its column in `p`, whose checked scores are `values`.

    Rows that `only` leaves out are not read, and get -1.
    """
    classes = matching.classes_for(p, y, pos_label, classes)
    codes = outcomes(y, class_count(values), pos_label, classes, only=only)
    if classes is None and len(codes) == len(values):
        if pos_label is None and values.ndim > 1 and np.shape(y)[1:] != values.shape[1:]:
            odds = matching.ODDS_FOR_A_BATCH if is_batch else matching.ODDS_FOR_A_LOG
            matching.check_numbered_outcomes(codes, values, scale, odds)
        elif values.ndim == 1 and np.shape(p)[1:] == (2,):
            is_named = identity(pos_label) in map(identity, matching.column_names(p))
            matching.refuse_if_reversed(
                codes[codes >= 0], values[codes >= 0], scale, y, None if is_named else pos_label
            )
    return codes


def tied_rows(y: ArrayLike, ties: Ties | None, n_classes: int) -> Bools | None:
    """The rows whose outcome is 0.5, or None if there are none, or `ties` does not say what to do with them."""
    if choice(ties, "ties", (None, "half", "drop")) is None:
        return None
    if n_classes > 2:
        raise InputError("ties is for yes-or-no outcomes: among several classes, give a draw a class of its own")
    given = as_array(y, "y")
    tied = (given.reshape(len(np.atleast_1d(given)), -1) == 0.5).all(axis=1)
    return np.asarray(tied) if tied.any() else None
