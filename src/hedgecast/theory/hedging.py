"""Forecasters on a fixed grid: Foster and Hart's hedging, its calibeating form, and plain rounding."""

import math
from typing import Any

import numpy as np

from hedgecast.inputs import limits
from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.options import whole
from hedgecast.inputs.times import Age
from hedgecast.online.forecaster import Forecaster
from hedgecast.saving import require
from hedgecast.stream.algorithm import Algorithm, Assessment, Kernels, promise_without_delay
from hedgecast.stream.counts import Counts
from hedgecast.stream.records import RecordMaker
from hedgecast.stream.settling import OnExpiry
from hedgecast.stream.storing import Ranges
from hedgecast.theory.kernels import hedging, rounding


def hedging_bound(grid: int, rounds: int, bins: int = 1) -> float:
    """The bound on the expected calibration error of `bins` hedgers after `rounds` rounds."""
    return math.sqrt(1 / (4 * grid**2) + bins * (grid + 1) * (math.log(rounds) + 1) / rounds)


class Hedging(Algorithm):
    """One hedger on the grid `0, 1/grid, …, 1` for each of `bins` equal bins of the score."""

    kernels = Kernels(hedging.distribution, hedging.issue, hedging.update)

    def __init__(self, grid: int, bins: int) -> None:
        limits.within(bins * (grid + 1), limits.BINS, "grid points over all bins", "use fewer of either")
        self.points = np.arange(grid + 1) / grid
        self.state = hedging.State(np.zeros((bins, grid + 1, 2)), np.arange(1, bins) / bins)

    def assess(self, counts: Counts) -> Assessment:
        rounds = max(counts.resolved, 1)
        uses, yeses = self.state.counts.sum(axis=0).T
        error = float(np.abs(yeses - uses * self.points).sum() / rounds)
        return promise_without_delay(error, self.bound_after(rounds), counts)

    def bound_after(self, rounds: int) -> float:
        """The bound on the expected error."""
        return hedging_bound(len(self.points) - 1, rounds, len(self.state.counts))

    def ranges(self, counts: Counts) -> Ranges:
        return {"counts": (0, counts.issued)}

    def restore(self, saved: dict[str, Any], counts: Counts) -> None:
        super().restore(saved, counts)
        uses, yeses = self.state.counts.T
        require((yeses <= uses).all() and uses.sum() == counts.resolved, "its counts do not add up")


class BlindHedging(Hedging):
    """One hedger that takes no score. Among equally good forecasts it takes the nearest to a half."""

    takes_score = False

    def start_record(self, score: Any, groups: Any, remember: bool) -> Floats:
        self.refuse_unused(score, groups)
        return np.array([0.0, 0.5])

    def start_records(self, p: Any, groups: Any, y: Any) -> RecordMaker:
        self.refuse_unused(p, groups)
        return lambda rows: np.full((rows.stop - rows.start, 2), 0.5)


class Rounding(Hedging):
    """The same counts, for forecasts that only round the score to the middle of its cell."""

    kernels = Kernels(rounding.distribution, rounding.issue, rounding.update)

    def __init__(self, grid: int) -> None:
        self.points = (np.arange(grid) + 0.5) / grid
        self.state = hedging.State(np.zeros((1, grid, 2)), np.arange(1, grid) / grid)

    def assess(self, counts: Counts) -> Assessment:
        return Assessment(super().assess(counts).error, None, "no promise: it trusts the score")

    def bound_after(self, rounds: int) -> float:
        return math.inf


class FosterHart(Forecaster):
    """Forecast hedging: calibrated on any sequence, and blind to any model.

    It forecasts on the grid `0, 1/N, …, 1`, where N is `grid`. Let `e(d)` be the mean outcome at point d minus
    d. If some `e(d)` is 0 it forecasts that point. Otherwise it draws between neighbours whose errors have
    opposite signs, so that the expected error is 0. With no delay, the expected calibration error after T rounds
    is at most `sqrt(1/(4N²) + (N+1)(ln T + 1)/T)`.

    Parameters
    ----------
    grid : int, default 20
        The forecasts are multiples of `1/grid`.
    seed, settle_after, expire_after, on_expiry
        As in `Forecaster`.

    References
    ----------
    Foster and Hart 2021, "Forecast hedging and calibration".

    Examples
    --------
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
        self.grid = whole(grid, "grid", 1, limits.GRID)
        super().__init__(
            BlindHedging(self.grid, 1),
            seed=seed,
            settle_after=settle_after,
            expire_after=expire_after,
            on_expiry=on_expiry,
        )


class Calibeater(Forecaster):
    """One `FosterHart` hedger for each of `bins` equal bins of a model's score.

    With no delay it is calibrated on any sequence, and its expected Brier score exceeds that of the best
    relabelling of those bins by at most `1/(4N²) + bins·(N+1)(ln T + 1)/T`.

    Parameters
    ----------
    grid : int, default 20
        The forecasts are multiples of `1/grid`.
    bins : int, default 10
        The number of equal bins of the score.
    seed, settle_after, expire_after, on_expiry
        As in `Forecaster`.

    References
    ----------
    Foster and Hart 2023, "Calibeating: beating forecasters at their own game".

    Examples
    --------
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
        self.grid = whole(grid, "grid", 1, limits.GRID)
        self.bins = whole(bins, "bins", 1, limits.BINS)
        super().__init__(
            Hedging(self.grid, self.bins),
            seed=seed,
            settle_after=settle_after,
            expire_after=expire_after,
            on_expiry=on_expiry,
        )


class Rounder(Forecaster):
    """The baseline that rounds a known probability to the nearest of the midpoints `(2i − 1)/(2N)`.

    If the score is the true probability, the error falls to `1/(2N)`. It is deterministic and learns nothing,
    so a wrong score or an adversary defeats it.

    Parameters
    ----------
    grid : int, default 20
        The number of equal cells.
    settle_after, expire_after, on_expiry
        As in `Forecaster`.

    Examples
    --------
    >>> Rounder(grid=10).forecast(0.72).p
    0.75
    """

    def __init__(
        self,
        *,
        grid: int = 20,
        settle_after: Age | None = None,
        expire_after: Age | None = None,
        on_expiry: OnExpiry = "drop",
    ) -> None:
        self.grid = whole(grid, "grid", 1, limits.GRID)
        super().__init__(
            Rounding(self.grid), seed=0, settle_after=settle_after, expire_after=expire_after, on_expiry=on_expiry
        )
