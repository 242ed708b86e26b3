"""The guard of a `MulticlassRecalibrator`: it passes a hint on, and moves it only as far as its claims require.

`claims` says what a claim is. The cells here are the regions in which each action is best, with a bias for each class.
A `row` is the guard's part of a record: the hint, the score as probabilities, a ticket, and then the numbers
of its groups. docs/guarantees.md proves the bounds.
"""

import math

import numpy as np

from hedgecast.decide.decision import TIE
from hedgecast.inputs.arrays import Floats
from hedgecast.jit import kernel, lean, thin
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
    brier_allowance_used,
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
    utility,
    weight_of_row,
    weighted_reach,
    weighted_step,
    widened,
)
from hedgecast.online.kernels.game import pick, solve, worst_row
from hedgecast.online.kernels.states import MulticlassState
from hedgecast.stream.hiding import HIDDEN, PROPENSITY, SIGHT
from hedgecast.stream.layout import HUGE, Layout

# A row has a vector in each of these slots. The first two are the rivals of the Brier claims of the same numbers.
HINT, PROBABILITIES, TICKET = AGAINST_HINT, AGAINST_SCORE, 2

GUARDS_PART = Layout()  # Of a record, with a vector in each place. The claims' ticket follows.
GUARDS_PART.field(0, 1 + 1e-9, TICKET)

REGION_SUMS = Layout()
BIAS = REGION_SUMS.field("-rows", "rows")
NOISE = REGION_SUMS.field(0, "rows")

SCALARS = Layout()  # The first two are the tracker's.
UPDATES, UPDATES_AT_RESET, OVERSHOOT = (SCALARS.field(0, HUGE) for _ in range(3))
ALERT = SCALARS.field(0, "alert_rounds")
MOST_TRIES = SCALARS.field(0, "most_tries")
# A region's run is its recent bias for each class, and then the time of that. The last row is for all the regions.
LAST_UPDATE = -1
ALL_REGIONS = -1
COVARIATION, VARIANCE, WIDENING, ISSUED = range(4)

SIGMAS = 3.0
# An adversary holds every bias at its allowance. So for this many rounds after a hedge that suggests one, the
# allowance grows a fifth as fast. It still never shrinks, which is all that the proof asks.
ALERT_ROUNDS = 100
ALERT_SHARE = 0.04
CHEAP = 0.03
INDEPENDENT = 2.0  # Above this widening, errors move together, and a bias at its allowance is no sign of an adversary.
INSET = 1e-6
# What the sum of squared pressures may gain in a round, in expectation. 2 can always be met, but leaves a confident
# forecast no room at all, and the guard's own large moves then keep it busy.
GROWTH = 4.0
PENALTY = 4.0  # On passing that. Any figure above 2, the most that a forecast can be from the hint, is exact.
THRIFT = 0.03  # The price of growth below that, so that a hedge which costs next to nothing is made in full.
STANDING_PRESSURE = 4.0  # As in the binary guard.
SWAP_WEIGHT = 1.0
# A lean begins at this share of a bias's allowance: later, the more harm has been done against the score. With many
# classes some bias is always past the earliest, and once that harm passes its own allowance every round hedges.
# Groups are more still, so theirs always begins at the latest.
EARLIEST_LEAN = 0.5
LATEST_LEAN = 0.85
LEAN = 2.0  # The log of the factor on a class's chance, when its bias is at the allowance.
CROSSINGS = 3
NEW_COLUMNS = 2 * (2 * CROSSINGS + 1)  # The most that one target adds.
POLISHES = 4


@lean
def slot_of(state: MulticlassState, slot: int) -> slice:
    """Where a row has its HINT or its PROBABILITIES."""
    n_classes = state.regions.shape[1]
    return slice(slot * n_classes, (slot + 1) * n_classes)


@lean
def _ticket_start(state: MulticlassState) -> int:
    return int(TICKET * state.regions.shape[1])


@lean
def _count_groups(state: MulticlassState, ticket: Floats) -> int:
    """With the whole stream, which comes first."""
    return 1 + len(ticket) - ticket_width(state)


@lean
def _group_of(state: MulticlassState, ticket: Floats, place: int) -> int:
    return int(ticket[ticket_width(state) + place - 1]) if place else 0


@lean
def _cell_of(state: MulticlassState, ticket: Floats, place: int, region: int) -> int:
    """The row of `regions` and of `open_cells`, for one of a row's groups."""
    return _group_of(state, ticket, place) * len(state.residuals) + region


@lean
def _value(table: Floats, action: int, q: Floats) -> float:
    """An action's expected utility. An empty table stands for picking the top label."""
    if not table.size:
        return float(q[action])
    total = 0.0
    for k in range(len(q)):
        total += table[action, k] * q[k]
    return total


@lean
def _first_best(table: Floats, q: Floats, tie: float) -> int:
    n_actions = len(table) if table.size else len(q)
    best = -np.inf
    for action in range(n_actions):
        best = max(best, _value(table, action, q))
    for action in range(n_actions):
        if _value(table, action, q) >= best - tie:
            return action
    return 0


@lean
def region_of(state: MulticlassState, q: Floats) -> int:
    """The region that a forecast falls in."""
    return _first_best(state.utility, q, TIE)


@lean
def _action_at(state: MulticlassState, ticket: Floats, q: Floats) -> int:
    """The best action under a forecast whose region is on the ticket, with ties broken as in `Decision`."""
    if ticket[ACTION] == UNPRICED:
        return UNPRICED
    if not state.stakes.size:
        return _first_best(state.stakes, q, TIE) if state.utility.size else int(ticket[CELL])
    if len(q) == 2:
        return action_for_yes(state, q[1])
    return _first_best(state.stakes, q, 0.0 if len(state.varying) else TIE)


@lean
def _place(state: MulticlassState, ticket: Floats, q: Floats) -> tuple[int, int]:
    """A forecast's region and action, which the ticket keeps."""
    region = region_of(state, q)
    ticket[CELL] = region
    action = _action_at(state, ticket, q)
    ticket[ACTION] = action
    return region, action


# ---- Steps and pressures


@lean
def _square(q: Floats) -> float:
    total = 0.0
    for k in range(len(q)):
        total += q[k] * q[k]
    return total


@lean
def _squared_distance(q: Floats, rival: Floats) -> float:
    total = 0.0
    for k in range(len(q)):
        total += (q[k] - rival[k]) ** 2
    return total


@lean
def _brier_reach(q: Floats, rival: Floats) -> float:
    shared = _square(q) - _square(rival)
    reach = 0.0
    for k in range(len(q)):
        reach = max(reach, abs(shared - 2 * (q[k] - rival[k])))
    return rounded_up(reach)


@lean
def _brier_range(q: Floats, rival: Floats) -> float:
    """How far apart the steps of two outcomes can be."""
    least = 0.0
    most = 0.0
    for k in range(len(q)):
        least = min(least, q[k] - rival[k])
        most = max(most, q[k] - rival[k])
    return 2 * (most - least)


@lean
def _region_reach(q: Floats, weight: float) -> float:
    """The longest that the weighted error can be, as a vector."""
    least = 1.0
    for k in range(len(q)):
        least = min(least, q[k])
    return rounded_up(weight * math.sqrt(max(1 - 2 * least + _square(q), 0.0)))


@lean
def _squared_allowance(state: MulticlassState, region: int, k: int, most_open: int) -> float:
    widening = max(1 + most_open / len(state.residuals), state.runs[ALL_REGIONS, WIDENING])
    return float(SIGMAS**2 * (state.regions[region, k, NOISE] + 1) * widening)


@lean
def _pressure(state: MulticlassState, ticket: Floats, region: int, k: int, most_open: int) -> float:
    """The bias that noise cannot explain, summed over the whole stream and the row's groups."""
    total = 0.0
    for place in range(_count_groups(state, ticket)):
        cell = _cell_of(state, ticket, place, region)
        bias = state.regions[cell, k, BIAS]
        squared_allowance = _squared_allowance(state, cell, k, most_open)
        if bias * bias > squared_allowance:
            total += math.copysign(abs(bias) - math.sqrt(squared_allowance), bias)
    return total


@lean
def _is_calm(state: MulticlassState, ticket: Floats, q: Floats, most_open: int) -> bool:
    """Whether a forecast adds to no claim that is under pressure, the one against the hint aside."""
    region, action = _place(state, ticket, q)
    pressed = int(brier_pressure(state, AGAINST_SCORE) != 0)
    for k in range(len(q)):
        pressed += _pressure(state, ticket, region, k, most_open) != 0
    for other in range(0 if action == UNPRICED else len(state.stakes)):
        pressed += pressure_towards(state, ticket, action, other, SWAP_WEIGHT) != 0
    return pressed == 0


@lean
def _write_risks(
    state: MulticlassState, row: Floats, q: Floats, most_open: int, standing: float, risks: Floats
) -> None:
    """For each outcome, the steps of a forecast, weighted by their claims' pressures.

    `standing` is added to the pressure against the hint.
    """
    ticket = row[_ticket_start(state) :]
    region, action = _place(state, ticket, q)
    shared = 0.0
    for k in range(len(q)):
        risks[k] = _pressure(state, ticket, region, k, most_open)
        shared -= risks[k] * q[k]
    for claim in (AGAINST_HINT, AGAINST_SCORE):
        pressure = brier_pressure(state, claim) + (standing if claim == AGAINST_HINT else 0.0)
        rival = row[slot_of(state, claim)]
        shared += pressure * (_square(q) - _square(rival))
        for k in range(len(q)):
            risks[k] -= 2 * pressure * (q[k] - rival[k])
    for other in range(0 if action == UNPRICED else len(state.stakes)):
        pressure = pressure_towards(state, ticket, action, other, SWAP_WEIGHT)
        for k in range(len(q) if pressure else 0):
            risks[k] += pressure * (utility(state, other, k) - utility(state, action, k))
    for k in range(len(q)):
        risks[k] += shared


# ---- Choosing a forecast


@lean
def _lean(state: MulticlassState, ticket: Floats, hint: Floats, q: Floats, most_open: int) -> None:
    """Write the hint, leaning against any bias that nears its allowance. That costs far less than a hedge would."""
    for k in range(len(q)):
        q[k] = hint[k]
    if brier_pressure(state, AGAINST_HINT) or state.versus[PASSES]:
        return
    region = region_of(state, hint)
    lean_from = EARLIEST_LEAN + (LATEST_LEAN - EARLIEST_LEAN) * brier_allowance_used(state, AGAINST_SCORE)
    strength = LEAN / (1 - lean_from) / max(state.runs[ALL_REGIONS, WIDENING], 1.0)
    for step in (1.0, -0.5, -0.25, -0.125, -0.125):  # Back off until it stays in the region whose bias it mends.
        total = 0.0
        leans = False
        for k in range(len(q)):
            for place in range(_count_groups(state, ticket)):
                cell = _cell_of(state, ticket, place, region)
                bias = state.regions[cell, k, BIAS]
                squared_allowance = _squared_allowance(state, cell, k, most_open)
                start = LATEST_LEAN if place else lean_from
                if bias * bias > start * start * squared_allowance:
                    used = min(abs(bias) / math.sqrt(squared_allowance), 1.0)
                    q[k] *= math.exp(step * math.copysign(strength * (used - start), bias))
                    leans = True
            total += q[k]
        if not leans:
            return
        for k in range(len(q)):
            q[k] /= total
        if region_of(state, q) == region:
            return


@lean
def _score_column(state: MulticlassState, row: Floats, start: Floats, q: Floats, most_open: int, loss: Floats) -> None:
    """For each outcome, the growth that q risks beyond what is allowed; and last, its distance from the start."""
    _write_risks(state, row, q, most_open, STANDING_PRESSURE * most_open, loss)
    shared = 1 + _square(q) - GROWTH
    distance = 0.0
    for k in range(len(q)):
        loss[k] = 2 * (loss[k] - q[k]) + shared
        distance += (q[k] - start[k]) ** 2 / (q[k] + start[k])
    loss[len(q)] = distance


@lean
def _walk(table: Floats, tie: float, start: Floats, target: Floats, values: Floats, count: int) -> int:
    """Add the points either side of each of a table's borders on the way to the target, and the way's end."""
    action = _first_best(table, start, tie)
    n_actions = len(table) if table.size else len(start)
    for crossing in range(CROSSINGS + 1):
        # Find the share of the way at which another action first becomes best.
        at_start = _value(table, action, start)
        at_end = _value(table, action, target)
        border = 1.0
        for rival in range(n_actions if crossing < CROSSINGS else 0):
            behind = at_start - _value(table, rival, start)
            ahead = _value(table, rival, target) - at_end
            if ahead > tie and behind + ahead > tie and behind / (behind + ahead) < border:
                border = max(behind / (behind + ahead), 0.0)
                action = rival
        for side in range(2 if border < 1 - 2 * INSET else 1):
            share = max(border + (2 * side - 1) * INSET, 0.0)  # Short of the target too, so no chance is 0.
            for k in range(len(start)):
                values[count, k] = start[k] + share * (target[k] - start[k])
            count += 1
        if border >= 1 - 2 * INSET:
            break
    return count


@lean
def _aim_at_rest(
    state: MulticlassState, row: Floats, start: Floats, risks: Floats, most_open: int, target: Floats
) -> bool:
    """The Brier claims pull like a spring. Write where it balances the start's `risks`, if it pulls at all."""
    pressures = brier_pressure(state, AGAINST_HINT) + brier_pressure(state, AGAINST_SCORE)
    stiffness = 2 * (pressures + STANDING_PRESSURE * most_open)
    if not stiffness:
        return False
    mean = 0.0
    for k in range(len(start)):
        mean += risks[k] / len(start)
    for k in range(len(start)):
        target[k] = max(start[k] + (risks[k] - mean) / stiffness, start[k] / 4)
    return True


@kernel
def _hedge(state: MulticlassState, row: Floats, start: Floats, most_open: int) -> tuple[Floats, Floats, float, float]:
    """Forecasts near the start and their chances, under which no outcome adds more than GROWTH.

    Any overshoot of that comes next, and then the mean distance from the start. It generates columns: while the game on
    those so far is lost, the adversary's own mix is a forecast that beats that mix, so the way towards it joins them.
    """
    # Each row of `values` is a candidate forecast, and the first is the start.
    n_classes = len(start)
    has_own_borders = len(state.varying) > 0 and row[_ticket_start(state) + ACTION] != UNPRICED
    values = np.empty((2 * NEW_COLUMNS, n_classes))
    risks = np.empty((2 * NEW_COLUMNS, n_classes + 1))
    target = np.empty(n_classes)
    for k in range(n_classes):
        values[0, k] = start[k]
    _write_risks(state, row, start, most_open, STANDING_PRESSURE * most_open, risks[0])
    has_target = _aim_at_rest(state, row, start, risks[0], most_open, target)
    scored = 0
    count = 1
    tries = 0
    while True:
        if has_target:
            if count + NEW_COLUMNS > len(values):
                values = np.concatenate((values, values))
                risks = np.concatenate((risks, risks))
            target /= target.sum()
            count = _walk(state.utility, TIE, start, target, values, count)
            if has_own_borders:
                count = _walk(state.stakes, 0.0, start, target, values, count)
        for j in range(scored, count):
            _score_column(state, row, start, values[j], most_open, risks[j])
        loss = np.empty((2 * n_classes, count))
        scored = count
        for j in range(count):
            for k in range(n_classes):  # Aiming a little low leaves room for rounding.
                loss[k, j] = risks[j, n_classes] + THRIFT * risks[j, k]
                loss[n_classes + k, j] = risks[j, n_classes] + PENALTY * (risks[j, k] + 0.1)
        chances, adversary = solve(loss)
        # The solver is not trusted: what it found is checked against every outcome.
        overshoot = worst_row(risks[:count, :n_classes].T, chances)
        enough = overshoot <= (1 - GROWTH if tries < POLISHES else 0)
        if enough or tries >= state.scalars[MOST_TRIES]:
            return values[:count], chances, max(overshoot, 0.0), worst_row(risks[:count, n_classes:].T, chances)
        for k in range(n_classes):
            target[k] = THRIFT * adversary[k] + PENALTY * adversary[n_classes + k]
        has_target = True
        tries = tries + 1


@lean
def _starts_calm(state: MulticlassState, row: Floats, forecast: Floats, most_open: int) -> bool:
    """Price the row, write the forecast that the guard would like, and say whether it can be issued as it is."""
    ticket = row[_ticket_start(state) :]
    price(state, ticket)
    hint = row[slot_of(state, HINT)]
    score = row[slot_of(state, PROBABILITIES)]
    has_decision = state.stakes.size > 0
    ticket[RAW_ACTION] = _place(state, ticket, score)[1] if has_decision else UNPRICED
    ticket[PROPOSED_ACTION] = _place(state, ticket, hint)[1] if has_decision else UNPRICED
    for k in range(len(hint) if is_too_dear(state, ticket) else 0):
        hint[k] = score[k] + INSET * (hint[k] - score[k])  # Short of the score, so that no chance is 0.
    _lean(state, ticket, hint, forecast, most_open)
    return _is_calm(state, ticket, forecast, most_open)


@thin
def guarded(state: MulticlassState, row: Floats, forecast: Floats, most_open: int) -> tuple[Floats, Floats]:
    """The values that the forecast may take, and their chances."""
    if _starts_calm(state, row, forecast, most_open) or state.versus[PASSES]:
        return forecast.reshape(1, -1), np.ones(1)
    return _hedge(state, row, forecast, most_open)[:2]


# ---- Keeping the accounts


@kernel
def _worst_risk(state: MulticlassState, row: Floats, values: Floats, shares: Floats, most_open: int) -> float:
    """Over the outcomes, the largest sum of these forecasts' risks, each times its share. It is never below 0."""
    risks = np.zeros(values.shape)
    for j in range(len(values)):
        if shares[j]:
            _write_risks(state, row, values[j], most_open, 0.0, risks[j])
    return max(worst_row(risks.T, shares), 0.0)


@lean
def _suggests_an_adversary(state: MulticlassState, distance: float) -> bool:
    """Whether a hedge of this mean distance from its start is a reason to slow the allowances.

    It is none while the claim against the score is under pressure, since less room would only add to that harm.
    """
    if brier_pressure(state, AGAINST_SCORE):
        return False
    return bool(distance < CHEAP and state.runs[ALL_REGIONS, WIDENING] < INDEPENDENT)


@thin
def draw_forecast(state: MulticlassState, row: Floats, forecast: Floats, draw: float, most_open: int) -> None:
    """Write the forecast, and count it as open."""
    ticket = row[_ticket_start(state) :]
    state.scalars[ALERT] = max(state.scalars[ALERT] - 1, 0)
    is_calm = _starts_calm(state, row, forecast, most_open)
    if not is_calm and state.versus[PASSES]:  # The raw score is the hint, and no claim moves it.
        state.tallies[SHORTFALL] += _worst_risk(state, row, forecast.reshape(1, -1), np.ones(1), most_open)
    elif not is_calm:
        values, chances, overshoot, distance = _hedge(state, row, forecast, most_open)
        state.scalars[OVERSHOOT] += overshoot
        state.scalars[ALERT] = ALERT_ROUNDS if _suggests_an_adversary(state, distance) else 0
        state.tallies[SHORTFALL] += _worst_risk(state, row, values, chances, most_open)
        drawn = pick(chances, draw)
        for k in range(len(forecast)):
            forecast[k] = values[drawn, k]
        _place(state, ticket, forecast)
    state.runs[ALL_REGIONS, ISSUED] += 1
    note_stake(state, ticket)
    note_open(state, row, forecast, 1)


@thin
def overrule_forecast(state: MulticlassState, row: Floats, forecast: Floats, given: Floats, most_open: int) -> None:
    """Count a forecast that was issued elsewhere in place of the one just drawn, with all that it risks beyond that."""
    note_open(state, row, forecast, -1)
    both = np.empty((2, len(given)))
    for k in range(len(given)):
        both[0, k] = forecast[k]
        both[1, k] = given[k]
        forecast[k] = given[k]
    state.tallies[SHORTFALL] += _worst_risk(state, row, both, np.array([-1.0, 1.0]), most_open)
    _place(state, row[_ticket_start(state) :], forecast)
    note_open(state, row, forecast, 1)


@thin
def take_action(state: MulticlassState, row: Floats, forecast: Floats, draw: float, most_open: int) -> bool:
    """As in the binary guard."""
    ticket = row[_ticket_start(state) :]
    note_open(state, row, forecast, -1)
    score = row[slot_of(state, PROBABILITIES)]
    choose(state, ticket, forecast, score, _brier_range(forecast, score), draw)
    choice = ticket[choice_start(state) :]
    if not choice[PROPENSITY]:
        state.tallies[SHORTFALL] += _worst_risk(state, row, forecast.reshape(1, -1), np.array([-1.0]), most_open)
        return True
    note_open(state, row, forecast, 1)
    if choice[SIGHT] == HIDDEN:
        note_outcome(state, row, forecast, 0, 0)
    return bool(choice[SIGHT] == HIDDEN)


@lean
def note_open(state: MulticlassState, row: Floats, forecast: Floats, change: int) -> None:
    """Add a row to those that are open on each of its claims or, with -1, take it off."""
    ticket = row[_ticket_start(state) :]
    if ticket[CELL] != UNGUARDED:
        reach = _region_reach(forecast, weight_of_row(state, ticket))
        for place in range(_count_groups(state, ticket)):
            state.open_cells[_cell_of(state, ticket, place, int(ticket[CELL]))] += change * reach
        hint_reach = _brier_reach(forecast, row[slot_of(state, HINT)])
        count_open(state, ticket, hint_reach, _brier_reach(forecast, row[slot_of(state, PROBABILITIES)]), change)


@lean
def note_dropped(state: MulticlassState, row: Floats, forecast: Floats) -> None:
    """Close a row that is to have no outcome."""
    note_open(state, row, forecast, -1)
    note_no_answer(state, row[_ticket_start(state) :], _brier_reach(forecast, row[slot_of(state, PROBABILITIES)]))


@lean
def note_outcome(state: MulticlassState, row: Floats, forecast: Floats, outcome: int, n_open: int) -> None:
    """Close a row on each of its claims."""
    ticket = row[_ticket_start(state) :]
    is_guarded = ticket[CELL] != UNGUARDED
    region = int(ticket[CELL]) if is_guarded else region_of(state, forecast)
    # The bound counts a variance of 1 per round. A confident forecast has far less, so the classes share the rest.
    square = _square(forecast)
    weight = weight_of_row(state, ticket)
    reach = _region_reach(forecast, weight) if is_guarded else 0.0
    for place in range(_count_groups(state, ticket)):
        cell = _cell_of(state, ticket, place, region)
        share = ALERT_SHARE if state.scalars[ALERT] and not place else 1.0
        for k in range(len(forecast)):
            state.regions[cell, k, BIAS] += weight * ((k == outcome) - forecast[k])
            state.regions[cell, k, NOISE] += (
                weight * weight * share * (forecast[k] * (1 - forecast[k]) + square / len(forecast))
            )
        state.sizes[_group_of(state, ticket, place)] += place > 0
        state.open_cells[cell] -= reach
        state.tallies[OVERLAP] += overlap_of(reach, state.open_cells[cell])
    if is_guarded:
        for claim in (AGAINST_HINT, AGAINST_SCORE):
            rival = row[slot_of(state, claim)]
            step = square - _square(rival) - 2 * (forecast[outcome] - rival[outcome])
            if weight != 1:
                step = weighted_step(step, -_squared_distance(forecast, rival), weight)
            step_brier(state, claim, step, weighted_reach(_brier_reach(forecast, rival), weight))
        step_swaps(state, ticket, forecast, outcome, SWAP_WEIGHT)
        note_answer(state, ticket, forecast, outcome)
        state.tallies[JUDGED] += 1
        score = row[slot_of(state, PROBABILITIES)]
        expected = _squared_distance(forecast, score) + 1 - square if weight != 1 else 0.0
        note_raw_brier(state, 1 - 2 * score[outcome] + _square(score), expected, weight)
    state.runs[ALL_REGIONS, VARIANCE] += max(1 - square, 0.0) if weight else 0.0
    if n_open:
        _note_run(state, region, forecast, outcome, n_open)


@lean
def _note_run(state: MulticlassState, region: int, forecast: Floats, outcome: int, n_open: int) -> None:
    """Measure how far a region's errors move together while they are open, as the binary guard does for a cell's."""
    run = state.runs[region]
    overall = state.runs[ALL_REGIONS]
    kept = max(1 - abs(overall[ISSUED] - run[LAST_UPDATE]) / (n_open + 1), 0.0)
    run[LAST_UPDATE] = overall[ISSUED]
    for k in range(len(forecast)):
        error = (k == outcome) - forecast[k]
        overall[COVARIATION] += 2 * error * kept * run[k]
        run[k] = kept * run[k] + error
    overall[WIDENING] = widened(overall[WIDENING], overall[COVARIATION], overall[VARIANCE], n_open)
