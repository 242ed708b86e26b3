"""A ledger's tables, and all the SQL that both stores share. It knows none of a stream's rules."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, Ints

VERSION = 2
PATIENCE_SECONDS = 120

# Some rows, as a sequence of values under each column's name.
Page: TypeAlias = dict[str, Any]

# Each table's columns and their kinds. docs/files.md says what they mean. A column of "numbers" holds one number in
# each cell, or else a vector of little-endian float64s.
TABLES = {
    "state": {"name": "text", "json": "text"},
    "forecasts": {
        "id": "int",
        "key": "text",
        "score": "numbers",
        "groups": "text",
        "forecast": "numbers",
        "issued_at": "real",
        "outcome": "int",
        "known_at": "real",
        "expired": "int",
        "settle_at": "real",
        "dated_at": "real",
        "features": "bytes",
        "version": "text",
        "batch": "int",
        "outcome_batch": "int",
        "informs": "int",
        "void": "int",
        "amounts": "bytes",
    },
    "open": {
        "id": "int",
        "deadline": "real",
        "memo": "bytes",
        "issued_at": "real",
        "known_at": "real",
        "outcome": "int",
        "settle_at": "real",
    },
    "journal": {"batch": "int", "kind": "text", "made_at": "real", "size": "int", "details": "text", "work": "bytes"},
}
CONSTRAINTS = {
    ("state", "name"): "PRIMARY KEY",
    ("forecasts", "id"): "PRIMARY KEY",
    ("forecasts", "key"): "NOT NULL UNIQUE",
    ("forecasts", "forecast"): "NOT NULL",
    ("forecasts", "issued_at"): "NOT NULL",
    ("forecasts", "expired"): "NOT NULL DEFAULT 0",
    ("open", "id"): "PRIMARY KEY",
    ("open", "memo"): "NOT NULL",
}
UNSAVED = "work IS NOT NULL"
INDEXES = (
    "CREATE INDEX due ON open (deadline) WHERE deadline IS NOT NULL",
    f"CREATE INDEX unsaved ON journal (batch) WHERE {UNSAVED}",
)


class Conflict(TimeoutError):
    """Another writer got to the same rows first. The transaction has changed nothing, and may be tried again."""


class Exists(InputError):
    """There is something already where a new ledger was to be."""


class Store(Protocol):
    """Where a ledger is kept. `location` is fit to be shown, and `address` may hold a password."""

    location: Path | str
    address: Path | str

    def transaction(self, *, write: bool, create: bool = False) -> AbstractContextManager["Database"]:
        """All of the block or none of it, on one unchanging view of the ledger."""


class Database(ABC):
    """What can be read and written within one transaction. Each store fills in what its SQL says differently."""

    AMONG: str  # That a column is among the values of a list, which `listed` makes.

    def __init__(self, location: Path | str) -> None:
        self.location = location

    @abstractmethod
    def rows(self, query: str, *values: Any) -> list[Any]:
        """Run a statement, which has a ? for each value."""

    @abstractmethod
    def listed(self, values: list[Any]) -> Any:
        """A list, as one value of a statement."""

    @abstractmethod
    def insert(self, table: str, page: Page) -> None:
        """Add rows."""

    @abstractmethod
    def update(self, ids: Ints, page: Page) -> None:
        """Change some columns of these forecasts."""

    @abstractmethod
    def lay_out(self, vector_scores: bool, vector_forecasts: bool) -> None:
        """Make the tables of a new ledger, or refuse if there is one."""

    @abstractmethod
    def count_from(self, first_id: int, first_batch: int) -> None:
        """Set where a new ledger's ids and batches begin."""

    @abstractmethod
    def new_ids(self, last_seen: int, count: int) -> Ints:
        """Rising ids for new forecasts, all above the last one that this transaction has seen."""

    @abstractmethod
    def add_entry(self, kind: str, made_at: float, size: int, details: str | None, work: bytes | None) -> int:
        """Add to the journal, and return the number of the batch."""

    @abstractmethod
    def lock_state(self, wait: bool) -> bool:
        """Take the sole right to save the learner. Unless `wait`, say no if another has it or has used it."""

    @abstractmethod
    def check_pages(self) -> None:
        """Look for damage, if the store does not do so itself."""

    def damaged(self, why: str) -> InputError:
        """The error for a ledger that cannot be trusted."""
        return damaged(self.location, why)

    def state(self, *names: str) -> dict[str, str]:
        """Those of these saved texts that there are."""
        return dict(self.rows(f"SELECT name, json FROM state WHERE name {self.AMONG}", self.listed(list(names))))

    def put_state(self, texts: dict[str, str]) -> None:
        """Add or replace saved texts."""
        for name, text in texts.items():
            self.rows(
                "INSERT INTO state VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET json = excluded.json", name, text
            )

    def progress(self) -> tuple[int, int]:
        """How often the learner has been saved, and the number of batches since."""
        generation = "(SELECT json FROM state WHERE name = 'generation')"
        ((saves, batches),) = self.rows(f"SELECT {generation}, count(*) FROM journal WHERE {UNSAVED}")
        return int(saves or 0), batches

    def unsaved_entries(self, after: int) -> list[tuple[int, str, bytes]]:
        """The number, kind and work of the batches after this one that the saved learner does not know."""
        return self.rows(f"SELECT batch, kind, work FROM journal WHERE {UNSAVED} AND batch > ? ORDER BY batch", after)

    def mark_saved(self) -> None:
        """The saved learner knows every batch now. Calls for single rows are not listed any longer."""
        self.rows(f"DELETE FROM journal WHERE {UNSAVED} AND size = 1 AND details IS NULL")
        self.rows(f"UPDATE journal SET work = NULL WHERE {UNSAVED}")

    def entries(self, kind: str | None = None) -> list[tuple[int, str, float, int, str | None]]:
        """The journal, or its batches of one kind: each one's number, kind, time, size and details."""
        query = "SELECT batch, kind, made_at, size, details FROM journal"
        return (
            self.rows(f"{query} WHERE kind = ? ORDER BY batch", kind) if kind else self.rows(f"{query} ORDER BY batch")
        )

    def id_range(self) -> tuple[int | None, int | None]:
        """The first id and the last."""
        ((first, last),) = self.rows("SELECT (SELECT min(id) FROM forecasts), (SELECT max(id) FROM forecasts)")
        return first, last

    def by_key(self, keys: list[str], *columns: str) -> dict[str, tuple[Any, ...]]:
        """Some columns of those of these keys that are stored. A key is stored as first spelled: 7 and 7.0 are one."""
        query = f"SELECT key, {', '.join(columns)} FROM forecasts WHERE key {self.AMONG}"
        found = {row[0]: row[1:] for row in self.rows(query, self.listed(keys))}
        others = {other: key for key in keys if key not in found and (other := _other_spelling(key))}
        if others:
            found |= {others[row[0]]: row[1:] for row in self.rows(query, self.listed(list(others)))}
        return found

    def by_id(self, ids: Ints, *columns: str, table: str = "forecasts") -> Page:
        """Some columns of those of these rows that there are, in the order of their ids."""
        if not len(ids):
            return dict.fromkeys(columns, ())
        return self._page(table, columns, f"id {self.AMONG} ORDER BY id", self.listed(ids.tolist()))

    def page(self, after: int, last: int, size: int, *columns: str) -> Page:
        """The first `size` forecasts after one id, and up to another."""
        return self._page("forecasts", columns, "id > ? AND id <= ? ORDER BY id LIMIT ?", after, last, size)

    def in_batch(self, column: str, batch: int, *columns: str) -> Page:
        """The forecasts whose `batch` or `outcome_batch` is this one. It reads every row."""
        return self._page("forecasts", columns, f"{column} = ? ORDER BY id", batch)

    def open_due(self, start: float, before: float) -> Page:
        """The saved open forecasts that are due from one time on, and before another."""
        return self._page("open", tuple(TABLES["open"]), "deadline >= ? AND deadline < ?", start, before)

    def open_ids(self) -> Ints:
        """The ids of all the saved open forecasts."""
        return np.array(self.rows("SELECT id FROM open"), np.int64).reshape(-1)

    def drop_open(self, ids: Ints | None) -> None:
        """Drop these saved open forecasts, or all."""
        if ids is None:
            self.rows("DELETE FROM open")
        elif len(ids):
            self.rows(f"DELETE FROM open WHERE id {self.AMONG}", self.listed(ids.tolist()))

    def set_expired(self, ids: Ints, expired: bool) -> None:
        """Mark these forecasts as expired, or as not."""
        if len(ids):
            self.rows(
                f"UPDATE forecasts SET expired = ? WHERE id {self.AMONG}", int(expired), self.listed(ids.tolist())
            )

    def whole_table(self, table: str, size: int) -> Iterator[Page]:
        """Every row of a table, a page at a time."""
        columns = tuple(TABLES[table])
        key = columns[0]
        page = self._page(table, columns, f"1 = 1 ORDER BY {key} LIMIT ?", size)
        while page[key]:
            yield page
            page = self._page(table, columns, f"{key} > ? ORDER BY {key} LIMIT ?", page[key][-1], size)

    def _page(self, table: str, columns: tuple[str, ...], condition: str, *values: Any) -> Page:
        found = self.rows(f"SELECT {', '.join(columns)} FROM {table} WHERE {condition}", *values)
        return dict(zip(columns, zip(*found, strict=True), strict=True)) if found else dict.fromkeys(columns, ())


def definition(table: str, types: dict[str, str]) -> str:
    """The statement that makes a table, given a store's type for each column's name or else for its kind."""
    columns = (
        f"{name} {types.get(f'{table}.{name}', types.get(kind))} {CONSTRAINTS.get((table, name), '')}".strip()
        for name, kind in TABLES[table].items()
    )
    return f"CREATE TABLE {table} ({', '.join(columns)})"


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
    """A whole number without the ".0" that it gains in a column with gaps."""
    return key[:-2] if key.endswith(".0") and key[:-2].removeprefix("-").isdecimal() else key


def _other_spelling(key: str) -> str | None:
    if key.removeprefix("-").isdecimal():
        return f"{key}.0"
    return key[:-2] if short_key(key) != key else None


def packed(values: Floats) -> list[Any]:
    """A cell for each row: a number, or a vector's bytes."""
    if values.ndim == 1:
        return list(values.tolist())
    return list(np.ascontiguousarray(values, "<f8").view(f"V{8 * values.shape[1]}").ravel().tolist())


def unpacked(cells: Any, blank: float = np.nan) -> Floats:
    """The reverse of `packed`. An empty cell is `blank`."""
    if len(cells) and isinstance(cells[0], bytes):
        return np.frombuffer(b"".join(cells), "<f8").reshape(len(cells), -1).astype(np.float64)
    values = np.array(cells, np.float64)
    return np.where(np.isnan(values), blank, values)


def blank_where(blank: Any, values: Any) -> list[Any]:
    """Cells for these values, of which some are empty."""
    return list(np.where(blank, np.array(None), values).tolist())
