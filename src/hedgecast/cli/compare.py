"""`hedgecast compare`."""

from typing import Annotated

from hedgecast.cli.command import Result
from hedgecast.cli.options import File, Labels, Outcome, ProbabilityScale, Reading, Seed, Stakes, Weight, option
from hedgecast.cli.reading import accounting, open_log, require_outcomes, resolved
from hedgecast.decide.compare import compare as compare_models
from hedgecast.tables.log import Columns


def compare(
    *,
    file: File,
    prob: Annotated[list[str], option("A model's column of probabilities. Repeat it for each model.", "COL")],
    outcome: Outcome,
    issued_at: Annotated[
        str | None, option("The time of each row, so that calibration uses only earlier ones.", "COL")
    ] = None,
    weight: Weight = None,
    scale: ProbabilityScale = "probability",
    seed: Seed = 0,
    stakes: Stakes,
    labels: Labels,
    reading: Reading,
) -> Result:
    """Rank several models on the same yes-or-no outcomes: by score and, given a decision, by its cost."""
    decision = stakes.decision()
    columns = Columns(prob, outcome, scale, models=True, weight=weight, issued_at=issued_at, **labels.settings())
    with open_log(file, columns, reading) as log:
        rows = resolved(log.whole())
        require_outcomes(log)
    models = dict(zip(prob, rows["p"].T, strict=True))
    found = compare_models(
        rows["y"],
        models,
        decision=decision,
        times=rows["issued_at"],
        seed=seed,
        sample_weight=rows["weight"],
        scale=scale,
    )
    return Result(found.to_dict() | accounting(log), found._blocks())
