"""What was really done with stored rows, and so whose outcomes can be seen."""

import json
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hedgecast.decide.decision import Decision
from hedgecast.inputs.arrays import Bools, Floats, Ints
from hedgecast.ledger import actions
from hedgecast.ledger.schema import StoredRows
from hedgecast.stream.hiding import Choices

COLUMNS: tuple[str, ...] = (*actions.COLUMNS, "propensity", "explored", "taken", "raw_action")  # That `Acted.of` reads.
OVERDUE_SIGMAS = 3.0


@dataclass(frozen=True)
class Acted:
    """Some rows' actions, numbered as the present decision has them, or -1.

    Attributes
    ----------
    issued : Choices
        A row from before the decision hid anything had no chance of being explored.
    taken : array of int
        What was done, which an override makes another action.
    is_overridden, is_taken_hiding : array of bool
    """

    issued: Choices
    taken: Ints
    is_overridden: Bools
    is_taken_hiding: Bools

    @classmethod
    def of(cls, decision: Decision, stored: StoredRows, issued: list[Any]) -> Self:
        """From the stored rows, and the names of the actions that were `issued` with them."""
        is_hiding = np.append(decision.is_hiding, False)
        numbers = decision.numbers_of(issued)
        hidden = is_hiding[numbers]
        propensity = np.where(np.isnan(stored.propensity), ~hidden, stored.propensity)
        taken = decision.numbers_of(taken_with(stored, issued)) if any(stored.taken) else numbers
        raw = np.full(len(numbers), -1)
        if any(stored.raw_action):
            raw = decision.numbers_of(actions.of_cells(stored.raw_action))
        return cls(
            Choices(numbers, propensity, stored.explored, hidden, raw), taken, taken != numbers, is_hiding[taken]
        )

    @property
    def is_unseen(self) -> Bools:
        """Whether each row teaches nothing. One that a person let through had no known chance of that, so is one."""
        return self.issued.hidden | self.is_taken_hiding

    @property
    def is_hidden_by_override(self) -> Bools:
        """Whether the issued action would have shown the outcome, and the one taken hides it."""
        return self.is_taken_hiding & ~self.issued.hidden


class Unanswered:
    """Counts the explored rows whose outcomes are missing, each of which stands for many hidden ones.

    Some have closed with no outcome. Others are open, although the rows beside them have closed. Outcomes come in any
    order, so those are overdue only if they clearly outnumber the ones that have closed ahead of the rows beside them.
    """

    def __init__(self) -> None:
        self._lost, self._behind, self._ahead = np.zeros((3, 2))  # The rows, and those for which they stand.

    def add(self, issued: Choices, has_outcome: Bools, closed: Bools, is_due: Bools) -> None:
        """Add a page's explored rows. One `is_due` if a hidden row in its place would count as closed."""
        sums = (self._lost, closed & ~has_outcome), (self._behind, is_due & ~closed), (self._ahead, closed & ~is_due)
        for total, marked in sums:
            chances = issued.propensity[marked & issued.explored]
            total += len(chances), (1 / chances - 1).sum()

    @property
    def rows(self) -> int:
        """How many they are."""
        return int(self._lost[0] + self._overdue[0])

    @property
    def stand_for(self) -> float:
        """The hidden rows for which they stand."""
        return float(self._lost[1]) + self.overdue_stand_for

    @property
    def overdue_stand_for(self) -> float:
        """Those for which the overdue ones do."""
        return float(self._overdue[1])

    @property
    def _overdue(self) -> Floats:
        excess = np.maximum(self._behind - self._ahead, 0)
        return np.asarray(excess * (excess[0] > OVERDUE_SIGMAS * math.sqrt(self._behind[0] + self._ahead[0])))


def taken_with(stored: StoredRows, issued: list[Any]) -> list[Any]:
    """The name of each row's action, with any override."""
    return [own if text is None else json.loads(text) for own, text in zip(issued, stored.taken, strict=True)]
