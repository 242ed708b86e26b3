"""The forecaster for a stream of quantities."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.decide.quantity import QuantityDecision
from hedgecast.inputs.arrays import Floats, aligned, column
from hedgecast.inputs.features import feature_names
from hedgecast.inputs.options import choice, real
from hedgecast.inputs.quantiles import LARGEST, LEVEL_DECIMALS, read_levels
from hedgecast.inputs.times import Age, Delay, Moment
from hedgecast.kinds import Quantiles
from hedgecast.online.forecaster import Forecaster, records_for
from hedgecast.online.quantile_recalibration import QuantileRecalibration
from hedgecast.online.results import Forecasts, Issued
from hedgecast.saving import Saveable, require
from hedgecast.stream.groups import Groups

USUAL_LEVELS = (0.1, 0.5, 0.9)


class QuantileRecalibrator(Forecaster):
    """Turns a model's point forecasts or quantiles into calibrated quantiles, for one series or a million.

    A tracker learns across the series how the recent errors foretell the next. A gate lets through only what has
    paid. A guard holds each level's coverage to its level in the long run, for any outcomes, and `status` gives the
    bounds on that, on the loss and on a decision's cost. The quantiles never cross.

    This is online conformal prediction (quantile tracking), under delayed feedback.

    Parameters
    ----------
    levels : sequence of float, optional
        Those of the model's quantiles and of the forecasts, ascending. By default they are 0.1, 0.5, 0.9, and that of
        the decision.
    decision : QuantityDecision, optional
        From `Decision.for_quantity`. Forecasts then carry an amount as their action, and its extra cost is bounded.
    lowest : float, optional
        The least that an outcome can be, such as 0. No quantile is below it.
    groups : str or sequence of str, optional
        Names of attributes, such as `["region"]`. Each label's rows are then covered at each level too.
    features : str or sequence of str, optional
        As in `Recalibrator`.
    seed, settle_after, expire_after
        As in `Forecaster`. The seed matters only for outcomes that are cut short.

    References
    ----------
    - Angelopoulos, Candès and Tibshirani 2023, "Conformal PID control for time series prediction".
    - Ding, Gibbs and Tibshirani 2025, "Calibrated multi-level quantile forecasting".

    Examples
    --------
    >>> import numpy as np
    >>> f = QuantileRecalibrator(levels=[0.1, 0.5, 0.9], lowest=0)
    >>> _ = f.replay([10] * 3000, np.random.default_rng(0).normal(20, 1, 3000))  # The model is 10 too low.
    >>> issued = f.forecast(10)
    >>> round(issued.quantiles[1])
    20
    >>> f.observe(issued.id, 20.5)
    """

    algorithm: QuantileRecalibration
    decision: Any

    def __init__(
        self,
        *,
        levels: Sequence[float] | None = None,
        decision: QuantityDecision | None = None,
        lowest: float | None = None,
        groups: str | Sequence[str] | None = None,
        features: str | Sequence[str] | None = None,
        seed: int | None = None,
        settle_after: Age | None = None,
        expire_after: Age | None = None,
    ) -> None:
        is_fit = decision is None or isinstance(decision, QuantityDecision)
        require(is_fit, "the decision for a quantity comes from Decision.for_quantity(under=, over=)")
        if levels is None:
            own = [round(decision.level, LEVEL_DECIMALS)] if decision and not decision.columns else []
            levels = sorted({*USUAL_LEVELS, *own})
        self.levels: list[float] = read_levels(levels).tolist()
        if decision and len(self.levels) == 1:
            is_own = not decision.columns and round(decision.level, LEVEL_DECIMALS) == self.levels[0]
            require(is_own, "one level cannot serve these costs: give several levels, or leave them out")
        self.decision = decision
        self.lowest = None if lowest is None else real(lowest, "lowest", -LARGEST, LARGEST)
        kind = Quantiles(tuple(self.levels), -LARGEST if self.lowest is None else self.lowest)
        self.groups = Groups(groups).attributes or None
        self.features = feature_names(features) or None
        algorithm = QuantileRecalibration(kind, decision, self.groups or [], self.features or [])
        super().__init__(algorithm, seed=seed, settle_after=settle_after, expire_after=expire_after)

    __setattr__ = Saveable.__setattr__  # Its decision is fixed too, since its account is in that one's units.

    def forecast(  # type: ignore[override]
        self,
        q: Any,
        *,
        series: Any = None,
        groups: Any = None,
        features: Any = None,
        at: Moment | None = None,
        settle_at: Moment | None = None,
        data: Any = None,
    ) -> Issued:
        """Issue one forecast, which has its `quantiles` and any `action`.

        Parameters
        ----------
        q : float or array-like
            The model's point forecast, or its quantile at each level.
        series : label or tuple of labels, optional
            What it is a forecast of, such as a store, or a store and a product. Give each horizon its own.
        groups, features, at, settle_at, data
            As in `Forecaster.forecast`.

        Examples
        --------
        >>> QuantileRecalibrator().forecast([8, 12, 19], series="store 7").quantiles
        array([ 8., 12., 19.])
        """
        amounts = self.amounts_in(data, [q])
        labels = self.algorithm.groups.row_with(series, groups)
        key, quantiles, _ = self.stream.issue(
            q, labels, features, None if amounts is None else amounts[0].tolist(), at, settle_at
        )
        actions = self.amounts_for(quantiles[None], amounts)
        return Issued(key, quantiles, None if actions is None else float(actions[0]))

    def observe(  # type: ignore[override]
        self, id: int, y: float, *, at: Moment | None = None, cut_short: bool = False
    ) -> None:
        """Report the outcome of an open forecast, at any time and in any order.

        Parameters
        ----------
        id, at
            As in `Forecaster.observe`.
        y : float
            What happened.
        cut_short : bool, default False
            Whether the outcome is known only to be at least `y`, as demand is when the stock has run out.

        Examples
        --------
        >>> f = QuantileRecalibrator()
        >>> f.observe(f.forecast([8, 12, 19]).id, 15, cut_short=True)
        """
        is_cut = bool(choice(cut_short, "cut_short", (False, True)))
        self.stream.observe(id, self.algorithm.kind.read_outcome(y), at)
        _, _, _, record, _ = self.stream.memory.entries[int(id)]  # It is learned only at the next forecast.
        record[self.algorithm.cut_at] = is_cut

    def replay(  # type: ignore[override]
        self,
        q: ArrayLike,
        y: ArrayLike,
        *,
        series: Any = None,
        groups: Any = None,
        features: Any = None,
        delay: Delay = 0,
        issued_at: ArrayLike | None = None,
        known_at: ArrayLike | None = None,
        resolved: ArrayLike | None = None,
        settle_at: ArrayLike | None = None,
        cut_short: ArrayLike | None = None,
        data: Any = None,
    ) -> Floats:
        """Run a log through the compiled loop, and return the quantiles that step-by-step calls would give.

        With a decision, the array is a `Forecasts`, which has each row's `action` too.

        Parameters
        ----------
        q : array-like of shape (n,) or (n, levels)
            The model's point forecasts or quantiles, oldest first.
        y : array-like
            The outcomes.
        series : array-like, mapping or data frame, optional
            A column of labels, or several that name a series together.
        cut_short : array-like of bool, optional
            As in `observe`.
        groups, features, delay, issued_at, known_at, resolved, settle_at, data
            As in `Forecaster.replay`.

        Examples
        --------
        >>> QuantileRecalibrator().replay([[8, 12, 19]] * 2, [10, 14], delay=5)
        array([[ 8., 12., 19.],
               [ 8., 12., 19.]])
        """
        aligned(q=q, y=y, cut_short=cut_short)
        are_cut = None if cut_short is None else column(cut_short, "cut_short", 0, 1) > 0
        first = self.stream.counts.issued
        log, unit = self.arrivals(q, y, delay, issued_at, known_at, resolved, settle_at)
        amounts = self.amounts_in(data, y)
        labels = self.algorithm.groups.columns_with(series, groups, y)
        start_records = records_for(self.algorithm, q, labels, features, y, amounts)

        def start(rows: slice) -> Floats:
            records = start_records(rows)
            if are_cut is not None:
                records[:, self.algorithm.cut_at] = are_cut[rows]
            return records

        quantiles, _ = self.stream.replay(log, unit, start)
        if self.decision is None:
            return quantiles
        found = quantiles.view(Forecasts)
        found.id = first + np.arange(len(quantiles))
        found.action = self.amounts_for(quantiles, amounts)
        return found

    def amounts_for(self, forecasts: Floats, amounts: Floats | None) -> Floats | None:
        decision: QuantityDecision | None = self.decision
        if decision is None:
            return None
        rows = np.ascontiguousarray(forecasts)
        return decision.amounts_for(rows, self.algorithm.state.levels, self.algorithm.kind.lowest, amounts)
