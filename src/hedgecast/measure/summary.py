"""An audit in bounded memory: rows are added to fixed bins, and summaries add up."""

import copy
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import Floats, Ints, Scale
from hedgecast.inputs.labels import Classes, Label
from hedgecast.inputs.options import real, whole
from hedgecast.inputs.sample import with_zero_weights, without_zero_weights
from hedgecast.jit import lean
from hedgecast.measure.audit import Audit, Evidence, Priced, group_codes
from hedgecast.measure.errors import binary_views
from hedgecast.measure.scores import squared_errors, surprises
from hedgecast.measure.tally import Tally
from hedgecast.saving import Saveable, require, stored_array

# Equal bins, and bins to a power of ten below 0.01 and above 0.99. Each count is a multiple of the audit's 15.
MAIN, EACH_CLASS, EACH_GROUP = (3000, 45), (300, 9), (60, 3)
TOTAL, WEIGHT, POSITIVE, SQUARE = range(4)


@cache
def _grid(equal: int, a_decade: int) -> tuple[Floats, Ints]:
    """Lower edges, and the last of them at or below each multiple of 1/equal."""
    # Quotients of whole numbers are the same floats on every machine, so summaries from anywhere add up.
    tail = (np.arange(10, 100, 90 // a_decade) / np.array([[10**power] for power in range(4, 10)])).ravel()
    marks = np.arange(equal + 2) / equal
    edges = np.unique(np.concatenate((marks[:-2], tail, 1 - tail)))
    return edges, np.searchsorted(edges, marks, side="right") - 1


def _blank(count: int, grid: tuple[int, int]) -> Floats:
    return np.zeros((count, len(_grid(*grid)[0]), 4))


class Summary(Saveable):
    """The bounded-memory form of `audit`. Its size does not depend on the number of rows, and `a + b` merges two.

    Scores fall into 3,000 equal bins, with finer ones near 0 and 1 (300 for each class, and 60 for each group).
    The audit's `binning` states the error that this adds. Calibrators can `fit_summary` one.

    >>> total = Summary().update([0], [0.2]) + Summary().update([1, 1], [0.6, 0.9])
    >>> round(total.audit().brier, 6)
    0.07
    """

    def __init__(self) -> None:
        self.rows = 0
        self._n_classes = 0
        self._unit = 0.0  # Weights are kept in multiples of the largest seen.
        self._losses = np.zeros(2)
        self._main, self._classes, self._groups = _blank(1, MAIN), _blank(0, EACH_CLASS), _blank(0, EACH_GROUP)
        self._group_sums = np.zeros((0, 2))  # Rows, and weighted squared error.
        self._labels: dict[Any, int] = {}

    def update(
        self,
        y: ArrayLike,
        p: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        scale: Scale = "probability",
        pos_label: Label | None = None,
        classes: Classes | None = None,
    ) -> Self:
        """Add a batch of rows. Weights keep their scale from one batch to the next."""
        everything = with_zero_weights(y, p, sample_weight, scale, pos_label, classes)
        labels, codes = ([], None) if groups is None else group_codes(groups, y, everything)
        if everything.weights is not None and not everything.weights.any():
            return self
        given = without_zero_weights(everything)
        sample = given.as_probabilities()
        places = self._prepare(sample.n_classes, labels, sample.weight_unit)
        factor = sample.weight_unit / self._unit
        weights = (
            sample.weights
            if factor == 1
            else factor * (np.ones(len(sample)) if sample.weights is None else sample.weights)
        )
        self.rows += len(sample)
        if weights is None and codes is None and sample.n_classes == 2 and scale == "probability":
            self._losses += _plain_losses(sample.p, sample.y)
        else:
            errors, losses = (
                each if weights is None else each * weights for each in (squared_errors(sample), surprises(given))
            )
            self._losses += errors.sum(), losses.sum()
        (view,) = binary_views(sample, "top-label")
        _add_rows(view.p, view.y, weights, None, *_grid(*MAIN), self._main)
        for k in range(len(self._classes)):
            one = sample.one_against_rest(k)
            _add_rows(one.p, one.y, weights, None, *_grid(*EACH_CLASS), self._classes[k : k + 1])
        if codes is not None:
            codes = places[codes]
            _add_rows(view.p, view.y, weights, codes, *_grid(*EACH_GROUP), self._groups)
            self._group_sums += np.column_stack([np.bincount(codes, w, len(self._labels)) for w in (None, errors)])
        return self

    def __add__(self, other: "Summary") -> Self:
        return copy.deepcopy(self).__iadd__(other)

    def __radd__(self, other: int) -> Self:
        return copy.deepcopy(self) if other == 0 else NotImplemented  # So that sum() works.

    def __iadd__(self, other: "Summary") -> Self:
        if not isinstance(other, Summary):
            return NotImplemented
        if other.rows:
            places = self._prepare(other._n_classes, list(other._labels), other._unit)
            if other._unit != self._unit:
                other = copy.deepcopy(other)
                other._rescale(self._unit)
            self.rows += other.rows
            self._losses += other._losses
            self._main += other._main
            self._classes += other._classes
            self._groups[places] += other._groups
            self._group_sums[places] += other._group_sums
        return self

    def audit(self, *, decision: Priced | None = None) -> Audit:
        """The audit of all rows so far."""
        main, *classes = self._tallies()
        brier, log_loss = (self._losses / main.weight.sum()).tolist()
        groups = [
            (label, int(rows), float(errors / bins[:, WEIGHT].sum()), _tally(bins, EACH_GROUP))
            for label, (rows, errors), bins in zip(self._labels, self._group_sums, self._groups, strict=True)
            if rows
        ]
        cost = decision._cost_of(None if classes else main, None) if decision else None
        width = 1 / (EACH_CLASS if classes else MAIN)[0]
        return Evidence(self.rows, brier, log_loss, main, classes, groups).audit(cost, width)

    def _tallies(self) -> list[Tally]:
        """The main tally, then each class's if there are three or more."""
        if not self.rows:
            raise InputError("the summary is empty: update it with some rows first")
        return [_tally(self._main[0], MAIN), *(_tally(bins, EACH_CLASS) for bins in self._classes)]

    def _prepare(self, n_classes: int, labels: list[Any], unit: float) -> Ints:
        """Refuse rows that do not belong, and then make room for them. Return the places of `labels`."""
        if self._n_classes not in (0, n_classes):
            raise InputError(f"the summary has {self._n_classes} classes, and these rows have {n_classes}")
        new = sum(label not in self._labels for label in labels)
        limits.within(len(self._labels) + new, limits.GROUPS, "groups", "merge the small ones")
        if not self._n_classes:
            self._n_classes, self._classes = n_classes, _blank(n_classes if n_classes > 2 else 0, EACH_CLASS)
        if new:
            self._groups = np.concatenate((self._groups, _blank(new, EACH_GROUP)))
            self._group_sums = np.concatenate((self._group_sums, np.zeros((new, 2))))
        if unit > self._unit:
            self._rescale(unit)
        return np.array([self._labels.setdefault(label, len(self._labels)) for label in labels], np.int64)

    def _rescale(self, unit: float) -> None:
        factor, self._unit = max(self._unit / unit, 1e-150), unit
        self._losses *= factor
        self._group_sums[:, 1] *= factor
        for bins in (self._main, self._classes, self._groups):
            bins *= [factor, factor, factor, factor**2]

    def __repr__(self) -> str:
        return f"<Summary of {self.rows:,} rows>"

    def _dump(self) -> dict[str, Any]:
        arrays = {name: getattr(self, f"_{name}") for name in ("losses", "main", "classes", "groups", "group_sums")}
        return {
            "rows": self.rows,
            "n_classes": self._n_classes,
            "unit": self._unit,
            "labels": list(self._labels),
        } | arrays

    def _restore(self, state: dict[str, Any]) -> None:
        self.rows = whole(state["rows"], "rows", 0, 2**62)
        self._prepare(
            whole(state["n_classes"], "n_classes", 0, limits.CLASSES), state["labels"], real(state["unit"], "unit", 0)
        )
        self._losses = stored_array(state, "losses", (2,), 0, np.inf)
        for name in ("main", "classes", "groups", "group_sums"):
            setattr(self, f"_{name}", stored_array(state, name, getattr(self, f"_{name}").shape, 0))
        require(len(self._labels) == len(self._groups), "its groups' labels repeat")
        require(bool(self.rows) == bool(self._main[0, :, WEIGHT].any()), "its counts do not add up")


def _tally(bins: Floats, grid: tuple[int, int]) -> Tally:
    used, edges = bins[:, WEIGHT] > 0, _grid(*grid)[0]
    total, weight, positive, square = bins[used].T
    # Rounding must not carry a mean out of its bin: the audit's edges are among these.
    highest = np.append(np.nextafter(edges[1:], 0), 1)
    return Tally(np.clip(total / weight, edges[used], highest[used]), weight, positive, square)


@lean
def _plain_losses(p: Floats, y: Ints) -> tuple[float, float]:
    """The sums of both scores for the commonest huge file, with one logarithm for hundreds of rows."""
    errors, losses, likelihood = 0.0, 0.0, 1.0
    for row in range(len(p)):
        errors += (p[row] - y[row]) ** 2
        given = abs(p[row] + (y[row] - 1))
        if likelihood * given < 1e-290:
            losses, likelihood = losses - np.log(likelihood), 1.0
        likelihood *= given
    return errors, losses - np.log(likelihood)


@lean
def _add_rows(
    p: Floats, y: Ints, weights: Floats | None, places: Ints | None, edges: Floats, marks: Ints, sums: Floats
) -> None:
    equal = len(marks) - 2
    for row in range(len(p)):
        score = p[row]
        mark = np.uint32(score * equal)  # Unsigned indexes are faster.
        low, high = marks[mark], marks[mark + 1]
        if score < edges[np.uint32(low)]:  # The product rounded up across an edge.
            low = high = low - 1
        while low < high:
            middle = (low + high + 1) >> 1
            if edges[middle] <= score:
                low = middle
            else:
                high = middle - 1
        w = 1.0 if weights is None else weights[row]
        cell = sums[0 if places is None else places[row], np.uint32(low)]
        cell[TOTAL] += w * score
        cell[WEIGHT] += w
        cell[POSITIVE] += w * y[row]
        cell[SQUARE] += w * w
