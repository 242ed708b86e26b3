"""How long a need lasts, as a time-out sees it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgecast.inputs.arrays import Bools, Floats, times
from hedgecast.inputs.labels import Classes, Label
from hedgecast.inputs.options import real
from hedgecast.kinds.kind import Kind


@dataclass(frozen=True)
class Duration(Kind):
    """A forecast is a buy time. A need that was still going by then has an infinite duration, or any that is longer."""

    forecast_name = "buy_time"
    measure = "cost"

    @property
    def lowest(self) -> float:
        return 0

    @property
    def highest(self) -> float:
        return math.inf

    def read_outcome(self, y: Any, pos_label: Label | None = None, classes: Classes | None = None) -> float:
        self.refuse_labels(pos_label, classes)
        is_endless = y is None or (isinstance(y, float | np.floating) and y == math.inf)
        return math.inf if is_endless else real(y, "duration", 0)

    def read_outcomes(
        self, y: Any, pos_label: Label | None = None, classes: Classes | None = None, only: Bools | None = None
    ) -> Floats:
        self.refuse_labels(pos_label, classes)
        return times(y, "durations").reshape(-1)
