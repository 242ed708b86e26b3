"""A test of whether miscalibration is more than sampling noise."""

import math
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike

from hedgecast.inputs.arrays import Scale
from hedgecast.inputs.labels import Classes, Label
from hedgecast.inputs.sample import checked
from hedgecast.measure.errors import Kind, binary_views
from hedgecast.measure.tally import Tally


@dataclass(frozen=True)
class CalibrationTest:
    """`statistic` is in standard deviations, and about 1.6 for a calibrated model. A small `p_value` rejects."""

    statistic: float
    p_value: float


def calibration_test(
    y: ArrayLike,
    p: ArrayLike,
    *,
    kind: Kind = "top-label",
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
) -> CalibrationTest:
    """Kuiper's test of the null that rows are independent, and each outcome is drawn from its forecast.

    The statistic is the largest `|Σ (y − p)|` over any interval of forecasts, divided by `sqrt(Σ p(1 − p))`
    (Arrieta-Ibarra, Gujral, Tannen, Tygert, Xu 2022). Tied forecasts are summed first, so row order cannot
    matter. The p-value is that of the range of a Brownian motion, made cautious where events are few.
    `kind="classwise"` tests every class, with Bonferroni's correction.

    >>> calibration_test([0, 1] * 50, [0.5] * 100).p_value
    1.0
    """
    views = binary_views(checked(y, p, sample_weight, scale, pos_label, classes).as_probabilities(), kind)
    return bonferroni([kuiper(Tally.of(view)) for view in views])


def kuiper(tally: Tally) -> CalibrationTest:
    walk = np.cumsum(tally.positive - tally.weight * tally.score)
    reach = float(max(walk.max(), 0) - min(walk.min(), 0))
    variance = float(tally.square @ (tally.score * (1 - tally.score)))
    step = float(tally.square.sum() / tally.weight.sum())
    if variance <= 1e-280:
        return CalibrationTest(math.inf, 0.0) if reach > 1e-9 * step else CalibrationTest(0.0, 1.0)
    # Few expected events have a Poisson's long tail. Bennett's exponent allows for it, and tends to the normal's.
    ratio = reach * step / variance
    sigmas = math.sqrt(max(2 * variance * ((1 + ratio) * math.log1p(ratio) - ratio), 0)) / step
    return CalibrationTest(reach / math.sqrt(variance), _range_tail(sigmas))


def bonferroni(tests: list[CalibrationTest]) -> CalibrationTest:
    worst = min(tests, key=lambda test: (test.p_value, -test.statistic))
    return CalibrationTest(worst.statistic, min(worst.p_value * len(tests), 1.0))


def _range_tail(x: float) -> float:
    """The chance that a Brownian motion on [0, 1] has a range above x (Feller 1951)."""
    if x < 0.3:
        return 1.0
    k = np.arange(1, 60)
    return min(float(8 * np.sum((-1.0) ** (k - 1) * k * scipy.special.ndtr(-k * x))), 1.0)
