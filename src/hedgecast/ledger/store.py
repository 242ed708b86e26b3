"""The ledger's file: its schema, its transactions, and its errors in plain words."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

import numpy as np

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats

APPLICATION_ID = int.from_bytes(b"hdgc")
VERSION = 1
PATIENCE_SECONDS = 120
CHECKED_BYTES = 256 << 20  # Every page of a file this small is checked on opening. That takes about a second.

# On macOS, only `fullfsync` makes the disk itself write what it has been given.
SETTINGS = "PRAGMA synchronous = EXTRA; PRAGMA fullfsync = 1; PRAGMA cache_size = -65536; PRAGMA trusted_schema = 0"

# `state` holds saved models, and one flag. A score or forecast is a REAL, or a vector of little-endian float64s.
# Times are row numbers, the user's numbers, or seconds since 1970. `open` has what is needed to learn from a row.
SCHEMA = (
    "CREATE TABLE state (name TEXT PRIMARY KEY, json TEXT NOT NULL)",
    """CREATE TABLE forecasts (
        id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, score, groups TEXT, forecast NOT NULL,
        issued_at REAL NOT NULL, outcome INTEGER, known_at REAL, expired INTEGER NOT NULL DEFAULT 0
    )""",
    "CREATE TABLE open (id INTEGER PRIMARY KEY, deadline REAL, memo BLOB NOT NULL)",
    "CREATE INDEX due ON open (deadline) WHERE deadline IS NOT NULL",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
)


@contextmanager
def transaction(path: Path, *, write: bool, create: bool = False) -> Iterator[sqlite3.Connection]:
    """All of the block or none of it. Each has a connection of its own, which is safe under threads and forks.

    The rollback journal, unlike a write-ahead log, leaves all committed data in the one file.
    """
    try:
        address = f"{uri_of(path)}?mode={'rwc' if create else 'rw'}"
        with closing(sqlite3.connect(address, timeout=PATIENCE_SECONDS, isolation_level=None, uri=True)) as database:
            database.executescript(SETTINGS)
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            if not create:
                _identify(database, path)
            yield database
            database.execute("COMMIT")
    except sqlite3.DatabaseError as error:
        raise _explained(error, path) from None


def uri_of(path: PurePath) -> str:
    """SQLite refuses a URI with a host, so a Windows network path keeps its server in the path."""
    text = path.as_posix()
    return "file://" + quote(text if text.startswith("/") else f"/{text}", safe="/:", errors="surrogateescape")


def lay_out(database: sqlite3.Connection, path: Path) -> None:
    if path.stat().st_size:
        raise InputError(f"{path} exists already: open it with Ledger(path), or choose another name")
    for statement in SCHEMA:
        database.execute(statement)


def check_pages(database: sqlite3.Connection, path: Path) -> None:
    if path.stat().st_size <= CHECKED_BYTES and database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
        raise damaged(path, "a page is unsound")


def damaged(path: Path, why: object) -> InputError:
    return InputError(f"{path} is damaged, or is not a hedgecast ledger ({why}). It was left as it is")


def _identify(database: sqlite3.Connection, path: Path) -> None:
    (application,), (version,) = (
        database.execute(f"PRAGMA {name}").fetchone() for name in ("application_id", "user_version")
    )
    if application != APPLICATION_ID or version < 1:
        raise InputError(f"{path} is not a hedgecast ledger. It was left as it is")
    if version > VERSION:
        raise InputError(
            f"{path} has ledger format {version}, and this release reads up to {VERSION}: upgrade hedgecast"
        )


def _explained(error: sqlite3.DatabaseError, path: Path) -> Exception:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_BUSY:
        return TimeoutError(f"{path} stayed locked for {PATIENCE_SECONDS} seconds. Nothing was changed: try again")
    if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
        return OSError(f"cannot write {path} ({error}). Nothing was changed: free some disk space, and try again")
    if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM):
        return OSError(f"cannot use {path} ({error}): it and its folder must exist and be writable")
    return damaged(path, error)


def matching(database: sqlite3.Connection, keys: list[str], columns: str) -> list[tuple[Any, ...]]:
    """For each of the keys that is stored: its place in the list, and then these columns of its row.

    A key is stored as it was first spelled, and 7 and 7.0 are one.
    """
    query = f"SELECT j.key, {columns} FROM json_each(?) AS j CROSS JOIN forecasts AS f ON f.key = j.value"
    found = database.execute(query, [json.dumps(keys)]).fetchall()
    if len(found) < len(keys):
        missing = set(range(len(keys))) - {row[0] for row in found}
        others = [_other_spelling(key) if place in missing else None for place, key in enumerate(keys)]
        found += database.execute(query, [json.dumps(others)]).fetchall()
    return found


def short_key(key: str) -> str:
    """A whole number without the ".0" that it gains in a column with gaps."""
    return key[:-2] if key.endswith(".0") and key[:-2].removeprefix("-").isdecimal() else key


def _other_spelling(key: str) -> str | None:
    return f"{key}.0" if key.removeprefix("-").isdecimal() else short_key(key)


def packed(values: Floats) -> list[Any]:
    """A cell for each row: a number, or a vector's bytes."""
    if values.ndim == 1:
        return list(values.tolist())
    return list(np.ascontiguousarray(values, "<f8").view(f"V{8 * values.shape[1]}").ravel().tolist())


def unpacked(cells: Any) -> Floats:
    if len(cells) and isinstance(cells[0], bytes):
        return np.frombuffer(b"".join(cells), "<f8").reshape(len(cells), -1).astype(np.float64)
    return np.array(cells, np.float64)
