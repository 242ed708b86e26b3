"""`hedgecast replay`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np

from hedgecast.cli.audit import figures
from hedgecast.cli.command import Result
from hedgecast.cli.forecasters import Forecasting
from hedgecast.cli.options import (
    File,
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
from hedgecast.cli.reading import accounting, batches, forecast_names, open_log, require_outcomes, resolved
from hedgecast.decide.decision import Running, side_by_side
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import probabilities, scores
from hedgecast.measure.display import Block, Grid
from hedgecast.saving import save
from hedgecast.tables.log import Columns
from hedgecast.tables.writing import check_target, extending


def replay(
    *,
    file: File,
    prob: Prob,
    outcome: Outcome,
    delay: Annotated[int, option("An outcome is known once this many more rows have been forecast.", "N")] = 0,
    issued_at: Annotated[str | None, option("The time of each forecast. Rows are taken in this order.", "COL")] = None,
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
    seen: dict[str, list[Any]] = {"y": [], "before": [], "after": []}
    reviews = {side: Running(decision) for side in ("before", "after")} if decision else {}
    with open_log(file, columns, reading) as log, extending(log.table, out, names) as output:
        if model:
            check_target(model, log.table.files)
        for batch in batches(log, "Replaying"):
            if len(batch):
                timed = {} if delay else {name: log.moments(batch[name]) for name in ("issued_at", "known_at")}
                batch.values["before"] = probabilities(scores(batch["p"], scale), scale)
                batch.values["after"] = after = forecaster.replay(
                    batch["p"] if forecaster.takes_score else None,
                    batch["y"],
                    resolved=batch["y"] >= 0,
                    groups=batch["groups"],
                    delay=delay,
                    **timed,  # type: ignore[arg-type]
                )
            if output:
                new = [] if not len(batch) else [1 - after, after] if len(prob) == 2 else list(np.atleast_2d(after.T))
                output.add(batch, new + ([decision.act(after)] if decision and new else []))
            if len(known := resolved(batch)):
                for name, parts in seen.items():
                    parts.append(known[name])
                for side, running in reviews.items():
                    running.update(known["y"], known[side])
        require_outcomes(log)
    if model:
        save(forecaster, model)
    y = np.concatenate(seen["y"])
    sides = {side: figures(y, np.concatenate(seen[side])) for side in ("before", "after")}
    status = forecaster.status()
    data = accounting(log) | sides | {"forecaster": status}
    blocks: list[Block] = [
        Grid("", ["", "Before", "After"], [[k, v, sides["after"][k]] for k, v in sides["before"].items()])
    ]
    if decision:
        data["decision"] = done = {side: review for side, running in reviews.items() if (review := running.review())}
        blocks += side_by_side({side.capitalize(): review for side, review in done.items()})
    return Result(data, blocks + status._blocks())
