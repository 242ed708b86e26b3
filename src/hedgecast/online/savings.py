"""What a backtest's forecasts saved over its scores, with an interval."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgecast.backtesting.concluding import Gain, GainConclusion
from hedgecast.decide.decision import Decision
from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.sample import Sample
from hedgecast.inputs.times import Unit
from hedgecast.measure.audit import Audit
from hedgecast.measure.evidence import units_of
from hedgecast.measure.findings import Units
from hedgecast.measure.intervals import Estimate
from hedgecast.measure.running import RunningMean, axes_of
from hedgecast.measure.scores import is_rare, squared_errors, surprises
from hedgecast.online.stretches import Stretch
from hedgecast.stream.hiding import Choices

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
        self._before = dict.fromkeys(self.measures, 0.0)  # The weighted sum of the scores' losses.
        self._saved: dict[str, RunningMean] = {}

    def add(
        self, rows: Stretch, before: Floats, after: Floats, times: Floats, unit: Unit, choices: Choices | None = None
    ) -> None:
        """Add rows, with the probabilities of their scores and of their forecasts, and any `choices` made on those."""
        taken = None if choices is None else choices.action
        raw_taken = None if choices is None or (choices.raw_action < 0).any() else choices.raw_action
        axes = axes_of(rows.clusters, times, unit)
        for measure in self.measures:
            old = losses_of(measure, rows.y, before, self.decision, rows.data, raw_taken)
            new = losses_of(measure, rows.y, after, self.decision, rows.data, taken)
            self._before[measure] += float((old if rows.weights is None else rows.weights * old).sum())
            self._saved.setdefault(measure, RunningMean(unit)).add(old - new, rows.weights, axes)

    def result(self, before: Audit, after: Audit) -> Saving:
        """The saving in the measure that suits the log. The Brier score hardly moves when events are rare."""
        rare = before.n_classes == 2 and any(
            is_rare(abs(end - before.mean_forecast), abs(end - before.base_rate)) for end in (0, 1)
        )
        measure = self.measures[self.decision is None and rare and math.isfinite(before.log_loss + after.log_loss)]
        running = self._saved[measure]
        old = self._before[measure] / running.weight
        saved = running.estimate()
        units = units_of(running.tables.independent_units(), before.units.clusters)
        rate = before.base_rate if before.n_classes == 2 else 0.5
        has_barely_begun = running.rows * min(rate, 1 - rate) < FEWEST_EVENTS and saved.high >= 0
        has_not_begun = max(saved.high, -saved.low) <= 1e-12 * abs(old) and before.conclusion != "within tolerance"
        gain = Gain(saved, old, measure, rate, may_grow=has_barely_begun or has_not_begun)
        return Saving(measure, old, saved, units, gain.conclusion)


def losses_of(
    measure: str, y: Any, p: Floats, decision: Decision | None, data: Any = None, taken: Ints | None = None
) -> Floats:
    """Each row's loss. An outcome of 0.5 counts as half a yes."""
    if measure == "Brier score":
        return np.asarray((p - y) ** 2) if p.ndim == 1 else squared_errors(Sample(y, p))
    if y.dtype.kind == "f":
        no, yes = (losses_of(measure, np.full(len(y), outcome), p, decision, data, taken) for outcome in (0, 1))
        return np.asarray(no + y * (yes - no))
    if decision:
        return decision.costs_of(y, p, decision.table.amounts_in(data, y), taken)
    # An infinite log loss is never the measure, but it must not spoil the sums.
    return np.minimum(surprises(Sample(y, p)), 1000)
