"""Bringing a process's learner up to date with what others have stored."""

import time

import numpy as np

from hedgecast.ledger.journal import Reports, work_in
from hedgecast.ledger.learner import Learner
from hedgecast.ledger.schema import JournalRows
from hedgecast.migrate.histories import with_todays_void
from hedgecast.stream.settling import are_possible

BURST = 30
SECONDS_APART = 1.0


class Pace:
    """How often a worker catches up for a single call: at once while others write seldom, and else once a second.

    Catching up costs about as much for a thousand calls as for a few, so this keeps each worker's share of it small.
    """

    def __init__(self) -> None:
        self._credit = float(BURST)
        self._asked_at = time.monotonic()

    def allows(self) -> bool:
        """Whether it may now. If so, that is counted."""
        now = time.monotonic()
        self._credit = min(self._credit + (now - self._asked_at) / SECONDS_APART, BURST)
        self._asked_at = now
        is_allowed = self._credit >= 1
        self._credit -= is_allowed
        return is_allowed


def caught_up(learner: Learner) -> Learner:
    """The learner with all that its transaction sees. It is loaded afresh if it knows a batch that the ledger lacks."""
    database = learner.database
    seen = learner.unsaved_batches
    unseen = database.unsaved_batches(after=max(seen, default=0))
    progress = database.progress
    if (len(seen) + len(unseen), learner.unsaved_marks + unseen.mark.sum()) != (progress.batches, progress.marks):
        # Either one that began earlier has finished later, or a failover or a restore has lost some.
        unseen = database.unsaved_batches(after=0)
        marks = dict(zip(unseen.batch.tolist(), unseen.mark.tolist(), strict=True))
        if seen.items() <= marks.items():
            unseen = unseen.take(~np.isin(unseen.batch, list(seen)))
        else:
            learner = Learner.loaded(database)
    learner.is_behind = False
    if unseen:
        _take_in(learner, unseen)
    return learner


def _take_in(learner: Learner, batches: JournalRows) -> None:
    are_forecasts = np.array(batches.kind) == "forecast"
    reports = Reports.of_work(work_in(batches.take(~are_forecasts)))
    # A batch of forecasts lists each one's id, and how many outcomes its maker had been handed.
    made = work_in(batches.take(are_forecasts)).reshape(-1, 2).astype(np.int64)
    ids, reports_seen = made[np.argsort(made[:, 0])].T
    stored = learner.database.by_id(ids, *learner.columns)
    reports = reports._replace(outcome=with_todays_void(reports.outcome, learner.algorithm.kind))
    if len(stored) != len(ids) or not are_possible(reports.outcome, learner.algorithm.kind):
        raise learner.database.damaged("its forecasts and its journal disagree")
    for batch, mark in zip(batches.batch.tolist(), batches.mark.tolist(), strict=True):
        learner.note_batch(batch, mark)

    # An outcome that is learned before a forecast whose maker had not seen it was, in effect, still open.
    handed = learner.notes.reports + np.searchsorted(np.sort(reports.informs), ids, side="right")
    missed = np.maximum(handed - reports_seen, 0)
    rows = learner.as_chosen(learner.rows_of(stored), learner.acted(stored))
    unit = learner.stream.clock.unit
    if unit == "rows":  # Each maker counted only the rows that it had seen.
        rows.issued[:] = learner.stream.counts.issued + np.arange(len(rows))
    learner.play_stored(rows, unit, reports, stored.forecast)
    learner.count_as_open(int(missed.sum()))
    learner.stream.counts.most_open = max(learner.stream.counts.most_open, int(missed.max(initial=0)))
