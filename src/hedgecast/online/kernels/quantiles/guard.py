"""The guard: claims on each level's coverage, in the stream and in each group, and accounts of what has been lost."""

import math

from hedgecast.inputs.arrays import Floats
from hedgecast.jit import lean
from hedgecast.measure.quantile_curves import best_amount, most_lost, pinball, uncross
from hedgecast.online.kernels.quantiles import state as s
from hedgecast.online.kernels.quantiles.state import QuantileState, groups_of, row_of, vector
from hedgecast.online.kernels.quantiles.tracker import usual_error

SIGMAS = 3.0  # Of a level's allowance.
MOST_SHARE = 0.006  # It is never over this share of the rows, and this many times those that are open.
MOST_PER_OPEN = 10.0
PROBATION = 1.5  # A claim that was broken earns no more allowance until the stream is this many times as long.
CREDIT = 1.0  # Of an account, in the same sense.
STIFFNESS_PER_OPEN = 2.0  # A push must not overshoot while outcomes are on their way.
LEAST_PUSH = 1e-100


@lean
def is_overdrawn(state: QuantileState, most_open: int) -> bool:
    """Whether the loss or the cost is so far above the model's own that the tracker must wait."""
    overdrawn = False
    for account in (s.LOSS, s.COST):
        credit = CREDIT * math.sqrt((1 + most_open) * state.accounts[account, s.SQUARED_STAKES])
        overdrawn = overdrawn or state.accounts[account, s.EXTRA] > credit
    return overdrawn


@lean
def push(state: QuantileState, record: Floats) -> None:
    """Write the forecast: what the gate lets through, moved by each level's excess, and then uncrossed."""
    row = row_of(state, record)
    forecast = vector(state, record, s.FORECAST)
    excess = vector(state, record, s.EXCESS)
    unit = max(row[s.UNIT], usual_error(state, row), 1e-3 * state.means[0, s.ERROR]) or 1e-6
    row[s.PUSH] = max(unit / (math.sqrt(1 + row[s.NUMBER]) + STIFFNESS_PER_OPEN * row[s.MOST_OPEN]), LEAST_PUSH)
    gated = vector(state, record, s.GATED)
    for place in range(len(forecast)):
        excess[place] = _all_excess(state, record, place)
        forecast[place] = gated[place] + row[s.PUSH] * excess[place]
    uncross(forecast, state.limits[0], state.limits[1], state.scratch[0])


@lean
def note_stakes(state: QuantileState, record: Floats, is_forced: bool) -> None:
    """Add to each account the most that this forecast could lose beyond the model's own."""
    row = row_of(state, record)
    stake = most_lost(state.levels, vector(state, record, s.FORECAST), vector(state, record, s.RAW))
    _add_stake(state.accounts[s.LOSS], stake / len(state.levels), is_forced)
    if row[s.UNDER] + row[s.OVER]:
        taken, own = _amounts(state, record)
        _add_stake(state.accounts[s.COST], max(row[s.OVER] * (taken - own), row[s.UNDER] * (own - taken)), is_forced)


@lean
def settle(state: QuantileState, record: Floats, outcome: float) -> None:
    """Add an outcome to the accounts and to the claims."""
    row = row_of(state, record)
    forecast = vector(state, record, s.FORECAST)
    count = len(forecast)
    own = pinball(state.levels, vector(state, record, s.RAW), outcome)
    _add_loss(state.accounts[s.LOSS], pinball(state.levels, forecast, outcome) / count, own / count)
    if row[s.UNDER] + row[s.OVER]:
        taken, own = _amounts(state, record)
        _add_loss(state.accounts[s.COST], _cost(row, taken, outcome), _cost(row, own, outcome))

    gated = vector(state, record, s.GATED)
    groups = groups_of(state, record)
    slack = (1 + len(groups) // s.PER_GROUP) * count / 2
    was_pushed = False
    excess = vector(state, record, s.EXCESS)
    for place in range(count):
        was_pushed = was_pushed or excess[place] != 0
        slack += abs(_all_excess(state, record, place) - excess[place]) + row[s.IS_GIVEN] * abs(excess[place])
    _cover(state, record, 0, state.accounts[s.LOSS, s.ROWS], outcome)
    for start in range(0, len(groups), s.PER_GROUP):
        group = int(groups[start + s.CLAIMS_PLACE])
        state.group_rows[group] += 1
        _cover(state, record, group, state.group_rows[group], outcome)
    if was_pushed:
        slack += pinball(state.levels, gated, outcome) / max(row[s.PUSH], LEAST_PUSH)
    state.totals[s.SLACK] += slack


@lean
def _cover(state: QuantileState, record: Floats, group: int, rows: float, outcome: float) -> None:
    """Add an outcome to the claims of the stream, or of a group that has had so many rows."""
    forecast = vector(state, record, s.FORECAST)
    waiting = 1 + row_of(state, record)[s.MOST_OPEN] * (rows / state.accounts[s.LOSS, s.ROWS])  # Its own share.
    for place in range(len(forecast)):
        claim = state.claims[group * len(forecast) + place]
        level = state.levels[place]
        is_broken = _excess(claim) != 0
        # A tie may count either way, so it counts in the way that is needed.
        claim[s.BIAS] += level - (outcome < forecast[place] or (outcome == forecast[place] and claim[s.BIAS] > 0))
        if is_broken:
            claim[s.BROKEN_AT] = state.totals[s.ISSUED]
        elif state.totals[s.ISSUED] > PROBATION * claim[s.BROKEN_AT]:
            claim[s.VARIANCE] += level * (1 - level) * waiting
            allowance = waiting + SIGMAS * math.sqrt(claim[s.VARIANCE])
            claim[s.ALLOWANCE] = max(claim[s.ALLOWANCE], min(allowance, MOST_SHARE * rows + MOST_PER_OPEN * waiting))


@lean
def _all_excess(state: QuantileState, record: Floats, place: int) -> float:
    """That of one level, summed over the stream and the row's groups."""
    groups = groups_of(state, record)
    total = _excess(state.claims[place])
    for start in range(0, len(groups), s.PER_GROUP):
        total += _excess(state.claims[int(groups[start + s.CLAIMS_PLACE]) * len(state.levels) + place])
    return total


@lean
def _excess(claim: Floats) -> float:
    return float(max(claim[s.BIAS] - claim[s.ALLOWANCE], 0.0) + min(claim[s.BIAS] + claim[s.ALLOWANCE], 0.0))


@lean
def _amounts(state: QuantileState, record: Floats) -> tuple[float, float]:
    """The action under the forecast, and under the model's own."""
    row = row_of(state, record)
    taken = best_amount(state.scores, vector(state, record, s.FORECAST), row[s.UNDER], row[s.OVER], state.limits[0])
    return taken, best_amount(state.scores, vector(state, record, s.RAW), row[s.UNDER], row[s.OVER], state.limits[0])


@lean
def _cost(row: Floats, amount: float, outcome: float) -> float:
    return float(max(row[s.UNDER] * (outcome - amount), row[s.OVER] * (amount - outcome)))


@lean
def _add_stake(account: Floats, stake: float, is_forced: bool) -> None:
    account[s.FORCED_STAKES if is_forced else s.SQUARED_STAKES] += stake if is_forced else stake**2


@lean
def _add_loss(account: Floats, loss: float, own: float) -> None:
    account[s.EXTRA] += loss - own
    account[s.WHOLE] += own
    account[s.ROWS] += 1
