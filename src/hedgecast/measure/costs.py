"""What miscalibration costs someone who acts when the forecast reaches a threshold."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.inputs.arrays import Floats, Scale, column, refuse
from hedgecast.inputs.labels import Classes, Label
from hedgecast.inputs.sample import Ties, checked
from hedgecast.inputs.trials import Trials
from hedgecast.measure.errors import binary_views
from hedgecast.measure.tally import Tally, running_sums
from hedgecast.results import Shown

_TAIL = np.outer([1e-5, 1e-4, 1e-3], [1, 1.5, 2, 3, 5, 7]).ravel()
THRESHOLDS = np.concatenate((_TAIL, np.arange(1, 100) / 100, 1 - _TAIL[::-1]))


@dataclass(frozen=True, repr=False, eq=False)
class CostCurve(Shown):
    """For each `threshold` t, at which a false alarm costs t and a miss `1 − t`:

    - `cost`: the mean cost of acting when `p ≥ t` (the Murphy curve; twice its integral is the Brier score).
    - `recalibrated_cost`: the same at the best threshold for these rows, in hindsight. The gap between the two
      is the cost of miscalibration, somewhat overstated on few rows.
    - `net_benefit`: true positives less false positives times `t/(1 − t)`, per row. Higher is better, and never
      acting gives 0. `always_benefit` is that of always acting.
    - `relative_value`: the share that the forecasts win of what perfect ones would, over the better of always and
      never acting (Richardson 2000, where t is the cost–loss ratio). It is at most 1, and NaN if nothing can be won.
    """

    threshold: Floats
    cost: Floats
    recalibrated_cost: Floats
    net_benefit: Floats
    always_benefit: Floats
    relative_value: Floats


def cost_curve(
    y: ArrayLike | Trials,
    p: ArrayLike,
    *,
    thresholds: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
    ties: Ties | None = None,
) -> CostCurve:
    """The Murphy curve, net benefit and relative value.

    For three classes or more, the action is to trust the top label.

    Parameters
    ----------
    y : array-like
        The outcomes.
    p : array-like
        The forecasts: one column, or one for each class.
    thresholds : array-like, optional
        The probabilities from which one acts, each below 1. By default, a fine grid.
    sample_weight, scale, pos_label, classes, ties
        As in `audit`.

    References
    ----------
    - Ehm, Gneiting, Jordan and Krüger 2016, "Of quantiles and expectiles".
    - Vickers and Elkin 2006, "Decision curve analysis".

    Examples
    --------
    >>> cost_curve([0, 0, 0, 1], [0.6] * 4, thresholds=[0.5]).cost
    array([0.375])
    """
    cuts = THRESHOLDS if thresholds is None else column(thresholds, "thresholds", 0, 1)
    if (cuts == 1).any():
        refuse(cuts, cuts == 1, "thresholds", "a threshold is below 1")
    (view,) = binary_views(
        checked(y, p, sample_weight, scale, pos_label, classes, ties).as_probabilities(), "top-label"
    )
    tally = Tally.of(view)
    return costs_of(tally, tally.isotonic(), cuts)


def costs_of(tally: Tally, levels: Tally, cuts: Floats = THRESHOLDS) -> CostCurve:
    """`levels` are the tally's isotonic levels."""
    rate = levels.base_rate

    def cost(rows: Tally, forecast: Floats) -> Floats:
        first = np.searchsorted(forecast, cuts)
        below, missed = (running_sums(v)[first] / rows.weight.sum() for v in (rows.weight, rows.positive))
        return np.asarray(np.maximum(cuts * (1 - rate - below + missed) + (1 - cuts) * missed, 0))

    given = cost(tally, tally.score)
    best = np.minimum(cost(levels, levels.rate), given)
    uninformed = np.minimum(cuts * (1 - rate), (1 - cuts) * rate)
    return CostCurve(
        threshold=cuts.copy(),
        cost=given,
        recalibrated_cost=best,
        net_benefit=rate - given / (1 - cuts),
        always_benefit=rate - (1 - rate) * cuts / (1 - cuts),
        relative_value=1 - given / np.where(uninformed > 0, uninformed, np.nan),
    )
