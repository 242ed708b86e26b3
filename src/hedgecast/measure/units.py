"""Sums over units: sets of rows that may move together, such as one game or one stretch of time.

Rows of different units are taken as independent, and nothing is assumed within a unit. Every test and interval
that allows for dependence works from these sums alone, so it is the same in memory, beyond it, and on Spark.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.jit import lean
from hedgecast.measure.tally import quantile_starts

# The four sums of each cell of a table.
ROWS, WEIGHT, FORECAST, RESIDUAL = range(4)

BLOCKS = 32
FEWEST_BLOCKS = 8
CORRELATED = 0.2  # Neighbouring blocks that are correlated above this are joined.
ENOUGH_UNITS = 10
MOST_CELLS = 1_000_000  # With many groups or classes, each gets fewer units.


@dataclass(frozen=True)
class UnitTable:
    """Sums for each unit (a row of the table) and each range of forecasts (a column).

    Attributes
    ----------
    scores : array of float
        For each column, ascending, a forecast that places it among coarser bins.
    sums : array of float, shape (units, columns, 4)
        The number of rows, their weight, and the weighted sums of `p` and of `y − p`.
    inflation : float
        How many times the true variance of a sum exceeds what these units show, because others cross them.
    """

    scores: Floats
    sums: Floats
    inflation: float = 1.0

    @classmethod
    def of_values(cls, values: Floats, weights: Floats | None, units: Ints, count: int) -> Self:
        """A table of one column, whose residuals are the weighted sums of any values."""
        sums = np.zeros((count, 1, 4))
        sums[:, 0, WEIGHT] = np.bincount(units, weights, count)
        sums[:, 0, RESIDUAL] = np.bincount(units, values if weights is None else values * weights, count)
        return cls(np.zeros(1), sums)

    def __len__(self) -> int:
        return len(self.sums)

    @property
    def weight(self) -> Floats:
        return self.sums[:, :, WEIGHT]

    @property
    def residual(self) -> Floats:
        return self.sums[:, :, RESIDUAL]

    @property
    def yeses(self) -> Floats:
        return np.maximum(self.sums[:, :, FORECAST] + self.residual, 0)

    @property
    def spread(self) -> Floats:
        """Each cell's weight times p(1 − p), at its mean forecast."""
        forecast = self.sums[:, :, FORECAST]
        mean = np.divide(forecast, self.weight, out=np.zeros_like(forecast), where=self.weight > 0)
        return np.asarray(forecast * np.maximum(1 - mean, 0))

    @property
    def variance(self) -> float:
        """That of the sum of all the residuals, if these units are independent."""
        return variance_of_sum(self.residual.sum(axis=1), self.weight.sum(axis=1))[0]

    @property
    def effective_units(self) -> float:
        """How many units of equal weight these are worth."""
        return effective_count(self.weight.sum(axis=1))

    def without_empty_units(self) -> Self:
        return replace(self, sums=self.sums[self.weight.any(axis=1)])

    def in_bins(self, cuts: Floats) -> Self:
        """Join columns into the bins that begin at `cuts`. A bin that gets no column is empty."""
        places = np.maximum(np.searchsorted(cuts, self.scores, side="right") - 1, 0)
        filled, starts = np.unique(places, return_index=True)
        sums = np.zeros((len(self), len(cuts), 4))
        sums[:, filled] = np.add.reduceat(self.sums, starts, axis=1)
        return replace(self, scores=cuts, sums=sums)

    def in_runs(self, starts: Ints) -> Self:
        """Join the units from each of `starts` to the next."""
        return replace(self, sums=np.add.reduceat(self.sums, starts))

    def in_blocks(self) -> Self:
        """Join units that are in time order into blocks long enough to be nearly independent."""
        weights = self.weight.sum(axis=1)
        count = BLOCKS
        blocks = self.in_runs(quantile_starts(weights, count))
        while min(count, len(blocks)) >= 2 * FEWEST_BLOCKS and _neighbour_correlation(blocks) > CORRELATED:
            count = min(count, len(blocks)) // 2
            blocks = self.in_runs(quantile_starts(weights, count))
        return blocks


@dataclass(frozen=True)
class Tables:
    """One question's sums by cluster and by tick of time. Either is None if it was not given.

    With both, `by_both` has a unit for the rows that share a cluster and a time.
    """

    by_cluster: UnitTable | None = None
    by_tick: UnitTable | None = None
    by_both: UnitTable | None = None

    def independent_units(self) -> dict[str, UnitTable]:
        """Each way to cut the rows into independent units. A test or interval takes the most cautious.

        Beside clusters, times are used only if they give enough blocks: a thousand games on three days are not
        three observations.
        """
        ways = {}
        if self.by_cluster is not None:
            ways["clusters"] = self.by_cluster.without_empty_units()
        if self.by_tick is not None:
            ticks = self.by_tick.without_empty_units()
            if not ways or ticks.effective_units >= ENOUGH_UNITS:
                ways["blocks"] = ticks.in_blocks()
        if len(ways) < 2:
            return ways
        # Where the two cross, their variances add, less what each has counted (Cameron, Gelbach and Miller 2011).
        variances = [table.variance for table in ways.values()]
        larger = max(variances)
        if not 0 < larger < math.inf:
            return ways
        shared = 0.0 if self.by_both is None else min(self.by_both.without_empty_units().variance, *variances)
        inflation = (sum(variances) - shared) / larger
        return {name: replace(table, inflation=inflation) for name, table in ways.items()}


def effective_count(weights: Floats) -> float:
    """Kish's effective number: how many equal weights would give a mean the same variance."""
    shares = weights / weights.sum()
    return 1 / float(shares @ shares)


def variance_of_sum(sums: Floats, weights: Floats) -> tuple[float, float]:
    """`total_variance`, for units' sums that have not been centred yet."""
    return total_variance(sums - weights * (sums.sum() / weights.sum()), weights)


def total_variance(residuals: Floats, weights: Floats) -> tuple[float, float]:
    """The variance of a sum over units, and its degrees of freedom.

    Parameters
    ----------
    residuals : array of float
        Each unit's part of the sum, about the fitted mean.
    weights : array of float
        Each unit's weight in that mean.
    """
    shares = weights / weights.sum()
    units = effective_count(weights)
    if units < 1.001:
        return math.inf, 1.0
    # A heavy unit pulls the mean toward itself, and so hides its own residual. The jackknife undoes that.
    jackknife = float(np.sum((residuals / (1 - shares)) ** 2))
    return jackknife * (1 - 1 / np.count_nonzero(weights)), units - 1


def student_margin(variance: float, freedom: float, level: float) -> float:
    """Half the width of Student's interval."""
    return float(scipy.special.stdtrit(freedom, (1 + level) / 2)) * math.sqrt(variance)


def _neighbour_correlation(blocks: UnitTable) -> float:
    weights = blocks.weight.sum(axis=1)
    totals = blocks.residual.sum(axis=1)
    centred = totals - weights * (totals.sum() / weights.sum())
    # Sums that differ only by rounding say nothing.
    if not centred @ centred > 1e-20 * (totals @ totals):
        return 0.0
    return float(centred[1:] @ centred[:-1] / (centred @ centred))


@lean
def add_to_table(
    p: Floats, y: Ints, weights: Floats | None, counts: Floats | None, units: Ints, cuts: Floats, sums: Floats
) -> None:
    """Add rows to `sums`, whose columns begin at `cuts`."""
    for row in range(len(p)):
        # A binary search without a branch to mispredict.
        column = 0
        span = len(cuts)
        while span > 1:
            half = span >> 1
            column += half * (cuts[np.uint32(column + half)] <= p[row])
            span -= half
        weight = 1.0 if weights is None else weights[row]
        cell = sums[np.uint64(units[row]), np.uint32(column)]
        cell[ROWS] += 1.0 if counts is None else counts[row]
        cell[WEIGHT] += weight
        cell[FORECAST] += weight * p[row]
        cell[RESIDUAL] += weight * (y[row] - p[row])
