"""What a forecaster hands back."""

from dataclasses import dataclass
from typing import Any

from hedgecast.results import Shown


@dataclass(frozen=True, init=False)
class Issued:
    """A forecast: its `id` for `observe`, the probability or vector `p`, and the `action` under a decision."""

    id: Any
    p: Any
    action: Any

    def __init__(self, id: Any, p: Any, action: Any = None) -> None:
        # A frozen dataclass's own __init__ would take a sixth of a whole round.
        fields = self.__dict__
        fields["id"] = id
        fields["p"] = p
        fields["action"] = action


@dataclass(frozen=True)
class GroupStatus:
    """The error and the promise for the rows whose `attribute` is `label`. `bound` is None if it says nothing."""

    attribute: str
    label: Any
    resolved: int
    error: float
    bound: float | None


@dataclass(frozen=True)
class InputStatus:
    """What one feature or one further model has been worth.

    Attributes
    ----------
    name : str
    gain : float
        About how much higher the log loss per row would have been without its part of each forecast. Inputs that
        say the same thing share the credit.
    earned : bool
        Whether that gain stands out from the noise.
    """

    name: str
    gain: float
    earned: bool


@dataclass(frozen=True, repr=False)
class Status(Shown):
    """Where a forecaster stands.

    `error` is its calibration error over the resolved forecasts, on its own cells, and `bound` is what it
    promises for the expectation of that error. `bound` is None where nothing is promised, or where the promise
    says nothing yet; `promise` puts the claim and its assumptions in words. With a decision,
    `regret_bound` is the promise for the expected swap regret per round. `voided` counts the forecasts that a
    ledger was told would get no outcome.
    """

    issued: int
    resolved: int
    open: int
    expired: int
    error: float
    bound: float | None
    promise: str
    regret_bound: float | None = None
    groups: tuple[GroupStatus, ...] = ()
    inputs: tuple[InputStatus, ...] = ()
    voided: int = 0
