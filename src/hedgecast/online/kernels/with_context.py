"""The round of a `Recalibrator` that has a context, which sharpens its tracker's forecast."""

import math

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.jit import kernel, lean
from hedgecast.online.kernels.context import BASE, PER_FEATURE, Cues, learn, note_numbers, sharpened
from hedgecast.online.kernels.gates import ISSUED
from hedgecast.online.kernels.recalibrator import (
    LOGIT,
    NUMBER,
    PREDICTIONS,
    SLOW,
    TRACKED,
    hedge,
    is_current,
    issue_from,
    track,
    tracked,
)
from hedgecast.online.kernels.recalibrator import act as act_core
from hedgecast.online.kernels.recalibrator import drop as drop_core
from hedgecast.online.kernels.recalibrator import glimpse as glimpse_core
from hedgecast.online.kernels.recalibrator import overrule as overrule_core
from hedgecast.online.kernels.recalibrator import update as update_core
from hedgecast.online.kernels.states import ContextState

MOST_OPEN_FOR_SWING = 10


@kernel
def distribution(state: ContextState, record: Floats, most_open: int) -> tuple[Floats, Floats]:
    first, second, chance = hedge(state, record[: _end_of_core(state, record)], _sharpened(state, record), most_open)
    return np.array([first, second]), np.array([chance, 1 - chance])


@lean
def issue(state: ContextState, record: Floats, draw: float, most_open: int) -> float:
    forecast = issue_from(state, record[: _end_of_core(state, record)], _sharpened(state, record), draw, most_open)
    note_numbers(state, record[_end_of_core(state, record) :])
    return forecast


@lean
def update(state: ContextState, record: Floats, outcome: int, n_open: int) -> None:
    update_core(state, record[: _end_of_core(state, record)], outcome, n_open)
    if is_current(state, record):
        _learn(state, record, outcome)
    # Outcomes that come this late let the tracker chase no run, and would make the swing's weights overshoot. Those
    # start again from 0, and so does their variance, which only their drift brings back.
    if n_open > MOST_OPEN_FOR_SWING:
        for place in range(len(state.swing)):
            state.swing[place] = 0.0


@lean
def glimpse(state: ContextState, record: Floats, stage: int, outcome: int, most_open: int) -> None:
    glimpse_core(state, record[: _end_of_core(state, record)], stage, outcome, most_open)


@lean
def overrule(state: ContextState, record: Floats, given: Floats, most_open: int) -> None:
    overrule_core(state, record[: _end_of_core(state, record)], given, most_open)


@lean
def act(state: ContextState, record: Floats, draw: float, most_open: int) -> bool:
    return act_core(state, record[: _end_of_core(state, record)], draw, most_open)


@lean
def drop(state: ContextState, record: Floats) -> None:
    drop_core(state, record[: _end_of_core(state, record)])


@lean
def warm_up(state: ContextState, records: Floats, outcomes: Ints) -> None:
    """Learn from rows for which no forecast is issued."""
    for row in range(len(records)):
        record = records[row]
        record[TRACKED] = _sharpened(state, record)
        record[NUMBER] = state.gates[ISSUED]
        note_numbers(state, record[_end_of_core(state, record) :])
        track(state, record[: _end_of_core(state, record)], outcomes[row], 0)
        _learn(state, record, outcomes[row])


@lean
def _end_of_core(state: ContextState, record: Floats) -> int:
    return int(len(record) - len(state.samples) * PER_FEATURE - state.stack.shape[1])


@lean
def _sharpened(state: ContextState, record: Floats) -> float:
    end = _end_of_core(state, record)
    p = tracked(state, record[:end])
    base = math.log(p / (1 - p))
    return sharpened(state, record[end:], base, _cues(record, base), state.gates[ISSUED])


@lean
def _learn(state: ContextState, record: Floats, outcome: int) -> None:
    part = record[_end_of_core(state, record) :]
    now = state.gates[ISSUED]
    learn(state, part, record[TRACKED], _cues(record, part[BASE]), now, now - record[NUMBER], outcome)


@lean
def _cues(record: Floats, base: float) -> Cues:
    """The swing is how far the tracker's logit has moved from that of its slow map.

    Where one user fills a run of rows, the tracker chases what that user's token explains better. With a weight on
    the swing, an additive model can take the chase back.
    """
    slow = record[PREDICTIONS + SLOW]
    return base - math.log(slow / (1 - slow)), record[LOGIT]
