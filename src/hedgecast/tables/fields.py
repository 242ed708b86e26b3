"""The kinds of column that the commands read: numbers, labels, outcomes and times."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Bools, Ints
from hedgecast.inputs.clusters import read_clusters
from hedgecast.inputs.options import describe_range
from hedgecast.tables import cells
from hedgecast.tables.names import identifier, loosely
from hedgecast.tables.table import Field, Table, bounded, coded

NO_OUTCOME, BAD = -1, -2
YES, NO = ("1", "true", "yes", "t", "y"), ("0", "false", "no", "f", "n")
SECONDS_IN = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400}
_NUMERIC = (
    "TINYINT",
    "SMALLINT",
    "INTEGER",
    "BIGINT",
    "HUGEINT",
    "UTINYINT",
    "USMALLINT",
    "UINTEGER",
    "UBIGINT",
    "FLOAT",
    "DOUBLE",
    "DECIMAL",
)


def _is_numeric(kind: str) -> bool:
    return kind.startswith(_NUMERIC) and not kind.endswith("]")


def probability(table: Table, column: str, *, optional: bool = False) -> Field:
    name, kind = table.find(column)
    sql = f"{name}::DOUBLE" if _is_numeric(kind) else cells.probability(f"{name}::VARCHAR")
    rule = "a probability is a number from 0 to 1, or a percentage written with %"
    return Field(column, sql, bounded(0, 1, optional), rule)


def number(table: Table, column: str, low: float = -math.inf, *, optional: bool = False) -> Field:
    name, kind = table.find(column)
    sql = f"{name}::DOUBLE"
    if not _is_numeric(kind):
        text, semicolons = f"{name}::VARCHAR", any(part.separator == ";" for part in table.parts)
        sql = cells.number(text, table.dialect.decimal or cells.decimal_mark(text, table.ask, column, semicolons))
    return Field(column, sql, bounded(low, math.inf, optional), f"it must be {describe_range(low, math.inf)}")


def duration(table: Table, column: str, unit: str | None) -> Field:
    """Numbers as they are, and lengths of time in `unit`. An empty cell is a need that has not ended."""
    field, (name, kind) = number(table, column, 0, optional=True), table.find(column)
    if _is_numeric(kind):
        # Parquet has no such type: Arrow writes whole numbers, and notes their unit beside them.
        stored = {f.name: f.type for f in pyarrow.parquet.read_schema(table.parts[0].parquet)}
        ticks = next((t.unit for n, t in stored.items() if identifier(n) == name and pa.types.is_duration(t)), None)
        if ticks is None:
            return field
        seconds = f"{name} / {1000 ** ('s', 'ms', 'us', 'ns').index(ticks)}"
    else:
        seconds = cells.span(f"{name}::VARCHAR")
    if unit is not None:
        return replace(field, sql=f"coalesce({seconds} / {SECONDS_IN[unit]}, {field.sql})")
    if table.ask(f"count({seconds})")[0]:
        raise InputError(
            f"column {column!r} holds lengths of time: pass --unit (such as minutes), the one that the rent is for"
        )
    return field


def label(table: Table, column: str, *, optional: bool = True) -> Field:
    """Text without its surrounding spaces. An empty cell is the label None."""

    def convert(values: Any) -> tuple[Any, Bools | None]:
        return coded(values), None if optional else values.is_null().to_numpy(zero_copy_only=False)

    return Field(column, f"nullif(trim({table.find(column)[0]}::VARCHAR), '')", convert, "it must be filled in")


def cluster(table: Table, column: str) -> Field:
    """Labels of which there may be millions. The empty cells are one cluster."""
    return replace(label(table, column), convert=lambda values: (read_clusters(values), None))


def times(table: Table, columns: dict[str, bool]) -> tuple[list[Field], bool]:
    """Fields for columns of times, each marked optional or not, and whether they hold dates (as seconds)."""
    found = {column: table.find(column) for column in columns}
    texts = {
        column: f"{name}::VARCHAR"
        for column, (name, kind) in found.items()
        if not kind.startswith(("DATE", "TIMESTAMP"))
    }
    numeric = {
        column
        for column, text in texts.items()
        if _is_numeric(found[column][1]) or cells.holds_numbers(text, table.ask)
    }
    dated = next(iter(columns)) not in numeric
    written = {column: text for column, text in texts.items() if column not in numeric}
    order = table.dialect.date_order or cells.date_order(list(written.values()), table.ask, list(written))
    fields = []
    for column, optional in columns.items():
        if not dated:
            fields.append(number(table, column, optional=optional))
            continue
        sql = cells.seconds(texts[column], order) if column in texts else f"epoch({found[column][0]})"
        rule = "it must be a date or a time, such as 2024-03-31 or 2024-03-31 14:05"
        fields.append(Field(column, sql, bounded(-math.inf, math.inf, optional), rule))
    return fields, dated


def _spelling(text: str | None) -> str:
    """One spelling for each label: 1, 1.0 and 1,00 are the same outcome, and so are Yes and yes."""
    try:
        value = float((text or "").replace(",", ".").replace("−", "-").strip('" '))
    except ValueError:
        return loosely(text or "")
    return str(int(value)) if value.is_integer() and abs(value) < 2**53 else str(value)


def outcome(
    table: Table,
    column: str,
    *,
    positive: str | None = None,
    negative: Sequence[str] = (),
    classes: Sequence[str] = (),
) -> Field:
    """Class numbers, and NO_OUTCOME for an empty cell. `classes` are the labels, in the order of the scores."""
    name, kind = table.find(column)
    if classes:
        if positive is not None or negative:
            raise InputError("--positive and --negative are for one --prob column; name several with --classes")
        meaning = {_spelling(text): i for i, text in enumerate(classes)}
        if len(meaning) < len(classes):
            raise InputError(f"the classes {list(classes)} must all differ")
        if not any(text.lstrip("-").isdigit() for text in meaning) and not meaning.keys() & _common_labels(table, name):
            meaning = _numbered(table, name, column, classes)
        rule = f"an outcome is one of {list(classes)} (see --classes), or a class number from 0"
    elif positive is not None:
        meaning, rule = _two_labels(table, name, column, _spelling(positive), [_spelling(text) for text in negative])
    elif negative:
        raise InputError("--negative needs --positive")
    else:
        rule = "an outcome is 1 or 0, yes or no, or true or false (name other labels with --positive)"
        if _is_numeric(kind) or kind == "BOOLEAN":
            return Field(
                column,
                name if "INT" in kind and "HUGE" not in kind else f"{name}::DOUBLE",
                _zero_or_one(table, name),
                rule,
            )
        no = "-1" if "-1" in (common := _common_labels(table, name)) and "0" not in common else "0"
        meaning = dict.fromkeys(YES, 1) | dict.fromkeys((*NO, no), 0)

    def convert(values: Any) -> tuple[Ints, Bools]:
        labels = coded(values)
        spelled = map(_spelling, labels.labels)
        codes = np.array([meaning.get(s, NO_OUTCOME if s in cells.EMPTY else BAD) for s in spelled])[labels.codes]
        return codes, codes == BAD

    return Field(column, f"{name}::VARCHAR", convert, rule)


def flag(table: Table, column: str) -> Field:
    """Yes or no, where an empty cell is no."""
    field = outcome(table, column)
    return replace(field, rule="it must be 1 or 0, yes or no, or true or false")


def _zero_or_one(table: Table, name: str) -> Callable[[Any], tuple[Ints, Bools | None]]:
    signed: list[bool] = []

    def convert(column: Any) -> tuple[Ints, Bools | None]:
        values = column.to_numpy(zero_copy_only=False)
        if values.dtype.kind != "f" and values.min() >= 0 and values.max() <= 1:
            return values.astype(np.int64), None
        if (
            not signed and (values == -1).any()
        ):  # Beside zeros, -1 may stand for "unknown": that is no outcome to guess.
            signed.append(not table.ask(f"count_if({name} = 0)")[0])
        codes = np.select(
            [values == 1, values == (-1 if any(signed) else 0), values != values], [1, 0, NO_OUTCOME], BAD
        )
        return codes, codes == BAD

    return convert


def _common_labels(table: Table, name: str) -> list[str]:
    """The outcome column's labels, the commonest first."""
    query = f"SELECT {name}::VARCHAR FROM {table.source} GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 20000"
    spelled = (_spelling(text) for (text,) in table.database.execute(query).fetchall())
    return [text for text in dict.fromkeys(spelled) if text not in cells.EMPTY]


def _numbered(table: Table, name: str, column: str, classes: Sequence[str]) -> dict[str, int]:
    """No label names a class, so the outcomes must number the classes from 0."""
    labels = _common_labels(table, name)
    if labels and not labels[0].isdigit():
        raise InputError(
            f"the labels in column {column!r} ({labels[:10]}) are not the classes {list(classes)}: "
            "give the label of each --prob column, in order, with --classes"
        )
    return {str(i): i for i in range(len(classes))}


def _two_labels(table: Table, name: str, column: str, positive: str, negative: list[str]) -> tuple[dict[str, int], str]:
    labels = _common_labels(table, name)
    others = [text for text in labels if text != positive]
    if positive not in labels and not negative and others:
        raise InputError(
            f"column {column!r} never holds {positive!r}; its labels are {others[:10]}. "
            "Check --positive or, if it has simply not happened yet, name the other label with --negative"
        )
    negative = negative or others[:1]
    rule = f"an outcome is {positive!r} or one of {negative} (name each label that means no with --negative)"
    return dict.fromkeys(negative, 0) | {positive: 1}, rule
