"""Learning again from a ledger's whole history, perhaps with other settings, or without some of it."""

from dataclasses import replace
from typing import Any

from hedgecast.inputs import InputError
from hedgecast.inputs.times import Moment, moment, show
from hedgecast.ledger import events, journal, origins, overrides, undoing
from hedgecast.ledger.journal import Entry
from hedgecast.ledger.learner import Learner
from hedgecast.ledger.relearning import Relearning
from hedgecast.ledger.session import Session
from hedgecast.ledger.undoing import InForce
from hedgecast.online.context import ContextRecalibration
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
    """Put a rebuild on record, and replace the session's learner by one that has been through the history."""
    old = session.learner
    database = session.database
    database.lock_state(wait=True)
    entries = journal.entries(database)
    before = InForce.of(entries)
    size = database.count_forecasts()
    latest = None if back_to is None else _checked_time(old, back_to, size, allow_jump)
    if latest is not None:
        without = without | {
            entry.batch for entry in entries if entry.kind == "advance" and entry.details["to"] > latest
        }
    without = without - before.left_out
    restored = None if forecaster else _settings_to_restore(old, entries, without)
    forecaster = forecaster or restored

    details: dict[str, Any] = {
        "reason": reason,
        "before_id": old.next_id,
        "settings": forecaster and repr(forecaster),
        "is_restored": restored is not None,
        "without": sorted(without),
        "back_to": None if latest is None else show(latest, old.stream.clock.unit),
        "latest": latest,
        "removed": _outcomes_in(old, entries, without),
    }
    batch = session.record("rebuild", size, **details)
    entries = journal.entries(database)
    in_force = InForce.of(entries)
    repairs = {entry.batch for entry in entries if entry.kind in ("correct", "void")}
    undoing.choose_reports(database, before.left_out ^ in_force.left_out, in_force.left_out, repairs)
    overrides.choose_overrides(database, entries, before.left_out ^ in_force.left_out, in_force.left_out)
    for taken_out in in_force.left_out - before.left_out:
        undoing.void_forecasts_of(database, taken_out, batch)
    if forecaster is not None:
        origins.replace(database, old.forecaster, forecaster, batch)

    session.learner = learner = _first_learner(old, size)
    _relearn(learner, old, entries, in_force)
    if in_force == before:  # Format 1 has no record of the calls that only moved the clock.
        learner.stream.clock.restore(old.stream.clock.dump())
    learner.take_over_from(old, keeps_promise=forecaster is None)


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


def _settings_to_restore(old: Learner, entries: list[Entry], without: set[int]) -> Streaming | None:
    """If taking these batches out changes which choice of settings is the latest in force, the forecaster of that."""
    changes = [entry for entry in entries if entry.kind == "rebuild" and entry.details["settings"]]
    choices = {entry.batch for entry in changes if not entry.details.get("is_restored")}
    was, now = (max(choices - InForce.of(entries, taken_out).left_out, default=0) for taken_out in ((), without))
    if now == was:
        return None
    # Each forecaster is kept by the change that replaced it.
    replacing = min((entry.batch for entry in changes if entry.batch > now), default=None)
    return None if replacing is None else origins.replaced_by(old.database, replacing)


def _outcomes_in(old: Learner, entries: list[Entry], without: set[int]) -> dict[str | None, float]:
    """The outcomes that these batches brought, by key. Refuse any batch that cannot be taken out."""
    database = old.database
    kinds = {entry.batch: entry.kind for entry in entries}
    removed: dict[str | None, float] = {}
    for batch in without:
        kind = kinds.get(batch)  # The journal forgets a call for a single row.
        if kind in ("correct", "void", "rebuild") and batch < old.first_kept.batch:
            raise InputError(
                f"batch {batch} is a repair by an earlier release, which kept too little: undo it with another"
            )
        told = database.in_batch("outcome_batch", batch, "key", "outcome")
        is_known = kind or told or database.earlier_reports_in(batch) or database.in_batch("batch", batch, "id")
        require(is_known, f"{database.location} has no batch {batch}: `hedgecast ledger log` lists them")
        if kind in (None, "outcome"):
            removed |= zip(told.key, told.outcome.astype(old.algorithm.outcome_type).tolist(), strict=True)
    return removed


def _first_learner(old: Learner, size: int) -> Learner:
    """The ledger's learner as it was before its first row. It has `size` rows now."""
    database = old.database
    database.drop_open(None)
    learner = Learner(database, origins.present_one(database, old.forecaster))
    learner.dated = old.dated
    learner.stream.watch.is_upgraded = False  # The whole history is learned fairly.
    learner.first_kept = old.first_kept
    if isinstance(learner.algorithm, ContextRecalibration) and isinstance(old.algorithm, ContextRecalibration):
        learner.algorithm.learned_as_labels = old.algorithm.learned_as_labels  # The history was stored that way.

    # Row numbers go on from those of a warm start, even if it is gone.
    skipped = old.stream.counts.issued - size - learner.stream.counts.issued
    require(skipped >= 0, "the new forecaster must be a fresh one, or one that only `fit` has warmed up")
    learner.count_as_void(skipped)
    learner.notes = replace(learner.notes, skipped=skipped, last_id=learner.stream.counts.issued - 1)
    return learner


def _relearn(learner: Learner, old: Learner, entries: list[Entry], in_force: InForce) -> None:
    # A forecaster with other settings would have issued other forecasts, and it is those that its promise is about.
    relearning = Relearning(learner, old, undoing.first_with_its_settings(entries), in_force)
    for entry in entries:
        if entry.kind in events.EVENTS and entry.batch not in in_force.left_out:
            relearning.run_to(entry.details["before_id"] - 1)
            events.apply(learner, entry.kind, entry.rows, entry.details)
    relearning.finish()
