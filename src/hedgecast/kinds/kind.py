"""What every kind of forecast must say."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Bools, Floats, Scale, binary_scores
from hedgecast.inputs.labels import Classes, Label
from hedgecast.inputs.options import real


@dataclass(frozen=True)
class Kind(ABC):
    """How a forecast and its outcome are read, checked, stored, scored and named. Equal kinds can share a history.

    The defaults suit a forecast of one number, from a score that is any number.

    Attributes
    ----------
    is_probability : bool
        Whether its forecasts are chances of classes. Only those are audited, monitored, and watched for fairness.
    outcome_type : type
        That in which a kernel gets an outcome, and a user sees it: int or float.
    forecast_name, measure : str
        What a column of its forecasts is called, and what its `losses` are.
    lowest, highest : float
        Of an outcome. A kernel does not check one, so none that is loaded may lie outside these.
    """

    is_probability: ClassVar[bool] = False
    outcome_type: ClassVar[type] = float
    forecast_name: ClassVar[str] = "forecast"
    measure: ClassVar[str]

    @property
    @abstractmethod
    def lowest(self) -> float:
        """The least outcome."""

    @property
    @abstractmethod
    def highest(self) -> float:
        """The greatest."""

    @property
    def shape(self) -> tuple[int, ...]:
        """That of one forecast."""
        return ()

    @property
    def forecast_range(self) -> tuple[float, float]:
        """The least and the most that a forecast or a score can hold."""
        return self.lowest, self.highest

    @property
    def silences(self) -> Sequence[int]:
        """The outcomes that a forecast's expiry may be taken for."""
        return ()

    @property
    def worst_error(self) -> float:
        """The most that a calibration error can be. A bound that is no less says nothing."""
        return math.inf

    @abstractmethod
    def read_outcome(self, y: Any, pos_label: Label | None = None, classes: Classes | None = None) -> float:
        """Check one outcome."""

    @abstractmethod
    def read_outcomes(
        self, y: Any, pos_label: Label | None = None, classes: Classes | None = None, only: Bools | None = None
    ) -> Floats:
        """Check a column of them. The rows that `only` leaves out are not read, and get any value."""

    def read_score(self, score: Any, scale: Scale) -> float:
        """Check one score."""
        return real(score, "score")

    def read_scores(self, p: Any, scale: Scale) -> Floats:
        """Check a column of them, as they are given and stored."""
        return binary_scores(p, "score", "score")

    def losses(self, y: Floats, forecasts: Floats) -> Floats:
        """Each row's loss, in the `measure`. It judges a kind that is no probability, in a backtest and in a ledger."""
        raise InputError(f"a forecast of a {type(self).__name__.lower()} has no loss of its own to be judged by")

    def check_issued(self, forecasts: Floats) -> None:
        """Refuse forecasts that could be neither stored nor judged."""
        low, high = self.forecast_range
        if not self.is_probability and not (is_sound := (forecasts >= low) & (forecasts <= high)).all():
            raise InputError(
                f"the forecaster's algorithm issued {forecasts[~is_sound][0]:g}, and a forecast must lie from {low:g} "
                f"to {high:g}: it may have diverged"
            )

    def refuse_labels(self, pos_label: Label | None, classes: Classes | None) -> None:
        """For a kind whose outcomes are numbers."""
        if pos_label is not None or classes is not None:
            raise InputError(f"this forecaster's outcome is a {type(self).__name__.lower()}, which has no label")
