"""scikit-learn: a calibrated classifier, and scorers. It needs the `sklearn` extra."""

import inspect
import itertools
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from hedgecast.calibrate.auto import MOST_CELLS, AutoCalibrator
from hedgecast.calibrate.calibrator import Calibrator
from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import Floats, aligned, column
from hedgecast.inputs.errors import import_extra
from hedgecast.measure.ranking import auc

import_extra("sklearn", "sklearn")

from sklearn import get_config  # noqa: E402
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone  # noqa: E402
from sklearn.frozen import FrozenEstimator  # noqa: E402
from sklearn.linear_model import LogisticRegression  # noqa: E402
from sklearn.model_selection import check_cv, cross_validate  # noqa: E402
from sklearn.pipeline import Pipeline  # noqa: E402
from sklearn.utils import get_tags, indexable  # noqa: E402
from sklearn.utils.metadata_routing import MetadataRequest, MetadataRouter, MethodMapping, process_routing  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, column_or_1d, has_fit_parameter  # noqa: E402

__all__ = ["CalibratedClassifier", "scorer"]


class CalibratedClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """Any classifier, with its probabilities calibrated.

    The calibrator (by default `AutoCalibrator(seed=0)`) is fitted on out-of-fold scores, and the classifier on all
    rows. `cv` is a number of folds, any splitter, or `"prefit"` for a classifier that is fitted already, on other
    rows. A classifier without `predict_proba` gives its `decision_function` as bare scores. The results are
    `estimator_` and `calibrator_`.

    Parameters
    ----------
    estimator : classifier, optional
        By default, logistic regression.
    calibrator : Calibrator, optional
        By default, `AutoCalibrator(seed=0)`.
    cv : int, splitter or "prefit", default 5
        How to get scores on rows that the classifier has not seen.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = make_classification(500, random_state=0)
    >>> CalibratedClassifier(GaussianNB()).fit(X, y).predict_proba(X).shape
    (500, 2)
    """

    __metadata_request__fit: ClassVar = {"sample_weight": True, "groups": True}

    def __init__(self, estimator: Any = None, *, calibrator: Calibrator | None = None, cv: Any = 5) -> None:
        self.estimator = estimator
        self.calibrator = calibrator
        self.cv = cv

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any) -> Self:
        """Fit the classifier and its calibrator.

        Parameters
        ----------
        X, y : array-like
            The features, and the labels.
        sample_weight : array-like, optional
            For both the classifier and the calibrator.
        groups : array-like, optional
            For the splitter. The calibrator takes them as its clusters.
        **params
            For the classifier's `fit`. With metadata routing on, each goes to whatever has requested it.

        Raises
        ------
        InputError
            If there is only one class, or the splits cannot give scores for every class.

        Examples
        --------
        >>> model = CalibratedClassifier(cv=2).fit([[0], [1], [2], [3]] * 10, list("aabb") * 10)
        >>> model.classes_.tolist()
        ['a', 'b']
        """
        X, y = indexable(X, column_or_1d(y, warn=True))
        check_classification_targets(y)
        weights = None if sample_weight is None else column(sample_weight, "sample_weight", 0)
        aligned(y=y, sample_weight=weights, groups=groups)
        if not isinstance(self.calibrator, Calibrator | None):
            raise InputError(f"calibrator must be one such as hedgecast.Isotonic(), not {self.calibrator!r}")
        estimator = self._estimator()
        method = _method(estimator)
        if self._is_prefit() or isinstance(estimator, FrozenEstimator):
            check_is_fitted(estimator)
            scores = _scores_of(estimator, X)
            rows = np.arange(len(y))
        else:
            for_fit, for_split = self._routed(weights, groups, params)
            splits = _splits(check_cv(self._folds(y), y, classifier=True), X, y, for_split)
            estimator = clone(estimator).fit(X, y, **for_fit)
            scores = _out_of_fold(estimator, X, y, splits, for_fit)
            rows = np.concatenate([test for _, test in splits])
        if len(estimator.classes_) < 2:
            raise InputError("y has one class, and calibration needs two or more")
        calibrator = AutoCalibrator(seed=0) if self.calibrator is None else self.calibrator.unfitted()
        if method == "predict_proba":
            calibrator.set_params(scale="probability")
        elif calibrator.scale != "logit":
            calibrator.set_params(scale="score")
        # A row that several splits have scored is still one row.
        is_repeated = len(np.unique(rows)) < len(rows)
        clusters = np.asarray(groups)[rows] if groups is not None else rows if is_repeated else None
        held = scores, y[rows], None if weights is None else weights[rows]
        held = _as_counted(*held) if clusters is None else held
        self.calibrator_ = calibrator.fit(*held, clusters=clusters, classes=estimator.classes_)
        self.estimator_ = estimator
        self.classes_ = estimator.classes_
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(estimator, name):
                setattr(self, name, getattr(estimator, name))
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Calibrated probabilities, a column for each of `classes_`.

        Parameters
        ----------
        X : array-like
            The features.

        Examples
        --------
        >>> model = CalibratedClassifier(cv=2).fit([[0], [1], [2], [3]] * 10, list("aabb") * 10)
        >>> model.predict_proba([[3]]).round(1)
        array([[0., 1.]])
        """
        check_is_fitted(self)
        p = self.calibrator_.predict(_scores_of(self.estimator_, X))
        return np.column_stack((1 - p, p)) if p.ndim == 1 else p

    def predict(self, X: Any) -> Any:
        """The class of highest calibrated probability.

        Parameters
        ----------
        X : array-like
            The features.

        Examples
        --------
        >>> model = CalibratedClassifier(cv=2).fit([[0], [1], [2], [3]] * 10, list("aabb") * 10)
        >>> model.predict([[3]]).tolist()
        ['b']
        """
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def get_metadata_routing(self) -> Any:
        """Where scikit-learn should send metadata: to the calibrator, the classifier and the splitter."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        if self._is_prefit():
            return router
        router.add(estimator=self._estimator(), method_mapping=MethodMapping().add(caller="fit", callee="fit"))
        return router.add(splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))

    def _routed(self, weights: Any, groups: Any, params: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments for the classifier's `fit`, and those for the splitter."""
        if get_config()["enable_metadata_routing"]:
            given = {
                name: value for name, value in (("sample_weight", weights), ("groups", groups)) if value is not None
            }
            routed = process_routing(self, "fit", **given, **params)
            return dict(routed.estimator.fit), dict(routed.splitter.split)
        weighted = {} if weights is None else {_weight_parameter(self._estimator()): weights}
        return params | weighted, {"groups": groups}

    def _estimator(self) -> Any:
        if self.estimator is not None:
            return self.estimator
        is_routed = get_config()["enable_metadata_routing"]
        return LogisticRegression().set_fit_request(sample_weight=True) if is_routed else LogisticRegression()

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
        tags = super().__sklearn_tags__()
        inner = get_tags(self._estimator())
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


def _splits(splitter: Any, X: Any, y: Any, params: dict[str, Any]) -> list[tuple[Any, Any]]:
    count = splitter.get_n_splits(X, y, params.get("groups"))
    limits.within(count * len(y), limits.CELLS_IN_MEMORY, "rows over all the splits", "use a splitter with fewer")
    return list(splitter.split(X, y, **params))


def _out_of_fold(fitted: Any, X: Any, y: Any, splits: list[tuple[Any, Any]], params: dict[str, Any]) -> Floats:
    """The scores of each split's test rows, one split after another."""
    found = []

    def note_scores(model: Any, X_test: Any, y_test: Any) -> float:
        found.append((model.classes_, _scores_of(model, X_test)))
        return 0.0

    cross_validate(clone(fitted), X, y, cv=splits, scoring=note_scores, params=params, error_score="raise")
    parts = []
    for classes, scores in found:
        if len(classes) == len(fitted.classes_):
            parts.append(scores)
        elif _method(fitted) == "predict_proba":  # A class that the split never saw gets no chance.
            parts.append(np.zeros((len(scores), len(fitted.classes_))))
            parts[-1][:, np.searchsorted(fitted.classes_, classes)] = scores
        else:
            raise InputError("a split's training rows lack a class, so it has no score: use a stratified splitter")
    return np.concatenate(parts)


def _scores_of(estimator: Any, X: Any) -> Floats:
    """One score for two classes, or one for each class."""
    method = _method(estimator)
    scores: Floats = getattr(estimator, method)(X)
    count = len(estimator.classes_)
    if method == "predict_proba" or count == 2 or not _is_one_against_one(estimator):
        return scores
    # As scikit-learn does: count each class's wins, and let its total margin break ties.
    wins = np.zeros((len(scores), count))
    margins = np.zeros((len(scores), count))
    for margin, (first, second) in zip(scores.T, itertools.combinations(range(count), 2), strict=True):
        wins[:, first] += margin >= 0
        wins[:, second] += margin < 0
        margins[:, first] += margin
        margins[:, second] -= margin
    return np.asarray(wins + margins / (3 * (np.abs(margins) + 1)))


def _is_one_against_one(estimator: Any) -> bool:
    if isinstance(estimator, Pipeline):
        return _is_one_against_one(estimator[-1])
    if isinstance(estimator, FrozenEstimator):
        return _is_one_against_one(estimator.estimator)
    inner = getattr(estimator, "best_estimator_", None)
    return getattr(estimator, "decision_function_shape", None) == "ovo" or (
        inner is not None and _is_one_against_one(inner)
    )


def _method(estimator: Any) -> str:
    return "predict_proba" if hasattr(estimator, "predict_proba") else "decision_function"


def _weight_parameter(estimator: Any) -> str:
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_parameter(last)}"
    if hasattr(estimator, "refit") and hasattr(
        estimator, "estimator"
    ):  # A search hands its arguments to what it tunes.
        return _weight_parameter(estimator.estimator)
    passes_any_on = any(each.kind == each.VAR_KEYWORD for each in inspect.signature(estimator.fit).parameters.values())
    if not (passes_any_on or has_fit_parameter(estimator, "sample_weight")):
        raise InputError(f'{type(estimator).__name__} takes no sample_weight: fit it yourself, and pass cv="prefit"')
    return "sample_weight"


def scorer(measure: Callable[..., float], **options: Any) -> Callable[..., float]:
    """A `scoring=` argument from one of hedgecast's measures, or from a `Decision`'s regret.

    scikit-learn maximises, so every measure but `auc` is negated. `options` go to the measure.

    Parameters
    ----------
    measure : callable
        Such as `hedgecast.brier_score`.
    **options
        For the measure, such as `pos_label` or `bins`.

    Returns
    -------
    callable
        It takes an estimator, features, labels and perhaps `sample_weight`.

    Examples
    --------
    >>> import hedgecast as hc
    >>> scoring = scorer(hc.calibration_error, bins=10)
    """
    return _Scorer(measure, options)


class _Scorer:
    def __init__(self, measure: Callable[..., float], options: dict[str, Any]) -> None:
        self.measure = measure
        self.options = options
        self._weights: bool | str | None = True

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        p = estimator.predict_proba(X)
        classes = estimator.classes_.tolist()
        labels: dict[str, Any] = {"classes": classes}
        if (yes := self.options.get("pos_label")) is not None:
            if len(classes) != 2 or yes not in classes:
                raise InputError(f"pos_label must be one of two classes, but it is {yes!r}, and they are {classes}")
            p = p[:, classes.index(yes)]
            labels = {}
        value = self.measure(y, p, sample_weight=sample_weight, **labels, **self.options)
        return value if self.measure is auc else -value

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """With metadata routing on: whether to take the weights, or the name under which they come."""
        self._weights = sample_weight
        return self

    def get_metadata_routing(self) -> Any:
        request = MetadataRequest(owner="scorer")
        request.score.add_request(param="sample_weight", alias=self._weights)
        return request

    def _accept_sample_weight(self) -> bool:
        """A search with several scorers asks this of each."""
        return True
