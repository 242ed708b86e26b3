"""A live time-out on a history, beside what one would do otherwise."""

import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.decide.rent_or_buy.backtesting import RuleResult, split
from hedgecast.decide.rent_or_buy.learned import Objective, RentOrBuy
from hedgecast.decide.rent_or_buy.live import LiveRentOrBuy
from hedgecast.decide.rent_or_buy.terms import break_even_time, over_hindsight, time_paid, times
from hedgecast.inputs.arrays import binary_scores
from hedgecast.inputs.options import fraction
from hedgecast.measure.conclusions import COST_SHARE, GainConclusion, conclusion_of_gain
from hedgecast.measure.dependence import dependence_of
from hedgecast.measure.intervals import estimate
from hedgecast.results import Reported


@dataclass(frozen=True, repr=False)
class LiveBacktest(Reported):
    """Three `rules` on the last `test_rows`: breaking even, a frozen rule, and the live one. Intervals are 95%.

    `helps` says whether the live rule beats breaking even, in its `objective`, by more than noise. `conclusion` is as
    in `RentOrBuyBacktest`.
    """

    verdict: str = field(init=False)
    next_step: str = field(init=False)
    test_rows: int
    objective: Objective
    rules: tuple[RuleResult, ...]
    helps: bool
    conclusion: GainConclusion = "cannot tell"


def backtest_live(
    rule: LiveRentOrBuy,
    score: ArrayLike | None,
    durations: ArrayLike,
    *,
    price: ArrayLike | None = None,
    fit_share: float = 0.5,
    issued_at: ArrayLike | None = None,
    known_at: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
) -> LiveBacktest:
    """Run a copy of a live rule over a history, and judge it on the later rows.

    The frozen rule is a `RentOrBuy` that sees the earlier rows' whole durations, which the live one never does. Where
    prices vary, its buy times are scaled by each row's price.

    Parameters
    ----------
    rule : LiveRentOrBuy
    score, durations, price, issued_at, known_at
        As in `LiveRentOrBuy.replay`.
    fit_share, clusters
        As in `backtest`.

    Returns
    -------
    LiveBacktest

    Raises
    ------
    InputError
        If a column or an option cannot be used.

    Examples
    --------
    >>> backtest_live(LiveRentOrBuy(price=10, seed=0), [0, 1] * 500, [3, 60] * 500).helps
    True
    """
    live = copy.deepcopy(rule).replay(score, durations, price=price, issued_at=issued_at, known_at=known_at)
    lengths = times(durations, "durations").reshape(-1)
    scores = np.zeros(len(lengths)) if score is None else binary_scores(score, "score", "score")
    ended: Any = np.asarray(issued_at) + lengths if issued_at is not None and known_at is None else known_at
    past, known, test = split(lengths, rule.break_even, fraction(fit_share, "fit_share"), issued_at, ended)
    frozen = RentOrBuy(price=rule.price, rent=rule.rent, max_ratio=rule.max_ratio, objective=rule.objective)
    b = np.broadcast_to(break_even_time(rule.price if price is None else price, rule.rent), lengths.shape)[test]
    buy_times = {
        "break-even": b,
        "frozen": frozen.fit(scores[past], known).buy_time(scores[test]) * b / rule.break_even,
        "live": live[test],
    }
    order = np.arange(len(lengths)) if issued_at is None else issued_at
    dependence = dependence_of(durations, np.flatnonzero(test), clusters, order)
    paid = {name: time_paid(lengths[test], each, b) for name, each in buy_times.items()}
    ratios = {name: over_hindsight(each, lengths[test], b) for name, each in paid.items()}
    to_total = rule.rent * len(b)
    rules = tuple(
        RuleResult(
            name,
            estimate(ratios[name], None, dependence),
            estimate(to_total * paid[name], None, dependence),
            estimate(to_total * (paid["break-even"] - paid[name]), None, dependence),
            float(ratios[name].max()),
            2.0 if name == "break-even" else rule.max_ratio or np.inf,
            None,
        )
        for name in buy_times
    )
    losses = ratios if rule.objective == "ratio" else paid
    gain = estimate(losses["break-even"] - losses["live"], None, dependence)
    conclusion = conclusion_of_gain(gain, COST_SHARE * float(losses["break-even"].mean()))
    return LiveBacktest(len(b), rule.objective, rules, gain.low > 0, conclusion)
