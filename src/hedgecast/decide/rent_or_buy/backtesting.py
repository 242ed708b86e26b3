"""Every rule, fitted on the earlier part of a history and judged on the later part."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.calibrate.histogram import Histogram
from hedgecast.decide.ranking import Ranked, named_columns, rank
from hedgecast.decide.rent_or_buy import guarantees, rules
from hedgecast.decide.rent_or_buy.learned import Objective, RentOrBuy, bins_for, full_durations
from hedgecast.decide.rent_or_buy.terms import over_hindsight, time_paid
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Bools, Floats, aligned, binary_scores
from hedgecast.inputs.features import read_features
from hedgecast.inputs.options import choice, fraction
from hedgecast.inputs.sample import Sample
from hedgecast.inputs.times import moments
from hedgecast.measure.conclusions import COST_SHARE, GainConclusion, conclusion_of_gain
from hedgecast.measure.dependence import Dependence, dependence_of
from hedgecast.measure.intervals import Estimate, estimate
from hedgecast.results import Reported

RISK = 0.1  # Of the conformal intervals.
DOUBT = 0.5


@dataclass(frozen=True)
class RuleResult:
    """One rule on the test rows. `worst_ratio` is the largest seen, and `cap` the largest possible.

    `bound` is the guarantee for the expected ratio. `saving` is the cut in total cost from breaking even.
    """

    name: str
    mean_ratio: Estimate
    total_cost: Estimate
    saving: Estimate
    worst_ratio: float
    cap: float
    bound: float | None


@dataclass(frozen=True, repr=False)
class RentOrBuyBacktest(Reported):
    """`models` are ranked by the learned rule's objective, and `rules` use the first. Intervals are 95%.

    `helps` is whether the learned rule beats breaking even by more than noise. `conclusion` is "no gain that
    matters" if the gain is shown to be under 1%, or else "better" if it helps, and otherwise "cannot tell".
    """

    verdict: str = field(init=False)
    next_step: str = field(init=False)
    fit_rows: int
    test_rows: int
    unknown_rows: int | None
    break_even: float
    hindsight_cost: float
    objective: Objective
    rules: tuple[RuleResult, ...]
    models: tuple[Ranked, ...]
    helps: bool
    # The learned rule, fitted on all the history with the first model's score. It has none if it uses features.
    edges: tuple[float, ...] = ()
    buy_times: tuple[float, ...] = ()
    conclusion: GainConclusion = "cannot tell"


def backtest(
    durations: ArrayLike,
    scores: Any,
    *,
    price: float,
    rent: float = 1.0,
    max_ratio: float | None = 10,
    objective: Objective = "ratio",
    scale: Literal["score", "probability"] = "score",
    fit_share: float = 0.5,
    issued_at: ArrayLike | None = None,
    known_at: ArrayLike | None = None,
    cut_short: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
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
    price : float
        What buying costs.
    rent : float, default 1.0
        What renting costs for one unit of time.
    max_ratio : float or None, default 10
        No duration at all can cost more than this times hindsight. It is at least 2, and None lifts it.
    objective : {"ratio", "cost"}, default "ratio"
        What to minimise: the mean ratio to hindsight, or the total cost.
    scale : {"score", "probability"}, default "score"
        A probability is already the chance of outlasting break-even, and is judged and tried as given too.
    fit_share : float, default 0.5
        The share of the rows to fit on.
    issued_at : array-like, optional
        When each need began. Without it, the rows must run oldest first.
    known_at : array-like, optional
        When each ended, so that the fit sees only what was known at the split.
    cut_short : array-like of bool, optional
        The rows whose duration stops at a purchase.
    clusters : array-like, optional
        As in `audit`.
    features : data frame or mapping, optional
        The last rule is then trained on these and the first model's score. `scores` may be None.
    seed : int, optional
        Makes that repeatable.

    Returns
    -------
    RentOrBuyBacktest

    Raises
    ------
    InputError
        If a column or an option cannot be used.

    Examples
    --------
    >>> learned = backtest([3, 60] * 200, [0, 1] * 200, price=10).rules[-1]
    >>> round(learned.mean_ratio.value, 2)
    1.06
    """
    learned = RentOrBuy(price=price, rent=rent, max_ratio=max_ratio, objective=objective)
    b = learned.break_even
    choice(scale, "scale", ("score", "probability"))
    lengths = full_durations(durations, cut_short, b)
    columns = {"no score": np.zeros(len(lengths))} if scores is None else named_columns(scores, "score")
    if not columns:
        raise InputError("scores is empty")
    for values in columns.values():
        aligned(durations=durations, scores=values, issued_at=issued_at, known_at=known_at, cut_short=cut_short)
    past, known, test = split(lengths, b, fraction(fit_share, "fit_share"), issued_at, known_at)
    order = np.arange(len(lengths)) if issued_at is None else issued_at
    dependence = dependence_of(durations, np.flatnonzero(test), clusters, order)
    trials = {}
    for name, values in columns.items():
        score = binary_scores(values, scale, str(name))
        trials[name] = _Trial(learned, score[past], known, score[test], lengths[test], scale == "probability")

    def loss(paid: Floats) -> Floats:
        return over_hindsight(paid, lengths[test], b) if objective == "ratio" else rent * paid

    losses = {name: loss(trial.learned_paid) for name, trial in trials.items()}
    models = rank(losses, {name: trial.sample() for name, trial in trials.items()}, dependence)
    best = trials[models[0].name]
    plays = list(best.plays())
    if features is not None:
        context = read_features(features, durations)
        by_time = np.argsort(moments(order, "issued_at")[0][past], kind="stable")
        trained = RentOrBuy(price=price, rent=rent, max_ratio=max_ratio, objective=objective, seed=seed)
        earlier = {name: column[past][by_time] for name, column in context.items()}
        trained.fit(best.past_score[by_time], known[by_time], features=earlier)
        later = {name: column[test] for name, column in context.items()}
        plays.append(best.fixed("learned, with features", trained.buy_time(best.score, features=later), None))
        losses = {"features": loss(plays[-1].paid)}
    results = tuple(best.results(plays, dependence))
    final = learned.fit(columns[models[0].name], lengths)
    plain = loss(best.break_even_paid)
    gain = _gain(losses, plain, dependence)
    return RentOrBuyBacktest(
        fit_rows=int(past.sum()),
        test_rows=int(test.sum()),
        unknown_rows=None if known_at is None else int((~past & ~test).sum()),
        break_even=b,
        hindsight_cost=float(rent * np.minimum(lengths[test], b).sum()),
        objective=objective,
        rules=results,
        models=models,
        helps=gain.low > 0,
        conclusion=conclusion_of_gain(gain, COST_SHARE * float(plain.mean())),
        edges=tuple(final.edges_.tolist()) if features is None else (),
        buy_times=tuple(final.buy_times_.tolist()) if features is None else (),
    )


def split(lengths: Floats, b: float, share: float, issued_at: Any, known_at: Any) -> tuple[Bools, Floats, Bools]:
    """The rows to fit on, their durations as known at the split, and the rows to test on."""
    if known_at is not None and issued_at is None:
        raise InputError("known_at needs issued_at, the time at which each need began")
    began, unit = (np.arange(len(lengths)), "numbers") if issued_at is None else moments(issued_at, "issued_at")
    split = np.partition(began, int(share * len(began)))[int(share * len(began))]
    past = began < split
    if known_at is not None:
        ended, known_unit = moments(known_at, "known_at", never=True)
        if known_unit != unit:
            raise InputError(f"issued_at holds {unit} and known_at holds {known_unit}: use one kind for both")
        # Leaving out the rows still running would leave out the long ones. So go by age: keep those old enough to
        # have shown whether they outlast b, as told by the rows that have ended, whatever the unit of the times.
        lags = ended - began
        short = (ended < split) & (lengths <= b)
        long = (ended < split) & (lengths > b)
        age = max(lags[short].max(initial=0), lags[long].min() if long.any() else 0)
        past &= (split - began > age) & (short | long).any()
        lengths = np.where(ended < split, lengths, np.inf)
    if not past.any():
        raise InputError("no row had ended before the split, so there is nothing to fit on: give a longer history")
    return past, lengths[past], began >= split


class _Play(NamedTuple):
    """What one rule `paid` in each row, with the `cap` on each row's ratio and the `bound` on its expectation."""

    name: str
    paid: Floats
    cap: Floats
    bound: Any


class _Trial:
    """One model's scores, before and after the split."""

    def __init__(
        self, rule: RentOrBuy, past_score: Floats, past_lengths: Floats, score: Floats, lengths: Floats, as_given: bool
    ) -> None:
        self.rule = rule
        self.b = rule.break_even
        self.as_given = as_given
        self.past_score = past_score
        self.past_lengths = past_lengths
        self.score = score
        self.lengths = lengths
        self.learned_time = rule.fit(past_score, past_lengths).buy_time(score)
        self.learned_paid = time_paid(lengths, self.learned_time, self.b)
        self.past_bin = rule.bin_of(past_score)
        self.bin = rule.bin_of(score)
        self.histogram = Histogram(bins=bins_for(len(past_score)), scale="score").fit(past_score, past_lengths > self.b)
        self.p = self.histogram.predict(score)

    @cached_property
    def break_even_paid(self) -> Floats:
        return time_paid(self.lengths, np.asarray(self.b), self.b)

    def sample(self) -> Sample:
        return Sample((self.lengths > self.b).astype(np.int64), self.score if self.as_given else self.p)

    def results(self, plays: list[_Play], dependence: Dependence) -> Iterator[RuleResult]:
        for name, paid, cap, bound in plays:
            ratios = over_hindsight(paid, self.lengths, self.b)
            to_total = self.rule.rent * len(paid)
            yield RuleResult(
                name,
                estimate(ratios, None, dependence),
                estimate(to_total * paid, None, dependence),
                estimate(to_total * (self.break_even_paid - paid), None, dependence),
                float(ratios.max()),
                float(np.max(cap)),
                None if bound is None else float(np.mean(bound)),
            )

    def plays(self) -> Iterator[_Play]:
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
            yield self.fixed("calibrated, scores as given", rules.calibrated(self.score, price=b), None)
        for suffix, slack in (("", 0.0), (", with intervals", alpha)):
            bound = guarantees.calibrated_bound(p, alpha=slack)
            yield self.fixed(f"calibrated{suffix}", rules.calibrated(p, price=b, alpha=slack), bound)
        for suffix, slack in (("", 0.0), (", with intervals", alpha)):
            cap = guarantees.randomized_worst_ratio(p, alpha=slack)
            bound = guarantees.randomized_bound(p, alpha=slack)
            yield _Play(f"randomized{suffix}", randomized_time_paid(self.lengths, p, slack, b), cap, bound)
        yield self.fixed("learned", self.learned_time, None)

    def _intervals(self) -> tuple[Floats, Floats]:
        """Conformal intervals within each bin of the score, since a score need not predict the duration itself."""
        past = [self.past_lengths[self.past_bin == i] for i in range(self.past_bin.max() + 1)]
        ends = [
            rules.conformal_intervals(0, past_predicted=np.zeros(len(z)), past_durations=z, risk=RISK) for z in past
        ]
        low, high = np.hstack(ends)[:, self.bin]
        return np.minimum(low, 2 * self.b), high

    def fixed(self, name: str, buy_time: Floats, bound: Any) -> _Play:
        paid = time_paid(self.lengths, buy_time, self.b)
        return _Play(name, paid, guarantees.worst_ratio(buy_time, price=self.b), bound)


def randomized_time_paid(lengths: Floats, p: Floats, alpha: ArrayLike, b: float) -> Floats:
    """The expectation over the draw, which needs no seed and adds no noise."""
    _, z, draws = rules.randomized_plan(p, alpha)
    z = np.maximum(z, 1e-100)
    return np.where(draws, np.minimum(lengths, z * b) * (1 + 1 / np.expm1(z)), time_paid(lengths, np.asarray(b), b))


def _gain(losses: dict[Any, Floats], plain: Floats, dependence: Dependence) -> Estimate:
    """By how much learning beats breaking even. A winner is judged on rows that did not pick it."""
    units = dependence.clusters or dependence.ticks
    picking = (units.codes if units else np.arange(len(plain))) % 2 == 0
    judged = ~picking if len(losses) > 1 and not picking.all() else np.ones(len(plain), bool)
    winner = min(losses.values(), key=lambda loss: loss[picking].sum())
    return estimate((plain - winner)[judged], None, dependence.take(judged))
