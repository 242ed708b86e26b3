"""A test of whether miscalibration is more than sampling noise."""

import math
import warnings
from dataclasses import dataclass

from numpy.typing import ArrayLike

from hedgecast.inputs.arrays import Floats, Scale
from hedgecast.inputs.labels import Classes, Label
from hedgecast.inputs.sample import Sample, Ties, with_zero_weights, without_zero_weights
from hedgecast.inputs.trials import Trials
from hedgecast.measure import nulls
from hedgecast.measure.conclusions import LEVEL
from hedgecast.measure.dependence import Dependence, dependence_of
from hedgecast.measure.errors import Kind, binary_views
from hedgecast.measure.gaps import Gap, slope_p_value
from hedgecast.measure.noise import variance_terms
from hedgecast.measure.tally import Tally
from hedgecast.measure.units import ENOUGH_UNITS, Tables, UnitTable

FEW_ROWS_VARIANCE = 100  # Below this sum of p(1 − p), which is 400 rows or more, the test is simulated.
LEVEL_SHARE = 0.2  # Of the risk of a false alarm, for Student's test of the mean gap.
SLOPE_SHARE = 0.05


@dataclass(frozen=True)
class CalibrationTest:
    """The result of `calibration_test`.

    Attributes
    ----------
    statistic : float
        The widest gap, in standard deviations of independent rows. Those give about 1.6 if calibrated.
    p_value : float
        A small one rejects calibration. It allows for `clusters` and `times`, where they were given.
    """

    statistic: float
    p_value: float


def calibration_test(
    y: ArrayLike | Trials,
    p: ArrayLike,
    *,
    kind: Kind = "top-label",
    clusters: ArrayLike | None = None,
    times: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
    ties: Ties | None = None,
) -> CalibrationTest:
    """Test whether the forecasts have a lasting bias, which one fixed map would mend.

    The statistic is Kuiper's: the largest `|Σ (y − p)|` over any interval of forecasts, divided by its standard
    deviation (Arrieta-Ibarra, Gujral, Tannen, Tygert, Xu 2022). Row order matters only if it shows rows that move
    together. On few rows the p-value
    is simulated exactly, and with `clusters` or `times` it comes from flipping the signs of whole units, beside
    Student's tests on their sums, with cluster-robust variances.

    Parameters
    ----------
    y, p : array-like
        The outcomes, and the forecasts: one column, or one for each class.
    kind : {"top-label", "classwise"}, default "top-label"
        For three classes or more. `"classwise"` tests every class, with Bonferroni's correction.
    clusters, times : array-like, optional
        Which rows may move together, as in `audit`. With neither, their order tells.
    sample_weight, scale, pos_label, classes, ties
        As in `audit`.

    Warns
    -----
    UserWarning
        If there are too few clusters or blocks of time for a large p-value to mean much.

    References
    ----------
    - Arrieta-Ibarra, Gujral, Tannen, Tygert and Xu 2022, "Metrics of calibration for probabilistic predictions".
    - Cameron, Gelbach and Miller 2011, "Robust inference with multiway clustering".

    Examples
    --------
    Forty games are too few to show a gap of ten points, however often each was forecast:

    >>> import numpy as np
    >>> game = np.arange(40).repeat(100)
    >>> won, p = game < 24, np.full(4000, 0.5)
    >>> calibration_test(won, p).p_value < 0.001
    True
    >>> calibration_test(won, p, clusters=game).p_value > 0.2
    True
    """
    everything = with_zero_weights(y, p, sample_weight, scale, pos_label, classes, ties)
    sample = without_zero_weights(everything).as_probabilities()
    views = binary_views(sample, kind)
    dependence = dependence_of(y, everything.used_rows, clusters, times).noticing(sample)
    warn_of_few_units(dependence, views[0])
    return bonferroni([judge_rows(view, Tally.of(view), dependence) for view in views])


def warn_of_few_units(dependence: Dependence, view: Sample) -> None:
    """For results that have no verdict in which to say it."""
    if not dependence or dependence.from_order:
        return
    for name, table in dependence.totals(view.y - view.p, view.weights).independent_units().items():
        if table.effective_units < ENOUGH_UNITS:
            what = "clusters" if name == "clusters" else "blocks of time"
            warnings.warn(
                f"too few {what} to tell much: the rows count as {table.effective_units:.2g} independent ones",
                stacklevel=3,
            )


def cuts_for_test(tally: Tally) -> Floats:
    """Where the bins of the clustered test begin."""
    return tally.score[tally.quantile_starts(nulls.TEST_BINS)]


def judge_rows(view: Sample, tally: Tally, dependence: Dependence) -> CalibrationTest:
    """The test of a yes-or-no sample in memory, whose tally is at hand."""
    tables = dependence.tables(view, cuts_for_test(tally)) if dependence else Tables()
    return judge_sums(tally, tables.independent_units())


def judge_sums(tally: Tally, ways: dict[str, UnitTable], among: int = 1) -> CalibrationTest:
    """The test, with the largest p-value of any way to cut the rows into independent units, rows included.

    If it is to be corrected `among` so many tests that it will come to 1, it is not worked out in full.
    """
    test = _for_independent_rows(tally, among)
    if not ways or math.isinf(test.statistic) or test.p_value * among >= 1:
        return test
    # Flipping signs finds a gap of any shape. Student's tests find a large one on few units, where flipping cannot.
    by_student = min(Gap.of(tally, ways).p_value() / LEVEL_SHARE, slope_p_value(tally, ways) / SLOPE_SHARE)
    if by_student <= test.p_value:
        return test
    starts = tally.quantile_starts(nulls.TEST_BINS)
    bins = tally.pooled(starts)
    p_values = [nulls.clustered_p_value(bins, table.in_bins(tally.score[starts])) for table in ways.values()]
    by_units = min(max(p_values) / (1 - LEVEL_SHARE - SLOPE_SHARE), by_student, 1.0)
    return CalibrationTest(test.statistic, max(test.p_value, by_units))


def bonferroni(tests: list[CalibrationTest]) -> CalibrationTest:
    """The worst of several tests, corrected for their number."""
    worst = min(tests, key=lambda test: (test.p_value, -test.statistic))
    return CalibrationTest(worst.statistic, min(worst.p_value * len(tests), 1.0))


def _for_independent_rows(tally: Tally, among: int) -> CalibrationTest:
    reach = float(nulls.reach_of(tally.positive - tally.weight * tally.score))
    variance = float(variance_terms(tally, tally.score).sum())
    if variance <= 1e-280:  # Every forecast is 0 or 1, so a single miss is proof.
        missed = reach > 1e-9 * tally.square.sum() / tally.weight.sum()
        return CalibrationTest(math.inf, 0.0) if missed else CalibrationTest(0.0, 1.0)
    weighted = tally.is_weighted
    step = variance / float(tally.weight @ (tally.score * (1 - tally.score))) if weighted else 1.0
    p_value = nulls.brownian_p_value(reach, variance, step)
    could_matter = among * nulls.UNRESOLVED < LEVEL  # Among more tests, no simulation is long enough to reject.
    if variance < FEW_ROWS_VARIANCE and not weighted and p_value > nulls.UNRESOLVED and could_matter:
        p_value = nulls.exact_p_value(tally, among)
    return CalibrationTest(reach / math.sqrt(variance), p_value)
