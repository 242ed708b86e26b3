"""The one backtest. Named policies give a loss for each row, and here those become intervals and a conclusion."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hedgecast.backtesting.concluding import Gain, GainConclusion, conclusion_of_gains
from hedgecast.inputs.arrays import Floats, Ints, aligned, column
from hedgecast.measure.dependence import INDEPENDENT, Dependence, dependence_of
from hedgecast.measure.intervals import Estimate, allowing_for_few_events, estimate
from hedgecast.results import Reported
from hedgecast.saving import require


@dataclass(frozen=True)
class Policy:
    """A way of acting, and what it lost in each row. A row that it skipped has NaN.

    Attributes
    ----------
    facts : mapping
        Further figures for its line of the table, by heading.
    p, rises : array of float, optional
        If the loss turns on a yes or a no: the forecast of a yes, and by how much a yes raises the loss.
    """

    name: Any
    losses: Floats
    facts: Mapping[str, Any] = field(default_factory=dict)
    p: Floats | None = None
    rises: Floats | None = None


@dataclass(frozen=True)
class Standing:
    """A policy's mean `loss`, and its paired `gap`: what it lost beyond the policy on trial."""

    name: Any
    loss: Estimate
    gap: Estimate
    facts: Mapping[str, Any]


@dataclass(frozen=True)
class Standings:
    """Each of the `policies` in one `measure`, and the conclusion on the one that is `on_trial`."""

    measure: str
    on_trial: Any
    policies: tuple[Standing, ...]
    conclusion: GainConclusion


@dataclass(frozen=True, repr=False)
class Backtested(Reported):
    """A result that fronts some `standings`, from which its table and its page are made."""

    standings: Standings = field(
        default=Standings("", None, (), "cannot tell"), kw_only=True, compare=False, metadata={"plain": False}
    )


@dataclass(frozen=True)
class Backtest:
    """The rows on which policies are judged: what each weighs, and which move together.

    Attributes
    ----------
    also_by : Dependence, optional
        A second way in which they may move together. An interval is then the wider of the two.
    rarer : array of int, optional
        For a yes or a no: 1 where the rarer came. Too few of those cannot show their own noise.
    """

    weights: Floats | None = None
    dependence: Dependence = INDEPENDENT
    also_by: Dependence | None = None
    rarer: Ints | None = None

    @classmethod
    def of(cls, like: Any, rows: Ints, sample_weight: ArrayLike | None, clusters: Any, times: Any) -> Self:
        """From a user's columns, which line up with `like`. Only these `rows` are judged, in this order."""
        weights = read_weights(like, sample_weight, rows)
        return cls(weights, dependence_of(like, rows, clusters, times))

    def mean(self, values: Floats) -> float:
        """The weighted mean of the values that there are."""
        if self.weights is None and not np.isnan(values).any():
            return float(values.mean())
        return self.mean_and_weight(values)[0]

    def mean_and_weight(self, values: Floats) -> tuple[float, float]:
        """The same, and the weight of their rows."""
        known = ~np.isnan(values)
        weights = known * (1.0 if self.weights is None else self.weights)
        total = float(weights.sum())
        return float(np.where(weights > 0, values, 0) @ weights) / (total or 1), total

    def estimate(
        self, values: Floats, among: Ints | None = None, level: float = 0.95, swings: Floats | None = None
    ) -> Estimate:
        """The mean with its interval, over all rows or `among` some. `allowing_for_few_events` explains `swings`."""
        usable = ~np.isnan(values) if self.weights is None else ~np.isnan(values) & (self.weights > 0)
        if among is None and usable.all() and self.also_by is None and swings is None:
            return estimate(values, self.weights, self.dependence, level)
        rows: NDArray[Any] = np.flatnonzero(usable) if among is None else among[usable[among]]
        if not len(rows):
            return Estimate(math.nan, math.nan, math.nan)
        weights = None if self.weights is None else self.weights[rows]
        ways = [way.take(rows) for way in (self.dependence, self.also_by) if way is not None]
        found = min((estimate(values[rows], weights, way, level) for way in ways), key=lambda each: each.low)
        if swings is None or self.rarer is None:
            return found
        return allowing_for_few_events(found, swings[rows], self.rarer[rows], weights, ways[0], level)

    def gap(self, policy: Policy, other: Policy, among: Ints | None = None, level: float = 0.95) -> Estimate:
        """What a policy lost beyond another, on the rows that both have."""
        swings = None
        if not (policy.p is None or other.p is None or policy.rises is None or other.rises is None):
            p = (policy.p + other.p) / 2
            swings = (policy.rises - other.rises) * np.sqrt(p * (1 - p))
        return self.estimate(policy.losses - other.losses, among, level, swings)

    def standings(
        self, measure: str, policies: Sequence[Policy], on_trial: Policy, rivals: Sequence[Policy], floor: float = 0.0
    ) -> Standings:
        """Set the policies side by side, and conclude whether the one on trial beats its rivals.

        The losses may leave out a `floor` that all must pay. A gain matters by its share of a rival's whole cost.
        """
        found = {
            policy.name: Standing(policy.name, self.estimate(policy.losses), self.gap(policy, on_trial), policy.facts)
            for policy in policies
        }
        gains = [Gain(found[rival.name].gap, floor + self.mean(rival.losses)) for rival in rivals]
        return Standings(measure, on_trial.name, tuple(found.values()), conclusion_of_gains(gains))


def read_weights(like: Any, sample_weight: ArrayLike | None, rows: Ints | slice = slice(None)) -> Floats | None:
    """The checked weights of some rows, scaled to a mean of 1."""
    if sample_weight is None:
        return None
    aligned(log=like, sample_weight=sample_weight)
    weights = column(sample_weight, "sample_weight", 0, math.inf)[rows]
    require(weights.any(), "sample_weight is zero in every row that is judged")
    weights = weights / weights.max()  # So that their sum cannot overflow.
    return np.asarray(weights / weights.mean())
