"""Forecasts in one table and their outcomes in another, matched by a key, in bounded memory."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hedgecast.inputs import InputError
from hedgecast.tables import fields
from hedgecast.tables.names import literal, path_literal
from hedgecast.tables.table import Table

ROWS_A_SHARE = 1_000_000  # Of the outcomes. The database's own join runs out of memory on many more keys of text.
PLAIN = "FORMAT parquet, COMPRESSION uncompressed"


class Key(NamedTuple):
    """What each of the two tables calls a column by which they match."""

    in_forecasts: str
    in_outcomes: str

    @classmethod
    def of(cls, text: str) -> "Key":
        """From one name, or from two with = between them."""
        own, _, theirs = text.partition("=")
        return cls(own, theirs) if own and theirs else cls(text, text)


@dataclass(frozen=True)
class Unmatched:
    """How many `forecasts` have a key that no outcome has, and how many `outcomes` likewise."""

    forecasts: int
    outcomes: int


class JoinedTable(Table):
    """The rows of the forecasts' table, in its order, each with the `wanted` columns of its row among the outcomes.

    Several forecasts may share a key, as those of one event do. A forecast that matches nothing has empty cells there.
    """

    def __init__(self, forecasts: Table, outcomes: Table, keys: Sequence[Key], wanted: Sequence[str]) -> None:
        vars(self).update(vars(forecasts))
        self._forecasts = forecasts
        self._outcomes = outcomes
        self._joined = {name: len(forecasts.header) + place for place, name in enumerate(dict.fromkeys(wanted))}
        self.files = [*forecasts.files, *outcomes.files]
        self.types = [*forecasts.types, *(outcomes.find(name)[1] for name in self._joined)]
        file = self._match(keys)
        self._matches = f"read_parquet({path_literal(file)}, hive_partitioning = false)"
        self.source = f"(SELECT * EXCLUDE matched FROM {forecasts.source} POSITIONAL JOIN {self._matches})"
        self.unmatched = self._count_unmatched(keys)

    @property
    def as_given(self) -> Table:
        return self._forecasts

    def holder_of(self, column: str) -> Table:
        return self._outcomes if column in self._joined else self._forecasts

    def find(self, column: str) -> tuple[str, str]:
        place = self._joined.get(column)
        return self._forecasts.find(column) if place is None else (f"c{place}", self.types[place])

    def describe(self, row: int, column: str) -> str:
        if column not in self._joined:
            return self._forecasts.describe(row, column)
        (matched,) = self.database.execute(f"SELECT matched FROM {self._matches} LIMIT 1 OFFSET {row}").fetchone()
        if matched is None:
            return f"{self._outcomes.name} has no row for row {row + 1:,} of the forecasts, so its {column!r} is empty"
        return self._outcomes.describe(matched, column)

    def _match(self, keys: Sequence[Key]) -> Path:
        """Store the outcomes' cells in the forecasts' order, so that the two can be read side by side."""
        forecasts = self._forecasts
        outcomes = self._outcomes
        own_key, their_key = _keys_of(forecasts, outcomes, keys)
        taken = "".join(f", {outcomes.find(name)[0]} AS c{place}" for name, place in self._joined.items())
        n_shares = math.ceil(outcomes.n_rows / ROWS_A_SHARE) if forecasts.n_rows else 1
        own = _in_shares(forecasts, f"{own_key} AS key, place", n_shares)
        theirs = _in_shares(outcomes, f"{their_key} AS key, place AS matched{taken}", n_shares)
        if repeated := [places for share in theirs if (places := _first_repeat(outcomes, share))]:
            first, second = (outcomes.describe(row, keys[0].in_outcomes) for row in min(repeated))
            raise InputError(
                f"a key is repeated among the outcomes: {first}; and {second}. Keep one row for each key or, if "
                "another column tells them apart, give that as a second --key"
            )

        files = [self.scratch / f"matched-{number}.parquet" for number in range(len(own))]
        for file, left, right in zip(files, own, theirs, strict=True):
            matches = f"SELECT * EXCLUDE key FROM {left} LEFT JOIN {right} USING (key)"
            self.database.execute(f"COPY ({matches}) TO {literal(file)} ({PLAIN})")
        unsorted = f"read_parquet([{', '.join(map(path_literal, files))}], hive_partitioning = false)"
        file = self.scratch / "matched.parquet"
        self.database.execute(
            f"COPY (SELECT * EXCLUDE place FROM {unsorted} ORDER BY place) TO {literal(file)} ({PLAIN})"
        )
        return file

    def _count_unmatched(self, keys: Sequence[Key]) -> Unmatched:
        n_outcomes = self._outcomes.n_rows
        used = f"bit_count(bitstring_agg(matched, 0, {max(n_outcomes - 1, 0)}))"
        found, used = self.database.execute(f"SELECT count(matched), {used} FROM {self._matches}").fetchone()
        if not found and self.n_rows and n_outcomes:
            first = "; ".join(map(Table.describe, (self._forecasts, self._outcomes), (0, 0), keys[0]))
            raise InputError(f"no key of the forecasts is among the outcomes. For instance: {first}")
        return Unmatched(self.n_rows - found, n_outcomes - int(used or 0))


def _keys_of(forecasts: Table, outcomes: Table, keys: Sequence[Key]) -> tuple[str, str]:
    """SQL for each side's key, which is NULL if any part is empty. As everywhere, 7, 7.0 and "7" are one."""
    parts = []
    for key in keys:
        sides = [(table, *table.find(column)) for table, column in zip((forecasts, outcomes), key, strict=True)]
        if all(_are_plain_integers(*side) for side in sides):  # These are far quicker to match than text.
            parts.append([f"try_cast({name} AS BIGINT)" for _, name, _ in sides])
        else:
            parts.append(list(map(_as_key, (forecasts, outcomes), key)))
    own, theirs = map(_as_one, zip(*parts, strict=True))
    return own, theirs


def _as_one(parts: Sequence[str]) -> str:
    are_filled = " AND ".join(f"{part} IS NOT NULL" for part in parts)
    together = ", ".join(f"k{place} := {part}" for place, part in enumerate(parts))
    return parts[0] if len(parts) == 1 else f"CASE WHEN {are_filled} THEN struct_pack({together}) END"


def _are_plain_integers(table: Table, name: str, kind: str) -> bool:
    """Whether each filled cell is a whole number in its one usual spelling, so that 007 is not taken for 7."""
    if kind != "VARCHAR":
        return kind in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")
    other = f"SELECT 1 FROM {table.source} WHERE try_cast({name} AS BIGINT)::TEXT IS DISTINCT FROM {name} LIMIT 1"
    return table.database.execute(other).fetchone() is None


def _as_key(table: Table, column: str) -> str:
    text = fields.group(table, column).sql
    if table.find(column)[1].startswith("TIMESTAMP"):  # A midnight is the same key as its date.
        return f"regexp_replace({text}, '( 00:00:00)?(\\+00)?$', '')"
    return text


def _in_shares(table: Table, columns: str, n_shares: int) -> list[str]:
    """SQL for each share of some columns, split by their `key` so that a key is in the same share on both sides."""
    rows = f"(SELECT {columns} FROM {table.source})"
    if n_shares <= 1:
        return [rows]
    folder = Path(tempfile.mkdtemp(dir=table.scratch))
    options = f"{PLAIN}, PARTITION_BY share, ROW_GROUP_SIZE 30000"
    table.database.execute(
        f"COPY (SELECT *, hash(key) % {n_shares} AS share FROM {rows}) TO {literal(folder)} ({options})"
    )
    stored = [sorted(folder.glob(f"share={share}/*")) for share in range(n_shares)]
    return [
        f"read_parquet([{', '.join(map(path_literal, files))}], hive_partitioning = false)"
        if files
        else f"(FROM {rows} LIMIT 0)"
        for files in stored
    ]


def _first_repeat(outcomes: Table, share: str) -> list[int]:
    """The places of the first two rows with the earliest key that is repeated, if any is."""
    repeated = f"SELECT key FROM {share} WHERE key IS NOT NULL GROUP BY key HAVING count(*) > 1"
    if not outcomes.database.execute(f"{repeated} LIMIT 1").fetchall():
        return []
    places = f"SELECT min(matched, 2) FROM {share} SEMI JOIN ({repeated}) USING (key) GROUP BY key ORDER BY 1 LIMIT 1"
    return list(outcomes.database.execute(places).fetchone()[0])
