"""Sharpen a tracker's chance of a yes with the row's features and with other models' scores, before the gates.

Each feature gives up to two *tokens*: its label or whole number, and the bin that its number falls in. For each token
the learner keeps how the tracker has erred there, at five memories, and a weight in each of two additive models. A
logistic stack combines those. Pairs of labels get weights too. The work per row is linear in the number of features.

A `part` is the context's part of a record. The `cues` are the tracker's swing, and the logit of the raw score.
"""

import math
from typing import TypeAlias

from hedgecast.inputs.arrays import Floats
from hedgecast.jit import lean
from hedgecast.online.kernels.numbers import BINS, COUNT, NUMBER_WEIGHTS, bin_of, deviation_of, note_number
from hedgecast.online.kernels.recalibrator import expit
from hedgecast.online.kernels.states import AnyContext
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

# A part has the stack's inputs, and then these places for each feature. The caller writes the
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


Cues: TypeAlias = tuple[float, float]


@lean
def feature_of(state: AnyContext, feature: int) -> slice:
    """Where a part has one feature's places."""
    start = state.stack.shape[1] + feature * PER_FEATURE
    return slice(start, start + PER_FEATURE)


# ---- A row's tokens


@lean
def name_tokens(state: AnyContext, own: Floats, feature: int) -> None:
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
def name_pairs(state: AnyContext, part: Floats) -> int:
    """Write the tokens of the row's pairs of labels into `state.pairs`, and return how many there are."""
    labels = state.pairs[-PAIRED:]
    n_labels = 0
    n_pairs = 0
    for feature in range(len(state.samples)):
        own = part[feature_of(state, feature)]
        is_label = own[KEYS] != 0 and (own[LABEL] != 0 or state.labelled[feature] != 0)
        if is_label and n_labels < PAIRED:
            labels[n_labels] = int(own[KEYS])
            for earlier in range(n_labels):
                state.pairs[n_pairs] = int(key_of(feature, 0, labels[earlier] ^ labels[n_labels]))
                n_pairs += 1
            n_labels += 1
    return n_pairs


@lean
def note_numbers(state: AnyContext, part: Floats) -> None:
    """Show each feature's bins and scale the row's number."""
    for feature in range(len(state.samples)):
        own = part[feature_of(state, feature)]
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
def sharpened(state: AnyContext, part: Floats, base: float, cues: Cues, now: float) -> float:
    """The stack's forecast, from the tracker's logit. The part keeps its inputs, and each feature's share in it."""
    inputs = part[: state.stack.shape[1]]
    weights = state.stack[-1]
    inputs[BASE] = base
    inputs[CONSTANT] = 1.0
    inputs[TRUSTED] = 0.0
    for model in range(2):
        inputs[ADDITIVE + model] = _without_features(state, model, cues)[0]
    for memory in range(N_MEMORIES):
        inputs[OVERALL + memory] = signal_of(state.tokens[0], now, memory)
        inputs[POOLED + memory] = 0.0
    for feature in range(len(state.samples)):
        _add_feature(state, part[feature_of(state, feature)], feature, inputs, now)
    for pair in range(name_pairs(state, part)):
        slot = find_slot(state, state.pairs[pair])
        if slot >= 0:
            inputs[ADDITIVE] += state.tokens[slot, WEIGHTS]
    logit = inputs[BASE]
    for place in range(len(inputs)):
        logit += weights[place] * inputs[place]
    return expit(logit)


@lean
def _without_features(state: AnyContext, model: int, cues: Cues) -> tuple[float, float]:
    """What an additive model adds to the logit of any row, whatever its features, and the variance of that."""
    sums = _with_weight((0.0, 0.0), state.tokens[0], WEIGHTS + 2 * model, 1.0)
    sums = _with_weight(sums, state.swing, 2 * model, cues[0])
    return _with_weight(sums, state.numbers[-1], NUMBER_WEIGHTS + 2 * model, cues[1])


@lean
def _add_feature(state: AnyContext, own: Floats, feature: int, inputs: Floats, now: float) -> None:
    weights = state.stack[-1]
    pooling = 1 / len(state.samples)
    name_tokens(state, own, feature)
    slow = state.numbers[feature, NUMBER_WEIGHTS] * own[DEVIATION]
    fast = state.numbers[feature, NUMBER_WEIGHTS + 2] * own[DEVIATION]
    trusted = 0.0
    pooled = 0.0
    for token in range(2):
        slot = find_slot(state, int(own[KEYS + token])) if own[KEYS + token] else -1
        for memory in range(N_MEMORIES):
            signal = signal_of(state.tokens[slot], now, memory) if slot >= 0 else 0.0
            own[SIGNALS + token * N_MEMORIES + memory] = signal
            trusted += state.trust[feature, token, memory, WEIGHT] * signal
            inputs[POOLED + memory] += pooling * signal
            pooled += weights[POOLED + memory] * pooling * signal
        if slot >= 0:
            slow += state.tokens[slot, WEIGHTS]
            fast += state.tokens[slot, WEIGHTS + 2]
    inputs[ADDITIVE] += slow
    inputs[ADDITIVE + 1] += fast
    inputs[TRUSTED] += trusted
    own[PART] = pooled + weights[ADDITIVE] * slow + weights[ADDITIVE + 1] * fast + weights[TRUSTED] * trusted


# ---- Learning


@lean
def learn(state: AnyContext, part: Floats, p: float, cues: Cues, now: float, age: float, outcome: int) -> None:
    """Take the outcome of a row that was sharpened to p, so many rows ago."""
    inputs = part[: state.stack.shape[1]]
    _note_worth(state, part, p, outcome)
    _step_stack(state.stack, inputs, outcome)
    if len(state.samples):
        _step_trust(state, part, inputs[BASE], outcome)
    n_pairs = _note_errors(state, part, now, age, outcome)
    for model in range(2):  # Only the one that settles down has weights for pairs.
        _step_additive(state, part, model, 0 if model else n_pairs, cues, outcome)


@lean
def _note_worth(state: AnyContext, part: Floats, p: float, outcome: int) -> None:
    """To second order, what the log loss would have risen by without each input's share."""
    n_features = len(state.samples)
    for place in range(len(state.worth)):
        if place < n_features:
            share = part[feature_of(state, place)][PART]
        else:
            share = state.stack[-1, MODELS + place - n_features] * part[MODELS + place - n_features]
        gain = share * (outcome - p) + share * share * p * (1 - p) / 2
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
def _step_trust(state: AnyContext, part: Floats, base: float, outcome: int) -> None:
    """A diagonal Kalman step for the weight of each feature's signals."""
    logit = base
    spread = 0.0
    for feature in range(len(state.samples)):
        own = part[feature_of(state, feature)]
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
        own = part[feature_of(state, feature)]
        for token in range(2):
            for memory in range(N_MEMORIES if own[KEYS + token] else 0):
                signal = own[SIGNALS + token * N_MEMORIES + memory]
                _step_weight(state.trust[feature, token, memory], 0, signal, step, TRUST_DRIFT)


@lean
def _note_errors(state: AnyContext, part: Floats, now: float, age: float, outcome: int) -> int:
    """Add the tracker's error to each token's sums. Return the number of the row's pairs of labels.

    The part is not needed again, so each token's slot takes the place of its key there, and in `state.pairs`.
    """
    tracker = expit(part[BASE])
    information = max(tracker * (1 - tracker), abs(outcome - tracker) / 2)
    note_error(state.tokens[0], now, age, outcome - tracker, information)
    n_pairs = name_pairs(state, part)
    for pair in range(n_pairs):
        slot = admit(state, state.pairs[pair])
        state.tokens[slot, WEIGHTS - 1] += information / PAIRED  # So that the common ones keep their slots.
        state.pairs[pair] = slot
    for feature in range(len(state.samples)):
        own = part[feature_of(state, feature)]
        for token in range(2):
            if own[KEYS + token]:
                slot = admit(state, int(own[KEYS + token]))
                note_error(state.tokens[slot], now, age, outcome - tracker, information)
                own[KEYS + token] = slot
    return n_pairs


@lean
def _step_additive(state: AnyContext, part: Floats, model: int, n_pairs: int, cues: Cues, outcome: int) -> None:
    """A diagonal Kalman step for one additive model. The part must hold slots, as `_note_errors` leaves it."""
    logit, spread = _additive_logit(state, part, model, n_pairs, cues)
    p = expit(part[BASE] + logit)
    information = _information(p, outcome)
    gain = 1 / (1 + information * spread)
    step = gain * (outcome - p), gain * information
    of_token = WEIGHTS + 2 * model
    of_number = NUMBER_WEIGHTS + 2 * model
    drift = DRIFTS[model]
    _step_weight(state.tokens[0], of_token, 1.0, step, drift * NUMBER_DRIFT_SHARE)
    _step_weight(state.swing, 2 * model, cues[0], step, drift * NUMBER_DRIFT_SHARE)
    _step_weight(state.numbers[-1], of_number, cues[1], step, drift * NUMBER_DRIFT_SHARE)
    for feature in range(len(state.samples)):
        own = part[feature_of(state, feature)]
        if own[DEVIATION]:
            _step_weight(state.numbers[feature], of_number, own[DEVIATION], step, drift * NUMBER_DRIFT_SHARE)
        for token in range(2):
            if own[KEYS + token]:
                _step_weight(state.tokens[int(own[KEYS + token])], of_token, 1.0, step, drift)
    for pair in range(n_pairs):
        _step_weight(state.tokens[state.pairs[pair]], of_token, 1.0, step, drift)


@lean
def _additive_logit(state: AnyContext, part: Floats, model: int, n_pairs: int, cues: Cues) -> tuple[float, float]:
    """What an additive model adds to the row's logit, and the variance of that."""
    of_token = WEIGHTS + 2 * model
    of_number = NUMBER_WEIGHTS + 2 * model
    sums = _without_features(state, model, cues)
    for feature in range(len(state.samples)):
        own = part[feature_of(state, feature)]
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
