"""Storing forecasts and outcomes, with their repeats and conflicts."""

import math
import warnings
from dataclasses import replace

import numpy as np

from hedgecast.inputs.arrays import Bools, Floats, Ints
from hedgecast.inputs.times import show
from hedgecast.ledger import actions, hiding, resending
from hedgecast.ledger.database import Database
from hedgecast.ledger.issuing import Answers, NewForecasts, issue
from hedgecast.ledger.journal import Reports
from hedgecast.ledger.keys import BadRow, Keys
from hedgecast.ledger.learner import Learner
from hedgecast.ledger.rationing import check_capacity
from hedgecast.ledger.reports import Said
from hedgecast.ledger.results import Observed
from hedgecast.ledger.retries import counted, digest_of, is_retry
from hedgecast.ledger.schema import NO_ID, StoredRows
from hedgecast.ledger.session import Call, Session
from hedgecast.ledger.times import Times, Timing, is_before_its_forecast
from hedgecast.stream.settling import UNKNOWN, Outcomes

COMPARED = {"score": "another score", "groups": "other groups", "features": "other features", "amounts": "other costs"}


def answer_columns(learner: Learner) -> tuple[str, ...]:
    """Those that say what was issued."""
    return hiding.COLUMNS if learner.algorithm.choice_at else actions.COLUMNS


def forecast(session: Session, keys: Keys, batch: NewForecasts) -> tuple[Answers, tuple[BadRow, ...]]:
    """Issue a forecast for each new key, and give the stored one for each other. The rows that it drops come second."""
    learner = session.learner
    check_capacity(learner, batch.capacity)
    given, records = _as_stored(learner, keys, batch)
    stored = session.database.by_key(
        keys.texts, "score", "groups", "features", "void", "batch", *answer_columns(learner)
    )
    is_free = resending.are_free(session.database, stored)
    withdrawn_ids = stored.id.copy()
    stored.id[is_free] = NO_ID
    is_stored = stored.id != NO_ID
    is_first = keys.first == np.arange(len(keys))
    _refuse_conflicts(learner, keys, given, stored, np.flatnonzero(is_stored | ~is_first))
    keys.refuse_longer_than(session.database.LONGEST_KEY, ~is_stored)
    dropped = keys.settle()

    answers = Answers.blank(learner.algorithm, len(keys))
    if (is_repeated := is_stored & is_first & keys.good).any():
        answers.put_stored(is_repeated, learner, stored.take(is_repeated))
    had = answers.actions[is_repeated]
    new = np.flatnonzero(~is_stored & is_first & keys.good)
    call = None
    if len(keys) > 1:  # A single forecast that is asked for again is a retry, or a look at what was issued.
        times = batch.times and batch.times.values
        repeats = Said.of(stored.id[is_repeated], known_at=math.nan if times is None else times[is_repeated])
        call = Call(digest_of("forecast", keys, times), repeats.packed())
    details = counted(int(np.count_nonzero(is_repeated)))
    if len(heirs := new[is_free[new]]):
        resending.free_keys(learner, withdrawn_ids[heirs])
    if len(new) == len(keys) > 0:
        answers = issue(session, given, records, batch, had, call, details)
    elif len(new):
        own_records = None if records is None else records[new]
        issued = issue(session, given.take(new), own_records, _part_of(batch, new), had, call, details)
        for column, values in zip(answers, issued, strict=True):
            column[new] = values
    elif call and details and not is_retry(session.database, call.digest):
        session.record("forecast", 0, np.empty(0), call, is_known=not learner.is_behind, **details)
    if len(heirs):
        new_ids = session.database.by_key([keys.texts[place] for place in heirs], "id").id
        resending.hand_on_outcomes(learner, withdrawn_ids[heirs], new_ids)
    if len(twice := np.flatnonzero(~is_first & keys.good)):
        for column in answers:
            column[twice] = column[keys.first[twice]]
    return answers, dropped


def observe(session: Session, keys: Keys, outcomes: Outcomes, times: Times | None, allow_jump: bool) -> Observed:
    """Store each outcome that is new, to be learned from before the next forecast.

    A learner that is behind leaves them for when it catches up, and then counts none as late.
    """
    learner = session.learner
    stored = look_up(session, keys, "outcome", "outcome_batch", "void", "dated_at", "issued_at")
    is_new = stored.outcome == UNKNOWN
    if times and times.unit == learner.stream.clock.unit:
        _refuse_early_outcomes(session, keys, stored, times, is_new)
    for place in np.flatnonzero(is_new & stored.void):
        keys.refuse(place, f"key {keys.texts[place]!r} is void: to give it an outcome after all, use `correct`")
    firsts = keys.first_good()
    earlier = np.where(is_new, outcomes[firsts], stored.outcome)
    plain = learner.algorithm.kind.outcome_type
    for place in np.flatnonzero(earlier != outcomes):
        what = f"the outcome {plain(earlier[place])}, not {plain(outcomes[place])}"
        keys.refuse(place, f"key {keys.texts[place]!r} has {what}" + " (see `correct`)" * (not is_new[place]))
    dropped = keys.settle()

    is_first = keys.good & (firsts == np.arange(len(keys)))
    new = np.flatnonzero(is_first & is_new)
    again = np.flatnonzero(is_first & ~is_new)
    repeated = len(keys) - len(new) - len(dropped)
    timing = Timing(learner)
    next_id = max(session.database.last_id() + 1 if learner.is_behind else 0, learner.next_id)
    call = None
    if len(keys) > 1 or len(again):
        then, is_the_clocks = timing.of_repeats(times and times.take(again))
        said = Said.of(stored.id[again], outcome=outcomes[again], known_at=then, undated=is_the_clocks, informs=next_id)
        call = Call(digest_of("outcome", keys, outcomes, times and times.values), said.packed())
    if not len(new):
        if call and len(again) and not _is_retry(session.database, call, stored):
            session.record("outcome", 0, np.empty(0), call, is_known=not learner.is_behind, **counted(len(again)))
        return Observed(0, repeated, 0, dropped)

    known_at = timing.of_outcomes(times and times.take(new), len(new), allow_jump)
    reports = Reports(stored.id[new], outcomes[new], known_at, np.full(len(new), next_id))
    to_learn = reports
    undated = np.full(len(new), timing.takes_the_clocks_time(times))
    if learner.notes.vacancies:
        filling = resending.fill_vacancies(learner, reports, times is not None)
        session.is_to_relearn |= bool(filling.fills.any())
        to_learn = reports.take(~filling.fills)
        reports = reports._replace(known=filling.known_at, informs=filling.informs)
        undated |= filling.fills & (times is None)
    if learner.algorithm.choice_at is not None:
        to_learn = to_learn.take(~learner.is_unseen(to_learn.id))
    details = counted(len(again))
    batch = session.record("outcome", len(new), to_learn.work(), call, is_known=not learner.is_behind, **details)
    report = StoredRows.of(
        outcome_batch=np.full(len(new), batch),
        outcome=reports.outcome,
        known_at=reports.known,
        undated=undated,
        informs=reports.informs,
    )
    session.database.update(reports.id, report)
    if learner.is_behind:
        return Observed(len(new), repeated, 0, dropped)
    learner.hand_in(to_learn)

    late = _too_late(learner, to_learn.id)
    learner.stream.warn()
    if len(late) and times is not None:
        _warn_of_late_reports(learner, late)
    return Observed(len(new) - len(late), repeated, len(late), dropped)


def look_up(session: Session, keys: Keys, *columns: str) -> StoredRows:
    """Each key's id, and some other columns. A key that was never forecast is a bad row, and has blanks."""
    stored = session.database.by_key(keys.texts, *dict.fromkeys(("id", *columns)))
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


def _is_retry(database: Database, call: Call, stored: StoredRows) -> bool:
    """For outcomes that are all stored. The journal forgets a call for one row, so any other for that row is one."""
    if len(stored) == 1:
        source = database.batches_with("batch", int(stored.outcome_batch[0]))
        if not source or (source.details[0] is None and source.size[0] == 1):
            return True
    return is_retry(database, call.digest)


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
