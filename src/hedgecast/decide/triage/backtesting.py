"""The strategies side by side, on jobs whose priorities are known by now."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.backtesting.concluding import GainConclusion
from hedgecast.backtesting.runner import Backtest, Backtested, Policy, read_weights
from hedgecast.decide.ranking import Ranked, named_columns, rank, weighted
from hedgecast.decide.triage.strategy import STRATEGIES, Triage, jobs_of
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, Ints, aligned
from hedgecast.inputs.labels import Label, factorize
from hedgecast.inputs.options import whole
from hedgecast.measure.dependence import Dependence, Partition, dependence_of
from hedgecast.measure.intervals import Estimate
from hedgecast.measure.tally import running_sums


@dataclass(frozen=True)
class StrategyResult:
    """The `regret` per job, its paired `gap` to that of the strategy asked for, and the `cost` per job."""

    name: str
    cutoff: float
    regret: Estimate
    gap: Estimate
    cost: float


@dataclass(frozen=True, repr=False)
class TriageBacktest(Backtested):
    """`models` are ranked by regret, and `strategies` use the first. `queue_size` is the mean, in jobs.

    `conclusion` is "better", "no gain that matters" or "cannot tell", for the strategy against a random order.
    """

    rows: int
    queue_size: float
    strategies: tuple[StrategyResult, ...]
    models: tuple[Ranked, ...]
    settings: dict[str, Any] = field(default_factory=dict)  # Those of the strategy that was asked for.
    conclusion: GainConclusion = "cannot tell"


def backtest(
    y: ArrayLike,
    p: Any,
    triage: Triage,
    *,
    queue_size: int | None = None,
    groups: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    pos_label: Label | None = None,
) -> TriageBacktest:
    """The regret per job of `triage`, of the other strategies, and of taking jobs in a random order.

    By default the rows form one queue. The intervals treat jobs, or labelled queues, as independent, unless
    `clusters` says otherwise. Row order changes nothing.

    Parameters
    ----------
    y : array-like
        Whether each job is high.
    p : array-like, mapping or data frame
        The chance that each job is high, or rival models by name.
    triage : Triage
        The strategy to judge.
    groups : array-like, optional
        A label for each row's queue.
    queue_size : int, optional
        Asks for the exact mean over all queues of this size that can be drawn from the rows.
    clusters, sample_weight, pos_label
        As in `audit`. Within a queue, a job of twice the weight stands for twice as many of its kind. A queue keeps
        its size, less any jobs of no weight, and counts by its jobs' weights.

    Examples
    --------
    >>> result = backtest([1, 0, 0, 1], [0.9, 0.7, 0.1, 0.6], Triage(reveal=0.3, high=5, low=1))
    >>> round(result.strategies[0].regret.value, 3)
    0.375
    """
    triage.require_free_resuming()
    aligned(y=y, groups=groups)
    samples = {name: jobs_of(y, values, pos_label) for name, values in named_columns(p, "p").items()}
    if not samples or (groups is not None and queue_size is not None):
        raise InputError("give one model or more, and at most one of groups and queue_size")
    highs = next(iter(samples.values())).y
    labels, queue = factorize(np.zeros(len(highs)) if groups is None else groups, "groups")
    queue = np.argsort(np.argsort(list(map(str, labels))))[queue]
    # One fixed order of rows, so that not even the rounding of a sum depends on the one given.
    order = np.lexsort((highs, *(sample.p for sample in samples.values()), queue))
    if (weights := read_weights(y, sample_weight, order)) is not None:
        order = order[weights > 0]
        weights = read_weights(y, sample_weight, order)
    queue = np.unique(queue[order], return_inverse=True)[1]
    size = len(order) if queue_size is None else whole(queue_size, "queue_size", 1, len(order))
    jobs = _Jobs(
        highs[order], queue, size, weights, by_queue=bool(queue.any()) and clusters is None and weights is None
    )
    dependence = dependence_of(y, order, clusters, None)
    if not (dependence or jobs.by_queue):
        dependence = dependence.noticing(*samples.values()).take(order)
    judged = Backtest(weights, dependence)
    if queue.any() and not jobs.by_queue:
        judged = replace(judged, also_by=Dependence(Partition(queue, int(queue[-1]) + 1)))

    chances = {name: sample.p[order] for name, sample in samples.items()}
    candidates = [Policy(name, jobs.regrets(triage, each)) for name, each in chances.items()]
    models = rank(judged, candidates, {name: weighted(jobs.y, each, weights) for name, each in chances.items()})
    best = chances[models[0].name]
    settings = triage.settings()
    floor = jobs.hindsight_cost(triage)

    def policy(name: str, threshold: Any, p: Floats) -> Policy:
        """Opening the jobs by falling `p`, with this threshold."""
        strategy = Triage(**settings | {"threshold": threshold})
        regrets = jobs.regrets(strategy, p)
        return Policy(name, regrets, {"Cutoff": strategy.cutoff, "Cost": floor + judged.estimate(regrets).value})

    own = policy(triage.threshold if isinstance(triage.threshold, str) else "yours", triage.threshold, best)
    blind = policy("random order", "non-preemptive", np.zeros(len(best)))
    policies = [own, *(policy(name, name, best) for name in STRATEGIES if name != own.name), blind]
    standings = judged.standings("Regret per job", policies, on_trial=own, rivals=[blind], floor=floor)
    strategies = tuple(
        StrategyResult(each.name, each.facts["Cutoff"], each.loss, each.gap, each.facts["Cost"])
        for each in standings.policies
    )
    mean_size = float(size / (queue.max() + 1))
    return TriageBacktest(
        len(order), mean_size, strategies, models, settings, standings.conclusion, standings=standings
    )


@dataclass(frozen=True)
class _Jobs:
    """Whether each job is high, and its queue. Without several queues, any `size` of them may form one."""

    y: Ints
    queue: Ints
    size: int
    weights: Floats | None
    by_queue: bool

    def regrets(self, triage: Triage, p: Floats) -> Floats:
        """Terms whose mean is the regret per job, and whose spread gives its standard error.

        There is one for each queue, or else for each row. Regret is a sum over pairs, so a row's is its projection,
        as for any U-statistic.
        """
        shares = self._pair_sums(triage, p)
        rows = len(self.y)
        if not self.queue.any():
            mean_share = np.average(shares, weights=self.weights)
            return np.asarray((shares - mean_share / 2) * ((self.size - 1) / max(rows - 1, 1)))
        sizes = np.bincount(self.queue)
        totals = np.bincount(self.queue, self._weights * shares) / 2
        if not self.by_queue:
            return np.asarray(shares - (totals / sizes)[self.queue])
        mean = totals.sum() / rows
        return np.asarray(mean + (totals - mean * sizes) / sizes.mean())

    def hindsight_cost(self, triage: Triage) -> float:
        """What a job costs if the high ones are all done first."""
        rows = len(self.y)
        if self.queue.any():
            highs = np.bincount(self.queue, self._weights * self.y)
            sizes = np.bincount(self.queue)
            counts_for = np.bincount(self.queue, self.weights) / sizes
            return float((triage.hindsight_cost(sizes, highs) * counts_for).sum()) / rows
        rate = float(np.average(self.y, weights=self.weights))
        variance = self.size * rate * (1 - rate) * (rows - self.size) / max(rows - 1, 1)
        return float(triage.hindsight_cost(self.size, self.size * rate, variance) / self.size)

    @property
    def _weights(self) -> Floats:
        """The weights, with a mean of 1 in each queue."""
        if self.weights is None:
            return np.ones(len(self.y))
        return np.asarray(self.weights / (np.bincount(self.queue, self.weights) / np.bincount(self.queue))[self.queue])

    def _pair_sums(self, triage: Triage, p: Floats) -> Floats:
        """For each row, the regret of all the pairs that it is in."""
        order = np.lexsort((-p, self.queue))
        y = self.y[order]
        p = p[order]
        queue = self.queue[order]
        weights = self._weights[order]
        run = np.concatenate(([0], np.cumsum((p[1:] != p[:-1]) | (queue[1:] != queue[:-1]))))

        def span(key: Ints) -> tuple[Ints, Ints]:
            bounds = running_sums(np.bincount(key)).astype(np.int64)
            return bounds[key], bounds[key + 1]

        first, last = span(queue)
        tie_first, tie_last = span(run)
        above = p > triage.cutoff
        kinds = 1 - y, y * above, y * ~above, (1 - y) * above
        lows, highs_above, highs_below, aside = (running_sums(weights * kind) for kind in kinds)
        price_above = triage.reveal * triage.high
        price_below = triage.high - triage.low
        if_high = np.where(above, price_above, price_below) * ((lows[tie_first] + lows[tie_last]) / 2 - lows[first])
        if_low = above * triage.reveal * triage.low * np.maximum(aside[last] - aside[first] - 1, 0)
        for price, highs in ((price_above, highs_above), (price_below, highs_below)):
            if_low += price * (highs[last] - (highs[tie_first] + highs[tie_last]) / 2)
        shares = np.empty(len(y))
        shares[order] = np.where(y, if_high, if_low)
        return shares
