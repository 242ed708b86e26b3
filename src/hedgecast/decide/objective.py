"""A loss for boosting that is a decision's own cost."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from hedgecast.inputs.arrays import Floats
from hedgecast.saving import require

LEAST_CURVATURE = 0.02
CACHED_ROWS = 2048  # Work on so many rows at a time stays in the processor's cache.


class CostObjective:
    """The expected cost of a softmax over the actions, as LightGBM takes an objective. `Decision.objective` makes one.

    Train with `num_class` set to the number of actions, and play the action of the highest raw score.

    Parameters
    ----------
    costs : array of float, shape (rows, actions)
        What each action would have cost in each row.

    Examples
    --------
    >>> gradient, curvature = CostObjective(np.array([[0.0, 1.0]]))(np.zeros((1, 2)), None)
    >>> gradient.tolist()
    [[-0.5, 0.5]]
    """

    def __init__(self, costs: Floats) -> None:
        self.costs = costs
        excess = costs - costs.min(axis=1, keepdims=True)
        scaled = excess / (excess.mean() or 1)  # So that the size of a step does not depend on the unit.
        self._scaled = np.asfortranarray(scaled, np.float32)  # As LightGBM keeps a gradient, which saves it a copy.

    def __call__(self, first: Any, second: Any) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The gradient and a curvature, given the raw scores and either a `Dataset` or the labels."""
        scores = self._scores(first, second)
        gradient = np.empty_like(self._scaled)
        curvature = np.empty_like(self._scaled)
        for start in range(0, len(scores), CACHED_ROWS):
            rows = slice(start, start + CACHED_ROWS)
            chances = scipy.special.softmax(scores[rows].astype(np.float32), axis=1)
            gradient[rows] = chances * (self._scaled[rows] - (chances * self._scaled[rows]).sum(axis=1, keepdims=True))
            curvature[rows] = np.maximum(chances * (1 - chances), LEAST_CURVATURE)
        return gradient, curvature

    def metric(self, first: Any, second: Any) -> tuple[str, float, bool]:
        """The mean cost of the actions of highest score, as LightGBM takes a `feval`, for stopping early.

        Parameters
        ----------
        first, second
            What LightGBM passes, for the rows that this objective was made from.

        Examples
        --------
        >>> CostObjective(np.array([[0.0, 1.0]])).metric(np.array([[0.0, 2.0]]), None)
        ('cost', 1.0, False)
        """
        chosen = self._scores(first, second).argmax(axis=1)
        return "cost", float(self.costs[np.arange(len(chosen)), chosen].mean()), False

    def _scores(self, first: Any, second: Any) -> Floats:
        """`lightgbm.train` passes the scores first, and its scikit-learn classes pass them second."""
        scores = np.asarray(second if isinstance(second, np.ndarray) else first)
        rows, actions = self.costs.shape
        require(scores.shape == (rows, actions), f"this objective is for {rows:,} rows, with num_class={actions}")
        return scores
