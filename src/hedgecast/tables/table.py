"""One or many files as a single table, read in batches of checked columns."""

import copy
import glob
import math
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow.compute as pc

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Bools, Ints
from hedgecast.inputs.clusters import joined
from hedgecast.inputs.labels import Coded
from hedgecast.tables.cells import DateOrder, Decimal
from hedgecast.tables.names import distinct, find_column, identifier, path_literal
from hedgecast.tables.staging import LINE, Staged, stage

BATCH_CELLS = 1 << 20
DATABASE_MEGABYTES_A_CORE = 200


@dataclass(frozen=True)
class Dialect:
    """How to read what the file itself cannot say."""

    drop_bad: bool = False
    date_order: DateOrder | None = None
    decimal: Decimal | None = None
    encoding: str = "utf-8"
    sheet: str | None = None


@dataclass(frozen=True)
class Field:
    """A column to read: `sql` selects it, and `convert` gives its values and marks the bad ones."""

    column: str
    sql: str
    convert: Callable[[Any], tuple[Any, Bools | None]]
    rule: str = ""


@dataclass
class Batch:
    """`rows` are places in the table, from 0. `dropped` are those of the bad rows that were left out."""

    rows: Ints
    values: dict[str, Any]
    dropped: Ints = field(default_factory=lambda: np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> Any:
        return self.values.get(name)

    def take(self, rows: Bools) -> "Batch":
        def part(column: Any) -> Any:
            return {name: part(v) for name, v in column.items()} if isinstance(column, dict) else column[rows]

        return Batch(self.rows[rows], part(self.values))

    @classmethod
    def joined(cls, batches: list["Batch"]) -> "Batch":
        """Several batches as one."""

        def whole(parts: list[Any]) -> Any:
            if isinstance(parts[0], dict):
                return {name: whole([part[name] for part in parts]) for name in parts[0]}
            return joined(parts)

        return cls(**whole([vars(batch) for batch in batches]))


class Table:
    def __init__(self, files: list[Path], parts: list[Staged], dialect: Dialect, database: Any, scratch: Path) -> None:
        self.files, self.dialect, self.database, self.scratch = files, dialect, database, scratch
        self.name = parts[0].name if len(parts) == 1 else f"{parts[0].name} (and {len(parts) - 1} more)"
        self.parts = parts
        folders = len(parts) > 1 and all(part.parquet in files for part in parts)
        self.source = _scan([part.parquet for part in parts], hive=folders)
        self.types = {row[0]: row[1] for row in database.execute(f"DESCRIBE FROM {self.source}").fetchall()}
        self.types.pop(LINE, None)
        spelled = {
            name: text
            for part in reversed(parts)
            for name, text in zip(distinct(part.header or []), part.header or [], strict=True)
        }
        self.header = [spelled.get(name, name) for name in self.types]
        self.n_rows: int = self.ask("count(*)")[0]
        self.n_dropped = 0
        self.first_dropped = ""

    def again(self) -> "Table":
        """The same rows for a second pass, which counts its own bad rows."""
        twin = copy.copy(self)
        twin.n_dropped, twin.first_dropped = 0, ""
        return twin

    def find(self, column: str) -> tuple[str, str]:
        """The quoted name and the SQL type of the column that the user means."""
        name = list(self.types)[find_column(column, self.header, self.name)]
        return identifier(name), self.types[name]

    def ask(self, aggregates: str) -> tuple[Any, ...]:
        return tuple(self.database.execute(f"SELECT {aggregates} FROM {self.source}").fetchone())

    def batches(self, fields: dict[str, Field], order: Sequence[str] = ()) -> Iterator[Batch]:
        """The rows in the file's order, or sorted by the fields named in `order`."""
        select = ", ".join(f"{f.sql} AS {identifier(name)}" for name, f in fields.items()) or "true"
        query = f"SELECT {select} FROM {self.source}"
        if order:
            keys = ", ".join(map(identifier, order))
            query = f"FROM (SELECT *, row_number() OVER () - 1 AS place FROM ({query})) ORDER BY {keys}, place"
        seen = 0
        # A cursor of its own, so that looking up a bad cell does not end the stream.
        for chunk in self.database.cursor().sql(query).to_arrow_reader(max(BATCH_CELLS // max(len(fields), 1), 2048)):
            rows = chunk["place"].to_numpy() if order else np.arange(seen, seen + len(chunk))
            seen += len(chunk)
            converted = {name: f.convert(chunk[name]) for name, f in fields.items()}
            batch = Batch(rows, {name: values for name, (values, _) in converted.items()})
            faults = [
                (bad, fields[name].column, fields[name].rule) for name, (_, bad) in converted.items() if bad is not None
            ]
            self.reject(batch, faults)
            yield batch

    def reject(self, batch: Batch, faults: list[tuple[Bools, str, str]]) -> None:
        """Stop at the first marked row, naming its column and rule; with `drop_bad`, take all such rows out."""
        faults = [fault for fault in faults if fault[0].any()]
        if not faults:
            return
        if not self.first_dropped:
            row, column, rule = min((int(batch.rows[bad].min()), column, rule) for bad, column, rule in faults)
            self.first_dropped = f"{self.describe(row, column)}, but {rule}"
        if not self.dialect.drop_bad:
            raise InputError(f"{self.first_dropped}. Mend it, or leave such rows out with --drop-bad")
        bad = np.logical_or.reduce([fault[0] for fault in faults])
        self.n_dropped += int(bad.sum())
        batch.dropped = np.concatenate((batch.dropped, batch.rows[bad]))
        kept = batch.take(~bad)
        batch.rows, batch.values = kept.rows, kept.values

    def describe(self, row: int, column: str) -> str:
        cell = f"{self.find(column)[0]}::VARCHAR"
        line = identifier(LINE) if any(part.header for part in self.parts) else "NULL"
        text, number = self.database.execute(
            f"SELECT {cell}, {line} FROM {self.source} LIMIT 1 OFFSET {row}"
        ).fetchone()
        for part in self.parts:
            (count,) = self.database.execute(f"SELECT count(*) FROM {_scan([part.parquet])}").fetchone()
            if row < count:
                break
            row -= count
        return f"{part.name}, row {number or row + 1}, column {column!r} is " + (f"{text!r:.80}" if text else "empty")


def coded(column: Any) -> Coded:
    encoded = pc.dictionary_encode(column, null_encoding="encode")
    return Coded(encoded.dictionary.to_pylist(), encoded.indices.to_numpy().astype(np.int64))


def bounded(low: float, high: float, optional: bool = False) -> Callable[[Any], tuple[Any, Bools | None]]:
    """Convert to floats, and mark what is out of range, unreadable or, unless `optional`, empty."""

    def convert(column: Any) -> tuple[Any, Bools | None]:
        values = column.to_numpy(zero_copy_only=False)
        least, most = values.min(), values.max()
        if low <= least and most <= high and math.isfinite(least) and math.isfinite(most):
            return values, None
        good = np.isfinite(values) & (values >= low) & (values <= high)
        return values, ~(good | np.isnan(values)) if optional else ~good

    return convert


def _scan(files: list[Path], hive: bool = False) -> str:
    options = "union_by_name = true" + ("" if hive else ", hive_partitioning = false")
    return f"read_parquet([{', '.join(map(path_literal, files))}], {options})"


@contextmanager
def workspace() -> Iterator[tuple[duckdb.DuckDBPyConnection, Path]]:
    """A database that stays off the network and spills to a scratch folder, both gone afterwards."""
    with tempfile.TemporaryDirectory(prefix="hedgecast-") as scratch:
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": scratch,
            "memory_limit": f"{DATABASE_MEGABYTES_A_CORE * max(os.cpu_count() or 2, 2)}MB",
        }
        with duckdb.connect(config=config) as database:
            database.execute("SET enable_progress_bar = false; SET GLOBAL TimeZone = 'UTC'")
            yield database, Path(scratch)


@contextmanager
def open_table(pattern: str, wanted: Sequence[str], dialect: Dialect) -> Iterator[Table]:
    """Open a file, a glob or `-` (standard input) whose header names all of `wanted`."""
    with workspace() as (database, scratch):
        try:
            files = _files(pattern, scratch)
            parts = [
                stage(file, name, scratch / f"{i}.parquet", wanted, dialect.encoding, dialect.sheet, database)
                for i, (name, file) in enumerate(files.items())
            ]
            yield Table(list(files.values()), parts, dialect, database, scratch)
        except duckdb.Error as error:
            raise InputError(f"while working on {pattern}: {str(error).splitlines()[0]}") from None


def _files(pattern: str, scratch: Path) -> dict[str, Path]:
    path = Path(pattern)
    if pattern == "-" or path.is_fifo() or path.is_char_device():
        with (scratch / "piped").open("wb") as copy, sys.stdin.buffer if pattern == "-" else path.open("rb") as pipe:
            shutil.copyfileobj(pipe, copy)
        return {"standard input" if pattern == "-" else pattern: scratch / "piped"}
    if path.is_dir():
        raise InputError(f"{pattern} is a folder: name its files with a quoted pattern, such as '{path / '*.parquet'}'")
    names = [pattern] if path.exists() else sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
    files = {name: Path(name) for name in names if Path(name).is_file()}
    if not files:
        raise InputError(f"there is no file {pattern}")
    return files
