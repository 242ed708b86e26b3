"""A time-out that learns in service: Kaplan–Meier hazards on a logarithmic grid, for each bin of a score.

Time is in units of the usual break-even time. Cell c of the grid holds the durations up to EDGES[c], and above the
edge before it.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.jit import heavy, kernel, lean, thin


class State(NamedTuple):
    """All that a `LiveRentOrBuy` has learned. The last of the bins pools all the others."""

    counts: Floats  # [bin, cell, ENDED or LEFT]: a row weighs more the later it came.
    sums: Floats  # [bin, cell, column]: of the estimated distribution, as of the last refresh.
    bins: Floats  # [bin, column]
    edges: Floats  # Between the bins of the score.
    recent: Floats  # The latest scores, in a ring.
    scalars: Floats
    terms: Floats  # The settings.


STEPS_PER_DOUBLING = 6
MIDDLE = 12 * STEPS_PER_DOUBLING
EDGES = 2.0 ** ((np.arange(2 * MIDDLE + 1) - MIDDLE) / STEPS_PER_DOUBLING)
CELLS = len(EDGES)
CENTRES = EDGES * 2.0 ** (-0.5 / STEPS_PER_DOUBLING)
# Where nothing has been seen, the chance of outlasting z is taken to be 1/(1 + z).
PRIOR_HAZARDS = 1 - (1 + np.append(0, EDGES[:-1])) / (1 + EDGES)
PRIOR_ROWS = 1.0
POOLED_ROWS = 10.0  # Each bin's hazard is pulled towards that of all the bins, as by this many rows.
FEWEST_RESULTS = 20  # Before it leaves the break-even time.
RECENT_SCORES = 2048
REFRESH_EVERY = 32
REACH = 100.0  # Without a cap, it still looks no further than this from break-even.

ENDED, LEFT = range(2)
# Up to each edge: the chance of having ended, and the same weighted by the duration and by its inverse.
CHANCE, BY_TIME, BY_INVERSE = range(3)
AGE, PRICE, TIME = range(3)  # A bin's choices since its refresh, and its last break-even time and best buy time.
ISSUED, RESULTS, WEIGHT = range(3)
# No buy time is more than STRETCH times sooner or later than break-even. GROWTH is that of a row's weight.
USUAL_BREAK_EVEN, STRETCH, BY_RATIO, GROWTH, EXPLORE = range(5)
# The places in a record. Its times are in the user's unit.
BUY_TIME, SCORE, BREAK_EVEN, BIN = range(4)


@lean
def cell_of(time: float) -> int:
    """The cell that a duration falls in. An edge that rounding has moved a little still counts as that edge."""
    if time <= EDGES[0]:
        return 0
    return min(math.ceil(math.log2(min(time, 1e9)) * STEPS_PER_DOUBLING - 1e-9) + MIDDLE, CELLS - 1)


@lean
def _time_taken(state: State, record: Floats, duration: float) -> float:
    """Until a need ended or was bought for."""
    return float(min(duration, record[BUY_TIME]) / state.terms[USUAL_BREAK_EVEN])


@lean
def update(state: State, record: Floats, duration: float, n_open: int) -> None:
    """Note that a need ended after its duration, or was still going at its buy time."""
    place = int(record[BIN])
    has_ended = duration <= record[BUY_TIME]
    time = _time_taken(state, record, duration)
    scalars = state.scalars
    scalars[RESULTS] += 1
    scalars[WEIGHT] *= state.terms[GROWTH]
    if scalars[WEIGHT] > 1e50:
        for each in range(len(state.counts)):
            for cell in range(CELLS):
                state.counts[each, cell, ENDED] /= scalars[WEIGHT]
                state.counts[each, cell, LEFT] /= scalars[WEIGHT]
        scalars[WEIGHT] = 1.0
    # One that was cut short is known to have outlasted only the cells that lie wholly before the cut.
    cell = cell_of(time) if has_ended else cell_of(time * (1 + 1e-6)) - 1
    if cell >= 0 and time > 0:
        state.counts[place, cell, ENDED if has_ended else LEFT] += scalars[WEIGHT]
        state.counts[-1, cell, ENDED if has_ended else LEFT] += scalars[WEIGHT]


@lean
def _refresh(state: State, place: int) -> None:
    own = state.counts[place]
    pooled = state.counts[-1]
    sums = state.sums[place]
    unit = state.scalars[WEIGHT]
    own_at_risk = POOLED_ROWS * unit
    all_at_risk = PRIOR_ROWS * unit
    for cell in range(CELLS - 1, -1, -1):
        own_at_risk += own[cell, ENDED] + own[cell, LEFT]
        all_at_risk += pooled[cell, ENDED] + pooled[cell, LEFT]
        overall = (pooled[cell, ENDED] + PRIOR_ROWS * unit * PRIOR_HAZARDS[cell]) / all_at_risk
        sums[cell, CHANCE] = (own[cell, ENDED] + POOLED_ROWS * unit * overall) / own_at_risk
    going = 1.0
    by_time = 0.0
    by_inverse = 0.0
    for cell in range(CELLS):
        ending = going * sums[cell, CHANCE]
        going -= ending
        by_time += ending * CENTRES[cell]
        by_inverse += ending / CENTRES[cell]
        sums[cell, CHANCE] = 1 - going
        sums[cell, BY_TIME] = by_time
        sums[cell, BY_INVERSE] = by_inverse
    state.bins[place, AGE] = 0
    state.bins[place, PRICE] = 0


@lean
def _best_time(sums: Floats, terms: Floats, b: float) -> float:
    """The edge of the least expected loss, within the cap."""
    reach = min(terms[STRETCH], REACH)
    even = cell_of(b)
    best = b
    least = math.inf
    for cell in range(cell_of(b / reach), cell_of(b * reach) + 1):
        k = EDGES[cell]
        going = 1 - sums[cell, CHANCE]
        if not terms[BY_RATIO]:
            loss = sums[cell, BY_TIME] + going * (k + b)
        elif cell <= even:
            short = sums[even, BY_INVERSE] - sums[cell, BY_INVERSE]
            loss = sums[cell, CHANCE] + (k + b) * (short + (1 - sums[even, CHANCE]) / b)
        else:
            loss = sums[even, CHANCE] + (sums[cell, BY_TIME] - sums[even, BY_TIME] + going * (k + b)) / b
        if loss < least and b / reach <= k <= b * reach:
            best = k
            least = loss
    return best


@kernel
def _cut_bins(state: State, count: int) -> None:
    ordered = np.sort(state.recent[:count])
    for edge in range(len(state.edges)):
        # A score on an edge goes to the bin below. Equal scores stay together, so cut at the nearer end of their run.
        place = (edge + 1) * count // (len(state.edges) + 1)
        score = ordered[place]
        first = np.searchsorted(ordered, score)
        last = np.searchsorted(ordered, score, side="right") - 1
        cuts_below = first > 0 and first < last and (last == count - 1 or place - first < last - place)
        state.edges[edge] = np.nextafter(score, -np.inf) if cuts_below else score


@thin
def _choose(state: State, score: float, b: float, draw: float) -> tuple[int, float]:
    """A row's bin and its buy time, given its own break-even time."""
    number = int(state.scalars[ISSUED])
    state.scalars[ISSUED] += 1
    state.recent[number % RECENT_SCORES] = score
    # The bins follow the scores, each time that their number doubles and later less often.
    if (number + 1) & number == 0 or (number + 1) % (4 * RECENT_SCORES) == 0:
        _cut_bins(state, min(number + 1, RECENT_SCORES))
    place = 0
    for edge in state.edges:
        place += edge < score
    if state.scalars[RESULTS] < FEWEST_RESULTS:
        return place, b

    own = state.bins[place]
    own[AGE] += 1
    if own[AGE] >= min(REFRESH_EVERY, state.scalars[RESULTS] / 100):
        _refresh(state, place)
    if own[PRICE] != b:
        own[PRICE] = b
        own[TIME] = _best_time(state.sums[place], state.terms, b)
    # A rule that never waits longer cannot see that waiting has come to pay.
    explores = draw < state.terms[EXPLORE]
    return place, max(2 * own[TIME], b) if explores else own[TIME]


@kernel
def issue(state: State, record: Floats, draw: float, most_open: int) -> float:
    """Write a need's buy time and its bin into its record."""
    usual = state.terms[USUAL_BREAK_EVEN]
    stretch = state.terms[STRETCH]
    own = record[BREAK_EVEN]
    record[BIN], time = _choose(state, record[SCORE], own / usual, draw)
    time = min(time, own / usual * stretch)
    # The cap must hold in the user's unit too, whatever the rounding.
    record[BUY_TIME] = min(max(time * usual, own / stretch), own * stretch)
    return float(record[BUY_TIME])


@heavy
def replay(
    state: State, records: Floats, began: Floats, known: Floats, durations: Floats, draws: Floats, pace: float
) -> None:
    """Issue the last rows, which have `draws`, and learn each result as it comes.

    A new row's time in `known` is moved on by the time that its need takes, of which a unit lasts for `pace`.
    """
    first_new = len(records) - len(draws)
    coming = [(known[row], row) for row in range(first_new)]
    heapq.heapify(coming)
    for row in range(first_new, len(records)):
        while coming and coming[0][0] < began[row]:
            _, ended = heapq.heappop(coming)
            update(state, records[ended], durations[ended], 0)
        issue(state, records[row], draws[row - first_new], 0)
        known[row] += _time_taken(state, records[row], durations[row]) * pace
        heapq.heappush(coming, (known[row], row))


def fresh_state(bins: int, terms: Floats) -> State:
    """The state before anything has happened."""
    return State(
        counts=np.zeros((bins + 1, CELLS, 2)),
        sums=np.zeros((bins, CELLS, 3)),
        bins=np.tile([float(REFRESH_EVERY), 0, 0], (bins, 1)),
        edges=np.zeros(bins - 1),
        recent=np.zeros(RECENT_SCORES),
        scalars=np.array([0.0, 0.0, 1.0]),
        terms=terms,
    )
