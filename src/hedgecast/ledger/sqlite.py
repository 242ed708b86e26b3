"""A ledger in one SQLite file, and the upgrade of a file of format 1."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

import numpy as np

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Ints
from hedgecast.ledger.database import PATIENCE_SECONDS, Database, Exists, check_version, damaged
from hedgecast.ledger.schema import INDEXES, TABLES, VERSION, JournalRows, OpenRows, Record, StoredRows, definition
from hedgecast.stream.algorithm import Algorithm

APPLICATION_ID = int.from_bytes(b"hdgc")
CHECKED_BYTES = 256 << 20  # Every page of a file this small is checked on opening. That takes about a second.
# A cell keeps a value of any type, so a score may be a vector, and an outcome a duration.
TYPES = {
    "int": "INTEGER",
    "real": "REAL",
    "text": "TEXT",
    "bytes": "BLOB",
    "outcome": "INTEGER",
    "score": "",
    "forecast": "",
}
JOURNAL = definition(JournalRows, TYPES | {"journal.batch": "INTEGER PRIMARY KEY AUTOINCREMENT"})

# On macOS, only `fullfsync` makes the disk itself write what it has been given.
SETTINGS = "PRAGMA synchronous = EXTRA; PRAGMA fullfsync = 1; PRAGMA cache_size = -65536; PRAGMA trusted_schema = 0"

FORMAT_1 = ("id", "key", "score", "groups", "forecast", "issued_at", "outcome", "known_at", "expired")
ADDED = {name: TYPES[column.kind] for name, column in StoredRows.columns.items() if name not in FORMAT_1}
OPEN_OF_FORMAT_1 = """
    SELECT id, deadline, memo, issued_at, max(known_at, issued_at) AS known_at, outcome, NULL AS settle_at
    FROM main.{} CROSS JOIN main.forecasts USING (id)"""
UPGRADE = (
    *(f"ALTER TABLE forecasts ADD COLUMN {name} {kind}" for name, kind in ADDED.items()),
    "ALTER TABLE open RENAME TO old",
    definition(OpenRows, TYPES),
    f"INSERT INTO open {OPEN_OF_FORMAT_1.format('old')}",
    "DROP TABLE old",
    JOURNAL,
    *INDEXES,
    f"PRAGMA user_version = {VERSION}",
)
# Reading never changes a file, so a reader sees format 1 through these.
VIEWS = (
    f"CREATE TEMP VIEW forecasts AS SELECT *, {', '.join(f'NULL AS {name}' for name in ADDED)} FROM main.forecasts",
    f"CREATE TEMP VIEW open AS {OPEN_OF_FORMAT_1.format('open')}",
    JOURNAL.replace("TABLE", "TEMP TABLE"),
)


class SqliteStore:
    """Writers take turns. The rollback journal, unlike a write-ahead log, leaves all committed data in the one file."""

    def __init__(self, path: Path) -> None:
        self.location: Path | str = path
        self.address: Path | str = path
        self._path = path

    @contextmanager
    def transaction(self, *, write: bool, create: bool = False) -> Iterator[Database]:
        """Each has a connection of its own."""
        path = self._path
        if not (create or path.is_file()):
            raise InputError(f"there is no ledger {path}: make one with Ledger.create or `hedgecast ledger init`")
        address = f"{uri_of(path)}?mode={'rwc' if create else 'rw'}"
        try:
            with (
                _forks.held_off(),
                closing(
                    sqlite3.connect(address, timeout=PATIENCE_SECONDS, isolation_level=None, uri=True)
                ) as connection,
            ):
                connection.executescript(SETTINGS)
                connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                if not create and _version_of(connection, path) == 1:
                    for statement in UPGRADE if write else VIEWS:
                        connection.execute(statement)
                yield SqliteDatabase(connection, path)
                connection.execute("COMMIT")
        except sqlite3.DatabaseError as error:
            raise _explained(error, path) from None


class SqliteDatabase(Database):
    """One transaction on a file."""

    AMONG = "IN (SELECT value FROM json_each(?))"

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        super().__init__(path)
        self._connection = connection
        self._path = path

    def rows(self, query: str, *values: Any) -> list[Any]:
        return self._connection.execute(query, values).fetchall()

    def listed(self, values: list[Any]) -> Any:
        return json.dumps(values)

    def insert(self, rows: Record) -> None:
        statement = f"INSERT INTO {rows.table} ({', '.join(rows.cells)}) VALUES ({', '.join('?' * len(rows.cells))})"
        self._connection.executemany(statement, zip(*rows.cells.values(), strict=True))

    def update(self, ids: Ints, changes: StoredRows) -> None:
        statement = f"UPDATE forecasts SET {', '.join(f'{name} = ?' for name in changes.cells)} WHERE id = ?"
        self._connection.executemany(statement, zip(*changes.cells.values(), ids.tolist(), strict=True))

    def lay_out(self, algorithm: Algorithm) -> None:
        if self._path.stat().st_size:
            raise Exists(f"{self._path} exists already: open it with Ledger(path), or choose another name")
        tables = [definition(table, TYPES) for table in TABLES if table is not JournalRows]
        marks = f"PRAGMA application_id = {APPLICATION_ID}", f"PRAGMA user_version = {VERSION}"
        for statement in (*tables, JOURNAL, *INDEXES, *marks):
            self.rows(statement)

    def count_from(self, first_id: int, first_batch: int) -> None:
        self.rows("DELETE FROM sqlite_sequence")
        self.rows("INSERT INTO sqlite_sequence VALUES ('journal', ?)", first_batch - 1)

    def new_ids(self, last_seen: int, count: int) -> Ints:
        return np.arange(count) + last_seen + 1

    def add_entry(self, kind: str, made_at: float, size: int, details: str | None, work: bytes | None) -> int:
        values = kind, made_at, size, details, work
        return self._connection.execute("INSERT INTO journal VALUES (NULL, ?, ?, ?, ?, ?)", values).lastrowid or 0

    def lock_state(self, wait: bool) -> bool:
        return True  # A writer has the whole file.

    def check_pages(self) -> None:
        if self._path.stat().st_size <= CHECKED_BYTES and self.rows("PRAGMA quick_check(1)") != [("ok",)]:
            raise self.damaged("a page is unsound")


class _Forks:
    """Makes a fork wait for other threads' transactions.

    SQLite keeps its own note of a process's locks. A child that inherited the note would wait on them for ever.
    """

    def __init__(self) -> None:
        self._start_afresh()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._wait, after_in_parent=self._carry_on, after_in_child=self._start_afresh)

    @contextmanager
    def held_off(self) -> Iterator[None]:
        thread = threading.get_ident()
        with self._changed:
            self._changed.wait_for(lambda: not self._forking or thread in self._busy)
            self._busy.append(thread)
        try:
            yield
        finally:
            with self._changed:
                if thread in self._busy:
                    self._busy.remove(thread)
                self._changed.notify_all()

    def _start_afresh(self) -> None:
        self._changed = threading.Condition()
        self._busy: list[int] = []
        self._forking = 0

    def _wait(self) -> None:
        with self._changed:
            self._forking += 1
            self._changed.wait_for(lambda: set(self._busy) <= {threading.get_ident()}, PATIENCE_SECONDS)

    def _carry_on(self) -> None:
        with self._changed:
            self._forking -= 1
            self._changed.notify_all()


_forks = _Forks()


def uri_of(path: PurePath) -> str:
    """SQLite refuses a URI with a host, so a Windows network path keeps its server in the path."""
    text = path.as_posix()
    return "file://" + quote(text if text.startswith("/") else f"/{text}", safe="/:", errors="surrogateescape")


def _version_of(connection: sqlite3.Connection, path: Path) -> int:
    ((application,),) = connection.execute("PRAGMA application_id").fetchall()
    ((version,),) = connection.execute("PRAGMA user_version").fetchall()
    if application != APPLICATION_ID or version < 1:
        raise InputError(f"{path} is not a hedgecast ledger. It was left as it is")
    check_version(version, path)
    return int(version)


def _explained(error: sqlite3.DatabaseError, path: Path) -> Exception:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_BUSY:
        return TimeoutError(f"{path} stayed locked for {PATIENCE_SECONDS} seconds. Nothing was changed: try again")
    if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
        return OSError(f"cannot write {path} ({error}). Nothing was changed: free some disk space, and try again")
    if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM):
        return OSError(f"cannot use {path} ({error}): it and its folder must exist and be writable")
    return damaged(path, error)
