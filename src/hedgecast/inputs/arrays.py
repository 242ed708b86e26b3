"""Columns of numbers and of scores, as checked float64 arrays."""

import math
from typing import Any, Literal, NoReturn, TypeAlias

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from hedgecast.inputs import limits
from hedgecast.inputs.errors import CellError, InputError
from hedgecast.inputs.options import choice, describe_range
from hedgecast.jit import BLOCK_ROWS, over_blocks

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]
Scale: TypeAlias = Literal["probability", "logit", "score"]

SUM_TOLERANCE = 1e-3


def plain(value: Any) -> Any:
    """A NumPy scalar as the Python value that a user would have typed."""
    return value.item() if isinstance(value, np.generic) else value


def refuse(values: NDArray[Any], bad: Bools, name: str, rule: str) -> NoReturn:
    """Raise for the first entry that `bad` marks."""
    position = np.unravel_index(np.argmax(bad), bad.shape)
    raise CellError(name, tuple(map(int, position)), plain(values[position]), rule)


def as_array(values: object, name: str) -> NDArray[Any]:
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        refuse(values.data, np.ma.getmaskarray(values), name, "it is masked: leave such rows out")
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{name} has rows of different lengths") from None
    if array.size == 0:
        raise InputError(f"{name} is empty")
    return array


def one_dimensional(array: NDArray[Any], name: str) -> NDArray[Any]:
    if array.ndim > 2 or (array.ndim == 2 and array.shape[1] != 1):
        raise InputError(f"{name} must have one value a row, not shape {array.shape}")
    return array.reshape(-1)


def floats(values: object, name: str) -> Floats:
    """Any shape of real numbers, NaN included. Text is never read as a number."""
    array = as_array(values, name)
    if array.dtype.kind == "m":
        raise InputError(f'{name} holds timedeltas: make them numbers in your unit, as with / np.timedelta64(1, "m")')
    if array.dtype.kind not in "biuf":
        is_number = np.vectorize(lambda value: hasattr(value, "__float__"), otypes=[bool])
        bad = ~is_number(array) if array.dtype.kind == "O" else np.ones(array.shape, bool)
        if bad.any():
            refuse(array, bad, name, "it must be a number")
    return np.asarray(array, np.float64, order="C")


def extremes(array: NDArray[Any]) -> tuple[Any, Any]:
    """The least and the most, or NaN. Block by block, a long array is read from memory once and on all cores."""
    if array.ndim == 0 or len(array) <= 4 * BLOCK_ROWS:
        return array.min(), array.max()
    found = np.array(over_blocks(lambda rows: (array[rows].min(), array[rows].max()), len(array)))
    return found.min(), found.max()


def numbers(values: object, name: str, low: float = -math.inf, high: float = math.inf) -> Floats:
    """Any shape of finite numbers from `low` to `high`."""
    array = floats(values, name)
    least, most = extremes(array)
    if not (low <= least and most <= high and math.isfinite(least) and math.isfinite(most)):
        good = np.isfinite(array) & (array >= low) & (array <= high)
        refuse(array, ~good, name, f"it must be {describe_range(low, high)}")
    return array


def column(values: object, name: str, low: float = -math.inf, high: float = math.inf) -> Floats:
    return one_dimensional(numbers(values, name, low, high), name)


def scores(p: ArrayLike, scale: Scale = "probability", name: str = "p") -> Floats:
    """Scores on their stated scale: shape (n,) for a binary outcome and (n, K) for three classes or more."""
    choice(scale, "scale", ("probability", "logit", "score"))
    array = numbers(p, name, 0, 1) if scale == "probability" else numbers(p, name)
    if array.ndim > 2:
        raise InputError(f"{name} must have shape (n,) or (n, classes), not {array.shape}")
    if array.ndim < 2 or array.shape[1] == 1:
        return array.reshape(-1)
    limits.within(array.shape[1], limits.CLASSES, f"columns of {name}", "give one column a class")
    if scale == "probability":
        sums = array.sum(axis=1)
        off = np.abs(sums - 1) > SUM_TOLERANCE + 1e-12
        if off.any():
            refuse(sums.round(6), off, f"the sum of {name}", "the chances of the classes must sum to 1")
    if array.shape[1] > 2:
        return array
    return array[:, 1] - array[:, 0] if scale == "logit" else array[:, 1].copy()


def probabilities(checked: Floats, scale: Scale) -> Floats:
    """Checked scores as probabilities. Bare scores have no such reading."""
    if choice(scale, "scale", ("probability", "logit")) == "probability":
        return checked
    if checked.ndim == 1:
        return np.asarray(scipy.special.expit(checked))
    return np.asarray(scipy.special.softmax(checked, axis=1))


def binary_scores(p: ArrayLike, scale: Scale = "probability", name: str = "p") -> Floats:
    array = scores(p, scale, name)
    if array.ndim > 1:
        raise InputError(f"{name} has {array.shape[1]} columns, but this is for yes-or-no outcomes")
    return array


def class_count(checked: Floats) -> int:
    return 2 if checked.ndim == 1 else int(checked.shape[1])


def aligned(**columns: Any) -> None:
    """Refuse columns of unequal length, and pandas objects whose indexes differ. None is passed over."""
    given = {name: values for name, values in columns.items() if values is not None}
    lengths = {
        name: len(values) if hasattr(values, "__len__") and getattr(values, "ndim", None) != 0 else 1
        for name, values in given.items()
    }
    if len(set(lengths.values())) > 1:
        raise InputError("lengths differ: " + ", ".join(f"{name} has {n} rows" for name, n in lengths.items()))
    indexes = [(name, v.index) for name, v in given.items() if hasattr(getattr(v, "index", None), "equals")]
    for name, index in indexes[1:]:
        first_name, first = indexes[0]
        if not first.equals(index):
            at = next((i for i, (a, b) in enumerate(zip(first, index, strict=True)) if a != b), 0)
            raise InputError(
                f"the pandas indexes of {first_name} and {name} differ (at position {at}: "
                f"{plain(first[at])!r} and {plain(index[at])!r}): align them, or pass .to_numpy()"
            )
