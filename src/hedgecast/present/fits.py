"""The wording of a fit."""

from hedgecast.calibrate.fitting import Fit
from hedgecast.present.blocks import Block, Grid, Words, blocks_of, formatted, words_of, worth_of
from hedgecast.present.verdict import changes_over_time


@words_of.register
def _words_for_fit(result: Fit) -> Words:
    step = f"Add the calibrated probabilities to new rows with `hedgecast apply {result.model}`."
    if result.left_alone:
        step = f"There is nothing to apply: {result.model} gives the same probabilities back."
    sentences = [result.reason]
    if result.before:
        sentences.append(f"The scores themselves: {result.before.verdict}")
        if changes_over_time(result.before):
            step += " The gap drifts over time, which a fixed map cannot follow, so try `hedgecast backtest`."
    if result.after and not result.left_alone:
        sentences.append(f"Once calibrated, on held-out rows, the conclusion is: {result.after.conclusion}.")
    return Words(" ".join(sentences), step)


@worth_of.register
def _worth_of_fit(result: Fit) -> str:
    if result.left_alone:
        return "Nothing: on rows that they were not fitted on, no calibrator did clearly better than the scores."
    if result.after is None or result.loss_as_given is None:
        return "That was not measured on held-out rows. Audit the calibrated probabilities on later rows to see."
    return (
        "On rows that it was not fitted on, the calibrator that was saved takes the log loss, an error for which lower "
        f"is better, from {formatted(result.loss_as_given)} to {formatted(result.after.log_loss)}."
    )


@blocks_of.register
def _fit(result: Fit) -> list[Block]:
    table = Grid("", ["Candidate", "Log loss"], list(result.losses.items()))
    return [result.reason, table] if result.losses else [result.reason]
