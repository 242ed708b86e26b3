"""Changes to a ledger other than forecasts and outcomes. Each is put on record in the journal."""

import base64
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.times import Unit
from hedgecast.ledger.database import blank_where, unpacked
from hedgecast.ledger.keys import BadRow, Keys
from hedgecast.ledger.learner import INPUTS, Learner, Reports
from hedgecast.ledger.recording import first_good, hand_in, look_up
from hedgecast.ledger.session import Session
from hedgecast.ledger.timing import Timing
from hedgecast.measure.monitor import Monitor
from hedgecast.saving import require
from hedgecast.stream.settling import UNKNOWN, VOID

MONITORS = ("before", "after")


@dataclass(frozen=True)
class Repaired:
    """What a correction or a voiding did.

    Attributes
    ----------
    changed, unchanged : int
        The rows that it changed, and those that were so already.
    need_rebuild : int
        Of the changed rows, those that had closed. The learner has them wrong until `rebuild`.
    dropped : tuple of BadRow
        The bad rows that `drop_bad` left out.
    """

    changed: int
    unchanged: int
    need_rebuild: int
    dropped: tuple[BadRow, ...] = field(default=(), repr=False)


def repair(session: Session, keys: Keys, outcomes: Ints, reason: str | None) -> Repaired:
    """Give each key its outcome, or VOID, whatever it had."""
    learner = session.learner
    columns = "outcome", "void", "known_at", "informs", "issued_at", "settle_at", "outcome_batch"
    table = look_up(session, keys, *columns)
    firsts = first_good(keys)
    for place in np.flatnonzero(outcomes != outcomes[firsts]):
        keys.refuse(place, f"key {keys.texts[place]!r} is given twice, with different outcomes")
    dropped = keys.settle()
    had = np.where(table[2] == 1, VOID, np.nan_to_num(table[1], nan=UNKNOWN)).astype(np.int64)
    # An outcome that came too late to be learned from is changed by saying it again.
    deadlines = np.where(np.isnan(table[6]), table[5] + learner.stream.settling.age, table[6])
    is_late = np.isin(table[0], _expired_among(learner, table[0, keys.good].astype(np.int64)))
    is_late |= learner.stream.settling.has_deadline & (table[3] > deadlines)
    is_mended = np.isnan(table[4]) & ~np.isnan(table[7])
    changes = (had != outcomes) | (is_late & ~is_mended & (outcomes != VOID))
    places = np.flatnonzero(keys.good & (firsts == np.arange(len(keys))) & changes)
    unchanged = len(keys) - len(places) - len(dropped)
    if not len(places):
        return Repaired(0, unchanged, 0, dropped)
    had = had[places]
    outcomes = outcomes[places]
    ids = table[0, places].astype(np.int64)
    stored, _, known, informs = table[1:5, places]

    # Voiding a silent, open row is an everyday report. Anything else rewrites what a learner may have been handed.
    is_open = np.isin(ids, learner.peek(ids).id)
    rewrites = (had != UNKNOWN).any() or not is_open.all()
    if rewrites:
        session.database.lock_state(wait=True)

    # A row keeps the time of its first report. One that had none, or had it too late, counts as reported in time.
    deadline = deadlines[places]
    now = learner.stream.clock.now
    is_first = np.isnan(known)
    known = np.where(is_first, now, known)
    informs = np.where(is_first, learner.notes.last_id + 1, informs)
    if learner.stream.settling.has_deadline:
        late = (known > deadline) | is_late[places]
        known = np.where(late, np.minimum(known, deadline), known)
        informs = np.where(late, np.nan, informs)
    reports = Reports(ids, outcomes, known, np.full(len(ids), learner.notes.last_id + 1)).take(is_open)

    kind = "void" if outcomes[0] == VOID else "correct"
    listed = {"keys": [keys.texts[place] for place in places], "was": _named(had), "now": _named(outcomes)}
    batch = session.record(kind, len(ids), None if rewrites else reports.table(), reason=reason, **listed)
    kept = np.nan_to_num(stored, nan=UNKNOWN).astype(np.int64) if kind == "void" else outcomes
    page = {
        "outcome": blank_where(kept == UNKNOWN, kept),
        "void": blank_where(outcomes != VOID, np.ones_like(ids)),
        "known_at": known.tolist(),
        "informs": blank_where(np.isnan(informs), np.nan_to_num(informs).astype(np.int64)),
        "outcome_batch": [batch] * len(ids),
    }
    session.database.update(ids, page)
    hand_in(learner, reports._replace(known=np.minimum(reports.known, now)))
    learner.notes.unlearned += int(np.count_nonzero(~is_open))
    learner.notes.unlearned_ids += int(ids[~is_open].sum())
    if rewrites:
        learner.save()
    return Repaired(len(ids), unchanged, int(np.count_nonzero(~is_open)), dropped)


def advance(session: Session, now: float, unit: Unit) -> None:
    """Move the clock on, and never back."""
    learner = session.learner
    Timing(learner).check(now, unit)
    if unit != learner.stream.clock.unit or now > learner.stream.clock.now:
        _do(session, "advance", 0, to=now, unit=unit)


def retrain(session: Session, version: str | None, keys: Keys | None, scores: Any) -> int:
    """Reset the tracker, and warm it on the new scores of those keys that have closed with an outcome. Count those."""
    learner = session.learner
    require(
        hasattr(learner.forecaster, "reset_tracker"), f"{type(learner.forecaster).__name__} has no tracker to reset"
    )
    table = np.empty((0, 2))
    if keys is not None:
        (ids,) = look_up(session, keys)
        keys.settle()
        usable = keys.good & (keys.first == np.arange(len(keys))) & ~np.isin(ids, learner.present().open)
        table = np.column_stack((ids, learner.algorithm.given_scores(scores)))[usable]
        table = table[np.argsort(table[:, 0])]
        table = table[_outcomes_of(learner, table[:, 0].astype(np.int64)) != UNKNOWN]
    warm = base64.b64encode(table.astype("<f8").tobytes()).decode()
    _do(session, "retrained", len(table), version=version, warm=warm)
    return len(table)


def acknowledge(session: Session, reason: str | None) -> bool:
    """Start each monitor whose alarm is on afresh. Say whether there was one."""
    present = session.learner.present()
    ringing = [name for name in MONITORS if getattr(present, name).alarm]
    if ringing:
        _do(session, "acknowledge", 0, reason=reason, monitors=ringing)
    return bool(ringing)


def apply(learner: Learner, kind: str, size: int, details: dict[str, Any]) -> None:
    """Do to a learner what the journal says. Its monitors must have seen all that has closed."""
    if kind == "advance":
        clock = learner.stream.clock
        clock.now = max(clock.now, details["to"]) if details["unit"] == clock.unit else details["to"]
        clock.unit = details["unit"]
    elif kind == "acknowledge":
        for name in details["monitors"]:
            setattr(learner, name, Monitor())
    elif kind == "retrained" and hasattr(learner.algorithm, "reset_tracker"):
        learner.algorithm.reset_tracker()
        learner.before = Monitor()
        learner.notes.version = details["version"]
        if size:
            _warm_up(learner, np.frombuffer(base64.b64decode(details["warm"]), "<f8").reshape(size, -1))


def _do(session: Session, kind: str, size: int, **details: Any) -> None:
    learner = session.learner
    session.database.lock_state(wait=True)
    session.record(kind, size, before_id=learner.notes.last_id + 1, **details)
    session.database.set_expired(learner.flush(), True)
    apply(learner, kind, size, details)
    learner.save()


def _warm_up(learner: Learner, table: Floats) -> None:
    """Train the tracker on stored rows with other scores. Each row of `table` is an id, and then those."""
    outcomes = _outcomes_of(learner, table[:, 0].astype(np.int64))
    table = table[outcomes != UNKNOWN]
    if len(table):
        page = learner.database.by_id(table[:, 0].astype(np.int64), *INPUTS)
        scores: Any = table[:, 1] if table.shape[1] == 2 else table[:, 1:]
        records = learner.rows_of(page | {"score": scores}).record
        algorithm: Any = learner.algorithm
        algorithm.warm_up(records.__getitem__, outcomes[outcomes != UNKNOWN])


def _outcomes_of(learner: Learner, ids: Ints) -> Ints:
    """What closed forecasts came to, for rising ids."""
    page = learner.database.by_id(ids, "outcome", "void")
    outcomes = unpacked(page["outcome"], learner.stream.settling.silence)
    return np.where(unpacked(page["void"]) == 1, UNKNOWN, outcomes).astype(np.int64)


def _expired_among(learner: Learner, ids: Ints) -> Ints:
    page = learner.database.by_id(ids, "id", "expired")
    rows, closing = learner.pending.all_closed()
    return np.append(np.array(page["id"])[np.array(page["expired"], bool)], rows.id[closing.expired])


def _named(outcomes: Ints) -> list[int | str | None]:
    return [{UNKNOWN: None, VOID: "void"}.get(outcome, outcome) for outcome in outcomes.tolist()]
