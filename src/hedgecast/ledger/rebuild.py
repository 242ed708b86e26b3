"""Changing what counts of a ledger's history, or its settings, and putting that on record."""

import json
from typing import Any

from hedgecast.inputs import InputError
from hedgecast.inputs.times import Moment, moment, show
from hedgecast.ledger import journal, origins, overrides, periods, undoing
from hedgecast.ledger.checkpoint import Checkpoint
from hedgecast.ledger.journal import Entry
from hedgecast.ledger.learner import Learner
from hedgecast.ledger.session import Session
from hedgecast.ledger.undoing import InForce, Withdrawals
from hedgecast.saving import require
from hedgecast.stream.streaming import Streaming

MANY_MOVED = 0.1  # Of the rows.
FEWEST_MOVED = 10


def rebuild(
    session: Session,
    forecaster: Streaming | None,
    without: set[int],
    back_to: Moment | None,
    reason: str | None,
    allow_jump: bool,
) -> None:
    """All that a rebuild does to the history and the journal. The learner must then relearn."""
    old = session.learner
    database = session.database
    entries = journal.entries(database)
    before = InForce.of(entries)
    size = database.count_forecasts()
    latest = None if back_to is None else _checked_time(old, back_to, size, allow_jump)
    if latest is not None:
        without = without | {
            entry.batch for entry in entries if entry.kind == "advance" and entry.details["to"] > latest
        }
    without = without - before.left_out
    after = InForce.of(entries, without)
    _check_batches(old, entries, without)
    _check_against_pruning(old, entries, before.left_out ^ after.left_out, latest)
    restored = None if forecaster or after.choice == before.choice else _settings_of(old, entries, after.choice)

    details: dict[str, Any] = {
        "reason": reason,
        "before_id": old.next_id,
        "settings": (forecaster or restored) and repr(forecaster or restored),
        "is_restored": restored is not None,
        "without": sorted(without),
        "back_to": None if latest is None else show(latest, old.stream.clock.unit),
        "latest": latest,
        "dated": old.dated,
    }
    batch = session.record("rebuild", size, **details)
    entries = journal.entries(database)
    database.drop_digests(after.left_out - before.left_out)
    taken_out = undoing.choose_reports(database, entries, before.left_out, after.left_out, batch)
    overrides.choose_overrides(database, entries, before.left_out ^ after.left_out, after.left_out)
    details |= {"removed": taken_out.removed, "stand": sorted(taken_out.stand.items())}
    database.change_batch(batch, details=json.dumps(details))
    if before.left_out != after.left_out:
        periods.recount(database, *(Withdrawals.of(database, each.left_out).ids(database) for each in (before, after)))
    if new := restored or forecaster:
        periods.follow(old, new)
    if restored is not None:
        origins.replace(database, old.forecaster, restored, batch)
    elif forecaster is not None:
        checkpoint = Checkpoint.of(database)
        start = checkpoint.learner(database).forecaster if checkpoint and checkpoint.choice == before.choice else None
        origins.replace(database, old.forecaster, origins.warmed(database, old.forecaster, forecaster, start), batch)


def _checked_time(old: Learner, back_to: Moment, size: int, allow_jump: bool) -> float:
    """A mistyped time stands apart from the others. If many that run on from the rest would move, this one is it."""
    latest, unit = moment(back_to, "back_to")
    old.stream.clock.keep_to(unit, "ledger")
    later = old.database.dated_after(latest)
    if allow_jump or not later.rows:
        return latest
    is_many = later.rows >= max(FEWEST_MOVED, MANY_MOVED * size)
    if later.before is None or (is_many and later.last - later.first >= later.first - later.before):
        raise InputError(
            f"winding back to {show(latest, unit)} would take the times of {later.rows:,} of the {size:,} forecasts "
            f"for mistakes, from {show(later.first, unit)} to {show(later.last, unit)}. Nothing was changed. If that "
            "time is mistyped, mend it. If it is right, confirm it with --allow-jump, or allow_jump=True"
        )
    return latest


def _settings_of(old: Learner, entries: list[Entry], choice: int) -> Streaming | None:
    """The forecaster that this rebuild chose. It is kept by the change that replaced it."""
    later = (entry for entry in entries if entry.kind == "rebuild" and entry.batch > choice)
    replacing = min((entry.batch for entry in later if entry.details["settings"]), default=None)
    return None if replacing is None else origins.replaced_by(old.database, replacing)


def _check_batches(old: Learner, entries: list[Entry], without: set[int]) -> None:
    """Refuse any batch that cannot be taken out."""
    database = old.database
    listed = {entry.batch: entry for entry in entries}
    unlisted = without - listed.keys()  # The journal forgets a call for a single row.
    found = {
        *database.in_batches("batch", unlisted, "batch").batch,
        *database.in_batches("outcome_batch", unlisted, "outcome_batch").outcome_batch,
        *database.earlier_reports_in(unlisted).outcome_batch,
    }
    for batch in sorted(unlisted - found):
        raise InputError(f"{database.location} has no batch {batch}: `hedgecast ledger log` lists them")
    for entry in (listed[batch] for batch in sorted(without - unlisted)):
        require(entry.kind not in ("erase", "prune"), f"batch {entry.batch} deleted rows, which cannot be undone")
        require(
            entry.kind not in ("correct", "void", "rebuild") or entry.batch >= old.first_kept.batch,
            f"batch {entry.batch} is a repair by an earlier release, which kept too little: undo it with another",
        )
        require(
            not (entry.details.get("dated") is False and old.dated),
            f"batch {entry.batch} took out forecasts that had no times, and those since have: send them again instead",
        )


def _check_against_pruning(old: Learner, entries: list[Entry], changed: frozenset[int], latest: float | None) -> None:
    """Refuse to change what the checkpoint has learned, since the rows that it learned from are gone."""
    if (checkpoint := Checkpoint.of(old.database)) is None:
        return
    settings = {entry.batch for entry in entries if entry.kind == "rebuild" and entry.details["settings"]}
    for batch in sorted(changed):
        require(
            batch > checkpoint.last_batch,
            f"batch {batch} is as old as the rows that have been pruned, so it cannot be taken out or put back. "
            "`correct` and `void` still mend the rows that are left",
        )
        require(
            batch > checkpoint.batch or batch not in settings,
            f"rows have been pruned since batch {batch} changed the settings: give `rebuild` those that you want",
        )
    if latest is not None and latest < (clock := checkpoint.learner(old.database).stream.clock).now:
        raise InputError(
            f"the rows up to {show(clock.now, clock.unit)} have been pruned, so the clock cannot go back before that"
        )
