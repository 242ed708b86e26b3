"""scikit-learn: a calibrated classifier, and scorers. It needs the `sklearn` extra."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from hedgecast.calibrate.auto import MOST_CELLS, AutoCalibrator
from hedgecast.calibrate.calibrator import Calibrator
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, aligned, column
from hedgecast.inputs.errors import import_extra
from hedgecast.measure.ranking import auc

import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone  # noqa: E402
from sklearn.frozen import FrozenEstimator  # noqa: E402
from sklearn.linear_model import LogisticRegression  # noqa: E402
from sklearn.model_selection import TimeSeriesSplit, cross_val_predict  # noqa: E402
from sklearn.pipeline import Pipeline  # noqa: E402
from sklearn.utils import get_tags, indexable  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, column_or_1d, has_fit_parameter  # noqa: E402

__all__ = ["CalibratedClassifier", "scorer"]


class CalibratedClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """Any classifier, with its probabilities calibrated.

    The calibrator (by default `AutoCalibrator(seed=0)`) is fitted on out-of-fold scores, and the classifier on all
    rows. `cv` is a number of folds, a splitter whose test sets cover each row once, or `"prefit"` for a classifier
    that is fitted already, on other rows. A classifier without `predict_proba` gives its `decision_function` as
    bare scores. The results are `estimator_` and `calibrator_`.

    >>> from sklearn.datasets import make_classification
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = make_classification(500, random_state=0)
    >>> CalibratedClassifier(GaussianNB()).fit(X, y).predict_proba(X).shape
    (500, 2)
    """

    def __init__(self, estimator: Any = None, *, calibrator: Calibrator | None = None, cv: Any = 5) -> None:
        self.estimator = estimator
        self.calibrator = calibrator
        self.cv = cv

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """`groups` goes to the splitter, and `sample_weight` to both the classifier and the calibrator."""
        X, y = indexable(X, column_or_1d(y, warn=True))
        check_classification_targets(y)
        weights = None if sample_weight is None else column(sample_weight, "sample_weight", 0)
        aligned(y=y, sample_weight=weights)
        if not isinstance(self.calibrator, Calibrator | None):
            raise InputError(f"calibrator must be one such as hedgecast.Isotonic(), not {self.calibrator!r}")
        if isinstance(self.cv, TimeSeriesSplit):
            raise InputError('for rows in time order, fit the classifier on the earlier ones, and pass cv="prefit"')
        estimator = self._estimator()
        method = _method(estimator)
        if self._is_prefit() or isinstance(estimator, FrozenEstimator):
            check_is_fitted(estimator)
            scores = getattr(estimator, method)(X)
        else:
            params = {} if weights is None else {_weight_parameter(estimator): weights}
            estimator = clone(estimator).fit(X, y, **params)
            scores = cross_val_predict(
                clone(estimator), X, y, groups=groups, cv=self._folds(y), method=method, params=params
            )
        if len(estimator.classes_) < 2:
            raise InputError("y has one class, and calibration needs two or more")
        calibrator = AutoCalibrator(seed=0) if self.calibrator is None else self.calibrator._fresh()
        if method == "predict_proba":
            calibrator.set_params(scale="probability")
        elif calibrator.scale != "logit":
            calibrator.set_params(scale="score")
        self.calibrator_ = calibrator.fit(*_as_counted(scores, y, weights), classes=estimator.classes_)
        self.estimator_, self.classes_ = estimator, estimator.classes_
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(estimator, name):
                setattr(self, name, getattr(estimator, name))
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Calibrated probabilities, a column for each of `classes_`."""
        check_is_fitted(self)
        p = self.calibrator_.predict(getattr(self.estimator_, _method(self.estimator_))(X))
        return np.column_stack((1 - p, p)) if p.ndim == 1 else p

    def predict(self, X: Any) -> Any:
        """The class of highest calibrated probability."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _estimator(self) -> Any:
        return LogisticRegression() if self.estimator is None else self.estimator

    def _is_prefit(self) -> bool:
        return isinstance(self.cv, str) and self.cv == "prefit"

    def _folds(self, y: Any) -> Any:
        """A stratified split cannot have more folds than the largest class has rows."""
        if isinstance(self.cv, int):
            return min(self.cv, max(int(np.unique(y, return_counts=True)[1].max()), 2))
        return self.cv

    def __sklearn_clone__(self) -> Any:
        twin = super().__sklearn_clone__()
        if self._is_prefit():  # A search must not unfit it.
            twin.estimator = self.estimator
        return twin

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self._estimator())
        tags.input_tags = inner.input_tags
        tags.classifier_tags.multi_class = inner.classifier_tags.multi_class
        return tags


def _as_counted(scores: Floats, y: Any, weights: Any) -> tuple[Floats, Any, Any]:
    """scikit-learn's rule is that a whole weight means that many copies of the row, in any order."""
    rows = np.lexsort(scores.reshape(len(y), -1).T)
    if weights is not None:
        counts = weights / weights[weights > 0].min(initial=np.inf)
        whole = counts.round()
        if not (np.allclose(counts, whole) and 0 < whole.sum() * scores[0].size <= MOST_CELLS):
            return scores, y, weights
        rows = rows.repeat(whole[rows].astype(int))
    return scores[rows], y[rows], None


def _method(estimator: Any) -> str:
    return "predict_proba" if hasattr(estimator, "predict_proba") else "decision_function"


def _weight_parameter(estimator: Any) -> str:
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_parameter(last)}"
    if not has_fit_parameter(estimator, "sample_weight"):
        raise InputError(f'{type(estimator).__name__} takes no sample_weight: fit it yourself, and pass cv="prefit"')
    return "sample_weight"


def scorer(measure: Callable[..., float], **options: Any) -> Callable[..., float]:
    """A `scoring=` argument from one of hedgecast's measures, or from a `Decision`'s regret.

    scikit-learn maximises, so every measure but `auc` is negated. `options` go to the measure.

    >>> import hedgecast as hc
    >>> scoring = scorer(hc.calibration_error, bins=10)
    """
    return _Scorer(measure, options)


class _Scorer:
    def __init__(self, measure: Callable[..., float], options: dict[str, Any]) -> None:
        self.measure, self.options = measure, options

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        p = estimator.predict_proba(X)
        value = self.measure(y, p, classes=estimator.classes_, sample_weight=sample_weight, **self.options)
        return value if self.measure is auc else -value
