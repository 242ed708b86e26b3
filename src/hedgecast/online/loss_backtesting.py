"""The backtest of a forecaster whose forecasts are no probabilities. They are judged by their kind's own loss."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgecast.backtesting.concluding import GainConclusion
from hedgecast.backtesting.runner import Backtest, Backtested, Policy
from hedgecast.inputs.times import moments
from hedgecast.measure.intervals import Estimate
from hedgecast.online.forecaster import Forecaster
from hedgecast.online.results import Status
from hedgecast.saving import require


@dataclass(frozen=True, repr=False)
class LossBacktest(Backtested):
    """What forecasting a number as if live would have done to so many `rows`. The rest is as in `StreamBacktest`."""

    rows: int
    forecaster: Status
    measure: str
    loss_before: float
    saving: Estimate
    conclusion: GainConclusion


def backtest_losses(
    forecaster: Forecaster, p: Any, y: Any, clusters: Any, sample_weight: Any, **options: Any
) -> LossBacktest:
    """Replay a copy with these `options`, and set its losses beside the scores'."""
    kind = forecaster.algorithm.kind
    own = copy.deepcopy(forecaster)
    forecasts = own.replay(p if own.takes_score else None, y, **options)
    kind.check_issued(forecasts)
    never = options["known_at"] is not None and np.isinf(moments(options["known_at"], "known_at", never=True)[0])
    is_known = np.broadcast_to(~np.asarray(never), len(forecasts))
    require(is_known.any(), "no row has an outcome, so there is nothing to judge")
    rows = np.flatnonzero(is_known)
    outcomes = kind.read_outcomes(y, only=is_known)[rows]
    scores = own.algorithm.main_scores(own.algorithm.given_scores(p))
    before = Policy("the model's own", kind.losses(outcomes, scores[rows]))
    after = Policy("corrected", kind.losses(outcomes, forecasts[rows]))
    # What is learned makes rows that are near each other move together, so without times their order stands in.
    times = np.arange(len(forecasts)) if options["issued_at"] is None else options["issued_at"]
    runner = Backtest.of(y, rows, sample_weight, clusters, times)
    standings = runner.standings(f"Mean {kind.measure}", [before, after], on_trial=after, rivals=[before])
    rival = standings.policies[0]
    return LossBacktest(
        len(rows), own.status(), kind.measure, rival.loss.value, rival.gap, standings.conclusion, standings=standings
    )
