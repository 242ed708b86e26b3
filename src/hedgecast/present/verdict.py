"""An audit's figures, put into plain words."""

import calendar
import math
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np

from hedgecast.measure.findings import LEVEL, ClassAudit, Findings, GroupAudit, Units
from hedgecast.measure.periods import Period
from hedgecast.measure.scores import is_rare
from hedgecast.measure.slices import Condition, SliceAudit
from hedgecast.measure.units import ENOUGH_UNITS
from hedgecast.present.blocks import Words, quoted, words_of

SMALL_GAIN = 0.005  # Of a score: recalibrating for less is seldom worth a step in a pipeline.
FEW_EVENTS = 100
MOST_NAMED = 3
REVERSED_AUC = 0.45

FIT = "One fixed map should mend it: make one with `hedgecast fit`."
FIT_THE_WHOLE = "One fixed map should mend the overall gap: make one with `hedgecast fit`."
FIT_OR_REPLAY = "Recalibrate before acting on them: with `hedgecast fit`, or `hedgecast replay` for a live stream."
REPLAY = "A fixed map cannot follow that. `hedgecast replay` shows what following it gains, with your real delay."


@words_of.register
def _judge(found: Findings) -> Words:
    failing = [group for group in found.groups if group.p_value < LEVEL]
    drifts = found.drift is not None and found.drift.p_value < LEVEL
    in_slice = found.worst_slice is not None and found.worst_slice.p_value < LEVEL
    swings = found.drift is not None and found.drift.swings
    whole = f"no lasting bias stands out from the noise ({_chance(_whole_p_value(found))})"

    if found.biased:
        opening, step = _of_bias(found, alone=not (failing or drifts or in_slice))
    elif found.miscalibrated:
        where = " and ".join(
            ["in some groups"] * bool(failing) + ["in a slice of the rows"] * in_slice + ["at some times"] * drifts
        )
        opening = f"Miscalibrated {where} ({_chance(found.p_value)}), although over the whole log {whole}."
        step = ""
    elif swings:
        opening = f"Unsteady over time, although {whole}."
        step = ""
    else:
        opening, step = _of_no_finding(found)

    sentences = [opening, _sizes(found)]
    if wrong := sorted((c for c in found.classes if c.p_value < LEVEL), key=lambda c: -_severity(c)):
        sentences.append(_of_parts(wrong, "class", "classes"))
    if failing:
        sentences.append(_of_parts(failing, "group", "groups"))
        if suspects := _suspects(found.groups, failing):
            sentences.append(f"{suspects:,} more look at least half as far off, but that could be noise.")
    if found.worst_slice is not None:
        sentences.append(_of_slice(found.worst_slice))
    if found.drift is not None and (drifts or swings):
        how = "The gap drifts over time" if drifts else "Rows that are close in time miss together"
        worst = found.drift.worst
        when = period_name(worst.start, found.period)
        sentences.append(
            f"{how}. The worst {found.period or 'period'} is {when}: {_gap(worst.forecast, worst.observed)}."
        )
        if drifts or not found.biased:
            step = REPLAY
    if math.isinf(found.log_loss):
        sentences.append("Something happened that was given no chance at all, so the log loss is infinite.")
    sentences.append(assumption(found.units))
    if in_slice:
        step += " To calibrate within slices, use `--feature` with `hedgecast fit` or `hedgecast replay`."
    if failing:
        step += " To calibrate each group too, use `hedgecast replay --by`."
    return Words(" ".join(sentences), step.strip())


def _suspects(groups: Sequence[GroupAudit], failing: Sequence[GroupAudit]) -> int:
    """How many groups pass the test with a gap at least half the worst one, or 0 unless there are several."""
    worst = max(abs(group.mean_forecast - group.base_rate) for group in failing)
    if worst < 0.5 * max(group.calibration_error for group in failing):  # Errors that cancel.
        return 0
    count = sum(g.p_value >= LEVEL and abs(g.mean_forecast - g.base_rate) >= worst / 2 for g in groups)
    return count if count > 1 else 0


def threshold_to_set(found: Findings) -> str:
    """The sentence that gives a decision's threshold, if it has just one."""
    if found.decision is None or len(found.decision.thresholds) != 1:
        return ""
    return f"With these costs, the better action changes at a probability of {found.decision.thresholds[0]:.4g}."


def assumption(units: Units) -> str:
    """The sentence that says what was taken as independent."""
    ways = []
    if units.clusters is not None:
        ways.append(f"{units.clusters:,} cluster{'s' * (units.clusters != 1)}")
    if units.blocks is not None:
        ways.append(f"{units.blocks:,} block{'s' * (units.blocks != 1)} of time")
    if not ways:
        return (
            "This takes the rows as independent: if events repeat or share shocks, "
            "pass `clusters=` or `times=` (`--cluster`, `--issued-at`)."
        )
    return f"This allows for rows that move together within {', or within '.join(ways)}."


def too_few(units: Units) -> str | None:
    """The units that are too few to tell much, if they are."""
    if units.effective is None or units.effective >= ENOUGH_UNITS:
        return None
    by_cluster = units.clusters is not None and (units.blocks is None or units.clusters <= units.blocks)
    return "clusters" if by_cluster else "independent blocks of time"


def group_name(label: Any) -> str:
    """A group's label as text."""
    return "(empty)" if label is None else str(label)


def period_name(start: datetime | float, kind: Period | None) -> str:
    """A period as people name it, such as June 2013."""
    if not isinstance(start, datetime):
        return f"from {start:.15g}"
    if kind is None:
        return f"from {start.isoformat(' ')}"
    names = {
        "day": start.date().isoformat(),
        "week": f"the week of {start.date().isoformat()}",
        "month": f"{calendar.month_name[start.month]} {start.year}",
        "year": str(start.year),
    }
    return names[kind]


def _whole_p_value(found: Findings) -> float:
    """The whole log's own p-value or, where only the correction for looking at many clears it, the corrected one."""
    return found.test.p_value if found.test.p_value >= LEVEL else max(found.p_value, LEVEL)


def _of_bias(found: Findings, alone: bool) -> tuple[str, str]:
    chance = _chance(found.p_value)
    gains = [(found.miscalibration, found.brier)]
    if found.log_loss_parts is not None:
        gains.append((found.log_loss_parts.miscalibration, found.log_loss))
    if alone and all(gain < SMALL_GAIN * score for gain, score in gains):
        step = f"A fixed map would improve the Brier score by {found.miscalibration / found.brier:.2%} at most."
        if found.drift is None or found.drift.swings:
            step += " If the model drifts over time, `hedgecast replay` may gain more."
        return f"Slightly miscalibrated: the gap is real ({chance}) but small.", step
    if found.n_classes == 2 and found.auc < REVERSED_AUC and not found.slope.high >= 0:
        opening = f"Miscalibrated ({chance}): the forecasts look reversed, since the higher they are, the rarer a yes."
        return opening, "Check that the column holds the chance of yes, and not that of no, and which label means yes."
    opening = f"Miscalibrated, beyond sampling noise ({chance}): {_pattern(found)}."
    if found.drift is None:
        return opening, FIT_OR_REPLAY
    return opening, FIT if alone else FIT_THE_WHOLE


def _of_no_finding(found: Findings) -> tuple[str, str]:
    chance = _chance(_whole_p_value(found))
    doubt = (
        f"the gaps could be sampling noise ({chance}), but so could a true gap of up to {_points(found.error_bound)}"
    )
    if what := too_few(found.units):
        step = f"Collect more {what} before you trust these probabilities: more rows of the same ones will not help."
        return f"Too few {what} to tell: {doubt}.", step
    rows = found.curve.rows
    events = min(rows @ found.curve.forecast, rows @ (1 - found.curve.forecast))
    if events < FEW_EVENTS:
        step = "Collect more outcomes before you trust these probabilities or fit a flexible calibrator."
        return f"Too few outcomes to tell: {doubt}.", step
    opening = f"No sign of miscalibration: the gaps are within sampling noise ({chance})."
    return opening, "Use the probabilities as they are, and audit again as outcomes come in."


def _sizes(found: Findings) -> str:
    if found.n_classes == 2 and is_rare(found.mean_forecast, found.base_rate):
        return f"On average the forecasts are {_gap(found.mean_forecast, found.base_rate)}."
    subject = "Forecasts are" if found.n_classes == 2 else "The top label is"
    if found.miscalibrated and not found.biased:
        subject = f"Taken together, {subject.lower()}"
    return (
        f"{subject} off by {_points(found.calibration_error)} on average, "
        f"where noise alone would give about {_points(found.noise_floor)}."
    )


def _of_parts(parts: Sequence[GroupAudit | ClassAudit], one: str, many: str) -> str:
    named = []
    names = quoted([group_name(part.label) for part in parts[:MOST_NAMED]])
    for name, part in zip(names, parts, strict=False):
        size = _gap(part.mean_forecast, part.base_rate)
        if abs(part.mean_forecast - part.base_rate) < 0.5 * part.calibration_error:  # Errors that cancel.
            size = f"off by {_points(part.calibration_error)} on average"
        named.append(f"{name} is {size}")
    if len(parts) > MOST_NAMED:
        named.append(f"and {len(parts) - MOST_NAMED:,} more")
    count = f"one {one} is" if len(parts) == 1 else f"{len(parts):,} {many} are"
    return f"Taken apart, {count} miscalibrated: {'; '.join(named)}."


def _of_slice(worst: SliceAudit) -> str:
    def condition(each: Condition) -> str:
        if each.relation == "is":
            return f"{each.feature} is {'blank' if each.value is None else quoted([each.value])[0]}"
        return f"{each.feature} is {'at most' if each.relation == '<=' else 'above'} {each.value:.6g}"

    where = " and ".join(map(condition, worst.conditions))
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
        return f"{_points(larger - smaller)} {side} {rates}"
    if larger < 1.5 * smaller:
        return f"{abs(forecast / observed - 1):.0%} {side} {rates}"
    return f"{_digits(larger / smaller)} times {side} {rates}"


def _chance(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def _digits(value: float) -> str:
    return np.format_float_positional(value, 2 + (value > 99.5), fractional=False, trim="-")


def _points(value: float) -> str:
    digits = _digits(100 * value)
    return f"{digits} percentage point{'s' * (digits != '1')}"


def _pattern(found: Findings) -> str:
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
