"""How far observed rates stray from the true ones by chance, given the rows' weights and how they move together."""

import numpy as np
import scipy

from hedgecast.inputs.arrays import Floats
from hedgecast.measure.tally import Tally
from hedgecast.measure.units import UnitTable, total_variance

PRIOR_ROWS = 2  # Of the whole log's typical weight, added to each bin's own.
FEW_EVENTS = 5


def noisier_chances(bins: Tally) -> Floats:
    """For each bin, whichever of forecast and rate is nearer a half, since the forecasts may understate the noise."""
    return np.where(np.abs(bins.rate - 0.5) < np.abs(bins.score - 0.5), bins.rate, bins.score)


def variance_terms(tally: Tally, chance: Floats) -> Floats:
    """Each entry's part of the variance of `Σ w(y − chance)`, if independent rows have those chances.

    A weight may depend on its outcome, as when the noes were sampled down and weighted back up. So each outcome has
    its own typical weight, `w₁` or `w₀`, and a row's variance is `w·q(1 − q)·((1 − q)w₁ + q·w₀)` for a chance `q`.
    """
    terms = tally.weight * chance * (1 - chance)
    if not tally.is_weighted:
        return terms
    # Each row counts toward the typical weight by its squared residual, so that weights may vary with the score too.
    no, yes = _typical_weights(tally, chance**2, (1 - chance) ** 2)
    return terms * ((1 - chance) * yes + chance * no)


def independent_rows(bins: Tally) -> Floats:
    """For each bin, how many unweighted rows would measure its rate as well as its own rows do."""
    if not bins.is_weighted:
        return bins.weight
    ones = np.ones(len(bins))
    no, yes = _typical_weights(bins, ones, ones)
    # A bin may hold few rows of an outcome, or none, so its own typical weights lean on the whole log's.
    negative = np.maximum(bins.weight - bins.positive, 0)
    negative_square = np.maximum(bins.square - bins.positive_square, 0)
    own_no = (negative_square + PRIOR_ROWS * no**2) / (negative + PRIOR_ROWS * no)
    own_yes = (bins.positive_square + PRIOR_ROWS * yes**2) / (bins.positive + PRIOR_ROWS * yes)
    return bins.weight / ((1 - bins.rate) * own_yes + bins.rate * own_no)


def effective_rows(bins: Tally, cuts: Floats, ways: dict[str, UnitTable], tail: float | None = None) -> Floats:
    """For each bin, how many independent and unweighted rows its own are worth.

    Parameters
    ----------
    bins : Tally
        The bins, which begin at `cuts`.
    ways : dict of UnitTable
        Each way to cut the rows into independent units. The most cautious is taken.
    tail : float, optional
        For an interval, the chance left beyond each end. Few units give an uncertain variance, so the rows are
        cut further by the square of the normal quantile over Student's (Korn and Graubard 1998).
    """
    rows = independent_rows(bins)
    inflation = np.ones(len(bins))
    for table in ways.values():
        inflation = np.maximum(inflation, _design_effects(bins, rows, table.in_bins(cuts), tail))
    return rows / inflation


def bennett_sigmas(excess: Floats | float, variance: Floats | float, step: Floats | float) -> Floats:
    """A sum's distance from zero in standard deviations, made cautious where it is a few jumps of size `step`.

    Few expected events have a Poisson's long tail. Bennett's exponent allows for it, and tends to the normal's.
    """
    ratio = np.abs(excess) * step / variance
    return np.asarray(np.sqrt(np.maximum(2 * variance * ((1 + ratio) * np.log1p(ratio) - ratio), 0)) / step)


def _typical_weights(tally: Tally, for_no: Floats, for_yes: Floats) -> tuple[float, float]:
    """`Σw²/Σw` over the noes and over the yeses, where each entry counts by the given factors."""
    overall = float(tally.square.sum() / tally.weight.sum())
    negative = np.maximum(tally.weight - tally.positive, 0)
    negative_square = np.maximum(tally.square - tally.positive_square, 0)

    def typical(weight: Floats, square: Floats, factors: Floats) -> float:
        if not (square @ factors > 0 and weight @ factors > 0):
            return overall
        own = float((square @ factors) / (weight @ factors))
        # A few rows may be light by chance, so their weight is raised toward that of all the rows.
        doubt = PRIOR_ROWS / (PRIOR_ROWS + weight.sum() ** 2 / square.sum())
        return own * float(max(overall / own, 1) ** doubt)

    return typical(negative, negative_square, for_no), typical(tally.positive, tally.positive_square, for_yes)


def _design_effects(bins: Tally, rows: Floats, table: UnitTable, tail: float | None) -> Floats:
    """For each bin, the variance of its rate over what independent rows would give."""
    filled = np.flatnonzero(table.weight.any(axis=0))
    weights = table.weight[:, filled]
    totals = weights.sum(axis=0)
    centred = table.residual[:, filled] - weights * (table.residual[:, filled].sum(axis=0) / totals)
    variance, freedom = np.transpose([total_variance(*column) for column in zip(centred.T, weights.T, strict=True)])
    spread = (bins.rate * (1 - bins.rate))[filled]
    rows = rows[filled]
    # At worst a unit's rows all come out alike, and the bin is worth one row for each unit.
    worst = np.maximum(rows / (freedom + 1), 1)
    measured = (spread > 1e-12) & np.isfinite(variance)
    effects = np.where(np.isfinite(variance), 1.0, rows)
    effects[measured] = table.inflation * variance[measured] * (rows / totals / totals)[measured] / spread[measured]

    # A bin with few events cannot show how they bunch. It gets at least the correlation that all the bins show.
    evidence = (rows * spread)[measured]
    room = evidence @ (worst[measured] - 1)
    correlation = np.clip(evidence @ (effects[measured] - 1) / room, 0, 1) if room > 0 else 1.0
    few = rows * spread < FEW_EVENTS * np.maximum(effects, 1)
    effects[few] = np.maximum(effects, 1 + (worst - 1) * correlation)[few]

    if tail is not None:
        widening = (scipy.special.stdtrit(np.maximum(freedom, 1), tail) / scipy.special.ndtri(tail)) ** 2
        # Doubt about the variance cannot make a bin worth less than if each unit were a single row.
        effects = np.maximum(effects, np.minimum(effects * widening, worst))
    # Beyond memory, several bins can lie in one column of the table. Those take the largest effect.
    result = np.full(len(bins), effects.max())
    result[filled] = effects
    return result
