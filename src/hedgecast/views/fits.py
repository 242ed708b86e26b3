"""The wording of a fit."""

from collections.abc import Iterator
from dataclasses import replace

from hedgecast import report
from hedgecast.calibrate.fitting import Fit
from hedgecast.views import faults, terms
from hedgecast.views.answers import Answer, KeyFigure, joined
from hedgecast.views.audit_sections import COME_TRUE, reliability_picture, section_of_figures, sections_of_parts
from hedgecast.views.blocks import Block, Grid, formatted, rounded
from hedgecast.views.sections import Section, in_brief, picture_of
from hedgecast.views.stream_backtests import change_figures
from hedgecast.views.view import Page, View, answer_of

APPLY = "Add the calibrated probabilities to this file, or to one of new rows, with `hedgecast apply`."
TESTED = "On rows that the correction had not seen, the repaired probabilities"


def _answer(result: Fit) -> Answer:
    answer = _of_no_repair(result) if result.left_alone else _of_repair(result)
    # A choice among the candidates is beside the point if the one chosen then did harm.
    others = [*answer.others, result.reason * (result.left_alone or not _does_harm(result))]
    if result.before and not result.left_alone:
        others.insert(0, f"Before the repair: {result.before.verdict}")
    return replace(answer, others=others)


def _does_harm(result: Fit) -> bool:
    """Whether the calibrator did worse than the scores on rows that it had not seen."""
    return bool(result.after and result.loss_as_given is not None and result.after.log_loss > result.loss_as_given)


def _fitted_on(result: Fit) -> KeyFigure:
    return KeyFigure(f"{result.rows:,}", "The rows that it was fitted on.")


def _of_no_repair(result: Fit) -> Answer:
    nothing = "No correction did clearly better than the scores as they are."
    step = f"There is nothing to apply: {result.model} gives the same probabilities back."
    if result.before is None:
        return Answer("doubt", "Not repaired", [nothing], [_fitted_on(result)], step)
    own = answer_of(result.before)
    label = "No repair needed" if result.before.conclusion == "within tolerance" else "Not repaired"
    figures = [own.figures[0], _fitted_on(result)]
    return Answer(
        own.tone, label, [nothing, *own.sentences], figures, joined(step, _if_it_moves(result)), (), own.picture
    )


def _of_repair(result: Fit) -> Answer:
    after = result.after
    if after is None:
        sentence = "A correction was fitted and saved, but could not be tested on rows that it had not seen."
        return Answer("doubt", "Not tested", [sentence], [_fitted_on(result)], APPLY)
    own = answer_of(after)
    gaps, losses = [own.figures[0]], [_fitted_on(result)]
    if result.before and result.loss_as_given is not None:
        pair = " → ".join(rounded(100 * each.calibration_error, 2) for each in (result.before, after))
        gaps = [KeyFigure(f"{pair} points", "How far they are off on average, before and after the repair.")]
        losses = change_figures("overall error", result.loss_as_given, after.log_loss, "log loss")
    if _does_harm(result):
        step = f"Do not apply {result.model}. Keep the scores as they are, or fit with another `--method` or more rows."
        sentence = f"{TESTED} did worse than the scores as they are."
        return Answer("doubt", "It does worse", [sentence], losses, joined(step, _if_it_moves(result)))
    if after.conclusion == "miscalibrated":
        sentences = [f"{TESTED} are still off.", *own.sentences]
        moves = faults.changes_over_time(after) or after.units.from_order
        step = faults.REPLAY if moves else "Try `--method isotonic`, or give a `--feature`."
        step = f"This correction is not enough. {step}"
        return Answer("alarm", "Still miscalibrated", sentences, [own.figures[0], *losses], step, (), own.picture)
    step = joined(APPLY, _if_it_moves(result))
    if after.conclusion == "within tolerance":
        return Answer("good", "Repaired", [f"{TESTED} are within tolerance."], [*gaps, *losses], step)
    sentence = f"{TESTED} show no fault, but this log is too short to clear them."
    return Answer("doubt", "Repaired, but not cleared", [sentence], [*gaps, *losses], step)


def _if_it_moves(result: Fit) -> str:
    if result.before and faults.changes_over_time(result.before):
        return "The gap drifts over time, which a fixed correction cannot follow, so try `hedgecast backtest`."
    may_move = bool(result.before and result.before.units.from_order)
    return "The gap is not the same all through the log, so a fixed correction may not last." * may_move


def _worth_of_fit(result: Fit) -> str:
    if result.left_alone:
        return "Nothing: on rows that they were not fitted on, no calibrator did clearly better than the scores."
    if result.after is None or result.loss_as_given is None:
        return "That was not measured on held-out rows. Audit the calibrated probabilities on later rows to see."
    return (
        "On rows that it was not fitted on, the calibrator that was saved takes the log loss, an error for which lower "
        f"is better, from {formatted(result.loss_as_given)} to {formatted(result.after.log_loss)}."
    )


def _fit(result: Fit) -> list[Block]:
    table = Grid("", ["Candidate", "Log loss"], list(result.losses.items()))
    return [table] * bool(result.losses)


def _sections_of_fit(result: Fit) -> Iterator[Section]:
    repaired = None if result.left_alone else result.after
    named = {side: each for side, each in (("Before", result.before), ("After", repaired)) if each}
    if named:
        picture = reliability_picture(named)
        held_out = " Each repaired row was calibrated by a fit on other rows." * bool(repaired)
        alone = " These are the scores as they were given." * (repaired is None)
        yield Section(COME_TRUE, "", [replace(picture, caption=picture.caption + held_out + alone)], topic="curve")
    text = "The probability for each score: " + in_brief(dict(result.curve[::40]))
    caption = "The probability that the calibrator gives for each score."
    pictures = [picture_of(text, caption, report.simple.plot_map, result.curve)] if result.curve else []
    lead = "Each candidate was judged on rows that it was not fitted on, and lower is better." * bool(result.losses)
    tables: list[Block] = [terms.explained(block) for block in _fit(result) if isinstance(block, Grid)]
    yield Section("What was fitted?", lead, pictures, tables)
    if repaired:
        yield from sections_of_parts({"Repaired": repaired}, [], " After the repair")
    if result.before:
        yield from sections_of_parts({"Scores": result.before}, [], " Before the repair")
    if named:
        yield section_of_figures(named)


View(
    Fit,
    _fit,
    _answer,
    Page("Calibrator", _sections_of_fit, _worth_of_fit, reading=lambda result: terms.VERDICT),
)
