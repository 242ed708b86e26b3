"""The result of `compare`, and its wording."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from hedgecast.measure.display import MOST_ROWS, Block, Grid, Shown
from hedgecast.measure.findings import Units
from hedgecast.measure.intervals import Estimate
from hedgecast.measure.verdict import MOST_NAMED, assumption, group_name, too_few


@dataclass(frozen=True)
class ModelResult:
    """One model's figures, on the `rows` that it forecast.

    Each `_gap` is its excess over the first-ranked model on the rows that both have, and is NaN if there are none.
    The costs are None without a decision. `calibration_gain` is `cost − calibrated_cost`.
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


@dataclass(frozen=True)
class PartComparison:
    """The models within one group or period.

    Attributes
    ----------
    label : label, datetime or float
        The group's label, or the start of the period.
    name : str
        The same in words.
    rows : int
    gaps : dict of Estimate
        Each other model's excess over the one that is first overall, in the measure that ranks them. The intervals
        hold for all the groups and periods at once.
    """

    label: Any | datetime
    name: str
    rows: int
    gaps: dict[Any, Estimate]

    @property
    def better(self) -> list[Any]:
        """The models that beat the first one here, by more than noise."""
        return [model for model, gap in self.gaps.items() if gap.high < 0]


@dataclass(frozen=True, repr=False)
class Comparison(Shown):
    """Several models on the same outcomes.

    Attributes
    ----------
    verdict : str
        The result in words, with what it assumed.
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
    """

    verdict: str
    rows: int
    models: tuple[ModelResult, ...]
    units: Units
    cost_rows: int | None = None
    groups: tuple[PartComparison, ...] = ()
    periods: tuple[PartComparison, ...] = ()

    def _blocks(self) -> list[Block]:
        header = ["Model", "Rows", "Brier", "Gap to first", "Log loss", "Sharpness", "Miscalibration"]
        scores = [
            [m.name, m.rows, m.brier, m.brier_gap, m.log_loss, m.sharpness, m.miscalibration] for m in self.models
        ]
        blocks: list[Block] = [self.verdict, Grid("Scores, with paired 95% intervals", header, scores)]
        if self.cost_rows is not None:
            header = ["Model", "As given", "Gap to first", "Calibrated", "Gap to first", "Calibration gains"]
            costs = [
                [m.name, m.cost, m.cost_gap, m.calibrated_cost, m.calibrated_cost_gap, m.calibration_gain]
                for m in self.models
            ]
            which = f", on the {self.cost_rows:,} rows after the first block of time" * (self.cost_rows < self.rows)
            blocks.append(Grid(f"The decision's cost per row{which}", header, costs))
        first, *others = (model.name for model in self.models)
        for kind, parts, most in (("Group", self.groups, MOST_ROWS), ("Period", self.periods, 3 * MOST_ROWS)):
            if parts and others:
                title = f"Gap to {first!r} by {kind.lower()}, where below 0 is better"
                title += f" ({most} of {len(parts):,})" * (len(parts) > most)
                rows = [[part.name, part.rows, *part.gaps.values()] for part in parts[:most]]
                blocks.append(Grid(title, [kind, "Rows", *map(str, others)], rows))
        return blocks


def verdict_of(models: tuple[ModelResult, ...], parts: list[PartComparison], units: Units, rows: int) -> str:
    """Who is first, whether that is more than noise, where it is not so, and what was assumed."""
    best, *rest = models
    measure = "Brier score" if best.cost is None else "cost after calibration"
    gaps = {repr(model.name): model.calibrated_cost_gap or model.brier_gap for model in rest}
    apart = [name for name, gap in gaps.items() if math.isnan(gap.value)]
    close = [name for name, gap in gaps.items() if gap.low <= 0]
    lead = ", by more than noise" if rest and not apart else ""
    if close:
        lead = f", but its lead over {', '.join(close)} could be noise"
    sentences = [f"{best.name!r} has the lowest {measure}{lead}."]
    if apart:
        sentences.append(f"It shares no rows with {', '.join(apart)}, so they cannot be compared.")
    elif any(model.rows < rows for model in models):
        sentences.append("Some forecasts are missing, so each gap is on the rows that both models have.")
    upsets = [f"{part.better[0]!r} is better in {group_name(part.name)!r:.40}" for part in parts if part.better]
    if upsets:
        more = f", and so on in {len(upsets) - MOST_NAMED:,} more" * (len(upsets) > MOST_NAMED)
        sentences.append(f"It is not the best everywhere: {'; '.join(upsets[:MOST_NAMED])}{more}.")
    if what := too_few(units):
        sentences.append(f"There are too few {what} to tell much.")
    return " ".join([*sentences, assumption(units)])
