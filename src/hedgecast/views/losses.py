"""The view of the backtest of a forecaster of a number, and what a ledger says of one."""

from collections.abc import Iterator

from hedgecast.backtesting.concluding import Gain
from hedgecast.ledger.results import LossStatus
from hedgecast.online.loss_backtesting import LossBacktest
from hedgecast.views.answers import GAINS, Answer, KeyFigure
from hedgecast.views.backtests import Remarks, sections_of_backtest, tables_of_backtest
from hedgecast.views.blocks import Block, formatted, percent, rounded, signed_percent
from hedgecast.views.sections import Section
from hedgecast.views.status import promise_of
from hedgecast.views.view import Page, View

UNCHANGED = "The forecasts were left as they were: no correction proved itself on the outcomes that came in time."
STEPS = {
    "better": "Use the corrected forecasts.",
    "no gain that matters": "The model's own forecasts will do.",
    "cannot tell": "Look again with more outcomes.",
}


def answer_for_losses(found: LossStatus) -> Answer:
    """For a ledger."""
    if not found.rows:
        return Answer("plain", "Nothing yet", ["No forecast has an outcome yet."], [], "Report some outcomes.")
    if found.saving is None:
        sentence = f"The mean {found.measure} is {formatted(found.loss)}, over {found.rows:,} rows."
        return Answer("plain", "Running", [sentence], [], "")
    return _answer(found.rows, Gain(found.saving, found.loss + found.saving.value, found.measure))


def answer_for_backtest(result: LossBacktest) -> Answer:
    """For a backtest."""
    may_grow = result.conclusion == "cannot tell"
    return _answer(result.rows, Gain(result.saving, result.loss_before, result.measure, may_grow=may_grow))


def _answer(rows: int, gain: Gain) -> Answer:
    told = GAINS[gain.conclusion]
    saved = gain.saved.value
    what = "cost" if gain.measure == "cost" else f"error ({gain.measure})"
    size = percent(abs(saved / gain.loss)) if gain.loss else rounded(abs(saved))
    sentence = f"Correcting the forecasts {'cuts' if saved >= 0 else 'raises'} the {what} by {size}{told.clause}."
    if not (gain.saved.low or gain.saved.high):
        sentence = UNCHANGED
    pair = f"{rounded(gain.loss)} → {rounded(gain.loss - saved)}"
    figures = [KeyFigure(pair, f"The mean {what} of the model's own forecasts, and of the corrected ones.")]
    if gain.measure == "cost":
        total = f"{rounded(abs(saved) * rows)} {'saved' if saved >= 0 else 'lost'}"
        figures.insert(0, KeyFigure(total, f"Over {rows:,} rows, in the units of your costs."))
    elif gain.loss:
        figures.insert(0, KeyFigure(signed_percent(-saved / gain.loss), "The change in the error. Lower is better."))
    method = f"Over {rows:,} rows, the saving is {gain.saved} per row (95% interval, by blocks of time)."
    return Answer(told.tone, told.label, [sentence], figures, STEPS[gain.conclusion], [method])


def sections_of_losses(result: LossBacktest) -> Iterator[Section]:
    """Those of a backtest. The last is its promise."""
    losses = {each.name: each.loss.value for each in reversed(result.standings.policies)}
    yield from sections_of_backtest(result, Remarks("Forecasts"), "", result.standings.measure, losses)
    yield Section("What is promised?", "", [], promise_of(result.forecaster, None))


def tables_of_losses(result: LossBacktest) -> list[Block]:
    """Those of a backtest."""
    return tables_of_backtest(result, Remarks("Forecasts")) + promise_of(result.forecaster, None)


View(LossBacktest, tables_of_losses, answer_for_backtest, Page("Correcting forecasts as if live", sections_of_losses))
