"""How an algorithm takes a row's features."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Bools, Floats, Ints
from hedgecast.stream.records import RecordMaker


class TakingFeatures:
    """That part of an `Algorithm`. By default it takes none."""

    takes_features = False

    def read_features(self, features: Any) -> list[float]:
        """Check one row's features, and return what its record is to have in the `feature_places`."""
        if features is not None:
            raise InputError("this forecaster takes no features: a recalibrator does, with features=[...]")
        return []

    def feature_places(self) -> Ints:
        """The places of a record that hold its features."""
        return np.empty(0, np.int64)

    def are_same_features(self, first: Floats, second: Floats) -> bool:
        """Whether two rows have the same features, given what each has in those places."""
        return np.array_equal(first, second)

    def feature_values(self, features: Floats) -> Floats:
        """For rows of what those places hold: a number for each feature, which tells its values apart."""
        return features

    def feature_value_of(self, label: str) -> float:
        """That number for a label."""
        return math.nan

    def feature_columns(self, features: Floats) -> dict[str, Floats]:
        """The same rows, as columns for a person to read."""
        return {f"feature_{place}": column for place, column in enumerate(features.T)}

    def forget_features(self, records: Floats, is_theirs: Bools) -> None:
        """Keep nothing that shows these records' numbers, nor a value that `is_theirs`, unless it is well known."""

    def with_features(self, check_the_rest: Callable[[], RecordMaker], features: Any, y: Any) -> RecordMaker:
        """Check a batch's features, and then its other inputs. Return a function that starts records with both."""
        self.read_features(features)
        return check_the_rest()
