"""The ledger's file: its schema, its transactions, all its SQL, and its errors in plain words."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.online.pending import Rows
from hedgecast.online.settling import UNKNOWN

APPLICATION_ID = int.from_bytes(b"hdgc")
VERSION = 2
PATIENCE_SECONDS = 120
CHECKED_BYTES = 256 << 20  # Every page of a file this small is checked on opening. That takes about a second.
PAGE_CELLS = 200_000
LISTED = "id IN (SELECT value FROM json_each(?))"

# On macOS, only `fullfsync` makes the disk itself write what it has been given.
SETTINGS = "PRAGMA synchronous = EXTRA; PRAGMA fullfsync = 1; PRAGMA cache_size = -65536; PRAGMA trusted_schema = 0"

# `state` holds saved models, and one flag. A score or forecast is a REAL, or a vector of little-endian float64s.
# Times are row numbers, the user's numbers, or seconds since 1970. `open` has what is needed to learn from a row,
# and its `deadline` is when it is next due: minus infinity, for an outcome that informs the very next forecast.
SCHEMA = (
    "CREATE TABLE state (name TEXT PRIMARY KEY, json TEXT NOT NULL)",
    """CREATE TABLE forecasts (
        id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, score, groups TEXT, forecast NOT NULL,
        issued_at REAL NOT NULL, outcome INTEGER, known_at REAL, expired INTEGER NOT NULL DEFAULT 0,
        settle_at REAL
    )""",
    "CREATE TABLE open (id INTEGER PRIMARY KEY, deadline REAL, memo BLOB NOT NULL)",
    "CREATE INDEX due ON open (deadline) WHERE deadline IS NOT NULL",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
)

FROM_FORMAT_1 = ("ALTER TABLE forecasts ADD COLUMN settle_at REAL", "PRAGMA user_version = 2")


@contextmanager
def transaction(path: Path, *, write: bool, create: bool = False) -> Iterator["Database"]:
    """All of the block or none of it. Each has a connection of its own, which is safe under threads and forks.

    The rollback journal, unlike a write-ahead log, leaves all committed data in the one file.
    """
    try:
        address = f"{uri_of(path)}?mode={'rwc' if create else 'rw'}"
        with closing(sqlite3.connect(address, timeout=PATIENCE_SECONDS, isolation_level=None, uri=True)) as database:
            database.executescript(SETTINGS)
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            version = VERSION if create else _version_of(database, path)
            if write and version == 1:
                for statement in FROM_FORMAT_1:
                    database.execute(statement)
            yield Database(database, path, has_settling_times=write or version > 1)
            database.execute("COMMIT")
    except sqlite3.DatabaseError as error:
        raise _explained(error, path) from None


def uri_of(path: PurePath) -> str:
    """SQLite refuses a URI with a host, so a Windows network path keeps its server in the path."""
    text = path.as_posix()
    return "file://" + quote(text if text.startswith("/") else f"/{text}", safe="/:", errors="surrogateescape")


class Page(NamedTuple):
    """Some rows of a ledger's history, as they are stored, in columns."""

    id: tuple[int, ...]
    key: tuple[str, ...]
    score: tuple[Any, ...]
    groups: tuple[str | None, ...]
    forecast: tuple[Any, ...]
    issued_at: tuple[float, ...]
    outcome: tuple[int | None, ...]
    known_at: tuple[float | None, ...]
    expired: tuple[int, ...]
    is_open: tuple[int, ...]


class Database:
    """What can be read and written within one transaction. It knows none of a stream's rules."""

    def __init__(self, connection: sqlite3.Connection, path: Path, has_settling_times: bool) -> None:
        self._connection = connection
        self._settle_at = "settle_at" if has_settling_times else "NULL"  # Reading never changes a file's format.
        self.path = path

    def lay_out(self) -> None:
        """Make the tables of a new ledger."""
        if self.path.stat().st_size:
            raise InputError(f"{self.path} exists already: open it with Ledger(path), or choose another name")
        for statement in SCHEMA:
            self._connection.execute(statement)

    def check_pages(self) -> None:
        """Look for damage, unless the file is so large that this would be slow."""
        if self.path.stat().st_size <= CHECKED_BYTES and self._rows("PRAGMA quick_check(1)") != [("ok",)]:
            raise self.damaged("a page is unsound")

    def damaged(self, why: str) -> InputError:
        """The error for a file that cannot be trusted."""
        return _damaged(self.path, why)

    def state_texts(self) -> dict[str, str]:
        """The saved objects, by name."""
        return dict(self._rows("SELECT name, json FROM state"))

    def put_state(self, texts: dict[str, str]) -> None:
        """Add or replace saved objects."""
        self._connection.executemany("INSERT OR REPLACE INTO state VALUES (?, ?)", texts.items())

    def last_id(self) -> Any:
        """The id of the latest forecast, or None."""
        return self._rows("SELECT max(id) FROM forecasts")[0][0]

    def forecasts_of(self, keys: list[str]) -> list[tuple[Any, ...]]:
        """For each of the keys that is stored: its place in the list, its score, its groups and its forecast."""
        return self._matching(keys, "f.score, f.groups, f.forecast")

    def outcomes_of(self, keys: list[str]) -> list[tuple[Any, ...]]:
        """For each of the keys that is stored: its place in the list, its id, and its outcome or UNKNOWN."""
        return self._matching(keys, f"f.id, coalesce(f.outcome, {UNKNOWN})")

    def add_forecasts(
        self, keys: list[str], scores: list[Any], groups: list[Any], forecasts: Floats, rows: Rows
    ) -> None:
        """Put new forecasts in the history."""
        times = rows.issued.tolist(), rows.settle_at.tolist()
        self._connection.executemany(
            "INSERT INTO forecasts (id, key, score, groups, forecast, issued_at, settle_at) "
            "VALUES (?, ?, ?, ?, ?, ?, ?)",
            zip(rows.id.tolist(), keys, scores, groups, packed(forecasts), *times, strict=True),
        )

    def set_outcomes(self, ids: Ints, outcomes: Ints, known: Floats) -> None:
        """Put outcomes in the history."""
        rows = zip(outcomes.tolist(), known.tolist(), ids.tolist(), strict=True)
        self._connection.executemany("UPDATE forecasts SET outcome = ?, known_at = ? WHERE id = ?", rows)

    def add_open(self, ids: Ints, deadlines: Floats, records: Floats) -> None:
        """Keep the records of open forecasts. A deadline may be infinite."""
        rows = zip(
            ids.tolist(), np.where(np.isposinf(deadlines), np.nan, deadlines).tolist(), packed(records), strict=True
        )
        self._connection.executemany("INSERT OR REPLACE INTO open VALUES (?, ?, ?)", rows)  # SQLite stores NaN as NULL.

    def set_deadlines(self, ids: Ints, deadlines: Floats) -> None:
        """Change when open forecasts are next due."""
        if len(set(deadlines.tolist())) == 1:  # The usual case, in one statement.
            self._rows(f"UPDATE open SET deadline = ? WHERE {LISTED}", deadlines[0], json.dumps(ids.tolist()))
        else:
            rows = zip(deadlines.tolist(), ids.tolist(), strict=True)
            self._connection.executemany("UPDATE open SET deadline = ? WHERE id = ?", rows)

    def open_before(self, time: float) -> list[tuple[Any, ...]]:
        """The open forecasts that are due before this time: the fields of `Rows`, the deadline and the score."""
        return self._open("o.deadline < ?", time)

    def open_among(self, ids: Ints) -> list[tuple[Any, ...]]:
        """The same, for those of these forecasts that are open."""
        return self._open(f"o.{LISTED}", json.dumps(ids.tolist()))

    def close_forecasts(self, ids: Ints, expired: Ints) -> None:
        """Drop these forecasts' records, and mark those that have `expired`."""
        self._rows(f"DELETE FROM open WHERE {LISTED}", json.dumps(ids.tolist()))
        self._rows(f"UPDATE forecasts SET expired = 1 WHERE {LISTED}", json.dumps(expired.tolist()))

    def times_of_expired(self, ids: Ints) -> list[tuple[Any, ...]]:
        """For those of these forecasts that have expired: the times of issue, outcome and settling."""
        return self._rows(
            f"SELECT issued_at, known_at, settle_at FROM forecasts WHERE {LISTED} AND expired", json.dumps(ids.tolist())
        )

    def page(self, after: int, before: int, size: int) -> Page | None:
        """The first `size` forecasts whose ids lie between two, or None if there are none."""
        columns = ", ".join([*Page._fields[:-1], "id IN (SELECT id FROM open)"])
        rows = self._rows(
            f"SELECT {columns} FROM forecasts WHERE id > ? AND id < ? ORDER BY id LIMIT ?", after, before, size
        )
        return Page(*zip(*rows, strict=True)) if rows else None

    def _rows(self, query: str, *values: Any) -> list[Any]:
        return self._connection.execute(query, values).fetchall()

    def _open(self, condition: str, value: Any) -> list[tuple[Any, ...]]:
        known = "max(coalesce(known_at, 9e999), issued_at)"
        columns = f"o.id, issued_at, {known}, coalesce(outcome, {UNKNOWN}), memo, {self._settle_at}, deadline, score"
        return self._rows(f"SELECT {columns} FROM open AS o CROSS JOIN forecasts USING (id) WHERE {condition}", value)

    def _matching(self, keys: list[str], columns: str) -> list[tuple[Any, ...]]:
        """A key is stored as it was first spelled, and 7 and 7.0 are one."""
        query = f"SELECT j.key, {columns} FROM json_each(?) AS j CROSS JOIN forecasts AS f ON f.key = j.value"
        found = self._rows(query, json.dumps(keys))
        if len(found) < len(keys):
            stored = {row[0] for row in found}
            others = [None if place in stored else _other_spelling(key) for place, key in enumerate(keys)]
            found += self._rows(query, json.dumps(others)) if any(others) else []
        return found


def pages(path: Path, end: int, n_classes: int) -> Iterator[Page]:
    """The forecasts before the id `end`, oldest first. Each page is a transaction, so writers are not kept waiting."""
    last = -1
    while True:
        with transaction(path, write=False) as database:
            page = database.page(last, end, PAGE_CELLS // n_classes)
        if page is None:
            return
        last = page.id[-1]
        yield page


def _damaged(path: Path, why: object) -> InputError:
    return InputError(f"{path} is damaged, or is not a hedgecast ledger ({why}). It was left as it is")


def _version_of(database: sqlite3.Connection, path: Path) -> int:
    (application,), (version,) = (
        database.execute(f"PRAGMA {name}").fetchone() for name in ("application_id", "user_version")
    )
    if application != APPLICATION_ID or version < 1:
        raise InputError(f"{path} is not a hedgecast ledger. It was left as it is")
    if version > VERSION:
        raise InputError(
            f"{path} has ledger format {version}, and this release reads up to {VERSION}: upgrade hedgecast"
        )
    return int(version)


def _explained(error: sqlite3.DatabaseError, path: Path) -> Exception:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_BUSY:
        return TimeoutError(f"{path} stayed locked for {PATIENCE_SECONDS} seconds. Nothing was changed: try again")
    if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
        return OSError(f"cannot write {path} ({error}). Nothing was changed: free some disk space, and try again")
    if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM):
        return OSError(f"cannot use {path} ({error}): it and its folder must exist and be writable")
    return _damaged(path, error)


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


def unpacked(cells: Any) -> Floats:
    """The reverse of `packed`."""
    if len(cells) and isinstance(cells[0], bytes):
        return np.frombuffer(b"".join(cells), "<f8").reshape(len(cells), -1).astype(np.float64)
    return np.array(cells, np.float64)
