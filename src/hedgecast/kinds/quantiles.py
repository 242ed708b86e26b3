"""Several quantiles of a real number."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.errors import InputError
from hedgecast.inputs.quantiles import LARGEST, pinball_losses, read_quantiles
from hedgecast.kinds.quantity import Quantity


@dataclass(frozen=True)
class Quantiles(Quantity):
    """A forecast has a value for each of the `levels`. No outcome is below the `least`."""

    levels: tuple[float, ...]
    least: float = -LARGEST

    measure = "pinball loss"

    @property
    def lowest(self) -> float:
        return self.least

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.levels),)

    @property
    def suffixes(self) -> list[str]:
        """What tells the columns of a forecast apart."""
        return [f"q{level:g}" for level in self.levels]

    def read_scores(self, p: Any, scale: object) -> Floats:
        if p is None:
            raise InputError("this forecaster needs the model's quantiles, or its point forecast")
        return read_quantiles(p, len(self.levels))

    def losses(self, y: Floats, forecasts: Floats) -> Floats:
        return pinball_losses(y, forecasts, np.array(self.levels))
