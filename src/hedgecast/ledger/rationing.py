"""Sharing a capacity out among the new rows of one call."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from hedgecast.decide.capacity import Capacity
from hedgecast.decide.decision import Decision
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, scores
from hedgecast.inputs.spans import bounds_of
from hedgecast.ledger import actions
from hedgecast.ledger.learner import Learner
from hedgecast.ledger.periods import Booked, by_cell, open_periods, pacing_of
from hedgecast.ledger.times import Times
from hedgecast.online.pacing import Use
from hedgecast.stream.hiding import Choices


class Rationing:
    """The call's rows, cut into `runs` by their periods, each with what is `Booked` for it.

    A forecaster that has a capacity chooses its own actions, so it is told the counts before each run. Any other's are
    chosen afterwards. Its period is a day or, if its times are no dates, the call, less what was `repeated` in that.
    """

    def __init__(self, learner: Learner, decision: Decision, own: dict[str, int], times: Times, repeated: Any) -> None:
        self.learner = learner
        self.decision = decision
        self.pacing = pacing_of(learner.forecaster)
        self._is_stored = bool(self.pacing) or times.unit == "dates"
        starts, ends = bounds_of(times.values, self.pacing.period if self.pacing else "day")
        firsts = np.flatnonzero(np.diff(starts, prepend=-math.inf)) if self._is_stored else np.zeros(1, np.int64)
        self.runs = list(map(slice, firsts.tolist(), [*firsts[1:].tolist(), len(starts)]))
        self._starts: list[float] = starts[firsts].tolist()
        if self._is_stored:
            self._booked, self._texts = open_periods(learner, starts[firsts], ends[firsts], own)
        else:
            self._booked = [Booked(math.inf, own=own)]
            self._booked[0].count(actions.as_cells(list(repeated)))
        self.is_new_limit = bool(own and self._is_stored and not self.pacing) and not _is_limited(
            learner, times.values[-1]
        )

    @classmethod
    def of(
        cls, learner: Learner, capacity: Mapping[Any, int] | None, times: Times, repeated: Iterable[Any]
    ) -> Self | None:
        """It is None if nothing limits these rows."""
        decision = actions.decision_of(learner.forecaster)
        is_limited = capacity is not None or pacing_of(learner.forecaster) or _is_limited(learner, times.values[0])
        if decision is None or not is_limited:
            return None
        own = {decision.actions[decision.actions.index(name)]: most for name, most in (capacity or {}).items()}
        return cls(learner, decision, by_cell(own), times, repeated)

    def use_in(self, run: int) -> Use:
        """For a forecaster that has a capacity."""
        booked = self._booked[run]
        counts = [[each.get(name, 0) for name in booked.usual] for each in (booked.most, booked.used, booked.raw_used)]
        return Use(self._starts[run], *np.array(counts, np.int64))

    def count(self, run: int, choices: Choices) -> None:
        """Add some of the choices that it has made."""
        names = np.array(actions.as_cells(self.decision.actions), object)
        self._booked[run].count(names[choices.action].tolist(), names[choices.raw_action].tolist())

    def share_out(self, forecasts: Floats, amounts: Floats | None) -> list[Any]:
        """For any other: each row's action."""
        decision = self.decision
        chosen = decision.choose(scores(forecasts), amounts)
        values = decision.table.expected(scores(forecasts), amounts)
        cells = actions.as_cells(decision.actions)
        for rows, booked in zip(self.runs, self._booked, strict=True):
            if left := {
                name: max(most - booked.used.get(name, 0), 0) for name, most in booked.most.items() if name in cells
            }:
                limits = Capacity(
                    np.array([cells.index(name) for name in left]), np.array([*left.values()]), [slice(None)]
                )
                chosen[rows] = limits.choose(values[rows])
                forgone = values[rows, limits.actions] - np.take_along_axis(values[rows], chosen[rows, None], 1)
                most = zip(left, forgone.max(axis=0).tolist(), strict=True)
                booked.worth = booked.worth | {name: max(gain, booked.worth.get(name, 0.0)) for name, gain in most}
                booked.count([cells[action] for action in chosen[rows].tolist()])
        return [decision.actions[action] for action in chosen.tolist()]

    def store(self) -> None:
        """Write the periods that have changed."""
        if not self._is_stored:
            return
        for start, booked, text in zip(self._starts, self._booked, self._texts, strict=True):
            if booked.most and booked.as_text() != text:
                self.learner.database.put_period(start, booked.as_text())
        if self.is_new_limit:
            self.learner.notes.limited_until = self._booked[-1].end


def check_capacity(learner: Learner, capacity: Mapping[Any, int] | None) -> None:
    """Refuse a call's own, unless the ledger can keep to it."""
    if capacity is None:
        return
    if (decision := actions.decision_of(learner.forecaster)) is None:
        raise InputError("a capacity limits a decision's actions, and this ledger has no decision")
    Capacity.read(capacity, decision.actions, None, None, None)
    if pacing := pacing_of(learner.forecaster):
        pacing.refuse_others(capacity)
    elif decision.hides:
        raise InputError(
            "where a decision hides outcomes, exploring comes out of the capacity, so the forecaster must have one of "
            "its own: run `hedgecast ledger rebuild --capacity`, or rebuild with a recalibrator that has capacity="
        )


def _is_limited(learner: Learner, time: float) -> bool:
    return learner.notes.limited_until is not None and time < learner.notes.limited_until
