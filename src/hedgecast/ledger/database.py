"""All the SQL that both stores share. It knows none of a stream's rules."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Ints
from hedgecast.ledger.schema import UNSAVED, VERSION, JournalRows, OpenRows, Record, StoredRows
from hedgecast.stream.algorithm import Algorithm

PATIENCE_SECONDS = 120

R = TypeVar("R", bound=Record)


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
    def insert(self, rows: Record) -> None:
        """Add rows."""

    @abstractmethod
    def update(self, ids: Ints, changes: StoredRows) -> None:
        """Change some columns of these forecasts."""

    @abstractmethod
    def lay_out(self, algorithm: Algorithm) -> None:
        """Make the tables of a new ledger for this algorithm, or refuse if there is one."""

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

    def unsaved_batches(self, after: int) -> JournalRows:
        """The batches after this one that the saved learner does not know."""
        return self._select(JournalRows, ("batch", "kind", "work"), f"{UNSAVED} AND batch > ? ORDER BY batch", after)

    def mark_saved(self) -> None:
        """The saved learner knows every batch now. Calls for single rows are not listed any longer."""
        self.rows(f"DELETE FROM journal WHERE {UNSAVED} AND size = 1 AND details IS NULL")
        self.rows(f"UPDATE journal SET work = NULL WHERE {UNSAVED}")

    def journal(self, kind: str | None = None) -> JournalRows:
        """The whole journal, or its batches of one kind."""
        columns = "batch", "kind", "made_at", "size", "details"
        return self._select(JournalRows, columns, "kind = coalesce(?, kind) ORDER BY batch", kind)

    def id_range(self) -> tuple[int | None, int | None]:
        """The first id and the last."""
        ((first, last),) = self.rows("SELECT (SELECT min(id) FROM forecasts), (SELECT max(id) FROM forecasts)")
        return first, last

    def by_key(self, keys: list[str], *columns: str) -> StoredRows:
        """Some columns of a row for each key, which are blank if it is not stored. 7 and 7.0 are one key."""
        query = f"SELECT key, {', '.join(columns)} FROM forecasts WHERE key {self.AMONG}"
        found = {row[0]: row[1:] for row in self.rows(query, self.listed(keys))}
        # A key is stored as it was first spelled.
        others = {other: key for key in keys if key not in found and (other := _other_spelling(key))}
        if others:
            found |= {others[row[0]]: row[1:] for row in self.rows(query, self.listed(list(others)))}
        if not found:
            return StoredRows(dict.fromkeys(columns, (None,) * len(keys)))
        blank = (None,) * len(columns)
        return StoredRows.of_tuples(columns, [found.get(key, blank) for key in keys])

    def by_id(self, ids: Ints, *columns: str) -> StoredRows:
        """Some columns of those of these forecasts that there are, in the order of their ids."""
        return self._among(StoredRows, columns, ids)

    def page(self, after: int, last: int, size: int, *columns: str) -> StoredRows:
        """The first `size` forecasts after one id, and up to another."""
        return self._select(StoredRows, columns, "id > ? AND id <= ? ORDER BY id LIMIT ?", after, last, size)

    def in_batch(self, column: str, batch: int, *columns: str) -> StoredRows:
        """The forecasts whose `batch` or `outcome_batch` is this one. It reads every row."""
        return self._select(StoredRows, columns, f"{column} = ? ORDER BY id", batch)

    def open_by_id(self, ids: Ints) -> OpenRows:
        """Those of these forecasts that were saved as open."""
        return self._among(OpenRows, tuple(OpenRows.columns), ids)

    def open_due(self, start: float, before: float) -> OpenRows:
        """The saved open forecasts that are due from one time on, and before another."""
        return self._select(OpenRows, tuple(OpenRows.columns), "deadline >= ? AND deadline < ?", start, before)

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

    def whole_table(self, table: type[R], size: int) -> Iterator[R]:
        """Every row of a table, a page at a time."""
        columns = tuple(table.columns)
        key = columns[0]
        page = self._select(table, columns, f"1 = 1 ORDER BY {key} LIMIT ?", size)
        while page:
            yield page
            page = self._select(table, columns, f"{key} > ? ORDER BY {key} LIMIT ?", page.cells[key][-1], size)

    def _among(self, table: type[R], columns: tuple[str, ...], ids: Ints) -> R:
        if not len(ids):
            return table.of_tuples(columns, [])
        return self._select(table, columns, f"id {self.AMONG} ORDER BY id", self.listed(ids.tolist()))

    def _select(self, table: type[R], columns: tuple[str, ...], condition: str, *values: Any) -> R:
        found = self.rows(f"SELECT {', '.join(columns)} FROM {table.table} WHERE {condition}", *values)
        return table.of_tuples(columns, found)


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
