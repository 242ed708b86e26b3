"""Columns of numbers and of scores, as checked float64 arrays."""

import itertools
import math
from typing import Any, Literal, NoReturn, TypeAlias

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from hedgecast.inputs import limits
from hedgecast.inputs.errors import CellError, InputError
from hedgecast.inputs.options import choice, describe_range, real
from hedgecast.threads import BLOCK_ROWS, over_blocks

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]
Scale: TypeAlias = Literal["probability", "percent", "odds", "logprob", "logit", "score"]

WRITTEN: tuple[Scale, ...] = ("probability", "percent", "odds", "logprob")  # Four ways to write a probability.
READABLE: tuple[Scale, ...] = (*WRITTEN, "logit")  # The scales that can be read as probabilities.
RANGES: dict[Scale, tuple[float, float]] = {
    "probability": (0, 1),
    "percent": (0, 100),
    "odds": (1, math.inf),
    "logprob": (-math.inf, 0),
}
ROUNDING = 5e-7  # Arithmetic, even in float32, carries a probability no further than this past 0 or 1.
NO_CHANCE = -1000.0  # In place of a log probability of minus infinity. Its exponential is exactly 0 too.
SUM_TOLERANCE = 1e-3
FEWEST_DECIMALS = 2  # A float cannot show that 0.1 was printed as 0.10.
RESCALING = ". If other answers had the rest, and these are to be scaled up to 1, pass {}"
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
    if getattr(values, "null_count", 0) and hasattr(getattr(values, "type", None), "index_type"):
        # NumPy would take the nulls of PyArrow's chunked dictionaries for labels.
        values = values.cast(values.type.value_type)  # type: ignore[attr-defined]
    try:
        array = np.asarray(values)
    except InputError:  # Counts refuse to be an array, and say why.
        raise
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


def within_scale(p: object, scale: Scale, name: str) -> Floats:
    """Any shape of numbers that lie in a scale's range."""
    if scale == "logprob":
        given = floats(p, name)
        p = np.where(given <= ROUNDING, np.clip(given, NO_CHANCE, 0), given)
    return numbers(p, name, *RANGES.get(scale, (-math.inf, math.inf)))


def even_chance(scale: Scale, n_classes: int) -> float:
    """The score that each class has, on a scale, if all are as likely."""
    return {"percent": 100 / n_classes, "odds": n_classes, "logprob": -math.log(n_classes)}.get(scale, 1 / n_classes)


def scores(p: ArrayLike, scale: Scale = "probability", name: str = "p") -> Floats:
    """Scores on their stated scale: shape (n,) for a binary outcome and (n, K) for three classes or more."""
    choice(scale, "scale", (*READABLE, "score"))
    array = within_scale(p, scale, name)
    if array.ndim > 2:
        raise InputError(f"{name} must have shape (n,) or (n, classes), not {array.shape}")
    if array.ndim < 2 or array.shape[1] == 1:
        return array.reshape(-1)
    limits.within(array.shape[1], limits.CLASSES, f"columns of {name}", "give one column per class")
    if scale in WRITTEN:
        array, bad = summing_to_one(array, scale)
        if bad.any():
            sums = probabilities(array, scale).sum(axis=1).round(6)
            rule = "the chances of the classes must sum to 1"
            refuse(sums, bad, f"the sum of {name}", rule + RESCALING.format('scale="logit"') * (scale == "logprob"))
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
    whole = 100 if scale == "percent" else 1
    if decimals is None:
        tried = range(FEWEST_DECIMALS if whole == 1 else 0, 7)
        decimals = next((d for d in tried if np.nanmax(np.abs(table - table.round(d))) < 1e-7 * whole), 7)
    if scale == "logprob":  # Each chance may be off by a share of itself.
        explained = off & (np.abs(sums - 1) <= 0.51 * 10.0**-decimals)
        return table - np.log(np.where(explained, sums, 1))[:, None], off & ~explained
    # Each entry may be off by half its last digit, except that a zero cannot have been rounded up.
    entries = np.where(sums > 1, np.count_nonzero(table, axis=1), table.shape[1])
    explained = off & (sums > 0) & (np.abs(sums - 1) <= entries * 0.5 * 10.0**-decimals / whole + 1e-9)
    return table / np.where(explained, sums, 1)[:, None], off & ~explained


def probabilities(checked: Floats, scale: Scale) -> Floats:
    """Checked scores as probabilities. Bare scores have no such reading."""
    if choice(scale, "scale", READABLE) == "probability":
        return checked
    if scale == "logprob":
        return np.exp(checked)
    if scale != "logit":
        return checked / 100 if scale == "percent" else 1 / checked
    if checked.ndim == 1:
        return np.asarray(scipy.special.expit(checked))
    return np.asarray(scipy.special.softmax(checked, axis=1))


def on_working_scale(checked: Floats, scale: Scale) -> tuple[Floats, Scale]:
    """Any way of writing a probability as that, and any other scores as they are."""
    return (probabilities(checked, scale), "probability") if scale in WRITTEN else (checked, scale)


def one_score(score: Any, scale: Scale) -> float:
    """A single yes-or-no score, checked, and on its working scale."""
    if scale == "probability" and isinstance(score, float | np.floating) and abs(float(score) - 0.5) <= 0.5 + ROUNDING:
        return min(max(float(score), 0.0), 1.0)
    if scale == "logprob" and isinstance(score, float | np.floating):
        score = float(within_scale(score, scale, "score"))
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
    """Refuse columns of unequal length, and pandas or xarray objects whose labels differ. None is passed over."""
    given = {name: values for name, values in columns.items() if values is not None}
    lengths = {
        name: len(values) if hasattr(values, "__len__") and getattr(values, "ndim", None) != 0 else 1
        for name, values in given.items()
    }
    if len(set(lengths.values())) > 1:
        raise InputError("lengths differ: " + ", ".join(f"{name} has {n} rows" for name, n in lengths.items()))
    labelled = [(name, values) for name, values in given.items() if index_of(values) is not None]
    for (first_name, first), (name, values) in itertools.combinations(labelled, 2):
        if _are_out_of_line(first, values):
            pairs = enumerate(zip(index_of(first), index_of(values), strict=True))
            at, (one, other) = next((i, pair) for i, pair in pairs if pair[0] != pair[1] or i == lengths[name] - 1)
            what = "pandas indexes" if hasattr(first, "index") and hasattr(values, "index") else "coordinates"
            raise InputError(
                f"the {what} of {first_name} and {name} differ (at position {at}: {plain(one)!r} and "
                f"{plain(other)!r}): align them with .reindex_like(), or pair them by position with .to_numpy()"
            )


def index_of(values: Any, axis: int = 0) -> Any:
    """The labels of a pandas object's rows, or of an xarray's along an axis. None if there are none."""
    if hasattr(values, "indexes") and len(getattr(values, "dims", ())) > axis:
        return values.indexes.get(values.dims[axis])
    index = None if axis else getattr(values, "index", None)
    return index if hasattr(index, "equals") else None


def _are_out_of_line(first: Any, second: Any) -> bool:
    """Labels along different dimensions may be of different things, so those conflict only if they are reordered."""
    one, other = index_of(first), index_of(second)
    if one.equals(other):
        return False
    return getattr(first, "dims", ())[:1] == getattr(second, "dims", ())[:1] or bool(one.isin(other).all())


def times(values: object, name: str) -> Floats:
    """One length of time for all rows, or one for each. Infinity means never."""
    array = floats(values, name)
    if not array.min() >= 0:
        refuse(array, ~(array >= 0), name, "it must be a number of 0 or more")
    return one_dimensional(array, name) if array.ndim else array
