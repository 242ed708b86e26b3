"""Track the score with a mixture of Platt maps, gate what they propose, and hand that to the guard as its hint."""

import math

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.jit import kernel, lean
from hedgecast.online.kernels.claims import PASSES
from hedgecast.online.kernels.gates import (
    EARLY_GATE,
    EXPECTED,
    ISSUED,
    NOT_SEEN,
    PROVEN_GATE,
    PULL,
    TRACKER_GATE,
    early_shift,
    kept_by_gates,
    note_checkpoint,
    note_issue,
    note_settled_yes,
    proven_weight,
    teach,
    tracker_weight,
    weight_of,
)
from hedgecast.online.kernels.guard import (
    BIAS,
    HINT,
    NOISE,
    PROBABILITY,
    SIGMAS,
    cell_of,
    drawn,
    groups_start,
    guarded,
    note_dropped,
    note_outcome,
    note_overruled,
    take_action,
)
from hedgecast.online.kernels.states import AnyBinaryState
from hedgecast.stream.layout import HUGE, Layout

# Expert 0 is the raw score. Each other is a map σ(slope·logit + offset), whose offset drifts by this
# variance per row. It falls back towards the SLOW map at the same rate, since what comes fast tends to go fast.
DRIFTS = (0.0, 0.0, 1e-7, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
EXPERTS = len(DRIFTS)
RAW = 0
SLOW = 2
EXPERT = Layout()
WEIGHT = EXPERT.field(0, 1 + 1e-9)
SLOPE, OFFSET, SLOPE_VARIANCE, COVARIANCE, OFFSET_VARIANCE = (EXPERT.field(-HUGE, HUGE) for _ in range(5))
START_VARIANCE = 0.25
SLOPE_SHARE = 0.1  # A slope drifts by this share of its offset's variance.

SHIFT_START_VARIANCE = 0.02
GROUP = Layout()
SHIFT = GROUP.field(-HUGE, HUGE)
SHIFT_VARIANCE = GROUP.field(0, SHIFT_START_VARIANCE)
SHIFT_DRIFT = 1e-6

# A score of exactly 0 or 1 has no logit, and a huge stand-in would wreck the slopes. Votes and forests give such scores
# freely, so each of the two has a learned logit of its own.
ESTIMATE = Layout()
ESTIMATE.field(-HUGE, HUGE)
ESTIMATE.field(0, HUGE)  # Its variance.
SCALARS = Layout()
UPDATES = SCALARS.field(0, HUGE)
UPDATES_AT_RESET = SCALARS.field(0, HUGE)
TAKES_LOGITS = SCALARS.field("takes_logits", "takes_logits")
LOGIT_OF_ZERO = SCALARS.part(ESTIMATE)
LOGIT_OF_ONE = SCALARS.part(ESTIMATE)
CERTAINTY = 1e-3  # How far from its end such a score is taken to be at first.
END_START_VARIANCE = 4.0
END_DRIFT = 1e-4

MOST_LOGIT = 20.0
NEVER_GLIMPSED = -1
CHANCE = (1e-12, 1 - 1e-12)

RECORD = Layout()  # The tracker's part. The guard's follows, and then the groups.
FORECAST = RECORD.field(0, 1)
SCORE = RECORD.field(-math.inf, math.inf)
LOGIT = RECORD.field(-MOST_LOGIT, MOST_LOGIT)
UPDATES_AT_ISSUE = RECORD.field(0, math.inf)
MIXTURE = RECORD.field(0, 1)
PREDICTIONS = RECORD.field(*CHANCE, EXPERTS)
TRACKED = RECORD.field(*CHANCE)  # The tracker's forecast,
GATED = RECORD.field(*CHANCE)  # after its gate,
SHIFTED = RECORD.field(*CHANCE)  # after the early yeses,
PROPOSED = RECORD.field(*CHANCE)  # and after their gate.
NUMBER = RECORD.field(0, HUGE)
YES_STAGE = RECORD.field(NEVER_GLIMPSED, NOT_SEEN)  # That at which its yes was first seen.
GUARD = RECORD.width

RESIDUAL_MEMORY = 20_000.0  # In rows of one cell.


@kernel
def distribution(state: AnyBinaryState, record: Floats, most_open: int) -> tuple[Floats, Floats]:
    first, second, chance = hedge(state, record, tracked(state, record), most_open)
    return np.array([first, second]), np.array([chance, 1 - chance])


@lean
def issue(state: AnyBinaryState, record: Floats, draw: float, most_open: int) -> float:
    return issue_from(state, record, tracked(state, record), draw, most_open)


@lean
def issue_from(state: AnyBinaryState, record: Floats, forecast: float, draw: float, most_open: int) -> float:
    """Issue, given a tracker's forecast."""
    _write_hint(state, record, forecast, most_open)
    record[FORECAST] = drawn(state, record[GUARD:], draw, most_open)
    note_issue(state.gates, record[GATED] - record[PREDICTIONS + RAW], most_open)
    return float(record[FORECAST])


@lean
def hedge(state: AnyBinaryState, record: Floats, forecast: float, most_open: int) -> tuple[float, float, float]:
    """Two forecasts and the chance of the first, given a tracker's forecast."""
    _write_hint(state, record, forecast, most_open)
    return guarded(state, record[GUARD:], most_open)


@lean
def overrule(state: AnyBinaryState, record: Floats, given: Floats, most_open: int) -> None:
    if given[0] != record[FORECAST]:
        note_overruled(state, record[GUARD:], record[FORECAST], given[0], most_open)
        record[FORECAST] = given[0]


@lean
def act(state: AnyBinaryState, record: Floats, draw: float, most_open: int) -> bool:
    is_hidden = take_action(state, record[GUARD:], record[FORECAST], draw, most_open)
    if is_hidden:
        _let_maps_drift(state.experts)
    return is_hidden


@lean
def drop(state: AnyBinaryState, record: Floats) -> None:
    note_dropped(state, record[GUARD:], record[FORECAST])


@lean
def glimpse(state: AnyBinaryState, record: Floats, stage: int, outcome: int, most_open: int) -> None:
    # A forecast that missed its first checkpoint, as one saved in format 1 did, would seem to have a late yes.
    if stage == 0 and is_current(state, record):
        record[YES_STAGE] = NOT_SEEN
    if record[YES_STAGE] == NEVER_GLIMPSED or not is_current(state, record):
        return
    is_new_yes = outcome == 1 and record[YES_STAGE] == NOT_SEEN
    if is_new_yes:
        record[YES_STAGE] = stage
    note_checkpoint(state.gates, record[PREDICTIONS + RAW], record[NUMBER], stage, is_new_yes, most_open)


@lean
def is_current(state: AnyBinaryState, record: Floats) -> bool:
    """A forecast issued before the last retraining scored the old model, so it must not train the new tracker."""
    return bool(record[UPDATES_AT_ISSUE] >= state.scalars[UPDATES_AT_RESET])


@lean
def update(state: AnyBinaryState, record: Floats, outcome: int, n_open: int) -> None:
    note_outcome(state, record[GUARD:], record[FORECAST], outcome, n_open)
    if not is_current(state, record):
        return

    learn_mixture(state, record, outcome, n_open)
    raw = record[PREDICTIONS + RAW]
    kept = kept_by_gates(n_open)
    _teach_gate(state.gates, TRACKER_GATE, kept, raw, record[TRACKED], outcome)
    _teach_gate(state.gates, PROVEN_GATE, 1.0, raw, record[PROPOSED], outcome)
    was_glimpsed = record[YES_STAGE] != NEVER_GLIMPSED
    if was_glimpsed or record[SHIFTED] != record[GATED]:
        _teach_gate(state.gates, EARLY_GATE, kept, record[GATED], record[SHIFTED], outcome)
    if was_glimpsed and outcome:
        note_settled_yes(state.gates, int(record[YES_STAGE]))


@lean
def learn_mixture(state: AnyBinaryState, record: Floats, outcome: int, n_open: int) -> None:
    """Teach the tracker one outcome, and note what its mixture missed by."""
    track(state, record, outcome, n_open)
    mixture = record[MIXTURE]
    residual = state.residuals[cell_of(state.edges, mixture)]
    residual[BIAS] = (1 - 1 / RESIDUAL_MEMORY) * residual[BIAS] + outcome - mixture
    residual[NOISE] = (1 - 1 / RESIDUAL_MEMORY) * residual[NOISE] + mixture * (1 - mixture)


@lean
def _teach_gate(gates: Floats, gate: int, kept: float, base: float, corrected: float, outcome: int) -> None:
    teach(gates, gate, kept, (corrected - base) * (outcome - base), (corrected - base) ** 2)


@lean
def warm_up(state: AnyBinaryState, records: Floats, outcomes: Ints) -> None:
    """Train the tracker alone, on rows for which no forecast is issued."""
    for row in range(len(records)):
        mix(state, records[row])
        track(state, records[row], outcomes[row], 0)


# ---- The tracker


@lean
def expit(logit: float) -> float:
    """A probability from its log odds, never quite 0 or 1."""
    return 1 / (1 + math.exp(-min(max(logit, -MOST_LOGIT), MOST_LOGIT)))


@lean
def _end_of(scalars: Floats, record: Floats) -> int:
    """For a probability of exactly 0 or 1, the place of its learned logit. For any other score, 0."""
    if scalars[TAKES_LOGITS] or 0 < record[SCORE] < 1:
        return 0
    return LOGIT_OF_ONE if record[SCORE] else LOGIT_OF_ZERO


@lean
def _shift_of(state: AnyBinaryState, record: Floats) -> float:
    """What the row's groups, and a score of 0 or 1, add to every map's log odds."""
    end = _end_of(state.scalars, record)
    total = state.scalars[end] if end else 0.0
    groups = record[GUARD + groups_start(state) :]
    for place in range(len(groups)):
        total += state.shifts[int(groups[place]), SHIFT]
    return total


@lean
def _predict(experts: Floats, record: Floats, shift: float) -> None:
    """Write each map's prediction into the record."""
    for expert in range(1, EXPERTS):
        record[PREDICTIONS + expert] = expit(experts[expert, SLOPE] * record[LOGIT] + experts[expert, OFFSET] + shift)


@lean
def mix(state: AnyBinaryState, record: Floats) -> float:
    """The experts' weighted mean. The record keeps each one's prediction, to be scored later."""
    # Read the score both as a probability and as a logit, each kept away from the ends.
    raw = record[SCORE]
    logit = record[SCORE]
    if _end_of(state.scalars, record):
        raw = abs(raw - CERTAINTY)
        logit = 0.0
    elif not state.scalars[TAKES_LOGITS]:
        logit = math.log(raw / (1 - raw))
    if state.scalars[TAKES_LOGITS] or abs(logit) > MOST_LOGIT:
        logit = min(max(logit, -MOST_LOGIT), MOST_LOGIT)
        raw = expit(logit)
    record[LOGIT] = logit
    record[UPDATES_AT_ISSUE] = state.scalars[UPDATES]
    record[PREDICTIONS + RAW] = raw

    _predict(state.experts, record, _shift_of(state, record))
    mixture = state.experts[RAW, WEIGHT] * raw
    for expert in range(1, EXPERTS):
        mixture += state.experts[expert, WEIGHT] * record[PREDICTIONS + expert]
    record[MIXTURE] = mixture
    return float(mixture)


@lean
def tracked(state: AnyBinaryState, record: Floats) -> float:
    """The mixture, less the bias it has shown at this level. A tracker that lags a cycle has such a bias."""
    mixture = mix(state, record)
    residual = state.residuals[cell_of(state.edges, mixture)]
    bias = residual[BIAS]
    noise = residual[NOISE]
    if bias * bias <= SIGMAS**2 * (noise + 1):
        return mixture
    shift = bias / (noise + 1) - SIGMAS**2 / bias  # In log odds, shrunk as James and Stein would.
    return float(mixture + mixture * (1 - mixture) * min(max(shift, -0.9), 0.9))


@lean
def track(state: AnyBinaryState, record: Floats, outcome: int, n_open: int) -> None:
    """Teach the tracker one outcome."""
    experts = state.experts
    scalars = state.scalars
    scalars[UPDATES] += 1
    # With D forecasts open, D + 1 outcomes tell about as much as one about which expert to trust.
    _reweigh(experts, record, outcome, 1 / (1 + n_open), scalars[UPDATES] - scalars[UPDATES_AT_RESET])
    # A map steps from where it is now, so if it has moved since the issue, it predicts again.
    if record[UPDATES_AT_ISSUE] != scalars[UPDATES] - 1:
        _predict(experts, record, _shift_of(state, record))
    weighted_sum = _step_maps(experts, record, outcome)

    # A group's shift, and an end's logit, explain what the maps together leave over.
    end = _end_of(scalars, record)
    groups = record[GUARD + groups_start(state) :]
    if not (end or len(groups)):
        return
    p = min(weighted_sum / max(1 - experts[RAW, WEIGHT], 1e-300), 1.0)
    for place in range(len(groups)):
        _step_shift(state.shifts[int(groups[place])], p, outcome, SHIFT_DRIFT, SHIFT_START_VARIANCE)
    if end:
        _step_shift(scalars[end:], p, outcome, END_DRIFT, END_START_VARIANCE)


@lean
def _reweigh(experts: Floats, record: Floats, outcome: int, rate: float, updates: float) -> None:
    """Go `rate` of the way to Bayes' posterior, on the predictions as issued, and return a share to the prior.

    A partial step (soft-Bayes) seeks the best blend of the experts, where a power of the likelihood seeks the best one.
    """
    mass = 0.0
    evidence = 0.0
    for expert in range(EXPERTS):
        mass += experts[expert, WEIGHT]
        evidence += experts[expert, WEIGHT] * abs(record[PREDICTIONS + expert] + (outcome - 1))
    share = rate / (updates + 1)
    kept = (1 - share) * (1 - rate) / mass
    moved = (1 - share) * rate / evidence
    for expert in range(EXPERTS):
        likelihood = abs(record[PREDICTIONS + expert] + (outcome - 1))
        prior = 0.5 if expert == RAW else 0.5 / (EXPERTS - 1)
        experts[expert, WEIGHT] = experts[expert, WEIGHT] * (kept + moved * likelihood) + share * prior


@lean
def _step_maps(experts: Floats, record: Floats, outcome: int) -> float:
    """An extended Kalman step for each map, and then one row's drift. Return the weighted sum of their predictions."""
    logit = record[LOGIT]
    slow_slope = experts[SLOW, SLOPE]
    slow_offset = experts[SLOW, OFFSET]
    weighted_sum = 0.0
    for expert in range(1, EXPERTS):
        slope_variance = experts[expert, SLOPE_VARIANCE]
        covariance = experts[expert, COVARIANCE]
        offset_variance = experts[expert, OFFSET_VARIANCE]
        p = record[PREDICTIONS + expert]

        # How each parameter covaries with this row's log odds, and so how far the error moves it.
        to_slope = slope_variance * logit + covariance
        to_offset = covariance * logit + offset_variance
        noise = p * (1 - p)
        gain = 1 / (1 + noise * abs(to_slope * logit + to_offset))
        slope = experts[expert, SLOPE] + gain * to_slope * (outcome - p)
        offset = experts[expert, OFFSET] + gain * to_offset * (outcome - p)
        slope_variance -= gain * noise * to_slope * to_slope
        covariance -= gain * noise * to_slope * to_offset
        offset_variance -= gain * noise * to_offset * to_offset

        drift = DRIFTS[expert]
        kept = 1 - drift
        experts[expert, SLOPE] = kept * slope + drift * slow_slope
        experts[expert, OFFSET] = kept * offset + drift * slow_offset
        experts[expert, SLOPE_VARIANCE] = kept * kept * slope_variance + SLOPE_SHARE * drift
        experts[expert, COVARIANCE] = kept * kept * covariance
        experts[expert, OFFSET_VARIANCE] = kept * kept * offset_variance + drift
        weighted_sum += experts[expert, WEIGHT] * p
    return weighted_sum


@lean
def _let_maps_drift(experts: Floats) -> None:
    """One row's drift, with no outcome. Without it, a storm that hid every outcome would never be seen to pass."""
    for expert in range(SLOW + 1, EXPERTS):
        drift = DRIFTS[expert]
        kept = 1 - drift
        experts[expert, SLOPE] = kept * experts[expert, SLOPE] + drift * experts[SLOW, SLOPE]
        experts[expert, OFFSET] = kept * experts[expert, OFFSET] + drift * experts[SLOW, OFFSET]
        experts[expert, SLOPE_VARIANCE] = kept * kept * experts[expert, SLOPE_VARIANCE] + SLOPE_SHARE * drift
        experts[expert, COVARIANCE] *= kept * kept
        experts[expert, OFFSET_VARIANCE] = kept * kept * experts[expert, OFFSET_VARIANCE] + drift


@lean
def _step_shift(shift: Floats, p: float, outcome: int, drift: float, most_variance: float) -> None:
    """A Kalman step for one shift of the logit."""
    variance = min(shift[SHIFT_VARIANCE] + drift, most_variance)
    shift[SHIFT_VARIANCE] = variance / (1 + variance * p * (1 - p))
    shift[SHIFT] += shift[SHIFT_VARIANCE] * (outcome - p)


@lean
def _write_hint(state: AnyBinaryState, record: Floats, forecast: float, most_open: int) -> None:
    """The hint is the tracker's forecast, with the early yeses, as far as the gates let each through."""
    gates = state.gates
    raw = record[PREDICTIONS + RAW]
    if state.versus[PASSES]:  # The gates must not judge a tracker that has had next to nothing to learn from.
        forecast = raw
    gated = raw + tracker_weight(gates) * (forecast - raw)
    shifted = gated
    proposed = gated
    shift = early_shift(gates) if gates[EXPECTED] and not state.versus[PASSES] else 0.0
    if shift:
        shifted = expit(math.log(gated / (1 - gated)) + shift)
        proposed = gated + weight_of(gates, EARLY_GATE, PULL) * (shifted - gated)
    record[TRACKED] = forecast
    record[GATED] = gated
    record[SHIFTED] = shifted
    record[PROPOSED] = proposed
    record[NUMBER] = gates[ISSUED]
    record[YES_STAGE] = NEVER_GLIMPSED
    record[GUARD + PROBABILITY] = raw if state.scalars[TAKES_LOGITS] else record[SCORE]
    record[GUARD + HINT] = raw + proven_weight(gates, most_open) * (proposed - raw)
    if state.versus[PASSES]:
        record[GUARD + HINT] = record[GUARD + PROBABILITY]
