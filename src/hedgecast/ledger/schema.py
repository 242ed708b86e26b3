"""A ledger's tables. Each is a class whose attributes are its columns, and an instance holds some of its rows."""

import json
import math
import operator
import secrets
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Generic, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from hedgecast.inputs.arrays import Bools, Floats, Ints
from hedgecast.inputs.labels import Coded, factorize
from hedgecast.stream.algorithm import Algorithm
from hedgecast.stream.settling import UNKNOWN, VOID, Outcomes, is_outcome

VERSION = 4
NO_ID = -1
NO_BATCH = 0
FEW_CELLS = 16
LONGEST_PLAIN_VECTOR = 128  # A longer one is compressed.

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
        self.since = 1

    def added_in(self, version: int) -> Self:
        """Note the format that brought this column. An older ledger reads it as empty, until a write adds it."""
        self.since = version
        return self

    def __set_name__(self, table: type, name: str) -> None:
        self.name = name

    def __get__(self, rows: "Record", table: type) -> T:
        values = vars(rows)[self.name] = self.read(rows.cells[self.name])
        return values


def wholes(blank: int, constraint: str = "") -> Column[Ints]:
    """Whole numbers, of which an empty cell reads as `blank`."""
    return Column("int", lambda cells: _unpacked(cells, blank).astype(np.int64), _leaving_out(blank), constraint)


def reals(blank: float = math.nan, constraint: str = "") -> Column[Floats]:
    """Any numbers, of which an empty cell reads as `blank`."""
    return Column("real", lambda cells: _unpacked(cells, blank), _leaving_out(blank), constraint)


def outcomes() -> Column[Floats]:
    """Those of any kind, or UNKNOWN. Whole ones are written as such, since a column for classes takes no other."""

    def write(values: Floats) -> Cells:
        is_blank = ~is_outcome(values)
        filled = np.where(is_blank, 0, values)
        are_whole = ((filled == np.floor(filled)) & (np.abs(filled) < 2**53)).all()
        cells = filled.astype(np.int64) if are_whole else filled
        return list((np.where(is_blank, np.array(None), cells) if is_blank.any() else cells).tolist())

    return Column("outcome", lambda cells: _unpacked(cells, UNKNOWN), write)


def flags(constraint: str = "") -> Column[Bools]:
    """Yes or no, of which an empty cell is no."""
    return Column("int", lambda cells: np.array(cells, bool), lambda values: values.astype(int).tolist(), constraint)


def texts(constraint: str = "") -> Column[Sequence[str | None]]:
    """Text, or None."""
    return Column("text", list, list, constraint)


def blobs() -> Column[Sequence[bytes | None]]:
    """Bytes, or None."""
    return Column("bytes", list, list)


def vectors(kind: str = "bytes", constraint: str = "") -> Column[Floats]:
    """A vector of little-endian float64s in each cell. A score or a forecast may be a single number instead."""
    return Column(kind, _unpacked, _packed, constraint)


class Record:
    """Some columns of some rows of one table. Only the columns that were asked for can be read."""

    table: ClassVar[str]
    since: ClassVar[int]
    columns: ClassVar[dict[str, Column[Any]]]

    def __init_subclass__(cls, table: str, since: int = 1) -> None:
        cls.table = table
        cls.since = since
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
        # `zip(*rows)` would make an iterator for each row, and the garbage collector would take most of the time.
        return cls({name: tuple(map(operator.itemgetter(place), rows)) for place, name in enumerate(names)})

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
        # A compressed vector's length is no multiple of 8.
        if any(size % 8 for size in set(map(len, cells))):
            cells = [zlib.decompress(cell) if len(cell) % 8 else cell for cell in cells]
        whole = b"".join(cells)
        return np.frombuffer(whole, "<f8").reshape(len(cells), -1).astype(np.float64)
    # NumPy reads None slowly.
    if isinstance(cells, tuple) and len(cells) > FEW_CELLS and cells[0] is None and cells.count(None) == len(cells):
        return np.full(len(cells), blank, np.float64)
    values = np.array(cells, np.float64)
    return np.where(np.isnan(values), blank, values)


def _packed(values: Floats) -> Cells:
    if values.ndim == 1:
        return list(values.tolist())
    cells: list[bytes] = np.ascontiguousarray(values, "<f8").view(f"V{8 * values.shape[1]}").ravel().tolist()
    if values.shape[1] <= LONGEST_PLAIN_VECTOR:
        return cells
    compressed = (zlib.compress(cell, 1) for cell in cells)
    return [cell if len(cell) % 8 else cell + b"\0" for cell in compressed]


def _leaving_out(blank: float) -> Callable[[NDArray[Any]], Cells]:
    def write(values: NDArray[Any]) -> Cells:
        is_blank = np.isnan(values) if math.isnan(blank) else values == blank
        return list((np.where(is_blank, np.array(None), values) if is_blank.any() else values).tolist())

    return write


class StoredRows(Record, table="forecasts"):
    """The history: a row for each key. Times are in the ledger's unit.

    All but the `REPORT` and `taken` is written once. Those are the latest word on the outcome and on the action.
    `EarlierReports` and the journal keep any other.
    """

    id = wholes(NO_ID, "PRIMARY KEY")
    key = texts("NOT NULL UNIQUE")
    score = vectors("score")
    groups = texts()  # A JSON list of the row's labels.
    forecast = vectors("forecast", "NOT NULL")
    issued_at = reals(constraint="NOT NULL")  # The time that it was stamped with, which does not run backwards.
    outcome = outcomes()
    known_at = reals()
    settle_at = reals().added_in(2)
    dated_at = reals().added_in(2)  # The time that it came with, if that was before its stamp.
    features = vectors().added_in(2)
    version = texts().added_in(2)
    batch = wholes(NO_BATCH).added_in(2)  # The call that stored it.
    outcome_batch = wholes(NO_BATCH).added_in(2)  # The call that stored or repaired its outcome.
    informs = wholes(NO_ID).added_in(2)  # The first forecast that could know the outcome. If blank, the times decide.
    void = flags().added_in(2)
    amounts = vectors().added_in(2)
    action = texts().added_in(3)  # As JSON.
    undated = flags().added_in(3)  # The outcome came without a time, so `known_at` is the clock's.
    reported_at = reals().added_in(3)  # The time that the outcome came with, if a repair has replaced `known_at`.
    propensity = reals().added_in(3)  # The outcome's chance of being seen, if the decision hid any.
    explored = flags().added_in(3)
    taken = texts().added_in(3)  # The action of an override, as JSON.
    # A row that has given up its key has a random `key`. If it was withdrawn and another took it, this is what it had.
    freed_key = texts().added_in(4)
    pruned = flags().added_in(4)  # It is in an archive. It stays, without its key, while a learner still needs it.
    at_checkpoint = blobs().added_in(4)  # If it was open at the checkpoint, what `OpenRows` had of it.
    raw_action = texts().added_in(4)  # As JSON: that of the raw score, under the forecaster's own capacity.

    # All that a learner needs in order to go through a row again.
    INPUTS = ("id", "score", "groups", "features", "amounts", "forecast", "issued_at", "dated_at", "settle_at")
    REPORT = ("outcome_batch", "outcome", "void", "known_at", "undated", "informs", "reported_at")

    @property
    def given_at(self) -> Floats:
        """The time that each forecast came with."""
        return np.where(np.isnan(self.dated_at), self.issued_at, self.dated_at)

    @property
    def given_known_at(self) -> Floats:
        """The time that each outcome came with, if any."""
        return np.where(np.isnan(self.reported_at) & ~self.undated, self.known_at, self.reported_at)

    @property
    def has_report(self) -> Bools:
        """Whether anything has been said of each outcome."""
        return np.asarray((self.outcome != UNKNOWN) | self.void)

    @property
    def outcome_came_from_repair(self) -> Bools:
        """Whether a repair has made a late outcome count. Such a row has a batch, but no place among the forecasts."""
        return np.asarray((self.informs == NO_ID) & (self.outcome_batch != NO_BATCH))

    @property
    def reported(self) -> Outcomes:
        """Each outcome, or UNKNOWN, or VOID."""
        return np.where(self.void, VOID, self.outcome)

    def labels(self, algorithm: Algorithm) -> dict[str, Coded] | None:
        """The groups, as a column of labels for each of the algorithm's attributes."""
        if not (algorithm.groups and algorithm.groups.attributes):
            return None
        if not self:
            return dict.fromkeys(algorithm.groups.attributes, Coded([], np.empty(0, np.int64)))
        distinct, codes = factorize(np.array(self.groups, object), "groups")
        labels = zip(*map(json.loads, distinct), strict=True)
        return {name: Coded(list(own), codes) for name, own in zip(algorithm.groups.attributes, labels, strict=True)}


class EarlierReports(Record, table="reports", since=3):
    """Each word on an outcome that a repair or a rebuild has replaced. It stays for as long as its forecast does."""

    number = wholes(NO_ID, "PRIMARY KEY")
    id = wholes(NO_ID)
    outcome_batch = wholes(NO_BATCH)
    outcome = outcomes()
    void = flags()
    known_at = reals()
    undated = flags()
    informs = wholes(NO_ID)
    reported_at = reals()


class Rulings(Record, table="rulings", since=3):
    """What the saved learner has made of a forecast, if anything. A rebuild works these out afresh.

    They are kept apart from the history, so that no call for a forecast or an outcome meets a rebuild on one row.
    """

    id = wholes(NO_ID, "PRIMARY KEY")
    expired = flags()
    stamped_at = reals()  # In place of `issued_at`.
    heard_at = reals()  # In place of `known_at`, if that was mistyped.


class RuledRows(StoredRows, table="forecasts"):
    """Rows of the history, beside their `Rulings`."""

    expired = flags()
    stamped_at = reals()
    heard_at = reals()

    @property
    def counts_as_issued_at(self) -> Floats:
        """The time of each forecast, as the learner has it."""
        return np.where(np.isnan(self.stamped_at), self.issued_at, self.stamped_at)

    @property
    def counts_as_known_at(self) -> Floats:
        """The same for its outcome."""
        return np.where(self.heard_at < self.known_at, self.heard_at, self.known_at)

    def deadline(self, age: float) -> Floats:
        """When each stops waiting for its outcome, at this age or else at its own time."""
        own = with_time_to_wait(self.settle_at, self.given_at, self.counts_as_issued_at)
        return np.where(np.isnan(own), self.counts_as_issued_at + age, own)


def with_time_to_wait(settle_at: Floats, given_at: Floats, stamped_at: Floats) -> Floats:
    """A forecast that is stamped after its own settling time waits from its stamp, for as long as it was meant to."""
    return np.where(settle_at < stamped_at, stamped_at + np.maximum(settle_at - given_at, 0), settle_at)


class OpenRows(Record, table="open"):
    """The forecasts that were open when the learner was last saved, as the stream's `Rows` has them."""

    id = wholes(NO_ID, "PRIMARY KEY")
    deadline = reals(math.inf)  # When it is next due.
    memo = vectors(constraint="NOT NULL")  # The algorithm's record, with 0 for the features that the history has.
    issued_at = reals()
    known_at = reals(math.inf)
    outcome = outcomes()
    settle_at = reals()

    @property
    def reported(self) -> Outcomes:
        """Each outcome, or UNKNOWN, or VOID. A void one has a time, and no value."""
        return np.where((self.outcome == UNKNOWN) & (self.known_at < math.inf), VOID, self.outcome)


class JournalRows(Record, table="journal", since=2):
    """A row for each batch: a call that stored rows, or a repair."""

    batch = wholes(NO_BATCH)
    kind = texts()
    made_at = reals()
    size = wholes(-1)
    details = texts()  # JSON.
    work = blobs()  # What the saved learner does not know yet, as float64s.
    mark = wholes(0).added_in(3)  # A random number, by which a learner knows the batch from any other of its number.
    part_of = wholes(NO_BATCH).added_in(4)  # A large file is stored in parts. Its rows all name the first.
    digest = wholes(-1).added_in(4)  # Of the call's inputs, by which a retry is known.
    repeats = blobs().added_in(4)  # What the call said that the ledger had already, as `Said.packed` gives it.


class PeriodRows(Record, table="periods", since=4):
    """What a capacity has allowed in each period, and what has been used. Writers that use it meet on this row."""

    start = reals(constraint="PRIMARY KEY")
    json = texts()


class StateRows(Record, table="state"):
    """Saved texts, by name: the learner's parts, and the forecaster as it began."""

    name = texts("PRIMARY KEY")
    json = texts()


TABLES = (StateRows, StoredRows, EarlierReports, Rulings, OpenRows, JournalRows, PeriodRows)
UNSAVED = "work IS NOT NULL"
INDEXES = (
    "CREATE INDEX IF NOT EXISTS due ON open (deadline) WHERE deadline IS NOT NULL",
    f"CREATE INDEX IF NOT EXISTS marks ON journal (batch, mark) WHERE {UNSAVED}",
    "CREATE INDEX IF NOT EXISTS reported ON reports (id)",
    "CREATE INDEX IF NOT EXISTS retries ON journal (digest) WHERE digest IS NOT NULL",
)


def random_keys(count: int) -> list[str]:
    """For rows that give up their own."""
    stem = secrets.token_hex(8)
    return [f"{stem}-{number}" for number in range(count)]


def definition(table: type[Record], types: Mapping[str, str]) -> str:
    """The statement that makes a table, given a store's type for each column's full name or else for its kind."""
    columns = (
        f"{name} {types.get(f'{table.table}.{name}', types.get(column.kind))} {column.constraint}".strip()
        for name, column in table.columns.items()
    )
    return f"CREATE TABLE {table.table} ({', '.join(columns)})"
