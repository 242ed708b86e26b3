"""Track a score vector with temperature-and-bias maps, and hedge only where an action's region shows bias."""

import math
from typing import TypeAlias

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.jit import kernel, lean
from hedgecast.online.kernels.game import pick, solve, worst_row

# experts[expert, column], biases[expert, class, column], regions[action, class, column], utility[action, class], dials.
# A utility with no rows stands for picking the top label.
State: TypeAlias = tuple[Floats, Floats, Floats, Floats, Floats]

# Expert 0 is the raw score. Each other is softmax(slope·log score + bias), whose biases drift by this variance a row.
DRIFTS = (0.0, 1e-7, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
EXPERTS, SLOW = len(DRIFTS), 1
WEIGHT, SLOPE, SLOPE_VAR = range(3)
VALUE, VAR = range(2)
START_VAR, SLOPE_SHARE, LONGEST_STEP = 0.1, 0.01, 0.1
BIAS, NOISE = range(2)
LESSONS, FIRST_LESSON, OVERSHOOT, ALERT, MOST_TRIES = range(5)

# A memo has a vector in each of these slots, and one more for each further expert. Then come two numbers.
FORECAST, LOG_SCORE, SAID = range(3)
SLOTS = SAID + EXPERTS
REGION, ISSUED_LESSONS = -2, -1

SIGMAS = 3.0
# An adversary holds every bias at its allowance. So for this many rounds after a hedge that cost little, the
# allowance grows a fifth as fast. It still never shrinks, which is all that the proof asks.
ALERT_ROUNDS, ALERT_SHARE, CHEAP = 100, 0.04, 0.03
TIE = 1e-12  # As in Decision, so that `act` agrees with the region.
NUDGE = 1e-6
LEAST_LOG = -30.0
# What the sum of squared pressures may gain in a round, in expectation. 2 can always be met, but leaves a confident
# forecast no room at all, and the guard's own large moves then keep it busy.
GROWTH = 4.0
PENALTY = 4.0  # On passing that. Any figure above 2, the most that a forecast can be from the hint, is exact.
THRIFT = 0.03  # The price of growth below that, so that a hedge which costs next to nothing is made in full.
LEAN_FROM, LEAN = 0.5, 4.0
CROSSINGS, POLISHES = 3, 4


@lean
def _slot(memo: Floats, slot: int) -> slice:
    n_classes = len(memo) // SLOTS
    return slice(slot * n_classes, (slot + 1) * n_classes)


@lean
def _apply(state: State, e: int, z: Floats, out: Floats) -> None:
    experts, biases, top, total = state[0], state[1], -np.inf, 0.0
    for k in range(len(z)):
        out[k] = experts[e, SLOPE] * z[k] + biases[e, k, VALUE]
        top = max(top, out[k])
    for k in range(len(z)):
        out[k] = math.exp(max(out[k] - top, LEAST_LOG))
        total += out[k]
    for k in range(len(z)):
        out[k] /= total


@lean
def _mix(state: State, memo: Floats) -> None:
    """Put the hint where the forecast goes."""
    hint = memo[_slot(memo, FORECAST)]
    for e in range(EXPERTS):
        said = memo[_slot(memo, SAID + e)]
        _apply(state, e, memo[_slot(memo, LOG_SCORE)], said)
        for k in range(len(hint)):
            hint[k] = (hint[k] if e else 0.0) + state[0][e, WEIGHT] * said[k]
    memo[ISSUED_LESSONS] = state[4][LESSONS]


@lean
def _track(state: State, memo: Floats, outcome: int, n_open: int) -> None:
    """Reweigh the experts as the binary tracker does, and give each map a diagonal Kalman step."""
    experts, biases, _, _, dials = state
    dials[LESSONS] += 1
    rate, mass, evidence = 1 / (1 + n_open), 0.0, 0.0
    for e in range(EXPERTS):
        mass += experts[e, WEIGHT]
        evidence += experts[e, WEIGHT] * memo[_slot(memo, SAID + e)][outcome]
    share, z = rate / (dials[LESSONS] - dials[FIRST_LESSON] + 1), memo[_slot(memo, LOG_SCORE)]
    for e in range(EXPERTS):
        q = memo[_slot(memo, SAID + e)]
        kept = (1 - share) * ((1 - rate) / mass + rate * q[outcome] / evidence)
        experts[e, WEIGHT] = experts[e, WEIGHT] * kept + share * (0.5 / (EXPERTS - 1) if e else 0.5)
        if not e:
            continue
        if memo[ISSUED_LESSONS] != dials[LESSONS] - 1:  # The map has moved since: step from where it is now.
            _apply(state, e, z, q)
        drift, mean, square = DRIFTS[e], 0.0, 0.0
        for k in range(len(z)):
            mean, square = mean + q[k] * z[k], square + q[k] * z[k] * z[k]
            variance = biases[e, k, VAR] / (1 + biases[e, k, VAR] * q[k] * (1 - q[k]))
            moved = biases[e, k, VALUE] + variance * ((k == outcome) - q[k])
            biases[e, k, VALUE] = moved + drift * (biases[SLOW, k, VALUE] - moved)
            biases[e, k, VAR] = (1 - drift) ** 2 * variance + drift
        variance = experts[e, SLOPE_VAR] / (1 + experts[e, SLOPE_VAR] * max(square - mean * mean, 0.0))
        # One confident mistake has a huge gradient and next to no curvature.
        moved = experts[e, SLOPE] + min(max(variance * (z[outcome] - mean), -LONGEST_STEP), LONGEST_STEP)
        experts[e, SLOPE] = moved + drift * (experts[SLOW, SLOPE] - moved)
        experts[e, SLOPE_VAR] = (1 - drift) ** 2 * variance + SLOPE_SHARE * drift


@lean
def _value(utility: Floats, action: int, q: Floats) -> float:
    if not len(utility):
        return float(q[action])
    total = 0.0
    for k in range(len(q)):
        total += utility[action, k] * q[k]
    return total


@lean
def _region(state: State, q: Floats) -> int:
    best = -np.inf
    for action in range(len(state[2])):
        best = max(best, _value(state[3], action, q))
    for action in range(len(state[2])):
        if _value(state[3], action, q) >= best - TIE:
            return action
    return 0


@lean
def _allowance(regions: Floats, region: int, k: int, most_open: int) -> float:
    return SIGMAS * math.sqrt((regions[region, k, NOISE] + 1) * (1 + most_open / len(regions)))


@lean
def _pressure(regions: Floats, region: int, k: int, most_open: int) -> float:
    bias = regions[region, k, BIAS]
    return math.copysign(max(abs(bias) - _allowance(regions, region, k, most_open), 0.0), bias)


@lean
def _hint(state: State, memo: Floats, most_open: int) -> None:
    """The mixture, leaning against any bias that nears its allowance. That costs far less than a hedge would."""
    _mix(state, memo)
    hint = memo[_slot(memo, FORECAST)]
    region = _region(state, hint)
    for step in (1.0, -0.5, -0.25, -0.125, -0.125):  # Back off until it stays in the region whose bias it mends.
        total = 0.0
        for k in range(len(hint)):
            used = state[2][region, k, BIAS] / _allowance(state[2], region, k, most_open)
            if abs(used) > LEAN_FROM:
                hint[k] *= math.exp(step * math.copysign(LEAN * (min(abs(used), 1.0) - LEAN_FROM), used))
            total += hint[k]
        for k in range(len(hint)):
            hint[k] /= total
        if _region(state, hint) == region:
            break


@lean
def _is_calm(regions: Floats, region: int, most_open: int) -> bool:
    pressed = 0
    for k in range(regions.shape[1]):
        pressed += _pressure(regions, region, k, most_open) != 0
    return pressed == 0


@lean
def _score_column(state: State, hint: Floats, q: Floats, most_open: int, loss: Floats) -> None:
    """For each outcome, the growth that q risks beyond what is allowed; and last, its distance from the hint."""
    region, shared, distance = _region(state, q), 1 - GROWTH, 0.0
    for k in range(len(q)):
        pressure = _pressure(state[2], region, k, most_open)
        loss[k] = 2 * (pressure - q[k])
        shared += q[k] * (q[k] - 2 * pressure)
        distance += (q[k] - hint[k]) ** 2 / (q[k] + hint[k])
    for k in range(len(q)):
        loss[k] += shared
    loss[len(q)] = distance


@lean
def _walk(state: State, hint: Floats, target: Floats, values: Floats, count: int) -> int:
    """Add the points either side of each border on the way from the hint to the target, and the way's end."""
    utility, action = state[3], _region(state, hint)
    for crossing in range(CROSSINGS + 1):
        start, end = _value(utility, action, hint), _value(utility, action, target)
        border = 1.0
        for rival in range(len(state[2]) if crossing < CROSSINGS else 0):
            behind, ahead = start - _value(utility, rival, hint), _value(utility, rival, target) - end
            if ahead > TIE and behind + ahead > TIE and behind / (behind + ahead) < border:
                border, action = max(behind / (behind + ahead), 0.0), rival
        for side in range(2 if border < 1 - 2 * NUDGE else 1):
            share = max(border + (2 * side - 1) * NUDGE, 0.0)  # Short of the target too, so no chance is 0.
            for k in range(len(hint)):
                values[count, k] = hint[k] + share * (target[k] - hint[k])
            count += 1
        if border >= 1 - 2 * NUDGE:
            break
    return count


@kernel
def _guard(state: State, hint: Floats, most_open: int) -> tuple[Floats, Floats, float, float]:
    """Forecasts near the hint and their chances, under which no outcome adds more than GROWTH.

    Any overshoot of that comes next, and then the mean distance from the hint. It generates columns: while the game on
    those so far is lost, the adversary's own mix is a forecast that beats that mix, so the way towards it joins them.
    """
    n_classes, room = len(hint), 8 * CROSSINGS
    values, risks = np.empty((room, n_classes)), np.empty((room, n_classes + 1))
    for k in range(n_classes):
        values[0, k] = hint[k]
    scored, count, tries = 0, 1, 0
    while True:
        for j in range(scored, count):
            _score_column(state, hint, values[j], most_open, risks[j])
        loss, scored = np.empty((2 * n_classes, count)), count
        for j in range(count):
            for k in range(n_classes):  # Aiming a little low leaves room for rounding.
                loss[k, j] = risks[j, n_classes] + THRIFT * risks[j, k]
                loss[n_classes + k, j] = risks[j, n_classes] + PENALTY * (risks[j, k] + 0.1)
        chances, adversary = solve(loss)
        overshoot = worst_row(risks[:count, :n_classes].T, chances)
        enough = overshoot <= (1 - GROWTH if tries < POLISHES else 0)
        if enough or tries >= state[4][MOST_TRIES]:
            return values[:count], chances, max(overshoot, 0.0), worst_row(risks[:count, n_classes:].T, chances)
        target = THRIFT * adversary[:n_classes] + PENALTY * adversary[n_classes:]
        if count + 2 * CROSSINGS + 1 > len(values):
            values, risks = np.concatenate((values, values)), np.concatenate((risks, risks))
        count, tries = _walk(state, hint, target / target.sum(), values, count), tries + 1


@kernel
def distribution(state: State, memo: Floats, most_open: int) -> tuple[Floats, Floats]:
    _hint(state, memo, most_open)
    hint = memo[_slot(memo, FORECAST)]
    if _is_calm(state[2], _region(state, hint), most_open):
        return hint.reshape(1, -1), np.ones(1)
    return _guard(state, hint, most_open)[:2]


@kernel
def issue(state: State, memo: Floats, draw: float, most_open: int) -> float:
    _hint(state, memo, most_open)
    forecast = memo[_slot(memo, FORECAST)]
    state[4][ALERT] = max(state[4][ALERT] - 1, 0)
    memo[REGION] = region = _region(state, forecast)
    if not _is_calm(state[2], region, most_open):
        values, chances, overshoot, distance = _guard(state, forecast, most_open)
        state[4][OVERSHOOT] += overshoot
        state[4][ALERT] = ALERT_ROUNDS if distance < CHEAP else 0
        drawn = pick(chances, draw)
        for k in range(len(forecast)):
            forecast[k] = values[drawn, k]
        memo[REGION] = _region(state, forecast)
    return 0.0


@lean
def learn(state: State, memo: Floats, outcome: int, n_open: int) -> None:
    sums, forecast = state[2][int(memo[REGION])], memo[_slot(memo, FORECAST)]
    # The bound counts a variance of 1 a round. A confident forecast has far less, so the classes share the rest.
    spare, share = 0.0, ALERT_SHARE if state[4][ALERT] else 1.0
    for k in range(len(forecast)):
        spare += forecast[k] ** 2 / len(forecast)
    for k in range(len(forecast)):
        sums[k, BIAS] += (k == outcome) - forecast[k]
        sums[k, NOISE] += share * (forecast[k] * (1 - forecast[k]) + spare)
    if memo[ISSUED_LESSONS] >= state[4][FIRST_LESSON]:
        _track(state, memo, outcome, n_open)


@kernel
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


@lean
def note_scores(scores: Floats, are_logits: bool, memos: Floats) -> None:
    """Start the memos, with the same arithmetic for one row as for a batch.

    A chance of exactly 0 has no logarithm, and a huge stand-in would wreck the slopes.
    """
    for row in range(len(scores)):
        z, top = memos[row][_slot(memos[row], LOG_SCORE)], -np.inf
        for k in range(len(z)):
            z[k] = scores[row, k] if are_logits else math.log(scores[row, k] or 1e-3 / len(z))
            top = max(top, z[k])
        for k in range(len(z)):
            z[k] = max(z[k] - top, LEAST_LOG)
