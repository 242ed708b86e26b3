"""Bringing a process's learner up to date with what others have stored."""

import numpy as np

from hedgecast.ledger.database import Database
from hedgecast.ledger.journal import Reports, work_in
from hedgecast.ledger.learner import Learner
from hedgecast.ledger.schema import JournalRows, StoredRows
from hedgecast.stream.settling import VOID


def current(database: Database, kept: Learner | None) -> Learner:
    """A learner that knows all that this transaction sees: the one that was `kept`, if it is still of use."""
    generation, n_unsaved = database.progress()
    learner = kept
    if learner is None or learner.generation != generation or len(learner.unsaved_batches) > n_unsaved:
        learner = Learner.loaded(database, generation)
    learner.pending.database = database
    if n_unsaved > len(learner.unsaved_batches):
        _take_in(learner, _unseen(learner, n_unsaved))
    return learner


def _unseen(learner: Learner, n_unsaved: int) -> JournalRows:
    seen = learner.unsaved_batches
    batches = learner.database.unsaved_batches(after=max(seen, default=0))
    if len(seen) + len(batches) < n_unsaved:  # One that began earlier has finished later.
        batches = learner.database.unsaved_batches(after=0)
        batches = batches.take(~np.isin(batches.batch, list(seen)))
    return batches


def _take_in(learner: Learner, batches: JournalRows) -> None:
    are_forecasts = np.array(batches.kind) == "forecast"
    reports = Reports.of_work(work_in(batches.take(~are_forecasts)))
    # A batch of forecasts lists each one's id, and how many outcomes its maker had been handed.
    made = work_in(batches.take(are_forecasts)).reshape(-1, 2).astype(np.int64)
    ids, reports_seen = made[np.argsort(made[:, 0])].T
    stored = learner.database.by_id(ids, *StoredRows.INPUTS)
    is_outcome = (reports.outcome >= VOID) & (reports.outcome <= learner.algorithm.highest_outcome())
    if len(stored) != len(ids) or not is_outcome.all():
        raise learner.database.damaged("its forecasts and its journal disagree")

    # An outcome that is learned before a forecast whose maker had not seen it was, in effect, still open.
    handed = learner.notes.reports + np.searchsorted(np.sort(reports.informs), ids, side="right")
    missed = np.maximum(handed - reports_seen, 0)
    learner.play(learner.rows_of(stored), learner.stream.clock.unit, reports, stored.forecast)
    learner.count_as_open(int(missed.sum()))
    learner.stream.counts.most_open = max(learner.stream.counts.most_open, int(missed.max(initial=0)))
    for batch in batches.batch.tolist():
        learner.note_batch(batch)
