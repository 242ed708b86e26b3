"""The wording of a comparison of models."""

import math

from hedgecast.decide.comparison import Comparison, PartComparison
from hedgecast.present.audits import GIVE_COSTS
from hedgecast.present.blocks import MOST_ROWS, Block, Grid, Words, blocks_of, formatted, quoted, words_of, worth_of
from hedgecast.present.verdict import MOST_NAMED, assumption, group_name, period_name, too_few


@blocks_of.register
def _comparison(result: Comparison) -> list[Block]:
    return [result.verdict, *comparison_tables(result)]


def comparison_tables(result: Comparison) -> list[Block]:
    """The scores, any costs, and the gaps by group and period."""
    header = ["Model", "Rows", "Brier", "Gap to first", "Log loss", "Sharpness", "Miscalibration"]
    scores = [[m.name, m.rows, m.brier, m.brier_gap, m.log_loss, m.sharpness, m.miscalibration] for m in result.models]
    blocks: list[Block] = [Grid("Scores, with paired 95% intervals", header, scores)]
    if result.cost_rows is not None:
        header = ["Model", "As given", "Gap to first", "Calibrated", "Gap to first", "Calibration gains"]
        costs = [
            [m.name, m.cost, m.cost_gap, m.calibrated_cost, m.calibrated_cost_gap, m.calibration_gain]
            for m in result.models
        ]
        which = f", on the {result.cost_rows:,} rows after the first block of time" * (result.cost_rows < result.rows)
        blocks.append(Grid(f"The decision's cost per row{which}", header, costs))
    first, *others = (model.name for model in result.models)
    for kind, parts, most in (("Group", result.groups, MOST_ROWS), ("Period", result.periods, 3 * MOST_ROWS)):
        if parts and others:
            title = f"Gap to {first!r} by {kind.lower()}, where below 0 is better"
            title += f" ({most} of {len(parts):,})" * (len(parts) > most)
            rows = [[_name_of(part, result), part.rows, *part.gaps.values()] for part in parts[:most]]
            blocks.append(Grid(title, [kind, "Rows", *map(str, others)], rows))
    return blocks


@words_of.register
def _words_for_comparison(result: Comparison) -> Words:
    """Who is first, whether that is more than noise, where it is not so, and what was assumed."""
    best, *rest = result.models
    measure = "Brier score" if best.cost is None else "cost after calibration"
    gaps = {repr(model.name): model.calibrated_cost_gap or model.brier_gap for model in rest}
    apart = [name for name, gap in gaps.items() if math.isnan(gap.value)]
    close = [name for name, gap in gaps.items() if gap.low <= 0]
    lead = ", by more than noise" if result.conclusion == "better" else ""
    if result.conclusion == "no gain that matters":
        lead = ", but that is no gain that matters"
    elif close:
        lead = f", but its lead over {', '.join(close)} could be noise"
    sentences = [f"{best.name!r} has the lowest {measure}{lead}."]
    if apart:
        sentences.append(f"It shares no rows with {', '.join(apart)}, so they cannot be compared.")
    elif any(model.rows < result.rows for model in result.models):
        sentences.append("Some forecasts are missing, so each gap is on the rows that both models have.")
    upsets = [
        f"{part.better[0]!r} is better in {quoted([_name_of(part, result)])[0]}"
        for part in (*result.groups, *result.periods)
        if part.better
    ]
    if upsets:
        more = f", and so on in {len(upsets) - MOST_NAMED:,} more" * (len(upsets) > MOST_NAMED)
        sentences.append(f"It is not the best everywhere: {'; '.join(upsets[:MOST_NAMED])}{more}.")
    if what := too_few(result.units):
        sentences.append(f"There are too few {what} to tell much.")
    return Words(" ".join([*sentences, assumption(result.units)]), _next_step(result))


def _next_step(result: Comparison) -> str:
    best, *rest = result.models
    gaps = [(model, model.calibrated_cost_gap or model.brier_gap) for model in rest]
    equals = [model for model, gap in gaps if not gap.low > 0]
    if result.conclusion == "cannot tell" and equals:
        names = " or ".join(repr(model.name) for model in equals)
        step = f"This log cannot tell whether {names} is as good, so use {best.name!r} for now, and compare on more."
    elif result.conclusion == "no gain that matters":
        equals = [min(gaps, key=lambda pair: pair[1].high)[0]]
        step = f"Use {best.name!r}, or {equals[0].name!r} if that is simpler to run."
    else:
        step = f"Use {best.name!r}."
    unready = [
        repr(model.name)
        for model in (best, *equals)
        if model.miscalibrated or (model.calibration_gain and model.calibration_gain.low > 0)
    ]
    return step + f" {' and '.join(unready)} must first be calibrated with `hedgecast fit`." * bool(unready)


@worth_of.register
def _worth_of_comparison(result: Comparison) -> str:
    best, *rest = result.models
    if not rest:
        return ""
    if rest[0].calibrated_cost_gap is None:
        return f"The next best, {rest[0].name!r}, has a Brier score that is higher by {rest[0].brier_gap}. {GIVE_COSTS}"
    return (
        f"Once both are calibrated, acting on {best.name!r} costs {formatted(best.calibrated_cost)} per row, and on "
        f"{rest[0].name!r} {rest[0].calibrated_cost_gap} more."
    )


def _name_of(part: PartComparison, result: Comparison) -> str:
    is_period = any(part is period for period in result.periods)
    return period_name(part.label, result.period) if is_period else group_name(part.label)
