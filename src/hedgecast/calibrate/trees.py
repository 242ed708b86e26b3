"""What the learners that boost trees share: features as a table of numbers, and trees as text."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, ParamSpec, Self, TypeVar

import numpy as np

from hedgecast import progress
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.errors import import_extra
from hedgecast.inputs.features import IS_NUMBER, Feature, feature_names
from hedgecast.inputs.labels import identity
from hedgecast.saving import require

MOST_LABELS = 10_000  # Of one feature. Rarer ones count as one.
QUIET = {"verbose": -1, "deterministic": True, "force_col_wise": True}
AS_ZERO = 1e-35  # LightGBM tells no smaller number from 0.

P = ParamSpec("P")
T = TypeVar("T")


def in_its_own_thread(work: Callable[P, T]) -> Callable[P, T]:
    """For what calls LightGBM, so that its helper threads end with the call. A fork would wait on them for ever."""

    @functools.wraps(work)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        result: Future[T] = Future()

        def run() -> None:
            try:
                result.set_result(work(*arguments, **options))
            except BaseException as error:
                result.set_exception(error)

        thread = threading.Thread(target=run, daemon=True)  # Unlike an executor's, it does not hold up Ctrl-C.
        thread.start()
        thread.join()
        return result.result()

    return call


def trained(*arguments: Any, **options: Any) -> Any:
    """`lightgbm.train`. Stopping early, it cannot say how many rounds are left, so it shows only that it is at work."""
    with progress.waiting("Training"):
        return in_its_own_thread(import_extra("lightgbm", "boost").train)(*arguments, **options)


@in_its_own_thread
def raw_scores(booster: Any, table: Floats) -> Floats:
    """What a model's trees add up to, for each row."""
    return np.asarray(booster.predict(table, raw_score=True))


@in_its_own_thread
def as_text(booster: Any) -> str:
    """A model as it is saved."""
    return str(booster.model_to_string())


class FeatureTable:
    """The `names` of some features and, for each, the `labels` that it tells apart, or None if it holds numbers."""

    def __init__(self, names: list[str], labels: list[list[str | None] | None]) -> None:
        self.names = feature_names(names)
        self.labels = [None if own is None else [*map(identity, own)] for own in labels]
        require(len(self.names) == len(self.labels), "its features and their labels do not fit together")
        self.categorical = [place for place, own in enumerate(labels) if own is not None]

    @classmethod
    def fitted_to(cls, columns: dict[str, Feature], sizes: Floats | None = None) -> Self:
        """The table that suits these columns, whose rows may stand for several each."""
        return cls(list(columns), [_own_labels(column, sizes) for column in columns.values()])

    def of(self, columns: dict[str, Feature], last: Floats) -> Floats:
        """The features as numbers, and then one more column. Among labels, 0 stands for all the rare ones."""
        table = np.empty((len(last), len(columns) + 1))
        table[:, -1] = last
        for place, ((name, column), labels) in enumerate(zip(columns.items(), self.labels, strict=True)):
            if labels is None:
                numbers = column.as_numbers().numbers
                is_text = np.isnan(numbers).all() and any(column.labels[c] for c in set(column.codes.tolist()))
                require(not is_text, f"the feature {name!r} held numbers when this was fitted, but now holds text")
                table[:, place] = numbers
            else:
                codes = {label: code for code, label in enumerate(labels, 1)}
                found = column.as_labels()
                table[:, place] = np.array([codes.get(label, 0) for label in found.labels])[found.codes]
        return table

    @in_its_own_thread
    def booster(self, trees: str) -> Any:
        """LightGBM's model from its text, which must be for this table."""
        lightgbm = import_extra("lightgbm", "boost")
        require(isinstance(trees, str), "its trees are not text")
        try:
            found = lightgbm.Booster(model_str=trees)
        except lightgbm.basic.LightGBMError as error:
            raise InputError(f"its trees cannot be read: {error}") from None
        require(found.num_feature() == len(self.names) + 1, "its trees have other features")
        return found


def _own_labels(column: Feature, sizes: Floats | None) -> list[str | None] | None:
    """The labels that are common enough to tell apart, or None if the feature is mostly numbers."""
    words = np.array([*(label is not None for label in column.labels), False])[column.codes]
    if np.count_nonzero(words) <= np.count_nonzero(column.codes == IS_NUMBER):
        return None
    found = column.as_labels()
    counts = np.bincount(found.codes, sizes)
    # Long whole numbers that seldom repeat are no ids to learn from, but may be times in nanoseconds.
    if np.count_nonzero(~np.isnan(column.numbers) & (counts[found.codes] == 1)) > len(column) / 2:
        return None
    return [found.labels[code] for code in np.argsort(-counts, kind="stable")[:MOST_LABELS] if counts[code] > 1]
