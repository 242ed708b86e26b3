"""Storing forecasts and outcomes, with their repeats and conflicts."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.times import show
from hedgecast.ledger.journal import Reports
from hedgecast.ledger.keys import BadRow, Keys
from hedgecast.ledger.learner import Learner
from hedgecast.ledger.results import Observed
from hedgecast.ledger.schema import NO_ID, StoredRows
from hedgecast.ledger.session import Session
from hedgecast.ledger.times import Times, Timing, is_before_its_forecast
from hedgecast.stream.algorithm import Algorithm
from hedgecast.stream.clock import settling_times
from hedgecast.stream.lags import FEWEST_OUTCOMES
from hedgecast.stream.pending import Rows
from hedgecast.stream.settling import UNKNOWN, Outcomes


@dataclass(frozen=True)
class NewForecasts:
    """The checked inputs of a batch of forecasts."""

    scores: Floats | None
    records: Floats
    amounts: Floats | None
    times: Times | None
    settle_at: Any
    version: str | None
    allow_jump: bool


def forecast(session: Session, keys: Keys, batch: NewForecasts) -> tuple[Floats, tuple[BadRow, ...]]:
    """Issue a forecast for each new key, and give the stored one for each other. Return the dropped rows too."""
    algorithm = session.learner.algorithm
    given = _as_stored(algorithm, keys, batch)
    stored = session.database.by_key(keys.texts, "id", "score", "groups", "forecast")
    is_stored = stored.id != NO_ID
    is_new = ~is_stored & (keys.first == np.arange(len(keys)))

    # A key that is stored already, or comes twice in this batch, must come with the same inputs.
    for place in np.flatnonzero(~is_new).tolist():
        earlier, row = (stored, place) if is_stored[place] else (given, int(keys.first[place]))
        if earlier.cells["score"][row] != given.cells["score"][place]:
            score = earlier.take(np.array([row])).score[0]
            keys.refuse(place, f"key {keys.texts[place]!r} was forecast already, with the score {score}")
        elif earlier.groups[row] != given.groups[place]:
            keys.refuse(place, f"key {keys.texts[place]!r} was forecast already, with other groups")
    dropped = keys.settle()

    forecasts = np.full((len(keys), algorithm.n_classes) if algorithm.gives_vector else len(keys), np.nan)
    if is_stored.any():
        forecasts[is_stored] = stored.take(is_stored).forecast
    if len(new := np.flatnonzero(is_new & keys.good)):
        forecasts[new] = _issue(session, given if len(new) == len(keys) else given.take(new), batch, new)
    forecasts = forecasts[keys.first]
    forecasts[~keys.good] = np.nan
    return forecasts, dropped


def observe(session: Session, keys: Keys, outcomes: Outcomes, times: Times | None, allow_jump: bool) -> Observed:
    """Store each outcome that is new, to be learned from before the next forecast."""
    learner = session.learner
    stored = look_up(session, keys, "outcome", "void", "dated_at", "issued_at")
    is_new = stored.outcome == UNKNOWN
    if times and times.unit == learner.stream.clock.unit:
        for place in np.flatnonzero(is_new & is_before_its_forecast(times, stored.given_at)):
            known, issued = (show(each[place], times.unit) for each in (times.values, stored.given_at))
            keys.refuse(
                place,
                f"key {keys.texts[place]!r} has an outcome that is dated {known}, before its forecast of {issued}",
            )
    for place in np.flatnonzero(is_new & stored.void):
        keys.refuse(place, f"key {keys.texts[place]!r} is void: to give it an outcome after all, use `correct`")
    firsts = keys.first_good()
    earlier = np.where(is_new, outcomes[firsts], stored.outcome).astype(outcomes.dtype)
    for place in np.flatnonzero(earlier != outcomes):
        what = f"the outcome {earlier[place]}, not {outcomes[place]}"
        keys.refuse(place, f"key {keys.texts[place]!r} has {what}" + " (see `correct`)" * (not is_new[place]))
    dropped = keys.settle()

    new = np.flatnonzero(keys.good & is_new & (firsts == np.arange(len(keys))))
    repeated = len(keys) - len(new) - len(dropped)
    if not len(new):
        return Observed(0, repeated, 0, dropped)
    known_at = Timing(learner).of_outcomes(times and times.take(new), len(new), allow_jump)
    reports = Reports(stored.id[new], outcomes[new], known_at, np.full(len(new), learner.next_id))
    batch = np.full(len(new), session.record("outcome", len(new), reports.work()))
    changes = StoredRows.of(outcome=reports.outcome, known_at=known_at, informs=reports.informs, outcome_batch=batch)
    session.database.update(reports.id, changes)
    learner.hand_in(reports)

    late = _too_late(learner, reports.id)
    learner.stream.warn()
    _warn_of_silence(learner)
    if len(late) and times is not None:
        _warn_of_late_reports(learner, late)
    return Observed(len(new) - len(late), repeated, len(late), dropped)


def look_up(session: Session, keys: Keys, *columns: str) -> StoredRows:
    """Each key's id, and some other columns. A key that was never forecast is a bad row, and has blanks."""
    stored = session.database.by_key(keys.texts, "id", *columns)
    for place in np.flatnonzero(stored.id == NO_ID):
        keys.refuse(place, f"the ledger has no forecast for key {keys.texts[place]!r}")
    return stored


def _as_stored(algorithm: Algorithm, keys: Keys, batch: NewForecasts) -> StoredRows:
    """The columns by which a repeat is told from a conflict."""
    groups: list[Any] = [None] * len(keys)
    if algorithm.groups and algorithm.groups.attributes:
        groups = algorithm.groups.as_json(algorithm.group_numbers_in(batch.records))
    return StoredRows({"score": [None] * len(keys)}) | StoredRows.of(key=keys.texts, score=batch.scores, groups=groups)


def _issue(session: Session, given: StoredRows, batch: NewForecasts, places: Ints) -> Floats:
    """Issue and store forecasts for these places of a batch, whose keys, scores and groups are `given`."""
    learner = session.learner
    algorithm = learner.algorithm
    count = len(places)
    dated, unit = Timing(learner).of_forecasts(batch.times and batch.times.take(places), count, batch.allow_jump)
    settle_at = settling_times(None if batch.settle_at is None else np.asarray(batch.settle_at)[places], dated, unit)
    # How a ledger tells time is settled once, by one writer.
    settles_time = learner.dated != (batch.times is not None)
    if settles_time:
        session.database.lock_state(wait=True)
    learner.dated = batch.times is not None

    ids = session.database.new_ids(learner.notes.last_id, count)
    number = session.record("forecast", count, np.column_stack((ids, np.full(count, learner.notes.reports))))
    records = batch.records[places]
    features = records[:, algorithm.feature_places()]  # Before the algorithm writes in the records.
    amounts = None if batch.amounts is None else batch.amounts[places]
    if amounts is not None:
        algorithm.note_amounts(records, amounts)
    new = Rows.unanswered(ids, dated.copy(), records, settle_at, algorithm)
    forecasts = learner.play(new, unit)

    version = batch.version or learner.notes.version
    was_stamped = new.issued != dated
    issued = StoredRows.of(
        id=ids,
        batch=np.full(count, number),
        forecast=forecasts,
        issued_at=new.issued,
        dated_at=np.where(was_stamped, dated, math.nan) if was_stamped.any() else None,
        settle_at=None if batch.settle_at is None else settle_at,
        features=features if features.size else None,
        amounts=amounts,
        version=[version] * count if version else None,
    )
    session.database.insert(given | issued)
    if settles_time:
        learner.save()
    learner.stream.warn()
    return forecasts


def _too_late(learner: Learner, ids: Ints) -> Ints:
    """Those of these forecasts that had expired when their outcomes came."""
    rows = learner.peek(ids)
    closing = learner.stream.settling.closing(rows.issued, rows.known, rows.outcome, rows.settle_at)
    in_time = rows.id[~closing.expired]
    return np.setdiff1d(ids, in_time) if len(in_time) < len(ids) else ids[:0]


def _warn_of_silence(learner: Learner) -> None:
    noes, yeses, *others = learner.stream.lags.table(learner.algorithm.n_classes)[:, 0]
    some_are_silent = learner.stream.counts.issued > noes + yeses
    if not others and not noes and yeses >= FEWEST_OUTCOMES and some_are_silent:
        warnings.warn(
            f"all {yeses:,.0f} outcomes so far are yes, so the forecasts will climb. If silence means no, start a "
            "ledger with --settle-after AGE --on-expiry 0",
            stacklevel=1,
        )


def _warn_of_late_reports(learner: Learner, ids: Ints) -> None:
    stored = learner.database.by_id(ids, "issued_at", "known_at", "settle_at")
    if missed := np.count_nonzero(stored.known_at <= stored.deadline(learner.stream.settling.age)):
        warnings.warn(
            f"{missed:,} outcomes were known in time, but were reported after their forecasts had expired. "
            "Report outcomes before issuing later forecasts, or allow a greater age",
            stacklevel=1,
        )
