"""The one rule by which a backtest, a comparison or a decision's advice says whether something gains."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

from hedgecast.measure.conclusions import COST_SHARE, Tolerance
from hedgecast.measure.intervals import Estimate

GainConclusion: TypeAlias = Literal["better", "no gain that matters", "cannot tell"]


class Gain(NamedTuple):
    """What is `saved` of a rival's mean `loss`, in some `measure`.

    Attributes
    ----------
    rate : float
        That of a yes, for a measure that scores probabilities.
    may_grow : bool
        Whether what is on trial has barely begun to learn, so that a small gain so far says little.
    """

    saved: Estimate
    loss: float
    measure: str = "cost"
    rate: float = 0.5
    may_grow: bool = False

    @property
    def matters(self) -> float:
        """The least gain that does. For a score, it is what a gap at the tolerance would cost."""
        gap = Tolerance().overall(self.rate)
        if self.measure == "Brier score":
            return gap**2
        if self.measure == "log loss":
            return gap**2 / (2 * self.rate * (1 - self.rate)) if gap else 0.0
        return COST_SHARE * abs(self.loss)

    @property
    def conclusion(self) -> GainConclusion:
        """A gain that is shown to be too small to matter is none, even if it is real."""
        if self.saved.high <= self.matters:
            return "cannot tell" if self.may_grow else "no gain that matters"
        return "better" if self.saved.low > 0 else "cannot tell"


def conclusion_of_gains(gains: Iterable[Gain]) -> GainConclusion:
    """The same over several rivals. It is "better" only if it is so against every one."""
    found = {gain.conclusion for gain in gains}
    if "cannot tell" in found or not found:
        return "cannot tell"
    return "better" if found == {"better"} else "no gain that matters"
