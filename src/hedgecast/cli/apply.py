"""`hedgecast apply`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from hedgecast.calibrate.calibrator import Calibrator, WithIntervals
from hedgecast.calibrate.multicalibrator import Multicalibrator
from hedgecast.cli.command import Result
from hedgecast.cli.options import File, OtherScale, Prefix, Reading, option
from hedgecast.cli.reading import accounting, batches, check_targets, open_log
from hedgecast.decide.rent_or_buy.learned import RentOrBuy
from hedgecast.decide.rent_or_buy.terms import break_even_time
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Scale
from hedgecast.saving import load
from hedgecast.tables.columns import Columns
from hedgecast.tables.log import Log
from hedgecast.tables.names import forecast_names, loosely
from hedgecast.tables.writing import extending


def apply(
    *,
    model: Annotated[Path, typer.Argument(metavar="MODEL.json", help="Saved by `hedgecast fit` or `rent-or-buy`.")],
    file: File = None,
    prob: Annotated[
        list[str] | None, option("The column of scores. Repeat it to give one for each class.", "COL")
    ] = None,
    out: Annotated[Path, option("Write the rows, with the calibrated probabilities, to this file.", "FILE")],
    intervals: Annotated[
        bool, option("Also write low and high, for histogram and venn-abers.", None, None, "--intervals")
    ] = False,
    scale: OtherScale = None,
    prefix: Prefix = "",
    reading: Reading,
) -> Result:
    """Add calibrated probabilities, or buy times, to a file. Give the --prob columns in the order used for the fit."""
    calibrator = load(model)
    prob = prob or []
    if (
        not prob
        and len(getattr(calibrator, "buy_times_", ())) != 1
        and not (isinstance(calibrator, RentOrBuy) and calibrator.features_)
    ):
        raise InputError("pass --prob, the column of scores")
    if isinstance(calibrator, RentOrBuy) and not intervals:
        if len(prob) > 1:
            raise InputError("a rent-or-buy rule takes one --prob column: its score")
        columns = Columns(prob, scale=scale, wanted_scale="probability") if scale else Columns(prob, scale="score")
        with open_log(file, replace(columns, features=calibrator.features_), reading, carry=True) as log:
            check_targets([model], out)
            return _result(log, out, write_buy_times(calibrator, log, out, prefix))
    if not isinstance(calibrator, Calibrator | Multicalibrator):
        raise InputError(
            f"{model} holds a {type(calibrator).__name__}, not a calibrator: make one with `hedgecast fit`"
        )
    if intervals and not isinstance(calibrator, WithIntervals):
        raise InputError("--intervals needs a model fitted with --method histogram or venn-abers")
    fitted_columns = list(getattr(calibrator, "columns_", ()))
    if list(map(loosely, prob)) != list(map(loosely, fitted_columns)) and set(map(loosely, prob)) == set(
        map(loosely, fitted_columns)
    ):
        raise InputError(f"{model} was fitted on the columns {fitted_columns}: give --prob in that order")
    features = getattr(calibrator, "features_", ())
    stems = ["calibrated", "low", "high"] if intervals else ["calibrated"]
    names = [name for stem in stems for name in forecast_names(stem, prob, prefix)]
    fitted_on: Scale = calibrator.scale or ("score" if len(prob) == 1 else "probability")
    with (
        open_log(
            file,
            Columns(prob, scale=scale or fitted_on, wanted_scale=fitted_on, features=features),
            reading,
            carry=True,
        ) as log,
        extending(log.table, out, names, also_read=[model]) as output,
    ):
        for batch in batches(log, "Calibrating"):
            context = {"features": batch["features"]} if features else {}
            new = [calibrator.predict(batch["p"], **context)] if len(batch) else []
            if new and intervals and isinstance(calibrator, WithIntervals):
                new += calibrator.predict_interval(batch["p"])
            output.add(batch, [column for array in new for column in np.atleast_2d(array.T)])
    return _result(log, out, names)


def write_buy_times(rule: RentOrBuy, log: Log, out: Path, prefix: str) -> list[str]:
    """Without a score column, every row gets the one buy time. It scales with a row's own price, if it has one."""
    names = [prefix + "buy_time"]
    with extending(log.table, out, names) as output:
        for batch in batches(log, "Timing"):
            found = rule.buy_time(batch["p"], features=batch["features"]) if len(batch) else None
            if found is not None and batch["data"]:
                (prices,) = batch["data"].values()
                found = found * (break_even_time(prices, rule.rent) / rule.break_even)
            output.add(batch, [] if found is None else [np.broadcast_to(found, len(batch))])
    return names


def _result(log: Log, out: Path, names: list[str]) -> Result:
    data = {
        "rows": log.table.n_rows - log.table.n_dropped - log.n_unforecast,
        "out": out,
        "columns": names,
    } | accounting(log)
    return Result(
        data,
        [f"Wrote {log.table.n_rows:,} rows to {out}, with the new column{'s' * (len(names) > 1)} {', '.join(names)}."],
    )
