"""What the actions under a capacity have cost beyond the raw score's under the same one, and the gate on that.

Its numbers begin `state.pace`. docs/guarantees.md proves the bound.
"""

import math
from typing import Any

from hedgecast.inputs.arrays import Floats
from hedgecast.jit import lean
from hedgecast.online.kernels.claims import STAKED_ON_LIMIT, choice_start
from hedgecast.online.kernels.exploring import HIDES, UTILITIES, expected_value, fill_in_choices, rivals
from hedgecast.online.kernels.states import GuardedState
from hedgecast.stream.hiding import EXPLORED, HIDDEN, PROPENSITY, RAW_TAKEN, SHOWN, SIGHT, TAKEN
from hedgecast.stream.layout import Layout

ACCOUNT = Layout()
EXTRA = ACCOUNT.field()
COMPARED = ACCOUNT.field(0)
RAW_COST = ACCOUNT.field()
CREDIT = ACCOUNT.field(
    0
)  # The root of the sum of the squared stakes of each period's first row, and of those that take room.
FOLLOWS_RAW = ACCOUNT.field(0, 1)  # Whether the period began overdrawn, and so takes the raw score's actions.
OPEN = ACCOUNT.field(0)  # The reach of the open rows.
AT_RISK = ACCOUNT.field(0)  # That of those open when the period began, and of its own rows.
MOST_AT_RISK = ACCOUNT.field(0)
FORCED = ACCOUNT.field(0)  # That of the rows that did not follow the raw score, although they were to.
# Where outcomes are hidden: the standard deviation that the draws may give EXTRA, the most that one can add, and the
# reach of the rows of which nothing will ever be known.
BLUR, JUMP, UNKNOWN = (ACCOUNT.field(0) for _ in range(3))


@lean
def is_overdrawn(state: GuardedState) -> bool:
    """Where outcomes are hidden it never is, since the figure is then a loose estimate, with exploring in it."""
    for action in range(len(state.choices)):
        if state.choices[action, HIDES]:
            return False
    return bool(state.pace[EXTRA] > state.pace[CREDIT])


@lean
def start_period(state: GuardedState) -> None:
    """The gate moves only here, so that the actions can be the raw score's throughout."""
    state.pace[FOLLOWS_RAW] = is_overdrawn(state)
    state.pace[AT_RISK] = state.pace[OPEN]


@lean
def note_credit(state: GuardedState, stake: float) -> None:
    """The credit grows whatever is done, so that a shut gate opens again."""
    state.pace[CREDIT] = math.hypot(state.pace[CREDIT], stake)


@lean
def open_on_account(state: GuardedState, ticket: Floats, forecast: Any) -> None:
    """Count a row whose choice has been made."""
    pace = state.pace
    choice = ticket[choice_start(state) :]
    raw = int(choice[RAW_TAKEN])
    if raw < 0:
        return
    reach = 0.0
    for k in range(len(forecast)):
        reach = max(reach, _gain(state, int(choice[TAKEN]), raw, k))
    if choice[SIGHT] != SHOWN:
        best = _best(state, ticket, forecast)
        expected = expected_value(state.choices, raw, forecast) - expected_value(state.choices, best, forecast)
        surprise = 0.0
        for k in range(len(forecast)):
            surprise = max(surprise, abs(_gain(state, best, raw, k) - expected))
        if not choice[PROPENSITY]:
            pace[UNKNOWN] += surprise
            close_on_account(state, ticket, forecast, 0)
            return
        odds = 1 / choice[PROPENSITY] - 1
        pace[BLUR] = math.hypot(pace[BLUR], math.sqrt(odds) * surprise)
        pace[JUMP] = max(pace[JUMP], max(odds, 1.0) * surprise)
        reach = (reach + odds * surprise) * (choice[SIGHT] == EXPLORED)
    choice[STAKED_ON_LIMIT] = reach
    pace[OPEN] += reach
    pace[FORCED if pace[FOLLOWS_RAW] else AT_RISK] += reach
    pace[MOST_AT_RISK] = max(pace[MOST_AT_RISK], pace[AT_RISK])


@lean
def close_on_account(state: GuardedState, ticket: Floats, forecast: Any, outcome: int) -> None:
    """A hidden row counts as was expected, and an explored one corrects that for all those that it stands for."""
    pace = state.pace
    choice = ticket[choice_start(state) :]
    raw = int(choice[RAW_TAKEN])
    if raw < 0:
        return
    fill_in_choices(state, ticket)
    best = _best(state, ticket, forecast)
    weight = 0.0 if choice[SIGHT] == HIDDEN else 1 / choice[PROPENSITY]
    for k in range(len(forecast)):
        chance = (1 - weight) * forecast[k] + weight * (k == outcome)
        ideal = 0.0
        for action in range(len(state.choices) if chance else 0):
            ideal = max(ideal, state.choices[action, UTILITIES + k])
        pace[EXTRA] += chance * _gain(state, best, raw, k)
        pace[RAW_COST] += chance * (ideal - state.choices[raw, UTILITIES + k])
    pace[EXTRA] += _gain(state, int(choice[TAKEN]), best, outcome)
    pace[COMPARED] += 1
    pace[OPEN] = max(pace[OPEN] - choice[STAKED_ON_LIMIT], 0.0)


@lean
def lose_on_account(state: GuardedState, ticket: Floats) -> None:
    """Close a row that has no outcome."""
    choice = ticket[choice_start(state) :]
    state.pace[OPEN] = max(state.pace[OPEN] - choice[STAKED_ON_LIMIT], 0.0)
    state.pace[UNKNOWN] += choice[STAKED_ON_LIMIT] * (choice[SIGHT] == EXPLORED)


@lean
def _best(state: GuardedState, ticket: Floats, forecast: Any) -> int:
    """The action that the row would have had without exploring."""
    choice = ticket[choice_start(state) :]
    return rivals(state, ticket, forecast)[0] if choice[SIGHT] == EXPLORED else int(choice[TAKEN])


@lean
def _gain(state: GuardedState, action: int, other: int, outcome: int) -> float:
    return float(state.choices[other, UTILITIES + outcome] - state.choices[action, UTILITIES + outcome])
