"""The one table of a backtest, and the wording of those of rent or buy and of triage."""

import functools
from typing import Any, NamedTuple

import numpy as np

from hedgecast.decide.policies import Backtested
from hedgecast.decide.rent_or_buy.backtesting import RentOrBuyBacktest
from hedgecast.decide.rent_or_buy.guarantees import worst_ratio
from hedgecast.decide.rent_or_buy.live_backtesting import LiveBacktest
from hedgecast.decide.triage.backtesting import StrategyResult, TriageBacktest
from hedgecast.decide.triage.replaying import QueueReplay
from hedgecast.measure.tally import run_starts
from hedgecast.present.blocks import Block, Grid, Words, blocks_of, formatted, words_of, worth_of

NO_GAIN = {
    "no gain that matters": "That is no gain that matters",
    "cannot tell": "That is no clear gain, and this history cannot tell whether there is one",
}
ASSUMPTIONS = (
    "The cap holds for every duration. The bound is on the expected ratio: it always holds for break-even and trust; "
    "for the rules with intervals, with 95% confidence if later rows are drawn like earlier ones; and for the rest, "
    "only if the fitted rates are exact. Randomized rules show each row's expectation over the draw."
)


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


@remarks_on.register
def _on_live_backtest(result: LiveBacktest) -> Remarks:
    note = (
        "The frozen rule was fitted on the earlier rows' whole durations. The live one saw each only up to its own "
        "buy time. The cap holds for every duration, and all else is measured."
    )
    return Remarks(f"Rules, on the last {result.test_rows:,} rows", (note,))


@remarks_on.register
def _on_rent_or_buy_backtest(result: RentOrBuyBacktest) -> Remarks:
    sentences = [
        f"Fitted on the first {result.fit_rows:,} rows and tested on the last {result.test_rows:,}, where hindsight "
        f"pays {formatted(result.hindsight_cost)}."
    ]
    if result.unknown_rows is None:
        sentences.append("With no end times given, every earlier duration is taken as known by the split.")
    elif result.unknown_rows:
        sentences.append(f"{result.unknown_rows:,} rows too recent to judge at the split were left out.")
    return Remarks("Rules", (" ".join([*sentences, ASSUMPTIONS]),))


@remarks_on.register
def _on_triage_backtest(result: TriageBacktest) -> Remarks:
    return Remarks(f"Strategies, in queues of {result.queue_size:,.0f} from {result.rows:,} rows")


@remarks_on.register
def _on_queue_replay(result: QueueReplay) -> Remarks:
    return Remarks(f"{result.rows:,} jobs", ("Waits are in the unit of the lengths.",))


@words_of.register
def _words_for_live_backtest(result: LiveBacktest) -> Words:
    plain, frozen, live = map({rule.name: rule for rule in result.rules}.__getitem__, ("break-even", "frozen", "live"))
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
        "cannot tell": f"This history cannot tell triage from working {result.rival.name}: backtest a longer one.",
        "no gain that matters": f"Working {result.rival.name} does as well here.",
    }
    return Words(" ".join(sentences), steps[result.conclusion])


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
    if result.prices_vary:
        verdict += " All its times are for the median price: at twice that price, wait twice as long."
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
