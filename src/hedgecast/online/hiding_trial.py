"""In a backtest whose decision hides outcomes: what hiding and exploring cost, beside a twin that sees them all."""

import copy
from dataclasses import dataclass

import numpy as np

from hedgecast.decide.decision import Decision
from hedgecast.inputs.arrays import Floats, Ints, scores
from hedgecast.inputs.times import Unit
from hedgecast.measure.intervals import Estimate
from hedgecast.measure.running import RunningMean, axes_of
from hedgecast.online.forecaster import Forecaster
from hedgecast.online.kernels.exploring import HIDES
from hedgecast.online.savings import losses_of
from hedgecast.online.stretches import Stretch
from hedgecast.stream.hiding import Choices


@dataclass(frozen=True)
class HidingCost:
    """What it cost that actions hid outcomes. Each cost is per row, over all the rows that were judged.

    Attributes
    ----------
    hidden, explored : int
        The rows whose outcome the forecaster never saw, and those that it let through in order to see theirs.
    cost : float
        That of the actions taken, with exploring in it.
    cost_seeing_all : float
        That of the same forecaster, had it been told every outcome.
    excess : Estimate
        The first less the second, with a 95% interval.
    exploring_cost : float
        The part of `cost` by which the explored rows cost more than their best actions would have.
    """

    hidden: int
    explored: int
    cost: float
    cost_seeing_all: float
    excess: Estimate
    exploring_cost: float


class HidingTrial:
    """Its `twin` is the forecaster but that no action hides anything. Run that too, and `add` what both issued."""

    def __init__(self, forecaster: Forecaster, decision: Decision) -> None:
        self.decision = decision
        self.twin = copy.deepcopy(forecaster)
        self.twin.algorithm.state.choices[:, HIDES] = 0
        self._counts = np.zeros(2, np.int64)
        self._totals = np.zeros(3)  # Of the actions taken, of the best ones, and of the twin's.
        self._excess: RunningMean | None = None

    def add(self, rows: Stretch, forecasts: Floats, choices: Choices, twins: Ints, times: Floats, unit: Unit) -> None:
        """Add rows that have an outcome, with the forecasts and the choices for them, and the twin's actions."""
        values = self.decision.table.expected(scores(forecasts), self.decision.amounts_in(rows.data, rows.y))
        hiding = np.where(self.decision.is_hiding, values, -np.inf).argmax(axis=1)
        policies = choices.action, np.where(choices.explored, hiding, choices.action), twins
        costs = np.array(
            [losses_of("cost", rows.y, scores(forecasts), self.decision, rows.data, taken) for taken in policies]
        )
        self._counts += np.count_nonzero(choices.hidden), np.count_nonzero(choices.explored)
        self._totals += costs.sum(axis=1) if rows.weights is None else costs @ rows.weights
        self._excess = self._excess or RunningMean(unit)
        self._excess.add(costs[0] - costs[2], rows.weights, axes_of(rows.clusters, times, unit))

    def result(self) -> HidingCost | None:
        """For all the rows so far, if there are any."""
        if self._excess is None:
            return None
        taken, best, twins = (self._totals / self._excess.weight).tolist()
        hidden, explored = self._counts.tolist()
        return HidingCost(hidden, explored, taken, twins, self._excess.estimate(), taken - best)
