"""Whether the log as a whole is off: in its classes, in a range of its forecasts, or by enough to cost a decision."""

import math
from dataclasses import replace

from hedgecast.measure.checks.check import Case, Check, Seen
from hedgecast.measure.conclusions import COST_SHARE, LEVEL
from hedgecast.measure.errors import binned_error
from hedgecast.measure.evidence import Evidence
from hedgecast.measure.findings import Finding
from hedgecast.measure.gaps import Gap, bound_of, more_data
from hedgecast.measure.parts import class_audits, findings_among, needs_of
from hedgecast.measure.ranges import worst_range
from hedgecast.measure.significance import bonferroni, judge_sums

MOST_OF_THE_ERROR = 0.85  # A mean gap below this share of the calibration error hides ranges that err the other way.
MOST_OF_THE_LOG = 0.5  # A range with more of the rows says nothing that the whole log's finding does not.


def _look(case: Case, share: float) -> Seen:
    evidence = case.evidence
    main = evidence.main
    bins = case.uniform.pooled
    test = own_test = judge_sums(main, case.ways)
    if evidence.classes:
        test = bonferroni([test, bonferroni([part.test for part in evidence.classes])])
    p_value = min(test.p_value / share, 1.0)
    classes = class_audits(evidence.classes, case.tolerance, share / 2)

    bound = bound_of(main, case.ways, Gap.of(main, case.ways))
    allowed = case.tolerance.overall(bins.mean_score)
    gap_at_most = max(bound.gap, binned_error(bins))
    needs = [more_data(bound.low, bound.high, allowed, 1 + len(classes))] if gap_at_most > allowed else []
    off_range = worst_range((case.quantiles.curve, case.uniform.curve), case.tolerance, bins.mean_score)
    # Hindsight always finds some saving, so one counts only where the forecasts are off by more than noise.
    saves_much = case.decision is not None and case.decision.avoidable > COST_SHARE * abs(case.decision.cost)
    is_costly = saves_much and case.given_tolerance is None and p_value < LEVEL

    findings = findings_among(classes, "class", evidence.rows) + _given_no_chance(evidence)
    rejects = p_value < LEVEL and own_test.p_value / share < LEVEL  # Of several classes, it is the top label's test.
    if (rejects and gap_at_most > allowed) or (is_costly and not findings):
        rates = bins.mean_score, main.base_rate
        whole = Finding.of("whole", "over the whole log", *rates, p_value, binned_error(bins))
        curve = case.quantiles.curve
        is_off_both_ways = (curve.low > curve.forecast).any() and (curve.high < curve.forecast).any()
        if is_off_both_ways and whole.size < MOST_OF_THE_ERROR * binned_error(bins):
            whole = replace(whole, direction="both ways", size=binned_error(bins))
        findings.append(whole)
    if off_range and (part := off_range.rows / evidence.rows) < (MOST_OF_THE_LOG if rejects and needs else math.inf):
        where = f"among forecasts of about {off_range.forecast:.2g}"
        ends = off_range.lowest, off_range.highest
        findings.append(
            Finding.of("range", where, off_range.forecast, off_range.observed, None, share=part, labels=ends)
        )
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


def _given_no_chance(evidence: Evidence) -> list[Finding]:
    """What happened although its forecast was exactly 0. The share is that of the rows in which it did."""
    if evidence.log_loss < math.inf:
        return []
    main = evidence.main
    missed = [(part.label, part.tally.positive[part.tally.score == 0].sum()) for part in evidence.classes] or [
        ("yes", main.positive[main.score == 0].sum()),
        ("no", (main.weight - main.positive)[main.score == 1].sum()),
    ]
    return [
        Finding("no chance", f"where {label!r} was given no chance", "too low", 1.0, None, share, 0.0, 1.0, (label,))
        for label, weight in missed
        if (share := float(weight / main.weight.sum())) > 0
    ]


CHECK: Check = Check(applies=lambda evidence: True, look=_look)
