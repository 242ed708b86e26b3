"""The search for the slice of a log in which the forecasts are most wrong, and its test on rows that it did not see."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgecast.inputs.arrays import Bools, Floats
from hedgecast.inputs.features import IS_NUMBER, Feature
from hedgecast.inputs.options import generator
from hedgecast.inputs.sample import Sample
from hedgecast.measure.dependence import INDEPENDENT, Dependence
from hedgecast.measure.significance import judge_rows
from hedgecast.measure.tally import Tally
from hedgecast.measure.units import BLOCKS

MOST_CONDITIONS = 3
FEWEST_ROWS = 30
QUANTILES = np.arange(1, 20) / 20
LEAST_GAIN = 10.0  # In squared standard deviations, before a further condition is added.
BEAM = 8  # A slice may be wrong only where two conditions meet, so several first ones are followed up.


@dataclass(frozen=True)
class Condition:
    """That a `feature` stands in a `relation` ("is", "<=" or ">") to a `value`. A value of None is a blank."""

    feature: str
    relation: str
    value: Any

    def holds(self, column: Feature) -> Bools:
        """The rows that meet it."""
        if self.relation == "is":
            return np.array([*(label == self.value for label in column.labels), False])[column.codes]
        return np.asarray((np.less_equal if self.relation == "<=" else np.greater)(column.numbers, self.value))


@dataclass(frozen=True)
class SliceAudit:
    """The worst slice that half of the rows showed, judged on the other half alone.

    Attributes
    ----------
    conditions : tuple of Condition
        The slice is the rows that meet them all.
    rows : int
        Those of its rows that the search did not see.
    mean_forecast, base_rate : float
        On those rows.
    p_value : float
        A small one confirms it. It is corrected for all else that the audit looked at.
    """

    conditions: tuple[Condition, ...]
    rows: int
    mean_forecast: float
    base_rate: float
    p_value: float


def worst_slice(view: Sample, features: dict[str, Feature], dependence: Dependence) -> SliceAudit | None:
    """Search one half of a yes-or-no sample, and test on the other. It is None if the rows are too few."""
    # Where a column has both, "7" is the number 7.
    features = {name: each.as_numbers() if IS_NUMBER in each.codes else each for name, each in features.items()}
    if view.counts is not None and not dependence:
        view, rows, half = view.dealt(2, generator(0, "slices"))
        features = {name: column[rows] for name, column in features.items()}
        dependence = INDEPENDENT
        searched = half == 0
    else:
        searched = _half_of(view, dependence)
    conditions = _search(view.take(searched), {name: column[searched] for name, column in features.items()})
    held = np.logical_and.reduce([~searched, *(each.holds(features[each.feature]) for each in conditions)])
    if not conditions or not held.any():
        return None
    own = view.take(held)
    tally = Tally.of(own)
    test = judge_rows(own, tally, dependence.take(held))
    return SliceAudit(conditions, own.n_rows, tally.mean_score, tally.base_rate, test.p_value)


def _half_of(view: Sample, dependence: Dependence) -> Bools:
    """Half of the rows, without parting any that move together."""
    rng = generator(0, "slices")
    if dependence.clusters:
        return np.asarray(rng.permutation(dependence.clusters.count) % 2 == 0)[dependence.clusters.codes]
    if dependence.ticks:
        blocks = dependence.ticks.codes * min(BLOCKS, dependence.ticks.count) // dependence.ticks.count
        return np.asarray(blocks % 2 == 0)
    # The two halves of a tie stay together.
    firsts = np.ones(len(view), bool) if view.tied is None else ~(view.tied & (view.y == 1))
    return np.asarray((rng.random(len(view)) < 0.5)[np.cumsum(firsts) - 1])


def _search(view: Sample, features: dict[str, Feature]) -> tuple[Condition, ...]:
    if view.size < 2 * FEWEST_ROWS:
        return ()
    weights = np.ones(len(view)) if view.weights is None else view.weights
    # A bias of the whole log is no finding about a slice.
    spread = weights * (view.p * (1 - view.p) + 1e-4)
    residuals = weights * (view.y - view.p)
    residuals -= spread * (residuals.sum() / spread.sum())
    sums = np.column_stack((view.sizes, residuals, view.weight_each * spread))

    best: tuple[float, tuple[Condition, ...]] = (0.0, ())
    beam: list[tuple[Condition, ...]] = [()]
    for depth in range(MOST_CONDITIONS):
        found = []
        for conditions in beam:
            inside = np.logical_and.reduce(
                [sums[:, 0] > 0, *(each.holds(features[each.feature]) for each in conditions)]
            )
            for name, column in features.items():
                for strength, condition in _candidates(name, column[inside], sums[inside]):
                    found.append((strength - depth * LEAST_GAIN, (*conditions, condition)))
        found.sort(key=lambda each: -each[0])
        if found and (found[0][0] > best[0] or not depth):
            best = found[0]
        beam = [conditions for _, conditions in found[:BEAM]]
    return best[1]


def _candidates(name: str, column: Feature, sums: Floats) -> Iterator[tuple[float, Condition]]:
    """A feature's best condition of each kind, with its squared standard deviations from zero."""

    def best_of(totals: Floats, relation: str, values: list[Any]) -> Iterator[tuple[float, Condition]]:
        rows, residual, variance = totals
        usable = (rows >= FEWEST_ROWS) & (rows < sums[:, 0].sum())
        if usable.any():
            strengths = np.where(usable, residual**2 / np.maximum(variance, 1e-300), -1)
            yield float(strengths.max()), Condition(name, relation, values[strengths.argmax()])

    is_number = column.codes == IS_NUMBER
    by_label = [np.bincount(column.codes[~is_number], each, len(column.labels)) for each in sums[~is_number].T]
    yield from best_of(np.array(by_label), "is", column.labels)
    is_number = ~np.isnan(column.numbers)  # A long whole number is tried both ways.
    if is_number.any():
        cuts = _quantiles(column.numbers[is_number], sums[is_number, 0])
        places = np.searchsorted(cuts, column.numbers[is_number])
        by_bin = np.array([np.bincount(places, each, len(cuts) + 1) for each in sums[is_number].T], np.float64)
        below = by_bin.cumsum(axis=1)
        yield from best_of(below[:, :-1], "<=", cuts.tolist())
        yield from best_of(below[:, -1:] - below[:, :-1], ">", cuts.tolist())


def _quantiles(numbers: Floats, counts: Floats) -> Floats:
    """The distinct ones among the QUANTILES of numbers that each come so many times. Each is one of the numbers."""
    if (counts == 1).all():
        return np.asarray(np.unique(np.quantile(numbers, QUANTILES, method="lower")))
    order = np.argsort(numbers)
    reached = np.cumsum(counts[order])
    return np.unique(numbers[order[np.searchsorted(reached, np.floor(QUANTILES * (reached[-1] - 1)), side="right")]])
