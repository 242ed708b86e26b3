"""Turn each input file into a `StagedFile`, whatever its format."""

import json
import re
import shutil
import warnings
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.parquet

from hedgecast.inputs import InputError
from hedgecast.inputs.errors import import_extra
from hedgecast.tables.names import literal, loosely, path_literal
from hedgecast.tables.part import HEAD_ROWS, Request, StagedFile, rows_per_group, write_text_rows
from hedgecast.tables.sources import ZIP, Source, first_bytes, is_tar, unpacked
from hedgecast.tables.text import BLOCK_BYTES, stage_text

STRIP_COLUMNS = 50
LONG_INTEGER = r"(^|[\[:,])-?\d{16,}($|[\]},])"
LONGEST_STRUCTURE = 10_000  # Nested JSON that takes more characters to describe is carried as text.


def stage(source: Source, target: Path, request: Request, database: duckdb.DuckDBPyConnection) -> StagedFile | None:
    """Stage one file at `target`, unless it is Parquet already. A file with nothing in it gives None."""
    file = unpacked(source, target.with_suffix(".unpacked"))
    start = first_bytes(file)
    in_folders = set(map(loosely, source.folder))
    own = replace(request, wanted=[name for name in request.wanted if loosely(name) not in in_folders])
    if len(own.wanted) < len(request.wanted):  # The file's own column of that name comes before the folder's.
        own = replace(own, carry=True)
    try:
        if start.startswith((b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")):
            parquet = file if start.startswith(b"PAR1") else _arrow_as_parquet(file, target, start)
            if request.carry:
                parquet = _in_small_groups(parquet, target.with_suffix(".regrouped"))
            return StagedFile(source, parquet, pa.parquet.read_schema(parquet).names, "typed")
        if is_tar(file):
            raise InputError(f"{source.name} is a tar archive: unpack it, and name the files to read, or their folder")
        if start.startswith((ZIP, b"\xd0\xcf\x11\xe0")):
            return _stage_workbook(source, file, target, own)
        with file.open(encoding=request.encoding, newline="") as text:
            head = text.read(BLOCK_BYTES).lstrip("\ufeff")
        if "\0" in head[:4]:
            raise UnicodeError
        if head.strip() in ("", "[]"):
            return None
        if re.match(r"\s*\[?\s*\{", head):
            return _stage_json(source, _in_utf_8(file, target, request.encoding), target, own, database)
        return stage_text(source, file, head, target, own)
    except (UnicodeError, LookupError, pa.ArrowException) as error:
        if isinstance(error, pa.ArrowException) and "UTF8" not in str(error):
            raise InputError(f"{source.name} cannot be read as a table: {error}") from None
        raise InputError(
            f"{source.name} is not {request.encoding} text: "
            "save it as UTF-8, or pass --encoding (such as cp1252 or utf-16)"
        ) from None


def without_rows(source: Source, target: Path, request: Request) -> StagedFile:
    """A part that has the wanted columns, and no rows."""
    header = list(dict.fromkeys(request.wanted))
    write_text_rows([], target, header, list(range(len(header))), 0, source.name)
    return StagedFile(source, target, header, "text")


def _arrow_as_parquet(file: Path, target: Path, start: bytes) -> Path:
    with pa.OSFile(str(file)) as stream:
        is_feather = start.startswith(b"ARROW1")
        reader = pa.ipc.open_file(stream) if is_feather else pa.ipc.open_stream(stream)
        schema = pa.schema([field.with_type(_without_views(field.type)) for field in reader.schema])
        with pa.parquet.ParquetWriter(target, schema) as writer:
            for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_feather else reader:
                writer.write_table(pa.table(batch).cast(schema))
    return target


def _without_views(kind: Any) -> Any:
    """Polars keeps its text as views, which Parquet's writer does not take in a categorical column."""
    if pa.types.is_dictionary(kind) and pa.types.is_string_view(kind.value_type):
        return pa.dictionary(kind.index_type, pa.large_string(), kind.ordered)
    return kind


def _in_small_groups(file: Path, target: Path) -> Path:
    """A reader holds megabytes of each column at once, so a wide file is cut into strips and joined again."""
    whole = pa.parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 16)
    schema = whole.schema_arrow
    step = rows_per_group(len(schema))
    tallest = max((whole.metadata.row_group(group).num_rows for group in range(whole.num_row_groups)), default=0)
    if len(schema) <= STRIP_COLUMNS or tallest <= 2 * step or len(set(schema.names)) < len(schema):
        return file
    strips = []
    for first in range(0, len(schema), STRIP_COLUMNS):
        names = schema.names[first : first + STRIP_COLUMNS]
        strips.append(str(target.with_suffix(f".{first}")))
        with pa.ipc.new_stream(strips[-1], pa.schema(map(schema.field, names))) as writer:
            for group in range(whole.num_row_groups):
                for batch in whole.iter_batches(step, [group], names):
                    writer.write_batch(batch.select(names).replace_schema_metadata())
    categorical = [field.name for field in schema if pa.types.is_dictionary(field.type)]
    with pa.parquet.ParquetWriter(target, schema, use_dictionary=categorical, write_statistics=False) as writer:
        for batches in zip(*(pa.ipc.open_stream(pa.OSFile(strip)) for strip in strips), strict=True):
            writer.write_batch(pa.record_batch([column for batch in batches for column in batch.columns], schema))
    return target


def _in_utf_8(file: Path, target: Path, encoding: str) -> Path:
    if encoding == "utf-8":
        return file
    with file.open(encoding=encoding) as text, target.with_suffix(".utf8").open("w", encoding="utf-8") as copy:
        shutil.copyfileobj(text, copy)
    return Path(copy.name)


def _stage_json(source: Source, file: Path, target: Path, request: Request, database: Any) -> StagedFile:
    rows = f"read_json_objects({path_literal(file)}, compression = 'none', hive_partitioning = false, format = 'auto')"
    layouts = f"SELECT DISTINCT json_keys(json) AS keys FROM {rows}"
    placed = f"SELECT unnest(keys) AS key, generate_subscripts(keys, 1) AS place FROM ({layouts})"
    keys = [key for (key,) in database.sql(f"SELECT key FROM ({placed}) GROUP BY 1 ORDER BY max(place), 1").fetchall()]
    header = [keys[place] for place in request.places_in(keys, source.name)]
    pointers = [literal("/" + key.replace("~", "~0").replace("/", "~1")) for key in header]
    extracted = f"(SELECT json_extract(json, [{', '.join(pointers)}]) AS cells, json FROM {rows})"
    cells = [f"cells[{place}]" for place in range(1, len(header) + 1)]

    # A column's type comes from JSON's own types, so no text is taken for a date.
    questions = (f"(json_group_structure({cell}), bool_or(regexp_matches({cell}, '{LONG_INTEGER}')))" for cell in cells)
    answers = database.execute(f"SELECT {', '.join(questions)} FROM {extracted}").fetchone()
    columns = [_json_column(cell, *answer) for cell, answer in zip(cells, answers, strict=True)]
    columns.append("json::TEXT" if request.carry else "''")
    listed = ", ".join(f"{sql} AS c{place}" for place, sql in enumerate(columns))
    options = "FORMAT parquet, ROW_GROUP_SIZE 20000"
    database.execute(f"COPY (SELECT {listed} FROM {extracted}) TO {literal(target)} ({options})")
    return StagedFile(source, target, header, "json")


def _json_column(cell: str, structure: str | None, has_long_integer: bool) -> str:
    """SQL for a column of JSON values: in a type of their own if one holds them all exactly, and otherwise as text."""
    if structure is None or len(structure) > LONGEST_STRUCTURE or not _is_typed(json.loads(structure)):
        return f"{cell} ->> '$'"
    is_rounded = has_long_integer and re.search("DOUBLE|HUGEINT", structure)
    return f"{cell} ->> '$'" if is_rounded else f"json_transform({cell}, {literal(structure)})"


def _is_typed(structure: Any) -> bool:
    """Whether JSON values of this structure fit one column type of Parquet."""
    if isinstance(structure, dict):
        return len({key.lower() for key in structure if key}) == len(structure) > 0 and all(
            map(_is_typed, structure.values())
        )
    return _is_typed(structure[0]) if isinstance(structure, list) else structure not in ("JSON", "NULL")


def _stage_workbook(source: Source, file: Path, target: Path, request: Request) -> StagedFile:
    calamine = import_extra("python_calamine", "excel")
    name = source.name
    try:
        with file.open("rb") as stream:
            book = calamine.CalamineWorkbook.from_filelike(stream)
        titles = [title for title in book.sheet_names if loosely(title) == loosely(request.sheet or title)]
        sheets = {title: book.get_sheet_by_name(title).to_python(skip_empty_area=False) for title in titles}
    except calamine.CalamineError as error:
        raise InputError(f"{name} is not a readable workbook ({error}): save it as xlsx") from None
    heads = [
        (title, line, [_cell_text(cell) or "" for cell in row])
        for title, rows in sheets.items()
        for line, row in enumerate(rows[:HEAD_ROWS], 1)
    ]
    if not heads:
        raise InputError(f"{name} has no rows in {request.sheet or 'any sheet'!r}. Its sheets are: {book.sheet_names}")
    title, line, header = max(heads, key=lambda head: request.fit_of(head[2]))
    places = request.places_in(header, name)
    fitting = list(dict.fromkeys(title for title, _, row in heads if request.fit_of(row)[0] == len(request.wanted)))
    if len(fitting) > 1:
        raise InputError(f"{name} has these columns in the sheets {fitting}: choose one with --sheet")
    _mark_errors(file, title, sheets[title])
    columns = [pa.array(map(_cell_text, cells), pa.string()) for cells in zip(*sheets[title][line:], strict=True)]
    write_text_rows([columns] if columns else [], target, header, places, line, name)
    return StagedFile(source, target, [header[place] for place in places], "workbook")


def _mark_errors(file: Path, title: str, rows: list[list[Any]]) -> None:
    """Calamine gives a cell such as #DIV/0! as empty. Openpyxl, which is far slower, can tell where those are."""
    if not zipfile.is_zipfile(file):
        return
    with zipfile.ZipFile(file) as archive:
        sheets = (archive.read(member) for member in archive.namelist() if re.match(r"xl/worksheets/.*xml$", member))
        if not any(b't="e"' in sheet for sheet in sheets):
            return
    with file.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        sheet = import_extra("openpyxl", "excel").load_workbook(stream, read_only=True, data_only=True)[title]
        sheet.reset_dimensions()
        for cell in (cell for row in sheet.iter_rows() for cell in row if cell.data_type == "e"):
            if cell.row <= len(rows) and cell.column <= len(rows[0]):
                rows[cell.row - 1][cell.column - 1] = "#N/A!" if cell.value == "#N/A" else cell.value


def _cell_text(cell: Any) -> str | None:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    return str(cell) or None
