"""What a recalibrator of quantiles has learned, and what it notes of each forecast."""

from typing import NamedTuple

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.jit import pasted
from hedgecast.online.kernels.heads import heads_start
from hedgecast.pointers import by_pointer
from hedgecast.stream.layout import Layout

SERIES_SPEEDS = (0.5, 0.15, 0.03)
STREAM_SPEEDS = (1 / 8, 1 / 64, 1 / 512)
SPEEDS = 3
RATES = (1.0, 0.2, 1.0)  # At which the experts learn their weights. The last takes no input but the constant.
EXPERTS = 3
CLIP = 4.0  # In a row's own unit, no error counts for more.

# The running means of a series, or of the whole stream.
MEANS = Layout()
SEEN = MEANS.field(0)
MISSES = MEANS.field(-CLIP, CLIP, SPEEDS)  # The outcome less the model's median, in the row's unit.
SIZES = MEANS.field(0, CLIP, SPEEDS)  # The same, without its sign.
ERROR = MEANS.field(0)  # That again, in the outcome's own unit.
USUAL_MISS = MEANS.field(0)  # The same, among the errors that were not 0.
HEIGHT = MEANS.field(0)  # The size of the model's median.

# The inputs of a correction.
INPUTS = Layout()
CONSTANT = INPUTS.field(1, 1)
OWN = INPUTS.field(-CLIP, CLIP, 2 * SPEEDS)
SHARED = INPUTS.field(-CLIP, CLIP, 2 * SPEEDS)
RISE = INPUTS.field(-CLIP, CLIP)
N_INPUTS = INPUTS.width

# What the tracker keeps for rows that have a spread of their own, and again for points.
TRACK = Layout()
LEARNED = TRACK.field(0)
USUAL_UNIT = TRACK.field(0)
SQUARES = TRACK.field(0, 100 * CLIP**2, N_INPUTS)
REGRETS = TRACK.field(0, width=EXPERTS)
STRETCHES = TRACK.field(-1, width=2)  # Of the distance to the median, below it and above it.

GATE = Layout()
GAIN = GATE.field()  # In finished blocks of rows that may move together.
NOISE = GATE.field(0)
BLOCK_GAIN = GATE.field()
BLOCK_END = GATE.field(0)
EXPOSURE = GATE.field(0)  # About the most that its correction could lose on the rows that are open.

# The pinball loss has an account, and so has a decision's cost.
ACCOUNT = Layout()
EXTRA = ACCOUNT.field()
WHOLE = ACCOUNT.field(0)  # What the model's own forecasts have lost.
SQUARED_STAKES = ACCOUNT.field(0)
FORCED_STAKES = ACCOUNT.field(0)  # Of the forecasts that moved although an account was overdrawn.
ROWS = ACCOUNT.field(0)
LOSS, COST = range(2)

# The guard's, for each level.
CLAIM = Layout()
BIAS = CLAIM.field()
VARIANCE = CLAIM.field(0)
ALLOWANCE = CLAIM.field(0)
BROKEN_AT = CLAIM.field(0)  # The last row that found it beyond its allowance.

TOTALS = Layout()
ISSUED = TOTALS.field(0)
SLACK = TOTALS.field(0)
N_CUT = TOTALS.field(0)
LAG = TOTALS.field(0)  # The most rows that have been issued of late before an outcome came.

# A record has these vectors, with a place for each level, and then a ROW.
VECTORS = Layout()
FORECAST = VECTORS.field()
RAW = VECTORS.field()
STRETCHED = VECTORS.field()
BASE = VECTORS.field()  # What the first gate has let through.
TRACKED = VECTORS.field()
GATED = VECTORS.field()
EXCESS = VECTORS.field()
PROPOSED = VECTORS.field(width=EXPERTS)
N_VECTORS = VECTORS.width

ROW = Layout()
SERIES = ROW.field(1, "last_series")
UNDER = ROW.field(0)
OVER = ROW.field(0)
IS_CUT = ROW.field(0, 1)
IS_POINT = ROW.field(0, 1)
IS_GIVEN = ROW.field(0, 1)
DRAW = ROW.field(0, 1)
NUMBER = ROW.field(0)
MEDIAN = ROW.field()
UNIT = ROW.field(0)
PUSH = ROW.field(0)  # How far each unit of excess moved the forecast.
MOST_OPEN = ROW.field(0)
AWAITED = ROW.field(0)  # About how many of those will get an outcome.
ROW_INPUTS = ROW.part(INPUTS)
ROW_WIDTH = ROW.width
# With groups or features, two more vectors follow: what the second gate has let through, and what the heads make of
# it. Then, for each group, come its number and its place among the claims. The heads end the record.
UNSHARPENED, SHARPENED, MORE_VECTORS = range(3)
GROUP = Layout()
GROUP_NUMBER = GROUP.field(1, "last_series")
CLAIMS_PLACE = GROUP.field(1, "last_group")
PER_GROUP = GROUP.width


@by_pointer
class QuantileState(NamedTuple):
    """The `levels`, their logistic `scores`, their `slopes` and the `limits` of an outcome are fixed.

    The first row of `means` is the stream's. `weights` has a row for each input, and each expert's levels along it.
    `claims` has each level's for the stream, and then for each group. The arrays from `keys` on are those of the heads.
    """

    levels: Floats
    scores: Floats
    slopes: Floats
    limits: Floats
    means: Floats
    tracks: Floats
    gates: Floats
    weights: Floats
    accounts: Floats
    claims: Floats
    totals: Floats
    scratch: Floats
    group_rows: Floats
    features_gate: Floats
    keys: Ints
    tokens: Floats
    numbers: Floats
    swing: Floats
    samples: Floats
    windows: Floats
    labelled: Ints
    trust: Floats
    stack: Floats
    worth: Floats
    pairs: Ints


@pasted
def vector(state: QuantileState, record: Floats, field: int) -> Floats:
    """One of a record's `VECTORS`."""
    return record[field * len(state.levels) : (field + 1) * len(state.levels)]


@pasted
def row_of(state: QuantileState, record: Floats) -> Floats:
    """A record's `ROW`."""
    return record[N_VECTORS * len(state.levels) :]


@pasted
def extra_vector(state: QuantileState, record: Floats, field: int) -> Floats:
    """One of those that follow the row."""
    return vector(state, row_of(state, record)[ROW_WIDTH:], field)


@pasted
def groups_of(state: QuantileState, record: Floats) -> Floats:
    """A record's `GROUP` for each attribute."""
    return record[(N_VECTORS + MORE_VECTORS) * len(state.levels) + ROW_WIDTH : heads_start(state, record)]
