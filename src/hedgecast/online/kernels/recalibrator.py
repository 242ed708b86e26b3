"""Track the score with a mixture of Platt maps, and hedge only where a cell shows evidence of bias."""

import math
from typing import TypeAlias

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.jit import kernel, lean

# experts[expert, column], cells[group, cell, column], shifts[group, column], edges, dials, residue[cell, column]
State: TypeAlias = tuple[Floats, Floats, Floats, Floats, Floats, Floats]

# Expert 0 is the raw score. Each other is a map σ(slope·logit + offset), whose offset drifts by this
# variance a row. It falls back towards the SLOW map at the same rate, since what comes fast tends to go fast.
DRIFTS = (0.0, 0.0, 1e-7, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
EXPERTS, SLOW = len(DRIFTS), 2
WEIGHT, SLOPE, OFFSET, SLOPE_VAR, COVAR, OFFSET_VAR = range(6)
START_VAR, SLOPE_SHARE = 0.25, 0.1

# Group 0 is the whole stream. BIAS is Σ(y − f) and NOISE is Σ f(1 − f), over a cell's resolved forecasts f.
BIAS, NOISE, COUNT = range(3)
SHIFT, SHIFT_VAR = range(2)
SHIFT_START_VAR, SHIFT_DRIFT = 0.02, 1e-6

# LESSONS counts the tracker's updates, and FIRST_LESSON is that count at its last reset.
# A score of exactly 0 or 1 has no logit, and a huge stand-in would wreck the slopes. Votes and forests give
# such scores freely, so each of the two has a learned logit of its own: (logit, variance) at ZERO and at ONE.
LESSONS, FIRST_LESSON, TAKES_LOGITS, ZERO, ONE = 0, 1, 2, 3, 5
CERTAINTY, END_START_VAR, END_DRIFT = 1e-3, 4.0, 1e-4

# A memo. SAID is the first of the experts' forecasts, and GROUPS the first of the row's group numbers.
FORECAST, SCORE, LOGIT, ISSUED_LESSONS, MIXED, SAID = range(6)
GROUPS = SAID + EXPERTS

SIGMAS = 3.0
NUDGE = 1e-6  # How far a hedged forecast stays from an edge, and from 0 and 1.
MOST_LOGIT = 20.0


@lean
def _expit(z: float) -> float:
    return 1 / (1 + math.exp(-min(max(z, -MOST_LOGIT), MOST_LOGIT)))


@lean
def _end(dials: Floats, memo: Floats) -> int:
    """ZERO or ONE for a probability at that end, and otherwise 0."""
    return 0 if dials[TAKES_LOGITS] or 0 < memo[SCORE] < 1 else ONE if memo[SCORE] else ZERO


@lean
def _shift(shifts: Floats, dials: Floats, memo: Floats) -> float:
    end = _end(dials, memo)
    total = dials[end] if end else 0.0
    for slot in range(GROUPS, len(memo)):
        total += shifts[int(memo[slot]), SHIFT]
    return total


@lean
def _ask_maps(experts: Floats, memo: Floats, shift: float) -> None:
    for e in range(1, EXPERTS):
        memo[SAID + e] = _expit(experts[e, SLOPE] * memo[LOGIT] + experts[e, OFFSET] + shift)


@lean
def _mix(state: State, memo: Floats) -> float:
    """The mixture's forecast. The memo keeps what each expert said, to be scored on later."""
    experts, _, shifts, _, dials, _ = state
    raw = x = memo[SCORE]
    if _end(dials, memo):
        raw, x = abs(raw - CERTAINTY), 0.0
    elif not dials[TAKES_LOGITS]:
        x = math.log(raw / (1 - raw))
    if dials[TAKES_LOGITS] or abs(x) > MOST_LOGIT:
        x = min(max(x, -MOST_LOGIT), MOST_LOGIT)
        raw = _expit(x)
    memo[LOGIT], memo[ISSUED_LESSONS], memo[SAID] = x, dials[LESSONS], raw
    _ask_maps(experts, memo, _shift(shifts, dials, memo))
    hint = experts[0, WEIGHT] * raw
    for e in range(1, EXPERTS):
        hint += experts[e, WEIGHT] * memo[SAID + e]
    memo[MIXED] = hint
    return float(hint)


@lean
def _hint(state: State, memo: Floats) -> float:
    """The mixture, less the bias it has shown at this level. A tracker that lags a cycle has such a bias."""
    mixed = _mix(state, memo)
    residue = state[5][_cell(state[3], mixed)]
    bias, noise = residue[BIAS], residue[NOISE]
    if bias * bias <= SIGMAS**2 * (noise + 1):
        return mixed
    shift = bias / (noise + 1) - SIGMAS**2 / bias  # In log odds, shrunk as James and Stein would.
    return float(mixed + mixed * (1 - mixed) * min(max(shift, -0.9), 0.9))


@lean
def _reweigh(experts: Floats, memo: Floats, outcome: int, rate: float, lessons: float) -> None:
    """Go `rate` of the way to Bayes' posterior, on what each expert said at the time; return a share to the prior.

    A partial step (soft-Bayes) seeks the best blend of the experts, where a power of the likelihood seeks the best one.
    """
    mass = evidence = 0.0
    for e in range(EXPERTS):
        mass += experts[e, WEIGHT]
        evidence += experts[e, WEIGHT] * abs(memo[SAID + e] + (outcome - 1))
    share = rate / (lessons + 1)
    kept, moved = (1 - share) * (1 - rate) / mass, (1 - share) * rate / evidence
    for e in range(EXPERTS):
        prior = 0.5 / (EXPERTS - 1) if e else 0.5
        experts[e, WEIGHT] = experts[e, WEIGHT] * (kept + moved * abs(memo[SAID + e] + (outcome - 1))) + share * prior


@lean
def _nudge(shift: Floats, p: float, outcome: int, drift: float, most: float) -> None:
    """A Kalman step for one shift of the logit."""
    variance = min(shift[SHIFT_VAR] + drift, most)
    shift[SHIFT_VAR] = variance / (1 + variance * p * (1 - p))
    shift[SHIFT] += shift[SHIFT_VAR] * (outcome - p)


@lean
def _track(state: State, memo: Floats, outcome: int, n_open: int) -> None:
    experts, _, shifts, _, dials, _ = state
    dials[LESSONS] += 1
    # With D forecasts open, D + 1 lessons tell about as much as one about which expert to trust.
    _reweigh(experts, memo, outcome, 1 / (1 + n_open), dials[LESSONS] - dials[FIRST_LESSON])
    x, shift, mixed = memo[LOGIT], _shift(shifts, dials, memo), 0.0
    if memo[ISSUED_LESSONS] != dials[LESSONS] - 1:  # The maps have moved since the issue: ask them again.
        _ask_maps(experts, memo, shift)
    slow_slope, slow_offset = experts[SLOW, SLOPE], experts[SLOW, OFFSET]
    for e in range(1, EXPERTS):  # An extended Kalman step from the map's current parameters, then a row's drift.
        slope, offset = experts[e, SLOPE], experts[e, OFFSET]
        slope_var, covar, offset_var = experts[e, SLOPE_VAR], experts[e, COVAR], experts[e, OFFSET_VAR]
        p = memo[SAID + e]
        to_slope, to_offset = slope_var * x + covar, covar * x + offset_var
        noise = p * (1 - p)
        gain = 1 / (1 + noise * abs(to_slope * x + to_offset))
        drift = DRIFTS[e]
        kept = 1 - drift
        experts[e, SLOPE] = kept * (slope + gain * to_slope * (outcome - p)) + drift * slow_slope
        experts[e, OFFSET] = kept * (offset + gain * to_offset * (outcome - p)) + drift * slow_offset
        experts[e, SLOPE_VAR] = kept * kept * (slope_var - gain * noise * to_slope * to_slope) + SLOPE_SHARE * drift
        experts[e, COVAR] = kept * kept * (covar - gain * noise * to_slope * to_offset)
        experts[e, OFFSET_VAR] = kept * kept * (offset_var - gain * noise * to_offset * to_offset) + drift
        mixed += experts[e, WEIGHT] * p
    end = _end(dials, memo)
    if not end and len(memo) == GROUPS:
        return
    # A group's shift, and an end's logit, explain what the maps together leave over.
    p = min(mixed / max(1 - experts[0, WEIGHT], 1e-300), 1.0)
    for slot in range(GROUPS, len(memo)):
        _nudge(shifts[int(memo[slot])], p, outcome, SHIFT_DRIFT, SHIFT_START_VAR)
    if end:
        _nudge(dials[end:], p, outcome, END_DRIFT, END_START_VAR)


@lean
def _cell(edges: Floats, p: float) -> int:
    cell = 0
    for i in range(1, len(edges) - 1):  # Counting vectorises, and beats a search that mispredicts.
        cell += edges[i] <= p
    return cell


@lean
def _pressure(cells: Floats, memo: Floats, cell: int, widening: float) -> float:
    """The bias that noise cannot explain, summed over the whole stream and the row's groups."""
    total = 0.0
    for slot in range(GROUPS - 1, len(memo)):
        group = 0 if slot < GROUPS else int(memo[slot])
        bias, allowed = cells[group, cell, BIAS], SIGMAS**2 * (cells[group, cell, NOISE] + 1) * widening
        if bias * bias > allowed:
            total += math.copysign(abs(bias) - math.sqrt(allowed), bias)
    return total


@lean
def _beside(edges: Floats, cell: int, side: int) -> float:
    """A forecast just inside a cell's upper (+1) or lower (−1) edge."""
    inset = min(NUDGE, (edges[cell + 1] - edges[cell]) / 4)
    return float(edges[cell + 1] - inset if side > 0 else edges[cell] + inset)


@lean
def _guard(state: State, memo: Floats, most_open: int) -> tuple[float, float, float]:
    """Two forecasts, and the chance of the first, under which the expected pressure is zero."""
    hint = _hint(state, memo)
    cells, edges = state[1], state[3]
    n_cells = len(edges) - 1
    widening = 1 + most_open / n_cells
    cell = _cell(edges, hint)
    here = _pressure(cells, memo, cell, widening)
    if here == 0:
        return hint, hint, 1.0
    step = 1 if here > 0 else -1
    while 0 <= cell + step < n_cells:
        there = _pressure(cells, memo, cell + step, widening)
        if there * step <= 0:
            return _beside(edges, cell, step), _beside(edges, cell + step, -step), there / (there - here)
        cell, here = cell + step, there
    return _beside(edges, cell, step), hint, 1.0


@kernel
def distribution(state: State, memo: Floats, most_open: int) -> tuple[Floats, Floats]:
    first, second, chance = _guard(state, memo, most_open)
    return np.array([first, second]), np.array([chance, 1 - chance])


@lean
def issue(state: State, memo: Floats, draw: float, most_open: int) -> float:
    first, second, chance = _guard(state, memo, most_open)
    memo[FORECAST] = forecast = first if draw < chance else second
    return forecast


@lean
def learn(state: State, memo: Floats, outcome: int, n_open: int) -> None:
    cells, forecast = state[1], memo[FORECAST]
    cell = _cell(state[3], forecast)
    for slot in range(GROUPS - 1, len(memo)):
        group = 0 if slot < GROUPS else int(memo[slot])
        cells[group, cell, BIAS] += outcome - forecast
        cells[group, cell, NOISE] += forecast * (1 - forecast)
        cells[group, cell, COUNT] += 1
    if memo[ISSUED_LESSONS] >= state[4][FIRST_LESSON]:  # A replaced model's scores must not train the new tracker.
        _track(state, memo, outcome, n_open)
        mixed = memo[MIXED]
        residue = state[5][_cell(state[3], mixed)]
        residue[BIAS] += outcome - mixed
        residue[NOISE] += mixed * (1 - mixed)


@lean
def run(state: State, memos: Floats, draws: Floats, lessons: Ints, events: Ints, loads: Ints) -> None:
    for i, row in enumerate(events):
        if row >= 0:
            issue(state, memos[row], draws[row], loads[i])
        else:
            learn(state, memos[~row], lessons[~row], loads[i])


@lean
def warm_up(state: State, memos: Floats, outcomes: Ints) -> None:
    for row in range(len(memos)):
        _mix(state, memos[row])
        _track(state, memos[row], outcomes[row], 0)
