"""Calibration within the slices that a row's features make. It needs the `boost` extra."""

import functools
from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from hedgecast.calibrate.calibrator import SCALES, check_scale, shaped_like
from hedgecast.calibrate.folds import cut_into_folds
from hedgecast.calibrate.logistic import Platt
from hedgecast.calibrate.trees import QUIET, FeatureTable, as_text, raw_scores, trained
from hedgecast.inputs.arrays import Bools, Floats, Scale, floats
from hedgecast.inputs.errors import import_extra
from hedgecast.inputs.features import read_features
from hedgecast.inputs.labels import Classes, Label
from hedgecast.inputs.options import generator, seed_or_none, whole
from hedgecast.inputs.sample import Sample, Ties, with_zero_weights, without_zero_weights
from hedgecast.inputs.trials import Trials
from hedgecast.measure.dependence import Dependence, dependence_of
from hedgecast.measure.intervals import estimate
from hedgecast.saving import Saveable, require

FOLDS = 4
ENOUGH_HELD_OUT = 10_000  # Folds are tried until they have judged this many rows.
FEWEST_ROWS = 200
MOST_TREES = 1000
PATIENCE = 15
SUREST = 1e-9
FEWEST_IN_A_LEAF = 50
TREES = {
    "objective": "binary",
    "learning_rate": 0.1,
    "num_leaves": 31,
    "min_data_in_leaf": FEWEST_IN_A_LEAF,
    "lambda_l2": 20.0,
}


class Multicalibrator(Saveable):
    """Platt scaling, and then boosted trees on the features, which mend what is still wrong within any slice.

    The number of trees is chosen on held-out rows. If they gain no more than noise there, none are kept, and this is
    plain `Platt`. It is for yes-or-no outcomes, and needs the `boost` extra. Its gain is measured, not proven.

    Parameters
    ----------
    scale : {"probability", "percent", "odds", "logprob", "logit", "score"}, default "probability"
        What the scores are.
    seed : int, optional
        Makes the folds repeatable.

    Attributes
    ----------
    features_ : list of str
        The names of the features that it was fitted on.
    n_trees_ : int

    References
    ----------
    Hébert-Johnson, Kim, Reingold and Rothblum 2018, "Multicalibration: calibration for the
    (computationally-identifiable) masses".

    Examples
    --------
    >>> shops = {"shop": ["north", "south"] * 500}
    >>> calibrator = Multicalibrator(seed=0).fit([0.5] * 1000, [0, 1] * 500, features=shops)
    >>> calibrator.predict([0.5, 0.5], features={"shop": ["north", "south"]}).round(1)
    array([0., 1.])
    """

    def __init__(self, *, scale: Scale = "probability", seed: int | None = None) -> None:
        self.scale = check_scale(scale, SCALES)
        self.seed = seed_or_none(seed)
        self.features_: list[str] = []
        self.n_trees_ = 0
        self._platt = Platt(scale=scale)
        self._table = FeatureTable([], [])
        self._trees = ""

    def fit(
        self,
        p: ArrayLike,
        y: ArrayLike | Trials,
        sample_weight: ArrayLike | None = None,
        *,
        features: Any,
        clusters: ArrayLike | None = None,
        times: ArrayLike | None = None,
        pos_label: Label | None = None,
        classes: Classes | None = None,
        ties: Ties | None = None,
    ) -> Self:
        """Learn from scores, their outcomes and their features, on rows that did not train the model.

        Parameters
        ----------
        p, y : array-like
            The scores, and the outcomes.
        features : data frame or mapping
            Text and categoricals are labels, numbers are numbers, and a blank is a label of its own.
        clusters, times : array-like, optional
            As in `audit`. Give them if events repeat: the trees would otherwise learn single events by heart.
        sample_weight, pos_label, classes, ties
            As in `audit`.

        Examples
        --------
        >>> Multicalibrator().fit([0.2, 0.7], [0, 1], features={"age": [31, 58]}).features_
        ['age']
        """
        import_extra("lightgbm", "boost")
        everything = with_zero_weights(y, p, sample_weight, self.scale, pos_label, classes, ties)
        require(everything.n_classes == 2, "Multicalibrator is for yes-or-no outcomes")
        columns = {name: column[everything.used_rows] for name, column in read_features(features, y).items()}
        sample = without_zero_weights(everything)
        dependence = dependence_of(y, everything.used_rows, clusters, times).noticing(sample)

        self.features_ = list(columns)
        self._table = FeatureTable.fitted_to(columns, sample.counts)
        self._platt = Platt(scale=self.scale).fit_sample(sample)
        start = _logits(self._platt.calibrate(sample.p, sample.scale))
        table = self._table.of(columns, start)
        self.n_trees_ = self._trees_worth_having(table, start, sample, dependence)
        self._trees = ""
        if self.n_trees_:
            options = _options_for(sample)
            self._trees = as_text(trained(options, self._dataset(table, start, sample, options), self.n_trees_))
        return self

    def predict(self, p: ArrayLike, *, features: Any) -> Floats:
        """Calibrated probabilities, in the shape of `p`.

        Parameters
        ----------
        p : array-like
            The scores.
        features : data frame or mapping
            The columns that it was fitted on. A label that it has not seen counts as a rare one.

        Examples
        --------
        >>> calibrator = Multicalibrator().fit([0.9] * 4, [0, 1, 0, 1], features={"age": [31, 58, 40, 22]})
        >>> calibrator.predict([0.9], features={"age": [70]}).round(6)
        array([0.5])
        """
        require(self.features_, "this Multicalibrator is not fitted yet: call fit(p, y, features=...) first")
        _, values, scale = self._platt.checked_scores(p)
        columns = read_features(features, p, self.features_)
        calibrated = self._platt.calibrate(values, scale)
        start = _logits(calibrated)
        table = self._table.of(columns, start)
        if self._trees:
            calibrated = scipy.special.expit(start + raw_scores(self._table.booster(self._trees), table))
        return shaped_like(floats(p, "p").shape, calibrated, calibrated)

    def parts(self) -> tuple[Platt, list[list[str | None] | None], list[dict[str, Any]]]:
        """Internal. The Platt map, each feature's labels or None for numbers, and the trees as LightGBM lists them."""
        trees = self._table.booster(self._trees).dump_model()["tree_info"] if self._trees else []
        return self._platt, self._table.labels, trees

    def dump_state(self) -> dict[str, Any]:
        return {
            "features": self.features_,
            "labels": self._table.labels,
            "platt": self._platt,
            "n_trees": self.n_trees_,
            "trees": self._trees,
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        self._table = FeatureTable(state["features"], state["labels"])
        self.features_ = self._table.names
        self._platt = state["platt"]
        self.n_trees_ = whole(state["n_trees"], "n_trees")
        self._trees = state["trees"]
        require(isinstance(self._platt, Platt) and self._platt.scale == self.scale, "its parts do not fit together")
        if self._trees != "":
            require(self._table.booster(self._trees).num_model_per_iteration() == 1, "its trees are for other classes")

    def _dataset(
        self,
        table: Floats,
        start: Floats,
        sample: Sample,
        options: dict[str, Any],
        rows: Bools | slice = slice(None),
        like: Any = None,
    ) -> Any:
        """Some rows as LightGBM takes them, with weights whose mean is 1 a trial."""
        weight = None if sample.weights is None else sample.weights[rows] / (sample.weights.sum() / sample.size)
        own = {"init_score": start[rows], "categorical_feature": self._table.categorical, "params": options}
        return import_extra("lightgbm", "boost").Dataset(table[rows], sample.y[rows], like, weight, **own)

    def _trees_worth_having(self, table: Floats, start: Floats, sample: Sample, dependence: Dependence) -> int:
        """The number of trees that does best on held-out rows, or 0 if their gain there could be noise."""
        sample, dependence, folds, sources = cut_into_folds(sample, dependence, FOLDS, generator(self.seed, "trees"))
        if sample.size < FEWEST_ROWS or not folds.judged.any():
            return 0
        table = table[sources]
        start = start[sources]
        options = _options_for(sample)
        rows = functools.partial(self._dataset, table, start, sample, options)
        counts = []
        gains = np.full(len(sample), np.nan)
        for number in np.unique(folds.number[folds.judged])[::-1]:
            held = folds.number == number
            train = rows(folds.number < number if folds.forward else ~held)
            stop = import_extra("lightgbm", "boost").early_stopping(PATIENCE, verbose=False)
            trees = trained(options, train, MOST_TREES, [rows(held, train)], callbacks=[stop])
            counts.append(trees.best_iteration)
            wrong = 1 - 2 * sample.y[held]
            moved = start[held] + raw_scores(trees, table[held])
            gains[held] = np.logaddexp(0, wrong * start[held]) - np.logaddexp(0, wrong * moved)
            if sample.sizes[~np.isnan(gains)].sum() >= ENOUGH_HELD_OUT:
                break
        judged = ~np.isnan(gains)
        gain = estimate(gains[judged], sample.take(judged).weights, dependence.take(judged))
        return round(float(np.mean(counts))) if gain.value > (gain.high - gain.value) / 2 else 0


def _options_for(sample: Sample) -> dict[str, Any]:
    """LightGBM counts the rows that it is given. With counts, a leaf must hold as much information instead."""
    if sample.counts is None:
        return TREES | QUIET
    rate = sample.mean(sample.y.astype(np.float64))
    by_rows = {"min_data_in_leaf": 0, "min_data_in_bin": 1, "min_data_per_group": 1, "cat_smooth": 0}
    return TREES | QUIET | by_rows | {"min_sum_hessian_in_leaf": FEWEST_IN_A_LEAF * rate * (1 - rate)}


def _logits(p: Floats) -> Floats:
    return np.asarray(scipy.special.logit(np.clip(p, SUREST, 1 - SUREST)))
