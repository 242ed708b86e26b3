"""The strategies side by side, on jobs whose priorities are known by now."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.decide.ranking import Ranked, named_columns, rank, ranking_blocks
from hedgecast.decide.triage.strategy import STRATEGIES, Triage, jobs_of
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, Ints, aligned
from hedgecast.inputs.labels import Label, factorize
from hedgecast.inputs.options import whole
from hedgecast.measure.display import Block, Grid, Reported, figure
from hedgecast.measure.intervals import Estimate, estimate
from hedgecast.measure.tally import running_sums


@dataclass(frozen=True)
class StrategyResult:
    """The `regret` a job, its paired `gap` to that of the strategy asked for, and the `cost` a job."""

    name: str
    cutoff: float
    regret: Estimate
    gap: Estimate
    cost: float


@dataclass(frozen=True, repr=False)
class TriageBacktest(Reported):
    """`models` are ranked by regret, and `strategies` use the first. `queue_size` is the mean, in jobs."""

    verdict: str
    next_step: str
    rows: int
    queue_size: float
    strategies: tuple[StrategyResult, ...]
    models: tuple[Ranked, ...]

    _title = "Triage"

    def _blocks(self) -> list[Block]:
        title = f"Strategies, a job, in queues of {self.queue_size:,.0f} from {self.rows:,} rows, with 95% intervals"
        rows = [list(vars(strategy).values()) for strategy in self.strategies]
        return [
            f"{self.verdict} {self.next_step}",
            Grid(title, ["Strategy", "Cutoff", "Regret", "Gap to first", "Cost"], rows),
            *ranking_blocks(self.models, "Regret a job"),
        ]


def backtest(
    y: ArrayLike,
    p: Any,
    triage: Triage,
    *,
    queues: ArrayLike | None = None,
    queue_size: int | None = None,
    pos_label: Label | None = None,
) -> TriageBacktest:
    """The regret a job of `triage`, of the other strategies, and of taking jobs in a random order.

    `p` is one column of probabilities, or a mapping or data frame of rival models. The rows form one queue, unless
    `queues` labels each row's own, or `queue_size` asks for the exact mean over all queues of that size drawn from
    them. The intervals treat jobs, or labelled queues, as independent. Row order changes nothing.

    >>> result = backtest([1, 0, 0, 1], [0.9, 0.7, 0.1, 0.6], Triage(reveal=0.3, high=5, low=1))
    >>> round(result.strategies[0].regret.value, 3)
    0.375
    """
    aligned(y=y, queues=queues)
    samples = {name: jobs_of(y, values, pos_label) for name, values in named_columns(p, "p").items()}
    if not samples or (queues is not None and queue_size is not None):
        raise InputError("give one model or more, and at most one of queues and queue_size")
    highs = next(iter(samples.values())).y
    labels, queue = factorize(np.zeros(len(highs)) if queues is None else queues, "queues")
    queue = np.argsort(np.argsort(list(map(str, labels))))[queue]
    # One fixed order of rows, so that not even the rounding of a sum depends on the one given.
    order = np.lexsort((highs, *(sample.p for sample in samples.values()), queue))
    highs, queue, samples = highs[order], queue[order], {name: rows.take(order) for name, rows in samples.items()}
    size = len(highs) if queue_size is None else whole(queue_size, "queue_size", 1, len(highs))

    def losses(strategy: Triage, chances: Floats) -> Floats:
        return regrets(strategy, highs, chances, queue, size)

    models = rank({name: losses(triage, sample.p) for name, sample in samples.items()}, samples)
    best = samples[models[0].name].p
    settings, thresholds = triage.settings(), (triage.threshold, *STRATEGIES)
    rivals = {t if isinstance(t, str) else "yours": _with_threshold(settings, t) for t in thresholds}
    found = {name: (rival.cutoff, losses(rival, best)) for name, rival in rivals.items()}
    found["random order"] = (1.0, losses(rivals["non-preemptive"], np.zeros(len(best))))
    own, floor = losses(triage, best), _hindsight_a_job(triage, highs, queue, size)
    strategies = tuple(
        StrategyResult(name, cutoff, regret := estimate(loss), estimate(loss - own), floor + regret.value)
        for name, (cutoff, loss) in found.items()
    )
    return TriageBacktest(*_judge(strategies), len(highs), float(size / (queue.max() + 1)), strategies, models)


def _with_threshold(settings: dict[str, Any], threshold: Any) -> Triage:
    return Triage(**settings | {"threshold": threshold})


def regrets(triage: Triage, y: Ints, p: Floats, queue: Ints, size: int) -> Floats:
    """Terms whose mean is the regret a job, and whose spread gives its standard error.

    With several queues there is a term a queue. With one, regret is a sum over pairs, so there is a term a row:
    its projection, as for any U-statistic.
    """
    shares, rows = _pair_sums(triage, y, p, queue), len(y)
    if queue.any():
        sizes = np.bincount(queue)
        totals = np.bincount(queue, shares) / 2
        mean = totals.sum() / rows
        return np.asarray(mean + (totals - mean * sizes) / sizes.mean())
    return np.asarray((shares - shares.mean() / 2) * ((size - 1) / max(rows - 1, 1)))


def _pair_sums(triage: Triage, y: Ints, p: Floats, queue: Ints) -> Floats:
    """For each row, the regret of all the pairs that it is in."""
    order = np.lexsort((-p, queue))
    y, p, queue = y[order], p[order], queue[order]
    run = np.concatenate(([0], np.cumsum((p[1:] != p[:-1]) | (queue[1:] != queue[:-1]))))

    def span(key: Ints) -> tuple[Ints, Ints]:
        bounds = running_sums(np.bincount(key)).astype(np.int64)
        return bounds[key], bounds[key + 1]

    (first, last), (tie_first, tie_last), above = span(queue), span(run), p > triage.cutoff
    lows, highs_above, highs_below, aside = map(running_sums, (1 - y, y * above, y * ~above, (1 - y) * above))
    price_above, price_below = triage.reveal * triage.high, triage.high - triage.low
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


def _judge(strategies: tuple[StrategyResult, ...]) -> tuple[str, str]:
    own, *others, blind = strategies
    verdict = (
        f"With a cutoff of {figure(own.cutoff)} the regret is {figure(own.regret.value)} a job, against "
        f"{figure(blind.regret.value)} for taking jobs in a random order."
    )
    rival = min(others, key=lambda strategy: strategy.regret.value)
    if rival.gap.high >= 0:
        return f"{verdict} No other strategy is better by more than noise.", "Keep this one: `--out` writes its plan."
    verdict += f" The {rival.name} strategy is better, at {figure(rival.regret.value)}."
    if own.name == "optimal":
        return verdict, "The optimal cutoff needs calibrated probabilities: check them with `hedgecast audit`."
    return verdict, f"Switch to the {rival.name} threshold."
