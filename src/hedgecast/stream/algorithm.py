"""What a forecasting algorithm provides. It knows nothing of time, ids or files."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

from hedgecast.inputs.arrays import Floats
from hedgecast.stream.counts import Counts
from hedgecast.stream.draws import Draws
from hedgecast.stream.features import TakingFeatures
from hedgecast.stream.records import Recording
from hedgecast.stream.storing import Storing

if TYPE_CHECKING:
    from hedgecast.measure.intervals import Estimate
    from hedgecast.online.results import CapacityStatus, GroupStatus, InputStatus
    from hedgecast.stream.fairness.watch import Advice


FAIR_DRAW = "if no outcome, nor whether it is reported, depends on the forecast's random draw"
NEEDS_NO_DELAY = "no promise: the proof needs each outcome before the next forecast, and some were delayed"


@dataclass(frozen=True)
class Kernels:
    """An algorithm's functions. Decorate all with `kernel` to compile them, or leave all as plain Python.

    Attributes
    ----------
    distribution : callable or None
        `(state, record, most_open)` gives an array of the values that the forecast may take, and an array of their
        chances. It leaves the state alone. `most_open` is the most forecasts that have ever been open at once.
    issue : callable
        `(state, record, draw, most_open)` picks one of those values by `draw`, a uniform number from 0 to 1. It
        writes the forecast at the start of the record, and returns it (or 0.0, for a vector).
    update : callable
        `(state, record, outcome, n_open)` learns the outcome of the forecast that has this record, while `n_open`
        others are open.
    glimpse : callable, optional
        `(state, record, stage, outcome, most_open)` hears, at each checkpoint of a forecast that waits to settle,
        its outcome if that is known by then, and otherwise -1 for a class or minus infinity for a number.
    drop : callable, optional
        `(state, record)` hears that a forecast has closed with nothing to learn.
    overrule : callable, optional
        `(state, record, given, most_open)` follows `issue` where a ledger has issued the forecast already. It writes
        that one, `given` as an array, at the start of the record. Without this kernel, that is all that is done.
    act : callable, optional
        `(state, record, draw, most_open)` comes after those, if the algorithm has a `choice_at`. It writes the choice
        there by a draw of its own, unless one is there already, and returns whether that hides the outcome. If so,
        the forecast has closed, and no other kernel hears of it again.
    """

    distribution: Callable[..., tuple[Floats, Floats]] | None
    issue: Callable[..., float]
    update: Callable[..., None]
    glimpse: Callable[..., None] | None = None
    drop: Callable[..., None] | None = None
    overrule: Callable[..., None] | None = None
    act: Callable[..., bool] | None = None


@dataclass(frozen=True)
class Assessment:
    """An algorithm's own account of itself. `Status` describes most of the attributes.

    Attributes
    ----------
    mean_stake : float
        The most that the action could matter, per row. A bound on a cost says nothing unless it is less.
    whole_cost, whole_brier : float
        What the raw score and its actions have lost, per row. A bound that is more says nothing either.
    caveats : tuple of str
        Sentences on what the figures and the bounds leave out.
    lapse : str
        If not empty, why the bounds' assumptions have failed, so that none is to be stated.
    """

    error: float
    bound: float | None = None
    promise: str = "no promise"
    regret_bound: float | None = None
    groups: "tuple[GroupStatus, ...]" = ()
    inputs: "tuple[InputStatus, ...]" = ()
    harm: float | None = None
    harm_bound: float | None = None
    regret: float | None = None
    mean_stake: float = math.inf
    caveats: tuple[str, ...] = ()
    lapse: str = ""
    extra_cost: float | None = None
    extra_cost_bound: float | None = None
    saving: "Estimate | None" = None
    whole_cost: float = math.inf
    whole_brier: float = math.inf
    capacity: "tuple[CapacityStatus, ...]" = ()


class Algorithm(Recording, TakingFeatures, Storing, ABC):
    """The mathematics of a forecaster. A subclass sets `kernels`, makes its `state` in `__init__`, and writes `assess`.

    The rest suits a yes-or-no forecast from one score, whose *record* is `[forecast, score]`. A record is a row of
    floats that is started from the inputs, filled in by `issue`, and handed back to `update`.

    Attributes
    ----------
    kernels : Kernels
    state : named tuple of arrays
        All that is learned, in float64 or int64. The kernels change the arrays in place.
    takes_score, gives_vector : bool
        Whether a forecast starts from a model's score, and whether it has one entry per class.
    n_classes, record_width : int
    scale : str
        What the scores are.
    groups : Groups or None
        The labels that it tells apart.
    kind : Kind
        What it forecasts. By default that is `Binary` or, if it `gives_vector`, `Classes`. For a number, set it to
        `Quantity()`.
    learns_on_arrival : bool
        Whether it learns outcomes in the order in which they come. Otherwise their order is the stream's own.
    saved_as : mapping
        The name in a saved file of any array of `state` that has another there.
    choice_at : slice or None
        If its actions are limited or may hide the outcome: the places of a record in which it writes its choice.
    period : Span or None
        That of its capacity, if it has one.
    actions : Actions or None
        If a decision acts on its forecasts, and its records say how.

    Examples
    --------
    >>> from collections import namedtuple
    >>> import numpy as np
    >>> import hedgecast as hc
    >>> from hedgecast.online.algorithm import FORECAST
    >>> def say_half(state, record, draw, most_open):
    ...     record[FORECAST] = 0.5
    ...     return 0.5
    >>> class Coin(Algorithm):
    ...     kernels = Kernels(lambda *_: (np.array([0.5]), np.ones(1)), say_half, lambda *_: None)
    ...     def __init__(self):
    ...         self.state = namedtuple("State", [])()
    ...     def assess(self, counts):
    ...         return Assessment(error=float("nan"))
    >>> hc.Forecaster(Coin()).replay([0.1, 0.9], [0, 1])
    array([0.5, 0.5])
    """

    kernels: ClassVar[Kernels]
    learns_on_arrival: ClassVar[bool] = False

    @abstractmethod
    def assess(self, counts: Counts) -> Assessment:
        """The calibration error so far, and what is promised for it."""

    def record_of(self, score: Any, groups: Any, features: Any, amounts: list[float] | None, remember: bool) -> Floats:
        """Check all of one row's inputs, and start its record. A new label is kept only if the rest is sound."""
        cells = self.read_features(features) if features is not None or self.takes_features else None
        record = self.start_record(score, groups, remember)
        if cells:
            record[self.feature_places()] = cells
        if amounts is not None:
            self.note_amounts_of_row(record, amounts)
        return record

    def outlook(self, counts: Counts, resolved: int) -> Assessment:
        """The bounds that there will be once this many forecasts are resolved, if the delays stay as they are."""
        issued = counts.issued + resolved - counts.resolved
        return self.assess(replace(counts, issued=issued, sum_open=counts.sum_open * issued // max(counts.issued, 1)))

    def heed(self, advice: "Advice") -> None:
        """Hear what the stream has found of how outcomes come. It is handed only those that are fair in any case."""

    def passes_the_score(self) -> bool:
        """Whether that has made it issue the raw score for now."""
        return False

    def draws_from(self, seed: int | None) -> Draws:
        """The random draws that `issue` is given."""
        return Draws(seed)

    def knows_well(self, group: int) -> bool:
        """Whether it has learned much of the group with this number, and so from many rows."""
        return False

    def overshoot(self) -> float:
        """How far a solver has fallen short so far. The promised bound must allow for it."""
        return 0.0


def promise_without_delay(error: float, bound: float, counts: Counts) -> Assessment:
    """For an algorithm whose proof needs each outcome before the next forecast."""
    if counts.most_open:
        return Assessment(error, None, NEEDS_NO_DELAY)
    return Assessment(error, bound, f"the expected error is within the bound, {FAIR_DRAW}")
