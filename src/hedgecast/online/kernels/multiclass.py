"""Track a score vector with temperature-and-bias maps, gate what they propose, and hand that to the guard."""

import math

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.jit import kernel, lean, pasted, thin
from hedgecast.online.kernels.claims import PASSES
from hedgecast.online.kernels.gates import (
    PROVEN_GATE,
    TRACKER_GATE,
    kept_by_gates,
    proven_weight,
    teach,
    tracker_weight,
)
from hedgecast.online.kernels.heads import count_heads, heads_start, note_issued, sharpen
from hedgecast.online.kernels.heads import teach as teach_head
from hedgecast.online.kernels.multiclass_guard import (
    ALL_REGIONS,
    HINT,
    ISSUED,
    PROBABILITIES,
    UPDATES,
    UPDATES_AT_RESET,
    WIDENING,
    draw_forecast,
    guarded,
    note_dropped,
    note_outcome,
    overrule_forecast,
    region_of,
    slot_of,
    take_action,
)
from hedgecast.online.kernels.states import MulticlassState
from hedgecast.stream.layout import HUGE, Layout

# Expert 0 is the raw score. Each other is softmax(slope·log score + bias), whose biases drift by this variance a row.
DRIFTS = (0.0, 1e-7, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
EXPERTS = len(DRIFTS)
SLOW = 1
EXPERT = Layout()
WEIGHT = EXPERT.field(0, 1 + 1e-9)
SLOPE = EXPERT.field(-HUGE, HUGE)
SLOPE_VARIANCE = EXPERT.field(0, HUGE)
CLASS_BIAS = Layout()
VALUE = CLASS_BIAS.field(-HUGE, HUGE)
VARIANCE = CLASS_BIAS.field(0, HUGE)
START_VARIANCE = 0.1
SLOPE_SHARE = 0.01
LONGEST_STEP = 0.1
EXPECTED, HAPPENED = range(2)
RESIDUAL_MEMORY = 20_000.0  # In rows of one region.
RESIDUAL_SIGMAS = 2.0
UNTESTED_TRUST = 0.25
DOUBT = 0.5

LEAST_LOG = -30.0
CHANCE = (1e-300, 1 + 1e-9)

# A record's core has a vector in each of these slots, and then some numbers. The guard's own part follows.
VECTORS = Layout()
FORECAST = VECTORS.field(0, 1 + 1e-9)  # It may be a raw score with a 0 in it.
LOG_SCORE = VECTORS.field(LEAST_LOG, 0)
PREDICTIONS = VECTORS.field(*CHANCE, EXPERTS)
MIXTURE = VECTORS.field(*CHANCE)
TRACKED = VECTORS.field(*CHANCE)
SLOTS = VECTORS.width
AFTER_VECTORS = Layout()
NUMBERS = 3  # The places of these count back from the core's end, since its length goes by the classes.
GATE_WEIGHT = AFTER_VECTORS.field(0, 1) - NUMBERS
MIXTURE_REGION = AFTER_VECTORS.field(0, "last_cell") - NUMBERS
UPDATES_AT_ISSUE = AFTER_VECTORS.field(0, math.inf) - NUMBERS

GATE = Layout()
GATE.field("-rows", "rows")
GATE.field(0, "rows")
GATES = Layout(GATE, GATE, GATE)


@lean
def guard_start(state: MulticlassState) -> int:
    """Where the core of a record ends. The tracker's functions take the core alone."""
    return int(SLOTS * state.regions.shape[1] + NUMBERS)


@pasted
def _row_of(state: MulticlassState, record: Floats) -> Floats:
    """The guard's part. Any heads follow."""
    return record[guard_start(state) : heads_start(state, record)]


@lean
def _slot(record: Floats, slot: int) -> slice:
    n_classes = len(record) // SLOTS
    return slice(slot * n_classes, (slot + 1) * n_classes)


@lean
def _apply(state: MulticlassState, expert: int, log_score: Floats, out: Floats) -> None:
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
def _mix(state: MulticlassState, record: Floats) -> None:
    """Put the experts' mixture where the forecast goes."""
    mixture = record[_slot(record, FORECAST)]
    for expert in range(EXPERTS):
        prediction = record[_slot(record, PREDICTIONS + expert)]
        _apply(state, expert, record[_slot(record, LOG_SCORE)], prediction)
        for k in range(len(mixture)):
            mixture[k] = (mixture[k] if expert else 0.0) + state.experts[expert, WEIGHT] * prediction[k]
    record[UPDATES_AT_ISSUE] = state.scalars[UPDATES]


@lean
def _track(state: MulticlassState, record: Floats, outcome: int, n_open: int) -> None:
    """Reweigh the experts as the binary tracker does, and give each map a diagonal Kalman step."""
    experts = state.experts
    biases = state.biases
    scalars = state.scalars
    scalars[UPDATES] += 1
    state.tested[0] = max(state.tested[0], record[UPDATES_AT_ISSUE])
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
def _let_maps_drift(state: MulticlassState) -> None:
    """One row's drift, with no outcome, as in the binary tracker."""
    experts = state.experts
    biases = state.biases
    for expert in range(SLOW + 1, EXPERTS):
        drift = DRIFTS[expert]
        for k in range(biases.shape[1]):
            biases[expert, k, VALUE] += drift * (biases[SLOW, k, VALUE] - biases[expert, k, VALUE])
            biases[expert, k, VARIANCE] = (1 - drift) ** 2 * biases[expert, k, VARIANCE] + drift
        experts[expert, SLOPE] += drift * (experts[SLOW, SLOPE] - experts[expert, SLOPE])
        experts[expert, SLOPE_VARIANCE] = (1 - drift) ** 2 * experts[expert, SLOPE_VARIANCE] + SLOPE_SHARE * drift


@lean
def _correct(state: MulticlassState, record: Floats) -> None:
    """Scale each class by how often it has really come in the mixture's region. No map can mend one class that is
    mistaken for another, and the guard would mend it only at a great cost.
    """
    mixture = record[_slot(record, MIXTURE)]
    tracked = record[_slot(record, TRACKED)]
    forecast = record[_slot(record, FORECAST)]
    region = region_of(state, forecast)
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
def _sharpen(state: MulticlassState, record: Floats) -> None:
    """Let each class's head move the tracker's chance of it, and make those sum to 1 again."""
    tracked = record[slot_of(state, TRACKED)]
    raw = record[slot_of(state, PREDICTIONS)]
    total = 0.0
    for k in range(count_heads(state)):
        tracked[k] = sharpen(state, record, k, tracked[k], raw[k], state.runs[ALL_REGIONS, ISSUED])
        total += tracked[k]
    for k in range(count_heads(state)):
        tracked[k] /= total


@lean
def _teach_heads(state: MulticlassState, record: Floats, outcome: int) -> None:
    for k in range(count_heads(state)):
        teach_head(state, record, k, k == outcome, state.runs[ALL_REGIONS, ISSUED])


@lean
def _trust(state: MulticlassState) -> float:
    """How much of its correction the tracker may offer. With no delay, that is all of it."""
    # Under a long delay it learns from many rows before the gates hear how its first correction fared.
    start = state.scalars[UPDATES_AT_RESET]
    tested = max(state.tested[0] - start, 0.0) + 1
    trust = min(UNTESTED_TRUST + tested / max(state.scalars[UPDATES] - start, 1.0), 1.0)
    # Where errors move together, the first few events that the gate hears of are little to go on.
    evidence = state.gates[TRACKER_GATE + 1] + 1
    return float(trust * evidence / (evidence + DOUBT * max(state.runs[ALL_REGIONS, WIDENING] - 1, 0.0)))


@lean
def _gate(state: MulticlassState, record: Floats, most_open: int, hint: Floats) -> None:
    """Blend the raw score with the tracker's forecast, as far as both gates allow."""
    raw = record[_slot(record, PREDICTIONS)]
    tracked = record[_slot(record, TRACKED)]
    record[GATE_WEIGHT] = tracker_weight(state.gates) * _trust(state)
    weight = record[GATE_WEIGHT] * proven_weight(state.gates, most_open)
    for k in range(len(hint)):
        hint[k] = (1 - weight) * raw[k] + weight * tracked[k]


@lean
def _teach_gates(state: MulticlassState, record: Floats, outcome: int, n_open: int) -> None:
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
def _write_hint(state: MulticlassState, record: Floats, most_open: int) -> None:
    """Hand the guard the tracker's forecast, as far as the gates let it through."""
    core = record[: guard_start(state)]
    _mix(state, core)
    _correct(state, core)
    _sharpen(state, record)
    hint = record[guard_start(state) :][slot_of(state, HINT)]
    _gate(state, core, most_open, hint)
    for k in range(len(hint) if state.versus[PASSES] else 0):
        hint[k] = record[guard_start(state) :][slot_of(state, PROBABILITIES)][k]
        core[_slot(core, TRACKED)][k] = core[_slot(core, PREDICTIONS)][k]  # So that the gates judge nothing.


@kernel
def distribution(state: MulticlassState, record: Floats, most_open: int) -> tuple[Floats, Floats]:
    _write_hint(state, record, most_open)
    return guarded(state, _row_of(state, record), record[slot_of(state, FORECAST)], most_open)


@thin
def issue(state: MulticlassState, record: Floats, draw: float, most_open: int) -> float:
    _write_hint(state, record, most_open)
    draw_forecast(state, _row_of(state, record), record[slot_of(state, FORECAST)], draw, most_open)
    note_issued(state, record)
    return 0.0


@thin
def overrule(state: MulticlassState, record: Floats, given: Floats, most_open: int) -> None:
    forecast = record[slot_of(state, FORECAST)]
    differences = 0
    for k in range(len(given)):
        differences += forecast[k] != given[k]
    if differences:
        overrule_forecast(state, _row_of(state, record), forecast, given, most_open)


@thin
def act(state: MulticlassState, record: Floats, draw: float, most_open: int) -> bool:
    is_hidden = take_action(state, _row_of(state, record), record[slot_of(state, FORECAST)], draw, most_open)
    if is_hidden:
        _let_maps_drift(state)
    return is_hidden


@lean
def drop(state: MulticlassState, record: Floats) -> None:
    note_dropped(state, _row_of(state, record), record[slot_of(state, FORECAST)])


@lean
def update(state: MulticlassState, record: Floats, outcome: int, n_open: int) -> None:
    note_outcome(state, _row_of(state, record), record[slot_of(state, FORECAST)], outcome, n_open)
    core = record[: guard_start(state)]
    if core[UPDATES_AT_ISSUE] >= state.scalars[UPDATES_AT_RESET]:
        _teach_gates(state, core, outcome, n_open)
        _track(state, core, outcome, n_open)
        _teach_heads(state, record, outcome)


@lean
def warm_up(state: MulticlassState, records: Floats, outcomes: Ints) -> None:
    """Train the tracker alone, on rows for which no forecast is issued."""
    for row in range(len(records)):
        record = records[row]
        core = record[: guard_start(state)]
        _mix(state, core)
        if count_heads(state):
            _correct(state, core)
            _sharpen(state, record)
            note_issued(state, record)
            _teach_heads(state, record, outcomes[row])
        _track(state, core, outcomes[row], 0)


@lean
def note_scores(scores: Floats, are_logits: bool, records: Floats) -> None:
    """Start the records, with the same arithmetic for one row as for a batch.

    A chance of exactly 0 has no logarithm, and a huge stand-in would wreck the slopes.
    """
    n_classes = scores.shape[1]
    for row in range(len(scores)):
        log_score = records[row, LOG_SCORE * n_classes : (LOG_SCORE + 1) * n_classes]
        as_given = records[row, (SLOTS + PROBABILITIES) * n_classes + NUMBERS :]
        top = -np.inf
        for k in range(n_classes):
            log_score[k] = scores[row, k] if are_logits else math.log(scores[row, k] or 1e-3 / n_classes)
            top = max(top, log_score[k])
        total = 0.0
        for k in range(n_classes):
            log_score[k] = max(log_score[k] - top, LEAST_LOG)
            as_given[k] = math.exp(log_score[k]) if are_logits else scores[row, k]
            total += as_given[k]
        for k in range(n_classes if are_logits else 0):
            as_given[k] /= total
