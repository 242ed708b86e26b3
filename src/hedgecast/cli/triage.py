"""`hedgecast triage`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

from hedgecast.cli.command import Result
from hedgecast.cli.options import (
    Apart,
    Cluster,
    File,
    Html,
    Labels,
    Prefix,
    Reading,
    Weight,
    WrittenScale,
    option,
)
from hedgecast.cli.reading import accounting, check_targets, note_rows, opened, require_outcomes, resolved
from hedgecast.cli.screen import note
from hedgecast.cli.vetting import require_a_fair_log
from hedgecast.decide.triage import backtest, backtest_queue
from hedgecast.decide.triage.strategy import Triage
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.labels import factorize
from hedgecast.tables import fields
from hedgecast.tables.batches import Fault
from hedgecast.tables.columns import Columns
from hedgecast.tables.log import Log
from hedgecast.tables.writing import extending
from hedgecast.views.blocks import Block, Grid, formatted

FIRST_JOBS = 10
_QUEUE = "A real queue"


def triage(
    *,
    file: File = None,
    prob: Annotated[list[str], option("The chance that a job is high. Repeat it to rank models.", "COL")],
    reveal: Annotated[float, option("The share of a job's work after which its priority shows.", "SHARE")],
    high: Annotated[float, option("What a unit of waiting costs for a high job.", "COST")],
    low: Annotated[float, option("The same for a low job.", "COST")] = 1.0,
    threshold: Annotated[
        str, option("optimal, published, preemptive, non-preemptive or a number.", "WHAT")
    ] = "optimal",
    outcome: Annotated[str | None, option("Whether each job proved high, to backtest the strategies.", "COL")] = None,
    groups: Annotated[
        str | None,
        option("Each label of this column, such as a day, is a queue of its own.", "COL", None, "--groups"),
    ] = None,
    queue_size: Annotated[int | None, option("Backtest on queues of this many jobs, drawn from the file.", "N")] = None,
    cluster: Cluster = None,
    weight: Weight = None,
    length: Annotated[str | None, option("How long each job takes.", "COL", _QUEUE)] = None,
    issued_at: Annotated[str | None, option("When each job arrived, to replay the queue.", "COL", _QUEUE)] = None,
    unit: Annotated[
        Literal["seconds", "minutes", "hours", "days"] | None, option("The unit of the lengths.", None, _QUEUE)
    ] = None,
    workers: Annotated[int, option("How many work the queue.", "N", _QUEUE)] = 1,
    resume: Annotated[
        float, option("The extra work in taking up a job that was set aside, in --unit.", "NUMBER", _QUEUE)
    ] = 0.0,
    max_wait: Annotated[float | None, option("A job this old goes first, in --unit.", "NUMBER", _QUEUE)] = None,
    out: Annotated[
        Path | None, option("Write the jobs in the order to open them, marked to set aside.", "FILE")
    ] = None,
    scale: WrittenScale = "probability",
    prefix: Prefix = "",
    html: Html = None,
    labels: Labels,
    apart: Apart,
    reading: Reading,
) -> Result:
    """Order jobs whose priority shows only once they are opened. Given outcomes, backtest the strategies."""
    strategy = Triage(reveal=reveal, high=high, low=low, threshold=_number_or_name(threshold), resume=resume)
    is_live = bool(issued_at or workers != 1 or max_wait is not None)
    replays = outcome is not None and (is_live or bool(length or resume))
    if is_live and (outcome is None or out):
        mend = "give --outcome" if outcome is None else "leave out --out, since a replay has no plan to write"
        raise InputError(f"--issued-at, --workers and --max-wait replay a history: {mend}")
    if replays and (len(prob) > 1 or groups or queue_size):
        raise InputError("a replay is of one queue, with one --prob: leave out --groups and --queue-size")
    if outcome is None and (len(prob) > 1 or html or queue_size or cluster or weight):
        raise InputError("several --prob columns, --queue-size, --cluster, --weight and --html need --outcome")
    labels.refuse_halves("a job is either high or low")
    columns = Columns(
        prob,
        [outcome] if outcome else (),
        scale,
        "probability",
        models=True,
        issued_at=issued_at,
        cluster=cluster,
        weight=weight,
        groups=[groups] if groups else (),
        meanings=labels.meanings(),
    )
    with opened(
        file, [*columns.names, *filter(None, [length])], reading, apart, columns.outcome, carry=bool(out)
    ) as table:
        log = Log(table, columns, {"length": fields.duration(table, length, unit)} if length else {})
        check_targets(log.table.files, out, html)
        rows = log.whole()
        if length:
            table.reject(rows, [Fault(~(rows["length"] > 0), length, "a job's length must be above 0")])
        note_rows(log)
        found: Any = None
        best = prob[0]
        if outcome is not None:
            require_outcomes(log)
            require_a_fair_log(log)
            known = resolved(rows)
            models = dict(zip(prob, known["p"].T, strict=True))
            queues = known["groups"][groups] if groups else None
            judging = {"clusters": known["cluster"], "sample_weight": known["weight"]}
            if replays:
                if log.n_unresolved or log.n_unforecast:
                    note(
                        "The jobs that are left out took no time in the replay, so the load and the waits are too low."
                    )
                queue: dict[str, Any] = {
                    "lengths": known["length"],
                    "workers": workers,
                    "max_wait": max_wait,
                    "unit": unit,
                }
                arrivals = log.moments(known["issued_at"])
                found = backtest_queue(known["y"], models[best], strategy, issued_at=arrivals, **queue, **judging)
            else:
                found = backtest(known["y"], models, strategy, groups=queues, queue_size=queue_size, **judging)
                best = found.models[0].name
        p = rows["p"][:, prob.index(best)]
        codes = factorize(rows["groups"][groups], groups)[1] if groups else np.zeros(len(p), np.int64)
        turn, resume_after, cost = _turns(strategy, p, rows["length"], codes)
        new = {"turn": turn, "set_aside_if_low": resume_after > 0}
        if length or resume:
            new["resume_after_turn"] = np.ma.masked_equal(resume_after, 0)
        with extending(log.table, out, [prefix + name for name in new], sort=True) as output:
            output.add(rows, list(new.values()))
    aside = int(np.count_nonzero(resume_after))
    data = {"cutoff": strategy.cutoff, "jobs": len(p), "set_aside_if_low": aside, "expected_cost": cost}
    data |= accounting(log)
    if found:
        data |= found.to_dict()
        return Result(data, page=(found, html), wrote=[out], given={"--prob": [best]})
    first = np.argsort(turn)[:FIRST_JOBS]
    shown = [[turn[i], rows.rows[i] + 1, p[i], "set aside" if resume_after[i] else "finish"] for i in first]
    how = (
        f"by falling probability. Of the {aside:,} above {formatted(strategy.cutoff)}, "
        "set aside any that proves low, and finish those before the rest."
    )
    if length or resume:
        how = f"in the order below. {aside:,} are to be set aside if they prove low, and --out says until when."
    blocks: list[Block] = [
        f"Open the {len(p):,} jobs {how} The expected cost is {formatted(cost)}.",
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


def _turns(strategy: Triage, p: Floats, lengths: Floats | None, queue: Ints) -> tuple[Ints, Ints, float]:
    """Each job's turn, from 1 and one queue after another, the turn to resume it after or 0, and the expected cost."""
    turn = np.empty(len(p), np.int64)
    resume_after = np.zeros(len(p), np.int64)
    done = 0
    cost = 0.0
    for rows in np.split(np.argsort(queue, kind="stable"), np.cumsum(np.bincount(queue))[:-1]):
        plan = strategy.plan(p[rows], lengths=None if lengths is None else lengths[rows])
        turn[rows[plan.order]] = done + 1 + np.arange(len(rows))
        resume_after[rows] = np.where(plan.set_aside, done + np.asarray(plan.resume_after), 0)
        done += len(rows)
        cost += plan.expected_cost
    return turn, resume_after, cost
