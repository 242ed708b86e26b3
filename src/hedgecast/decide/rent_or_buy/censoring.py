"""Durations of which some were cut short by a purchase."""

import math
from typing import Any, NamedTuple

import numpy as np

from hedgecast.inputs.arrays import Bools, Floats, Ints


class Survival(NamedTuple):
    """Kaplan and Meier's estimate: a row that was cut short passes its weight on to those that outlasted it.

    `order` sorts the rows, and `weights` are in that order. What no row is left to take counts as `endless`.
    """

    order: Ints
    weights: Floats
    endless: float

    @classmethod
    def of(cls, lengths: Floats, cut: Bools) -> "Survival":
        """A need that ends at the moment of a cut comes before it."""
        order = np.lexsort((cut, lengths))
        later = np.arange(len(lengths))[::-1]
        growth = np.cumprod(np.where(cut[order], (later + 1) / np.maximum(later, 1), 1))
        return cls(order, np.where(cut[order], 0, growth), float(growth[-1] * cut[order[-1]]))

    def filled_in(self, values: Floats, if_endless: Any, cut: Bools) -> Floats:
        """Values by row, with those of each row that was cut short replaced by their mean over the longer ones."""
        weights = self.weights[:, None]
        sums = np.cumsum((weights * values[self.order])[::-1], axis=0)[::-1] + self.endless * if_endless
        means = np.empty_like(values)
        means[self.order] = sums / (np.cumsum(weights[::-1], axis=0)[::-1] + self.endless)
        return np.where(cut[:, None], means, values)


def judged_until(lengths: Floats, cut: Bools) -> float:
    """The latest buy time that these rows can judge. It is infinite unless the longest of them was cut short."""
    return float(lengths.max()) if cut.any() and lengths[cut].max() == lengths.max() else math.inf
