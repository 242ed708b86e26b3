"""The tables of one audit, or of several side by side."""

from collections.abc import Mapping

from hedgecast.measure.findings import Figures
from hedgecast.views.blocks import (
    LONGEST_CELL,
    MOST_ROWS,
    Block,
    Grid,
    formatted,
    shortened_apart,
)
from hedgecast.views.phrases import group_name, period_name

MOST_PERIODS = 60


def all_blocks(found: Figures) -> list[Block]:
    """Everything that follows the verdict."""
    parts = class_table(found) + group_table(found) + period_table({"Forecast": found})
    return [figures({"Value": found}), *parts, *cost_note(found), *binning_note(found)]


def figures(audits: Mapping[str, Figures]) -> Grid:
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


def group_names(found: Figures) -> dict[str, str]:
    """How a table names each of the worst groups, by its whole name. That is unlike any other group's."""
    shown = [group_name(group.label) for group in found.groups[:MOST_ROWS]]
    is_long = any(len(name) > LONGEST_CELL // 2 for name in shown)
    return shortened_apart((group_name(group.label) for group in found.groups) if is_long else shown, LONGEST_CELL)


def group_table(found: Figures) -> list[Block]:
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


def groups_before_and_after(before: Figures, after: Figures) -> list[Block]:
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


def class_table(found: Figures) -> list[Block]:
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


def period_table(audits: Mapping[str, Figures]) -> list[Block]:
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


def cost_note(found: Figures) -> list[Block]:
    """What acting on the forecasts costs, if there is a decision."""
    if found.decision is None:
        return []
    cost = found.decision.cost
    return [
        f"Acting on these forecasts {'costs' if cost >= 0 else 'gains'} {formatted(abs(cost))} per row. "
        f"In hindsight, miscalibration lost {formatted(found.decision.avoidable)} per row."
    ]


def binning_note(found: Figures) -> list[Block]:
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
