"""The one table of a backtest of policies, and the words that all of them share."""

import functools
from typing import NamedTuple

from hedgecast.decide.policies import Backtested
from hedgecast.decide.rent_or_buy.backtesting import RentOrBuyBacktest
from hedgecast.decide.triage.backtesting import TriageBacktest
from hedgecast.present.blocks import Block, Grid, blocks_of, quoted

NO_GAIN = {
    "no gain that matters": "That is no gain that matters",
    "cannot tell": "That is no clear gain, and this history cannot tell whether there is one",
}


class Remarks(NamedTuple):
    """What is particular to one kind of backtest: its table's `title`, and the `notes` below that."""

    title: str
    notes: tuple[str, ...] = ()


@functools.singledispatch
def remarks_on(result: Backtested) -> Remarks:
    """Each kind registers its own."""
    raise NotImplementedError(type(result))


def policy_table(result: Backtested) -> list[Block]:
    """A line for each policy, and then the notes."""
    standings = result.standings
    title, notes = remarks_on(result)
    header = ["Policy", standings.measure, f"Gap to {standings.on_trial}", *standings.policies[0].facts]
    rows = [[each.name, each.loss, each.gap, *each.facts.values()] for each in standings.policies]
    return [Grid(f"{title}, with 95% intervals", header, rows), *notes]


def model_table(result: Backtested) -> list[Block]:
    """The ranking of the models, for a backtest that has one."""
    if not isinstance(result, RentOrBuyBacktest | TriageBacktest):
        return []
    header = ["Model", result.standings.measure, "Gap to first", "Brier", "Sharpness", "Miscalibration"]
    rows = [[each.name, each.loss, each.gap, each.brier, each.sharpness, each.miscalibration] for each in result.models]
    return [Grid("Models, best first", header, rows)]


@blocks_of.register
def _backtested(result: Backtested) -> list[Block]:
    return [f"{result.verdict} {result.next_step}", *policy_table(result), *model_table(result)]


def with_model(result: Backtested, sentence: str) -> str:
    """The sentence, which says first which model it is about, if there were several."""
    models = getattr(result, "models", ())
    if len(models) < 2:
        return sentence
    first, *_ = quoted([model.name for model in models])
    return f"With {first}, the best of the {len(models)} models: {sentence[0].lower()}{sentence[1:]}"
