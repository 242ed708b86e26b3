"""`hedgecast rent-or-buy`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

from hedgecast.cli.apply import write_buy_times
from hedgecast.cli.command import Result
from hedgecast.cli.options import Cluster, File, Html, IssuedAt, Prefix, Reading, TimeUnit, WrittenScale, option
from hedgecast.cli.reading import accounting, check_targets, note_rows, open_log, opened
from hedgecast.cli.screen import note
from hedgecast.decide.rent_or_buy import backtest
from hedgecast.decide.rent_or_buy.learned import RentOrBuy, full_durations
from hedgecast.inputs import InputError
from hedgecast.inputs.errors import CellError
from hedgecast.measure.tally import run_starts
from hedgecast.present import blocks_of
from hedgecast.present.blocks import Block, Grid, formatted
from hedgecast.saving import save
from hedgecast.tables import fields, outcomes
from hedgecast.tables.batches import Batch
from hedgecast.tables.log import Columns, Log
from hedgecast.tables.table import Table


def rent_or_buy(
    *,
    file: File,
    duration: Annotated[str, option("How long each need lasted. An empty cell is a new row.", "COL")],
    price: Annotated[float, option("What buying costs.", "COST")],
    rent: Annotated[float, option("What renting costs, for one unit of the durations.", "COST")] = 1.0,
    unit: TimeUnit = None,
    score: Annotated[
        list[str] | None, option("A model's score, on any scale. Repeat it to rank models. Optional.", "COL")
    ] = None,
    prob: Annotated[
        list[str] | None, option("In place of --score: the chance of outlasting price / rent.", "COL")
    ] = None,
    scale: WrittenScale = "probability",
    objective: Annotated[Literal["ratio", "cost"], option("Minimise the mean ratio, or the total cost.")] = "ratio",
    max_ratio: Annotated[float, option("The most that any row may cost, over hindsight. inf lifts it.", "N")] = 10,
    fit_share: Annotated[float, option("The earlier share of the rows, which the backtest fits on.", "SHARE")] = 0.5,
    issued_at: IssuedAt = None,
    known_at: Annotated[str | None, option("The time at which each need ended.", "COL")] = None,
    cut_short: Annotated[str | None, option("Yes where the duration stops at a purchase.", "COL")] = None,
    cluster: Cluster = None,
    new: Annotated[str | None, option("With --out: the rows to give buy times to, if not FILE's own.", "FILE")] = None,
    out: Annotated[Path | None, option("Write the rows with buy times, learned from all the history.", "FILE")] = None,
    prefix: Prefix = "",
    model: Annotated[
        Path | None, option("Save the learned rule, for `hedgecast apply`.", "FILE", None, "--save")
    ] = None,
    html: Html = None,
    reading: Reading,
) -> Result:
    """Backtest the rules for when to stop renting and buy, on a history that runs oldest first."""
    if score and prob:
        raise InputError("pass --score or --prob, not both")
    if new and not out:
        raise InputError("--new needs --out, the file to write")
    names = score or prob or []
    terms: dict[str, Any] = {"price": price, "rent": rent, "objective": objective}
    terms["max_ratio"] = None if max_ratio == np.inf else max_ratio
    rule = RentOrBuy(**terms)
    if scale != "probability" and not prob:
        raise InputError("--scale is for --prob: a --score may be on any scale")
    meaning: Literal["score", "probability"] = "probability" if prob else "score"
    scales: dict[str, Any] = {"scale": scale if prob else "score", "wanted_scale": meaning}
    columns = Columns(names, **scales, models=True, cluster=cluster, issued_at=issued_at, known_at=known_at)
    with opened(file, [*columns.names, duration, *filter(None, [cut_short])], reading, carry=bool(out)) as table:
        check_targets([*table.files, *map(Path, filter(None, [new]))], out, model, html)
        log, rows = read_history(table, columns, duration, unit, cut_short)
        scores = dict(zip(names, rows["p"].T, strict=True)) if names else {"no score": np.zeros(len(rows))}
        cut = rows["cut_short"] > 0 if cut_short else None
        try:
            lengths = full_durations(rows["duration"], cut, price / rent)
        except CellError as error:
            raise InputError(f"{table.describe(rows.rows[error.position[0]], duration)}, but {error.rule}") from None
        times: dict[str, Any] = {name: log.moments(rows[name]) for name in ("issued_at", "known_at")}
        found = backtest(
            lengths, scores, scale=meaning, fit_share=fit_share, clusters=rows["cluster"], **times, **terms
        )
        data = found.to_dict() | accounting(log)
        best = found.models[0].name
        rule.fit(scores[best], lengths)
        chosen = Columns([best] if names else [], **scales)
        if out and new:
            with open_log(new, chosen, reading, carry=True) as fresh:
                write_buy_times(rule, fresh, out, prefix)
        elif out:
            write_buy_times(rule, Log(table.again(), chosen), out, prefix)
    if model:
        save(rule, model)
    data["rule"] = {"score": best if names else None, "edges": rule.edges_, "buy_times": rule.buy_times_}
    return Result(data, [*blocks_of(found), _learned(rule)], page=(found, html), wrote=[out, model])


def _learned(rule: RentOrBuy) -> Block:
    """Neighbouring bins with the same buy time are shown as one."""
    if len(starts := run_starts(rule.buy_times_)) == 1:
        return (
            f"From all the history, the learned rule buys at {formatted(rule.buy_times_[0])}, in the durations' unit."
        )
    rows = [[f"{rule.edges_[i - 1]:.6g}" if i else "lowest", rule.buy_times_[i]] for i in starts]
    return Grid("The learned rule, from all the history", ["Scores from", "Buy at"], rows)


def read_history(
    table: Table, columns: Columns, duration: str, unit: str | None, cut_short: str | None = None
) -> tuple[Log, Batch]:
    """The log, and those of its rows that have a duration."""
    extra = {"duration": fields.duration(table, duration, unit)}
    log = Log(table, columns, extra | ({"cut_short": outcomes.flag(table, cut_short)} if cut_short else {}))
    rows = log.whole()
    note_rows(log)
    ended = ~np.isnan(rows["duration"])
    log.n_unresolved = int(np.count_nonzero(~ended))
    if not ended.any():
        raise InputError(f"no row of {table.name} has a duration in {duration!r}")
    if log.n_unresolved:
        note(f"{log.n_unresolved:,} of {table.n_rows:,} rows have no duration yet, and are in no figure.")
    lengths = rows["duration"][ended]
    longest = int(np.count_nonzero(lengths == lengths.max()))
    if not cut_short and max(len(lengths) / 20, 10) < longest < len(lengths):
        note(f"Warning: {longest:,} rows last exactly {lengths.max():g}. If a time-out cut them off, pass --cut-short.")
    return log, rows.take(ended)
