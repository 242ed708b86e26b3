"""Track a score vector with temperature-and-bias maps, and hedge only where an action's region shows bias."""

import math
from typing import NamedTuple

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.jit import kernel, lean
from hedgecast.online.kernels.game import pick, solve, worst_row
from hedgecast.online.kernels.gates import (
    PROVEN_GATE,
    TRACKER_GATE,
    kept_by_gates,
    proven_weight,
    teach,
    tracker_weight,
)


class State(NamedTuple):
    """All that a `MulticlassRecalibrator` has learned. The constants below name the columns."""

    experts: Floats  # [expert, column]: each map's weight and slope.
    biases: Floats  # [expert, class, column]
    regions: Floats  # [action, class, column]: the guard's sums.
    utility: Floats  # [action, class]. With no rows, it stands for picking the top label.
    scalars: Floats
    residuals: Floats  # [action, class, column]: what the mixture expected in each region, and what happened.
    gates: Floats


# Expert 0 is the raw score. Each other is softmax(slope·log score + bias), whose biases drift by this variance a row.
DRIFTS = (0.0, 1e-7, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
EXPERTS = len(DRIFTS)
SLOW = 1
WEIGHT, SLOPE, SLOPE_VARIANCE = range(3)
VALUE, VARIANCE = range(2)
START_VARIANCE = 0.1
SLOPE_SHARE = 0.01
LONGEST_STEP = 0.1
BIAS, NOISE = range(2)
EXPECTED, HAPPENED = range(2)
RESIDUAL_MEMORY = 20_000.0  # In rows of one region.
RESIDUAL_SIGMAS = 2.0
UPDATES, UPDATES_AT_RESET, OVERSHOOT, ALERT, MOST_TRIES = range(5)

# A record has a vector in each of these slots, and one more for each further expert. Then come four numbers.
FORECAST, LOG_SCORE, PREDICTIONS = range(3)
MIXTURE, TRACKED, SLOTS = range(PREDICTIONS + EXPERTS, PREDICTIONS + EXPERTS + 3)
GATE_WEIGHT = -4
MIXTURE_REGION = -3
REGION = -2
UPDATES_AT_ISSUE = -1

SIGMAS = 3.0
# An adversary holds every bias at its allowance. So for this many rounds after a hedge that cost little, the
# allowance grows a fifth as fast. It still never shrinks, which is all that the proof asks.
ALERT_ROUNDS = 100
ALERT_SHARE = 0.04
CHEAP = 0.03
TIE = 1e-12  # As in Decision, so that `act` agrees with the region.
INSET = 1e-6
LEAST_LOG = -30.0
# What the sum of squared pressures may gain in a round, in expectation. 2 can always be met, but leaves a confident
# forecast no room at all, and the guard's own large moves then keep it busy.
GROWTH = 4.0
PENALTY = 4.0  # On passing that. Any figure above 2, the most that a forecast can be from the hint, is exact.
THRIFT = 0.03  # The price of growth below that, so that a hedge which costs next to nothing is made in full.
LEAN_FROM = 0.5
LEAN = 4.0
CROSSINGS = 3
POLISHES = 4


@lean
def _slot(record: Floats, slot: int) -> slice:
    n_classes = len(record) // SLOTS
    return slice(slot * n_classes, (slot + 1) * n_classes)


@lean
def _apply(state: State, expert: int, log_score: Floats, out: Floats) -> None:
    experts = state.experts
    biases = state.biases
    top = -np.inf
    total = 0.0
    for k in range(len(log_score)):
        out[k] = experts[expert, SLOPE] * log_score[k] + biases[expert, k, VALUE]
        top = max(top, out[k])
    for k in range(len(log_score)):
        out[k] = math.exp(max(out[k] - top, LEAST_LOG))
        total += out[k]
    for k in range(len(log_score)):
        out[k] /= total


@lean
def _mix(state: State, record: Floats) -> None:
    """Put the hint where the forecast goes."""
    hint = record[_slot(record, FORECAST)]
    for expert in range(EXPERTS):
        prediction = record[_slot(record, PREDICTIONS + expert)]
        _apply(state, expert, record[_slot(record, LOG_SCORE)], prediction)
        for k in range(len(hint)):
            hint[k] = (hint[k] if expert else 0.0) + state.experts[expert, WEIGHT] * prediction[k]
    record[UPDATES_AT_ISSUE] = state.scalars[UPDATES]


@lean
def _track(state: State, record: Floats, outcome: int, n_open: int) -> None:
    """Reweigh the experts as the binary tracker does, and give each map a diagonal Kalman step."""
    experts = state.experts
    biases = state.biases
    scalars = state.scalars
    scalars[UPDATES] += 1
    rate = 1 / (1 + n_open)
    mass = 0.0
    evidence = 0.0
    for expert in range(EXPERTS):
        mass += experts[expert, WEIGHT]
        evidence += experts[expert, WEIGHT] * record[_slot(record, PREDICTIONS + expert)][outcome]

    share = rate / (scalars[UPDATES] - scalars[UPDATES_AT_RESET] + 1)
    log_score = record[_slot(record, LOG_SCORE)]
    for expert in range(EXPERTS):
        q = record[_slot(record, PREDICTIONS + expert)]
        kept = (1 - share) * ((1 - rate) / mass + rate * q[outcome] / evidence)
        experts[expert, WEIGHT] = experts[expert, WEIGHT] * kept + share * (0.5 / (EXPERTS - 1) if expert else 0.5)
        if not expert:
            continue
        if record[UPDATES_AT_ISSUE] != scalars[UPDATES] - 1:  # The map has moved since: step from where it is now.
            _apply(state, expert, log_score, q)
        # Step each class's bias, and then the slope. Each falls back a little towards the SLOW map's.
        drift = DRIFTS[expert]
        mean = 0.0
        square = 0.0
        for k in range(len(log_score)):
            mean = mean + q[k] * log_score[k]
            square = square + q[k] * log_score[k] * log_score[k]
            variance = biases[expert, k, VARIANCE] / (1 + biases[expert, k, VARIANCE] * q[k] * (1 - q[k]))
            moved = biases[expert, k, VALUE] + variance * ((k == outcome) - q[k])
            biases[expert, k, VALUE] = moved + drift * (biases[SLOW, k, VALUE] - moved)
            biases[expert, k, VARIANCE] = (1 - drift) ** 2 * variance + drift
        variance = experts[expert, SLOPE_VARIANCE] / (
            1 + experts[expert, SLOPE_VARIANCE] * max(square - mean * mean, 0.0)
        )
        # One confident mistake has a huge gradient and next to no curvature.
        moved = experts[expert, SLOPE] + min(max(variance * (log_score[outcome] - mean), -LONGEST_STEP), LONGEST_STEP)
        experts[expert, SLOPE] = moved + drift * (experts[SLOW, SLOPE] - moved)
        experts[expert, SLOPE_VARIANCE] = (1 - drift) ** 2 * variance + SLOPE_SHARE * drift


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
    for action in range(len(state.regions)):
        best = max(best, _value(state.utility, action, q))
    for action in range(len(state.regions)):
        if _value(state.utility, action, q) >= best - TIE:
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
def _correct(state: State, record: Floats) -> None:
    """Scale each class by how often it has really come in the mixture's region. No map can mend one class that is
    mistaken for another, and the guard would mend it only at a great cost.
    """
    mixture = record[_slot(record, MIXTURE)]
    tracked = record[_slot(record, TRACKED)]
    forecast = record[_slot(record, FORECAST)]
    region = _region(state, forecast)
    record[MIXTURE_REGION] = region
    total = 0.0
    for k in range(len(mixture)):
        mixture[k] = forecast[k]
        expected = state.residuals[region, k, EXPECTED] + 1
        gap = state.residuals[region, k, HAPPENED] + 1 - expected
        # The gap is shrunk as James and Stein would.
        beyond_noise = gap * gap > RESIDUAL_SIGMAS**2 * expected
        tracked[k] = mixture[k] * (1 + gap / expected - RESIDUAL_SIGMAS**2 / gap if beyond_noise else 1.0)
        total += tracked[k]
    for k in range(len(mixture)):
        tracked[k] /= total


@lean
def _gate(state: State, record: Floats, most_open: int) -> None:
    """Blend the raw score with the tracker's forecast, as far as both gates allow."""
    raw = record[_slot(record, PREDICTIONS)]
    tracked = record[_slot(record, TRACKED)]
    hint = record[_slot(record, FORECAST)]
    record[GATE_WEIGHT] = tracker_weight(state.gates)
    weight = record[GATE_WEIGHT] * proven_weight(state.gates, most_open)
    for k in range(len(hint)):
        hint[k] = (1 - weight) * raw[k] + weight * tracked[k]


@lean
def _teach_gates(state: State, record: Floats, outcome: int, n_open: int) -> None:
    raw = record[_slot(record, PREDICTIONS)]
    mixture = record[_slot(record, MIXTURE)]
    tracked = record[_slot(record, TRACKED)]
    residuals = state.residuals[int(record[MIXTURE_REGION])]
    agreement = 0.0
    square = 0.0
    for k in range(len(raw)):
        agreement += (tracked[k] - raw[k]) * ((k == outcome) - raw[k])
        square += (tracked[k] - raw[k]) ** 2
        residuals[k, EXPECTED] = (1 - 1 / RESIDUAL_MEMORY) * residuals[k, EXPECTED] + mixture[k]
        residuals[k, HAPPENED] = (1 - 1 / RESIDUAL_MEMORY) * residuals[k, HAPPENED] + (k == outcome)
    teach(state.gates, TRACKER_GATE, kept_by_gates(n_open), agreement, square)
    teach(state.gates, PROVEN_GATE, 1.0, record[GATE_WEIGHT] * agreement, record[GATE_WEIGHT] ** 2 * square)


@lean
def _hint(state: State, record: Floats, most_open: int) -> None:
    """The mixture, leaning against any bias that nears its allowance. That costs far less than a hedge would."""
    _mix(state, record)
    _correct(state, record)
    _gate(state, record, most_open)
    hint = record[_slot(record, FORECAST)]
    region = _region(state, hint)
    for step in (1.0, -0.5, -0.25, -0.125, -0.125):  # Back off until it stays in the region whose bias it mends.
        total = 0.0
        for k in range(len(hint)):
            used = state.regions[region, k, BIAS] / _allowance(state.regions, region, k, most_open)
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
    region = _region(state, q)
    shared = 1 - GROWTH
    distance = 0.0
    for k in range(len(q)):
        pressure = _pressure(state.regions, region, k, most_open)
        loss[k] = 2 * (pressure - q[k])
        shared += q[k] * (q[k] - 2 * pressure)
        distance += (q[k] - hint[k]) ** 2 / (q[k] + hint[k])
    for k in range(len(q)):
        loss[k] += shared
    loss[len(q)] = distance


@lean
def _walk(state: State, hint: Floats, target: Floats, values: Floats, count: int) -> int:
    """Add the points either side of each border on the way from the hint to the target, and the way's end."""
    utility = state.utility
    action = _region(state, hint)
    for crossing in range(CROSSINGS + 1):
        # Find the share of the way at which another action first becomes best.
        start = _value(utility, action, hint)
        end = _value(utility, action, target)
        border = 1.0
        for rival in range(len(state.regions) if crossing < CROSSINGS else 0):
            behind = start - _value(utility, rival, hint)
            ahead = _value(utility, rival, target) - end
            if ahead > TIE and behind + ahead > TIE and behind / (behind + ahead) < border:
                border = max(behind / (behind + ahead), 0.0)
                action = rival
        for side in range(2 if border < 1 - 2 * INSET else 1):
            share = max(border + (2 * side - 1) * INSET, 0.0)  # Short of the target too, so no chance is 0.
            for k in range(len(hint)):
                values[count, k] = hint[k] + share * (target[k] - hint[k])
            count += 1
        if border >= 1 - 2 * INSET:
            break
    return count


@kernel
def _guard(state: State, hint: Floats, most_open: int) -> tuple[Floats, Floats, float, float]:
    """Forecasts near the hint and their chances, under which no outcome adds more than GROWTH.

    Any overshoot of that comes next, and then the mean distance from the hint. It generates columns: while the game on
    those so far is lost, the adversary's own mix is a forecast that beats that mix, so the way towards it joins them.
    """
    # Each row of `values` is a candidate forecast, and the first is the hint.
    n_classes = len(hint)
    room = 8 * CROSSINGS
    values = np.empty((room, n_classes))
    risks = np.empty((room, n_classes + 1))
    for k in range(n_classes):
        values[0, k] = hint[k]
    scored = 0
    count = 1
    tries = 0
    while True:
        for j in range(scored, count):
            _score_column(state, hint, values[j], most_open, risks[j])
        loss = np.empty((2 * n_classes, count))
        scored = count
        for j in range(count):
            for k in range(n_classes):  # Aiming a little low leaves room for rounding.
                loss[k, j] = risks[j, n_classes] + THRIFT * risks[j, k]
                loss[n_classes + k, j] = risks[j, n_classes] + PENALTY * (risks[j, k] + 0.1)
        chances, adversary = solve(loss)
        # The solver is not trusted: what it found is checked against every outcome.
        overshoot = worst_row(risks[:count, :n_classes].T, chances)
        enough = overshoot <= (1 - GROWTH if tries < POLISHES else 0)
        if enough or tries >= state.scalars[MOST_TRIES]:
            return values[:count], chances, max(overshoot, 0.0), worst_row(risks[:count, n_classes:].T, chances)
        target = THRIFT * adversary[:n_classes] + PENALTY * adversary[n_classes:]
        if count + 2 * CROSSINGS + 1 > len(values):
            values = np.concatenate((values, values))
            risks = np.concatenate((risks, risks))
        count = _walk(state, hint, target / target.sum(), values, count)
        tries = tries + 1


@kernel
def distribution(state: State, record: Floats, most_open: int) -> tuple[Floats, Floats]:
    _hint(state, record, most_open)
    hint = record[_slot(record, FORECAST)]
    if _is_calm(state.regions, _region(state, hint), most_open):
        return hint.reshape(1, -1), np.ones(1)
    return _guard(state, hint, most_open)[:2]


@kernel
def issue(state: State, record: Floats, draw: float, most_open: int) -> float:
    _hint(state, record, most_open)
    forecast = record[_slot(record, FORECAST)]
    state.scalars[ALERT] = max(state.scalars[ALERT] - 1, 0)
    record[REGION] = region = _region(state, forecast)
    if not _is_calm(state.regions, region, most_open):
        values, chances, overshoot, distance = _guard(state, forecast, most_open)
        state.scalars[OVERSHOOT] += overshoot
        state.scalars[ALERT] = ALERT_ROUNDS if distance < CHEAP else 0
        drawn = pick(chances, draw)
        for k in range(len(forecast)):
            forecast[k] = values[drawn, k]
        record[REGION] = _region(state, forecast)
    return 0.0


@lean
def update(state: State, record: Floats, outcome: int, n_open: int) -> None:
    forecast = record[_slot(record, FORECAST)]
    sums = state.regions[_region(state, forecast)]
    # The bound counts a variance of 1 per round. A confident forecast has far less, so the classes share the rest.
    spare = 0.0
    share = ALERT_SHARE if state.scalars[ALERT] else 1.0
    for k in range(len(forecast)):
        spare += forecast[k] ** 2 / len(forecast)
    for k in range(len(forecast)):
        sums[k, BIAS] += (k == outcome) - forecast[k]
        sums[k, NOISE] += share * (forecast[k] * (1 - forecast[k]) + spare)
    if record[UPDATES_AT_ISSUE] >= state.scalars[UPDATES_AT_RESET]:
        _teach_gates(state, record, outcome, n_open)
        _track(state, record, outcome, n_open)


@lean
def warm_up(state: State, records: Floats, outcomes: Ints) -> None:
    """Train the tracker alone, on rows for which no forecast is issued."""
    for row in range(len(records)):
        _mix(state, records[row])
        _track(state, records[row], outcomes[row], 0)


@lean
def note_scores(scores: Floats, are_logits: bool, records: Floats) -> None:
    """Start the records, with the same arithmetic for one row as for a batch.

    A chance of exactly 0 has no logarithm, and a huge stand-in would wreck the slopes.
    """
    for row in range(len(scores)):
        log_score = records[row][_slot(records[row], LOG_SCORE)]
        top = -np.inf
        for k in range(len(log_score)):
            log_score[k] = scores[row, k] if are_logits else math.log(scores[row, k] or 1e-3 / len(log_score))
            top = max(top, log_score[k])
        for k in range(len(log_score)):
            log_score[k] = max(log_score[k] - top, LEAST_LOG)
