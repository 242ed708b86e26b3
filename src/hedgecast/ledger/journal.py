"""The journal's batches: as `log` lists them, and the work in each that another process's learner must take in."""

import json
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

import numpy as np

from hedgecast.inputs.arrays import Bools, Floats, Ints
from hedgecast.ledger.database import Database
from hedgecast.ledger.schema import NO_BATCH, JournalRows

# The details that are for a rebuild alone.
UNLISTED = ("warm", "again", "checkpoint", "dated")


@dataclass(frozen=True)
class Entry:
    """One line of a ledger's log.

    Attributes
    ----------
    batch : int
        Its number, for `rebuild(without=...)`.
    kind : str
        One of forecast, outcome, correct, void, override, advance, retrained, acknowledge, rebuild, erase and prune.
    made_at : datetime
        By the wall clock, in UTC.
    rows : int
        Those that it changed.
    details : dict
        For a repair: its `reason`, its `keys`, and what each one `was` and is `now`. For any call, `repeated` counts
        the rows that were so already.
    """

    batch: int
    kind: str
    made_at: datetime
    rows: int
    details: dict[str, Any]


class Reports(NamedTuple):
    """Outcomes as they were handed in. Each may inform the forecasts from the id `informs` on."""

    id: Ints
    outcome: Floats
    known: Floats
    informs: Ints

    @classmethod
    def of_work(cls, numbers: Floats) -> Self:
        """The reverse of `work`."""
        ids, outcomes, known, informs = numbers.reshape(-1, len(cls._fields)).T
        return cls(ids.astype(np.int64), outcomes, known, informs.astype(np.int64))

    def work(self) -> Floats:
        """As the journal keeps them, with a row for each."""
        return np.column_stack(self)

    def take(self, rows: Bools | Ints | slice) -> Self:
        """Some of them."""
        return type(self)(self.id[rows], self.outcome[rows], self.known[rows], self.informs[rows])

    def followed_by(self, later: Self) -> Self:
        """These, and then some more."""
        return self.of_work(np.concatenate((self.work(), later.work())))


NO_REPORTS = Reports.of_work(np.empty(0))


def work_in(rows: JournalRows) -> Floats:
    """All the numbers in some batches' work."""
    return np.frombuffer(b"".join(filter(None, rows.work)), "<f8").astype(np.float64)


def entries(database: Database, kind: str | None = None) -> list[Entry]:
    """Every batch that the journal has, or those of one kind, oldest first. The parts of a file make one."""
    rows = database.journal(kind)
    numbers = np.where(rows.part_of == NO_BATCH, rows.batch, rows.part_of).tolist()
    found: dict[int, Entry] = {}
    for batch, own_kind, made_at, size, text in zip(
        numbers, rows.kind, rows.made_at.tolist(), rows.size.tolist(), rows.details, strict=True
    ):
        entry = Entry(batch, str(own_kind), datetime.fromtimestamp(made_at, UTC), size, json.loads(text or "{}"))
        found[batch] = _joined(found[batch], entry) if batch in found else entry
    return list(found.values())


def log(database: Database, kind: str | None = None) -> tuple[Entry, ...]:
    """Of those, every repair and every call for more than one row."""
    listed = []
    for entry in entries(database, kind):
        for name in UNLISTED:
            entry.details.pop(name, None)
        if entry.details.keys() - {"repeated"} or entry.rows + entry.details.get("repeated", 0) > 1:
            listed.append(entry)
    return tuple(listed)


def _joined(first: Entry, part: Entry) -> Entry:
    both = first.details.keys() & part.details.keys() - {"reason"}
    details = first.details | part.details | {name: first.details[name] + part.details[name] for name in both}
    return replace(first, rows=first.rows + part.rows, details=details)
