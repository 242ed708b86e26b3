"""One round: the kernels that a stream calls."""

from hedgecast.inputs.arrays import Floats
from hedgecast.jit import lean
from hedgecast.measure.quantile_curves import drawn_above
from hedgecast.online.kernels.heads import note_issued
from hedgecast.online.kernels.quantiles import state as s
from hedgecast.online.kernels.quantiles.gates import judge, let_through
from hedgecast.online.kernels.quantiles.guard import is_overdrawn, note_stakes, push, settle
from hedgecast.online.kernels.quantiles.sharpening import learn as teach_heads
from hedgecast.online.kernels.quantiles.state import QuantileState, row_of, vector
from hedgecast.online.kernels.quantiles.tracker import learn, propose

FIRST_UNIT = 0.1  # As a share of a cut, where no error has been seen yet.
LAG_MEMORY = 10_000.0  # In outcomes.


@lean
def issue(state: QuantileState, record: Floats, draw: float, most_open: int) -> float:
    """The draw is kept, in case the outcome is cut short."""
    row = row_of(state, record)
    row[s.DRAW] = draw
    row[s.MOST_OPEN] = most_open
    row[s.AWAITED] = min(most_open, state.totals[s.LAG])
    row[s.NUMBER] = state.totals[s.ISSUED]
    state.totals[s.ISSUED] += 1
    propose(state, record)
    must_wait = is_overdrawn(state, most_open)
    let_through(state, record, must_wait)
    note_issued(state, record)
    push(state, record)
    note_stakes(state, record, must_wait)
    return 0.0


@lean
def overrule(state: QuantileState, record: Floats, given: Floats, most_open: int) -> None:
    """A forecast that the guard did not choose widens its bounds."""
    row = row_of(state, record)
    forecast = vector(state, record, s.FORECAST)
    for place in range(len(forecast)):
        if forecast[place] != given[place]:
            forecast[place] = given[place]
            row[s.IS_GIVEN] = 1.0
    if row[s.IS_GIVEN]:
        note_stakes(state, record, True)


@lean
def update(state: QuantileState, record: Floats, outcome: float, n_open: int) -> None:
    """An outcome that was cut short is replaced by one that is drawn from the forecast, above the cut."""
    row = row_of(state, record)
    if row[s.IS_CUT]:
        state.totals[s.N_CUT] += 1
        unit = row[s.UNIT] or FIRST_UNIT * abs(outcome) or 1.0
        outcome = drawn_above(state.scores, vector(state, record, s.FORECAST), outcome, row[s.DRAW], unit)
    state.totals[s.LAG] = max((1 - 1 / LAG_MEMORY) * state.totals[s.LAG], state.totals[s.ISSUED] - row[s.NUMBER])
    settle(state, record, outcome)
    judge(state, record, outcome)
    learn(state, record, outcome)
    teach_heads(state, record, outcome)
