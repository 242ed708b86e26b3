"""Taking batches out of the history, and putting them back. Nothing is erased: the journal says which ones count."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from hedgecast.inputs.arrays import Ints
from hedgecast.ledger.database import Database
from hedgecast.ledger.journal import Entry
from hedgecast.ledger.schema import NO_ID, EarlierReports, StoredRows
from hedgecast.stream.settling import UNKNOWN


class WindBack(NamedTuple):
    """A time after `latest` was mistyped, if it came before this `batch`, and so with a forecast `before_id`."""

    latest: float
    before_id: int
    batch: int


class InForce(NamedTuple):
    """What the rebuilds that have not been undone come to: the batches that are `left_out`, and the `wind_backs`."""

    left_out: frozenset[int]
    wind_backs: tuple[WindBack, ...]

    @classmethod
    def of(cls, entries: list[Entry], without: Iterable[int] = ()) -> "InForce":
        """From the journal, and then `without` some more. A rebuild undoes earlier batches, so the latest decides."""
        left_out = set(without)
        wind_backs = []
        for entry in reversed(entries):
            if entry.kind == "rebuild" and entry.batch not in left_out:
                left_out.update(entry.details["without"])
                # Format 2 has no such time, since it wrote the new ones over the old.
                if (latest := entry.details.get("latest")) is not None:
                    wind_backs.append(WindBack(latest, entry.details["before_id"], entry.batch))
        return cls(frozenset(left_out), tuple(wind_backs))


def keep_reports(database: Database, ids: Ints) -> None:
    """Keep what these rows now say of their outcomes, before that is replaced."""
    stored = database.by_id(ids, "id", *StoredRows.REPORT)
    earlier = database.earlier_reports(ids)
    kept = set(zip(earlier.id.tolist(), earlier.outcome_batch.tolist(), strict=True))
    is_new = np.array(
        [pair not in kept for pair in zip(stored.id.tolist(), stored.outcome_batch.tolist(), strict=True)], bool
    )
    if (is_new := is_new & stored.has_report).any():
        database.add_earlier_reports(stored.take(is_new))


def void_forecasts_of(database: Database, batch: int, rebuild: int) -> None:
    """The forecasts of a batch stay as they were issued, but a `rebuild` says that they are void."""
    stored = database.in_batch("batch", batch, "id", *StoredRows.REPORT)
    ids = stored.id
    keep_reports(database, ids)
    count = len(ids)
    report = StoredRows.of(
        outcome_batch=np.full(count, rebuild),
        void=np.ones(count, bool),
        known_at=np.full(count, math.nan),
        reported_at=stored.given_known_at,
        informs=np.full(count, NO_ID),
    )
    database.update(ids, report)


def choose_reports(database: Database, changed: frozenset[int], left_out: frozenset[int], repairs: set[int]) -> None:
    """For each row that some `changed` batch has reported on, let the latest report that is not left out stand.

    The batches that are `repairs` took their times from the report before them, and lose those if it is left out.
    """
    touched = [
        rows.id
        for batch in changed
        for rows in (database.in_batch("outcome_batch", batch, "id"), database.earlier_reports_in(batch))
    ]
    if not len(ids := np.unique(np.concatenate([np.empty(0, np.int64), *touched]))):
        return
    keep_reports(database, ids)
    reports: EarlierReports = database.earlier_reports(ids)
    latest = dict.fromkeys(ids.tolist(), -1)  # The place of each row's report, where -1 stands for a blank one.
    has_lost_its_source = dict.fromkeys(latest, False)
    for place in np.argsort(reports.outcome_batch).tolist():
        row, batch = reports.id[place], reports.outcome_batch[place]
        if batch not in repairs:
            has_lost_its_source[row] = batch in left_out and (latest[row] < 0 or has_lost_its_source[row])
        if batch not in left_out:
            latest[row] = place
    blank_last = {name: [*reports.cells[name], None] for name in StoredRows.REPORT}
    chosen = StoredRows(blank_last).take(np.array(list(latest.values())))
    is_orphan = np.array(list(has_lost_its_source.values())) & chosen.has_report
    chosen |= StoredRows.of(
        outcome=np.where(is_orphan & chosen.void, UNKNOWN, chosen.outcome),
        undated=chosen.undated | is_orphan,
        reported_at=np.where(is_orphan, math.nan, chosen.reported_at),
    )
    database.update(ids, chosen)


def first_with_its_settings(entries: list[Entry]) -> int:
    """The id of the first forecast that was issued with the present settings."""
    changes = (entry for entry in entries if entry.kind == "rebuild" and entry.details["settings"])
    return max((int(entry.details["before_id"]) for entry in changes), default=0)
