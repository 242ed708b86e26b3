"""Issuing a call's new forecasts and their actions, and storing those."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hedgecast.inputs.arrays import Bools, Floats, scores
from hedgecast.ledger import actions
from hedgecast.ledger.learner import Learner
from hedgecast.ledger.rationing import Rationing
from hedgecast.ledger.schema import StoredRows
from hedgecast.ledger.session import Call, Session
from hedgecast.ledger.times import Times, Timing
from hedgecast.stream.algorithm import Algorithm
from hedgecast.stream.clock import settling_times
from hedgecast.stream.hiding import Choices
from hedgecast.stream.pending import Rows
from hedgecast.stream.records import RecordMaker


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
    """For each row of a call, what was issued. One that is dropped has NaN, None and False."""

    forecasts: Floats
    actions: NDArray[Any]
    propensity: Floats
    explored: Bools

    @classmethod
    def blank(cls, algorithm: Algorithm, count: int) -> Self:
        """For rows that have yet to be answered."""
        forecasts = np.full((count, *algorithm.kind.shape), np.nan)
        return cls(forecasts, np.full(count, None), np.full(count, np.nan), np.zeros(count, bool))

    def put(self, places: Any, forecasts: Floats, names: Any, choices: Choices | None) -> None:
        """Answer some rows."""
        self.forecasts[places] = forecasts
        self.actions[places] = names
        self.propensity[places] = 1.0 if choices is None else choices.propensity
        if choices is not None:
            self.explored[places] = choices.explored

    def put_stored(self, places: Any, learner: Learner, stored: StoredRows) -> None:
        """Answer some rows with what is stored for them, in the `answer_columns`."""
        names = actions.issued_with(learner.database, stored, learner.first_kept.id, learner.forecaster)
        acted = learner.acted(stored)
        self.put(places, stored.forecast, names, None if acted is None else acted.issued)


def issue(
    session: Session,
    given: StoredRows,
    records: Floats | None,
    batch: NewForecasts,
    repeated: Iterable[Any],
    call: Call | None,
    details: dict[str, Any],
) -> Answers:
    """Issue and store a forecast and an action for each of the `given` rows. The call's `repeated` rows had actions."""
    learner = session.learner
    database = session.database
    count = len(given)
    times = Timing(learner).of_forecasts(batch.times, count, batch.allow_jump)
    settle_at = settling_times(batch.settle_at, *times)
    rationing = Rationing.of(learner, batch.capacity, times, repeated)
    # How a ledger tells time, and where its watch begins, is settled once, by one writer.
    # A large batch is saved as it goes.
    must_save = learner.dated != (batch.times is not None) or count > learner.most_held
    must_save |= learner.stream.watch.is_upgraded or bool(rationing and rationing.is_new_limit)
    ids = database.new_ids(learner.notes.last_id, count)
    if must_save or ids[0] < learner.next_id:
        learner.must_know_all()
    if must_save:
        database.lock_state(wait=True)
    learner.dated = batch.times is not None
    work = None if must_save else np.column_stack((ids, np.full(count, learner.notes.reports)))
    version = batch.version or learner.notes.version
    given |= StoredRows.of(
        id=ids,
        batch=np.full(count, session.record("forecast", count, work, call, **details)),
        settle_at=settle_at,
        version=[version] * count if version else None,
    )

    issuing = _Issuing(learner, given, records, batch.amounts, times)
    if rationing is None:
        issuing.play(slice(0, count))
    elif rationing.pacing:
        issuing.play_within(rationing, is_paced=call is None)  # A call for one key has no digest.
        rationing.store()
    else:
        issuing.play(slice(0, count))
        best = issuing.answers.actions.tolist()
        issuing.answers.actions[:] = names = rationing.share_out(issuing.answers.forecasts, batch.amounts)
        rationing.store()
        if names != best:
            database.update(ids, StoredRows.of(action=actions.as_cells(names)))
            if not database.state(actions.CAPPED):
                database.put_state({actions.CAPPED: "true"})
    learner.stream.warn()
    return issuing.answers


class _Issuing:
    """Plays the `given` rows in parts that fit in memory, and stores each. Their `records` may have been left out."""

    def __init__(
        self, learner: Learner, given: StoredRows, records: Floats | None, amounts: Floats | None, times: Times
    ) -> None:
        self.learner = learner
        self.given = given
        self.records = records
        self.amounts = amounts
        self.times = times
        self.answers = Answers.blank(learner.algorithm, len(given))

    def play(self, rows: slice, issued: Floats | None = None) -> list[Choices]:
        """Return the choices that the forecaster has made, if any. The call's forecasts may have been `issued`."""
        learner = self.learner
        made = []
        start = rows.start
        while start < rows.stop:
            part = slice(start, start + learner.make_room(self.times.values[start : rows.stop]))
            new = self._started(part)
            played = learner.play(new, self.times.unit, None if issued is None else issued[part])
            if choices := self._store(part, new, played):
                made.append(choices)
            learner.spill()
            start = part.stop
        return made

    def play_within(self, rationing: Rationing, is_paced: bool) -> None:
        """For a forecaster that has a capacity. To share that out, a batch must first know all its forecasts."""
        algorithm: Any = self.learner.algorithm
        forecasts = None
        if not is_paced:
            new = self._started(slice(0, len(self.given)))
            self.records = new.record
            rehearsed = self.learner.rehearse(new, self.times.unit)
            forecasts = algorithm.forecasts_in(rehearsed)
            raw = rehearsed[:, algorithm.score_at]
            both = scores(forecasts), scores(raw if raw.shape[1] > 1 else raw[:, 0])
            own_values, raw_values = (rationing.decision.table.expected(p, self.amounts) for p in both)
        for run, rows in enumerate(rationing.runs):
            use = rationing.use_in(run)
            if is_paced:
                algorithm.pacing.tell(algorithm.state, use)
            else:
                values = own_values[rows], raw_values[rows]
                algorithm.note_plan(
                    new.record[rows], *algorithm.pacing.plan(algorithm.state, rationing.decision, use, values)
                )
            for choices in self.play(rows, forecasts):
                rationing.count(run, choices)

    def _rows(self, part: slice) -> StoredRows:
        return self.given if part == slice(0, len(self.given)) else self.given.take(np.arange(part.start, part.stop))

    def _started(self, part: slice) -> Rows:
        """New forecasts as the stream takes them. Without their records, those are made from what is to be stored."""
        dated = self.times.values[part]
        if self.records is None:
            return self.learner.rows_of(self._rows(part) | StoredRows.of(issued_at=dated, dated_at=dated))
        if self.amounts is not None:
            self.learner.algorithm.note_amounts(self.records[part], self.amounts[part])
        return Rows.unanswered(self.given.id[part], dated.copy(), self.records[part], self.given.settle_at[part].copy())

    def _store(self, part: slice, new: Rows, played: Floats) -> Choices | None:
        learner = self.learner
        amounts = None if self.amounts is None else self.amounts[part]
        forecasts = learner.algorithm.forecasts_in(played)
        learner.algorithm.kind.check_issued(forecasts)
        choices = learner.algorithm.choices_in(played)
        rows = self._rows(part)
        names = None
        if decision := actions.decision_of(learner.forecaster):
            names = actions.chosen(decision, forecasts, amounts, choices)
            if choices is not None and decision.hides:
                rows |= StoredRows.of(propensity=choices.propensity, explored=choices.explored)
            if choices is not None and learner.algorithm.period is not None:
                rows |= StoredRows.of(raw_action=actions.as_cells(decision.names_of(choices.raw_action).tolist()))
        elif (numbers := learner.forecaster.amounts_for(forecasts, amounts)) is not None:
            names = numbers.tolist()
        self.answers.put(part, forecasts, names, choices)
        dated = self.times.values[part]
        was_stamped = new.issued != dated
        given_at = np.where(was_stamped, dated, math.nan) if was_stamped.any() else None
        cells = None if names is None else actions.as_cells(names)
        learner.database.insert(
            rows | StoredRows.of(action=cells, forecast=forecasts, issued_at=new.issued, dated_at=given_at)
        )
        return choices
