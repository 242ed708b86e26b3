"""A ledger in a PostgreSQL schema. It needs the `postgres` extra.

Each transaction sees one snapshot, and takes no lock that a forecast could wait for. Where two meet on one key, the
database refuses the second, which is then tried again.
"""

import operator
import os
import re
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Ints
from hedgecast.inputs.errors import import_extra, without_passwords
from hedgecast.ledger.database import PATIENCE_SECONDS, Conflict, Database, Exists, check_version, damaged
from hedgecast.ledger.schema import INDEXES, TABLES, VERSION, Record, StoredRows, definition
from hedgecast.stream.algorithm import Algorithm

TYPES = {"int": "bigint", "real": "double precision", "text": "text", "bytes": "bytea", "outcome": "double precision"}
CONNECTING = {"connect_timeout": 10, "keepalives_idle": 30, "tcp_user_timeout": 60_000, "application_name": "hedgecast"}
# Every statement has an index, and a plan that was made while a table was small must not read all of it later.
SETTINGS = (
    f"SET enable_seqscan = off; SET jit = off; SET extra_float_digits = 3; SET lock_timeout = '{PATIENCE_SECONDS}s'"
)
URL = r"\w+://([^@/?\s]*@)?((\[[^]]*\]|[^@/?:,\s]*)(:\d+)?,?){1,9}+(/[^@?\s]*)?(\?\w+=\S*)?"
FEW_ROWS = 8  # Up to this, INSERT is quicker than COPY.

_inherited: list[Any] = []  # A parent's connections, which a forked child must neither use nor close.


class PostgresStore:
    """`url` is libpq's. Its `ledger` parameter names the schema, which by default is hedgecast."""

    def __init__(self, url: str) -> None:
        self._psycopg = import_extra("psycopg", "postgres")
        self.address: Path | str = url
        self.location: Path | str = without_passwords(url)
        base, _, query = url.partition("?")
        parameters = [part for part in query.split("&") if part and not part.startswith("ledger=")]
        self._schema = named[1] if (named := re.search(r"(?:^|&)ledger=([^&]*)", query)) else "hedgecast"
        if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", self._schema):
            raise InputError("the name after ledger= must be small letters, digits and underscores")
        # With a raw @, / or ? in a password, a part of it would be taken for the host, and shown in errors.
        is_clear = re.fullmatch(URL, url) is not None
        self._given: dict[str, Any] = {}
        with suppress(self._psycopg.Error):
            self._given = CONNECTING | self._psycopg.conninfo.conninfo_to_dict(f"{base}?{'&'.join(parameters)}")
        if not (is_clear and self._given):
            raise InputError(
                "that URL cannot be read. Write it as postgresql://user:password@host:5432/database, "
                "with any @, /, ? or % in the password as %40, %2F, %3F or %25"
            )
        self._start_pool()

    @contextmanager
    def transaction(self, *, write: bool, create: bool = False) -> Iterator[Database]:
        """Connections are kept for the next transaction, and replaced if the server has dropped them."""
        connection = None
        is_committing = False
        try:
            connection = self._begun(create)
            yield PostgresDatabase(connection, self.location, self._schema, self._psycopg)
            is_committing = write
            connection.execute("COMMIT")
        except self._psycopg.Error as error:
            raise self._explained(error, is_committing) from None
        finally:
            if connection is not None:
                self._give_back(connection, keep=not create)

    def _start_pool(self) -> None:
        self._process = os.getpid()
        self._idle: list[Any] = []
        weakref.finalize(self, _close_all, self._idle, self._process)

    def _begun(self, create: bool) -> Any:
        if self._process != os.getpid():
            _inherited.extend(self._idle)
            self._start_pool()
        begin = "BEGIN ISOLATION LEVEL REPEATABLE READ"
        with suppress(IndexError):
            while True:
                connection = self._idle.pop()
                with suppress(self._psycopg.OperationalError):
                    connection.execute(begin)
                    return connection
                connection.close()
        connection = self._psycopg.connect(**self._given | {"client_encoding": "UTF8"}, autocommit=True)
        try:
            connection.execute(f'{SETTINGS}; SET search_path = "{self._schema}"')
            if not create:
                self._check_format(connection)
            connection.execute(begin)
        except BaseException:
            connection.close()
            raise
        return connection

    def _check_format(self, connection: Any) -> None:
        if connection.execute("SELECT to_regclass('format')").fetchone()[0] is None:
            raise InputError(
                f"there is no ledger at {self.location}: make one with Ledger.create or `hedgecast ledger init`"
            )
        check_version(connection.execute("SELECT max(version) FROM format").fetchone()[0], self.location)

    def _give_back(self, connection: Any, keep: bool) -> None:
        if keep and connection.info.transaction_status == self._psycopg.pq.TransactionStatus.IDLE:
            self._idle.append(connection)
        else:
            connection.close()  # This rolls back whatever is left.

    def _explained(self, error: Any, is_committing: bool) -> Exception:
        errors = self._psycopg.errors
        why = without_passwords(" ".join(str(error).split()))
        if isinstance(error, errors.SerializationFailure | errors.DeadlockDetected | errors.UniqueViolation):
            return Conflict(f"another writer to {self.location} had the same rows. Nothing was changed: try again")
        if isinstance(error, errors.LockNotAvailable):
            return TimeoutError(f"{self.location} stayed locked for {PATIENCE_SECONDS} seconds. Nothing was changed")
        if isinstance(error, errors.UndefinedTable | errors.UndefinedColumn):
            return damaged(self.location, why)
        if isinstance(error, errors.DataError | errors.ProgramLimitExceeded):
            return InputError(f"{self.location} cannot hold that ({why}). Nothing was changed")
        fate = "The call may have been stored, and it is safe to repeat" if is_committing else "Nothing was changed"
        if isinstance(error, self._psycopg.OperationalError):
            return ConnectionError(f"cannot reach the ledger at {self.location} ({why}). {fate}")
        return OSError(f"cannot use the ledger at {self.location} ({why}). {fate}")


class PostgresDatabase(Database):
    """One transaction on a schema."""

    AMONG = "= ANY(?)"

    def __init__(self, connection: Any, location: Path | str, schema: str, psycopg: Any) -> None:
        super().__init__(location)
        self._connection = connection
        self._schema = schema
        self._psycopg = psycopg

    def rows(self, query: str, *values: Any) -> list[Any]:
        cursor = self._connection.execute(query.replace("?", "%s"), values, binary=True)
        return list(cursor.fetchall()) if cursor.pgresult.nfields else []

    def listed(self, values: list[Any]) -> Any:
        return values

    def insert(self, rows: Record) -> None:
        tuples = list(zip(*rows.cells.values(), strict=True))
        target = f"{rows.table} ({', '.join(rows.cells)})"
        if len(tuples) <= FEW_ROWS:
            for row in tuples:
                self.rows(f"INSERT INTO {target} VALUES ({', '.join('?' * len(row))})", *row)
            return
        if "key" in rows.cells:  # Two batches that share keys then meet at the first, and cannot lock each other.
            tuples.sort(key=operator.itemgetter(list(rows.cells).index("key")))
        with self._connection.cursor().copy(f"COPY {target} FROM STDIN") as copy:
            for row in tuples:
                copy.write_row(row)

    def update(self, ids: Ints, changes: StoredRows) -> None:
        names = ("id", *changes.cells)
        arrays = ", ".join(f"?::{TYPES[StoredRows.columns[name].kind]}[]" for name in names)
        self.rows(
            f"UPDATE forecasts SET {', '.join(f'{name} = given.{name}' for name in changes.cells)} "
            f"FROM unnest({arrays}) AS given ({', '.join(names)}) WHERE forecasts.id = given.id",
            ids.tolist(),
            *map(list, changes.cells.values()),
        )

    def lay_out(self, algorithm: Algorithm) -> None:
        if self.rows("SELECT 1 FROM pg_tables WHERE schemaname = ?", self._schema):
            raise Exists(f"{self.location} exists already: open it with Ledger(url), or name another with ?ledger=")
        if not self.rows("SELECT 1 FROM pg_namespace WHERE nspname = ?", self._schema):
            self.rows(f'CREATE SCHEMA "{self._schema}"')
        has_vectors = algorithm.n_classes > 2 or algorithm.n_models > 1 or not getattr(algorithm, "knows_classes", True)
        types = TYPES | {
            "score": TYPES["bytes" if has_vectors else "real"],
            "forecast": TYPES["bytes" if algorithm.gives_vector else "real"],
            "outcome": TYPES["int" if algorithm.gives_probabilities else "real"],
            "journal.batch": "bigint PRIMARY KEY",
        }
        tables = [definition(table, types) for table in TABLES]
        for statement in (*tables, *INDEXES, f"CREATE TABLE format AS SELECT {VERSION} AS version"):
            self.rows(statement)

    def count_from(self, first_id: int, first_batch: int) -> None:
        self.rows(f"CREATE SEQUENCE ids MINVALUE 0 START {first_id:d}")
        self.rows(f"CREATE SEQUENCE batches START {first_batch:d}")

    def new_ids(self, last_seen: int, count: int) -> Ints:
        return np.sort(np.array(self.rows("SELECT nextval('ids') FROM generate_series(1, ?::int)", count)).reshape(-1))

    def add_entry(self, kind: str, made_at: float, size: int, details: str | None, work: bytes | None) -> int:
        statement = "INSERT INTO journal VALUES (nextval('batches'), ?, ?, ?, ?, ?) RETURNING batch"
        return int(self.rows(statement, kind, made_at, size, details, work)[0][0])

    def lock_state(self, wait: bool) -> bool:
        lock = "SELECT 1 FROM state WHERE name = 'generation' FOR UPDATE"
        if wait:
            return bool(self.rows(lock))
        self.rows("SAVEPOINT trying")
        try:
            return bool(self.rows(f"{lock} SKIP LOCKED"))
        except self._psycopg.errors.SerializationFailure:
            self.rows("ROLLBACK TO trying")
            return False

    def check_pages(self) -> None:
        """The server does."""


def _close_all(connections: list[Any], process: int) -> None:
    if process == os.getpid():
        for connection in connections:
            connection.close()
