"""Sharpen the tracker's forecast with the row's features and with other models' scores, before the gates.

Each feature gives up to two *tokens*: its label or whole number, and the bin that its number falls in. For each token
the learner keeps how the tracker has erred there, at five memories, and a weight in each of two additive models. A
logistic stack combines those. Pairs of labels get weights too. The work per row is linear in the number of features.
"""

import math
from typing import NamedTuple

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.jit import kernel, lean
from hedgecast.online.kernels.gates import ISSUED
from hedgecast.online.kernels.recalibrator import LOGIT, TRACKED, expit, hedge, is_current, issue_from, track, tracked
from hedgecast.online.kernels.recalibrator import NUMBER as FORECAST_NUMBER
from hedgecast.online.kernels.recalibrator import glimpse as glimpse_core
from hedgecast.online.kernels.recalibrator import update as update_core


class State(NamedTuple):
    """That of a `Recalibrator` without context, and then what is learned from the context."""

    experts: Floats
    cells: Floats
    shifts: Floats
    edges: Floats
    scalars: Floats
    residuals: Floats
    spare: Floats
    gates: Floats
    runs: Floats
    keys: Ints  # [slot]: the token in each slot of a hash table, or 0. Slot 0 is for the whole stream.
    tokens: Floats  # [slot, column]
    numbers: Floats  # [feature, column]: each feature as a number. One more row is for the score's logit.
    samples: Floats  # [feature, place]: its first numbers, sorted, whose quantiles are the bins' edges.
    trust: Floats  # [feature, token, memory, column]: the weight of each signal.
    stack: Floats  # [input, input]: the covariance of the stack's weights. Then a row to work in, and the weights.
    worth: Floats  # [feature or model, column]
    pairs: Ints  # Room to work in, for the tokens of one row's pairs of labels.


# A token's columns. Its ERRORS and INFORMATION are decayed sums at each memory, as of LAST_SEEN.
MEMORIES = (10.0, 100.0, 1000.0, 10_000.0, math.inf)
N_MEMORIES = len(MEMORIES)
LAST_SEEN = 0
ERRORS = 1
INFORMATION = ERRORS + N_MEMORIES
WEIGHTS = INFORMATION + N_MEMORIES  # For each additive model, a weight and its variance.
TOKEN_COLUMNS = WEIGHTS + 4
PRIOR_INFORMATION = 2.0
WAYS = 4  # A token may take any of this many slots, and evicts the least informative.

# The two additive models: one that settles down, and one that keeps adapting.
START_VARIANCES = (0.1, 0.5)
DRIFTS = (1e-6, 1e-3)
PAIRED = 6  # Only this many of a row's labels are paired.
NUMBER_DRIFT_SHARE = 0.01  # A number is in every row, so its weight has less need to wander.
COUNT, MEAN, SQUARES, NUMBER_WEIGHTS = range(4)
BINS = 8
MOST_DEVIATIONS = 4.0

WEIGHT, VARIANCE = range(2)
TRUST_VARIANCE = 0.02
TRUST_DRIFT = 1e-7

# The stack's inputs: the two additive models, the signals as trusted, the tracker's logit, a constant, the whole
# stream's signals, those of all the features, and then each further model's logit less the first's.
ADDITIVE, _, TRUSTED, BASE, CONSTANT, OVERALL = range(6)
POOLED = OVERALL + N_MEMORIES
MODELS = POOLED + N_MEMORIES
STACK_DRIFT = 1e-8

# After the core's record come the stack's inputs, and then these places for each feature. The caller writes the
# first two. A label has an infinite NUMBER.
LABEL, NUMBER, DEVIATION, PART, KEYS, _, SIGNALS = range(7)
PER_FEATURE = SIGNALS + 2 * N_MEMORIES
GAIN, GAIN_SQUARES, ROWS = range(3)

# Most ages are short, and looking up their decay is far quicker than working it out.
DECAYS = np.exp(-np.arange(2048)[:, None] / np.array(MEMORIES))


@kernel
def distribution(state: State, record: Floats, most_open: int) -> tuple[Floats, Floats]:
    first, second, chance = hedge(state, record[_core_of(state, record)], _sharpened(state, record), most_open)
    return np.array([first, second]), np.array([chance, 1 - chance])


@lean
def issue(state: State, record: Floats, draw: float, most_open: int) -> float:
    forecast = issue_from(state, record[_core_of(state, record)], _sharpened(state, record), draw, most_open)
    _note_numbers(state, record)
    return forecast


@lean
def update(state: State, record: Floats, outcome: int, n_open: int) -> None:
    update_core(state, record[_core_of(state, record)], outcome, n_open)
    if is_current(state, record):
        _learn(state, record, outcome)


@lean
def glimpse(state: State, record: Floats, stage: int, outcome: int, most_open: int) -> None:
    glimpse_core(state, record[_core_of(state, record)], stage, outcome, most_open)


@lean
def warm_up(state: State, records: Floats, outcomes: Ints) -> None:
    """Learn from rows for which no forecast is issued."""
    for row in range(len(records)):
        record = records[row]
        record[TRACKED] = _sharpened(state, record)
        record[FORECAST_NUMBER] = state.gates[ISSUED]
        _note_numbers(state, record)
        track(state, record[_core_of(state, record)], outcomes[row], 0)
        _learn(state, record, outcomes[row])


@lean
def _core_of(state: State, record: Floats) -> slice:
    return slice(0, len(record) - len(state.samples) * PER_FEATURE - state.stack.shape[1])


@lean
def _inputs_of(state: State, record: Floats) -> slice:
    end = len(record) - len(state.samples) * PER_FEATURE
    return slice(end - state.stack.shape[1], end)


@lean
def _feature_of(state: State, record: Floats, feature: int) -> slice:
    start = len(record) - (len(state.samples) - feature) * PER_FEATURE
    return slice(start, start + PER_FEATURE)


# ---- Tokens


@lean
def _key_of(feature: int, kind: int, value: float) -> float:
    """A hash, as a whole number from 1 that a float holds exactly."""
    mixed = (
        np.uint64(np.int64(value)) + np.uint64(3 * feature + kind + 1) * np.uint64(0xD6E8FEB86659FD93)
    ) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    return float((mixed >> np.uint64(12)) + np.uint64(1))


@lean
def _name_tokens(state: State, own: Floats, feature: int) -> None:
    """Write a feature's tokens, where 0 is none, and how many deviations its number is from the mean."""
    number = own[NUMBER]
    own[KEYS] = 0.0
    own[KEYS + 1] = 0.0
    own[DEVIATION] = 0.0
    if math.isinf(number):
        own[KEYS] = _key_of(feature, 0, own[LABEL])
        return
    if abs(number) < 2.0**62 and number == math.floor(number):  # It may be an id.
        own[KEYS] = _key_of(feature, 1, number)
    seen = state.numbers[feature]
    count = min(int(seen[COUNT]), state.samples.shape[1])
    if count >= BINS:
        place = 0
        for edge in range(1, BINS):
            place += state.samples[feature, edge * count // BINS] <= number
        own[KEYS + 1] = _key_of(feature, 2, place)
        if seen[SQUARES] > 0:
            deviation = (number - seen[MEAN]) / math.sqrt(seen[SQUARES] / seen[COUNT])
            own[DEVIATION] = min(max(deviation, -MOST_DEVIATIONS), MOST_DEVIATIONS)


@lean
def _name_pairs(state: State, record: Floats) -> int:
    """Write the tokens of the row's pairs of labels into `state.pairs`, and return how many there are."""
    labels = state.pairs[-PAIRED:]
    n_labels = 0
    n_pairs = 0
    for feature in range(len(state.samples)):
        own = record[_feature_of(state, record, feature)]
        if math.isinf(own[NUMBER]) and n_labels < PAIRED:
            labels[n_labels] = int(own[KEYS])
            for earlier in range(n_labels):
                state.pairs[n_pairs] = int(_key_of(feature, 0, labels[earlier] ^ labels[n_labels]))
                n_pairs += 1
            n_labels += 1
    return n_pairs


@lean
def _note_numbers(state: State, record: Floats) -> None:
    """Add the row's numbers to each feature's mean and spread and, while there is room, to its sorted sample."""
    for feature in range(len(state.samples)):
        number = record[_feature_of(state, record, feature)][NUMBER]
        if math.isinf(number):
            continue
        seen = state.numbers[feature]
        place = int(seen[COUNT])
        if place < state.samples.shape[1]:
            while place > 0 and state.samples[feature, place - 1] > number:
                state.samples[feature, place] = state.samples[feature, place - 1]
                place -= 1
            state.samples[feature, place] = number
        seen[COUNT] += 1
        gap = number - seen[MEAN]
        seen[MEAN] += gap / seen[COUNT]
        seen[SQUARES] += gap * (number - seen[MEAN])


@lean
def _first_slot(state: State, key: int) -> int:
    return 1 + (key & ((len(state.keys) - 1) // WAYS - 1)) * WAYS


@lean
def _find(state: State, key: int) -> int:
    """A token's slot, or -1."""
    first = _first_slot(state, key)
    for slot in range(first, first + WAYS):
        if state.keys[slot] == key:
            return slot
    return -1


@lean
def _admit(state: State, key: int) -> int:
    """A token's slot, which is cleared for it if it has none."""
    slot = _find(state, key)
    if slot >= 0:
        return slot
    slot = _first_slot(state, key)
    for other in range(slot, slot + WAYS):
        if state.keys[other] == 0:
            slot = other
            break
        if state.tokens[other, WEIGHTS - 1] < state.tokens[slot, WEIGHTS - 1]:
            slot = other
    state.keys[slot] = key
    for column in range(TOKEN_COLUMNS):
        state.tokens[slot, column] = 0.0
    for model in range(2):
        state.tokens[slot, WEIGHTS + 2 * model + VARIANCE] = START_VARIANCES[model]
    return slot


@lean
def _decay(age: float, memory: int) -> float:
    if 0 <= age < len(DECAYS):
        return float(DECAYS[int(age), memory])
    return 0.0 if age > 30 * MEMORIES[memory] else math.exp(-abs(age) / MEMORIES[memory])


@lean
def _signal(token: Floats, now: float, memory: int) -> float:
    """The shift in log odds that a token's recent errors call for, shrunk towards 0."""
    kept = _decay(now - token[LAST_SEEN], memory)
    return float(kept * token[ERRORS + memory] / (kept * token[INFORMATION + memory] + PRIOR_INFORMATION))


@lean
def _note_error(token: Floats, now: float, age: float, error: float, information: float) -> None:
    for memory in range(N_MEMORIES):
        kept = _decay(now - token[LAST_SEEN], memory)
        weight = _decay(age, memory)
        token[ERRORS + memory] = kept * token[ERRORS + memory] + weight * error
        token[INFORMATION + memory] = kept * token[INFORMATION + memory] + weight * information
    token[LAST_SEEN] = now


# ---- Forecasting


@lean
def _sharpened(state: State, record: Floats) -> float:
    """The stack's forecast. The record keeps its inputs, and each feature's part in it."""
    base = tracked(state, record[_core_of(state, record)])
    inputs = record[_inputs_of(state, record)]
    weights = state.stack[-1]
    now = state.gates[ISSUED]
    inputs[BASE] = math.log(base / (1 - base))
    inputs[CONSTANT] = 1.0
    inputs[TRUSTED] = 0.0
    for model in range(2):
        inputs[ADDITIVE + model] = (
            state.tokens[0, WEIGHTS + 2 * model] + state.numbers[-1, NUMBER_WEIGHTS + 2 * model] * record[LOGIT]
        )
    for memory in range(N_MEMORIES):
        inputs[OVERALL + memory] = _signal(state.tokens[0], now, memory)
        inputs[POOLED + memory] = 0.0
    for feature in range(len(state.samples)):
        _add_feature(state, record[_feature_of(state, record, feature)], feature, inputs)
    for pair in range(_name_pairs(state, record)):
        slot = _find(state, state.pairs[pair])
        if slot >= 0:
            inputs[ADDITIVE] += state.tokens[slot, WEIGHTS]
    logit = inputs[BASE]
    for place in range(len(inputs)):
        logit += weights[place] * inputs[place]
    return expit(logit)


@lean
def _add_feature(state: State, own: Floats, feature: int, inputs: Floats) -> None:
    weights = state.stack[-1]
    now = state.gates[ISSUED]
    pooling = 1 / len(state.samples)
    _name_tokens(state, own, feature)
    slow = state.numbers[feature, NUMBER_WEIGHTS] * own[DEVIATION]
    fast = state.numbers[feature, NUMBER_WEIGHTS + 2] * own[DEVIATION]
    trusted = 0.0
    part = 0.0
    for token in range(2):
        slot = _find(state, int(own[KEYS + token])) if own[KEYS + token] else -1
        for memory in range(N_MEMORIES):
            signal = _signal(state.tokens[slot], now, memory) if slot >= 0 else 0.0
            own[SIGNALS + token * N_MEMORIES + memory] = signal
            trusted += state.trust[feature, token, memory, WEIGHT] * signal
            inputs[POOLED + memory] += pooling * signal
            part += weights[POOLED + memory] * pooling * signal
        if slot >= 0:
            slow += state.tokens[slot, WEIGHTS]
            fast += state.tokens[slot, WEIGHTS + 2]
    inputs[ADDITIVE] += slow
    inputs[ADDITIVE + 1] += fast
    inputs[TRUSTED] += trusted
    own[PART] = part + weights[ADDITIVE] * slow + weights[ADDITIVE + 1] * fast + weights[TRUSTED] * trusted


# ---- Learning


@lean
def _learn(state: State, record: Floats, outcome: int) -> None:
    inputs = record[_inputs_of(state, record)]
    _note_worth(state, record, inputs, outcome)
    _step_stack(state.stack, inputs, outcome)
    if len(state.samples):
        _step_trust(state, record, inputs[BASE], outcome)
    _step_tokens(state, record, inputs[BASE], outcome)


@lean
def _note_worth(state: State, record: Floats, inputs: Floats, outcome: int) -> None:
    """To second order, what the log loss would have risen by without each input's part."""
    p = record[TRACKED]
    n_features = len(state.samples)
    for place in range(len(state.worth)):
        if place < n_features:
            part = record[_feature_of(state, record, place)][PART]
        else:
            part = state.stack[-1, MODELS + place - n_features] * inputs[MODELS + place - n_features]
        gain = part * (outcome - p) + part * part * p * (1 - p) / 2
        state.worth[place, GAIN] += gain
        state.worth[place, GAIN_SQUARES] += gain * gain
        state.worth[place, ROWS] += 1


@lean
def _step_stack(stack: Floats, inputs: Floats, outcome: int) -> None:
    """An extended Kalman step with a full covariance, on the inputs as they stood at the issue."""
    size = len(inputs)
    weights = stack[-1]
    moves = stack[-2]
    logit = inputs[BASE]
    spread = 0.0
    for row in range(size):
        logit += weights[row] * inputs[row]
        move = 0.0
        for column in range(size):
            move += stack[row, column] * inputs[column]
        moves[row] = move
        spread += move * inputs[row]
    p = expit(logit)
    information = _information(p, outcome)
    gain = 1 / (1 + information * abs(spread))
    for row in range(size):
        weights[row] += gain * moves[row] * (outcome - p)
        scaled = gain * information * moves[row]
        for column in range(size):
            stack[row, column] -= scaled * moves[column]
        stack[row, row] += STACK_DRIFT


@lean
def _information(p: float, outcome: int) -> float:
    """A row's curvature. One that was very unlikely counts for more, so that it cannot throw a weight far."""
    return max(p * (1 - p), abs(outcome - p) / 4)


@lean
def _step_trust(state: State, record: Floats, base: float, outcome: int) -> None:
    """A diagonal Kalman step for the weight of each feature's signals."""
    logit = base
    spread = 0.0
    for feature in range(len(state.samples)):
        own = record[_feature_of(state, record, feature)]
        for token in range(2):
            for memory in range(N_MEMORIES if own[KEYS + token] else 0):
                signal = own[SIGNALS + token * N_MEMORIES + memory]
                logit += state.trust[feature, token, memory, WEIGHT] * signal
                spread += state.trust[feature, token, memory, VARIANCE] * signal * signal
    p = expit(logit)
    information = _information(p, outcome)
    gain = 1 / (1 + information * spread)
    for feature in range(len(state.samples)):
        own = record[_feature_of(state, record, feature)]
        for token in range(2):
            for memory in range(N_MEMORIES if own[KEYS + token] else 0):
                signal = own[SIGNALS + token * N_MEMORIES + memory]
                _step_weight(
                    state.trust[feature, token, memory],
                    0,
                    signal,
                    gain * (outcome - p),
                    gain * information,
                    TRUST_DRIFT,
                )


@lean
def _step_tokens(state: State, record: Floats, base: float, outcome: int) -> None:
    """Add the tracker's error to each token's sums, and give each additive model a diagonal Kalman step."""
    now = state.gates[ISSUED]
    age = now - record[FORECAST_NUMBER]
    tracker = expit(base)
    information = max(tracker * (1 - tracker), abs(outcome - tracker) / 2)
    _note_error(state.tokens[0], now, age, outcome - tracker, information)
    n_pairs = _name_pairs(state, record)
    for pair in range(n_pairs):
        slot = _admit(state, state.pairs[pair])
        state.tokens[slot, WEIGHTS - 1] += information / PAIRED  # So that the common ones keep their slots.
        state.pairs[pair] = slot
    for feature in range(len(state.samples)):
        own = record[_feature_of(state, record, feature)]
        for token in range(2):
            if own[KEYS + token]:
                slot = _admit(state, int(own[KEYS + token]))
                _note_error(state.tokens[slot], now, age, outcome - tracker, information)
                own[KEYS + token] = slot  # The record is not needed again, and this saves looking it up.

    for model in range(2):
        logit, spread = _walk_weights(state, record, model, 0 if model else n_pairs, 0.0, 0.0)
        p = expit(base + logit)
        information = _information(p, outcome)
        gain = 1 / (1 + information * spread)
        _walk_weights(state, record, model, 0 if model else n_pairs, gain * (outcome - p), gain * information)


@lean
def _walk_weights(
    state: State, record: Floats, model: int, n_pairs: int, error: float, information: float
) -> tuple[float, float]:
    """An additive model's logit for the row, and its variance. Unless `information` is 0, step each weight too."""
    of_token = WEIGHTS + 2 * model
    of_number = NUMBER_WEIGHTS + 2 * model
    drift = DRIFTS[model]
    logit, spread = _step_weight(state.tokens[0], of_token, 1.0, error, information, drift * NUMBER_DRIFT_SHARE)
    part, variance = _step_weight(
        state.numbers[-1], of_number, record[LOGIT], error, information, drift * NUMBER_DRIFT_SHARE
    )
    logit += part
    spread += variance
    for feature in range(len(state.samples)):
        own = record[_feature_of(state, record, feature)]
        if own[DEVIATION]:
            part, variance = _step_weight(
                state.numbers[feature], of_number, own[DEVIATION], error, information, drift * NUMBER_DRIFT_SHARE
            )
            logit += part
            spread += variance
        for token in range(2):
            if own[KEYS + token]:
                part, variance = _step_weight(
                    state.tokens[int(own[KEYS + token])], of_token, 1.0, error, information, drift
                )
                logit += part
                spread += variance
    for pair in range(n_pairs):
        part, variance = _step_weight(state.tokens[state.pairs[pair]], of_token, 1.0, error, information, drift)
        logit += part
        spread += variance
    return logit, spread


@lean
def _step_weight(
    row: Floats, place: int, value: float, error: float, information: float, drift: float
) -> tuple[float, float]:
    """One weight's part of the logit and of its variance, before any step."""
    weight = row[place + WEIGHT]
    variance = row[place + VARIANCE]
    if information:
        row[place + WEIGHT] = weight + variance * value * error
        row[place + VARIANCE] = variance * max(1 - information * variance * value * value, 0.0) + drift
    return weight * value, variance * value * value
