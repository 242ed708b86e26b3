"""The sections of the pages that choose: among actions, models or policies, and the studies of those."""

from collections.abc import Iterator
from typing import Any, cast

from hedgecast.decide.advice import Advice
from hedgecast.decide.comparison import Comparison
from hedgecast.decide.policies import Backtested
from hedgecast.decide.rent_or_buy.backtesting import RentOrBuyBacktest
from hedgecast.decide.rent_or_buy.live_backtesting import LiveBacktest
from hedgecast.decide.triage.backtesting import TriageBacktest
from hedgecast.decide.triage.replaying import QueueReplay
from hedgecast.measure.intervals import Estimate
from hedgecast.present import advice, blocks_of
from hedgecast.present.backtests import model_table, policy_table, with_model
from hedgecast.present.comparisons import comparison_tables, is_in_gains
from hedgecast.present.rent_or_buy import rule_table
from hedgecast.present.studies import price_tables, sepsis_tables
from hedgecast.report import backtests, simple, studies, terms
from hedgecast.report.sections import Picture, Section, in_brief, picture_of, sections_of
from hedgecast.studies import sepsis
from hedgecast.studies.rent_or_buy import RentOrBuyStudy

POLICIES: dict[type, str] = {
    RentOrBuyBacktest: f"{terms.RULES} {terms.OTHER_RULES}",
    LiveBacktest: terms.RULES,
    TriageBacktest: terms.STRATEGIES,
    QueueReplay: terms.WAITS,
}


@sections_of.register
def _advice(result: Advice) -> Iterator[Section]:
    sign = advice.sign_of(result)
    what = f"{advice.measure_of(result).capitalize()} per row"
    amounts = {"The rule": sign * result.cost} | {
        f"Always {each.action}": sign * each.cost for each in result.alternatives
    }
    caption = f"The rule, beside taking one action for every row. {'Longer' if sign < 0 else 'Shorter'} is better."
    picture = picture_of(f"{what}: {in_brief(amounts)}", caption, simple.plot_amounts, amounts, what)
    yield Section("What would one action for all the rows do?", "", [picture], blocks_of(result))
    if result.review:
        lead = "" if result.capacity else terms.REGRET
        yield Section("Would another rule have done better?", lead, [], blocks_of(result.review))


@sections_of.register
def _comparison(result: Comparison) -> Iterator[Section]:
    gaps = {model.name: model.calibrated_cost_gap or model.brier_gap for model in result.models}
    what = "Brier score" if result.cost_rows is None else "Gain per row" if is_in_gains(result) else "Cost per row"
    yield Section("Which model is best?", terms.SCORES, [_gaps(gaps, what, "the first")], comparison_tables(result))


@sections_of.register
def _backtested(result: Backtested) -> Iterator[Section]:
    if isinstance(result, RentOrBuyBacktest) and result.conclusion == "better" and result.buy_times:
        lead = with_model(result, "Buy once a need has lasted this long. For a time-out, this is the time-out.")
        yield Section("What should be set?", lead, [], [rule_table(result.edges, result.buy_times, result.unit)])
    standings = result.standings
    what, costs = _costs_to_choose_among(result)
    caption = "Blue is the way that is on trial, and grey its rivals. Shorter is better."
    summary = picture_of(f"{what}: {in_brief(costs)}", caption, simple.plot_amounts, costs, what)
    gaps = _gaps({each.name: each.gap for each in standings.policies}, standings.measure, repr(standings.on_trial))
    yield Section("How do the policies compare?", POLICIES[type(result)], [summary, gaps], policy_table(result))
    if isinstance(result, RentOrBuyBacktest | TriageBacktest) and len(result.models) > 1:
        picture = _gaps({model.name: model.gap for model in result.models}, standings.measure, "the first")
        yield Section("Which model is best?", terms.SCORES, [picture], model_table(result))


def _costs_to_choose_among(result: Backtested) -> tuple[str, dict[str, float]]:
    """What they are, and the costs of the policy on trial and of its plain rivals. Published rules are left out."""
    if isinstance(result, RentOrBuyBacktest | LiveBacktest):
        plain, *_, own = result.rules
        totals = {own.name: own.total_cost.value, plain.name: plain.total_cost.value}
        if isinstance(result, LiveBacktest):
            totals["frozen"] = result.rules[1].total_cost.value
        if result.without_cap:
            totals["learned, with no cap"] = result.without_cap.total_cost.value
        return "Total cost", totals | (
            {"with hindsight": result.hindsight_cost} if isinstance(result, RentOrBuyBacktest) else {}
        )
    policies: Any = result.strategies if isinstance(result, TriageBacktest) else cast(QueueReplay, result).policies
    return "Cost of waiting, per job", {each.name: each.cost for each in policies}


def _gaps(gaps: dict[Any, Estimate], measure: str, other: str) -> Picture:
    caption = (
        f"How much worse each does than {other}, with its 95% interval. If that does not reach 0, the gap is real."
    )
    text = f"{measure}, worse than {other} by: {in_brief(gaps)}"
    return picture_of(text, caption, simple.plot_estimates, gaps, f"{measure}: worse by")


@sections_of.register
def _sepsis_study(result: sepsis.SepsisStudy) -> Iterator[Section]:
    yield Section("Results", terms.STRATEGIES, blocks=sepsis_tables(result))
    for rates in sepsis.RATES:
        text = "The regret of each predictor and threshold by the weight of a high job, at a reveal of {}."
        caption = "The cost of waiting, beyond that with hindsight. Lower is better."
        pictures = [
            picture_of(text.format(reveal), caption, studies.plot_sepsis, result, rates, reveal)
            for reveal in sepsis.REVEALS
        ]
        yield Section(f"With {rates} class rates", pictures=pictures)


@sections_of.register
def _rent_or_buy_study(result: RentOrBuyStudy) -> Iterator[Section]:
    caption = "What each rule pays, over the least that it could with hindsight. Lower is better."
    picture = picture_of("Each rule's mean ratio at each price, as in the table.", caption, studies.plot_prices, result)
    yield Section("Across prices", terms.RULES, [picture], price_tables(result))
    text = "Each rule's mean ratio: " + in_brief({rule.name: rule.mean_ratio for rule in result.high_variance.rules})
    yield Section("The high-variance case", "", [picture_of(text, caption, backtests.plot_rules, result.high_variance)])
