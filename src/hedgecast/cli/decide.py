"""`hedgecast decide`."""

from typing import Annotated, Any

import numpy as np

from hedgecast.cli.command import Result
from hedgecast.cli.options import (
    Apart,
    Capacities,
    File,
    Html,
    Labels,
    Out,
    Prefix,
    Prob,
    ProbabilityScale,
    Reading,
    Stakes,
    TrialCounts,
    Weight,
    amount_columns,
    option,
    parse_capacity,
)
from hedgecast.cli.reading import (
    accounting,
    batches,
    check_targets,
    open_log,
    outcomes_in,
    require_outcomes,
    resolved,
)
from hedgecast.cli.vetting import require_a_fair_log
from hedgecast.decide.advice import Costs
from hedgecast.decide.capacity import Capacity
from hedgecast.decide.decision import Decision
from hedgecast.decide.reviews import Review
from hedgecast.decide.running import Running
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Ints, probabilities, scores
from hedgecast.inputs.sample import with_zero_weights
from hedgecast.inputs.spans import Period
from hedgecast.tables.batches import Batch
from hedgecast.tables.columns import Columns
from hedgecast.tables.log import Log
from hedgecast.tables.writing import Output, extending
from hedgecast.views.decisions import capacity_notes


def decide(
    *,
    file: File = None,
    prob: Prob,
    outcome: Annotated[list[str] | None, option("The column of outcomes, to see what the actions cost.", "COL")] = None,
    capacity: Capacities = None,
    issued_at: Annotated[
        str | None, option("With --capacity: each row's time. It is then for each day.", "COL")
    ] = None,
    period: Annotated[Period | None, option("With --issued-at: how often the capacity comes.")] = None,
    weight: Weight = None,
    trials: TrialCounts = None,
    scale: ProbabilityScale = "probability",
    out: Out = None,
    prefix: Prefix = "",
    html: Html = None,
    stakes: Stakes,
    labels: Labels,
    apart: Apart,
    reading: Reading,
) -> Result:
    """Choose the best action for each row and, given outcomes, show the cost and the regret."""
    decision = stakes.decision()
    if decision is None:
        raise InputError("give each action's cost if the outcome is no, then yes: --cost ignore=0,4 --cost review=1,1")
    if capacity and (weight or trials):
        raise InputError("--capacity counts rows, so it cannot go with --weight or --trials")
    if (issued_at or period) and not capacity:
        raise InputError("--issued-at and --period say how often the capacity comes: give --capacity too")
    columns = Columns(
        prob,
        outcome or (),
        scale,
        weight=weight,
        trials=trials,
        amounts=amount_columns(decision),
        issued_at=issued_at,
        meanings=labels.meanings(),
    )
    with (
        open_log(file, columns, reading, apart, carry=bool(out)) as log,
        extending(log.table, out, [prefix + "action"]) as output,
    ):
        check_targets(log.table.files, out, html)
        limits = parse_capacity(capacity, decision)
        costs = Costs(decision, limits, is_weighted=weight is not None)
        if capacity or (decision.columns and outcome):
            review, worth = _all_at_once(decision, log, output, limits, period, costs)
        else:
            review, worth = _in_batches(decision, log, output, costs), {}
        if outcome:
            require_outcomes(log)
            require_a_fair_log(log)
    data: dict[str, Any] = accounting(log)
    if decision.n_classes == 2 and not (decision.columns or capacity):
        data["thresholds"] = decision.thresholds
    data |= review.to_dict() if review else {"capacity_worth": worth}
    page = (costs.advice(review), html) if costs.has_rows or html else None
    return Result(data, capacity_notes(worth), page=page, wrote=[out])


def _add_costs(costs: Costs, rows: Batch, log: Log, chosen: Ints | None = None) -> None:
    """If the log has outcomes, a row that lacks one has no weight."""
    decision = costs.decision
    p = probabilities(scores(rows["p"], log.columns.scale), log.columns.scale)
    amounts = decision.table.amounts_in(rows["data"], p)
    weights = np.ones(len(p)) if rows["weight"] is None else rows["weight"]
    chances = p
    if log.columns.outcome:
        weights = weights * (rows["y"] >= 0)
        happened = np.maximum(rows["y"], 0)
        chances = happened.astype(np.float64) if p.ndim == 1 else np.eye(p.shape[1])[happened]
    if (counted := rows["counts"]) is not None:
        chances = counted.yeses / np.maximum(counted.trials, 1)
        weights = weights * counted.trials
    best = decision.choose(p, amounts)
    costs.add(chances, amounts, best if chosen is None else chosen, best, weights)


def _in_batches(decision: Decision, log: Log, output: Output, costs: Costs) -> Review | None:
    scale = log.columns.scale
    running = Running(decision)
    for batch in batches(log, "Deciding"):
        output.add(batch, [decision.act(batch["p"], scale=scale, data=batch["data"]) if len(batch) else ()])
        if len(batch):
            _add_costs(costs, batch, log)
        if log.columns.outcome and len(known := resolved(batch)):
            running.update(outcomes_in(known), probabilities(scores(known["p"], scale), scale), known["weight"])
    return running.review() if log.columns.outcome else None


def _all_at_once(
    decision: Decision,
    log: Log,
    output: Output,
    capacity: dict[str, int] | None,
    period: Period | None,
    costs: Costs,
) -> tuple[Review | None, dict[Any, float]]:
    """The review, if there are outcomes, and otherwise what more capacity is worth."""
    rows = log.whole()
    p = probabilities(scores(rows["p"], log.columns.scale), log.columns.scale)
    times = log.moments(rows["issued_at"])
    limits = Capacity.read(capacity, decision.actions, p, times, period)
    amounts = decision.table.amounts_in(rows["data"], p)
    chosen = decision.choose(p, amounts, limits)
    output.add(rows, [np.array(decision.actions)[chosen]])
    if times is not None:
        costs.period = period or ("day" if times.dtype.kind == "M" else "period")
    _add_costs(costs, rows, log, chosen)
    if not log.columns.outcome:
        worth = limits.worth(decision.table.expected(p, amounts), chosen).tolist() if limits else []
        return None, dict(zip(capacity or (), worth, strict=True))
    require_outcomes(log)
    # A row that has no outcome yet is not judged, but it does use capacity.
    weights = (rows["y"] >= 0) * (1.0 if rows["weight"] is None else rows["weight"])
    ties: Any = "half" if decision.n_classes == 2 else None
    y = np.maximum(rows["y"], 0) if rows["counts"] is None else rows["counts"]
    sample = with_zero_weights(y, p, weights, "probability", None, None, ties, is_batch=True)
    return decision.review_of_rows(sample, amounts, limits), {}
