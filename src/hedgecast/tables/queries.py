"""A user's own query in place of a file. DuckDB runs it, and its rows are then read as a Parquet file's would be."""

import glob
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import duckdb

from hedgecast.inputs import InputError
from hedgecast.tables.names import find_column, identifier, loosely
from hedgecast.tables.sources import Source

NAME = "the query"
READING = (duckdb.StatementType.SELECT, duckdb.StatementType.MULTI)  # A PIVOT is several statements in one.
EXAMPLE = "\"SELECT * FROM 'log.csv' WHERE kind = 'forecast'\""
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
            rows = database.sql(self._without_its_end) if is_one_select else None
            if rows is None:
                raise InputError(f"--query takes one SELECT, such as {EXAMPLE}")
            for name in filter(lambda name: loosely(name) in map(loosely, rows.columns), wanted):
                find_column(name, rows.columns, NAME)  # Parquet would give the second of a name another.
            _as_parquet_holds(rows).write_parquet(str(target))
        except duckdb.Error as error:
            said = " ".join(str(error).partition("\nLINE ")[0].split())
            raise InputError(f"the query failed. {said[:MOST_SAID]}") from None
        return Source(NAME, target)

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

    @property
    def files(self) -> list[Path]:
        """Those that it may read, so that no output replaces one."""
        quoted = re.findall(r"'([^']*)'|\"([^\"]*)\"|([^\s'\"(),;]+\.\w+)", self.text)
        names = {name for match in quoted for name in match if "." in name}
        return [Path(found) for name in names for found in glob.glob(name, recursive=True)]  # noqa: PTH207


def _as_parquet_holds(rows: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    def cast(place: int, kind: str) -> str:
        if kind in WIDE:
            (fits,) = rows.aggregate(f"coalesce(bool_and(abs(#{place + 1}) < {2**63}), true)").fetchall()[0]
            return "::BIGINT" if fits else "::VARCHAR"
        return "::VARCHAR" * (kind == "INTERVAL")  # Parquet has no negative one.

    casts = [cast(place, str(kind)) for place, kind in enumerate(rows.types)]
    columns = (f"#{place + 1}{casts[place]} AS {identifier(name)}" for place, name in enumerate(rows.columns))
    return rows.project(", ".join(columns)) if any(casts) else rows
