"""The one rule for when a forecast closes, and what is then learned from it.

A forecast closes when its outcome arrives or, if there is a deadline, just after that. Whatever closes at time t
informs the forecasts issued strictly after t.

A forecast that *waits* closes only when it settles, even if its outcome has come. Meanwhile it passes a few
checkpoints, at which an algorithm may glimpse whether the outcome is known yet.
"""

import math
import sys
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Bools, Floats, Ints
from hedgecast.jit import lean
from hedgecast.kinds import Kind

Outcomes: TypeAlias = Floats  # Of any kind. In place of one there may be UNKNOWN or VOID.
OnExpiry: TypeAlias = Literal["drop"] | int

# These two lie below the outcomes of every kind.
UNKNOWN = -math.inf
VOID = -sys.float_info.max  # The outcome is known never to come. Its forecast closes then, and teaches nothing.
NO_CLASS, VOID_CLASS = -1, -2  # What a kernel that takes a class's number gets for them.
AT_ONCE = -math.inf  # In place of the time of an outcome that has been handed in, and informs the very next forecast.
NO_TIME = math.nan  # In place of a forecast's own settling time.
# An outcome that is held counts as known after all real times, and in the order of the ids. So whatever keeps open
# forecasts by the time at which they are due keeps the held ones in their order too.
HELD_FROM = 2.0**900
MOST_IDS = 2.0**52

CHECKPOINTS = (1 / 128, 1 / 32, 1 / 8, 1 / 4, 1 / 2, 3 / 4)  # As shares of the wait.
STAGES = len(CHECKPOINTS)


class Closing(NamedTuple):
    """For each forecast: when it closes, whether it has `expired` by then, and the `outcome` to learn, if any.

    `settles` is the end of its wait, or NaN if it does not wait.
    """

    time: Floats
    expired: Bools
    outcome: Outcomes
    settles: Floats

    def take(self, rows: Any) -> "Closing":
        """Some of the forecasts."""
        return Closing(self.time[rows], self.expired[rows], self.outcome[rows], self.settles[rows])


@dataclass(frozen=True)
class Settling:
    """When forecasts close.

    Attributes
    ----------
    age : float
        How long an outcome is waited for, in the stream's unit of time. It is infinite if there is no deadline.
    waits : bool
        Whether a forecast stays open until that age even if its outcome has come.
    silence : float
        The outcome that an expired forecast is taken to have had, or UNKNOWN to learn nothing from it.
    """

    age: float = math.inf
    waits: bool = False
    silence: float = UNKNOWN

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
        if on_expiry == "drop":
            return cls(length, settle_after is not None)
        return cls(length, True, int(on_expiry))  # Silence is known last, so the other outcomes must wait for it.

    @property
    def has_deadline(self) -> bool:
        """Whether a forecast ever stops waiting."""
        return self.age < math.inf

    def belies_silence(self, outcome: Any) -> Any:
        """Whether silence stands for an outcome and this one, or each of an array, is another."""
        return (self.silence != UNKNOWN) & is_outcome(outcome) & (outcome != self.silence)

    def closing_of(self, issued: float, known: float, settle_at: float) -> tuple[float, bool, float]:
        """For one forecast: the `time`, `expired` and `settles` of `Closing`."""
        return _closing_of(self.age, self.waits, float(issued), float(known), settle_at)

    def closing(self, issued: Floats, known: Floats, outcome: Outcomes, settle_at: Floats) -> Closing:
        """How forecasts close. An outcome that has not come is known at infinity."""
        time, settles = np.empty((2, len(issued)))
        expired = np.empty(len(issued), bool)
        _fill_closing(self.age, self.waits, issued, known, settle_at, time, expired, settles)
        learned = np.where(expired, self.silence, outcome) if self.has_deadline else outcome
        if (void := outcome == VOID).any():
            time[void] = np.nextafter(np.minimum(time, known)[void], -math.inf)
            return Closing(time, expired & ~void, np.where(void, UNKNOWN, learned), settles)
        return Closing(time, expired, learned, settles)


def is_outcome(outcomes: Any) -> Any:
    """Whether a value, or each of an array, is neither UNKNOWN nor VOID."""
    return outcomes > VOID


def are_possible(outcomes: Outcomes, kind: Kind) -> bool:
    """Whether each is one that this kind can have, or stands in for one."""
    return bool((((outcomes >= kind.lowest) & (outcomes <= kind.highest)) | (outcomes <= VOID)).all())


def as_classes(outcomes: Outcomes) -> Ints:
    """Each class's number, or NO_CLASS."""
    return np.where(is_outcome(outcomes), outcomes, NO_CLASS).astype(np.int64)


def held_until(ids: Any) -> Any:
    """The time that stands for being held, for an id or an array of them."""
    return HELD_FROM * (1 + ids / MOST_IDS)


def id_held_until(time: float) -> int:
    """The reverse."""
    return int((time / HELD_FROM - 1) * MOST_IDS)


def is_held(known: Any) -> Any:
    """Whether a time, or each of an array, stands for being held."""
    return (known >= HELD_FROM) & (known < math.inf)


def checkpoints(issued: Any, settles: Any) -> list[Any]:
    """The time of each checkpoint, for numbers or for arrays. It is NaN for a forecast that does not wait."""
    return [issued + share * (settles - issued) for share in CHECKPOINTS]


@lean
def _closing_of(age: float, waits: bool, issued: float, known: float, settle_at: float) -> tuple[float, bool, float]:
    if HELD_FROM <= known < math.inf:
        return known, False, math.nan
    # A forecast's own settling time takes the place of the age.
    has_own_time = not math.isnan(settle_at)
    end = settle_at if has_own_time else issued + age
    expired = age < math.inf and known > end
    if not (waits or has_own_time):
        return np.nextafter(end, math.inf) if expired else known, expired, math.nan
    # Without a deadline, an outcome that comes after the settling time is still waited for.
    just_after = np.nextafter(end, math.inf)
    return just_after if expired else max(just_after, known), expired, end


@lean
def _fill_closing(
    age: float,
    waits: bool,
    issued: Floats,
    known: Floats,
    settle_at: Floats,
    time: Floats,
    expired: Bools,
    settles: Floats,
) -> None:
    for row in range(len(issued)):
        time[row], expired[row], settles[row] = _closing_of(age, waits, issued[row], known[row], settle_at[row])
