"""Whether the gap or the slope drifts over time, or comes round with the week or the day."""

from dataclasses import replace
from typing import cast

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.measure.checks.check import Case, Check, Seen
from hedgecast.measure.conclusions import LEVEL, Tolerance
from hedgecast.measure.cycles import CycleAudit, worst_hours, worst_weekday
from hedgecast.measure.evidence import Evidence, upper_half
from hedgecast.measure.findings import Finding
from hedgecast.measure.gaps import Bound
from hedgecast.measure.noise import independent_rows
from hedgecast.measure.periods import PeriodAudit, SumsByTick, error_within, over_time
from hedgecast.measure.units import UnitTable


def _look(case: Case, share: float) -> Seen:
    evidence = case.evidence
    main = evidence.main
    timeline = SumsByTick(cast(UnitTable, evidence.tables.by_tick), cast(Floats, evidence.tick_starts), evidence.dated)
    by_cluster = evidence.tables.by_cluster and evidence.tables.by_cluster.without_empty_units()
    found = over_time(timeline, case.quantiles.pooled, case.quantiles.cuts, by_cluster, case.period, case.tolerance)
    step = float(main.weight.sum() / independent_rows(main.pooled(np.zeros(1, np.int64)))[0])
    looks = _cycles(evidence, step) if evidence.dated else []
    # The drift of the gap keeps half of the share, and the slope and the cycles divide the rest.
    rest = share / 2 / (1 + len(looks))
    drift = replace(
        found.drift,
        p_value=min(found.drift.p_value / (share / 2), 1.0),
        slope_p_value=min(found.drift.slope_p_value / rest, 1.0),
    )
    cycles = tuple(replace(cycle, p_value=min(cycle.p_value / rest, 1.0)) for cycle in looks)
    error, noise = error_within(timeline, case.uniform.cuts, case.period, step)

    worst = drift.worst
    where = f"in the {found.period or 'period'} from {worst.start}"
    findings = [
        Finding.of("period", where, worst.forecast, worst.observed, drift.p_value),
        Finding("slope", "at some times", "both ways", error, drift.slope_p_value),
        *(Finding.of("cycle", cycle.when, cycle.forecast, cycle.observed, cycle.p_value) for cycle in cycles),
    ]
    return Seen(
        [drift.p_value, drift.slope_p_value, *(cycle.p_value for cycle in cycles)],
        [each for each in findings if cast(float, each.p_value) < LEVEL],
        is_clear=all(_is_harmless(cycle, case.tolerance) for cycle in cycles),
        needs=[_more_for(each) for each in found.periods if not each.cleared],
        fields={
            "period": found.period,
            "periods": found.periods,
            "drift": drift,
            "cycles": cycles,
            "error_within_periods": error,
            "noise_within_periods": noise,
        },
    )


def _cycles(evidence: Evidence, step: float) -> list[CycleAudit]:
    found = [worst_weekday(cast(UnitTable, evidence.tables.by_tick), cast(Floats, evidence.tick_starts), step)]
    if evidence.by_hours is not None:
        found.append(worst_hours(evidence.by_hours, evidence.upper_by_hours, upper_half(evidence.main), step))
    return [cycle for cycle in found if cycle is not None]


def _is_harmless(cycle: CycleAudit, tolerance: Tolerance) -> bool:
    """A part of the week or the day was not asked about, so it stands in the way only if it has shown a gap."""
    gap = max(cycle.high - cycle.forecast, cycle.forecast - cycle.low)
    return cycle.p_value >= LEVEL or gap <= tolerance.in_part(cycle.forecast)


def _more_for(period: PeriodAudit) -> float:
    seen = abs(period.forecast - period.observed)
    return Bound(period.low, period.high, period.gap_at_most, seen).more_data(period.tolerance)


CHECK: Check = Check(
    applies=lambda evidence: evidence.tick_starts is not None and evidence.tables.by_tick is not None, look=_look
)
