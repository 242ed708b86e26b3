"""`hedgecast rent-or-buy`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

from hedgecast.cli.apply import write_buy_times
from hedgecast.cli.command import Result
from hedgecast.cli.options import (
    Cluster,
    Features,
    File,
    Html,
    IssuedAt,
    Prefix,
    Reading,
    Seed,
    TimeUnit,
    WrittenScale,
    option,
)
from hedgecast.cli.reading import accounting, check_targets, note_rows, open_log, opened
from hedgecast.cli.screen import note
from hedgecast.decide.rent_or_buy import backtest, backtest_live
from hedgecast.decide.rent_or_buy.learned import RentOrBuy, full_durations
from hedgecast.decide.rent_or_buy.live import LiveRentOrBuy
from hedgecast.inputs import InputError
from hedgecast.inputs.errors import CellError
from hedgecast.inputs.times import SECONDS_IN
from hedgecast.present import blocks_of
from hedgecast.present.blocks import Block
from hedgecast.present.decisions import rule_table
from hedgecast.results import Reported
from hedgecast.saving import save
from hedgecast.tables import fields, outcomes
from hedgecast.tables.batches import Batch
from hedgecast.tables.log import Columns, Log
from hedgecast.tables.table import Table
from hedgecast.tables.writing import extending

NO_BACKTEST = "Some rows were cut short before break-even, so a backtest cannot tell what other rules would have paid."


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
    feature: Features = None,
    live: Annotated[bool, option("Replay a time-out that learns in service.", None, None, "--live")] = False,
    row_price: Annotated[str | None, option("With --live: each row's own price.", "COL")] = None,
    seed: Seed = 0,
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
    rule = RentOrBuy(**terms, seed=seed if feature else None)
    if live and (feature or cut_short or new or len(names) > 1):
        raise InputError("--live takes whole durations and one score at most, and no --feature or --new")
    if row_price and not live:
        raise InputError("--row-price needs --live")
    if scale != "probability" and not prob:
        raise InputError("--scale is for --prob: a --score may be on any scale")
    meaning: Literal["score", "probability"] = "probability" if prob else "score"
    scales: dict[str, Any] = {"scale": scale if prob else "score", "wanted_scale": meaning}
    columns = Columns(
        names,
        **scales,
        models=True,
        features=feature or (),
        amounts=[row_price] if row_price else (),
        cluster=cluster,
        issued_at=issued_at,
        known_at=known_at,
    )
    with opened(file, [*columns.names, duration, *filter(None, [cut_short])], reading, carry=bool(out)) as table:
        check_targets([*table.files, *map(Path, filter(None, [new]))], out, model, html)
        log, rows = read_history(table, columns, duration, unit, cut_short)
        scores = dict(zip(names, rows["p"].T, strict=True)) if names else {"no score": np.zeros(len(rows))}
        options: dict[str, Any] = {name: log.moments(rows[name]) for name in ("issued_at", "known_at")}
        options |= {"fit_share": fit_share, "clusters": rows["cluster"]}
        if live:
            result, found_live = _live(LiveRentOrBuy(**terms, seed=seed), log, rows, unit, options, out, prefix, model)
            return replace(result, page=(found_live, html))

        cut = rows["cut_short"] > 0 if cut_short else None
        try:
            lengths = full_durations(rows["duration"], cut, price / rent)
            found = backtest(lengths, scores, scale=meaning, features=rows["features"], seed=seed, **options, **terms)
        except CellError as error:
            if "cut short" not in error.rule:
                raise
            if html or len(names) > 1:
                raise InputError(
                    f"{table.describe(rows.rows[error.position[0]], duration)}, but {error.rule}"
                ) from None
            found = None
        best = found.models[0].name if found else next(iter(scores))
        rule.fit(scores[best] if names else None, rows["duration"], cut_short=cut, features=rows["features"])
        chosen = Columns([best] if names else [], **scales, features=feature or ())
        if out and new:
            with open_log(new, chosen, reading, carry=True) as fresh:
                write_buy_times(rule, fresh, out, prefix)
        elif out:
            write_buy_times(rule, Log(table.again(), chosen), out, prefix)
    if model:
        save(rule, model)
    data = (found.to_dict() if found else {}) | accounting(log)
    data["rule"] = {"score": best if names else None, "judged_until": rule.judged_until_}
    data["rule"] |= {"features": feature} if feature else {"edges": rule.edges_, "buy_times": rule.buy_times_}
    blocks = blocks_of(found) if found else [NO_BACKTEST]
    return Result(data, [*blocks, _learned(rule)], page=(found, html) if found else None, wrote=[out, model])


def _live(
    rule: LiveRentOrBuy,
    log: Log,
    rows: Batch,
    unit: str | None,
    options: dict[str, Any],
    out: Path | None,
    prefix: str,
    model: Path | None,
) -> tuple[Result, Reported]:
    if log.dated and options["known_at"] is None:
        if unit is None:
            raise InputError("the times are dates, so say which unit the durations are in: pass --unit, or --known-at")
        options["known_at"] = log.moments(rows["issued_at"] + rows["duration"] * SECONDS_IN[unit])
    score = rows["p"][:, 0] if log.columns.scores else None
    price = next(iter(rows["data"].values())) if rows["data"] else None
    found = backtest_live(rule, score, rows["duration"], price=price, **options)
    times = {name: options[name] for name in ("issued_at", "known_at")}
    buy_times = rule.replay(score, rows["duration"], price=price, **times)
    with extending(log.table, out, [prefix + "buy_time"]) as output:
        others = np.setdiff1d(np.arange(log.table.n_rows), rows.rows)
        output.add(Batch(rows.rows, {}, others), [buy_times])
    if model:
        save(rule, model)
    return Result(found.to_dict() | accounting(log), blocks_of(found), wrote=[out, model]), found


def _learned(rule: RentOrBuy) -> Block:
    if rule.features_:
        return "The learned rule gives each row a buy time from its features: --out writes them, and --save the rule."
    return rule_table(rule.edges_, rule.buy_times_)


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
    last = lengths[rows.rows[ended].argmax()]
    if np.count_nonzero(lengths) > 10 and np.isclose(2 * last, lengths.sum(), rtol=1e-4, atol=0):
        note(f"Warning: the last row's duration, {last:g}, is the sum of all the others. If it is a total, remove it.")
    return log, rows.take(ended)
