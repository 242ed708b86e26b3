"""A ledger in one SQLite file."""

import json
import os
import sqlite3
import stat
import threading
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Ints
from hedgecast.ledger.database import PATIENCE_SECONDS, Access, Database, Exists, check_version, damaged, upsert_clause
from hedgecast.ledger.schema import (
    INDEXES,
    TABLES,
    VERSION,
    JournalRows,
    OpenRows,
    Record,
    Rulings,
    StoredRows,
    definition,
)
from hedgecast.saving import replaceable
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
TYPES["journal.batch"] = "INTEGER PRIMARY KEY AUTOINCREMENT"

# On macOS, only `fullfsync` makes the disk itself write what it has been given.
SETTINGS = "PRAGMA synchronous = EXTRA; PRAGMA fullfsync = 1; PRAGMA cache_size = -65536; PRAGMA trusted_schema = 0"
SETTINGS += "; PRAGMA secure_delete = 1"  # What is deleted is overwritten with zeros, in the same transaction.
# A trial notes the rulings that it begins with. Other writers may add to those of the open forecasts meanwhile.
BEGIN_A_TRIAL = """
    PRAGMA cache_size = -65536; BEGIN;
    CREATE TABLE were_open AS SELECT id FROM open;
    CREATE TABLE old_rulings AS SELECT * FROM rulings WHERE id NOT IN (SELECT id FROM open)"""
END_A_TRIAL = (
    "CREATE TABLE unruled AS SELECT id FROM old_rulings EXCEPT SELECT id FROM rulings UNION SELECT id FROM were_open",
    "CREATE TABLE new_rulings AS SELECT * FROM rulings EXCEPT SELECT * FROM old_rulings",
)

_inherited: list[sqlite3.Connection] = []  # A parent's connections, which a forked child must neither use nor close.


class _Kept(NamedTuple):
    """An idle connection, the process that it belongs to, and how its file stood when it was last used."""

    connection: sqlite3.Connection
    process: int
    file: tuple[int, ...]


class SqliteStore:
    """Writers take turns. The rollback journal, unlike a write-ahead log, leaves all committed data in the one file."""

    def __init__(self, path: Path) -> None:
        self.location: Path | str = path
        self.address: Path | str = path
        self._path = path
        self._idle: list[_Kept] = []
        weakref.finalize(self, _close_all, self._idle)

    @contextmanager
    def transaction(self, access: Access) -> Iterator[Database]:
        """A connection is kept for the next, but serves it only if nothing else has touched the file."""
        is_new = access == Access.CREATE and not self._path.exists()
        if is_new and self._path.parent.is_dir():
            replaceable(self._path)  # It must not be the side file of another.
        try:
            with _forks.held_off():
                connection = self._connection(access)
                try:
                    yield self._begun(connection, access)
                    connection.execute("COMMIT")
                    file = self._file()
                except BaseException:
                    connection.close()
                    if is_new and self._file() and not self._path.stat().st_size:
                        self._path.unlink()
                    raise
                if file and os.name == "posix" and not self._idle:  # Windows could not move a file that is open.
                    self._idle.append(_Kept(connection, os.getpid(), file))
                else:
                    connection.close()
        except sqlite3.DatabaseError as error:
            raise _explained(error, self._path) from None

    def sweep(self) -> None:
        try:
            with _forks.held_off(), closing(self._connection(Access.WRITE)) as connection:
                connection.execute("VACUUM")
        except sqlite3.DatabaseError as error:
            raise _explained(error, self._path) from None

    def _file(self) -> tuple[int, ...]:
        with suppress(FileNotFoundError, NotADirectoryError):
            found = self._path.stat()
            if stat.S_ISREG(found.st_mode):
                return found.st_dev, found.st_ino, found.st_size, found.st_ctime_ns
        return ()

    def _connection(self, access: Access) -> sqlite3.Connection:
        file = self._file()
        with suppress(IndexError):
            kept = self._idle.pop()
            if (kept.process, kept.file) == (os.getpid(), file):
                return kept.connection
            _close_all([kept])
        if not file and access != Access.CREATE:
            raise InputError(f"there is no ledger {self._path}: make one with Ledger.create or `hedgecast ledger init`")
        address = f"{uri_of(self._path)}?mode={'rwc' if access == Access.CREATE else 'rw'}"
        connection = sqlite3.connect(
            address, timeout=PATIENCE_SECONDS, isolation_level=None, uri=True, check_same_thread=False
        )
        try:
            return connection.executescript(SETTINGS).connection
        except BaseException:
            connection.close()
            raise

    def _begun(self, connection: sqlite3.Connection, access: Access) -> Database:
        connection.execute("BEGIN IMMEDIATE" if access else "BEGIN")
        version = VERSION if access == Access.CREATE else _version_of(connection, self._path)
        database = SqliteDatabase(connection, self._path, access, version)
        if access and version < VERSION:
            database.upgrade(TYPES)
            database.rows(f"PRAGMA user_version = {VERSION}")
        return database


class SqliteDatabase(Database):
    """One transaction on a file."""

    AMONG = "IN (SELECT value FROM json_each(?))"
    HAS_ONE_WRITER = True

    def __init__(self, connection: sqlite3.Connection, path: Path, access: Access, version: int) -> None:
        super().__init__(path, access, version)
        self._connection = connection
        self._path = path

    def rows(self, query: str, *values: Any) -> list[Any]:
        return self._connection.execute(query, values).fetchall()

    def listed(self, values: list[Any]) -> Any:
        return json.dumps(values)

    def insert(self, rows: Record) -> None:
        self._connection.executemany(_insertion(rows), zip(*rows.cells.values(), strict=True))

    def update(self, ids: Ints, changes: StoredRows) -> None:
        statement = f"UPDATE forecasts SET {', '.join(f'{name} = ?' for name in changes.cells)} WHERE id = ?"
        self._connection.executemany(statement, zip(*changes.cells.values(), ids.tolist(), strict=True))

    def put_rulings(self, rulings: Rulings) -> None:
        statement = f"{_insertion(rulings)} {upsert_clause(rulings)}"
        self._connection.executemany(statement, zip(*rulings.cells.values(), strict=True))

    def lay_out(self, algorithm: Algorithm) -> None:
        if self._path.stat().st_size:
            raise Exists(f"{self._path} exists already: open it with Ledger(path), or choose another name")
        marks = f"PRAGMA application_id = {APPLICATION_ID}", f"PRAGMA user_version = {VERSION}"
        for statement in (*(definition(table, TYPES) for table in TABLES), *INDEXES, *marks):
            self.rows(statement)

    def count_from(self, first_id: int, first_batch: int) -> None:
        self.rows("DELETE FROM sqlite_sequence")
        self.rows("INSERT INTO sqlite_sequence VALUES ('journal', ?)", first_batch - 1)

    def new_ids(self, last_seen: int, count: int) -> Ints:
        return np.arange(count) + max(last_seen, self.last_id()) + 1

    def add_batch(self, row: JournalRows) -> int:
        return self._connection.execute(_insertion(row), [cell for (cell,) in row.cells.values()]).lastrowid or 0

    def lock_state(self, wait: bool) -> bool:
        return self.access != Access.READ  # A writer has the whole file.

    @contextmanager
    def trial(self) -> Iterator[Database]:
        """It is made on a copy, in a temporary file that has no name and so outlasts no crash."""
        trial = SqliteDatabase(sqlite3.connect("", isolation_level=None), self._path, self.access, self.version)
        weakref.finalize(trial, trial._connection.close)
        self.rows("COMMIT")
        self._connection.backup(trial._connection)
        trial._connection.executescript(BEGIN_A_TRIAL)
        yield trial
        for statement in END_A_TRIAL:
            trial.rows(statement)
        self.rows("BEGIN IMMEDIATE")
        _version_of(self._connection, self._path)
        vars(self).pop("progress", None)

    def take_learning_from(self, trial: Database) -> None:
        self.drop_all_open()
        for statement, source in (
            (f"INSERT INTO open VALUES ({', '.join('?' * len(OpenRows.columns))})", "open"),
            ("DELETE FROM rulings WHERE id = ?", "unruled"),
            (f"INSERT OR REPLACE INTO rulings VALUES ({', '.join('?' * len(Rulings.columns))})", "new_rulings"),
        ):
            last = 0
            while page := trial.rows(
                f"SELECT rowid + 1, * FROM {source} WHERE rowid >= ? ORDER BY rowid LIMIT 50000", last
            ):
                self._connection.executemany(statement, (row[1:] for row in page))
                last = page[-1][0]

    def check_pages(self) -> None:
        if self._path.stat().st_size <= CHECKED_BYTES and self.rows("PRAGMA quick_check(1)") != [("ok",)]:
            raise self.damaged("a page is unsound")


def _insertion(rows: Record) -> str:
    return f"INSERT INTO {rows.table} ({', '.join(rows.cells)}) VALUES ({', '.join('?' * len(rows.cells))})"


def _close_all(idle: list[_Kept]) -> None:
    for kept in idle:
        if kept.process == os.getpid():
            kept.connection.close()
        else:
            _inherited.append(kept.connection)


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
