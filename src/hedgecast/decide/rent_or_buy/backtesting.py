"""Every rule, fitted on the earlier part of a history and judged on the later part."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.backtesting.concluding import Gain, GainConclusion
from hedgecast.backtesting.runner import Backtest, Backtested, Policy
from hedgecast.calibrate.histogram import Histogram
from hedgecast.decide.ranking import Ranked, named_columns, rank, weighted
from hedgecast.decide.rent_or_buy import guarantees, rules
from hedgecast.decide.rent_or_buy.judging import LaterRows, Rule, RuleResult, Split
from hedgecast.decide.rent_or_buy.learned import Objective, RentOrBuy, bins_for, full_durations
from hedgecast.decide.rent_or_buy.terms import break_even_time, same_rows, time_paid
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, aligned, binary_scores
from hedgecast.inputs.features import read_features
from hedgecast.inputs.options import choice
from hedgecast.inputs.sample import Sample
from hedgecast.inputs.times import Delay, in_rows_or_times, moments
from hedgecast.measure.intervals import Estimate

RISK = 0.1  # Of the conformal intervals.
DOUBT = 0.5


@dataclass(frozen=True, repr=False)
class RentOrBuyBacktest(Backtested):
    """`models` are ranked by the learned rule's objective, and `rules` use the first. Intervals are 95%.

    `conclusion` is "no gain that matters" if the learned rule's gain over breaking even is shown to be under 1%, or
    else "better" if it is more than noise, and otherwise "cannot tell".
    `without_cap` is the learned rule with no `max_ratio`, if that is "better" and the capped one is not.
    """

    fit_rows: int
    test_rows: int
    unknown_rows: int | None
    break_even: float
    hindsight_cost: float
    objective: Objective
    rules: tuple[RuleResult, ...]
    models: tuple[Ranked, ...]
    # The learned rule, fitted on all the history with the first model's score. It has none if it uses features.
    edges: tuple[float, ...] = ()
    buy_times: tuple[float, ...] = ()
    conclusion: GainConclusion = "cannot tell"
    prices_vary: bool = False
    without_cap: RuleResult | None = None
    unit: str | None = None  # Of the durations, if the command line was told it.


def backtest(
    durations: ArrayLike,
    scores: Any,
    *,
    price: ArrayLike,
    rent: float = 1.0,
    max_ratio: float | None = 10,
    objective: Objective = "ratio",
    scale: Literal["score", "probability"] = "score",
    fit_share: float = 0.5,
    delay: Delay = 0,
    issued_at: ArrayLike | None = None,
    known_at: ArrayLike | None = None,
    cut_short: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    features: Any = None,
    seed: int | None = None,
) -> RentOrBuyBacktest:
    """Fit every rule on the earlier rows, and judge it on the later ones.

    Scores become chances through a `Histogram`, and it is those that the models' Brier scores judge. The intervals take
    only long blocks of time as independent.

    Parameters
    ----------
    durations : array-like
        How long each need lasted.
    scores : array-like, mapping or data frame
        One column of scores, or rival models by name.
    price : float or array-like
        What buying costs. With one for each row, the rules go by each duration over its own break-even time. The
        result's times are then those of the median price, and scale with a row's own.
    rent, max_ratio, objective
        As in `RentOrBuy`.
    scale : {"score", "probability"}, default "score"
        A probability is already the chance of outlasting break-even, and is judged and tried as given too.
    fit_share : float, default 0.5
        The share of the rows to fit on.
    delay : int or timedelta, default 0
        In place of `known_at`: a duration is known once this many more needs have begun or, with dates, this long after
        its need began.
    issued_at : array-like, optional
        When each need began. Without it, the rows must run oldest first.
    known_at : array-like, optional
        When each ended, so that the fit sees only what was known at the split.
    cut_short : array-like of bool, optional
        The rows whose duration stops at a purchase.
    clusters, sample_weight : array-like, optional
        As in `audit`. Weights count in the figures, and the rules learn from every row alike.
    features : data frame or mapping, optional
        The last rule is then trained on these and the first model's score. `scores` may be None.
    seed : int, optional
        Makes that repeatable.

    Examples
    --------
    >>> learned = backtest([3, 60] * 200, [0, 1] * 200, price=10).rules[-1]
    >>> round(learned.mean_ratio.value, 2)
    1.06
    """
    choice(scale, "scale", ("score", "probability"))
    delay, known_at = in_rows_or_times(delay, issued_at, known_at)
    same_rows(durations=durations, price=price)
    own_b = break_even_time(price, rent)
    terms: dict[str, Any] = {"rent": rent, "max_ratio": max_ratio, "objective": objective}
    terms["price"] = float(np.median(break_even_time(price, 1.0))) if own_b.ndim else price
    learned = RentOrBuy(**terms)
    b = learned.break_even
    lengths = full_durations(durations, cut_short, own_b)
    own_b = np.broadcast_to(own_b, len(lengths))
    dearness = own_b / b
    given = {"no score": np.zeros(len(lengths))} if scores is None else named_columns(scores, "score")
    if not given:
        raise InputError("scores is empty")
    for values in given.values():
        aligned(durations=durations, scores=values, issued_at=issued_at, known_at=known_at, cut_short=cut_short)
    columns = {name: binary_scores(values, scale, str(name)) for name, values in given.items()}

    split = Split.of(lengths, own_b, fit_share, delay, issued_at, known_at)
    past, known, test = split
    order = np.arange(len(lengths)) if issued_at is None else issued_at
    judged = Backtest.of(durations, np.flatnonzero(test), sample_weight, clusters, order)
    # A need at twice the price is like one of half the length at the usual price, with twice the rent.
    later = LaterRows((lengths / dearness)[test], b, rent * dearness[test], objective, judged)
    prices = np.broadcast_to(break_even_time(price, 1.0), len(lengths))
    fits = {name: _Fit(learned, score, prices, split, later, scale == "probability") for name, score in columns.items()}
    candidates = [Policy(name, later.losses(fit.learned.paid)) for name, fit in fits.items()]
    models = rank(judged, candidates, {name: fit.sample() for name, fit in fits.items()})
    best = models[0].name
    tried = list(fits[best].rules())
    if features is not None:
        context = read_features(features, durations)
        by_time = np.argsort(moments(order, "issued_at")[0][past], kind="stable")
        earlier = {name: column[past][by_time] for name, column in context.items()}
        trained = RentOrBuy(**terms, seed=seed).fit(
            columns[best][past][by_time], known[by_time], features=earlier, price=prices[past][by_time]
        )
        buy_times = trained.buy_time(columns[best][test], features={name: each[test] for name, each in context.items()})
        tried.append(fits[best].fixed("learned, with features", buy_times))
        candidates = [Policy("features", later.losses(tried[-1].paid))]

    results, standings = later.judge(tried)
    plain = Policy("break-even", later.losses(tried[0].paid))
    gain = _gain_of_the_winner(judged, candidates, plain)
    conclusion = Gain(gain, judged.mean(plain.losses)).conclusion
    without_cap = None
    if conclusion != "better" and max_ratio is not None:
        uncapped: dict[str, Any] = terms | {"max_ratio": None}
        freed = _Fit(RentOrBuy(**uncapped), columns[best], prices, split, later, False)
        without_cap = None if later.if_it_helps(fits[best].learned) else later.if_it_helps(freed.learned)
    learned.fit(columns[best], lengths, price=prices)
    return RentOrBuyBacktest(
        fit_rows=int(past.sum()),
        test_rows=int(test.sum()),
        unknown_rows=None if known_at is None and not delay else int((~past & ~test).sum()),
        break_even=b,
        hindsight_cost=_hindsight_cost(later, rent, dearness[test]),
        objective=objective,
        rules=results,
        models=models,
        conclusion=conclusion,
        edges=tuple(learned.edges_.tolist()) if features is None else (),
        buy_times=tuple(learned.buy_times_.tolist()) if features is None else (),
        prices_vary=bool(np.ptp(dearness)),
        without_cap=without_cap,
        standings=standings,
    )


def _hindsight_cost(later: LaterRows, rent: float, dearness: Floats) -> float:
    weights = 1.0 if later.backtest.weights is None else later.backtest.weights
    return float(rent * (np.minimum(later.lengths, later.b) * dearness * weights).sum())


class _Fit:
    """All the rules for one model's scores, fitted before the split."""

    def __init__(
        self, rule: RentOrBuy, scores: Floats, prices: Floats, split: Split, later: LaterRows, as_given: bool
    ) -> None:
        self.b = rule.break_even
        self.later = later
        self.as_given = as_given
        self.past_score = scores[split.past]
        self.past_lengths = split.known / (prices[split.past] / rule.price)
        self.score = scores[split.test]
        rule.fit(self.past_score, split.known, price=prices[split.past])
        self.learned = self.fixed("learned", rule.buy_time(self.score))
        self.past_bin = rule.bin_of(self.past_score)
        self.bin = rule.bin_of(self.score)
        self.histogram = Histogram(bins=bins_for(len(split.known)), scale="score")
        self.p = self.histogram.fit(self.past_score, self.past_lengths > self.b).predict(self.score)

    def sample(self) -> Sample:
        is_long = (self.later.lengths > self.b).astype(np.int64)
        return weighted(is_long, self.score if self.as_given else self.p, self.later.backtest.weights)

    def rules(self) -> Iterator[Rule]:
        """Breaking even comes first, and the learned rule last."""
        b = self.b
        p = self.p
        low, high = self.histogram.predict_interval(self.score)
        alpha = np.maximum(high - p, p - low)
        mistakes = float(np.mean((self.histogram.predict(self.past_score) > 0.5) != (self.past_lengths > b)))
        yield self.fixed("break-even", np.asarray(b), 2.0)
        yield self.fixed(f"trust, λ = {DOUBT}", rules.trust(p > 0.5, price=b, doubt=DOUBT), 1 + 1 / DOUBT)
        yield self.fixed(
            "binary", rules.binary(p > 0.5, price=b, error_rate=mistakes), guarantees.binary_bound(mistakes)
        )
        yield self.fixed("conformal", *rules.conformal_plan(*self._intervals(), b, RISK, 1.0))
        if self.as_given:
            yield self.fixed("calibrated, scores as given", rules.calibrated(self.score, price=b))
        for suffix, slack in (("", 0.0), (", with intervals", alpha)):
            bound = guarantees.calibrated_bound(p, alpha=slack)
            yield self.fixed(f"calibrated{suffix}", rules.calibrated(p, price=b, alpha=slack), bound)
        for suffix, slack in (("", 0.0), (", with intervals", alpha)):
            cap = guarantees.randomized_worst_ratio(p, alpha=slack)
            bound = guarantees.randomized_bound(p, alpha=slack)
            yield Rule(f"randomized{suffix}", randomized_time_paid(self.later.lengths, p, slack, b), cap, bound)
        yield self.learned

    def fixed(self, name: str, buy_time: Floats, bound: Floats | float | None = None) -> Rule:
        """A rule that draws nothing."""
        return Rule(name, self.later.paid_at(buy_time), guarantees.worst_ratio(buy_time, price=self.b), bound)

    def _intervals(self) -> tuple[Floats, Floats]:
        """Conformal intervals within each bin of the score, since a score need not predict the duration itself."""
        past = [self.past_lengths[self.past_bin == i] for i in range(self.past_bin.max() + 1)]
        ends = [
            rules.conformal_intervals(0, past_predicted=np.zeros(len(z)), past_durations=z, risk=RISK) for z in past
        ]
        low, high = np.hstack(ends)[:, self.bin]
        return np.minimum(low, 2 * self.b), high


def randomized_time_paid(lengths: Floats, p: Floats, alpha: ArrayLike, b: float) -> Floats:
    """The expectation over the draw, which needs no seed and adds no noise."""
    _, z, draws = rules.randomized_plan(p, alpha)
    z = np.maximum(z, 1e-100)
    return np.where(draws, np.minimum(lengths, z * b) * (1 + 1 / np.expm1(z)), time_paid(lengths, np.asarray(b), b))


def _gain_of_the_winner(backtest: Backtest, candidates: list[Policy], plain: Policy) -> Estimate:
    """By how much learning beats breaking even. The best of several is judged on rows that did not pick it."""
    units = backtest.dependence.clusters or backtest.dependence.ticks
    picking = (units.codes if units else np.arange(len(plain.losses))) % 2 == 0
    winner = min(candidates, key=lambda each: backtest.mean(np.where(picking, each.losses, np.nan)))
    judged = np.flatnonzero(~picking) if len(candidates) > 1 and not picking.all() else None
    return backtest.gap(plain, winner, judged)
