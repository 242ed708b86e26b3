"""The right file, after a wrong one has been taken out: its forecasts get the keys, and its outcomes the place."""

from typing import NamedTuple

import numpy as np

from hedgecast.inputs.arrays import Bools, Floats, Ints
from hedgecast.ledger import journal
from hedgecast.ledger.database import Database
from hedgecast.ledger.journal import Entry, Reports
from hedgecast.ledger.learner import Learner
from hedgecast.ledger.reports import all_said_of, put_reports, standing_reports
from hedgecast.ledger.schema import NO_ID, StoredRows, random_keys
from hedgecast.ledger.times import stamp_from
from hedgecast.ledger.undoing import InForce, Withdrawals, batches_of
from hedgecast.stream.settling import UNKNOWN


class Vacancy(NamedTuple):
    """Where outcomes were taken out: before the forecast `informs`, between the stamps `since` and `until`."""

    informs: int
    since: float
    until: float


class Filling(NamedTuple):
    """For each of a call's outcomes: whether it `fills` a vacancy, when it counts as known, and what it informs."""

    fills: Bools
    known_at: Floats
    informs: Ints


def are_free(database: Database, stored: StoredRows) -> Bools:
    """Whether each of these rows has been withdrawn, so that another may have its key."""
    return Withdrawals.of(database).among(stored) if stored.void.any() else stored.void


def free_keys(learner: Learner, ids: Ints) -> None:
    """Take the keys from these withdrawn rows."""
    _take_the_lock(learner)
    stored = learner.database.by_id(ids, "id", "key")
    learner.database.update(stored.id, StoredRows.of(key=random_keys(len(stored)), freed_key=stored.key))


def hand_on_outcomes(learner: Learner, old_ids: Ints, new_ids: Ints) -> None:
    """What was said of withdrawn rows' outcomes was said of their keys, and so holds for the rows that have those."""
    database = learner.database
    entries = journal.entries(database)
    said = all_said_of(database, old_ids)
    said = said.take(~np.isin(said.batch, batches_of(entries, "rebuild")))
    if not len(said.id):
        return
    order = np.argsort(old_ids)
    heirs = new_ids[order[np.searchsorted(old_ids[order], said.id)]]
    said = said._replace(id=heirs, informs=np.full(len(heirs), learner.next_id))
    database.add_earlier_reports(said.as_stored())
    said = said.take(~np.isin(said.batch, list(InForce.of(entries).left_out)))
    reports = standing_reports(np.unique(said.id), said, batches_of(entries, "correct", "void"))
    put_reports(database, reports)
    heard_at = np.minimum(reports.known_at, learner.stream.clock.now)
    handed = Reports(reports.id, reports.reported, heard_at, reports.informs)
    learner.hand_in(handed.take(~learner.is_unseen(reports.id)))


def vacancies_in(database: Database, entries: list[Entry], left_out: frozenset[int], last_id: int) -> list[Vacancy]:
    """One for each batch of outcomes that is left out, oldest first."""
    taken_out = database.earlier_reports_in(left_out - set(batches_of(entries, "correct", "void", "rebuild")))
    found = []
    for informs in np.unique(taken_out.informs[taken_out.informs != NO_ID]).tolist():
        if len(earlier := database.last_ids(1, informs - 1)):
            since, until = (stamp_from(database, first, last_id) for first in (int(earlier[0]), informs))
            found.append(Vacancy(informs, since, until))
    return found


def fill_vacancies(learner: Learner, reports: Reports, are_dated: bool) -> Filling:
    """Outcomes that are late now count as having come with a file that was taken out, if they were in time for that.

    The learner has those rows wrong until it relearns.
    """
    filling = Filling(np.zeros(len(reports.id), bool), reports.known.copy(), reports.informs.copy())
    settling = learner.stream.settling
    vacancies = [Vacancy(*each) for each in learner.notes.vacancies]
    if not (settling.has_deadline and vacancies and reports.id.min() < vacancies[-1].informs):
        return filling
    learner.must_know_all()
    database = learner.database
    stored = database.with_rulings(database.by_id(reports.id, "id", "issued_at", "dated_at", "settle_at"))
    deadline = stored.deadline(settling.age)[np.searchsorted(stored.id, reports.id)]
    waiting = learner.peek(reports.id)
    is_late = ~np.isin(reports.id, waiting.id[waiting.outcome == UNKNOWN]) | (reports.known > deadline)
    is_late &= ~learner.is_unseen(reports.id) & ~(are_dated & (reports.known > deadline))
    for vacancy in reversed(vacancies):  # The earliest that suits a row has the last word.
        fits = is_late & (reports.id < vacancy.informs) & (vacancy.since <= deadline)
        came_then = fits & ((not are_dated) | (reports.known <= vacancy.until))
        filling.informs[fits & ~filling.fills] = NO_ID  # Its own time places it, unless a vacancy does.
        filling.informs[came_then] = vacancy.informs
        filling.known_at[came_then & (not are_dated)] = vacancy.since
        filling.fills[fits] = True
    if filling.fills.any():
        _take_the_lock(learner)
        learner.count_as_unlearned(reports.id[filling.fills])
    return filling


def _take_the_lock(learner: Learner) -> None:
    """Other learners cannot follow what comes next from the journal, so this one is to be saved for them."""
    learner.must_know_all()
    learner.database.lock_state(wait=True)
    learner.must_be_saved = True
