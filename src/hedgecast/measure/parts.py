"""The groups and the classes of an audit: each one's test, interval and conclusion."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from hedgecast.measure.conclusions import LEVEL, Tolerance, conclusion_of
from hedgecast.measure.errors import binned_error, pooled
from hedgecast.measure.findings import ClassAudit, Finding, GroupAudit
from hedgecast.measure.gaps import Bound, Gap, bound_of, more_data
from hedgecast.measure.peers import Difference, differences, with_borrowed_noise
from hedgecast.measure.ranking import area_and_ties
from hedgecast.measure.significance import CalibrationTest, judge_sums
from hedgecast.measure.tally import Tally
from hedgecast.measure.units import Tables

BINS = 15
# Where rows move together, a group's risk of a false alarm is divided among three tests: of a gap of any shape, of its
# mean gap, and of that against the other groups.
SHARES = (0.2, 0.4, 0.4)
ORDER = ("miscalibrated", "cannot tell", "within tolerance")


@dataclass(frozen=True)
class Part:
    """A group, or a class against the rest, with its own test, which is not yet corrected for the others."""

    label: Any
    rows: int
    brier: float
    tally: Tally
    test: CalibrationTest
    gap: Gap
    bound: Bound

    @classmethod
    def of(cls, label: Any, rows: int, brier: float, tally: Tally, tables: Tables, among: int = 1) -> Self:
        """From its sums. A group is `among` so many."""
        ways = tables.independent_units()
        gap = Gap.of(tally, ways)
        return cls(label, rows, brier, tally, judge_sums(tally, ways, among), gap, bound_of(tally, ways, gap))


def group_audits(parts: list[Part], side_by_side: Tables, tolerance: Tolerance, share: float) -> tuple[GroupAudit, ...]:
    """Worst first: by conclusion, and then by harm or by error. Their tests divide this `share` of the risk."""
    gaps = with_borrowed_noise([part.gap for part in parts])
    against_others = differences([part.gap for part in parts], list(side_by_side.independent_units().values()))
    correction = len(parts) / share
    groups = []
    for part, gap, difference in zip(parts, gaps, against_others, strict=True):
        p_value = part.test.p_value
        if gap.noises:
            p_values = p_value, gap.p_value(), difference.p_value if _is_to_blame(gap, difference) else 1.0
            p_value = min(each / own_share for each, own_share in zip(p_values, SHARES, strict=True))
        figures = _figures(part, min(p_value * correction, 1.0), tolerance, len(parts))
        against = min(difference.p_value * correction / SHARES[-1], 1.0)
        groups.append(GroupAudit(rows=part.rows, p_value_against_others=against, **figures))

    def rank(group: GroupAudit) -> tuple[Any, ...]:
        is_off = group.conclusion == "miscalibrated"
        size = findings_among([group], "group", 1)[0].harm if is_off else group.calibration_error
        return ORDER.index(group.conclusion), group.p_value >= LEVEL, -size, str(group.label)

    return tuple(sorted(groups, key=rank))


def class_audits(parts: list[Part], tolerance: Tolerance, share: float) -> tuple[ClassAudit, ...]:
    """In the order of the columns."""
    return tuple(
        ClassAudit(
            auc=area_and_ties([part.tally])[0],
            **_figures(part, min(part.test.p_value * len(parts) / share, 1.0), tolerance, len(parts)),
        )
        for part in parts
    )


def needs_of(parts: Sequence[GroupAudit | ClassAudit]) -> list[float]:
    """For each that is not cleared, how many times as much data would settle it."""
    return [part.more_data or math.inf for part in parts if part.conclusion != "within tolerance"]


def findings_among(parts: Sequence[GroupAudit | ClassAudit], what: str, rows: int) -> list[Finding]:
    """One for each that is miscalibrated, in a log of so many `rows`."""
    return [
        Finding.of(
            what,
            f"in the {what} {part.label!r}",
            part.mean_forecast,
            part.base_rate,
            part.p_value,
            part.calibration_error,
            share=part.rows / rows if isinstance(part, GroupAudit) else 1.0,
            labels=(part.label,),
        )
        for part in parts
        if part.conclusion == "miscalibrated"
    ]


def _is_to_blame(gap: Gap, difference: Difference) -> bool:
    """Where a group and the others differ, one side is miscalibrated. It is this one if its own gap is most of that."""
    return (gap.observed - gap.forecast) * difference.excess >= difference.excess**2 / 2


def _figures(part: Part, p_value: float, tolerance: Tolerance, among: int) -> dict[str, Any]:
    """The fields that groups and classes share."""
    error = binned_error(pooled(part.tally, BINS, "uniform"))
    bound = replace(part.bound, gap=max(part.bound.gap, error))
    allowed = tolerance.in_part(part.gap.forecast)
    conclusion = conclusion_of(bound.gap <= allowed, p_value)
    # Few events leave a variance unknown too, but more of the same rows mend that.
    testable = all(noise.units > 2.5 for noise in part.gap.noises)
    return {
        "label": part.label,
        "mean_forecast": part.gap.forecast,
        "base_rate": part.gap.observed,
        "calibration_error": error,
        "brier": part.brier,
        "p_value": p_value,
        "conclusion": conclusion,
        "tolerance": allowed,
        "gap_at_most": bound.gap,
        "more_data": more_data(bound.low, bound.high, allowed, among)
        if conclusion == "cannot tell" and testable
        else None,
        "low": bound.low,
        "high": bound.high,
        "testable": testable,
    }
