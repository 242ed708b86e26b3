"""What was really done with stored rows, and so whose outcomes can be seen."""

import json
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hedgecast.decide.decision import Decision
from hedgecast.inputs.arrays import Bools, Ints
from hedgecast.ledger import actions
from hedgecast.ledger.schema import StoredRows
from hedgecast.stream.hiding import Choices

COLUMNS: tuple[str, ...] = (*actions.COLUMNS, "propensity", "explored", "taken")  # That `Acted.of` reads.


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
        return cls(Choices(numbers, propensity, stored.explored, hidden), taken, taken != numbers, is_hiding[taken])

    @property
    def is_unseen(self) -> Bools:
        """Whether each row teaches nothing. One that a person let through had no known chance of that, so is one."""
        return self.issued.hidden | self.is_taken_hiding

    @property
    def is_hidden_by_override(self) -> Bools:
        """Whether the issued action would have shown the outcome, and the one taken hides it."""
        return self.is_taken_hiding & ~self.issued.hidden


def taken_with(stored: StoredRows, issued: list[Any]) -> list[Any]:
    """The name of each row's action, with any override."""
    return [own if text is None else json.loads(text) for own, text in zip(issued, stored.taken, strict=True)]
