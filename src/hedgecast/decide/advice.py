"""A decision's rule, and what it saves against taking one action for every row. This is `hedgecast decide`'s page."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from hedgecast.backtesting.concluding import Gain, GainConclusion
from hedgecast.decide.decision import Decision
from hedgecast.decide.reviews import Review
from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.measure.intervals import Estimate
from hedgecast.results import Reported
from hedgecast.saving import require
from hedgecast.threads import BLOCK_ROWS


@dataclass(frozen=True)
class Alternative:
    """Taking one `action` for every row: its `cost` per row, and the rule's `saving` on that."""

    action: Any
    cost: float
    saving: Estimate


@dataclass(frozen=True, repr=False)
class Advice(Reported):
    """What acting on the probabilities costs.

    Attributes
    ----------
    decision : Decision
    capacity : dict
        The most rows that some actions may get.
    period : str or None
        How often the capacity is renewed.
    rows : float
        Those that were judged, by weight.
    cost : float
        Per row. If there is no `review`, there were no outcomes, and this is what the probabilities lead one to expect.
    shares : dict
        How often each action is taken.
    alternatives : tuple of Alternative
        The cheapest first. An action that has a capacity is none.
    idle : Alternative or None
        The one that stands for doing nothing: it never costs anything or, failing that, nothing on a no.
    cost_without_limit : float or None
        Under a capacity: what the same probabilities would cost per row if there were none.
    is_weighted : bool
        Whether the `rows` are a sum of weights, and not a count.
    conclusion : {"better", "no gain that matters", "cannot tell"}
        Against the cheapest alternative, for independent rows. Without outcomes it cannot tell.
    """

    decision: Decision
    capacity: dict[str, int]
    period: str | None
    rows: float
    cost: float
    shares: dict[Any, float]
    alternatives: tuple[Alternative, ...]
    idle: Alternative | None
    review: Review | None
    conclusion: GainConclusion
    cost_without_limit: float | None = None
    is_weighted: bool = False


class Costs:
    """The sums behind an `Advice`, gathered batch by batch."""

    def __init__(self, decision: Decision, capacity: dict[str, int] | None = None, is_weighted: bool = False) -> None:
        self.is_weighted = is_weighted
        self.decision = decision
        self.period: str | None = None
        self.capacity = capacity or {}
        size = len(decision.actions)
        self._own = 0.0
        self._unlimited = 0.0
        self._squared_weights = 0.0
        self._taken = np.zeros(size)
        self._savings = np.zeros(size)
        self._for_variance = np.zeros((2, size))  # The savings and their squares, each times the squared weight.

    def add(self, chances: Floats, amounts: Floats | None, chosen: Ints, best: Ints, weights: Floats) -> None:
        """Add rows, with the actions `chosen`, and those that are `best` without a capacity.

        Their `chances` are their forecasts or, where those are known, their outcomes as probabilities.
        """
        table = self.decision.table
        step = BLOCK_ROWS // len(table.actions)
        for start in range(0, len(chosen), step):
            rows = slice(start, start + step)
            weight = weights[rows]
            own_amounts = None if amounts is None else amounts[rows]
            costs = -table.expected(chances[rows], own_amounts)
            own = costs[np.arange(len(costs)), chosen[rows]]
            savings = costs - own[:, None]
            self._own += float(weight @ own)
            self._unlimited += float(weight @ costs[np.arange(len(costs)), best[rows]])
            self._squared_weights += float(weight @ weight)
            self._taken += np.bincount(chosen[rows], weight, len(table.actions))
            self._savings += weight @ savings
            self._for_variance += [weight**2 @ savings, weight**2 @ savings**2]

    @property
    def has_rows(self) -> bool:
        """Whether any that were added have weight."""
        return bool(self._taken.any())

    def advice(self, review: Review | None) -> Advice:
        """For all the rows so far."""
        rows = float(self._taken.sum())
        require(self.has_rows, "no row has both a probability and a weight above zero")
        actions = self.decision.actions
        cost = float(self._own) / rows
        savings = self._savings / rows
        margins = self._margins(rows, savings) if review else np.zeros(len(actions))
        found = {
            place: Alternative(actions[place], cost + saved, Estimate(saved, saved - margin, saved + margin))
            for place, (saved, margin) in enumerate(zip(savings.tolist(), margins.tolist(), strict=True))
            if actions[place] not in self.capacity
        }
        alternatives = tuple(sorted(found.values(), key=lambda each: each.cost))
        conclusion: GainConclusion = "cannot tell"
        if review and alternatives:
            conclusion = Gain(alternatives[0].saving, alternatives[0].cost).conclusion
        shares = dict(zip(actions, (self._taken / rows).tolist(), strict=True))
        idle = found.get(self._idle_place())
        unlimited = self._unlimited / rows if self.capacity else None
        return Advice(
            self.decision,
            self.capacity,
            self.period,
            rows,
            cost,
            shares,
            alternatives,
            idle,
            review,
            conclusion,
            unlimited,
            self.is_weighted,
        )

    def _idle_place(self) -> int:
        """Which action stands for doing nothing. It is -1 if none does."""
        is_free = np.array([[cell == 0 for cell in row] for row in self.decision.table.cells()])
        candidates = is_free.all(axis=1)
        if not candidates.any() and self.decision.n_classes == 2:
            candidates = is_free[:, 0]
        return int(candidates.argmax()) if candidates.any() else -1

    def _margins(self, rows: float, savings: Floats) -> Floats:
        """Half of each saving's 95% interval."""
        freedom = rows**2 / self._squared_weights - 1
        if freedom < 1:
            return np.full(len(savings), math.inf)
        sums, squares = self._for_variance
        variances = np.maximum(squares - 2 * savings * sums + savings**2 * self._squared_weights, 0) / rows**2
        return np.asarray(scipy.special.stdtrit(freedom, 0.975) * np.sqrt(variances * (freedom + 1) / freedom))
