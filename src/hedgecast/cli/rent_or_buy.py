"""`hedgecast rent-or-buy`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

from hedgecast.cli.apply import write_buy_times
from hedgecast.cli.command import Result
from hedgecast.cli.options import (
    Apart,
    Cluster,
    Delay,
    Features,
    File,
    Html,
    IssuedAt,
    Prefix,
    Reading,
    Seed,
    TimeUnit,
    Weight,
    WrittenScale,
    option,
    parse_delay,
)
from hedgecast.cli.reading import accounting, check_targets, note_rows, open_log, opened
from hedgecast.cli.screen import note
from hedgecast.decide.rent_or_buy import backtest, backtest_live
from hedgecast.decide.rent_or_buy.backtesting import RentOrBuyBacktest
from hedgecast.decide.rent_or_buy.learned import TOO_EARLY, RentOrBuy, cut_too_early
from hedgecast.decide.rent_or_buy.live import LiveRentOrBuy
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.times import SECONDS_IN
from hedgecast.saving import require, save
from hedgecast.tables import fields, outcomes
from hedgecast.tables.batches import Batch
from hedgecast.tables.columns import Columns
from hedgecast.tables.log import Log
from hedgecast.tables.table import Table
from hedgecast.tables.writing import extending
from hedgecast.views.blocks import Block
from hedgecast.views.rent_or_buy import rule_table

NO_BACKTEST = "Some rows were cut short before break-even, so a backtest cannot tell what other rules would have paid."


@dataclass(frozen=True, kw_only=True)
class Prices:
    """The options that say what renting and buying cost, and what to make least."""

    price: Annotated[float, option("What buying costs.", "COST")]
    rent: Annotated[float, option("What renting costs, for one unit of the durations.", "COST")] = 1.0
    row_price: Annotated[str | None, option("Each row's own price. --price is then the usual one.", "COL")] = None
    objective: Annotated[Literal["ratio", "cost"], option("Minimise the mean ratio, or the total cost.")] = "ratio"
    max_ratio: Annotated[float, option("The most that any row may cost, over hindsight. inf lifts it.", "N")] = 10

    def settings(self) -> dict[str, Any]:
        """The same, as a rule takes them."""
        cap = None if self.max_ratio == np.inf else self.max_ratio
        return {"price": self.price, "rent": self.rent, "objective": self.objective, "max_ratio": cap}

    def of(self, rows: Batch) -> Floats | float:
        """Each row's price, or the one for all."""
        return rows["data"][self.row_price] if self.row_price else self.price


@dataclass(frozen=True, kw_only=True)
class History:
    """The options that say which column holds what, and how a backtest is to use them."""

    duration: Annotated[str, option("How long each need lasted. An empty cell is a new row.", "COL")]
    unit: TimeUnit = None
    score: Annotated[
        list[str] | None, option("A model's score, on any scale. Repeat it to rank models. Optional.", "COL")
    ] = None
    prob: Annotated[list[str] | None, option("In place of --score: the chance of outlasting price / rent.", "COL")] = (
        None
    )
    scale: WrittenScale = "probability"
    feature: Features = None
    cut_short: Annotated[str | None, option("Yes where the duration stops at a purchase.", "COL")] = None
    issued_at: IssuedAt = None
    known_at: Annotated[str | None, option("The time at which each need ended.", "COL")] = None
    delay: Delay = None
    cluster: Cluster = None
    weight: Weight = None
    fit_share: Annotated[float, option("The earlier share of the rows, which the backtest fits on.", "SHARE")] = 0.5

    def __post_init__(self) -> None:
        require(not (self.score and self.prob), "pass --score or --prob, not both")
        require(self.prob or self.scale == "probability", "--scale is for --prob: a --score may be on any scale")
        require(not (parse_delay(self.delay) and self.known_at), "pass --delay or --known-at, not both")

    @property
    def models(self) -> list[str]:
        """The columns of scores."""
        return self.score or self.prob or []

    @property
    def meaning(self) -> Literal["score", "probability"]:
        """What those are."""
        return "probability" if self.prob else "score"

    def inputs(self, models: list[str], prices: Prices) -> Columns:
        """The columns from which a rule gives a buy time."""
        scale = self.scale if self.prob else "score"
        amounts = [prices.row_price] if prices.row_price else []
        return Columns(models, (), scale, self.meaning, features=self.feature or (), amounts=amounts)

    def columns(self, prices: Prices) -> Columns:
        """All that a backtest reads, but for the durations."""
        judging: dict[str, Any] = {name: getattr(self, name) for name in ("cluster", "weight", "issued_at", "known_at")}
        return replace(self.inputs(self.models, prices), models=True, **judging)

    def judging(self, log: Log, rows: Batch) -> dict[str, Any]:
        """The arguments that both backtests take."""
        times = {name: log.moments(rows[name]) for name in ("issued_at", "known_at")}
        judged = {"fit_share": self.fit_share, "clusters": rows["cluster"], "sample_weight": rows["weight"]}
        return times | judged | {"delay": parse_delay(self.delay) or 0}


@dataclass(frozen=True)
class Outputs:
    """The options that say what to write."""

    new: Annotated[str | None, option("With --out: the rows to give buy times to, if not FILE's own.", "FILE")] = None
    out: Annotated[Path | None, option("Write the rows with buy times, learned from all the history.", "FILE")] = None
    prefix: Prefix = ""
    model: Annotated[Path | None, option("Save the learned rule, for `hedgecast apply`.", "FILE", None, "--save")] = (
        None
    )
    html: Html = None


def rent_or_buy(
    *,
    file: File = None,
    history: History,
    prices: Prices,
    live: Annotated[bool, option("Backtest a time-out that learns in service.", None, None, "--live")] = False,
    seed: Seed = 0,
    outputs: Outputs,
    apart: Apart,
    reading: Reading,
) -> Result:
    """Backtest the rules for when to stop renting and buy, on a history that runs oldest first."""
    require(outputs.out or not outputs.new, "--new needs --out, the file to write")
    if live and (history.feature or history.cut_short or outputs.new or len(history.models) > 1):
        raise InputError("--live takes whole durations and one score at most, and no --feature or --new")
    if prices.row_price and outputs.model and not live:
        raise InputError("a saved rule has one price: leave out --save or --row-price, or use --live")
    rule = RentOrBuy(**prices.settings(), seed=seed if history.feature else None)
    columns = history.columns(prices)
    names = [*columns.names, history.duration, *filter(None, [history.cut_short])]
    with opened(file, names, reading, apart, [history.duration], carry=bool(outputs.out)) as table:
        sources = [*table.files, *map(Path, filter(None, [outputs.new]))]
        check_targets(sources, outputs.out, outputs.model, outputs.html)
        log, rows = read_history(table, columns, history.duration, history.unit, history.cut_short)
        if live:
            return _live(LiveRentOrBuy(**prices.settings(), seed=seed), log, rows, history, prices, outputs)
        scores = dict(zip(history.models, rows["p"].T, strict=True)) if history.models else {"no score": None}
        found = _backtest(log, rows, history, prices, seed, is_needed=bool(outputs.html) or len(scores) > 1)
        best = found.models[0].name if found else next(iter(scores))
        rule.fit(
            scores[best],
            rows["duration"],
            cut_short=rows["cut_short"],
            features=rows["features"],
            price=prices.of(rows),
        )
        inputs = history.inputs([best] if history.models else [], prices)
        if outputs.out and outputs.new:
            with open_log(outputs.new, inputs, replace(reading, query=None), carry=True) as fresh:
                write_buy_times(rule, fresh, outputs.out, outputs.prefix)
        elif outputs.out:
            write_buy_times(rule, Log(table.again(), inputs), outputs.out, outputs.prefix)
    if outputs.model:
        save(rule, outputs.model)
    data = (found.to_dict() if found else {}) | accounting(log)
    data["rule"] = {"score": best if history.models else None, "judged_until": rule.judged_until_}
    data["rule"] |= (
        {"features": history.feature} if history.feature else {"edges": rule.edges_, "buy_times": rule.buy_times_}
    )
    blocks: list[Block] = [] if found else [NO_BACKTEST]
    is_advised = found is None or found.conclusion == "better"
    if is_advised:
        blocks.append(_learned(rule, history.unit, bool(prices.row_price)))
    elif outputs.out or outputs.model:
        note("Warning: what was written follows the learned rule, which did not beat buying at break-even.")
    return Result(data, blocks, page=(found, outputs.html) if found else None, wrote=[outputs.out, outputs.model])


def _backtest(
    log: Log, rows: Batch, history: History, prices: Prices, seed: int, is_needed: bool
) -> RentOrBuyBacktest | None:
    """There is none if some rows were cut short too early. That is an error if it `is_needed`."""
    if history.cut_short:
        early = cut_too_early(rows["duration"], rows["cut_short"] > 0, prices.of(rows) / prices.rent)
        if early.any() and is_needed:
            raise InputError(f"{log.table.describe(rows.rows[early.argmax()], history.duration)}, but {TOO_EARLY}")
        if early.any():
            return None
    options: dict[str, Any] = prices.settings() | history.judging(log, rows)
    options["price"] = prices.of(rows)
    found = backtest(
        rows["duration"],
        dict(zip(history.models, rows["p"].T, strict=True)) if history.models else None,
        scale=history.meaning,
        cut_short=rows["cut_short"],
        features=rows["features"],
        seed=seed,
        **options,
    )
    return replace(found, unit=history.unit)


def _live(rule: LiveRentOrBuy, log: Log, rows: Batch, history: History, prices: Prices, outputs: Outputs) -> Result:
    options = history.judging(log, rows)
    if log.dated and not (history.known_at or options["delay"]):
        if history.unit is None:
            raise InputError("the times are dates, so say which unit the durations are in: pass --unit, or --known-at")
        options["known_at"] = log.moments(rows["issued_at"] + rows["duration"] * SECONDS_IN[history.unit])
    score = rows["p"][:, 0] if history.models else None
    found = replace(backtest_live(rule, score, rows["duration"], price=prices.of(rows), **options), unit=history.unit)
    is_in_rows = isinstance(options["delay"], int) and options["delay"] > 0
    timing = {name: options[name] for name in (["delay"] if is_in_rows else ["delay", "issued_at", "known_at"])}
    buy_times = rule.replay(score, rows["duration"], price=prices.of(rows), **timing)
    with extending(log.table, outputs.out, [outputs.prefix + "buy_time"]) as output:
        others = np.setdiff1d(np.arange(log.table.n_rows), rows.rows)
        output.add(Batch(rows.rows, {}, others), [buy_times])
    if outputs.model:
        save(rule, outputs.model)
    data = found.to_dict() | accounting(log)
    return Result(data, page=(found, outputs.html), wrote=[outputs.out, outputs.model])


def _learned(rule: RentOrBuy, unit: str | None, prices_vary: bool) -> Block:
    if rule.features_:
        return "The learned rule gives each row a buy time from its features: --out writes them, and --save the rule."
    return rule_table(rule.edges_, rule.buy_times_, unit, rule.break_even if prices_vary else None)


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
