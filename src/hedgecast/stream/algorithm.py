"""What a forecasting algorithm provides. It knows nothing of time, ids or files."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Bools, Floats, Ints, Scale, binary_scores, on_working_scale, one_score, scores
from hedgecast.inputs.labels import Classes, Label, one_outcome, outcomes
from hedgecast.saving import stored_array
from hedgecast.stream.draws import Draws
from hedgecast.stream.groups import Groups
from hedgecast.stream.hiding import Choices
from hedgecast.stream.settling import Outcomes

if TYPE_CHECKING:
    from hedgecast.decide.decision import Decision
    from hedgecast.measure.intervals import Estimate
    from hedgecast.online.results import GroupStatus, InputStatus
    from hedgecast.stream.fairness.watch import Advice

RecordMaker: TypeAlias = Callable[[slice], Floats]
Ranges: TypeAlias = dict[str, tuple[Any, Any]]

# The places in the default record.
FORECAST = 0
SCORE = 1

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
        its outcome if that is known by then, and otherwise -1.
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


class Actions(NamedTuple):
    """The `place` in a record of the best action's number, or of -1. For each number, its name and whether it hides."""

    place: int
    names: tuple[Any, ...]
    hide: tuple[bool, ...]


@dataclass(slots=True)
class Counts:
    """What a stream has done so far.

    Attributes
    ----------
    issued, n_open, expired : int
        The forecasts issued, those that are open now, and those that closed without an outcome.
    voided : int
        Those that a ledger was told would get no outcome.
    dropped : int
        Those, the hidden ones, those set aside, and the expired ones from which nothing was learned.
    most_open, sum_open : int
        The largest number that were open when one was issued, and the sum of those numbers.
    hidden : int
        Those whose action hid their outcome. They close as they are issued.
    set_aside : int
        Those that closed with an outcome, or with silence for one, which it was not fair to learn.
    """

    issued: int = 0
    n_open: int = 0
    expired: int = 0
    voided: int = 0
    dropped: int = 0
    most_open: int = 0
    sum_open: int = 0
    hidden: int = 0
    set_aside: int = 0

    @property
    def resolved(self) -> int:
        """The forecasts that have been learned from."""
        return self.issued - self.n_open - self.dropped

    def add_void(self, forecasts: int) -> None:
        """This many were issued, of which nothing else is known."""
        self.issued += forecasts
        self.voided += forecasts
        self.dropped += forecasts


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


class Algorithm(ABC):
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
    outcome_type : type
        An outcome is a class's number, in int64, or else a quantity of 0 or more, in float64.
    learns_on_arrival : bool
        Whether it learns outcomes in the order in which they come. Otherwise their order is the stream's own.
    saved_as : mapping
        The name in a saved file of any array of `state` that has another there.
    choice_at : slice or None
        If it chooses actions that may hide the outcome: the places of a record in which it writes its choice.
    actions : Actions or None
        If a decision acts on its forecasts, and its records say how.

    Examples
    --------
    >>> from collections import namedtuple
    >>> import hedgecast as hc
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
    saved_as: ClassVar[Mapping[str, str]] = {}
    outcome_type: ClassVar[type[np.number[Any]]] = np.int64
    learns_on_arrival: ClassVar[bool] = False
    state: Any
    takes_score = True
    gives_vector = False
    takes_features = False
    n_models = 1
    n_classes = 2
    record_width = 2
    scale: Scale = "probability"
    groups: Groups | None = None
    choice_at: slice | None = None
    actions: Actions | None = None

    @abstractmethod
    def assess(self, counts: Counts) -> Assessment:
        """The calibration error so far, and what is promised for it."""

    def outlook(self, counts: Counts, resolved: int) -> Assessment:
        """The bounds that there will be once this many forecasts are resolved, if the delays stay as they are."""
        issued = counts.issued + resolved - counts.resolved
        return self.assess(replace(counts, issued=issued, sum_open=counts.sum_open * issued // max(counts.issued, 1)))

    @property
    def gives_probabilities(self) -> bool:
        """Whether its outcomes are classes, so that what it issues can be audited."""
        return self.outcome_type is np.int64

    @property
    def score_at(self) -> slice | None:
        """The places of an issued record that hold the raw score: the chance of a yes, or that of each class."""
        is_chance = self.takes_score and self.n_classes == 2 and self.scale != "logit" and not self.gives_vector
        return slice(SCORE, SCORE + 1) if is_chance and self.record_width > SCORE else None

    def heed(self, advice: "Advice") -> None:  # noqa: B027
        """Hear what the stream has found of how outcomes come. It is handed only those that are fair in any case."""

    def passes_the_score(self) -> bool:
        """Whether that has made it issue the raw score for now."""
        return False

    def draws_from(self, seed: int | None) -> Draws:
        """The random draws that `issue` is given."""
        return Draws(seed)

    def read_outcome(self, y: Any, pos_label: Label | None, classes: Classes | None) -> float:
        """Check one outcome."""
        return one_outcome(y, self.n_classes, pos_label, classes)

    def read_outcomes(self, y: Any, pos_label: Label | None, classes: Classes | None) -> Outcomes:
        """Check a column of them."""
        return outcomes(y, self.n_classes, pos_label, classes)

    def highest_outcome(self) -> float:
        """A kernel does not check an outcome, so one that is loaded must not be higher."""
        return self.n_classes - 1

    def start_record(self, score: Any, groups: Any, remember: bool) -> Floats:
        """Check one row's inputs, and start its record. Only with `remember` may a new label be kept."""
        self.refuse_unused(score, groups)
        record = np.zeros(self.record_width)
        if self.takes_score:
            record[SCORE] = one_score(score, self.scale)
        return record

    def start_records(self, p: Any, groups: Any, y: Any) -> RecordMaker:
        """Check a batch's inputs, which line up with `y`. Return a function that starts the records of a slice."""
        self.refuse_unused(p, groups)
        checked = self.checked_scores(p) if self.takes_score else None

        def start(rows: slice) -> Floats:
            records = np.zeros((rows.stop - rows.start, self.record_width))
            if checked is not None:
                records[:, SCORE] = checked[rows]
            return records

        return start

    def ranges(self, counts: Counts) -> Ranges:
        """The arrays of `state` to save, each with the least and the most that it can hold.

        A kernel does not check its indexes, so these must rule out any loaded value that would lead it astray.
        """
        return dict.fromkeys(self.state._fields, (-sys.float_info.max, sys.float_info.max))

    def record_range(self) -> tuple[Floats, Floats]:
        """Two arrays as wide as a record: the least that each place can hold, and the most. See `ranges`."""
        return np.zeros(self.record_width), np.ones(self.record_width)

    def dump(self, counts: Counts) -> dict[str, Any]:
        """What has been learned, as plain values and arrays."""
        return {self.saved_as.get(name, name): getattr(self.state, name) for name in self.ranges(counts)}

    def restore(self, saved: dict[str, Any], counts: Counts) -> None:
        """Take back what `dump` gave, or raise `InputError`."""
        for name, (low, high) in self.ranges(counts).items():
            array = getattr(self.state, name)
            array[...] = stored_array(saved, self.saved_as.get(name, name), array.shape, low, high, array.dtype)

    def upgraded(self, records: Floats) -> Floats:
        """Stored records in today's layout, where an earlier release had another."""
        return records

    def note_features(self, record: Floats, features: Any) -> None:
        """Check one row's features, and write them into its record."""
        if features is not None:
            raise InputError("this forecaster takes no features: Recalibrator(features=[...]) does")

    def note_amounts(self, records: Floats, amounts: Floats) -> None:  # noqa: B027
        """Write the checked columns that a decision's costs name into these records, if the algorithm uses them."""

    def change_decision(self, decision: "Decision | None", records: Floats) -> Floats:
        """Hear that another decision chooses the actions from now on. Return the open `records`, laid out for it."""
        return records

    def feature_places(self) -> Ints:
        """The places of a record that `note_features` writes."""
        return np.empty(0, np.int64)

    def are_same_features(self, first: Floats, second: Floats) -> bool:
        """Whether two rows have the same features, given what each has in those places."""
        return np.array_equal(first, second)

    def feature_values(self, features: Floats) -> Floats:
        """For rows of what those places hold: a number for each feature, which tells its values apart."""
        return features

    def feature_value_of(self, label: str) -> float:
        """That number for a label."""
        return math.nan

    def feature_columns(self, features: Floats) -> dict[str, Floats]:
        """The same rows, as columns for a person to read."""
        return {f"feature_{place}": column for place, column in enumerate(features.T)}

    def knows_well(self, group: int) -> bool:
        """Whether it has learned much of the group with this number, and so from many rows."""
        return False

    def forget_features(self, records: Floats, is_theirs: Bools) -> None:  # noqa: B027
        """Keep nothing that shows these records' numbers, nor a value that `is_theirs`, unless it is well known."""

    def with_features(self, check_the_rest: Callable[[], RecordMaker], features: Any, y: Any) -> RecordMaker:
        """Check a batch's features, and then its other inputs. Return a function that starts records with both."""
        self.note_features(np.empty(0), features)
        return check_the_rest()

    def given_scores(self, p: Any) -> Floats:
        """All of a batch's scores, checked and on their stated scale, as a ledger stores them."""
        return scores(p, self.scale)

    def main_scores(self, given: Floats) -> Floats:
        """Of those, the ones that the forecasts are judged against."""
        return given

    def classes_in(self, p: Any) -> int:
        """The number of classes for these scores. It differs from `n_classes` only until that is settled."""
        return self.n_classes

    def cells_of(self, p: Floats) -> Ints:
        """The cells on which a backtest sets a model's own error beside this algorithm's."""
        return (p * 20).astype(np.int64) if p.ndim == 1 else p.argmax(axis=1)

    def forecasts_in(self, records: Floats) -> Floats:
        """The forecasts that these records hold."""
        return records[:, : self.n_classes] if self.gives_vector else records[:, FORECAST]

    def choices_in(self, records: Floats) -> Choices | None:
        """The choices that these records hold, if it makes any."""
        return None if self.choice_at is None else Choices.of_cells(records[:, self.choice_at])

    def group_numbers_in(self, records: Floats) -> Ints:
        """The numbers of each row's groups, which are at the end of its record."""
        count = len(self.groups.attributes) if self.groups else 0
        return records[:, records.shape[1] - count :].astype(np.int64)

    def overshoot(self) -> float:
        """How far a solver has fallen short so far. The promised bound must allow for it."""
        return 0.0

    def checked_scores(self, p: Any) -> Floats:
        """A batch of yes-or-no scores, as probabilities or as logits."""
        if p is None:
            raise InputError("this forecaster needs the scores p")
        return on_working_scale(binary_scores(p, self.scale), self.scale)[0]

    def refuse_unused(self, score: Any, groups: Any) -> None:
        """Refuse groups and, unless it `takes_score`, a score."""
        if groups is not None:
            raise InputError("this forecaster takes no groups: Recalibrator(groups=[...]) does")
        if score is not None and not self.takes_score:
            raise InputError(
                "this forecaster takes no score: call forecast(), distribution() and replay(y=y) without one"
            )


def promise_without_delay(error: float, bound: float, counts: Counts) -> Assessment:
    """For an algorithm whose proof needs each outcome before the next forecast."""
    if counts.most_open:
        return Assessment(error, None, NEEDS_NO_DELAY)
    return Assessment(error, bound, f"the expected error is within the bound, {FAIR_DRAW}")
