"""Whether the gap or the slope drifts over time, or comes round with the week or the day."""

import math
from dataclasses import replace
from typing import cast

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.measure.checks.check import Case, Check, Seen
from hedgecast.measure.conclusions import LEVEL, Tolerance
from hedgecast.measure.cycles import CycleAudit, worst_hours, worst_weekday
from hedgecast.measure.evidence import Evidence, upper_half
from hedgecast.measure.findings import Finding
from hedgecast.measure.gaps import more_data
from hedgecast.measure.noise import independent_rows
from hedgecast.measure.periods import OverTime, SumsByTick, error_within, over_time
from hedgecast.measure.ranges import LIKE_THE_WORST, run_around
from hedgecast.measure.tally import Tally
from hedgecast.measure.units import FORECAST, RESIDUAL, ROWS, WEIGHT, UnitTable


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

    findings = [
        *(_lasting_fault(case, found, place, drift.p_value) for place in _worst_each_way(found)),
        Finding("slope", "at some times", "both ways", math.sqrt(max(error**2 - noise**2, 0)), drift.slope_p_value),
        *(
            Finding.of("cycle", each.when, each.forecast, each.observed, each.p_value, share=each.rows / evidence.rows)
            for each in cycles
        ),
    ]
    uncleared = [each for each in found.periods if not each.cleared]
    return Seen(
        [drift.p_value, drift.slope_p_value, *(cycle.p_value for cycle in cycles)],
        [each for each in findings if cast(float, each.p_value) < LEVEL],
        is_clear=all(_is_harmless(cycle, case.tolerance) for cycle in cycles),
        needs=[more_data(each.low, each.high, each.tolerance, len(found.periods)) for each in uncleared],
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


def _worst_each_way(found: OverTime) -> list[int]:
    """The place of the worst period, and that of any which is off the other way by a good part as much."""
    gaps = [each.forecast - each.observed for each in found.periods]
    worst = found.periods.index(found.drift.worst)
    opposite = [
        place
        for place, each in enumerate(found.periods)
        if -gaps[place] * gaps[worst] > LIKE_THE_WORST * gaps[worst] ** 2 and not each.low <= each.forecast <= each.high
    ]
    return [worst, *sorted(opposite, key=lambda place: -abs(gaps[place]))[:1]]


def _lasting_fault(case: Case, found: OverTime, worst: int, p_value: float) -> Finding:
    """The worst period, with those next to it that are off in the same way, and by a good part as much."""
    periods, kind = found.periods, found.period or "period"
    gaps = np.array([each.forecast - each.observed for each in periods])
    first, last = run_around(gaps * gaps[worst] > LIKE_THE_WORST * gaps[worst] ** 2, worst)
    if last - first + 1 == len(periods):  # That would say nothing of when.
        first = last = worst
    own = periods[first : last + 1]
    rows = [each.rows for each in own]
    rates = np.average([(each.forecast, each.observed) for each in own], axis=0, weights=rows).tolist()
    starts = own[0].start, own[-1].start
    where = f"in the {kind} from {starts[0]}" if first == last else f"in the {len(own)} {kind}s from {starts[0]}"
    since = starts[0] if 0 < first < last == len(periods) - 1 else None
    share = sum(rows) / sum(each.rows for each in periods)
    cost = case.cost_in(_tally_of(case.evidence, sum(each.rows for each in periods[:first]), sum(rows)))
    return Finding.of("period", where, rates[0], rates[1], p_value, share=share, labels=starts, since=since, cost=cost)


def _tally_of(evidence: Evidence, earlier: int, rows: int) -> Tally:
    """That of so many rows in time order, after the `earlier` ones. Each bin counts at its mean forecast."""
    sums = cast(UnitTable, evidence.tables.by_tick).sums
    counts = sums[:, :, ROWS].sum(axis=1)
    middles = np.cumsum(counts) - counts / 2
    bins = sums[(middles > earlier) & (middles < earlier + rows)].sum(axis=0)
    weight, forecast, residual = bins[bins[:, WEIGHT] > 0][:, [WEIGHT, FORECAST, RESIDUAL]].T
    yeses = np.clip(forecast + residual, 0, weight)
    return Tally(np.clip(forecast / weight, 0, 1), weight, yeses, weight, yeses)


CHECK: Check = Check(
    applies=lambda evidence: evidence.tick_starts is not None and evidence.tables.by_tick is not None, look=_look
)
