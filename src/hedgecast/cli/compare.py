"""`hedgecast compare`."""

from typing import Annotated

import numpy as np

from hedgecast.cli import quantities as of_quantities
from hedgecast.cli.command import Result
from hedgecast.cli.options import (
    Apart,
    Cluster,
    Delay,
    File,
    Groups,
    Html,
    Labels,
    Outcome,
    Periods,
    ProbabilityScale,
    Reading,
    Seed,
    Stakes,
    TrialCounts,
    Weight,
    amount_columns,
    option,
    parse_delay,
)
from hedgecast.cli.quantities import Amounts, Quantities, Source, is_quantity
from hedgecast.cli.reading import (
    accounting,
    as_read,
    check_targets,
    crossed_groups,
    open_log,
    outcomes_in,
    require_outcomes,
    resolved,
)
from hedgecast.cli.vetting import require_a_fair_log
from hedgecast.decide.compare import compare as compare_models
from hedgecast.inputs import InputError
from hedgecast.tables.columns import Columns
from hedgecast.views.comparisons import needs_calibration


def compare(
    *,
    file: File = None,
    prob: Annotated[
        list[str] | None, option("A model's column of probabilities. Repeat it for each model.", "COL")
    ] = None,
    model: Annotated[
        list[str] | None,
        option("In place of --prob: a model's name, and its column for each class. Repeat it.", "NAME=A,B,C"),
    ] = None,
    outcome: Outcome,
    groups: Groups = None,
    cluster: Cluster = None,
    issued_at: Annotated[
        str | None, option("The time of each forecast: allow for shared shocks, and calibrate on earlier rows.", "COL")
    ] = None,
    delay: Delay = None,
    period: Periods = None,
    weight: Weight = None,
    trials: TrialCounts = None,
    scale: ProbabilityScale = "probability",
    html: Html = None,
    seed: Seed = 0,
    stakes: Stakes,
    quantities: Quantities,
    amounts: Amounts,
    labels: Labels,
    apart: Apart,
    reading: Reading,
) -> Result:
    """Rank several models on the same outcomes: by score and, given a decision, by its cost.

    A model's cell may be empty. Two models are compared on the rows that both have.
    """
    if is_quantity(quantities, amounts, prob or model, "--groups", "--series", "--period", "--delay"):
        source = Source(file, quantities, amounts, reading, apart)
        return of_quantities.compare(source, outcome, html, weight=weight, cluster=cluster, issued_at=issued_at)
    decision = stakes.decision()
    names, scores = _models(prob or [], model or [])
    columns = Columns(
        scores,
        outcome,
        scale,
        models=True,
        per_model=len(scores) // len(names),
        gaps=True,
        weight=weight,
        trials=trials,
        amounts=amount_columns(decision),
        groups=groups or (),
        cluster=cluster,
        issued_at=issued_at,
        meanings=labels.meanings(),
    )
    with open_log(file, columns, reading, apart) as log:
        check_targets(log.table.files, html)
        rows = resolved(log.whole())
        require_outcomes(log)
        require_a_fair_log(log)
    found = compare_models(
        outcomes_in(rows),
        dict(zip(names, np.hsplit(rows["p"], len(names)), strict=True)),
        decision=decision,
        data=rows["data"],
        groups=crossed_groups(rows),
        clusters=rows["cluster"],
        times=log.moments(rows["issued_at"]),
        delay=parse_delay(delay) or 0,
        period=period,
        seed=seed,
        sample_weight=rows["weight"],
        scale=scale,
        **as_read(log),
    )
    to_calibrate = next(filter(needs_calibration, found.models), found.models[0])
    first = names.index(to_calibrate.name) * columns.per_model
    given = {"--prob": scores[first : first + columns.per_model]}
    return Result(found.to_dict() | accounting(log), page=(found, html), given=given)


def _models(probs: list[str], models: list[str]) -> tuple[list[str], list[str]]:
    """The models' names, and all their columns in order."""
    if bool(probs) == bool(models):
        raise InputError("give each model with --prob COL or, for several classes, with --model NAME=A,B,C")
    if probs:
        return probs, probs
    columns = {}
    for text in models:
        name, _, listed = text.partition("=")
        if not (name and listed) or name in columns:
            raise InputError(f"--model {text!r} must be a name of its own and its columns, as in old=home,draw,away")
        columns[name] = listed.split(",")
    if len(set(map(len, columns.values()))) > 1:
        raise InputError("each --model needs the same number of columns: one for each class")
    return list(columns), [column for each in columns.values() for column in each]
