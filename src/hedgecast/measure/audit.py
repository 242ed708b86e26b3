"""Every measure in one result, from rows in memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol, overload

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.inputs import limits
from hedgecast.inputs.arrays import Floats, Ints, Scale, aligned, plain
from hedgecast.inputs.features import read_features
from hedgecast.inputs.labels import Classes, Label, class_labels, group_labels
from hedgecast.inputs.matching import classes_for, in_words
from hedgecast.inputs.sample import Sample, Ties, with_zero_weights, without_zero_weights
from hedgecast.inputs.spans import Period
from hedgecast.inputs.trials import Trials
from hedgecast.measure.conclusions import LEVEL, check_tolerance
from hedgecast.measure.decomposition import decomposition_of
from hedgecast.measure.dependence import Dependence, dependence_of
from hedgecast.measure.errors import binary_views
from hedgecast.measure.evidence import Evidence, cuts_for_audit, upper_half
from hedgecast.measure.figures import figures_of
from hedgecast.measure.findings import ClassFault, DecisionCost, Figures, ranked
from hedgecast.measure.parts import Part
from hedgecast.measure.quantile_audit import QuantileAudit, audit_quantiles, check_kind
from hedgecast.measure.scores import ranked_errors, reference_errors, squared_errors, surprises
from hedgecast.measure.significance import cuts_for_test
from hedgecast.measure.slices import worst_slice
from hedgecast.measure.tally import Tally, run_starts
from hedgecast.measure.ticks import SPANS_OF_HOURS
from hedgecast.measure.units import Tables, UnitTable
from hedgecast.results import Reported
from hedgecast.saving import require

# Each class may need an audit of its own, with all the groups in it.
MOST_CLASSES_APART = 50
MOST_PARTS_APART = 2000


class Priced(Protocol):
    """What an audit needs of a `Decision`, which lives in a higher layer."""

    def amounts_in(self, data: Any, like: Any) -> Floats | None:
        """The checked columns that its costs name, if they name any."""

    def cost_in_audit(self, tally: Tally | None, sample: Sample | None, amounts: Floats | None = None) -> DecisionCost:
        """What acting on the forecasts costs, from their tally or else from their rows."""


@dataclass(frozen=True, repr=False, eq=False)
class Audit(Figures, Reported):
    """How far some probabilities can be trusted.

    For three classes or more, the rates, errors, curves, groups and periods are of the top label.

    Attributes
    ----------
    conclusion : {"miscalibrated", "within tolerance", "cannot tell"}
        Within tolerance, if a gap that matters is ruled out overall and in every group, class and period. Otherwise
        miscalibrated, if anything is wrong beyond noise. Otherwise the log cannot tell.
    findings : tuple of Finding
        Each fault that is shown: where it is, which way, and by how much. The first is the one that costs the
        `decision` most or, without one, adds most to the Brier score.
    tolerance : float
        The gap that would matter, for the log as a whole.
    gap_at_most : float
        The most that the forecasts can be off on average, with 97.5% confidence (an equivalence test).
    more_data : float or None
        Where it cannot tell: how many times as much data would clear sound forecasts, nine times in ten. It is None
        if a group is untestable.
    miscalibrated : bool
        Whether anything is wrong beyond noise, at the 5% level, however slightly: the whole log, a class, a group, or
        some times.
    p_value : float
        That of `miscalibrated`, corrected for looking at all of those.
    biased : bool
        Whether the whole log or a class is among what is wrong, so that a fixed map would help.
    test : CalibrationTest
        The test of the whole log and its classes, on its own.
    units : Units
        The clusters and blocks of time that were taken as independent.
    rows, n_classes : int
    mean_forecast, base_rate, ratio : float
        The mean forecast, the observed rate, and the first over the second.
    calibration_error, noise_floor : float
        The ℓ1 error on 15 uniform bins, and about what a calibrated model would show on these rows.
    debiased_l2_error, smooth_calibration_error, error_bound : float
        Other measures of the gap. The last is `calibration_error_bound` on the bins of `curve`.
    slope, intercept : Estimate
        As from `calibration_slope`.
    brier, log_loss, auc : float
    uncertainty, sharpness, miscalibration : float
        The parts of `brier`. `log_loss_parts` has those of the log loss.
    skill, reference_skill : float
        The `skill_score` against the base rate, and against the `reference` (None without one).
    ranked_probability_score : float or None
        For three classes or more. It means something only if the columns are in a natural order.
    curve : ReliabilityCurve
    costs : CostCurve
    roc : RocCurve or None
        At about 200 thresholds. It is None if only one outcome occurs.
    groups : tuple of GroupAudit
        Worst first: the miscalibrated by their rows and their gaps, and then the others by error.
    classes : tuple of ClassAudit
        For three classes or more, in the order of the columns.
    period : str or None
        The kind of period, or None for equal spans of time.
    periods : tuple of PeriodAudit
        In time order, given `times`. Each has `start`, `rows`, `forecast` and `observed`.
    drift : Drift or None
        Whether the gap moves over time, and the worst period.
    error_within_periods, noise_within_periods : float or None
        Given `times`: the calibration error by period and bin, in which periods that err in opposite directions do not
        cancel, and about what calibrated and independent rows would show.
    cycles : tuple of CycleAudit
        Given dates: the part of the week, and that of the day, which differs most from the rest.
    worst_range : RangeAudit or None
        Forecasts of about one size that are shown to be off by more than the tolerance, if there are any.
    is_costly : bool
        Whether the gap is real, and over 1% of a `decision`'s cost was avoidable. It is false if `tolerance` was given.
    class_fault : ClassFault or None
        Where nothing else is miscalibrated: a class that is so in some groups, times or slices.
    are_classes_unseen : bool
        Whether an all-clear was withheld, as that is looked for only among up to 50 classes, and 2,000 pairs of a class
        and a group.
    is_one_sided : bool
        Whether every row has the same outcome, against its forecasts. Such a log cannot tell.
    outcome_names : tuple
        For two columns that name their outcomes, those names. The figures are of the second.
    worst_slice : SliceAudit or None
        Given `features`, and enough rows.
    decision : DecisionCost or None
    binning : Binning or None
        The error that a `Summary`'s bins add.
    """


@overload
def audit(y: ArrayLike | Trials, p: ArrayLike, *, levels: None = None, **options: Any) -> Audit: ...
@overload
def audit(y: ArrayLike, p: ArrayLike, *, levels: ArrayLike, **options: Any) -> QuantileAudit: ...
def audit(  # type: ignore[misc]
    y: ArrayLike | Trials,
    p: ArrayLike,
    *,
    levels: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    features: Any = None,
    clusters: ArrayLike | None = None,
    times: ArrayLike | None = None,
    period: Period | None = None,
    reference: ArrayLike | None = None,
    decision: Any = None,
    data: Any = None,
    tolerance: float | None = None,
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
    ties: Ties | None = None,
) -> Audit | QuantileAudit:
    """Measure everything, and conclude: miscalibrated, within tolerance, or cannot tell.

    It gives the expected calibration error (ECE), the reliability diagram and the rest. With `clusters` or `times`, its
    tests and intervals are cluster-robust.

    Parameters
    ----------
    y : array-like of shape (n,) or (n, classes)
        The outcomes, or a 1 in the column of each, or `counts`.
    p : array-like of shape (n,) or (n, classes)
        The forecasts.
    levels : array-like, optional
        For a quantity: the level of each column of `p`, which then holds quantiles. The result is a `QuantileAudit`.
    groups : array-like, optional
        A label for each row. Each group gets results of its own.
    features : data frame or mapping, optional
        Columns of labels or numbers. Half of the rows are searched for the slice in which the forecasts are most
        wrong, and the other half test it.
    clusters : array-like, optional
        A label for each row, which is the same for rows that move together: forecasts of one game, or of one day's
        flights. Tests and intervals then take only the clusters as independent.
    times : array-like, optional
        When each forecast was issued, as dates or numbers, in any order. Tests and intervals then take only long
        blocks of time as independent, and the log is audited period by period. With `clusters` too, the
        two kinds of noise add. With neither, the rows' order tells: if those that are near each other miss together,
        only long blocks of rows are taken as independent.
    period : {"day", "week", "month", "year"}, optional
        The periods to show, in UTC. By default they are chosen to suit the length of the log.
    reference : array-like, optional
        Other forecasts of the same outcomes, on the same `scale`, to measure skill against.
    decision : Decision, optional
        The result then says what miscalibration costs it.
    data : data frame or mapping, optional
        The columns that the decision's table names.
    tolerance : float, optional
        The gap between forecast and true rate that would matter, such as 0.02 for two points. By default it is 3
        points, or a quarter of a rare event's rate, and 5/3 of that in a single group, class or period. With a
        `decision`, it moves towards the gap that would add 1% to the cost.
    sample_weight : array-like, optional
        Weights of 0 or more, at any scale. They may depend on the outcome, as when the noes were sampled down.
    scale : {"probability", "percent", "odds", "logprob", "logit"}, default "probability"
        What the numbers in `p` are. Odds are decimal, and with one column per class their margin is taken out.
        A log probability is a natural logarithm, and minus infinity is no chance.
    pos_label : label, optional
        For two outcomes with names, the one that counts as yes.
    classes : sequence, optional
        The outcome that each column of `p` stands for. By default it is a frame's column names, if the outcomes
        are among them, and otherwise the columns' numbers from 0.
    ties : {"half", "drop"}, optional
        What to do with an outcome of 0.5, such as a tied game: count it as half a yes, or leave it out.

    References
    ----------
    - Arrieta-Ibarra, Gujral, Tannen, Tygert and Xu 2022, "Metrics of calibration for probabilistic predictions".
    - Cameron, Gelbach and Miller 2011, "Robust inference with multiway clustering".

    Examples
    --------
    >>> audit([0, 1] * 100, [0.9] * 200).conclusion
    'miscalibrated'
    """
    check_tolerance(tolerance)
    require(decision or data is None, "data= gives the columns that a decision's costs name: pass decision= too")
    check_kind(
        levels, decision, scale, features=features, reference=reference, pos_label=pos_label, classes=classes, ties=ties
    )
    if levels is not None:
        return audit_quantiles(
            y,
            p,
            levels,
            groups=groups,
            clusters=clusters,
            times=times,
            period=period,
            decision=decision,
            data=data,
            tolerance=tolerance,
            sample_weight=sample_weight,
        )
    everything = with_zero_weights(y, p, sample_weight, scale, pos_label, classes, ties)
    given = without_zero_weights(everything)
    sample = given.as_probabilities()
    dependence = dependence_of(y, everything.used_rows, clusters, times).noticing(sample)
    errors = squared_errors(sample)
    (view,) = binary_views(sample, "top-label")
    main = Tally.of(view)
    several = sample.n_classes > 2
    columns = {} if features is None else read_features(features, y)
    columns = {name: column[everything.used_rows] for name, column in columns.items()}
    parts: list[Part] = []
    side_by_side = Tables()
    if groups is not None:
        parts, side_by_side = _groups(view, errors, *group_codes(groups, y, everything), dependence)
    by_hours = upper_by_hours = None
    if dependence.hours is not None:
        spans = dependence.hours + SPANS_OF_HOURS * (view.p >= upper_half(main))
        by_hours, upper_by_hours = _both_and_upper(dependence.side_by_side(view, spans, 2 * SPANS_OF_HOURS).by_tick)
    evidence = Evidence(
        rows=sample.n_rows,
        brier=sample.mean(errors),
        log_loss=given.mean(surprises(given)),
        main=main,
        tables=dependence.tables(view, cuts_for_audit(main)) if dependence else Tables(),
        classes=_classes(sample, class_labels(p, classes), dependence) if several else [],
        groups=parts,
        side_by_side=side_by_side,
        by_hours=by_hours,
        upper_by_hours=upper_by_hours,
        from_order=dependence.from_order,
        n_clusters=dependence.n_clusters,
        tick_starts=dependence.tick_starts,
        dated=dependence.dated,
        reference_brier=None if reference is None else sample.mean(reference_errors(reference, y, everything, scale)),
        ranked_score=sample.mean(ranked_errors(sample)) if several else None,
        log_loss_parts=decomposition_of(given, "log", "isotonic") if several else None,
        tie_spread=sample.tie_spread,
        worst_slice=worst_slice(view, columns, dependence) if columns else None,
    )
    cost = None
    if decision and (amounts := decision.amounts_in(data, y)) is not None:
        cost = decision.cost_in_audit(None, sample, amounts[everything.used_rows])
    elif decision:
        cost = decision.cost_in_audit(None if several else main, sample)
    found = audit_of(evidence, cost, period, tolerance)
    if not several:
        return with_outcome_names(found, classes_for(p, y, pos_label, classes))
    if groups is None and times is None and features is None:
        return found

    rows = everything.as_probabilities()

    def audit_of_class(k: int) -> Audit:
        own = rows.one_against_rest(k)
        columns: dict[str, Any] = {"groups": groups, "features": features, "clusters": clusters, "times": times}
        return audit(
            own.y, own.p, levels=None, sample_weight=own.weights, period=period, tolerance=tolerance, **columns
        )

    return with_classes_apart(found, audit_of_class if can_part_classes(sample.n_classes, len(parts)) else None)


def with_outcome_names(found: Audit, names: Classes | None) -> Audit:
    """For two columns of forecasts: with what they stand for, unless that is a plain no and yes."""
    if names is None or len(names) != 2 or in_words(list(names)[1]) in ("1", "yes", "true"):
        return found
    return replace(found, outcome_names=tuple(map(plain, names)))


def can_part_classes(n_classes: int, n_groups: int) -> bool:
    """Whether each class can have an audit of its own."""
    return 2 < n_classes <= MOST_CLASSES_APART and n_classes * n_groups <= MOST_PARTS_APART


def with_classes_apart(found: Audit, audit_of_class: Callable[[int], Audit] | None) -> Audit:
    """Two classes can be swapped in a group while its top label is sound, so audit each against the rest.

    Where that cannot be done, there is no all-clear.
    """
    if found.conclusion == "miscalibrated" or found.is_one_sided:
        return found
    if audit_of_class is None:
        is_cleared = found.conclusion == "within tolerance"
        return replace(found, conclusion="cannot tell", are_classes_unseen=True) if is_cleared else found
    correction = 2 * found.n_classes  # This look comes on top of the others, so it gets half of their risk.
    faults = []
    for k, each in enumerate(found.classes):
        own = audit_of_class(k)
        if own.conclusion == "miscalibrated" and own.p_value * correction < LEVEL:
            faults.append(ClassFault(each.label, own))
    if not faults:
        return found
    failing = {group.label for fault in faults for group in fault.audit.groups if group.conclusion == "miscalibrated"}
    in_classes = [
        replace(
            each,
            where=f"for the class {fault.label!r}, {each.where}",
            of_class=fault.label,
            p_value=each.p_value and min(each.p_value * correction, 1.0),
        )
        for fault in faults
        for each in fault.audit.findings
    ]
    findings = ranked(in_classes, None)
    worst = next((fault for fault in faults if findings and fault.label == findings[0].of_class), faults[0])
    changes = {
        "conclusion": "miscalibrated",
        "miscalibrated": True,
        "p_value": min(found.p_value, *(fault.audit.p_value * correction for fault in faults)),
        "groups": tuple(replace(g, conclusion="miscalibrated") if g.label in failing else g for g in found.groups),
        "class_fault": worst,
        "findings": (*findings, *found.findings),
        "more_data": None,
    }
    return replace(found, **changes)  # type: ignore[arg-type]


def audit_of(
    evidence: Evidence, decision: DecisionCost | None, period: Period | None, tolerance: float | None
) -> Audit:
    """The figures that follow from the evidence, with their verdict."""
    return Audit(**vars(figures_of(evidence, decision, period, tolerance)))


def group_codes(groups: Any, y: Any, rows: Sample) -> tuple[list[Any], Ints]:
    """The labels, and the place among them of each row that has weight."""
    aligned(y=y, groups=groups)
    column = group_labels(groups)
    limits.within(len(column.labels), limits.GROUPS, "groups", "merge the small ones")
    return column.labels, column.codes[rows.used_rows]


def _both_and_upper(halves: UnitTable | None) -> tuple[UnitTable | None, UnitTable | None]:
    """From a table with the columns of the lower forecasts, and then those of the upper."""
    if halves is None:
        return None, None
    lower, upper = np.split(halves.sums, 2, axis=1)
    return UnitTable(halves.scores[:SPANS_OF_HOURS], lower + upper), UnitTable(halves.scores[:SPANS_OF_HOURS], upper)


def _part(label: Any, view: Sample, errors: Floats, dependence: Dependence, among: int = 1) -> Part:
    tally = Tally.of(view)
    tables = dependence.tables(view, cuts_for_test(tally)) if dependence else Tables()
    return Part.of(label, view.n_rows, view.mean(errors), tally, tables, among)


def _classes(sample: Sample, labels: list[Any], dependence: Dependence) -> list[Part]:
    views = map(sample.one_against_rest, range(sample.n_classes))
    return [_part(label, view, squared_errors(view), dependence) for label, view in zip(labels, views, strict=True)]


def _groups(
    view: Sample, errors: Floats, labels: list[Any], codes: Ints, dependence: Dependence
) -> tuple[list[Part], Tables]:
    """Each group that has any rows, and their sums side by side."""
    order = np.argsort(codes.astype(np.min_scalar_type(len(labels))), kind="stable")  # Short integers sort by radix.
    groups = np.split(order, run_starts(codes[order])[1:])
    parts = [
        _part(labels[codes[rows[0]]], view.take(rows), errors[rows], dependence.take(rows), len(groups))
        for rows in groups
    ]
    places = np.cumsum(np.bincount(codes) > 0) - 1
    return parts, dependence.side_by_side(view, places[codes], len(parts))
