"""Judging groups beside one another: each borrows from the others' noise, and is set against them block by block."""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy

from hedgecast.inputs.arrays import Bools, Floats
from hedgecast.measure.gaps import LEAST_SPREAD, Gap, Noise
from hedgecast.measure.units import UnitTable

FEWEST_PEERS = 8  # Before groups borrow from one another's noise.
BORROWED_FREEDOM = (4.0, 30.0)  # The least and the most that they borrow.
FEWEST_FOR_OUTLIERS = 5
OUTLIER = 4.5  # Median absolute deviations, beyond which a group is no yardstick for the others.


@dataclass(frozen=True)
class Difference:
    """How much higher a group's observed rate is than the others' gaps would make it, and the p-value for none."""

    excess: float
    p_value: float


NO_DIFFERENCE = Difference(0.0, 1.0)


def with_borrowed_noise(gaps: list[Gap]) -> list[Gap]:
    """Shrink each group's design effect towards that of all the groups, as far as those are alike (Smyth 2004)."""
    gaps = list(gaps)
    for way in range(max((len(gap.noises) for gap in gaps), default=0)):
        places = [
            place
            for place, gap in enumerate(gaps)
            if way < len(gap.noises) and gap.noises[way].is_known and gap.noises[way].variance > 0
        ]
        if len(places) < FEWEST_PEERS:
            continue
        plain = np.array([gaps[place].observed * (1 - gaps[place].observed) / gaps[place].rows for place in places])
        effects = np.array([gaps[place].noises[way].variance for place in places]) / plain
        freedoms = np.array([gaps[place].noises[way].freedom for place in places])
        typical, borrowed = _prior(effects, freedoms)
        shrunk = (freedoms * effects + borrowed * typical) / (freedoms + borrowed)
        for place, variance, freedom in zip(places, shrunk * plain, freedoms + borrowed, strict=True):
            gaps[place] = gaps[place].with_noise(way, float(variance), float(freedom))
    return gaps


def _prior(effects: Floats, freedoms: Floats) -> tuple[float, float]:
    """The typical design effect, and the degrees of freedom that it is worth, from the moments of the logarithms."""
    logs = np.log(effects) - scipy.special.digamma(freedoms / 2) + np.log(freedoms / 2)
    real_spread = float(logs.var(ddof=1) - scipy.special.polygamma(1, freedoms / 2).mean())
    least, most = BORROWED_FREEDOM
    borrowed = min(max(2 / max(real_spread, 1e-9), least), most, len(effects) / 2)
    return math.exp(float(np.median(logs))), borrowed


def differences(gaps: list[Gap], ways: list[UnitTable]) -> list[Difference]:
    """For each group, whether it is off by more than the others.

    Parameters
    ----------
    ways : list of UnitTable
        For each way to cut all the rows into independent units, a table with a column for each group. Taking out each
        unit's common shift removes the shocks and the drift that the groups share.
    """
    if len(gaps) < 2:
        return [NO_DIFFERENCE] * len(gaps)
    tables = ways or [_as_one_unit(gaps)]
    found = [_against_others(gaps, table, has_units=bool(ways)) for table in tables]
    # As elsewhere, the most cautious way decides.
    return [max(each, key=lambda difference: difference.p_value) for each in zip(*found, strict=True)]


def _against_others(gaps: list[Gap], table: UnitTable, has_units: bool) -> list[Difference]:
    weights = table.weight
    spreads = table.spread + LEAST_SPREAD * weights
    is_peer = _typical_groups(table.residual.sum(axis=0) / np.maximum(spreads.sum(axis=0), 1e-300))
    peers_residual = table.residual[:, is_peer].sum(axis=1, keepdims=True) - table.residual * is_peer
    peers_spread = spreads[:, is_peer].sum(axis=1, keepdims=True) - spreads * is_peer
    # A group can be compared only in the units that it shares with its peers.
    is_shared = (peers_spread > 1e-6 * spreads) & (weights > 0)
    shifts = np.divide(peers_residual, peers_spread, out=np.zeros_like(spreads), where=is_shared)
    excesses = table.residual - spreads * shifts

    compared = {}
    for group, gap in enumerate(gaps):
        shared = is_shared[:, group]
        if not shared.any():
            continue
        own_weights = weights[shared, group]
        own_spreads = spreads[shared, group]
        yeses = table.yeses[shared, group]
        observed = min(float(yeses.sum() / own_weights.sum()), 1.0)
        expected = observed - float(excesses[shared, group].sum() / own_weights.sum())
        rarer = yeses if observed < 0.5 else np.maximum(own_weights - yeses, 0)
        noise = Noise.of(excesses[shared, group], own_spreads, own_weights, rarer, table.inflation)
        # For independent rows, the peers' shift has a noise of its own.
        share = own_weights.sum() / weights[:, group].sum()
        with_peers = 1 + float((own_spreads**2 / peers_spread[shared, group]).sum() / own_spreads.sum())
        variance = gap.variance * with_peers / share
        expected = min(max(expected, 1e-12), 1 - 1e-12)
        compared[group] = replace(
            gap, forecast=expected, observed=observed, variance=variance, noises=(noise,) if has_units else ()
        )
    found = [NO_DIFFERENCE] * len(gaps)
    for group, gap in zip(compared, with_borrowed_noise(list(compared.values())), strict=True):
        found[group] = Difference(gap.observed - gap.forecast, gap.p_value())
    return found


def _typical_groups(shifts: Floats) -> Bools:
    """The groups that the others are set against: all but the few whose shift in log odds is far from the rest."""
    distances = np.abs(shifts - np.median(shifts))
    if len(shifts) < FEWEST_FOR_OUTLIERS or not np.median(distances):
        return np.ones(len(shifts), bool)
    return np.asarray(distances <= OUTLIER * np.median(distances))


def _as_one_unit(gaps: list[Gap]) -> UnitTable:
    """The groups' totals, for rows that are independent."""
    sums = [[gap.rows, gap.rows, gap.rows * gap.forecast, gap.rows * (gap.observed - gap.forecast)] for gap in gaps]
    return UnitTable(np.arange(len(gaps), dtype=np.float64), np.array([sums]))
