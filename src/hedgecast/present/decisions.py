"""The wording of decisions: reviews, rent or buy, and triage."""

from typing import Any

import numpy as np

from hedgecast.decide.decision import Review
from hedgecast.decide.ranking import Ranked
from hedgecast.decide.rent_or_buy.backtesting import RentOrBuyBacktest
from hedgecast.decide.rent_or_buy.guarantees import worst_ratio
from hedgecast.decide.rent_or_buy.live_backtesting import LiveBacktest
from hedgecast.decide.triage.backtesting import StrategyResult, TriageBacktest
from hedgecast.decide.triage.replaying import QueueReplay
from hedgecast.decide.triage.strategy import Plan
from hedgecast.measure.tally import run_starts
from hedgecast.present.blocks import MOST_ROWS, Block, Grid, Words, blocks_of, formatted, words_of, worth_of

NO_GAIN = {
    "no gain that matters": "That is no gain that matters",
    "cannot tell": "That is no clear gain, and this history cannot tell whether there is one",
}
ASSUMPTIONS = (
    "The cap holds for every duration. The bound is on the expected ratio: it always holds for break-even and trust; "
    "for the rules with intervals, with 95% confidence if later rows are drawn like earlier ones; and for the rest, "
    "only if the fitted rates are exact. Randomized rules show each row's expectation over the draw."
)


def side_by_side(reviews: dict[str, Review]) -> list[Block]:
    """One table for the same decision made on several sets of forecasts."""
    each = list(reviews.values())
    as_cost = all(review.utility <= 0 for review in each)
    common = [*each[0].shares]
    if len(common) > MOST_ROWS:
        common = sorted(common, key=lambda action: -each[0].shares[action])[:MOST_ROWS]
    rows: list[list[Any]] = [
        ["Cost" if as_cost else "Utility", *(r.cost if as_cost else r.utility for r in each)],
        ["Swap regret", *(r.swap_regret for r in each)],
        ["Its bound, from calibration error", *(r.regret_bound for r in each)],
        ["Regret against the best fixed action", *(r.external_regret for r in each)],
        *([f"Share of rows: {action}", *(f"{r.shares[action]:.1%}" for r in each)] for action in common),
    ]
    if each[0].capacity_worth:
        return [Grid("The decision, per row", ["", *reviews], [rows[0], *rows[4:]])]
    swaps = [
        f"The swap that would have gained most{name and f' ({name.lower()})'}: {swap.better!r} in place of "
        f"{swap.played!r}, by {review.swap_gain} per row."
        for name, review in reviews.items()
        if (swap := review.best_swap)
    ]
    verdict = " ".join(swaps) or "No swap of one action for another would have gained."
    if not swaps and (gain := each[-1].swap_gain) and gain.value > 0:
        verdict = f"No swap of one action for another gained by more than noise. The best gained {gain} per row."
    return [Grid("The decision, per row", ["", *reviews], rows), verdict]


def _ranking(models: tuple[Ranked, ...], loss: str) -> list[Block]:
    header = ["Model", loss, "Gap to first", "Brier", "Sharpness", "Miscalibration"]
    return [Grid("Models, best first", header, [list(vars(model).values()) for model in models])]


@blocks_of.register
def _review(result: Review) -> list[Block]:
    blocks = side_by_side({"": result})
    if result.threshold_cost is not None:
        saved = result.threshold_cost - result.cost
        share = f", or {abs(saved) / result.threshold_cost:.1%}" if result.threshold_cost > 0 else ""
        blocks.append(
            f"The single threshold that is best in hindsight costs {formatted(result.threshold_cost)} per row. This "
            f"costs {formatted(abs(saved))} {'less' if saved >= 0 else 'more'}{share}."
        )
    return blocks + capacity_notes(result.capacity_worth)


def capacity_notes(worth: dict[Any, float]) -> list[Block]:
    """What more capacity would save."""
    return [
        f"Room for one more {action!r} is expected to save {formatted(saved)}, each time that the capacity comes."
        for action, saved in worth.items()
    ]


@blocks_of.register
def _live_backtest(result: LiveBacktest) -> list[Block]:
    rows = [[r.name, r.mean_ratio, r.total_cost, r.worst_ratio, r.cap] for r in result.rules]
    title = f"On the last {result.test_rows:,} rows, with 95% intervals"
    return [
        f"{result.verdict} {result.next_step}",
        Grid(title, ["Rule", "Mean ratio", "Total cost", "Worst ratio", "Cap"], rows),
        "The frozen rule was fitted on the earlier rows' whole durations. The live one saw each only up to its own "
        "buy time. The cap holds for every duration, and all else is measured.",
    ]


@words_of.register
def _words_for_live_backtest(result: LiveBacktest) -> Words:
    plain, frozen, live = result.rules
    change = live.saving.value / (plain.total_cost.value or 1)
    return Words(
        f"Against breaking even, the live time-out {'cuts' if change >= 0 else 'raises'} the total cost by "
        f"{abs(change):.1%}, and takes the mean ratio to hindsight from {formatted(plain.mean_ratio.value)} to "
        f"{formatted(live.mean_ratio.value)}. A frozen rule reaches {formatted(frozen.mean_ratio.value)}."
        + ("" if result.conclusion == "better" else f" {NO_GAIN[result.conclusion]}."),
        "Run `LiveRentOrBuy` in service. `--save` keeps what it has learned here."
        if result.conclusion == "better"
        else "Keep to the break-even time.",
    )


@blocks_of.register
def _queue_replay(result: QueueReplay) -> list[Block]:
    header = ["Policy", "Cost per job", "Gap to triage", "High: mean wait", "95%", "Low: mean wait", "95%"]
    rows = [[p.name, p.cost, p.gap, p.high.mean, p.high.p95, p.low.mean, p.low.p95] for p in result.policies]
    return [
        f"{result.verdict} {result.next_step}",
        Grid(f"{result.rows:,} jobs. Waits are in the unit of the lengths", header, rows),
    ]


@words_of.register
def _words_for_queue_replay(result: QueueReplay) -> Words:
    own, *others = result.policies
    sentences = [f"Triage costs {formatted(own.cost)} per job."]
    for other in others:
        change = own.cost / other.cost - 1
        doubt = ", which could be noise" * (other.gap.low <= 0 <= other.gap.high)
        sentences.append(
            f"That is {abs(change):.1%} {'more' if change > 0 else 'less'} than working {other.name}{doubt}."
        )
    if result.load is not None:
        sentences.append(f"The jobs need {result.load:.0%} of the workers' time.")
        if result.load >= 1:
            sentences.append("So the queue grows without end, and no order can mend that: add workers.")
    steps = {
        "better": "Work the queue with `TriageQueue`.",
        "cannot tell": f"This history cannot tell triage from working {result.rival.name}: replay a longer one.",
        "no gain that matters": f"Working {result.rival.name} does as well here.",
    }
    return Words(" ".join(sentences), steps[result.conclusion])


@blocks_of.register
def _rent_or_buy_backtest(result: RentOrBuyBacktest) -> list[Block]:
    header = ["Rule", "Mean ratio", "Bound", "Total cost", "Worst ratio", "Cap"]
    rows = [[r.name, r.mean_ratio, r.bound, r.total_cost, r.worst_ratio, r.cap] for r in result.rules]
    unknown = ""
    if result.unknown_rows is None:
        unknown = " With no end times given, every earlier duration is taken as known by the split."
    elif result.unknown_rows:
        unknown = f" {result.unknown_rows:,} rows too recent to judge at the split were left out."
    return [
        f"{result.verdict} {result.next_step}",
        Grid("Rules, with 95% intervals", header, rows),
        f"Fitted on the first {result.fit_rows:,} rows and tested on the last {result.test_rows:,}, where hindsight "
        f"pays {formatted(result.hindsight_cost)}.{unknown} {ASSUMPTIONS}",
        *_ranking(result.models, "Mean ratio" if result.objective == "ratio" else "Mean cost"),
    ]


@blocks_of.register
def _triage_backtest(result: TriageBacktest) -> list[Block]:
    title = f"Strategies, per job, in queues of {result.queue_size:,.0f} from {result.rows:,} rows, with 95% intervals"
    rows = [list(vars(strategy).values()) for strategy in result.strategies]
    return [
        f"{result.verdict} {result.next_step}",
        Grid(title, ["Strategy", "Cutoff", "Regret", "Gap to first", "Cost"], rows),
        *_ranking(result.models, "Regret per job"),
    ]


@blocks_of.register
def _plan(result: Plan) -> list[Block]:
    first = result.order[:MOST_ROWS]
    rows = [[i, row, "set aside" if result.set_aside[row] else "finish"] for i, row in enumerate(first, 1)]
    title = f"{len(result.order):,} jobs, at an expected cost of {formatted(result.expected_cost)}"
    return [Grid(title, ["Turn", "Row", "If it proves low"], rows)]


@words_of.register
def _words_for_rent_or_buy_backtest(result: RentOrBuyBacktest) -> Words:
    plain, *_, learned = result.rules
    change = learned.saving.value / (plain.total_cost.value or 1)
    size = "less than 0.1%" if 0 < abs(change) < 0.001 else f"{abs(change):.1%}"
    verdict = (
        f"Against buying at the break-even time of {result.break_even:,.6g}, "
        f"the learned rule {'cuts' if change >= 0 else 'raises'} "
        f"the total cost by {size}, and takes the mean ratio to hindsight from "
        f"{formatted(plain.mean_ratio.value)} to {formatted(learned.mean_ratio.value)}."
    )
    if learned.saving.high < 0 and learned.mean_ratio.low > plain.mean_ratio.high:
        return Words(
            verdict,
            f"That is a clear loss, so the later rows are unlike the earlier ones. Buy at {result.break_even:,.6g}, or "
            "try a rule that keeps learning: `--live`, or `LiveRentOrBuy`.",
        )
    if result.conclusion != "better":
        return Words(
            verdict,
            f"{NO_GAIN[result.conclusion]}: buy at {result.break_even:,.6g} until you have a sharper score "
            "or more history.",
        )
    if not result.buy_times:
        return Words(verdict, "Use the learned rule. `--out` writes each row's buy time, and `--save` keeps it.")
    earliest, latest = (
        f"{time:,.4g}" if time < 1000 else f"{time:,.0f}" for time in (min(result.buy_times), max(result.buy_times))
    )
    if earliest == latest:
        return Words(verdict, f"Use the learned rule: buy at {latest}, in the durations' unit.")
    return Words(
        verdict,
        f"Use the learned rule: buy at {earliest} to {latest}, by the score, as its table shows. `--out` writes each "
        "row's buy time, and `--save` keeps the rule.",
    )


def rule_table(edges: Any, buy_times: Any) -> Grid:
    """A learned rule. Neighbouring bins with the same buy time are shown as one."""
    starts = run_starts(np.asarray(buy_times))
    rows = [[f"{edges[i - 1]:.6g}" if i else "lowest" if len(starts) > 1 else "any", buy_times[i]] for i in starts]
    return Grid("The learned rule, from all the history", ["Scores from", "Buy at"], rows)


@worth_of.register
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


@worth_of.register
def _worth_of_triage_backtest(result: TriageBacktest) -> str:
    own, *_, blind = result.strategies
    return (
        f"Waiting costs {formatted(own.cost)} per job, against {formatted(blind.cost)} in a random order. That is "
        f"{1 - own.cost / blind.cost:.1%} less."
    )


def _rule_in_words(result: TriageBacktest, strategy: StrategyResult) -> str:
    cutoff = strategy.cutoff
    chosen = result.settings if strategy is result.strategies[0] else result.settings | {"threshold": strategy.name}
    settings = ", ".join(f"{name}={chosen[name]!r}" for name in ("reveal", "high", "low", "threshold"))
    which = "any job" if cutoff < 0 else f"a job whose probability is above {formatted(cutoff)}"
    then = f"Set aside {which} if it proves low, until all such jobs are open, since the next may well be high."
    if cutoff >= 1:
        then = "Finish each."
    elif cutoff >= 0:
        then += " Finish any other job once it is open."
    return f"Open the jobs by falling probability. {then} That is `Triage({settings})`."


@words_of.register
def _words_for_triage_backtest(result: TriageBacktest) -> Words:
    own, *others, blind = result.strategies
    verdict = (
        f"With a cutoff of {formatted(own.cutoff)} the regret is {formatted(own.regret.value)} per job, against "
        f"{formatted(blind.regret.value)} for taking jobs in a random order."
    )
    if result.conclusion != "better":
        verdict += f" {NO_GAIN[result.conclusion]}."
    rival = min(others, key=lambda strategy: strategy.regret.value)
    if rival.gap.high >= 0:
        return Words(
            f"{verdict} No other strategy is better by more than noise."
            if rival.gap.low <= 0
            else f"{verdict} Every other strategy does worse.",
            f"{_rule_in_words(result, own)} `--out` writes the plan.",
        )
    verdict += f" The {rival.name} strategy is better, at {formatted(rival.regret.value)}."
    if own.name == "optimal":
        check = "The optimal cutoff needs calibrated probabilities: check them with `hedgecast audit`."
        return Words(verdict, f"{check} Until then, use the {rival.name} strategy. {_rule_in_words(result, rival)}")
    return Words(
        verdict,
        f"Switch to the {rival.name} threshold, a cutoff of {formatted(rival.cutoff)}: `--threshold {rival.name}`.",
    )
