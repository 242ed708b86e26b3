"""From the sums of a log, in memory or in a `Summary`, to all the figures of its audit."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.measure.conclusions import COST_SHARE, LEVEL, Tolerance, conclusion_of
from hedgecast.measure.costs import costs_of
from hedgecast.measure.cycles import CycleAudit, worst_hours, worst_weekday
from hedgecast.measure.decomposition import Decomposition, split
from hedgecast.measure.errors import binned_error
from hedgecast.measure.findings import Binning, ClassAudit, DecisionCost, Findings, GroupAudit, Units
from hedgecast.measure.gaps import Bound, Gap, bound_of
from hedgecast.measure.grids import PART_BY_UNIT, edges_of
from hedgecast.measure.noise import effective_rows, independent_rows
from hedgecast.measure.obstacles import cycle_is_harmless, slice_is_harmless, worst_range
from hedgecast.measure.parts import BINS, Part, class_audits, group_audits
from hedgecast.measure.periods import Drift, Period, PeriodAudit, SumsByTick, check_period, error_within, over_time
from hedgecast.measure.ranking import area_and_ties, roc_of
from hedgecast.measure.reliability import curve_of, largest_gap
from hedgecast.measure.scores import ratio_of, skill_of
from hedgecast.measure.significance import bonferroni, cuts_for_test, judge_sums
from hedgecast.measure.slices import SliceAudit
from hedgecast.measure.slope import slope_of
from hedgecast.measure.smooth import smooth_error
from hedgecast.measure.tally import Tally
from hedgecast.measure.units import Tables, UnitTable

ROWS_PER_BIN = 20
ROC_POINTS = 200

# The headline's risk of a false alarm is shared. The whole log keeps this much of it, if groups or periods are
# looked at too, and those divide the rest.
WHOLE_SHARE = 0.6


@dataclass(frozen=True)
class Evidence:
    """All that an audit is computed from.

    Attributes
    ----------
    main : Tally
        The yes-or-no forecasts or, for three classes or more, the top label.
    tables : Tables
        The same rows by cluster and by tick of time.
    tick_starts : array of float or None
        When each tick begins: in days since 1970 if `dated`.
    width : float or None
        That of the widest bin, if the tallies are binned.
    side_by_side : Tables
        The rows by cluster and by tick, with a column for each group.
    by_hours : UnitTable or None
        For dates, the rows by tick, with a column for each part of the day. `upper_by_hours` has those from
        `upper_half` on.
    from_order : bool
        Whether the ticks are only runs of rows.
    """

    rows: int
    brier: float
    log_loss: float
    main: Tally
    tables: Tables
    classes: list[Part]
    groups: list[Part]
    n_clusters: int | None
    tick_starts: Floats | None
    dated: bool
    reference_brier: float | None
    ranked_score: float | None
    log_loss_parts: Decomposition | None = None
    width: float | None = None
    tie_spread: float = 0.0
    worst_slice: SliceAudit | None = None
    side_by_side: Tables = field(default_factory=Tables)
    by_hours: UnitTable | None = None
    upper_by_hours: UnitTable | None = None
    from_order: bool = False


@dataclass(frozen=True)
class _InTime:
    """The fields of an audit that need times."""

    period: Period | None = None
    periods: tuple[PeriodAudit, ...] = ()
    drift: Drift | None = None
    cycles: tuple[CycleAudit, ...] = ()
    error: float | None = None
    noise: float | None = None


def cuts_for_audit(main: Tally) -> Floats:
    """Where the columns of a table must begin, to give the test's bins, the curve's and the calibration error's."""
    starts = np.union1d(main.quantile_starts(_curve_bins(main)), main.uniform_starts(BINS))
    return np.union1d(main.score[starts], cuts_for_test(main))


def upper_half(main: Tally) -> float:
    """Where about the higher half of the forecasts begins. It is an edge of a summary's bins."""
    edges = edges_of(PART_BY_UNIT)[1:]
    below = np.append(0, main.weight.cumsum())[np.searchsorted(main.score, edges)]
    return float(edges[np.abs(below - main.weight.sum() / 2).argmin()])


def findings_of(
    evidence: Evidence, decision: DecisionCost | None, period: Period | None, given_tolerance: float | None
) -> Findings:
    """Work out every figure."""
    check_period(period, evidence.tick_starts is not None, evidence.dated)
    main = evidence.main
    ways = evidence.tables.independent_units()

    # The scores and their parts.
    each = [part.tally for part in evidence.classes] or [main]
    levels = [tally.isotonic() for tally in each]
    parts = split(evidence.brier, levels, "brier", evidence.tie_spread)
    log_parts = evidence.log_loss_parts if evidence.classes else split(evidence.log_loss, levels, "log")
    area, ties = area_and_ties(each)
    binning = None
    if evidence.width is not None:
        sharpest = split(evidence.brier, [_best_case(tally).isotonic() for tally in each], "brier", evidence.tie_spread)
        binning = Binning(evidence.width, max(sharpest.sharpness - parts.sharpness, 0.0), ties)

    # The gaps, and their noise.
    starts = main.uniform_starts(BINS)
    bins = main.pooled(starts)
    noise_floor = _noise_floor(bins, effective_rows(bins, main.score[starts], ways))
    uniform_curve = curve_of(bins, main.score[starts], ways, 0.95)
    starts = main.quantile_starts(_curve_bins(main))
    curve_bins = main.pooled(starts)
    curve = curve_of(curve_bins, main.score[starts], ways, 0.95)
    line = slope_of(main, ways)

    # The tests, each corrected by its share of the headline's risk.
    tolerance = Tolerance.of(given_tolerance, bins.mean_score, decision.harmful_gap if decision else None)
    test = judge_sums(main, ways)
    if evidence.classes:
        test = bonferroni([test, bonferroni([part.test for part in evidence.classes])])
    others = bool(evidence.groups) + (evidence.tick_starts is not None) + (evidence.worst_slice is not None)
    whole_share = WHOLE_SHARE if others else 1.0
    other_share = (1 - WHOLE_SHARE) / max(others, 1)
    groups = group_audits(evidence.groups, evidence.side_by_side, tolerance, other_share)
    classes = class_audits(evidence.classes, tolerance, whole_share / 2)
    in_time = _over_time(evidence, curve_bins, main.score[starts], period, tolerance, other_share)
    p_values = [min(test.p_value / whole_share, 1.0), *(group.p_value for group in groups)]
    p_values += [cycle.p_value for cycle in in_time.cycles]
    if in_time.drift is not None:
        p_values += [in_time.drift.p_value, in_time.drift.slope_p_value]
    worst_slice = evidence.worst_slice
    if worst_slice is not None:
        worst_slice = replace(worst_slice, p_value=min(worst_slice.p_value / other_share, 1.0))
        p_values.append(worst_slice.p_value)

    # It is within tolerance only if a gap that matters is ruled out everywhere that was asked about.
    bound = bound_of(main, ways, Gap.of(main, ways))
    allowed = tolerance.overall(bins.mean_score)
    gap_at_most = max(bound.gap, binned_error(bins))
    needs = [replace(bound, gap=gap_at_most).more_data(allowed)] if gap_at_most > allowed else []
    all_parts: list[GroupAudit | ClassAudit] = [*groups, *classes]
    needs += [each.more_data or math.inf for each in all_parts if each.conclusion != "within tolerance"]
    needs += [_more_for(each) for each in in_time.periods if not each.cleared]
    off_range = worst_range((curve, uniform_curve), tolerance, bins.mean_score)
    # Hindsight always finds some saving, so one counts only where the forecasts are off by more than noise.
    saves_much = decision is not None and decision.avoidable > COST_SHARE * abs(decision.cost)
    is_costly = saves_much and given_tolerance is None and p_values[0] < LEVEL
    is_cleared = (
        not (needs or off_range or is_costly)
        and all(cycle_is_harmless(cycle, tolerance) for cycle in in_time.cycles)
        and (worst_slice is None or slice_is_harmless(worst_slice, tolerance))
        and evidence.log_loss < math.inf
    )
    conclusion = conclusion_of(is_cleared, min(p_values))
    # A log that was kept for how its rows came out, such as the winners' chances, says nothing of calibration.
    is_one_sided = conclusion == "miscalibrated" and all(tally.base_rate in (0, 1) for tally in each)
    if is_one_sided:
        conclusion = "cannot tell"
        p_values = [1.0]
        needs = []
        groups = tuple(replace(group, conclusion="cannot tell", more_data=None) for group in groups)
        classes = tuple(replace(each, conclusion="cannot tell", more_data=None) for each in classes)

    spread_starts = main.quantile_starts(2000)
    spread = main.pooled(spread_starts)
    roc_starts = spread.quantile_starts(ROC_POINTS)
    return Findings(
        miscalibrated=min(p_values) < LEVEL,
        rows=evidence.rows,
        n_classes=len(evidence.classes) or 2,
        base_rate=main.base_rate,
        mean_forecast=bins.mean_score,
        brier=evidence.brier,
        log_loss=evidence.log_loss,
        auc=area,
        calibration_error=binned_error(bins),
        noise_floor=noise_floor,
        debiased_l2_error=binned_error(bins, "l2", debias=True),
        smooth_calibration_error=smooth_error(main),
        error_bound=largest_gap(curve),
        miscalibration=parts.miscalibration,
        sharpness=parts.sharpness,
        uncertainty=parts.uncertainty,
        log_loss_parts=log_parts,
        test=test,
        curve=curve,
        costs=costs_of(main, main.isotonic() if evidence.classes else levels[0]),
        groups=groups,
        decision=decision,
        binning=binning,
        p_value=min(p_values),
        biased=p_values[0] < LEVEL,
        units=units_of(ways, evidence.n_clusters, evidence.from_order),
        ratio=ratio_of(bins.mean_score, bins.base_rate),
        skill=skill_of(evidence.brier, parts.uncertainty),
        reference_skill=None
        if evidence.reference_brier is None
        else skill_of(evidence.brier, evidence.reference_brier),
        ranked_probability_score=evidence.ranked_score,
        slope=line.slope,
        intercept=line.intercept,
        roc=roc_of(spread.pooled(roc_starts), main.score[spread_starts[roc_starts]]),
        classes=classes,
        period=in_time.period,
        periods=in_time.periods,
        drift=in_time.drift,
        conclusion=conclusion,
        tolerance=allowed,
        gap_at_most=gap_at_most,
        more_data=max(needs) if conclusion == "cannot tell" and needs and max(needs) < math.inf else None,
        error_within_periods=in_time.error,
        noise_within_periods=in_time.noise,
        cycles=in_time.cycles,
        worst_range=off_range,
        is_costly=is_costly,
        class_fault=None,
        is_one_sided=is_one_sided,
        are_classes_unseen=False,
        outcome_names=(),
        worst_slice=worst_slice,
        spread=spread,
    )


def _over_time(
    evidence: Evidence, bins: Tally, cuts: Floats, period: Period | None, tolerance: Tolerance, share: float
) -> _InTime:
    """All that times tell. Its tests divide this `share` of the headline's risk."""
    main = evidence.main
    by_tick = evidence.tables.by_tick
    if by_tick is None or evidence.tick_starts is None:
        return _InTime()
    timeline = SumsByTick(by_tick, evidence.tick_starts, evidence.dated)
    by_cluster = evidence.tables.by_cluster and evidence.tables.by_cluster.without_empty_units()
    found = over_time(timeline, bins, cuts, by_cluster, period, tolerance)
    step = float(main.weight.sum() / independent_rows(main.pooled(np.zeros(1, np.int64)))[0])
    cycles = []
    if evidence.dated:
        cycles = [
            worst_weekday(by_tick, evidence.tick_starts, step),
            None
            if evidence.by_hours is None
            else worst_hours(evidence.by_hours, evidence.upper_by_hours, upper_half(main), step),
        ]
    looks = [cycle for cycle in cycles if cycle is not None]
    # The drift of the gap keeps half of the share, and the slope and the cycles divide the rest.
    rest = share / 2 / (1 + len(looks))
    drift = replace(
        found.drift,
        p_value=min(found.drift.p_value / (share / 2), 1.0),
        slope_p_value=min(found.drift.slope_p_value / rest, 1.0),
    )
    error, noise = error_within(timeline, main.score[main.uniform_starts(BINS)], period, step)
    corrected = tuple(replace(cycle, p_value=min(cycle.p_value / rest, 1.0)) for cycle in looks)
    return _InTime(found.period, found.periods, drift, corrected, error, noise)


def _more_for(period: PeriodAudit) -> float:
    seen = abs(period.forecast - period.observed)
    return Bound(period.low, period.high, period.gap_at_most, seen).more_data(period.tolerance)


def units_of(ways: dict[str, UnitTable], n_clusters: int | None, from_order: bool = False) -> Units:
    """A description of the ways in which the rows were cut into independent units."""
    blocks = len(ways["blocks"]) if "blocks" in ways else None
    return Units(n_clusters, blocks, min((table.effective_units for table in ways.values()), default=None), from_order)


def _curve_bins(tally: Tally) -> int:
    rows = tally.weight.sum() ** 2 / tally.square.sum()
    return int(np.clip(rows / ROWS_PER_BIN + 1e-9, 3, BINS))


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
