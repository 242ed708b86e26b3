"""The wording of the backtests of rent or buy."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hedgecast.decide.rent_or_buy.backtesting import RentOrBuyBacktest
from hedgecast.decide.rent_or_buy.guarantees import worst_ratio
from hedgecast.decide.rent_or_buy.live_backtesting import LiveBacktest
from hedgecast.measure.tally import run_starts
from hedgecast.views import terms
from hedgecast.views.backtests import NO_GAIN, Remarks, blocks_of_backtest, sections_of_backtest, with_model
from hedgecast.views.blocks import (
    Grid,
    Headline,
    KeyFigure,
    Words,
    formatted,
    rounded,
    signed_percent,
)
from hedgecast.views.sections import Section
from hedgecast.views.view import Page, View

ASSUMPTIONS = (
    "The cap holds for every duration. The bound is on the expected ratio: it always holds for break-even and trust; "
    "for the rules with intervals, with 95% confidence if later rows are drawn like earlier ones; and for the rest, "
    "only if the fitted rates are exact. Randomized rules show each row's expectation over the draw."
)


def _on_live_backtest(result: LiveBacktest) -> Remarks:
    note = (
        "The frozen rule was fitted on the earlier rows' whole durations. The live one saw each only up to its own "
        "buy time. The cap holds for every duration, and all else is measured."
    )
    return Remarks(f"Rules, on the last {result.test_rows:,} rows", (note,))


def _on_rent_or_buy_backtest(result: RentOrBuyBacktest) -> Remarks:
    sentences = [
        f"Fitted on the first {result.fit_rows:,} rows and tested on the last {result.test_rows:,}, where hindsight "
        f"pays {formatted(result.hindsight_cost)}."
    ]
    if result.unknown_rows is None:
        sentences.append("With no end times given, every earlier duration is taken as known by the split.")
    elif result.unknown_rows:
        sentences.append(f"{result.unknown_rows:,} rows too recent to judge at the split were left out.")
    return Remarks("Rules", (" ".join([*sentences, ASSUMPTIONS]),), result.models)


def _words_for_live_backtest(result: LiveBacktest) -> Words:
    plain, frozen, live = result.rules
    verdict = (
        f"Against breaking even, the live time-out {_change_in_cost(result)}, and takes the mean ratio to hindsight "
        f"from {formatted(plain.mean_ratio.value)} to {formatted(live.mean_ratio.value)}. A frozen rule reaches "
        f"{formatted(frozen.mean_ratio.value)}."
    )
    if result.conclusion == "better":
        have = "Have"
        if frozen.total_cost.value <= live.total_cost.value:
            have = "A frozen rule, fitted once, cost no more here, and will do if demand never changes. If it may, have"
        return Words(verdict, f"{have} your service ask `LiveRentOrBuy` for each time-out. `--save` keeps it.")
    return Words(f"{verdict} {NO_GAIN[result.conclusion]}.", f"Keep to the break-even time.{_lift_the_cap(result)}")


def _words_for_rent_or_buy_backtest(result: RentOrBuyBacktest) -> Words:
    plain, *_, learned = result.rules
    break_even = _time(result.break_even, result.unit, 6)
    verdict = with_model(
        result,
        f"Against buying at the break-even time of {break_even}, the learned rule {_change_in_cost(result)}, and takes "
        f"the mean ratio to hindsight from {formatted(plain.mean_ratio.value)} to "
        f"{formatted(learned.mean_ratio.value)}.",
    )
    if result.prices_vary:
        verdict += " All its times are for the median price: at twice that price, wait twice as long."
    if _is_a_clear_loss(result):
        return Words(
            f"{verdict} That is a clear loss, so the later rows are unlike the earlier ones.",
            f"Buy at {break_even}, or try a rule that keeps learning: `--live`, or `LiveRentOrBuy`.",
        )
    if result.conclusion != "better":
        otherwise = (
            f".{_lift_the_cap(result)}" if result.without_cap else " until you have a sharper score or more history."
        )
        return Words(f"{verdict} {NO_GAIN[result.conclusion]}.", f"Buy at {break_even}{otherwise}")
    return Words(verdict, with_model(result, _use_the_rule(result)))


def _use_the_rule(result: RentOrBuyBacktest) -> str:
    if not result.buy_times:
        return "Use the learned rule. `--out` writes each row's buy time, and `--save` keeps it."
    earliest = rounded(min(result.buy_times), 4)
    latest = _time(max(result.buy_times), result.unit)
    if earliest == rounded(max(result.buy_times), 4):
        return f"Use the learned rule: buy at {latest}" + ("." if result.unit else ", in the durations' unit.")
    return (
        f"Use the learned rule: buy at {earliest} to {latest}, depending on the score. The table below has the time "
        "for each score. `--out` writes each row's, and `--save` keeps the rule."
    )


def _lift_the_cap(result: RentOrBuyBacktest | LiveBacktest) -> str:
    if not (freed := result.without_cap):
        return ""
    plain = result.rules[0]
    worst = f"{rounded(freed.cap)} times" if freed.cap < np.inf else "any multiple of"
    return (
        " The cap on the worst case is what prevents a saving. Without it, a learned rule takes the total cost from "
        f"{rounded(plain.total_cost.value)} to {rounded(freed.total_cost.value)}, and the mean ratio from "
        f"{rounded(plain.mean_ratio.value)} to {rounded(freed.mean_ratio.value)}. But a single need could cost {worst} "
        "what it would with hindsight. If you can bear more, raise `--max-ratio`."
    )


def _is_a_clear_loss(result: RentOrBuyBacktest | LiveBacktest) -> bool:
    plain, *_, own = result.rules
    return own.saving.high < 0 and own.mean_ratio.low > plain.mean_ratio.high


def _share_saved(result: RentOrBuyBacktest | LiveBacktest) -> float:
    plain, *_, own = result.rules
    return own.saving.value / (plain.total_cost.value or 1)


def _change_in_cost(result: RentOrBuyBacktest | LiveBacktest) -> str:
    saved = _share_saved(result)
    size = "less than 0.1%" if 0 < abs(saved) < 0.001 else f"{abs(saved):.1%}"
    return f"{'cuts' if saved >= 0 else 'raises'} the total cost by {size}"


def _time(value: float, unit: str | None, digits: int = 4) -> str:
    text = rounded(value, digits)
    return f"{text} {unit.removesuffix('s') if text == '1' else unit}" if unit else text


def rule_table(edges: Any, buy_times: Any, unit: str | None = None) -> Grid:
    """A learned rule. Neighbouring bins with the same buy time are shown as one."""
    starts = run_starts(np.asarray(buy_times))
    rows = [[f"{edges[i - 1]:.6g}" if i else "lowest" if len(starts) > 1 else "any", buy_times[i]] for i in starts]
    return Grid(
        "The learned rule, from all the history", ["Scores from", f"Buy at, in {unit}" if unit else "Buy at"], rows
    )


def _headline_of_buy_times(result: RentOrBuyBacktest | LiveBacktest) -> Headline:
    plain, *_, own = result.rules
    saved = _share_saved(result)
    rule = (
        "a time-out that learns in service" if isinstance(result, LiveBacktest) else "a rule learned from the history"
    )
    usual = "the usual one, which waits until the rent has come to the price (break-even)"
    figures = [
        KeyFigure(signed_percent(-saved), f"The change in the total cost, with {rule}."),
        KeyFigure(
            f"{rounded(plain.total_cost.value)} → {rounded(own.total_cost.value)}",
            f"The total cost of the last {result.test_rows:,} rows, at break-even and with that rule.",
        ),
        KeyFigure(
            f"{plain.mean_ratio.value:.2f}× → {own.mean_ratio.value:.2f}×",
            "The mean of each row's cost over what hindsight would pay. Small rows count as much as large.",
        ),
    ]
    if result.conclusion == "better":
        but = ", for the usual need, though its total cost is higher" * (saved < 0)
        return Headline(
            "doubt" if but else "good",
            "It helps",
            with_model(result, f"{rule.capitalize()} does better than {usual}{but}."),
            figures,
        )
    if _is_a_clear_loss(result):
        return Headline(
            "alarm", "It does worse", with_model(result, f"{rule.capitalize()} costs more than {usual}."), figures
        )
    if result.without_cap:
        sentence = f"Within your cap on the worst case, {rule} is no clear gain on {usual}."
        return Headline("doubt", "The cap prevents a saving", with_model(result, sentence), figures)
    if result.conclusion == "cannot tell":
        sentence = f"This history cannot tell whether {rule} does better than {usual}."
        return Headline("doubt", "Cannot tell", with_model(result, sentence), figures)
    return Headline(
        "plain", "No gain", with_model(result, f"{rule.capitalize()} gains nothing that matters on {usual}."), figures
    )


def _worth_of_buy_times(result: RentOrBuyBacktest | LiveBacktest) -> str:
    plain, *_, own = result.rules
    cap = own.cap
    if isinstance(result, RentOrBuyBacktest) and result.conclusion != "better":
        cap = plain.cap  # That of the rule which is advised.
    elif isinstance(result, RentOrBuyBacktest) and result.buy_times:
        cap = float(worst_ratio(result.buy_times, price=result.break_even).max())
    limit = f" No single need can cost over {cap:.3g} times what it would with hindsight." * (cap < np.inf)
    return (
        f"On the last {result.test_rows:,} rows, buying at break-even costs {formatted(plain.total_cost.value)} in "
        f"all, and the {own.name} rule {formatted(own.total_cost.value)}. The saving is {own.saving}.{limit}"
    )


def _total_costs(result: RentOrBuyBacktest | LiveBacktest, **between: float) -> dict[str, float]:
    """Those of the rule on trial and of its plain rivals. Published rules are left out."""
    plain, *_, own = result.rules
    uncapped = {"learned, with no cap": result.without_cap.total_cost.value} if result.without_cap else {}
    return {own.name: own.total_cost.value, plain.name: plain.total_cost.value} | between | uncapped


def _sections(result: RentOrBuyBacktest) -> Iterator[Section]:
    if result.conclusion == "better" and result.buy_times:
        lead = with_model(result, "Buy once a need has lasted this long. For a time-out, this is the time-out.")
        yield Section("What should be set?", lead, [], [rule_table(result.edges, result.buy_times, result.unit)])
    costs = _total_costs(result) | {"with hindsight": result.hindsight_cost}
    lead = f"{terms.RULES} {terms.OTHER_RULES}"
    yield from sections_of_backtest(result, _on_rent_or_buy_backtest(result), lead, "Total cost", costs)


def _sections_of_live(result: LiveBacktest) -> Iterator[Section]:
    costs = _total_costs(result, frozen=result.rules[1].total_cost.value)
    return sections_of_backtest(result, _on_live_backtest(result), terms.RULES, "Total cost", costs)


View(
    RentOrBuyBacktest,
    lambda result: blocks_of_backtest(result, _on_rent_or_buy_backtest(result)),
    _words_for_rent_or_buy_backtest,
    Page("Rent or buy", _headline_of_buy_times, _sections, _worth_of_buy_times),
)
View(
    LiveBacktest,
    lambda result: blocks_of_backtest(result, _on_live_backtest(result)),
    _words_for_live_backtest,
    Page("A live time-out", _headline_of_buy_times, _sections_of_live, _worth_of_buy_times),
)
