"""An audit's figures, laid out as tables and notes."""

import math
from collections.abc import Iterator

import numpy as np

from hedgecast import report
from hedgecast.measure.audit import Audit
from hedgecast.measure.conclusions import LEVEL
from hedgecast.measure.findings import Figures
from hedgecast.measure.scores import is_rare
from hedgecast.views import terms
from hedgecast.views.audit_sections import section_of_costs, section_of_figures, sections_of_audits
from hedgecast.views.audit_tables import all_blocks, cost_note, group_table
from hedgecast.views.blocks import (
    Block,
    Headline,
    KeyFigure,
    formatted,
    percent,
    quoted,
    rounded,
)
from hedgecast.views.sections import Section, picture_of
from hedgecast.views.verdict import (
    changes_over_time,
    fault_in_brief,
    group_name,
    period_name,
    points,
    with_conclusion,
    words_for_audit,
)
from hedgecast.views.view import Page, View

GIVE_COSTS = "To see that in your own units, give each action's costs with `--cost`, or `decision=`."


def _audit(result: Audit) -> list[Block]:
    return [f"{result.verdict} {result.next_step}", *all_blocks(result)]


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


def gap_figure(found: Figures) -> KeyFigure:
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


def _where_figure(found: Figures) -> KeyFigure:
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


def _worth_figure(found: Figures) -> KeyFigure:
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


def _correction(found: Figures) -> str:
    """What a decision's avoidable cost was measured by."""
    return "one correction" if found.n_classes == 2 else "one swap of actions"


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


def _sections_of_audit(result: Audit) -> Iterator[Section]:
    named = {"Forecast": result}
    yield from sections_of_audits(named, group_table(result))
    yield section_of_costs(named, cost_note(result))
    if result.roc is not None:
        pictures = [
            picture_of(
                f"The ROC curve. The area under it is {formatted(result.auc)}.",
                "How many of the yeses each threshold catches, against how many of the noes. Higher is better.",
                report.audits.plot_roc,
                result,
            ),
            picture_of(
                f"Relative value by threshold. The highest is {formatted(float(max(result.costs.relative_value)))}.",
                "The share that the forecasts win of what perfect ones would. Higher is better.",
                report.audits.plot_value,
                result,
            ),
        ]
        yield Section("How well do they tell yes from no?", "", pictures)
    yield section_of_figures({"Value": result})


View(
    Audit,
    _audit,
    words_for_audit,
    Page(
        "Calibration audit",
        _headline_of_audit,
        _sections_of_audit,
        _worth_of_audit,
        reading=lambda result: terms.VERDICT,
    ),
)
