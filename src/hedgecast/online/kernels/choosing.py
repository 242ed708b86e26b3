"""A row's action, where the best one may hide the outcome or be limited. Both guards call these three."""

from typing import Any

from hedgecast.inputs.arrays import Floats
from hedgecast.jit import lean
from hedgecast.online.kernels.claims import ACTION, choice_start
from hedgecast.online.kernels.exploring import HIDES, OF_GUARD, chance_of, note_drawn, note_explored, note_lost, rivals
from hedgecast.online.kernels.pacing import best_in_limit, chance_in_limit, is_drawn, note_use
from hedgecast.online.kernels.pacing_account import close_on_account, lose_on_account, open_on_account
from hedgecast.online.kernels.states import GuardedState
from hedgecast.stream.hiding import EXPLORED, HIDDEN, PROPENSITY, SHOWN, SIGHT, TAKEN, UNDECIDED


@lean
def choose(state: GuardedState, ticket: Floats, forecast: Any, score: Any, harm_range: float, draw: float) -> None:
    """Write the row's choice, unless it was made elsewhere and is on the ticket already. Count it either way."""
    choice = ticket[choice_start(state) :]
    is_given = choice[SIGHT] != UNDECIDED
    is_limited = len(state.rations) > 0
    best = int(state.choices[int(ticket[ACTION]), OF_GUARD])
    if is_limited:
        best = best_in_limit(state, ticket, forecast, score)
    if not is_given:
        choice[TAKEN] = best
        choice[SIGHT] = HIDDEN if state.choices[best, HIDES] else SHOWN
        choice[PROPENSITY] = 0.0 if state.choices[best, HIDES] else 1.0
    if choice[SIGHT] != SHOWN:
        hiding, showing = rivals(state, ticket, forecast)
        chance = chance_of(state, hiding, showing, forecast)
        if not is_given:
            choice[PROPENSITY] = chance_in_limit(state, choice, showing, chance)
            if is_drawn(state, choice, showing, draw):
                choice[SIGHT] = EXPLORED
                choice[TAKEN] = showing
        note_drawn(state, ticket, forecast, harm_range)
    if is_limited:
        note_use(state, ticket)
        open_on_account(state, ticket, forecast)


@lean
def note_answer(state: GuardedState, ticket: Floats, forecast: Any, outcome: int) -> None:
    """Close a row that has an outcome, or that was hidden by a draw."""
    note_explored(state, ticket, forecast, outcome)
    if len(state.rations):
        close_on_account(state, ticket, forecast, outcome)


@lean
def note_no_answer(state: GuardedState, ticket: Floats, harm_reach: float) -> None:
    """Close one that is to have none."""
    note_lost(state, ticket, harm_reach)
    if len(state.rations):
        lose_on_account(state, ticket)
