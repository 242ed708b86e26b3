"""An audit's answer. It leads with the first finding or, if there is none, with the greatest doubt."""

import itertools
import math
from dataclasses import replace

from hedgecast.measure.conclusions import LEVEL
from hedgecast.measure.findings import OF_ALL_ROWS, Figures, Finding
from hedgecast.measure.scores import is_rare
from hedgecast.views import faults
from hedgecast.views.answers import Answer, KeyFigure, joined
from hedgecast.views.blocks import counted, percent, rounded
from hedgecast.views.doubts import LOOKS_OFF, bound_figure, doubts_of, what_would_settle
from hedgecast.views.phrases import assumption, chance, gap_in_full, in_period, name_among, points, too_few

FEW_EVENTS = 100
SMALL_BOUND = 1.5  # Tolerances. A gap is called slight only if it cannot be more.
MOST_LINES = 3  # For the findings of one check.
NEARLY_ALL = 0.25  # A group explains a period's gap if its own is the same, to within this share.
STANDS_OUT = 2.0  # A second fault has this many times the gap of the whole log, or this part of a part's.

NO_ALL_CLEAR = "Do not take this for an all-clear."
REPLAY_SWINGS = "`hedgecast backtest` shows whether following the swings gains, with your real delay."


def answer_for_audit(found: Figures) -> Answer:
    """Every part follows from `conclusion` and the first of the `findings`."""
    if found.is_one_sided or found.are_classes_unseen:
        return _of_no_look(found)
    if found.conclusion == "within tolerance":
        answer = _of_clearance(found)
    elif found.conclusion == "miscalibrated" and found.findings:
        answer = _of_fault(found)
    else:
        answer = _of_doubt(found)
    others = [line for line in _all_findings(found) if line not in answer.sentences]
    return replace(answer, others=[*others, *_method(found)])


def _of_no_look(found: Figures) -> Answer:
    rows = [KeyFigure(f"{found.rows:,}", "The rows in the log.")]
    if found.are_classes_unseen:
        sentence = (
            "The likeliest class is within tolerance everywhere, and so is each class over the whole log. But the "
            "classes were not looked at within each group and period."
        )
        step = "Audit the classes that matter one at a time, or use fewer groups."
        return Answer("doubt", "Cannot tell", [sentence], rows, step)
    which = "the same" if found.n_classes > 2 else "a yes" if found.base_rate else "a no"
    sentence = f"Every outcome is {which}, so the log is one-sided, and says nothing of calibration."
    step = (
        "Give every forecast, however it came out. If each row holds the chance that was given to what happened, "
        "give that of one side that was fixed beforehand, and whether that side won."
    )
    return Answer("doubt", "Cannot tell", [sentence], rows, step)


def _of_fault(found: Figures) -> Answer:
    first = found.findings[0]
    second = _another_fault(found)
    sentences, figures = faults.said_of(first, found)
    if found.decision and (whole := found.decision.cost) and not first.cost:
        sentences.insert(0, f"The decision {'costs' if whole > 0 else 'gains'} {rounded(abs(whole))} per row.")
    suspect = _suspect_group(first, found)
    sentences += [_more_like(first, found), suspect, faults.sentence_of(second, found) if second else ""]
    figures += _extent(first, found) + _cost_figure(found) * (not first.cost)
    step = faults.step_for(first, found)
    if second and (more := faults.step_for(second, found)) != step:
        step = joined(step, more)
    if suspect:
        step = faults.STEPS["group"]
    label = "Miscalibrated"
    if _looks_small(found):
        label = "Slightly miscalibrated"
        sentences.append("The gap is real and looks small, but a larger one is not ruled out.")
        step = "`hedgecast fit` tries a fixed correction, and keeps it only if it gains on held-out rows."
    return Answer("alarm", label, sentences, figures, step, picture=faults.picture_for(first))


def _another_fault(found: Figures) -> Finding | None:
    """The worst finding that is more than the first one's echo."""
    first, *rest = found.findings
    least = first.size * (STANDS_OUT if first.share == 1 else 1 / STANDS_OUT)
    is_apart = (each for each in rest if each.check not in (first.check, "slope", *OF_ALL_ROWS) and each.size > least)
    return next(is_apart, None)


def _suspect_group(first: Finding, found: Figures) -> str:
    """A group that goes wrong at some date fails no test of its own, since its rows then move together."""
    if first.check != "period" or first.forecast is None or first.observed is None:
        return ""
    whole = first.share * found.rows * (first.forecast - first.observed)
    for group in faults.with_conclusion(found.groups, "cannot tell"):
        own = group.rows * (group.mean_forecast - group.base_rate)
        if group.rows < found.rows / 2 and whole and abs(own / whole - 1) < NEARLY_ALL:
            return f"The group {name_among(group.label, found.groups)} alone has a gap that would explain it."
    return ""


def _more_like(first: Finding, found: Figures) -> str:
    count = len(faults.with_conclusion(found.groups, "miscalibrated")) - 1
    if first.check != "group" or count < 1:
        return ""
    return f"{counted(count, 'other group is', 'other groups are')} off too."


def _extent(first: Finding, found: Figures) -> list[KeyFigure]:
    """How much of the log is off or, if all of it is, what a correction would be worth."""
    if first.check == "group":
        failing = faults.with_conclusion(found.groups, "miscalibrated")
        share = percent(sum(group.rows for group in failing) / found.rows)
        meaning = f"The groups that are shown to be off. They hold {share} of the rows."
        return [KeyFigure(f"{len(failing):,} of {len(found.groups):,}", meaning)]
    if first.check == "no chance" or first.cost:
        return []
    if first.share < 1:
        return [KeyFigure(f"{percent(first.share)} of the rows", "The part of the log that has this gap.")]
    if found.n_classes == 2 and is_rare(found.mean_forecast, found.base_rate):
        expected, came = (f"{rate * 100_000:,.0f}" for rate in (found.mean_forecast, found.base_rate))
        return [KeyFigure(f"{expected} vs {came}", "The yeses that were expected, and that came, in 100,000 rows.")]
    if first.check not in OF_ALL_ROWS or not found.brier:
        return []
    meaning = "How much of the overall error (Brier score) one correction would have removed, in hindsight."
    return [KeyFigure(percent(found.miscalibration / found.brier), meaning)]


def _looks_small(found: Figures) -> bool:
    if [each.check for each in found.findings] != ["whole"] or found.is_costly or found.units.from_order:
        return False
    return found.calibration_error <= found.tolerance and found.gap_at_most <= SMALL_BOUND * found.tolerance


def _of_clearance(found: Figures) -> Answer:
    sentences = [
        f"On average the forecasts are off by at most {points(found.gap_at_most)}, and it takes "
        f"{points(found.tolerance)} to matter.",
        f"A gap too small to matter does stand out from the noise ({chance(found.p_value)})." * found.miscalibrated,
    ]
    figures = [*_cost_figure(found), bound_figure(found), _rates_figure(found)]
    step = "Use the probabilities as they are, and audit again as outcomes come in."
    return Answer("good", "Within tolerance", sentences, figures, step)


def _of_doubt(found: Figures) -> Answer:
    """Nothing that matters is shown, and something that would is not ruled out."""
    is_real = found.conclusion == "miscalibrated"
    doubts = doubts_of(found)
    figure, picture = bound_figure(found), ""
    if found.gap_at_most > found.tolerance:
        rows = found.curve.rows
        events = min(rows @ found.curve.forecast, rows @ (1 - found.curve.forecast))
        few = too_few(found.units) or "outcomes" * bool(events < FEW_EVENTS)
        sentences = [
            f"Too few {few} to tell much." * bool(few),
            f"The forecasts may be off by up to {points(found.gap_at_most)}, and it takes "
            f"{points(found.tolerance)} to matter.",
        ]
        doubts = [doubt for doubt in doubts if doubt.suspicion > LOOKS_OFF]
    else:
        sentences = [f"As a whole the forecasts are right to within {points(found.gap_at_most)}."]
    if found.findings:  # A range that is off, or an outcome that had no chance, bars an all-clear without a test.
        sentences.insert(0, faults.sentence_of(found.findings[0], found))
        figure, picture = faults.figure_of(found.findings[0], found), faults.picture_for(found.findings[0])
    elif doubts:
        seen, how_many = doubts[0].sentences
        is_suspect = doubts[0].suspicion > LOOKS_OFF
        sentences = [seen, how_many, *sentences] if is_suspect else [*sentences, how_many, seen]
        figure, picture = doubts[0].figure, doubts[0].topic
    sentences.append(f"Some gap is real ({chance(found.p_value)})." if is_real else "No gap is proven." * bool(doubts))
    step = joined(what_would_settle(found), REPLAY_SWINGS * bool(found.drift and found.drift.swings))
    if math.isinf(found.log_loss):
        step = "Keep the forecasts off 0 and 1, and audit again."
    figures = [figure, *(_cost_figure(found) or [_rates_figure(found)])]
    if is_real:
        return Answer("doubt", "Slightly miscalibrated", sentences, figures, step, picture=picture)
    return Answer("doubt", "Cannot tell", sentences, figures, f"{NO_ALL_CLEAR} {step}", picture=picture)


def _rates_figure(found: Figures) -> KeyFigure:
    whose = ", for the likeliest class" * (found.n_classes > 2)
    both = f"{rounded(100 * found.mean_forecast)}% vs {rounded(100 * found.base_rate)}%"
    return KeyFigure(both, f"What was forecast, and what happened, over all {found.rows:,} rows{whose}.")


def _cost_figure(found: Figures) -> list[KeyFigure]:
    if not (found.decision and (cost := found.decision.cost)):
        return []
    meaning = (
        f"The decision's {'cost' if cost > 0 else 'gain'} per row. In hindsight, a correction would have improved it "
        f"by {percent(found.decision.avoidable / abs(cost))}."
    )
    return [KeyFigure(rounded(abs(cost)), meaning)]


def _all_findings(found: Figures) -> list[str]:
    """A line for each fault, worst first, and then for what was cleared or left in doubt."""
    lines = []
    checks = dict.fromkeys(finding.check for finding in found.findings)
    for check in checks if found.conclusion != "within tolerance" else ():
        own = [finding for finding in found.findings if finding.check == check]
        lines += [faults.sentence_of(finding, found) for finding in itertools.islice(own, MOST_LINES)]
        lines.append(f"There are {len(own) - MOST_LINES:,} more like those." * (len(own) > MOST_LINES))
    if "group" in checks and "whole" in checks and all(each.p_value_against_others >= LEVEL for each in found.groups):
        lines.append("No group is clearly further off than the others.")
    if found.groups and all(group.conclusion == "within tolerance" for group in found.groups):
        most = points(max(group.gap_at_most for group in found.groups))
        lines.append(f"No group of the {len(found.groups):,} is off by more than {most}.")
    if found.drift and found.drift.swings and "period" not in checks and found.conclusion != "within tolerance":
        worst = found.drift.worst
        lines.append(
            f"Rows that are close in time miss together. At the worst, {in_period(worst.start, found.period)}, "
            f"forecasts are {gap_in_full(worst.forecast, worst.observed)}."
        )
    if found.worst_slice and "slice" not in checks:
        where = faults.conditions_of(found.worst_slice)
        lines.append(f"The slice that looked worst, where {where}, was not confirmed on the other half of the rows.")
    doubts = [doubt for doubt in doubts_of(found) if doubt.topic == "group" or not found.findings]
    return lines + [line for doubt in doubts for line in reversed(doubt.sentences)]


def _method(found: Figures) -> list[str]:
    subject = "the forecasts are" if found.n_classes == 2 else "the likeliest class is"
    return [
        f"Over all {found.rows:,} rows, {subject} off by {points(found.calibration_error)} on average (the calibration "
        f"error), where noise alone would give about {points(found.noise_floor)}. For any gap at all, "
        f"{chance(found.p_value)}.",
        assumption(found.units),
    ]
