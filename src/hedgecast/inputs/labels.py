"""Outcomes as class numbers, and group labels as codes."""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import compress
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hedgecast.inputs.arrays import Bools, Floats, Ints, as_array, extremes, floats, one_dimensional, plain, refuse
from hedgecast.inputs.errors import CellError, InputError

Label: TypeAlias = Hashable
Classes: TypeAlias = Sequence[Any] | NDArray[Any]

LONG_ID = 2**53  # From here on, a float cannot tell one whole number from the next.


@dataclass(frozen=True)
class Coded:
    """A column of labels that is factorized already, as a file's reader gives it."""

    labels: list[Any]
    codes: Ints

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Coded":
        return Coded(self.labels, self.codes[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.labels, object)[self.codes]


def crossed(columns: list[Coded]) -> Coded:
    """One label for each combination that occurs in several columns."""
    result, *rest = columns
    for other in rest:
        pairs, codes = np.unique(result.codes * len(other.labels) + other.codes, return_inverse=True)
        names = ((result.labels[i], other.labels[j]) for i, j in zip(*np.divmod(pairs, len(other.labels)), strict=True))
        result = Coded([" / ".join("" if name is None else str(name) for name in pair) for pair in names], codes)
    return result


def identity(label: Any) -> str | None:
    """The text by which labels are told apart, so that a file and a frame agree: 7, 7.0 and "7" are one."""
    if type(label) is str and label.isascii() and label.isalnum() and label.lower() not in ("true", "false"):
        return label  # The usual label, which none of what follows would change.
    if is_missing(label):
        return None
    text = str(int(label) if isinstance(label, float) and label.is_integer() else label).strip()
    text = unicodedata.normalize("NFC", text)
    # A time is the same however many of its trailing zeros are written.
    if moment := re.fullmatch(r"(\d{4}-\d\d-\d\d)[T ]([\d:.]+)", text):
        return f"{moment[1]} {moment[2].rstrip('0:.')}".strip()
    if text.lower() in ("true", "false"):
        return text.lower()
    return re.sub(r"^(-?\d+)\.0$", r"\1", text) or None


class Places:
    """Numbers labels from 0, in order of arrival. Labels of one `identity` share a place, under the first."""

    def __init__(self, labels: Iterable[Any] = ()) -> None:
        # Stored labels keep a place each, even if they share an identity.
        self.labels = list(labels)
        self._by_identity = {identity(label): place for place, label in reversed(list(enumerate(self.labels)))}

    def __len__(self) -> int:
        return len(self.labels)

    def count_new(self, labels: Iterable[Any]) -> int:
        """How many places these labels would add."""
        return len(set(map(identity, labels)) - self._by_identity.keys())

    def of(self, labels: Iterable[Any]) -> Ints:
        """The place of each label. A new one gets the next."""
        places = []
        for label in labels:
            places.append(self._by_identity.setdefault(identity(label), len(self.labels)))
            if places[-1] == len(self.labels):
                self.labels.append(label)
        return np.array(places, np.int64)


def group_labels(values: object, name: str = "groups") -> Coded:
    """A column of groups' labels, with one code for each `identity`."""
    labels, codes = factorize(values, name)
    places = Places()
    recoded = places.of(labels)
    return Coded(places.labels, codes if len(places) == len(labels) else recoded[codes])


def label_column(values: object, name: str) -> NDArray[Any]:
    """One label per row, each of its own type."""
    array = one_dimensional(as_array(values, name), name)
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        # NumPy would turn a NaN among strings into the label "nan".
        return np.array(values, dtype=object).reshape(-1)
    was_converted = array.dtype.kind == "f" and not str(getattr(values, "dtype", "")).lower().startswith("float")
    if was_converted and (np.abs(array) >= LONG_ID).any():
        # NumPy makes floats of whole numbers that have a blank among them, which would round long ids.
        as_list = getattr(values, "to_pylist", None) or getattr(values, "to_list", None)
        return np.array(as_list() if as_list else values, dtype=object).reshape(-1)
    return array


def is_missing(label: Any) -> bool:
    """Whether a value is None, NaN, NaT or NA."""
    # pandas' NA answers a comparison with NA, which has no truth value.
    return label is None or plain(label == label) is not True


def as_coded(values: Any) -> Any:
    """A pandas column of text as pandas factorizes it, without making an object of each row. Any other as it is."""
    is_text = str(getattr(values, "dtype", "")) in ("str", "string")
    if not (is_text and hasattr(values, "factorize") and len(values)):
        return values
    codes, distinct = values.factorize(use_na_sentinel=False)
    return Coded([label if isinstance(label, str) else None for label in distinct.tolist()], codes.astype(np.int64))


def factorize(values: object, name: str) -> tuple[list[Any], Ints]:
    """The distinct labels, and each row's place among them. All missing values become the label None."""
    values = as_coded(values)
    if isinstance(values, Coded):
        used = np.bincount(values.codes, minlength=len(values.labels)) > 0
        return list(compress(values.labels, used)), (np.cumsum(used) - 1)[values.codes]
    array = label_column(values, name)
    if array.dtype.kind == "i" and array.min() >= 0 and array.max() < len(array):  # Such numbers are codes already.
        return factorize(Coded(list(range(int(array.max()) + 1)), array.astype(np.int64, copy=False)), name)
    if array.dtype.kind in "biuf":
        distinct, codes = np.unique(array, return_inverse=True)
        found = distinct.tolist()
    else:
        if array.dtype.kind in "mM":
            rows = [None if text == "NaT" else text for text in array.astype(str).tolist()]
        else:
            rows = array.tolist()
        try:
            place = {label: i for i, label in enumerate(dict.fromkeys(rows))}
        except TypeError:
            raise InputError(f"{name} must hold labels, such as text or whole numbers") from None
        found = list(place)
        codes = np.fromiter(map(place.__getitem__, rows), np.int64, len(rows))
    merged: dict[Any, int] = {}
    recode = [merged.setdefault(None if is_missing(x) else plain(x), len(merged)) for x in found]
    return list(merged), np.array(recode, np.int64)[codes]


def outcomes(
    y: ArrayLike,
    n_classes: int = 2,
    pos_label: Label | None = None,
    classes: Classes | None = None,
    *,
    only: Bools | None = None,
) -> Ints:
    """Each outcome's class number. Rows that `only` leaves out are not read, and get -1."""
    if isinstance(y, Coded) and only is None and classes is not None and y.labels == list(classes):
        return y.codes
    wanted = np.True_ if only is None else only
    if getattr(y, "ndim", None) != 1 and not isinstance(y, Coded) and as_array(y, "y").shape[1:] == (n_classes,):
        return _by_column(floats(y, "y"), wanted)
    array = label_column(y, "y")
    if pos_label is not None or classes is not None:
        codes = _by_name(array, n_classes, pos_label, classes, wanted)
    else:
        codes = _by_number(array if only is None else np.where(only, array.astype(object), 1), n_classes)
    return codes if only is None else np.where(only, codes, -1)


def one_outcome(y: Any, n_classes: int, pos_label: Label | None, classes: Classes | None) -> int:
    """One outcome's class number. It takes just what `outcomes` takes in a row."""
    if pos_label is None and classes is None and isinstance(y, Real | np.bool_) and y in range(n_classes):
        return int(y)  # type: ignore[arg-type]
    try:
        return int(outcomes([y], n_classes, pos_label, classes)[0])
    except CellError as error:
        raise InputError(f"y must be an outcome, not {y!r}: {error.rule}") from None


def as_label(value: Any) -> Any:
    """A single value as `factorize` gives it: plain, None if it is missing, and text if it is a time."""
    if is_missing(value):
        return None
    return str(value) if isinstance(value, date | np.datetime64 | np.timedelta64) else plain(value)


def class_labels(p: Any, classes: Classes | None) -> list[Any]:
    """What to call each column of forecasts: its class, or else its name in a frame, or else its number."""
    names = getattr(p, "columns", range(np.shape(p)[1])) if classes is None else classes
    return [plain(name) for name in names]


def _by_column(marks: Floats, wanted: Any) -> Ints:
    """Outcomes that come as one column per class, with a 1 in the column of what happened."""
    bad = ~(np.isin(marks, (0, 1)).all(axis=1) & (marks.sum(axis=1) == 1)) & wanted
    if bad.any():
        row = int(bad.argmax())
        raise CellError("y", (row,), marks[row].tolist(), "with one column per class, a row holds one 1, and else 0")
    return np.where(wanted, marks.argmax(axis=1), -1)


def _by_number(array: NDArray[Any], n_classes: int) -> Ints:
    rule = (
        "an outcome is 0 or 1, a boolean, or -1 or 1; for other labels pass pos_label="
        if n_classes == 2
        else f"an outcome is a column number from 0 to {n_classes - 1}; for other labels pass classes="
    )
    if array.dtype.kind not in "biuf":
        bad = np.array([not hasattr(label, "__float__") for label in array.tolist()])
        if bad.any():
            refuse(array, bad, "y", rule)
        array = floats(array, "y")
    least, most = extremes(array)
    if least >= 0 and most < n_classes:
        codes = np.asarray(array, np.int64, order="C")
        if array.dtype.kind != "f" or (codes == array).all():
            return codes
    signed = n_classes == 2 and (array == -1).any() and not (array == 0).any()
    bad = ~np.isin(array, (-1, 1) if signed else np.arange(n_classes))
    if bad.any():
        if n_classes == 2 and array[bad.argmax()] == 0.5:
            rule = 'that is a tie: pass ties="half" to count it as half a yes, or ties="drop" to leave it out'
        refuse(array, bad, "y", rule)
    return np.asarray(array == 1, np.int64)


def _by_name(
    array: NDArray[Any], n_classes: int, pos_label: Label | None, classes: Classes | None, wanted: Any
) -> Ints:
    if array.dtype.kind in "iu" and isinstance(classes, range) and classes == range(n_classes):
        return _by_number(np.where(wanted, array, 0), n_classes)
    found, codes = factorize(array, "y")
    if classes is None:
        if n_classes > 2:
            raise InputError(f"pos_label is for two outcomes; for {n_classes} pass classes=")
        present = [found[i] for i in np.unique(codes if wanted is np.True_ else codes[wanted])]
        others = [label for label in present if label is not None and label != pos_label]
        if len(others) > 1 and pos_label not in present:
            raise InputError(f"pos_label is {pos_label!r}, but the labels in y are {others[:10]}")
        names = [*others[:1], pos_label]
        place = {pos_label: 1} | dict.fromkeys(others[:1], 0)
    else:
        names = [plain(label) for label in classes]
        place = {label: i for i, label in enumerate(names)}
        if pos_label is not None:
            raise InputError("pass pos_label= or classes=, not both")
        if len(place) != n_classes or len(names) != n_classes:
            raise InputError(f"classes must hold {n_classes} distinct labels, one per column, not {names}")
    result: Ints = np.array([place.get(label, -1) for label in found], np.int64)[codes]
    bad = (result < 0) & wanted
    if bad.any():
        refuse(array, bad, "y", f"an outcome is one of {names}")
    return result
