"""What changes a learner and no row: time that passes, a new model, and an acknowledged alarm.

Each is put in the journal with its place among the forecasts, so that a rebuild can `apply` it again.
"""

import base64
from typing import Any

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.times import Unit
from hedgecast.ledger.keys import Keys
from hedgecast.ledger.learner import Learner
from hedgecast.ledger.schema import StoredRows
from hedgecast.ledger.session import Session
from hedgecast.ledger.times import Timing
from hedgecast.ledger.write import look_up
from hedgecast.measure.monitor import Monitor
from hedgecast.online.guarded import Guarded
from hedgecast.saving import require
from hedgecast.stream.settling import NO_CLASS, UNKNOWN, as_classes

EVENTS = ("advance", "retrained", "acknowledge")


def advance(session: Session, now: float, unit: Unit) -> None:
    """Move the clock on, and never back."""
    learner = session.learner
    Timing(learner).check(now, unit)
    if unit != learner.stream.clock.unit or now > learner.stream.clock.now:
        _happen(session, "advance", 0, to=now, unit=unit)


def retrain(session: Session, version: str | None, keys: Keys | None, scores: Any) -> int:
    """Reset the tracker, and warm it on the new scores of those keys that have closed with an outcome. Count those."""
    learner = session.learner
    kind = type(learner.forecaster).__name__
    require(hasattr(learner.forecaster, "reset_tracker"), f"{kind} has no tracker to reset")
    warm = np.empty((0, 2))  # For each row, its id and then its new scores.
    if keys is not None:
        ids = look_up(session, keys).id
        keys.settle()
        has_closed = keys.good & (keys.first == np.arange(len(keys))) & ~np.isin(ids, learner.present().open)
        usable = np.flatnonzero(has_closed)
        usable = usable[np.argsort(ids[usable])]
        usable = usable[_outcomes_of(learner, ids[usable]) != NO_CLASS]
        warm = np.column_stack((ids, learner.algorithm.given_scores(scores)))[usable]
    _happen(session, "retrained", len(warm), version=version, warm=warm_rows_as_text(warm))
    return len(warm)


def warm_rows_as_text(warm: Floats) -> str:
    """For the journal: the id and then the new scores of each row that a tracker is warmed up on."""
    return base64.b64encode(warm.astype("<f8").tobytes()).decode()


def warm_rows_in(details: dict[str, Any], size: int) -> Floats:
    """The reverse, for a retraining of this size."""
    return np.frombuffer(base64.b64decode(details["warm"]), "<f8").reshape(size, -1 if size else 2)


def acknowledge(session: Session, reason: str | None) -> bool:
    """Start each monitor whose alarm is on afresh. Say whether there was one."""
    ringing = _ringing(session.learner)
    if ringing:
        _happen(session, "acknowledge", 0, reason=reason, monitors=ringing)
    return bool(ringing)


def _ringing(learner: Learner) -> list[str]:
    return [name for name, monitor in vars(learner.present().monitors).items() if monitor.alarm]


def apply(learner: Learner, kind: str, size: int, details: dict[str, Any]) -> None:
    """Do to a learner what the journal says. Its monitors must have seen all that has closed."""
    if kind == "advance":
        clock = learner.stream.clock
        clock.now = max(clock.now, details["to"]) if details["unit"] == clock.unit else details["to"]
        clock.unit = details["unit"]
    elif kind == "acknowledge":
        learner.take_stock()  # Or the outcomes since the last forecast would count against the fresh monitors.
        for name in details["monitors"]:
            setattr(learner.monitors, name, Monitor())
    elif kind == "retrained" and isinstance(learner.algorithm, Guarded):
        learner.algorithm.reset_tracker()
        learner.monitors.before = Monitor()
        learner.notes.version = details["version"]
        if size:
            warm = warm_rows_in(details, size)
            _warm_up(learner, warm[:, 0].astype(np.int64), warm[:, 1] if warm.shape[1] == 2 else warm[:, 1:])


def _happen(session: Session, kind: str, size: int, **details: Any) -> None:
    learner = session.learner
    session.database.lock_state(wait=True)
    session.record(kind, size, before_id=learner.next_id, **details)
    learner.flush()
    apply(learner, kind, size, details)


def _warm_up(learner: Learner, ids: Ints, scores: Floats) -> None:
    """Train the tracker on stored rows, with other scores."""
    outcomes = _outcomes_of(learner, ids)
    known = outcomes != NO_CLASS
    if known.any():
        stored = learner.database.by_id(ids[known], *StoredRows.INPUTS) | StoredRows.of(score=scores[known])
        algorithm: Any = learner.algorithm
        algorithm.warm_up(learner.rows_of(stored).record.__getitem__, outcomes[known])


def _outcomes_of(learner: Learner, ids: Ints) -> Ints:
    """What closed forecasts came to, for rising ids."""
    stored = learner.database.by_id(ids, "outcome", "void")
    outcomes = np.where(stored.outcome == UNKNOWN, learner.stream.settling.silence, stored.outcome)
    return as_classes(np.where(stored.void | learner.is_unseen(ids), UNKNOWN, outcomes))
