"""How far some forecasts are from the true rate: Student's tests and intervals, which have power on few units.

Flipping the signs of n units can give no p-value below 2^(1 − n), and a large bias inflates the very variance that
judges it. Here the variance is taken about the gap that was seen, so neither is so.
"""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
import scipy

from hedgecast.inputs.arrays import Floats
from hedgecast.measure.intervals import rate_intervals
from hedgecast.measure.noise import bennett_sigmas, independent_rows, noisier_chances, variance_terms
from hedgecast.measure.tally import Tally
from hedgecast.measure.units import UnitTable, effective_count, total_variance, variance_of_sum

QUARTERS = 4  # The bins in which a gap that changes its sign is looked for.
FINE_BINS = 100
FINE_SIGMAS = 3.5
TAIL = 0.025
LEAST_FREEDOM = 1.5  # With no more than two units to go by, a variance is taken as unknown.
LEAST_SPREAD = 1e-9
MAY_FAIL = 0.1  # The chance that `more_data` is too little.


@dataclass(frozen=True)
class Noise:
    """How far an observed rate strays by chance, for one way to cut the rows into units.

    Attributes
    ----------
    variance, freedom : float
        The rate's variance, and the degrees of freedom behind that.
    units : float
        How many units of equal weight there are. At worst, each is worth one row.
    """

    variance: float
    freedom: float
    units: float

    @classmethod
    def of(cls, residuals: Floats, spreads: Floats, weights: Floats, rarer: Floats, inflation: float) -> "Noise":
        """From each unit's sums of the residual, of p(1 − p), of the weight, and of the rarer outcome."""
        units = effective_count(weights)
        spreads = spreads + LEAST_SPREAD * weights
        variance, _ = variance_of_sum(residuals, spreads)
        # Units without the rarer outcome cannot show how much of it comes at once.
        with_events = effective_count(rarer) if rarer.sum() > 1e-9 * weights.max() else 0.0
        return cls(inflation * variance / weights.sum() ** 2, min(units, with_events) - 1, units)

    @property
    def is_known(self) -> bool:
        """Whether enough units show the variance."""
        return self.freedom >= LEAST_FREEDOM and math.isfinite(self.variance)


@dataclass(frozen=True)
class Gap:
    """A mean `forecast` against the `observed` rate.

    Attributes
    ----------
    rows : float
        How many independent and unweighted rows these would be worth, if they were independent.
    variance : float
        That of the observed rate, if the rows were independent and calibrated.
    noises : tuple of Noise
        One for each way to cut the rows into independent units.
    """

    forecast: float
    observed: float
    rows: float
    variance: float
    noises: tuple[Noise, ...]

    @classmethod
    def of(cls, tally: Tally, ways: dict[str, UnitTable]) -> "Gap":
        """That of all of a tally's rows."""
        weight = float(tally.weight.sum())
        noises = []
        for table in ways.values():
            weights = table.weight.sum(axis=1)
            yeses = table.yeses.sum(axis=1)
            rarer = yeses if tally.base_rate < 0.5 else np.maximum(weights - yeses, 0)
            spreads = table.spread.sum(axis=1)
            noises.append(Noise.of(table.residual.sum(axis=1), spreads, weights, rarer, table.inflation))
        rows = float(independent_rows(tally.pooled(np.zeros(1, np.int64)))[0])
        variance = float(variance_terms(tally, tally.score).sum()) / weight / weight
        return cls(tally.mean_score, tally.base_rate, rows, variance, tuple(noises))

    def p_value(self) -> float:
        """For no gap. It is the largest of those for independent rows and for each way of cutting them."""
        gap = self.observed - self.forecast
        if not gap:
            return 1.0
        step = self.variance / max(self.forecast * (1 - self.forecast), 1e-300)
        sigmas = bennett_sigmas(gap, self.variance, step) if self.variance > 1e-280 else math.inf
        return min(max([2 * float(scipy.special.ndtr(-sigmas)), *map(self._p_value_by_units, self.noises)]), 1.0)

    def interval(self) -> tuple[float, float]:
        """The widest of those ways' 95% intervals for the true rate."""
        ends = [_exact_interval(self.observed, self.rows)]
        for noise in self.noises:
            if not noise.is_known:
                ends.append(_exact_interval(self.observed, min(noise.units, self.rows)))
                continue
            margin = float(scipy.special.stdtrit(noise.freedom, 1 - TAIL)) * math.sqrt(noise.variance)
            odds = scipy.special.logit(self.observed) + np.array([-1, 1]) * margin / self._slope
            ends += [(self.observed - margin, self.observed + margin), tuple(scipy.special.expit(odds))]
        return max(float(min(low for low, _ in ends)), 0.0), min(float(max(high for _, high in ends)), 1.0)

    def with_noise(self, way: int, variance: float, freedom: float) -> "Gap":
        """The same gap, with a better estimate of one way's noise."""
        noises = list(self.noises)
        noises[way] = replace(noises[way], variance=variance, freedom=freedom)
        return replace(self, noises=tuple(noises))

    @property
    def _slope(self) -> float:
        return max(self.observed * (1 - self.observed), 1e-300)

    def _p_value_by_units(self, noise: Noise) -> float:
        gap = abs(self.observed - self.forecast)
        if not noise.is_known:  # Hoeffding's bound, which holds however a unit's rows move together.
            divergence = scipy.special.rel_entr([self.observed, 1 - self.observed], [self.forecast, 1 - self.forecast])
            return 2 * math.exp(-noise.units * float(divergence.sum()))
        # A quiet spell of rare events hides their variance, and a burst swells their log odds. So take the gap in
        # probability and in log odds, and believe the smaller.
        in_odds = abs(scipy.special.logit(self.observed) - scipy.special.logit(self.forecast)) * self._slope
        sigmas = min(gap, in_odds) / math.sqrt(max(noise.variance, 1e-300))
        return 2 * float(scipy.special.stdtr(noise.freedom, -sigmas))


@dataclass(frozen=True)
class Bound:
    """What a log rules out.

    Attributes
    ----------
    low, high : float
        A 95% interval for the true rate.
    gap : float
        The most that the forecasts can be off on average, with 97.5% confidence. Gaps of opposite signs in different
        quarters of the forecasts do not cancel, and nor do finer ones that stand out from the noise.
    """

    low: float
    high: float
    gap: float


def more_data(low: float, high: float, tolerance: float, among: int = 1) -> float:
    """How many times as much data would clear sound forecasts, in a part that is `among` so many that must all be.

    `low` and `high` are its interval today. The bound is a margin beyond the largest of several contrasts, and each of
    those strays by chance as the rate does.
    """
    margin = -float(scipy.special.ndtri(TAIL))
    strays = -float(scipy.special.ndtri(MAY_FAIL / (2**QUARTERS * among)))
    error = (high - low) / 2 / margin
    return max(min((margin + strays) * error / max(tolerance, 1e-100), 1e100) ** 2, 1.5)


def bound_of(tally: Tally, ways: dict[str, UnitTable], gap: Gap) -> Bound:
    """The interval for a tally's true rate, and the largest mean gap that it leaves possible."""
    low, high = gap.interval()
    most = max(high - gap.forecast, gap.forecast - low)
    starts = tally.quantile_starts(QUARTERS)
    bins = tally.pooled(starts)
    weight = bins.weight.sum()
    signs = sign_patterns(len(bins))[1:]  # The first has every sign the same, which the interval covers.
    if len(signs):
        chance = noisier_chances(bins)
        margins = np.full(len(signs), -scipy.special.ndtri(TAIL) * math.sqrt(variance_terms(bins, chance).sum()))
        for table in ways.values():
            margins = np.maximum(margins, _contrast_margins(table.in_bins(tally.score[starts]), signs))
        contrasts = np.abs(signs @ (bins.positive - bins.weight * bins.score))
        most = max(most, float((contrasts + margins).max() / weight))
    most = max(most, _fine_gaps(tally, gap))
    return Bound(low, high, min(most, 1.0))


def _fine_gaps(tally: Tally, gap: Gap) -> float:
    """The mean gap over narrow bins, counting only those that are clearly off."""
    bins = tally.pooled(tally.quantile_starts(FINE_BINS))
    chance = noisier_chances(bins)
    inflation = max([1.0, *(noise.variance / max(gap.variance, 1e-100) for noise in gap.noises if noise.is_known)])
    residuals = np.abs(bins.positive - bins.weight * bins.score)
    is_off = residuals > FINE_SIGMAS * np.sqrt(variance_terms(bins, chance)) * math.sqrt(inflation)
    return float(residuals[is_off].sum() / bins.weight.sum())


def sign_patterns(count: int) -> Floats:
    """Every way to give this many bins a sign each, the first being +1."""
    return np.array([(1.0, *rest) for rest in itertools.product((1.0, -1.0), repeat=count - 1)])


def slope_p_value(tally: Tally, ways: dict[str, UnitTable]) -> float:
    """For the same gap in the lower and the upper half of the forecasts, by Student's test on each way's units."""
    starts = tally.quantile_starts(2)
    p_values = []
    for table in ways.values():
        halves = table.in_bins(tally.score[starts])
        spreads = halves.spread.sum(axis=0)
        events = np.minimum(halves.yeses, halves.weight - halves.yeses).sum(axis=1)
        if len(starts) < 2 or not spreads.all() or not events.sum() > 0:
            return 1.0
        weights = halves.weight.sum(axis=1)
        contrasts = halves.residual @ (spreads[::-1] * [1, -1]) / spreads.sum()
        variance, freedom = variance_of_sum(contrasts, weights)
        freedom = min(freedom, effective_count(np.maximum(events, 0)) - 1)
        if freedom < LEAST_FREEDOM:
            return 1.0
        sigmas = abs(contrasts.sum()) / math.sqrt(max(variance * table.inflation, 1e-300))
        p_values.append(2 * float(scipy.special.stdtr(freedom, -sigmas)))
    return max(p_values, default=1.0)


def _contrast_margins(table: UnitTable, signs: Floats) -> Floats:
    """For each pattern of signs, the margin of the bins' residuals summed with those signs."""
    totals = np.maximum(table.weight.sum(axis=0), 1e-300)
    centred = (table.residual - table.weight * (table.residual.sum(axis=0) / totals)) @ signs.T
    variances, freedoms = np.transpose([total_variance(column, table.weight.sum(axis=1)) for column in centred.T])
    return np.asarray(scipy.special.stdtrit(np.maximum(freedoms, 1), 1 - TAIL) * np.sqrt(variances * table.inflation))


def _exact_interval(rate: float, rows: float) -> tuple[float, float]:
    low, high = rate_intervals(np.array([rate]), np.array([rows]), 2 * TAIL)
    return float(low[0]), float(high[0])
