"""The segments of a stream: each label of each attribute gets a number from 1, in order of appearance."""

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import Ints, aligned, as_array
from hedgecast.inputs.labels import Coded, as_label, crossed, factorize, identity

PLAIN_LABELS = {str, int}  # The types that `as_label` leaves as they are.


class Groups:
    """`attributes` are the names of the columns, and `numbers` maps (an attribute's place, a label) to its number."""

    most = limits.GROUPS
    plural = "groups"

    def __init__(self, attributes: str | Sequence[str] | None) -> None:
        self.attributes = [attributes] if isinstance(attributes, str) else list(attributes or ())
        if not all(isinstance(name, str) for name in self.attributes) or len(set(self.attributes)) < len(
            self.attributes
        ):
            raise InputError(f'groups must name distinct attributes, as in ["region"], not {attributes!r:.80}')
        limits.within(len(self.attributes), limits.ATTRIBUTES, "group attributes", "keep those that matter")
        self.numbers: dict[tuple[int, Any], int] = {}
        self._by_identity: dict[tuple[int, str | None], int] = {}
        self._texts = np.array([""], object)  # Each number's label as JSON, as far as they have been asked for.

    def of_row(self, groups: Any, remember: bool) -> list[int]:
        """The numbers of one row's groups. Unless `remember`, a new label gets the next, still blank, number."""
        if type(groups) in PLAIN_LABELS and len(self.attributes) == 1 and (number := self.numbers.get((0, groups))):
            return [number]
        labels = self.labels_of_row(groups)
        known = [self.numbers.get(key, 0) if type(key[1]) in PLAIN_LABELS else 0 for key in enumerate(labels)]
        if all(known):
            return known
        keys = list(enumerate(map(as_label, labels)))
        self._check(keys)
        if remember:
            return [self._number(key) for key in keys]
        return [self._find(key) or len(self.numbers) + 1 for key in keys]

    def labels_of_row(self, groups: Any) -> list[Any]:
        """One for each attribute."""
        if groups is None:
            return self._by_attribute(groups) if self.attributes else []
        is_one = type(groups) in PLAIN_LABELS or not (isinstance(groups, Mapping | list | tuple) or np.ndim(groups))
        return [groups] if is_one and len(self.attributes) == 1 else self._by_attribute(groups)

    def of_batch(self, groups: Any, y: Any) -> Ints:
        """The numbers of each row's groups, one column per attribute."""
        if groups is None and not self.attributes:
            return np.empty((len(np.atleast_1d(y)), 0), np.int64)
        found = [factorize(values, "groups") for values in self.columns(groups, y)]
        found = [(list(map(as_label, labels)), codes) for labels, codes in found]
        self._check([(i, label) for i, (labels, _) in enumerate(found) for label in labels])
        return np.column_stack(
            [np.array([self._number((i, x)) for x in labels])[codes] for i, (labels, codes) in enumerate(found)]
        )

    def columns(self, groups: Any, y: Any) -> list[Any]:
        """A column of labels for each attribute, aligned with `y`."""
        if groups is not None and not _is_named(groups):
            aligned(y=y, groups=groups)
            table = np.array(groups, dtype=object) if isinstance(groups, list) else as_array(groups, "groups")
            groups = list(table.reshape(len(table), -1).T)
        columns = self._by_attribute(groups)
        for values in columns:
            aligned(y=y, groups=values)
        return columns

    def as_json(self, numbers: Ints) -> list[str]:
        """Each row of numbers as a JSON list of its labels."""
        if len(self._texts) <= len(self.numbers):
            new = itertools.islice(self.numbers, len(self._texts) - 1, None)
            self._texts = np.append(self._texts, np.array([json.dumps(label) for _, label in new], object))
        return [f"[{','.join(row)}]" for row in self._texts[numbers].tolist()]

    def as_columns(self, numbers: Ints) -> dict[str, Coded]:
        """Rows of numbers as a column of labels for each attribute."""
        labels = [None, *(label for _, label in self.numbers)]
        return {name: Coded(labels, column) for name, column in zip(self.attributes, numbers.T, strict=True)}

    def restore(self, keys: list[list[Any]]) -> None:
        """Take back the keys of `numbers`, in order."""
        self.numbers = {}
        self._by_identity = {}
        self._check([(i, label) for i, label in keys])
        self.numbers = {(range(len(self.attributes))[i], label): n for n, (i, label) in enumerate(keys, 1)}
        self._by_identity = {(i, identity(label)): n for (i, label), n in reversed(self.numbers.items())}

    def number_of(self, place: int, label: Any) -> int | None:
        """That of a label of the attribute at this place, if it has one."""
        return self._find((place, label))

    def rename(self, new_labels: Mapping[tuple[int, str], str]) -> None:
        """Give some groups other labels, by their attribute's place and their `identity`."""
        self.restore([[i, new_labels.get((i, identity(label) or ""), label)] for i, label in self.numbers])
        self._texts = self._texts[:1]

    def _find(self, key: tuple[int, Any]) -> int | None:
        return self.numbers.get(key) or self._by_identity.get((key[0], identity(key[1])))

    def _number(self, key: tuple[int, Any]) -> int:
        number = self._find(key)
        if number is None:
            number = len(self.numbers) + 1
            self.numbers[key] = self._by_identity[key[0], identity(key[1])] = number
        return number

    def _by_attribute(self, groups: Any) -> list[Any]:
        if not self.attributes:
            raise InputError('groups were given but not declared: make the forecaster with groups=["region"]')
        try:
            values = [groups[name] for name in self.attributes] if _is_named(groups) else list(groups)
        except Exception:  # Each table library has its own error for a missing column.
            values = []
        if len(values) != len(self.attributes) or isinstance(groups, str):
            raise InputError(f"groups= must give each of {self.attributes}, by name or in that order")
        return values

    def _check(self, keys: list[tuple[int, Any]]) -> None:
        for _, label in keys:
            if not (label is None or isinstance(label, str | int) or (isinstance(label, float) and np.isfinite(label))):
                raise InputError(f"a group's label must be text or a number, not {label!r}")
        total = len(self.numbers) + sum(self._find(key) is None for key in keys)
        limits.within(total, self.most, self.plural, "merge the small ones")


class Series(Groups):
    """The series of a stream of quantities, which come first, and then any other `attributes`."""

    most = limits.SERIES
    plural = "series"

    def __init__(self, attributes: Sequence[str] = ()) -> None:
        if "series" in attributes:
            raise InputError('no attribute of the groups may be called "series": give those as series=')
        super().__init__(["series", *attributes])
        self._others = Groups(attributes)

    def row_with(self, series: Any, groups: Any) -> list[Any]:
        """One row's labels, as `of_row` takes them. Several parts may name a series together, and so may none."""
        parts = list(series.values()) if isinstance(series, Mapping) else series
        if isinstance(parts, list | tuple):
            parts = parts[0] if len(parts) == 1 else " / ".join(identity(as_label(part)) or "" for part in parts)
        return [parts, *self._others.labels_of_row(groups)]

    def columns_with(self, series: Any, groups: Any, y: Any) -> dict[str, Any]:
        """The same for a batch, as `of_batch` takes them."""
        others = self._others.columns(groups, y) if groups is not None or self._others.attributes else []
        return dict(zip(self.attributes, [_one_column(series, y), *others], strict=True))


def _one_column(series: Any, y: Any) -> Any:
    if series is None:
        return Coded([None], np.zeros(len(np.atleast_1d(y)), np.int64))
    if _is_named(series):
        found = [series[name] for name in getattr(series, "columns", series)]
    elif isinstance(series, Coded) or np.ndim(series) < 2:
        found = [series]
    else:
        found = list(np.array(series, dtype=object).T)
    for values in found:
        aligned(y=y, series=values)
    if len(found) == 1:
        return found[0]
    coded = (factorize(values, "series") for values in found)
    return crossed([Coded([identity(label) for label in labels], codes) for labels, codes in coded])


def _is_named(groups: Any) -> bool:
    return isinstance(groups, Mapping) or hasattr(groups, "columns")
