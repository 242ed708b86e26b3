"""All that has been said of some rows' outcomes, and which word stands."""

import math
import zlib
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from hedgecast.inputs.arrays import Bools, Floats, Ints
from hedgecast.ledger.database import Database
from hedgecast.ledger.schema import NO_BATCH, NO_ID, EarlierReports, JournalRows, StoredRows
from hedgecast.stream.settling import UNKNOWN, VOID


class Said(NamedTuple):
    """Words on outcomes, in the columns of `StoredRows.REPORT`. An `outcome` may be VOID."""

    id: Ints
    batch: Ints
    outcome: Floats
    known_at: Floats
    undated: Bools
    informs: Ints
    reported_at: Floats

    @classmethod
    def of(cls, ids: Ints, **columns: Any) -> Self:
        """For these rows. Each column has a value for each or for all, and is blank if it is not given."""
        blank = {"batch": NO_BATCH, "outcome": UNKNOWN, "undated": False, "informs": NO_ID}
        table = np.empty((len(cls._fields), len(ids)))
        for values, name in zip(table, cls._fields, strict=True):
            values[:] = (blank | columns | {"id": ids}).get(name, math.nan)
        return cls._of_table(table)

    @classmethod
    def of_stored(cls, rows: StoredRows | EarlierReports) -> Self:
        """As either table has them."""
        outcomes = np.where(rows.void, VOID, rows.outcome)
        return cls(rows.id, rows.outcome_batch, outcomes, rows.known_at, rows.undated, rows.informs, rows.reported_at)

    @classmethod
    def of_repeats(cls, row: JournalRows) -> Self:
        """Those of one row of the journal."""
        table = np.frombuffer(zlib.decompress(row.repeats[0] or b""), "<f8").reshape(len(cls._fields), -1)
        said = cls._of_table(table)
        return said._replace(id=np.cumsum(said.id), batch=np.full(len(said.id), row.part_of[0] or row.batch[0]))

    @classmethod
    def joined(cls, *parts: Self) -> Self:
        """One after another."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def _of_table(cls, table: Floats) -> Self:
        ids, batches, outcomes, known_at, undated, informs, reported_at = table
        whole = ids.astype(np.int64), batches.astype(np.int64), informs.astype(np.int64)
        return cls(whole[0], whole[1], outcomes, known_at, undated > 0, whole[2], reported_at)

    def packed(self) -> bytes | None:
        """In a few bytes a row, since a file that holds all the outcomes so far may be sent every day."""
        if not len(self.id):
            return None
        rising = self.take(np.argsort(self.id))
        return zlib.compress(np.array(rising._replace(id=np.diff(rising.id, prepend=0)), "<f8").tobytes(), 1)

    def take(self, rows: Bools | Ints) -> Self:
        """Some of them."""
        columns: list[Any] = [column[rows] for column in self]
        return type(self)(*columns)

    def as_stored(self) -> StoredRows:
        """As rows of the history."""
        return StoredRows.of(
            id=self.id,
            outcome_batch=self.batch,
            outcome=np.where(self.outcome == VOID, UNKNOWN, self.outcome),
            void=self.outcome == VOID,
            known_at=self.known_at,
            undated=self.undated,
            informs=self.informs,
            reported_at=self.reported_at,
        )


def keep_reports(database: Database, ids: Ints) -> None:
    """Keep what these rows now say of their outcomes, before that is replaced."""
    stored = database.by_id(ids, "id", *StoredRows.REPORT)
    earlier = database.earlier_reports(ids)
    is_kept = np.isin(stored.id + 1j * stored.outcome_batch, earlier.id + 1j * earlier.outcome_batch)
    if (is_new := stored.has_report & ~is_kept).any():
        database.add_earlier_reports(stored.take(is_new))


def repeats_of(database: Database, *kinds: str) -> Iterator[Said]:
    """What each call of these kinds said that the ledger had already."""
    return (Said.of_repeats(row) for row in database.repeats() if row.kind[0] in kinds)


def all_said_of(database: Database, ids: Ints) -> Said:
    """Every word on these rows' outcomes, whether or not it counts. It takes the lock on the state."""
    keep_reports(database, ids)
    repeats = (said.take(np.isin(said.id, ids)) for said in repeats_of(database, "outcome", "correct", "void"))
    return Said.joined(Said.of_stored(database.earlier_reports(ids)), *repeats)


def standing_reports(ids: Ints, said: Said, repairs: Collection[int]) -> StoredRows:
    """The report of each of these rising ids, had the ledger been told only this.

    The first outcome that is reported stands, since any other would have been refused, until a batch that is one of
    the `repairs` replaces it.
    """
    said = Said.joined(said.take(np.argsort(said.batch, kind="stable")), Said.of(np.array([NO_ID])))
    nothing = len(said.id) - 1  # The place of a blank word.
    is_repair = np.isin(said.batch, list(repairs))

    def place_of(marked: Bools, pick: np.ufunc) -> Ints:
        """Of each row's first or last marked word."""
        places = np.flatnonzero(marked[:nothing])
        found = np.full(len(ids), math.nan)
        pick.at(found, np.searchsorted(ids, said.id[places]), places)
        return np.asarray(np.nan_to_num(found, nan=nothing), np.int64)

    told = place_of(~is_repair, np.fmin)
    told[told > place_of(is_repair, np.fmin)] = nothing
    repaired = place_of(is_repair, np.fmax)
    corrected = place_of(is_repair & (said.outcome != VOID), np.fmax)
    is_repaired = repaired != nothing
    source = said.take(told)
    word = said.take(np.where(is_repaired, repaired, told))

    # A repair took its time from the report before it. If that has gone, the time is only as good as the clock's.
    given = np.where(np.isnan(source.reported_at) & ~source.undated, source.known_at, source.reported_at)
    has_lost_its_time = is_repaired & ~np.isnan(word.reported_at) & (word.reported_at != given)
    word = word._replace(
        id=ids, undated=word.undated | has_lost_its_time, reported_at=np.where(is_repaired, given, word.reported_at)
    )
    # A void row keeps any outcome that it had.
    outcomes = said.outcome[np.where(corrected != nothing, corrected, told)]
    return word.as_stored() | StoredRows.of(outcome=np.where(outcomes == VOID, UNKNOWN, outcomes))


def put_reports(database: Database, reports: StoredRows) -> None:
    """Let these stand."""
    database.update(reports.id, StoredRows({name: reports.cells[name] for name in StoredRows.REPORT}))
