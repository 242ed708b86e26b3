"""A real number, such as a temperature or a day's demand."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgecast.inputs.arrays import Bools, Floats, as_array, column
from hedgecast.inputs.labels import Classes, Label
from hedgecast.inputs.options import real
from hedgecast.inputs.quantiles import LARGEST
from hedgecast.kinds.kind import Kind


@dataclass(frozen=True)
class Quantity(Kind):
    """A forecast, its score and its outcome are each any number. Forecasts are judged by their squared error."""

    measure = "squared error"

    @property
    def lowest(self) -> float:
        return -LARGEST

    @property
    def highest(self) -> float:
        return LARGEST

    def read_outcome(self, y: Any, pos_label: Label | None = None, classes: Classes | None = None) -> float:
        self.refuse_labels(pos_label, classes)
        return real(y, "y", self.lowest, self.highest)

    def read_outcomes(
        self, y: Any, pos_label: Label | None = None, classes: Classes | None = None, only: Bools | None = None
    ) -> Floats:
        self.refuse_labels(pos_label, classes)
        if only is not None and not only.all():
            y = np.where(only, as_array(y, "y").astype(object), self.highest)
        return column(y, "y", self.lowest, self.highest)

    def read_score(self, score: Any, scale: object) -> float:
        return real(score, "score", -LARGEST, LARGEST)

    def read_scores(self, p: Any, scale: object) -> Floats:
        return column(p, "p", -LARGEST, LARGEST)

    def losses(self, y: Floats, forecasts: Floats) -> Floats:
        return np.asarray((forecasts - y) ** 2)
