"""What a table is asked for, and what it gives: fields, batches of rows, and their faults."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pyarrow.compute as pc

from hedgecast.inputs.arrays import Bools, Ints
from hedgecast.inputs.clusters import joined
from hedgecast.inputs.labels import Coded

MEND_OR_DROP = "Mend it, or leave such rows out with --drop-bad"

Converter: TypeAlias = Callable[[Any], tuple[Any, Bools | None]]


def _no_diagnosis() -> None:
    return None


@dataclass(frozen=True)
class Field:
    """A column to read.

    Attributes
    ----------
    column : str
        The user's name for it.
    sql : str
        What selects it.
    convert : callable
        Gives a batch's values, and marks those that break the `rule`.
    diagnose : callable
        Called at the first bad cell. It raises if the whole column is at fault, and may give a more helpful rule.
    cure : str
        What to advise for a bad cell.
    """

    column: str
    sql: str
    convert: Converter
    rule: str = ""
    diagnose: Callable[[], str | None] = _no_diagnosis
    cure: str = MEND_OR_DROP


@dataclass(frozen=True)
class Fault:
    """The `rows` of a batch that break a rule. The other attributes are those of a `Field`."""

    rows: Bools
    column: str
    rule: str
    diagnose: Callable[[], str | None] = _no_diagnosis
    cure: str = MEND_OR_DROP


@dataclass
class Batch:
    """`rows` are places in the table, from 0. `dropped` are those of the rows that were left out."""

    rows: Ints
    values: dict[str, Any]
    dropped: Ints = field(default_factory=lambda: np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> Any:
        return self.values.get(name)

    def take(self, rows: Bools | Ints) -> "Batch":
        """Some of the rows."""

        def part(column: Any) -> Any:
            return {name: part(v) for name, v in column.items()} if isinstance(column, dict) else column[rows]

        return Batch(self.rows[rows], part(self.values))

    def leave_out(self, rows: Bools) -> None:
        """Move some of the rows to `dropped`."""
        self.dropped = np.concatenate((self.dropped, self.rows[rows]))
        kept = self.take(~rows)
        self.rows = kept.rows
        self.values = kept.values

    @classmethod
    def joined(cls, batches: list["Batch"]) -> "Batch":
        """Several batches as one."""
        return cls(**joined([vars(batch) for batch in batches]))


def coded(column: Any) -> Coded:
    """An Arrow column as labels."""
    encoded = pc.dictionary_encode(column, null_encoding="encode")
    return Coded(encoded.dictionary.to_pylist(), encoded.indices.to_numpy().astype(np.int64))


def bounded(low: float, high: float, optional: bool = False, slack: float = 0.0) -> Converter:
    """Convert to floats, and mark what is unreadable, empty unless `optional`, or out of range by over `slack`."""

    def convert(column: Any) -> tuple[Any, Bools | None]:
        values = column.to_numpy(zero_copy_only=False)
        least = values.min()
        most = values.max()
        if low <= least and most <= high and math.isfinite(least) and math.isfinite(most):
            return values, None
        good = np.isfinite(values) & (values >= low - slack) & (values <= high + slack)
        return values.clip(low, high), ~(good | np.isnan(values)) if optional else ~good

    return convert
