"""Sharpen the tracker's forecast with the row's features and with other models' scores, before the gates.

Each feature gives up to two *tokens*: its label or whole number, and the bin that its number falls in. For each token
the learner keeps how the tracker has erred there, at five memories, and a weight in each of two additive models. A
logistic stack combines those. Pairs of labels get weights too. The work per row is linear in the number of features.
"""

import math

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.jit import kernel, lean
from hedgecast.online.kernels.gates import ISSUED
from hedgecast.online.kernels.numbers import BINS, COUNT, NUMBER_WEIGHTS, bin_of, deviation_of, note_number
from hedgecast.online.kernels.recalibrator import (
    LOGIT,
    PREDICTIONS,
    SLOW,
    TRACKED,
    expit,
    hedge,
    is_current,
    issue_from,
    track,
    tracked,
)
from hedgecast.online.kernels.recalibrator import NUMBER as FORECAST_NUMBER
from hedgecast.online.kernels.recalibrator import act as act_core
from hedgecast.online.kernels.recalibrator import drop as drop_core
from hedgecast.online.kernels.recalibrator import glimpse as glimpse_core
from hedgecast.online.kernels.recalibrator import overrule as overrule_core
from hedgecast.online.kernels.recalibrator import update as update_core
from hedgecast.online.kernels.states import ContextState
from hedgecast.online.kernels.tokens import (
    N_MEMORIES,
    START_VARIANCES,
    VARIANCE,
    WEIGHT,
    WEIGHTS,
    admit,
    find_slot,
    key_of,
    note_error,
    signal_of,
)
from hedgecast.stream.layout import HUGE, Layout

# The two additive models: one that settles down, and one that keeps adapting.
DRIFTS = (1e-6, 1e-3)
PAIRED = 6  # Only this many of a row's labels are paired.
NUMBER_DRIFT_SHARE = 0.01  # A number is in every row, so its weight has less need to wander.
MOST_OPEN_FOR_SWING = 10

TRUST_VARIANCE = 0.02
TRUST_DRIFT = 1e-7

# The stack's inputs: the two additive models, the signals as trusted, the tracker's logit, a constant, the whole
# stream's signals, those of all the features, and then each further model's logit less the first's.
ADDITIVE, _, TRUSTED, BASE, CONSTANT, OVERALL = range(6)
POOLED = OVERALL + N_MEMORIES
MODELS = POOLED + N_MEMORIES
STACK_DRIFT = 1e-8

SPELLED = -1.0  # The LABEL of a number that came as text or as a category.
ABSENT = -2.0  # That of a column of the costs, in a row that came without it.

# After the core's record come the stack's inputs, and then these places for each feature. The caller writes the
# first two. A number has a LABEL of 0, and a label an infinite NUMBER. A long whole number has both.
FEATURE = Layout()
LABEL = FEATURE.field(ABSENT, 2.0**53)
NUMBER = FEATURE.field(-HUGE, math.inf)
DEVIATION = FEATURE.field(-HUGE, HUGE)
PART = FEATURE.field(-HUGE, HUGE)
KEYS = FEATURE.field(0, 2.0**53, 2)
SIGNALS = FEATURE.field(-HUGE, HUGE, 2 * N_MEMORIES)
PER_FEATURE = FEATURE.width
CODE_GRAIN = 2.0**24  # Codes such as 250.01 are told apart to within its inverse.

WORTH = Layout()
GAIN = WORTH.field(-HUGE, HUGE)
GAIN_SQUARES = WORTH.field(0, HUGE)
ROWS = WORTH.field(0, HUGE)


@kernel
def distribution(state: ContextState, record: Floats, most_open: int) -> tuple[Floats, Floats]:
    first, second, chance = hedge(state, record[_core_of(state, record)], _sharpened(state, record), most_open)
    return np.array([first, second]), np.array([chance, 1 - chance])


@lean
def issue(state: ContextState, record: Floats, draw: float, most_open: int) -> float:
    forecast = issue_from(state, record[_core_of(state, record)], _sharpened(state, record), draw, most_open)
    _note_numbers(state, record)
    return forecast


@lean
def update(state: ContextState, record: Floats, outcome: int, n_open: int) -> None:
    update_core(state, record[_core_of(state, record)], outcome, n_open)
    if is_current(state, record):
        _learn(state, record, outcome)
    # Outcomes that come this late let the tracker chase no run, and would make the swing's weights overshoot. Those
    # start again from 0, and so does their variance, which only their drift brings back.
    if n_open > MOST_OPEN_FOR_SWING:
        for place in range(len(state.swing)):
            state.swing[place] = 0.0


@lean
def glimpse(state: ContextState, record: Floats, stage: int, outcome: int, most_open: int) -> None:
    glimpse_core(state, record[_core_of(state, record)], stage, outcome, most_open)


@lean
def overrule(state: ContextState, record: Floats, given: Floats, most_open: int) -> None:
    overrule_core(state, record[_core_of(state, record)], given, most_open)


@lean
def act(state: ContextState, record: Floats, draw: float, most_open: int) -> bool:
    return act_core(state, record[_core_of(state, record)], draw, most_open)


@lean
def drop(state: ContextState, record: Floats) -> None:
    drop_core(state, record[_core_of(state, record)])


@lean
def warm_up(state: ContextState, records: Floats, outcomes: Ints) -> None:
    """Learn from rows for which no forecast is issued."""
    for row in range(len(records)):
        record = records[row]
        record[TRACKED] = _sharpened(state, record)
        record[FORECAST_NUMBER] = state.gates[ISSUED]
        _note_numbers(state, record)
        track(state, record[_core_of(state, record)], outcomes[row], 0)
        _learn(state, record, outcomes[row])


@lean
def _core_of(state: ContextState, record: Floats) -> slice:
    return slice(0, len(record) - len(state.samples) * PER_FEATURE - state.stack.shape[1])


@lean
def _inputs_of(state: ContextState, record: Floats) -> slice:
    end = len(record) - len(state.samples) * PER_FEATURE
    return slice(end - state.stack.shape[1], end)


@lean
def _feature_of(state: ContextState, record: Floats, feature: int) -> slice:
    start = len(record) - (len(state.samples) - feature) * PER_FEATURE
    return slice(start, start + PER_FEATURE)


# ---- A row's tokens


@lean
def name_tokens(state: ContextState, own: Floats, feature: int) -> None:
    """Write a feature's tokens, where 0 is none, and how many deviations its number is from the mean."""
    number = own[NUMBER]
    own[KEYS] = 0.0
    own[KEYS + 1] = 0.0
    own[DEVIATION] = 0.0
    if own[LABEL] == ABSENT:
        return
    if own[LABEL] > 0 or math.isinf(number):
        own[KEYS] = key_of(feature, 0, own[LABEL])
    elif abs(number) < 2.0**62 and number == math.floor(number):  # It may be an id.
        own[KEYS] = key_of(feature, 1, number)
    elif abs(number) * CODE_GRAIN < 2.0**62 and (own[LABEL] == SPELLED or state.labelled[feature]):
        own[KEYS] = key_of(feature, 0, number * CODE_GRAIN)
    count = min(int(state.numbers[feature, COUNT]), state.samples.shape[1])
    if count >= BINS and not math.isinf(number):
        own[KEYS + 1] = key_of(feature, 2, bin_of(state.samples[feature], count, number))
        own[DEVIATION] = deviation_of(state.numbers[feature], number)


@lean
def name_pairs(state: ContextState, record: Floats) -> int:
    """Write the tokens of the row's pairs of labels into `state.pairs`, and return how many there are."""
    labels = state.pairs[-PAIRED:]
    n_labels = 0
    n_pairs = 0
    for feature in range(len(state.samples)):
        own = record[_feature_of(state, record, feature)]
        is_label = own[KEYS] != 0 and (own[LABEL] != 0 or state.labelled[feature] != 0)
        if is_label and n_labels < PAIRED:
            labels[n_labels] = int(own[KEYS])
            for earlier in range(n_labels):
                state.pairs[n_pairs] = int(key_of(feature, 0, labels[earlier] ^ labels[n_labels]))
                n_pairs += 1
            n_labels += 1
    return n_pairs


@lean
def _note_numbers(state: ContextState, record: Floats) -> None:
    """Show each feature's bins and scale the row's number."""
    for feature in range(len(state.samples)):
        own = record[_feature_of(state, record, feature)]
        if math.isinf(own[NUMBER]):
            continue
        if own[LABEL] == SPELLED:
            state.labelled[feature] = 1
        if note_number(state.numbers[feature], state.samples[feature], state.windows[feature], own[NUMBER]):
            # What seemed settled about this feature was learned through bins that no longer fitted it.
            for model in range(2):
                state.numbers[feature, NUMBER_WEIGHTS + 2 * model + VARIANCE] = START_VARIANCES[model]
            for memory in range(N_MEMORIES):
                state.trust[feature, 1, memory, VARIANCE] = TRUST_VARIANCE


# ---- Forecasting


@lean
def _sharpened(state: ContextState, record: Floats) -> float:
    """The stack's forecast. The record keeps its inputs, and each feature's part in it."""
    base = tracked(state, record[_core_of(state, record)])
    inputs = record[_inputs_of(state, record)]
    weights = state.stack[-1]
    now = state.gates[ISSUED]
    inputs[BASE] = math.log(base / (1 - base))
    inputs[CONSTANT] = 1.0
    inputs[TRUSTED] = 0.0
    swing = _swing(record, inputs[BASE])
    for model in range(2):
        inputs[ADDITIVE + model] = _without_features(state, record, model, swing)[0]
    for memory in range(N_MEMORIES):
        inputs[OVERALL + memory] = signal_of(state.tokens[0], now, memory)
        inputs[POOLED + memory] = 0.0
    for feature in range(len(state.samples)):
        _add_feature(state, record[_feature_of(state, record, feature)], feature, inputs)
    for pair in range(name_pairs(state, record)):
        slot = find_slot(state, state.pairs[pair])
        if slot >= 0:
            inputs[ADDITIVE] += state.tokens[slot, WEIGHTS]
    logit = inputs[BASE]
    for place in range(len(inputs)):
        logit += weights[place] * inputs[place]
    return expit(logit)


@lean
def _swing(record: Floats, base: float) -> float:
    """How far the tracker's logit has moved from that of its slow map.

    Where one user fills a run of rows, the tracker chases what that user's token explains better. With a weight on
    this, an additive model can take the chase back.
    """
    slow = record[PREDICTIONS + SLOW]
    return base - math.log(slow / (1 - slow))


@lean
def _without_features(state: ContextState, record: Floats, model: int, swing: float) -> tuple[float, float]:
    """What an additive model adds to the logit of any row, whatever its features, and the variance of that."""
    sums = _with_weight((0.0, 0.0), state.tokens[0], WEIGHTS + 2 * model, 1.0)
    sums = _with_weight(sums, state.swing, 2 * model, swing)
    return _with_weight(sums, state.numbers[-1], NUMBER_WEIGHTS + 2 * model, record[LOGIT])


@lean
def _add_feature(state: ContextState, own: Floats, feature: int, inputs: Floats) -> None:
    weights = state.stack[-1]
    now = state.gates[ISSUED]
    pooling = 1 / len(state.samples)
    name_tokens(state, own, feature)
    slow = state.numbers[feature, NUMBER_WEIGHTS] * own[DEVIATION]
    fast = state.numbers[feature, NUMBER_WEIGHTS + 2] * own[DEVIATION]
    trusted = 0.0
    part = 0.0
    for token in range(2):
        slot = find_slot(state, int(own[KEYS + token])) if own[KEYS + token] else -1
        for memory in range(N_MEMORIES):
            signal = signal_of(state.tokens[slot], now, memory) if slot >= 0 else 0.0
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
def _learn(state: ContextState, record: Floats, outcome: int) -> None:
    inputs = record[_inputs_of(state, record)]
    _note_worth(state, record, inputs, outcome)
    _step_stack(state.stack, inputs, outcome)
    if len(state.samples):
        _step_trust(state, record, inputs[BASE], outcome)
    n_pairs = _note_errors(state, record, inputs[BASE], outcome)
    for model in range(2):  # Only the one that settles down has weights for pairs.
        _step_additive(state, record, model, 0 if model else n_pairs, inputs[BASE], outcome)


@lean
def _note_worth(state: ContextState, record: Floats, inputs: Floats, outcome: int) -> None:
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
def _step_trust(state: ContextState, record: Floats, base: float, outcome: int) -> None:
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
    step = gain * (outcome - p), gain * information
    for feature in range(len(state.samples)):
        own = record[_feature_of(state, record, feature)]
        for token in range(2):
            for memory in range(N_MEMORIES if own[KEYS + token] else 0):
                signal = own[SIGNALS + token * N_MEMORIES + memory]
                _step_weight(state.trust[feature, token, memory], 0, signal, step, TRUST_DRIFT)


@lean
def _note_errors(state: ContextState, record: Floats, base: float, outcome: int) -> int:
    """Add the tracker's error to each token's sums. Return the number of the row's pairs of labels.

    The record is not needed again, so each token's slot takes the place of its key there, and in `state.pairs`.
    """
    now = state.gates[ISSUED]
    age = now - record[FORECAST_NUMBER]
    tracker = expit(base)
    information = max(tracker * (1 - tracker), abs(outcome - tracker) / 2)
    note_error(state.tokens[0], now, age, outcome - tracker, information)
    n_pairs = name_pairs(state, record)
    for pair in range(n_pairs):
        slot = admit(state, state.pairs[pair])
        state.tokens[slot, WEIGHTS - 1] += information / PAIRED  # So that the common ones keep their slots.
        state.pairs[pair] = slot
    for feature in range(len(state.samples)):
        own = record[_feature_of(state, record, feature)]
        for token in range(2):
            if own[KEYS + token]:
                slot = admit(state, int(own[KEYS + token]))
                note_error(state.tokens[slot], now, age, outcome - tracker, information)
                own[KEYS + token] = slot
    return n_pairs


@lean
def _step_additive(state: ContextState, record: Floats, model: int, n_pairs: int, base: float, outcome: int) -> None:
    """A diagonal Kalman step for one additive model. The record must hold slots, as `_note_errors` leaves it."""
    swing = _swing(record, base)
    logit, spread = _additive_logit(state, record, model, n_pairs, swing)
    p = expit(base + logit)
    information = _information(p, outcome)
    gain = 1 / (1 + information * spread)
    step = gain * (outcome - p), gain * information
    of_token = WEIGHTS + 2 * model
    of_number = NUMBER_WEIGHTS + 2 * model
    drift = DRIFTS[model]
    _step_weight(state.tokens[0], of_token, 1.0, step, drift * NUMBER_DRIFT_SHARE)
    _step_weight(state.swing, 2 * model, swing, step, drift * NUMBER_DRIFT_SHARE)
    _step_weight(state.numbers[-1], of_number, record[LOGIT], step, drift * NUMBER_DRIFT_SHARE)
    for feature in range(len(state.samples)):
        own = record[_feature_of(state, record, feature)]
        if own[DEVIATION]:
            _step_weight(state.numbers[feature], of_number, own[DEVIATION], step, drift * NUMBER_DRIFT_SHARE)
        for token in range(2):
            if own[KEYS + token]:
                _step_weight(state.tokens[int(own[KEYS + token])], of_token, 1.0, step, drift)
    for pair in range(n_pairs):
        _step_weight(state.tokens[state.pairs[pair]], of_token, 1.0, step, drift)


@lean
def _additive_logit(state: ContextState, record: Floats, model: int, n_pairs: int, swing: float) -> tuple[float, float]:
    """What an additive model adds to the row's logit, and the variance of that."""
    of_token = WEIGHTS + 2 * model
    of_number = NUMBER_WEIGHTS + 2 * model
    sums = _without_features(state, record, model, swing)
    for feature in range(len(state.samples)):
        own = record[_feature_of(state, record, feature)]
        if own[DEVIATION]:
            sums = _with_weight(sums, state.numbers[feature], of_number, own[DEVIATION])
        for token in range(2):
            if own[KEYS + token]:
                sums = _with_weight(sums, state.tokens[int(own[KEYS + token])], of_token, 1.0)
    for pair in range(n_pairs):
        sums = _with_weight(sums, state.tokens[state.pairs[pair]], of_token, 1.0)
    return sums


@lean
def _with_weight(sums: tuple[float, float], row: Floats, place: int, value: float) -> tuple[float, float]:
    """A logit and its variance, with one more weight's part in each."""
    logit, spread = sums
    return logit + row[place + WEIGHT] * value, spread + row[place + VARIANCE] * value * value


@lean
def _step_weight(row: Floats, place: int, value: float, step: tuple[float, float], drift: float) -> None:
    """Move one weight by a `step`: the row's error and its information, each times the Kalman gain."""
    error, information = step
    if information:  # A forecast that was certain, and right, teaches nothing.
        variance = row[place + VARIANCE]
        row[place + WEIGHT] += variance * value * error
        row[place + VARIANCE] = variance * max(1 - information * variance * value * value, 0.0) + drift
