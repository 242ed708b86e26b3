"""The claims that both recalibrators' guards keep, and the sums from which their bounds follow.

A *claim* is a running total that must stay small: a cell's bias, the Brier score against a rival forecast, what a swap
of actions would have gained, or what the actions have cost beyond the raw score's. Its *pressure* is the part of that
total beyond an allowance for noise, times the claim's weight. A guard picks forecasts under which the steps, weighted
by their pressures, are expected to sum to no more than 0. A row's *reach* is the largest step that any outcome could
give it. docs/guarantees.md has the proof.

The functions here take any state that has these arrays:

    claims       [claim, TOTAL, SQUARES or OUTSIZED]: the two Brier claims, and then a swap for each pair of actions
    open_claims  [claim]: the reach of the open rows, for the two Brier claims and then for each action's swaps
    tallies      The sums that are named below
    stakes       [action, outcome]: the utilities. With no columns, they are those of picking the top label
    varying      [place, 2]: the action and the outcome of each cell of `stakes` that varies by row
    thresholds   For two outcomes and fixed costs: the probabilities at which the best action changes
    versus       How the forecasts stand against the raw score, in the places that are named below
    choices      As `exploring` describes it. It has no rows unless an action is limited or hides the outcome

Where outcomes are hidden, a row's error is its real one times a *weight*: 1 over its chance of being seen if it was,
and 0 if not (inverse propensity weighting). So each step is right on average, whatever the outcome.
"""

import math
from typing import Any

from hedgecast.decide.decision import TIE
from hedgecast.inputs.arrays import Floats
from hedgecast.jit import lean
from hedgecast.online.kernels.states import GuardedState
from hedgecast.stream.hiding import CHOICE_WIDTH, HIDDEN, LIMITED_CHOICE, PROPENSITY, SIGHT, UNDECIDED
from hedgecast.stream.layout import Layout

CLAIM = Layout()
TOTAL = CLAIM.field()
SQUARES = CLAIM.field(0)
OUTSIZED = CLAIM.field()  # The rest of the steps that were too large to count in full.
AGAINST_HINT, AGAINST_SCORE, SWAPS = range(3)  # The rows of `claims`.

TALLIES = Layout()
OVERLAP = TALLIES.field(0)  # This and the next make up the growth of the squared pressures.
SHORTFALL = TALLIES.field(0)
HEAD_START = TALLIES.field(0)  # What a state from before the claims has brought to that.
JUDGED = TALLIES.field(0)  # The resolved rows in the Brier claims.
PRICED = TALLIES.field(0)  # Those in the swaps.
PRICED_STAKES = TALLIES.field(0)
STAKED = TALLIES.field(0)  # The rows that have been issued with a stake.
STAKES_ROOT = TALLIES.field(0)  # The root of the sum of their squared stakes, each within MOST_SCALES.
FIRST_STAKE = TALLIES.field(0)
SCALE = TALLIES.field(0)

VERSUS = Layout(CLAIM)  # The claim on the extra cost, and all else that sets the forecasts against the raw score.
OPEN = VERSUS.field(0)  # The reach of its open rows.
COMPARED = VERSUS.field(0)
RAW_COST = VERSUS.field()  # That of the raw score's actions, on those rows.
SCORED = VERSUS.field(0)
RAW_BRIER = VERSUS.field()  # The raw score's loss, on those.
PASSES = VERSUS.field(0)  # Whether the raw score is issued as it is, since the stream finds no fair age.
# Where outcomes are hidden: the variances that the draws may give the harm and the extra cost, and the most that one
# draw can add to the latter.
HARM_BLUR, COST_BLUR, COST_JUMP = (VERSUS.field(0) for _ in range(3))
# The explored rows that were lost had these weights, reaches on the harm, and stakes.
LOST_WEIGHT, LOST_HARM, LOST_STAKES = (VERSUS.field(0) for _ in range(3))
COMPARED_PAID = VERSUS.field()
# The gate on costs sums what the actions of the proposed hints would have cost beyond the raw score's, and its squares.
PROPOSED_TOTAL = VERSUS.field()
PROPOSED_SQUARES = VERSUS.field(0)
UNPAID = VERSUS.field(0)  # The stakes of the explored rows that are open. What exploring lost there is not known yet.
IDEAL = VERSUS.width  # From here on: for each outcome, the least utility that counts as no cost at all.

UNGUARDED = -1  # In place of the cell, for a forecast that was issued before there were claims.
UNPRICED = -1  # In place of any action, for a row whose costs are not known.
# A *ticket* is the part of a record that the claims need. The row's value of each varying cell follows, and any choice.
TICKET = Layout()
CELL = TICKET.field(UNGUARDED, "last_cell")
ACTION = TICKET.field(UNPRICED, "last_action")  # Until the row is priced, only whether its values have been given.
STAKE = TICKET.field(0)
SCALE_AT_ISSUE = TICKET.field(0)
RAW_ACTION = TICKET.field(UNPRICED, "last_action")
PROPOSED_ACTION = TICKET.field(UNPRICED, "last_action")
VALUES = TICKET.width
RATION = Layout(LIMITED_CHOICE)  # The choice, under a capacity.
PERIOD = RATION.field()  # When the row's began.
PHASE = RATION.field(0, 1)  # The share of it that has passed.
WEEKDAY = RATION.field(0, 6)
IS_PLANNED = RATION.field(0, 1)  # Whether its best actions were shared out in a batch, and are in its choice already.
STAKED_ON_LIMIT = RATION.field(0)  # Its reach on the extra cost under the limit.
RATION_WIDTH = RATION.width

BRIER_WEIGHT = 0.5
BRIER_SIGMAS = 3.0
SWAP_SIGMAS = 1.5  # Good forecasts drive a swap's total down, so it needs less room than a bias does.
GATE_SIGMAS = 1.5  # Fewer would shut the gate on costs by chance, and more would let a dear hint run for longer.
# The scale never shrinks, and a swap's pressure falls with its square. So that one huge amount cannot turn the guard
# off, a stake counts as at most MOST_SCALES times the scale, and the first rows are spread over FEWEST_STAKES.
MOST_SCALES = 20.0
FEWEST_STAKES = 400.0
LEAST_SCALE = 1e-280  # A pressure divides by it, and must not overflow.
GRAIN = 2.0**20  # A reach is rounded up to a multiple of its inverse, so that sums of them are exact.

RUN_SHARE = 0.75  # Of the measured inflation of the variance, how much the allowance grants.
RUN_DOUBT = 10.0  # The measure counts for half after about four times this many delays.


# ---- Hidden outcomes


@lean
def choice_start(state: GuardedState) -> int:
    """Where a ticket has its choice, if an action is limited or hides the outcome."""
    return VALUES + len(state.varying)


@lean
def ticket_width(state: GuardedState) -> int:
    """With any choice."""
    return choice_start(state) + (RATION_WIDTH if len(state.rations) else CHOICE_WIDTH if len(state.choices) else 0)


@lean
def weight_of_row(state: GuardedState, ticket: Floats) -> float:
    """For how many rows its outcome speaks."""
    start = choice_start(state)
    if not len(state.choices) or ticket[start + SIGHT] == UNDECIDED:
        return 1.0
    return 0.0 if ticket[start + SIGHT] == HIDDEN else float(1 / ticket[start + PROPENSITY])


@lean
def weighted_step(step: float, expected: float, weight: float) -> float:
    """A claim's step with the weighted error in it, given the real step and its mean under the forecast."""
    return step if weight == 1 else expected + weight * (step - expected)


@lean
def weighted_reach(reach: float, weight: float) -> float:
    """The most that such a step can be."""
    return reach if weight == 1 else rounded_up(reach * (weight + abs(weight - 1)))


# ---- Pressures


@lean
def _squared_brier_allowance(state: GuardedState, claim: int) -> float:
    return float(BRIER_SIGMAS**2 * (state.claims[claim, SQUARES] + 1))


@lean
def brier_pressure(state: GuardedState, claim: int) -> float:
    """That of the claim AGAINST_HINT or AGAINST_SCORE."""
    total = state.claims[claim, TOTAL]
    squared_allowance = _squared_brier_allowance(state, claim)
    if total <= 0 or total * total <= squared_allowance:
        return 0.0
    return float(BRIER_WEIGHT * (total - math.sqrt(squared_allowance)))


@lean
def brier_allowance_used(state: GuardedState, claim: int) -> float:
    """The share of its allowance that a Brier claim has used, from 0 to 1."""
    allowance = math.sqrt(_squared_brier_allowance(state, claim))
    return float(min(max(state.claims[claim, TOTAL] / allowance, 0.0), 1.0))


@lean
def _swap_pressure(state: GuardedState, ticket: Floats, action: int, other: int, weight: float) -> float:
    """That of the claim that doing `other` in place of `action` would not have gained.

    An action's swaps share the `weight`, and are measured in units of the scale. An outsized row feels less of it.
    """
    n_actions = len(state.stakes)
    claim = SWAPS + action * n_actions + other
    total = state.claims[claim, TOTAL]
    if total <= 0:
        return 0.0
    excess = total - SWAP_SIGMAS * math.sqrt(state.claims[claim, SQUARES])
    scale = ticket[SCALE_AT_ISSUE]
    return float(weight / (n_actions - 1) * _share_counted(ticket) * max(excess, 0.0) / scale / scale)


@lean
def _extra_pressure(state: GuardedState, ticket: Floats, action: int, weight: float) -> float:
    """That of the claim that the actions cost no more than the raw score's. Its `weight` is an action's swaps'."""
    total = state.versus[TOTAL]
    if total <= 0 or ticket[RAW_ACTION] == UNPRICED or action == ticket[RAW_ACTION]:
        return 0.0
    excess = total - SWAP_SIGMAS * math.sqrt(state.versus[SQUARES])
    scale = ticket[SCALE_AT_ISSUE]
    return float(weight * _share_counted(ticket) * max(excess, 0.0) / scale / scale)


@lean
def pressure_towards(state: GuardedState, ticket: Floats, action: int, other: int, weight: float) -> float:
    """That of all the claims whose step on this row is what `other` would gain over `action`."""
    extra = _extra_pressure(state, ticket, action, weight) if other == ticket[RAW_ACTION] else 0.0
    return _swap_pressure(state, ticket, action, other, weight) + extra


@lean
def is_too_dear(state: GuardedState, ticket: Floats) -> bool:
    """The gate on costs: whether the hint changes the action, although such changes have cost more than they saved.

    The claim on the extra cost would stop that too, but under delay only slowly.
    """
    if ticket[PROPOSED_ACTION] == ticket[RAW_ACTION]:
        return False
    allowance = GATE_SIGMAS * math.sqrt(state.versus[PROPOSED_SQUARES]) + ticket[SCALE_AT_ISSUE]
    return bool(state.versus[PROPOSED_TOTAL] > allowance)


@lean
def widened(widening: float, covariation: float, variance: float, n_open: int) -> float:
    """The factor on the variance of a cell's bias, given how far the errors of open rows have moved together.

    The proof needs one that never shrinks, and it is never more than the delay can explain.
    """
    inflation = 1 + RUN_SHARE * covariation / max(variance + RUN_DOUBT * (n_open + 1), 1.0)
    return max(widening, min(inflation, 1 + n_open))


# ---- A row's stakes


@lean
def utility(state: GuardedState, action: int, outcome: int) -> float:
    """That of the row which was last priced."""
    if state.stakes.shape[1]:
        return float(state.stakes[action, outcome])
    return 1.0 if action == outcome else 0.0


@lean
def action_for_yes(state: GuardedState, p: float) -> int:
    """For two outcomes: the best action, given the chance of a yes.

    The promise is about the action that `Decision` plays, so this does its very arithmetic, even at a tie.
    """
    if not len(state.varying):  # The action above the highest threshold comes first.
        action = 0
        for threshold in state.thresholds:
            action += p < threshold
        return action
    chosen = 0
    best = -math.inf
    for action in range(len(state.stakes)):
        value = state.stakes[action, 0] + (p + TIE) * (state.stakes[action, 1] - state.stakes[action, 0])
        chosen = action if value > best else chosen
        best = max(best, value)
    return chosen


@lean
def _share_counted(ticket: Floats) -> float:
    most = MOST_SCALES * ticket[SCALE_AT_ISSUE]
    return float(most / ticket[STAKE]) if ticket[STAKE] > most else 1.0


@lean
def _root_with(tallies: Floats, stake: float) -> float:
    """STAKES_ROOT with one more stake. Until there is a scale, the lesser of the first two stakes sets it."""
    most = MOST_SCALES * tallies[SCALE] if tallies[STAKES_ROOT] else tallies[FIRST_STAKE]
    return math.hypot(tallies[STAKES_ROOT], min(stake, most))


@lean
def fill_in_stakes(state: GuardedState, ticket: Floats) -> None:
    """Make `state.stakes` this row's table."""
    for place in range(len(state.varying)):
        state.stakes[state.varying[place, 0], state.varying[place, 1]] = ticket[VALUES + place]


@lean
def price(state: GuardedState, ticket: Floats) -> None:
    """Work out a new row's stake, which is the most that the action can matter, and the scale with that row in it."""
    tallies = state.tallies
    ticket[STAKE] = tallies[SCALE]
    ticket[SCALE_AT_ISSUE] = tallies[SCALE]
    if not len(state.stakes) or (len(state.varying) and not ticket[ACTION]):
        ticket[ACTION] = UNPRICED
    if not len(state.varying) or ticket[ACTION] == UNPRICED:
        return
    fill_in_stakes(state, ticket)
    stake = 0.0
    for outcome in range(state.stakes.shape[1]):
        best = -math.inf
        worst = math.inf
        for action in range(len(state.stakes)):
            best = max(best, state.stakes[action, outcome])
            worst = min(worst, state.stakes[action, outcome])
        stake = max(stake, best - worst)
    root_mean_square = _root_with(tallies, stake) / math.sqrt(max(tallies[STAKED] + 1, FEWEST_STAKES))
    ticket[STAKE] = stake
    ticket[SCALE_AT_ISSUE] = max(tallies[SCALE], root_mean_square, LEAST_SCALE)


@lean
def note_stake(state: GuardedState, ticket: Floats) -> None:
    """Keep the scale that `price` worked out, since the row has been issued."""
    if len(state.varying) and ticket[ACTION] != UNPRICED:
        state.tallies[STAKED] += 1
        state.tallies[STAKES_ROOT] = _root_with(state.tallies, ticket[STAKE])
        state.tallies[FIRST_STAKE] = state.tallies[FIRST_STAKE] or ticket[STAKE]
        state.tallies[SCALE] = ticket[SCALE_AT_ISSUE]


# ---- Open rows, and their steps


@lean
def rounded_up(reach: float) -> float:
    """A reach, as it is counted."""
    return float(math.ceil(reach * GRAIN)) / GRAIN


@lean
def overlap_of(reach: float, still_open: float) -> float:
    """What a closing row adds to the square of the reach of all the rows that were open on a claim."""
    return reach * (reach + 2 * still_open)


@lean
def departs(ticket: Floats) -> bool:
    """Whether the row's best action is not the raw score's."""
    return bool(ticket[RAW_ACTION] != UNPRICED and ticket[ACTION] != ticket[RAW_ACTION])


@lean
def swap_reach(ticket: Floats, row_weight: float) -> float:
    """That of a row on its action's swaps, and on the extra cost, in units of the scale."""
    if not ticket[STAKE]:
        return 0.0
    return weighted_reach(rounded_up(_share_counted(ticket) * ticket[STAKE] / ticket[SCALE_AT_ISSUE]), row_weight)


@lean
def count_open(state: GuardedState, ticket: Floats, hint_reach: float, score_reach: float, change: int) -> None:
    """Add a row to those that are open on the Brier claims and on its action's swaps or, with -1, take it off."""
    row_weight = weight_of_row(state, ticket)
    state.open_claims[AGAINST_HINT] += change * weighted_reach(hint_reach, row_weight)
    state.open_claims[AGAINST_SCORE] += change * weighted_reach(score_reach, row_weight)
    if ticket[ACTION] != UNPRICED:
        state.open_claims[SWAPS + int(ticket[ACTION])] += change * swap_reach(ticket, row_weight)
    if departs(ticket):
        state.versus[OPEN] += change * swap_reach(ticket, row_weight)


@lean
def step_brier(state: GuardedState, claim: int, step: float, reach: float) -> None:
    """Close a row on one Brier claim."""
    state.claims[claim, TOTAL] += step
    state.claims[claim, SQUARES] += step * step
    state.open_claims[claim] -= reach
    state.tallies[OVERLAP] += BRIER_WEIGHT * overlap_of(reach, state.open_claims[claim])


@lean
def step_swaps(state: GuardedState, ticket: Floats, forecast: Any, outcome: int, weight: float) -> None:
    """Close a row on its action's swaps and on the extra cost. The `forecast` has a chance for each outcome."""
    if ticket[ACTION] == UNPRICED:
        return
    fill_in_stakes(state, ticket)
    action = int(ticket[ACTION])
    n_actions = len(state.stakes)
    share = _share_counted(ticket)
    row_weight = weight_of_row(state, ticket)
    for other in range(n_actions):
        gain = _gain(state, action, other, forecast, outcome, row_weight)
        _step_claim(state.claims[SWAPS + action * n_actions + other], gain, share)
        if other == ticket[RAW_ACTION]:
            _step_claim(state.versus, gain, share)
    reach = swap_reach(ticket, row_weight)
    state.open_claims[SWAPS + action] -= reach
    state.tallies[OVERLAP] += weight * overlap_of(reach, state.open_claims[SWAPS + action])
    state.tallies[PRICED] += 1
    state.tallies[PRICED_STAKES] += ticket[STAKE]
    if departs(ticket):
        state.versus[OPEN] -= reach
        state.tallies[OVERLAP] += weight * overlap_of(reach, state.versus[OPEN])
    if ticket[RAW_ACTION] != UNPRICED:
        _note_raw_cost(state, int(ticket[RAW_ACTION]), forecast, outcome, row_weight)
    if ticket[PROPOSED_ACTION] != ticket[RAW_ACTION]:
        gain = _gain(state, int(ticket[PROPOSED_ACTION]), int(ticket[RAW_ACTION]), forecast, outcome, row_weight)
        state.versus[PROPOSED_TOTAL] += share * gain
        state.versus[PROPOSED_SQUARES] += (share * gain) ** 2


@lean
def _gain(state: GuardedState, action: int, other: int, forecast: Any, outcome: int, row_weight: float) -> float:
    """What `other` would have gained over `action`, with the row's weight on its error."""
    expected = 0.0
    for k in range(len(forecast) if row_weight != 1 else 0):
        expected += forecast[k] * (utility(state, other, k) - utility(state, action, k))
    return weighted_step(utility(state, other, outcome) - utility(state, action, outcome), expected, row_weight)


@lean
def _step_claim(claim: Floats, gain: float, share: float) -> None:
    claim[TOTAL] += share * gain
    claim[SQUARES] += (share * gain) ** 2
    claim[OUTSIZED] += (1 - share) * gain


@lean
def _note_raw_cost(state: GuardedState, action: int, forecast: Any, outcome: int, row_weight: float) -> None:
    expected = 0.0
    for k in range(len(forecast) if row_weight != 1 else 0):
        expected += forecast[k] * _cost(state, action, k)
    state.versus[RAW_COST] += weighted_step(_cost(state, action, outcome), expected, row_weight)
    state.versus[COMPARED] += 1


@lean
def _cost(state: GuardedState, action: int, outcome: int) -> float:
    """What an action loses against nothing at all or, where some action gains, against that."""
    best = state.versus[IDEAL + outcome]
    for other in range(len(state.stakes) if len(state.varying) else 0):
        best = max(best, state.stakes[other, outcome])
    return float(best - utility(state, action, outcome))


@lean
def note_raw_brier(state: GuardedState, loss: float, expected: float, row_weight: float) -> None:
    """Add the raw score's Brier loss on a row, given its mean under the forecast."""
    state.versus[RAW_BRIER] += weighted_step(loss, expected, row_weight)
    state.versus[SCORED] += 1
