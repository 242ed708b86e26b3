"""The result of `compare`."""

from dataclasses import dataclass
from typing import Any

from hedgecast.backtesting.concluding import GainConclusion
from hedgecast.inputs.spans import Period
from hedgecast.measure.findings import Units
from hedgecast.measure.intervals import Estimate
from hedgecast.results import Reported


@dataclass(frozen=True)
class ModelResult:
    """One model's figures, on the `rows` that it forecast.

    Each `_gap` is its excess over the first-ranked model on the rows that both have, and is NaN if there are none.
    The costs are None without a decision. `calibration_gain` is `cost − calibrated_cost`. `miscalibrated`
    says whether its own gap is more than noise, and more than the default tolerance.
    """

    name: Any
    brier: float
    brier_gap: Estimate
    log_loss: float
    sharpness: float
    miscalibration: float
    cost: float | None = None
    cost_gap: Estimate | None = None
    calibrated_cost: float | None = None
    calibrated_cost_gap: Estimate | None = None
    calibration_gain: Estimate | None = None
    rows: int = 0
    miscalibrated: bool = False


@dataclass(frozen=True)
class PartComparison:
    """The models within one group or period.

    Attributes
    ----------
    label : label, datetime or float
        The group's label, or the start of the period.
    rows : int
    gaps : dict of Estimate
        Each other model's excess over the one that is first overall, in the measure that ranks them. The intervals
        hold for all the groups and periods at once.
    """

    label: Any
    rows: int
    gaps: dict[Any, Estimate]

    @property
    def better(self) -> list[Any]:
        """The models that beat the first one here, by more than noise."""
        return [model for model, gap in self.gaps.items() if gap.high < 0]


@dataclass(frozen=True, repr=False)
class Comparison(Reported):
    """Several models on the same outcomes.

    Attributes
    ----------
    conclusion : {"better", "no gain that matters", "cannot tell"}
        Whether the first model beats every other, or some other is shown to be as good as matters, or neither.
    rows : int
        The rows that any model forecast.
    models : tuple of ModelResult
        Best first: by the cost after calibration if there is a decision, and otherwise by Brier score.
    units : Units
        The clusters and blocks of time that were taken as independent.
    cost_rows : int or None
        The rows behind the costs. With `times`, those of the first block are left out: nothing could calibrate them.
    groups, periods : tuple of PartComparison
        Groups are in order of size, after any in which another model is better. Periods are in time order.
    period : str or None
        The kind of period, or None for equal spans of time.
    """

    rows: int
    models: tuple[ModelResult, ...]
    units: Units
    cost_rows: int | None = None
    groups: tuple[PartComparison, ...] = ()
    periods: tuple[PartComparison, ...] = ()
    period: Period | None = None
    conclusion: GainConclusion = "cannot tell"
