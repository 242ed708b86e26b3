"""What a backtest's forecasts saved over its scores, with an interval."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgecast.decide.decision import Decision
from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.sample import Sample
from hedgecast.inputs.times import Unit
from hedgecast.measure.audit import Audit
from hedgecast.measure.conclusions import GainConclusion, conclusion_of_gain, gain_that_matters
from hedgecast.measure.evidence import units_of
from hedgecast.measure.findings import Units
from hedgecast.measure.intervals import Estimate, interval_around
from hedgecast.measure.scores import is_rare, squared_errors, surprises
from hedgecast.measure.sketch import Sketches, positions_of
from hedgecast.measure.ticks import DAY
from hedgecast.online.stretches import Stretch

FEWEST_EVENTS = 500  # With fewer, a forecaster may have gained nothing only because it is still learning.


@dataclass(frozen=True)
class Saving:
    """The fall `per_row` in a `measure`, from a mean of `before`."""

    measure: str
    before: float
    per_row: Estimate
    units: Units
    conclusion: GainConclusion


class Savings:
    """Sums each row's saving by time and by cluster, in every measure that the verdict might go by."""

    def __init__(self, decision: Decision | None) -> None:
        self.decision = decision
        self.measures = ["cost"] if decision else ["Brier score", "log loss"]
        self._weight = 0.0
        self._squared_weight = 0.0
        # The weighted sums of the losses before and of the savings. Then, by squared weight, the savings and squares.
        self._sums = np.zeros((len(self.measures), 4))
        self._sketches = Sketches(np.zeros(1))

    def add(self, rows: Stretch, before: Floats, after: Floats, times: Floats, unit: Unit) -> None:
        """Add rows, with the probabilities of their scores and of their forecasts."""
        if not self._weight:
            self._sketches = Sketches(np.zeros(1), days=unit == "dates")
        weights = np.ones(len(before)) if rows.weights is None else rows.weights
        self._weight += weights.sum()
        self._squared_weight += float(weights @ weights)
        axes = positions_of(rows.clusters, times / DAY if unit == "dates" else times, unit == "dates")
        for place, measure in enumerate(self.measures):
            old = losses_of(measure, rows.y, before, self.decision, rows.data)
            saved = old - losses_of(measure, rows.y, after, self.decision, rows.data)
            parts = weights * saved
            self._sums[place] += (weights * old).sum(), parts.sum(), (weights * parts).sum(), parts @ parts
            self._sketches.add_values(saved, rows.weights, axes, place, len(self.measures))

    def result(self, before: Audit, after: Audit) -> Saving:
        """The saving in the measure that suits the log. The Brier score hardly moves when events are rare."""
        rare = before.n_classes == 2 and any(
            is_rare(abs(end - before.mean_forecast), abs(end - before.base_rate)) for end in (0, 1)
        )
        place = int(self.decision is None and rare and math.isfinite(before.log_loss + after.log_loss))
        old, mean = (self._sums[place, :2] / self._weight).tolist()
        second_mean, square = (self._sums[place, 2:] / self._squared_weight).tolist()
        spread = max(square - mean**2 - 2 * mean * (second_mean - mean), 0)
        rows = float(self._weight**2 / self._squared_weight)
        tables = self._sketches.tables(place)
        saved = interval_around(mean, spread / max(rows - 1, 1e-9), rows, tables)
        units = units_of(tables.independent_units(), before.units.clusters)
        rate = before.base_rate if before.n_classes == 2 else 0.5
        conclusion = conclusion_of_gain(saved, gain_that_matters(self.measures[place], old, rate))
        has_barely_begun = rows * min(rate, 1 - rate) < FEWEST_EVENTS and saved.high >= 0
        has_not_begun = max(saved.high, -saved.low) <= 1e-12 * abs(old) and before.conclusion != "within tolerance"
        if conclusion == "no gain that matters" and (has_barely_begun or has_not_begun):
            conclusion = "cannot tell"
        return Saving(self.measures[place], old, saved, units, conclusion)


def losses_of(measure: str, y: Any, p: Floats, decision: Decision | None, data: Any = None) -> Floats:
    """Each row's loss. An outcome of 0.5 counts as half a yes."""
    if measure == "Brier score":
        return np.asarray((p - y) ** 2) if p.ndim == 1 else squared_errors(Sample(y, p))
    if y.dtype.kind == "f":
        no, yes = (losses_of(measure, np.full(len(y), outcome), p, decision, data) for outcome in (0, 1))
        return np.asarray(no + y * (yes - no))
    if decision:
        return decision.costs_of(y, p, decision.table.amounts_in(data, y))
    # An infinite log loss is never the measure, but it must not spoil the sums.
    return np.minimum(surprises(Sample(y, p)), 1000)
