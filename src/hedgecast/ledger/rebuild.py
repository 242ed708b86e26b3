"""Learning again from a ledger's whole history."""

import math
import warnings

import numpy as np

from hedgecast.inputs.times import Moment, moment, show
from hedgecast.ledger import events, journal
from hedgecast.ledger.database import Database
from hedgecast.ledger.journal import Entry
from hedgecast.ledger.learner import Learner
from hedgecast.ledger.relearning import Relearning, Slips
from hedgecast.ledger.schema import NO_BATCH, NO_ID, StoredRows
from hedgecast.ledger.session import Session
from hedgecast.online.context import ContextRecalibration
from hedgecast.saving import dumps, loads, require, usable_text
from hedgecast.stream.settling import UNKNOWN
from hedgecast.stream.streaming import Streaming


def rebuild(
    session: Session, forecaster: Streaming | None, without: set[int], back_to: Moment | None, reason: str | None
) -> None:
    """Replace the session's learner by one that has been through the history as it now stands."""
    old = session.learner
    database = session.database
    database.lock_state(wait=True)
    entries = journal.entries(database)
    rebuilds = [entry.details for entry in entries if entry.kind == "rebuild"]
    left_out = {batch for details in rebuilds for batch in details["without"]}

    slips = _slips(old, entries, without - left_out, back_to, left_out)
    kinds = {entry.batch: entry.kind for entry in entries}
    removed = {key: was for batch in slips.batches for key, was in _take_out(old, batch, kinds.get(batch)).items()}

    # A forecaster with other settings would have issued other forecasts, and it is those that its promise is about.
    own_from = max((details["before_id"] for details in rebuilds if details["settings"]), default=0)
    if forecaster is not None:
        _check_same_inputs(old.forecaster, forecaster)
        _replace_origin(database, forecaster, old.notes.last_batch)
        own_from = old.next_id

    learner = _first_learner(old)
    first_id = learner.next_id
    relearning = Relearning(learner, old, own_from, slips)
    for entry in entries:
        if entry.kind in events.EVENTS and entry.batch not in left_out | slips.batches:
            relearning.run_to(entry.details["before_id"] - 1)
            events.apply(learner, entry.kind, entry.rows, entry.details)
    relearning.finish()
    if not slips:  # Format 1 has no record of the calls that only moved the clock.
        learner.stream.clock.restore(old.stream.clock.dump())
    learner.take_over_from(old, keeps_promise=forecaster is None)

    session.learner = learner
    session.record(
        "rebuild",
        learner.next_id - first_id,
        reason=reason,
        before_id=learner.next_id,
        settings=forecaster and repr(forecaster),
        without=sorted(slips.batches),
        back_to=None if back_to is None else show(slips.after, old.stream.clock.unit),
        removed=removed,
    )
    learner.save()


def _slips(old: Learner, entries: list[Entry], without: set[int], back_to: Moment | None, left_out: set[int]) -> Slips:
    """What this rebuild takes out. Winding the clock back takes out every advance beyond that time."""
    if back_to is None:
        return Slips(frozenset(without))
    latest, unit = moment(back_to, "back_to")
    old.stream.clock.keep_to(unit, "ledger")
    too_far = {entry.batch for entry in entries if entry.kind == "advance" and entry.details["to"] > latest}
    return Slips(frozenset(without | (too_far - left_out)), latest)


def _take_out(old: Learner, batch: int, kind: str | None) -> dict[str | None, float]:
    """Take a batch out of the history, and return any outcomes that it had brought. A single call has no `kind`."""
    if kind in events.EVENTS:
        return {}
    require(kind in (None, "forecast", "outcome"), f"batch {batch} is a repair: undo it with another repair")
    database = old.database
    if made := database.in_batch("batch", batch, "id"):  # The forecasts stay as they were issued, but they are void.
        database.update(made.id, _unreported(len(made)) | StoredRows.of(void=np.ones(len(made), bool)))
        return {}
    told = database.in_batch("outcome_batch", batch, "id", "key", "outcome")
    require(told or kind, f"{database.location} has no batch {batch}: `hedgecast ledger log` lists them")
    blanks = StoredRows.of(outcome=np.full(len(told), UNKNOWN), outcome_batch=np.full(len(told), NO_BATCH))
    database.update(told.id, _unreported(len(told)) | blanks)
    return dict(zip(told.key, told.outcome.astype(old.algorithm.outcome_type).tolist(), strict=True))


def _unreported(count: int) -> StoredRows:
    return StoredRows.of(known_at=np.full(count, math.nan), informs=np.full(count, NO_ID))


def _first_learner(old: Learner) -> Learner:
    """The ledger's learner as it was before its first row."""
    database = old.database
    database.drop_open(None)
    learner = Learner(database, _origin(database, old.forecaster))
    learner.dated = old.dated
    if isinstance(learner.algorithm, ContextRecalibration) and isinstance(old.algorithm, ContextRecalibration):
        learner.algorithm.learned_as_labels = old.algorithm.learned_as_labels  # The history was stored that way.

    # Ids and row numbers go on from those of a warm start, even if it is gone.
    first_id, _ = database.id_range()
    first_id = old.next_id if first_id is None else first_id
    counts = learner.stream.counts
    require(counts.issued <= first_id, "the new forecaster must be a fresh one, or one that only `fit` has warmed up")
    learner.notes.skipped = first_id - counts.issued
    learner.notes.last_id = first_id - 1
    counts.voided += learner.notes.skipped
    counts.dropped += learner.notes.skipped
    counts.issued = first_id
    return learner


def _origin(database: Database, current: Streaming) -> Streaming:
    """The forecaster as it was when the ledger began."""
    if "origin" not in (texts := database.state("origin")):
        warnings.warn(
            "this ledger began in format 1, which kept neither a warm start nor a reset of the tracker, so it is "
            "relearned from its rows alone",
            stacklevel=1,
        )
        fresh = type(current)(**current.settings())
        fresh.stream.draws = fresh.algorithm.draws_from(current.stream.draws.entropy)
        texts = {"origin": dumps(fresh)}
        database.put_state(texts)
    found: Streaming = loads(texts["origin"], f"the first state in {database.location}")
    return found


def _replace_origin(database: Database, forecaster: Streaming, last_batch: int) -> None:
    """The earlier one is kept under another name."""
    texts = {"origin": usable_text(forecaster)}
    if had := database.state("origin").get("origin"):
        texts[f"origin until batch {last_batch}"] = had
        if _is_warm(loads(had, "its first state")) and not _is_warm(forecaster):
            warnings.warn(
                "this ledger began from a warm start, which the new settings lack: it has learned its own rows alone. "
                "To keep one, pass a forecaster that `fit` has warmed up",
                stacklevel=1,
            )
    database.put_state(texts)


def _is_warm(forecaster: Streaming) -> bool:
    fresh = type(forecaster)(**forecaster.settings())
    return not all(map(np.array_equal, forecaster.algorithm.state, fresh.algorithm.state))


def _check_same_inputs(old: Streaming, new: Streaming) -> None:
    require(isinstance(new, Streaming), f"rebuild needs a forecaster, not {new!r:.80}")
    shapes = {(each.n_classes, each.gives_vector, each.gives_probabilities) for each in (old.algorithm, new.algorithm)}
    require(len(shapes) == 1, f"the new forecaster must be of the same kind as {old!r}, with as many classes")
    for name in ("groups", "features", "models", "scale", "takes_score"):
        had, has = (getattr(each, name, 1 if name == "models" else None) for each in (old, new))
        require(had == has, f"the history was stored with {name}={had!r}, so the new forecaster cannot have {has!r}")
    had, has = list(old.amount_columns), list(new.amount_columns)
    require(had == has, f"the history was stored for costs that vary with {had}, and not with {has}")
    if old.stream.counts.issued:
        new.stream.clock.check_unit(old.stream.clock.unit, 0)
