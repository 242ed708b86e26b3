"""The guard of a `Recalibrator`: it passes a hint on, and hedges only where a cell shows evidence of bias.

`groups` are the numbers of the row's groups. docs/guarantees.md proves the bound.
"""

import math
from typing import Any

from hedgecast.inputs.arrays import Floats
from hedgecast.jit import lean
from hedgecast.online.kernels.gates import ISSUED

# BIAS is Σ(y − f) and NOISE is Σ f(1 − f), over a cell's resolved forecasts f.
BIAS, NOISE, COUNT = range(3)
RECENT_BIAS, LAST_UPDATE = range(2)
ALL_CELLS = -1
COVARIATION, WIDENING = range(2)
RUN_SHARE = 0.75  # Of the measured inflation of the variance, how much the allowance grants.
RUN_DOUBT = 10.0  # The measure counts for half after about four times this many delays.

SIGMAS = 3.0  # A bias within this many standard deviations is put down to noise.
INSET = 1e-6  # How far a hedged forecast stays from an edge, and from 0 and 1.


@lean
def cell_of(edges: Floats, p: float) -> int:
    """The cell that a probability falls in."""
    cell = 0
    for edge in range(1, len(edges) - 1):  # Counting vectorises, and beats a search that mispredicts.
        cell += edges[edge] <= p
    return cell


@lean
def _pressure(state: Any, groups: Floats, cell: int, widening: float) -> float:
    """The bias that noise cannot explain, summed over the whole stream and the row's groups."""
    total = 0.0
    for place in range(-1, len(groups)):
        group = 0 if place < 0 else int(groups[place])
        bias = state.cells[group, cell, BIAS]
        # Without a share of the spare variance, one burst of yeses would bar a cell near 0 for good.
        variance = state.cells[group, cell, NOISE] + state.spare[group] / state.cells.shape[1]
        squared_allowance = SIGMAS**2 * (variance + 1) * widening
        if bias * bias > squared_allowance:
            total += math.copysign(abs(bias) - math.sqrt(squared_allowance), bias)
    return total


@lean
def note_outcome(state: Any, groups: Floats, forecast: float, outcome: int, n_open: int) -> None:
    """Add an outcome to the sums of the whole stream, and of each of the row's groups."""
    cell = cell_of(state.edges, forecast)
    for place in range(-1, len(groups)):
        group = 0 if place < 0 else int(groups[place])
        state.cells[group, cell, BIAS] += outcome - forecast
        state.cells[group, cell, NOISE] += forecast * (1 - forecast)
        state.cells[group, cell, COUNT] += 1
        state.spare[group] += 0.25 - forecast * (1 - forecast)
    if n_open:
        _note_run(state, cell, outcome - forecast, n_open)


@lean
def _note_run(state: Any, cell: int, error: float, n_open: int) -> None:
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
    variance = now / 4 - state.spare[0] + RUN_DOUBT * (n_open + 1)
    # The proof needs a widening that never shrinks, and it is never more than the delay can explain.
    inflation = min(1 + RUN_SHARE * overall[COVARIATION] / max(variance, 1.0), 1 + n_open)
    overall[WIDENING] = max(overall[WIDENING], inflation)


@lean
def _just_inside(edges: Floats, cell: int, side: int) -> float:
    """A forecast just inside a cell's upper (+1) or lower (−1) edge."""
    inset = min(INSET, (edges[cell + 1] - edges[cell]) / 4)
    return float(edges[cell + 1] - inset if side > 0 else edges[cell] + inset)


@lean
def guarded(state: Any, groups: Floats, hint: float, most_open: int) -> tuple[float, float, float]:
    """Two forecasts, and the chance of the first, under which the expected pressure is zero."""
    edges = state.edges
    n_cells = len(edges) - 1
    widening = max(1 + most_open / n_cells, state.runs[ALL_CELLS, WIDENING])
    cell = cell_of(edges, hint)
    here = _pressure(state, groups, cell, widening)
    if here == 0:
        return hint, hint, 1.0

    # Walk the way that the pressure pushes, and hedge across the first edge at which it stops doing so.
    step = 1 if here > 0 else -1
    while 0 <= cell + step < n_cells:
        there = _pressure(state, groups, cell + step, widening)
        if there * step <= 0:
            return _just_inside(edges, cell, step), _just_inside(edges, cell + step, -step), there / (there - here)
        cell += step
        here = there
    # At 0 or 1, no outcome can add to the pressure.
    return _just_inside(edges, cell, step), hint, 1.0
