"""`hedgecast audit`."""

from typing import Annotated

from hedgecast.cli.command import Result
from hedgecast.cli.options import (
    By,
    Cluster,
    Features,
    File,
    Html,
    Labels,
    Outcome,
    Periods,
    Prob,
    ProbabilityScale,
    Reading,
    Stakes,
    Weight,
    amount_columns,
    option,
)
from hedgecast.cli.reading import (
    accounting,
    batches,
    check_targets,
    crossed_groups,
    open_log,
    require_outcomes,
    resolved,
)
from hedgecast.cli.screen import note
from hedgecast.decide.collecting import Collector
from hedgecast.inputs import limits
from hedgecast.inputs.options import real
from hedgecast.measure.audit import Audit
from hedgecast.measure.periods import check_period
from hedgecast.measure.scores import ratio_of
from hedgecast.present import blocks_of
from hedgecast.present.blocks import formatted
from hedgecast.tables.log import Columns


def audit(
    *,
    file: File,
    prob: Prob,
    outcome: Outcome,
    by: By = None,
    feature: Features = None,
    cluster: Cluster = None,
    issued_at: Annotated[
        str | None, option("The time of each forecast: allow for shared shocks, and audit each period.", "COL")
    ] = None,
    period: Periods = None,
    reference: Annotated[
        list[str] | None, option("Other forecasts to measure skill against: one column for each --prob.", "COL")
    ] = None,
    weight: Weight = None,
    scale: ProbabilityScale = "probability",
    fail_above: Annotated[float | None, option("Exit with 1 if the calibration error is above this.", "ERROR")] = None,
    fail_ratio: Annotated[
        float | None,
        option("For rare events: exit with 1 if the mean forecast is over this many times too high or too low.", "N"),
    ] = None,
    html: Html = None,
    stakes: Stakes,
    labels: Labels,
    reading: Reading,
) -> Result:
    """Measure how far a log's probabilities can be trusted."""
    if fail_above is not None:
        real(fail_above, "--fail-above", 0, 1)
    if fail_ratio is not None:
        real(fail_ratio, "--fail-ratio", 1)
    decision = stakes.decision()
    columns = Columns(
        prob,
        outcome,
        scale,
        reference=reference or (),
        weight=weight,
        amounts=amount_columns(decision),
        by=by or (),
        features=feature or (),
        cluster=cluster,
        issued_at=issued_at,
        meanings=labels.meanings(),
    )
    with open_log(file, columns, reading, in_order=False) as log:
        check_targets(log.table.files, html)
        check_period(period, issued_at is not None, log.dated)
        if feature:  # The search needs the rows themselves, so they are not binned.
            cells = log.cells + 2 * len(feature) * log.table.n_rows
            limits.within(cells, limits.CELLS_IN_MEMORY // 2, "cells", "with --feature, use a sample")
        collector = Collector(0 if feature else log.cells, scale, decision, columns.class_names)
        for batch in map(resolved, batches(log, "Auditing")):
            collector.add(
                batch["y"],
                batch["p"],
                batch["data"],
                sample_weight=batch["weight"],
                groups=crossed_groups(batch),
                clusters=batch["cluster"],
                times=log.moments(batch["issued_at"]),
                reference=batch["reference"],
                **{"features": batch["features"]} if feature else {},
            )
        require_outcomes(log)
    found = collector.audit(period)
    failures = _failures(found, fail_above, fail_ratio)
    for failure in failures:
        note(f"Failed: {failure}.")
    return Result(
        found.to_dict() | accounting(log), blocks_of(found), exit_code=int(bool(failures)), page=(found, html)
    )


def _failures(found: Audit, most_error: float | None, most_ratio: float | None) -> list[str]:
    failures = []
    if most_error is not None and found.calibration_error > most_error:
        failures.append(f"the calibration error, {formatted(found.calibration_error)}, is above {most_error}")
    if most_ratio is not None:
        rates = {f" of class {each.label!r}": (each.mean_forecast, each.base_rate) for each in found.classes}
        for whose, (forecast, observed) in (rates or {"": (found.mean_forecast, found.base_rate)}).items():
            if max(ratio_of(forecast, observed), ratio_of(observed, forecast)) > most_ratio:
                failures.append(
                    f"the mean forecast{whose}, {formatted(forecast)}, is not within {most_ratio:g} times "
                    f"the observed rate, {formatted(observed)}"
                )
    return failures
