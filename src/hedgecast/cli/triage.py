"""`hedgecast triage`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np

from hedgecast.cli.command import Result
from hedgecast.cli.options import File, Html, Labels, Prefix, Reading, WrittenScale, option
from hedgecast.cli.reading import accounting, check_targets, open_log, require_outcomes, resolved
from hedgecast.decide.triage import backtest
from hedgecast.decide.triage.strategy import Triage
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.labels import factorize
from hedgecast.present import blocks_of
from hedgecast.present.blocks import Block, Grid, formatted
from hedgecast.tables.log import Columns
from hedgecast.tables.writing import extending

FIRST_JOBS = 10


def triage(
    *,
    file: File,
    prob: Annotated[list[str], option("The chance that a job is high. Repeat it to rank models.", "COL")],
    reveal: Annotated[float, option("The share of a job's work after which its priority shows.", "SHARE")],
    high: Annotated[float, option("What a unit of waiting costs for a high job.", "COST")],
    low: Annotated[float, option("The same for a low job.", "COST")] = 1.0,
    threshold: Annotated[
        str, option("optimal, published, preemptive, non-preemptive or a number.", "WHAT")
    ] = "optimal",
    outcome: Annotated[str | None, option("Whether each job proved high, to backtest the strategies.", "COL")] = None,
    by: Annotated[str | None, option("Each label of this column, such as a day, is a queue of its own.", "COL")] = None,
    queue_size: Annotated[int | None, option("Backtest on queues of this many jobs, drawn from the file.", "N")] = None,
    out: Annotated[
        Path | None, option("Write the jobs in the order to open them, marked to set aside.", "FILE")
    ] = None,
    scale: WrittenScale = "probability",
    prefix: Prefix = "",
    html: Html = None,
    labels: Labels,
    reading: Reading,
) -> Result:
    """Order jobs whose priority shows only once they are opened. Given outcomes, backtest the strategies."""
    strategy = Triage(reveal=reveal, high=high, low=low, threshold=_number_or_name(threshold))
    if outcome is None and (len(prob) > 1 or html or queue_size):
        raise InputError("several --prob columns, --queue-size and --html are for a backtest, which needs --outcome")
    labels.refuse_halves("a job is either high or low")
    columns = Columns(
        prob,
        [outcome] if outcome else (),
        scale,
        "probability",
        models=True,
        by=[by] if by else (),
        meanings=labels.meanings(),
    )
    with open_log(file, columns, reading, carry=bool(out)) as log:
        check_targets(log.table.files, out, html)
        rows = log.whole()
        found = None
        best = prob[0]
        if outcome is not None:
            require_outcomes(log)
            known = resolved(rows)
            models = dict(zip(prob, known["p"].T, strict=True))
            queues = known["groups"][by] if by else None
            found = backtest(known["y"], models, strategy, queues=queues, queue_size=queue_size)
            best = found.models[0].name
        p = rows["p"][:, prob.index(best)]
        turn, cost = _turns(strategy, p, factorize(rows["groups"][by], by)[1] if by else np.zeros(len(p), np.int64))
        with extending(log.table, out, [prefix + "turn", prefix + "set_aside_if_low"], sort=True) as output:
            output.add(rows, [turn, p > strategy.cutoff])
    aside = int(np.count_nonzero(p > strategy.cutoff))
    data = {"cutoff": strategy.cutoff, "jobs": len(p), "set_aside_if_low": aside, "expected_cost": cost}
    data |= accounting(log)
    if found:
        return Result(data | found.to_dict(), blocks_of(found), page=(found, html), wrote=[out])
    first = np.argsort(turn)[:FIRST_JOBS]
    shown = [[turn[i], rows.rows[i] + 1, p[i], "set aside" if p[i] > strategy.cutoff else "finish"] for i in first]
    blocks: list[Block] = [
        f"Open the {len(p):,} jobs by falling probability. Of the {aside:,} above {formatted(strategy.cutoff)}, "
        "set aside any that proves low, and finish those before the rest. "
        f"The expected cost is {formatted(cost)}.",
        Grid(
            "The first jobs (--out writes them all)", ["Turn", "Job in the file", "Chance", "If it proves low"], shown
        ),
    ]
    return Result(data, blocks, wrote=[out])


def _number_or_name(text: str) -> Any:
    try:
        return float(text)
    except ValueError:
        return text.strip().lower()


def _turns(strategy: Triage, p: Floats, queue: Ints) -> tuple[Ints, float]:
    """Each job's turn, from 1 and one queue after another, and the expected cost of all the queues."""
    turn = np.empty(len(p), np.int64)
    done = 0
    cost = 0.0
    for rows in np.split(np.argsort(queue, kind="stable"), np.cumsum(np.bincount(queue))[:-1]):
        plan = strategy.plan(p[rows])
        turn[rows[plan.order]] = done + 1 + np.arange(len(rows))
        done = done + len(rows)
        cost = cost + plan.expected_cost
    return turn, cost
