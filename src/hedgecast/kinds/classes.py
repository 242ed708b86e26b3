"""Probabilities: of a yes, or of each of some classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgecast.inputs import labels
from hedgecast.inputs.arrays import Bools, Floats, Scale, one_score, scores
from hedgecast.kinds.kind import Kind


@dataclass(frozen=True)
class Classes(Kind):
    """A forecast is a chance for each of `n_classes`, and an outcome is a class's number."""

    is_probability = True
    outcome_type = int
    measure = "Brier score"

    n_classes: int

    @property
    def lowest(self) -> float:
        return 0

    @property
    def highest(self) -> float:
        return self.n_classes - 1

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.n_classes,)

    @property
    def forecast_range(self) -> tuple[float, float]:
        return 0, 1

    @property
    def silences(self) -> Sequence[int]:
        return range(self.n_classes)

    @property
    def worst_error(self) -> float:
        return 2

    def read_outcome(
        self, y: Any, pos_label: labels.Label | None = None, classes: labels.Classes | None = None
    ) -> float:
        return labels.one_outcome(y, self.n_classes, pos_label, classes)

    def read_outcomes(
        self,
        y: Any,
        pos_label: labels.Label | None = None,
        classes: labels.Classes | None = None,
        only: Bools | None = None,
    ) -> Floats:
        return labels.outcomes(y, self.n_classes, pos_label, classes, only=only).astype(np.float64)

    def read_score(self, score: Any, scale: Scale) -> float:
        return one_score(score, scale)

    def read_scores(self, p: Any, scale: Scale) -> Floats:
        return scores(p, scale)


@dataclass(frozen=True)
class Binary(Classes):
    """A forecast is the chance of a yes, and an outcome is 0 or 1."""

    n_classes: int = 2

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def worst_error(self) -> float:
        return 1
