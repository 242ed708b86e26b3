"""The wording of a fit."""

from collections.abc import Iterator
from dataclasses import replace

from hedgecast import report
from hedgecast.calibrate.fitting import Fit
from hedgecast.views import terms
from hedgecast.views.audit_sections import COME_TRUE, reliability_picture, section_of_figures, sections_of_parts
from hedgecast.views.audits import gap_figure
from hedgecast.views.blocks import (
    Block,
    Grid,
    Headline,
    KeyFigure,
    Words,
    formatted,
    rounded,
)
from hedgecast.views.sections import Section, in_brief, picture_of
from hedgecast.views.stream_backtests import change_figures
from hedgecast.views.verdict import changes_over_time, fault_in_brief
from hedgecast.views.view import Page, View, blocks_of


def _words_for_fit(result: Fit) -> Words:
    step = "Add the calibrated probabilities to this file, or to one of new rows, with `hedgecast apply`."
    if result.left_alone:
        step = f"There is nothing to apply: {result.model} gives the same probabilities back."
    elif _does_harm(result):
        step = f"Do not apply {result.model}. Keep the scores as they are, or fit with another `--method` or more rows."
    sentences = [result.reason]
    if result.before:
        sentences.append(f"The scores themselves: {result.before.verdict}")
        if result.before.units.from_order:
            step += " The gap is not the same all through the log, so a fixed map may not last."
        if changes_over_time(result.before):
            step += " The gap drifts over time, which a fixed map cannot follow, so try `hedgecast backtest`."
    if result.after and not result.left_alone:
        sentences.append(f"Once calibrated, on held-out rows, the conclusion is: {result.after.conclusion}.")
    return Words(" ".join(sentences), step)


def _does_harm(result: Fit) -> bool:
    """Whether the calibrator did worse than the scores on rows that it had not seen."""
    return bool(result.after and result.loss_as_given is not None and result.after.log_loss > result.loss_as_given)


def _headline_of_fit(result: Fit) -> Headline:
    before = result.before
    after = result.after
    fitted_on = KeyFigure(f"{result.rows:,}", "The rows that it was fitted on.")
    if result.left_alone:
        figures = [gap_figure(before), fitted_on] if before else [fitted_on]
        nothing = "No correction did clearly better than the scores as they are"
        if before and before.conclusion == "within tolerance":
            return Headline("good", "No repair needed", f"{nothing}, and those are within tolerance.", figures)
        if before and before.conclusion == "miscalibrated":
            return Headline("alarm", "Not repaired", f"{nothing}, but those are miscalibrated all the same.", figures)
        return Headline("doubt", "Not repaired", f"{nothing}, but this log does not clear them.", figures)
    if after is None:
        sentence = "A correction was fitted and saved, but could not be tested on rows that it had not seen."
        return Headline("doubt", "Not tested", sentence, [fitted_on])

    figures = [gap_figure(after), fitted_on]
    if before and result.loss_as_given is not None:
        gaps = " → ".join(rounded(100 * each.calibration_error, 2) for each in (before, after))
        figures = [
            KeyFigure(f"{gaps} points", "How far they are off on average, before and after the repair."),
            *change_figures("overall error", result.loss_as_given, after.log_loss, "log loss"),
        ]
    tested = "On rows that the correction had not seen, the repaired probabilities"
    if _does_harm(result):
        return Headline("doubt", "No gain", f"{tested} did worse than the scores as they are.", figures)
    if after.conclusion == "within tolerance":
        return Headline("good", "Repaired", f"{tested} are within tolerance.", figures)
    if after.conclusion == "miscalibrated":
        return Headline("alarm", "Still miscalibrated", f"{tested} are still off: {fault_in_brief(after)}.", figures)
    sentence = f"{tested} show no fault, but this log is too short to clear them."
    return Headline("doubt", "Repaired, but not cleared", sentence, figures)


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
    return [result.reason, table] if result.losses else [result.reason]


def _sections_of_fit(result: Fit) -> Iterator[Section]:
    repaired = None if result.left_alone else result.after
    named = {side: each for side, each in (("Before", result.before), ("After", repaired)) if each}
    if named:
        picture = reliability_picture(named)
        held_out = " Each repaired row was calibrated by a fit on other rows." * bool(repaired)
        alone = " These are the scores as they were given." * (repaired is None)
        yield Section(COME_TRUE, "", [replace(picture, caption=picture.caption + held_out + alone)], telling=3)
    text = "The probability for each score: " + in_brief(dict(result.curve[::40]))
    caption = "The probability that the calibrator gives for each score."
    pictures = [picture_of(text, caption, report.simple.plot_map, result.curve)] if result.curve else []
    lead = "Each candidate was judged on rows that it was not fitted on, and lower is better." * bool(result.losses)
    tables: list[Block] = [terms.explained(block) for block in blocks_of(result) if isinstance(block, Grid)]
    yield Section("What was fitted?", lead, pictures, tables)
    if result.before:
        yield from sections_of_parts({"Scores": result.before}, [], " Before the repair")
    if repaired:
        yield Section("How are they after the repair?", "", [], [repaired.verdict])
        yield from sections_of_parts({"Repaired": repaired}, [], " After the repair")
    if named:
        yield section_of_figures(named)


View(
    Fit,
    _fit,
    _words_for_fit,
    Page("Calibrator", _headline_of_fit, _sections_of_fit, _worth_of_fit, reading=lambda result: terms.VERDICT),
)
