"""The views of an audit, a backtest and a comparison of quantiles."""

from collections.abc import Iterator, Mapping, Sequence

from hedgecast import report
from hedgecast.decide.quantile_comparison import QuantileComparison
from hedgecast.measure.covering import LevelAudit
from hedgecast.measure.quantile_audit import PartAudit, QuantileAudit, worst_of
from hedgecast.online.quantile_backtesting import QuantileBacktest
from hedgecast.views.backtests import Remarks, blocks_of_backtest, sections_of_backtest
from hedgecast.views.blocks import MOST_ROWS, Block, Grid, Headline, KeyFigure, Tone, Words, percent, quoted, rounded
from hedgecast.views.losses import blocks_of_losses, headline_of_backtest, sections_of_losses, words_of_backtest
from hedgecast.views.sections import Picture, Section, picture_of
from hedgecast.views.verdict import period_name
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
READING = (
    "A quantile at the level 90% should be at or above 90% of the outcomes. A tie may count either way. "
    "The pinball loss is in the outcome's own unit, and lower is better."
)


def _name_of(part: PartAudit, audit: QuantileAudit) -> str:
    if part.kind == "period":
        return period_name(part.label, audit.period)
    return f"the group {quoted([part.label])[0]}" if part.kind == "group" else str(part.label)


def _fault(audit: QuantileAudit) -> tuple[LevelAudit, str]:
    """The level that decides the conclusion, and where. One that is off in all the rows comes first."""
    if (whole := worst_of(audit.levels)).conclusion == audit.conclusion:
        return whole, ""
    parts = {part.worst: part for part in (*audit.groups, *audit.periods, *audit.sizes)}
    part = parts[worst_of(parts)]
    name = _name_of(part, audit)
    return part.worst, f" in {'the period ' * name.startswith('from')}{name}"


def _sentence(audit: QuantileAudit) -> str:
    level, where = _fault(audit)
    name, covered = f"{100 * level.level:g}%", percent(level.level + level.gap)
    if audit.conclusion == "miscalibrated":
        way = "high" if level.gap > 0 else "low"
        return f"The {name} quantile is too {way}{where}: it covered {covered} of the outcomes."
    if audit.conclusion == "cannot tell":
        span = f"{percent(level.low)} to {percent(level.high)}"
        return f"No fault is shown, but the {name} quantile may cover {span}{where}."
    return "Every quantile covers as often as its level says, to within a gap that does not matter."


def _words(audit: QuantileAudit) -> Words:
    crossed = f" The quantiles cross in {audit.crossed:,} rows." * bool(audit.crossed)
    return Words(f"{audit.conclusion.capitalize()}. {_sentence(audit)}{crossed}", AUDITED[audit.conclusion][1])


def _headline(audit: QuantileAudit) -> Headline:
    level, where = _fault(audit)
    figures = [
        KeyFigure(percent(level.level + level.gap), f"Covered by the {100 * level.level:g}% quantile{where}."),
        KeyFigure(rounded(audit.pinball_loss), "The mean pinball loss."),
        *([] if audit.cost is None else [KeyFigure(rounded(audit.cost), "The decision's cost, per row.")]),
    ]
    return Headline(AUDITED[audit.conclusion][0], audit.conclusion.capitalize(), _sentence(audit), figures)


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
    return [f"{audit.verdict} {audit.next_step}", figures, _levels(audit), *_parts(audit, "By group", audit.groups)]


def _coverage_picture(audits: Mapping[str, QuantileAudit]) -> Picture:
    caption = "Above the line, a quantile is too high. Bars are 95% intervals, and a gap in the grey does not matter."
    return picture_of("Each level's coverage, less that level.", caption, report.plot_coverage, audits)


def _fan_picture(result: QuantileAudit | QuantileBacktest) -> Picture:
    caption = "The bands run between quantiles, and the dots are what happened."
    return picture_of(f"{result.fan.name}: quantiles and outcomes.", caption, report.plot_fan, result)


def _sections(audit: QuantileAudit) -> Iterator[Section]:
    yield Section("Does each level cover?", "", [_coverage_picture({"The quantiles": audit})], [_levels(audit)])
    yield Section("How wide are they?", "", [_fan_picture(audit)], _intervals(audit))
    tables = {"By group": audit.groups, "By period": audit.periods, "By size": audit.sizes}
    if blocks := [block for title, parts in tables.items() for block in _parts(audit, title, parts)]:
        yield Section("Where are they off?", "", [], blocks)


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


def _comparison_headline(result: QuantileComparison) -> Headline:
    tone, label, sentence = COMPARED[result.conclusion]
    names = quoted([model.name for model in result.models])
    figures = [
        KeyFigure(rounded(model.loss.value), f"The mean {result.measure} of {name}.")
        for name, model in zip(names[:3], result.models, strict=False)
    ]
    return Headline(tone, label, sentence.format(names[0]), figures)


def _comparison_words(result: QuantileComparison) -> Words:
    left_out = f" {result.left_out:,} rows that some model lacks are left out." * bool(result.left_out)
    lead = (
        f"Over {result.rows:,} rows, its mean {result.measure} is less than the next one's by {result.models[1].gap}."
    )
    steps = {"better": "Use it.", "cannot tell": "Look again with more outcomes."}
    return Words(
        f"{_comparison_headline(result).sentence} {lead}{left_out}",
        steps.get(result.conclusion, "Choose on other grounds."),
    )


def _comparison_sections(result: QuantileComparison) -> Iterator[Section]:
    losses = {model.name: model.loss.value for model in result.models}
    return sections_of_backtest(result, Remarks("Models, best first"), "", result.standings.measure, losses)


View(QuantileAudit, _blocks, _words, Page("Audit of quantiles", _headline, _sections, reading=lambda result: READING))
View(
    QuantileBacktest,
    lambda result: [*blocks_of_losses(result), _before_and_after(result)],
    words_of_backtest,
    Page("Recalibrating quantiles", headline_of_backtest, _backtest_sections, reading=lambda result: READING),
)
View(
    QuantileComparison,
    lambda result: blocks_of_backtest(result, Remarks("Models, best first")),
    _comparison_words,
    Page("Comparison of models", _comparison_headline, _comparison_sections, reading=lambda result: READING),
)
