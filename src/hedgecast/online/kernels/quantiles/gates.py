"""The gates. Each lets a correction through as far as its gain has stood out from the noise."""

import math

from hedgecast.inputs.arrays import Floats
from hedgecast.jit import lean
from hedgecast.measure.quantile_curves import most_lost, pinball
from hedgecast.online.kernels.heads import count_heads
from hedgecast.online.kernels.quantiles import state as s
from hedgecast.online.kernels.quantiles.sharpening import propose
from hedgecast.online.kernels.quantiles.state import QuantileState, extra_vector, row_of, vector

MEMORY = 3000.0  # In blocks.
OPENS_AT = 1.0  # In standard errors of the gain.
OPEN_AT = 2.5
CAUTION = 0.5  # This share of what is at stake now counts as noise too, since the stakes may have grown.


@lean
def let_through(state: QuantileState, record: Floats, must_wait: bool) -> None:
    """Go from the model's quantiles towards the stretched ones, and from there towards the tracker's and the heads'."""
    row = row_of(state, record)
    gates = state.gates[int(row[s.IS_POINT])]
    base = vector(state, record, s.BASE)
    stretched = vector(state, record, s.STRETCHED)
    # A point has no spread to protect, so its gate starts open.
    handicap = -math.inf if must_wait else 0.0
    head_start = handicap + (OPEN_AT + 1) * row[s.IS_POINT] * (len(base) > 1)
    _blend(state, gates[0], row, handicap, vector(state, record, s.RAW), stretched, base)
    _blend(state, gates[1], row, head_start, base, vector(state, record, s.TRACKED), vector(state, record, s.GATED))
    if count_heads(state):
        propose(state, record)
        plain = extra_vector(state, record, s.UNSHARPENED)
        gated = vector(state, record, s.GATED)
        _blend(state, state.features_gate, row, handicap, plain, extra_vector(state, record, s.SHARPENED), gated)


@lean
def judge(state: QuantileState, record: Floats, outcome: float) -> None:
    """Tell each gate what its whole correction would have gained."""
    row = row_of(state, record)
    gates = state.gates[int(row[s.IS_POINT])]
    for place, before, after in ((0, s.RAW, s.STRETCHED), (1, s.BASE, s.TRACKED)):
        _judge(state, gates[place], row, vector(state, record, before), vector(state, record, after), outcome)
    if count_heads(state):
        plain = extra_vector(state, record, s.UNSHARPENED)
        _judge(state, state.features_gate, row, plain, extra_vector(state, record, s.SHARPENED), outcome)


@lean
def _judge(state: QuantileState, gate: Floats, row: Floats, before: Floats, after: Floats, outcome: float) -> None:
    # Rows that were open together may have moved together, so the noise in the gain goes by blocks of those.
    if row[s.NUMBER] >= gate[s.BLOCK_END]:
        gate[s.GAIN] = (1 - 1 / MEMORY) * gate[s.GAIN] + gate[s.BLOCK_GAIN]
        gate[s.NOISE] = (1 - 1 / MEMORY) ** 2 * gate[s.NOISE] + gate[s.BLOCK_GAIN] ** 2
        gate[s.BLOCK_GAIN] = 0.0
        gate[s.BLOCK_END] = state.totals[s.ISSUED]
    gate[s.BLOCK_GAIN] += pinball(state.levels, before, outcome) - pinball(state.levels, after, outcome)


@lean
def _blend(
    state: QuantileState, gate: Floats, row: Floats, head_start: float, before: Floats, after: Floats, found: Floats
) -> None:
    kept = row[s.AWAITED] / (1 + row[s.AWAITED])
    gate[s.EXPOSURE] = kept * gate[s.EXPOSURE] + most_lost(state.levels, after, before)
    noise = math.sqrt(gate[s.NOISE] + gate[s.BLOCK_GAIN] ** 2 + (CAUTION * gate[s.EXPOSURE]) ** 2)
    standing = head_start + ((gate[s.GAIN] + gate[s.BLOCK_GAIN]) / noise if noise else 0.0)
    opening = max((standing - OPENS_AT) / (OPEN_AT - OPENS_AT), 0.0)
    for place in range(len(found)):
        found[place] = after[place] if opening >= 1 else before[place] + opening * (after[place] - before[place])
