"""What a check is given, and what it gives back."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.spans import Period
from hedgecast.measure.conclusions import Tolerance
from hedgecast.measure.evidence import Evidence, curve_bins
from hedgecast.measure.findings import DecisionCost, Finding
from hedgecast.measure.parts import BINS
from hedgecast.measure.reliability import ReliabilityCurve, curve_of
from hedgecast.measure.slope import CalibrationSlope, slope_of
from hedgecast.measure.tally import Tally
from hedgecast.measure.units import UnitTable


class Bins(NamedTuple):
    """The rows `pooled` in bins that begin at these `cuts`, and their `curve`."""

    pooled: Tally
    cuts: Floats
    curve: ReliabilityCurve


@dataclass(frozen=True)
class Case:
    """An audit's `evidence` and options, and what several checks need of those. A log of any size has them."""

    evidence: Evidence
    decision: DecisionCost | None
    period: Period | None
    given_tolerance: float | None

    @functools.cached_property
    def ways(self) -> dict[str, UnitTable]:
        """Each way to cut the rows into independent units. There is none if the rows themselves are independent."""
        return self.evidence.tables.independent_units()

    @functools.cached_property
    def uniform(self) -> Bins:
        """The bins of the calibration error, which are equally wide."""
        return self._bins(self.evidence.main.uniform_starts(BINS))

    @functools.cached_property
    def quantiles(self) -> Bins:
        """Those of the reliability curve, which are equally full."""
        return self._bins(self.evidence.main.quantile_starts(curve_bins(self.evidence.main)))

    @functools.cached_property
    def line(self) -> CalibrationSlope:
        """The slope and the intercept."""
        return slope_of(self.evidence.main, self.ways)

    @functools.cached_property
    def tolerance(self) -> Tolerance:
        """The gap that would matter."""
        harmful_gap = self.decision.harmful_gap if self.decision else None
        return Tolerance.of(self.given_tolerance, self.uniform.pooled.mean_score, harmful_gap)

    def cost_in(self, part: Tally) -> float | None:
        """What a correction of some rows would have saved the decision, per row of the log, if that can be told."""
        if self.decision is None or self.decision.avoidable_in is None:
            return None
        return self.decision.avoidable_in(part) * float(part.weight.sum() / self.evidence.main.weight.sum())

    def between(self, low: float, high: float) -> tuple[Tally, dict[str, UnitTable]] | None:
        """The tally and the `ways` of the rows whose forecasts lie in this range, or None if there are none.

        Where rows move together, their sums are by bins, so the range shrinks to the bins that lie wholly in it.
        """
        main = self.evidence.main
        is_in = (main.score >= low) & (main.score <= high)
        cuts = np.union1d(self.uniform.cuts, self.quantiles.cuts)
        is_whole = np.logical_and.reduceat(is_in, np.searchsorted(main.score, cuts))
        if self.ways:
            is_in = is_whole[np.searchsorted(cuts, main.score, side="right") - 1]
        if not is_in.any():
            return None
        binned = {name: table.in_bins(cuts) for name, table in self.ways.items()}
        ways = {
            name: replace(each, scores=cuts[is_whole], sums=each.sums[:, is_whole]) for name, each in binned.items()
        }
        return main.take(is_in), {name: table.without_empty_units() for name, table in ways.items()}

    def _bins(self, starts: Ints) -> Bins:
        pooled = self.evidence.main.pooled(starts)
        cuts = self.evidence.main.score[starts]
        return Bins(pooled, cuts, curve_of(pooled, cuts, self.ways, 0.95))


@dataclass(frozen=True)
class Seen:
    """What one check has seen.

    Attributes
    ----------
    p_values : sequence of float
        Of its tests, each divided by its part of the check's share of the risk, and at most 1. One below 0.05 makes the
        log miscalibrated, unless it is within tolerance.
    findings : sequence of Finding
        The faults that it has shown.
    is_clear : bool
        Whether it has no objection to "within tolerance". It has one if it has shown a gap that matters.
    needs : sequence of float
        For each part of the log that it could not clear: how many times as much data would settle it, or infinity.
        Any of these is an objection too.
    fields : mapping
        Any fields of the `Audit` that are its own.
    """

    p_values: Sequence[float]
    findings: Sequence[Finding]
    is_clear: bool
    needs: Sequence[float] = ()
    fields: Mapping[str, Any] = field(default_factory=dict)


class Check(NamedTuple):
    """One way in which forecasts can be wrong. If it `applies`, it may `look`, with its share of the risk."""

    applies: Callable[[Evidence], bool]
    look: Callable[[Case, float], Seen]
