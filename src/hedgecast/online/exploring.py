"""How a recalibrator explores, where its decision's best action would hide the outcome."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from hedgecast.decide.decision import Decision
from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.options import real
from hedgecast.online.kernels import exploring as loops
from hedgecast.saving import require

USUAL_SHARE = 0.02
LEAST_SHARE = 1e-4  # Below this, one explored row would outweigh tens of thousands.


@dataclass(frozen=True)
class Exploring:
    """The usual `share` of hidden rows to explore, the stake `up_to` which to do so, and if a capacity limits it."""

    share: float
    up_to: float
    is_limited: bool = False

    @classmethod
    def of(
        cls, decision: Decision | None, explore: float | None, explore_up_to: float | None, is_limited: bool = False
    ) -> Self | None:
        """What a recalibrator's options describe. It is None if no action hides anything."""
        if decision is None or not decision.hides:
            require(
                explore is None and explore_up_to is None,
                "exploring is for a decision with an action that hides the outcome: name it with hides= (--hides)",
            )
            return None
        share = USUAL_SHARE if explore is None else real(explore, "explore")
        require(
            share == 0 or LEAST_SHARE <= share <= 1,
            f"explore is a share from {LEAST_SHARE:g} to 1, as 0.02 is for 2%, or 0 to turn it off, not {explore!r}",
        )
        up_to = math.inf if explore_up_to is None else real(explore_up_to, "explore_up_to")
        require(up_to >= 0, f"explore_up_to is a stake of 0 or more, not {explore_up_to!r}")
        return cls(share, up_to, is_limited)

    @property
    def limit_in_words(self) -> str:
        """Why some rows cannot be explored."""
        if not self.share:
            return "as exploring is off"
        if self.up_to < math.inf:
            return f"as over {self.up_to:,.15g} was at stake, or earlier settings ruled it out"
        return (
            "as the capacity was used up, or earlier settings ruled it out"
            if self.is_limited
            else "under earlier settings"
        )


def table_of_choices(decision: Decision, unit: float, exploring: Exploring | None) -> Floats:
    """The `choices` of a kernel's state, in which a utility of 1 is this `unit`."""
    table = np.zeros((len(decision.actions), loops.UTILITIES + decision.n_classes))
    table[:, loops.HIDES] = decision.is_hiding
    if exploring:
        table[:, loops.SHARE] = exploring.share
        table[:, loops.MOST_STAKE] = exploring.up_to / unit * (1 + 1e-12)  # Rounding must not bar a stake at the limit.
    order = decision.order_of_ties()
    table[: len(order), loops.OF_GUARD] = order
    table[:, loops.UTILITIES :] = decision.table.constants / unit
    return table
