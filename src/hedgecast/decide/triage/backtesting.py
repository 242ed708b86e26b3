"""The strategies side by side, on jobs whose priorities are known by now."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.decide.ranking import Ranked, named_columns, rank
from hedgecast.decide.triage.strategy import STRATEGIES, Triage, jobs_of
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, Ints, aligned
from hedgecast.inputs.labels import Label, factorize
from hedgecast.inputs.options import whole
from hedgecast.measure.conclusions import COST_SHARE, GainConclusion, conclusion_of_gain
from hedgecast.measure.intervals import Estimate, estimate
from hedgecast.measure.tally import running_sums
from hedgecast.results import Reported


@dataclass(frozen=True)
class StrategyResult:
    """The `regret` per job, its paired `gap` to that of the strategy asked for, and the `cost` per job."""

    name: str
    cutoff: float
    regret: Estimate
    gap: Estimate
    cost: float


@dataclass(frozen=True, repr=False)
class TriageBacktest(Reported):
    """`models` are ranked by regret, and `strategies` use the first. `queue_size` is the mean, in jobs.

    `conclusion` is "better", "no gain that matters" or "cannot tell", for the strategy against a random order.
    """

    verdict: str = field(init=False)
    next_step: str = field(init=False)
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
    queues: ArrayLike | None = None,
    queue_size: int | None = None,
    pos_label: Label | None = None,
) -> TriageBacktest:
    """The regret per job of `triage`, of the other strategies, and of taking jobs in a random order.

    By default the rows form one queue. The intervals treat jobs, or labelled queues, as independent. Row order
    changes nothing.

    Parameters
    ----------
    y : array-like
        Whether each job is high.
    p : array-like, mapping or data frame
        The chance that each job is high, or rival models by name.
    triage : Triage
        The strategy to judge.
    queues : array-like, optional
        A label for each row's queue.
    queue_size : int, optional
        Asks for the exact mean over all queues of this size that can be drawn from the rows.
    pos_label
        As in `audit`.

    Returns
    -------
    TriageBacktest

    Raises
    ------
    InputError
        If a column or an option cannot be used.

    Examples
    --------
    >>> result = backtest([1, 0, 0, 1], [0.9, 0.7, 0.1, 0.6], Triage(reveal=0.3, high=5, low=1))
    >>> round(result.strategies[0].regret.value, 3)
    0.375
    """
    triage.require_free_resuming()
    aligned(y=y, queues=queues)
    samples = {name: jobs_of(y, values, pos_label) for name, values in named_columns(p, "p").items()}
    if not samples or (queues is not None and queue_size is not None):
        raise InputError("give one model or more, and at most one of queues and queue_size")
    highs = next(iter(samples.values())).y
    labels, queue = factorize(np.zeros(len(highs)) if queues is None else queues, "queues")
    queue = np.argsort(np.argsort(list(map(str, labels))))[queue]
    # One fixed order of rows, so that not even the rounding of a sum depends on the one given.
    order = np.lexsort((highs, *(sample.p for sample in samples.values()), queue))
    highs = highs[order]
    queue = queue[order]
    samples = {name: rows.take(order) for name, rows in samples.items()}
    size = len(highs) if queue_size is None else whole(queue_size, "queue_size", 1, len(highs))

    def losses(strategy: Triage, chances: Floats) -> Floats:
        return regrets(strategy, highs, chances, queue, size)

    models = rank({name: losses(triage, sample.p) for name, sample in samples.items()}, samples)
    best = samples[models[0].name].p
    settings = triage.settings()
    thresholds = (triage.threshold, *STRATEGIES)
    rivals = {t if isinstance(t, str) else "yours": _with_threshold(settings, t) for t in thresholds}
    found = {name: (rival.cutoff, losses(rival, best)) for name, rival in rivals.items()}
    found["random order"] = (1.0, losses(rivals["non-preemptive"], np.zeros(len(best))))
    own = losses(triage, best)
    floor = _hindsight_a_job(triage, highs, queue, size)
    strategies = tuple(
        StrategyResult(name, cutoff, regret := estimate(loss), estimate(loss - own), floor + regret.value)
        for name, (cutoff, loss) in found.items()
    )
    blind = strategies[-1]
    conclusion = conclusion_of_gain(blind.gap, COST_SHARE * blind.cost)
    return TriageBacktest(len(highs), float(size / (queue.max() + 1)), strategies, models, settings, conclusion)


def _with_threshold(settings: dict[str, Any], threshold: Any) -> Triage:
    return Triage(**settings | {"threshold": threshold})


def regrets(triage: Triage, y: Ints, p: Floats, queue: Ints, size: int) -> Floats:
    """Terms whose mean is the regret per job, and whose spread gives its standard error.

    With several queues there is one term per queue. With one, regret is a sum over pairs, so there is one term per row:
    its projection, as for any U-statistic.
    """
    shares = _pair_sums(triage, y, p, queue)
    rows = len(y)
    if queue.any():
        sizes = np.bincount(queue)
        totals = np.bincount(queue, shares) / 2
        mean = totals.sum() / rows
        return np.asarray(mean + (totals - mean * sizes) / sizes.mean())
    return np.asarray((shares - shares.mean() / 2) * ((size - 1) / max(rows - 1, 1)))


def _pair_sums(triage: Triage, y: Ints, p: Floats, queue: Ints) -> Floats:
    """For each row, the regret of all the pairs that it is in."""
    order = np.lexsort((-p, queue))
    y = y[order]
    p = p[order]
    queue = queue[order]
    run = np.concatenate(([0], np.cumsum((p[1:] != p[:-1]) | (queue[1:] != queue[:-1]))))

    def span(key: Ints) -> tuple[Ints, Ints]:
        bounds = running_sums(np.bincount(key)).astype(np.int64)
        return bounds[key], bounds[key + 1]

    (first, last) = span(queue)
    (tie_first, tie_last) = span(run)
    above = p > triage.cutoff
    lows, highs_above, highs_below, aside = map(running_sums, (1 - y, y * above, y * ~above, (1 - y) * above))
    price_above = triage.reveal * triage.high
    price_below = triage.high - triage.low
    if_high = np.where(above, price_above, price_below) * ((lows[tie_first] + lows[tie_last]) / 2 - lows[first])
    if_low = above * triage.reveal * triage.low * (aside[last] - aside[first] - 1)
    for price, highs in ((price_above, highs_above), (price_below, highs_below)):
        if_low += price * (highs[last] - (highs[tie_first] + highs[tie_last]) / 2)
    shares = np.empty(len(y))
    shares[order] = np.where(y, if_high, if_low)
    return shares


def _hindsight_a_job(triage: Triage, y: Ints, queue: Ints, size: int) -> float:
    if queue.any():
        return float(triage.hindsight_cost(np.bincount(queue), np.bincount(queue, y)).sum()) / len(y)
    rate = float(y.mean())
    variance = size * rate * (1 - rate) * (len(y) - size) / max(len(y) - 1, 1)
    return float(triage.hindsight_cost(size, size * rate, variance) / size)
