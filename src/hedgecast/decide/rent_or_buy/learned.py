"""Buy times learned from past durations."""

import math
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.decide.rent_or_buy.terms import break_even_time, times
from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import Floats, Ints, aligned, binary_scores, column, refuse
from hedgecast.inputs.options import choice, positive, real, whole
from hedgecast.inputs.sample import Sample
from hedgecast.jit import lean
from hedgecast.measure.tally import Tally
from hedgecast.saving import Saveable, require, stored_array

Objective: TypeAlias = Literal["ratio", "cost"]

FEWEST_ROWS_A_BIN = 40
MOST_BINS = 50


class RentOrBuy(Saveable):
    """For each bin of a score, the buy time that would have done best on past durations.

    After a fit, `buy_times_[i]` serves the scores from `edges_[i − 1]` up to `edges_[i]`.

    Parameters
    ----------
    price : float
        What buying costs.
    rent : float, default 1.0
        What renting costs for one unit of time.
    max_ratio : float or None, default 10
        No duration at all can cost more than this times hindsight. It is at least 2, and None lifts it.
    objective : {"ratio", "cost"}, default "ratio"
        What to minimise: the mean ratio to hindsight, or the total cost.
    bins : int, optional
        The number of equally full bins. By default it grows as the cube root of the history.
    caution : float, default 2.0
        The fit imagines this many more rows, shared among the bins, each the worst for its buy time. That pulls thin
        history towards breaking even. With 0, the fit is the exact optimum on the history.

    Raises
    ------
    InputError
        If an option cannot be used.

    Examples
    --------
    >>> rule = RentOrBuy(price=10).fit([0] * 100 + [1] * 100, [3] * 100 + [60] * 100)
    >>> rule.buy_time([0, 1]).round(1)
    array([10. ,  1.1])
    """

    edges_: Floats
    buy_times_: Floats

    def __init__(
        self,
        *,
        price: float,
        rent: float = 1.0,
        max_ratio: float | None = 10,
        objective: Objective = "ratio",
        bins: int | None = None,
        caution: float = 2.0,
    ) -> None:
        self.price = positive(price, "price")
        self.rent = positive(rent, "rent")
        self.break_even = float(break_even_time(price, rent))
        self.max_ratio = None if max_ratio is None else real(max_ratio, "max_ratio", 2)
        self.objective: Objective = choice(objective, "objective", ("ratio", "cost"))
        self.bins = None if bins is None else whole(bins, "bins", 1, limits.GRID)
        self.caution = real(caution, "caution", 0)

    def fit(self, score: ArrayLike, durations: ArrayLike, *, cut_short: ArrayLike | None = None) -> Self:
        """Learn from scores, on any scale, that a model gave to rows it was not trained on.

        A duration is how long the need lasted, bought for or not. Mark with `cut_short` the rows where only the
        time of buying is known. They count as lasting for ever, which is exact for buy times up to the cut and
        errs against later ones. A cut before the break-even time is refused.

        Parameters
        ----------
        score : array-like
            A model's score for each row, on any scale.
        durations : array-like
            How long each need lasted.
        cut_short : array-like of bool, optional
            The rows whose duration stops at a purchase.

        Returns
        -------
        RentOrBuy
            This one.

        Raises
        ------
        InputError
            If a column or an option cannot be used.

        Examples
        --------
        >>> rule = RentOrBuy(price=10).fit([0] * 100, [3] * 100)
        >>> rule.buy_times_
        array([10.])
        """
        aligned(score=score, durations=durations, cut_short=cut_short)
        scores = binary_scores(score, "score", "score")
        lengths = full_durations(durations, cut_short, self.break_even)
        tally = Tally.of(Sample(np.zeros(len(scores), np.int64), scores))
        starts = tally.quantile_starts(self.bins or bins_for(len(scores)))[1:]
        # Between two scores, but above the lower even where they are neighbouring floats.
        below = tally.score[starts - 1]
        above = tally.score[starts]
        self.edges_ = np.maximum(below / 2 + above / 2, np.nextafter(below, np.inf))
        places = self.bin_of(scores).astype(np.int16)
        grouped = np.split(lengths[np.argsort(places, kind="stable")], np.cumsum(np.bincount(places))[:-1])
        terms = (self.break_even, *self._span(), self.caution / len(grouped), self.objective == "ratio")
        self.buy_times_ = np.array([_best_time(np.sort(part), *terms) for part in grouped])
        return self

    def buy_time(self, score: ArrayLike) -> Floats:
        """When to buy, for one score or for each. Infinity, which only `max_ratio=None` allows, means never.

        Parameters
        ----------
        score : array-like
            A model's score for each row, on any scale.

        Returns
        -------
        array of float
            The buy times, in the durations' unit.

        Raises
        ------
        InputError
            If it is not fitted, or the scores cannot be used.

        Examples
        --------
        >>> rule = RentOrBuy(price=10).fit([0] * 100, [3] * 100)
        >>> float(rule.buy_time(0))
        10.0
        """
        if not hasattr(self, "edges_"):
            raise InputError("this RentOrBuy is not fitted yet: call fit(score, durations) first")
        found: Floats = self.buy_times_[self.bin_of(binary_scores(score, "score", "score"))]
        return found if np.ndim(score) else found[0]

    def bin_of(self, scores: Floats) -> Ints:
        """Internal. The bin of each checked score."""
        return np.searchsorted(self.edges_, scores, side="right")

    def _span(self) -> tuple[float, float]:
        """The earliest and the latest buy time, a hair inside the cap so that rounding cannot pass it."""
        stretch = math.inf if self.max_ratio is None else max((self.max_ratio - 1) * (1 - 1e-14), 1)
        return self.break_even / stretch, self.break_even * stretch

    def dump_state(self) -> dict[str, Any]:
        return {"edges": self.edges_, "buy_times": self.buy_times_} if hasattr(self, "edges_") else {}

    def restore_state(self, state: dict[str, Any]) -> None:
        if state != {}:
            self.edges_ = stored_array(state, "edges", (None,))
            self.buy_times_ = stored_array(state, "buy_times", (len(self.edges_) + 1,), *self._span())
            require((np.diff(self.edges_) > 0).all(), "its edges are out of order")


def bins_for(rows: int) -> int:
    """The default number of bins for a history of this length."""
    return max(min(round(0.75 * rows ** (1 / 3)), rows // FEWEST_ROWS_A_BIN, MOST_BINS), 1)


def full_durations(durations: ArrayLike, cut_short: ArrayLike | None, b: float) -> Floats:
    """The durations, where each that was cut short counts as endless."""
    lengths = times(durations, "durations").reshape(-1)
    if cut_short is None:
        return lengths
    cut = column(cut_short, "cut_short", 0, 1) > 0
    if (early := cut & (lengths < b * (1 - 1e-9))).any():
        refuse(
            lengths,
            early,
            "durations",
            f"it was cut short before the break-even time of {b:g}, so nobody knows whether buying paid. Record how "
            "long each need lasted after buying, or use history from a rule that buys no earlier than break-even",
        )
    return np.where(cut, np.inf, lengths)


@lean
def _best_time(durations: Floats, b: float, earliest: float, latest: float, caution: float, by_ratio: bool) -> float:
    """The exact minimum over sorted durations. Between two of them, the loss is convex in the buy time.

    It walks down from the longest. `weight` is what a unit of time adds to the rows still running, and `best_case`
    what hindsight pays for them; rows that have ended add their `waste`, the rent paid beyond b.
    """
    waste = 0.0
    stake = caution if by_ratio else caution * b
    for z in durations:
        if b < z < np.inf:
            waste += (z - b) / b if by_ratio else z - b
    best = b
    least = np.inf
    weight = 0.0
    best_case = 0.0
    for i in range(len(durations), -1, -1):
        start = durations[i - 1] if i else 0.0
        end = durations[i] if i < len(durations) else np.inf
        if i < len(durations) and end > 0:
            weight += 1 / min(end, b) if by_ratio else 1.0
            best_case += 1.0 if by_ratio else min(end, b)
            if b < end < np.inf:
                waste = max(waste - ((end - b) / b if by_ratio else end - b), 0.0) if start > b else 0.0
        ideal = b if weight == 0 else min(math.sqrt(stake * b / weight), b)
        k = min(max(ideal, start, earliest), latest)
        if start <= k < end:
            worst = stake and stake * max(k / b, b / k)
            loss = waste + (k + b) * weight - best_case + worst
            if loss < least:
                best = k
                least = loss
    return best
