"""Features: columns in which text and categoricals are labels, numbers are numbers, and a blank is a label."""

import hashlib
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from hedgecast.inputs import limits
from hedgecast.inputs.arrays import Floats, Ints, aligned, refuse
from hedgecast.inputs.errors import InputError
from hedgecast.inputs.labels import LONG_ID, Coded, as_coded, as_label, factorize, identity, is_missing, label_column

IS_NUMBER = -1  # In place of a label's code.
LARGEST = 1e100
NUMERAL = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?(e-\d+)?", re.ASCII)


@dataclass(frozen=True)
class Feature:
    """One column. Each row is a number, or else a label.

    Attributes
    ----------
    numbers : array of float
        NaN where the row is a label. A whole number that is too long for a float is a label, since it may be an id,
        and is here too, rounded.
    labels : list
        The `identity` of each label, which is None for a blank.
    codes : array of int
        Each row's place in `labels`, or IS_NUMBER.
    """

    numbers: Floats
    labels: list[str | None]
    codes: Ints

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Feature":
        return Feature(self.numbers[rows], self.labels, self.codes[rows])

    def as_numbers(self) -> "Feature":
        """The same column, with each label that spells a number taken as that number."""
        spelled = np.array([*map(number_spelled, self.labels), math.nan])[self.codes]
        codes = np.where(np.abs(spelled) < LONG_ID, IS_NUMBER, self.codes)
        return Feature(np.where(self.codes == IS_NUMBER, self.numbers, spelled), self.labels, codes)

    def as_labels(self, only_whole: bool = False) -> "Feature":
        """The same column, with each number taken as a label, or each whole number."""
        is_number = (self.codes == IS_NUMBER) & (self.numbers % 1 == 0 if only_whole else True)
        distinct, codes = np.unique(self.numbers[is_number], return_inverse=True)
        recoded = self.codes.copy()
        recoded[is_number] = len(self.labels) + codes
        labels = [*self.labels, *map(identity, distinct.tolist())]
        return Feature.joined([Feature(np.where(recoded == IS_NUMBER, self.numbers, np.nan), labels, recoded)])

    @classmethod
    def joined(cls, parts: list["Feature"]) -> "Feature":
        """Several batches of one column, one after another."""
        places: dict[str | None, int] = {}
        codes = [
            np.array([*(places.setdefault(label, len(places)) for label in part.labels), IS_NUMBER])[part.codes]
            for part in parts
        ]
        return cls(np.concatenate([part.numbers for part in parts]), list(places), np.concatenate(codes))


def feature_names(names: str | Sequence[str] | None) -> list[str]:
    """The checked names of some features."""
    listed = [names] if isinstance(names, str) else [] if names is None else list(names)
    if not all(isinstance(name, str) for name in listed) or len(set(listed)) < len(listed):
        raise InputError(f'features must name distinct columns, as in ["carrier", "distance"], not {names!r:.80}')
    limits.within(len(listed), limits.FEATURES, "features", "keep those that matter")
    return listed


def read_features(features: Any, y: Any, names: Sequence[str] | None = None) -> dict[str, Feature]:
    """The named columns of a frame or a mapping, which must line up with `y`. By default, all of them."""
    if not (isinstance(features, Mapping) or hasattr(features, "columns")):
        raise InputError(f"features must be a data frame, or a mapping of names to columns, with {names or 'some'}")
    given = {str(name): name for name in getattr(features, "column_names", getattr(features, "columns", features))}
    found = {}
    for name in feature_names(list(given)) if names is None else names:
        if name not in given:
            raise InputError(f"features has no column {name!r}: it has {list(given)!r:.200}")
        aligned(y=y, features=features[given[name]])
        found[name] = read_feature(features[given[name]], name)
    if not found:
        raise InputError("features has no columns")
    return found


def read_feature(values: Any, name: str) -> Feature:
    """One column."""
    if isinstance(values, Feature):
        return values
    is_categorical = str(getattr(values, "dtype", "")).lower().startswith(("categor", "enum"))
    if isinstance(values, list | tuple) and {bool} < set(map(type, values)):
        values = np.array(values, object)
    values = as_coded(values)
    if isinstance(values, Coded):
        return _from_labels(*factorize(values, name), name, False)
    array = label_column(values, name)
    has_long_ids = array.dtype.kind in "iu" and max(-int(array.min()), int(array.max())) >= LONG_ID
    if array.dtype.kind in "iuf" and not (is_categorical or has_long_ids):
        numbers = array.astype(np.float64)
        if (np.abs(numbers) > LARGEST).any():
            refuse(array, np.abs(numbers) > LARGEST, name, "a feature is a finite number, a label or a blank")
        return Feature(numbers, [None], np.where(np.isnan(numbers), 0, IS_NUMBER))
    if array.dtype.kind == "O" and {bool, np.bool_} & set(map(type, array.tolist())):  # To a dict, True is 1.
        array = np.array([str(x) if isinstance(x, bool | np.bool_) else x for x in array.tolist()], object)
    return _from_labels(*factorize(array, name), name, is_categorical)


def _from_labels(distinct: list[Any], codes: Ints, name: str, is_categorical: bool) -> Feature:
    cells = [(math.nan, identity(as_label(x))) if is_categorical else read_value(x, name) for x in distinct]
    numbers = np.array([number for number, _ in cells])
    places: dict[str | None, int] = {}
    recoded = [places.setdefault(cell[1], len(places)) if is_label(*cell) else IS_NUMBER for cell in cells]
    return Feature(numbers[codes], list(places), np.array(recoded)[codes])


def read_value(value: Any, name: str) -> tuple[float, str | None]:
    """One cell, as its number and None, or as NaN and its label. A long whole number has both."""
    if type(value) is str:
        return math.nan, identity(value)
    if (type(value) is float and -LARGEST <= value <= LARGEST) or (type(value) is int and abs(value) < LONG_ID):
        return float(value), None
    if np.ndim(value):
        raise InputError(f"the feature {name!r} must be one number or label, not {value!r:.80}")
    if not isinstance(value, Real | Decimal) or isinstance(value, bool | np.timedelta64) or is_missing(value):
        return math.nan, identity(as_label(value))
    if not -LARGEST <= value <= LARGEST:  # type: ignore[operator]
        raise InputError(f"{name} is {value!r}, but a feature is a finite number, a label or a blank")
    is_whole = isinstance(value, Integral) or (isinstance(value, Decimal) and value == int(value))
    return float(value), str(int(value)) if is_whole and abs(float(value)) >= LONG_ID else None  # type: ignore[arg-type]


def is_label(number: float, label: str | None) -> bool:
    """Whether what `read_value` gave is a label, which may be a blank."""
    return label is not None or math.isnan(number)


def number_spelled(label: str | None) -> float:
    """The number that has this `identity`, or else NaN. So "7" is a number, and "007" is not."""
    if label is None or not NUMERAL.fullmatch(label) or not abs(number := float(label)) <= LARGEST:
        return math.nan
    is_plain = label.isdecimal() or (abs(number) >= LONG_ID and label.lstrip("-").isdecimal())
    return number if is_plain or identity(number) == label else math.nan


def label_key(label: str | None) -> float:
    """A whole number that stands for a label, and is the same on every machine."""
    digest = hashlib.blake2b((label or "").encode(errors="replace"), digest_size=6).digest()
    return float(int.from_bytes(digest))
