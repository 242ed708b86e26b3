"""An audit's figures, laid out as tables and notes."""

from collections.abc import Iterator

from hedgecast import report
from hedgecast.measure.audit import Audit
from hedgecast.measure.conclusions import LEVEL
from hedgecast.measure.findings import Figures
from hedgecast.measure.scores import is_rare
from hedgecast.views import terms
from hedgecast.views.audit_sections import section_of_costs, section_of_figures, sections_of_audits
from hedgecast.views.audit_tables import all_blocks, cost_note, group_table
from hedgecast.views.blocks import formatted
from hedgecast.views.faults import changes_over_time, with_conclusion
from hedgecast.views.sections import Section, picture_of
from hedgecast.views.verdict import answer_for_audit
from hedgecast.views.view import Page, View

GIVE_COSTS = "To see that in your own units, give each action's costs with `--cost` (`decision=`)."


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
    all_blocks,
    answer_for_audit,
    Page("Calibration audit", _sections_of_audit, _worth_of_audit, reading=lambda result: terms.VERDICT),
)
