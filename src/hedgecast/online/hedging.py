"""Forecasters on a fixed grid: Foster and Hart's hedging, its calibeating form, and plain rounding."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import Floats, binary_scores, one_score
from hedgecast.inputs.options import whole
from hedgecast.inputs.times import Age
from hedgecast.online.forecaster import Forecaster, Memos, OnExpiry, refuse_unused
from hedgecast.online.kernels import hedging, rounding
from hedgecast.online.results import Status
from hedgecast.saving import require


def hedging_bound(grid: int, rounds: int, bins: int = 1) -> float:
    """The bound on the expected calibration error of `bins` hedgers after `rounds` rounds."""
    return math.sqrt(1 / (4 * grid**2) + bins * (grid + 1) * (math.log(rounds) + 1) / rounds)


class _OnGrid(Forecaster):
    """Counts of forecasts and positives at each grid point, for each bin of the score."""

    _kernel = hedging
    _width = 2
    grid: int

    def _lay_out(self, points: Floats, bins: int, edges: int) -> None:
        limits.within(bins * len(points), limits.BINS, "grid points over all bins", "use fewer of either")
        self._points = points
        self._state = (np.zeros((bins, len(points), 2)), np.arange(1, edges) / edges)

    def _memo(self, score: Any, groups: Any, issuing: bool) -> Floats:
        refuse_unused(self, score, groups)
        return np.array([0.0, one_score(score, "probability") if self.takes_score else 0.5])

    def _memos(self, p: Any, groups: Any, y: Any) -> Memos:
        refuse_unused(self, p, groups)
        if self.takes_score and p is None:
            raise InputError(f"{type(self).__name__} needs the scores p")
        scores = binary_scores(p) if self.takes_score else np.full(np.size(y), 0.5)
        return lambda rows: np.column_stack((scores[rows], scores[rows]))

    def _measure(self, counts: Status) -> Status:
        rounds, (used, positives) = counts.resolved, self._state[0].sum(axis=0).T
        counts = replace(counts, error=float(np.abs(positives - used * self._points).sum() / max(rounds, 1)))
        return self._without_delay(counts, hedging_bound(self.grid, max(rounds, 1), len(self._state[0])))

    def _ranges(self) -> dict[str, tuple[int, Any, Any]]:
        return {"counts": (0, 0, self._book.issued)}

    def _memo_range(self) -> tuple[Floats, Floats]:
        return np.zeros(2), np.ones(2)

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        used, positives = self._state[0].T
        require((positives <= used).all() and used.sum() == self._book.resolved, "its counts do not add up")


class FosterHart(_OnGrid):
    """Forecast hedging (Foster and Hart 2021): calibrated on any sequence, and blind to any model.

    It forecasts on the grid `0, 1/N, …, 1`, where N is `grid`. Let `e(d)` be the mean outcome at point d minus
    d. If some `e(d)` is 0 it forecasts that point. Otherwise it draws between neighbours whose errors have
    opposite signs, so that the expected error is 0. With no delay, the expected calibration error after T rounds
    is at most `sqrt(1/(4N²) + (N+1)(ln T + 1)/T)`. See `Forecaster` for the methods and the other options.

    >>> FosterHart(grid=4, seed=0).replay(y=[1, 1, 1, 1, 1, 1])
    array([0.5 , 0.25, 0.75, 0.  , 1.  , 1.  ])
    """

    takes_score = False

    def __init__(
        self,
        *,
        grid: int = 20,
        seed: int | None = None,
        settle_after: Age | None = None,
        expire_after: Age | None = None,
        on_expiry: OnExpiry = "drop",
    ) -> None:
        super().__init__(seed, settle_after, expire_after, on_expiry)
        self.grid = whole(grid, "grid", 1, limits.GRID)
        self._lay_out(np.arange(grid + 1) / grid, 1, 1)


class Calibeater(_OnGrid):
    """One `FosterHart` hedger for each of `bins` equal bins of a model's score (Foster and Hart 2023).

    With no delay it is calibrated on any sequence, and its expected Brier score exceeds that of the best
    relabelling of those bins by at most `1/(4N²) + bins·(N+1)(ln T + 1)/T`.

    >>> Calibeater(grid=10, bins=5, seed=0).forecast(0.72).p
    0.7
    """

    def __init__(
        self,
        *,
        grid: int = 20,
        bins: int = 10,
        seed: int | None = None,
        settle_after: Age | None = None,
        expire_after: Age | None = None,
        on_expiry: OnExpiry = "drop",
    ) -> None:
        super().__init__(seed, settle_after, expire_after, on_expiry)
        self.grid, self.bins = whole(grid, "grid", 1, limits.GRID), whole(bins, "bins", 1, limits.BINS)
        self._lay_out(np.arange(grid + 1) / grid, bins, bins)


class Rounder(_OnGrid):
    """The baseline that rounds a known probability to the nearest of the midpoints `(2i − 1)/(2N)`.

    If the score is the true probability, the error falls to `1/(2N)`. It is deterministic and learns nothing,
    so a wrong score or an adversary defeats it.

    >>> Rounder(grid=10).forecast(0.72).p
    0.75
    """

    _kernel = rounding

    def __init__(
        self,
        *,
        grid: int = 20,
        settle_after: Age | None = None,
        expire_after: Age | None = None,
        on_expiry: OnExpiry = "drop",
    ) -> None:
        super().__init__(0, settle_after, expire_after, on_expiry)
        self.grid = whole(grid, "grid", 1, limits.GRID)
        self._lay_out((np.arange(grid) + 0.5) / grid, 1, grid)

    def _measure(self, counts: Status) -> Status:
        return replace(super()._measure(counts), bound=None, promise="no promise: it trusts the score")
