"""The wording of the backtests of rent or buy."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hedgecast.backtesting.concluding import Gain
from hedgecast.decide.rent_or_buy.backtesting import RentOrBuyBacktest
from hedgecast.decide.rent_or_buy.guarantees import worst_ratio
from hedgecast.decide.rent_or_buy.live_backtesting import LiveBacktest
from hedgecast.measure.conclusions import COST_SHARE
from hedgecast.measure.tally import run_starts
from hedgecast.views import terms
from hedgecast.views.answers import GAINS, Answer, KeyFigure, Tone, joined
from hedgecast.views.backtests import Remarks, sections_of_backtest, tables_of_backtest, with_model
from hedgecast.views.blocks import (
    Grid,
    formatted,
    percent,
    rounded,
    signed_percent,
)
from hedgecast.views.sections import Section
from hedgecast.views.view import Page, View

FEWEST_ROWS = 30  # A few rows that are alike have an interval of no width.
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


def _answer(result: RentOrBuyBacktest | LiveBacktest) -> Answer:
    plain, *_, own = result.rules
    rule = "a time-out that learns in service" if isinstance(result, LiveBacktest) else "the learned rule"
    ratios = f"{plain.mean_ratio.value:.2f}", f"{own.mean_ratio.value:.2f}"
    tone, label, remark = _conclusion(result)
    sentences = [
        with_model(result, f"Against buying at break-even, {rule} {_change_in_cost(result)}."),
        f"The average case costs {ratios[1]} times the least possible, against {ratios[0]}.",
    ]
    sentences.insert(1 + (label == "It depends"), remark)
    figures = [
        KeyFigure(signed_percent(-_share_saved(result)), f"The change in the total cost, with {rule}."),
        KeyFigure(
            f"{rounded(plain.total_cost.value)} → {rounded(own.total_cost.value)}",
            f"The total cost of the last {result.test_rows:,} rows, at break-even and with that rule.",
        ),
        KeyFigure("× → ".join(ratios) + "×", "The average case's cost, over the least that it could have been."),
    ]
    others = [
        "Break-even is the usual rule: buy once the rent paid has come to the price.",
        f"A frozen rule, fitted once, costs {rounded(result.rules[1].total_cost.value)} in all."
        * isinstance(result, LiveBacktest),
        f"The conclusion goes by the {'mean ratio to hindsight' if result.objective == 'ratio' else 'total cost'}, on "
        f"the last {result.test_rows:,} rows, which come after those that were learned from.",
    ]
    return Answer(tone, label, sentences, figures, _next_step(result), others)


def _conclusion(result: RentOrBuyBacktest | LiveBacktest) -> tuple[Tone, str, str]:
    """The tone, the label, and any sentence that they need."""
    if _cuts_only_the_bill(result) or _raises_the_other(result):
        gains, loses = ("dear", "cheap") if _share_saved(result) > 0 else ("cheap", "dear")
        return (
            "doubt",
            "It depends",
            f"So the two objectives disagree: it gains on {gains} cases, and loses on {loses} ones.",
        )
    if result.conclusion != "better" and _is_a_clear_loss(result):
        return "alarm", "It does worse", "That is a clear loss, so the later rows are unlike the earlier ones."
    if result.conclusion != "better" and result.without_cap:
        return "doubt", "The cap prevents a saving", "Within your cap on the worst case, that is no clear gain."
    told = GAINS[result.conclusion]
    return told.tone, told.label, told.sentence


def _cuts_only_the_bill(result: RentOrBuyBacktest | LiveBacktest) -> bool:
    """Whether the total cost is clearly lower, although the mean ratio, which was asked about, is not."""
    plain, *_, own = result.rules
    is_lower = Gain(own.saving, plain.total_cost.value).conclusion == "better"
    return result.objective == "ratio" and result.conclusion != "better" and is_lower


def _raises_the_other(result: RentOrBuyBacktest | LiveBacktest) -> bool:
    """Whether it gains in the objective that was asked about, and loses in the other."""
    plain, *_, own = result.rules
    loses = own.saving.value < 0 if result.objective == "ratio" else own.mean_ratio.low > plain.mean_ratio.high
    return result.conclusion == "better" and loses


def _next_step(result: RentOrBuyBacktest | LiveBacktest) -> str:
    usual = f"Buy {_when(result, result.break_even)}"
    if _cuts_only_the_bill(result):
        return f"If the total is what you pay, run this again with `--objective cost`. Otherwise, {usual.lower()}."
    if result.conclusion == "better":
        other = "cost" if result.objective == "ratio" else "ratio"
        but = f"If the other objective matters more, run this with `--objective {other}`." * _raises_the_other(result)
        use = _use_the_live_rule(result) if isinstance(result, LiveBacktest) else _use_the_rule(result)
        return with_model(result, joined(use, but))
    if result.without_cap or isinstance(result, LiveBacktest):
        return f"{usual}.{_lift_the_cap(result)}"
    if _is_a_clear_loss(result):
        return f"{usual}, or try a rule that keeps learning, with `--live`."
    return f"{usual} until you have a sharper score or more history."


def _when(result: RentOrBuyBacktest | LiveBacktest, *times: float) -> str:
    """A buy time, or the range of some. Where prices vary, it is a share of each row's own."""
    ends = min(times), max(times)
    if ends[0] == np.inf:
        return "never"
    if result.prices_vary:
        shares = dict.fromkeys(percent(time / result.break_even) for time in ends)
        return f"once the rent paid is {' to '.join(shares)} of the row's own price"
    earliest, latest = rounded(ends[0], 4), _time(ends[1], result.unit)
    at = "at" if result.unit else "at a duration of"
    return f"{at} {latest}" if earliest == rounded(ends[1], 4) else f"{at} {earliest} to {latest}"


def _use_the_rule(result: RentOrBuyBacktest) -> str:
    keep = "`--out` writes each row's buy time" + ", and `--save` keeps the rule" * (not result.prices_vary)
    if not result.buy_times:
        return f"Use the learned rule, which goes by each row's features. {keep}."
    if len(set(result.buy_times)) == 1:
        return f"Use the learned rule: buy {_when(result, *result.buy_times)}. {keep}."
    span = _when(result, *result.buy_times)
    return f"Use the learned rule: look up each row's score in the table below. It buys {span}. {keep}."


def _use_the_live_rule(result: LiveBacktest) -> str:
    _, frozen, live = result.rules
    middle, high = result.latest_times
    spread = f", and {_when(result, high)} or sooner nine times in ten" * (middle != high)
    return joined(
        f"Lately it has usually timed out {_when(result, middle)}{spread}.",
        "`--save` keeps it, so that your service can ask it for each time-out.",
        "A rule fitted once (frozen) cost about as little here, and will do if demand never changes."
        * (frozen.total_cost.value <= (1 + COST_SHARE) * live.total_cost.value),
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
    return result.test_rows >= FEWEST_ROWS and own.saving.high < 0 and own.mean_ratio.low > plain.mean_ratio.high


def _share_saved(result: RentOrBuyBacktest | LiveBacktest) -> float:
    plain, *_, own = result.rules
    return own.saving.value / (plain.total_cost.value or 1)


def _change_in_cost(result: RentOrBuyBacktest | LiveBacktest) -> str:
    saved = _share_saved(result)
    size = "less than 0.1%" if 0 < abs(saved) < 0.001 else percent(abs(saved))
    return f"{'cuts' if saved >= 0 else 'raises'} the total cost by {size}"


def _time(value: float, unit: str | None, digits: int = 4) -> str:
    text = rounded(value, digits)
    return f"{text} {unit.removesuffix('s') if text == '1' else unit}" if unit else text


def rule_table(edges: Any, buy_times: Any, unit: str | None, break_even: float | None) -> Grid:
    """A learned rule, with alike bins as one. Where prices vary, its times are shares of this `break_even`."""
    heading = f"Buy at, in {unit}" if unit else "Buy at"
    if break_even is not None:
        heading, buy_times = "Buy once the rent paid is this many times the price", np.divide(buy_times, break_even)
    starts = run_starts(np.asarray(buy_times))
    rows = [[f"{edges[i - 1]:.6g}" if i else "lowest" if len(starts) > 1 else "any", buy_times[i]] for i in starts]
    return Grid("The learned rule, from all the history", ["Scores from", heading], rows)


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
        table = rule_table(
            result.edges, result.buy_times, result.unit, result.break_even if result.prices_vary else None
        )
        yield Section("What should be set?", lead, [], [table])
    costs = _total_costs(result) | {"with hindsight": result.hindsight_cost}
    lead = f"{terms.RULES} {terms.OTHER_RULES}"
    yield from sections_of_backtest(result, _on_rent_or_buy_backtest(result), lead, "Total cost", costs)


def _sections_of_live(result: LiveBacktest) -> Iterator[Section]:
    costs = _total_costs(result, frozen=result.rules[1].total_cost.value)
    return sections_of_backtest(result, _on_live_backtest(result), terms.RULES, "Total cost", costs)


View(
    RentOrBuyBacktest,
    lambda result: tables_of_backtest(result, _on_rent_or_buy_backtest(result)),
    _answer,
    Page("Rent or buy", _sections, _worth_of_buy_times),
)
View(
    LiveBacktest,
    lambda result: tables_of_backtest(result, _on_live_backtest(result)),
    _answer,
    Page("A live time-out", _sections_of_live, _worth_of_buy_times),
)
