"""A time-out that learns in service: Kaplan–Meier hazards on a logarithmic grid, for each bin of a score.

Time is in units of the usual break-even time. Cell c of the grid holds the durations up to EDGES[c], and above the
edge before it.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.jit import kernel, lean


class State(NamedTuple):
    """All that a `LiveRentOrBuy` has learned. The last of the bins pools all the others."""

    counts: Floats  # [bin, cell, ENDED or LEFT]: a row weighs more the later it came.
    sums: Floats  # [bin, cell, column]: of the estimated distribution, as of the last refresh.
    bins: Floats  # [bin, column]
    edges: Floats  # Between the bins of the score.
    recent: Floats  # The latest scores, in a ring.
    scalars: Floats


class Terms(NamedTuple):
    """The settings. No buy time is more than `stretch` times sooner or later than break-even."""

    stretch: float
    by_ratio: bool
    growth: float
    explore: float
    salt: int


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


@lean
def cell_of(time: float) -> int:
    """The cell that a duration falls in. An edge that rounding has moved a little still counts as that edge."""
    if time <= EDGES[0]:
        return 0
    return min(math.ceil(math.log2(min(time, 1e9)) * STEPS_PER_DOUBLING - 1e-9) + MIDDLE, CELLS - 1)


@lean
def learn(state: State, terms: Terms, place: int, time: float, has_ended: bool) -> None:
    """Note that a need in this bin ended after a time, or was still going then."""
    scalars = state.scalars
    scalars[RESULTS] += 1
    scalars[WEIGHT] *= terms.growth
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
def _best_time(sums: Floats, terms: Terms, b: float) -> float:
    """The edge of the least expected loss, within the cap."""
    reach = min(terms.stretch, REACH)
    even = cell_of(b)
    best = b
    least = math.inf
    for cell in range(cell_of(b / reach), cell_of(b * reach) + 1):
        k = EDGES[cell]
        going = 1 - sums[cell, CHANCE]
        if not terms.by_ratio:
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


@lean
def _draw(number: int, salt: int) -> float:
    """A uniform number that is fixed by the row's number and the seed (SplitMix64)."""
    mixed = (np.uint64(number) + np.uint64(salt)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(mixed >> np.uint64(11)) / 2.0**53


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


@kernel
def choose(state: State, terms: Terms, score: float, b: float) -> tuple[int, float]:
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
        own[TIME] = _best_time(state.sums[place], terms, b)
    # A rule that never waits longer cannot see that waiting has come to pay.
    explores = _draw(number, terms.salt) < terms.explore
    return place, max(2 * own[TIME], b) if explores else own[TIME]


@kernel
def replay(
    state: State, terms: Terms, scores: Floats, prices: Floats, durations: Floats, times: Floats, waiting: Floats
) -> tuple[Floats, Floats]:
    """Each row's buy time, and the results that are still to come.

    `times` has each row's start, the earliest that its result can come, and what a unit of its duration adds to that.
    A result is when it comes, its row's number, its bin, its time, and 1 if the need ended.
    """
    buy_times = np.empty(len(scores))
    coming = [(row[0], row[1], row[2], row[3], row[4]) for row in waiting]
    heapq.heapify(coming)
    for row in range(len(scores)):
        while coming and coming[0][0] < times[row, 0]:
            result = heapq.heappop(coming)
            learn(state, terms, int(result[2]), result[3], result[4] > 0)
        b = prices[row]
        number = state.scalars[ISSUED]
        place, k = choose(state, terms, scores[row], b)
        buy_times[row] = k = min(k, b * terms.stretch)
        time = min(durations[row], k)
        due = times[row, 1] + time * times[row, 2]
        heapq.heappush(coming, (due, number, float(place), time, 1.0 if durations[row] <= k else 0.0))
    left = np.empty((len(coming), 5))
    for row in range(len(left)):
        left[row] = heapq.heappop(coming)
    return buy_times, left


@kernel
def learn_all(state: State, terms: Terms, results: Floats) -> None:
    """Learn results that are in the form that `replay` leaves them in."""
    for row in results:
        learn(state, terms, int(row[2]), row[3], row[4] > 0)


def fresh_state(bins: int) -> State:
    """The state before anything has happened."""
    return State(
        counts=np.zeros((bins + 1, CELLS, 2)),
        sums=np.zeros((bins, CELLS, 3)),
        bins=np.tile([float(REFRESH_EVERY), 0, 0], (bins, 1)),
        edges=np.zeros(bins - 1),
        recent=np.zeros(RECENT_SCORES),
        scalars=np.array([0.0, 0.0, 1.0]),
    )
