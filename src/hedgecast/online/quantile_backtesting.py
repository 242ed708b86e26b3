"""The backtest of a recalibrator of quantiles."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hedgecast.inputs.arrays import Ints
from hedgecast.inputs.labels import crossed, factorize, group_labels
from hedgecast.inputs.spans import Period
from hedgecast.inputs.times import as_times, moments
from hedgecast.measure.quantile_audit import FAN_ROWS, Fan, QuantileAudit, audit_quantiles
from hedgecast.online.loss_backtesting import LossBacktest, Replayed, fields_of
from hedgecast.online.quantiles import QuantileRecalibrator


@dataclass(frozen=True, repr=False)
class QuantileBacktest(LossBacktest):
    """A `LossBacktest` with audits `before` and `after`. Given a decision, its `measure` is the cost."""

    before: QuantileAudit
    after: QuantileAudit
    fan: Fan = field(metadata={"plain": False})


def judge_quantiles(
    forecaster: QuantileRecalibrator,
    replayed: Replayed,
    *,
    series: Any,
    groups: Any,
    issued_at: Any,
    data: Any,
    clusters: Any,
    period: Period | None,
    sample_weight: Any,
) -> QuantileBacktest:
    """Set what a forecaster has just replayed beside the model's own quantiles."""
    kind = forecaster.algorithm.kind
    rows, outcomes = replayed.rows, replayed.outcomes
    both = replayed.scores, np.asarray(replayed.forecasts)
    losses = [kind.losses(outcomes, quantiles) for quantiles in both]
    measure = kind.measure
    if (decision := forecaster.decision) is not None:
        amounts = forecaster.amounts_in(data, outcomes)
        losses = [decision.costs_of(outcomes, forecaster.amounts_for(each, amounts), amounts) for each in both]
        measure = "cost"
    column, *attributes = forecaster.algorithm.groups.columns_with(series, groups, outcomes).values()
    judged_groups = crossed([group_labels(each) for each in attributes]) if attributes else None
    options = {
        "groups": judged_groups,
        "clusters": clusters,
        "times": issued_at,
        "period": period,
        "sample_weight": sample_weight,
    }
    before, after = (audit_quantiles(outcomes, quantiles, kind.levels, among=rows, **options) for quantiles in both)
    labels, codes = factorize(column, "series")
    largest = int(np.bincount(codes[rows], losses[0][rows]).argmax())
    drawn = rows[codes[rows] == largest][-FAN_ROWS:]
    name = "The latest rows" if labels[largest] is None else f"Series {labels[largest]}"
    fan = Fan(name, _places(issued_at, drawn), outcomes[drawn], both[1][drawn], np.array(kind.levels))
    found = fields_of(forecaster, replayed, measure, losses, clusters, issued_at, sample_weight)
    if found["conclusion"] == "no gain that matters" and after.conclusion != "within tolerance":
        found["conclusion"] = "cannot tell"  # The gates may have had too little evidence to open.
    return QuantileBacktest(**found, before=before, after=after, fan=fan)


def _places(issued_at: Any, rows: Ints) -> Any:
    """The rows' times, if those tell them apart, and otherwise their numbers."""
    if issued_at is None:
        return rows
    times, unit = moments(issued_at, "issued_at")
    return as_times(times[rows], unit) if (np.diff(times[rows]) > 0).all() else rows
