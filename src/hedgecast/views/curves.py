"""The views of the curves, and of an estimate."""

import math

from hedgecast.measure.costs import CostCurve
from hedgecast.measure.intervals import Estimate
from hedgecast.measure.ranking import RocCurve
from hedgecast.measure.reliability import ReliabilityCurve
from hedgecast.views.blocks import (
    Block,
    Grid,
    formatted,
)
from hedgecast.views.view import View

ROUNDING_ERROR = 1e-10  # All that is left of the difference between two equal sums.


def _cost_curve(result: CostCurve) -> list[Block]:
    columns = (result.threshold, result.cost, result.recalibrated_cost, result.net_benefit, result.always_benefit)
    rows = list(zip(*columns, result.relative_value, strict=True))[:: len(result.threshold) // 20 + 1]
    header = ["Threshold", "Cost", "Recalibrated", "Net benefit", "Always act", "Relative value"]
    return [Grid("Cost by threshold", header, rows)]


def _reliability_curve(result: ReliabilityCurve) -> list[Block]:
    columns = (result.rows.round().astype(int), result.forecast, result.observed, result.low, result.high)
    rows = [[i, *row] for i, row in enumerate(zip(*columns, strict=True), 1)]
    return [
        Grid(
            f"Reliability, with a {result.level:.0%} band",
            ["Bin", "Rows", "Forecast", "Observed", "Low", "High"],
            rows,
        )
    ]


def _roc_curve(result: RocCurve) -> list[Block]:
    rows = list(zip(result.threshold, result.false_positive_rate, result.true_positive_rate, strict=True))
    return [Grid("ROC curve", ["Threshold", "False positive rate", "True positive rate"], rows[:: len(rows) // 20 + 1])]


def _estimate(estimate: Estimate) -> str:
    if max(abs(estimate.low), abs(estimate.high)) < ROUNDING_ERROR:
        return "0"
    margin = estimate.high - estimate.value
    if math.isnan(estimate.value):
        return formatted(estimate.value)
    if margin == math.inf:
        return f"{formatted(estimate.value)} ± unknown"
    if not margin > 1e-12 * abs(estimate.value):
        return formatted(estimate.value)
    if margin <= 1e-6:
        return f"{formatted(estimate.value)} ± {formatted(margin)}"
    digits = max(1 - math.floor(math.log10(margin)), 0)
    return f"{round(estimate.value, digits) + 0.0:,.{digits}f} ± {margin:,.{digits}f}"


View(CostCurve, _cost_curve)
View(ReliabilityCurve, _reliability_curve)
View(RocCurve, _roc_curve)
View(Estimate, lambda estimate: [_estimate(estimate)])
