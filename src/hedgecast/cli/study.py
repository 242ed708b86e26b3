"""`hedgecast study sepsis` and `hedgecast study rent-or-buy`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np

from hedgecast.cli.command import Result
from hedgecast.cli.options import Html, IssuedAt, Reading, Seed, TimeUnit, option
from hedgecast.cli.reading import accounting, check_targets, opened, require_outcomes, resolved
from hedgecast.cli.rent_or_buy import read_history
from hedgecast.inputs import InputError
from hedgecast.tables.columns import Columns
from hedgecast.tables.flights import flights
from hedgecast.tables.log import Log
from hedgecast.theory import rent_or_buy as rent_or_buy_study
from hedgecast.theory import sepsis as sepsis_study

Plot = Annotated[Path | None, option("Also draw the results, to a PNG, SVG or PDF file.", "FILE")]

SEPSIS = Columns(
    ["age_years", "sex_0male_1female", "episode_number"], ["hospital_outcome_1alive_0dead"], "score", models=True
)
WHERE_TO_GET_IT = (
    "Download 'Sepsis Survival Minimal Clinical Records' (Chicco and Jurman 2020), data set 827 of the UCI Machine "
    "Learning Repository, from https://doi.org/10.24432/C53C8N, and pass its primary cohort's CSV file as --data"
)
WAITS = (15.0, 30.0, 60.0, 120.0)


def sepsis(
    *,
    data: Annotated[Path | None, option("The primary cohort of UCI data set 827.", "FILE")] = None,
    splits: Annotated[int, option("The number of random splits.", "N")] = 20,
    seed: Seed = 0,
    plot: Plot = None,
    html: Html = None,
    reading: Reading,
) -> Result:
    """Triage of hospital admissions: a two-valued predictor against a calibrated one, at both thresholds."""
    if data is None or not data.exists():
        raise InputError(f"{f'there is no file {data}' if data else 'the study needs its data'}. {WHERE_TO_GET_IT}")
    check_targets([data], plot, html)
    with opened(str(data), SEPSIS.names, reading) as table:
        check_targets(table.files, plot, html)
        log = Log(table, SEPSIS)
        rows = resolved(log.whole())
        require_outcomes(log)
    found = sepsis_study.sepsis(rows["p"], 1 - rows["y"], splits=splits, seed=seed)
    return _result(found, accounting(log), plot, html)


def rent_or_buy(
    *,
    data: Annotated[str | None, option("A history, oldest first. By default, the built-in flights.", "FILE")] = None,
    duration: Annotated[str, option("Its column of durations.", "COL")] = "duration",
    unit: TimeUnit = None,
    score: Annotated[str | None, option("Its column of scores, if it has one.", "COL")] = None,
    issued_at: IssuedAt = None,
    price: Annotated[
        list[float] | None, option("A break-even time. Repeatable; by default, four that span the durations.", "TIME")
    ] = None,
    seed: Seed = 0,
    plot: Plot = None,
    html: Html = None,
    reading: Reading,
) -> Result:
    """All the rent-or-buy rules across prices, and a case in which conformal advice is no help."""
    if data is None:
        check_targets([], plot, html)
        source = "Minutes waited for the flights that left late (for ever, if cancelled), where buying is to rebook"
        lengths, scores, times = _flight_waits()
        return _result(
            rent_or_buy_study.rent_or_buy(lengths, scores, price or WAITS, source, seed, **times), {}, plot, html
        )
    columns = Columns([score] if score else [], scale="score", issued_at=issued_at)
    with opened(data, [*columns.names, duration], reading) as table:
        check_targets(table.files, plot, html)
        log, rows = read_history(table, columns, duration, unit)
    lengths = rows["duration"]
    scores = rows["p"] if score else np.zeros(len(rows))
    typical = float(f"{np.median(lengths) or lengths.max() or 1:.2g}")
    prices = price or [typical * factor for factor in (0.25, 0.5, 1, 2)]
    found = rent_or_buy_study.rent_or_buy(lengths, scores, prices, table.name, seed, issued_at=rows["issued_at"])
    return _result(found, accounting(log), plot, html)


def _flight_waits() -> tuple[Any, Any, dict[str, Any]]:
    log = flights()
    waits = np.nan_to_num(log["delay_minutes"].astype(np.float64), nan=np.inf)
    late = waits > 0
    issued = log["issued_at"][late].astype("datetime64[m]").astype(np.float64)
    # The forecast comes two hours ahead, and a cancellation is taken to be known within a day.
    known = issued + 120 + np.where(np.isinf(waits[late]), 24 * 60, waits[late])
    return waits[late], log["p"][late], {"issued_at": issued, "known_at": known}


def _result(
    found: sepsis_study.SepsisStudy | rent_or_buy_study.RentOrBuyStudy,
    counts: dict[str, Any],
    plot: Path | None,
    html: Path | None,
) -> Result:
    if plot:
        from hedgecast.report.studies import save_study  # Matplotlib takes half a second to import.

        save_study(found, plot)
    return Result(found.to_dict() | counts, page=(found, html), wrote=[plot])
