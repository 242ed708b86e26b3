"""Columns of numbers and of scores, as checked float64 arrays."""

import math
from typing import Any, Literal, NoReturn, TypeAlias

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from hedgecast.inputs import limits
from hedgecast.inputs.errors import CellError, InputError
from hedgecast.inputs.options import choice, describe_range, real
from hedgecast.jit import BLOCK_ROWS, over_blocks

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]
Scale: TypeAlias = Literal["probability", "percent", "odds", "logit", "score"]

WRITTEN: tuple[Scale, ...] = ("probability", "percent", "odds")  # Three ways to write a probability.
READABLE: tuple[Scale, ...] = (*WRITTEN, "logit")  # The scales that can be read as probabilities.
RANGES: dict[Scale, tuple[float, float]] = {"probability": (0, 1), "percent": (0, 100), "odds": (1, math.inf)}
ROUNDING = 5e-7  # Arithmetic, even in float32, carries a probability no further than this past 0 or 1.
SUM_TOLERANCE = 1e-3
FEWEST_DECIMALS = 2  # A float cannot show that 0.1 was printed as 0.10.
BOOK_SUMS = (0.9, 2.0)  # The chances that a full set of odds implies sum to a little over 1.


def plain(value: Any) -> Any:
    """A NumPy scalar as the Python value that a user would have typed."""
    return value.item() if isinstance(value, np.generic) else value


def refuse(values: NDArray[Any], bad: Bools, name: str, rule: str) -> NoReturn:
    """Raise for the first entry that `bad` marks."""
    position = np.unravel_index(np.argmax(bad), bad.shape)
    raise CellError(name, tuple(map(int, position)), plain(values[position]), rule)


def as_array(values: object, name: str) -> NDArray[Any]:
    """Anything like an array, if it is neither empty, ragged nor masked."""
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
    """One value per row, as a flat array."""
    if array.ndim > 2 or (array.ndim == 2 and array.shape[1] != 1):
        raise InputError(f"{name} must have one value per row, not shape {array.shape}")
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
    if (low, high) == (0, 1) and (least < 0 or most > 1):
        array = np.where(np.abs(array - 0.5) <= 0.5 + ROUNDING, np.clip(array, 0, 1), array)
        least, most = extremes(array)
    if not (low <= least and most <= high and math.isfinite(least) and math.isfinite(most)):
        good = np.isfinite(array) & (array >= low) & (array <= high)
        refuse(array, ~good, name, f"it must be {describe_range(low, high)}")
    return array


def column(values: object, name: str, low: float = -math.inf, high: float = math.inf) -> Floats:
    """One finite number per row, from `low` to `high`."""
    return one_dimensional(numbers(values, name, low, high), name)


def scores(p: ArrayLike, scale: Scale = "probability", name: str = "p") -> Floats:
    """Scores on their stated scale: shape (n,) for a binary outcome and (n, K) for three classes or more."""
    choice(scale, "scale", (*READABLE, "score"))
    array = numbers(p, name, *RANGES.get(scale, (-math.inf, math.inf)))
    if array.ndim > 2:
        raise InputError(f"{name} must have shape (n,) or (n, classes), not {array.shape}")
    if array.ndim < 2 or array.shape[1] == 1:
        return array.reshape(-1)
    limits.within(array.shape[1], limits.CLASSES, f"columns of {name}", "give one column per class")
    if scale in WRITTEN:
        array, bad = summing_to_one(array, scale)
        if bad.any():
            sums = probabilities(array, scale).sum(axis=1).round(6)
            refuse(sums, bad, f"the sum of {name}", "the chances of the classes must sum to 1")
    if array.shape[1] > 2:
        return array
    if scale == "score" and np.ptp(array.sum(axis=1)) > 2 * SUM_TOLERANCE:
        raise InputError(
            f"{name} has two columns, and neither follows from the other: pass one score per row, "
            "such as the second column less the first"
        )
    return array[:, 1] - array[:, 0] if scale == "logit" else array[:, 1].copy()


def summing_to_one(table: Floats, scale: Scale, decimals: int | None = None) -> tuple[Floats, Bools]:
    """Rescale the rows whose chances miss 1 for a good reason, and mark those that miss it for none.

    The good reasons are a bookmaker's margin, and rounding to `decimals` places. By default those are as few as
    all the numbers allow. A row of NaN is left as it is.
    """
    sums = probabilities(table, scale).sum(axis=1)
    off = np.abs(sums - 1) > (1e-12 if scale == "odds" else SUM_TOLERANCE + 1e-12)
    if not off.any():
        return table, off
    if scale == "odds":
        explained = off & (sums >= BOOK_SUMS[0]) & (sums <= BOOK_SUMS[1])
        return table * np.where(explained, sums, 1)[:, None], off & ~explained
    whole = RANGES[scale][1]
    if decimals is None:
        tried = range(FEWEST_DECIMALS if whole == 1 else 0, 7)
        decimals = next((d for d in tried if np.nanmax(np.abs(table - table.round(d))) < 1e-7 * whole), 7)
    # Each entry may be off by half its last digit, except that a zero cannot have been rounded up.
    entries = np.where(sums > 1, np.count_nonzero(table, axis=1), table.shape[1])
    explained = off & (sums > 0) & (np.abs(sums - 1) <= entries * 0.5 * 10.0**-decimals / whole + 1e-9)
    return table / np.where(explained, sums, 1)[:, None], off & ~explained


def probabilities(checked: Floats, scale: Scale) -> Floats:
    """Checked scores as probabilities. Bare scores have no such reading."""
    if choice(scale, "scale", READABLE) == "probability":
        return checked
    if scale != "logit":
        return checked / 100 if scale == "percent" else 1 / checked
    if checked.ndim == 1:
        return np.asarray(scipy.special.expit(checked))
    return np.asarray(scipy.special.softmax(checked, axis=1))


def on_working_scale(checked: Floats, scale: Scale) -> tuple[Floats, Scale]:
    """Percentages and odds as probabilities, and any other scores as they are."""
    return (probabilities(checked, scale), "probability") if scale in WRITTEN else (checked, scale)


def one_score(score: Any, scale: Scale) -> float:
    """A single yes-or-no score, checked, and on its working scale."""
    if scale == "probability" and isinstance(score, float | np.floating) and abs(float(score) - 0.5) <= 0.5 + ROUNDING:
        return min(max(float(score), 0.0), 1.0)
    value = real(score, "score", *RANGES.get(scale, (-math.inf, math.inf)))
    return value if scale == "logit" else float(probabilities(np.array([value]), scale)[0])


def binary_scores(p: ArrayLike, scale: Scale = "probability", name: str = "p") -> Floats:
    """Checked scores for a yes-or-no outcome."""
    array = scores(p, scale, name)
    if array.ndim > 1:
        raise InputError(f"{name} has {array.shape[1]} columns, but this is for yes-or-no outcomes")
    return array


def class_count(checked: Floats) -> int:
    """The number of outcomes that checked scores are for."""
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
