"""Choosing an action where the best one would hide the outcome: now and then, the cheapest one that shows it.

The functions take the state and the ticket of `claims`, and a forecast as a chance for each outcome. `state.choices`
has a row for each of the decision's actions, and none if no action is limited or hides anything.
docs/guarantees.md has the rule.
"""

import math
from typing import Any

from hedgecast.inputs.arrays import Floats
from hedgecast.jit import lean
from hedgecast.online.kernels.claims import (
    ACTION,
    COMPARED_PAID,
    COST_BLUR,
    COST_JUMP,
    HARM_BLUR,
    LOST_HARM,
    LOST_STAKES,
    LOST_WEIGHT,
    RAW_ACTION,
    STAKE,
    TALLIES,
    UNPAID,
    UNPRICED,
    VALUES,
    choice_start,
    utility,
)
from hedgecast.online.kernels.states import GuardedState
from hedgecast.stream.hiding import EXPLORED, HIDDEN, PROPENSITY, SIGHT
from hedgecast.stream.layout import Layout

# The columns of `choices`: whether the action HIDES the outcome, the usual SHARE of its rows to explore, the MOST_STAKE
# at which to do so, and its UTILITIES. In row k, OF_GUARD is the number of the action that the guard numbers k.
HIDES, SHARE, MOST_STAKE, OF_GUARD, UTILITIES = range(5)

SHIFTS = (0.7, 1.5, 3.0)  # In log odds, by which the explored rows may be safer than forecast.
ALL_TALLIES = Layout(TALLIES)
ESTIMATED = ALL_TALLIES.field(0)  # The hidden rows that are in the claims.
UNEXPLORABLE = ALL_TALLIES.field(0)  # The other hidden rows.
WEIGHED = ALL_TALLIES.field(0)  # The rows that could have been explored. The next two are over the latest of them.
MEAN_PRICE = ALL_TALLIES.field(0)
MEAN_EASE = ALL_TALLIES.field(0)
BLUR = ALL_TALLIES.field(0)  # Σ(1/π − 1)
SWAP_BLUR = ALL_TALLIES.field(0)  # The root of that sum, with each row's squared swings.
PAID = ALL_TALLIES.field()  # What the explored rows have cost beyond their best actions.
MOST_PAID = ALL_TALLIES.field(0)  # The most that they can have added to the regret.
LET_THROUGH = ALL_TALLIES.field(0)  # The explored rows,
ANSWERED = ALL_TALLIES.field(0)  # those that got an outcome,
LOST = ALL_TALLIES.field(0)  # and those that closed without one.
CUSUMS = ALL_TALLIES.field(0, width=len(SHIFTS))

PRICE_MEMORY = 1000.0  # In rows.
LEAST_PRICE = 0.5  # As a share of the mean. It is added to each price, or free rows would take all the exploring.
LEAST_SHARE = 0.2  # Of the usual chance. A dear row with less would make the cost too uncertain to state.
MOST_CHANCE = 0.5
PATIENCE = 2.0  # The chance rises once a CUSUM passes this.
MOST_CUSUM = 10.0  # So that exploring dies down soon after the forecasts are right again.


@lean
def expected_value(choices: Floats, action: int, forecast: Any) -> float:
    """An action's utility, on average."""
    total = 0.0
    for k in range(len(forecast)):
        total += choices[action, UTILITIES + k] * forecast[k]
    return total


@lean
def fill_in_choices(state: GuardedState, ticket: Floats) -> None:
    """Make `choices` this row's table."""
    for place in range(len(state.varying)):
        state.choices[state.varying[place, 0], UTILITIES + state.varying[place, 1]] = ticket[VALUES + place]


@lean
def rivals(state: GuardedState, ticket: Floats, forecast: Any) -> tuple[int, int]:
    """For this row, the best action that hides the outcome and the best that shows it."""
    choices = state.choices
    fill_in_choices(state, ticket)
    hiding = 0
    showing = 0
    best_hiding = -math.inf
    best_showing = -math.inf
    for action in range(len(choices)):
        value = expected_value(choices, action, forecast)
        if choices[action, HIDES] and value > best_hiding:
            hiding = action
            best_hiding = value
        if not choices[action, HIDES] and value > best_showing:
            showing = action
            best_showing = value
    return hiding, showing


@lean
def _losses(choices: Floats, hiding: int, showing: int) -> tuple[float, float]:
    """The least and the most that exploring can lose, over the outcomes."""
    least = math.inf
    most = -math.inf
    for column in range(UTILITIES, choices.shape[1]):
        least = min(least, choices[hiding, column] - choices[showing, column])
        most = max(most, choices[hiding, column] - choices[showing, column])
    return least, most


@lean
def _chance(state: GuardedState, hiding: int, showing: int, forecast: Any) -> float:
    """The chance of exploring a row, which falls with its price. Over the latest rows, its mean is the usual share."""
    tallies = state.tallies
    price = max(expected_value(state.choices, hiding, forecast) - expected_value(state.choices, showing, forecast), 0.0)
    tallies[WEIGHED] += 1
    rate = 1 / min(tallies[WEIGHED], PRICE_MEMORY)
    tallies[MEAN_PRICE] += rate * (price - tallies[MEAN_PRICE])
    ease = 1 / (LEAST_PRICE + (price / tallies[MEAN_PRICE] if tallies[MEAN_PRICE] else 1.0))
    tallies[MEAN_EASE] += rate * (ease - tallies[MEAN_EASE])

    share = state.choices[hiding, SHARE]
    if share >= MOST_CHANCE:
        return float(share)
    evidence = PATIENCE
    for place in range(len(SHIFTS)):
        evidence = max(evidence, tallies[CUSUMS + place])
    return float(min(share * max(ease / tallies[MEAN_EASE], LEAST_SHARE) * math.exp(evidence - PATIENCE), MOST_CHANCE))


@lean
def chance_of(state: GuardedState, hiding: int, showing: int, forecast: Any) -> float:
    """That of exploring the row whose table is in `choices`. It is 0 if too much is at stake."""
    is_allowed = _losses(state.choices, hiding, showing)[1] <= state.choices[hiding, MOST_STAKE]
    return _chance(state, hiding, showing, forecast) if is_allowed else 0.0


@lean
def note_drawn(state: GuardedState, ticket: Floats, forecast: Any, harm_range: float) -> None:
    """Count a row that was hidden or explored. `harm_range` is how far the outcome can move its step in the harm."""
    choice = ticket[choice_start(state) :]
    if not choice[PROPENSITY]:
        state.tallies[UNEXPLORABLE] += 1
        return
    state.tallies[ESTIMATED] += choice[SIGHT] == HIDDEN
    state.tallies[LET_THROUGH] += choice[SIGHT] == EXPLORED
    state.versus[UNPAID] += ticket[STAKE] * (choice[SIGHT] == EXPLORED)
    odds = 1 / choice[PROPENSITY] - 1
    state.versus[HARM_BLUR] += odds * harm_range**2
    _note_blur(state, ticket, odds, forecast)


@lean
def _note_blur(state: GuardedState, ticket: Floats, odds: float, forecast: Any) -> None:
    """Count how far this row's draw may take the claims' totals from those that every outcome would have given."""
    state.tallies[BLUR] += odds
    action = int(ticket[ACTION])
    for other in range(len(state.stakes)):
        least = math.inf
        most = -math.inf
        expected = 0.0
        for k in range(len(forecast)):
            gain = utility(state, other, k) - utility(state, action, k)
            least = min(least, gain)
            most = max(most, gain)
            expected += forecast[k] * gain
        state.tallies[SWAP_BLUR] = math.hypot(state.tallies[SWAP_BLUR], math.sqrt(odds) * (most - least))
        if other == ticket[RAW_ACTION]:
            surprise = max(most - expected, expected - least)
            state.versus[COST_BLUR] = math.hypot(state.versus[COST_BLUR], math.sqrt(odds) * surprise)
            state.versus[COST_JUMP] = max(state.versus[COST_JUMP], max(odds, 1.0) * surprise)


@lean
def _was_explored(state: GuardedState, ticket: Floats) -> bool:
    return len(state.choices) > 0 and ticket[choice_start(state) + SIGHT] == EXPLORED


@lean
def note_lost(state: GuardedState, ticket: Floats, harm_reach: float) -> None:
    """Count a row that has closed with no outcome, if it was explored, with all that it would have stood for."""
    if _was_explored(state, ticket):
        weight = 1 / ticket[choice_start(state) + PROPENSITY]
        state.tallies[LOST] += 1
        state.versus[UNPAID] = max(state.versus[UNPAID] - ticket[STAKE], 0.0)
        state.versus[LOST_WEIGHT] += weight
        state.versus[LOST_HARM] += 2 * weight * harm_reach
        state.versus[LOST_STAKES] += 2 * weight * ticket[STAKE]


@lean
def note_explored(state: GuardedState, ticket: Floats, forecast: Any, outcome: int) -> None:
    """If the row was explored: count what that cost, and how much safer than forecast such rows have been of late."""
    if not _was_explored(state, ticket):
        return
    state.tallies[ANSWERED] += 1
    state.versus[UNPAID] = max(state.versus[UNPAID] - ticket[STAKE], 0.0)
    choices = state.choices
    hiding, showing = rivals(state, ticket, forecast)
    lost = choices[hiding, UTILITIES + outcome] - choices[showing, UTILITIES + outcome]
    best = -math.inf
    worst = math.inf
    for action in range(len(choices)):
        best = max(best, choices[action, UTILITIES + outcome])
        worst = min(worst, choices[action, UTILITIES + outcome])
    # After a rebuild with other settings, the best action for a row that was explored may be one that shows it.
    if choices[int(choices[int(ticket[ACTION]), OF_GUARD]), HIDES]:
        state.tallies[PAID] += lost
        state.versus[COMPARED_PAID] += lost if ticket[RAW_ACTION] != UNPRICED else 0.0
        state.tallies[MOST_PAID] += max(lost + best - worst, 0.0)

    # Page's CUSUM against a forecast that is tilted towards the outcomes in which exploring loses least.
    least, most = _losses(choices, hiding, showing)
    for place in range(len(SHIFTS) if most > least else 0):
        tilt = SHIFTS[place] / (most - least)
        tilted = 0.0
        for k in range(len(forecast)):
            tilted += forecast[k] * math.exp(
                tilt * (least - choices[hiding, UTILITIES + k] + choices[showing, UTILITIES + k])
            )
        evidence = tilt * (least - lost) - math.log(tilted)
        state.tallies[CUSUMS + place] = min(max(state.tallies[CUSUMS + place] + evidence, 0.0), MOST_CUSUM)
