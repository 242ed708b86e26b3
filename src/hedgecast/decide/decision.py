"""Best responses to a forecast, and what acting on them has cost."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hedgecast.decide import pricing, reviews
from hedgecast.decide.capacity import Capacity
from hedgecast.decide.objective import CostObjective
from hedgecast.decide.quantity import QuantityDecision
from hedgecast.decide.reviews import Review
from hedgecast.decide.tables import hiding_actions, read_table
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Bools, Floats, Ints, Scale, class_count, probabilities, scores
from hedgecast.inputs.labels import Classes, Label, outcomes
from hedgecast.inputs.matching import column_names, refuse_class_numbers_out_of_order
from hedgecast.inputs.sample import Sample, Ties, with_zero_weights, without_zero_weights
from hedgecast.inputs.spans import Period
from hedgecast.inputs.trials import Trials
from hedgecast.measure.findings import DecisionCost
from hedgecast.measure.order import Order
from hedgecast.measure.tally import Tally
from hedgecast.saving import Saveable
from hedgecast.threads import BLOCK_ROWS

# Expected utilities this close, as a share of the largest stake, are a tie; rounding must not pick the action.
TIE = 1e-12


class Decision(Saveable):
    """A table of utilities, a row for each action and a column for each outcome.

    Name the actions with `actions=`, or give a mapping from each name to its row. For a yes-or-no outcome the
    columns are (no, yes). At a threshold the action above it is played; among classes, the first that ties.

    A cell may name a column, as in `"amount"` or `"0.9*amount"`. The costs then vary by row, each call takes those
    `columns` as `data=`, and there are no fixed thresholds.

    To take the action that is best on average is to best-respond, or to apply the Bayes decision rule.

    Parameters
    ----------
    utility : array-like or mapping
        What each action gains under each outcome.
    actions : sequence, optional
        The actions' names. By default they are numbered from 0.
    hides : action or sequence of actions, optional
        Those after which the outcome is unseen or changed, as a blocked payment's is (selective labels). A recalibrator
        then learns nothing from such a row, and explores a few. The table is for the outcome without such an action.

    References
    ----------
    - Elkan 2001, "The foundations of cost-sensitive learning".
    - Foster and Vohra 1997, "Calibrated learning and correlated equilibrium".

    Examples
    --------
    >>> crew = Decision.from_costs({"no reserve": [0, 4], "reserve": [1, 1]})
    >>> crew.thresholds
    array([0.25])
    >>> crew.act([0.1, 0.6]).tolist()
    ['no reserve', 'reserve']
    """

    def __init__(
        self, utility: ArrayLike | Mapping[Any, ArrayLike], *, actions: Sequence[Any] | None = None, hides: Any = None
    ) -> None:
        self.table = read_table(utility, actions, "utility")
        self.columns = self.table.columns
        self.actions = actions = self.table.actions
        self.hides = hiding_actions(hides, actions)
        table = self.table.constants
        self._names: NDArray[Any] = np.array(actions, dtype=None if len(set(map(type, actions))) == 1 else object)
        # Subtracting each outcome's best utility changes no choice, and puts every table on one scale.
        regret = table - table.max(axis=0)
        self._relative: Floats = regret / (-regret.min() or 1.0)
        self._thresholds, self._ladder = (
            _upper_envelope(table) if self.n_classes == 2 else (np.empty(0), np.empty(0, np.int64))
        )

    @classmethod
    def from_costs(
        cls, costs: ArrayLike | Mapping[Any, ArrayLike], *, actions: Sequence[Any] | None = None, hides: Any = None
    ) -> Self:
        """The same from a table of costs: the utility is minus the cost.

        Parameters
        ----------
        costs : array-like or mapping
            What each action costs under each outcome.
        actions, hides
            As in `Decision`.

        Examples
        --------
        >>> crew = Decision.from_costs({"no reserve": [0, 4], "reserve": [1, 1]})
        >>> crew.thresholds
        array([0.25])
        """
        table = read_table(costs, actions, "costs")
        return cls(table.cells(-1) if table.columns else 0.0 - table.constants, actions=table.actions, hides=hides)

    @staticmethod
    def for_quantity(*, under: float | str, over: float | str) -> QuantityDecision:
        """A decision whose action is a number, such as the stock to order or the time to promise.

        Parameters
        ----------
        under, over : float or str
            The cost of each unit too few, and of each too many. Either may name a column, as in `"0.9*price"`.

        Examples
        --------
        >>> Decision.for_quantity(under=4, over=1).level
        0.8
        """
        return QuantityDecision(under=under, over=over)

    @property
    def utility(self) -> Floats:
        """The table, if it has only numbers."""
        self._require_numbers()
        return self.table.constants

    @property
    def relative_utility(self) -> Floats:
        """Internal. The same, on a scale on which each outcome's best is 0 and the worst of all is -1."""
        self._require_numbers()
        return self._relative

    @property
    def n_classes(self) -> int:
        """The number of outcomes."""
        return int(self.table.constants.shape[1])

    @property
    def thresholds(self) -> Floats:
        """The probabilities at which the best action changes, ascending. For two outcomes only."""
        if self.n_classes > 2:
            raise InputError(f"thresholds exist for two outcomes, and this decision has {self.n_classes}")
        self._require_numbers()
        return self._thresholds.copy()

    def act(
        self,
        p: ArrayLike,
        *,
        scale: Scale = "probability",
        data: Any = None,
        capacity: Mapping[Any, int] | None = None,
        times: ArrayLike | None = None,
        period: Period | None = None,
    ) -> Any:
        """The action of highest expected utility for each row, or the one action for a single forecast.

        Actions come back by name; unnamed ones are numbered from 0.

        Parameters
        ----------
        p : array-like
            The forecasts: one column, or one for each class.
        scale
            As in `audit`.
        data : data frame or mapping, optional
            The columns that the table names.
        capacity : mapping, optional
            The most rows that some actions may get, as in `{"review": 200}`. They go where they gain most.
        times, period : optional
            With these, the capacity is for each period and not for all the rows: by default each day in UTC, or each
            plain number. A period's rows are all weighed together.

        Examples
        --------
        >>> crew = Decision.from_costs({"no reserve": [0, 4], "reserve": [1, 1]})
        >>> crew.act(0.4)
        'reserve'
        """
        is_plain = capacity is None and times is None and period is None and scale == "probability"
        if is_plain and type(p) is float and 0 <= p <= 1 and self.n_classes == 2:  # A live stream.
            if self.columns or data is not None:
                return self.actions[self.choose(np.array([p]), np.array([self.table.amounts_of_row(data)]))[0]]
            return self.actions[self._ladder[bisect_right(self._thresholds, p)]]
        single = np.ndim(p) == (0 if self.n_classes == 2 else 1)
        refuse_class_numbers_out_of_order(column_names(p))
        rows: Any = [p] if single else p
        limits = Capacity.read(capacity, self.actions, rows, times, period)
        chosen = self.choose(probabilities(scores(rows, scale), scale), self.table.amounts_in(data, rows), limits)
        return self.actions[chosen[0]] if single else self._names[chosen]

    def review(
        self,
        y: ArrayLike | Trials,
        p: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        scale: Scale = "probability",
        pos_label: Label | None = None,
        classes: Classes | None = None,
        ties: Ties | None = None,
        data: Any = None,
        capacity: Mapping[Any, int] | None = None,
        times: ArrayLike | None = None,
        period: Period | None = None,
    ) -> Review:
        """Utility, both regrets, the bound and the best swap, from acting on `p` when `y` happened.

        Parameters
        ----------
        y : array-like
            The outcomes.
        p : array-like
            The forecasts: one column, or one for each class.
        sample_weight, scale, pos_label, classes, ties
            As in `audit`.
        data, capacity, times, period
            As in `act`.

        Examples
        --------
        >>> crew = Decision.from_costs({"no reserve": [0, 4], "reserve": [1, 1]})
        >>> crew.review([0, 1], [0.1, 0.1]).cost
        2.0
        """
        limits = Capacity.read(capacity, self.actions, p, times, period)
        if limits and (sample_weight is not None or isinstance(y, Trials)):
            raise InputError("a capacity counts rows, so it cannot go with weights or counts")
        everything = with_zero_weights(y, p, sample_weight, scale, pos_label, classes, ties).as_probabilities()
        return self.review_of_rows(everything, self.table.amounts_in(data, p), limits)

    def objective(
        self, y: ArrayLike, *, data: Any = None, pos_label: Label | None = None, classes: Classes | None = None
    ) -> CostObjective:
        """This decision's cost on some rows, as an objective for your own LightGBM.

        A model that is trained on it gives a raw score for each action, and no probabilities. Play the highest.

        Parameters
        ----------
        y : array-like
            The training rows' outcomes.
        data
            As in `act`.
        pos_label, classes
            As in `audit`.

        Examples
        --------
        >>> crew = Decision.from_costs({"no reserve": [0, 4], "reserve": [1, 1]})
        >>> crew.objective([0, 1]).costs
        array([[0., 1.],
               [4., 1.]])
        """
        codes = outcomes(y, self.n_classes, pos_label, classes)
        return CostObjective(0.0 - self.table.realised(codes, self.table.amounts_in(data, y)))

    def swap_regret(self, y: ArrayLike | Trials, p: ArrayLike, **options: Any) -> float:
        """The most that one map from actions to actions would have gained, per round.

        It takes the arguments of `review`, and is per row, in the utility's unit.

        Examples
        --------
        >>> crew = Decision.from_costs({"no reserve": [0, 4], "reserve": [1, 1]})
        >>> round(crew.swap_regret([0, 1], [0.1, 0.1]), 6)
        1.0
        """
        return self.review(y, p, **options).swap_regret

    def external_regret(self, y: ArrayLike | Trials, p: ArrayLike, **options: Any) -> float:
        """What the best single action would have gained, per round. Negative where the forecasts beat it.

        It takes the arguments of `review`, and is per row, in the utility's unit.

        Examples
        --------
        >>> crew = Decision.from_costs({"no reserve": [0, 4], "reserve": [1, 1]})
        >>> round(crew.external_regret([0, 1], [0.1, 0.1]), 6)
        1.0
        """
        return self.review(y, p, **options).external_regret

    def regret_bound(self, y: ArrayLike | Trials, p: ArrayLike, **options: Any) -> float:
        """A bound on the swap regret that holds on any data, with no assumption.

        It is the utility's range times the full ℓ1 calibration error on the best-response regions.

        It takes the arguments of `review`, and is per row, in the utility's unit.

        Examples
        --------
        >>> crew = Decision.from_costs({"no reserve": [0, 4], "reserve": [1, 1]})
        >>> round(crew.regret_bound([0, 1], [0.1, 0.1]), 6)
        3.2
        """
        return self.review(y, p, **options).regret_bound

    def act_on_forecast(self, p: Any, amounts: Floats | None = None) -> Any:
        """Internal. `act` for one forecast that a forecaster made: a number, or a vector even for two outcomes."""
        if amounts is not None:
            return self.actions[self.choose(scores([p]), amounts)[0]]
        if self.n_classes == 2:
            return self.act(p if type(p) is float else float(np.ravel(p)[-1]))
        values = (self.relative_utility @ p).tolist()
        enough = max(values) - TIE
        return self.actions[next(i for i, value in enumerate(values) if value >= enough)]

    def order_of_ties(self) -> Ints:
        """Internal. The numbers of the actions that may be best, of which `act` plays the first that is."""
        return self._ladder[::-1] if self.n_classes == 2 and not self.columns else np.arange(len(self.actions))

    def in_order_of_ties(self) -> Floats:
        """Internal. Those actions' rescaled utilities."""
        return np.ascontiguousarray(self.relative_utility[self.order_of_ties()])

    @property
    def is_hiding(self) -> Bools:
        """Internal. Whether each action hides the outcome."""
        return np.array([action in self.hides for action in self.actions])

    def names_of(self, numbers: Ints) -> NDArray[Any]:
        """Internal. The actions that have these numbers."""
        return self._names[numbers]

    def numbers_of(self, names: Iterable[Any]) -> Ints:
        """Internal. The reverse, with -1 for a name that is not one of its actions."""
        numbers = {action: number for number, action in enumerate(self.actions)}
        return np.array([numbers.get(name, -1) for name in names], np.int64)

    def choose(self, p: Floats, amounts: Floats | None = None, limits: Capacity | None = None) -> Ints:
        """Internal. The row number of the best action for checked probabilities."""
        if class_count(p) != self.n_classes:
            raise InputError(f"the decision has {self.n_classes} outcomes, but p has {class_count(p)}")
        if amounts is None:
            self._require_numbers()
        if limits:
            return limits.choose(self.table.expected(p, amounts))
        if amounts is not None:  # A hair more on the yes breaks a tie as a threshold does.
            return np.asarray(self.table.expected(p + TIE if p.ndim == 1 else p, amounts).argmax(axis=1))
        if p.ndim == 1:
            return self._ladder[np.searchsorted(self._thresholds, p, side="right")]
        chosen = np.empty(len(p), np.int64)
        step = BLOCK_ROWS // len(self.actions)
        for start in range(0, len(p), step):
            values = p[start : start + step] @ self.relative_utility.T
            chosen[start : start + step] = (values >= values.max(axis=1, keepdims=True) - TIE).argmax(axis=1)
        return chosen

    def costs_of(self, y: Ints, p: Floats, amounts: Floats | None, taken: Ints | None = None) -> Floats:
        """Internal. What acting on each checked forecast cost, or else the actions that were `taken`."""
        chosen = self.choose(p, amounts) if taken is None else taken
        if amounts is None:
            return np.asarray(0.0 - self.utility[chosen, y])
        return np.asarray(0.0 - self.table.realised(y, amounts)[np.arange(len(y)), chosen])

    def review_of_rows(self, everything: Sample, amounts: Floats | None, limits: Capacity | None) -> Review:
        """Internal. `review`, for checked probabilities. A row of no weight is not judged, but may use capacity."""
        chosen = self.choose(everything.p, amounts, limits)
        widening = Order.of(without_zero_weights(everything)).widening
        review = reviews.review_of(self.table, self.totals_of(everything, chosen, amounts), widening)
        if limits:
            review = reviews.under_capacity(
                review, self.table, limits, self.table.expected(everything.p, amounts), chosen
            )
        has_threshold = self.table.constants.shape == (2, 2) and (len(limits.most) == 1 if limits else self.columns)
        if not has_threshold:
            return review
        no, yes = (self.table.realised(np.full(len(everything), outcome), amounts) for outcome in (0, 1))
        happened = everything.y if everything.tied is None else everything.y + everything.tied / 2
        weights = everything.weight_each
        if (counted := everything.trials) is not None:
            happened = counted.yeses / np.maximum(counted.trials, 1)
            weights = weights * counted.trials
        values = (no + happened[:, None] * (yes - no)) * (weights / weights.sum())[:, None]
        for_yes = int((yes - no).sum(axis=0).argmax())
        return replace(review, threshold_cost=reviews.threshold_cost(everything.p, values, for_yes, limits))

    def totals_of(self, everything: Sample, chosen: Ints, amounts: Floats | None) -> Floats:
        """Internal. The sums for a review, from rows of which some may be ties or have no weight."""
        used = everything.used_rows
        own = None if amounts is None else amounts[used]
        return reviews.totals_of(self.table, without_zero_weights(everything), chosen[used], own)

    def amounts_in(self, data: Any, like: Any) -> Floats | None:
        """Internal. The columns that its table names, checked and lined up with `like`. None if it names none."""
        return self.table.amounts_in(data, like)

    def cost_in_audit(self, tally: Tally | None, sample: Sample | None, amounts: Floats | None = None) -> DecisionCost:
        """Internal. What an audit asks of it."""
        return pricing.cost_in_audit(self, tally, sample, amounts)

    @property
    def needs_rows(self) -> bool:
        """Internal. Whether its cost cannot be told from a summary: if that varies by row, or classes are several."""
        return bool(self.columns) or self.n_classes > 2

    @property
    def ladder(self) -> tuple[Any, ...]:
        """Internal. The best action below the first of the `thresholds`, and from each one on."""
        return tuple(self.actions[place] for place in self._ladder)

    def _require_numbers(self) -> None:
        if self.columns:
            raise InputError(
                f"this decision's costs vary with {list(self.columns)}, so it has no one table or threshold: "
                "use `act`, `review`, `audit`, `compare` or `backtest`, with data="
            )

    def settings(self) -> dict[str, Any]:
        settings = {"utility": self.table.cells() if self.columns else self.utility, "actions": self.actions}
        return settings | ({"hides": list(self.hides)} if self.hides else {})

    def dump_state(self) -> dict[str, Any]:
        return {}

    def restore_state(self, state: dict[str, Any]) -> None:
        """A decision learns nothing."""

    def __repr__(self) -> str:
        hides = f", hides={list(self.hides)}" if self.hides else ""
        return f"Decision({dict(zip(self.actions, self.table.cells(), strict=True))}{hides})"


def _upper_envelope(utility: Floats) -> tuple[Floats, Ints]:
    """The probabilities inside (0, 1) at which the best line changes, and the best action between them."""
    start = utility[:, 0]
    slope = utility[:, 1] - utility[:, 0]
    ladder = [int(np.lexsort((-slope, -start))[0])]
    thresholds: list[float] = []
    while len(steeper := np.flatnonzero(slope > slope[ladder[-1]])):
        crossings = (start[ladder[-1]] - start[steeper]) / (slope[steeper] - slope[ladder[-1]])
        first = np.lexsort((-slope[steeper], crossings))[0]
        if crossings[first] >= 1:
            break
        if thresholds and crossings[first] <= thresholds[-1]:  # Three lines meet, up to rounding.
            ladder.pop()
        else:
            thresholds.append(float(crossings[first]))
        ladder.append(int(steeper[first]))
    return np.array(thresholds), np.array(ladder, np.int64)
