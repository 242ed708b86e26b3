"""One finding of an audit, as a sentence, a figure, a picture and a next step."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, TypeVar

import numpy as np

from hedgecast.measure.conclusions import LEVEL, Conclusion
from hedgecast.measure.findings import OF_ALL_ROWS, ClassAudit, Figures, Finding, GroupAudit
from hedgecast.measure.slices import Condition, SliceAudit
from hedgecast.views.answers import KeyFigure
from hedgecast.views.blocks import counted, moment, percent, quoted, rounded
from hedgecast.views.phrases import how_far, in_period, name_among, period_name, points, rates

Part = TypeVar("Part", bound=GroupAudit | ClassAudit)

REVERSED_AUC = 0.45
# The `topic` of the section that shows each check's finding. Any other's is drawn by itself.
PICTURES = {"whole": "curve", "range": "curve", "class": "class", "group": "group", "period": "period"}

FIT = "One fixed correction should mend it: make one with `hedgecast fit`."
FIT_OR_REPLAY = "Recalibrate before acting on them: with `hedgecast fit`, or `hedgecast backtest` for a live stream."
REPLAY = (
    "The gap is not the same at all times, so no fixed correction will do. `hedgecast backtest` shows what a live "
    "one would gain, if you tell it when each outcome was known."
)
MAY_NOT_LAST = (
    "The gap is not the same all through the log, so a fixed correction may not last. Give the times with "
    "`--issued-at` (`times=`) to see whether it drifts, or try `hedgecast backtest` with your real delay."
)
STEPS = {
    "group": "Correct each group by itself: `hedgecast backtest --groups` shows what that would gain.",
    "period": REPLAY,
    "slope": REPLAY,
    "cycle": "Give the weekday or the hour as a `--feature` to `hedgecast fit` or `hedgecast backtest`.",
    "slice": "Correct those rows by themselves, with `hedgecast fit --feature`.",
    "no chance": "Check those rows, and keep every forecast above 0. `hedgecast fit` tries a correction.",
}


def changes_over_time(found: Figures) -> bool:
    """Whether the gap or the slope drifts, beyond noise."""
    return found.drift is not None and min(found.drift.p_value, found.drift.slope_p_value) < LEVEL


def with_conclusion(parts: Sequence[Part], conclusion: Conclusion) -> list[Part]:
    """The groups or the classes that have this conclusion."""
    return [part for part in parts if part.conclusion == conclusion]


def sentence_of(finding: Finding, found: Figures, subject: str = "Forecasts") -> str:
    """Where, which way, how much, and since when."""
    if finding.check == "no chance":
        count = max(round(finding.share * found.rows), 1)
        return f"{_outcome_of(finding, found)} was given no chance at all, and happened in {counted(count, 'row')}."
    if finding.check == "slope":
        return "The slope changes over time: the forecasts are more extreme at some times than at others."
    if finding.check == "whole" and finding.since is None and looks_reversed(found):
        return "The forecasts look reversed: the higher they are, the rarer a yes."
    rows = _rows_of(finding, found, subject)
    if finding.direction == "both ways":
        how = f"{_pattern(found)}, by" if finding.check == "whole" and finding.of_class is None else "off both ways, by"
        return f"{rows} are {how} {points(finding.size)} on average."
    size = f"{_size_of(finding)} ({rates(*both)})" if (both := _rates_of(finding)) else _size_of(finding)
    if finding.check == "period" or finding.since is None:
        return f"{rows} {'are' if finding.since is None else 'have been'} {size}."
    return f"{rows} went {size}, from about {time_of(finding.since, found)}."


def figure_of(finding: Finding, found: Figures, subject: str = "Forecasts") -> KeyFigure:
    """The fault itself."""
    if finding.check == "no chance":
        count = counted(max(round(finding.share * found.rows), 1), "row")
        return KeyFigure(count, f"{_outcome_of(finding, found)} happened, although it was given no chance.")
    rows = _rows_of(finding, found, subject)
    if finding.check != "period" and finding.since is not None:
        rows += f", from about {time_of(finding.since, found)} until the alarm"
    if finding.direction == "both ways":
        return KeyFigure(f"{points(finding.size)} off", f"{rows}, on average. Some are too high, and some too low.")
    return KeyFigure(_size_of(finding), f"{rows} ({rates(*both)})." if (both := _rates_of(finding)) else f"{rows}.")


def said_of(finding: Finding, found: Figures, subject: str = "Forecasts") -> tuple[list[str], list[KeyFigure]]:
    """The sentences and the figures with which it leads an answer. If it has a cost, that comes first."""
    sentences, figures = [sentence_of(finding, found, subject)], [figure_of(finding, found, subject)]
    if finding.cost and found.decision and (whole := found.decision.cost):
        alike = [each for each in found.findings if each.check == finding.check == "group"] or [finding]
        cost = sum(each.cost or 0 for each in alike)
        lost = rounded(cost * found.rows)
        more = " or more" * (finding.check in OF_ALL_ROWS)  # One correction for all the rows may not mend it all.
        share = f"{percent(cost / abs(whole))} of the decision's {'cost' if whole > 0 else 'gain'}"
        what = f"The {len(alike):,} groups that are off have" if len(alike) > 1 else "The worst fault has"
        sentences.insert(0, f"{what} cost about {lost}{more}, in the units of your costs: {share}.")
        others = f" and {len(alike) - 1:,} more" * (len(alike) > 1)
        where = where_of(finding, found)
        meaning = f"In hindsight, through the gap in forecasts{f' {where}' * bool(where)}{others}."
        figures.insert(0, KeyFigure(f"{lost} lost", meaning))
    return sentences, figures


def step_for(finding: Finding, found: Figures) -> str:
    """What would mend it."""
    if finding.check in STEPS or finding.check not in OF_ALL_ROWS:
        return STEPS.get(finding.check, FIT_OR_REPLAY)
    if looks_reversed(found):
        return "Check that the column holds the chance of yes, and not that of no, and which label means yes."
    if changes_over_time(found):
        return REPLAY
    return MAY_NOT_LAST if found.units.from_order else FIT_OR_REPLAY if found.drift is None else FIT


def picture_for(finding: Finding) -> str:
    """The `topic` of the section that shows it."""
    return "finding" if finding.of_class is not None else PICTURES.get(finding.check, "finding")


def looks_reversed(found: Figures) -> bool:
    """Whether the higher forecasts come true less often."""
    return found.n_classes == 2 and found.auc < REVERSED_AUC and not found.slope.high >= 0


def where_of(finding: Finding, found: Figures) -> str:
    """Its rows, as words that can follow "forecasts". Users' names are shortened."""
    own = found.class_fault.audit if found.class_fault and finding.of_class is not None else found
    where = finding.where.removeprefix(f"for the class {finding.of_class!r}, ")
    if finding.check == "group":
        where = f"in the group {name_among(finding.labels[0], found.groups)}"
    elif finding.check == "class":
        where = f"of the class {name_among(finding.labels[0], found.classes)}"
    elif finding.check == "range":
        lowest, highest = map(percent, finding.labels)
        where = f"of about {lowest}" + f" to {highest}" * (highest != lowest)
    elif finding.check == "period":
        where = _periods_of(finding, found)
    elif finding.check == "cycle":
        where = f"made {where}"
    elif finding.check == "slice" and own.worst_slice:
        where = f"where {conditions_of(own.worst_slice)}"
    return where


def conditions_of(worst: SliceAudit) -> str:
    """What a slice's rows have in common."""

    def condition(each: Condition) -> str:
        if each.relation == "is":
            return f"{each.feature} is {'blank' if each.value is None else quoted([each.value])[0]}"
        return f"{each.feature} is {'at most' if each.relation == '<=' else 'above'} {each.value:.6g}"

    # A later condition of the same kind on the same feature is a tighter one.
    tightest = {(each.feature, each.relation): each for each in worst.conditions}
    return " and ".join(map(condition, tightest.values()))


def _rows_of(finding: Finding, found: Figures, subject: str) -> str:
    whose = ""
    if finding.of_class is not None:
        whose = f" of the class {name_among(finding.of_class, found.classes)}"
    elif found.n_classes > 2 and finding.check != "class":
        whose = " of the likeliest class"
    elif found.outcome_names:  # Of two columns, "too low" means nothing until it says which.
        whose = f" of {name_among(found.outcome_names[1])}"
    return f"{subject}{whose} {where_of(finding, found)}".rstrip()


def _periods_of(finding: Finding, found: Figures) -> str:
    first, last = (period_name(start, found.period).removeprefix("from ") for start in finding.labels)
    if finding.since is not None:
        return f"since {first if found.period else time_of(finding.since, found)}"
    if first == last:
        return in_period(finding.labels[0], found.period)
    return f"from {first} to {last}" if found.period else f"in the periods from {first} to {last}"


def time_of(when: datetime | float, found: Figures) -> str:
    """A moment in a log. A ledger without times counts in batches."""
    return moment(when) if isinstance(when, datetime) else f"{'time' if found.drift else 'batch'} {moment(when)}"


def _outcome_of(finding: Finding, found: Figures) -> str:
    label: Any = finding.labels[0]
    if found.n_classes > 2:
        return f"The class {name_among(label if finding.of_class is None else finding.of_class, found.classes)}"
    return name_among(found.outcome_names[label == "yes"]) if found.outcome_names else f"A {label}"


def _rates_of(finding: Finding) -> tuple[float, float] | None:
    return None if finding.forecast is None or finding.observed is None else (finding.forecast, finding.observed)


def _size_of(finding: Finding) -> str:
    return how_far(*both) if (both := _rates_of(finding)) else f"{points(finding.size)} {finding.direction}"


def _pattern(found: Figures) -> str:
    curve = found.curve
    gaps = curve.rows * (curve.forecast - curve.observed)
    outward = gaps @ np.sign(curve.forecast - np.average(curve.forecast, weights=curve.rows))
    if abs(outward) > 0.5 * np.abs(gaps).sum():
        return "too extreme" if outward > 0 else "too timid"
    return "too high in some ranges and too low in others"
