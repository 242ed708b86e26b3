"""Which rows in memory may move together: the reading of `clusters=` and `times=`."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hedgecast.inputs import limits
from hedgecast.inputs.arrays import Floats, Ints, aligned
from hedgecast.inputs.clusters import KEY_BITS, Clusters, read_clusters
from hedgecast.inputs.sample import Sample
from hedgecast.inputs.times import moments
from hedgecast.inputs.trials import Trials
from hedgecast.measure.order import Order, level_for_rows
from hedgecast.measure.tally import quantile_starts
from hedgecast.measure.ticks import (
    DAY,
    MOST_TICKS,
    RUNS_OF_ROWS,
    WHOLE_DAYS,
    ascending_distinct,
    level_for,
    spans_of_hours,
    ticks_at,
)
from hedgecast.measure.units import BLOCKS, MOST_CELLS, Tables, UnitTable, add_to_table

# More clusters than 2**UNIT_BITS are joined at random. Unions of independent clusters are independent, and so
# many of them still give a variance to within about 3%.
UNIT_BITS = 11


@dataclass(frozen=True)
class Partition:
    """For each row, the number of its unit, from 0 to `count − 1`."""

    codes: Ints
    count: int

    def take(self, rows: NDArray[Any] | slice) -> Self:
        """Some of the rows, with their units numbered afresh in the same order."""
        codes = self.codes[rows]
        used = np.bincount(codes, minlength=self.count) > 0
        return type(self)((np.cumsum(used) - 1)[codes], int(used.sum()))


@dataclass(frozen=True)
class Dependence:
    """Each row's cluster and tick of time. With neither, the rows are taken as independent.

    Attributes
    ----------
    clusters, ticks : Partition or None
        Ticks are numbered in time order.
    both : Partition or None
        With both of those, the rows that share a cluster and a block of time.
    n_clusters : int or None
        The number of clusters that were given, before any were joined.
    tick_starts : array of float or None
        When each tick begins: in days since 1970 if `dated`, and otherwise in the user's numbers.
    hours : array of int or None
        For dates, each row's part of the day.
    counts : array of float or None
        Where outcomes came as counts: for how many rows each stands.
    from_order : bool
        Whether the ticks are only runs of rows, which were seen to move together.
    """

    clusters: Partition | None = None
    ticks: Partition | None = None
    n_clusters: int | None = None
    tick_starts: Floats | None = None
    dated: bool = False
    both: Partition | None = None
    hours: Ints | None = None
    counts: Floats | None = None
    from_order: bool = False

    def __bool__(self) -> bool:
        return self.clusters is not None or self.ticks is not None

    def take(self, rows: NDArray[Any]) -> Self:
        """The partitions of some of the rows."""
        clusters, ticks, both = (units and units.take(rows) for units in (self.clusters, self.ticks, self.both))
        counts = None if self.counts is None else self.counts[rows]
        return type(self)(clusters, ticks, both=both, counts=counts, from_order=self.from_order)

    def noticing(self, *samples: Sample) -> Self:
        """If nothing was said of these rows, and their order shows that they move together: with runs for ticks."""
        if self or not any(Order.of(sample).moves_together for sample in samples):
            return self
        codes = np.arange(len(samples[0])) >> level_for_rows(len(samples[0]), RUNS_OF_ROWS)
        return type(self)(ticks=Partition(codes, int(codes[-1]) + 1), from_order=True)

    def tables(self, view: Sample, cuts: Floats) -> Tables:
        """The sums of a yes-or-no sample, in the bins of forecasts that begin at `cuts`."""

        def table(units: Partition | None, cuts: Floats) -> UnitTable | None:
            if units is None:
                return None
            limits.within(len(cuts), limits.BINS_BY_UNIT, "bins", "with clusters= or times=, use fewer")
            sums = np.zeros((units.count, len(cuts), 4))
            add_to_table(view.p, view.y, view.weights, view.row_counts, units.codes, cuts, sums)
            return UnitTable(cuts, sums)

        return Tables(table(self.clusters, cuts), table(self.ticks, cuts), table(self.both, cuts[:1]))

    def side_by_side(self, view: Sample, columns: Ints, count: int) -> Tables:
        """The sums of a yes-or-no sample, with a column for each of `count` groups. Units are joined if need be."""

        def table(units: Partition | None) -> UnitTable | None:
            if units is None:
                return None
            most = min(units.count, max(MOST_CELLS // count, BLOCKS))
            cells = units.codes * most // units.count * count + columns
            sums = np.zeros((most * count, 1, 4))
            add_to_table(view.p, view.y, view.weights, view.row_counts, cells, np.zeros(1), sums)
            return UnitTable(np.arange(count, dtype=np.float64), sums.reshape(most, count, 4))

        both = type(self)(both=self.both).tables(view, np.zeros(1)).by_both
        return Tables(table(self.clusters), table(self.ticks), both)

    def totals(self, values: Floats, weights: Floats | None) -> Tables:
        """The weighted sums of any values, one for each row."""

        def table(units: Partition) -> UnitTable:
            return UnitTable.of_values(values, weights, units.codes, units.count)

        return Tables(*(table(units) if units else None for units in (self.clusters, self.ticks, self.both)))


INDEPENDENT = Dependence()


def read_columns(y: Any, kept: Ints | slice, clusters: Any, times: Any) -> tuple[Clusters | None, Any, bool]:
    """Check the two options against `y`, and take the rows that are `kept`.

    Returns
    -------
    clusters : Clusters or None
    positions : array of float or None
        Days since 1970, or the user's numbers.
    dated : bool
    """
    aligned(y=y, clusters=clusters, times=times)
    labels = None if clusters is None else read_clusters(clusters)[kept].without_unused()
    if times is None:
        return labels, None, False
    values, unit = moments(times, "times")
    dated = unit == "dates"
    return labels, values[kept] / (DAY if dated else 1), dated


def dependence_of(y: Any, kept: Ints | slice, clusters: Any, times: Any) -> Dependence:
    """Read `clusters=` and `times=`, for the rows of `y` that are `kept`."""
    labels, positions, dated = read_columns(y, kept, clusters, times)
    by_cluster, n_clusters = (None, None) if labels is None else _partition_of(labels)
    counts = y.split(kept)[1] if isinstance(y, Trials) and not isinstance(kept, slice) else None
    if positions is None:
        return Dependence(by_cluster, None, n_clusters, counts=counts)
    distinct = ascending_distinct(np.floor(positions))
    if not (dated and len(distinct) >= WHOLE_DAYS):
        distinct = ascending_distinct(positions)
    level = level_for(distinct, MOST_TICKS, days=dated)
    starts = np.ldexp(ascending_distinct(ticks_at(distinct, level)), level)
    by_tick = Partition(np.searchsorted(starts, positions, side="right") - 1, len(starts))
    both = by_cluster and _crossed(by_cluster, by_tick, counts)
    return Dependence(
        by_cluster, by_tick, n_clusters, starts, dated, both, spans_of_hours(positions) if dated else None, counts
    )


def _crossed(clusters: Partition, ticks: Partition, counts: Floats | None) -> Partition:
    """A unit for each cluster in each block of time."""
    firsts = quantile_starts(np.bincount(ticks.codes, counts).astype(np.float64), BLOCKS)
    blocks = np.searchsorted(firsts, np.arange(ticks.count), side="right") - 1
    cells = Partition(clusters.codes * len(firsts) + blocks[ticks.codes], clusters.count * len(firsts))
    return cells.take(slice(None))


def _partition_of(clusters: Clusters) -> tuple[Partition, int]:
    """The units, and the number of clusters in them."""
    if len(clusters.keys) > 2**UNIT_BITS:
        units = ticks_at(clusters.keys, KEY_BITS - UNIT_BITS).astype(np.int64)
        return Partition(units[clusters.codes], 2**UNIT_BITS), len(clusters.keys)
    keys, units = np.unique(clusters.keys, return_inverse=True)
    return Partition(units[clusters.codes], len(keys)), len(keys)
