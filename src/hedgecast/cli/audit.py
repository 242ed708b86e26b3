"""`hedgecast audit`."""

from typing import Any

from hedgecast.cli.command import Result
from hedgecast.cli.options import File, Labels, Outcome, Prob, Reading
from hedgecast.cli.reading import accounting, open_log, require_outcomes, resolved
from hedgecast.measure.decomposition import decompose
from hedgecast.measure.display import Grid
from hedgecast.measure.errors import calibration_error
from hedgecast.measure.scores import log_loss
from hedgecast.tables.log import Columns


def figures(y: Any, p: Any) -> dict[str, Any]:
    parts = decompose(y, p)
    return {
        "rows": len(y),
        "calibration_error": calibration_error(y, p),
        "brier": parts.score,
        "log_loss": log_loss(y, p),
        "miscalibration": parts.miscalibration,
        "sharpness": parts.sharpness,
        "uncertainty": parts.uncertainty,
    }


def audit(file: File, prob: Prob, outcome: Outcome, labels: Labels, reading: Reading) -> Result:
    """Measure how far a log's probabilities can be trusted."""
    with open_log(file, Columns(prob, outcome, **labels.settings()), reading) as log:
        rows = resolved(log.whole())
        require_outcomes(log)
    found = figures(rows["y"], rows["p"])
    return Result(found | accounting(log), [Grid("", ["", "Value"], list(found.items()))])
