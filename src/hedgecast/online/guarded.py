"""What the two recalibrators share around their kernels: a tracker, its gates, and a guard that holds the claims."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.online.claims import Claims
from hedgecast.online.exploring import Exploring
from hedgecast.online.kernels import claims
from hedgecast.online.kernels.recalibrator import WEIGHT
from hedgecast.saving import require
from hedgecast.stream.algorithm import Algorithm
from hedgecast.stream.counts import Counts
from hedgecast.stream.fairness.watch import Advice
from hedgecast.stream.layout import Layout
from hedgecast.stream.records import RecordMaker


class Guarded(Algorithm):
    """A subclass brings the kernels, lays out a record and a state, and gives the bound on its calibration error.

    Attributes
    ----------
    claims : Claims
    record : Layout
        It has the claims' ticket from `ticket_at` on.
    """

    WARM_UP_ROWS: ClassVar[int]  # At a time.

    exploring: Exploring | None
    claims: Claims
    record: Layout
    ticket_at: int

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

    def warm_up(self, start_records: RecordMaker, outcomes: Ints) -> None:
        """Train the tracker on history."""
        for start in range(0, len(outcomes), self.WARM_UP_ROWS):
            rows = slice(start, min(start + self.WARM_UP_ROWS, len(outcomes)))
            self.track(start_records(rows), outcomes[rows])
        # History without its delays flatters the fast maps, so it decides only how far to trust the raw score.
        weights = self.state.experts[:, WEIGHT]
        weights[1:] = weights[1:].mean()

    def heed(self, advice: Advice) -> None:
        self.claims.heed(self.state, advice, self.learned)

    def passes_the_score(self) -> bool:
        return bool(self.state.versus[claims.PASSES])

    def note_amounts(self, records: Floats, amounts: Floats) -> None:
        self.claims.note_amounts(records[:, self.ticket_at :], amounts)

    def record_range(self) -> tuple[Floats, Floats]:
        groups = len(self.groups.numbers) if self.groups else 0
        return self.record.range(last_group=groups, **self.claims.limits_of_ticket(self.n_cells))

    def restore(self, saved: dict[str, Any], counts: Counts) -> None:
        super().restore(saved, counts)
        require(abs(self.state.experts[:, WEIGHT].sum() - 1) < 1e-9, "the experts' weights do not sum to 1")

    def _add_ticket(self, claims: Claims) -> None:
        """For a `record` that has been laid out as far as that."""
        self.claims = claims
        self.ticket_at = self.record.part(claims.ticket)
        self.choice_at = claims.choice_in(self.ticket_at)
        self.actions = claims.actions_in(self.ticket_at)

    def _with_new_tickets(self, records: Floats, rest: Floats) -> Floats:
        """Once it has been laid out for another decision: start its swaps afresh, and leave the open rows unpriced."""
        self.state = self.claims.carried_over(self.state)
        tickets = self.claims.unpriced_tickets(records[:, self.ticket_at + claims.CELL])
        return np.hstack((records[:, : self.ticket_at], tickets, rest))
