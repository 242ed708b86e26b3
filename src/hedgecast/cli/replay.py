"""`hedgecast replay`."""

from pathlib import Path
from typing import Annotated, Any

from hedgecast.cli.command import Result
from hedgecast.cli.forecasters import Forecasting, forecast_columns
from hedgecast.cli.options import (
    File,
    IssuedAt,
    Labels,
    Out,
    Outcome,
    Prefix,
    Prob,
    ProbabilityScale,
    Reading,
    Seed,
    Stakes,
    option,
)
from hedgecast.cli.reading import accounting, batches, open_log, require_outcomes, resolved
from hedgecast.decide.collecting import Collector
from hedgecast.decide.decision import side_by_side
from hedgecast.inputs import InputError
from hedgecast.measure.audit import Audit, figures
from hedgecast.measure.display import Block, figure
from hedgecast.saving import save
from hedgecast.tables.log import Columns
from hedgecast.tables.names import forecast_names
from hedgecast.tables.writing import check_target, extending


def replay(
    *,
    file: File,
    prob: Prob,
    outcome: Outcome,
    delay: Annotated[int, option("An outcome is known once this many more rows have been forecast.", "N")] = 0,
    issued_at: IssuedAt = None,
    known_at: Annotated[str | None, option("The time at which each outcome became known.", "COL")] = None,
    scale: ProbabilityScale = "probability",
    out: Out = None,
    prefix: Prefix = "",
    model: Annotated[Path | None, option("Save the forecaster, to carry on from here.", "FILE", None, "--save")] = None,
    seed: Seed = 0,
    forecasting: Forecasting,
    stakes: Stakes,
    labels: Labels,
    reading: Reading,
) -> Result:
    """Recalibrate a log as if live: each forecast uses only the outcomes known by then."""
    if delay and known_at:
        raise InputError("pass --delay or --known-at, not both")
    decision = stakes.decision()
    forecaster = forecasting.build(max(len(prob), 2), decision, scale, seed)
    columns = Columns(
        prob, outcome, scale, by=forecasting.by or (), issued_at=issued_at, known_at=known_at, **labels.settings()
    )
    names = forecast_names("forecast", prob, prefix) + ([prefix + "action"] if decision else [])
    with open_log(file, columns, reading) as log, extending(log.table, out, names) as output:
        if model:
            check_target(model, log.table.files)
        before, after = Collector(log.cells, scale, decision), Collector(log.cells, "probability", decision)
        for batch in batches(log, "Replaying"):
            if not len(batch):
                output.add(batch)
                continue
            timed: dict[str, Any] = (
                {} if delay else {name: log.moments(batch[name]) for name in ("issued_at", "known_at")}
            )
            scores = batch["p"] if forecaster.takes_score else None
            batch.values["forecast"] = forecasts = forecaster.replay(
                scores, batch["y"], resolved=batch["y"] >= 0, groups=batch["groups"], delay=delay, **timed
            )
            if out:
                output.add(batch, forecast_columns(forecasts, len(prob), decision))
            known = resolved(batch)
            before.add(known["y"], known["p"])
            after.add(known["y"], known["forecast"])
        require_outcomes(log)
    if model:
        save(forecaster, model)
    audits, status = {"Before": before.audit(), "After": after.audit()}, forecaster.status()
    data = accounting(log) | {side.lower(): found for side, found in audits.items()} | {"forecaster": status}
    blocks: list[Block] = [_headline(*audits.values()), figures(audits), *audits["After"]._binning_note()]
    if before.running and after.running:
        reviews = {"Before": before.running.review(), "After": after.running.review()}
        data["decision"] = {side.lower(): review for side, review in reviews.items()}
        blocks += side_by_side(reviews)
    return Result(data, blocks + status._blocks())


def _headline(before: Audit, after: Audit) -> str:
    change = f" ({after.brier / before.brier - 1:+.1%})" if before.brier else ""
    return (
        f"Recalibrating as the outcomes came in took the Brier score from {figure(before.brier)} to "
        f"{figure(after.brier)}{change}, and the calibration error from {figure(before.calibration_error)} to "
        f"{figure(after.calibration_error)}."
    )
