"""The contract that every calibrator follows: fit, predict, save, clone."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import (
    READABLE,
    WRITTEN,
    Floats,
    Scale,
    class_count,
    floats,
    on_working_scale,
    probabilities,
    scores,
)
from hedgecast.inputs.labels import Classes, Label
from hedgecast.inputs.matching import column_names, refuse_another_order
from hedgecast.inputs.options import choice, whole
from hedgecast.inputs.sample import Sample, Ties, with_zero_weights, without_zero_weights
from hedgecast.inputs.trials import Trials
from hedgecast.measure.dependence import INDEPENDENT, Dependence, dependence_of
from hedgecast.measure.errors import binary_views
from hedgecast.measure.summary import Summary
from hedgecast.measure.tally import Tally
from hedgecast.saving import Saveable, require, stored_array

SCALES = (*READABLE, "score")
FLOOR = 1e-15  # The smallest probability whose logarithm is taken at face value.


class Calibrator(Saveable):
    """What all calibrators share: `fit` learns a fixed map from scores to probabilities, and `predict` applies it.

    Each takes a `scale`, which states what the scores are, and is never guessed. Calibrators can be saved, pickled,
    and cloned by scikit-learn.

    Examples
    --------
    >>> import hedgecast as hc
    >>> isinstance(hc.Platt(), hc.Calibrator)
    True
    """

    scale: Any
    n_classes_ = 0
    columns_: Sequence[Any] = ()  # The names of the columns of the frame that it was fitted on.

    _heeds_dependence = False  # Whether the fit is another where rows move together.

    def fit(
        self,
        p: ArrayLike,
        y: ArrayLike | Trials,
        sample_weight: ArrayLike | None = None,
        *,
        clusters: ArrayLike | None = None,
        times: ArrayLike | None = None,
        pos_label: Label | None = None,
        classes: Classes | None = None,
        ties: Ties | None = None,
    ) -> Self:
        """Learn from scores and their outcomes, on rows that did not train the model.

        Parameters
        ----------
        p, y : array-like
            The scores, in one column or one for each class, and the outcomes.
        sample_weight, pos_label, classes, ties
            As in `audit`.
        clusters, times : array-like, optional
            Which rows may move together, as in `audit`. They change what rests on a measure of noise:
            `AutoCalibrator`'s choice, and `Histogram`'s intervals.

        Examples
        --------
        >>> import hedgecast as hc
        >>> calibrator = hc.Isotonic().fit([1, 2, 2, 3], [0, 0, 1, 1])
        >>> calibrator.predict([2])
        array([0.5])
        """
        everything = with_zero_weights(y, p, sample_weight, self._scale_of(p), pos_label, classes, ties)
        sample = without_zero_weights(everything)
        self.columns_ = [str(name) for name in column_names(p)]
        dependence = dependence_of(y, everything.used_rows, clusters, times)
        return self.fit_sample(sample, dependence.noticing(sample) if self._heeds_dependence else dependence)

    def fit_summary(self, summary: Summary) -> Self:
        """Learn from a `Summary`, as if each row had its bin's mean score. The scale must be probability.

        Parameters
        ----------
        summary : Summary
            The rows to learn from.

        Raises
        ------
        InputError
            If the summary is empty, or this calibrator needs whole rows.

        Examples
        --------
        >>> import hedgecast as hc
        >>> hc.Isotonic().fit_summary(hc.Summary().update([0, 1], [0.9, 0.9])).predict([0.9])
        array([0.5])
        """
        if self.scale not in (*WRITTEN, None):
            raise InputError(f"a summary holds probabilities, but this calibrator's scale is {self.scale!r}")
        main, *classes = summary.tallies()
        self.learn_tallies(classes or [main], "probability")
        self.n_classes_ = len(classes) or 2
        return self

    def predict(self, p: ArrayLike) -> Floats:
        """Calibrated probabilities, in the shape of `p`. With one column per class, each row sums to 1.

        Parameters
        ----------
        p : array-like
            Scores, laid out as those that it was fitted on.

        Examples
        --------
        >>> import hedgecast as hc
        >>> calibrator = hc.Isotonic().fit([1, 2, 2, 3], [0, 0, 1, 1])
        >>> calibrator.predict([1, 2])
        array([0. , 0.5])
        """
        given, values, scale = self.checked_scores(p)
        calibrated = self.calibrate(values, scale)
        return shaped_like(given, calibrated, calibrated)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, as scikit-learn asks for them.

        Parameters
        ----------
        deep : bool, default True
            It makes no difference here.

        Examples
        --------
        >>> import hedgecast as hc
        >>> hc.Platt().get_params()
        {'scale': 'probability'}
        """
        return self.settings()

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A scikit-learn model is kept by pickle, and one from an earlier release has these under other names.
        renamed = {"_n_classes": "n_classes_", "_tables": "tables_"}
        vars(self).update({renamed.get(name, name): value for name, value in state.items()})

    def set_params(self, **settings: Any) -> Self:
        """Change the constructor's arguments, and forget the fit.

        Parameters
        ----------
        **settings
            The arguments to change.

        Examples
        --------
        >>> import hedgecast as hc
        >>> hc.Platt().set_params(scale="logit")
        Platt(scale='logit')
        """
        self.__dict__ = type(self)(**self.settings() | settings).__dict__
        return self

    @abstractmethod
    def learn_rows(self, sample: Sample, dependence: Dependence) -> None:
        """Internal. Fit on checked rows."""

    @abstractmethod
    def learn_tallies(self, tallies: list[Tally], scale: Scale) -> None:
        """Internal. Fit on one tally for a binary outcome, or on one for each class."""

    @abstractmethod
    def calibrate(self, values: Floats, scale: Scale) -> Floats:
        """Internal. The probabilities for checked scores."""

    @abstractmethod
    def dump_fit(self) -> dict[str, Any]:
        """Internal. What the fit found, as plain values and arrays."""

    @abstractmethod
    def restore_fit(self, state: dict[str, Any]) -> None:
        """Internal. Take back what `dump_fit` gave."""

    def fit_sample(self, sample: Sample, dependence: Dependence = INDEPENDENT) -> Self:
        """Internal. `fit`, for rows that are checked already."""
        self.learn_rows(sample, dependence)
        self.n_classes_ = sample.n_classes
        return self

    def unfitted(self) -> Self:
        """Internal. A new calibrator with the same settings."""
        return type(self)(**copy.deepcopy(self.settings()))

    def _scale_of(self, p: ArrayLike) -> Scale:
        if self.scale is not None:
            return self.scale  # type: ignore[no-any-return]
        shape = floats(p, "p").shape
        return "probability" if len(shape) > 1 and shape[1] > 1 else "score"

    def checked_scores(self, p: ArrayLike) -> tuple[tuple[int, ...], Floats, Scale]:
        """Internal. The shape that `p` came in, its checked scores, and their working scale."""
        if not self.n_classes_:
            raise InputError(f"this {type(self).__name__} is not fitted yet: call fit(p, y) first")
        given = floats(p, "p")
        scale = self._scale_of(given)
        values, scale = on_working_scale(scores(given, scale), scale)
        refuse_another_order(column_names(p), list(self.columns_), "it was fitted on")
        if class_count(values) != self.n_classes_:
            raise InputError(f"this was fitted on {self.n_classes_} classes, but p has {class_count(values)}")
        return given.shape, values, scale

    def dump_state(self) -> dict[str, Any]:
        return {"n_classes": self.n_classes_, "columns": self.columns_} | (self.dump_fit() if self.n_classes_ else {})

    def restore_state(self, state: dict[str, Any]) -> None:
        if state["n_classes"] != 0:
            self.n_classes_ = whole(state["n_classes"], "n_classes", 2, limits.CLASSES)
            self.columns_ = [str(name) for name in state.get("columns", ())]
            self.restore_fit(state)


def shaped_like(shape: tuple[int, ...], values: Floats, other: Floats) -> Floats:
    """Binary `values` in the shape that was given. A second column puts the complement of `other` before them."""
    if len(shape) == 2 and shape[1] == 2:
        return np.column_stack((1 - other, values))
    return values.reshape(shape)[()]


def check_scale(scale: Any, allowed: tuple[Any, ...] = SCALES) -> Any:
    """The scale, if it is among those allowed."""
    return choice(scale, "scale", allowed)


def tallies_of(sample: Sample) -> tuple[list[Tally], Scale]:
    """One for each column of scores, and the scale that they are on."""
    values, scale = comparable(sample.p, sample.scale)
    views = binary_views(Sample(sample.y, values, sample.weights, counts=sample.counts), "classwise")
    return [Tally.of(view) for view in views], scale


class Columnwise(Calibrator):
    """A binary method, which serves more classes by calibrating each against the rest and rescaling each row.

    All that it learns is one table of numbers for each column of scores.
    """

    tables_: list[Floats]

    @abstractmethod
    def fit_column(self, tally: Tally, scale: Scale, columns: int) -> Floats:
        """Internal. The table for one column's scores, which is one of this many `columns`."""

    @abstractmethod
    def predict_column(self, table: Floats, values: Floats, scale: Scale) -> Floats:
        """Internal. One column's probabilities, from its table."""

    @abstractmethod
    def is_sound(self, table: Floats) -> bool:
        """Internal. Whether a loaded table, finite and not empty, could have been fitted."""

    def learn_rows(self, sample: Sample, dependence: Dependence) -> None:
        self.learn_tallies(*tallies_of(sample))

    def learn_tallies(self, tallies: list[Tally], scale: Scale) -> None:
        self.tables_ = [self.fit_column(tally, scale, len(tallies)) for tally in tallies]

    def calibrate(self, values: Floats, scale: Scale) -> Floats:
        values, scale = comparable(values, scale)
        if values.ndim == 1:
            return self.predict_column(self.tables_[0], values, scale)
        each = np.column_stack([self.predict_column(t, v, scale) for t, v in zip(self.tables_, values.T, strict=True)])
        each[~each.any(axis=1)] = 1  # Where every class is ruled out, none is favoured.
        return np.asarray(each / each.sum(axis=1, keepdims=True))

    def dump_fit(self) -> dict[str, Any]:
        return {"tables": self.tables_}

    def restore_fit(self, state: dict[str, Any]) -> None:
        self.tables_ = [stored_array({"table": table}, "table", (None, None)) for table in state["tables"]]
        require(
            len(self.tables_) == (1 if self.n_classes_ == 2 else self.n_classes_)
            and all(table.size and self.is_sound(table) for table in self.tables_),
            "its tables are not those of a fitted calibrator",
        )


class WithIntervals(Columnwise):
    """A calibrator that also gives an interval around each probability."""

    @abstractmethod
    def interval_column(self, table: Floats, values: Floats) -> tuple[Floats, Floats]:
        """Internal. One column's intervals, from its table."""

    def predict_interval(self, p: ArrayLike) -> tuple[Floats, Floats]:
        """`(low, high)`, each in the shape of `p`. For three classes or more, of each class against the rest.

        Parameters
        ----------
        p : array-like
            Scores, laid out as those that it was fitted on.

        Examples
        --------
        >>> import hedgecast as hc
        >>> hc.VennAbers().fit([1, 2, 3], [0, 1, 1]).predict_interval([2.5])
        (array([0.5]), array([1.]))
        """
        given, values, scale = self.checked_scores(p)
        columns = comparable(values, scale)[0].reshape(len(values), -1).T
        found = [self.interval_column(table, v) for table, v in zip(self.tables_, columns, strict=True)]
        low, high = (np.column_stack(ends).reshape(values.shape) for ends in zip(*found, strict=True))
        return shaped_like(given, low, high), shaped_like(given, high, low)


def comparable(values: Floats, scale: Scale) -> tuple[Floats, Scale]:
    """One class's logit means nothing without the others', so several columns of them become probabilities."""
    return (probabilities(values, scale), "probability") if scale == "logit" and values.ndim > 1 else (values, scale)


def ascending(*rows: Floats) -> bool:
    """Whether no row falls by more than rounding."""
    return all((np.diff(row) >= -1e-12).all() for row in rows)


def are_probabilities(rows: Floats) -> bool:
    """Whether every entry lies from 0 to 1."""
    return bool(((rows >= 0) & (rows <= 1)).all())
