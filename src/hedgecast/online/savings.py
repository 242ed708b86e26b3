"""What a backtest's forecasts saved over its scores, with an interval, and the verdict that follows from that."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgecast.decide.decision import Decision
from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.clusters import Clusters
from hedgecast.inputs.sample import Sample
from hedgecast.inputs.times import Unit
from hedgecast.measure.audit import Audit
from hedgecast.measure.display import figure
from hedgecast.measure.evidence import units_of
from hedgecast.measure.findings import LEVEL, Units
from hedgecast.measure.intervals import Estimate, margin_by_units
from hedgecast.measure.scores import squared_errors, surprises
from hedgecast.measure.sketch import Sketches, positions_of
from hedgecast.measure.ticks import DAY
from hedgecast.measure.units import student_margin
from hedgecast.measure.verdict import SMALL_GAIN, assumption, is_rare, too_few

LIVE = "To run it live, start with `hedgecast ledger init`."


@dataclass(frozen=True)
class Saving:
    """The fall `per_row` in a `measure`, from a mean of `before`."""

    measure: str
    before: float
    per_row: Estimate
    units: Units


class Savings:
    """Sums each row's saving by time and by cluster, in every measure that the verdict might go by."""

    def __init__(self, decision: Decision | None) -> None:
        self.decision = decision
        self.measures = ["cost"] if decision else ["Brier score", "log loss"]
        self._rows = 0
        self._sums = np.zeros((len(self.measures), 3))  # Of the losses before, the savings, and their squares.
        self._sketches = Sketches(np.zeros(1))

    def add(self, y: Any, before: Floats, after: Floats, clusters: Clusters | None, times: Floats, unit: Unit) -> None:
        """Add rows, with the probabilities of their scores and of their forecasts."""
        if not self._rows:
            self._sketches = Sketches(np.zeros(1), days=unit == "dates")
        self._rows += len(before)
        axes = positions_of(clusters, times / DAY if unit == "dates" else times)
        for place, measure in enumerate(self.measures):
            old = losses_of(measure, y, before, self.decision)
            saved = old - losses_of(measure, y, after, self.decision)
            self._sums[place] += old.sum(), saved.sum(), saved @ saved
            self._sketches.add_values(saved, axes, place, len(self.measures))

    def result(self, before: Audit, after: Audit) -> Saving:
        """The saving in the measure that suits the log. The Brier score hardly moves when events are rare."""
        rare = before.n_classes == 2 and any(
            is_rare(abs(end - before.mean_forecast), abs(end - before.base_rate)) for end in (0, 1)
        )
        place = int(self.decision is None and rare and math.isfinite(before.log_loss + after.log_loss))
        old, mean, square = (self._sums[place] / self._rows).tolist()
        tables = self._sketches.tables(place)
        margin = margin_by_units(tables)
        if self._rows > 1:
            margin = max(margin, student_margin(max(square - mean**2, 0) / (self._rows - 1), self._rows - 1, 0.95))
        units = units_of(tables.independent_units(), before.units.clusters)
        return Saving(self.measures[place], old, Estimate(mean, mean - margin, mean + margin), units)


def losses_of(measure: str, y: Any, p: Floats, decision: Decision | None) -> Floats:
    """Each row's loss. An outcome of 0.5 counts as half a yes."""
    if measure == "Brier score":
        return np.asarray((p - y) ** 2) if p.ndim == 1 else squared_errors(Sample(y, p))
    if y.dtype.kind == "f":
        no, yes = (losses_of(measure, np.full(len(y), outcome), p, decision) for outcome in (0, 1))
        return np.asarray(no + y * (yes - no))
    if decision:
        return np.asarray(0.0 - decision.utility[decision.choose(p), y])
    # An infinite log loss is never the measure, but it must not spoil the sums.
    return np.minimum(surprises(Sample(y, p)), 1000)


def judge(before: Audit, after: Audit, saving: Saving) -> tuple[str, str]:
    """The verdict, and the next step."""
    change = f" ({after.brier / before.brier - 1:+.1%})" if before.brier else ""
    measured = (
        f"Recalibrating as the outcomes came in took the measured calibration error from "
        f"{figure(before.calibration_error)} to {figure(after.calibration_error)}, and the Brier score from "
        f"{figure(before.brier)} to {figure(after.brier)}{change}."
    )
    saved = saving.per_row
    what = "the decision's cost" if saving.measure == "cost" else f"the {saving.measure}"
    size = saved if saved.value >= 0 else Estimate(-saved.value, -saved.high, -saved.low)
    share = f", or {size.value / saving.before:.1%}," if saving.before > 0 else ""
    how = "It saved {} of {}" if saved.value >= 0 else "It added {} to {}"
    sentences = [measured, how.format(f"{size} per row{share}", what) + " (95% interval).", assumption(saving.units)]
    if few := too_few(saving.units):
        sentences.append(f"There are too few {few} to tell much.")
    return " ".join(sentences), _next_step(before, saving)


def _next_step(before: Audit, saving: Saving) -> str:
    """It agrees with the scores' own audit on whether a fixed map would help."""
    saved = saving.per_row
    moves = before.drift is not None and (before.drift.swings or before.drift.p_value < LEVEL)
    if saved.low > 0:
        if saved.high < SMALL_GAIN * saving.before:
            return "It changes little on this log: the gain is real, but small."
        if before.biased and before.drift is not None and not moves:
            return f"It helps on this log. The gap is a fixed one, so `hedgecast fit` should do as well. {LIVE}"
        if not before.biased:
            return f"It helps on this log, by following changes that one fixed map would miss. {LIVE}"
        return f"It helps on this log. {LIVE}"
    instead = "try `hedgecast fit`, since the scores have a lasting bias" if before.biased else None
    if saved.high < 0 and -saved.low > SMALL_GAIN * abs(saving.before):
        return f"It costs more than it gains on this log: {instead or 'keep the scores as they are'}."
    small = max(-saved.low, saved.high) <= 2 * SMALL_GAIN * abs(saving.before)
    found = "It changes little on this log" if small else "It shows no clear gain on this log"
    return f"{found}: {instead}." if instead else f"{found}, so its worth would be as a guard against future drift."
