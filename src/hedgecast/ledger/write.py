"""Storing forecasts and outcomes, with their repeats and conflicts."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hedgecast.decide.capacity import Capacity
from hedgecast.inputs.arrays import Bools, Floats, Ints
from hedgecast.inputs.times import show
from hedgecast.ledger import actions
from hedgecast.ledger.database import Conflict
from hedgecast.ledger.journal import Reports
from hedgecast.ledger.keys import BadRow, Keys
from hedgecast.ledger.learner import Learner
from hedgecast.ledger.results import Observed
from hedgecast.ledger.schema import NO_ID, StoredRows
from hedgecast.ledger.session import Session
from hedgecast.ledger.times import Times, Timing, is_before_its_forecast
from hedgecast.stream.algorithm import RecordMaker
from hedgecast.stream.clock import settling_times
from hedgecast.stream.lags import FEWEST_OUTCOMES
from hedgecast.stream.pending import Rows
from hedgecast.stream.settling import UNKNOWN, Outcomes

COMPARED = {"score": "another score", "groups": "other groups", "features": "other features", "amounts": "other costs"}


@dataclass(frozen=True)
class NewForecasts:
    """The checked inputs of a batch of forecasts."""

    scores: Floats | None
    records: RecordMaker
    amounts: Floats | None
    times: Times | None
    settle_at: Any
    version: str | None
    allow_jump: bool
    capacity: Mapping[Any, int] | None = None


class Answers(NamedTuple):
    """For each row of a call, its forecast and its action. One that is `dropped` has NaN and None."""

    forecasts: Floats
    actions: list[Any]
    dropped: tuple[BadRow, ...]


def forecast(session: Session, keys: Keys, batch: NewForecasts) -> Answers:
    """Issue a forecast for each new key, and give the stored one for each other."""
    learner = session.learner
    algorithm = learner.algorithm
    given, records = _as_stored(learner, keys, batch)
    stored = session.database.by_key(keys.texts, "score", "groups", "features", *actions.COLUMNS)
    is_stored = stored.id != NO_ID
    is_first = keys.first == np.arange(len(keys))
    _refuse_conflicts(learner, keys, given, stored, np.flatnonzero(is_stored | ~is_first))
    keys.refuse_longer_than(session.database.LONGEST_KEY, ~is_stored)
    dropped = keys.settle()

    forecasts = np.full((len(keys), algorithm.n_classes) if algorithm.gives_vector else len(keys), np.nan)
    chosen = np.full(len(keys), None)
    if is_stored.any():
        repeated = stored.take(is_stored)
        forecasts[is_stored] = repeated.forecast
        chosen[is_stored] = actions.issued_with(session.database, repeated, learner.first_kept.id, learner.forecaster)
    limits = actions.room_left(learner.forecaster, batch.capacity, chosen[is_stored & is_first & keys.good])
    if len(new := np.flatnonzero(~is_stored & is_first & keys.good)):
        if len(new) < len(keys):
            given = given.take(new)
            records = None if records is None else records[new]
        forecasts[new], chosen[new] = _issue(session, given, records, _part_of(batch, new), limits)
    forecasts = forecasts[keys.first]
    forecasts[~keys.good] = np.nan
    return Answers(forecasts, np.where(keys.good, chosen[keys.first], np.array(None)).tolist(), dropped)


def observe(session: Session, keys: Keys, outcomes: Outcomes, times: Times | None, allow_jump: bool) -> Observed:
    """Store each outcome that is new, to be learned from before the next forecast.

    A learner that is behind leaves them for when it catches up, and then counts none as late.
    """
    learner = session.learner
    stored = look_up(session, keys, "outcome", "void", "dated_at", "issued_at")
    is_new = stored.outcome == UNKNOWN
    if times and times.unit == learner.stream.clock.unit:
        _refuse_early_outcomes(session, keys, stored, times, is_new)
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
    timing = Timing(learner)
    known_at = timing.of_outcomes(times and times.take(new), len(new), allow_jump)
    next_id = session.database.last_id() + 1 if learner.is_behind else learner.next_id
    reports = Reports(stored.id[new], outcomes[new], known_at, np.full(len(new), next_id))
    batch = session.record("outcome", len(new), reports.work(), is_known=not learner.is_behind)
    report = StoredRows.of(
        outcome_batch=np.full(len(new), batch),
        outcome=reports.outcome,
        known_at=known_at,
        undated=np.full(len(new), timing.takes_the_clocks_time(times)),
        informs=reports.informs,
    )
    session.database.update(reports.id, report)
    if learner.is_behind:
        return Observed(len(new), repeated, 0, dropped)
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


def _as_stored(learner: Learner, keys: Keys, batch: NewForecasts) -> tuple[StoredRows, Floats | None]:
    """A batch's inputs as they are stored. Its records come too, unless they would take much memory."""
    algorithm = learner.algorithm
    blank = [None] * len(keys)
    groups: list[str] = []
    features: list[bytes] = []
    places = algorithm.feature_places()
    for start in range(0, len(keys), learner.most_held):
        records = batch.records(slice(start, min(start + learner.most_held, len(keys))))
        if algorithm.groups and algorithm.groups.attributes:
            groups += algorithm.groups.as_json(algorithm.group_numbers_in(records))
        if len(places):
            features += StoredRows.of(features=records[:, places]).cells["features"]
    given = StoredRows(
        {"key": keys.texts, "score": blank, "groups": groups or blank, "features": features or blank, "amounts": blank}
    )
    return given | StoredRows.of(score=batch.scores, amounts=batch.amounts), records if start == 0 else None


def _refuse_conflicts(learner: Learner, keys: Keys, given: StoredRows, stored: StoredRows, places: Ints) -> None:
    """A key that is stored already, or comes twice in one call, must come with the same inputs."""
    for place in places.tolist():
        earlier, row = (given, int(keys.first[place])) if stored.id[place] == NO_ID else (stored, place)
        differing = [name for name in COMPARED if earlier.cells[name][row] != given.cells[name][place]]
        if not differing:
            continue
        had = earlier.take(np.array([row]))
        # An earlier release wrote some features down differently.
        is_older = earlier is stored and stored.id[place] < learner.first_kept.id
        if "features" in differing and (
            is_older or learner.algorithm.are_same_features(had.features[0], given.take(np.array([place])).features[0])
        ):
            differing.remove("features")
        if differing:
            what = f"the score {had.score[0]}" if "score" in differing else COMPARED[differing[0]]
            keys.refuse(place, f"key {keys.texts[place]!r} was forecast already, with {what}")


def _part_of(batch: NewForecasts, places: Ints) -> NewForecasts:
    """The same batch, with the times and the amounts of only some of its rows."""
    return replace(
        batch,
        amounts=None if batch.amounts is None else batch.amounts[places],
        times=batch.times and batch.times.take(places),
        settle_at=None if batch.settle_at is None else np.asarray(batch.settle_at)[places],
    )


def _issue(
    session: Session, given: StoredRows, records: Floats | None, batch: NewForecasts, limits: Capacity | None
) -> tuple[Floats, list[Any]]:
    """Issue and store a forecast and an action for each of the `given` rows."""
    learner = session.learner
    database = session.database
    count = len(given)
    dated, unit = Timing(learner).of_forecasts(batch.times, count, batch.allow_jump)
    settle_at = settling_times(batch.settle_at, dated, unit)
    # How a ledger tells time is settled once, by one writer. A large batch is saved as it goes.
    must_save = learner.dated != (batch.times is not None) or count > learner.most_held
    ids = database.new_ids(learner.notes.last_id, count)
    if learner.is_behind and (must_save or ids[0] < learner.next_id):
        raise Conflict(f"{database.location} has changed meanwhile. Nothing was changed: try again")
    if must_save:
        database.lock_state(wait=True)
    learner.dated = batch.times is not None
    work = None if must_save else np.column_stack((ids, np.full(count, learner.notes.reports)))
    version = batch.version or learner.notes.version
    given |= StoredRows.of(
        id=ids,
        batch=np.full(count, session.record("forecast", count, work)),
        settle_at=settle_at,
        version=[version] * count if version else None,
    )

    decision = actions.decision_of(learner.forecaster)
    forecasts = []
    chosen: list[Any] = [None] * count
    start = 0
    while start < count:
        part = slice(start, start + learner.make_room(dated[start:]))
        rows = given if part == slice(0, count) else given.take(np.arange(part.start, part.stop))
        amounts = None if batch.amounts is None else batch.amounts[part]
        new = _started(learner, rows, None if records is None else records[part], dated[part], amounts)
        forecasts.append(learner.play(new, unit))
        if decision and limits is None:
            chosen[part] = actions.best(decision, forecasts[-1], amounts)
            rows |= StoredRows.of(action=actions.as_cells(chosen[part]))
        was_stamped = new.issued != dated[part]
        given_at = np.where(was_stamped, dated[part], math.nan) if was_stamped.any() else None
        database.insert(rows | StoredRows.of(forecast=forecasts[-1], issued_at=new.issued, dated_at=given_at))
        learner.spill()
        start = part.stop
    if decision and limits is not None:  # The capacity is shared out once all the forecasts are known.
        chosen = actions.best(decision, np.concatenate(forecasts), batch.amounts, limits)
        database.update(ids, StoredRows.of(action=actions.as_cells(chosen)))
    learner.stream.warn()
    return np.concatenate(forecasts), chosen


def _started(learner: Learner, rows: StoredRows, records: Floats | None, dated: Floats, amounts: Floats | None) -> Rows:
    """New forecasts as the stream takes them. Without their records, those are made from what is to be stored."""
    if records is None:
        return learner.rows_of(rows | StoredRows.of(issued_at=dated, dated_at=dated))
    if amounts is not None:
        learner.algorithm.note_amounts(records, amounts)
    return Rows.unanswered(rows.id, dated.copy(), records, rows.settle_at.copy(), learner.algorithm)


def _refuse_early_outcomes(session: Session, keys: Keys, stored: StoredRows, times: Times, is_new: Bools) -> None:
    if not (is_new & is_before_its_forecast(times, stored.given_at)).any():
        return
    # A forecast's own time may have been mistyped, and wound back since.
    issued = np.minimum(stored.given_at, session.database.with_rulings(stored).counts_as_issued_at)
    for place in np.flatnonzero(is_new & is_before_its_forecast(times, issued)):
        when = (
            f"dated {show(times.values[place], times.unit)}, before its forecast of {show(issued[place], times.unit)}"
        )
        keys.refuse(place, f"key {keys.texts[place]!r} has an outcome that is {when}")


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
    stored = learner.database.with_rulings(
        learner.database.by_id(ids, "id", "issued_at", "dated_at", "known_at", "settle_at")
    )
    if missed := np.count_nonzero(stored.known_at <= stored.deadline(learner.stream.settling.age)):
        warnings.warn(
            f"{missed:,} outcomes were known in time, but were reported after their forecasts had expired. "
            "Report outcomes before issuing later forecasts, or allow a greater age",
            stacklevel=1,
        )
