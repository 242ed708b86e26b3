"""The three conclusions, and the tolerance that parts them. All wording, pages and exit codes follow from these."""

from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

from hedgecast.inputs.options import real

Conclusion: TypeAlias = Literal["miscalibrated", "within tolerance", "cannot tell"]

LEVEL = 0.05

# By default, the gap that matters is the smaller of these two: in probability, and as a share of a rare event's rate.
USUAL_GAP = 0.03
RARE_SHARE = 0.25
PART_FACTOR = 5 / 3  # A single group, class or period may be off by this much more than the whole log.
COST_SHARE = 0.01  # Of a decision's cost: losing or saving less does not matter.
DECISION_FACTORS = (1 / 3, 5 / 3)  # A decision moves the default no further than this.


@dataclass(frozen=True)
class Tolerance:
    """The gap between forecast and true rate that would matter: the one `given`, or a default times a `factor`."""

    given: float | None = None
    factor: float = 1.0

    @classmethod
    def of(cls, given: float | None, rate: float, for_decision: float | None) -> Self:
        """From the user's option, the mean forecast, and the gap that would cost a decision its COST_SHARE."""
        if given is not None:
            return cls(check_tolerance(given))
        if for_decision is None or not 0 < rate < 1:
            return cls()
        least, most = DECISION_FACTORS
        return cls(None, min(max(for_decision / cls().overall(rate), least), most))

    def overall(self, rate: float) -> float:
        """For a whole log with this mean forecast."""
        if self.given is not None:
            return self.given
        return self.factor * min(USUAL_GAP, RARE_SHARE * min(rate, 1 - rate))

    def in_part(self, rate: float) -> float:
        """For a group, a class or a period with this mean forecast."""
        return self.overall(rate) * (PART_FACTOR if self.given is None else 1)


def check_tolerance(given: float | None, name: str = "tolerance") -> float | None:
    """A tolerance is a gap in probability, so 2 points is 0.02."""
    return None if given is None else real(given, name, 1e-12, 0.5)


def conclusion_of(is_cleared: bool, p_value: float) -> Conclusion:
    """A gap that is shown to be too small to matter is within tolerance, even if it is real."""
    if is_cleared:
        return "within tolerance"
    return "miscalibrated" if p_value < LEVEL else "cannot tell"
