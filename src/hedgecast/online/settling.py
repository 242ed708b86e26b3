"""The one rule for when a forecast closes, and what is then learned from it.

A forecast closes when its outcome arrives or, if there is a deadline, just after that. Whatever closes at time t
informs the forecasts issued strictly after t.
"""

import math
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Bools, Floats, Ints

OnExpiry: TypeAlias = Literal["drop"] | int

UNKNOWN = -1  # In place of an outcome.


class Closing(NamedTuple):
    """For each forecast: when it closes, whether it has `expired` by then, and the `outcome` to learn, if any."""

    time: Floats
    expired: Bools
    outcome: Ints

    def take(self, rows: Any) -> "Closing":
        """Some of the forecasts."""
        return Closing(self.time[rows], self.expired[rows], self.outcome[rows])


@dataclass(frozen=True)
class Settling:
    """When forecasts close.

    Attributes
    ----------
    age : float
        How long an outcome is waited for, in the stream's unit of time. It is infinite if there is no deadline.
    waits : bool
        Whether a forecast stays open until that age even if its outcome has come.
    silence : int
        The outcome that an expired forecast is taken to have had, or UNKNOWN to learn nothing from it.
    """

    age: float = math.inf
    waits: bool = False
    silence: int = UNKNOWN

    @classmethod
    def of(
        cls, settle_after: float | timedelta | None, expire_after: float | timedelta | None, on_expiry: OnExpiry
    ) -> Self:
        """The rule that a forecaster's options describe."""
        if settle_after is not None and expire_after is not None:
            raise InputError("settle_after already expires silent rows: leave out expire_after")
        age = expire_after if settle_after is None else settle_after
        if age is None:
            if on_expiry != "drop":
                raise InputError("on_expiry needs settle_after, the age at which silence counts")
            return cls()
        length = age.total_seconds() if isinstance(age, timedelta) else age
        return cls(length, settle_after is not None, UNKNOWN if on_expiry == "drop" else int(on_expiry))

    @property
    def has_deadline(self) -> bool:
        """Whether a forecast ever stops waiting."""
        return self.age < math.inf

    def is_late(self, issued: Any, known: Any) -> Any:
        """Whether outcomes that are known at these times come too late. It takes numbers or arrays."""
        return known > issued + self.age

    def deadline(self, issued: Any) -> Any:
        """The first moment at which an outcome is late. It takes a number or an array."""
        next_float: Any = np.nextafter if isinstance(issued, np.ndarray) else math.nextafter
        return next_float(issued + self.age, math.inf)

    def closing(self, issued: Floats, known: Floats, outcome: Ints) -> Closing:
        """How forecasts close. An outcome that has not come is known at infinity."""
        if not self.has_deadline:
            return Closing(known, np.zeros(len(known), bool), outcome)
        expired = self.is_late(issued, known)
        time = np.where(expired | self.waits, self.deadline(issued), known)
        return Closing(time, expired, np.where(expired, self.silence, outcome))
