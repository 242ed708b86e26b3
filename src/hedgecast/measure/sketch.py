"""Sums by cluster and by time in bounded memory, for rows that come in batches and in any order."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.clusters import Clusters
from hedgecast.inputs.options import whole
from hedgecast.inputs.sample import Sample
from hedgecast.measure.order import level_for_rows
from hedgecast.measure.ticks import COARSEST, FINEST, MOST_TICKS, RUNS_OF_ROWS, ascending_distinct, level_for, ticks_at
from hedgecast.measure.units import FORECAST, MOST_CELLS, RESIDUAL, ROWS, WEIGHT, Tables, UnitTable, add_to_table
from hedgecast.saving import require, stored_array

FEWEST_UNITS = 16
MIXERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9], np.uint64)


@dataclass(frozen=True)
class Positions:
    """Where a batch's rows lie along one axis: the distinct `values`, ascending, and each row's place among them."""

    values: Floats
    codes: Ints
    level: int = FINEST  # No finer one would tell more of them apart.

    @classmethod
    def of_clusters(cls, clusters: Clusters) -> "Positions":
        order = np.argsort(clusters.keys)
        places = np.empty(len(order), np.int64)
        places[order] = np.arange(len(order))
        return cls(clusters.keys[order], places[clusters.codes])

    @classmethod
    def of_rows(cls, first: int, count: int) -> "Positions":
        """Rows that follow as many others."""
        starts, level = runs_among(first, count)
        codes = np.repeat(np.arange(len(starts)), np.diff(starts, append=count))
        return cls((first + starts).astype(np.float64), codes, level)

    @classmethod
    def of_times(cls, times: Floats) -> "Positions":
        steps = np.diff(times, prepend=-np.inf)
        if (steps >= 0).all():
            return cls(times[steps > 0], np.cumsum(steps > 0) - 1)
        return cls(*np.unique(times, return_inverse=True))


class Sketch:
    """A `UnitTable` for each of several questions, such as groups, along one axis.

    The axis is time, or the hash of a cluster's label. Units are ticks of it, and neighbours are joined when there
    are too many. The result depends on the rows alone, and not on how they were cut into batches.

    Parameters
    ----------
    cuts : array of float
        Where each column's range of forecasts begins.
    days : bool
        Whether the axis is in days, each of which must stay a unit of its own.
    cells, units : int
        About the most of each to keep.
    """

    def __init__(self, cuts: Floats, *, days: bool = False, cells: int = MOST_CELLS, units: int = MOST_TICKS) -> None:
        self.cuts = cuts
        self.most_cells = cells
        self.most_units = units
        self.days = days
        self.level = FINEST
        self.starts = np.empty(0)
        self.sums = np.zeros((0, 0, len(cuts), 4))

    def add(self, view: Sample, positions: Positions, questions: Ints | int, count: int) -> None:
        """Add yes-or-no rows, each to one of `count` questions."""
        units = self._make_room(positions.values, positions.level, count)[positions.codes]
        units += questions * len(self.starts)
        tables = self.sums.reshape(-1, len(self.cuts), 4)
        add_to_table(view.p, view.y, view.weights, view.row_counts, units, self.cuts, tables)

    def add_runs(self, first: int, starts: Ints, level: int, sums: Floats) -> None:
        """Add the sums of runs of rows, which follow the `first` so many, to a sketch of one question."""
        units = self._make_room((first + starts).astype(np.float64), level, 1)
        self._add_units(sums[None], np.zeros(1, np.int64), units)

    def add_values(self, values: Floats, weights: Floats | None, positions: Positions) -> None:
        """Add any values, one for each row, to a sketch of one question and one column."""
        units = self._make_room(positions.values, FINEST, 1)[positions.codes]
        self.sums[0] += UnitTable.of_values(values, weights, units, len(self.starts)).sums

    def merge(self, other: "Sketch", questions: Ints, count: int, later_by: int = 0) -> None:
        """Add another sketch, whose questions have these places among `count`."""
        if len(other.starts):
            units = self._make_room(other.starts + later_by, other.level, count)
            self._add_units(other.sums, questions[: len(other.sums)], units)

    def rescale(self, factor: float) -> None:
        """Multiply every weight by `factor`."""
        self.sums[..., [WEIGHT, FORECAST, RESIDUAL]] *= factor

    def table(self, question: int) -> UnitTable:
        """One question's sums."""
        # A column is placed by its highest forecast, so that it goes to the bin that begins inside it.
        return UnitTable(np.append(np.nextafter(self.cuts[1:], 0), 1), self.sums[question])

    def _make_room(self, positions: Floats, level: int, count: int) -> Ints:
        """Give the sketch `count` questions, and a unit for each position. Return those units."""
        # Ticks never get finer, so positions that share one already need not be told apart.
        rounded = positions if self.level == FINEST else np.ldexp(ticks_at(positions, self.level), self.level)
        everything = np.union1d(self.starts, ascending_distinct(rounded))
        most = int(np.clip(self.most_cells // (count * len(self.cuts)), FEWEST_UNITS, self.most_units))
        level = level_for(everything, most, least=max(self.level, level), days=self.days)
        starts = np.ldexp(np.unique(ticks_at(everything, level)), level)
        if count != len(self.sums) or not np.array_equal(starts, self.starts):
            old_sums = self.sums
            self.sums = np.zeros((count, len(starts), len(self.cuts), 4))
            self._add_units(old_sums, np.arange(len(old_sums)), np.searchsorted(starts, self.starts, side="right") - 1)
        self.level = level
        self.starts = starts
        return np.searchsorted(starts, positions, side="right") - 1

    def _add_units(self, sums: Floats, questions: Ints, units: Ints) -> None:
        if sums.size:
            filled, firsts = np.unique(units, return_index=True)
            self.sums[np.ix_(questions, filled)] += np.add.reduceat(sums, firsts, axis=1)

    def dump(self) -> dict[str, Any]:
        """The state as plain values and arrays. Most cells are often empty, and those are left out."""
        cells = self.sums.reshape(-1, 4)
        places = np.flatnonzero(cells[:, ROWS])
        return {"level": self.level - FINEST, "starts": self.starts, "places": places, "cells": cells[places]}

    def restore(self, state: dict[str, Any], count: int) -> None:
        """Take back what `dump` gave, for `count` questions."""
        self.level = whole(state["level"], "level", 0, COARSEST - FINEST) + FINEST
        starts = stored_array(state, "starts", (None,))
        require((np.diff(starts) > 0).all(), "its units are out of order")
        if len(starts) and count:
            self._make_room(starts, self.level, count)
        require(np.array_equal(starts, self.starts), "its units are not those of its level")
        cells = self.sums.reshape(-1, 4)
        places = stored_array(state, "places", (None,), 0, len(cells) - 1, np.int64)
        cells[places] = stored_array(state, "cells", (len(places), 4), [1, 0, 0, -1e300], 1e300)


class Sketches:
    """A `Sketch` by cluster, by time, by both and by the rows' order, of which any may be unused.

    The methods are a sketch's.
    """

    def __init__(self, cuts: Floats, *, days: bool = False, cells: int = MOST_CELLS) -> None:
        self.axes = {
            "clusters": Sketch(cuts, cells=cells),
            "times": Sketch(cuts, days=days, cells=cells),
            "both": Sketch(np.zeros(1), cells=cells),
            "order": Sketch(cuts, cells=cells // 4, units=RUNS_OF_ROWS),
        }

    def add(self, view: Sample, axes: dict[str, Positions], questions: Ints | int, count: int) -> None:
        for name, positions in axes.items():
            self.axes[name].add(view, positions, questions, count)

    def add_values(self, values: Floats, weights: Floats | None, axes: dict[str, Positions]) -> None:
        for name, positions in axes.items():
            self.axes[name].add_values(values, weights, positions)

    def merge(self, other: "Sketches", questions: Ints, count: int, rows_before: int) -> None:
        for name, sketch in self.axes.items():
            sketch.merge(other.axes[name], questions, count, rows_before if name == "order" else 0)

    def rescale(self, factor: float) -> None:
        for sketch in self.axes.values():
            sketch.rescale(factor)

    def tables(self, question: int, by_order: bool = False) -> Tables:
        """The sums of one question, by cluster and by time, for which the order may stand."""
        return Tables(*(each.table(question) if question < len(each.sums) else None for each in self._used(by_order)))

    def side_by_side(self, questions: Ints, by_order: bool = False, lowest: float = 0.0) -> Tables:
        """The same with a column for each of these questions, of the forecasts from the `lowest` on."""

        def table(sketch: Sketch) -> UnitTable | None:
            if not len(sketch.starts):
                return None
            sums = np.pad(
                sketch.sums[:, :, sketch.cuts >= lowest].sum(axis=2),
                ((0, max(questions.max() + 1 - len(sketch.sums), 0)), (0, 0), (0, 0)),
            )
            return UnitTable(np.arange(len(questions), dtype=np.float64), sums[questions].transpose(1, 0, 2))

        return Tables(*map(table, self._used(by_order)))

    def dump(self) -> dict[str, Any]:
        return {name: sketch.dump() for name, sketch in self.axes.items() if len(sketch.starts)}

    def restore(self, state: dict[str, Any], count: int) -> None:
        for name, saved in dict(state).items():
            self.axes[name].restore(saved, count)

    def _used(self, by_order: bool) -> list[Sketch]:
        return [self.axes[name] for name in ("clusters", "order" if by_order else "times", "both")]


def runs_among(first: int, count: int) -> tuple[Ints, int]:
    """For rows that follow as many others: where the runs begin that no sketch would split, and their level."""
    level = level_for_rows(first + count, RUNS_OF_ROWS)
    return np.maximum(np.arange(-(first % (1 << level)), count, 1 << level), 0), level


def positions_of(clusters: Clusters | None, times: Floats | None, dated: bool) -> dict[str, Positions]:
    """A batch's positions along each axis that it has. Dates are in days."""
    axes = {}
    if clusters is not None:
        axes["clusters"] = Positions.of_clusters(clusters)
    if times is not None:
        axes["times"] = Positions.of_times(times)
    if clusters is not None and times is not None:
        # Pairs of a cluster and a day are joined at random. Blocks would be better, but are not known until the end.
        ticks = (np.floor(times) if dated else times + 0.0).view(np.uint64)
        pairs = (clusters.keys.view(np.uint64)[clusters.codes] ^ (ticks * MIXERS[0] >> np.uint64(29))) + ticks
        pairs = (pairs ^ (pairs >> np.uint64(32))) * MIXERS[1]
        pairs = (pairs ^ (pairs >> np.uint64(29))) * MIXERS[0]
        axes["both"] = Positions.of_times((pairs >> np.uint64(55)).astype(np.float64))
    return axes
