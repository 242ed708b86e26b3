"""Output files: the user's rows as they were, with new columns beside them, written whole or not at all."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet

from hedgecast.inputs import InputError
from hedgecast.saving import replacing
from hedgecast.tables.names import distinct, identifier, literal, path_literal
from hedgecast.tables.table import Batch, Table, workspace

_TEXT = "FORMAT csv, HEADER false, DELIMITER"
FORMATS = {
    ".csv": f"{_TEXT} ','",
    ".txt": f"{_TEXT} ','",
    ".tsv": f"{_TEXT} '\t'",
    ".parquet": "FORMAT parquet",
    ".jsonl": "FORMAT json",
    ".ndjson": "FORMAT json",
}


def check_target(path: Path, inputs: Sequence[Path]) -> None:
    """Refuse, before any work, a path that cannot be written or that is one of the inputs."""
    if not path.resolve().parent.is_dir():
        raise InputError(f"cannot write {path}: its folder does not exist")
    if path.exists() and any(file.exists() and path.samefile(file) for file in inputs):
        raise InputError(f"{path} is an input, and would be destroyed: choose another name for the output")


def copy_options(path: Path) -> str:
    name = path.name.lower()
    options = FORMATS.get(Path(name.removesuffix(".gz")).suffix)
    if options is None or name.endswith(".parquet.gz"):
        raise InputError(f"cannot write {path}: end its name in .csv, .tsv, .jsonl (or those and .gz) or .parquet")
    return options + (", COMPRESSION gzip" if name.endswith(".gz") else "")


def _as_text(sql: str) -> str:
    """Text that a spreadsheet would run as a formula gets the apostrophe that marks it as text."""
    runs = f"regexp_matches({sql}, '^[-=+@\\t\\r]') AND try_cast({sql} AS DOUBLE) IS NULL"
    return f"CASE WHEN {runs} THEN '''' || {sql} ELSE {sql} END"


def write_rows(
    database: duckdb.DuckDBPyConnection, path: Path, columns: list[tuple[str, str, bool]], source: str
) -> None:
    """Write `SELECT columns FROM source`. A column is its heading, its SQL, and whether to keep it from
    becoming a formula: cells that came from a CSV file are passed on untouched, since they are what they were.
    """
    options = copy_options(path)
    if options.startswith(_TEXT):
        # The header goes out as a row, which keeps headings that are empty or repeated.
        head = [f"nullif({literal(heading)}, '')" for heading, _, _ in columns]
        body = [f"{sql}::VARCHAR" for _, sql, _ in columns]
        head, body = (
            [_as_text(cell) if guard else cell for cell, (_, _, guard) in zip(row, columns, strict=True)]
            for row in (head, body)
        )
        query = f"SELECT {', '.join(head)} UNION ALL (SELECT {', '.join(body)} FROM {source})"
    else:
        names = distinct([heading for heading, _, _ in columns])
        named = (f"{sql} AS {identifier(name)}" for (_, sql, _), name in zip(columns, names, strict=True))
        query = f"SELECT {', '.join(named)} FROM {source}"
    with replacing(path) as draft:
        database.execute(f"COPY ({query}) TO {literal(draft)} ({options})")


def write_tables(path: Path, pages: Iterable[list[tuple[str, Any]]], if_empty: str) -> int:
    """Write pages of named columns as one file, and return the number of rows."""
    copy_options(path)
    with workspace() as (database, scratch):
        file, rows, writer = scratch / "pages.parquet", 0, None
        for page in pages:
            table = pa.table([values for _, values in page], [str(i) for i in range(len(page))])
            writer = writer or pa.parquet.ParquetWriter(file, table.schema)
            writer.write_table(table)
            rows += len(table)
        if writer is None:
            raise InputError(if_empty)
        writer.close()
        columns = [(heading, f'"{i}"', True) for i, (heading, _) in enumerate(page)]
        try:
            write_rows(database, path, columns, f"read_parquet({path_literal(file)}, hive_partitioning = false)")
        except duckdb.Error as error:
            raise InputError(f"cannot write {path}: {str(error).splitlines()[0]}") from None
    return rows


class Output:
    """Collects new columns batch by batch, in any order of rows. A dropped row keeps its place, left empty."""

    def __init__(self, table: Table, names: Sequence[str]) -> None:
        self.names, self.file = names, table.scratch / "new.parquet"
        self._headings = ["place", *map(str, range(len(names)))]
        self._writer: Any = None
        self._dropped: list[Any] = []

    def add(self, batch: Batch, columns: Sequence[Any] = ()) -> None:
        if not self.names:  # No output was asked for.
            return
        self._dropped.append(batch.dropped)
        if len(batch):
            new = pa.table([batch.rows, *map(pa.array, columns)], self._headings)
            self._writer = self._writer or pa.parquet.ParquetWriter(self.file, new.schema, use_dictionary=False)
            self._writer.write_table(new)
        if self._writer and len(dropped := np.concatenate(self._dropped)):
            blanks = [pa.nulls(len(dropped), column.type) for column in list(self._writer.schema)[1:]]
            self._writer.write_table(pa.table([dropped, *blanks], self._headings))
            self._dropped = []

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        else:  # There were no rows.
            pa.parquet.write_table(pa.table(dict.fromkeys(self._headings, pa.array([], pa.float64()))), self.file)


@contextmanager
def extending(
    table: Table, path: Path | None, names: Sequence[str], *, also_read: Sequence[Path] = (), sort: bool = False
) -> Iterator[Output]:
    """Write the table with the new columns `names` to `path`, if given. With `sort`, the first orders the rows."""
    if path is None:
        yield Output(table, ())
        return
    copy_options(path)
    check_target(path, [*table.files, *also_read])
    taken = {heading.strip().lower() for heading in table.header}
    for name in names:
        if name.lower() in taken:
            raise InputError(f"{table.name} has a column {name!r} already: rename it, or pass --prefix for ours")
    output = Output(table, names)
    try:
        yield output
    finally:
        output.close()
    typed = any(part.separator is None for part in table.parts)
    columns = [
        (heading, f"old.{identifier(name)}", typed) for heading, name in zip(table.header, table.types, strict=True)
    ]
    columns += [(name, f'new."{i}"', True) for i, name in enumerate(names)]
    new = f"(FROM read_parquet({path_literal(output.file)}, hive_partitioning = false) ORDER BY place)"
    source = f"{table.source} AS old POSITIONAL JOIN {new} AS new" + (' ORDER BY new."0"' if sort else "")
    write_rows(table.database, path, columns, source)
