"""An audit's figures, laid out as tables and notes."""

import math
from collections.abc import Mapping

import numpy as np

from hedgecast.measure.audit import Audit
from hedgecast.measure.conclusions import LEVEL
from hedgecast.measure.costs import CostCurve
from hedgecast.measure.findings import Findings
from hedgecast.measure.intervals import Estimate
from hedgecast.measure.ranking import RocCurve
from hedgecast.measure.reliability import ReliabilityCurve
from hedgecast.measure.scores import is_rare
from hedgecast.present.blocks import (
    LONGEST_CELL,
    MOST_ROWS,
    Block,
    Grid,
    Headline,
    KeyFigure,
    blocks_of,
    formatted,
    headline_of,
    percent,
    quoted,
    rounded,
    shortened_apart,
    text_of,
    worth_of,
)
from hedgecast.present.verdict import (
    changes_over_time,
    fault_in_brief,
    group_name,
    period_name,
    points,
    with_conclusion,
)

MOST_PERIODS = 60
GIVE_COSTS = "To see that in your own units, give each action's costs with `--cost`, or `decision=`."


def all_blocks(found: Findings) -> list[Block]:
    """Everything that follows the verdict."""
    parts = class_table(found) + group_table(found) + period_table({"Forecast": found})
    return [figures({"Value": found}), *parts, *cost_note(found), *binning_note(found)]


def figures(audits: Mapping[str, Findings]) -> Grid:
    """The main figures of one audit, or of several side by side."""
    top = "" if next(iter(audits.values())).n_classes == 2 else ", top label"
    labels = {
        "conclusion": "Conclusion",
        "rows": "Rows",
        "mean_forecast": f"Mean forecast{top}",
        "base_rate": f"Observed rate{top}",
        "calibration_error": f"Calibration error{top}",
        "noise_floor": "… expected from noise alone",
        "error_within_periods": "Calibration error within periods",
        "gap_at_most": "Mean gap, at most",
        "tolerance": "… and the gap that would matter",
        "smooth_calibration_error": "Smooth calibration error",
        "error_bound": "Largest gap, at most (95%)",
        "slope": "Calibration slope (ideally 1)",
        "intercept": "Calibration intercept (ideally 0)",
        "log_loss": "Log loss",
        "brier": "Brier score",
        "uncertainty": "… uncertainty",
        "sharpness": "… less sharpness",
        "miscalibration": "… plus miscalibration",
        "skill": "Skill over the base rate",
        "reference_skill": "Skill over the reference",
        "ranked_probability_score": "Ranked probability score, if ordered",
        "auc": "AUC",
    }
    rows = [[label, *(getattr(found, name) for found in audits.values())] for name, label in labels.items()]
    return Grid("", ["", *audits], [row for row in rows if row[1] is not None])


def group_names(found: Findings) -> dict[str, str]:
    """How a table names each of the worst groups, by its whole name. That is unlike any other group's."""
    shown = [group_name(group.label) for group in found.groups[:MOST_ROWS]]
    is_long = any(len(name) > LONGEST_CELL // 2 for name in shown)
    return shortened_apart((group_name(group.label) for group in found.groups) if is_long else shown, LONGEST_CELL)


def group_table(found: Findings) -> list[Block]:
    """The worst groups, if there are groups."""
    names = group_names(found)
    rows = [
        [
            names[group_name(g.label)],
            g.rows,
            g.mean_forecast,
            g.base_rate,
            g.calibration_error,
            g.brier,
            _chance(g.p_value),
            g.conclusion,
        ]
        for g in found.groups[:MOST_ROWS]
    ]
    header = ["Group", "Rows", "Forecast", "Observed", "Error", "Brier", "p-value", "Conclusion"]
    return [Grid(f"Groups, worst first{_some_of(len(found.groups), MOST_ROWS)}", header, rows)] if rows else []


def groups_before_and_after(before: Findings, after: Findings) -> list[Block]:
    """The groups in which the scores were worst, and what became of them."""
    later = {group.label: group for group in after.groups}
    names = group_names(before)
    rows = [
        [
            names[group_name(g.label)],
            g.rows,
            g.base_rate,
            g.mean_forecast,
            later[g.label].mean_forecast,
            g.calibration_error,
            later[g.label].calibration_error,
        ]
        for g in before.groups[:MOST_ROWS]
    ]
    header = ["Group", "Rows", "Observed", "Forecast before", "Forecast after", "Error before", "Error after"]
    return [Grid(f"Groups, worst scores first{_some_of(len(before.groups), MOST_ROWS)}", header, rows)] if rows else []


def class_table(found: Findings) -> list[Block]:
    """Each class against the rest, or the worst of many."""
    shown = list(found.classes)
    if len(shown) > MOST_ROWS:
        shown = sorted(shown, key=lambda each: (each.p_value, -each.calibration_error))[:MOST_ROWS]
    rows = [
        [
            str(c.label),
            c.mean_forecast,
            c.base_rate,
            c.calibration_error,
            c.brier,
            c.auc,
            _chance(c.p_value),
            c.conclusion,
        ]
        for c in shown
    ]
    header = ["Class", "Forecast", "Observed", "Error", "Brier", "AUC", "p-value", "Conclusion"]
    return [Grid(f"Each class against the rest{_some_of(len(found.classes), MOST_ROWS)}", header, rows)] if rows else []


def period_table(audits: Mapping[str, Findings]) -> list[Block]:
    """Forecast against observed in each period, with a column for each audit of the same rows."""
    first = next(iter(audits.values()))
    places = list(range(len(first.periods)))
    if len(places) > MOST_PERIODS:
        gaps = [abs(period.forecast - period.observed) * period.rows**0.5 for period in first.periods]
        places = sorted(sorted(places, key=lambda place: -gaps[place])[:MOST_ROWS])
    rows = []
    for place in places:
        period = first.periods[place]
        forecasts = [found.periods[place].forecast for found in audits.values()]
        interval = f"{formatted(period.low)} to {formatted(period.high)}"
        rows.append([period_name(period.start, first.period), period.rows, *forecasts, period.observed, interval])
    title = f"By {first.period or 'period'}"
    if len(rows) < len(first.periods):
        title += f" (the {len(rows)} worst of {len(first.periods):,})"
    headings = [name if len(audits) == 1 else f"Forecast {name.lower()}" for name in audits]
    return [Grid(title, ["Period", "Rows", *headings, "Observed", "Its 95% interval"], rows)] if rows else []


def cost_note(found: Findings) -> list[Block]:
    """What acting on the forecasts costs, if there is a decision."""
    if found.decision is None:
        return []
    cost = found.decision.cost
    return [
        f"Acting on these forecasts {'costs' if cost >= 0 else 'gains'} {formatted(abs(cost))} per row. "
        f"In hindsight, miscalibration lost {formatted(found.decision.avoidable)} per row."
    ]


def binning_note(found: Findings) -> list[Block]:
    """What a `Summary`'s bins may have changed, if there was one."""
    if found.binning is None:
        return []
    return [
        f"Scores were binned, to within {formatted(found.binning.width)}. The Brier score, log loss and "
        "calibration error are exact. Sharpness and miscalibration may each be up to "
        f"{formatted(found.binning.sharpness)} higher, and the AUC is within {formatted(found.binning.auc)}. "
        "The rest are computed on the bins."
    ]


def _chance(p_value: float) -> str:
    return "< 0.001" if p_value < 0.001 else f"{p_value:.3f}"


def _some_of(count: int, most: int) -> str:
    return f" ({most} of {count:,})" if count > most else ""


@blocks_of.register
def _audit(result: Audit) -> list[Block]:
    return [f"{result.verdict} {result.next_step}", *all_blocks(result)]


@headline_of.register
def _headline_of_audit(result: Audit) -> Headline:
    figures = [gap_figure(result), _where_figure(result), _worth_figure(result)]
    if result.is_one_sided:
        sentence = "Every outcome is the same, so this log is one-sided, and says nothing of calibration."
        return Headline("doubt", "Cannot tell", sentence, figures[1:2])
    if result.conclusion == "miscalibrated":
        sentence = f"Do not take these probabilities at face value: {fault_in_brief(result)}."
        return Headline("alarm", "Miscalibrated", sentence, figures)
    if result.conclusion == "within tolerance":
        most = points(result.gap_at_most)
        sentence = f"These probabilities can be used as they are: on average they are off by {most} at most."
        return Headline("good", "Within tolerance", sentence, figures)
    sentence = "This log neither shows that the probabilities are off by enough to matter, nor rules it out."
    if math.isinf(result.log_loss):
        sentence = "These probabilities are not cleared, because something happened that they gave no chance at all."
    elif result.gap_at_most <= result.tolerance:
        sentence = "The probabilities are close on the whole, but this log does not clear each group, class or period."
    return Headline("doubt", "Cannot tell", sentence, figures)


def gap_figure(found: Findings) -> KeyFigure:
    """How far forecasts are off, beside what would matter. A gap that is not shown to be real is given as a bound."""
    if found.class_fault:
        value, meaning = gap_figure(found.class_fault.audit)
        return KeyFigure(value, f"For that class: {meaning[0].lower()}{meaning[1:]}")
    matters = f"It takes {_short_points(found.tolerance)} to matter."
    if found.conclusion != "miscalibrated":
        return KeyFigure(f"Up to {_short_points(found.gap_at_most)}", f"How far they may be off, on average. {matters}")
    if changes_over_time(found) and found.error_within_periods is not None:
        within = f"How far they are off within each {found.period or 'period'}, on average."
        return KeyFigure(_short_points(found.error_within_periods), f"{within} {matters}")
    return KeyFigure(_short_points(found.calibration_error), f"How far all the rows are off, on average. {matters}")


def _short_points(gap: float) -> str:
    return points(gap).replace("percentage ", "")


def _where_figure(found: Findings) -> KeyFigure:
    """The forecast against what happened, where they differ most tellingly."""
    if found.class_fault:
        return _where_figure(found.class_fault.audit)
    where = "over all the rows" + ", for the likeliest class" * (found.n_classes > 2)
    rates = found.mean_forecast, found.base_rate
    if failing := with_conclusion(found.groups, "miscalibrated"):
        group = failing[0]
        (name,) = quoted([group_name(group.label)], (group_name(each.label) for each in found.groups))
        if abs(group.mean_forecast - group.base_rate) < group.calibration_error / 2:  # Its gaps cancel in its mean.
            return KeyFigure(_short_points(group.calibration_error), f"How far the group {name} is off, on average.")
        where = f"in the group {name}"
        rates = group.mean_forecast, group.base_rate
    elif (worst_slice := found.worst_slice) and worst_slice.p_value < LEVEL:
        where = "in the slice that is off"
        rates = worst_slice.mean_forecast, worst_slice.base_rate
    elif found.drift and changes_over_time(found):
        where = f"in the worst {found.period or 'period'}, {period_name(found.drift.worst.start, found.period)}"
        rates = found.drift.worst.forecast, found.drift.worst.observed
    elif found.conclusion == "miscalibrated" and len(found.curve.rows):
        curve = found.curve
        worst = (np.abs(curve.forecast - curve.observed) * np.sqrt(curve.rows)).argmax()
        where = "in the range of forecasts that is most off"
        rates = curve.forecast[worst], curve.observed[worst]
    return KeyFigure(" vs ".join(map(percent, rates)), f"What was forecast, and what happened, {where}.")


def _worth_figure(found: Findings) -> KeyFigure:
    """What one correction for all the rows would gain. That would play down a fault in a few groups or times."""
    if failing := with_conclusion(found.groups, "miscalibrated"):
        share = sum(group.rows for group in failing) / found.rows
        meaning = f"The groups that are shown to be off. They hold {percent(share)} of the rows."
        if doubtful := with_conclusion(found.groups, "cannot tell"):
            meaning += f" Another {len(doubtful):,} may be."
        return KeyFigure(f"{len(failing):,} of {len(found.groups):,}", meaning)
    if (worst_slice := found.worst_slice) and worst_slice.p_value < LEVEL and not found.biased:
        return KeyFigure(f"{worst_slice.rows:,}", "The rows that confirmed the slice, which the search had not seen.")
    more = " Following the changes may gain more." * changes_over_time(found)
    if found.decision and found.decision.cost:
        cost = found.decision.cost
        of_what = f"the {'cost' if cost > 0 else 'gain'} of {rounded(abs(cost))} per row"
        meaning = f"By how much {_correction(found)} would have improved {of_what}, in hindsight."
        more += " A repair may gain more." * (found.n_classes > 2 and not more)
        return KeyFigure(percent(found.decision.avoidable / abs(cost)), meaning + more)
    if found.n_classes == 2 and is_rare(found.mean_forecast, found.base_rate):
        expected, came = (f"{rate * 100_000:,.0f}" for rate in (found.mean_forecast, found.base_rate))
        return KeyFigure(f"{expected} vs {came}", "The yeses that were expected, and that came, in 100,000 rows.")
    meaning = "How much of the overall error (Brier score) one correction would have removed, in hindsight."
    return KeyFigure(percent(found.miscalibration / found.brier if found.brier else 0.0), meaning + more)


def _correction(found: Findings) -> str:
    """What a decision's avoidable cost was measured by."""
    return "one correction" if found.n_classes == 2 else "one swap of actions"


@worth_of.register
def _worth_of_audit(result: Audit) -> str:
    """The figure for one fixed map would play down a fault that lies in a few groups or times, so those come first."""
    sentences = [_worth_in_groups(result), _worth_of_a_map(result)]
    if changes_over_time(result) or any(cycle.p_value < LEVEL for cycle in result.cycles):
        sentences.append("That leaves out the gaps that change over time, which one fixed correction cannot mend.")
    return " ".join(filter(None, [*sentences, GIVE_COSTS * (result.decision is None)]))


def _worth_in_groups(result: Audit) -> str:
    failing = with_conclusion(result.groups, "miscalibrated")
    brier = sum(group.rows * group.brier for group in failing)
    if not brier:
        return ""
    rows = sum(group.rows for group in failing)
    error = sum(group.rows * group.calibration_error for group in failing) / rows
    gain = sum(group.rows * (group.mean_forecast - group.base_rate) ** 2 for group in failing) / brier
    return (
        f"The miscalibrated groups have {rows:,} of the {result.rows:,} rows, and there the forecasts are off by "
        f"{error:.3g} on average. Shifting each to its own rate would lower their Brier score by about {gain:.1%}."
    )


def _worth_of_a_map(result: Audit) -> str:
    if result.decision is not None:
        cost = result.decision.cost
        share = result.decision.avoidable / abs(cost) if cost else 0.0
        return (
            f"Acting on these forecasts {'costs' if cost >= 0 else 'gains'} {formatted(abs(cost))} per row. In "
            f"hindsight, {_correction(result)} for all the rows would have improved that by "
            f"{formatted(result.decision.avoidable)}, or {share:.1%}."
        )
    if result.n_classes == 2 and is_rare(result.mean_forecast, result.base_rate):
        # The Brier score hardly moves when events are rare, however wrong their forecasts are.
        expected, came = (f"{rate * 100_000:,.0f}" for rate in (result.mean_forecast, result.base_rate))
        return f"For every 100,000 rows, the forecasts lead you to expect {expected} yeses, and {came} came."
    share = result.miscalibration / result.brier if result.brier else 0.0
    return (
        "In hindsight, one correction for all the rows would have lowered the Brier score, the forecasts' mean squared "
        f"error, by {share:.1%} from {formatted(result.brier)}."
    )


@blocks_of.register
def _cost_curve(result: CostCurve) -> list[Block]:
    columns = (result.threshold, result.cost, result.recalibrated_cost, result.net_benefit, result.always_benefit)
    rows = list(zip(*columns, result.relative_value, strict=True))[:: len(result.threshold) // 20 + 1]
    header = ["Threshold", "Cost", "Recalibrated", "Net benefit", "Always act", "Relative value"]
    return [Grid("Cost by threshold", header, rows)]


@blocks_of.register
def _reliability_curve(result: ReliabilityCurve) -> list[Block]:
    columns = (result.rows.round().astype(int), result.forecast, result.observed, result.low, result.high)
    rows = [[i, *row] for i, row in enumerate(zip(*columns, strict=True), 1)]
    return [
        Grid(
            f"Reliability, with a {result.level:.0%} band",
            ["Bin", "Rows", "Forecast", "Observed", "Low", "High"],
            rows,
        )
    ]


@blocks_of.register
def _roc_curve(result: RocCurve) -> list[Block]:
    rows = list(zip(result.threshold, result.false_positive_rate, result.true_positive_rate, strict=True))
    return [Grid("ROC curve", ["Threshold", "False positive rate", "True positive rate"], rows[:: len(rows) // 20 + 1])]


@text_of.register
def _estimate(estimate: Estimate) -> str:
    margin = estimate.high - estimate.value
    if math.isnan(estimate.value):
        return formatted(estimate.value)
    if margin == math.inf:
        return f"{formatted(estimate.value)} ± unknown"
    if not margin > 1e-12 * abs(estimate.value):
        return formatted(estimate.value)
    if margin <= 1e-6:
        return f"{formatted(estimate.value)} ± {formatted(margin)}"
    digits = max(1 - math.floor(math.log10(margin)), 0)
    return f"{estimate.value:,.{digits}f} ± {margin:,.{digits}f}"
