"""The view of the backtest of a forecaster of a number, and what a ledger says of one."""

from collections.abc import Iterator

from hedgecast.backtesting.concluding import Gain
from hedgecast.ledger.results import LossStatus
from hedgecast.online.loss_backtesting import LossBacktest
from hedgecast.views.backtests import Remarks, blocks_of_backtest, sections_of_backtest
from hedgecast.views.blocks import Block, Headline, KeyFigure, Tone, Words, formatted, rounded
from hedgecast.views.sections import Section
from hedgecast.views.status import promise_of
from hedgecast.views.view import Page, View

# For each conclusion: its tone, its label, and what it says.
SAID: dict[str, tuple[Tone, str, str]] = {
    "better": ("good", "It helps", "The corrected forecasts are better than the model's own."),
    "no gain that matters": ("plain", "No gain", "Correcting the forecasts gains nothing that matters."),
    "cannot tell": ("doubt", "Cannot tell", "These rows cannot tell whether correcting the forecasts helps."),
}


def words_for_losses(found: LossStatus) -> Words:
    """For a ledger."""
    if not found.rows:
        return Words("No forecast has an outcome yet.", "Report some outcomes.")
    if found.saving is None:
        return Words(f"The mean {found.measure} is {formatted(found.loss)}, over {found.rows:,} rows.", "")
    return _words(found.rows, Gain(found.saving, found.loss + found.saving.value, found.measure))


def headline_of_losses(found: LossStatus) -> Headline:
    """The same."""
    if found.saving is None:
        rows = KeyFigure(f"{found.rows:,}", "Forecasts that have an outcome.")
        return Headline("plain", "Running" if found.rows else "Nothing yet", words_for_losses(found).verdict, [rows])
    return _headline(found.rows, Gain(found.saving, found.loss + found.saving.value, found.measure))


def _words(rows: int, gain: Gain) -> Words:
    verdict = (
        f"{SAID[gain.conclusion][2]} Over {rows:,} rows, the mean {gain.measure} went from {formatted(gain.loss)} to "
        f"{formatted(gain.loss - gain.saved.value)}, which saves {gain.saved} (95% interval, by blocks of time)."
    )
    steps = {"better": "Use the corrected forecasts.", "cannot tell": "Look again with more outcomes."}
    return Words(verdict, steps.get(gain.conclusion, "The model's own forecasts will do."))


def _headline(rows: int, gain: Gain) -> Headline:
    change = f"{rounded(gain.loss)} → {rounded(gain.loss - gain.saved.value)}"
    figures = [
        KeyFigure(change, f"The mean {gain.measure} of the model's own forecasts, and of the corrected ones."),
        KeyFigure(f"{rows:,}", "Forecasts that have an outcome."),
    ]
    return Headline(*SAID[gain.conclusion], figures)


def _gain_of(result: LossBacktest) -> Gain:
    return Gain(result.saving, result.loss_before, result.measure, may_grow=result.conclusion == "cannot tell")


def sections_of_losses(result: LossBacktest) -> Iterator[Section]:
    """Those of a backtest. The last is its promise."""
    losses = {each.name: each.loss.value for each in reversed(result.standings.policies)}
    yield from sections_of_backtest(result, Remarks("Forecasts"), "", result.standings.measure, losses)
    yield Section("What is promised?", "", [], promise_of(result.forecaster, None))


def blocks_of_losses(result: LossBacktest) -> list[Block]:
    """A backtest, for the terminal."""
    return blocks_of_backtest(result, Remarks("Forecasts")) + promise_of(result.forecaster, None)


def words_of_backtest(result: LossBacktest) -> Words:
    """Its verdict."""
    return _words(result.rows, _gain_of(result))


def headline_of_backtest(result: LossBacktest) -> Headline:
    """The top of its page."""
    return _headline(result.rows, _gain_of(result))


View(
    LossBacktest,
    blocks_of_losses,
    words_of_backtest,
    Page("Correcting forecasts as if live", headline_of_backtest, sections_of_losses),
)
