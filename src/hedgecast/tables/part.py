"""One input file as Parquet, which every later pass reads."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from hedgecast.inputs import InputError
from hedgecast.tables.names import find_column, loosely
from hedgecast.tables.sources import Source

HEAD_ROWS = 100  # The header is among this many rows.
GROUP_CELLS = 2_000_000  # In one row group of Parquet, which is held in memory whole.


@dataclass(frozen=True)
class Request:
    """What to take from a file: the columns `wanted` and, if they are to be written out again, all the others.

    Any that are `welcome` are kept if it has them.
    """

    wanted: Sequence[str]
    carry: bool
    encoding: str
    sheet: str | None
    welcome: Sequence[str] = ()

    def places_in(self, header: Sequence[str], name: str) -> list[int]:
        """The places of the columns to keep. It is an error if a wanted one is missing."""
        wanted = {find_column(column, header, name) for column in self.wanted}
        welcome = set(map(loosely, self.welcome))
        wanted |= {place for place, column in enumerate(header) if loosely(column) in welcome}
        return list(range(len(header))) if self.carry or not wanted else sorted(wanted)

    def fit_of(self, row: Sequence[str]) -> tuple[int, int]:
        """How well a row would do as the header: the wanted names in it and, failing some, its filled cells."""
        cells = set(map(loosely, row))
        found = sum(loosely(name) in cells for name in self.wanted)
        return found, 0 if found == len(self.wanted) > 0 else sum(bool(cell.strip()) for cell in row)


@dataclass(frozen=True)
class StagedFile:
    """A file's rows in `parquet`, whose first columns are those of `header`, as the user spelled them.

    One more column follows for some kinds of file. For text and a workbook it is the row's number, as a spreadsheet
    would show it, and for JSON the row's own text.
    """

    source: Source
    parquet: Path
    header: list[str]
    kind: Literal["text", "workbook", "json", "typed"]
    separator: str | None = None

    @cached_property
    def schema(self) -> Any:
        """The Arrow types, which say more than Parquet's own: a duration's unit, and a time zone."""
        return pa.parquet.read_schema(self.parquet)

    @cached_property
    def n_rows(self) -> int:
        return int(pa.parquet.read_metadata(self.parquet).num_rows)


def rows_per_group(columns: int) -> int:
    """How many rows of this width to hold in memory at once."""
    return int(np.clip(GROUP_CELLS // columns, 256, 250_000))


def write_text_rows(
    batches: Iterable[list[Any]], target: Path, header: list[str], places: list[int], line: int, name: str
) -> None:
    """Write the columns at `places` of batches of text, without blank rows. The header was at row number `line`."""
    schema = pa.schema([*((str(place), pa.string()) for place in places), ("line", pa.int64())])
    plain = {"use_dictionary": False, "write_statistics": False, "compression": "none"}
    with pa.parquet.ParquetWriter(target, schema, **plain) as writer:
        for columns in batches:
            numbers = pa.array(np.arange(len(columns[0])) + line + 1)
            line += len(numbers)
            for spare in map(_filled, columns[len(header) :]):
                if pc.any(spare).as_py():
                    raise InputError(f"{name}, row {numbers.filter(spare)[0]} has more cells than the header")
            batch = pa.record_batch([*(columns[place] for place in places), numbers], schema)
            if not pc.all(_filled(columns[places[0]])).as_py():
                batch = batch.filter(reduce(pc.or_, map(_filled, columns)))
            writer.write_batch(batch)


def _filled(column: Any) -> Any:
    return pc.fill_null(pc.and_not(pc.not_equal(column, ""), pc.utf8_is_space(column)), False)
