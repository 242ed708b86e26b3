"""Recording that a person or a rule took another action than the one issued, and taking such a record out again."""

from typing import Any

import numpy as np

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Bools, Ints
from hedgecast.ledger import actions, hiding
from hedgecast.ledger.database import Database
from hedgecast.ledger.journal import Entry, Reports
from hedgecast.ledger.keys import Keys
from hedgecast.ledger.results import Repaired
from hedgecast.ledger.retries import counted, digest_of, is_retry
from hedgecast.ledger.schema import StoredRows
from hedgecast.ledger.session import Call, Session
from hedgecast.ledger.write import look_up
from hedgecast.stream.settling import UNKNOWN, VOID


def override(session: Session, keys: Keys, names: list[Any], reason: str | None) -> Repaired:
    """Give each key the action that was really taken."""
    learner = session.learner
    decision = actions.decision_of(learner.forecaster)
    if decision is None:
        raise InputError(f"{session.database.location} has no decision, so it has issued no action to override")
    taken = decision.numbers_of(names)
    stored = look_up(session, keys, "key", "void", *hiding.COLUMNS)
    for place in np.flatnonzero(taken < 0):
        keys.refuse(place, f"{names[place]!r} is not one of the actions {decision.actions}")
    firsts = keys.first_good()
    for place in np.flatnonzero(taken != taken[firsts]):
        keys.refuse(place, f"key {keys.texts[place]!r} is given twice, with different actions")
    dropped = keys.settle()

    good = np.flatnonzero(keys.good & (firsts == np.arange(len(keys))))
    stored = stored.take(good)
    issued = actions.issued_with(session.database, stored, learner.first_kept.id, learner.forecaster)
    before = hiding.Acted.of(decision, stored, issued)
    changed = np.flatnonzero(before.taken != taken[good])
    unchanged = len(keys) - len(changed) - len(dropped)
    call = Call(digest_of("override", keys, taken))
    same = np.flatnonzero(before.taken == taken[good])
    repeats = counted(len(same))
    if len(same):
        repeats["again"] = [[int(stored.id[place]), decision.actions[before.taken[place]]] for place in same]
    if not len(changed):
        if repeats and not is_retry(session.database, call.digest):
            session.record("override", 0, np.empty(0), call, **repeats)
        return Repaired(0, unchanged, 0, dropped)

    # The learner must hear only of a row that it was to learn from, and whose outcome now hides or shows.
    now_hides = decision.is_hiding[taken[good]]
    matters = ((now_hides != before.is_taken_hiding) & ~before.issued.hidden & ~stored.void)[changed]
    was = hiding.taken_with(stored, issued)
    details: dict[str, Any] = {
        "reason": reason,
        "keys": stored.take(changed).key,
        "ids": stored.id[changed].tolist(),
        "was": [was[place] for place in changed],
        "now": [decision.actions[action] for action in taken[good][changed]],
    }
    ids = stored.id[changed]
    need_rebuild = _tell_the_learner(session, ids[matters], now_hides[changed][matters], call, details | repeats)
    session.database.update(ids, StoredRows.of(taken=actions.as_cells(details["now"])))
    return Repaired(len(changed), unchanged, need_rebuild, dropped)


def choose_overrides(
    database: Database, entries: list[Entry], changed: frozenset[int], left_out: frozenset[int]
) -> None:
    """For each row that some `changed` batch has overridden, let the latest override that is not left out stand."""
    said = {entry.batch: _actions_in(entry.details) for entry in entries if entry.kind == "override"}
    taken = dict.fromkeys(row for batch in changed & said.keys() for row in said[batch])
    for batch, own in said.items():
        if batch not in left_out:
            taken |= {row: cell for row, cell in own.items() if row in taken}
    if taken:
        database.update(np.array(list(taken)), StoredRows.of(taken=list(taken.values())))


def _actions_in(details: dict[str, Any]) -> dict[int, str | None]:
    """The action that an override gave each id, as it is stored."""
    named = dict(zip(details.get("ids", ()), details.get("now", ()), strict=True)) | dict(details.get("again", ()))
    return dict(zip(named, actions.as_cells(list(named.values())), strict=True))


def _tell_the_learner(session: Session, ids: Ints, now_hides: Bools, call: Call, details: dict[str, Any]) -> int:
    """Put the override on record, and close the open rows that it hides. Return how many others need a rebuild."""
    learner = session.learner
    waiting = learner.peek(ids)
    closes = now_hides & np.isin(ids, waiting.id)
    count = np.count_nonzero(closes)
    reports = Reports(
        ids[closes], np.full(count, VOID), np.full(count, learner.stream.clock.now), np.full(count, learner.next_id)
    )
    # As with a repair, the other learners can follow only what closes a silent row.
    rewrites = not closes.all() or (waiting.outcome != UNKNOWN).any()
    if rewrites:
        session.database.lock_state(wait=True)
    session.record("override", len(details["ids"]), None if rewrites else reports.work(), call, **details)
    learner.hand_in(reports)
    learner.count_as_unlearned(ids[~closes])
    return len(ids) - int(count)
