"""The table, the sections and the words that all backtests of policies share."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hedgecast import report
from hedgecast.backtesting.runner import Backtested
from hedgecast.decide.ranking import Ranked
from hedgecast.measure.intervals import Estimate
from hedgecast.views import terms
from hedgecast.views.blocks import Block, Grid, quoted
from hedgecast.views.sections import Picture, Section, in_brief, picture_of


class Remarks(NamedTuple):
    """What is particular to one kind of backtest.

    Attributes
    ----------
    title, notes
        Those above and below its table.
    models : sequence of Ranked, optional
        Its ranking of models, if it makes one.
    """

    title: str
    notes: tuple[str, ...] = ()
    models: Sequence[Ranked] | None = None


def tables_of_backtest(result: Backtested, remarks: Remarks) -> list[Block]:
    """Those of the policies and of the models."""
    return [*_policy_table(result, remarks), *_model_table(result, remarks)]


def sections_of_backtest(
    result: Backtested, remarks: Remarks, lead: str, what: str, costs: dict[str, float]
) -> Iterator[Section]:
    """It opens with the `costs` of the policy on trial and of its plain rivals, which are `what` that says."""
    standings = result.standings
    caption = "Blue is the way that is on trial, and grey its rivals. Shorter is better."
    summary = picture_of(f"{what}: {in_brief(costs)}", caption, report.simple.plot_amounts, costs, what)
    gaps = {each.name: each.gap for each in standings.policies}
    pictures = [summary, gaps_picture(gaps, standings.measure, repr(standings.on_trial))]
    yield Section("How do the policies compare?", lead, pictures, _policy_table(result, remarks))
    if remarks.models and len(remarks.models) > 1:
        picture = gaps_picture({model.name: model.gap for model in remarks.models}, standings.measure, "the first")
        yield Section("Which model is best?", terms.SCORES, [picture], _model_table(result, remarks))


def _policy_table(result: Backtested, remarks: Remarks) -> list[Block]:
    standings = result.standings
    header = ["Policy", standings.measure, f"Gap to {standings.on_trial}", *standings.policies[0].facts]
    rows = [[each.name, each.loss, each.gap, *each.facts.values()] for each in standings.policies]
    return [Grid(f"{remarks.title}, with 95% intervals", header, rows), *remarks.notes]


def _model_table(result: Backtested, remarks: Remarks) -> list[Block]:
    if remarks.models is None:
        return []
    header = ["Model", result.standings.measure, "Gap to first", "Brier", "Sharpness", "Miscalibration"]
    rows = [
        [each.name, each.loss, each.gap, each.brier, each.sharpness, each.miscalibration] for each in remarks.models
    ]
    return [Grid("Models, best first", header, rows)]


def with_model(result: Backtested, sentence: str) -> str:
    """The sentence, which says first which model it is about, if there were several."""
    models = getattr(result, "models", ())
    if len(models) < 2:
        return sentence
    first, *_ = quoted([model.name for model in models])
    return f"With {first}, the best of the {len(models)} models: {sentence[0].lower()}{sentence[1:]}"


def gaps_picture(gaps: dict[Any, Estimate], measure: str, other: str) -> Picture:
    caption = (
        f"How much worse each does than {other}, with its 95% interval. If that does not reach 0, the gap is real."
    )
    text = f"{measure}, worse than {other} by: {in_brief(gaps)}"
    return picture_of(text, caption, report.simple.plot_estimates, gaps, f"{measure}: worse by")
