"""Changing a ledger's history and learning from it again, as one transaction that keeps no writer waiting for long."""

from collections.abc import Callable
from contextlib import nullcontext

from hedgecast.ledger import journal, origins
from hedgecast.ledger.checkpoint import Checkpoint
from hedgecast.ledger.database import Conflict, Database
from hedgecast.ledger.learner import Learner
from hedgecast.ledger.relearning import Relearning
from hedgecast.ledger.resending import vacancies_in
from hedgecast.ledger.session import Session
from hedgecast.ledger.undoing import InForce
from hedgecast.online.context import Contextual
from hedgecast.saving import require, usable_text


def redo(session: Session, change: Callable[[Session], None], keeps_promise: bool = True) -> None:
    """Make a change to the history, and replace the session's learner by one that has been through all of it.

    Where other writers would wait, both are done in a trial. The change is then made again for good, and the new
    learner takes in what has been stored meanwhile.
    """
    database = session.database
    database.lock_state(wait=True)
    with database.trial() if database.HAS_ONE_WRITER else nullcontext(database) as trial:
        own = session if trial is database else Session.on(trial)
        seen = own.learner.notes.last_batch
        before = InForce.now(trial)
        relearning = begun(own, change)
        relearning.run_to(own.learner.notes.last_id, with_next_events=True)
    if trial is not database:
        session.learner = caught_up_since(database, own.learner, seen)
        change(session)
        database.take_learning_from(trial)
        relearning.move_to(session.learner, seen)
    old = session.learner
    relearning.finish()

    session.learner = learner = relearning.learner
    # Format 1 has no record of the calls that only moved the clock.
    clock = old.stream.clock
    if relearning.in_force[:2] == before[:2] and clock.unit != "rows" and clock.now > learner.stream.clock.now:
        learner.stream.clock.restore(clock.dump())
    learner.take_over_from(old, keeps_promise)
    learner.notes.vacancies = [*vacancies_in(database, relearning.entries, relearning.in_force.left_out, old.next_id)]
    usable_text(learner.forecaster)


def begun(session: Session, change: Callable[[Session], None] = lambda session: None) -> Relearning:
    """Make a change, and start a new learner on the history. The session's own has no open forecasts afterwards."""
    old = session.learner
    database = session.database
    counted = database.count_forecasts() - old.notes.withdrawn
    before_first = old.stream.counts.issued - old.notes.surplus - counted
    change(session)
    database.drop_all_open()
    checkpoint = Checkpoint.of(database)
    if checkpoint is None or checkpoint.choice != InForce.now(database).choice:
        return Relearning(_first_learner(old, before_first, checkpoint), old, checkpoint)
    relearning = Relearning(checkpoint.learner(database), old, checkpoint)
    relearning.go_on_from(checkpoint)
    return relearning


def caught_up_since(database: Database, tried: Learner, batch: int) -> Learner:
    """The ledger's learner now, after a trial that saw up to this batch. No two rebuilds may cross."""
    learner = Session.on(database).learner
    kinds = {entry.kind for entry in journal.entries(database) if entry.batch > batch}
    if kinds & {"rebuild", "erase", "prune"} or learner.identity != tried.identity:
        raise Conflict(f"{database.location} was rebuilt by another meanwhile. Nothing was changed: try again")
    return learner


def _first_learner(old: Learner, before_first: int, checkpoint: Checkpoint | None) -> Learner:
    """The ledger's learner as it was before its first row, by when it had issued so many forecasts."""
    database = old.database
    learner = Learner(database, origins.present_one(database, old.forecaster))
    learner.stream.watch.is_upgraded = False  # The whole history is learned fairly.
    learner.first_kept = old.first_kept
    if isinstance(learner.algorithm, Contextual) and isinstance(old.algorithm, Contextual):
        learner.algorithm.learned_as_labels = old.algorithm.learned_as_labels  # The history was stored that way.

    # Row numbers go on from those of a warm start and of the pruned rows.
    counts = learner.stream.counts
    missing = before_first - counts.issued
    require(missing >= 0 or checkpoint, "the new forecaster must be a fresh one, or one that only `fit` has warmed up")
    counts.add_void(max(missing, 0))
    learner.notes.skipped = counts.voided
    learner.notes.surplus = max(-missing, 0)
    if checkpoint:
        learner.notes.version = checkpoint.learner(database).notes.version
    return learner
