"""Full calibration for a few classes, on a grid."""

import itertools
import math
from typing import Any, ClassVar

import numpy as np

from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.options import whole
from hedgecast.inputs.times import Age
from hedgecast.online.forecaster import Forecaster
from hedgecast.saving import require
from hedgecast.stream.algorithm import Algorithm, Assessment, Kernels, promise_without_delay
from hedgecast.stream.counts import Counts
from hedgecast.stream.settling import OnExpiry
from hedgecast.stream.storing import Ranges
from hedgecast.theory.kernels import simplex


def squared_radius(n_classes: int, grid: int) -> float:
    """δ²: no probability vector is further than δ from the grid."""
    return (n_classes // 2) * ((n_classes + 1) // 2) / (n_classes * grid**2)


def log_grid_size(n_classes: int, grid: int) -> float:
    """The logarithm of the number of points on the grid."""
    return math.lgamma(grid + n_classes) - math.lgamma(grid + 1) - math.lgamma(n_classes)


class SimplexHedging(Algorithm):
    """Minimax hedging among the vectors whose entries are multiples of `1/grid`."""

    kernels = Kernels(simplex.distribution, simplex.issue, simplex.update)
    saved_as: ClassVar = {"scalars": "dials"}
    takes_score = False
    gives_vector = True

    def __init__(self, n_classes: int, grid: int) -> None:
        size = math.comb(grid + n_classes - 1, grid)
        most = limits.SIMPLEX_NUMBERS // n_classes
        if size > most:
            shown = f"{size:,}" if size < 10**18 else f"about 1e{math.log10(size):.0f}"
            raise InputError(
                f"a grid of {grid} for {n_classes} classes has {shown} points, and the limit is {most:,}: "
                "use a coarser grid, MulticlassRecalibrator for a model's scores, or TreeCal"
            )
        # Stars and bars: each way to place the bars cuts `grid` stars into one share per class.
        bars = np.array(list(itertools.combinations(range(grid + n_classes - 1), n_classes - 1)))
        points = (np.diff(bars, prepend=-1, append=grid + n_classes - 1) - 1) / grid
        # Ties between solutions go to the first point, so the least committal come first.
        points = points[np.argsort((points**2).sum(axis=1).round(12), kind="stable")]
        self.n_classes = n_classes
        self.record_width = n_classes + 1
        self.radius = squared_radius(n_classes, grid)
        self.state = simplex.State(np.zeros_like(points), points, np.array([self.radius, 0.0]))

    def assess(self, counts: Counts) -> Assessment:
        rounds = max(counts.resolved, 1)
        happened = self.state.counts
        error = np.abs(happened - happened.sum(axis=1, keepdims=True) * self.state.points).sum() / rounds
        learning = (2 * len(happened) * (math.log(rounds) + 1) + self.overshoot()) / rounds
        return promise_without_delay(float(error), math.sqrt(self.n_classes * (self.radius + learning)), counts)

    def overshoot(self) -> float:
        return float(self.state.scalars[simplex.OVERSHOOT])

    def ranges(self, counts: Counts) -> Ranges:
        return {"counts": (0, counts.issued), "scalars": ([self.radius, 0], [self.radius, 1e100])}

    def record_range(self) -> tuple[Floats, Floats]:
        return np.zeros(self.record_width), np.append(np.ones(self.n_classes), len(self.state.points) - 1)

    def restore(self, saved: dict[str, Any], counts: Counts) -> None:
        super().restore(saved, counts)
        require(self.state.counts.sum() == counts.resolved, "its counts do not add up")


class SimplexHedger(Forecaster):
    """Calibrated in full, on any sequence of K outcomes, and blind to any model.

    It forecasts vectors whose entries are multiples of `1/grid`, drawn from the minimax solution of each round's
    game. With G such vectors and no delay, the expected ℓ1 error after T rounds is at most
    `sqrt(K·(δ² + 2G(ln T + 1)/T))`, where `δ² = ⌊K/2⌋⌈K/2⌉/(K·grid²)`. G grows exponentially with K.

    Parameters
    ----------
    n_classes : int
        The number of outcomes.
    grid : int, default 5
        The forecasts are multiples of `1/grid`.
    seed, settle_after, expire_after, on_expiry
        As in `Forecaster`.

    References
    ----------
    Foster and Hart 2021, "Forecast hedging and calibration". The bound above is derived from its minimax argument.

    Examples
    --------
    >>> SimplexHedger(n_classes=3, grid=2, seed=0).replay(y=[2] * 20)[-1]
    array([0., 0., 1.])
    """

    takes_score = False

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
        self.n_classes = whole(n_classes, "n_classes", 2, limits.CLASSES)
        self.grid = whole(grid, "grid", 1, limits.GRID)
        super().__init__(
            SimplexHedging(self.n_classes, self.grid),
            seed=seed,
            settle_after=settle_after,
            expire_after=expire_after,
            on_expiry=on_expiry,
        )
