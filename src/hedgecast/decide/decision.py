"""Best responses to a forecast, and what acting on them has cost."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import Floats, Ints, Scale, class_count, numbers, plain, probabilities, scores
from hedgecast.inputs.labels import Classes, Label
from hedgecast.inputs.matching import column_names, refuse_class_numbers_out_of_order
from hedgecast.inputs.sample import Sample, Ties, checked, with_zero_weights, without_zero_weights
from hedgecast.jit import BLOCK_ROWS
from hedgecast.measure.audit import DecisionCost
from hedgecast.measure.tally import Tally
from hedgecast.results import Shown
from hedgecast.saving import Saveable

# Expected utilities this close, as a share of the largest stake, are a tie; rounding must not pick the action.
TIE = 1e-12


@dataclass(frozen=True)
class Swap:
    """Playing `better` whenever `played` was played would have gained `gain` per round."""

    played: Any
    better: Any
    gain: float


@dataclass(frozen=True, repr=False)
class Review(Shown):
    """What best-responding to some forecasts achieved, per round, in the utility's units.

    `cost` is minus the utility. `shares` is how often each action was played. `best_swap` is None
    where no swap would have gained.
    """

    utility: float
    cost: float
    swap_regret: float
    external_regret: float
    regret_bound: float
    best_swap: Swap | None
    shares: dict[Any, float]


class Decision(Saveable):
    """A table of utilities, a row for each action and a column for each outcome.

    Name the actions with `actions=`, or give a mapping from each name to its row. For a yes-or-no outcome the
    columns are (no, yes). At a threshold the action above it is played; among classes, the first that ties.

    Parameters
    ----------
    utility : array-like or mapping
        What each action gains under each outcome.
    actions : sequence, optional
        The actions' names. By default they are numbered from 0.

    Raises
    ------
    InputError
        If the table is not one of finite numbers, or the names do not fit it.

    Examples
    --------
    >>> crew = Decision.from_costs({"no reserve": [0, 4], "reserve": [1, 1]})
    >>> crew.thresholds
    array([0.25])
    >>> crew.act([0.1, 0.6]).tolist()
    ['no reserve', 'reserve']
    """

    def __init__(self, utility: ArrayLike | Mapping[Any, ArrayLike], *, actions: Sequence[Any] | None = None) -> None:
        table, actions = _table_and_names(utility, actions, "utility")
        self.utility = table.copy()
        self.utility.flags.writeable = False
        self.actions = actions
        self._names: NDArray[Any] = np.array(actions, dtype=None if len(set(map(type, actions))) == 1 else object)
        # Subtracting each outcome's best utility changes no choice, and puts every table on one scale.
        regret = table - table.max(axis=0)
        self.relative_utility: Floats = regret / (-regret.min() or 1.0)
        self._thresholds, self._ladder = (
            _upper_envelope(table) if self.n_classes == 2 else (np.empty(0), np.empty(0, np.int64))
        )

    @classmethod
    def from_costs(cls, costs: ArrayLike | Mapping[Any, ArrayLike], *, actions: Sequence[Any] | None = None) -> Self:
        """The same from a table of costs: the utility is minus the cost.

        Parameters
        ----------
        costs : array-like or mapping
            What each action costs under each outcome.
        actions : sequence, optional
            The actions' names. By default they are numbered from 0.

        Returns
        -------
        Decision

        Raises
        ------
        InputError
            If the table is not one of finite numbers, or the names do not fit it.

        Examples
        --------
        >>> crew = Decision.from_costs({"no reserve": [0, 4], "reserve": [1, 1]})
        >>> crew.thresholds
        array([0.25])
        """
        table, names = _table_and_names(costs, actions, "costs")
        return cls(0.0 - table, actions=names)

    @property
    def n_classes(self) -> int:
        """The number of outcomes."""
        return int(self.utility.shape[1])

    @property
    def thresholds(self) -> Floats:
        """The probabilities at which the best action changes, ascending. For two outcomes only."""
        if self.n_classes > 2:
            raise InputError(f"thresholds exist for two outcomes, and this decision has {self.n_classes}")
        return self._thresholds.copy()

    def act(self, p: ArrayLike, *, scale: Scale = "probability") -> Any:
        """The action of highest expected utility for each row, or the one action for a single forecast.

        Actions come back by name; unnamed ones are numbered from 0.

        Parameters
        ----------
        p : array-like
            The forecasts: one column, or one for each class.
        scale
            As in `audit`.

        Returns
        -------
        action, or array of actions

        Raises
        ------
        InputError
            If a column or an option cannot be used.

        Examples
        --------
        >>> crew = Decision.from_costs({"no reserve": [0, 4], "reserve": [1, 1]})
        >>> crew.act(0.4)
        'reserve'
        """
        if type(p) is float and 0 <= p <= 1 and self.n_classes == 2 and scale == "probability":  # A live stream.
            return self.actions[self._ladder[bisect_right(self._thresholds, p)]]
        single = np.ndim(p) == (0 if self.n_classes == 2 else 1)
        refuse_class_numbers_out_of_order(column_names(p))
        rows: Any = [p] if single else p
        chosen = self.choose(probabilities(scores(rows, scale), scale))
        return self.actions[chosen[0]] if single else self._names[chosen]

    def review(
        self,
        y: ArrayLike,
        p: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        scale: Scale = "probability",
        pos_label: Label | None = None,
        classes: Classes | None = None,
        ties: Ties | None = None,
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

        Returns
        -------
        Review

        Raises
        ------
        InputError
            If a column or an option cannot be used.

        Examples
        --------
        >>> crew = Decision.from_costs({"no reserve": [0, 4], "reserve": [1, 1]})
        >>> crew.review([0, 1], [0.1, 0.1]).cost
        2.0
        """
        sample = checked(y, p, sample_weight, scale, pos_label, classes, ties).as_probabilities()
        return self.review_of(self.totals_of(sample))

    def swap_regret(self, y: ArrayLike, p: ArrayLike, **options: Any) -> float:
        """The most that one map from actions to actions would have gained, per round. Options as in `review`.

        Parameters
        ----------
        y : array-like
            The outcomes.
        p : array-like
            The forecasts: one column, or one for each class.
        **options
            As in `review`.

        Returns
        -------
        float
            Per row, in the utility's unit.

        Raises
        ------
        InputError
            If a column or an option cannot be used.

        Examples
        --------
        >>> crew = Decision.from_costs({"no reserve": [0, 4], "reserve": [1, 1]})
        >>> round(crew.swap_regret([0, 1], [0.1, 0.1]), 6)
        1.0
        """
        return self.review(y, p, **options).swap_regret

    def external_regret(self, y: ArrayLike, p: ArrayLike, **options: Any) -> float:
        """What the best single action would have gained, per round. Negative where the forecasts beat it.

        Parameters
        ----------
        y : array-like
            The outcomes.
        p : array-like
            The forecasts: one column, or one for each class.
        **options
            As in `review`.

        Returns
        -------
        float
            Per row, in the utility's unit.

        Raises
        ------
        InputError
            If a column or an option cannot be used.

        Examples
        --------
        >>> crew = Decision.from_costs({"no reserve": [0, 4], "reserve": [1, 1]})
        >>> round(crew.external_regret([0, 1], [0.1, 0.1]), 6)
        1.0
        """
        return self.review(y, p, **options).external_regret

    def regret_bound(self, y: ArrayLike, p: ArrayLike, **options: Any) -> float:
        """A bound on the swap regret that holds on any data, with no assumption.

        It is the utility's range times the full ℓ1 calibration error on the best-response regions.

        Parameters
        ----------
        y : array-like
            The outcomes.
        p : array-like
            The forecasts: one column, or one for each class.
        **options
            As in `review`.

        Returns
        -------
        float
            Per row, in the utility's unit.

        Raises
        ------
        InputError
            If a column or an option cannot be used.

        Examples
        --------
        >>> crew = Decision.from_costs({"no reserve": [0, 4], "reserve": [1, 1]})
        >>> round(crew.regret_bound([0, 1], [0.1, 0.1]), 6)
        3.2
        """
        return self.review(y, p, **options).regret_bound

    def act_on_forecast(self, p: Any) -> Any:
        """Internal. `act` for one forecast that a forecaster made: a number, or a vector even for two outcomes."""
        if self.n_classes == 2:
            return self.act(p if type(p) is float else float(np.ravel(p)[-1]))
        values = (self.relative_utility @ p).tolist()
        enough = max(values) - TIE
        return self.actions[next(i for i, value in enumerate(values) if value >= enough)]

    def in_order_of_ties(self) -> Floats:
        """Internal. Rescaled utilities, in rows of which `act` plays the first that is best."""
        return np.ascontiguousarray(
            self.relative_utility[self._ladder[::-1]] if self.n_classes == 2 else self.relative_utility
        )

    def choose(self, p: Floats) -> Ints:
        """Internal. The row number of the best action for checked probabilities."""
        if class_count(p) != self.n_classes:
            raise InputError(f"the decision has {self.n_classes} outcomes, but p has {class_count(p)}")
        if p.ndim == 1:
            return self._ladder[np.searchsorted(self._thresholds, p, side="right")]
        chosen = np.empty(len(p), np.int64)
        step = BLOCK_ROWS // len(self.actions)
        for start in range(0, len(p), step):
            values = p[start : start + step] @ self.relative_utility.T
            chosen[start : start + step] = (values >= values.max(axis=1, keepdims=True) - TIE).argmax(axis=1)
        return chosen

    def totals_of(self, sample: Sample) -> Floats:
        """Internal. For each action and outcome, the weight that happened and the weight that was forecast."""
        chosen = self.choose(sample.p)
        n_actions, n_classes = self.utility.shape
        weights = np.ones(len(sample)) if sample.weights is None else sample.weights
        columns = (1 - sample.p, sample.p) if n_classes == 2 else sample.p.T
        happened = np.bincount(chosen * n_classes + sample.y, weights, self.utility.size)
        forecast = np.column_stack([np.bincount(chosen, weights * p, n_actions) for p in columns])
        return np.stack([happened.reshape(n_actions, n_classes), forecast])

    def review_of(self, totals: Floats) -> Review:
        """Internal. The review that follows from `totals_of`."""
        happened, forecast = totals / totals[0].sum()
        payoff = happened @ self.utility.T  # What each action would have earned in the rounds of each.
        gains = payoff - payoff.diagonal()[:, None]
        played, better = np.unravel_index(gains.argmax(), gains.shape)
        best = Swap(self.actions[played], self.actions[better], float(gains.max()))
        return Review(
            utility=float(payoff.trace()),
            cost=0.0 - float(payoff.trace()),
            swap_regret=float(gains.max(axis=1).sum()),
            external_regret=float(gains.sum(axis=0).max()),
            regret_bound=float(np.ptp(self.utility) * np.abs(happened - forecast).sum()),
            best_swap=best if best.gain > 0 else None,
            shares=dict(zip(self.actions, happened.sum(axis=1).tolist(), strict=True)),
        )

    def cost_in_audit(self, tally: Tally | None, sample: Sample | None) -> DecisionCost:
        """Internal. For an audit: from the tally of a binary forecast, and otherwise from the rows."""
        if tally is None:
            if sample is None:
                raise InputError("a summary of several classes does not keep what a decision needs: use review")
            review = self.review_of(self.totals_of(sample))
            return DecisionCost(review.cost, review.swap_regret)

        def cost(rows: Tally, forecast: Floats) -> float:
            no, yes = self.utility[self.choose(forecast)].T
            return 0.0 - float((no @ (rows.weight - rows.positive) + yes @ rows.positive) / rows.weight.sum())

        levels = tally.isotonic()
        given = cost(tally, tally.score)
        return DecisionCost(given, max(given - cost(levels, levels.rate), 0.0), tuple(self._thresholds.tolist()))

    def dump_state(self) -> dict[str, Any]:
        return {}

    def restore_state(self, state: dict[str, Any]) -> None:
        """A decision learns nothing."""

    def __repr__(self) -> str:
        return f"Decision({dict(zip(self.actions, self.utility.tolist(), strict=True))})"


def _table_and_names(table: Any, actions: Sequence[Any] | None, name: str) -> tuple[Floats, list[Any]]:
    if isinstance(table, Mapping):
        if actions is not None:
            raise InputError(f"{name} names its actions already: leave out actions=")
        table, actions = list(table.values()), list(table)
    values = numbers(table, name, -1e150, 1e150)
    if values.ndim != 2 or values.shape[1] < 2:
        raise InputError(f"{name} needs one row per action and two or more outcome columns, not shape {values.shape}")
    limits.within(len(values), limits.ACTIONS, "actions", "merge similar ones")
    limits.within(values.shape[1], limits.CLASSES, "outcomes", "merge similar ones")
    names = list(range(len(values))) if actions is None else [plain(action) for action in actions]
    if not all(isinstance(action, str | int | float) for action in names):
        raise InputError(f"actions must be named by text or numbers, not {names}")
    if len(names) != len(values) or len(set(names)) != len(names):
        raise InputError(f"actions must be {len(values)} distinct names, one per row, not {names}")
    return values, names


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


class Running:
    """A `Review` gathered batch by batch."""

    def __init__(self, decision: Decision) -> None:
        self.decision = decision
        self._totals = np.zeros((2, *decision.utility.shape))

    def update(self, y: ArrayLike, p: ArrayLike, sample_weight: ArrayLike | None = None) -> None:
        """Add rows, whose outcomes are class numbers, or 0.5 for half a yes."""
        ties: Ties | None = "half" if self.decision.n_classes == 2 else None
        sample = with_zero_weights(y, p, sample_weight, "probability", None, None, ties, is_batch=True)
        if sample.weights is None or sample.weights.any():
            self._totals += self.decision.totals_of(without_zero_weights(sample)) * sample.weight_unit

    def review(self) -> Review:
        """The review of all the rows so far."""
        if not self._totals.any():
            raise InputError("no row has both an outcome and a weight above zero")
        return self.decision.review_of(self._totals)
