"""How long each forecaster must run before its proof promises a given error."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from hedgecast.inputs import limits
from hedgecast.inputs.options import real, whole
from hedgecast.online.claims import Growth
from hedgecast.online.kernels.claims import BRIER_WEIGHT
from hedgecast.online.kernels.multiclass_guard import GROWTH, SWAP_WEIGHT
from hedgecast.online.multiclass_recalibration import region_bound
from hedgecast.online.recalibration import guard_bound
from hedgecast.online.recalibrator import Recalibrator
from hedgecast.results import Shown
from hedgecast.theory.simplex import log_grid_size, squared_radius
from hedgecast.theory.tree import tree_bound

# The most that a round adds to the squared pressures, with no delay. A Brier step is at most 1, or 2 for vectors.
BINARY_GROWTH = 1 + 2 * BRIER_WEIGHT
MULTICLASS_GROWTH = 2 + GROWTH + 2 * BRIER_WEIGHT * 2**2 + SWAP_WEIGHT


@dataclass(frozen=True)
class Need:
    """With these `settings`, the bound on the error that it `covers` is met after `10 ** log10_rounds` rounds."""

    forecaster: str
    covers: str
    settings: dict[str, int]
    log10_rounds: float

    @property
    def rounds(self) -> float:
        """Infinity where the number is too large for a float."""
        return math.ceil(10**self.log10_rounds) if self.log10_rounds < 308 else math.inf


@dataclass(frozen=True, repr=False)
class Needs(Shown):
    """What each forecaster `needs` before its bound is `error`."""

    error: float
    n_classes: int
    needs: tuple[Need, ...]


def rounds_needed(error: float, *, n_classes: int = 2, actions: int | None = None) -> Needs:
    """For each forecaster, the settings that reach a bound of `error` soonest, and the rounds that takes.

    These are worst-case proofs, and real streams get there far sooner. The two binary forecasters are listed for
    comparison at any `n_classes`. `actions` is the size of the decision, by default one for each class.

    Parameters
    ----------
    error : float
        The calibration error to reach.
    n_classes : int, default 2
        The number of outcomes.
    actions : int, optional
        The number of actions in the decision.

    Examples
    --------
    >>> [f"{need.log10_rounds:.0f}" for need in rounds_needed(0.1, n_classes=10).needs]
    ['4', '4', '6', '16', '1820']
    """
    error = real(error, "error", 1e-6, 1)
    n_classes = whole(n_classes, "n_classes", 2, limits.CLASSES)
    actions = n_classes if actions is None else whole(actions, "actions", 1, limits.CLASSES)
    cells = len(Recalibrator().edges) - 1
    full = error * (2 if n_classes == 2 else 1)  # For two classes the library reports half the ℓ1 error.
    binary = _on_a_grid(lambda n: 1 / (4 * n**2), lambda n: math.log(n + 1), error**2)
    simplex = _on_a_grid(
        lambda n: squared_radius(n_classes, n), lambda n: math.log(2) + log_grid_size(n_classes, n), full**2 / n_classes
    )
    on_cells = _until(lambda rounds: guard_bound(cells, rounds, Growth(BINARY_GROWTH * rounds, 0)), error)
    on_regions = _until(
        lambda rounds: region_bound(actions, n_classes, rounds, Growth(MULTICLASS_GROWTH * rounds, 0)), full
    )
    needs = (
        Need("FosterHart", "2 classes, in full", *binary),
        Need("Recalibrator", f"2 classes, on {cells} cells", {}, on_cells),
        Need("MulticlassRecalibrator", f"{n_classes} classes, on {actions} regions", {}, on_regions),
        Need("SimplexHedger", f"{n_classes} classes, in full", *simplex),
        Need("TreeCal", f"{n_classes} classes, in full", *_in_a_tree(n_classes, full)),
    )
    return Needs(error, n_classes, needs)


def _until(bound: Callable[[float], float], error: float) -> float:
    def excess(power: float) -> float:
        return bound(10.0**power // 1) - error

    return float(scipy.optimize.brentq(excess, 0, 40)) + 1e-9 if excess(40) < 0 else math.inf


def _on_a_grid(
    rounding: Callable[[int], float], log_weight: Callable[[int], float], allowed: float
) -> tuple[dict[str, int], float]:
    """The least T, over grids N, with `rounding(N) + weight(N)·(ln T + 1)/T ≤ allowed`. In logs, since T is vast."""

    def log_rounds(grid: int) -> float:
        target = log = log_weight(grid) - math.log(allowed - rounding(grid))
        for _ in range(50):
            log = target + math.log(log + 1)
        return log / math.log(10)

    coarsest = int(math.sqrt(rounding(1) / allowed) * (1 + 1e-9)) + 1
    grid = min(np.unique(np.round(coarsest * np.linspace(1, 3, 400))).astype(int).tolist(), key=log_rounds)
    return {"grid": grid}, log_rounds(grid)


def _in_a_tree(n_classes: int, error: float) -> tuple[dict[str, int], float]:
    options = []
    for branching in np.geomspace(2, 1e12, 500).astype(int).tolist():
        spare = error - tree_bound(n_classes, branching, math.inf, 1)
        for hold in (10**power for power in range(16) if spare > 0):
            # Depth enters both remaining terms as its inverse square root.
            depth = math.ceil(((tree_bound(n_classes, branching, 1, hold) - error + spare) / spare) ** 2)
            options.append((math.log10(hold) + depth * math.log10(branching), branching, depth, hold))
    log10_rounds, branching, depth, hold = min(options)
    return {"branching": branching, "depth": depth, "hold": hold}, log10_rounds
