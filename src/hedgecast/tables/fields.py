"""The kinds of column that the commands read, outcomes aside: scores, numbers, durations, labels and times."""

import math
import re
import warnings
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa

from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import NO_CHANCE, RANGES, ROUNDING, Bools, Floats, Scale
from hedgecast.inputs.clusters import read_clusters
from hedgecast.inputs.features import IS_NUMBER, Feature
from hedgecast.inputs.labels import LONG_ID, identity
from hedgecast.inputs.options import describe_range
from hedgecast.inputs.times import SECONDS_IN
from hedgecast.tables import cells, dates
from hedgecast.tables.batches import Field, bounded, coded
from hedgecast.tables.names import SEE_QUERY, loosely
from hedgecast.tables.table import FEWEST_FOR_A_COLUMN, Table

# How to read times such as 20240131: as dates, as a count of days, or as the plain numbers that they also are.
Compact: TypeAlias = Literal["dates", "days", "numbers"]

WRONG_SCALE_SHARE = 0.1  # With this share of its numbers out of range, a column is on another scale.
COMPACT_SHARE = 0.9  # A run of plain numbers has far fewer that are dates.
NUMERIC_SHARE = 0.9
WITH_UNIT = r"-?\p{Sc} ?-?\d[\d.,]*|-?\d[\d.,]*( ?\p{Sc}| \p{L}{1,3})"  # As in $1.50, 1,50 € and 12 kg.
BLANK_FEATURES = ("", "na", "nan", "null")
SAMPLED_TIMES = 1000
RULES = {
    "probability": "a probability is a number from 0 to 1, or a percentage written with % (or see --scale)",
    "percent": "a percentage is a number from 0 to 100",
    "odds": "decimal odds are a number of 1 or more",
    "logprob": "a log probability is a number of 0 or less",
}
MEANINGS = {
    "probability": "probabilities",
    "percent": "percentages",
    "odds": "decimal odds",
    "logprob": "logarithms of probabilities",
    "logit": "log odds",
}


def is_numeric(kind: str) -> bool:
    """Whether a SQL type is that of a number."""
    return bool(re.fullmatch(r"U?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)|FLOAT|DOUBLE|DECIMAL\(.*\)", kind))


def score(table: Table, column: str, scale: Scale) -> Field:
    """Scores on their stated scale. An empty cell is NaN."""
    if scale not in RANGES:
        return number(table, column, optional=True)
    name, kind = table.find(column)
    sql = f"{name}::DOUBLE" if is_numeric(kind) else cells.chance(f"{name}::TEXT", scale == "percent")
    low, high = RANGES[scale]
    if scale == "logprob":  # Minus infinity would mark a cell that cannot be read.
        sql = f"CASE WHEN try_cast({name} AS DOUBLE) < {NO_CHANCE} THEN {NO_CHANCE} ELSE {sql} END"

    if scale == "percent" and table.n_rows >= FEWEST_FOR_A_COLUMN:
        (most,) = table.ask(f"max({sql}) FILTER (NOT contains({name}::TEXT, '%') AND isfinite({sql}))")
        if most is not None and 0 < most <= 1:
            warnings.warn(
                f"column {column!r} is never above 1%. If it holds probabilities, leave out --scale percent",
                stacklevel=1,
            )

    def diagnose() -> None:
        if table.ask(f"count(*) FILTER (starts_with(trim({name}::TEXT), '['))")[0] > table.n_rows / 2:
            raise InputError(
                f"column {column!r} of {table.name} has a list in each cell: to take it apart, {SEE_QUERY}"
            )
        finite = f"FILTER (isfinite({sql}))"
        outside = (
            f"FILTER (isfinite({sql}) AND {sql} NOT BETWEEN '{low - ROUNDING}'::DOUBLE AND '{high + ROUNDING}'::DOUBLE)"
        )
        least, most, total, wrong, distinct = table.ask(
            f"min({sql}) {finite}, max({sql}) {finite}, count(*) {finite}, count(*) {outside}, "
            f"approx_count_distinct({sql}) {outside}"
        )
        if scale == "odds" and wrong and table.ask(f"count(*) FILTER (abs({sql}) < 100)")[0] == 0:
            raise InputError(
                f"column {column!r} of {table.name} seems to hold American odds, from {least:g} to {most:+g}: "
                "turn them into decimal odds, which are 1 + x/100 for +x, and 1 + 100/x for -x"
            )
        # One value that comes again and again, such as -1, marks rows that have no forecast.
        is_common = wrong >= max(FEWEST_FOR_A_COLUMN, WRONG_SCALE_SHARE * total) and distinct > 1
        if is_common or wrong > max(total / 2, 1):
            fitting = [other for other, (a, b) in RANGES.items() if a <= least and most <= b]
            readings = ", or ".join(f"--scale {other} for {MEANINGS[other]}" for other in [*fitting, "logit"])
            raise InputError(
                f"column {column!r} of {table.name} runs from {least:g} to {most:g}, but {RULES[scale].split(',')[0]}. "
                f"Say what its numbers are: {readings}. If only some rows are forecasts, {SEE_QUERY}"
            )

    return Field(
        column, sql, bounded(low, high, True, ROUNDING * (scale in ("probability", "logprob"))), RULES[scale], diagnose
    )


def printed_decimals(table: Table, columns: list[str], scale: Scale) -> int | None:
    """The most decimals that any cell of these columns is printed with, or None if they are not plain text."""
    found = [table.find(column) for column in columns]
    if any(kind != "VARCHAR" for _, kind in found):
        return None
    shift = 2 * (scale == "probability")  # There, 33% is 0.33.
    counts = (
        f"max(length(regexp_extract({name}, '[.,](\\d+)', 1)) + {shift} * contains({name}, '%')::INT)"
        for name, _ in found
    )
    return max(count or 0 for count in table.ask(", ".join(counts))) or None


def number(
    table: Table, column: str, low: float = -math.inf, *, optional: bool = False, is_whole: bool = False
) -> Field:
    """Numbers of `low` or more. In one that `is_whole`, a mark before three digits sets off thousands."""
    name, kind = table.find(column)
    sql = f"{name}::DOUBLE"
    if not is_numeric(kind):
        text = f"{name}::TEXT"
        semicolons = any(part.separator == ";" for part in table.holder_of(column).parts)
        sql = cells.number(
            text, table.dialect.decimal or cells.decimal_mark(text, table.ask, column, semicolons, is_whole)
        )
    return Field(column, sql, bounded(low, math.inf, optional), f"it must be {describe_range(low, math.inf)}")


def duration(table: Table, column: str, unit: str | None) -> Field:
    """Numbers as they are, and lengths of time in `unit`. An empty cell is a need that has not ended."""
    _kind_in_all_files(table, column)
    field = number(table, column, 0, optional=True)
    name, kind = table.find(column)
    if is_numeric(kind):
        return field
    seconds = f"epoch({name})" if kind == "INTERVAL" else cells.span(f"{name}::TEXT")
    if unit is not None:
        return replace(field, sql=f"coalesce({seconds} / {SECONDS_IN[unit]}, {field.sql})")
    if table.ask(f"count({seconds})")[0]:
        raise InputError(
            f"column {column!r} holds lengths of time: pass --unit (such as minutes), the one that the rent is for"
        )
    return field


def label(table: Table, column: str, *, optional: bool = True) -> Field:
    """Text without its surrounding spaces. An empty cell is the label None."""
    name, kind = table.find(column)
    text = f"nullif(trim({name}::TEXT), '')"
    if kind in ("FLOAT", "DOUBLE") or kind.startswith("DECIMAL"):
        whole = f"CASE WHEN {name} = round({name}) THEN try_cast({name} AS HUGEINT)::TEXT END"
        text = f"coalesce({whole}, nullif({name}::TEXT, 'nan'))"

    def convert(values: Any) -> tuple[Any, Bools | None]:
        return coded(values), None if optional else values.is_null().to_numpy(zero_copy_only=False)

    return Field(column, text, convert, "it must be filled in")


def group(table: Table, column: str) -> Field:
    """Labels, told apart by their `identity`. Two that look like spellings of one are warned of."""
    field = label(table, column)
    spellings: dict[str, str] = {}
    warned: list[str] = []

    def convert(values: Any) -> tuple[Any, None]:
        found = coded(values)
        for text in filter(None, found.labels[: limits.GROUPS]):
            first = spellings.setdefault(loosely(text).rstrip("."), text)
            if identity(first) != identity(text) and not warned:
                warned.append(text)
                warnings.warn(
                    f"column {column!r} has both {first!r} and {text!r}, which count as two groups", stacklevel=1
                )
        return found, None

    text = f"nfc_normalize({field.sql})"
    return Field(
        column, f"CASE WHEN suffix({text}, '.0') THEN {cells.without_point_zero(text)} ELSE {text} END", convert
    )


def cluster(table: Table, column: str) -> Field:
    """Labels of which there may be millions. The empty cells are one cluster."""
    warned: list[int] = []

    def convert(values: Any) -> tuple[Any, None]:
        if values.null_count > 1 and not warned:
            warned.append(values.null_count)
            warnings.warn(f"the rows with an empty cell in {column!r} count as one cluster", stacklevel=1)
        return read_clusters(values), None

    return replace(label(table, column), convert=convert)


def times(table: Table, columns: dict[str, bool], compact: Compact) -> tuple[list[Field], Compact]:
    """Fields for columns of times, each marked optional or not.

    Returns
    -------
    fields : list of Field
        Dates are given as seconds since 1970.
    reading : {"dates", "days", "numbers"}
    """
    holds_numbers = {column: _kind_in_all_files(table, column) == "numbers" for column in columns}
    numbers = {column: number(table, column, optional=columns[column]) for column in columns if holds_numbers[column]}
    if table.dialect.time_unit:
        as_dates = {
            column: _counted_seconds(table, field, table.dialect.time_unit) for column, field in numbers.items()
        }
        compact = "dates"
    else:
        as_dates = {} if compact == "numbers" else _compact_dates(table, numbers)
    first = next(iter(columns))
    if first in numbers and first not in as_dates:
        return [numbers.get(column) or number(table, column, optional=columns[column]) for column in columns], "numbers"

    found = {column: table.find(column) for column in columns if column not in as_dates}
    texts = {
        column: f"{name}::TEXT" for column, (name, kind) in found.items() if not kind.startswith(("DATE", "TIMESTAMP"))
    }
    seconds = {column: f"epoch({name})" for column, (name, _) in found.items()} | as_dates
    seconds |= dates.seconds_of(texts, table.source, table.database, table.dialect.date_order)
    reading: Compact = compact if first in as_dates else "dates"
    unit = f" / {SECONDS_IN['days']}" * (reading == "days")
    rule = "it must be a date or a time, such as 2024-03-31 or 2024-03-31 14:05"
    fields = [
        Field(column, f"({seconds[column]}){unit}", bounded(-math.inf, math.inf, optional), rule)
        for column, optional in columns.items()
    ]
    return fields, reading


def as_moments(seconds: Floats | None, dated: bool) -> np.ndarray | None:
    """Times that were read, as the library takes them: dates or numbers, with an empty cell as never."""
    if seconds is None:
        return None
    never = np.isnan(seconds)
    if not dated:
        return np.where(never, np.inf, seconds)
    found = np.round(np.where(never, 0, seconds) * 1e6).astype(np.int64).astype("datetime64[us]")
    return np.where(never, np.datetime64("NaT", "us"), found)


def _counted_seconds(table: Table, field: Field, unit: dates.TimeUnit) -> str:
    """SQL for the seconds since 1970 in a column of Unix times, or of Excel's day numbers."""
    finite = f"FILTER (isfinite({field.sql}))"
    least, most = table.ask(f"min({field.sql}) {finite}, max({field.sql}) {finite}")
    if least is not None and unit not in (fitting := dates.units_that_fit(least, most)):
        others = " or ".join(f"--time-unit {other}" for other in fitting) or "no --time-unit, or mend the stray times"
        raise InputError(
            f"column {field.column!r} runs from {least:.15g} to {most:.15g}, which with --time-unit {unit} are no "
            f"likely dates: pass {others}"
        )
    start, per_second = dates.COUNTED[unit]
    return f"round(({field.sql} - {start}) / {per_second!r}::DOUBLE, {3 if unit == 'excel' else 6})"


def _compact_dates(table: Table, numbers: dict[str, Field]) -> dict[str, str]:
    """SQL for the seconds in those columns whose numbers are dates, such as 20240131."""
    found = {}
    for column, field in numbers.items():
        seconds = dates.compact_seconds(field.sql)
        share = f"SELECT avg(({seconds} IS NOT NULL)::INT) FROM"
        rows = f"FROM {table.source} WHERE isfinite({field.sql})"
        # The first rows rule most columns out, and quickly.
        queries = (f"{share} ({rows} LIMIT {SAMPLED_TIMES})", f"{share} ({rows})")
        if all((table.database.execute(query).fetchone()[0] or 0) > COMPACT_SHARE for query in queries):
            found[column] = f"CASE WHEN NOT isnan({field.sql}) THEN coalesce({seconds}, {cells.UNREADABLE}) END"
    return found


def _kind_in_all_files(table: Table, column: str) -> str | None:
    """Whether a column of times or durations holds "numbers" or "times". Files that disagree are refused."""
    table = table.holder_of(column)
    name, _ = table.find(column)
    kinds: dict[str, str] = {}
    sizes: dict[str, float] = {}
    for place, part in enumerate(table.parts):
        text = f"{name}::TEXT"
        first_cells = (
            f"SELECT {text} AS cell FROM ({table.rows_of([place])}) WHERE {cells.is_filled(text)} LIMIT {SAMPLED_TIMES}"
        )
        value = "try_cast(replace(cell, ',', '.') AS DOUBLE)"
        share, size = table.database.execute(
            f"SELECT avg(({value} IS NOT NULL)::INT), median({value}) FROM ({first_cells})"
        ).fetchone()
        if share is not None:  # A stray cell must not decide it.
            kinds.setdefault("numbers" if share > 0.5 else "times", part.source.name)
            if share > 0.5 and size > 1e7:
                sizes[part.source.name] = size
    if len(kinds) > 1:
        raise InputError(
            f"column {column!r} holds plain numbers in {kinds['numbers']}, but not in {kinds['times']}: "
            "write it in one way in every file"
        )
    # Counts since 1970 differ so much only if one is in seconds, say, and another in milliseconds.
    if sizes and np.ptp(np.log10(list(sizes.values()))) > 1.8 and max(sizes.values()) > 1e9:
        small, *_, large = sorted(sizes, key=sizes.__getitem__)
        raise InputError(
            f"column {column!r} is about {sizes[small]:.3g} in {small}, and {sizes[large]:.3g} in {large}, "
            "so it seems to be in different units: write it in one unit in every file"
        )
    return next(iter(kinds), None)


def _without_unit(table: Table, column: str, text: str) -> str:
    """SQL for the numbers in a column of such as $1.50 or 12 kg. With several units, their sizes cannot be told."""
    has_unit = f"regexp_full_match(trim({text}), '{WITH_UNIT}')"
    (units,) = table.ask(f"list(DISTINCT regexp_replace({text}, '[-\\d.,\\s]', '', 'g')) FILTER ({has_unit})")
    if len(units) > 1:
        raise InputError(f"column {column!r} has numbers in the units {sorted(units)[:5]}: write them all in one")
    bare = f"CASE WHEN {has_unit} THEN regexp_replace({text}, '[^-\\d.,]', '', 'g') ELSE {text} END"
    return cells.number(bare, table.dialect.decimal or cells.decimal_mark(bare, table.ask, column, False))


def feature(table: Table, column: str) -> Field:
    """Numbers where most filled cells are numbers, and otherwise labels. Leading zeros mark a code, not a number."""
    name, kind = table.find(column)
    text = f"{name}::TEXT"
    holder = table.holder_of(column)
    is_categorical = any(
        pa.types.is_dictionary(part.schema.types[own])
        for part, places in zip(holder.parts, holder.places, strict=True)
        for own, place in places.items()
        if isinstance(own, int) and f"c{place}" == holder.find(column)[0]
    )
    value = "NULL::DOUBLE"
    if is_numeric(kind) and not is_categorical:
        value = f"{name}::DOUBLE"
    elif kind == "VARCHAR" and all(part.kind in ("text", "workbook") for part in holder.parts):
        looks_numeric = f"regexp_full_match(trim({text}), '[-+]?(0|[1-9][\\d.,]*|0?[.,]\\d+)([eE][-+]?\\d+)?%?')"
        has_unit = f"regexp_full_match(trim({text}), '{WITH_UNIT}')"
        filled = f"FILTER ({cells.is_filled(text)})"
        share, share_with_unit = table.ask(f"avg({looks_numeric}::INT) {filled}, avg({has_unit}::INT) {filled}")
        if (share or 0) > NUMERIC_SHARE:
            value = number(table, column).sql
        elif (share_with_unit or 0) > NUMERIC_SHARE:
            value = _without_unit(table, column, text)

    def convert(pairs: Any) -> tuple[Feature, None]:
        values, texts = pairs.flatten()
        numbers = values.to_numpy(zero_copy_only=False)
        labels = coded(texts)
        is_label = np.isnan(numbers) | texts.is_valid().to_numpy(zero_copy_only=False)
        return Feature(numbers, list(map(identity, labels.labels)), np.where(is_label, labels.codes, IS_NUMBER)), None

    is_number = f"coalesce(abs({value}) <= 1e100, false)"
    is_long_id = f"abs({value}) >= {LONG_ID} AND regexp_full_match(trim({text}), '-?\\d+')"
    is_word = f"NOT {is_number} AND lower(trim({text})) NOT IN {BLANK_FEATURES}"
    words = f"CASE WHEN {is_word} OR {is_long_id} THEN {label(table, column).sql} END"
    return Field(column, f"{{'number': CASE WHEN {is_number} THEN {value} END, 'label': {words}}}", convert)
