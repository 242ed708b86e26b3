"""Storing forecasts and outcomes, with their repeats and conflicts."""

import math
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.times import show
from hedgecast.ledger.database import Page, blank_where, packed, unpacked
from hedgecast.ledger.keys import BadRow, Keys
from hedgecast.ledger.learner import Learner, Reports
from hedgecast.ledger.session import Session
from hedgecast.ledger.timing import DAY, Times, Timing
from hedgecast.stream.clock import settling_times
from hedgecast.stream.lags import FEWEST_OUTCOMES
from hedgecast.stream.pending import Rows
from hedgecast.stream.settling import UNKNOWN

SKEW = 300  # The seconds by which two hosts' clocks may differ.


@dataclass(frozen=True)
class Observed:
    """Of a batch of outcomes, how many were `new`, `repeated`, or `late`: stored, but after their forecast expired.

    `dropped` lists the bad rows that `drop_bad` left out.
    """

    new: int
    repeated: int
    late: int
    dropped: tuple[BadRow, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Request:
    """The checked inputs of a batch of forecasts."""

    scores: Floats | None
    records: Floats
    times: Times | None
    settle_at: Any
    version: str | None
    allow_jump: bool
    amounts: Floats | None


def forecast(session: Session, keys: Keys, request: Request) -> tuple[Floats, tuple[BadRow, ...]]:
    """Issue a forecast for each new key, and give the stored one for each other. Return the dropped rows too."""
    algorithm = session.learner.algorithm
    scores = [None] * len(keys) if request.scores is None else packed(request.scores)
    groups: list[Any] = [None] * len(keys)
    if algorithm.groups and algorithm.groups.attributes:
        groups = algorithm.groups.as_json(algorithm.group_numbers_in(request.records))

    # A key that is stored already, or comes twice in this batch, must come with the same inputs.
    found = session.database.by_key(keys.texts, "score", "groups", "forecast")
    is_stored = np.array([key in found for key in keys.texts]) if found else np.zeros(len(keys), bool)
    is_new = ~is_stored & (keys.first == np.arange(len(keys)))
    for place in np.flatnonzero(~is_new):
        key = keys.texts[place]
        score, labels = found[key][:2] if key in found else (scores[keys.first[place]], groups[keys.first[place]])
        if (score, labels) != (scores[place], groups[place]):
            what = "other groups" if score == scores[place] else f"the score {unpacked([score])[0]}"
            keys.refuse(place, f"key {key!r} was forecast already, with {what}")
    dropped = keys.settle()

    forecasts = np.full((len(keys), algorithm.n_classes) if algorithm.gives_vector else len(keys), np.nan)
    if found:
        forecasts[is_stored] = unpacked([found[keys.texts[place]][2] for place in np.flatnonzero(is_stored)])
    if len(new := np.flatnonzero(is_new & keys.good)):
        inputs: Page = {"key": keys.texts, "score": scores, "groups": groups}
        if len(new) < len(keys):
            inputs = {name: [column[place] for place in new] for name, column in inputs.items()}
        forecasts[new] = _issue(session, inputs, request, new)
    forecasts = forecasts[keys.first]
    forecasts[~keys.good] = np.nan
    return forecasts, dropped


def observe(session: Session, keys: Keys, outcomes: Ints, times: Times | None, allow_jump: bool) -> Observed:
    """Store each outcome that is new, to be learned from before the next forecast."""
    learner = session.learner
    ids, stored, is_void, dated = look_up(session, keys, "outcome", "void", "coalesce(dated_at, issued_at)")
    is_new = np.isnan(stored)
    if times and times[1] == learner.stream.clock.unit:
        known, unit = times
        # A bare date stands for any time on that day.
        early = np.where(
            (unit == "dates") & (known % DAY == 0), known + DAY <= dated, known + SKEW * (unit == "dates") < dated
        )
        for place in np.flatnonzero(early & is_new):
            when = f"dated {show(known[place], unit)}, before its forecast of {show(dated[place], unit)}"
            keys.refuse(place, f"key {keys.texts[place]!r} has an outcome that is {when}")
    for place in np.flatnonzero(is_new & (is_void == 1)):
        keys.refuse(place, f"key {keys.texts[place]!r} is void: to give it an outcome after all, use `correct`")
    firsts = first_good(keys)
    earlier = np.where(is_new, outcomes[firsts], stored).astype(np.int64)
    for place in np.flatnonzero(earlier != outcomes):
        what = f"the outcome {earlier[place]}, not {outcomes[place]}"
        keys.refuse(place, f"key {keys.texts[place]!r} has {what}" + " (see `correct`)" * (not is_new[place]))
    dropped = keys.settle()

    new = np.flatnonzero(keys.good & is_new & (firsts == np.arange(len(keys))))
    repeated = len(keys) - len(new) - len(dropped)
    if not len(new):
        return Observed(0, repeated, 0, dropped)
    known = Timing(learner).of_outcomes(times and (times[0][new], times[1]), len(new), allow_jump)
    reports = Reports(ids[new].astype(np.int64), outcomes[new], known, np.full(len(new), learner.notes.last_id + 1))
    batch = session.record("outcome", len(new), reports.table())
    page: Page = {"outcome": reports.outcome.tolist(), "known_at": known.tolist(), "informs": reports.informs.tolist()}
    session.database.update(reports.id, page | {"outcome_batch": [batch] * len(new)})
    hand_in(learner, reports)

    rows = learner.peek(reports.id)
    in_time = rows.id[~learner.stream.settling.closing(rows.issued, rows.known, rows.outcome, rows.settle_at).expired]
    learner.stream.warn()
    _warn_of_silence(learner)
    if len(in_time) < len(new) and times is not None:
        _warn_of_late_reports(learner, np.setdiff1d(reports.id, in_time))
    return Observed(len(in_time), repeated, len(new) - len(in_time), dropped)


def hand_in(learner: Learner, reports: Reports) -> None:
    """Give a learner outcomes that have come since its last forecast."""
    learner.play(Rows.none(learner.algorithm), learner.stream.clock.unit, reports)


def look_up(session: Session, keys: Keys, *columns: str) -> Floats:
    """Each key's id, and then some columns of numbers. A key that was never forecast is a bad row, and has NaN."""
    found = session.database.by_key(keys.texts, "id", *columns)
    blank = (None,) * (1 + len(columns))
    table = np.array([found.get(key, blank) for key in keys.texts], np.float64).T
    for place in np.flatnonzero(np.isnan(table[0])):
        keys.refuse(place, f"the ledger has no forecast for key {keys.texts[place]!r}")
    return table


def first_good(keys: Keys) -> Ints:
    """For each row, the first good row that has its key. A bad row stands for itself."""
    firsts = np.full(len(keys), len(keys))
    np.minimum.at(firsts, keys.first[keys.good], np.flatnonzero(keys.good))
    return np.where(keys.good, firsts[keys.first], np.arange(len(keys)))


def _issue(session: Session, inputs: Page, request: Request, places: Ints) -> Floats:
    """Issue forecasts for these places of a request. `inputs` are their keys, scores and groups, as they are stored."""
    learner = session.learner
    count = len(places)
    times = request.times and (request.times[0][places], request.times[1])
    dated, unit = Timing(learner).of_forecasts(times, count, request.allow_jump)
    settle_at = None if request.settle_at is None else np.asarray(request.settle_at)[places]
    own_times = settling_times(settle_at, dated, unit)
    # How a ledger tells time is settled once, by one writer.
    settles_time = learner.dated != (times is not None)
    if settles_time:
        session.database.lock_state(wait=True)
    learner.dated = times is not None

    ids = session.database.new_ids(learner.notes.last_id, count)
    batch = session.record("forecast", count, np.column_stack((ids, np.full(count, learner.notes.reports))))
    records = request.records[places]
    page = inputs | {"id": ids.tolist(), "batch": [batch] * count}
    if len(feature_places := learner.algorithm.feature_places()):
        page["features"] = packed(records[:, feature_places])
    if request.amounts is not None:
        page["amounts"] = packed(request.amounts[places])
        learner.algorithm.note_amounts(records, request.amounts[places])
    if version := request.version or learner.notes.version:
        page["version"] = [version] * count
    if settle_at is not None:
        page["settle_at"] = blank_where(np.isnan(own_times), own_times)

    new = Rows(ids, dated.copy(), np.full(count, math.inf), np.full(count, UNKNOWN), records, own_times)
    forecasts = learner.play(new, unit)
    if (new.issued != dated).any():
        page["dated_at"] = blank_where(new.issued == dated, dated)
    session.database.insert("forecasts", page | {"forecast": packed(forecasts), "issued_at": new.issued.tolist()})
    if settles_time:
        learner.save()
    learner.stream.warn()
    return forecasts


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
    page = learner.database.by_id(ids, "issued_at", "known_at", "settle_at")
    issued, known, settle_at = map(unpacked, page.values())
    if missed := np.count_nonzero(~learner.stream.settling.closing(issued, known, ids * 0, settle_at).expired):
        warnings.warn(
            f"{missed:,} outcomes were known in time, but were reported after their forecasts had expired. "
            "Report outcomes before issuing later forecasts, or allow a greater age",
            stacklevel=1,
        )
