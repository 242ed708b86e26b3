"""What a forecaster hands back."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.measure.intervals import Estimate
from hedgecast.results import Shown
from hedgecast.stream.groups import Groups


@dataclass(frozen=True, init=False)
class Issued:
    """A forecast.

    Attributes
    ----------
    id : int or key
        For `observe`.
    p : float or array of float
    action : name, number or None
        What to do, under a decision.
    propensity : float
        The chance that the outcome had of being seen. It is below 1 only where the best action `hides` it.
    explored : bool
        Whether the action is not the best one, but one that was drawn in order to see the outcome.
    """

    id: Any
    p: Any
    action: Any
    propensity: float = 1.0
    explored: bool = False

    def __init__(self, id: Any, p: Any, action: Any = None, propensity: float = 1.0, explored: bool = False) -> None:
        # A frozen dataclass's own __init__ would take a sixth of a whole round.
        fields = self.__dict__
        fields["id"] = id
        fields["p"] = p
        fields["action"] = action
        fields["propensity"] = propensity
        fields["explored"] = explored

    @property
    def quantiles(self) -> Floats:
        """A `QuantileRecalibrator`'s forecast: `p`, which has a value for each level."""
        return np.asarray(self.p)


class Forecasts(np.ndarray[Any, np.dtype[np.float64]]):
    """An array of forecasts that also has the attributes of `Issued`. What is made from it is a plain array.

    Attributes
    ----------
    id : array-like
        A ledger's keys, or a forecaster's ids.
    p : array of float
        The forecasts. A dropped row has NaN.
    action : array or None
        Each row's action, if the forecaster has a decision. A dropped row has None.
    propensity, explored : array
        As in `Issued`. A dropped row has NaN and False.
    raw_action : array or None
        Under a capacity, in a replay: what the raw score would have done within the same limit.
    dropped : tuple of BadRow
        The rows that a ledger's `drop_bad` left out.
    """

    id: Any = None
    action: Any = None
    propensity: Any = None
    explored: Any = None
    raw_action: Any = None
    dropped: tuple[Any, ...] = ()

    @property
    def p(self) -> Floats:
        """The forecasts, as a plain array."""
        return self.view(np.ndarray)

    @classmethod
    def joined(cls, parts: list[Any]) -> "Forecasts":
        """Internal. Several that have actions, one after another."""
        whole = np.concatenate([part.p for part in parts]).view(cls)
        for name in ("id", "action", "propensity", "explored", *["raw_action"] * (parts[0].raw_action is not None)):
            setattr(whole, name, np.concatenate([getattr(part, name) for part in parts]))
        return whole

    def __getitem__(self, rows: Any) -> Any:
        return self.p[rows]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.ndarray.view, (self.p, Forecasts), vars(self)

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state)

    def __repr__(self) -> str:
        return repr(self.p)


@dataclass(frozen=True)
class GroupStatus:
    """The error and the promise for the rows whose `attribute` is `label`. `bound` is None if it says nothing."""

    attribute: str
    label: Any
    resolved: int
    error: float
    bound: float | None


def statuses_of(groups: Groups, rounds: Floats, errors: Floats, bounds: Floats) -> tuple[GroupStatus, ...]:
    """From the figures for each group's number, worst first. A group whose `rounds` are NaN is left out."""
    figures = np.column_stack((rounds, errors, bounds)).tolist()
    found = []
    for (attribute, label), number in groups.numbers.items():
        rows, error, bound = figures[number]
        if not math.isnan(rows):
            found.append(GroupStatus(groups.attributes[attribute], label, int(rows), error, bound))
    return tuple(sorted(found, key=lambda group: (-group.error, group.attribute, str(group.label))))


@dataclass(frozen=True)
class CapacityStatus:
    """How a capacity has been used.

    Attributes
    ----------
    action
        The one that is limited.
    limit, used : int
        In the latest period, which began at `since`.
    since : datetime or float
    periods : int
        All that have had any rows.
    share_used : float
        Of the limits of all those.
    worth : float
        What one more unit would save in a period, by the forecasts of the latest ones, in the decision's units.
    """

    action: Any
    limit: int
    used: int
    since: datetime | float
    periods: int
    share_used: float
    worth: float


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
    extra_cost, extra_cost_bound : float or None
        What the issued actions have cost, less what acting on the raw score would have. Below 0 is a saving. It is in
        the units of the decision, and includes any exploring. Under a capacity, the raw score has the same limit.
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
    hidden : int
        Those whose action hid their outcome. The figures are then estimates for those too.
    saving : Estimate or None
        Where outcomes are hidden: the extra cost with its sign turned, in a 95% interval that may be read at any time.
    held : int
        The reported outcomes that it is not fair to learn yet. Their forecasts count as open, unless they were set
        aside: a ledger's `rebuild` can still learn those.
    why_held : str
        Why, and what would help. It is empty if there is nothing to say. `promise` begins with it.
    setting_needed : str or None
        The one setting that would help: "on_expiry", "settle_after" or "hides".
    is_stalled : bool
        Whether some learning has stopped for a plain cause, so that a person should look.
    measure : str
        That of the harm. For quantiles it is the pinball loss, and the `error` is that of the worst level's coverage.
    capacity : tuple of CapacityStatus
        For each action that is limited.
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
    hidden: int = 0
    extra_cost: float | None = None
    extra_cost_bound: float | None = None
    saving: Estimate | None = None
    held: int = 0
    why_held: str = ""
    setting_needed: str | None = None
    is_stalled: bool = False
    measure: str = "Brier score"
    capacity: tuple[CapacityStatus, ...] = ()
