"""The figures of a ledger whose forecasts are no probabilities, and so have no audit."""

from collections.abc import Iterator

import numpy as np

from hedgecast.decide.rent_or_buy.live import LiveRentOrBuy
from hedgecast.decide.rent_or_buy.terms import time_paid
from hedgecast.inputs.times import Unit
from hedgecast.ledger.results import (
    LossStatus,
    TimeOutStatus,
)
from hedgecast.ledger.schema import RuledRows
from hedgecast.measure.running import RunningMean, axes_of
from hedgecast.stream.algorithm import Algorithm
from hedgecast.stream.settling import UNKNOWN


def losses_in(algorithm: Algorithm, unit: Unit, closed: Iterator[RuledRows]) -> LossStatus:
    """Of the scores and of the forecasts, in their kind's own measure."""
    kind = algorithm.kind
    rows = 0
    total = 0.0
    saved = RunningMean(unit)
    for stored in closed:
        if (judged := stored.outcome != UNKNOWN).any():
            after = kind.losses(stored.outcome[judged], stored.forecast[judged])
            rows += len(after)
            total += float(after.sum())
            if algorithm.takes_score:
                before = kind.losses(stored.outcome[judged], algorithm.main_scores(stored.score)[judged])
                saved.add(before - after, None, axes_of(None, stored.counts_as_issued_at[judged], unit))
    return LossStatus(rows, kind.measure, total / rows if rows else np.nan, saved.estimate() if saved.weight else None)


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
