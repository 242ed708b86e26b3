"""What the commands do with a log of quantities."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from hedgecast.cli.command import Result, typed_options
from hedgecast.cli.forecasters import Forecasting, compact_times
from hedgecast.cli.options import Apart, Reading, fails_on, number_or_column, option, parse_age, parse_delay
from hedgecast.cli.reading import check_targets, opened
from hedgecast.cli.screen import note
from hedgecast.decide.quantile_comparison import compare_quantiles
from hedgecast.decide.quantity import QuantityDecision
from hedgecast.inputs import InputError
from hedgecast.inputs.labels import crossed
from hedgecast.inputs.spans import Period
from hedgecast.measure.quantile_audit import audit_quantiles
from hedgecast.online.delays import require_a_delay
from hedgecast.online.loss_backtesting import Replayed, timing_of
from hedgecast.online.quantile_backtesting import judge_quantiles
from hedgecast.online.quantiles import QuantileRecalibrator
from hedgecast.saving import require, save
from hedgecast.tables.quantities import QuantityColumns, QuantityLog, by_level, quantile_columns
from hedgecast.tables.table import Table
from hedgecast.tables.writing import extending

_PANEL = "Quantities"
# The options that mean nothing for a quantity.
FOR_PROBABILITIES = {
    *("--prob", "--scale", "--trials", "--reference", "--model", "--models", "--n-classes", "--method"),
    *("--positive", "--negative", "--classes", "--ties", "--predicted", "--void", "--on-expiry", "--as-of"),
    *("--cost", "--utility", "--hides", "--explore", "--explore-up-to", "--capacity", "--per", "--row-price"),
    *("--fail-above", "--fail-ratio", "--within-periods"),
}


@dataclass(frozen=True)
class Quantities:
    """The options that say where a log has its forecasts of a quantity."""

    quantiles: Annotated[
        list[str] | None,
        option(
            "In place of --prob: how the quantiles' columns begin, such as q for q0.1, or m for m-lo-80.",
            "PREFIX",
            _PANEL,
        ),
    ] = None
    quantile: Annotated[list[str] | None, option("Or one level and its column. Repeatable.", "LEVEL=COL", _PANEL)] = (
        None
    )
    point: Annotated[list[str] | None, option("Or a column of point forecasts.", "COL", _PANEL)] = None
    series: Annotated[
        list[str] | None,
        option("What each row is a forecast of, such as a store or a horizon. Repeatable.", "COL", _PANEL),
    ] = None

    def __bool__(self) -> bool:
        return bool(self.quantiles or self.quantile or self.point)

    def models_in(
        self, table: Table, levels: Sequence[float] | None
    ) -> tuple[dict[str, list[str]], list[float] | None]:
        """Each model's columns, and the `levels`, which are those that the models share unless they are given."""
        found = {prefix: quantile_columns(prefix, table.as_given.header) for prefix in self.quantiles or ()}
        if self.quantile:
            found["the quantiles"] = by_level(dict(map(_column_and_level, self.quantile)))
        if found and levels is None:
            levels = sorted(set.intersection(*map(set, found.values())))
            require(levels, "the models have no level in common")
        for name, columns in found.items():
            if missing := [level for level in levels or () if level not in columns]:
                raise InputError(f"{name!r} has no column for the level {missing[0]:g}: its levels are {list(columns)}")
        models = {name: [columns[level] for level in levels or ()] for name, columns in found.items()}
        return models | {name: [name] for name in self.point or ()}, None if levels is None else list(levels)


@dataclass(frozen=True)
class Amounts:
    """The options that describe a quantity, and a decision about it."""

    level: Annotated[
        list[float] | None, option("A level to use. Repeatable. By default, those of the columns.", "LEVEL", _PANEL)
    ] = None
    under: Annotated[str | None, option("The cost of each unit too few: a number, or a column.", "COST", _PANEL)] = None
    over: Annotated[str | None, option("The cost of each unit too many.", "COST", _PANEL)] = None
    lowest: Annotated[float | None, option("The least that an outcome can be, such as 0.", "X", _PANEL)] = None

    @property
    def levels(self) -> list[float] | None:
        """Those that were given, rounded and ascending."""
        return list(by_level({f"--level {level}": level for level in self.level})) if self.level else None

    def decision(self) -> QuantityDecision | None:
        """The decision, or None if there is none."""
        if self.under is None and self.over is None:
            return None
        if self.under is None or self.over is None:
            raise InputError("--under and --over go together: the cost of a unit too few, and of one too many")
        return QuantityDecision(under=number_or_column(self.under), over=number_or_column(self.over))

    def forecaster(
        self, levels: list[float] | None, forecasting: Forecasting, seed: int | None
    ) -> QuantileRecalibrator:
        """The one that these options describe."""
        return QuantileRecalibrator(
            levels=levels,
            decision=self.decision(),
            lowest=self.lowest,
            groups=forecasting.groups,
            features=forecasting.feature,
            seed=seed,
            settle_after=parse_age(forecasting.settle_after, "--settle-after"),
            expire_after=parse_age(forecasting.expire_after, "--expire-after"),
        )


def is_quantity(quantities: Quantities, amounts: Amounts, has_probabilities: Any, *refused: str) -> bool:
    """Whether a command is about a quantity. Options for the other kind, and those `refused`, are errors."""
    if quantities:
        refuse_options(*refused)
    elif (quantities, amounts) != (Quantities(), Amounts()) or not has_probabilities:
        raise InputError("give --prob for probabilities or, for a quantity, --quantiles, --quantile or --point")
    return bool(quantities)


def refuse_options(*others: str) -> None:
    """Refuse those that were typed, and mean nothing for a quantity."""
    if typed := sorted(typed_options() & {*FOR_PROBABILITIES, *others}):
        raise InputError(f"{typed[0]} is for probabilities, and does not go with a quantity here")


@dataclass(frozen=True)
class Source:
    """A log of quantities, as the options describe it."""

    file: str | None
    quantities: Quantities
    amounts: Amounts
    reading: Reading
    apart: Apart

    @contextmanager
    def open(
        self, outcome: list[str], labels: Sequence[str], is_one_model: bool = True, **roles: Any
    ) -> Iterator[tuple[QuantityLog, list[str], list[float] | None]]:
        """The log, its models' names, and their levels."""
        require(len(outcome) == 1, "a quantity has one column of outcomes")
        decision = self.amounts.decision()
        costs = decision.columns if decision else ()
        columns = QuantityColumns((), outcome[0], self.amounts.lowest, labels, costs, **roles)
        with opened(self.file, columns.names, self.reading, self.apart, outcome, carry=True) as table:
            models, levels = self.quantities.models_in(table, self.amounts.levels)
            require(
                len(models) == 1 or not is_one_model, "give one model's forecasts: `hedgecast compare` takes several"
            )
            log = QuantityLog(table, replace(columns, models=list(models.values())))
            require(len(log.rows), f"no row of {table.name} has a forecast")
            require(not np.isnan(log.rows["y"]).all(), f"no row of {table.name} has an outcome in {outcome[0]!r} yet")
            yield log, list(models), levels


def audit(
    source: Source,
    outcome: list[str],
    groups: list[str] | None,
    html: Path | None,
    fail_on: str | None,
    period: Period | None,
    tolerance: float | None,
    **roles: Any,
) -> Result:
    """`hedgecast audit`. Its series are judged as groups."""
    labels = [*(groups or ()), *(source.quantities.series or ())]
    with source.open(outcome, labels, **roles) as (log, _, levels):
        check_targets(log.table.files, html)
        require(levels, "say which quantile a point forecast is meant to be, as in --level 0.5")
        counts = accounting(log)
        log.rows = log.rows.take(~np.isnan(log.rows["y"]))
    named = log.named("labels", labels)
    found = audit_quantiles(
        log.rows["y"],
        log.quantiles(),
        levels,
        groups=named and crossed(list(named.values())),
        period=period,
        tolerance=tolerance,
        **_judging(log, source.amounts),
    )
    if has_failed := fails_on(found.conclusion, fail_on):
        note(f"Failed: the conclusion is: {found.conclusion}.")
    return Result(found.to_dict() | counts, exit_code=int(has_failed), page=(found, html))


def compare(source: Source, outcome: list[str], html: Path | None, **roles: Any) -> Result:
    """`hedgecast compare`."""
    with source.open(outcome, (), is_one_model=False, **roles) as (log, names, levels):
        check_targets(log.table.files, html)
        counts = accounting(log)
        log.rows = log.rows.take(~np.isnan(log.rows["y"]))
    models = {name: log.quantiles(place) for place, name in enumerate(names)}
    found = compare_quantiles(log.rows["y"], models, levels or [0.5], **_judging(log, source.amounts))
    return Result(found.to_dict() | counts, page=(found, html))


def backtest(
    source: Source,
    outcome: list[str],
    forecasting: Forecasting,
    seed: int,
    delay: str | None,
    period: Period | None,
    prefix: str,
    out: Path | None,
    model: Path | None,
    html: Path | None,
    **roles: Any,
) -> Result:
    """`hedgecast backtest`."""
    series = source.quantities.series or ()
    late = parse_delay(delay)
    blank = source.amounts.forecaster(None, forecasting, seed)
    require_a_delay(blank, late, roles["known_at"], roles["settle_at"])
    groups, features = blank.groups or (), blank.features or ()
    with source.open(outcome, [*series, *groups], features=features, compact=compact_times(blank), **roles) as (
        log,
        _,
        levels,
    ):
        forecaster = source.amounts.forecaster(levels, forecasting, seed)
        judging = _judging(log, source.amounts)
        times = timing_of(forecaster, late, judging["times"], log.times("known_at"), log.times("settle_at"))
        inputs = {"series": log.named("labels", series), "groups": log.named("labels", groups), "data": judging["data"]}
        with extending(log.table, out, new_names(forecaster, prefix)) as output:
            check_targets(log.table.files, out, model, html)
            is_known = ~np.isnan(log.rows["y"])
            replayed = Replayed.of(
                forecaster,
                log.quantiles(),
                log.rows["y"],
                is_known,
                features=log.named("features", features),
                **times,
                **inputs,
            )
            output.add(log.rows, new_columns(replayed.forecasts))
        counts = accounting(log)
    if model:
        save(forecaster, model)
    found = judge_quantiles(
        forecaster,
        replayed,
        issued_at=judging["times"],
        clusters=judging["clusters"],
        period=period,
        sample_weight=judging["sample_weight"],
        **inputs,
    )
    return Result(found.to_dict() | counts, page=(found, html), wrote=[out, model])


def new_names(forecaster: QuantileRecalibrator, prefix: str) -> list[str]:
    """The columns that are added to a file."""
    names = [f"forecast_{suffix}" for suffix in forecaster.algorithm.kind.suffixes]
    return [prefix + name for name in names + ["action"] * bool(forecaster.decision)]


def new_columns(forecasts: Any) -> list[Any]:
    """Their values."""
    actions = getattr(forecasts, "action", None)
    return [*np.asarray(forecasts).T, *([] if actions is None else [actions.astype(np.float64)])]


def accounting(log: QuantityLog) -> dict[str, Any]:
    """What became of the rows, which is also noted."""
    unresolved = 0 if log.rows["y"] is None else int(np.isnan(log.rows["y"]).sum())
    for what, count in {
        "have no forecast, and are left out": log.n_unforecast,
        "have no outcome yet": unresolved,
    }.items():
        if count:
            note(f"{count:,} of {log.table.n_rows:,} rows {what}.")
    return {
        "rows_read": log.table.n_rows,
        "rows_without_outcome": unresolved,
        "rows_dropped": log.table.n_dropped,
        "rows_without_forecast": log.n_unforecast,
    }


def _judging(log: QuantityLog, amounts: Amounts) -> dict[str, Any]:
    return {
        "decision": amounts.decision(),
        "data": log.named("amounts", log.columns.amounts),
        "clusters": log.rows["cluster"],
        "times": log.times("issued_at"),
        "sample_weight": log.rows["weight"],
    }


def _column_and_level(text: str) -> tuple[str, float]:
    level, _, name = text.partition("=")
    try:
        return name, float(level.removesuffix("%")) / (100 if level.endswith("%") else 1)
    except ValueError:
        raise InputError(f"--quantile {text!r} must be a level and a column, as in 0.9=high") from None
