"""How far some quantiles can be trusted."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import Floats, Ints, aligned
from hedgecast.inputs.labels import group_labels
from hedgecast.inputs.quantiles import LARGEST, LEVEL_DECIMALS, pinball_losses, read_levels, read_quantiles
from hedgecast.inputs.spans import Period
from hedgecast.measure.conclusions import Conclusion, Tolerance, check_tolerance, conclusion_of
from hedgecast.measure.covering import LevelAudit, audit_levels
from hedgecast.measure.dependence import Dependence, Partition, dependence_of
from hedgecast.measure.periods import check_period, label_ticks, period_starts
from hedgecast.measure.quantile_scores import interval_score, read_outcomes, weights_of
from hedgecast.measure.tally import run_starts
from hedgecast.results import Reported

WHOLE_SHARE = 0.5  # Of the risk of a false alarm. The kinds of part divide the rest.
SIZES = ("the lowest third of the forecasts", "the middle third of the forecasts", "the highest third of the forecasts")
RUNS = 512  # Of rows, whose order stands in for times.
SHORT_PERIOD = 0.5  # A first or last period with under this share of the usual rows is joined to its neighbour.
FAN_ROWS = 150


class Ordering(Protocol):
    """What an audit needs of a `QuantityDecision`, which lives in a higher layer."""

    def amounts_in(self, data: Any, like: Any) -> Floats | None:
        """The checked columns that its costs name."""

    def amounts_for(self, quantiles: Floats, levels: Floats, lowest: float, amounts: Floats | None) -> Floats:
        """Each row's action."""

    def costs_of(self, y: Floats, actions: Floats, amounts: Floats | None) -> Floats:
        """Each row's cost."""


class Fan(NamedTuple):
    """A few rows to draw: each one's `place` along an axis that has this `name`, its outcome and its quantiles."""

    name: str
    place: Any
    outcomes: Floats
    quantiles: Floats
    levels: Floats


@dataclass(frozen=True)
class PartAudit:
    """So many `rows` of one `kind`: a "group", a "period" or a "size". `worst` is the level that is most off there."""

    kind: str
    label: Any
    rows: int
    pinball_loss: float
    worst: LevelAudit
    conclusion: Conclusion


@dataclass(frozen=True)
class IntervalAudit:
    """The central interval for this `level`: the share of outcomes `held`, its mean `width`, and its `score`."""

    level: float
    held: float
    width: float
    score: float


@dataclass(frozen=True, repr=False, eq=False)
class QuantileAudit(Reported):
    """How far some quantiles can be trusted.

    Attributes
    ----------
    conclusion : {"miscalibrated", "within tolerance", "cannot tell"}
        Within tolerance, if a gap that matters is ruled out at every level: overall, in every group and period, and
        for forecasts of each size. Otherwise miscalibrated, if any gap is more than noise.
    p_value : float
        The least of all, corrected for their number.
    rows, crossed : int
        The rows, and those whose quantiles cross. They are scored as given.
    pinball_loss : float
    levels : tuple of LevelAudit
    intervals : tuple of IntervalAudit
        For each two levels that lie evenly about the median.
    groups, periods, sizes : tuple of PartAudit
        Groups are worst first.
    period : str or None
        The kind of period, or None for equal spans of time.
    cost : float or None
        That of acting on the quantiles, per row, given a `decision`.
    """

    conclusion: Conclusion
    p_value: float
    rows: int
    crossed: int
    pinball_loss: float
    levels: tuple[LevelAudit, ...]
    intervals: tuple[IntervalAudit, ...]
    groups: tuple[PartAudit, ...]
    periods: tuple[PartAudit, ...]
    sizes: tuple[PartAudit, ...]
    period: Period | None
    cost: float | None
    fan: Fan = field(metadata={"plain": False})


def audit_quantiles(
    y: Any,
    q: Any,
    levels: Any,
    *,
    groups: Any = None,
    clusters: Any = None,
    times: Any = None,
    period: Period | None = None,
    decision: Ordering | None = None,
    data: Any = None,
    tolerance: float | None = None,
    sample_weight: Any = None,
    among: Ints | None = None,
) -> QuantileAudit:
    """`audit`, for quantiles. With `among`, only those rows are judged."""
    aligned(y=y, p=q, groups=groups)
    checked = read_levels(levels)
    weights = weights_of(y, sample_weight)
    weights = np.ones(len(read_outcomes(y))) if weights is None else weights
    kept = np.flatnonzero(weights) if among is None else among[weights[among] > 0]
    outcomes, quantiles, weights = read_outcomes(y)[kept], read_quantiles(q, len(checked), "p")[kept], weights[kept]
    dependence = in_order(dependence_of(y, kept, clusters, times), len(kept))
    check_period(period, times is not None, dependence.dated)
    gap = Tolerance(check_tolerance(tolerance))
    hits = np.hstack([outcomes[:, None] < quantiles, outcomes[:, None] <= quantiles])
    losses = pinball_losses(outcomes, quantiles, checked)
    medians = quantiles[:, np.abs(checked - 0.5).argmin()]

    partings: dict[str, tuple[list[Any], Ints]] = {"size": _sizes(medians)}
    if groups is not None:
        column = group_labels(groups)
        limits.within(len(column.labels), limits.GROUPS, "groups", "merge the small ones")
        partings["group"] = column.labels, column.codes[kept]
    if dependence.ticks is not None and dependence.tick_starts is not None:
        period, starts = label_ticks(dependence.tick_starts, dependence.dated, period)
        partings["period"] = _periods(starts[dependence.ticks.codes], dependence.dated)
    partings = {kind: parting for kind, parting in partings.items() if kind == "group" or np.ptp(parting[1])}

    def parts(kind: str) -> Iterator[PartAudit]:
        labels, codes = partings[kind]
        order = np.argsort(codes, kind="stable")
        each = np.split(order, run_starts(codes[order])[1:])
        share = (1 - WHOLE_SHARE) / len(partings) / len(each)
        tolerances = np.array([gap.in_part(level) for level in checked])
        for rows in each:
            own = audit_levels(checked, hits[rows], weights[rows], dependence.take(rows), tolerances, share)
            loss = float(np.average(losses[rows], weights=weights[rows]))
            yield PartAudit(kind, labels[codes[rows[0]]], len(rows), loss, worst_of(own), _conclusion(own))

    tolerances = np.array([gap.overall(level) for level in checked])
    whole = audit_levels(checked, hits, weights, dependence, tolerances, WHOLE_SHARE if partings else 1.0)
    found = {kind: tuple(parts(kind)) for kind in partings}
    every = [*whole, *(part.worst for each in found.values() for part in each)]
    cost = None
    if decision is not None:
        amounts = decision.amounts_in(data, y)
        amounts = None if amounts is None else amounts[kept]
        costs = decision.costs_of(outcomes, decision.amounts_for(quantiles, checked, -LARGEST, amounts), amounts)
        cost = float(np.average(costs, weights=weights))
    drawn = np.argsort(medians, kind="stable")[np.unique(np.linspace(0, len(kept) - 1, FAN_ROWS).astype(np.int64))]
    return QuantileAudit(
        conclusion=_conclusion(every),
        p_value=min(each.p_value for each in every),
        rows=len(kept),
        crossed=int(np.count_nonzero((np.diff(quantiles) < 0).any(axis=1))),
        pinball_loss=float(np.average(losses, weights=weights)),
        levels=whole,
        intervals=tuple(_intervals(outcomes, quantiles, checked, weights)),
        groups=tuple(sorted(found.get("group", ()), key=lambda part: _badness(part.worst), reverse=True)),
        periods=found.get("period", ()),
        sizes=found.get("size", ()),
        period=period,
        cost=cost,
        fan=Fan("Some rows, by their forecast", np.arange(len(drawn)), outcomes[drawn], quantiles[drawn], checked),
    )


def check_kind(levels: Any, decision: Any, scale: str, **for_probabilities: Any) -> None:
    """Refuse a decision or an option that is for the other kind of forecast."""
    if decision is not None and hasattr(decision, "under") != (levels is not None):
        raise InputError("a decision about a quantity comes from Decision.for_quantity, and goes with levels=")
    given = [name for name, value in for_probabilities.items() if value is not None] + ["scale"] * (
        scale != "probability"
    )
    if levels is not None and given:
        raise InputError(f"{given[0]}= is for probabilities, and does not go with levels=")


def in_order(dependence: Dependence, rows: int) -> Dependence:
    """If nothing was said of the rows, those that are near each other may move together."""
    if dependence:
        return dependence
    count = min(rows, RUNS)
    return replace(dependence, ticks=Partition(np.arange(rows) * count // rows, count), from_order=True)


def worst_of(levels: Any) -> LevelAudit:
    """The level that is shown to be furthest off, or else that is in most doubt."""
    found: LevelAudit = max(levels, key=_badness)
    return found


def _badness(level: LevelAudit) -> tuple[bool, bool, float]:
    return level.conclusion == "miscalibrated", level.conclusion == "cannot tell", abs(level.gap)


def _conclusion(levels: Any) -> Conclusion:
    """A gap that is real, but is shown to be too small to matter, is no fault."""
    doubts = [each.p_value for each in levels if each.conclusion != "within tolerance"]
    return conclusion_of(not doubts, min(doubts, default=1.0))


def _sizes(medians: Floats) -> tuple[list[Any], Ints]:
    return list(SIZES), np.searchsorted(np.quantile(medians, [1 / 3, 2 / 3]), medians)


def _periods(starts: Floats, dated: bool) -> tuple[list[Any], Ints]:
    distinct, codes, rows = np.unique(starts, return_inverse=True, return_counts=True)
    is_short = rows < SHORT_PERIOD * np.median(rows)
    return period_starts(distinct, dated), codes.clip(int(is_short[0]), len(rows) - 1 - int(is_short[-1]))


def _intervals(y: Floats, quantiles: Floats, levels: Floats, weights: Floats) -> Iterator[IntervalAudit]:
    places = {level: place for place, level in enumerate(levels.tolist())}
    for level, place in places.items():
        if (other := places.get(round(1 - level, LEVEL_DECIMALS), 0)) > place:
            low, high = quantiles[:, place], quantiles[:, other]
            held, width = np.average(np.array([(low <= y) & (y <= high), high - low]), axis=1, weights=weights).tolist()
            share = round(1 - 2 * level, LEVEL_DECIMALS)
            yield IntervalAudit(share, held, width, interval_score(y, low, high, level=share, sample_weight=weights))
