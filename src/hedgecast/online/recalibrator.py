"""The default forecaster for a stream of yes-or-no outcomes."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.decide.decision import Decision
from hedgecast.inputs import limits
from hedgecast.inputs.arrays import Floats, Scale
from hedgecast.inputs.labels import Label
from hedgecast.inputs.options import whole
from hedgecast.inputs.spans import Span
from hedgecast.inputs.times import Age
from hedgecast.online.context_recalibration import ContextRecalibration, SeveralModels
from hedgecast.online.guarded import Setup
from hedgecast.online.recalibrating import Recalibrating
from hedgecast.online.recalibration import Recalibration, check_decision
from hedgecast.stream.settling import OnExpiry


class Recalibrator(Recalibrating):
    """Corrects a model's probabilities on a stream, with bounds on its extra cost, harm, regret and error.

    A mixture of the raw score and drifting Platt maps tracks the model. A guard keeps the bias of each cell of [0, 1],
    the Brier score and the actions' cost against the raw score's, and what each swap of actions would have gained. It
    moves a forecast only where one of those is more than noise. For any outcomes, each is expected to stay within a
    bound of order `sqrt((1 + D)/T)`, after T rows with D forecasts open; `status` gives the figures.

    This is online calibration under delayed feedback. Where an action hides the outcome (selective labels), it
    explores, and weights what it sees by its inverse propensity.

    Parameters
    ----------
    decision : Decision, optional
        Its extra cost and swap regret are bounded too, and forecasts carry an action. If its costs vary by row, give
        them as `data=`. Those columns then serve as features too.
    groups : str or sequence of str, optional
        Names of attributes, such as `["region"]`. Every call then gives the row's labels as `groups=`, and each
        label's rows are calibrated too.
    features : str or sequence of str, optional
        Names of the row's features, which every call then gives as `features=`. They only sharpen the forecasts.
        Text is a label, and so is a blank. 7, 7.0 and "7" are one value, which is learned as an id and by its size.
    models : int, default 1
        How many models' scores each row has, side by side. The harm is measured against the first, and
        any other may be NaN.
    cells : int, default 20
        The number of equal cells. Six finer ones at each end serve rare events.
    scale : {"probability", "percent", "odds", "logprob", "logit"}, default "probability"
        What the scores are.
    explore : float, optional
        If the decision `hides` outcomes: about what share of those rows get the cheapest action that shows theirs. That
        lets some bad cases through. It is 0.02 by default, and rises while they do better than forecast. 0 is none.
    explore_up_to : float, optional
        Never explore a row on which that could lose more than this, in the decision's units.
    capacity : mapping, optional
        The most rows that some actions may get in each period, as in `{"review": 200}`. It is never passed. Rows that
        come one at a time are paced, so that the early ones do not use it up.
    period : {"day", "week", "month", "year"}, timedelta or float, optional
        That of the capacity, in UTC: by default a day. A plain number counts rows, or the unit of numeric times.
    seed, settle_after, expire_after, on_expiry
        As in `Forecaster`.

    References
    ----------
    - Foster and Hart 2021, "Forecast hedging and calibration". The guard builds on it, and the manual has its proof.
    - Horvitz and Thompson 1952, "A generalization of sampling without replacement from a finite universe".

    Examples
    --------
    >>> f = Recalibrator(seed=0)
    >>> _ = f.replay([0.9] * 500, [0, 1] * 250)  # The model says 0.9, and is right half the time.
    >>> issued = f.forecast(0.9)
    >>> round(issued.p, 1)
    0.5
    >>> f.observe(issued.id, 1)
    """

    algorithm: Recalibration

    def __init__(
        self,
        *,
        decision: Decision | None = None,
        groups: str | Sequence[str] | None = None,
        features: str | Sequence[str] | None = None,
        models: int = 1,
        cells: int = 20,
        scale: Scale = "probability",
        seed: int | None = None,
        settle_after: Age | None = None,
        expire_after: Age | None = None,
        on_expiry: OnExpiry = "drop",
        explore: float | None = None,
        explore_up_to: float | None = None,
        capacity: Mapping[Any, int] | None = None,
        period: Span | None = None,
    ) -> None:
        check_decision(decision)
        self.cells = whole(cells, "cells", 1, limits.CELLS)
        self.models = whole(models, "models", 1, limits.MODELS)
        waiting = {"seed": seed, "settle_after": settle_after, "expire_after": expire_after, "on_expiry": on_expiry}
        super().__init__(decision, groups, features, scale, explore, explore_up_to, capacity, period, **waiting)

    def _new_algorithm(self, setup: Setup) -> Recalibration:
        if self.models > 1:
            return SeveralModels(setup, self.cells, self.models)
        if setup.features or setup.cost_features:
            return ContextRecalibration(setup, self.cells, self.models)
        return Recalibration(setup, self.cells)

    @property
    def edges(self) -> Floats:
        """The edges of the cells on which the error is promised, from 0 to 1."""
        return np.array(self.algorithm.state.edges)

    def fit(
        self,
        p: ArrayLike,
        y: ArrayLike,
        *,
        groups: Any = None,
        features: Any = None,
        data: Any = None,
        pos_label: Label | None = None,
    ) -> Self:
        """Warm the tracker up on history, oldest first. No forecast is issued, and the promise is untouched.

        Parameters
        ----------
        p : array-like
            The model's past scores.
        y : array-like
            The outcomes.
        groups : array-like, mapping or data frame, optional
            A column of labels for each attribute that the forecaster keeps calibrated.
        features : data frame or mapping, optional
            A column for each feature.
        data : data frame or mapping, optional
            The columns that the decision's table names, so that it learns from those too.
        pos_label
            As in `audit`.

        Examples
        --------
        >>> forecaster = Recalibrator().fit([0.9] * 600, [0, 1] * 300)
        >>> round(forecaster.forecast(0.9).p, 1) < 0.7
        True
        """
        self._warm_up(p, y, groups, features, data, pos_label, None)
        return self

    def reset_tracker(self) -> None:
        """Forget the maps, for a retrained model. The guard, its promise and the open forecasts carry on.

        Examples
        --------
        >>> forecaster = Recalibrator().fit([0.9] * 600, [0, 1] * 300)
        >>> forecaster.reset_tracker()
        >>> round(forecaster.forecast(0.9).p, 1)
        0.9
        """
        self.algorithm.reset_tracker()
