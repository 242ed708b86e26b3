"""The calibration slope and intercept, as reports on clinical prediction models give them."""

import math
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike

from hedgecast.inputs.arrays import Floats, Scale
from hedgecast.inputs.labels import Classes, Label
from hedgecast.inputs.sample import Ties, with_zero_weights, without_zero_weights
from hedgecast.inputs.trials import Trials
from hedgecast.measure.dependence import dependence_of
from hedgecast.measure.errors import binary_views
from hedgecast.measure.intervals import Estimate
from hedgecast.measure.noise import variance_terms
from hedgecast.measure.significance import cuts_for_test, warn_of_few_units
from hedgecast.measure.tally import Tally
from hedgecast.measure.units import FORECAST, UnitTable, student_margin, total_variance

MOST_SCORES = 20_000  # More distinct scores are pooled, which moves the estimates by far less than their noise.
UNKNOWN = Estimate(math.nan, math.nan, math.nan)


@dataclass(frozen=True)
class CalibrationSlope:
    """The result of `calibration_slope`. An estimate is NaN where the rows do not determine it.

    Attributes
    ----------
    slope : Estimate
        1 if calibrated. Below 1 the forecasts are too extreme, and above 1 too timid.
    intercept : Estimate
        0 if calibrated. Below 0 the forecasts are too high, and above 0 too low, in log odds.
    """

    slope: Estimate
    intercept: Estimate


def calibration_slope(
    y: ArrayLike | Trials,
    p: ArrayLike,
    *,
    clusters: ArrayLike | None = None,
    times: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
    ties: Ties | None = None,
) -> CalibrationSlope:
    """The calibration slope and intercept, with 95% intervals.

    The slope is that of a logistic regression of the outcome on the forecast's log odds. The intercept is fitted on
    its own, with the slope held at 1, so it measures calibration in the large. Forecasts of exactly 0 or 1 have no
    log odds, and are in neither figure. For three classes or more, both are of the top label.

    Parameters
    ----------
    y, p : array-like
        The outcomes, and the forecasts: one column, or one for each class.
    clusters, times : array-like, optional
        Which rows may move together, as in `audit`. With neither, their order tells.
    sample_weight, scale, pos_label, classes, ties
        As in `audit`.

    References
    ----------
    - Cox 1958, "Two further applications of a model for binary regression".
    - Van Calster and others 2019, "Calibration: the Achilles heel of predictive analytics".

    Examples
    --------
    >>> y, p = [0, 0, 0, 1] * 50 + [0, 1, 1, 1] * 50, [0.1] * 200 + [0.9] * 200
    >>> print(calibration_slope(y, p).slope)
    0.50 ± 0.10
    """
    everything = with_zero_weights(y, p, sample_weight, scale, pos_label, classes, ties)
    sample = without_zero_weights(everything).as_probabilities()
    (view,) = binary_views(sample, "top-label")
    dependence = dependence_of(y, everything.used_rows, clusters, times).noticing(sample)
    warn_of_few_units(dependence, view)
    tally = Tally.of(view)
    return slope_of(tally, dependence.tables(view, cuts_for_test(tally)).independent_units())


def slope_of(tally: Tally, ways: dict[str, UnitTable]) -> CalibrationSlope:
    """The slope and intercept of a tally, given each way to cut its rows into independent units."""
    inside = slice(int(tally.score[0] == 0), len(tally) - int(tally.score[-1] == 1))
    rows = Tally(*(column[inside] for column in vars(tally).values()))
    if len(rows) > MOST_SCORES:
        rows = rows.pooled(rows.quantile_starts(MOST_SCORES))
    yeses = rows.score[rows.positive > 0]
    noes = rows.score[rows.positive < rows.weight * (1 - 1e-12)]
    if not (len(yeses) and len(noes)):
        return CalibrationSlope(UNKNOWN, UNKNOWN)
    tables = [table.in_bins(cuts_for_test(tally)) for table in ways.values()]
    # Where a threshold separates the outcomes, the slope has no maximum.
    overlap = yeses[0] < noes[-1] and noes[0] < yeses[-1]
    return CalibrationSlope(_fit(rows, tables, sloped=True) if overlap else UNKNOWN, _fit(rows, tables, sloped=False))


def _terms(p: Floats, sloped: bool) -> tuple[Floats, Floats]:
    """The regression's features, of which the last is the one wanted, and its fixed offset."""
    odds = scipy.special.logit(p)
    ones = np.ones(len(p))
    return (np.column_stack((ones, odds)), np.zeros(len(p))) if sloped else (ones[:, None], odds)


def _fit(rows: Tally, tables: list[UnitTable], sloped: bool) -> Estimate:
    features, offset = _terms(rows.score, sloped)
    coefficients = _maximise_likelihood(rows, features, offset)
    fitted = scipy.special.expit(features @ coefficients + offset)

    # To first order the estimate moves by `influence · features` for each unit of residual: the sandwich variance.
    influence = np.linalg.pinv((features.T * (rows.weight * fitted * (1 - fitted))) @ features)[-1]
    margin = float(scipy.special.ndtri(0.975)) * math.sqrt(variance_terms(rows, fitted) @ (features @ influence) ** 2)
    for table in tables:
        forecast = table.sums[:, :, FORECAST].sum(axis=0) / np.maximum(table.weight.sum(axis=0), 1e-300)
        used = (forecast > 0) & (forecast < 1)
        features, offset = _terms(forecast[used], sloped)
        fitted = scipy.special.expit(features @ coefficients + offset)
        residuals = table.residual[:, used] - table.weight[:, used] * (fitted - forecast[used])
        moves = residuals @ (features @ influence)
        weights = table.weight.sum(axis=1)
        centred = moves - weights * (moves.sum() / weights.sum())
        variance, freedom = total_variance(centred, weights)
        margin = max(margin, student_margin(variance * table.inflation, freedom, 0.95))
    value = float(coefficients[-1])
    return Estimate(value, value - margin, value + margin)


def _maximise_likelihood(rows: Tally, features: Floats, offset: Floats) -> Floats:
    """Newton's method, with each step halved until the loss falls."""

    def loss(coefficients: Floats) -> float:
        odds = features @ coefficients + offset
        return float(rows.weight @ np.logaddexp(0, odds) - rows.positive @ odds)

    coefficients = np.zeros(features.shape[1])
    for _ in range(200):
        fitted = scipy.special.expit(features @ coefficients + offset)
        gradient = (rows.weight * fitted - rows.positive) @ features
        step = np.linalg.pinv((features.T * (rows.weight * fitted * (1 - fitted))) @ features) @ gradient
        now = loss(coefficients)
        if gradient @ step <= 1e-12 * now:
            return np.asarray(coefficients - step)
        while loss(coefficients - step) > now:
            step /= 2
        coefficients = coefficients - step
    return coefficients
