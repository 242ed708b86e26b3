"""The figures of a ledger whose forecasts are no probabilities."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from hedgecast.decide.rent_or_buy.live import LiveRentOrBuy
from hedgecast.decide.rent_or_buy.terms import time_paid
from hedgecast.inputs.arrays import Bools, Floats
from hedgecast.inputs.labels import crossed
from hedgecast.inputs.spans import Period
from hedgecast.inputs.times import as_times
from hedgecast.kinds import Quantiles
from hedgecast.ledger.results import (
    LossStatus,
    TimeOutStatus,
)
from hedgecast.ledger.schema import RuledRows, StoredRows
from hedgecast.measure.quantile_audit import QuantileAudit, audit_quantiles
from hedgecast.measure.running import RunningMean, axes_of
from hedgecast.online.quantiles import QuantileRecalibrator
from hedgecast.stream.settling import UNKNOWN
from hedgecast.stream.streaming import Streaming

AUDITED_PAGES = 3  # Of the history. An audit of quantiles holds all its rows in memory.
MOST_GROUPS = 1000  # With more series and groups, the audit is by period alone.


def losses_in(
    forecaster: Streaming, closed: Iterator[RuledRows], period: Period | None, tolerance: float | None
) -> LossStatus:
    """Of the scores and of the forecasts: in the decision's costs, or else in their kind's own measure."""
    algorithm, unit = forecaster.algorithm, forecaster.stream.clock.unit
    rows = 0
    total = 0.0
    saved = RunningMean(unit)
    latest: deque[tuple[RuledRows, Bools]] = deque(maxlen=AUDITED_PAGES)
    for stored in closed:
        if (judged := stored.outcome != UNKNOWN).any():
            latest.append((stored, judged))
            after = _losses(forecaster, stored, judged, stored.forecast)
            rows += len(after)
            total += float(after.sum())
            if algorithm.takes_score:
                before = _losses(forecaster, stored, judged, algorithm.main_scores(stored.score))
                saved.add(before - after, None, axes_of(None, stored.counts_as_issued_at[judged], unit))
    has_costs = isinstance(forecaster, QuantileRecalibrator) and forecaster.decision is not None
    return LossStatus(
        rows,
        "cost" if has_costs else algorithm.kind.measure,
        total / rows if rows else np.nan,
        saved.estimate() if saved.weight else None,
        _audit(forecaster, list(latest), period, tolerance),
    )


def _losses(forecaster: Streaming, stored: RuledRows, judged: Bools, forecasts: Floats) -> Floats:
    outcomes = stored.outcome[judged]
    if not isinstance(forecaster, QuantileRecalibrator) or forecaster.decision is None:
        return forecaster.algorithm.kind.losses(outcomes, forecasts[judged])
    amounts = stored.amounts[judged] if forecaster.amount_columns else None
    actions = forecaster.amounts_for(forecasts[judged], amounts)
    return np.asarray(forecaster.decision.costs_of(outcomes, actions, amounts))


def _audit(
    forecaster: Streaming, pages: list[tuple[RuledRows, Bools]], period: Period | None, tolerance: float | None
) -> QuantileAudit | None:
    kind, unit = forecaster.algorithm.kind, forecaster.stream.clock.unit
    if not (pages and isinstance(kind, Quantiles)):
        return None

    def column(name: str, dtype: Any = None) -> Any:
        return np.concatenate([np.asarray(getattr(stored, name), dtype)[judged] for stored, judged in pages])

    labels = StoredRows({"groups": column("groups", object).tolist()}).labels(forecaster.algorithm) or {}
    varying = [each for each in labels.values() if len(each.labels) > 1]
    groups = crossed(varying) if varying and np.prod([len(each.labels) for each in varying]) <= MOST_GROUPS else None
    times = None if unit == "rows" else as_times(column("counts_as_issued_at"), unit)
    return audit_quantiles(
        column("outcome"),
        column("forecast"),
        kind.levels,
        groups=groups,
        times=times,
        period=period,
        tolerance=tolerance,
    )


def time_outs_in(rule: LiveRentOrBuy, closed: Iterator[RuledRows]) -> TimeOutStatus:
    """A time-out's score is no buy time, so it has no rival. Its cost follows from each row's price."""
    rows = bought = buy_times = paid = 0.0
    for stored in closed:
        judged = stored.outcome != UNKNOWN
        durations = stored.outcome[judged]
        rows += len(durations)
        bought += np.count_nonzero(durations > stored.forecast[judged])
        buy_times += stored.forecast[judged].sum()
        paid += time_paid(durations, stored.forecast[judged], stored.amounts[judged, 0] / rule.rent).sum()
    per_row = 1 / rows if rows else np.nan
    return TimeOutStatus(
        int(rows), float(bought * per_row), float(buy_times * per_row), float(rule.rent * paid * per_row)
    )
