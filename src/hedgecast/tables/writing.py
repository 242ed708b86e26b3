"""Output files: the user's rows as they were, with new columns beside them, written whole or not at all."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from hedgecast.inputs import InputError
from hedgecast.saving import replaceable, replacing
from hedgecast.tables.batches import Batch
from hedgecast.tables.names import distinct, literal, path_literal
from hedgecast.tables.part import StagedFile, rows_per_group
from hedgecast.tables.sources import Source
from hedgecast.tables.table import Dialect, Table, memory_limit, workspace

SEPARATORS = {".csv": ",", ".txt": ",", ".tsv": "\t"}
JSON_LINES = (".jsonl", ".ndjson")


def check_target(path: Path, inputs: Sequence[Path]) -> None:
    """Refuse, before any work, a path that cannot be written or that is one of the inputs."""
    if path.exists() and any(file.exists() and path.samefile(file) for file in inputs):
        raise InputError(f"{path} is an input, and would be destroyed: choose another name for the output")
    replaceable(path)


class Output:
    """Collects new columns batch by batch, in any order of rows. A dropped row keeps its place, left empty."""

    def __init__(self, table: Table, names: Sequence[str]) -> None:
        self.names = names
        self._file = table.scratch / "new.parquet"
        self._writer: Any = None
        self._dropped: list[Any] = []

    def add(self, batch: Batch, columns: Sequence[Any] = ()) -> None:
        """Add the new columns of a batch's rows."""
        if not self.names:  # No output was asked for.
            return
        self._dropped.append(batch.dropped)
        if len(batch):
            self._write([batch.rows, *map(pa.array, columns)])
        if self._writer:
            self._write_dropped(self._writer.schema.types[1:])

    def close(self) -> str:
        """Finish, and return SQL for the new columns in the table's order, as n0, n1 and so on."""
        if not self._writer:
            self._write_dropped([pa.float64()] * len(self.names))
        self._writer.close()
        rows = f"read_parquet({path_literal(self._file)}, hive_partitioning = false)"
        return f"(SELECT * EXCLUDE place FROM {rows} ORDER BY place)"

    def _write_dropped(self, types: list[Any]) -> None:
        dropped = np.concatenate([np.empty(0, np.int64), *self._dropped])
        if len(dropped) or not self._writer:
            self._write([dropped, *(pa.nulls(len(dropped), kind) for kind in types)])
        self._dropped = []

    def _write(self, columns: list[Any]) -> None:
        new = pa.table(columns, ["place", *(f"n{place}" for place in range(len(self.names)))])
        self._writer = self._writer or pa.parquet.ParquetWriter(
            self._file, new.schema, use_dictionary=False, compression="none"
        )
        self._writer.write_table(new)


@contextmanager
def extending(
    table: Table, path: Path | None, names: Sequence[str], *, also_read: Sequence[Path] = (), sort: bool = False
) -> Iterator[Output]:
    """Write the table with the new columns `names` to `path`, if given. With `sort`, the first orders the rows."""
    if path is None:
        yield Output(table, ())
        return
    _format_of(path)
    check_target(path, [*table.files, *also_read])
    table = table.as_given
    taken = {heading.strip().lower() for heading in table.header}
    for name in names:
        if name.lower() in taken:
            raise InputError(f"{table.name} has a column {name!r} already: rename it, or pass --prefix for ours")
    output = Output(table, names)
    try:
        yield output
    finally:
        new = output.close()
    _write(table, path, list(names), new, sort)


def write_tables(path: Path, pages: Iterable[list[tuple[str, Any]]], if_empty: str) -> int:
    """Write pages of named columns as one file, and return the number of rows."""
    _format_of(path)
    with workspace(f"writing {path}") as (database, scratch):
        file = scratch / "pages.parquet"
        writer = None
        with ExitStack() as stack:
            for page in pages:
                columns = pa.table([values for _, values in page], [str(place) for place in range(len(page))])
                writer = writer or stack.enter_context(pa.parquet.ParquetWriter(file, columns.schema))
                writer.write_table(columns)
        if writer is None:
            raise InputError(if_empty)
        part = StagedFile(Source(str(path), file), file, [heading for heading, _ in page], "typed")
        _write(Table([part], (), Dialect(), database, scratch), path, [], None, sort=False)
        return part.n_rows


def _format_of(path: Path) -> str:
    name = path.name.lower()
    ending = Path(name.removesuffix(".gz")).suffix
    if ending not in (*SEPARATORS, *JSON_LINES) and not name.endswith(".parquet"):
        raise InputError(f"cannot write {path}: end its name in .csv, .tsv, .jsonl (or those and .gz) or .parquet")
    return ending


def _write(table: Table, path: Path, names: list[str], new: str | None, sort: bool) -> None:
    ending = _format_of(path)
    with replacing(path) as draft:
        if ending == ".parquet":
            _write_parquet(table, draft, names, new, sort)
            return
        rows = f"{table.source} AS old" + (f" POSITIONAL JOIN {new} AS new" if new else "") + " ORDER BY n0" * sort
        if ending in JSON_LINES:
            query = f"SELECT {_json_line(table, names)} FROM {rows}"
            options = "DELIMITER '\x01', QUOTE '', ESCAPE ''"
        else:
            query = _text_rows(table, names, rows)
            options = f"DELIMITER '{SEPARATORS[ending]}'"
        compression = "gzip" if path.name.lower().endswith(".gz") else "none"
        options += f", FORMAT csv, HEADER false, COMPRESSION {compression}, USE_TMP_FILE false"
        table.database.execute(f"SET memory_limit = '{memory_limit(table.database, len(table.header))}'")
        table.database.execute(f"COPY ({query}) TO {literal(draft)} ({options})")


def _text_rows(table: Table, names: list[str], rows: str) -> str:
    """Cells that came from a text file are passed on untouched, since they are what they were."""
    guards_old = any(part.kind != "text" for part in table.parts)
    columns = [(heading, f"c{place}", guards_old) for place, heading in enumerate(table.header)]
    columns += [(name, f"n{place}", True) for place, name in enumerate(names)]

    def cell(sql: str, guarded: bool) -> str:
        """Text that a spreadsheet would run as a formula gets the apostrophe that marks it as text."""
        text = f"{sql}::TEXT"
        runs = f"regexp_matches({text}, '^[-=+@\\t\\r]') AND try_cast({text} AS DOUBLE) IS NULL"
        is_number = f"typeof({sql}) IN ('DOUBLE', 'FLOAT', 'BIGINT')"
        return f"CASE WHEN NOT {is_number} AND {runs} THEN '''' || {text} ELSE {text} END" if guarded else text

    # The header goes out as a row, which keeps headings that are empty or repeated.
    head = ", ".join(cell(f"nullif({literal(heading)}, '')", guarded) for heading, _, guarded in columns)
    body = ", ".join(cell(sql, guarded) for _, sql, guarded in columns)
    return f"SELECT {head} UNION ALL (SELECT {body} FROM {rows})"


def _json_line(table: Table, names: list[str]) -> str:
    """A row that came as JSON keeps its own text, and gains keys at its end."""
    headings = distinct([*table.header, *names])
    old = [_json_value(f"c{place}", kind) for place, kind in enumerate(table.types)]
    values = [*old, *(f"n{place}" for place in range(len(names)))]
    pairs = [f"{literal(heading)}, {sql}" for heading, sql in zip(headings, values, strict=True)]
    if any(part.kind != "json" for part in table.parts):
        return f"json_object({', '.join(pairs)})::TEXT"
    from_folders = {place for places in table.places for own, place in places.items() if isinstance(own, str)}
    added = f"json_object({', '.join([*(pairs[place] for place in sorted(from_folders)), *pairs[len(old) :]])})::TEXT"
    opened = r"regexp_replace(regexp_replace(extra, '\s*[\r\n]\s*', ' ', 'g'), '\s*\}\s*$', '')"
    return f"{opened} || CASE WHEN regexp_matches(extra, '\"') THEN ',' ELSE '' END || substr({added}, 2)"


def _json_value(column: str, kind: str) -> str:
    if kind in ("FLOAT", "DOUBLE"):  # JSON has no NaN, and no infinity.
        in_words = f"WHEN isinf({column}) THEN to_json({column}::TEXT)"
        return f"CASE {in_words} WHEN NOT isnan({column}) THEN to_json({column}) END"
    return f"{column}::TEXT::JSON" if kind.startswith("DECIMAL") and kind[-1] == ")" else column


def _write_parquet(table: Table, draft: Path, names: list[str], new: str | None, sort: bool) -> None:
    """Arrow carries the columns, since it keeps types that a database would change."""
    step = rows_per_group(len(table.header))
    schema = carried = _schema_of(table)
    pages: Iterator[Any] = (page for place in range(len(table.parts)) for page in _pages(table, place, carried, step))
    if new:
        added = table.database.cursor().sql(f"FROM {new}").to_arrow_reader(step)
        fields = [*schema, *(field.with_name(name) for field, name in zip(added.schema, names, strict=True))]
        schema = pa.schema(fields, schema.metadata)
        pages = _side_by_side(pages, added, schema)
    if sort:
        pages = (whole.sort_by(names[0]) for whole in [pa.concat_tables([schema.empty_table(), *pages])])
    with pa.parquet.ParquetWriter(draft, schema) as writer:
        for page in pages:
            writer.write_table(page)


def _schema_of(table: Table) -> Any:
    """Each column's own type. Where files disagree, it is one that holds them all, or else text."""
    kinds: list[list[Any]] = [[] for _ in table.header]
    for part, places in zip(table.parts, table.places, strict=True):
        types = part.schema.types
        for own, place in places.items():
            kinds[place].append(pa.string() if isinstance(own, str) else types[own])

    def common(types: list[Any]) -> Any:
        try:
            return pa.unify_schemas([pa.schema({"": kind}) for kind in set(types)], promote_options="permissive")[
                0
            ].type
        except pa.ArrowException:
            return pa.string()

    is_one_frame = len(table.parts) == 1 and table.parts[0].kind == "typed"
    metadata = table.parts[0].schema.metadata if is_one_frame else None
    return pa.schema(zip(distinct(table.header), map(common, kinds), strict=True), metadata)


def _pages(table: Table, number: int, schema: Any, step: int) -> Iterator[Any]:
    part = table.parts[number]
    owns = {place: own for own, place in table.places[number].items()}
    with pa.parquet.ParquetFile(part.parquet, buffer_size=1 << 15, pre_buffer=False) as file:
        for batch in file.iter_batches(step):
            columns = []
            for place, kind in enumerate(schema.types):
                own = owns.get(place)
                if isinstance(own, int):
                    columns.append(batch.column(own).cast(kind))
                else:
                    columns.append(pa.repeat(own and part.source.folder[own], len(batch)).cast(kind))
            yield pa.table(columns, schema=schema)


def _side_by_side(pages: Iterator[Any], added: Any, schema: Any) -> Iterator[Any]:
    waiting = added.schema.empty_table()
    for page in pages:
        while len(waiting) < len(page):
            waiting = pa.concat_tables([waiting, pa.table(added.read_next_batch())])
        yield pa.table([*page.columns, *waiting[: len(page)].columns], schema=schema)
        waiting = waiting[len(page) :]
