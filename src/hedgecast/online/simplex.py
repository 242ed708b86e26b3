"""Full calibration for a few classes, on a grid."""

import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.options import whole
from hedgecast.inputs.times import Age
from hedgecast.online.forecaster import OnExpiry, Unscored
from hedgecast.online.kernels import simplex
from hedgecast.online.results import Status
from hedgecast.saving import require


def squared_radius(n_classes: int, grid: int) -> float:
    """δ²: no probability vector is further than δ from the grid."""
    return (n_classes // 2) * ((n_classes + 1) // 2) / (n_classes * grid**2)


def log_grid_size(n_classes: int, grid: int) -> float:
    return math.lgamma(grid + n_classes) - math.lgamma(grid + 1) - math.lgamma(n_classes)


class SimplexHedger(Unscored):
    """Calibrated in full, on any sequence of K outcomes, and blind to any model.

    It forecasts vectors whose entries are multiples of `1/grid`, drawn from the minimax solution of each round's
    game. With G such vectors and no delay, the expected ℓ1 error after T rounds is at most
    `sqrt(K·(δ² + 2G(ln T + 1)/T))`, where `δ² = ⌊K/2⌋⌈K/2⌉/(K·grid²)`. G grows exponentially with K.
    See `Forecaster` for the methods and the other options.

    >>> SimplexHedger(n_classes=3, grid=2, seed=0).replay(y=[2] * 20)[-1]
    array([0., 0., 1.])
    """

    _kernel = simplex

    def __init__(
        self,
        *,
        n_classes: int,
        grid: int = 5,
        seed: int | None = None,
        settle_after: Age | None = None,
        expire_after: Age | None = None,
        on_expiry: OnExpiry = "drop",
    ) -> None:
        self.n_classes = self._n_classes = n_classes = whole(n_classes, "n_classes", 2, limits.CLASSES)
        self.grid = grid = whole(grid, "grid", 1, limits.GRID)
        super().__init__(seed, settle_after, expire_after, on_expiry)
        size, most = math.comb(grid + n_classes - 1, grid), limits.SIMPLEX_NUMBERS // n_classes
        if size > most:
            shown = f"{size:,}" if size < 10**18 else f"about 1e{math.log10(size):.0f}"
            raise InputError(
                f"a grid of {grid} for {n_classes} classes has {shown} points, and the limit is {most:,}: "
                "use a coarser grid, MulticlassRecalibrator for a model's scores, or TreeCal"
            )
        bars = np.array(list(itertools.combinations(range(grid + n_classes - 1), n_classes - 1)))
        points = (np.diff(bars, prepend=-1, append=grid + n_classes - 1) - 1) / grid
        # Ties between solutions go to the first point, so the least committal come first.
        points = points[np.argsort((points**2).sum(axis=1).round(12), kind="stable")]
        self._width = n_classes + 1
        self._state = (np.zeros_like(points), points, np.array([squared_radius(n_classes, grid), 0.0]))

    def _measure(self, counts: Status) -> Status:
        (happened, points, dials), rounds = self._state, max(counts.resolved, 1)
        error = np.abs(happened - happened.sum(axis=1, keepdims=True) * points).sum() / rounds
        learning = (2 * len(points) * (math.log(rounds) + 1) + self._overshoot()) / rounds
        bound = math.sqrt(self._n_classes * (dials[simplex.RADIUS] + learning))
        return self._without_delay(replace(counts, error=float(error)), bound)

    def _overshoot(self) -> float:
        return float(self._state[2][simplex.OVERSHOOT])

    def _ranges(self) -> dict[str, tuple[int, Any, Any]]:
        radius = squared_radius(self.n_classes, self.grid)
        return {"counts": (0, 0, self._book.issued), "dials": (2, [radius, 0], [radius, 1e100])}

    def _memo_range(self) -> tuple[Floats, Floats]:
        return np.zeros(self._width), np.append(np.ones(self._n_classes), len(self._state[1]) - 1)

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        require(self._state[0].sum() == self._book.resolved, "its counts do not add up")
