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

    Each figure is per resolved forecast, and each bound is what is promised for its expectation, whatever the outcomes.
    A bound is None where nothing is promised, or where it is too wide to say anything.

    Attributes
    ----------
    issued, resolved, open, expired : int
        The forecasts so far, those that were learned from, those that wait, and those that waited in vain.
    error : float
        The calibration error, on the forecaster's own cells.
    bound : float or None
        For that error.
    promise : str
        The bounds and their assumptions in words, with about how many outcomes a missing one needs.
    harm, harm_bound : float or None
        The issued forecasts' Brier score less the raw score's. It is below 0 where recalibrating has helped. Only the
        two recalibrators have one.
    regret, regret_bound : float or None
        The swap regret, in the units of the decision, with costs by row too.
    groups : tuple of GroupStatus
    inputs : tuple of InputStatus
    voided : int
        The forecasts that a ledger was told would get no outcome.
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
    harm: float | None = None
    harm_bound: float | None = None
    regret: float | None = None
