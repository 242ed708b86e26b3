"""The tracker, which all the series share.

A level's correction is linear in the recent errors of the row's series and of the whole stream, in the row's own
unit. Three experts learn the weights on the pinball loss, each at its own rate, and are mixed by how they have done.
Beside them is a plain stretch about the median, which needs far fewer rows to prove itself.
"""

import math

from hedgecast.inputs.arrays import Floats
from hedgecast.jit import lean
from hedgecast.measure.quantile_curves import pinball, uncross, value_at
from hedgecast.online.kernels.quantiles import state as s
from hedgecast.online.kernels.quantiles.state import QuantileState, row_of, vector

MEAN_SIZE = 0.8  # Of a normal error, in standard deviations.
ERROR_SPEED = 0.1
LARGEST_LEAP = 6.0  # No row counts for more than this many times what is usual, so that a typo does not set the unit.
NEW_SERIES_WEIGHT = 0.5  # The stream's own errors count for a series as this many of its rows would.
LONGEST_LEARNING = 20_000.0  # In rows. From then on the rates fall no further.
OWN_SHARE = 0.5  # Of a level's own step, beside the shift and the stretch that the levels take together.
FLOOR = 0.02  # Added to each input's mean square, so that a faint one takes no large step.
STAKES = 0.5  # A row counts by its unit to this power.
STOPPED_ROWS = 10
STOPPED_SHARE = 0.01  # Of its usual miss, to which its mean error has fallen.
MIXING = 1.0
MEMORY = 3000.0  # Of the experts' regrets, in rows.
STRETCH_RATE = 0.1


@lean
def propose(state: QuantileState, record: Floats) -> None:
    """Write a record's inputs, what each expert proposes, and their mixture."""
    row = row_of(state, record)
    raw = vector(state, record, s.RAW)
    tracked = vector(state, record, s.TRACKED)
    _note_inputs(state, raw, row)
    track = state.tracks[int(row[s.IS_POINT])]
    proposed = record[s.PROPOSED * len(raw) : (s.PROPOSED + s.EXPERTS) * len(raw)]
    _predict(state, raw, row, proposed)
    stiffness = MIXING / math.sqrt((1 + row[s.AWAITED]) * len(raw))
    total = 0.0
    for expert in range(s.EXPERTS):
        weight = math.exp(-min(stiffness * track[s.REGRETS + expert], 100.0))
        total += weight
        own = vector(state, record, s.PROPOSED + expert)
        for place in range(len(raw)):
            own[place] = max(own[place], state.limits[0])
            tracked[place] = tracked[place] + weight / total * (own[place] - tracked[place]) if expert else own[place]
    uncross(tracked, state.limits[0], state.limits[1], state.scratch[0])
    stretched = vector(state, record, s.STRETCHED)
    for place in range(len(raw)):
        stretched[place] = _stretched(track, row, raw[place])


@lean
def learn(state: QuantileState, record: Floats, outcome: float) -> None:
    """Judge what was proposed, and then take a step from where the weights are now."""
    row = row_of(state, record)
    raw = vector(state, record, s.RAW)
    track = state.tracks[int(row[s.IS_POINT])]
    if row[s.UNIT] > 0:
        track[s.LEARNED] += 1
        speed = 1 / min(track[s.LEARNED], LONGEST_LEARNING)
        track[s.USUAL_UNIT] += speed * (_capped(row[s.UNIT], LARGEST_LEAP * track[s.USUAL_UNIT]) - track[s.USUAL_UNIT])
        _judge_experts(state, record, track, outcome)
        _stretch(state, raw, row, track, speed, outcome)
        _step(state, raw, row, track, speed, outcome)
    own = state.means[int(row[s.SERIES])]
    usual = max(own[s.USUAL_MISS] or state.means[0, s.USUAL_MISS], row[s.UNIT] * (1 - row[s.IS_POINT]))
    error = _capped(abs(outcome - row[s.MEDIAN]), usual if own[s.SEEN] else max(usual, row[s.UNIT]))
    height = _capped(abs(row[s.MEDIAN]), (own[s.HEIGHT] + usual) * (own[s.SEEN] > 0))
    _follow(state.means[0], row, outcome, error, height, s.STREAM_SPEEDS)
    _follow(own, row, outcome, error, height, s.SERIES_SPEEDS)


@lean
def usual_error(state: QuantileState, row: Floats) -> float:
    """About how far this row's outcome will be from the model's median, by its series' errors and the stream's."""
    stream = state.means[0]
    own = state.means[int(row[s.SERIES])]
    room = stream[s.HEIGHT] + stream[s.ERROR]
    expected = stream[s.ERROR] * (abs(row[s.MEDIAN]) + 0.1 * stream[s.ERROR]) / room if room else 0.0
    return float(own[s.ERROR] + (expected - own[s.ERROR]) * NEW_SERIES_WEIGHT / (NEW_SERIES_WEIGHT + own[s.SEEN] ** 2))


@lean
def _note_inputs(state: QuantileState, raw: Floats, row: Floats) -> None:
    last = len(raw) - 1
    row[s.MEDIAN] = value_at(state.scores, raw, min(max(0.0, state.scores[0]), state.scores[last]))
    row[s.IS_POINT] = raw[last] <= raw[0]
    if row[s.IS_POINT]:
        own = state.means[int(row[s.SERIES])]
        # Otherwise the quantiles of a series that has stopped, as at zero, would stay a hair away from it for ever.
        has_stopped = own[s.SEEN] >= STOPPED_ROWS and own[s.ERROR] <= STOPPED_SHARE * own[s.USUAL_MISS]
        row[s.UNIT] = 0.0 if has_stopped else usual_error(state, row) / MEAN_SIZE
    else:
        row[s.UNIT] = (raw[last] - raw[0]) / (state.scores[last] - state.scores[0])
    inputs = row[s.ROW_INPUTS :]
    inputs[s.CONSTANT] = 1.0
    own = state.means[int(row[s.SERIES])]
    for start, means in ((s.OWN, own), (s.SHARED, state.means[0])):
        for speed in range(s.SPEEDS):
            inputs[start + speed] = means[s.MISSES + speed]
            inputs[start + s.SPEEDS + speed] = means[s.SIZES + speed] - MEAN_SIZE
    both = abs(row[s.MEDIAN]) + own[s.HEIGHT] + row[s.UNIT]
    inputs[s.RISE] = 2 * (abs(row[s.MEDIAN]) - own[s.HEIGHT]) / both if both and own[s.SEEN] else 0.0


@lean
def _predict(state: QuantileState, raw: Floats, row: Floats, found: Floats) -> None:
    """Each expert's quantiles, one after another."""
    weights = state.weights[int(row[s.IS_POINT])]
    for place in range(len(found)):
        found[place] = 0.0
    for index in range(s.N_INPUTS):
        value = row[s.ROW_INPUTS + index]
        own = weights[index]
        for place in range(len(found)):
            found[place] += value * own[place]
    for expert in range(s.EXPERTS):
        for place in range(len(raw)):
            found[expert * len(raw) + place] = raw[place] + row[s.UNIT] * found[expert * len(raw) + place]


@lean
def _judge_experts(state: QuantileState, record: Floats, track: Floats, outcome: float) -> None:
    unit = max(track[s.USUAL_UNIT], 1e-300)
    least = math.inf
    for expert in range(s.EXPERTS):
        loss = pinball(state.levels, vector(state, record, s.PROPOSED + expert), outcome)
        track[s.REGRETS + expert] = (1 - 1 / MEMORY) * track[s.REGRETS + expert] + min(loss / unit, 1e100)
        least = min(least, track[s.REGRETS + expert])
    for expert in range(s.EXPERTS):
        track[s.REGRETS + expert] -= least


@lean
def _stretched(track: Floats, row: Floats, quantile: float) -> float:
    distance = quantile - row[s.MEDIAN]
    return float(quantile + track[s.STRETCHES + (distance > 0)] * distance)


@lean
def _stretch(state: QuantileState, raw: Floats, row: Floats, track: Floats, speed: float, outcome: float) -> None:
    rate = STRETCH_RATE * math.sqrt(speed) / len(raw)
    for place in range(len(raw)):
        quantile = _stretched(track, row, raw[place])
        if outcome != max(quantile, state.limits[0]):
            distance = min(max((raw[place] - row[s.MEDIAN]) / row[s.UNIT], -s.CLIP), s.CLIP)
            step = rate * distance * (state.levels[place] - (outcome < quantile)) * state.slopes[place]
            track[s.STRETCHES + (distance > 0)] = max(track[s.STRETCHES + (distance > 0)] + step, -1.0)


@lean
def _step(state: QuantileState, raw: Floats, row: Floats, track: Floats, speed: float, outcome: float) -> None:
    count = len(raw)
    steps = state.scratch[1]
    _predict(state, raw, row, steps)
    stake = min(row[s.UNIT] / max(track[s.USUAL_UNIT], 1e-300), 10.0) ** STAKES
    for expert in range(s.EXPERTS):
        own = steps[expert * count : (expert + 1) * count]
        shift = 0.0
        stretch = 0.0
        for place in range(count):
            is_tied_below = outcome == state.limits[0] and own[place] <= outcome
            covered = state.levels[place] if is_tied_below else 1.0 * (outcome < own[place])
            own[place] = (state.levels[place] - covered) * state.slopes[place]
            shift += own[place]
            stretch += own[place] * state.scores[place]
        rate = s.RATES[expert] * stake * math.sqrt(speed) / s.N_INPUTS
        for place in range(count):
            own[place] = rate * (OWN_SHARE * own[place] + (shift + stretch * state.scores[place]) / count)
    weights = state.weights[int(row[s.IS_POINT])]
    for index in range(s.N_INPUTS):
        value = row[s.ROW_INPUTS + index]
        track[s.SQUARES + index] += speed * (value**2 - track[s.SQUARES + index])
        value /= math.sqrt(track[s.SQUARES + index] + FLOOR)
        own = weights[index]
        for place in range(len(steps) - count * (index != s.CONSTANT)):
            own[place] += value * steps[place]


@lean
def _capped(size: float, usual: float) -> float:
    return min(size, LARGEST_LEAP * usual) if usual else size


@lean
def _follow(
    means: Floats, row: Floats, outcome: float, error: float, height: float, speeds: tuple[float, float, float]
) -> None:
    means[s.SEEN] += 1
    speed = max(1 / means[s.SEEN], min(ERROR_SPEED, 8 * speeds[2]))
    means[s.ERROR] += speed * (error - means[s.ERROR])
    means[s.HEIGHT] += speed * (height - means[s.HEIGHT])
    if error:
        means[s.USUAL_MISS] += (speed if means[s.USUAL_MISS] else 1.0) * (error - means[s.USUAL_MISS])
    if row[s.UNIT] > 0:
        miss = min(max((outcome - row[s.MEDIAN]) / row[s.UNIT], -s.CLIP), s.CLIP)
        for place in range(s.SPEEDS):
            means[s.MISSES + place] += speeds[place] * (miss - means[s.MISSES + place])
            means[s.SIZES + place] += speeds[place] * (abs(miss) - means[s.SIZES + place])
