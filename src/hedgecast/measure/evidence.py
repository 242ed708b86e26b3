"""From the sums of a log, in memory or in a `Summary`, to all the figures of its audit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.measure.costs import costs_of
from hedgecast.measure.decomposition import Decomposition, split
from hedgecast.measure.errors import binned_error, pooled
from hedgecast.measure.findings import LEVEL, Binning, ClassAudit, DecisionCost, Findings, GroupAudit, Units
from hedgecast.measure.noise import effective_rows
from hedgecast.measure.periods import Drift, Period, PeriodAudit, Timeline, check_period, over_time
from hedgecast.measure.ranking import area_and_ties, roc_of
from hedgecast.measure.reliability import curve_of, largest_gap
from hedgecast.measure.scores import ratio_of, skill_of
from hedgecast.measure.significance import CalibrationTest, bonferroni, cuts_for_test, judge_sums
from hedgecast.measure.slices import SliceAudit
from hedgecast.measure.slope import slope_of
from hedgecast.measure.smooth import smooth_error
from hedgecast.measure.tally import Tally
from hedgecast.measure.units import Tables, UnitTable

BINS = 15
ROWS_PER_BIN = 20
ROC_POINTS = 200

# The headline's risk of a false alarm is shared. The whole log keeps this much of it, if groups or periods are
# looked at too, and those divide the rest.
WHOLE_SHARE = 0.75


@dataclass(frozen=True)
class Part:
    """A group, or a class against the rest, with its own test, which is not yet corrected for the others."""

    label: Any
    rows: int
    brier: float
    tally: Tally
    test: CalibrationTest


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


def cuts_for_audit(main: Tally) -> Floats:
    """Where the columns of a table must begin, to give the test's bins, the curve's and the calibration error's."""
    starts = np.union1d(main.quantile_starts(_curve_bins(main)), main.uniform_starts(BINS))
    return np.union1d(main.score[starts], cuts_for_test(main))


def findings_of(evidence: Evidence, decision: DecisionCost | None, period: Period | None) -> Findings:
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
    starts = main.quantile_starts(_curve_bins(main))
    curve_bins = main.pooled(starts)
    curve = curve_of(curve_bins, main.score[starts], ways, 0.95)
    line = slope_of(main, ways)
    periods: tuple[PeriodAudit, ...] = ()
    drift: Drift | None = None
    if evidence.tables.by_tick is not None and evidence.tick_starts is not None:
        timeline = Timeline(evidence.tables.by_tick, evidence.tick_starts, evidence.dated)
        period, periods, drift = over_time(timeline, curve_bins, main.score[starts], ways.get("clusters"), period)

    # The tests, each corrected by its share of the headline's risk.
    test = judge_sums(main, ways)
    if evidence.classes:
        test = bonferroni([test, bonferroni([part.test for part in evidence.classes])])
    others = bool(evidence.groups) + (drift is not None) + (evidence.worst_slice is not None)
    whole_share = WHOLE_SHARE if others else 1.0
    other_share = (1 - WHOLE_SHARE) / max(others, 1)
    groups = _groups(evidence.groups, other_share)
    p_values = [min(test.p_value / whole_share, 1.0), *(group.p_value for group in groups)]
    if drift is not None:
        drift = replace(drift, p_value=min(drift.p_value / other_share, 1.0))
        p_values.append(drift.p_value)
    worst_slice = evidence.worst_slice
    if worst_slice is not None:
        worst_slice = replace(worst_slice, p_value=min(worst_slice.p_value / other_share, 1.0))
        p_values.append(worst_slice.p_value)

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
        units=units_of(ways, evidence.n_clusters),
        ratio=ratio_of(bins.mean_score, bins.base_rate),
        skill=skill_of(evidence.brier, parts.uncertainty),
        reference_skill=None
        if evidence.reference_brier is None
        else skill_of(evidence.brier, evidence.reference_brier),
        ranked_probability_score=evidence.ranked_score,
        slope=line.slope,
        intercept=line.intercept,
        roc=roc_of(spread.pooled(roc_starts), main.score[spread_starts[roc_starts]]),
        classes=_classes(evidence.classes, whole_share / 2),
        period=period,
        periods=periods,
        drift=drift,
        worst_slice=worst_slice,
        spread=spread,
    )


def _groups(parts: list[Part], share: float) -> tuple[GroupAudit, ...]:
    """Worst first: those whose test rejects, and then by error."""
    groups = [
        GroupAudit(
            label=part.label,
            rows=part.rows,
            mean_forecast=part.tally.mean_score,
            base_rate=part.tally.base_rate,
            calibration_error=binned_error(pooled(part.tally, BINS, "uniform")),
            brier=part.brier,
            p_value=min(part.test.p_value * len(parts) / share, 1.0),
        )
        for part in parts
    ]
    return tuple(sorted(groups, key=lambda group: (group.p_value >= LEVEL, -group.calibration_error, str(group.label))))


def _classes(parts: list[Part], share: float) -> tuple[ClassAudit, ...]:
    return tuple(
        ClassAudit(
            label=part.label,
            mean_forecast=part.tally.mean_score,
            base_rate=part.tally.base_rate,
            calibration_error=binned_error(pooled(part.tally, BINS, "uniform")),
            brier=part.brier,
            auc=area_and_ties([part.tally])[0],
            p_value=min(part.test.p_value * len(parts) / share, 1.0),
        )
        for part in parts
    )


def units_of(ways: dict[str, UnitTable], n_clusters: int | None) -> Units:
    """A description of the ways in which the rows were cut into independent units."""
    blocks = len(ways["blocks"]) if "blocks" in ways else None
    return Units(n_clusters, blocks, min((table.effective_units for table in ways.values()), default=None))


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
