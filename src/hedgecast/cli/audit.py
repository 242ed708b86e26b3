"""`hedgecast audit`."""

from typing import Annotated

from hedgecast.cli import quantities as of_quantities
from hedgecast.cli.command import Result
from hedgecast.cli.deadlines import Deadlines
from hedgecast.cli.options import (
    AnyProb,
    Apart,
    Cluster,
    FailOn,
    Features,
    File,
    Gap,
    Groups,
    Html,
    Labels,
    Outcome,
    Periods,
    ProbabilityScale,
    Reading,
    Stakes,
    TrialCounts,
    Weight,
    amount_columns,
    fails_on,
    option,
)
from hedgecast.cli.quantities import Amounts, Quantities, Source, is_quantity
from hedgecast.cli.reading import (
    accounting,
    batches,
    check_targets,
    crossed_groups,
    open_log,
    outcomes_in,
    require_outcomes,
    resolved,
)
from hedgecast.cli.screen import note
from hedgecast.cli.vetting import require_a_fair_log
from hedgecast.decide.collecting import Collector
from hedgecast.inputs import InputError, limits
from hedgecast.inputs.options import real
from hedgecast.measure.audit import Audit
from hedgecast.measure.conclusions import check_tolerance
from hedgecast.measure.periods import check_period
from hedgecast.measure.scores import ratio_of
from hedgecast.tables.columns import Columns
from hedgecast.views.blocks import formatted


def audit(
    *,
    file: File = None,
    prob: AnyProb = None,
    outcome: Outcome,
    groups: Groups = None,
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
    trials: TrialCounts = None,
    scale: ProbabilityScale = "probability",
    tolerance: Gap = None,
    fail_on: FailOn = None,
    fail_above: Annotated[float | None, option("Exit with 1 if the calibration error is above this.", "ERROR")] = None,
    within_periods: Annotated[
        bool, option("Hold --fail-above to the error within periods.", None, None, "--within-periods")
    ] = False,
    fail_ratio: Annotated[
        float | None,
        option("For rare events: exit with 1 if the mean forecast is over this many times too high or too low.", "N"),
    ] = None,
    html: Html = None,
    deadlines: Deadlines,
    stakes: Stakes,
    quantities: Quantities,
    amounts: Amounts,
    labels: Labels,
    apart: Apart,
    reading: Reading,
) -> Result:
    """Measure how far a log's probabilities or quantiles can be trusted."""
    if is_quantity(quantities, amounts, prob, "--settle-at", "--settle-after", "--known-at"):
        source = Source(file, quantities, amounts, reading, apart)
        roles = {"weight": weight, "cluster": cluster, "issued_at": issued_at}
        return of_quantities.audit(source, outcome, groups, html, fail_on, period, tolerance, **roles)
    if fail_above is not None:
        real(fail_above, "--fail-above", 0, 1)
    if fail_ratio is not None:
        real(fail_ratio, "--fail-ratio", 1)
    if within_periods and (fail_above is None or issued_at is None):
        raise InputError("--within-periods goes with --fail-above and --issued-at")
    check_tolerance(tolerance, "--tolerance")
    decision = stakes.decision()
    columns = Columns(
        prob or (),
        outcome,
        scale,
        reference=reference or (),
        weight=weight,
        trials=trials,
        amounts=amount_columns(decision),
        groups=groups or (),
        features=feature or (),
        cluster=cluster,
        issued_at=issued_at,
        settle_at=deadlines.settle_at,
        meanings=labels.meanings(),
    ).with_positive_second()
    with open_log(file, columns, reading, apart, in_order=False) as log:
        check_targets(log.table.files, html)
        check_period(period, issued_at is not None, log.dated)
        deadlines.apply_to(log)
        if feature:  # The search needs the rows themselves, so they are not binned.
            cells = log.cells + 2 * len(feature) * log.table.n_rows
            limits.within(cells, limits.CELLS_IN_MEMORY // 2, "cells", "with --feature, use a sample")
        collector = Collector(0 if feature else log.cells, scale, decision, columns.class_names)
        for batch in map(resolved, batches(log, "Auditing")):
            collector.add(
                outcomes_in(batch),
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
        require_a_fair_log(log)
    found = collector.audit(period, tolerance)
    failures = _failures(found, fail_above, within_periods, fail_ratio)
    if fails_on(found.conclusion, fail_on):
        failures.append(f"the conclusion is: {found.conclusion}")
    for failure in failures:
        note(f"Failed: {failure}.")
    return Result(found.to_dict() | accounting(log), exit_code=int(bool(failures)), page=(found, html))


def _failures(found: Audit, most_error: float | None, within_periods: bool, most_ratio: float | None) -> list[str]:
    failures = []
    error = found.error_within_periods if within_periods else found.calibration_error
    if most_error is not None and error is not None and error > most_error:
        where = " within periods" * within_periods
        failures.append(f"the calibration error{where}, {formatted(error)}, is above {most_error}")
    if most_ratio is not None:
        rates = {f" of class {each.label!r}": (each.mean_forecast, each.base_rate) for each in found.classes}
        for whose, (forecast, observed) in (rates or {"": (found.mean_forecast, found.base_rate)}).items():
            if max(ratio_of(forecast, observed), ratio_of(observed, forecast)) > most_ratio:
                failures.append(
                    f"the mean forecast{whose}, {formatted(forecast)}, is not within {most_ratio:g} times "
                    f"the observed rate, {formatted(observed)}"
                )
    return failures
