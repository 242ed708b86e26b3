"""All the SQL that both stores share. It knows none of a stream's rules."""

import enum
import functools
import json
import math
import secrets
import uuid
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Ints
from hedgecast.ledger.schema import (
    NO_ID,
    UNSAVED,
    VERSION,
    EarlierReports,
    JournalRows,
    OpenRows,
    PeriodRows,
    Record,
    RuledRows,
    Rulings,
    StoredRows,
)
from hedgecast.migrate import tables as upgrades
from hedgecast.stream.algorithm import Algorithm

PATIENCE_SECONDS = 120
FEW_KEYS = 100  # Up to this, a key's other spelling is asked for along with it.
DELETED_AT_ONCE = 100_000
GUARDED = tuple(f"'{start}" for start in "-=+@\t\r")
PROGRESS = f"(SELECT json FROM state WHERE name = 'generation'), count(*), sum(mark) FROM {{}} WHERE {UNSAVED}"

R = TypeVar("R", bound=Record)


class Access(enum.IntEnum):
    """What a transaction may do."""

    READ = 0
    WRITE = 1
    SAVE = 2  # It has the sole right to save the learner from its start, so no other save can get in its way.
    CREATE = 3


class DatedAfter(NamedTuple):
    """How many `rows` are dated after some time, their `first` and `last` times, and the last time `before` those."""

    rows: int
    first: float
    last: float
    before: float | None


class Conflict(TimeoutError):
    """Another writer got to the same rows first. The transaction has changed nothing, and may be tried again."""

    is_over_saving = False  # If so, it will not happen to a transaction that has the right to save from its start.


class Exists(InputError):
    """There is something already where a new ledger was to be."""


class Store(Protocol):
    """Where a ledger is kept. `location` is fit to be shown, and `address` may hold a password."""

    location: Path | str
    address: Path | str

    def transaction(self, access: Access) -> AbstractContextManager["Database"]:
        """All of the block or none of it, on one unchanging view of the ledger. A write first upgrades its format."""

    def sweep(self) -> None:
        """Write the tables afresh, so that nothing deleted is left in free space."""


class Progress(NamedTuple):
    """The `generation` of the saved learner, the number of `batches` since, and the sum of their `marks`."""

    generation: int
    batches: int
    marks: int

    @classmethod
    def of(cls, cells: Sequence[Any]) -> "Progress":
        """From what PROGRESS selects."""
        return cls(*(int(cell or 0) for cell in cells))


class Database(ABC):
    """What can be read and written within one transaction. Each store fills in what its SQL says differently."""

    AMONG: str  # That a column is among the values of a list, which `listed` makes.
    LONGEST_KEY = math.inf  # In bytes.
    HAS_ONE_WRITER = False  # If so, all others wait for this one, unless it is in a `trial`.

    def __init__(self, location: Path | str, access: Access, version: int) -> None:
        self.location = location
        self.access = access
        self.version = version

    @abstractmethod
    def rows(self, query: str, *values: Any) -> list[Any]:
        """Run a statement, which has a ? for each value."""

    @abstractmethod
    def listed(self, values: list[Any]) -> Any:
        """A list, as one value of a statement."""

    @abstractmethod
    def insert(self, rows: Record) -> None:
        """Add rows."""

    @abstractmethod
    def update(self, ids: Ints, changes: StoredRows) -> None:
        """Change some columns of these forecasts."""

    @abstractmethod
    def put_rulings(self, rulings: Rulings) -> None:
        """Add rulings, or change these columns of those that there are."""

    @abstractmethod
    def lay_out(self, algorithm: Algorithm) -> None:
        """Make the tables of a new ledger for this algorithm, or refuse if there is one."""

    @abstractmethod
    def count_from(self, first_id: int, first_batch: int) -> None:
        """Set where a new ledger's ids and batches begin."""

    @abstractmethod
    def new_ids(self, last_seen: int, count: int) -> Ints:
        """Rising ids for new forecasts, above all that are stored. They may have gaps."""

    @abstractmethod
    def add_batch(self, row: JournalRows) -> int:
        """Add to the journal, and return the number of the batch."""

    @abstractmethod
    def lock_state(self, wait: bool) -> bool:
        """Take the sole right to save the learner. Unless `wait`, say no if another has it or has used it."""

    @abstractmethod
    def trial(self) -> AbstractContextManager["Database"]:
        """The ledger as it is now, to change in private. This transaction must have written nothing.

        If it `HAS_ONE_WRITER`, others write meanwhile, and this transaction then goes on from what they have left.
        """

    def take_learning_from(self, trial: "Database") -> None:
        """If it `HAS_ONE_WRITER`: take over the open forecasts and the rulings of a trial that has ended."""
        raise NotImplementedError

    @abstractmethod
    def check_pages(self) -> None:
        """Look for damage, if the store does not do so itself."""

    def damaged(self, why: str) -> InputError:
        """The error for a ledger that cannot be trusted."""
        return damaged(self.location, why)

    def upgrade(self, types: Mapping[str, str]) -> None:
        """Bring the tables up to today's format. The store must then note that."""
        for statement in upgrades.statements_from(self.version, types):
            self.rows(statement)
        self.version = VERSION
        self.put_state({"identity": new_identity()} | self.state("identity") | {"generation": str(new_generation())})

    def state(self, *names: str) -> dict[str, str]:
        """Those of these saved texts that there are."""
        return dict(self.rows(f"SELECT name, json FROM state WHERE name {self.AMONG}", self.listed(list(names))))

    def drop_state(self, name: str) -> None:
        """Drop a saved text."""
        self.rows("DELETE FROM state WHERE name = ?", name)

    def state_names(self) -> list[str]:
        """The names of all the saved texts."""
        return [name for (name,) in self.rows("SELECT name FROM state")]

    def put_state(self, texts: dict[str, str]) -> None:
        """Add or replace saved texts."""
        for name, text in texts.items():
            self.rows(
                "INSERT INTO state VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET json = excluded.json", name, text
            )

    @functools.cached_property
    def progress(self) -> Progress:
        """How far the ledger had come when this transaction began."""
        return Progress.of(self.rows(f"SELECT {PROGRESS.format(self._source(JournalRows))}")[0])

    def unsaved_batches(self, after: int) -> JournalRows:
        """The batches after this one that the saved learner does not know."""
        columns = "batch", "kind", "work", "mark"
        return self._select(JournalRows, columns, f"{UNSAVED} AND batch > ? ORDER BY batch", after)

    def mark_saved(self) -> None:
        """The saved learner knows every batch now. Calls for single rows are not listed any longer."""
        self.rows(f"DELETE FROM journal WHERE {UNSAVED} AND size = 1 AND details IS NULL")
        self.rows(f"UPDATE journal SET work = NULL WHERE {UNSAVED}")

    def journal(self, kind: str | None = None) -> JournalRows:
        """The whole journal, or its batches of one kind."""
        columns = "batch", "kind", "made_at", "size", "details", "part_of"
        return self._select(JournalRows, columns, "kind = coalesce(?, kind) ORDER BY batch", kind)

    def batches_with(self, column: str, value: int) -> JournalRows:
        """The `size` and the `details` of each batch that has this `batch` or this `digest`."""
        return self._select(JournalRows, ("size", "details"), f"{column} = ?", value)

    def repeats(self) -> Iterator[JournalRows]:
        """Each batch that has any, oldest first."""
        columns = "batch", "kind", "part_of", "repeats"
        for batch in self._select(JournalRows, ("batch",), "repeats IS NOT NULL ORDER BY batch").batch.tolist():
            yield self._select(JournalRows, columns, "batch = ?", batch)

    def change_batch(self, batch: int, **cells: Any) -> None:
        """Replace some cells of one row of the journal."""
        changes = ", ".join(f"{name} = ?" for name in cells)
        self.rows(f"UPDATE journal SET {changes} WHERE batch = ?", *cells.values(), batch)

    def drop_digests(self, batches: Collection[int] | None) -> None:
        """Take no later call for a retry of these batches, or of any."""
        condition = "1 = ?" if batches is None else f"coalesce(part_of, batch) {self.AMONG}"
        value = 1 if batches is None else self.listed(list(batches))
        self.rows(f"UPDATE journal SET digest = NULL WHERE digest IS NOT NULL AND {condition}", value)

    def last_id(self) -> int:
        """The highest that is stored, or NO_ID."""
        return int(self.rows(f"SELECT coalesce(max(id), {NO_ID}) FROM forecasts")[0][0])

    def last_ids(self, count: int, up_to: int) -> Ints:
        """The highest that are stored, falling from this one."""
        return self._select(StoredRows, ("id",), "id <= ? ORDER BY id DESC LIMIT ?", up_to, count).id

    def count_forecasts(self) -> int:
        """How many are stored."""
        return int(self.rows("SELECT count(*) FROM forecasts")[0][0])

    def has_propensities(self) -> bool:
        """Whether any forecast was issued under a decision that hides outcomes."""
        return bool(self.rows("SELECT 1 FROM forecasts WHERE propensity IS NOT NULL LIMIT 1"))

    def dated_after(self, time: float) -> DatedAfter:
        """The forecasts that came with a later time than this. It reads every row."""
        later = "FILTER (WHERE given > ?)"
        times = "(SELECT coalesce(dated_at, issued_at) AS given FROM forecasts) AS times"
        figures = f"count(*) {later}, min(given) {later}, max(given), max(given) FILTER (WHERE given <= ?)"
        return DatedAfter(*self.rows(f"SELECT {figures} FROM {times}", time, time, time)[0])

    def by_key(self, keys: list[str], *columns: str) -> StoredRows:
        """Some columns of a row for each key, which are blank if it is not stored."""
        query = f"SELECT key, {', '.join(columns)} FROM {self._source(StoredRows)} WHERE key {self.AMONG}"
        # A key is stored as it was first spelled.
        others = {key: other for key in keys if (other := _other_spelling(key))} if len(keys) <= FEW_KEYS else None
        found = {row[0]: row[1:] for row in self.rows(query, self.listed([*keys, *(others or {}).values()]))}
        if others is None:
            others = {key: other for key in keys if key not in found and (other := _other_spelling(key))}
            found |= {row[0]: row[1:] for row in self.rows(query, self.listed(list(others.values())))}
        if not found:
            return StoredRows(dict.fromkeys(columns, (None,) * len(keys)))
        blank = (None,) * len(columns)
        return StoredRows.of_tuples(columns, [found.get(key) or found.get(others.get(key), blank) for key in keys])

    def by_id(self, ids: Ints, *columns: str) -> StoredRows:
        """Some columns of those of these forecasts that there are, in the order of their ids."""
        return self._among(StoredRows, columns, ids)

    def page(self, after: int, last: int, size: int, *columns: str, with_pruned: bool = False) -> StoredRows:
        """The first `size` forecasts after one id, and up to another."""
        condition = "id > ? AND id <= ?" + " AND pruned IS NULL" * (not with_pruned)
        return self._select(StoredRows, columns, f"{condition} ORDER BY id LIMIT ?", after, last, size)

    def pages(self, last: int, size: int, *columns: str, with_pruned: bool = False) -> Iterator[StoredRows]:
        """All the forecasts up to an id, a page at a time."""
        after = NO_ID
        while page := self.page(after, last, size, *columns, with_pruned=with_pruned):
            yield page
            after = int(page.id[-1])

    def in_batches(self, column: str, batches: Collection[int], *columns: str) -> StoredRows:
        """The forecasts whose `batch` or `outcome_batch` is one of these. It reads every row."""
        if not batches:
            return StoredRows.of_tuples(columns, [])
        return self._select(StoredRows, columns, f"{column} {self.AMONG} ORDER BY id", self.listed(list(batches)))

    def ids_above(self, column: str, value: int, last: int) -> Ints:
        """The ids, up to the `last`, of the forecasts whose `informs` or `outcome_batch` is higher than this."""
        return self._select(StoredRows, ("id",), f"id <= ? AND {column} > ? ORDER BY id", last, value).id

    def having(self, column: str, last: int, *columns: str) -> StoredRows:
        """The forecasts, up to an id, in which this column is filled in."""
        return self._select(StoredRows, columns, f"id <= ? AND {column} IS NOT NULL ORDER BY id", last)

    def distinct_groups(self) -> list[str]:
        """Each list of labels that a forecast in the history has."""
        return [text for (text,) in self.rows("SELECT DISTINCT groups FROM forecasts WHERE pruned IS NULL") if text]

    def delete(self, ids: Ints, *tables: type[Record]) -> None:
        """Delete what these tables have of these forecasts."""
        for table in tables:
            for start in range(0, len(ids), DELETED_AT_ONCE):
                part = self.listed(ids[start : start + DELETED_AT_ONCE].tolist())
                self.rows(f"DELETE FROM {table.table} WHERE id {self.AMONG}", part)

    def with_rulings(self, stored: StoredRows) -> RuledRows:
        """The same rows, each beside its ruling."""
        ids = stored.id
        columns = tuple(Rulings.columns)
        if len(ids) and np.ptp(ids) < 2 * len(ids):  # They are most of a range, which is quicker to ask for.
            found = self._select(Rulings, columns, "id >= ? AND id <= ? ORDER BY id", int(ids.min()), int(ids.max()))
        else:
            found = self._among(Rulings, columns, ids)
        if not found:
            return RuledRows({**stored.cells, **dict.fromkeys(RuledRows.columns, (None,) * len(ids))})
        places = np.where(np.isin(ids, found.id), np.searchsorted(found.id, ids), -1)
        ruled = {name: np.array([*found.cells[name], None], object)[places] for name in RuledRows.columns}
        return RuledRows({**stored.cells, **ruled})  # type: ignore[dict-item]

    def drop_rulings(self, after: int, last: int) -> None:
        """Drop those of the forecasts after one id, and up to another."""
        self.rows("DELETE FROM rulings WHERE id > ? AND id <= ?", after, last)

    def earlier_reports(self, ids: Ints) -> EarlierReports:
        """Those on these forecasts."""
        return self._among(EarlierReports, tuple(EarlierReports.columns), ids)

    def earlier_reports_in(self, batches: Collection[int]) -> EarlierReports:
        """Those that came in these batches."""
        if not batches:
            return EarlierReports.of_tuples(("id", "outcome_batch", "informs"), [])
        condition = f"outcome_batch {self.AMONG}"
        return self._select(EarlierReports, ("id", "outcome_batch", "informs"), condition, self.listed(list(batches)))

    def add_earlier_reports(self, stored: StoredRows) -> None:
        """Keep the present reports of these rows. It takes the lock on the state."""
        ((last,),) = self.rows("SELECT coalesce(max(number), 0) FROM reports")
        report = EarlierReports({name: stored.cells[name] for name in ("id", *StoredRows.REPORT)})
        self.insert(report | EarlierReports.of(number=last + 1 + np.arange(len(stored))))

    def open_by_id(self, ids: Ints, *columns: str) -> OpenRows:
        """Those of these forecasts that were saved as open. By default, all their columns."""
        return self._among(OpenRows, columns or tuple(OpenRows.columns), ids)

    def open_due(self, start: float, before: float, *columns: str) -> OpenRows:
        """The saved open forecasts that are due from one time on, and before another. By default, all their columns."""
        return self._select(
            OpenRows, columns or tuple(OpenRows.columns), "deadline >= ? AND deadline < ?", start, before
        )

    def open_deadline(self, start: float, place: int) -> float:
        """The deadline at this place among those from a time on. It is infinite if there are not so many."""
        found = self._select(OpenRows, ("deadline",), "deadline >= ? ORDER BY deadline LIMIT 1 OFFSET ?", start, place)
        return float(found.deadline[0]) if found else math.inf

    def open_ids(self) -> Ints:
        """The ids of all the saved open forecasts."""
        return np.array(self.rows("SELECT id FROM open"), np.int64).reshape(-1)

    def drop_all_open(self) -> None:
        """Drop all the saved open forecasts."""
        self.rows("DELETE FROM open")

    def periods(self, first: float = -math.inf, last: float = math.inf) -> PeriodRows:
        """Those that start from one time to another, oldest first."""
        return self._select(PeriodRows, ("start", "json"), "start >= ? AND start <= ? ORDER BY start", first, last)

    def put_period(self, start: float, text: str) -> None:
        """Add or replace one. Of two transactions that do so at once, the second is tried again."""
        self.rows(
            "INSERT INTO periods VALUES (?, ?) ON CONFLICT (start) DO UPDATE SET json = excluded.json", start, text
        )

    def drop_periods(self) -> None:
        """Drop them all."""
        self.rows("DELETE FROM periods")

    def whole_table(self, table: type[R], size: int) -> Iterator[R]:
        """Every row of a table, a page at a time."""
        columns = tuple(table.columns)
        key = columns[0]
        page = self._select(table, columns, f"1 = 1 ORDER BY {key} LIMIT ?", size)
        while page:
            yield page
            page = self._select(table, columns, f"{key} > ? ORDER BY {key} LIMIT ?", page.cells[key][-1], size)

    def _source(self, table: type[Record]) -> str:
        return upgrades.source_of(table, self.version)

    def _among(self, table: type[R], columns: tuple[str, ...], ids: Ints) -> R:
        if not len(ids):
            return table.of_tuples(columns, [])
        return self._select(table, columns, f"id {self.AMONG} ORDER BY id", self.listed(ids.tolist()))

    def _select(self, table: type[R], columns: tuple[str, ...], condition: str, *values: Any) -> R:
        found = self.rows(f"SELECT {', '.join(columns)} FROM {self._source(table)} WHERE {condition}", *values)
        return table.of_tuples(columns, found)


def new_identity() -> str:
    """What tells a ledger from another that takes its place, as JSON."""
    return json.dumps(str(uuid.uuid4()))


def new_generation() -> int:
    """What tells a saved learner from any other: from one that a failover lost, too, and from another ledger's."""
    return secrets.randbits(62)


def upsert_clause(rulings: Rulings) -> str:
    """The end of the statement for `put_rulings`."""
    return "ON CONFLICT (id) DO UPDATE SET " + ", ".join(
        f"{name} = excluded.{name}" for name in rulings.cells if name != "id"
    )


def damaged(location: Path | str, why: object) -> InputError:
    """The error for a ledger that cannot be trusted."""
    return InputError(f"{location} is damaged, or is not a hedgecast ledger ({why}). It was left as it is")


def check_version(version: int, location: Path | str) -> None:
    """Refuse a ledger from a later release."""
    if version > VERSION:
        raise InputError(
            f"{location} has ledger format {version}, and this release reads up to {VERSION}: upgrade hedgecast"
        )


def short_key(key: str) -> str:
    """A key without what files add: the ".0" in a column with gaps, and the apostrophe that guards a spreadsheet."""
    if key.startswith(GUARDED):
        return key[1:]
    return key[:-2] if key.endswith(".0") and key[:-2].removeprefix("-").isdecimal() else key


def _other_spelling(key: str) -> str | None:
    if key.isalnum() and not key.isdecimal():
        return None
    if key.removeprefix("-").isdecimal():
        return f"{key}.0"
    return short if (short := short_key(key)) != key else None
