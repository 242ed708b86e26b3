"""The p-values of the calibration test: for many independent rows, for a few, and for rows that move together."""

import functools
import math
from collections.abc import Callable

import numpy as np
import scipy

from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.options import generator
from hedgecast.measure.noise import bennett_sigmas, variance_terms
from hedgecast.measure.tally import Tally
from hedgecast.measure.units import UnitTable

TEST_BINS = 32
LIKELIHOOD_BINS = 4
FEW_UNITS = 64
MOST_FLIPPED = 256  # With more units, a sum of flipped signs is as good as normal, and far quicker to draw.

# A simulation stops after the first of these rounds that has seen enough draws beyond the observed statistic.
ROUNDS = (199, 1800, 18_000)
ENOUGH_BEYOND = 40
FEW_BEYOND = 4  # Enough to show that a p-value is far from mattering.
UNRESOLVED = 1 / (sum(ROUNDS) + 1)

FAR_FROM_MATTERING = 50  # A simulated p-value is never as many times less than the asymptotic one.
TILTS = (1.0, 1.4, 2.0, 3.0, 5.0, 10.0)  # Those that Chernoff's bound tries, as multiples of Hoeffding's.


def reach_of(steps: Floats) -> Floats:
    """The largest absolute sum over any run of steps along the last axis: the range of their walk from 0."""
    walk = np.cumsum(steps, axis=-1)
    return np.asarray(np.maximum(walk.max(axis=-1), 0) - np.minimum(walk.min(axis=-1), 0))


def brownian_p_value(reach: float, variance: float, step: float) -> float:
    """The chance that a Brownian motion has so wide a range (Feller 1951), made cautious where events are few."""
    sigmas = float(bennett_sigmas(reach, variance, step))
    if sigmas < 0.3:
        return 1.0
    k = np.arange(1, 60)
    return min(float(8 * np.sum((-1.0) ** (k - 1) * k * scipy.special.ndtr(-k * sigmas))), 1.0)


def exact_p_value(tally: Tally, among: int = 1) -> float:
    """For unweighted rows: draw the outcomes again from the forecasts, and see how often they look as wrong.

    The range of the walk is weak against a few rows that are very wrong, and the likelihood of a few wide bins is
    weak against a small, steady bias. The statistic is the more surprising of the two, and the simulation allows
    for looking at both. Drawing each bin at its mean forecast only widens the noise (Hoeffding 1956).

    A p-value that is to be corrected `among` so many that it cannot matter is not simulated.
    """
    bins = tally.pooled(tally.quantile_starts(TEST_BINS))
    rows = np.rint(bins.weight).astype(np.int64)
    expected = bins.weight * bins.score
    deviation = math.sqrt(expected @ (1 - bins.score))
    wide_starts = bins.quantile_starts(LIKELIHOOD_BINS)
    wide = bins.pooled(wide_starts)

    def surprise(yeses: Floats) -> Floats:
        by_range = 8 * scipy.special.ndtr(-reach_of(yeses - expected) / deviation)
        counts = np.add.reduceat(yeses, wide_starts, axis=-1)
        divergence = scipy.special.rel_entr(counts, wide.weight * wide.score)
        divergence += scipy.special.rel_entr(wide.weight - counts, wide.weight * (1 - wide.score))
        by_likelihood = scipy.special.chdtrc(len(wide), 2 * np.maximum(divergence.sum(axis=-1), 0))
        return np.asarray(-np.log(np.maximum(np.minimum(by_range, by_likelihood), 1e-300)))

    def draw(rng: np.random.Generator, count: int) -> Floats:
        return surprise(rng.binomial(rows, bins.score, (count, len(bins))).astype(np.float64))

    observed = float(surprise(bins.positive))
    return (
        math.exp(-observed)
        if math.exp(-observed) * among > FAR_FROM_MATTERING
        else _simulated_p_value(observed, draw, among)
    )


def clustered_p_value(bins: Tally, table: UnitTable) -> float:
    """For rows that move together: flip the sign of each unit's residuals, and see how often the walk is as wide.

    Parameters
    ----------
    bins : Tally
        The rows in bins of forecasts.
    table : UnitTable
        The same rows in the same bins, for each independent unit.
    """
    size = np.abs(table.residual).max()
    if size <= 1e-12 * table.weight.max():
        return 1.0
    return max(_flipped_p_value(table.residual / size, table.inflation), _few_events_p_value(bins, table))


def _flipped_p_value(residuals: Floats, inflation: float) -> float:
    reach = float(reach_of(residuals.sum(axis=0))) / math.sqrt(inflation)
    products = residuals.T @ residuals
    # Past what a simulation can resolve, add up Hoeffding's bound for every run of bins.
    corner_sums = np.pad(products.cumsum(axis=0).cumsum(axis=1), (1, 0))
    run_variances = corner_sums.diagonal()[:, None] + corner_sums.diagonal() - 2 * corner_sums
    bound = float(np.exp(-(reach**2) / (2 * run_variances[run_variances > 1e-12])).sum())
    # Chernoff's is slower, and much sharper only on few units.
    if bound < 1 and len(residuals) <= MOST_FLIPPED:
        bound = min(bound, _chernoff_bound(residuals, reach))
    if bound < UNRESOLVED:
        return bound

    if len(residuals) > MOST_FLIPPED:
        values, vectors = np.linalg.eigh(products)
        root = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
        return _simulated_p_value(reach, lambda rng, count: reach_of(rng.standard_normal((count, len(root))) @ root))

    # The units take their signs in an order of their own values, so that their names cannot matter.
    ordered = residuals[np.argsort(residuals @ np.sqrt(np.arange(2, residuals.shape[1] + 2)))]
    walks = np.pad(ordered.cumsum(axis=1), ((0, 0), (1, 0))).T

    signs = _signs if len(ordered) <= FEW_UNITS else _signs.__wrapped__
    return _simulated_p_value(reach, lambda _, count: np.ptp(walks @ signs(len(ordered), count), axis=0))


@functools.lru_cache(2 * len(ROUNDS))
def _signs(units: int, count: int) -> Floats:
    """A column for each draw of the round that has so many. Most groups of a log have the same number of units."""
    rng = generator(0, "calibration test")
    for each in ROUNDS[: ROUNDS.index(count) + 1]:
        bits = rng.integers(2, size=(each, units), dtype=np.int8)
    return np.asarray(2.0 * bits.T - 1)


def _chernoff_bound(residuals: Floats, reach: float) -> float:
    """An upper bound on the chance that flipped signs give so wide a walk.

    On 32 blocks of time, Hoeffding's bound stays near 1 in 100,000 however wrong the forecasts are, which would hide
    a faulty group among hundreds. This one knows that a sum cannot pass the sum of its terms' sizes.
    """
    walks = np.pad(residuals.cumsum(axis=1), ((0, 0), (1, 0)))
    starts, ends = np.triu_indices(walks.shape[1], 1)
    sizes = np.abs(walks[:, ends] - walks[:, starts])  # A row for each unit, and a column for each run of bins.
    sizes = sizes[:, sizes.sum(axis=0) >= reach * (1 - 1e-9)]

    # Any tilt t gives a bound for one run and one direction: exp(−t·reach) times the product of cosh(t·size).
    exponents = []
    for multiple in TILTS:
        tilt = multiple * reach / (sizes**2).sum(axis=0)
        log_cosh = np.logaddexp(tilt * sizes, -tilt * sizes) - math.log(2)
        exponents.append(log_cosh.sum(axis=0) - tilt * reach)
    return 2 * float(np.exp(np.min(exponents, axis=0)).sum())


def _few_events_p_value(bins: Tally, table: UnitTable) -> float:
    """A floor under the p-value, for rare events that repeat.

    Flipping signs takes a unit's residual to be as likely above zero as below. With rare events it is mostly a little
    below, so a quiet spell would look like proof. This takes the worst run of bins, counts how many rows move as
    one, and asks whether so few separate events could have strayed so far.
    """
    walk = np.append(0, np.cumsum(table.residual.sum(axis=0)))
    run = slice(*sorted((int(walk.argmin()), int(walk.argmax()))))
    by_unit = table.residual[:, run].sum(axis=1)
    negative_square = np.maximum(bins.square - bins.positive_square, 0)
    by_row = (bins.positive_square * (1 - bins.score) ** 2 + negative_square * bins.score**2)[run].sum()
    variance = variance_terms(bins, bins.score)[run].sum()
    if not min(by_row, variance) > 1e-280:
        return 0.0
    together = max(float(by_unit @ by_unit / by_row), 1.0)
    step = variance / (bins.weight * bins.score * (1 - bins.score))[run].sum()
    # Where the rarer outcome came too often, the flips are cautious already.
    if by_unit.sum() * (0.5 - np.average(bins.score[run], weights=bins.weight[run])) > 0:
        return 0.0
    return float(2 * scipy.special.ndtr(-bennett_sigmas(by_unit.sum(), together * variance, together * step)))


def _simulated_p_value(observed: float, draw: Callable[[np.random.Generator, int], Floats], among: int = 1) -> float:
    """The share of draws that reach the observed statistic. The seed is fixed, so a log has one p-value."""
    rng = generator(0, "calibration test")
    drawn = beyond = 0
    for count in ROUNDS:
        drawn += count
        beyond += int(np.count_nonzero(draw(rng, count) >= observed - 1e-9 * max(abs(observed), 1)))
        if beyond >= min(ENOUGH_BEYOND, max(FEW_BEYOND, FAR_FROM_MATTERING * drawn / among)):
            break
    return (beyond + 1) / (drawn + 1)
