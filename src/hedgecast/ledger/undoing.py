"""Taking batches out of the history, and putting them back. Nothing is lost: the journal says which ones count."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Bools, Ints
from hedgecast.ledger import journal
from hedgecast.ledger.database import Database
from hedgecast.ledger.journal import Entry
from hedgecast.ledger.reports import Said, all_said_of, put_reports, repeats_of, standing_reports
from hedgecast.ledger.schema import NO_ID, StoredRows
from hedgecast.stream.settling import UNKNOWN, VOID


class WindBack(NamedTuple):
    """A time after `latest` was mistyped, if it came before this `batch`, and so with a forecast `before_id`."""

    latest: float
    before_id: int
    batch: int


class InForce(NamedTuple):
    """What the rebuilds that have not been undone come to.

    Attributes
    ----------
    left_out : frozenset of int
        The batches that no longer count.
    wind_backs : tuple of WindBack
    choice : int
        The rebuild that chose the present settings, or 0 if they are those that the ledger began with.
    """

    left_out: frozenset[int]
    wind_backs: tuple[WindBack, ...]
    choice: int

    @classmethod
    def of(cls, entries: list[Entry], without: Iterable[int] = ()) -> "InForce":
        """From the journal, and then `without` some more. A rebuild undoes earlier batches, so the latest decides."""
        left_out = set(without)
        wind_backs = []
        choice = 0
        for entry in reversed(entries):
            if entry.kind == "rebuild" and entry.batch not in left_out:
                left_out.update(entry.details["without"])
                # Format 2 has no such time, since it wrote the new ones over the old.
                if (latest := entry.details.get("latest")) is not None:
                    wind_backs.append(WindBack(latest, entry.details["before_id"], entry.batch))
                if entry.details["settings"] and not entry.details.get("is_restored"):
                    choice = max(choice, entry.batch)
        return cls(frozenset(left_out), tuple(wind_backs), choice)

    @classmethod
    def now(cls, database: Database) -> "InForce":
        """As the journal stands."""
        return cls.of(journal.entries(database, "rebuild"))


class TakenOut(NamedTuple):
    """The outcomes that have been `removed`, by key, and how many `stand` on the word of each other batch."""

    removed: dict[str | None, Any]
    stand: Counter[int]


class Withdrawals(NamedTuple):
    """The batches that are `left_out`, and those of their forecasts that another has `sent_again`, with its times."""

    left_out: frozenset[int]
    sent_again: Said

    @classmethod
    def of(cls, database: Database, left_out: frozenset[int] | None = None) -> "Withdrawals":
        """By default, as the journal stands."""
        left_out = InForce.now(database).left_out if left_out is None else left_out
        repeats = repeats_of(database, "forecast") if left_out else ()
        again = [Said.of(np.empty(0, np.int64))]
        ids = None
        for said in (said for said in repeats if said.batch[0] not in left_out):
            ids = database.in_batches("batch", left_out, "id").id if ids is None else ids
            again.append(said.take(np.isin(said.id, ids)))
        return cls(left_out, Said.joined(*again))

    def ids(self, database: Database) -> Ints:
        """Those of the forecasts that no call which counts has asked for."""
        return np.setdiff1d(database.in_batches("batch", self.left_out, "id").id, self.sent_again.id)

    def among(self, stored: StoredRows) -> Bools:
        """Whether each row is one of those, and no repair has brought it back. It reads `id`, `batch` and `void`."""
        return np.isin(stored.batch, list(self.left_out)) & stored.void & ~np.isin(stored.id, self.sent_again.id)


def choose_reports(
    database: Database, entries: list[Entry], before: frozenset[int], left_out: frozenset[int], rebuild: int
) -> TakenOut:
    """Other batches are left out than `before`, by this `rebuild`. Give each row the report that it has without them.

    A forecast whose batch is left out stays as it was issued, but is *withdrawn*: a rebuild says that it is void.
    """
    changed = before ^ left_out
    were_withdrawn, withdrawn = (Withdrawals.of(database, batches).ids(database) for batches in (before, left_out))
    _refuse_keys_taken_since(database, np.setdiff1d(were_withdrawn, withdrawn))
    touched = [
        database.in_batches("outcome_batch", changed, "id").id,
        database.earlier_reports_in(changed).id,
        *(said.id for said in repeats_of(database, "outcome", "correct", "void") if said.batch[0] in changed),
        np.setxor1d(were_withdrawn, withdrawn),
    ]
    columns = "id", "key", "outcome", "outcome_batch", "freed_key", "pruned"
    had = database.by_id(np.unique(np.concatenate(touched)), *columns)
    had = had.take(~had.pruned & np.equal(np.array(had.freed_key, object), None))  # type: ignore[call-overload]

    said = Said.joined(
        all_said_of(database, had.id),
        Said.of(np.intersect1d(had.id, np.setdiff1d(withdrawn, were_withdrawn)), batch=rebuild, outcome=VOID),
    )
    is_by_rebuild = np.isin(said.batch, batches_of(entries, "rebuild"))
    counts = np.where(is_by_rebuild, np.isin(said.id, withdrawn), ~np.isin(said.batch, list(left_out)))
    reports = standing_reports(had.id, said.take(counts), batches_of(entries, "correct", "void", "rebuild"))
    put_reports(database, reports)

    was_taken_out = np.isin(had.outcome_batch, list(left_out - before)) & (had.outcome != UNKNOWN)
    removed = had.take(was_taken_out & (reports.outcome == UNKNOWN))
    stand = was_taken_out & (reports.outcome == had.outcome) & (reports.outcome_batch > had.outcome_batch)
    return TakenOut(
        dict(zip(removed.key, removed.cells["outcome"], strict=True)),
        Counter(reports.outcome_batch[stand & ~reports.void].tolist()),
    )


def batches_of(entries: list[Entry], *kinds: str) -> list[int]:
    """The numbers of the batches of these kinds."""
    return [entry.batch for entry in entries if entry.kind in kinds]


def first_with_its_settings(entries: list[Entry]) -> int:
    """The id of the first forecast that was issued with the present settings."""
    changes = (entry for entry in entries if entry.kind == "rebuild" and entry.details["settings"])
    return max((int(entry.details["before_id"]) for entry in changes), default=0)


def _refuse_keys_taken_since(database: Database, ids: Ints) -> None:
    if keys := list(filter(None, database.by_id(ids, "freed_key").freed_key)):
        holder = database.by_key(keys[:1], "id", "batch")
        which = f"batch {holder.batch[0]}" if holder.id[0] != NO_ID else "the later forecasts"
        raise InputError(
            f"that would put back {len(keys):,} forecasts whose keys, such as {keys[0]!r}, have been forecast again "
            f"since. Nothing was changed. To go back to them, take out {which}, and then send them again"
        )
