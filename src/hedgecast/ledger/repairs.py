"""Replacing stored outcomes: `correct` and `void`. Each repair is put on record in the journal."""

from typing import Any

import numpy as np

from hedgecast.inputs.arrays import Bools, Floats, Ints
from hedgecast.ledger.journal import Reports
from hedgecast.ledger.keys import Keys
from hedgecast.ledger.learner import Learner
from hedgecast.ledger.reports import Said, keep_reports, put_reports
from hedgecast.ledger.results import Repaired
from hedgecast.ledger.retries import counted, digest_of, is_retry
from hedgecast.ledger.schema import NO_ID, RuledRows, StoredRows
from hedgecast.ledger.session import Call, Session
from hedgecast.ledger.write import look_up
from hedgecast.stream.settling import UNKNOWN, VOID, Outcomes

COLUMNS = ("key", "issued_at", "dated_at", "settle_at", *StoredRows.REPORT)


def repair(session: Session, keys: Keys, outcomes: Outcomes, reason: str | None) -> Repaired:
    """Give each key its outcome, or VOID, whatever it had."""
    learner = session.learner
    stored = session.database.with_rulings(look_up(session, keys, *COLUMNS))
    firsts = keys.first_good()
    for place in np.flatnonzero(outcomes != outcomes[firsts]):
        keys.refuse(place, f"key {keys.texts[place]!r} is given twice, with different outcomes")
    dropped = keys.settle()

    # An outcome that came too late to be learned from is changed by saying it again.
    is_made_to_count = _is_late(learner, stored) & ~stored.outcome_came_from_repair & (outcomes != VOID)
    differs = stored.reported != outcomes
    is_first = keys.good & (firsts == np.arange(len(keys)))
    changed = np.flatnonzero(is_first & (differs | is_made_to_count))
    again = np.flatnonzero(is_first & ~differs & ~is_made_to_count)
    kind = "void" if (outcomes == VOID).all() else "correct"
    call = Call(digest_of(kind, keys, outcomes), _as_said(learner, stored.take(again), outcomes[again]).packed())
    had_closed = 0
    if len(changed):
        details = {"reason": reason} | counted(len(again))
        had_closed = _replace(session, kind, stored.take(changed), outcomes[changed], call, details)
    elif len(again) and not is_retry(session.database, call.digest):
        session.record(kind, 0, np.empty(0), call, **counted(len(again)))
    return Repaired(len(changed), len(keys) - len(changed) - len(dropped), had_closed, dropped)


def _replace(
    session: Session, kind: str, stored: RuledRows, outcomes: Outcomes, call: Call, details: dict[str, Any]
) -> int:
    """Store the new outcomes, and hand the learner those of open forecasts. Return how many it has wrong."""
    learner = session.learner
    had = stored.reported
    is_unseen = learner.is_unseen(stored.id)
    is_open = np.isin(stored.id, learner.peek(stored.id).id) & ~is_unseen
    has_closed = ~is_open & ~is_unseen
    # Voiding a silent, open row is an everyday report. Anything else rewrites what a learner may have been handed,
    # so the others cannot follow it from the journal, and must load this one.
    rewrites = (had != UNKNOWN).any() or has_closed.any()
    if rewrites:
        session.database.lock_state(wait=True)
        keep_reports(session.database, stored.id)

    said = _as_said(learner, stored, outcomes)
    heard_at = np.minimum(said.known_at, learner.stream.clock.now)
    reports = Reports(stored.id, outcomes, heard_at, np.full(len(stored), learner.next_id)).take(is_open)
    details = details | {"keys": stored.key, "was": _named(learner, had), "now": _named(learner, outcomes)}
    batch = session.record(kind, len(stored), None if rewrites else reports.work(), call, **details)
    changes = said._replace(batch=np.full(len(stored), batch)).as_stored()
    # A void row keeps any outcome that it had.
    put_reports(session.database, changes | StoredRows.of(outcome=stored.outcome if kind == "void" else None))

    learner.hand_in(reports)
    learner.count_as_unlearned(stored.id[has_closed])
    return int(np.count_nonzero(has_closed))


def _as_said(learner: Learner, stored: RuledRows, outcomes: Outcomes) -> Said:
    known_at, informs = _place_in_history(learner, stored)
    undated = stored.undated | np.isnan(stored.known_at)
    return Said.of(
        stored.id,
        outcome=outcomes,
        known_at=known_at,
        undated=undated,
        informs=informs,
        reported_at=stored.given_known_at,
    )


def _place_in_history(learner: Learner, stored: RuledRows) -> tuple[Floats, Ints]:
    """When each new outcome is to count as known, and the first forecast that it informs.

    A row keeps the place of its first report. One that had none, or had it too late, counts as reported in time.
    """
    settling = learner.stream.settling
    is_first = np.isnan(stored.known_at)
    known_at = np.where(is_first, learner.stream.clock.now, stored.counts_as_known_at)
    informs = np.where(is_first, learner.next_id, stored.informs)
    if not settling.has_deadline:
        return known_at, informs
    deadline = stored.deadline(settling.age)
    is_late = (known_at > deadline) | _is_late(learner, stored)
    return np.minimum(known_at, deadline), np.where(is_late, NO_ID, informs)


def _is_late(learner: Learner, stored: RuledRows) -> Bools:
    """Whether each forecast has expired, or will because its outcome is dated after its deadline."""
    settling = learner.stream.settling
    closed, closing = learner.pending.all_closed()
    has_expired = stored.expired | np.isin(stored.id, closed.id[closing.expired])
    return np.asarray(
        has_expired | (settling.has_deadline & (stored.counts_as_known_at > stored.deadline(settling.age)))
    )


def _named(learner: Learner, outcomes: Outcomes) -> list[float | str | None]:
    names: dict[float, str | None] = {UNKNOWN: None, VOID: "void", np.inf: "timed out"}
    return [names[each] if each in names else learner.algorithm.kind.outcome_type(each) for each in outcomes.tolist()]
