"""The wording of a comparison of models."""

import math
from collections.abc import Iterator
from typing import Any

from hedgecast.decide.comparison import Comparison, ModelResult, PartComparison
from hedgecast.views import terms
from hedgecast.views.answers import Answer, KeyFigure, Tone
from hedgecast.views.audits import GIVE_COSTS
from hedgecast.views.backtests import gaps_picture
from hedgecast.views.blocks import (
    MOST_ROWS,
    Block,
    Grid,
    formatted,
    percent,
    quoted,
    rounded,
)
from hedgecast.views.phrases import assumption, group_name, period_name, too_few
from hedgecast.views.sections import Section
from hedgecast.views.view import Page, View

MOST_NAMED = 3
CONCLUSIONS: dict[str, tuple[Tone, str]] = {
    "better": ("good", "A clear winner"),
    "no gain that matters": ("plain", "As good as equal"),
    "cannot tell": ("doubt", "Cannot tell"),
}


def comparison_tables(result: Comparison) -> list[Block]:
    """The scores, any costs, and the gaps by group and period."""
    header = ["Model", "Rows", "Brier", "Gap to first", "Log loss", "Sharpness", "Miscalibration"]
    scores = [[m.name, m.rows, m.brier, m.brier_gap, m.log_loss, m.sharpness, m.miscalibration] for m in result.models]
    blocks: list[Block] = [Grid("Scores, with paired 95% intervals", header, scores)]
    if result.cost_rows is not None:
        header = ["Model", "As given", "Gap to first", "Calibrated", "Gap to first", "Calibration gains"]
        sign = -1 if is_in_gains(result) else 1
        costs = [
            [
                m.name,
                sign * (m.cost or 0),
                m.cost_gap,
                sign * (m.calibrated_cost or 0),
                m.calibrated_cost_gap,
                m.calibration_gain,
            ]
            for m in result.models
        ]
        which = f", on the {result.cost_rows:,} rows after the first block of time" * (result.cost_rows < result.rows)
        blocks.append(Grid(f"The decision's {'gain' if sign < 0 else 'cost'} per row{which}", header, costs))
    first, *others = (model.name for model in result.models)
    for kind, parts, most in (("Group", result.groups, MOST_ROWS), ("Period", result.periods, 3 * MOST_ROWS)):
        if parts and others:
            title = f"Gap to {_names_of(result)[first]} by {kind.lower()}, where below 0 is better"
            title += f" ({most} of {len(parts):,})" * (len(parts) > most)
            rows = [[_name_of(part, result), part.rows, *part.gaps.values()] for part in parts[:most]]
            blocks.append(Grid(title, [kind, "Rows", *map(str, others)], rows))
    return blocks


def _names_of(result: Comparison) -> dict[Any, str]:
    """How a sentence names each model, the best first."""
    names = [model.name for model in result.models]
    return dict(zip(names, quoted(names), strict=True))


def is_in_gains(result: Comparison) -> bool:
    """Whether the decision gains with the best model, so that its cost would be below 0."""
    return (result.models[0].calibrated_cost or 0) < 0


def _answer(result: Comparison) -> Answer:
    best, *rest = result.models
    first, *others = _names_of(result).values()
    sign = -1 if is_in_gains(result) else 1
    what = (
        "overall error (Brier score)"
        if best.cost is None
        else f"{'gain' if sign < 0 else 'cost'} per row, once calibrated"
    )
    losses = [model.brier if model.calibrated_cost is None else model.calibrated_cost for model in result.models]
    figures = [KeyFigure(rounded(sign * losses[0]), f"The {what}, with {first}.")]
    if not rest:
        sentence = f"{first} is the only model, so it has nothing to beat."
        return Answer("plain", "One model", [sentence], figures, _next_step(result), [assumption(result.units)])
    figures.append(KeyFigure(rounded(sign * losses[1]), f"The same with the next best, {others[0]}."))
    gap = (rest[0].calibrated_cost_gap or rest[0].brier_gap).value
    if losses[1] and math.isfinite(gap):
        figures.insert(
            0, KeyFigure(percent(abs(gap / losses[1])), "The lead over the next best, on the rows that both have.")
        )
    sentences, method = _findings(result)
    tone, label = CONCLUSIONS[result.conclusion]
    return Answer(tone, label, sentences, figures, _next_step(result), method)


def _findings(result: Comparison) -> tuple[list[str], list[str]]:
    """Who is first, whether that is more than noise and where it is not so. And then what was assumed."""
    best, *rest = result.models
    names = _names_of(result)
    measure = "highest gain after calibration" if is_in_gains(result) else "lowest cost after calibration"
    if best.cost is None:
        measure = "lowest overall error (Brier score)"
    gaps = {names[model.name]: model.calibrated_cost_gap or model.brier_gap for model in rest}
    apart = [name for name, gap in gaps.items() if math.isnan(gap.value)]
    close = [name for name, gap in gaps.items() if gap.low <= 0]
    lead = ", by more than noise" if result.conclusion == "better" else ""
    if result.conclusion == "no gain that matters":
        lead = ", but that is no gain that matters"
    elif close:
        lead = f", but its lead over {close[0]}{f' and {len(close) - 1:,} more' * (len(close) > 1)} could be noise"
    upsets = [
        f"{names[part.better[0]]} is better in {quoted([_name_of(part, result)])[0]}"
        for part in (*result.groups, *result.periods)
        if part.better
    ]
    more = f", and so on in {len(upsets) - MOST_NAMED:,} more" * (len(upsets) > MOST_NAMED)
    sentences = [
        f"{names[best.name]} has the {measure}{lead}.",
        f"It is not the best everywhere: {'; '.join(upsets[:MOST_NAMED])}{more}." * bool(upsets),
        f"It shares no rows with {', '.join(apart)}, so they cannot be compared." * bool(apart),
        f"There are too few {what} to tell much." if (what := too_few(result.units)) else "",
    ]
    has_gaps = not apart and any(model.rows < result.rows for model in result.models)
    missing = "Some forecasts are missing, so each gap is on the rows that both models have." * has_gaps
    return sentences, [missing, assumption(result.units)]


def _next_step(result: Comparison) -> str:
    best, *rest = result.models
    names = _names_of(result)
    gaps = [(model, model.calibrated_cost_gap or model.brier_gap) for model in rest]
    equals = [model for model, gap in gaps if not gap.low > 0]
    if result.conclusion == "cannot tell" and equals:
        rivals = " or ".join(names[model.name] for model in equals)
        step = (
            f"This log cannot tell whether {rivals} is as good, so use {names[best.name]} for now, and compare on more."
        )
    elif result.conclusion == "no gain that matters":
        equals = [min(gaps, key=lambda pair: pair[1].high)[0]]
        step = f"Use {names[best.name]}, or {names[equals[0].name]} if that is simpler to run."
    else:
        step = f"Use {names[best.name]}."
    unready = [names[model.name] for model in (best, *equals) if needs_calibration(model)]
    if unready and not equals:
        unready = ["It"]
    return step + f" {' and '.join(unready)} must first be calibrated with `hedgecast fit`." * bool(unready)


def needs_calibration(model: ModelResult) -> bool:
    """Whether a model should be calibrated before it is used."""
    return bool(model.miscalibrated or (model.calibration_gain and model.calibration_gain.low > 0))


def _worth_of_comparison(result: Comparison) -> str:
    best, *rest = result.models
    names = _names_of(result)
    if not rest:
        return ""
    if rest[0].calibrated_cost_gap is None:
        gap = rest[0].brier_gap
        return f"The next best, {names[rest[0].name]}, has a Brier score that is higher by {gap}. {GIVE_COSTS}"
    if is_in_gains(result):
        return (
            f"Once both are calibrated, acting on {names[best.name]} gains {formatted(-(best.calibrated_cost or 0))} "
            f"per row, and on {names[rest[0].name]} {rest[0].calibrated_cost_gap} less."
        )
    return (
        f"Once both are calibrated, acting on {names[best.name]} costs {formatted(best.calibrated_cost)} per row, "
        f"and on {names[rest[0].name]} {rest[0].calibrated_cost_gap} more."
    )


def _name_of(part: PartComparison, result: Comparison) -> str:
    is_period = any(part is period for period in result.periods)
    return period_name(part.label, result.period) if is_period else group_name(part.label)


def _sections_of_comparison(result: Comparison) -> Iterator[Section]:
    gaps = {model.name: model.calibrated_cost_gap or model.brier_gap for model in result.models}
    what = "Brier score" if result.cost_rows is None else "Gain per row" if is_in_gains(result) else "Cost per row"
    yield Section(
        "Which model is best?", terms.SCORES, [gaps_picture(gaps, what, "the first")], comparison_tables(result)
    )


View(
    Comparison,
    comparison_tables,
    _answer,
    Page(
        "Models compared",
        _sections_of_comparison,
        _worth_of_comparison,
        reading=lambda result: terms.VERDICT,
    ),
)
