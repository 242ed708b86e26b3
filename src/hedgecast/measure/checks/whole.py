"""Whether the log as a whole is off: in its classes, in a range of its forecasts, or by enough to cost a decision."""

import math
from dataclasses import replace

from hedgecast.measure.checks.check import Case, Check, Seen
from hedgecast.measure.conclusions import COST_SHARE, LEVEL
from hedgecast.measure.errors import binned_error
from hedgecast.measure.findings import Finding
from hedgecast.measure.gaps import Gap, bound_of
from hedgecast.measure.parts import class_audits, findings_among, needs_of
from hedgecast.measure.ranges import worst_range
from hedgecast.measure.significance import bonferroni, judge_sums


def _look(case: Case, share: float) -> Seen:
    evidence = case.evidence
    main = evidence.main
    bins = case.uniform.pooled
    test = judge_sums(main, case.ways)
    if evidence.classes:
        test = bonferroni([test, bonferroni([part.test for part in evidence.classes])])
    p_value = min(test.p_value / share, 1.0)
    classes = class_audits(evidence.classes, case.tolerance, share / 2)

    bound = bound_of(main, case.ways, Gap.of(main, case.ways))
    allowed = case.tolerance.overall(bins.mean_score)
    gap_at_most = max(bound.gap, binned_error(bins))
    needs = [replace(bound, gap=gap_at_most).more_data(allowed)] if gap_at_most > allowed else []
    off_range = worst_range((case.quantiles.curve, case.uniform.curve), case.tolerance, bins.mean_score)
    # Hindsight always finds some saving, so one counts only where the forecasts are off by more than noise.
    saves_much = case.decision is not None and case.decision.avoidable > COST_SHARE * abs(case.decision.cost)
    is_costly = saves_much and case.given_tolerance is None and p_value < LEVEL

    findings = findings_among(classes, "class")
    if p_value < LEVEL:
        rates = bins.mean_score, main.base_rate
        findings.append(Finding.of("whole", "over the whole log", *rates, p_value, binned_error(bins)))
    if off_range:
        where = f"among forecasts of about {off_range.forecast:.2g}"
        findings.append(Finding.of("range", where, off_range.forecast, off_range.observed, None))
    return Seen(
        [p_value],
        findings,
        is_clear=not (off_range or is_costly) and evidence.log_loss < math.inf,
        needs=needs + needs_of(classes),
        fields={
            "test": test,
            "biased": p_value < LEVEL,
            "classes": classes,
            "tolerance": allowed,
            "gap_at_most": gap_at_most,
            "worst_range": off_range,
            "is_costly": is_costly,
        },
    )


CHECK: Check = Check(applies=lambda evidence: True, look=_look)
