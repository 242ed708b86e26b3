"""One or many files as a single table, read in batches of checked columns."""

import copy
import itertools
import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from hedgecast.inputs import InputError
from hedgecast.tables import queries, views
from hedgecast.tables.batches import Batch, Fault, Field
from hedgecast.tables.cells import Decimal
from hedgecast.tables.dates import DateOrder, TimeUnit
from hedgecast.tables.names import SEE_QUERY, MissingColumn, find_column, identifier, literal, loosely, path_literal
from hedgecast.tables.part import Request, StagedFile
from hedgecast.tables.sources import Source, sources_of
from hedgecast.tables.staging import stage, without_rows
from hedgecast.threads import ahead

BATCH_CELLS = 1 << 20
DATABASE_MEGABYTES_A_CORE = 200
FEWEST_FOR_A_COLUMN = 3  # Fewer bad rows than this are never taken for the fault of a whole column.
SOME_ROWS = f"If only some rows are meant to count, {SEE_QUERY}"
MICROSECONDS_IN = {"s": 1e6, "ms": 1e3, "us": 1, "ns": 1e-3}


@dataclass(frozen=True)
class Dialect:
    """How to read what the file itself cannot say."""

    drop_bad: bool = False
    date_order: DateOrder | None = None
    decimal: Decimal | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    time_unit: TimeUnit | None = None


class Table:
    """The rows of several parts, one after another.

    Attributes
    ----------
    header : list of str
        The columns of all the parts. In SQL they go by place, as c0, c1 and so on, so no user's name is in a query.
    places : list of dict
        For each part, the place in `header` of each of its columns: by its own place, or by its name in a folder.
    source : str
        SQL for all the rows. Its last two columns are `extra`, which `StagedFile` describes, and the row's `place`.
    """

    def __init__(
        self, parts: list[StagedFile], wanted: Sequence[str], dialect: Dialect, database: Any, scratch: Path
    ) -> None:
        self.parts = parts
        self.dialect = dialect
        self.database = database
        self.scratch = scratch
        self.files = [part.source.path for part in parts]
        self.name = parts[0].source.name + f" (and {len(parts) - 1} more)" * (len(parts) > 1)
        self.header: list[str] = []
        self._keys: dict[Any, int] = {}
        self.places = [self._add_columns(part, wanted) for part in parts]
        *self._starts, self.n_rows = itertools.accumulate((part.n_rows for part in parts), initial=0)
        # Files that are laid out alike are read by one scan.
        alike = itertools.groupby(
            range(len(parts)), lambda i: (parts[i].schema, parts[i].source.folder, self.places[i])
        )
        self.source = f"({' UNION ALL '.join(self.rows_of(list(run)) for _, run in alike)})"
        self.types = [row[1] for row in database.execute(f"DESCRIBE FROM {self.source}").fetchall()][:-2]
        self.start_counting()

    def start_counting(self) -> None:
        """Begin a pass over the rows."""
        self.n_dropped = 0
        self.first_dropped = ""
        self.faults: list[tuple[int, str, str]] | None = None  # A list gathers each bad row, its column and its rule.
        self._n_seen = 0
        self._broken: Counter[tuple[str, str]] = Counter()
        self._first_broken: dict[tuple[str, str], str] = {}

    def _add_columns(self, part: StagedFile, wanted: Sequence[str]) -> dict[int | str, int]:
        own = set(map(loosely, part.header))
        from_folders = [name for name in part.source.folder if loosely(name) not in own]
        names = [*part.header, *from_folders]
        # Each file must have the wanted columns, though it may spell them in its own way.
        asked = {find_column(name, names, part.source.name): name for name in wanted}
        seen: Counter[str] = Counter()
        places: dict[int | str, int] = {}
        for place, name in enumerate(names):
            seen[name] += 1
            key = asked.get(place, (name, seen[name]))
            if key not in self._keys:
                self._keys[key] = len(self.header)
                self.header.append(name)
            places[place if place < len(part.header) else name] = self._keys[key]
        return places

    def rows_of(self, run: list[int]) -> str:
        """SQL for the rows of some parts that are laid out alike."""
        part = self.parts[run[0]]
        columns = ["NULL"] * len(self.header)
        for own, column in self.places[run[0]].items():
            if isinstance(own, str):
                value = part.source.folder[own]
                columns[column] = "NULL::TEXT" if value is None else literal(value)
            elif pa.types.is_duration(kind := part.schema.types[own]):  # Parquet holds these as bare numbers.
                columns[column] = f"to_microseconds(round(s{own}::DOUBLE * {MICROSECONDS_IN[kind.unit]})::BIGINT)"
            else:
                columns[column] = f"s{own}"
        extra = "NULL" if part.kind == "typed" else f"s{len(part.header)}"
        selected = ", ".join(f"{sql} AS c{place}" for place, sql in enumerate(columns))
        files = ", ".join(path_literal(self.parts[i].parquet) for i in run)
        stored = ", ".join(f"s{place}" for place in range(len(part.schema)))
        scan = f"read_parquet([{files}], hive_partitioning = false) AS stored({stored})"
        starts = self._starts[run[0] : run[-1] + 1]
        numbering = f"{starts}[file_index::BIGINT + 1] + file_row_number"
        if {"file_index", "file_row_number"} & set(map(str.lower, part.schema.names)):  # These hide the database's own.
            numbering = f"{starts[0] - 1} + row_number() OVER ()"
        return f"SELECT {selected}, {extra} AS extra, {numbering} AS place FROM {scan}"

    def again(self) -> "Table":
        """The same rows for a second pass, which counts its own bad rows."""
        twin = copy.copy(self)
        twin.start_counting()
        return twin

    def has(self, column: str) -> bool:
        """Whether there is such a column."""
        return loosely(column) in map(loosely, self.header)

    @property
    def as_given(self) -> "Table":
        """The user's own rows and columns, to be written out again."""
        return self

    def holder_of(self, column: str) -> "Table":
        """The table whose files hold a column."""
        return self

    def find(self, column: str) -> tuple[str, str]:
        """The SQL name and the SQL type of the column that the user means."""
        place = self._keys[column] if column in self._keys else find_column(column, self.header, self.name)
        return f"c{place}", self.types[place]

    def ask(self, aggregates: str) -> tuple[Any, ...]:
        """Evaluate aggregates over all the rows."""
        return tuple(self.database.execute(f"SELECT {aggregates} FROM {self.source}").fetchone())

    def n_broken_in(self, columns: Sequence[str]) -> int:
        """How many bad cells this pass has met in these columns."""
        return sum(count for (column, _), count in self._broken.items() if column in columns)

    def batches(
        self, fields: dict[str, Field], order: Sequence[str] = (), excuse: Callable[[Batch, str], Any] | None = None
    ) -> Iterator[Batch]:
        """The rows in the file's order, or sorted by the fields named in `order`.

        `excuse` marks the rows of a batch in which a field is not needed, and so cannot be bad.
        """
        select = ", ".join(f"{field.sql} AS {identifier(name)}" for name, field in fields.items()) or "true"
        query = f"SELECT {select} FROM {self.source}"
        if order:
            keys = ", ".join(map(identifier, order))
            query = f"SELECT {select}, place FROM {self.source} ORDER BY {keys}, place"
        # A cursor of its own, so that looking up a bad cell does not end the stream.
        reader = self.database.cursor().sql(query).to_arrow_reader(max(BATCH_CELLS // max(len(fields), 1), 2048))
        for chunk in ahead(iter(reader)):
            rows = chunk["place"].to_numpy() if order else np.arange(self._n_seen, self._n_seen + len(chunk))
            self._n_seen += len(chunk)
            batch = Batch(rows, {})
            bad = {}
            for name, field in fields.items():
                batch.values[name], bad[name] = field.convert(chunk[name])
            faults = [
                Fault(
                    marked & ~excuse(batch, name) if excuse else marked,
                    each.column,
                    each.rule,
                    each.diagnose,
                    each.cure,
                )
                for name, each in fields.items()
                if (marked := bad[name]) is not None and marked.any()
            ]
            self.reject(batch, faults)
            yield batch

    def reject(self, batch: Batch, faults: list[Fault]) -> None:
        """Stop at the first bad row, naming its column and rule. With `drop_bad`, take all such rows out."""
        faults = [fault for fault in faults if fault.rows.any()]
        if not faults:
            return
        faults.sort(key=lambda fault: batch.rows[fault.rows].min())
        for fault in faults:
            key = fault.column, fault.rule
            if key not in self._first_broken:
                rule = fault.diagnose() or fault.rule
                self._first_broken[key] = (
                    f"{self.describe(int(batch.rows[fault.rows].min()), fault.column)}, but {rule}"
                )
            self.first_dropped = self.first_dropped or self._first_broken[key]
            self._broken[key] += int(fault.rows.sum())
            # What most rows break is the column's fault, and leaving them out would give a wrong answer.
            judged = self.n_rows if self.dialect.drop_bad else self._n_seen
            if self._broken[key] > max(judged / 2, FEWEST_FOR_A_COLUMN - 1):
                raise InputError(
                    f"{self._first_broken[key]}. Most rows are like that, so check the column itself. {SOME_ROWS}"
                )
        if self.faults is not None:
            for fault in faults:
                rule = self._first_broken[fault.column, fault.rule].rpartition(", but ")[2]
                self.faults += [(row, fault.column, rule) for row in batch.rows[fault.rows].tolist()]
        elif not self.dialect.drop_bad:
            raise InputError(f"{self.first_dropped}. {faults[0].cure}")
        bad = np.logical_or.reduce([fault.rows for fault in faults])
        self.n_dropped += int(bad.sum())
        batch.leave_out(bad)
        if self.faults is None and self.n_dropped > max(self.n_rows / 2, FEWEST_FOR_A_COLUMN - 1):
            raise InputError(
                f"most rows have a bad cell, so the rest could mislead. The first: {self.first_dropped}. {SOME_ROWS}"
            )

    def describe(self, row: int, column: str) -> str:
        """Where a cell is, and what it holds."""
        number = 0
        while row >= self.parts[number].n_rows:
            row -= self.parts[number].n_rows
            number += 1
        query = f"SELECT {self.find(column)[0]}::TEXT, extra FROM ({self.rows_of([number])}) LIMIT 1 OFFSET {row}"
        text, extra = self.database.execute(query).fetchone()
        place = f"{self.parts[number].source.name}, row {extra if isinstance(extra, int) else row + 1}"
        return f"{place}, column {column!r} is " + (f"{text!r:.80}" if text else "empty")


def memory_limit(database: Any, columns: int | None) -> str:
    """What the database may use, where it reads and writes this many columns at once. Each has buffers of its own.

    That is never over half of what it would take by itself, which follows a container's limit. A user's query, whose
    columns are not known, gets that half.
    """
    database.execute("RESET memory_limit")
    ((setting,),) = database.execute("SELECT current_setting('memory_limit')").fetchall()
    size, unit = setting.split()
    most = int(float(size) * 1024 ** "bKMGTP".index(unit[0]) / 2e6)
    enough = most if columns is None else (DATABASE_MEGABYTES_A_CORE + columns // 2) * max(os.cpu_count() or 2, 2)
    return f"{min(most, enough)}MB"


@contextmanager
def workspace(doing: str) -> Iterator[tuple[duckdb.DuckDBPyConnection, Path]]:
    """A database that stays off the network and spills to a scratch folder, both gone afterwards."""
    with tempfile.TemporaryDirectory(prefix="hedgecast-") as scratch:
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,  # A name in a user's query is never one of our variables.
            "temp_directory": scratch,
            "max_expression_depth": 1_000_000,  # A union has a level for each file.
        }
        try:
            with duckdb.connect(config=config) as database:
                database.execute("SET enable_progress_bar = false; SET GLOBAL TimeZone = 'UTC'")
                database.execute(f"SET memory_limit = '{memory_limit(database, 0)}'")
                yield database, Path(scratch)
        except duckdb.Error as error:
            raise InputError(f"while {doing}: {str(error).splitlines()[0]}") from None


def table_of(pattern: str | queries.Query, request: Request, dialect: Dialect, database: Any, scratch: Path) -> Table:
    """The table of a file, a folder, a glob, `-` or a query, within a `workspace`."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    is_query = isinstance(pattern, queries.Query)
    files: list[Path] = []
    if isinstance(pattern, queries.Query):
        with queries.noting_files(database, files):
            sources = [_result_of(pattern, folder / "query", request, dialect, database, scratch, files)]
        database.execute(f"SET memory_limit = '{memory_limit(database, 0)}'")
    else:
        sources = sources_of(pattern, folder)
    try:
        table = Table(_staged(sources, request, database, folder), request.wanted, dialect, database, scratch)
    except MissingColumn as error:
        raise MissingColumn(str(error) if is_query else f"{error}. {error.advice_for_a_file}", error.header) from None
    table.files = [*files, *(source.path for source in sources)]
    return table


def _result_of(
    query: queries.Query,
    target: Path,
    request: Request,
    dialect: Dialect,
    database: Any,
    scratch: Path,
    files: list[Path],
) -> Source:
    """Run a query, and add to `files` those that are read for it here."""
    says_how = dialect.date_order or dialect.decimal
    if query.guesses_types and says_how:
        raise InputError(
            "read_csv guesses at dates and numbers before --date-order and --decimal can apply: name the file "
            "without it, as in FROM 'log.csv', or give it all_varchar = true"
        )
    whole = replace(request, wanted=(), carry=True)
    quoted = queries.Query(views.with_names_quoted(query.text))
    names = views.text_files_in(quoted.text)
    for name in names:
        table = table_of(views.local_name(name), whole, dialect, database, scratch)
        files += table.files
        views.lay_over(name, table, " ".join([query.text, *request.wanted]))
    database.execute(f"SET memory_limit = '{memory_limit(database, None)}'")
    try:
        return quoted.run(database, target, request.wanted)
    except InputError:
        if says_how or not names:
            raise
    # It may rely on what only DuckDB's own reader gives, such as the columns `filename` and `column0`.
    for name in names:
        database.execute(f"DROP VIEW {identifier(name)}")
    return query.run(database, target, request.wanted)


def _staged(sources: list[Source], request: Request, database: Any, folder: Path) -> list[StagedFile]:
    staged = [stage(source, folder / f"{i}.parquet", request, database) for i, source in enumerate(sources)]
    if parts := [part for part in staged if part]:
        return parts
    # JSON Lines has no header, so a day without rows is an empty file. Any other format has been cut short.
    if not re.search(r"\.(nd)?jsonl?\b", sources[0].name, re.IGNORECASE):
        raise InputError(f"{sources[0].name} is empty")
    return [without_rows(sources[0], folder / "0.parquet", request)]
