"""Turn each input file into Parquet in a scratch folder, with every cell of a text file kept as text.

All later passes (dates, sorting, writing out) then read one fast format, and standard input can be read twice.
"""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from hedgecast.inputs import InputError
from hedgecast.inputs.errors import import_extra
from hedgecast.tables.names import distinct, find_column, literal, loosely, path_literal

LINE = "__hedgecast_row__"  # A staged row's number, as a spreadsheet would show it.
SEPARATORS = ",;\t|"
HEAD_ROWS, HEAD_CHARACTERS = 100, 4 << 20


@dataclass(frozen=True)
class Staged:
    """`header` is as the user spelled it. `separator` is None unless the file was delimited text."""

    name: str
    parquet: Path
    header: list[str] | None = None
    separator: str | None = None


def stage(
    file: Path,
    name: str,
    target: Path,
    wanted: Sequence[str],
    encoding: str,
    sheet: str | None,
    database: duckdb.DuckDBPyConnection,
) -> Staged:
    """The format is told by the file's first bytes, since standard input has no name."""
    with file.open("rb") as stream:
        start = stream.read(8)
    if start.startswith(b"PAR1"):
        return Staged(name, file)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return Staged(name, target, _stage_workbook(file, name, target, wanted, sheet))
    compression = "gzip" if start.startswith(b"\x1f\x8b") else None
    try:
        with io.TextIOWrapper(pa.input_stream(str(file), compression), encoding, newline="") as text:
            head = text.read(HEAD_CHARACTERS).lstrip("\ufeff")
        if head.lstrip().removeprefix("[").lstrip().startswith("{"):
            _stage_json(file, target, compression, database)
            return Staged(name, target)
        separator, line, header, width = _find_header(head, name, wanted)
        stream = pa.input_stream(str(file), compression)
        _write(_text_batches(stream, name, encoding, separator, line, width), target, header, line, name)
    except (UnicodeError, LookupError, pa.ArrowInvalid) as error:
        if isinstance(error, pa.ArrowInvalid) and "UTF8" not in str(error):
            raise InputError(f"{name} cannot be read as a table: {error}") from None
        raise InputError(
            f"{name} is not {encoding} text: save it as UTF-8, or pass --encoding (such as cp1252 or utf-16)"
        ) from None
    except OSError as error:
        if error.errno:
            raise
        raise InputError(f"{name} is damaged or cut short: {error}") from None
    return Staged(name, target, header, separator)


def _matches(row: Sequence[str], wanted: Sequence[str]) -> tuple[int, int]:
    cells = {loosely(cell) for cell in row}
    found = sum(loosely(name) in cells for name in wanted)
    return found, 0 if found == len(wanted) else sum(bool(cell.strip()) for cell in row)


def _find_header(head: str, name: str, wanted: Sequence[str]) -> tuple[str, int, list[str], int]:
    """The header is the first line, under any separator, that names the columns asked for.

    Looking for it, and not guessing it from the rows' shape, means that no data row is ever taken for a title.
    """
    if not head.strip():
        raise InputError(f"{name} is empty")
    if "\0" in head[:4]:
        raise UnicodeError
    lines = list(itertools.islice(io.StringIO(head, newline=""), 2 * HEAD_ROWS))
    candidates = [
        (separator, i, _split([line], separator))
        for i, line in enumerate(lines[:HEAD_ROWS])
        for separator in SEPARATORS
    ]
    separator, line, header = max(candidates, key=lambda c: (_matches(c[2], wanted), -c[1], len(c[2])))
    for column in wanted:
        find_column(column, header, name)
    # Some programs end each row, but not the header, with a separator.
    first = _split(itertools.dropwhile(lambda text: not text.strip(), lines[line + 1 :]), separator)
    spare = len(first) == len(header) + 1 and not first[-1].strip()
    return separator, line + 1, header, len(header) + spare


def _split(lines: Iterable[str], separator: str) -> list[str]:
    try:
        return next(csv.reader(lines, delimiter=separator), [])
    except csv.Error:
        return []


def _text_batches(stream: Any, name: str, encoding: str, separator: str, skip: int, width: int) -> Iterator[list[Any]]:
    ragged = []

    def on_ragged(row: Any) -> str:
        if not row.text.strip(f" \t\x1a{separator}"):
            return "skip"
        ragged.append(row)
        return "error"

    names = [str(i) for i in range(width)]
    try:
        for batch in pa.csv.open_csv(
            stream,
            pa.csv.ReadOptions(
                column_names=names, skip_rows=skip, encoding=encoding, block_size=4 << 20, use_threads=False
            ),
            pa.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=on_ragged
            ),
            pa.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        ):
            yield batch.columns
    except pa.ArrowInvalid as error:
        if ragged:
            raise InputError(
                f"{name}, row {ragged[0].number} has {ragged[0].actual_columns} cells where the header has {width} "
                f"({ragged[0].text!r:.80}): mend or remove it, and quote any cell that holds {separator!r}"
            ) from None
        if not any(words in str(error) for words in ("Empty CSV", "Could not skip")):
            raise


def _write(batches: Iterable[list[Any]], target: Path, header: list[str], line: int, name: str) -> None:
    """Write batches of text columns, without the blank rows, and with each row's number."""
    schema = pa.schema([*((column, pa.string()) for column in distinct(header)), (LINE, pa.int64())])
    with pa.parquet.ParquetWriter(target, schema, use_dictionary=False, write_statistics=False) as writer:
        for columns in batches:
            filled = [pc.fill_null(pc.not_equal(pc.utf8_trim_whitespace(c), ""), False) for c in columns]
            numbers = pa.array(np.arange(len(columns[0])) + line + 1)
            for spare in filled[len(header) :]:
                if pc.any(spare).as_py():
                    raise InputError(f"{name}, row {numbers.filter(spare)[0]} has more cells than the header")
            line += len(numbers)
            batch = pa.record_batch([*columns[: len(header)], numbers], schema)
            writer.write_batch(batch.filter(reduce(pc.or_, filled)))


def _stage_json(file: Path, target: Path, compression: str | None, database: duckdb.DuckDBPyConnection) -> None:
    source = f"{path_literal(file)}, compression = '{compression or 'none'}', hive_partitioning = false"
    found = database.execute(f"DESCRIBE FROM read_json({source}, sample_size = -1, map_inference_threshold = -1)")
    # DuckDB would guess at dates, and so at the order of day and month. They stay text.
    types = ", ".join(
        f"{literal(key)}: {literal('VARCHAR' if kind.startswith(('DATE', 'TIME', 'UUID', 'JSON', 'HUGE')) else kind)}"
        for key, kind, *_ in found.fetchall()
    )
    database.execute(f"COPY (FROM read_json({source}, columns = {{{types}}})) TO {literal(target)} (FORMAT parquet)")


def _stage_workbook(file: Path, name: str, target: Path, wanted: Sequence[str], sheet: str | None) -> list[str]:
    calamine = import_extra("python_calamine", "excel")
    try:
        with file.open("rb") as stream:
            book = calamine.CalamineWorkbook.from_filelike(stream)
        titles = [title for title in book.sheet_names if sheet is None or loosely(title) == loosely(sheet)]
        sheets = {title: book.get_sheet_by_name(title).to_python(skip_empty_area=False) for title in titles}
    except calamine.CalamineError as error:
        raise InputError(f"{name} is not a readable workbook ({error}): unpack it, or save it as xlsx") from None
    heads = [
        (title, line, [_cell_text(cell) or "" for cell in row])
        for title, rows in sheets.items()
        for line, row in enumerate(rows[:HEAD_ROWS], 1)
    ]
    if not heads:
        raise InputError(f"{name} has no rows in {sheet or 'any sheet'!r}. Its sheets are: {book.sheet_names}")
    title, line, header = max(heads, key=lambda head: _matches(head[2], wanted))
    for column in wanted:
        find_column(column, header, name)
    fitting = list(dict.fromkeys(title for title, _, row in heads if _matches(row, wanted)[0] == len(wanted)))
    if len(fitting) > 1:
        raise InputError(f"{name} has these columns in the sheets {fitting}: choose one with --sheet")
    columns = [pa.array(map(_cell_text, cells), pa.string()) for cells in zip(*sheets[title][line:], strict=True)]
    _write([columns] if columns else [], target, header, line, name)
    return header


def _cell_text(cell: Any) -> str | None:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    return str(cell) or None
