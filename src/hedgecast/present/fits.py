"""The wording of a fit."""

from hedgecast.calibrate.auto import LEAVE_ALONE
from hedgecast.calibrate.fitting import Fit
from hedgecast.measure.findings import LEVEL
from hedgecast.present.blocks import Block, Grid, Words, blocks_of, formatted, words_of, worth_of


@words_of.register
def _words_for_fit(result: Fit) -> Words:
    step = f"Add the calibrated probabilities to new rows with `hedgecast apply {result.model}`."
    if result.left_alone:
        step = f"There is nothing to apply: {result.model} gives the same probabilities back."
    if result.before is None:
        return Words(result.reason, step)
    if result.before.drift and result.before.drift.p_value < LEVEL:
        step += " The gap drifts over time, which a fixed map cannot follow, so try `hedgecast replay`."
    return Words(f"{result.reason} The scores themselves: {result.before.verdict}", step)


@worth_of.register
def _worth_of_fit(result: Fit) -> str:
    if LEAVE_ALONE not in result.losses:
        return "That was not measured on held-out rows. Audit the calibrated probabilities on later rows to see."
    if result.left_alone:
        return "Nothing: on rows that they were not fitted on, no calibrator did clearly better than the scores."
    given = result.losses[LEAVE_ALONE]
    best = min(result.losses.values())
    return (
        f"On rows that they were not fitted on, the best of the calibrators takes the log loss, an error for which "
        f"lower is better, from {formatted(given)} to {formatted(best)}."
    )


@blocks_of.register
def _fit(result: Fit) -> list[Block]:
    table = Grid("", ["Candidate", "Log loss"], list(result.losses.items()))
    return [result.reason, table] if result.losses else [result.reason]
