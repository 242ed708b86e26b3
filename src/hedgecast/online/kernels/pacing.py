"""A capacity, one row at a time: a row gets a limited action if fewer better rows are to come than there is room for.

A row's *gain* is what that action is expected to save over the best one that is not limited. The forecasts and the raw
scores are each paced, side by side, so that they can be compared under one limit. The state has these arrays:

    pace     The numbers that are named below, and then those of `pacing_account`
    rations  [limited action, column]. It has no rows unless there is a capacity
    gains    [OWN or RAW, limited action, octave, step]: the recent rows, by the size of their gain
    traffic  [period, bin]: of each recent period, the rows from each part of it on. The last row counts the present one
"""

import math
from typing import Any

from hedgecast.inputs.arrays import Floats
from hedgecast.jit import lean
from hedgecast.online.kernels.claims import IS_PLANNED, PERIOD, PHASE, STAKE, WEEKDAY, choice_start
from hedgecast.online.kernels.exploring import HIDES, SHARE, expected_value, fill_in_choices
from hedgecast.online.kernels.pacing_account import ACCOUNT, FOLLOWS_RAW, note_credit, start_period
from hedgecast.online.kernels.states import GuardedState
from hedgecast.stream.hiding import EXPLORED, PROPENSITY, RAW_TAKEN, SIGHT, TAKEN, UNDECIDED
from hedgecast.stream.layout import HUGE, Layout

OWN, RAW = range(2)

PACE = Layout(ACCOUNT)
PERIODS = PACE.field(0, 2.0**53)  # That have had any rows.
LATEST = PACE.field()  # The start of the latest of those.
FIRST_PHASE = PACE.field(0, 1)  # That of its first row.
ROWS = PACE.field(0, HUGE)  # Its rows so far.
RECENT_ROWS = PACE.field(0, HUGE)  # Those in `gains`, and the ones that had no gain.
COUNTED = PACE.field()  # The start of the period that MOST and USED are about.

LIMITED = Layout()
USUAL = LIMITED.field(0)
MOST = LIMITED.field(0)
USED = LIMITED.field(0, width=2)
EARLIER_MOST = LIMITED.field(0)
EARLIER_USED = LIMITED.field(0)
# In a batch: the most chance of exploring a row that the raw score treats alike, and one that it does not. The batch's
# chances are summed in SWEEP, from a random start.
CHANCES = LIMITED.field(0, 1, 2)
SWEEP = LIMITED.field(-1, 1)
LIMITED_ACTION = LIMITED.field(0, "last_choice")

OCTAVES = 96
LEAST_OCTAVE = -44  # As a power of two of the decision's unit.
STEPS = 32  # In an octave. Gains within one step, of 2%, count as equal. One more place has the octave's sum.
GAINS_KEPT = 0.9  # From one period to the next. More would follow a drift slowly, and less would be noisier.

REMEMBERED = 28  # Periods.
BINS = 48  # Of a period. The next place is always 0, and the one after that has its weekday.
SAME_WEEKDAY = 8.0  # How much more such a period counts.
TRAFFIC_KEPT = 0.95
USUAL_DOUBT = 0.25  # A period's count so far is set beside an earlier one's only as far as it exceeds this share.
BEYOND_ALL = 0.25  # In a bin that has had more rows than ever, this share of those is taken to be still to come.
SHORTEST_SIGHT = 1 / 24  # Of the first period. A pace that is seen for less says little of the rest.

EXPLORING_SHARE = 0.1  # Of what is left, unless `explore` is more.
CONTESTED_CHANCE = 0.1  # Of a row that only the raw score would have shown. Such rows tell which of the two is better.
LEAST_FOR_RESERVE = 10  # From this limit on, its last unit is kept for exploring, so that every row has a chance.


@lean
def best_in_limit(state: GuardedState, ticket: Floats, forecast: Any, score: Any) -> int:
    """Learn from a row, and return its best action within the limit. The raw score's goes on the ticket."""
    choice = ticket[choice_start(state) :]
    fill_in_choices(state, ticket)
    _note_arrival(state, choice)
    to_come = _rows_to_come(state, choice)
    own = _paced(state, OWN, forecast, to_come)
    raw = _paced(state, RAW, score, to_come)
    if choice[IS_PLANNED] or choice[SIGHT] != UNDECIDED:
        return int(choice[TAKEN])
    choice[RAW_TAKEN] = raw
    place = _place_of(state, raw)
    return raw if state.pace[FOLLOWS_RAW] and (place < 0 or _room(state, OWN, place) >= 1) else own


@lean
def chance_in_limit(state: GuardedState, choice: Floats, showing: int, chance: float) -> float:
    """The chance of exploring a row, given its usual one, if that takes a limited action."""
    place = _place_of(state, showing)
    if place < 0 or not chance:
        return chance
    ration = state.rations[place]
    left = ration[MOST] - ration[USED + OWN]
    is_contested = choice[RAW_TAKEN] != choice[TAKEN]
    if choice[IS_PLANNED]:
        return float(ration[CHANCES + 1] if is_contested else min(chance, ration[CHANCES]))
    if left < 1:
        return 0.0
    share = max(EXPLORING_SHARE, state.choices[showing, SHARE])
    if is_contested and left > 1:
        return max(chance, CONTESTED_CHANCE)
    return float(min(chance, share / 2 * left / (_rows_to_come(state, choice) + 1)))


@lean
def is_drawn(state: GuardedState, choice: Floats, showing: int, draw: float) -> bool:
    """Whether a row is explored. A batch is sampled systematically, so that it takes no more than its chances' sum."""
    place = _place_of(state, showing)
    if place < 0 or not choice[IS_PLANNED]:
        return bool(draw < choice[PROPENSITY])
    ration = state.rations[place]
    swept = (draw if ration[SWEEP] < 0 else ration[SWEEP]) + choice[PROPENSITY]
    ration[SWEEP] = swept - (swept >= 1)
    return bool(swept >= 1 and ration[MOST] - ration[USED + OWN] >= 1)


@lean
def note_use(state: GuardedState, ticket: Floats) -> None:
    """Count the row's actions. Those that were planned have been counted already."""
    choice = ticket[choice_start(state) :]
    takes_room = _place_of(state, int(choice[TAKEN])) >= 0 or _place_of(state, int(choice[RAW_TAKEN])) >= 0
    if takes_room or state.pace[ROWS] == 1:
        note_credit(state, ticket[STAKE])
    for place in range(len(state.rations) if choice[PERIOD] == state.pace[COUNTED] else 0):
        ration = state.rations[place]
        ration[USED + OWN] += choice[TAKEN] == ration[LIMITED_ACTION] and (
            not choice[IS_PLANNED] or choice[SIGHT] == EXPLORED
        )
        ration[USED + RAW] += choice[RAW_TAKEN] == ration[LIMITED_ACTION] and not choice[IS_PLANNED]


@lean
def count_from(state: GuardedState, start: float) -> None:
    """If a period that begins at this time is a new one, give it the usual limits."""
    for place in range(len(state.rations) if start > state.pace[COUNTED] else 0):
        ration = state.rations[place]
        ration[EARLIER_MOST] += ration[MOST]
        ration[EARLIER_USED] += ration[USED + OWN]
        ration[MOST] = ration[USUAL]
        ration[USED + OWN] = ration[USED + RAW] = 0
    state.pace[COUNTED] = max(state.pace[COUNTED], start)


@lean
def _place_of(state: GuardedState, action: int) -> int:
    """An action's row of `rations`, or -1."""
    for place in range(len(state.rations)):
        if state.rations[place, LIMITED_ACTION] == action:
            return place
    return -1


@lean
def _room(state: GuardedState, policy: int, place: int) -> float:
    ration = state.rations[place]
    action = int(ration[LIMITED_ACTION])
    is_for_exploring = state.choices[action, SHARE] > 0 and not state.choices[action, HIDES]
    keeps_one = policy == OWN and is_for_exploring and ration[MOST] >= LEAST_FOR_RESERVE
    return float(ration[MOST] - ration[USED + policy] - keeps_one)


@lean
def _paced(state: GuardedState, policy: int, forecast: Any, to_come: float) -> int:
    """The action with the most gain, among those that the row is good enough for."""
    chosen = 0
    fallback = -math.inf
    for action in range(len(state.choices)):
        value = expected_value(state.choices, action, forecast)
        if value > fallback and _place_of(state, action) < 0:
            chosen = action
            fallback = value
    most = 0.0
    for place in range(len(state.rations)):
        action = int(state.rations[place, LIMITED_ACTION])
        gain = expected_value(state.choices, action, forecast) - fallback
        room = _room(state, policy, place)
        if gain > most and room >= 1:
            better = to_come * _count_above(state.gains[policy, place], gain) / state.pace[RECENT_ROWS]
            chosen = action if better < room else chosen
            most = gain if better < room else most
    for place in range(len(state.rations)):
        gain = expected_value(state.choices, int(state.rations[place, LIMITED_ACTION]), forecast) - fallback
        if gain > 0 and gain >= most:  # A row that another action serves better is no rival for this one.
            octave, step = _size_of(gain)
            state.gains[policy, place, octave, step] += 1
            state.gains[policy, place, octave, STEPS] += 1
    return chosen


@lean
def _size_of(gain: float) -> tuple[int, int]:
    steps = int(min(max((math.log2(gain) - LEAST_OCTAVE) * STEPS, 0.0), OCTAVES * STEPS - 1.0))
    return steps // STEPS, steps % STEPS


@lean
def _count_above(gains: Floats, gain: float) -> float:
    octave, step = _size_of(gain)
    total = 0.0
    for higher in range(octave + 1, OCTAVES):
        total += gains[higher, STEPS]
    for higher in range(step + 1, STEPS):
        total += gains[octave, higher]
    return total


# ---- The traffic


@lean
def _bin_of(choice: Floats) -> int:
    return min(int(choice[PHASE] * BINS), BINS - 1)


@lean
def _note_arrival(state: GuardedState, choice: Floats) -> None:
    pace = state.pace
    count_from(state, choice[PERIOD])
    if choice[PERIOD] > pace[LATEST]:
        _close_period(state)
        pace[PERIODS] += 1
        pace[LATEST] = choice[PERIOD]
        pace[FIRST_PHASE] = choice[PHASE]
        state.traffic[-1, BINS + 1] = choice[WEEKDAY]
        start_period(state)
    pace[RECENT_ROWS] += 1
    if choice[PERIOD] == pace[LATEST]:
        pace[ROWS] += 1
        state.traffic[-1, _bin_of(choice)] += 1


@lean
def _close_period(state: GuardedState) -> None:
    present = state.traffic[-1]
    kept = state.traffic[int(state.pace[PERIODS] - 1) % REMEMBERED]
    for place in range(BINS - 1, -1, -1):
        kept[place] = kept[place + 1] + present[place]
        present[place] = 0
    kept[BINS + 1] = present[BINS + 1]
    state.pace[ROWS] = 0
    state.pace[RECENT_ROWS] *= GAINS_KEPT
    for policy in (OWN, RAW):
        for place in range(len(state.rations)):
            for octave in range(OCTAVES):
                counts = state.gains[policy, place, octave]
                for step in range(STEPS + 1 if counts[STEPS] else 0):
                    counts[step] *= GAINS_KEPT


@lean
def _rows_to_come(state: GuardedState, choice: Floats) -> float:
    """In the rest of the row's period: the mean of what came in recent ones, each scaled to this one's count so far.

    Within the present bin it goes by the count alone, so that it also serves rows that have a date and no hour.
    """
    pace = state.pace
    earlier = int(pace[PERIODS]) - 1
    if not earlier:
        passed = choice[PHASE] - pace[FIRST_PHASE]
        return float((pace[ROWS] - 1) * ((1 - choice[PHASE]) / max(passed, SHORTEST_SIGHT) if passed > 0 else 1.0))
    place = _bin_of(choice)
    in_bin = state.traffic[-1, place]
    later = weights = within = squares = weights_within = 0.0
    recency = 1.0
    for age in range(min(earlier, REMEMBERED)):
        then = state.traffic[(earlier - 1 - age) % REMEMBERED]
        doubt = USUAL_DOUBT * then[0] + 1
        scale = (pace[ROWS] - in_bin + doubt) / (then[0] - then[place] + doubt)
        weight = recency * (SAME_WEEKDAY if then[BINS + 1] == choice[WEEKDAY] else 1.0)
        recency *= TRAFFIC_KEPT
        weights += weight
        later += weight * scale * then[place + 1]
        more = scale * (then[place] - then[place + 1]) - in_bin
        if more >= 0:
            weights_within += weight
            within += weight * more
            squares += weight * more * more
    if not squares:
        return later / weights + (0.0 if weights_within else BEYOND_ALL * in_bin)
    # Room that is left over is lost, so the less sure the count is, the lower it is taken: its mean over 1 + cv².
    mean = within / weights_within
    return later / weights + mean * (mean * within / squares)
