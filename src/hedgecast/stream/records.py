"""An algorithm's records: starting them from a row's inputs, and reading them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, Ints, Scale, binary_scores, on_working_scale
from hedgecast.inputs.spans import Span
from hedgecast.kinds import Binary, Classes, Kind
from hedgecast.stream.groups import Groups
from hedgecast.stream.hiding import Choices

if TYPE_CHECKING:
    from hedgecast.decide.decision import Decision


RecordMaker: TypeAlias = Callable[[slice], Floats]
# The places in the default record.
FORECAST = 0
SCORE = 1


class Actions(NamedTuple):
    """The `place` in a record of the best action's number, or of -1. For each number, its name and whether it hides."""

    place: int
    names: tuple[Any, ...]
    hide: tuple[bool, ...]


class Recording:
    """That part of an `Algorithm`, which describes the attributes. The defaults suit the record `[forecast, score]`."""

    takes_score = True
    gives_vector = False
    n_models = 1
    n_classes = 2
    record_width = 2
    scale: Scale = "probability"
    groups: Groups | None = None
    choice_at: slice | None = None
    actions: Actions | None = None
    period: Span | None = None

    @property
    def kind(self) -> Kind:
        """What it forecasts."""
        return Classes(self.n_classes) if self.gives_vector else Binary()

    @property
    def score_at(self) -> slice | None:
        """The places of an issued record that hold the raw score: the chance of a yes, or that of each class."""
        is_chance = self.takes_score and self.kind == Binary() and self.scale != "logit"
        return slice(SCORE, SCORE + 1) if is_chance and self.record_width > SCORE else None

    def start_record(self, score: Any, groups: Any, remember: bool) -> Floats:
        """Check one row's inputs, and start its record. Only with `remember` may a new label be kept."""
        self.refuse_unused(score, groups)
        record = np.zeros(self.record_width)
        if self.takes_score:
            record[SCORE] = self.kind.read_score(score, self.scale)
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

    def record_range(self) -> tuple[Floats, Floats]:
        """Two arrays as wide as a record: the least that each place can hold, and the most. See `ranges`."""
        low, high = self.kind.forecast_range
        return np.full(self.record_width, float(low)), np.full(self.record_width, float(high))

    def note_amounts(self, records: Floats, amounts: Floats) -> None:
        """Write the checked columns that a decision's costs name into these records, if the algorithm uses them."""

    def note_amounts_of_row(self, record: Floats, amounts: list[float]) -> None:
        """The same, for one."""
        self.note_amounts(record[None], np.array([amounts], np.float64))

    def note_times(self, records: Floats, times: Floats | float) -> None:
        """Write the time of one forecast, or of each of several, into its record, if the algorithm has a `period`."""

    def change_decision(self, decision: "Decision | None", records: Floats) -> Floats:
        """Hear that another decision chooses the actions from now on. Return the open `records`, laid out for it."""
        return records

    def given_scores(self, p: Any) -> Floats:
        """All of a batch's scores, checked and on their stated scale, as a ledger stores them."""
        return self.kind.read_scores(p, self.scale)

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
        """The numbers of each row's groups, for an algorithm that has some."""
        return np.empty((len(records), 0), np.int64)

    def checked_scores(self, p: Any) -> Floats:
        """A batch's scores as a record has them. A yes's is a probability or a logit."""
        if p is None:
            raise InputError("this forecaster needs the scores p")
        if not self.kind.is_probability:
            return self.given_scores(p)
        return on_working_scale(binary_scores(p, self.scale), self.scale)[0]

    def refuse_unused(self, score: Any, groups: Any) -> None:
        """Refuse groups and, unless it `takes_score`, a score."""
        if groups is not None:
            raise InputError("this forecaster takes no groups: a recalibrator does, with groups=[...]")
        if score is not None and not self.takes_score:
            raise InputError(
                "this forecaster takes no score: call forecast(), distribution() and replay(y=y) without one"
            )
