"""Moving old, closed rows to an archive. The learner is left as it is, and a checkpoint stands in for them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from hedgecast.inputs.arrays import Ints
from hedgecast.inputs.times import Moment, moment, show
from hedgecast.ledger import archive, checkpoint, events, journal, redoing
from hedgecast.ledger.checkpoint import Checkpoint
from hedgecast.ledger.database import Conflict, Database
from hedgecast.ledger.learner import Learner, Present
from hedgecast.ledger.results import Removed
from hedgecast.ledger.schema import NO_ID, EarlierReports, StoredRows, random_keys
from hedgecast.ledger.session import Session
from hedgecast.ledger.shedding import delete_rows, drop_from_journal
from hedgecast.ledger.times import last_id_before
from hedgecast.ledger.undoing import InForce, Withdrawals

PAGE_ROWS = 100_000


class Old(NamedTuple):
    """Of the forecasts from before some time: the ids of those that have `closed`, and how many have not."""

    closed: Ints
    still_open: int
    last_id: int


class _Made(NamedTuple):
    """A checkpoint that is yet to be stored: the learner's `texts`, and its `open` forecasts."""

    checkpoint: Checkpoint
    texts: dict[str, str]
    open: StoredRows


def old_rows(learner: Learner, present: Present, before: Moment) -> Old:
    """Those that were issued before this time. Where time is in rows, it is a row's number."""
    time, unit = moment(before, "before")
    clock = learner.stream.clock
    if learner.dated is not None and (clock.unit, unit) != ("rows", "numbers"):
        clock.keep_to(unit, "ledger")
    last = last_id_before(learner.database, time, learner.notes.last_id)
    ids = np.concatenate([np.empty(0, np.int64), *(page.id for page in learner.database.pages(last, PAGE_ROWS, "id"))])
    closed = np.setdiff1d(ids, present.open)
    return Old(closed, len(ids) - len(closed), int(ids.max(initial=NO_ID)))


def prune(session: Session, before: Moment, path: Path) -> Removed:
    """Archive the old rows and make the checkpoint in a trial, and then delete."""
    database = session.database
    database.lock_state(wait=True)
    old = old_rows(session.learner, session.learner.present(), before)
    if not len(old.closed):
        return Removed(0, old.still_open)
    archive.check_room(path, len(old.closed))
    with archive.drafting(path) as draft:
        with database.trial() as trial:
            own = Session.on(trial)
            seen = session.learner.notes.last_batch
            archive.write(draft, trial, own.learner.present(), old.closed)
            made = _checkpoint_at(own, old.last_id)
        session.learner = redoing.caught_up_since(database, own.learner, seen)
        _refuse_changes_since(database, seen, old)
        _delete(session, old.closed, made)
        when = show(*moment(before, "before"))
        session.record("prune", len(old.closed), before=when, archive=path.name, checkpoint=made.checkpoint[:-1])
    return Removed(len(old.closed), old.still_open)


def _checkpoint_at(session: Session, last_id: int) -> _Made:
    """Relearn up to this forecast, or to the present checkpoint if that is later."""
    database = session.database
    last_batch = int(database.by_id(np.array([last_id]), "batch").batch[0])
    if earlier := Checkpoint.of(database):
        last_id = max(last_id, earlier.last_id)
        last_batch = max(last_batch, earlier.last_batch)
    relearning = redoing.begun(session)
    relearning.run_to(last_id)
    learner = relearning.learner
    learner.notes.last_id = learner.notes.last_removed = last_id
    learner.notes.withdrawn = 0  # They are all about to be deleted.
    made = Checkpoint(last_id, last_batch, InForce.now(database).choice, batch=0)
    return _Made(made, learner.texts(checkpoint.PREFIX), checkpoint.open_forecasts_in(database))


def _refuse_changes_since(database: Database, batch: int, old: Old) -> None:
    overridden = [
        entry.details.get("ids", ()) for entry in journal.entries(database, "override") if entry.batch > batch
    ]
    changed = np.concatenate([database.ids_above("outcome_batch", batch, old.last_id), *overridden])
    if np.isin(changed, old.closed).any():
        raise Conflict(f"old rows of {database.location} have changed meanwhile. Nothing was changed: try again")


def _delete(session: Session, ids: Ints, made: _Made) -> None:
    """Delete these rows, and those of earlier prunings. Any that a learner has yet to go through only loses its key."""
    learner = session.learner
    database = session.database
    learner.flush()
    last_id = made.checkpoint.last_id
    keys: set[str] = set()
    withdrawals = Withdrawals.of(database)
    for start in range(0, len(ids), PAGE_ROWS):
        page = database.by_id(ids[start : start + PAGE_ROWS], "id", "key", "batch", "void", "at_checkpoint")
        keys.update(filter(None, page.key))
        # One that was withdrawn after the last checkpoint had issued it is counted by the stream.
        uncounted = withdrawals.among(page) & [cell is None for cell in page.at_checkpoint]
        learner.notes.withdrawn = max(learner.notes.withdrawn - int(np.count_nonzero(uncounted)), 0)
    drop_from_journal(database, ids, keys)

    retrainings = [entry for entry in journal.entries(database, "retrained") if entry.details["before_id"] > last_id]
    needed = [
        made.open.id,
        database.open_ids(),
        database.ids_above("informs", last_id, last_id),
        *(events.warm_rows_in(entry.details, entry.rows)[:, 0] for entry in retrainings),
    ]
    pruned = np.union1d(ids, database.having("pruned", last_id, "id").id)
    stays = np.isin(pruned, np.concatenate(needed))
    delete_rows(learner, pruned[~stays])
    count = int(np.count_nonzero(stays))
    database.delete(pruned[stays], EarlierReports)
    keyless = StoredRows.of(key=random_keys(count), freed_key=[None] * count, pruned=np.ones(count, bool))
    database.update(pruned[stays], keyless)

    were_open = database.having("at_checkpoint", last_id, "id").id
    database.update(were_open, StoredRows.of(at_checkpoint=[None] * len(were_open)))
    database.update(made.open.id, StoredRows.of(at_checkpoint=made.open.at_checkpoint))
    database.put_state(made.texts)
