"""A live time-out on a history, beside what one would do otherwise."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.backtesting.concluding import GainConclusion
from hedgecast.backtesting.runner import Backtest, Backtested
from hedgecast.decide.rent_or_buy.judging import LaterRows, Rule, RuleResult, Split
from hedgecast.decide.rent_or_buy.learned import Objective, RentOrBuy
from hedgecast.decide.rent_or_buy.live import LiveRentOrBuy
from hedgecast.decide.rent_or_buy.terms import break_even_time
from hedgecast.inputs.arrays import aligned, binary_scores, times
from hedgecast.inputs.times import Delay, in_rows_or_times
from hedgecast.saving import require
from hedgecast.stream.clock import Clock

LATEST_ROWS = 500


@dataclass(frozen=True, repr=False)
class LiveBacktest(Backtested):
    """Three `rules` on the last `test_rows`: breaking even, a frozen rule, and the live one. Intervals are 95%.

    `conclusion` is as in `RentOrBuyBacktest`, for the live rule in its `objective`. `without_cap` is a frozen rule with
    no `max_ratio`, if only that one is "better". `latest_times` are the live rule's buy times over the last rows,
    at the price that breaks even at `break_even`: their median and their 90th percentile.
    """

    test_rows: int
    objective: Objective
    rules: tuple[RuleResult, ...]
    conclusion: GainConclusion = "cannot tell"
    without_cap: RuleResult | None = None
    break_even: float = 1.0
    latest_times: tuple[float, ...] = ()
    prices_vary: bool = False
    unit: str | None = None  # Of the durations, if the command line was told it.


def backtest_live(
    rule: LiveRentOrBuy,
    score: ArrayLike | None,
    durations: ArrayLike,
    *,
    price: ArrayLike | None = None,
    fit_share: float = 0.5,
    delay: Delay = 0,
    issued_at: ArrayLike | None = None,
    known_at: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> LiveBacktest:
    """Run a copy of a live rule over a history, and judge it on the later rows.

    The frozen rule is a `RentOrBuy` that sees the earlier rows' whole durations, which the live one never does. Where
    prices vary, its buy times are scaled by each row's price.

    Parameters
    ----------
    rule : LiveRentOrBuy
    score, durations, price, delay, issued_at, known_at
        As in `LiveRentOrBuy.replay`. With a `delay`, `issued_at` only gives the split and the blocks of time.
    fit_share, clusters, sample_weight
        As in `backtest`.

    Examples
    --------
    >>> backtest_live(LiveRentOrBuy(price=10, seed=0), [0, 1] * 500, [3, 60] * 500).conclusion
    'better'
    """
    aligned(durations=durations, issued_at=issued_at, known_at=known_at)
    delay, known_at = in_rows_or_times(delay, issued_at, known_at)
    lengths = times(durations, "durations").reshape(-1)
    scores = np.zeros(len(lengths)) if score is None else binary_scores(score, "score", "score")
    Clock().read_batch(range(len(lengths)), 0, 0, issued_at, known_at)  # Even with a delay, the rows must be in order.
    timed_by = None if delay else issued_at
    require(not delay or known_at is None, "pass delay= or known_at=, not both")
    live = copy.deepcopy(rule).replay(score, durations, price=price, delay=delay, issued_at=timed_by, known_at=known_at)
    ended: Any = np.asarray(timed_by) + lengths if timed_by is not None and known_at is None else known_at
    prices = np.broadcast_to(break_even_time(rule.price if price is None else price, 1.0), lengths.shape)
    past, known, test = Split.of(lengths, prices / rule.rent, fit_share, delay, issued_at, ended)

    b = prices[test] / rule.rent
    order = np.arange(len(lengths)) if issued_at is None else issued_at
    judged = Backtest.of(durations, np.flatnonzero(test), sample_weight, clusters, order)
    later = LaterRows(lengths[test], b, rule.rent, rule.objective, judged)

    def frozen(max_ratio: float | None) -> Rule:
        fitted = RentOrBuy(price=rule.price, rent=rule.rent, max_ratio=max_ratio, objective=rule.objective)
        buy_times = fitted.fit(scores[past], known, price=prices[past]).buy_time(scores[test])
        return Rule("frozen", later.paid_at(buy_times * b / rule.break_even), max_ratio or np.inf)

    capped = frozen(rule.max_ratio)
    rules, standings = later.judge(
        [
            Rule("break-even", later.paid_at(b), 2.0),
            capped,
            Rule("live", later.paid_at(live[test]), capped.cap),
        ]
    )
    may_be_the_cap = standings.conclusion != "better" and rule.max_ratio and not later.if_it_helps(capped)
    without_cap = later.if_it_helps(frozen(None)) if may_be_the_cap else None
    latest = np.quantile((live[test] / b)[-LATEST_ROWS:] * rule.break_even, [0.5, 0.9], method="nearest")
    lately = rule.break_even, tuple(latest.tolist()), bool(np.ptp(b))
    return LiveBacktest(len(b), rule.objective, rules, standings.conclusion, without_cap, *lately, standings=standings)
