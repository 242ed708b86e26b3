"""The default forecaster for a stream with several outcomes."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

from numpy.typing import ArrayLike

from hedgecast.decide.decision import Decision
from hedgecast.inputs.arrays import (
    Floats,
    Scale,
)
from hedgecast.inputs.labels import Classes
from hedgecast.inputs.spans import Span
from hedgecast.inputs.times import Age, Moment
from hedgecast.online.guarded import Setup
from hedgecast.online.multiclass_recalibration import MulticlassRecalibration, check_decision
from hedgecast.online.recalibrating import Recalibrating
from hedgecast.saving import require
from hedgecast.stream.settling import OnExpiry


class MulticlassRecalibrator(Recalibrating):
    """Corrects a classifier's vectors on a stream, with bounds on its extra cost, harm, regret and error.

    A mixture of the raw vector and drifting temperature-and-bias maps tracks the model. A guard keeps the bias on
    each action's best-response region, the Brier score against the raw vector's, and what each swap of actions would
    have gained. It hedges only where one of those is more than noise. `status` gives each figure and its bound.

    Parameters
    ----------
    decision : Decision, optional
        Whose regret to bound. By default, that of picking the top label. Give costs that vary by row as `data=`.
    n_classes : int, optional
        By default, the decision's or the first score's.
    scale : {"probability", "percent", "odds", "logprob", "logit"}, default "probability"
        What the scores are.
    groups, features, explore, explore_up_to, capacity, period
        As in `Recalibrator`.
    seed, settle_after, expire_after, on_expiry
        As in `Forecaster`.

    References
    ----------
    Noarov, Ramalingam, Roth and Xie 2023, "High-dimensional prediction for sequential decision making". The guard
    builds on it, and the manual has its proof.

    Examples
    --------
    >>> import numpy as np
    >>> f = MulticlassRecalibrator(seed=0)
    >>> _ = f.replay([[0.8, 0.1, 0.1]] * 3000, np.random.default_rng(0).integers(3, size=3000))
    >>> bool(f.forecast([0.8, 0.1, 0.1]).p[0] < 0.4)
    True
    """

    algorithm: MulticlassRecalibration

    def __init__(
        self,
        *,
        decision: Decision | None = None,
        n_classes: int | None = None,
        groups: str | Sequence[str] | None = None,
        features: str | Sequence[str] | None = None,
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
        if decision is not None:
            check_decision(decision, n_classes)
            n_classes = decision.n_classes
        require(n_classes is not None or on_expiry == "drop", "on_expiry names a class, so it needs n_classes")
        self._given_classes = n_classes
        waiting = {"seed": seed, "settle_after": settle_after, "expire_after": expire_after, "on_expiry": on_expiry}
        super().__init__(decision, groups, features, scale, explore, explore_up_to, capacity, period, **waiting)

    def _new_algorithm(self, setup: Setup) -> MulticlassRecalibration:
        return MulticlassRecalibration(setup, self._given_classes)

    @property
    def n_classes(self) -> int | None:
        """The number of classes, or None until the first score settles it."""
        return self.algorithm.n_classes if self.algorithm.knows_classes else None

    def fit(
        self,
        p: ArrayLike,
        y: ArrayLike,
        *,
        groups: Any = None,
        features: Any = None,
        data: Any = None,
        classes: Classes | None = None,
    ) -> Self:
        """Warm the tracker up on history, oldest first. No forecast is issued, and the promise is untouched.

        Parameters
        ----------
        p : array-like
            The model's past scores.
        y : array-like
            The outcomes.
        groups, features, data
            As in `Recalibrator.fit`.
        classes
            As in `audit`.

        Examples
        --------
        >>> forecaster = MulticlassRecalibrator().fit([[0.8, 0.1, 0.1]] * 600, [0, 1, 2] * 200)
        >>> float(forecaster.forecast([0.8, 0.1, 0.1]).p[0].round(1)) < 0.7
        True
        """
        self._warm_up(p, y, groups, features, data, None, classes)
        return self

    def reset_tracker(self) -> None:
        """Forget the maps, for a retrained model. The guard, its promise and the open forecasts carry on.

        Examples
        --------
        >>> forecaster = MulticlassRecalibrator().fit([[0.8, 0.1, 0.1]] * 600, [0, 1, 2] * 200)
        >>> forecaster.reset_tracker()
        >>> float(forecaster.forecast([0.8, 0.1, 0.1]).p[0].round(1))
        0.8
        """
        self.algorithm.reset_tracker()

    def distribution(
        self, score: Any = None, *, groups: Any = None, features: Any = None, at: Moment | None = None, data: Any = None
    ) -> tuple[Floats, Floats]:
        # Asking must not settle the number of classes.
        stream = self.stream if self.algorithm.knows_classes else copy.deepcopy(self.stream)
        amounts = None if data is None else self.amounts_of_row(data)
        return stream.distribution(score, groups, features, amounts, at)
