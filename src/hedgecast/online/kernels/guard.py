"""The guard of a `Recalibrator`: it passes a hint on, and moves it only as far as its claims require.

`claims` says what a claim is. A `row` here is the guard's part of a record: the hint, the score as a probability, a
ticket, and then the numbers of the row's groups. docs/guarantees.md proves the bounds.
"""

import math

from hedgecast.decide.decision import TIE
from hedgecast.inputs.arrays import Floats
from hedgecast.jit import lean
from hedgecast.online.kernels.choosing import choose, note_answer, note_no_answer
from hedgecast.online.kernels.claims import (
    ACTION,
    AGAINST_HINT,
    AGAINST_SCORE,
    CELL,
    JUDGED,
    OVERLAP,
    PASSES,
    PROPOSED_ACTION,
    RAW_ACTION,
    SHORTFALL,
    UNGUARDED,
    UNPRICED,
    action_for_yes,
    brier_pressure,
    choice_start,
    count_open,
    is_too_dear,
    note_raw_brier,
    note_stake,
    overlap_of,
    pressure_towards,
    price,
    rounded_up,
    step_brier,
    step_swaps,
    ticket_width,
    weight_of_row,
    weighted_reach,
    weighted_step,
    widened,
)
from hedgecast.online.kernels.gates import ISSUED
from hedgecast.online.kernels.states import AnyBinaryState
from hedgecast.stream.hiding import HIDDEN, PROPENSITY, SIGHT
from hedgecast.stream.layout import HUGE, Layout

GUARDS_PART = Layout()  # Of a record. The claims' ticket follows.
HINT = GUARDS_PART.field(0, 1)
PROBABILITY = GUARDS_PART.field(0, 1)
TICKET = GUARDS_PART.width

# Over some resolved forecasts f, with each row's weight in them.
ERRORS = Layout()
BIAS = ERRORS.field("-rows", "rows")  # Σ(y − f)
NOISE = ERRORS.field(0, "rows")  # Σ f(1 − f)
CELL_SUMS = Layout(ERRORS)
COUNT = CELL_SUMS.field(0, "rows")

RUN = Layout()
RECENT_BIAS = RUN.field(-HUGE, HUGE)
LAST_UPDATE = RUN.field(0, HUGE)
ALL_CELLS = -1  # The row of `runs` that has these two instead:
COVARIATION, WIDENING = range(2)

SIGMAS = 3.0  # A bias within this many standard deviations is put down to noise.
INSET = 1e-6  # How far a hedged forecast stays from a border, and from 0 and 1.
# For each forecast that may be open, this much is added to the pressure against the hint. All of those are moved
# before the first of them tells whether that was enough, so each must move only in proportion to the need.
STANDING_PRESSURE = 1.0
SWAP_WEIGHT = 0.125  # More would tighten the bound on the regret, and loosen the other two.


@lean
def groups_start(state: AnyBinaryState) -> int:
    """Where the numbers of a row's groups begin."""
    return TICKET + ticket_width(state)


@lean
def cell_of(edges: Floats, p: float) -> int:
    """The cell that a probability falls in."""
    cell = 0
    for edge in range(1, len(edges) - 1):  # Counting vectorises, and beats a search that mispredicts.
        cell += edges[edge] <= p
    return cell


@lean
def _slope(stakes: Floats, action: int) -> float:
    return float(stakes[action, 1] - stakes[action, 0])


@lean
def _action_at(state: AnyBinaryState, row: Floats, p: float) -> int:
    return UNPRICED if row[TICKET + ACTION] == UNPRICED else action_for_yes(state, p)


@lean
def _brier_step(forecast: float, rival: float, outcome: int) -> float:
    return (forecast - rival) * (forecast + rival - 2 * outcome)


@lean
def _brier_reach(forecast: float, rival: float) -> float:
    return rounded_up(abs(forecast - rival) * (1 + abs(forecast + rival - 1)))


@lean
def _cell_reach(forecast: float, weight: float) -> float:
    return rounded_up(weight * max(forecast, 1 - forecast))


# ---- Choosing a forecast


@lean
def _cell_pressure(state: AnyBinaryState, row: Floats, cell: int, most_open: int) -> float:
    """The bias that noise cannot explain, summed over the whole stream and the row's groups."""
    n_cells = state.cells.shape[1]
    widening = max(1 + most_open / n_cells, state.runs[ALL_CELLS, WIDENING])
    groups = row[groups_start(state) :]
    total = 0.0
    for place in range(-1, len(groups)):
        group = 0 if place < 0 else int(groups[place])
        bias = state.cells[group, cell, BIAS]
        # Without a share of the spare variance, one burst of yeses would bar a cell near 0 for good.
        variance = state.cells[group, cell, NOISE] + state.spare[group] / n_cells
        squared_allowance = SIGMAS**2 * (variance + 1) * widening
        if bias * bias > squared_allowance:
            total += math.copysign(abs(bias) - math.sqrt(squared_allowance), bias)
    return total


@lean
def _push(state: AnyBinaryState, row: Floats, cell: int, action: int, most_open: int) -> float:
    """How hard a cell's claims and an action's push a forecast upwards. It is constant between two borders."""
    push = _cell_pressure(state, row, cell, most_open)
    for other in range(0 if action == UNPRICED else len(state.stakes)):
        steeper = _slope(state.stakes, other) - _slope(state.stakes, action)
        push += steeper * pressure_towards(state, row[TICKET:], action, other, SWAP_WEIGHT)
    return push


@lean
def _next_border(state: AnyBinaryState, here: float, cell: int, action: int, direction: int) -> float:
    """The first edge or threshold on the way up (+1) or down (−1). It is 0 or 1 if there is none."""
    border = state.edges[cell + (direction > 0)]
    for other in range(0 if action == UNPRICED else len(state.stakes)):
        steeper = _slope(state.stakes, other) - _slope(state.stakes, action)
        if steeper * direction > 0:
            threshold = (state.stakes[action, 0] - state.stakes[other, 0]) / steeper - TIE
            if (threshold - here) * direction >= -TIE and (border - threshold) * direction > 0:
                border = threshold
    return float(border) if 10 * TIE < border < 1 - 10 * TIE else (direction + 1) / 2


@lean
def _walk(state: AnyBinaryState, row: Floats, cell: int, action: int, most_open: int) -> tuple[float, float, float]:
    """From the hint, follow the claims' net force until it vanishes, or hedge across the border where it turns."""
    # The Brier claims pull like a spring, which is at rest between the hint and the score.
    towards_score = brier_pressure(state, AGAINST_SCORE)
    stiffness = 2 * (brier_pressure(state, AGAINST_HINT) + STANDING_PRESSURE * most_open + towards_score)
    here = row[HINT]
    rest = here + 2 * towards_score / stiffness * (row[PROBABILITY] - here) if towards_score else here
    push = _push(state, row, cell, action, most_open)
    force = push - stiffness * (here - rest)
    direction = 1 if force > 0 else -1
    while force:
        border = _next_border(state, here, cell, action, direction)
        is_end = not 0 < border < 1
        inset = INSET if is_end else min(INSET, border / 4, (1 - border) / 4)
        near = max(here, border - inset) if direction > 0 else min(here, border + inset)
        force_near = push - stiffness * (near - rest)
        if force_near * direction <= 0:
            here = min(max(rest + push / stiffness, min(here, near)), max(here, near))
            break
        if is_end:  # At 0 or 1, no outcome can add to the pressure.
            here = near
            break
        here = border + direction * inset
        cell = cell_of(state.edges, here)
        action = _action_at(state, row, here)
        push = _push(state, row, cell, action, most_open)
        force = push - stiffness * (here - rest)
        if force * direction <= 0:
            return near, here, force / (force - force_near)
    return here, here, 1.0


@lean
def _is_calm(state: AnyBinaryState, row: Floats, most_open: int) -> bool:
    """Price the row, gate its hint on costs, note its cell and action, and say whether it can be issued as it is."""
    price(state, row[TICKET:])
    row[TICKET + RAW_ACTION] = _action_at(state, row, row[PROBABILITY])
    row[TICKET + PROPOSED_ACTION] = _action_at(state, row, row[HINT])
    if is_too_dear(state, row[TICKET:]):
        row[HINT] = row[PROBABILITY]
    cell, action = _place(state, row, row[HINT])
    return not (_push(state, row, cell, action, most_open) or brier_pressure(state, AGAINST_SCORE))


@lean
def _place(state: AnyBinaryState, row: Floats, forecast: float) -> tuple[int, int]:
    """A forecast's cell and action, which the ticket keeps."""
    cell = cell_of(state.edges, forecast)
    action = _action_at(state, row, forecast)
    row[TICKET + CELL] = cell
    row[TICKET + ACTION] = action
    return cell, action


@lean
def guarded(state: AnyBinaryState, row: Floats, most_open: int) -> tuple[float, float, float]:
    """Two forecasts, and the chance of the first, under which the claims' net force is zero."""
    if _is_calm(state, row, most_open):
        return row[HINT], row[HINT], 1.0
    return _under_pressure(state, row, most_open)


@lean
def _under_pressure(state: AnyBinaryState, row: Floats, most_open: int) -> tuple[float, float, float]:
    """The same, for a row that is not calm. While the raw score PASSES it is the hint, and no claim moves it."""
    if state.versus[PASSES]:
        return row[HINT], row[HINT], 1.0
    return _walk(state, row, int(row[TICKET + CELL]), int(row[TICKET + ACTION]), most_open)


# ---- Keeping the accounts


@lean
def _risks(state: AnyBinaryState, row: Floats, forecast: float, most_open: int) -> tuple[float, float]:
    """The steps of a forecast, weighted by their claims' pressures: if the outcome is no, and if it is yes."""
    cell, action = _place(state, row, forecast)
    towards_hint = brier_pressure(state, AGAINST_HINT)
    towards_score = brier_pressure(state, AGAINST_SCORE)
    if_no = -forecast * _cell_pressure(state, row, cell, most_open)
    if_no += towards_hint * _brier_step(forecast, row[HINT], 0)
    if_no += towards_score * _brier_step(forecast, row[PROBABILITY], 0)
    for other in range(0 if action == UNPRICED else len(state.stakes)):
        if_no += pressure_towards(state, row[TICKET:], action, other, SWAP_WEIGHT) * (
            state.stakes[other, 0] - state.stakes[action, 0]
        )
    pull = towards_hint * (forecast - row[HINT]) + towards_score * (forecast - row[PROBABILITY])
    return if_no, if_no + _push(state, row, cell, action, most_open) - 2 * pull


@lean
def drawn(state: AnyBinaryState, row: Floats, draw: float, most_open: int) -> float:
    """Draw the forecast, and count it as open."""
    is_calm = _is_calm(state, row, most_open)
    forecast = row[HINT]
    if not is_calm:
        first, second, chance = _under_pressure(state, row, most_open)
        # The insets and the standing pressure leave a little risk. It is measured, so that the bounds allow for it.
        if_no = 0.0
        if_yes = 0.0
        for value, share in ((first, chance), (second, 1 - chance)):
            no, yes = _risks(state, row, value, most_open)
            if_no += share * no
            if_yes += share * yes
        state.tallies[SHORTFALL] += max(if_no, if_yes, 0.0)
        forecast = first if draw < chance else second
        _place(state, row, forecast)
    note_stake(state, row[TICKET:])
    note_open(state, row, forecast, 1)
    return float(forecast)


@lean
def note_overruled(state: AnyBinaryState, row: Floats, own: float, given: float, most_open: int) -> None:
    """Count a forecast that was issued elsewhere in place of the one just drawn, with all that it risks beyond that."""
    note_open(state, row, own, -1)
    own_no, own_yes = _risks(state, row, own, most_open)
    given_no, given_yes = _risks(state, row, given, most_open)
    state.tallies[SHORTFALL] += max(given_no - own_no, given_yes - own_yes, 0.0)
    note_open(state, row, given, 1)


@lean
def take_action(state: AnyBinaryState, row: Floats, forecast: float, draw: float, most_open: int) -> bool:
    """Choose the action of a row that has just been issued. If that hides its outcome, close the row and say so."""
    note_open(state, row, forecast, -1)
    score = row[PROBABILITY]
    choose(state, row[TICKET:], (1 - forecast, forecast), (1 - score, score), 2 * abs(forecast - score), draw)
    choice = row[TICKET + choice_start(state) :]
    if not choice[PROPENSITY]:  # It makes no step, although a hedge may have counted on one.
        if_no, if_yes = _risks(state, row, forecast, most_open)
        state.tallies[SHORTFALL] += max(-if_no, -if_yes, 0.0)
        return True
    note_open(state, row, forecast, 1)
    if choice[SIGHT] == HIDDEN:
        note_outcome(state, row, forecast, 0, 0)  # With a weight of 0, any outcome gives the same steps.
    return bool(choice[SIGHT] == HIDDEN)


@lean
def note_open(state: AnyBinaryState, row: Floats, forecast: float, change: int) -> None:
    """Add a row to those that are open on each of its claims or, with -1, take it off."""
    cell = int(row[TICKET + CELL])
    if cell == UNGUARDED:
        return
    groups = row[groups_start(state) :]
    reach = _cell_reach(forecast, weight_of_row(state, row[TICKET:]))
    for place in range(-1, len(groups)):
        state.open_cells[0 if place < 0 else int(groups[place]), cell] += change * reach
    count_open(state, row[TICKET:], _brier_reach(forecast, row[HINT]), _brier_reach(forecast, row[PROBABILITY]), change)


@lean
def note_dropped(state: AnyBinaryState, row: Floats, forecast: float) -> None:
    """Close a row that is to have no outcome."""
    note_open(state, row, forecast, -1)
    note_no_answer(state, row[TICKET:], _brier_reach(forecast, row[PROBABILITY]))


@lean
def note_outcome(state: AnyBinaryState, row: Floats, forecast: float, outcome: int, n_open: int) -> None:
    """Close a row on each of its claims. Its cell has one for the whole stream, and one for each of its groups."""
    is_guarded = row[TICKET + CELL] != UNGUARDED
    cell = int(row[TICKET + CELL]) if is_guarded else cell_of(state.edges, forecast)
    weight = weight_of_row(state, row[TICKET:])
    reach = _cell_reach(forecast, weight) if is_guarded else 0.0
    groups = row[groups_start(state) :]
    for place in range(-1, len(groups)):
        group = 0 if place < 0 else int(groups[place])
        state.cells[group, cell, BIAS] += weight * (outcome - forecast)
        state.cells[group, cell, NOISE] += weight * weight * forecast * (1 - forecast)
        state.cells[group, cell, COUNT] += 1
        state.spare[group] += 0.25 - forecast * (1 - forecast)
        state.open_cells[group, cell] -= reach
        state.tallies[OVERLAP] += overlap_of(reach, state.open_cells[group, cell])
    if is_guarded:
        _step_brier(state, AGAINST_HINT, forecast, row[HINT], outcome, weight)
        _step_brier(state, AGAINST_SCORE, forecast, row[PROBABILITY], outcome, weight)
        step_swaps(state, row[TICKET:], (1 - forecast, forecast), outcome, SWAP_WEIGHT)
        note_answer(state, row[TICKET:], (1 - forecast, forecast), outcome)
        state.tallies[JUDGED] += 1
        expected = (row[PROBABILITY] - forecast) ** 2 + forecast * (1 - forecast)
        note_raw_brier(state, (row[PROBABILITY] - outcome) ** 2, expected, weight)
    if n_open:
        _note_run(state, cell, outcome - forecast, n_open)


@lean
def _step_brier(state: AnyBinaryState, claim: int, forecast: float, rival: float, outcome: int, weight: float) -> None:
    if forecast != rival:
        step = weighted_step(_brier_step(forecast, rival, outcome), -((forecast - rival) ** 2), weight)
        step_brier(state, claim, step, weighted_reach(_brier_reach(forecast, rival), weight))


@lean
def _note_run(state: AnyBinaryState, cell: int, error: float, n_open: int) -> None:
    """Measure how far a cell's errors move together while they are open, as those of one event do.

    Such errors wander further than independent ones, and a guard that fought them would spoil good forecasts.
    """
    run = state.runs[cell]
    overall = state.runs[ALL_CELLS]
    now = state.gates[ISSUED]
    if now != run[LAST_UPDATE]:
        run[RECENT_BIAS] *= max(1 - abs(now - run[LAST_UPDATE]) / (n_open + 1), 0.0)
        run[LAST_UPDATE] = now
    overall[COVARIATION] += 2 * error * run[RECENT_BIAS]
    run[RECENT_BIAS] += error
    overall[WIDENING] = widened(overall[WIDENING], overall[COVARIATION], now / 4 - state.spare[0], n_open)
