"""What a page's terms mean, in words for a reader who has not met them."""

from hedgecast.calibrate.auto import LEAVE_ALONE
from hedgecast.views.blocks import Grid

MEANINGS = {
    "Mean forecast": "The average probability that was given",
    "Observed rate": "How often it really happened",
    "Calibration error": "The mean gap between those two, among rows with like forecasts. Lower is better",
    "… expected from noise alone": "The error that perfect forecasts would show by chance",
    "Smooth calibration error": "The same gap, measured without bins. Lower is better",
    "Largest gap, at most (95%)": "No range of forecasts is truly off by more",
    "Calibration slope (ideally 1)": "Below 1 the forecasts are too extreme, and above 1 too timid",
    "Calibration intercept (ideally 0)": "Below 0 they are too high, and above 0 too low",
    "Log loss": "An overall error that punishes confident mistakes hard. Lower is better",
    "Brier score": "An overall error: the mean squared gap to what happened. Lower is better",
    "… uncertainty": "The Brier score of knowing only the overall rate",
    "… less sharpness": "What the model knows beyond that. Higher is better",
    "… plus miscalibration": "What one fixed correction could win back. Lower is better",
    "Skill over the base rate": "The share of the uncertainty that is saved. Higher is better",
    "Skill over the reference": "The share of the reference's Brier score that is saved. Higher is better",
    "Ranked probability score, if ordered": "An error in which a near miss counts for less. Lower is better",
    "AUC": "How often a yes is ranked above a no. 0.5 is guessing. Higher is better",
    # The candidates of a fit.
    LEAVE_ALONE: "No correction",
    "Temperature": "Makes all forecasts bolder or more timid, by one number",
    "Temperature with biases": "The same, and also raises or lowers each class",
    "Platt": "Makes all forecasts bolder or more timid, and raises or lowers them",
    "Beta": "Like Platt, but can bend the low and the high forecasts differently",
    "VennAbers": "A rising curve of any shape. It needs the most rows",
}
VERDICT = (
    "The calibration error is the mean gap between what was forecast and how often it happened. The Brier score is an "
    "overall error. For both, lower is better. "
    "Within tolerance means that a gap large enough to matter is ruled out. Cannot tell is no all-clear. "
    "Forecasts are calibrated if, of those that say 30%, about 30% come true, and so for every value. A p-value is "
    "how often chance alone would give a gap so large: below 0.05, the gap is taken as real. A ± gives a 95% "
    "interval. Blocks of time are stretches of the log, each counted as one piece of evidence. A fixed map is one "
    "correction, applied to all rows at all times."
)
PROMISE = (
    "Each figure below stands beside a bound that holds on average, whatever the outcomes. Harm is how much worse the "
    "issued forecasts scored than the model's own, so below 0 is a gain. The calibration error is on the forecaster's "
    "own ranges of probability (its cells). A bound is a worst case, so the real figure is mostly far lower."
)
REGRET = (
    "Swap regret is what would have been saved by always replacing one action with another. Near 0, no such change "
    "would help. A regret below 0 means that the forecasts beat every single fixed action."
)
RULES = (
    "You pay rent for as long as a need lasts, or buy once to stop paying. A rule says when to buy. Its ratio is what "
    "it paid over the least that hindsight would have, so 1 is perfect and lower is better. Break-even buys once the "
    "rent has come to the price. The cap is the worst ratio that any one need could have."
)
OTHER_RULES = (
    "The learned rule takes the buy times that did best on the earlier rows, within your cap. The others are rules "
    "from the literature, for comparison only. They go by the predicted chance of a long need and ignore your cap, "
    "so one of them may cost less by risking more: see its cap. λ is how little the trust rule trusts that chance."
)
STRATEGIES = (
    "A job shows whether it is high or low only once it has been opened. A strategy's cutoff says which jobs to set "
    "aside if they prove low: those with a higher probability. So it is −1 for preemptive, which sets all aside, and "
    "1 for non-preemptive. The published cutoff is a formula from the literature. Regret is the cost of waiting beyond "
    "that of doing all the high jobs first, which needs hindsight. Lower is better."
)
WAITS = "A job costs for as long as it is not done. 95% of the jobs waited no longer than the figure under 95%."
SCORES = (
    "The Brier score and the log loss are overall errors, so lower is better. Sharpness is what a model knows, and "
    "higher is better. Miscalibration is what one fixed correction could win back. A gap is to the first model, and "
    "its ± is a 95% interval."
)


def explained(figures: Grid) -> Grid:
    """A table of an audit's figures or a fit's candidates, with what each one means."""
    rows = [[*row, MEANINGS.get(row[0].removesuffix(", top label"), "")] for row in figures.rows]
    return Grid(figures.title, [*figures.header, "Meaning"], rows)
