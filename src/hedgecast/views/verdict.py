"""An audit's figures, put into plain words."""

import calendar
import math
from collections.abc import Sequence
from datetime import datetime
from typing import Any, TypeVar

import numpy as np

from hedgecast.inputs.spans import Period
from hedgecast.measure.conclusions import LEVEL, Conclusion
from hedgecast.measure.findings import ClassAudit, Figures, Finding, GroupAudit, Units
from hedgecast.measure.scores import is_rare
from hedgecast.measure.slices import Condition, SliceAudit
from hedgecast.measure.units import ENOUGH_UNITS
from hedgecast.views.blocks import Words, counted, moment, quoted

Part = TypeVar("Part", GroupAudit, ClassAudit)

MOST_TIMES = 1e6  # As much data: a figure beyond that says nothing.
FEW_EVENTS = 100
SMALL_BOUND = 1.5  # Tolerances. A gap is called slight only if it cannot be more.
MOST_NAMED = 3
REVERSED_AUC = 0.45
# The checks that have words of their own here. Any other's findings are told as they are.
WORDED = ("whole", "class", "range", "group", "period", "slope", "cycle", "slice")

FIT = "One fixed map should mend it: make one with `hedgecast fit`."
FIT_THE_WHOLE = "One fixed map should mend the overall gap: make one with `hedgecast fit`."
FIT_OR_REPLAY = "Recalibrate before acting on them: with `hedgecast fit`, or `hedgecast backtest` for a live stream."
REPLAY = (
    "The gap moves, so no fixed correction will last. `hedgecast backtest` shows what a live one would gain, if you "
    "tell it when each outcome was known."
)
MAY_NOT_LAST = (
    "The gap is not the same all through the log, so a fixed map may not last. Give the times (`times=`, "
    "`--issued-at`) to see whether it drifts, or try `hedgecast backtest` with your real delay."
)
REPLAY_SWINGS = "`hedgecast backtest` shows whether following the swings gains, with your real delay."


def words_for_audit(found: Figures) -> Words:
    """Every sentence follows from `conclusion`, and from those of the groups and the classes."""
    if found.is_one_sided:
        which = "the same" if found.n_classes > 2 else "a yes" if found.base_rate else "a no"
        return Words(
            f"Cannot tell: every outcome is {which}, so the log is one-sided, and says nothing of calibration.",
            "Give every forecast, however it came out. If each row holds the chance that was given to what happened, "
            "give that of one side that was fixed beforehand, and whether that side won.",
        )
    if found.are_classes_unseen:
        return Words(
            "Cannot tell. The top label is within tolerance everywhere, and so is each class over the whole log. But "
            "the classes were not looked at within each group and period.",
            "Audit the classes that matter one at a time, or use fewer groups.",
        )
    if fault := found.class_fault:
        own = words_for_audit(fault.audit)
        (name,) = quoted([group_name(fault.label)])
        return Words(
            f"Miscalibrated in the class {name}, though not in the top label. For that class: {own.verdict}",
            own.next_step,
        )
    opening, step = {
        "miscalibrated": _of_miscalibration,
        "within tolerance": _of_clearance,
        "cannot tell": _of_doubt,
    }[found.conclusion](found)
    sentences = [
        opening,
        *_of_named_outcomes(found),
        *_of_hidden_faults(found),
        *(f"They are {_how(finding)} {finding.where}." for finding in _without_words(found)),
        *_of_groups(found),
        _sizes(found),
        *_of_classes(found),
        *_of_times(found),
        *([_of_slice(found.worst_slice)] if found.worst_slice else []),
    ]
    if math.isinf(found.log_loss):
        sentences.append("Something happened that was given no chance at all, so the log loss is infinite.")
    if found.n_classes > 2 and (found.groups or found.periods):
        sentences.append("The figures for groups and times are those of the top label.")
    return Words(" ".join([*sentences, assumption(found.units)]), step)


def changes_over_time(found: Figures) -> bool:
    """Whether the gap or the slope drifts, beyond noise."""
    return found.drift is not None and min(found.drift.p_value, found.drift.slope_p_value) < LEVEL


def with_conclusion(parts: Sequence[Part], conclusion: Conclusion) -> list[Part]:
    """The groups or the classes that have this conclusion."""
    return [part for part in parts if part.conclusion == conclusion]


def _of_miscalibration(found: Figures) -> Words:
    has_groups = bool(with_conclusion(found.groups, "miscalibrated"))
    in_slice = found.worst_slice is not None and found.worst_slice.p_value < LEVEL
    in_cycle = any(cycle.p_value < LEVEL for cycle in found.cycles)
    drifts = changes_over_time(found)
    places = ["in some groups"] * has_groups + ["in a slice of the rows"] * in_slice
    places += ["at some times"] * (drifts or in_cycle)
    places += [finding.where for finding in _without_words(found)]
    if found.biased:
        opening, step = _of_bias(found, alone=not places)
    elif places:
        whole = f"no lasting bias stands out from the noise ({_chance(_whole_p_value(found))})"
        opening = (
            f"Miscalibrated {' and '.join(places)} ({_chance(found.p_value)}), although over the whole log {whole}."
        )
        step = ""
    else:
        opening = (
            f"Slightly miscalibrated: a gap is real ({_chance(found.p_value)}), and a larger one is not ruled out."
        )
        step = "Audit again with more outcomes."
    steps = [REPLAY if drifts else step or FIT_OR_REPLAY * bool(_without_words(found))]
    if in_cycle:
        steps.append("Give the weekday or the hour as a `--feature` to `hedgecast fit` or `hedgecast backtest`.")
    if in_slice:
        steps.append("To calibrate within slices, use `--feature` with `hedgecast fit` or `hedgecast backtest`.")
    if has_groups:
        steps.append("To calibrate each group too, use `hedgecast backtest --groups`.")
    return Words(opening, " ".join(filter(None, steps)))


def _of_clearance(found: Figures) -> Words:
    opening = (
        f"Within tolerance: on average the forecasts are off by at most {points(found.gap_at_most)}, and it takes "
        f"{points(found.tolerance)} to matter."
    )
    if found.miscalibrated:
        opening += f" A gap too small to matter does stand out from the noise ({_chance(found.p_value)})."
    return Words(opening, "Use the probabilities as they are, and audit again as outcomes come in.")


def _of_doubt(found: Figures) -> Words:
    """What could not be ruled out, and how much more data that needs."""
    noise = f"the gaps could be sampling noise ({_chance(_whole_p_value(found))})"
    units = too_few(found.units)
    if found.gap_at_most > found.tolerance:
        doubt = f"{noise}, but so could a true gap of up to {points(found.gap_at_most)}"
        rows = found.curve.rows
        events = min(rows @ found.curve.forecast, rows @ (1 - found.curve.forecast))
        few = units or ("outcomes" if events < FEW_EVENTS else None)
        opening = f"Too few {few} to tell: {doubt}." if few else f"Cannot tell: {doubt}."
        opening += f" This log cannot tell whether it is under the {points(found.tolerance)} that would matter."
    else:
        opening = (
            f"Cannot tell for every part of the log. As a whole it is off by at most {points(found.gap_at_most)}, "
            f"where it takes {points(found.tolerance)} to matter."
        )

    if math.isinf(found.log_loss):
        return Words(opening, "Do not take this for an all-clear. Keep the forecasts off 0 and 1, and audit again.")
    what = units or ("clusters" if found.units.clusters else "time" if found.drift else "rows")
    amount = "More data"
    if found.more_data is not None and found.more_data < MOST_TIMES:
        amount = f"About {float(f'{found.more_data:.2g}'):,g} times as much data"
    step = f"Do not take this for an all-clear. {amount} would settle it"
    step += "." if what == "rows" else f", if it brings more {what}: more rows of the same ones will help little."
    if found.drift is not None and found.drift.swings:
        step += f" {REPLAY_SWINGS}"
    return Words(opening, step)


def _of_named_outcomes(found: Figures) -> list[str]:
    """Of two columns, "too low" means nothing until it says which."""
    if not found.outcome_names:
        return []
    first, second = quoted(list(map(group_name, found.outcome_names)))
    other = _gap(1 - found.mean_forecast, 1 - found.base_rate)
    return [f"The figures are those of {second}." + f" So {first} is {other}." * found.biased]


def _of_hidden_faults(found: Figures) -> list[str]:
    """What a small mean gap would hide."""
    sentences = []
    if (worst := found.worst_range) and found.calibration_error <= found.tolerance:
        sentences.append(f"In one range, of {worst.rows:,} rows, they are {_gap(worst.forecast, worst.observed)}.")
    if found.is_costly and found.decision and found.decision.cost:
        share = found.decision.avoidable / abs(found.decision.cost)
        sentences.append(f"In hindsight, {share:.0%} of the decision's cost was avoidable.")
    return sentences


def _of_groups(found: Figures) -> list[str]:
    """If there are groups, something is always said of them."""
    groups = found.groups
    sentences = []
    if failing := with_conclusion(groups, "miscalibrated"):
        sentences.append(_of_parts(failing, groups, "group", "groups"))
        if found.biased and all(group.p_value_against_others >= LEVEL for group in groups) and len(groups) > 1:
            sentences.append("No group is clearly further off than the others.")
    sentences += _of_undecided(groups, "groups")
    if groups and len(with_conclusion(groups, "within tolerance")) == len(groups):
        most = points(max(group.gap_at_most for group in groups))
        sentences.append(f"No group of the {len(groups):,} is off by more than {most}.")
    return sentences


def _of_classes(found: Figures) -> list[str]:
    wrong = sorted(with_conclusion(found.classes, "miscalibrated"), key=lambda each: -_severity(each))
    return [_of_parts(wrong, found.classes, "class", "classes")] if wrong else _of_undecided(found.classes, "classes")


def _of_undecided(parts: Sequence[Part], many: str) -> list[str]:
    """The groups or classes that are neither cleared nor condemned, with the gaps that look largest."""
    sentences = []
    undecided = with_conclusion(parts, "cannot tell")
    if untestable := [part for part in undecided if not part.testable]:
        sentences.append(
            f"{len(untestable):,} of {len(parts):,} {many} could not be tested, for lying in too few clusters or "
            f"blocks of time. As they stand: {_named(sorted(untestable, key=_suspicion), parts)}."
        )
    if others := [part for part in undecided if part.testable]:
        sentences.append(
            f"In {len(others):,} of {len(parts):,} {many} a gap that matters is neither shown nor ruled out. "
            f"The likeliest: {_named(sorted(others, key=_suspicion)[:1], parts)}."
        )
    return sentences


def _suspicion(part: Part) -> tuple[float, float, str]:
    """Sorts first the part with the least p-value or, among equals, the gap that is largest beside its interval."""
    size = abs(part.mean_forecast - part.base_rate) / max(part.high - part.low, 1e-300)
    return part.p_value, -size, str(part.label)


def _of_times(found: Figures) -> list[str]:
    drift = found.drift
    if drift is None:
        return []
    period = found.period or "period"
    worst = f"{period_name(drift.worst.start, found.period)}: {_gap(drift.worst.forecast, drift.worst.observed)}"
    sentences = []
    if found.conclusion == "within tolerance":
        whole = [each.gap_at_most for each in found.periods if each.gap_at_most <= each.tolerance]
        return [f"No whole {period} is off by more than {points(max(whole))}."] if whole else []
    if drift.p_value < LEVEL or drift.swings:
        how = "The gap drifts over time" if drift.p_value < LEVEL else "Rows that are close in time miss together"
        sentences.append(f"{how}. The worst {period} is {worst}.")
    elif found.conclusion == "cannot tell" and (count := sum(not each.cleared for each in found.periods)):
        sentences.append(f"In {count:,} of {len(found.periods):,} {period}s a gap that matters is not ruled out.")
        sentences.append(f"As it stands, the worst is {worst}.")
    if drift.slope_p_value < LEVEL:
        sentences.append("The slope changes over time: the forecasts are more extreme at some times than at others.")
    for cycle in found.cycles:
        if cycle.p_value < LEVEL:
            sentences.append(f"Forecasts made {cycle.when} are {_gap(cycle.forecast, cycle.observed)}.")
    return sentences


def threshold_to_set(found: Figures) -> str:
    """The sentence that gives a decision's threshold, if it has just one."""
    if found.decision is None or len(found.decision.thresholds) != 1:
        return ""
    below, above = quoted(found.decision.actions)
    return (
        f"With these costs, the better action changes at a probability of {found.decision.thresholds[0]:.4g}: "
        f"choose {below} below that, and {above} from there on."
    )


def assumption(units: Units) -> str:
    """The sentence that says what was taken as independent."""
    if units.from_order:
        return (
            f"Rows that are near each other in the log miss together, so this takes only {units.blocks} blocks of "
            "consecutive rows as independent. For a sharper answer, pass `clusters=` or `times=` (`--cluster`, "
            "`--issued-at`)."
        )
    ways = []
    if units.clusters is not None:
        ways.append(counted(units.clusters, "cluster"))
    if units.blocks is not None:
        ways.append(f"{counted(units.blocks, 'block')} of time")
    if not ways:
        return (
            "This takes the rows as independent, as their order shows nothing else: if events repeat or share shocks, "
            "pass `clusters=` or `times=` (`--cluster`, `--issued-at`)."
        )
    return f"This allows for rows that move together within {', or within '.join(ways)}."


def too_few(units: Units) -> str | None:
    """The units that are too few to tell much, if they are."""
    if units.effective is None or units.effective >= ENOUGH_UNITS:
        return None
    by_cluster = units.clusters is not None and (units.blocks is None or units.clusters <= units.blocks)
    return "clusters" if by_cluster else f"independent blocks of {'rows' if units.from_order else 'time'}"


def group_name(label: Any) -> str:
    """A group's label as text."""
    return "(empty)" if label is None else str(label)


def period_name(start: datetime | float, kind: Period | None) -> str:
    """A period as people name it, such as June 2013."""
    if not isinstance(start, datetime):
        return f"from {moment(start)}"
    if kind is None:
        return f"from {start.isoformat(' ', 'seconds')}"
    names = {
        "day": start.date().isoformat(),
        "week": f"the week of {start.date().isoformat()}",
        "month": f"{calendar.month_name[start.month]} {start.year}",
        "year": str(start.year),
    }
    return names[kind]


def _whole_p_value(found: Figures) -> float:
    """The whole log's own p-value or, where only the correction for looking at many clears it, the corrected one."""
    return found.test.p_value if found.test.p_value >= LEVEL else max(found.p_value, LEVEL)


def _of_bias(found: Figures, alone: bool) -> tuple[str, str]:
    chance = _chance(found.p_value)
    if alone and _looks_small(found) and not found.units.from_order:
        opening = (
            f"Slightly miscalibrated: the gap is real ({chance}) and looks small, but a larger one is not ruled out."
        )
        return opening, "`hedgecast fit` tries a fixed map, and keeps it only if it gains on held-out rows."
    if _looks_reversed(found):
        opening = f"Miscalibrated ({chance}): the forecasts look reversed, since the higher they are, the rarer a yes."
        return opening, "Check that the column holds the chance of yes, and not that of no, and which label means yes."
    opening = f"Miscalibrated, beyond sampling noise ({chance}): {_pattern(found)}."
    if found.units.from_order:
        return opening, MAY_NOT_LAST
    if found.drift is None:
        return opening, FIT_OR_REPLAY
    return opening, FIT if alone else FIT_THE_WHOLE


def _looks_small(found: Figures) -> bool:
    if with_conclusion(found.classes, "miscalibrated") or found.worst_range or found.is_costly:
        return False
    is_small = found.calibration_error <= found.tolerance and found.gap_at_most <= SMALL_BOUND * found.tolerance
    return is_small and math.isfinite(found.log_loss)


def _looks_reversed(found: Figures) -> bool:
    return found.n_classes == 2 and found.auc < REVERSED_AUC and not found.slope.high >= 0


def fault_in_brief(found: Figures) -> str:
    """What is wrong with forecasts that are miscalibrated, as a clause."""
    if fault := found.class_fault:
        return f"for the class {quoted([group_name(fault.label)])[0]}, {fault_in_brief(fault.audit)}"
    faults = []
    if found.biased and _looks_reversed(found):
        return "the forecasts look reversed, since the higher they are, the rarer a yes"
    if found.biased:
        faults.append(_pattern(found) + ", though seemingly by little" * _looks_small(found))
    if failing := with_conclusion(found.groups, "miscalibrated"):
        (worst,) = quoted([group_name(failing[0].label)], (group_name(group.label) for group in found.groups))
        others = f" and {counted(len(failing) - 1, 'other group')}" * (len(failing) > 1)
        which = (
            f"all {len(failing):,} groups" if 1 < len(failing) == len(found.groups) else f"the group {worst}{others}"
        )
        faults.append(f"they are off for {which}")
    if found.worst_slice is not None and found.worst_slice.p_value < LEVEL:
        faults.append(f"they are off where {_conditions_of(found.worst_slice)}")
    if changes_over_time(found):
        faults.append(f"how far they are off changes from {found.period or 'time'} to {found.period or 'time'}")
    elif cycles := [cycle for cycle in found.cycles if cycle.p_value < LEVEL]:
        faults.append(f"those made {cycles[0].when} are off")
    faults += [f"they are {_how(finding)} {finding.where}" for finding in _without_words(found)]
    return ", and ".join(faults) or "a small gap is real, and a larger one is not ruled out"


def _without_words(found: Figures) -> list[Finding]:
    return [finding for finding in found.findings if finding.check not in WORDED]


def _how(finding: Finding) -> str:
    return f"{points(finding.size)} {'off, both ways,' if finding.direction == 'both ways' else finding.direction}"


def _sizes(found: Figures) -> str:
    if found.n_classes == 2 and is_rare(found.mean_forecast, found.base_rate):
        how = "are" if found.biased else "came out"
        return f"On average the forecasts {how} {_gap(found.mean_forecast, found.base_rate)}."
    subject = "forecasts are" if found.n_classes == 2 else "the top label is"
    if found.error_within_periods is not None and found.noise_within_periods is not None and len(found.periods) > 1:
        return (
            f"Within each {found.period or 'period'}, {subject} off by {points(found.error_within_periods)} on "
            f"average, where independent rows would give about {points(found.noise_within_periods)}. Over the whole "
            f"log, where periods offset each other, it is {points(found.calibration_error)}."
        )
    subject = f"Taken together, {subject}" if found.miscalibrated and not found.biased else subject.capitalize()
    return (
        f"{subject} off by {points(found.calibration_error)} on average, "
        f"where noise alone would give about {points(found.noise_floor)}."
    )


def _of_parts(parts: Sequence[Part], among: Sequence[Part], one: str, many: str) -> str:
    count = f"one {one} is" if len(parts) == 1 else f"{len(parts):,} {many} are"
    return f"Taken apart, {count} miscalibrated: {_named(parts, among)}."


def _named(parts: Sequence[Part], among: Sequence[Part]) -> str:
    """The first few, each with its gap."""
    named = []
    names = quoted([group_name(part.label) for part in parts[:MOST_NAMED]], (group_name(part.label) for part in among))
    for name, part in zip(names, parts, strict=False):
        size = _gap(part.mean_forecast, part.base_rate)
        if abs(part.mean_forecast - part.base_rate) < 0.5 * part.calibration_error:  # Errors that cancel.
            size = f"off by {points(part.calibration_error)} on average"
        named.append(f"{name} is {size}")
    if len(parts) > MOST_NAMED:
        named.append(f"and {len(parts) - MOST_NAMED:,} more")
    return "; ".join(named)


def _conditions_of(worst: SliceAudit) -> str:
    def condition(each: Condition) -> str:
        if each.relation == "is":
            return f"{each.feature} is {'blank' if each.value is None else quoted([each.value])[0]}"
        return f"{each.feature} is {'at most' if each.relation == '<=' else 'above'} {each.value:.6g}"

    # A later condition of the same kind on the same feature is a tighter one.
    tightest = {(each.feature, each.relation): each for each in worst.conditions}
    return " and ".join(map(condition, tightest.values()))


def _of_slice(worst: SliceAudit) -> str:
    where = _conditions_of(worst)
    if worst.p_value >= LEVEL:
        return f"The slice that looked worst, where {where}, was not confirmed on the other half of the rows."
    gap = _gap(worst.mean_forecast, worst.base_rate)
    return f"The worst slice is where {where}. On {worst.rows:,} of its rows that the search did not see, it is {gap}."


def _severity(part: ClassAudit) -> float:
    return part.calibration_error / math.sqrt(max(part.mean_forecast * (1 - part.mean_forecast), 1e-12))


def _gap(forecast: float, observed: float) -> str:
    """How far forecasts are from what happened: as a ratio for rare events, and otherwise in points."""
    rates = f"({_digits(100 * forecast)}% forecast, {_digits(100 * observed)}% observed)"
    side = "too high" if forecast > observed else "too low"
    smaller, larger = sorted((forecast, observed))
    if not is_rare(forecast, observed) or smaller == 0:
        return f"{points(larger - smaller)} {side} {rates}"
    if larger < 1.5 * smaller:
        return f"{abs(forecast / observed - 1):.0%} {side} {rates}"
    return f"{_digits(larger / smaller)} times {side} {rates}"


def _chance(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def _digits(value: float) -> str:
    return np.format_float_positional(value, 2 + (value > 99.5), fractional=False, trim="-")


def points(value: float) -> str:
    """A gap between two probabilities, in words."""
    digits = _digits(100 * value)
    return f"{digits} percentage point{'s' * (digits != '1')}"


def _pattern(found: Figures) -> str:
    curve = found.curve
    gaps = curve.rows * (curve.forecast - curve.observed)
    size = np.abs(gaps).sum()
    if found.n_classes > 2:
        top_is_off = ((curve.forecast < curve.low) | (curve.forecast > curve.high)).any()
        # A class whose mean is off explains more than the confidence does.
        shifted = any(
            each.p_value < LEVEL and abs(each.mean_forecast - each.base_rate) > 0.7 * each.calibration_error
            for each in found.classes
        )
        if shifted or not top_is_off:
            return "some classes get too much probability, and others too little"
        return "the model is too confident" if gaps.sum() > 0 else "the model is not confident enough"
    if abs(gaps.sum()) > 0.7 * size:
        return f"the forecasts run too {'high' if gaps.sum() > 0 else 'low'}"
    outward = gaps @ np.sign(curve.forecast - np.average(curve.forecast, weights=curve.rows))
    if abs(outward) > 0.5 * size:
        return "the forecasts are too extreme" if outward > 0 else "the forecasts are too timid"
    return "the forecasts are too high in some ranges and too low in others"
