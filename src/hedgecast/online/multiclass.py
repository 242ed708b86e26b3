"""The default forecaster for a stream with several outcomes."""

import copy
from typing import Any, Self

from numpy.typing import ArrayLike

from hedgecast.decide.decision import Decision
from hedgecast.inputs.arrays import (
    READABLE,
    Floats,
    Scale,
    aligned,
    plain,
)
from hedgecast.inputs.labels import Classes
from hedgecast.inputs.options import choice
from hedgecast.inputs.times import Age, Moment
from hedgecast.online.exploring import Exploring
from hedgecast.online.forecaster import Forecaster, outcomes_for
from hedgecast.online.multiclass_recalibration import MulticlassRecalibration, check_decision
from hedgecast.saving import require
from hedgecast.stream.settling import OnExpiry


class MulticlassRecalibrator(Forecaster):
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
    explore, explore_up_to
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
        scale: Scale = "probability",
        seed: int | None = None,
        settle_after: Age | None = None,
        expire_after: Age | None = None,
        on_expiry: OnExpiry = "drop",
        explore: float | None = None,
        explore_up_to: float | None = None,
    ) -> None:
        if decision is not None:
            check_decision(decision, n_classes)
            n_classes = decision.n_classes
        require(n_classes is not None or on_expiry == "drop", "on_expiry names a class, so it needs n_classes")
        self.decision = decision
        exploring = Exploring.of(decision, explore, explore_up_to)
        self.explore = exploring and exploring.share
        self.explore_up_to = plain(explore_up_to)
        algorithm = MulticlassRecalibration(decision, n_classes, choice(scale, "scale", READABLE), exploring)
        super().__init__(
            algorithm, seed=seed, settle_after=settle_after, expire_after=expire_after, on_expiry=on_expiry
        )

    @property
    def n_classes(self) -> int | None:
        """The number of classes, or None until the first score settles it."""
        return self.algorithm.n_classes if self.algorithm.knows_classes else None

    def fit(self, p: ArrayLike, y: ArrayLike, *, classes: Classes | None = None) -> Self:
        """Warm the tracker up on history, oldest first. No forecast is issued, and the promise is untouched.

        Parameters
        ----------
        p : array-like
            The model's past scores.
        y : array-like
            The outcomes.
        classes
            As in `audit`.

        Examples
        --------
        >>> forecaster = MulticlassRecalibrator().fit([[0.8, 0.1, 0.1]] * 600, [0, 1, 2] * 200)
        >>> float(forecaster.forecast([0.8, 0.1, 0.1]).p[0].round(1)) < 0.7
        True
        """
        codes = outcomes_for(self.algorithm, p, y, None, classes)
        aligned(p=p, y=y)
        self.algorithm.warm_up(self.algorithm.start_records(p, None, y), codes)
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
        amounts = None if data is None else self.amounts_in(data, [score])
        return stream.distribution(score, groups, features, amounts, at)
