"""A user's own query in place of a file. DuckDB runs it, and its rows are then read as a Parquet file's would be."""

import glob
import re
from dataclasses import dataclass
from pathlib import Path

import duckdb

from hedgecast.inputs import InputError
from hedgecast.tables.names import identifier
from hedgecast.tables.sources import Source

NAME = "the query"
READING = (duckdb.StatementType.SELECT, duckdb.StatementType.MULTI)  # A PIVOT is several statements in one.
EXAMPLE = "\"SELECT * FROM 'log.csv' WHERE kind = 'forecast'\""
AS_TEXT = ("HUGEINT", "UHUGEINT", "INTERVAL")  # Parquet would round these, and has no negative interval.
MOST_SAID = 600  # Characters of DuckDB's message.


@dataclass(frozen=True)
class Query:
    """The `text` of one."""

    text: str

    def __str__(self) -> str:
        return NAME

    def run(self, database: duckdb.DuckDBPyConnection, target: Path) -> Source:
        """Write its rows to `target`. Any other statement is refused, since one could fetch an extension."""
        try:
            statements = database.extract_statements(self.text)
            is_one_select = len(statements) == 1 and statements[0].type in READING
            rows = database.sql(self.text) if is_one_select else None
            if rows is None:
                raise InputError(f"--query takes one SELECT, such as {EXAMPLE}")
            _as_parquet_holds(rows).write_parquet(str(target))
        except duckdb.Error as error:
            said = " ".join(str(error).partition("\nLINE ")[0].split())
            raise InputError(f"the query failed. {said[:MOST_SAID]}") from None
        return Source(NAME, target)

    @property
    def files(self) -> list[Path]:
        """Those that it may read, so that no output replaces one."""
        quoted = re.findall(r"'([^']*)'|\"([^\"]*)\"|([^\s'\"(),;]+\.\w+)", self.text)
        names = {name for match in quoted for name in match if "." in name}
        return [Path(found) for name in names for found in glob.glob(name, recursive=True)]  # noqa: PTH207


def _as_parquet_holds(rows: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    casts = ["::VARCHAR" if str(kind) in AS_TEXT else "" for kind in rows.types]
    columns = (f"#{place + 1}{casts[place]} AS {identifier(name)}" for place, name in enumerate(rows.columns))
    return rows.project(", ".join(columns)) if any(casts) else rows
