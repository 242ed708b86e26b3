"""The sections that the pages of an audit, a stream's backtest, a ledger and a fit share."""

from collections.abc import Iterator
from typing import Any

from hedgecast import report
from hedgecast.measure.audit import Audit
from hedgecast.views import terms
from hedgecast.views.audit_tables import (
    binning_note,
    class_table,
    figures,
    period_table,
)
from hedgecast.views.blocks import Block, formatted
from hedgecast.views.faults import picture_for, sentence_of, with_conclusion
from hedgecast.views.phrases import group_name, period_name
from hedgecast.views.sections import Picture, Section, in_brief, picture_of

COME_TRUE = "Do the forecasts come true as often as they say?"


def sections_of_audits(named: dict[str, Audit], groups: list[Block]) -> Iterator[Section]:
    """Where the forecasts are wrong: by level, period, group and class."""
    yield Section(COME_TRUE, "", [reliability_picture(named)], topic="curve")
    yield from section_of_finding(next(iter(named.values())))
    yield from sections_of_parts(named, groups)


def section_of_finding(found: Audit) -> Iterator[Section]:
    """The first finding by itself, if no other picture shows it."""
    for first in found.findings[:1]:
        if picture_for(first) == "finding" and first.forecast is not None and first.observed is not None:
            sentence = sentence_of(first, found)
            rows = max(first.share * found.rows, 1)
            counts = {"Expected": rows * first.forecast, "Happened": rows * first.observed}
            picture = picture_of(sentence, sentence, report.simple.plot_amounts, counts, "Times, in those rows")
            yield Section("What is most wrong?", "", [picture], topic="finding")


def _shown(named: dict[str, Audit]) -> Any:
    return named if len(named) > 1 else next(iter(named.values()))


def _sides(named: dict[str, Audit]) -> str:
    return " Before is the model's own scores, and After the repaired forecasts." * (len(named) > 1)


def reliability_picture(named: dict[str, Audit]) -> Picture:
    first, *_ = named.values()
    gaps = in_brief({side: audit.calibration_error for side, audit in named.items()})
    subject = "Forecasts" if first.n_classes == 2 else "Forecasts for the likeliest class"
    caption = (
        f"{subject} that come true as often as they say lie on the diagonal. Below it they were too high. Where the "
        f"shaded 95% band misses it, the gap is more than chance.{_sides(named)}"
    )
    text = f"Observed rate against forecast. The mean gap: {gaps}"
    return picture_of(text, caption, report.audits.plot_reliability, _shown(named))


def sections_of_parts(named: dict[str, Audit], groups: list[Block], whose: str = "") -> Iterator[Section]:
    """By period, by group and by class."""
    first, *_ = named.values()
    if first.periods and first.drift:
        worst = first.drift.worst
        text = (
            f"Forecast and observed rate in each period. The worst is {period_name(worst.start, first.period)}, with "
            f"{worst.forecast:.1%} forecast and {worst.observed:.1%} observed."
        )
        caption = (
            "What was forecast in each period, and what happened. A forecast outside the grey band was off by more "
            f"than chance.{_sides(named)}"
        )
        picture = picture_of(text, caption, report.audits.plot_periods, _shown(named))
        yield Section(f"When are they wrong?{whose}", "", [picture], period_table(named), "period")
    if first.groups:
        text = "The worst groups' calibration errors: " + in_brief(
            {group_name(g.label): g.calibration_error for g in first.groups}
        )
        is_any_off = any(with_conclusion(each.groups, "miscalibrated") for each in named.values())
        caption = (
            "Each group's mean gap over all its rows, so a fault that began lately looks smaller here."
            f"{' A filled mark is miscalibrated.' * is_any_off}{_sides(named)}"
        )
        picture = picture_of(text, caption, report.audits.plot_groups, _shown(named))
        yield Section(f"For whom are they wrong?{whose}", "", [picture], groups, "group")
    if first.classes:
        text = "Each class's mean forecast and observed rate. Observed: " + in_brief(
            {c.label: c.base_rate for c in first.classes}
        )
        side, last = list(named.items())[-1]
        caption = "A mark away from the end of its bar is a class that gets too much probability, or too little."
        picture = picture_of(text, caption, report.simple.plot_classes, named)
        lead = f"The table is for {side}." * (len(named) > 1)
        yield Section(f"Which classes are wrong?{whose}", lead, [picture], class_table(last), "class")


def section_of_figures(named: dict[str, Audit]) -> Section:
    *_, last = named.values()
    text = "The Brier score and its three parts. The score: " + in_brief({side: a.brier for side, a in named.items()})
    caption = "The Brier score is the task's uncertainty, less what the model knows, plus its miscalibration."
    means = in_brief({side: audit.mean_forecast for side, audit in named.items()})
    pictures = [
        picture_of(text, caption, report.audits.plot_decomposition, _shown(named)),
        picture_of(
            f"How many rows have each forecast. The mean: {means}",
            "How many rows have each forecast.",
            report.audits.plot_scores,
            _shown(named),
        ),
    ]
    return Section("All the figures", "", pictures, [terms.explained(figures(named)), *binning_note(last)])


def section_of_costs(named: dict[str, Audit], blocks: list[Block], lead: str = "") -> Section:
    *_, last = named.values()
    if last.decision is None:
        action = "acts" if last.n_classes == 2 else "trusts the top label"
        caption = (
            f"No costs were given, so this is for anyone who {action} once the forecast reaches t. For them a false "
            "alarm costs t, and a miss 1 − t. Lower is better."
        )
        picture = picture_of("The cost of acting at each threshold.", caption, report.audits.plot_costs, _shown(named))
        return Section("What does it cost?", "", [picture], blocks)
    costs = {side: audit.decision.cost for side, audit in named.items() if audit.decision}
    what = "gain" if max(costs.values()) < 0 else "cost"
    if not last.decision.table:
        return Section(f"What does it {what}?", lead, [], blocks)
    threshold = formatted(last.decision.thresholds[0])
    caption = f"Your {what} per row, for each threshold of acting. The mark is the one for your table, {threshold}."
    sign = -1 if what == "gain" else 1
    amounts = in_brief({side: sign * cost for side, cost in costs.items()})
    text = f"The {what} per row at each threshold. At yours, {threshold}: {amounts}"
    return Section(
        f"What does it {what}?", lead, [picture_of(text, caption, report.audits.plot_costs, _shown(named))], blocks
    )
