"""The text files that a query names, read as any other file is.

DuckDB would guess at their dates and decimal marks, and ignore what the user has said of those.
"""

import glob
import itertools
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb

from hedgecast.inputs import InputError
from hedgecast.tables import cells, dates
from hedgecast.tables.names import distinct, identifier, loosely

if TYPE_CHECKING:
    from hedgecast.tables.table import Table

TEXT_FILE = re.compile(r".*\.(csv|tsv|txt|xlsx|xlsm|xls|ods)(\.(gz|zst|bz2|xz|zip))?", re.IGNORECASE | re.DOTALL)
NUMBER = r"[-+−]?(0|[1-9][\d.,'' ]*|0?[.,]\d+)([eE][-+]?\d+)?|-?inf"  # Leading zeros mark a code.
DATE = r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([ T].*)?"


def text_files_in(query: str) -> list[str]:
    """The quoted names in a query that are those of text files or workbooks, but for a function's first argument."""
    places = [start for start, _ in duckdb.tokenize(query)]
    raw = query.encode()
    tokens = [raw[start:end].decode().strip() for start, end in zip(places, [*places[1:], None], strict=False)]
    tokens = [token for before, token in itertools.pairwise(tokens) if not before.startswith(("(", "["))]
    quoted = (re.match(r"""('|")((?:(?!\1).|\1\1)*)\1""", token, re.DOTALL) for token in tokens)
    names = {found[2].replace(found[1] * 2, found[1]) for found in quoted if found}
    return sorted(name for name in names if TEXT_FILE.fullmatch(name) and glob.glob(local_name(name), recursive=True))  # noqa: PTH207


def local_name(name: str) -> str:
    """A name as DuckDB would take it, which may begin with ~ or file://."""
    return os.path.expanduser(name.removeprefix("file://"))  # noqa: PTH111


def with_names_quoted(query: str) -> str:
    """The same query, with FROM log.csv as FROM 'log.csv'."""
    bare = r"(?i)\b(from|join)\s+(\w+(?:\.\w+)*\.(?:csv|tsv)(?:\.gz)?)\b"
    return re.sub(bare, lambda found: f"{found[1]} '{found[2]}'" if Path(found[2]).is_file() else found[0], query)


def lay_over(name: str, table: "Table", words: str) -> None:
    """Make a view with the file's own name, which a query then finds in place of the file.

    Only the columns that are named in some `words` are given types, since that takes a pass over each.
    """
    columns = []
    for place, own in enumerate(distinct([each.strip() for each in table.header])):
        is_used = table.types[place] == "VARCHAR" and loosely(own) in loosely(words)
        columns.append(f"{_typed(table, f'c{place}', own) if is_used else f'c{place}'} AS {identifier(own)}")
    table.database.execute(f"CREATE TEMP VIEW {identifier(name)} AS SELECT {', '.join(columns)} FROM {table.source}")


def _typed(table: "Table", text: str, column: str) -> str:
    """SQL for a column in the type that all its cells have. Whatever is in doubt stays text, for the later readers."""
    semicolons = any(part.separator == ";" for part in table.parts)
    is_plain = not semicolons and table.dialect.decimal != "comma"
    as_written = f"try_cast({text} AS BIGINT)::TEXT = {text}"
    short = f"try_cast({text} AS DOUBLE) IS NOT NULL AND NOT regexp_matches({text}, '^-?(0\\d|\\d{{16}})')"
    if _always(table, as_written, text):  # Most columns are one of these two, which are far quicker to tell.
        return f"try_cast({text} AS BIGINT)"
    if is_plain and _always(table, short, text):
        return f"try_cast({text} AS DOUBLE)"
    filled = cells.is_filled(text)
    if not _always(table, f"regexp_matches({text}, '(?i)\\d|true|false|inf') OR NOT {filled}", text):
        return f"nullif({text}, '')"
    shapes = (r"-?(0|[1-9]\d{0,17})", NUMBER, "(?i)true|false", DATE)
    tests = ", ".join(f"bool_and(regexp_full_match(trim({text}), '{shape}')) FILTER ({filled})" for shape in shapes)
    are_whole, are_numbers, are_flags, are_dates, longest = table.ask(
        f"{tests}, max(length({text})) FILTER (regexp_full_match({text}, '-?\\d+'))"
    )
    if are_whole or are_flags:
        return f"try_cast(trim({text}) AS {'BIGINT' if are_whole else 'BOOLEAN'})"
    with suppress(InputError):
        if are_dates:
            seconds = dates.seconds_of({column: text}, table.source, table.database, table.dialect.date_order)[column]
            if _is_read(table, seconds, filled):
                (are_days,) = table.ask(f"bool_and(NOT contains({text}, ':'))")
                moment = f"CASE WHEN {filled} THEN make_timestamp(round(({seconds}) * 1e6)::BIGINT) END"
                return f"({moment})::DATE" if are_days else moment
        elif are_numbers and (longest or 0) < 16:
            number = cells.number(
                text, table.dialect.decimal or cells.decimal_mark(text, table.ask, column, semicolons)
            )
            if _is_read(table, number, filled):
                return f"CASE WHEN {filled} THEN {number} END"
    return f"nullif({text}, '')"


def _always(table: "Table", condition: str, text: str) -> bool:
    other = f"SELECT 1 FROM {table.source} WHERE {text} <> '' AND NOT coalesce({condition}, false) LIMIT 1"
    return not table.database.execute(other).fetchall()


def _is_read(table: "Table", value: str, filled: str) -> bool:
    return bool(table.ask(f"bool_and(({value}) > {cells.UNREADABLE}) FILTER ({filled})")[0])
