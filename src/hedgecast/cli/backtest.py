"""`hedgecast backtest`."""

from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Annotated

from hedgecast.cli import quantities as of_quantities
from hedgecast.cli.command import Result
from hedgecast.cli.deadlines import Scoring
from hedgecast.cli.forecasters import Forecasting, action_names, compact_times, forecast_columns
from hedgecast.cli.options import (
    Acting,
    AnyProb,
    Apart,
    AsOf,
    Cluster,
    Delay,
    File,
    Html,
    IssuedAt,
    Labels,
    OtherModels,
    Out,
    Outcome,
    Periods,
    Prefix,
    ProbabilityScale,
    Reading,
    Seed,
    SettleAt,
    Stakes,
    Weight,
    amount_columns,
    option,
    parse_delay,
)
from hedgecast.cli.quantities import Amounts, Quantities, Source, is_quantity
from hedgecast.cli.reading import accounting, batches, check_targets, open_log
from hedgecast.cli.vetting import require_a_fair_log
from hedgecast.inputs import InputError
from hedgecast.measure.periods import check_period
from hedgecast.online.backtesting import Trial
from hedgecast.online.delays import refuse_an_age_with_a_delay, require_a_delay
from hedgecast.online.stretches import Stretch
from hedgecast.saving import save
from hedgecast.tables.columns import Columns
from hedgecast.tables.names import forecast_names
from hedgecast.tables.writing import extending


def backtest(
    *,
    file: File = None,
    prob: AnyProb = None,
    outcome: Outcome,
    delay: Delay = None,
    issued_at: IssuedAt = None,
    known_at: Annotated[str | None, option("The time at which each outcome became known.", "COL")] = None,
    settle_at: SettleAt = None,
    as_of: AsOf = None,
    other_models: OtherModels = None,
    cluster: Cluster = None,
    period: Periods = None,
    weight: Weight = None,
    scale: ProbabilityScale = "probability",
    out: Out = None,
    prefix: Prefix = "",
    model: Annotated[Path | None, option("Save the forecaster, to carry on from here.", "FILE", None, "--save")] = None,
    html: Html = None,
    seed: Seed = 0,
    forecasting: Forecasting,
    stakes: Stakes,
    acting: Acting,
    quantities: Quantities,
    amounts: Amounts,
    labels: Labels,
    apart: Apart,
    reading: Reading,
) -> Result:
    """Recalibrate a log as if live: each forecast uses only the outcomes known by then."""
    prob = prob or []
    if is_quantity(quantities, amounts, prob):
        source = Source(file, quantities, amounts, reading, apart)
        roles = {
            "weight": weight,
            "cluster": cluster,
            "issued_at": issued_at,
            "known_at": known_at,
            "settle_at": settle_at,
        }
        return of_quantities.backtest(
            source, outcome, forecasting, seed, delay, period, prefix, out, model, html, **roles
        )
    given = parse_delay(delay)
    rows_late, time_late = (None, given) if isinstance(given, timedelta) else (given, None)
    if (given and known_at) or (rows_late and settle_at):
        raise InputError(f"pass --delay or {'--known-at' if known_at else '--settle-at'}, not both")
    decision = stakes.decision(acting.hides)
    if acting.capacity and period and not acting.per:
        acting = replace(acting, per=period)
    forecaster = forecasting.build(max(len(prob), 2), decision, scale, seed, 1 + len(other_models or ()), acting)
    require_a_delay(forecaster, given, known_at, settle_at)
    if rows_late and issued_at:
        refuse_an_age_with_a_delay(forecaster)
    columns = Columns(
        prob,
        outcome,
        scale,
        groups=forecasting.groups or (),
        features=forecasting.feature or (),
        other_models=other_models or (),
        amounts=amount_columns(decision),
        settle_at=settle_at,
        cluster=cluster,
        weight=weight,
        issued_at=issued_at,
        known_at=known_at,
        delay=time_late,
        compact=compact_times(forecaster),
        meanings=labels.meanings(),
    )
    names = forecast_names("forecast", prob, prefix) + action_names(decision, prefix)
    with open_log(file, columns, reading, apart, carry=bool(out)) as log, extending(log.table, out, names) as output:
        check_targets(log.table.files, out, model, html)
        check_period(period, issued_at is not None, log.dated)
        scoring = Scoring.of(log, forecaster, as_of)
        trial = Trial(forecaster, log.table.n_rows, log.cells, decision, rows_late, columns.class_names)
        for batch in batches(log, "Backtesting"):
            new = []
            if len(batch):
                times = {name: log.moments(batch[name]) for name in ("issued_at", "known_at", "settle_at")}
                forecasts = trial.run(
                    Stretch(
                        batch["p"],
                        batch["y"],
                        batch["groups"],
                        batch["cluster"],
                        features=batch["features"],
                        data=batch["data"],
                        weights=batch["weight"],
                        scored=scoring.outcomes(batch),
                        **times,
                    )
                )
                new = forecast_columns(forecasts, len(prob), decision, batch["data"]) if out else []
            output.add(batch, new)
        scoring.account_for(log)
        if not scoring.is_stated:
            require_a_fair_log(log, to_fit=model is not None)
    if model:
        save(forecaster, model)
    found = trial.result(period)
    return Result(found.to_dict() | accounting(log), page=(found, html), wrote=[out, model])
