"""A user's own query in place of a file. DuckDB runs it, and its rows are then read as a Parquet file's would be."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb

from hedgecast.inputs import InputError
from hedgecast.tables.names import find_column, identifier, loosely
from hedgecast.tables.sources import Source

NAME = "the query"
READING = (duckdb.StatementType.SELECT, duckdb.StatementType.MULTI)  # A PIVOT is several statements in one.
EXAMPLE = "\"SELECT * FROM 'log.csv' WHERE kind = 'forecast'\""
ONE_SELECT = f"--query takes one SELECT, such as {EXAMPLE}"
WIDE = ("HUGEINT", "UHUGEINT")  # Parquet would round these. They are what a sum of whole numbers is.
READS_TEXT = re.compile(r"\bread_csv(_auto)?\s*\(", re.IGNORECASE)
MOST_SAID = 600  # Characters of DuckDB's message.


@dataclass(frozen=True)
class Query:
    """The `text` of one."""

    text: str

    def __str__(self) -> str:
        return NAME

    def run(self, database: duckdb.DuckDBPyConnection, target: Path, wanted: Sequence[str]) -> Source:
        """Write its rows to `target`. Any other statement is refused, since one could fetch an extension."""
        try:
            statements = database.extract_statements(self.text)
            is_one_select = len(statements) == 1 and statements[0].type in READING
            if not is_one_select:
                raise InputError(ONE_SELECT)
            self._refuse_to_write(database)
            rows = database.sql(self._without_its_end)
            for name in filter(lambda name: loosely(name) in map(loosely, rows.columns), wanted):
                find_column(name, rows.columns, NAME)  # Parquet would give the second of a name another.
            _as_parquet_holds(rows).write_parquet(str(target))
        except duckdb.Error as error:
            said = " ".join(str(error).partition("\nLINE ")[0].split())
            raise InputError(f"the query failed. {said[:MOST_SAID]}") from None
        return Source(NAME, target)

    def _refuse_to_write(self, database: duckdb.DuckDBPyConnection) -> None:
        """DuckDB lets nothing within brackets write. But a PIVOT runs its source first, with any COPY in it."""
        raw = self.text.encode().upper()
        starts = [start for start, kind in duckdb.tokenize(self.text) if kind == duckdb.token_type.keyword]
        if re.search(rb"\bCOPY\b.*\bTO\b", b" ".join(re.split(rb"\W", raw[at : at + 9])[0] for at in starts)):
            raise InputError(f"{ONE_SELECT}, which writes nothing")
        try:
            database.sql(f"FROM ({self._without_its_end}\n)")
        except (duckdb.ParserException, duckdb.BinderException) as error:
            if isinstance(error, duckdb.ParserException) or "top level" in str(error):
                raise InputError(f"{ONE_SELECT}, which writes nothing") from None
            raise

    @property
    def _without_its_end(self) -> str:
        """A last semicolon, and any comment after it, would stand in the way of building on the query."""
        raw = self.text.encode()
        ends = [start for start, _ in duckdb.tokenize(self.text) if raw[start:].startswith(b";")]
        return raw[: ends[0]].decode() if ends else self.text

    @property
    def guesses_types(self) -> bool:
        """Whether it has DuckDB's own reader turn text into dates and numbers, without saying how."""
        says_how = re.search(r"all_varchar|dateformat|timestampformat|decimal_separator", self.text, re.IGNORECASE)
        return bool(READS_TEXT.search(self.text)) and not says_how


@contextmanager
def noting_files(database: duckdb.DuckDBPyConnection, files: list[Path]) -> Iterator[None]:
    """Add to `files` those that the database opens meanwhile, by its own log, so that no output replaces one."""
    database.execute("CALL enable_logging('FileSystem', storage = 'memory')").fetchall()
    yield
    opened = database.execute("SELECT DISTINCT path FROM duckdb_logs_parsed('FileSystem') WHERE op = 'OPEN'").fetchall()
    files += [Path(name).expanduser() for (name,) in opened]
    database.execute("CALL disable_logging()").fetchall()


def _as_parquet_holds(rows: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    def cast(place: int, kind: str) -> str:
        if kind in WIDE:
            (fits,) = rows.aggregate(f"coalesce(bool_and(abs(#{place + 1}) < {2**63}), true)").fetchall()[0]
            return "::BIGINT" if fits else "::VARCHAR"
        return "::VARCHAR" * (kind == "INTERVAL")  # Parquet has no negative one.

    casts = [cast(place, str(kind)) for place, kind in enumerate(rows.types)]
    columns = (f"#{place + 1}{casts[place]} AS {identifier(name)}" for place, name in enumerate(rows.columns))
    return rows.project(", ".join(columns)) if any(casts) else rows
