"""Whether quantiles cover as often as their levels say, in some rows that may move together."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.measure.conclusions import Conclusion, conclusion_of
from hedgecast.measure.dependence import Dependence, Partition
from hedgecast.measure.units import ENOUGH_UNITS, UnitTable, effective_count


@dataclass(frozen=True)
class LevelAudit:
    """One level's coverage.

    Attributes
    ----------
    level : float
    below, at_or_below : float
        The shares of the outcomes that were so, against the quantile. They differ only by ties.
    gap : float
        How far the level lies outside those two. It is above 0 if the quantiles are too high.
    low, high : float
        A 95% interval, from under the first share to over the second.
    tolerance : float
        The gap that would matter.
    p_value : float
        Corrected for all that the audit looked at.
    conclusion : {"miscalibrated", "within tolerance", "cannot tell"}
    """

    level: float
    below: float
    at_or_below: float
    gap: float
    low: float
    high: float
    tolerance: float
    p_value: float
    conclusion: Conclusion


def audit_levels(
    levels: Floats, hits: Any, weights: Floats, dependence: Dependence, tolerances: Floats, risk_share: float
) -> tuple[LevelAudit, ...]:
    """Test each level. `hits` has a column for each that says "below", and then one for each that says "at or below".

    The rows count as the number of independent ones that would be as noisy (Korn and Graubard 1998).
    """
    shares = weights @ hits / weights.sum()
    rows, freedom = _worth(levels, hits, weights, shares, dependence)
    below, at_or_below = np.split(shares, 2)
    is_too_high = below > levels
    gaps = np.where(is_too_high, below - levels, np.minimum(at_or_below - levels, 0))
    tails = np.where(is_too_high, _tail(below, rows, levels), _tail(1 - at_or_below, rows, 1 - levels))
    tails = scipy.special.stdtr(freedom, scipy.special.ndtri(np.maximum(tails, 1e-300)))
    p_values = np.where(gaps == 0, 1, np.minimum(2 * tails * len(levels) / risk_share, 1))

    risk = float(scipy.special.ndtr(scipy.special.stdtrit(freedom, 0.025)))
    low, high = _least(shares, np.tile(rows, 2), risk), 1 - _least(1 - shares, np.tile(rows, 2), risk)
    count = len(levels)
    are_clear = (high[:count] <= levels + tolerances) & (low[count:] >= levels - tolerances)
    columns = (levels, below, at_or_below, gaps, low[:count], high[count:], tolerances, p_values)
    return tuple(
        LevelAudit(*figures, conclusion_of(is_clear, figures[-1]))  # type: ignore[call-arg]
        for figures, is_clear in zip(np.column_stack(columns).tolist(), are_clear, strict=True)
    )


def _tail(share: Floats, rows: Floats, rate: Floats) -> Floats:
    """The chance of at least this share of yeses."""
    return np.where(
        share > 0, scipy.special.betainc(np.maximum(share * rows, 1e-9), (1 - share).clip(0) * rows + 1, rate), 1
    )


def _least(share: Floats, rows: Floats, risk: float) -> Floats:
    """Clopper and Pearson's lower limit."""
    limit = scipy.special.betaincinv(np.maximum(share * rows, 1e-9), (1 - share).clip(0) * rows + 1, risk)
    return np.where(share > 1e-12, limit, 0)


def _worth(levels: Floats, hits: Any, weights: Floats, shares: Floats, dependence: Dependence) -> tuple[Floats, float]:
    """How many independent rows these are worth at each level, and the degrees of freedom in that.

    A rare level's own noise may not have shown. So it gets at least what the noisiest level implies for it, if the
    shocks are normal: less than that level's while a unit's rows differ, and the same once they all come out alike.
    """
    rows = effective_count(weights)
    spread = shares * (1 - shares)
    usual = np.exp(-(scipy.special.ndtri(levels) ** 2)) / (4 * levels * (1 - levels))
    inflation = np.ones(len(levels))
    freedom = 1e9
    for codes in _ways(hits, weights, dependence):
        own = np.bincount(codes, weights).astype(np.float64)
        units = effective_count(own)
        freedom = min(freedom, max(units - 1, 1))
        if units < 1.5 or spread.max() < 1e-12:  # Nothing shows that the rows of a unit ever differ.
            inflation += max(rows / units - 1, 0)
            continue
        jackknife = (_by_unit(hits, weights, codes) - np.outer(own, shares)) / (own.sum() - own)[:, None]
        variances = (jackknife**2).sum(axis=0) * (1 - 1 / np.count_nonzero(own))
        excess = (variances * rows / np.maximum(spread, 1e-12) - 1).clip(0).reshape(2, -1).max(axis=0)
        alike = min(excess.max() / max(rows / units - 1, 1e-9), 1)
        inflation += np.maximum(excess, excess.max() * usual ** (1 - alike**0.5))
    return np.maximum(rows / inflation, 1.0), freedom


def _ways(hits: Any, weights: Floats, dependence: Dependence) -> list[Ints]:
    """Each row's unit, for each way in which the rows may move together. Their noises add."""
    ways = [] if dependence.clusters is None else [dependence.clusters.codes]
    ticks = dependence.ticks
    if ticks is not None and (
        not ways or effective_count(np.bincount(ticks.codes, weights).astype(np.float64)) >= ENOUGH_UNITS
    ):
        ways.append(_blocks(hits, weights, ticks))
    return ways


def _blocks(hits: Any, weights: Floats, ticks: Partition) -> Ints:
    """Runs of ticks that are long enough to be nearly independent, in the outcomes' place and in their spread."""
    places = hits.mean(axis=1)
    tables = [UnitTable.of_values(each, weights, ticks.codes, ticks.count) for each in (places, np.abs(places - 0.5))]
    blocks = min((table.in_blocks() for table in tables), key=len)
    own = tables[0].weight[:, 0]
    return np.asarray(np.searchsorted(blocks.weight[:-1, 0].cumsum(), own.cumsum() - own / 2)[ticks.codes])


def _by_unit(hits: Any, weights: Floats, codes: Ints) -> Floats:
    spread = scipy.sparse.csc_array((weights, codes, np.arange(len(codes) + 1)), (codes.max() + 1, len(codes)))
    return np.asarray(spread @ hits)
