"""`hedgecast audit`."""

from typing import Annotated

from hedgecast.cli.command import Result
from hedgecast.cli.options import File, Html, Labels, Outcome, Prob, ProbabilityScale, Reading, Stakes, Weight, option
from hedgecast.cli.reading import accounting, batches, check_targets, open_log, require_outcomes, resolved
from hedgecast.cli.screen import note
from hedgecast.decide.collecting import Collector
from hedgecast.inputs.labels import crossed
from hedgecast.inputs.options import real
from hedgecast.measure.display import figure
from hedgecast.tables.log import Columns


def audit(
    *,
    file: File,
    prob: Prob,
    outcome: Outcome,
    by: Annotated[
        list[str] | None, option("Also audit each group of this column. Repeat it to cross columns.", "COL")
    ] = None,
    weight: Weight = None,
    scale: ProbabilityScale = "probability",
    fail_above: Annotated[float | None, option("Exit with 1 if the calibration error is above this.", "ERROR")] = None,
    html: Html = None,
    stakes: Stakes,
    labels: Labels,
    reading: Reading,
) -> Result:
    """Measure how far a log's probabilities can be trusted."""
    if fail_above is not None:
        real(fail_above, "--fail-above", 0, 1)
    decision = stakes.decision()
    with open_log(file, Columns(prob, outcome, scale, weight=weight, by=by or (), **labels.settings()), reading) as log:
        check_targets(log.table.files, html)
        collector = Collector(log.cells, scale, decision)
        for batch in map(resolved, batches(log, "Auditing")):
            collector.add(
                batch["y"], batch["p"], batch["weight"], crossed(list(batch["groups"].values())) if by else None
            )
        require_outcomes(log)
    found = collector.audit()
    failed = fail_above is not None and found.calibration_error > fail_above
    if failed:
        note(f"Failed: the calibration error, {figure(found.calibration_error)}, is above {fail_above}.")
    return Result(found.to_dict() | accounting(log), found._blocks(), exit_code=int(failed), page=(found, html))
