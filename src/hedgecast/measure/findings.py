"""What an audit found, as data."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal, Self

from hedgecast.inputs.spans import Period
from hedgecast.measure.conclusions import Conclusion
from hedgecast.measure.costs import CostCurve
from hedgecast.measure.cycles import CycleAudit
from hedgecast.measure.decomposition import Decomposition
from hedgecast.measure.intervals import Estimate
from hedgecast.measure.periods import Drift, PeriodAudit
from hedgecast.measure.ranges import RangeAudit
from hedgecast.measure.ranking import RocCurve
from hedgecast.measure.reliability import ReliabilityCurve
from hedgecast.measure.significance import CalibrationTest
from hedgecast.measure.slices import SliceAudit
from hedgecast.measure.tally import Tally

# The checks whose faults one fixed map would mend.
OF_ALL_ROWS = ("whole", "class", "range", "no chance")
RANGE_WEIGHT = 0.75  # Where a range and a group are much the same rows, the group says more.
MOST = 0.6


@dataclass(frozen=True)
class Finding:
    """A fault that an audit has shown.

    Attributes
    ----------
    check : str
        What found it, such as "whole", "class", "range", "no chance", "group", "period" or "slice".
    where : str
        In which rows, as words that can follow "they are off".
    direction : {"too high", "too low", "both ways"}
    size : float
        The mean gap there, in probability.
    p_value : float or None
        It is corrected for all that the audit looked at. A range has none, since its band shows it.
    share : float
        That of the log's rows.
    forecast, observed : float or None
        The mean forecast there, and the observed rate.
    labels : tuple
        The group or the class, the starts of the first and the last period, or the lowest and the highest forecast.
    since : datetime, float or None
        When it began, if it has lasted to the end of the log.
    of_class : label or None
        The class in whose own audit it was found.
    cost : float or None
        What a correction of those rows would have saved a decision, in hindsight, per row of the whole log. For a part
        of the log it is known only for a group or a period, with two outcomes and fixed costs.
    """

    check: str
    where: str
    direction: Literal["too high", "too low", "both ways"]
    size: float
    p_value: float | None
    share: float = 1.0
    forecast: float | None = None
    observed: float | None = None
    labels: tuple[Any, ...] = ()
    since: datetime | float | None = None
    of_class: Any = None
    cost: float | None = None

    @classmethod
    def of(
        cls,
        check: str,
        where: str,
        forecast: float,
        observed: float,
        p_value: float | None,
        error: float = 0.0,
        **others: Any,
    ) -> Self:
        """From a mean forecast and an observed rate, any calibration `error` that they may hide, and other fields."""
        gap = abs(forecast - observed)
        others |= {"forecast": forecast, "observed": observed}
        if gap < error / 2:
            return cls(check, where, "both ways", error, p_value, **others)
        return cls(check, where, "too high" if forecast > observed else "too low", gap, p_value, **others)

    @property
    def harm(self) -> float:
        """What it adds to the Brier score of the whole log."""
        return self.share * self.size**2


def ranked(findings: Iterable[Finding], decision: "DecisionCost | None") -> tuple[Finding, ...]:
    """Worst first: by what they cost the decision if that is known of them all, and otherwise by their `harm`.

    By the gap alone, a fault in all the rows would be blamed on whichever small group chance had taken furthest. The
    whole log's fault comes last if it is only a part's echo.
    """
    priced = [
        replace(each, cost=decision.avoidable) if decision and each.check in OF_ALL_ROWS else each for each in findings
    ]
    by_cost = all(each.cost is not None for each in priced)

    def weight(finding: Finding) -> tuple[bool, float, float]:
        harm = finding.harm * (RANGE_WEIGHT if finding.check == "range" else 1)
        is_echo = finding.check in ("whole", "range") and any(_explains(part, finding) for part in priced)
        return not is_echo, (finding.cost or 0.0) * by_cost, harm

    return tuple(sorted(priced, key=weight, reverse=True))


def _explains(part: Finding, whole: Finding) -> bool:
    """Whether a fault in a minority of the rows, spread over them all, would give most of the whole's gap."""
    is_alike = part.check not in OF_ALL_ROWS and part.direction == whole.direction
    return is_alike and part.share < MOST and part.share * part.size > MOST * whole.size


@dataclass(frozen=True)
class GroupAudit:
    """One group's figures.

    Attributes
    ----------
    p_value : float
        For no gap. It is corrected for all that the audit looked at, as is the next.
    p_value_against_others : float
        For the same gap as the other groups have at the same times.
    conclusion : {"miscalibrated", "within tolerance", "cannot tell"}
    tolerance, gap_at_most, more_data
        As in `Audit`.
    low, high : float
        A 95% interval for its true rate.
    testable : bool
        Whether it lies in enough clusters and blocks of time to show how far its rate strays by chance.
    """

    label: Any
    rows: int
    mean_forecast: float
    base_rate: float
    calibration_error: float
    brier: float
    p_value: float
    conclusion: Conclusion = "cannot tell"
    tolerance: float = 0.0
    gap_at_most: float = 1.0
    more_data: float | None = None
    low: float = 0.0
    high: float = 1.0
    testable: bool = True
    p_value_against_others: float = 1.0


@dataclass(frozen=True)
class ClassAudit:
    """One class's figures, against all the other classes. They are as in `GroupAudit`."""

    label: Any
    mean_forecast: float
    base_rate: float
    calibration_error: float
    brier: float
    auc: float
    p_value: float
    conclusion: Conclusion = "cannot tell"
    tolerance: float = 0.0
    gap_at_most: float = 1.0
    more_data: float | None = None
    low: float = 0.0
    high: float = 1.0
    testable: bool = True


@dataclass(frozen=True)
class DecisionCost:
    """The mean `cost` of best-responding to the forecasts, and how much of it is `avoidable`.

    That is what the best thresholds in hindsight would have saved. Where costs vary by row, it is what the isotonic
    regression would have, or the swap regret if that is more. For three classes or more it is likewise, with a
    regression for each class.
    """

    cost: float
    avoidable: float
    thresholds: tuple[float, ...] = ()
    # With one threshold: the costs of a no and of a yes, for the action below it and for that above.
    table: tuple[tuple[float, ...], ...] = field(default=(), metadata={"plain": False})
    # For two outcomes: the least gap in probability that would raise the cost by a share that matters.
    harmful_gap: float | None = field(default=None, metadata={"plain": False})
    # For two outcomes: the best action below the first threshold, and from each one on.
    actions: tuple[Any, ...] = field(default=(), metadata={"plain": False})
    # For two outcomes and fixed costs: what is `avoidable` per row in any tally.
    avoidable_in: Callable[[Tally], float] | None = field(
        default=None, compare=False, repr=False, metadata={"plain": False}
    )


@dataclass(frozen=True)
class Binning:
    """The error that a `Summary`'s bins add.

    Scores moved by at most `width`. Sharpness and miscalibration are each understated by at most `sharpness`,
    and the AUC is off by at most `auc`. Both scores, the uncertainty and the calibration error are exact.
    """

    width: float
    sharpness: float
    auc: float


@dataclass(frozen=True)
class Units:
    """What was taken as independent: the rows, if there are neither `clusters` nor `blocks`.

    Attributes
    ----------
    clusters : int or None
        The number of clusters. Beyond memory, many clusters are joined into this many sets.
    blocks : int or None
        The number of consecutive blocks of time.
    effective : float or None
        How many units of equal weight the more cautious of the two is worth.
    from_order : bool
        Whether the blocks are of consecutive rows, which were seen to move together when nothing was said of them.
    """

    clusters: int | None
    blocks: int | None
    effective: float | None
    from_order: bool = False


@dataclass(frozen=True, repr=False, eq=False)
class Figures:
    """The figures of an `Audit`, which describes them."""

    miscalibrated: bool
    rows: int
    n_classes: int
    base_rate: float
    mean_forecast: float
    brier: float
    log_loss: float
    auc: float
    calibration_error: float
    noise_floor: float
    debiased_l2_error: float
    smooth_calibration_error: float
    error_bound: float
    miscalibration: float
    sharpness: float
    uncertainty: float
    log_loss_parts: Decomposition | None
    test: CalibrationTest
    curve: ReliabilityCurve
    costs: CostCurve
    groups: tuple[GroupAudit, ...]
    decision: DecisionCost | None
    binning: Binning | None
    p_value: float
    biased: bool
    units: Units
    ratio: float
    skill: float
    reference_skill: float | None
    ranked_probability_score: float | None
    slope: Estimate
    intercept: Estimate
    roc: RocCurve | None
    classes: tuple[ClassAudit, ...]
    period: Period | None
    periods: tuple[PeriodAudit, ...]
    drift: Drift | None
    worst_slice: SliceAudit | None
    conclusion: Conclusion
    tolerance: float
    gap_at_most: float
    more_data: float | None
    error_within_periods: float | None
    noise_within_periods: float | None
    cycles: tuple[CycleAudit, ...]
    worst_range: RangeAudit | None
    is_costly: bool
    class_fault: "ClassFault | None"
    is_one_sided: bool
    are_classes_unseen: bool
    outcome_names: tuple[Any, ...]
    findings: tuple[Finding, ...]
    spread: Tally = field(compare=False, metadata={"plain": False})  # The forecasts in fine bins, for a histogram.


@dataclass(frozen=True)
class ClassFault:
    """A class that is miscalibrated in some groups, times or slices, with its `audit` against the rest."""

    label: Any
    audit: Figures
