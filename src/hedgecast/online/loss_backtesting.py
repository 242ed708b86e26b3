"""The backtest of a forecaster whose forecasts are no probabilities. They are judged by their kind's own loss."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from hedgecast.backtesting.concluding import GainConclusion
from hedgecast.backtesting.runner import Backtest, Backtested, Policy
from hedgecast.inputs.arrays import Bools, Floats, Ints
from hedgecast.inputs.times import in_rows_or_times, moments
from hedgecast.measure.intervals import Estimate
from hedgecast.online.delays import refuse_an_age_with_a_delay, require_a_delay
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


class Replayed(NamedTuple):
    """A log that a forecaster has gone through. Only the `rows` that have an outcome are judged."""

    scores: Floats
    forecasts: Floats
    outcomes: Floats
    rows: Ints

    @classmethod
    def of(cls, forecaster: Forecaster, p: Any, y: Any, is_known: Bools | None = None, **options: Any) -> Self:
        """Replay with these `options`. The forecaster advances."""
        algorithm = forecaster.algorithm
        forecasts = forecaster.replay(p if forecaster.takes_score else None, y, resolved=is_known, **options)
        algorithm.kind.check_issued(forecasts)
        is_known = np.ones(len(forecasts), bool) if is_known is None else is_known
        if options["known_at"] is not None:
            is_known = is_known & np.isfinite(moments(options["known_at"], "known_at", never=True)[0])
        require(is_known.any(), "no row has an outcome, so there is nothing to judge")
        scores = algorithm.main_scores(algorithm.given_scores(p))
        return cls(scores, forecasts, algorithm.kind.read_outcomes(y, only=is_known), np.flatnonzero(is_known))


def timing_of(forecaster: Forecaster, delay: Any, issued_at: Any, known_at: Any, settle_at: Any) -> dict[str, Any]:
    """A backtest's times, as `replay` takes them. Beside a delay in rows, `issued_at` is only for the judging."""
    require_a_delay(forecaster, delay, known_at, settle_at)
    delay, known_at = in_rows_or_times(delay or 0, issued_at, known_at)
    if delay and issued_at is not None and known_at is None:
        require(settle_at is None, "pass delay= or settle_at=, not both")
        refuse_an_age_with_a_delay(forecaster)
        issued_at = None
    return {"delay": delay, "issued_at": issued_at, "known_at": known_at, "settle_at": settle_at}


def judge_losses(
    forecaster: Forecaster, replayed: Replayed, *, issued_at: Any, clusters: Any, sample_weight: Any
) -> LossBacktest:
    """Set what a forecaster has just replayed beside the scores."""
    kind = forecaster.algorithm.kind
    before, after = (kind.losses(replayed.outcomes, each) for each in (replayed.scores, replayed.forecasts))
    return LossBacktest(
        **fields_of(forecaster, replayed, kind.measure, (before, after), clusters, issued_at, sample_weight)
    )


def fields_of(
    forecaster: Forecaster,
    replayed: Replayed,
    measure: str,
    losses: Any,
    clusters: Any,
    issued_at: Any,
    sample_weight: Any,
) -> dict[str, Any]:
    """Those of a `LossBacktest`, given each row's `losses` before and after."""
    rows = replayed.rows
    before, after = (
        Policy(name, own[rows]) for name, own in zip(("the model's own", "corrected"), losses, strict=True)
    )
    # What is learned makes rows that are near each other move together, so without times their order stands in.
    times = np.arange(len(replayed.outcomes)) if issued_at is None else issued_at
    runner = Backtest.of(times, rows, sample_weight, clusters, times)
    standings = runner.standings(f"Mean {measure}", [before, after], on_trial=after, rivals=[before])
    rival = standings.policies[0]
    return {
        "rows": len(rows),
        "forecaster": forecaster.status(),
        "measure": measure,
        "loss_before": rival.loss.value,
        "saving": rival.gap,
        "conclusion": standings.conclusion,
        "standings": standings,
    }
