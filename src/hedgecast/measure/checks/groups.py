"""Whether any of the groups that the user has named is off."""

from dataclasses import replace

from hedgecast.measure.checks.check import Case, Check, Seen
from hedgecast.measure.parts import findings_among, group_audits, needs_of


def _look(case: Case, share: float) -> Seen:
    groups = group_audits(case.evidence.groups, case.evidence.side_by_side, case.tolerance, share)
    p_values = [group.p_value for group in groups]
    tallies = {repr(part.label): part.tally for part in case.evidence.groups}
    findings = [
        replace(finding, cost=case.cost_in(tallies[repr(finding.labels[0])]))
        for finding in findings_among(groups, "group", case.evidence.rows)
    ]
    return Seen(p_values, findings, True, needs=needs_of(groups), fields={"groups": groups})


CHECK: Check = Check(applies=lambda evidence: bool(evidence.groups), look=_look)
