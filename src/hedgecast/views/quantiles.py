"""The views of an audit, a backtest and a comparison of quantiles."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from hedgecast import report
from hedgecast.decide.quantile_comparison import QuantileComparison
from hedgecast.measure.covering import LevelAudit
from hedgecast.measure.quantile_audit import PartAudit, QuantileAudit, worst_of
from hedgecast.online.quantile_backtesting import QuantileBacktest
from hedgecast.views.answers import Answer, KeyFigure, Tone
from hedgecast.views.backtests import Remarks, sections_of_backtest, tables_of_backtest
from hedgecast.views.blocks import MOST_ROWS, Block, Grid, percent, quoted, rounded
from hedgecast.views.losses import answer_for_backtest, sections_of_losses, tables_of_losses
from hedgecast.views.phrases import in_period, name_among, period_name, points
from hedgecast.views.sections import Picture, Section, in_brief, picture_of
from hedgecast.views.view import Page, View

# For each conclusion of an audit: its tone, and the next step.
AUDITED: dict[str, tuple[Tone, str]] = {
    "miscalibrated": ("alarm", "See what recalibrating would gain, with `hedgecast backtest`."),
    "cannot tell": ("doubt", "Look again with more outcomes, or allow a wider tolerance."),
    "within tolerance": ("good", "Use the quantiles as they are."),
}
COMPARED: dict[str, tuple[Tone, str, str]] = {
    "better": ("good", "A winner", "{} is better than every other model."),
    "no gain that matters": ("plain", "A tie", "{} is first, by too little to matter."),
    "cannot tell": ("doubt", "Cannot tell", "{} is first, but these rows cannot tell whether it is better."),
}
MOST_LINES = 4
READING = (
    "A quantile at the level 90% should be at or above 90% of the outcomes. A tie may count either way. "
    "The pinball loss is in the outcome's own unit, and lower is better."
)


class Miss(NamedTuple):
    """The `level` that is most off in some `part`, or in all the rows, and those rows' `share`."""

    level: LevelAudit
    part: PartAudit | None
    share: float


def _name_of(part: PartAudit, audit: QuantileAudit) -> str:
    if part.kind == "period":
        return period_name(part.label, audit.period)
    return f"the group {name_among(part.label, audit.groups)}" if part.kind == "group" else str(part.label)


def _misses(audit: QuantileAudit) -> list[Miss]:
    """Those that decide the conclusion, worst first: by the squared gap times the share of the rows, as for a yes."""
    parts = (*audit.groups, *audit.periods, *audit.sizes)
    found = [
        Miss(worst_of(audit.levels), None, 1.0),
        *(Miss(each.worst, each, each.rows / audit.rows) for each in parts),
    ]
    deciding = [miss for miss in found if miss.level.conclusion == audit.conclusion] or found
    if audit.conclusion != "miscalibrated":
        return deciding[:1] if deciding[0].part is None else [max(deciding, key=lambda miss: abs(miss.level.gap))]
    return sorted(deciding, key=lambda miss: -miss.share * miss.level.gap**2)


def _where(miss: Miss, audit: QuantileAudit) -> str:
    if miss.part is None:
        return ""
    return (
        f" {in_period(miss.part.label, audit.period)}"
        if miss.part.kind == "period"
        else f" in {_name_of(miss.part, audit)}"
    )


def _sentence(miss: Miss, audit: QuantileAudit, whose: str = "The") -> str:
    level, where = miss.level, _where(miss, audit)
    name, covered = f"{100 * level.level:g}%", percent(level.level + level.gap)
    if audit.conclusion == "miscalibrated":
        way = "high" if level.gap > 0 else "low"
        return (
            f"{whose} {name} quantile is too {way}{where}: {covered} of the outcomes were at or below it, not {name}."
        )
    if audit.conclusion == "cannot tell":
        span = f"{percent(level.low)} to {percent(level.high)}"
        return f"No fault is shown, but {whose.lower()} {name} quantile may cover {span}{where}."
    return f"{whose} quantiles cover as often as their levels say, to within a gap that does not matter."


def answer_for_quantiles(audit: QuantileAudit, whose: str = "The") -> Answer:
    """It leads with the level that is most off. Its sentences are about `whose` quantiles they are."""
    first, *rest = _misses(audit)
    level = first.level
    meaning = f"How often the outcome was at or below the {100 * level.level:g}% quantile{_where(first, audit)}."
    if audit.conclusion != "miscalibrated":
        meaning += f" It takes a gap of {points(level.tolerance)} to matter."
    figures = [
        KeyFigure(f"{percent(level.level + level.gap)} vs {100 * level.level:g}%", meaning),
        KeyFigure(rounded(audit.pinball_loss), "The mean error (pinball loss), in the outcome's own unit."),
    ]
    money = ""
    if audit.cost is not None:
        figures.insert(1, KeyFigure(rounded(audit.cost), "The decision's cost, per row."))
        money = f"Acting on these quantiles costs {rounded(audit.cost)} per row."
    others = [
        *(_sentence(miss, audit, whose) for miss in rest[:MOST_LINES]),
        f"There are {len(rest) - MOST_LINES:,} more like those." * (len(rest) > MOST_LINES),
        f"The quantiles cross in {audit.crossed:,} rows." * bool(audit.crossed),
        f"Each level is tested over all {audit.rows:,} rows and in each part, with a correction for their number.",
    ]
    tone, step = AUDITED[audit.conclusion]
    if audit.conclusion == "miscalibrated" and first.part and first.part.kind == "group":
        step = "Correct each group by itself: `hedgecast backtest` shows what that would gain."
    picture = "part" * (first.part is not None)
    return Answer(
        tone, audit.conclusion.capitalize(), [money, _sentence(first, audit, whose)], figures, step, others, picture
    )


def _backtest_answer(result: QuantileBacktest) -> Answer:
    answer = answer_for_backtest(result)
    before = _sentence(_misses(result.before)[0], result.before, "The model's own")
    after = _sentence(_misses(result.after)[0], result.after, "The corrected")
    step = answer.next_step + " `--out` writes them." * (result.conclusion == "better")
    return replace(answer, sentences=[*answer.sentences, before], next_step=step, others=[after, *answer.others])


def _levels(audit: QuantileAudit) -> Grid:
    header = ["Level", "Below", "At or below", "95% from", "to", "Conclusion"]
    rows = [
        [f"{each.level:g}", each.below, each.at_or_below, each.low, each.high, each.conclusion] for each in audit.levels
    ]
    return Grid("The share of the outcomes under each quantile", header, rows)


def _intervals(audit: QuantileAudit) -> list[Block]:
    rows = [[f"{100 * each.level:g}%", each.held, each.width, each.score] for each in audit.intervals]
    return [Grid("Central intervals", ["Interval", "Held", "Mean width", "Interval score"], rows)] * bool(rows)


def _parts(audit: QuantileAudit, title: str, parts: Sequence[PartAudit]) -> list[Block]:
    rows = [
        [_name_of(part, audit), part.rows, part.pinball_loss, f"{part.worst.level:g}", part.worst.gap, part.conclusion]
        for part in (parts[:MOST_ROWS] if parts is audit.groups else parts)
    ]
    title += f": the worst {len(rows)} of {len(parts):,}" * (len(rows) < len(parts))
    return [Grid(title, ["", "Rows", "Pinball loss", "Worst level", "Its gap", "Conclusion"], rows)] * bool(rows)


def _blocks(audit: QuantileAudit) -> list[Block]:
    cost = "" if audit.cost is None else f", and the decision costs {rounded(audit.cost, 4)} a row"
    figures = f"Over {audit.rows:,} rows, the mean pinball loss is {rounded(audit.pinball_loss, 4)}{cost}."
    return [figures, _levels(audit), *_parts(audit, "By group", audit.groups)]


def _coverage_picture(audits: Mapping[str, QuantileAudit]) -> Picture:
    caption = "Above the line, a quantile is too high. Bars are 95% intervals, and a gap in the grey does not matter."
    return picture_of("Each level's coverage, less that level.", caption, report.plot_coverage, audits)


def _fan_picture(result: QuantileAudit | QuantileBacktest) -> Picture:
    caption = "The bands run between quantiles, and the dots are what happened."
    return picture_of(f"{result.fan.name}: quantiles and outcomes.", caption, report.plot_fan, result)


def sections_of_quantiles(audit: QuantileAudit) -> Iterator[Section]:
    """Those of an audit."""
    yield Section("Does each level cover?", "", [_coverage_picture({"The quantiles": audit})], [_levels(audit)])
    yield Section("How wide are they?", "", [_fan_picture(audit)], _intervals(audit))
    tables = {"By group": audit.groups, "By period": audit.periods, "By size": audit.sizes}
    if blocks := [block for title, parts in tables.items() for block in _parts(audit, title, parts)]:
        yield Section("Where are they off?", "", list(_part_picture(audit)), blocks, "part")


def _part_picture(audit: QuantileAudit) -> Iterator[Picture]:
    """The part that leads the answer, beside the others of its kind."""
    if (first := _misses(audit)[0].part) is not None:
        kin = {"group": audit.groups, "period": audit.periods, "size": audit.sizes}[first.kind]
        shown = [first, *sorted((each for each in kin if each is not first), key=lambda each: -abs(each.worst.gap))]
        gaps = {_name_of(each, audit).removeprefix("the group "): 100 * each.worst.gap for each in shown[:MOST_ROWS]}
        caption = "In each part, the quantile that is most off. Above 0 it is too high, and below 0 too low."
        yield picture_of(in_brief(gaps), caption, report.simple.plot_amounts, gaps, "Gap in coverage, in points")


def _before_and_after(result: QuantileBacktest) -> Grid:
    pairs = zip(result.before.levels, result.after.levels, strict=True)
    rows = [[f"{old.level:g}", old.level + old.gap, new.level + new.gap, new.conclusion] for old, new in pairs]
    return Grid("The share of the outcomes that each level covered", ["Level", "Before", "After", "Conclusion"], rows)


def _backtest_sections(result: QuantileBacktest) -> Iterator[Section]:
    *comparing, promise = sections_of_losses(result)
    yield from comparing
    picture = _coverage_picture({"The model's own": result.before, "Corrected": result.after})
    yield Section(
        "Does each level cover?", f"After correcting: {result.after.verdict}", [picture], [_before_and_after(result)]
    )
    yield Section("What do the forecasts look like?", "", [_fan_picture(result)], _intervals(result.after))
    yield promise


def _comparison_answer(result: QuantileComparison) -> Answer:
    tone, label, sentence = COMPARED[result.conclusion]
    names = quoted([model.name for model in result.models])
    figures = [
        KeyFigure(rounded(model.loss.value), f"The mean {result.measure} of {name}.")
        for name, model in zip(names[:3], result.models, strict=False)
    ]
    lead = (
        f"Over {result.rows:,} rows, its mean {result.measure} is less than the next one's by {result.models[1].gap}."
    )
    left_out = f"{result.left_out:,} rows that some model lacks are left out." * bool(result.left_out)
    steps = {"better": f"Use {names[0]}.", "cannot tell": "Look again with more outcomes."}
    step = steps.get(result.conclusion, "Choose on other grounds.")
    return Answer(tone, label, [sentence.format(names[0]), lead], figures, step, [left_out])


def _comparison_sections(result: QuantileComparison) -> Iterator[Section]:
    losses = {model.name: model.loss.value for model in result.models}
    return sections_of_backtest(result, Remarks("Models, best first"), "", result.standings.measure, losses)


View(
    QuantileAudit,
    _blocks,
    answer_for_quantiles,
    Page("Audit of quantiles", sections_of_quantiles, reading=lambda result: READING),
)
View(
    QuantileBacktest,
    lambda result: [*tables_of_losses(result), _before_and_after(result)],
    _backtest_answer,
    Page("Recalibrating quantiles", _backtest_sections, reading=lambda result: READING),
)
View(
    QuantileComparison,
    lambda result: tables_of_backtest(result, Remarks("Models, best first")),
    _comparison_answer,
    Page("Comparison of models", _comparison_sections, reading=lambda result: READING),
)
