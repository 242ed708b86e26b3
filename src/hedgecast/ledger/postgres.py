"""A ledger in a PostgreSQL schema. It needs the `postgres` extra.

Each transaction sees one snapshot, and takes no lock that a forecast could wait for. Where two meet on one key, the
database refuses the second, which is then tried again. Nothing outlasts a transaction on its connection, neither a
setting nor a prepared statement, so a pooler may hand that connection to another client.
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
from hedgecast.kinds import Quantiles
from hedgecast.ledger.database import (
    PATIENCE_SECONDS,
    PROGRESS,
    Access,
    Conflict,
    Database,
    Exists,
    Progress,
    check_version,
    damaged,
    upsert_clause,
)
from hedgecast.ledger.schema import INDEXES, TABLES, VERSION, JournalRows, Record, Rulings, StoredRows, definition
from hedgecast.stream.algorithm import Algorithm

TYPES = {"int": "bigint", "real": "double precision", "text": "text", "bytes": "bytea", "outcome": "double precision"}
CONNECTING = {"connect_timeout": 10, "keepalives_idle": 30, "tcp_user_timeout": 60_000, "application_name": "hedgecast"}
VARIABLES = {"connect_timeout": "PGCONNECT_TIMEOUT", "application_name": "PGAPPNAME"}  # These come before ours.
# Every statement has an index, and a plan that was made while a table was small must not read all of it later.
SETTINGS = f"SET LOCAL enable_seqscan = off; SET LOCAL jit = off; SET LOCAL lock_timeout = '{PATIENCE_SECONDS}s'"
SNAPSHOT = "BEGIN ISOLATION LEVEL REPEATABLE READ"
# It lets readers through. Unlike a query, it does not fix the snapshot, so what follows sees all that it waited for.
LOCK_STATE = "LOCK TABLE state IN EXCLUSIVE MODE"
URL = r"\w+://([^@/?\s]*@)?((\[[^]]*\]|[^@/?:,\s]*)(:\d+)?,?){1,9}+(/[^@?\s]*)?(\?\w+=\S*)?"
UNREADABLE = (
    "that URL cannot be read. Write it as postgresql://user:password@host:5432/database, "
    "with any @, /, ? or % in the password as %40, %2F, %3F or %25"
)
FEW_ROWS = 8  # Up to this, they are inserted along with the next statement, which is quicker than COPY.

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
        if re.fullmatch(URL, url) is None:
            raise InputError(UNREADABLE)
        known = {option.keyword.decode() for option in self._psycopg.pq.Conninfo.get_defaults()} | {"ssl", "requiressl"}
        if unknown := {part.partition("=")[0] for part in parameters} - known:
            # A raw & in a password would make a part of that look like a parameter.
            which = "one" if "password=" in query else repr(min(unknown))
            raise InputError(f"of that URL's parameters, {which} is neither ledger nor known to PostgreSQL's client")
        try:
            defaults = {name: value for name, value in CONNECTING.items() if VARIABLES.get(name, "") not in os.environ}
            self._given = defaults | self._psycopg.conninfo.conninfo_to_dict(f"{base}?{'&'.join(parameters)}")
        except self._psycopg.Error:
            raise InputError(UNREADABLE) from None
        self._was_current = False  # Whether the ledger had today's format when it was last read.
        self._start_pool()

    @contextmanager
    def transaction(self, access: Access) -> Iterator[Database]:
        """Connections are kept for the next transaction, and replaced if the server has dropped them."""
        connection = None
        is_committing = False
        try:
            connection, database = self._begun(access)
            yield database
            is_committing = access != Access.READ
            database.send("COMMIT")
        except self._psycopg.Error as error:
            raise self._explained(error, is_committing) from None
        finally:
            if connection is not None:
                self._give_back(connection)

    def sweep(self) -> None:
        """CLUSTER rewrites a table as VACUUM FULL does, but in a transaction, which has a limit on waiting."""
        for table in TABLES:
            with self.transaction(Access.CREATE) as database:
                index = "SELECT indexrelid::regclass::text FROM pg_index WHERE indisprimary AND indrelid = ?::regclass"
                ((name,),) = database.rows(index, table.table)
                database.rows(f"CLUSTER {table.table} USING {name}")
                database.rows(f"ANALYZE {table.table}")  # The planner's statistics hold sample values.

    def _start_pool(self) -> None:
        self._process = os.getpid()
        self._idle: list[Any] = []
        weakref.finalize(self, _close_all, self._idle, self._process)

    def _begun(self, access: Access) -> tuple[Any, "PostgresDatabase"]:
        if self._process != os.getpid():
            _inherited.extend(self._idle)
            self._start_pool()
        while True:
            connection = None
            with suppress(IndexError):
                connection = self._idle.pop()
            was_idle = connection is not None
            connection = connection or self._psycopg.connect(
                **self._given | {"client_encoding": "UTF8"}, autocommit=True, prepare_threshold=None
            )
            try:
                return connection, self._begin_on(connection, access)
            except BaseException:
                was_dropped = was_idle and connection.broken
                connection.close()
                if not was_dropped:
                    raise

    def _begin_on(self, connection: Any, access: Access) -> "PostgresDatabase":
        settings = f'{SETTINGS}; SET LOCAL search_path = "{self._schema}"'
        database = PostgresDatabase(connection, self.location, access, self._schema, self._psycopg)
        if access == Access.CREATE:  # Hosts that start together take turns, and each sees what the last has done.
            turn = f"SELECT pg_advisory_xact_lock(hashtext('hedgecast {self._schema}'))"
            connection.execute(f"BEGIN ISOLATION LEVEL READ COMMITTED; {settings}; {turn}")
            return database
        beginning = f"{SNAPSHOT}; {settings}" + f"; {LOCK_STATE}" * (access == Access.SAVE)
        if self._was_current and database.begin_if_current(beginning):
            return database
        database.version = self._version(connection, beginning)
        self._was_current = database.version == VERSION
        if access and database.version < VERSION:
            # Every transaction begins by reading the format, so this waits for all the others, and they for this.
            database.version = self._version(connection, f"ROLLBACK; {SNAPSHOT}; {settings}; LOCK TABLE format")
            if database.version < VERSION:
                database.upgrade(TYPES | {"outcome": TYPES["int"]})
                database.rows("ALTER TABLE format REPLICA IDENTITY FULL")  # A publication allows no update without one.
                database.rows(f"UPDATE format SET version = {VERSION}")
        return database

    def _version(self, connection: Any, beginning: str) -> int:
        """Begin a transaction and read the ledger's format, in one exchange with the server."""
        try:
            cursor = connection.execute(f"{beginning}; SELECT max(version) FROM format")
        except self._psycopg.errors.UndefinedTable:
            # A schema that may not be used is passed over in silence. Asking for it by name gives the true cause.
            connection.execute("ROLLBACK")
            with suppress(self._psycopg.errors.UndefinedTable):
                connection.execute(f'SELECT FROM "{self._schema}".format')
                raise damaged(self.location, "a table is missing") from None
            raise InputError(
                f"there is no ledger at {self.location}: make one with Ledger.create or `hedgecast ledger init`"
            ) from None
        (version,) = _last_row(cursor)
        check_version(version, self.location)
        return int(version)

    def _give_back(self, connection: Any) -> None:
        if connection.info.transaction_status == self._psycopg.pq.TransactionStatus.IDLE:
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
        if isinstance(error, errors.QueryCanceled):
            return TimeoutError(
                f"the server of {self.location} stopped a statement ({why}). Nothing was changed. If that was its "
                "statement_timeout, raise it for this role"
            )
        if isinstance(error, errors.InsufficientPrivilege):
            return PermissionError(
                f"this role may not do that to {self.location} ({why}). Nothing was changed. The manual lists the "
                "grants, under Ledger"
            )
        if isinstance(error, errors.UndefinedTable | errors.UndefinedColumn):
            return damaged(self.location, why)
        if isinstance(error, errors.DataError | errors.ProgramLimitExceeded):
            return InputError(f"{self.location} cannot hold that ({why}). Nothing was changed")
        fate = "The call may have been stored, and it is safe to repeat" if is_committing else "Nothing was changed"
        if isinstance(error, self._psycopg.OperationalError | errors.ReadOnlySqlTransaction):
            return ConnectionError(f"cannot reach the ledger at {self.location} ({why}). {fate}")
        return OSError(f"cannot use the ledger at {self.location} ({why}). {fate}")


class PostgresDatabase(Database):
    """One transaction on a schema."""

    AMONG = "= ANY(?)"
    LONGEST_KEY = 2692  # Its index holds no more.

    def __init__(self, connection: Any, location: Path | str, access: Access, schema: str, psycopg: Any) -> None:
        super().__init__(location, access, VERSION)
        self._connection = connection
        self._schema = schema
        self._has_lock = access >= Access.SAVE
        self._psycopg = psycopg
        self._unsent: list[str] = []
        self._drawn_batch: int | None = None

    def begin_if_current(self, beginning: str) -> bool:
        """Begin, and read the `progress` in the same exchange. If the format is another, leave nothing begun."""
        query = f"SELECT (SELECT max(version) FROM format), {PROGRESS.format('journal')}"
        with suppress(self._psycopg.errors.UndefinedTable, self._psycopg.errors.UndefinedColumn):
            version, *progress = _last_row(self._connection.execute(f"{beginning}; {query}"))
            if version == VERSION:
                self.progress = Progress.of(progress)
                return True
        self._connection.execute("ROLLBACK")
        return False

    def send(self, *statements: str) -> None:
        """Run those that have been held back, and then these, in one exchange."""
        statements = (*self._unsent, *statements)
        self._unsent = []
        if statements:
            self._connection.execute("; ".join(statements))

    def rows(self, query: str, *values: Any) -> list[Any]:
        self.send()
        cursor = self._connection.execute(query.replace("?", "%s"), values, binary=True)
        return list(cursor.fetchall()) if cursor.pgresult.nfields else []

    def listed(self, values: list[Any]) -> Any:
        return values

    def insert(self, rows: Record) -> None:
        tuples = list(zip(*rows.cells.values(), strict=True))
        target = f"{rows.table} ({', '.join(rows.cells)})"
        if len(tuples) <= FEW_ROWS:
            statement = f"INSERT INTO {target} VALUES ({', '.join(['%s'] * len(rows.cells))})"
            self._unsent += [self._psycopg.ClientCursor(self._connection).mogrify(statement, row) for row in tuples]
            return
        self.send()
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

    def put_rulings(self, rulings: Rulings) -> None:
        arrays = ", ".join(f"?::{TYPES[Rulings.columns[name].kind]}[]" for name in rulings.cells)
        statement = f"INSERT INTO rulings ({', '.join(rulings.cells)}) SELECT * FROM unnest({arrays})"
        self.rows(f"{statement} {upsert_clause(rulings)}", *map(list, rulings.cells.values()))

    def lay_out(self, algorithm: Algorithm) -> None:
        if self.rows("SELECT 1 FROM pg_tables WHERE schemaname = ?", self._schema):
            raise Exists(f"{self.location} exists already: open it with Ledger(url), or name another with ?ledger=")
        if not self.rows("SELECT 1 FROM pg_namespace WHERE nspname = ?", self._schema):
            self.rows(f'CREATE SCHEMA "{self._schema}"')
        has_vectors = algorithm.n_classes > 2 or algorithm.n_models > 1 or not getattr(algorithm, "knows_classes", True)
        has_vectors |= isinstance(algorithm.kind, Quantiles)
        types = TYPES | {
            "score": TYPES["bytes" if has_vectors else "real"],
            "forecast": TYPES["bytes" if algorithm.kind.shape else "real"],
            "outcome": TYPES["int" if algorithm.kind.outcome_type is int else "real"],
            "journal.batch": "bigint PRIMARY KEY",
        }
        tables = [definition(table, types) for table in TABLES]
        for statement in (*tables, *INDEXES, f"CREATE TABLE format AS SELECT {VERSION} AS version"):
            self.rows(statement)

    def count_from(self, first_id: int, first_batch: int) -> None:
        self.rows(f"CREATE SEQUENCE ids MINVALUE 0 START {first_id:d}")
        self.rows(f"CREATE SEQUENCE batches START {first_batch:d}")

    def new_ids(self, last_seen: int, count: int) -> Ints:
        query = "SELECT (SELECT nextval('batches')), nextval('ids') FROM generate_series(1, ?::int)"
        drawn = np.array(self.rows(query, count))
        self._drawn_batch = int(drawn[0, 0])
        return np.sort(drawn[:, 1])

    def add_batch(self, row: JournalRows) -> int:
        batch, self._drawn_batch = self._drawn_batch, None
        batch = batch or int(self.rows("SELECT nextval('batches')")[0][0])
        self.insert(row | JournalRows({"batch": [batch]}))
        return batch

    def lock_state(self, wait: bool) -> bool:
        if self._has_lock or self.access == Access.READ:
            return self._has_lock
        self.send()
        # The query fails if the learner has been saved since this transaction's snapshot.
        lock = f"{LOCK_STATE}{'' if wait else ' NOWAIT'}; SELECT FROM state WHERE name = 'generation' FOR UPDATE"
        try:
            self._connection.execute(f"SAVEPOINT locking; {lock}")
        except (self._psycopg.errors.SerializationFailure, self._psycopg.errors.LockNotAvailable) as error:
            if wait and isinstance(error, self._psycopg.errors.SerializationFailure):
                conflict = Conflict(f"another writer has just saved {self.location}. Nothing was changed: try again")
                conflict.is_over_saving = True
                raise conflict from None
            if wait:
                raise
            self._connection.execute("ROLLBACK TO locking")
            return False
        self._has_lock = True
        return True

    @contextmanager
    def trial(self) -> Iterator[Database]:
        self.send("SAVEPOINT trial")
        yield self
        self.send("ROLLBACK TO trial")

    def check_pages(self) -> None:
        """The server does."""


def _last_row(cursor: Any) -> Any:
    while cursor.nextset():
        pass
    return cursor.fetchone()


def _close_all(connections: list[Any], process: int) -> None:
    if process == os.getpid():
        for connection in connections:
            connection.close()
