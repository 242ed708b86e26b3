"""A mean and its interval, from rows that come in batches."""

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.clusters import Clusters
from hedgecast.inputs.times import Unit
from hedgecast.measure.intervals import Estimate, interval_around
from hedgecast.measure.sketch import Positions, Sketches, positions_of
from hedgecast.measure.ticks import DAY
from hedgecast.measure.units import Tables


def axes_of(clusters: Clusters | None, times: Floats, unit: Unit) -> dict[str, Positions]:
    """Where a batch's rows lie, as `RunningMean.add` takes it."""
    return positions_of(clusters, times / DAY if unit == "dates" else times, unit == "dates")


class RunningMean:
    """What `estimate` gives, in bounded memory. The interval goes by blocks of time, and by any clusters."""

    def __init__(self, unit: Unit) -> None:
        self.weight = 0.0
        self._squared_weight = 0.0
        self._total = 0.0
        self._by_squared_weight = np.zeros(2)  # The sums of the values, and of their squares.
        self._sketches = Sketches(np.zeros(1), days=unit == "dates")

    def add(self, values: Floats, weights: Floats | None, axes: dict[str, Positions]) -> None:
        """Add some rows."""
        own = np.ones(len(values)) if weights is None else weights
        parts = own * values
        self.weight += float(own.sum())
        self._squared_weight += float(own @ own)
        self._total += float(parts.sum())
        self._by_squared_weight += (own * parts).sum(), parts @ parts
        self._sketches.add_values(values, weights, axes)

    @property
    def rows(self) -> float:
        """How many rows of equal weight these are worth."""
        return self.weight**2 / self._squared_weight

    @property
    def tables(self) -> Tables:
        """The sums by unit."""
        return self._sketches.tables(0)

    def estimate(self) -> Estimate:
        """The mean so far. There must be some rows."""
        mean = self._total / self.weight
        second_mean, square = (self._by_squared_weight / self._squared_weight).tolist()
        spread = max(square - mean**2 - 2 * mean * (second_mean - mean), 0)
        return interval_around(mean, spread / max(self.rows - 1, 1e-9), self.rows, self.tables)
