"""From the evidence of a log to its audit: the measures, and the one conclusion that its checks come to."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.spans import Period
from hedgecast.measure.checks import CHECKS
from hedgecast.measure.checks.check import Case, Seen
from hedgecast.measure.conclusions import LEVEL, conclusion_of
from hedgecast.measure.costs import costs_of
from hedgecast.measure.decomposition import split
from hedgecast.measure.errors import binned_error
from hedgecast.measure.evidence import Evidence, units_of
from hedgecast.measure.findings import Binning, DecisionCost, Figures, ranked
from hedgecast.measure.noise import effective_rows
from hedgecast.measure.periods import check_period
from hedgecast.measure.ranking import area_and_ties, roc_of
from hedgecast.measure.reliability import largest_gap
from hedgecast.measure.scores import ratio_of, skill_of
from hedgecast.measure.smooth import smooth_error
from hedgecast.measure.tally import Tally

ROC_POINTS = 200
# The risk of a false alarm is shared. The whole log keeps this much of it if other checks apply, and those divide the
# rest.
WHOLE_SHARE = 0.6


# The fields of the checks that do not apply, and of what is added to an audit afterwards.
BLANK: dict[str, Any] = {
    **dict.fromkeys(("groups", "periods", "cycles", "outcome_names"), ()),
    **dict.fromkeys(("period", "drift", "error_within_periods", "noise_within_periods", "worst_slice", "class_fault")),
    "are_classes_unseen": False,
}


def figures_of(
    evidence: Evidence, decision: DecisionCost | None, period: Period | None, given_tolerance: float | None
) -> Figures:
    """Work out every figure."""
    check_period(period, evidence.tick_starts is not None, evidence.dated)
    case = Case(evidence, decision, period, given_tolerance)
    whole, *others = (check for check in CHECKS if check.applies(evidence))
    seen = [whole.look(case, WHOLE_SHARE if others else 1.0)]
    seen += [check.look(case, (1 - WHOLE_SHARE) / len(others)) for check in others]
    fields = {name: value for each in seen for name, value in each.fields.items()}
    figures = Figures(**BLANK | _measures(case) | fields | _conclusion(seen, decision))
    tallies = [part.tally for part in evidence.classes] or [evidence.main]
    is_one_sided = figures.conclusion == "miscalibrated" and all(tally.base_rate in (0, 1) for tally in tallies)
    return _as_one_sided(figures) if is_one_sided else figures


def _conclusion(seen: list[Seen], decision: DecisionCost | None) -> dict[str, Any]:
    """It is within tolerance only if a gap that matters is ruled out everywhere that was asked about."""
    p_value = min(p_value for each in seen for p_value in each.p_values)
    needs = [need for each in seen for need in each.needs]
    conclusion = conclusion_of(not needs and all(each.is_clear for each in seen), p_value)
    return {
        "conclusion": conclusion,
        "p_value": p_value,
        "miscalibrated": p_value < LEVEL,
        "more_data": max(needs) if conclusion == "cannot tell" and needs and max(needs) < math.inf else None,
        "findings": ranked((finding for each in seen for finding in each.findings), decision),
        "is_one_sided": False,
    }


def _as_one_sided(figures: Figures) -> Figures:
    """A log that was kept for how its rows came out, such as the winners' chances, says nothing of calibration."""
    return replace(
        figures,
        is_one_sided=True,
        conclusion="cannot tell",
        p_value=1.0,
        miscalibrated=False,
        biased=False,
        findings=(),
        groups=tuple(replace(group, conclusion="cannot tell", more_data=None) for group in figures.groups),
        classes=tuple(replace(each, conclusion="cannot tell", more_data=None) for each in figures.classes),
    )


def _measures(case: Case) -> dict[str, Any]:
    """The figures that test nothing."""
    evidence = case.evidence
    main = evidence.main
    each = [part.tally for part in evidence.classes] or [main]
    levels = [tally.isotonic() for tally in each]
    parts = split(evidence.brier, levels, "brier", evidence.tie_spread)
    area, ties = area_and_ties(each)
    binning = None
    if evidence.width is not None:
        sharpest = split(evidence.brier, [_best_case(tally).isotonic() for tally in each], "brier", evidence.tie_spread)
        binning = Binning(evidence.width, max(sharpest.sharpness - parts.sharpness, 0.0), ties)
    bins = case.uniform.pooled
    spread_starts = main.quantile_starts(2000)
    spread = main.pooled(spread_starts)
    roc_starts = spread.quantile_starts(ROC_POINTS)
    reference = evidence.reference_brier
    return {
        "rows": evidence.rows,
        "n_classes": len(evidence.classes) or 2,
        "base_rate": main.base_rate,
        "mean_forecast": bins.mean_score,
        "brier": evidence.brier,
        "log_loss": evidence.log_loss,
        "auc": area,
        "calibration_error": binned_error(bins),
        "noise_floor": _noise_floor(bins, effective_rows(bins, case.uniform.cuts, case.ways)),
        "debiased_l2_error": binned_error(bins, "l2", debias=True),
        "smooth_calibration_error": smooth_error(main),
        "error_bound": largest_gap(case.quantiles.curve),
        "miscalibration": parts.miscalibration,
        "sharpness": parts.sharpness,
        "uncertainty": parts.uncertainty,
        "log_loss_parts": evidence.log_loss_parts if evidence.classes else split(evidence.log_loss, levels, "log"),
        "curve": case.quantiles.curve,
        "costs": costs_of(main, main.isotonic() if evidence.classes else levels[0]),
        "decision": case.decision,
        "binning": binning,
        "units": units_of(case.ways, evidence.n_clusters, evidence.from_order),
        "ratio": ratio_of(bins.mean_score, bins.base_rate),
        "skill": skill_of(evidence.brier, parts.uncertainty),
        "reference_skill": None if reference is None else skill_of(evidence.brier, reference),
        "ranked_probability_score": evidence.ranked_score,
        "slope": case.line.slope,
        "intercept": case.line.intercept,
        "roc": roc_of(spread.pooled(roc_starts), main.score[spread_starts[roc_starts]]),
        "spread": spread,
    }


def _noise_floor(bins: Tally, rows: Floats) -> float:
    """The mean absolute gap of a calibrated bin: the normal's, or at most that of a single rare event."""
    variance = bins.score * (1 - bins.score)
    return float(np.average(np.minimum(np.sqrt(2 / np.pi * variance / rows), 2 * variance), weights=bins.weight))


def _best_case(tally: Tally) -> Tally:
    """The sharpest rows that these bins could hold: in each, every negative scored below every positive."""
    weight = np.column_stack((tally.weight - tally.positive, tally.positive)).ravel()
    positive = weight * (np.arange(len(weight)) % 2)
    kept = weight > 0
    return Tally(np.repeat(tally.score, 2)[kept], weight[kept], positive[kept], weight[kept], positive[kept])
