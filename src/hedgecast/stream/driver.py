"""The one loop that takes a batch's steps, for every algorithm."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from hedgecast.inputs.arrays import Bools, Floats, Ints
from hedgecast.jit import lean, pasted, specialised
from hedgecast.stream.algorithm import Kernels
from hedgecast.stream.fairness.sums import (
    DROP,
    HELD,
    HOLD,
    LEARN,
    Sums,
    calls_for_review,
    end_of_holding,
    is_mute,
    let_go,
    note_answered,
    note_closed,
    note_issued,
    note_overdue,
)
from hedgecast.stream.schedule import CLOSE, ISSUE, OVERDUE, Schedule
from hedgecast.stream.settling import NO_CLASS, UNKNOWN, VOID, VOID_CLASS, Outcomes

# A row's fate is the watch's LEARN, HOLD or DROP, or one of these.
OPEN, HIDDEN = range(3, 5)
# Why the loop has returned.
STOPPED, WANTS_REVIEW, WANTS_BACKLOG = range(3)
# The cursor. The steps before FORESEEN have been looked over for answers. The next rows that may be held are at
# NEXT_OWN in the order of the batch's ids, and at NEXT_OLD in the backlog, which has all before the id LOADED_TO.
STEP, FORESEEN, NEXT_OWN, NEXT_OLD, LOADED_TO, N_OPEN, MOST_OPEN, SUM_OPEN, IS_WATCHED, MAY_LET_GO = range(10)
CURSOR = MAY_LET_GO + 1

# Each algorithm's copy of `_drive` finds that algorithm's own kernels under these names.
issue: Any = None
update: Any = None
glimpse: Any = None
drop: Any = None
overrule: Any = None
act: Any = None
as_given: Any = None  # An outcome, in the type that those kernels take.


class Closable(NamedTuple):
    """Forecasts that the loop may close. It writes their `fates`, and the time at which any held one is let go."""

    ids: Ints
    records: Floats
    outcomes: Outcomes
    fates: Ints
    let_go_at: Floats


class Inputs(NamedTuple):
    """What else it needs of a batch's own rows."""

    issued: Floats
    waits: Bools
    settles_in_time: Bools
    by_id: Ints  # The rows, in the order of their ids.
    ranks: Ints  # Each row's place in that order.
    draws: Floats
    exploring_draws: Floats
    given: Floats  # The values of the new forecasts, if they were issued elsewhere. The new rows are the last.


@functools.cache
def driver_for(kernels: Kernels, hides: bool, outcome_type: type) -> Callable[..., int]:
    """The loop, compiled together with an algorithm's kernels. Only one that `hides` has to compile what that takes."""
    return specialised(
        _drive,
        issue=kernels.issue,
        update=kernels.update,
        glimpse=kernels.glimpse or _look_away,
        drop=kernels.drop or _forget,
        overrule=kernels.overrule or _overwrite,
        act=kernels.act if hides and kernels.act else _show,
        as_given=_as_class if outcome_type is int else _as_it_is,
    )


def _drive(
    state: Any, sums: Sums, own: Closable, old: Closable, inputs: Inputs, steps: Schedule, cursor: Ints, stop: int
) -> int:
    """Take the steps before `stop`, unless it wants something first. `old` is the backlog: rows held from before."""
    while True:
        step = cursor[STEP]
        is_last = step == len(steps.rows)
        if step >= stop and not is_last:
            return STOPPED
        if step >= cursor[FORESEEN] and cursor[IS_WATCHED]:
            _foresee(sums, own, steps, cursor)

        # Held rows are let go after all else that comes before a forecast, in the order of their ids.
        rows = own
        row = -1
        fate = OPEN
        if sums.marks[HELD] and (cursor[MAY_LET_GO] if is_last else steps.stages[step] == ISSUE):
            row, is_old = _next_to_let_go(sums, own, old, inputs, cursor)
            if row < 0 and cursor[LOADED_TO] < end_of_holding(sums):
                return WANTS_BACKLOG
            if row >= 0:
                rows = old if is_old else own
                rows.let_go_at[row] = math.inf if is_last else steps.times[step]
                fate = let_go(sums, rows.ids[row])

        if row < 0:
            if is_last:
                return STOPPED
            row = steps.rows[step]
            stage = steps.stages[step]
            record = own.records[row]
            if stage == ISSUE:
                if cursor[IS_WATCHED] and calls_for_review(sums, steps.times[step]):
                    return WANTS_REVIEW
                cursor[MOST_OPEN] = max(cursor[MOST_OPEN], cursor[N_OPEN])
                cursor[SUM_OPEN] += cursor[N_OPEN]
                issue(state, record, inputs.draws[row], cursor[MOST_OPEN])
                if len(inputs.given):
                    overrule(state, record, inputs.given[row - len(own.ids)], cursor[MOST_OPEN])
                is_hidden = act(state, record, inputs.exploring_draws[row], cursor[MOST_OPEN])
                own.fates[row] = HIDDEN if is_hidden else OPEN
                cursor[N_OPEN] += not is_hidden
                if cursor[IS_WATCHED]:
                    note_issued(sums, record, own.ids[row], inputs.issued[row], inputs.waits[row], is_hidden)
            elif own.fates[row] == HIDDEN:
                pass
            elif stage == CLOSE:
                fate = _fate_of(sums, own, inputs, steps, cursor)
            elif stage == OVERDUE:
                note_overdue(sums, record, own.ids[row])
            elif not is_mute(sums, record):
                glimpse(state, record, stage, as_given(steps.outcomes[step]), cursor[MOST_OPEN])
            cursor[STEP] += 1

        if fate != OPEN:
            rows.fates[row] = fate
            cursor[N_OPEN] -= fate != HOLD
        if fate == LEARN:
            update(state, rows.records[row], as_given(rows.outcomes[row]), cursor[N_OPEN])
        elif fate == DROP:
            drop(state, rows.records[row])


@lean
def _foresee(sums: Sums, own: Closable, steps: Schedule, cursor: Ints) -> None:
    """Tell the watch of all the answers that come before the next forecast."""
    step = cursor[STEP]
    while step < len(steps.rows) and steps.stages[step] != ISSUE:
        if steps.stages[step] == CLOSE and steps.outcomes[step] != UNKNOWN:
            note_answered(sums, own.ids[steps.rows[step]])
        step += 1
    cursor[FORESEEN] = step + 1


@lean
def _fate_of(sums: Sums, own: Closable, inputs: Inputs, steps: Schedule, cursor: Ints) -> int:
    """That of the row which closes in this step."""
    step = cursor[STEP]
    row = steps.rows[step]
    if not cursor[IS_WATCHED]:
        return LEARN if steps.outcomes[step] > VOID else DROP
    lag = steps.times[step] - inputs.issued[row]
    outcome = _as_class(steps.outcomes[step])
    fate = note_closed(
        sums, own.records[row], own.ids[row], lag, inputs.waits[row], inputs.settles_in_time[row], outcome
    )
    if fate == HOLD:
        cursor[NEXT_OWN] = min(cursor[NEXT_OWN], inputs.ranks[row])
    return fate


@lean
def _next_to_let_go(sums: Sums, own: Closable, old: Closable, inputs: Inputs, cursor: Ints) -> tuple[int, bool]:
    """The held row with the least id, if its turn has come, or else -1. And whether it is in the backlog."""
    end = min(end_of_holding(sums), cursor[LOADED_TO])
    is_old = cursor[NEXT_OLD] < len(old.ids) and old.ids[cursor[NEXT_OLD]] < end
    if is_old:
        end = old.ids[cursor[NEXT_OLD]]
    while cursor[NEXT_OWN] < len(own.ids) and own.ids[inputs.by_id[cursor[NEXT_OWN]]] < end:
        row = inputs.by_id[cursor[NEXT_OWN]]
        cursor[NEXT_OWN] += 1
        if own.fates[row] == HOLD:
            return row, False
    cursor[NEXT_OLD] += is_old
    return (cursor[NEXT_OLD] - 1 if is_old else -1), is_old


@pasted
def _as_class(outcome: float) -> int:
    if outcome > VOID:
        return int(outcome)
    return VOID_CLASS if outcome == VOID else NO_CLASS


@pasted
def _as_it_is(outcome: float) -> float:
    return outcome


@pasted
def _forget(state: Any, record: Floats) -> None:
    """In place of `drop`, for an algorithm that has none."""


@pasted
def _overwrite(state: Any, record: Floats, given: Floats, most_open: int) -> None:
    """In place of `overrule`, for an algorithm that has none."""
    for place in range(len(given)):
        record[place] = given[place]


@pasted
def _look_away(state: Any, record: Floats, stage: int, outcome: int, most_open: int) -> None:
    """In place of `glimpse`, for an algorithm that has none."""


@pasted
def _show(state: Any, record: Floats, draw: float, most_open: int) -> bool:
    """In place of `act`, where no action hides anything."""
    return False
