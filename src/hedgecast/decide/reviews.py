"""What acting on some forecasts has cost, and what would have done better."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy

from hedgecast.decide.capacity import Capacity
from hedgecast.decide.tables import Payoffs
from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.sample import Sample
from hedgecast.measure.intervals import Estimate
from hedgecast.results import Shown


@dataclass(frozen=True)
class Swap:
    """Playing `better` whenever `played` was played would have gained `gain` per round."""

    played: Any
    better: Any
    gain: float


@dataclass(frozen=True, repr=False)
class Review(Shown):
    """What best-responding to some forecasts achieved, per round, in the utility's units.

    Attributes
    ----------
    utility, cost : float
        Each is minus the other.
    swap_regret, external_regret, regret_bound : float
        They are NaN under a capacity, which most swaps would break.
    best_swap : Swap or None
        None unless a swap would have gained by more than noise. That allows for rows whose order shows that they move
        together.
    swap_gain : Estimate or None
        What that swap would have gained or, if there is none, the luckiest one. Its 95% interval holds for all the
        swaps at once.
    shares : dict
        How often each action was played.
    threshold_cost : float or None
        For two actions on a yes or no, with costs by row or a capacity: the cost under the single threshold on the
        probability that is best in hindsight. Any capacity goes to the most extreme probabilities first.
    capacity_worth : dict
        For each limited action: what one more row of capacity is expected to save in a period.
    """

    utility: float
    cost: float
    swap_regret: float
    external_regret: float
    regret_bound: float
    best_swap: Swap | None
    shares: dict[Any, float]
    threshold_cost: float | None = None
    capacity_worth: dict[Any, float] = field(default_factory=dict)
    swap_gain: Estimate | None = None


def totals_of(table: Payoffs, sample: Sample, chosen: Ints, amounts: Floats | None) -> Floats:
    """Sums over the rows of each action that was played. `added_up` joins those of two batches.

    The first two layers are what happened and what was forecast: the weight of each outcome or, where costs vary by
    row, the value of each action. The third holds the rows' weight. The last two are for the noise in what happened,
    as seen and as forecast: the root of the squared weights of each outcome or, by row, of each swap's squared gains.
    """
    n_actions, n_classes = table.constants.shape
    weights = np.ones(len(sample)) if sample.weights is None else sample.weights

    squares = weights * sample.weight_each

    def by_action(columns: Any, factors: Floats = weights) -> Floats:
        return np.column_stack([np.bincount(chosen, factors * each, n_actions) for each in columns])

    def squared_gains(y: Ints) -> Floats:
        values = table.realised(y, amounts)
        return np.asarray((values - values[np.arange(len(y)), chosen, None]) ** 2)

    chances = (1 - sample.p, sample.p) if n_classes == 2 else sample.p.T

    if table.columns:
        happened = by_action(table.realised(sample.y, amounts).T)
        forecast = by_action(table.expected(sample.p, amounts).T)
        seen = by_action(squared_gains(sample.y).T, squares)
        each_way = (chance[:, None] * squared_gains(np.full(len(sample), k)) for k, chance in enumerate(chances))
        foreseen = by_action(np.transpose(sum(each_way)), squares)
    else:
        happened = (
            np.bincount(chosen * n_classes + sample.y, weights, table.constants.size)
            .reshape(n_actions, -1)
            .astype(float)
        )
        forecast = by_action(chances)
        cells = np.bincount(chosen * n_classes + sample.y, squares, table.constants.size)
        seen = cells.reshape(n_actions, -1).astype(float)
        foreseen = by_action(chances, squares)
    rows = np.broadcast_to(by_action([1.0]), happened.shape)
    return np.stack([happened, forecast, rows, np.sqrt(seen), np.sqrt(foreseen)])


def added_up(first: Floats, second: Floats) -> Floats:
    """The `totals_of` two batches together."""
    return np.concatenate((first[:3] + second[:3], np.hypot(first[3:], second[3:])))


def review_of(table: Payoffs, totals: Floats, widening: float = 1.0) -> Review:
    """The review that follows from `totals_of`. Rows that move together need their `widening`."""
    happened, forecast, shares, *noises = totals / totals[2, :, 0].sum()
    if table.columns:
        # No swap was expected to gain, so none can gain more than it was forecast wrongly by.
        payoff = happened
        surprise = happened - forecast
        bound = (surprise - surprise.diagonal()[:, None]).max(axis=1).sum()
    else:
        payoff = happened @ table.constants.T  # What each action would have earned in the rounds of each.
        bound = np.ptp(table.constants) * np.abs(happened - forecast).sum()
    gains = payoff - payoff.diagonal()[:, None]
    margins = widening * _margins(table, noises)
    is_real = gains > margins
    played, better = np.unravel_index(np.where(is_real | ~is_real.any(), gains, -np.inf).argmax(), gains.shape)
    best = Swap(table.actions[played], table.actions[better], float(gains[played, better]))
    margin = float(margins[played, better])
    return Review(
        utility=float(payoff.trace()),
        cost=0.0 - float(payoff.trace()),
        swap_regret=float(gains.max(axis=1).sum()),
        external_regret=float(gains.sum(axis=0).max()),
        regret_bound=float(bound),
        best_swap=best if is_real.any() else None,
        swap_gain=Estimate(best.gain, best.gain - margin, best.gain + margin) if best.gain > 0 else None,
        shares=dict(zip(table.actions, shares[:, 0].tolist(), strict=True)),
    )


def _margins(table: Payoffs, noises: list[Floats]) -> Floats:
    """For each swap, the margin of its gain. A few rows may show less noise than their forecasts call for."""
    n_actions = len(table.actions)
    if not table.columns:
        centred = table.constants - table.constants.mean(axis=0)
        size = float(np.abs(centred).max()) or 1.0
        values = centred / size
        # For a played and b better, this is the root of Σ noise²·(b's value − a's value)², over the outcomes.
        squares = (each**2 @ (values**2).T - 2 * (each**2 * values) @ values.T for each in noises)
        own = ((each**2 * values**2).sum(axis=1, keepdims=True) for each in noises)
        noises = [size * np.sqrt(np.maximum(first + second, 0)) for first, second in zip(squares, own, strict=True)]
    swaps = max(n_actions * (n_actions - 1), 1)
    return np.asarray(-scipy.special.ndtri(0.05 / swaps) * np.maximum(*noises))


def under_capacity(review: Review, table: Payoffs, capacity: Capacity, values: Floats, chosen: Ints) -> Review:
    """The same review, with what more capacity is worth in place of the regrets."""
    names = [table.actions[action] for action in capacity.actions]
    worth = dict(zip(names, capacity.worth(values, chosen).tolist(), strict=True))
    unknown = {"swap_regret": math.nan, "external_regret": math.nan, "regret_bound": math.nan}
    return replace(review, best_swap=None, swap_gain=None, capacity_worth=worth, **unknown)  # type: ignore[arg-type]


def threshold_cost(p: Floats, values: Floats, for_yes: int, capacity: Capacity | None) -> float:
    """The least total cost of any one threshold, from what each of two actions was really worth in each row."""
    taken = for_yes if capacity is None else int(capacity.actions[0])
    keenness = p if taken == for_yes else -p
    gains = values[:, taken] - values[:, 1 - taken]
    if capacity is not None:
        # Only the keenest rows of each period can get the action, wherever the threshold is.
        offers = np.zeros((len(p), 2))
        offers[:, taken] = keenness + 2
        within = capacity.choose(offers) == taken
        keenness = keenness[within]
        gains = gains[within]
    order = np.argsort(-keenness)
    ends_of_ties = np.diff(keenness[order], append=-np.inf) != 0
    return 0.0 - float(values[:, 1 - taken].sum() + np.cumsum(gains[order])[ends_of_ties].max(initial=0))
