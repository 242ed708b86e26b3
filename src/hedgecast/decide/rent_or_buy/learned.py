"""Buy times learned from past durations."""

import math
import warnings
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.decide.rent_or_buy.boosted import BoostedTimes, times_within
from hedgecast.decide.rent_or_buy.censoring import Survival, judged_until
from hedgecast.decide.rent_or_buy.terms import break_even_time, over_hindsight, same_rows, stretch_of, time_paid
from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import Bools, Floats, Ints, aligned, binary_scores, column, refuse, times
from hedgecast.inputs.features import read_features
from hedgecast.inputs.options import choice, generator, positive, real, seed_or_none, whole
from hedgecast.inputs.sample import Sample
from hedgecast.jit import lean
from hedgecast.measure.tally import Tally
from hedgecast.saving import Saveable, require, stored_array

Objective: TypeAlias = Literal["ratio", "cost"]

FEWEST_ROWS_A_BIN = 40
MOST_BINS = 50
TOO_EARLY = (
    "it was cut short before the break-even time, so a backtest cannot tell what other rules would have paid. "
    "`RentOrBuy.fit` can still learn from such a log"
)


class RentOrBuy(Saveable):
    """For each bin of a score, the buy time that would have done best on past durations.

    After a fit, `buy_times_[i]` serves the scores from `edges_[i − 1]` up to `edges_[i]`. No row of that bin was
    seen beyond `judged_until_[i]`, which is infinite unless its longest was cut short. A fit on features has no bins.

    Rent or buy is also called the ski rental problem. A duration that was cut short is right-censored.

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
    seed : int, optional
        Makes a fit on features repeatable.

    References
    ----------
    - Karlin, Manasse, Rudolph and Sleator 1988, "Competitive snoopy caching".
    - Kaplan and Meier 1958, "Nonparametric estimation from incomplete observations".

    Examples
    --------
    >>> rule = RentOrBuy(price=10).fit([0] * 100 + [1] * 100, [3] * 100 + [60] * 100)
    >>> rule.buy_time([0, 1]).round(1)
    array([10. ,  1.1])
    """

    edges_: Floats
    buy_times_: Floats
    judged_until_: Floats
    _boosted: BoostedTimes | None = None
    seed: int | None = None

    def __init__(
        self,
        *,
        price: float,
        rent: float = 1.0,
        max_ratio: float | None = 10,
        objective: Objective = "ratio",
        bins: int | None = None,
        caution: float = 2.0,
        seed: int | None = None,
    ) -> None:
        self.price = positive(price, "price")
        self.rent = positive(rent, "rent")
        self.break_even = float(break_even_time(price, rent))
        self.max_ratio = None if max_ratio is None else real(max_ratio, "max_ratio", 2)
        self.objective: Objective = choice(objective, "objective", ("ratio", "cost"))
        self.bins = None if bins is None else whole(bins, "bins", 1, limits.GRID)
        self.caution = real(caution, "caution", 0)
        self.seed = seed_or_none(seed)

    @property
    def features_(self) -> list[str]:
        """The names of the features that it was fitted on, if any."""
        return self._boosted.features.names if self._boosted else []

    def fit(
        self,
        score: ArrayLike | None,
        durations: ArrayLike,
        *,
        cut_short: ArrayLike | None = None,
        features: Any = None,
        price: ArrayLike | None = None,
    ) -> Self:
        """Learn from scores, on any scale, that a model gave to rows it was not trained on.

        A duration is how long the need lasted, bought for or not. Mark with `cut_short` the rows where only the
        time of buying is known. One that was cut before break-even is taken to go on like the rows that outlasted it.
        If none did, or it was cut later, it counts as lasting for ever, which errs against later buy times.

        Parameters
        ----------
        score : array-like or None
            A model's score for each row, on any scale.
        durations : array-like
            How long each need lasted.
        cut_short : array-like of bool, optional
            The rows whose duration stops at a purchase.
        features : data frame or mapping, optional
            Columns to boost the cost itself on, with any score. The rows must run oldest first, since the latest
            quarter says when to stop. It needs the `boost` extra.
        price : array-like, optional
            Each row's own. The buy times are still for the usual price, and scale with a row's own.

        Examples
        --------
        >>> rule = RentOrBuy(price=10).fit([0] * 100, [3] * 100)
        >>> rule.buy_times_
        array([10.])
        """
        aligned(score=score, durations=durations, cut_short=cut_short)
        same_rows(durations=durations, price=price)
        # A need at twice the price is like one of half the length at the usual price, with twice as much at stake.
        dearness = 1.0 if price is None else break_even_time(price, self.rent) / self.break_even
        lengths = times(durations, "durations").reshape(-1) / dearness
        stakes = np.broadcast_to(dearness / np.mean(dearness) if self.objective == "cost" else 1.0, len(lengths))
        cut = np.zeros(len(lengths), bool) if cut_short is None else column(cut_short, "cut_short", 0, 1) > 0
        given = None if score is None else binary_scores(score, "score", "score")
        columns = None if features is None else read_features(features, durations)
        for name in ("edges_", "buy_times_", "_boosted"):
            vars(self).pop(name, None)
        if columns:
            choices = times_within(self.break_even, *self._span())
            seed = int(generator(self.seed, "buy times").integers(2**31))
            losses = self._losses(lengths, cut, choices) * stakes[:, None]
            self._boosted = BoostedTimes.fitted(columns, given, choices, losses, seed)
            self.judged_until_ = np.array([judged_until(lengths, cut)])
        else:
            self._fit_bins(np.zeros(len(lengths)) if given is None else given, lengths, cut, stakes)
        if (reach := self.judged_until_.min()) < self.break_even * (1 - 1e-9):
            whose = "" if self.judged_until_.max() == reach else " for some scores"
            warnings.warn(
                f"this log cannot judge a buy time after {reach:g}{whose}, since every need still going then was cut "
                "short. Later times may be better: let some rows wait longer, as LiveRentOrBuy does",
                stacklevel=2,
            )
        return self

    def _fit_bins(self, scores: Floats, lengths: Floats, cut: Bools, stakes: Floats) -> None:
        tally = Tally.of(Sample(np.zeros(len(scores), np.int64), scores))
        starts = tally.quantile_starts(self.bins or bins_for(len(scores)))[1:]
        # Between two scores, but above the lower even where they are neighbouring floats.
        below = tally.score[starts - 1]
        above = tally.score[starts]
        self.edges_ = np.maximum(below / 2 + above / 2, np.nextafter(below, np.inf))
        places = self.bin_of(scores).astype(np.int16)
        grouped = np.split(np.argsort(places, kind="stable"), np.cumsum(np.bincount(places))[:-1])
        terms: Any = (self.break_even, *self._span(), self.caution / len(grouped), self.objective == "ratio")
        self.buy_times_ = np.array(
            [_best_time(*self._weighed(lengths[own], cut[own], stakes[own]) + terms) for own in grouped]
        )
        self.judged_until_ = np.array([judged_until(lengths[own], cut[own]) for own in grouped])

    def _known(self, lengths: Floats, cut: Bools) -> tuple[Floats, Bools]:
        """The durations, of which those cut from break-even on are endless, and the rows that were cut sooner."""
        early = cut_too_early(lengths, cut, self.break_even)
        return np.where(cut & ~early, np.inf, lengths), early

    def _weighed(self, lengths: Floats, cut: Bools, stakes: Floats) -> tuple[Floats, Floats]:
        """Sorted durations, and how many rows each stands for."""
        lengths, early = self._known(lengths, cut)
        if not early.any() and (stakes == 1).all():
            return np.sort(lengths), stakes.copy()
        survival = Survival.of(lengths, early)
        weights = np.append(survival.weights * stakes[survival.order], survival.endless * stakes.mean())
        return np.append(lengths[survival.order], np.inf), weights

    def _losses(self, lengths: Floats, cut: Bools, choices: Floats) -> Floats:
        """Each row's loss at each buy time, or its expectation if the row was cut short."""
        lengths, early = self._known(lengths, cut)
        durations = np.append(lengths, np.inf)[:, None]
        losses = time_paid(durations, choices, self.break_even)
        if self.objective == "ratio":
            losses = over_hindsight(losses, durations, self.break_even)
        return Survival.of(lengths, early).filled_in(losses[:-1], losses[-1], early) if early.any() else losses[:-1]

    def buy_time(self, score: ArrayLike | None = None, *, features: Any = None) -> Floats:
        """When to buy, for one score or for each. Infinity, which only `max_ratio=None` allows, means never.

        Parameters
        ----------
        score : array-like, optional
            A model's score for each row, on any scale.
        features : data frame or mapping, optional
            The columns that it was fitted on.

        Examples
        --------
        >>> rule = RentOrBuy(price=10).fit([0] * 100, [3] * 100)
        >>> float(rule.buy_time(0))
        10.0
        """
        if self._boosted:
            first = score if score is not None else _first_column(features, self.features_)
            columns = read_features(features, first, self.features_)
            return self._boosted.buy_times(columns, None if score is None else binary_scores(score, "score", "score"))
        if not hasattr(self, "edges_"):
            raise InputError("this RentOrBuy is not fitted yet: call fit(score, durations) first")
        require(features is None, "this was fitted without features")
        require(score is not None or not len(self.edges_), "this was fitted on scores, so it needs them")
        score = 0.0 if score is None else score
        found: Floats = self.buy_times_[self.bin_of(binary_scores(score, "score", "score"))]
        return found if np.ndim(score) else found[0]

    def bin_of(self, scores: Floats) -> Ints:
        """Internal. The bin of each checked score."""
        return np.searchsorted(self.edges_, scores, side="right")

    def _span(self) -> tuple[float, float]:
        """The earliest and the latest buy time."""
        stretch = stretch_of(self.max_ratio)
        return self.break_even / stretch, self.break_even * stretch

    def dump_state(self) -> dict[str, Any]:
        if self._boosted:
            return self._boosted.dump() | {"judged_until": self.judged_until_}
        if not hasattr(self, "edges_"):
            return {}
        return {"edges": self.edges_, "buy_times": self.buy_times_, "judged_until": self.judged_until_}

    def restore_state(self, state: dict[str, Any]) -> None:
        if "trees" in state:
            self._boosted = BoostedTimes.restored(state, self._span())
            self.judged_until_ = stored_array(state, "judged_until", (1,), 0, np.inf)
        elif state != {}:
            self.edges_ = stored_array(state, "edges", (None,))
            self.buy_times_ = stored_array(state, "buy_times", (len(self.edges_) + 1,), *self._span())
            require((np.diff(self.edges_) > 0).all(), "its edges are out of order")
            self.judged_until_ = stored_array(state, "judged_until", self.buy_times_.shape, 0, np.inf)


def _first_column(features: Any, names: list[str]) -> Any:
    try:
        return features[names[0]]
    except Exception:  # Each table library has its own error for a missing column.
        raise InputError(f"this was fitted on features, so features= must give {names}") from None


def bins_for(rows: int) -> int:
    """The default number of bins for a history of this length."""
    return max(min(round(0.75 * rows ** (1 / 3)), rows // FEWEST_ROWS_A_BIN, MOST_BINS), 1)


def cut_too_early(lengths: Floats, cut: Bools, b: Floats | float) -> Bools:
    """The rows that were cut short before break-even, of which it is not known whether buying would have paid."""
    return cut & (lengths < b * (1 - 1e-9))


def full_durations(durations: ArrayLike, cut_short: ArrayLike | None, b: Floats | float) -> Floats:
    """The durations, where each that was cut short counts as endless."""
    lengths = times(durations, "durations").reshape(-1)
    if cut_short is None:
        return lengths
    cut = column(cut_short, "cut_short", 0, 1) > 0
    if (early := cut_too_early(lengths, cut, b)).any():
        refuse(lengths, early, "durations", TOO_EARLY)
    return np.where(cut, np.inf, lengths)


@lean
def _best_time(
    durations: Floats, counts: Floats, b: float, earliest: float, latest: float, caution: float, by_ratio: bool
) -> float:
    """The exact minimum over sorted durations, which stand for `counts` rows. Between two, the loss is convex.

    It walks down from the longest. `weight` is what a unit of time adds to the rows still running, and `best_case`
    what hindsight pays for them; rows that have ended add their `waste`, the rent paid beyond b.
    """
    waste = 0.0
    stake = caution if by_ratio else caution * b
    for i, z in enumerate(durations):
        if b < z < np.inf:
            waste += counts[i] * ((z - b) / b if by_ratio else z - b)
    best = b
    least = np.inf
    weight = 0.0
    best_case = 0.0
    for i in range(len(durations), -1, -1):
        start = durations[i - 1] if i else 0.0
        end = durations[i] if i < len(durations) else np.inf
        if i < len(durations) and end > 0:
            weight += counts[i] / min(end, b) if by_ratio else counts[i]
            best_case += counts[i] if by_ratio else counts[i] * min(end, b)
            if b < end < np.inf:
                waste = max(waste - counts[i] * ((end - b) / b if by_ratio else end - b), 0.0) if start > b else 0.0
        ideal = b if weight == 0 else min(math.sqrt(stake * b / weight), b)
        k = min(max(ideal, start, earliest), latest)
        if start <= k < end:
            worst = stake and stake * max(k / b, b / k)
            loss = waste + (k + b) * weight - best_case + worst
            if loss < least:
                best = k
                least = loss
    return best
