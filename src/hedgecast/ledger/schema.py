"""A ledger's tables. Each is a class whose attributes are its columns, and an instance holds some of its rows."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Generic, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from hedgecast.inputs.arrays import Bools, Floats, Ints
from hedgecast.inputs.labels import Coded, factorize
from hedgecast.stream.algorithm import Algorithm
from hedgecast.stream.settling import UNKNOWN, VOID, Outcomes

VERSION = 2
NO_ID = -1
NO_BATCH = 0

T = TypeVar("T")
Cells: TypeAlias = Sequence[Any]  # One column of some rows, as a database takes and gives it.


class Column(Generic[T]):
    """A column of this `kind`, for which each store has a type. It reads as an array, and is converted only once."""

    def __init__(
        self, kind: str, read: Callable[[Cells], T], write: Callable[[T], Cells], constraint: str = ""
    ) -> None:
        self.kind = kind
        self.read = read
        self.write = write
        self.constraint = constraint

    def __set_name__(self, table: type, name: str) -> None:
        self.name = name

    def __get__(self, rows: "Record", table: type) -> T:
        values = vars(rows)[self.name] = self.read(rows.cells[self.name])
        return values


def wholes(blank: int, constraint: str = "") -> Column[Ints]:
    """Whole numbers, of which an empty cell reads as `blank`."""
    return Column("int", lambda cells: _unpacked(cells, blank).astype(np.int64), _leaving_out(blank), constraint)


def reals(blank: float = math.nan, constraint: str = "", kind: str = "real") -> Column[Floats]:
    """Any numbers, of which an empty cell reads as `blank`."""
    return Column(kind, lambda cells: _unpacked(cells, blank), _leaving_out(blank), constraint)


def flags(constraint: str = "") -> Column[Bools]:
    """Yes or no, of which an empty cell is no."""
    return Column("int", lambda cells: np.array(cells, bool), lambda values: values.astype(int).tolist(), constraint)


def texts(constraint: str = "") -> Column[Sequence[str | None]]:
    """Text, or None."""
    return Column("text", list, list, constraint)


def vectors(kind: str = "bytes", constraint: str = "") -> Column[Floats]:
    """A vector of little-endian float64s in each cell. A score or a forecast may be a single number instead."""
    return Column(kind, _unpacked, _packed, constraint)


class Record:
    """Some columns of some rows of one table. Only the columns that were asked for can be read."""

    table: ClassVar[str]
    columns: ClassVar[dict[str, Column[Any]]]

    def __init_subclass__(cls, table: str) -> None:
        cls.table = table
        cls.columns = {name: value for name, value in vars(cls).items() if isinstance(value, Column)}

    def __init__(self, cells: Mapping[str, Cells]) -> None:
        self.cells = cells

    @classmethod
    def of(cls, **columns: Any) -> Self:
        """Rows to be written. A column that is None is left out."""
        return cls({name: cls.columns[name].write(values) for name, values in columns.items() if values is not None})

    @classmethod
    def of_tuples(cls, names: Sequence[str], rows: Sequence[Sequence[Any]]) -> Self:
        """Rows as a database gives them."""
        return cls(dict(zip(names, zip(*rows, strict=True), strict=True)) if rows else dict.fromkeys(names, ()))

    def __len__(self) -> int:
        return len(next(iter(self.cells.values())))

    def __or__(self, other: Self) -> Self:
        return type(self)({**self.cells, **other.cells})

    def take(self, rows: Ints | Bools) -> Self:
        """Some of the rows."""
        places = (np.flatnonzero(rows) if rows.dtype == bool else rows).tolist()
        return type(self)({name: [cells[place] for place in places] for name, cells in self.cells.items()})


def _unpacked(cells: Cells, blank: float = math.nan) -> Floats:
    if len(cells) and isinstance(cells[0], bytes):
        return np.frombuffer(b"".join(cells), "<f8").reshape(len(cells), -1).astype(np.float64)
    values = np.array(cells, np.float64)
    return np.where(np.isnan(values), blank, values)


def _packed(values: Floats) -> Cells:
    if values.ndim == 1:
        return list(values.tolist())
    return list(np.ascontiguousarray(values, "<f8").view(f"V{8 * values.shape[1]}").ravel().tolist())


def _leaving_out(blank: float) -> Callable[[NDArray[Any]], Cells]:
    def write(values: NDArray[Any]) -> Cells:
        is_blank = np.isnan(values) if math.isnan(blank) else values == blank
        return list((np.where(is_blank, np.array(None), values) if is_blank.any() else values).tolist())

    return write


class StoredRows(Record, table="forecasts"):
    """The history: a row for each key. Times are in the ledger's unit."""

    id = wholes(NO_ID, "PRIMARY KEY")
    key = texts("NOT NULL UNIQUE")
    score = vectors("score")
    groups = texts()  # A JSON list of the row's labels.
    forecast = vectors("forecast", "NOT NULL")
    issued_at = reals(constraint="NOT NULL")  # The time that it was stamped with, which never runs backwards.
    outcome = reals(UNKNOWN, kind="outcome")
    known_at = reals()
    expired = flags("NOT NULL DEFAULT 0")  # As of the learner's last save.
    settle_at = reals()
    dated_at = reals()  # The time that it came with, if that was before its stamp.
    features = vectors()
    version = texts()
    batch = wholes(NO_BATCH)  # The call that stored it.
    outcome_batch = wholes(NO_BATCH)  # The call that stored or repaired its outcome.
    informs = wholes(NO_ID)  # The first forecast that could know the outcome. Where it is blank, the times decide.
    void = flags()
    amounts = vectors()

    # All that a learner needs in order to go through a row again.
    INPUTS = ("id", "score", "groups", "features", "amounts", "forecast", "issued_at", "dated_at", "settle_at")

    @property
    def given_at(self) -> Floats:
        """The time that each forecast came with."""
        return np.where(np.isnan(self.dated_at), self.issued_at, self.dated_at)

    @property
    def outcome_came_from_repair(self) -> Bools:
        """Whether a repair has made a late outcome count. Such a row has a batch, but no place among the forecasts."""
        return np.asarray((self.informs == NO_ID) & (self.outcome_batch != NO_BATCH))

    def reported(self, algorithm: Algorithm) -> Outcomes:
        """Each outcome as the algorithm takes it, or UNKNOWN, or VOID."""
        return np.where(self.void, VOID, self.outcome).astype(algorithm.outcome_type)

    def deadline(self, age: float) -> Floats:
        """When each stops waiting for its outcome, at this age or else at its own time."""
        return np.where(np.isnan(self.settle_at), self.issued_at + age, self.settle_at)

    def labels(self, algorithm: Algorithm) -> dict[str, Coded] | None:
        """The groups, as a column of labels for each of the algorithm's attributes."""
        if not (algorithm.groups and algorithm.groups.attributes):
            return None
        distinct, codes = factorize(np.array(self.groups, object), "groups")
        labels = zip(*map(json.loads, distinct), strict=True)
        return {name: Coded(list(own), codes) for name, own in zip(algorithm.groups.attributes, labels, strict=True)}


class OpenRows(Record, table="open"):
    """The forecasts that were open when the learner was last saved, as the stream's `Rows` has them."""

    id = wholes(NO_ID, "PRIMARY KEY")
    deadline = reals(math.inf)  # When it is next due.
    memo = vectors(constraint="NOT NULL")  # The algorithm's record.
    issued_at = reals()
    known_at = reals(math.inf)
    outcome = reals(UNKNOWN, kind="outcome")
    settle_at = reals()


class JournalRows(Record, table="journal"):
    """A row for each batch: a call that stored rows, or a repair."""

    batch = wholes(NO_BATCH)
    kind = texts()
    made_at = reals()
    size = wholes(-1)
    details = texts()  # JSON.
    work = Column[Sequence[bytes]]("bytes", list, list)  # What the saved learner does not know yet, as float64s.


class StateRows(Record, table="state"):
    """Saved texts, by name: the learner's parts, and the forecaster as it began."""

    name = texts("PRIMARY KEY")
    json = texts()


TABLES = (StateRows, StoredRows, OpenRows, JournalRows)
UNSAVED = "work IS NOT NULL"
INDEXES = (
    "CREATE INDEX due ON open (deadline) WHERE deadline IS NOT NULL",
    f"CREATE INDEX unsaved ON journal (batch) WHERE {UNSAVED}",
)


def definition(table: type[Record], types: Mapping[str, str]) -> str:
    """The statement that makes a table, given a store's type for each column's full name or else for its kind."""
    columns = (
        f"{name} {types.get(f'{table.table}.{name}', types.get(column.kind))} {column.constraint}".strip()
        for name, column in table.columns.items()
    )
    return f"CREATE TABLE {table.table} ({', '.join(columns)})"
