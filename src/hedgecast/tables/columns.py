"""The roles of a log's columns: which hold the scores, the outcome, the groups and the times."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta

from hedgecast.inputs.arrays import Scale
from hedgecast.inputs.matching import in_words, own_words
from hedgecast.tables import fields
from hedgecast.tables.outcomes import Meanings, spelling


@dataclass(frozen=True)
class Columns:
    """Which columns hold what.

    Attributes
    ----------
    scores : sequence of str
        One for each class, unless they are rival `models`, each of which has `per_model` columns.
    outcome : sequence of str
        One column, or one for each class.
    scale, wanted_scale : Scale
        What the scores are and, if it differs, what to give them as.
    gaps : bool
        Whether a row is kept if only some of the models have a forecast for it.
    reference : sequence of str
        As many columns as `scores`.
    other_models : sequence of str
        Further models' scores for a stream. They follow the first's in `p`, and may be empty.
    amounts : sequence of str
        The columns that a decision's table names. A batch has them as `data`.
    trials : str or None
        With this column, the outcome is a count of yeses. A batch has both as `counts`, and a `y` of 0 for those.
    delay : timedelta or None
        In place of a column `known_at`: how long after its forecast each outcome is known.
    compact : {"dates", "days", "numbers"}
        How to read times such as 20240131.
    """

    scores: Sequence[str] = ()
    outcome: Sequence[str] = ()
    scale: Scale = "probability"
    wanted_scale: Scale | None = None
    models: bool = False
    per_model: int = 1
    gaps: bool = False
    reference: Sequence[str] = ()
    meanings: Meanings = field(default_factory=Meanings)
    weight: str | None = None
    trials: str | None = None
    groups: Sequence[str] = ()
    features: Sequence[str] = ()
    other_models: Sequence[str] = ()
    amounts: Sequence[str] = ()
    settle_at: str | None = None
    cluster: str | None = None
    issued_at: str | None = None
    known_at: str | None = None
    delay: timedelta | None = None
    compact: fields.Compact = "dates"

    def with_positive_second(self) -> "Columns":
        """Of two columns the second is yes. So if `positive` names the class of one, put that one second."""
        said = self.meanings
        if len(self.scores) != 2 or len(self.outcome) != 1 or len(said.positive) != 1 or said.negative:
            return self
        names, yes = own_words(self.scores), in_words(said.positive[0])
        if said.classes:
            names, yes = list(map(spelling, said.classes)), spelling(said.positive[0])
        if yes not in names:
            return self
        step = 1 if names.index(yes) else -1
        meanings = replace(said, positive=(), classes=said.classes[::step])
        return replace(self, scores=self.scores[::step], reference=self.reference[::step], meanings=meanings)

    @property
    def names(self) -> list[str]:
        """Every column that is read."""
        single = [
            self.meanings.predicted,
            self.weight,
            self.trials,
            self.cluster,
            self.issued_at,
            self.known_at,
            self.settle_at,
        ]
        return [
            *self.scores,
            *self.reference,
            *self.groups,
            *self.outcome,
            *self.features,
            *self.other_models,
            *self.amounts,
            *(name for name in single if name is not None),
        ]

    @property
    def width(self) -> int:
        """The number of columns in one forecast."""
        return self.per_model if self.models else len(self.scores)

    @property
    def class_names(self) -> Sequence[str]:
        """The outcome that each column of a forecast stands for. One column needs none."""
        return self.meanings.classes or (self.scores[: self.width] if self.width > 1 else ())
