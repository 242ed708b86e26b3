"""`hedgecast apply`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from hedgecast.calibrate.calibrator import Calibrator, WithIntervals
from hedgecast.cli.command import Result
from hedgecast.cli.options import File, Prefix, Prob, Reading, option
from hedgecast.cli.reading import accounting, batches, forecast_names, open_log
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Scale
from hedgecast.saving import load
from hedgecast.tables.log import Columns
from hedgecast.tables.writing import extending


def apply(
    *,
    model: Annotated[Path, typer.Argument(metavar="MODEL.json", help="A calibrator saved by `hedgecast fit`.")],
    file: File,
    prob: Prob,
    out: Annotated[Path, option("Write the rows, with the calibrated probabilities, to this file.", "FILE")],
    intervals: Annotated[
        bool, option("Also write low and high, for histogram and venn-abers.", None, None, "--intervals")
    ] = False,
    prefix: Prefix = "",
    reading: Reading,
) -> Result:
    """Add calibrated probabilities to a file. Give the --prob columns in the order used for the fit."""
    calibrator = load(model)
    if not isinstance(calibrator, Calibrator):
        raise InputError(
            f"{model} holds a {type(calibrator).__name__}, not a calibrator: make one with `hedgecast fit`"
        )
    if intervals and not isinstance(calibrator, WithIntervals):
        raise InputError("--intervals needs a model fitted with --method histogram or venn-abers")
    stems = ["calibrated", "low", "high"] if intervals else ["calibrated"]
    names = [name for stem in stems for name in forecast_names(stem, prob, prefix)]
    scale: Scale = calibrator.scale or ("score" if len(prob) == 1 else "probability")
    with (
        open_log(file, Columns(prob, scale=scale), reading) as log,
        extending(log.table, out, names, also_read=[model]) as output,
    ):
        for batch in batches(log, "Calibrating"):
            new = [calibrator.predict(batch["p"])] if len(batch) else []
            if new and intervals and isinstance(calibrator, WithIntervals):
                new += calibrator.predict_interval(batch["p"])
            output.add(batch, [column for array in new for column in np.atleast_2d(array.T)])
    data = {"rows": log.table.n_rows - log.table.n_dropped, "out": out, "columns": names} | accounting(log)
    return Result(
        data,
        [f"Wrote {log.table.n_rows:,} rows to {out}, with the new column{'s' * (len(names) > 1)} {', '.join(names)}."],
    )
