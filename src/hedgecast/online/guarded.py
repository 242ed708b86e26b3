"""What the two recalibrators share around their kernels: a tracker, its gates, and a guard that holds the claims."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from hedgecast.decide.decision import Decision
from hedgecast.inputs.arrays import Floats, Ints, Scale
from hedgecast.online.claims import Claims
from hedgecast.online.context import Contextual
from hedgecast.online.exploring import Exploring
from hedgecast.online.kernels import claims
from hedgecast.online.kernels.recalibrator import WEIGHT
from hedgecast.online.pacing import Pacing
from hedgecast.online.results import statuses_of
from hedgecast.saving import require
from hedgecast.stream.algorithm import Assessment
from hedgecast.stream.counts import Counts
from hedgecast.stream.fairness.watch import Advice
from hedgecast.stream.groups import Groups
from hedgecast.stream.hiding import RAW_TAKEN, TAKEN
from hedgecast.stream.layout import Layout
from hedgecast.stream.records import RecordMaker
from hedgecast.stream.storing import Ranges


class Setup(NamedTuple):
    """The checked options that both take."""

    decision: Decision | None
    groups: Groups
    features: list[str]
    cost_features: list[str]
    scale: Scale
    exploring: Exploring | None
    pacing: Pacing | None


class Guarded(Contextual):
    """A subclass brings the kernels, lays out a record and a state, and gives the bound on its calibration error.

    Attributes
    ----------
    claims : Claims
    record : Layout
        It has the claims' ticket from `ticket_at` on.
    """

    WARM_UP_ROWS: ClassVar[int]  # At a time.

    groups: Groups
    pacing: Pacing | None
    claims: Claims
    record: Layout
    ticket_at: int

    def __init__(self, setup: Setup, grouped_heads: bool) -> None:
        self.groups = setup.groups
        self.scale = setup.scale
        self.exploring = setup.exploring
        self.pacing = setup.pacing
        self.period = setup.pacing.period if setup.pacing else None
        self._take_inputs(setup.features, setup.cost_features, setup.groups.attributes if grouped_heads else [])

    @property
    @abstractmethod
    def n_cells(self) -> int:
        """How many cells or regions the error is measured on."""

    @property
    @abstractmethod
    def learned(self) -> float:
        """The outcomes that the tracker has learned since it was last reset."""

    @abstractmethod
    def track(self, records: Floats, outcomes: Ints) -> None:
        """Train the tracker on rows for which no forecast is issued."""

    @abstractmethod
    def reset_tracker(self) -> None:
        """Forget all but the guard's sums."""

    @abstractmethod
    def take_tracker_of(self, other: Any) -> None:
        """For a fresh one: start from the tracker of another, which takes the same inputs."""

    @abstractmethod
    def by_group(self, counts: Counts) -> tuple[Floats, Floats, Floats]:
        """For each group, by its number: its resolved rows, its error, and the bound on that."""

    def assess(self, counts: Counts) -> Assessment:
        groups = statuses_of(self.groups, *self.by_group(counts)) if self.groups.numbers else ()
        return replace(self.outlook(counts, counts.resolved), groups=groups, inputs=self._worth_of_inputs())

    def warm_up(self, start_records: RecordMaker, outcomes: Ints) -> None:
        """Train the tracker on history."""
        for start in range(0, len(outcomes), self.WARM_UP_ROWS):
            rows = slice(start, min(start + self.WARM_UP_ROWS, len(outcomes)))
            self.track(start_records(rows), outcomes[rows])
        # History without its delays flatters the fast maps, so it decides only how far to trust the raw score.
        weights = self.state.experts[:, WEIGHT]
        weights[1:] = weights[1:].mean()
        self._doubt_the_weights()

    def heed(self, advice: Advice) -> None:
        self.claims.heed(self.state, advice, self.learned)

    def passes_the_score(self) -> bool:
        return bool(self.state.versus[claims.PASSES])

    def note_amounts(self, records: Floats, amounts: Floats) -> None:
        self.note_amounts_of_row(records.T, amounts.T)

    def note_amounts_of_row(self, record: Floats, amounts: Any) -> None:
        """It serves a batch too, with a column in place of each number."""
        self._note_cost_features(record, amounts)
        self.claims.note_amounts(record, self.ticket_at, amounts)

    def note_times(self, records: Floats, times: Floats | float) -> None:
        if self.pacing:
            self.pacing.note_times(records[..., self.claims.ration_in(self.ticket_at)], times)

    def note_plan(self, records: Floats, own: Ints, raw: Ints) -> None:
        """Under a capacity: give these records the actions that were shared out among them, and the raw score's."""
        rations = records[:, self.claims.ration_in(self.ticket_at)]
        rations[:, [TAKEN, RAW_TAKEN, claims.IS_PLANNED]] = np.column_stack((own, raw, np.ones(len(own))))

    def group_numbers_in(self, records: Floats) -> Ints:
        return records[:, self._groups_at].astype(np.int64)

    def ranges(self, counts: Counts) -> Ranges:
        return super().ranges(counts) | self.claims.ranges()

    def record_range(self) -> tuple[Floats, Floats]:
        return self.record.range(last_group=len(self.groups.numbers), **self.claims.limits_of_ticket(self.n_cells))

    def restore(self, saved: dict[str, Any], counts: Counts) -> None:
        super().restore(saved, counts)
        require(abs(self.state.experts[:, WEIGHT].sum() - 1) < 1e-9, "the experts' weights do not sum to 1")

    def _add_ticket(self, claims: Claims) -> None:
        """For a `record` that has been laid out as far as that. The numbers of its groups follow."""
        self.claims = claims
        self.ticket_at = self.record.part(claims.ticket)
        self.choice_at = claims.choice_in(self.ticket_at)
        self.actions = claims.actions_in(self.ticket_at)
        self._groups_at = slice(self.record.field(1, "last_group", len(self.groups.attributes)), self.record.width)

    def _with_new_tickets(self, records: Floats, rest: Floats) -> Floats:
        """Once it has been laid out for another decision: start its swaps afresh, and leave the open rows unpriced."""
        self.state = self.claims.carried_over(self.state)
        tickets = self.claims.unpriced_tickets(records[:, self.ticket_at + claims.CELL])
        return np.hstack((records[:, : self.ticket_at], tickets, rest))
