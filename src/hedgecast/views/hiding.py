"""The wording for actions that hide their outcomes, in a ledger's status and in a backtest."""

from hedgecast.ledger.results import HiddenStatus
from hedgecast.measure.intervals import Estimate
from hedgecast.online.hiding_trial import HidingCost
from hedgecast.views.blocks import Block, Grid, counted, formatted


def hidden_side_findings(hidden: HiddenStatus) -> list[str]:
    """What is known of the rows whose best action hides the outcome."""
    sentences = []
    if audit := hidden.audit:
        what = "yeses" if audit.n_classes == 2 else "of their likeliest classes"
        found = {
            "miscalibrated": "miscalibrated",
            "within tolerance": "within tolerance",
            "cannot tell": "neither shown to be off nor cleared",
        }[audit.conclusion]
        sentences.append(
            f"Where the action hides the outcome, the forecasts are {found}: the {audit.rows:,} explored rows were "
            f"expected to have {audit.rows * audit.mean_forecast:,.0f} {what}, and had "
            f"{audit.rows * audit.base_rate:,.0f}."
        )
    elif hidden.rows > hidden.unexplorable:
        sentences.append(f"No explored row has settled yet, so nothing is known of the {hidden.rows:,} hidden ones.")
    if hidden.alarm.on:
        sentences.append(f"The alarm for the explored rows is {hidden.alarm}.")
    if hidden.unanswered:
        sentences.append(
            f"{hidden.unanswered:,} of the {hidden.explored:,} explored rows should have an outcome by now and have "
            "none, so nothing is known of the hidden rows that they stand for."
        )
    if hidden.unexplorable:
        sentences.append(_of_unexplorable(hidden))
    return sentences


def _of_unexplorable(hidden: HiddenStatus) -> str:
    rows = f"{hidden.unexplorable:,} hidden rows"
    return f"Nothing is known of {rows} that could not be explored, {hidden.why_unexplorable}."


def why_not_cleared(hidden: HiddenStatus) -> str:
    """For rows whose hidden outcomes leave doubt."""
    if hidden.unexplorable:
        return _of_unexplorable(hidden)
    if hidden.has_gaps:
        return f"{hidden.unanswered:,} explored rows should have an outcome by now and have none."
    seen = hidden.audit.rows if hidden.audit else 0
    return (
        f"{hidden.rows:,} outcomes are hidden, and the {counted(seen, 'row')} let through to check them are too few to "
        "rule out a fault."
    )


def hidden_side_step(hidden: HiddenStatus) -> str:
    """What to do about those rows, if anything."""
    if hidden.conclusion == "miscalibrated":
        if hidden.saving and hidden.saving.high < 0:
            return "The action that hides the outcome has cost more than it saved. Find out what has changed there."
        return "Find out what has changed in the rows whose outcomes are hidden."
    if hidden.unexplorable:
        return "Check a random sample of the rows that cannot be explored in some other way, if you can."
    if hidden.unanswered:
        return "Let the explored rows through, and report their outcomes."
    return ""


def hidden_side_table(hidden: HiddenStatus | None) -> list[Block]:
    """The counts of those rows, and what hiding and exploring have come to."""
    if hidden is None:
        return []
    counts = [hidden.rows, hidden.explored, hidden.unexplorable]
    blocks: list[Block] = [
        Grid(
            "Where the action hides the outcome",
            ["", "Hidden", "Explored", "Could not be explored"],
            [["Rows", *counts]],
        )
    ]
    sentences = []
    if hidden.exploring_cost:
        sentences.append(f"Exploring has {_signed(hidden.exploring_cost)} per row, over all rows.")
    if saving := hidden.saving:
        sentences.append(
            f"By the explored rows, the action that hides the outcome has {_cost_or_saved(-saving.value)} "
            f"{_size_of(saving)} on each row that was due for it, against the cheapest one that shows the outcome."
        )
    return blocks + [" ".join(sentences)] * bool(sentences)


def hiding_in_words(hiding: HidingCost) -> str:
    """A backtest's sentences on it."""
    more = "more" if hiding.excess.value >= 0 else "less"
    return (
        f"Its actions hid {hiding.hidden:,} outcomes from it, and it explored {hiding.explored:,} rows. They cost "
        f"{formatted(hiding.cost)} per row, which is {_size_of(hiding.excess)} {more} than with every outcome seen."
    )


def hiding_table(hiding: HidingCost | None) -> list[Block]:
    """A backtest's table of it."""
    if hiding is None:
        return []
    rows = [
        ["With every outcome seen", hiding.cost_seeing_all],
        ["With outcomes hidden: the best actions", hiding.cost - hiding.exploring_cost],
        ["With outcomes hidden: the actions taken, with exploring", hiding.cost],
    ]
    return [Grid("What hiding the outcomes costs", ["", "Cost per row"], rows)]


def _signed(cost: float) -> str:
    return f"{_cost_or_saved(cost)} {formatted(abs(cost))}"


def _cost_or_saved(cost: float) -> str:
    return "cost" if cost >= 0 else "saved"


def _size_of(found: Estimate) -> Estimate:
    return found if found.value >= 0 else Estimate(-found.value, -found.high, -found.low)
