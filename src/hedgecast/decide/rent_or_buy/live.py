"""A time-out that learns in service."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.decide.rent_or_buy import live_kernels as loops
from hedgecast.decide.rent_or_buy.learned import Objective
from hedgecast.decide.rent_or_buy.terms import break_even_time, same_rows, stretch_of, times
from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import Floats, aligned, binary_scores, plain, refuse
from hedgecast.inputs.options import choice, positive, real, seed_or_none, seed_sequence, whole
from hedgecast.inputs.times import moments
from hedgecast.saving import Saveable, require, stored_array

MOST_BINS = 100


@dataclass(frozen=True)
class TimeOut:
    """When to buy for one need, and its `id` for `observe`."""

    id: int
    buy_time: float


class LiveRentOrBuy(Saveable):
    """Buy times that learn as they are used, although each one hides how long its need would have lasted.

    It starts at the break-even time, follows demand as that changes, and now and then waits longer in order to see
    what that would bring. The cap holds for every row. All that it gains is measured, not proven.

    Parameters
    ----------
    price : float
        What buying usually costs. A row may have a price of its own, best within a hundred times this.
    rent, max_ratio, objective
        As in `RentOrBuy`.
    bins : int, default 5
        The number of equally full bins of the score.
    memory : float, default 5000
        After this many later rows, a row counts for about a third as much.
    explore : float, default 0.02
        The share of rows on which it waits twice as long, and at least until break-even.
    seed : int, optional
        Makes those rows the same in every run.

    Raises
    ------
    InputError
        If an option cannot be used.

    Examples
    --------
    >>> rule = LiveRentOrBuy(price=10, seed=0)
    >>> buy_times = rule.replay(None, [500] * 1000)  # Every need is long, so it learns to buy early.
    >>> np.round([buy_times[0], np.median(buy_times)], 1)
    array([10. ,  1.1])
    """

    def __init__(
        self,
        *,
        price: float,
        rent: float = 1.0,
        max_ratio: float | None = 10,
        objective: Objective = "ratio",
        bins: int = 5,
        memory: float = 5000.0,
        explore: float = 0.02,
        seed: int | None = None,
    ) -> None:
        self.price = positive(price, "price")
        self.rent = positive(rent, "rent")
        self.break_even = float(break_even_time(price, rent))
        self.max_ratio = None if max_ratio is None else real(max_ratio, "max_ratio", 2)
        self.objective: Objective = choice(objective, "objective", ("ratio", "cost"))
        self.bins = whole(bins, "bins", 1, MOST_BINS)
        self.memory = real(memory, "memory", 1)
        self.explore = real(explore, "explore", 0, 1)
        self.seed = seed_or_none(seed)
        salt = int(seed_sequence(seed, "time-outs").generate_state(1)[0])
        by_ratio = objective == "ratio"
        self._terms = loops.Terms(stretch_of(self.max_ratio), by_ratio, math.exp(1 / self.memory), self.explore, salt)
        self._state = loops.fresh_state(self.bins)
        self._open: dict[int, tuple[int, float]] = {}  # Each single row's bin and buy time.
        self._waiting = np.empty((0, 5))  # The results of replayed rows that have not come yet.
        self._unit = "rows"

    def start(self, score: float | None = None, *, price: float | None = None) -> TimeOut:
        """The buy time for a need that begins now.

        Parameters
        ----------
        score : float, optional
            Any number that tells long needs from short ones.
        price : float, optional
            This row's own.

        Returns
        -------
        TimeOut

        Raises
        ------
        InputError
            If an input cannot be used, or too many rows have had no `observe`.

        Examples
        --------
        >>> LiveRentOrBuy(price=10).start(0.3)
        TimeOut(id=0, buy_time=10.0)
        """
        checked = 0.0 if score is None else real(score, "score")
        b = self.break_even if price is None else float(break_even_time(positive(price, "price"), self.rent))
        limits.within(len(self._open) + 1, limits.OPEN_FORECASTS, "open time-outs", "report each with observe")
        self._learn_the_waiting()
        key = int(self._state.scalars[loops.ISSUED])
        place, time = loops.choose(self._state, self._terms, checked, b / self.break_even)
        self._open[key] = place, float(self._within_cap(time, b))
        return TimeOut(key, self._open[key][1])

    def observe(self, id: int, duration: float | None = None) -> None:
        """Report what became of a need, at any time and in any order.

        Parameters
        ----------
        id : int
            That of its time-out.
        duration : float, optional
            How long it lasted. Leave it out if it was still going at the buy time. Of a longer one, only that is used.

        Raises
        ------
        InputError
            If the id is not open, or the duration is no number of 0 or more.

        Examples
        --------
        >>> rule = LiveRentOrBuy(price=10)
        >>> rule.observe(rule.start().id, 3.5)  # It ended by itself.
        >>> rule.observe(rule.start().id)  # It timed out.
        """
        require(type(plain(id)) is int and id in self._open, f"id {id!r} is unknown, or has been reported already")
        lasted = math.inf if duration is None or duration == math.inf else real(duration, "duration", 0)
        place, time = self._open.pop(id)
        loops.learn(self._state, self._terms, place, min(lasted, time) / self.break_even, lasted <= time)

    def replay(
        self,
        score: ArrayLike | None,
        durations: ArrayLike,
        *,
        price: ArrayLike | None = None,
        delay: int = 0,
        issued_at: ArrayLike | None = None,
        known_at: ArrayLike | None = None,
    ) -> Floats:
        """Run a log as if live, and return its buy times. It sees each duration only up to its own buy time.

        The rule advances. Results that have not come by the last row wait for the next call.

        Parameters
        ----------
        score : array-like or None
            Each row's score, oldest first.
        durations : array-like
            How long each need really lasted.
        price : float or array-like, optional
            Each row's own.
        delay : int, default 0
            Row i's result is known once row i + delay has begun.
        issued_at : array-like, optional
            In place of `delay`: when each need began, in order. Its result comes when it ends or is bought for.
        known_at : array-like, optional
            When each ended. It is needed if the times are dates, or in another unit than the durations.

        Returns
        -------
        array of float

        Raises
        ------
        InputError
            If a column or an option cannot be used.

        Examples
        --------
        >>> LiveRentOrBuy(price=10).replay([0.1, 0.9], [3, 60], price=[10, 40])
        array([10., 40.])
        """
        aligned(score=score, durations=durations, issued_at=issued_at, known_at=known_at)
        same_rows(durations=durations, price=price)
        lengths = times(durations, "durations").reshape(-1)
        scores = np.zeros(len(lengths)) if score is None else binary_scores(score, "score", "score")
        b = np.broadcast_to(break_even_time(self.price if price is None else price, self.rent), lengths.shape)
        schedule, unit = self._schedule(lengths, whole(delay, "delay", 0, 2**52), issued_at, known_at)
        if unit != self._unit:
            self._learn_the_waiting()
        self._unit = unit
        scaled = b / self.break_even, lengths / self.break_even
        found, self._waiting = loops.replay(self._state, self._terms, scores, *scaled, schedule, self._waiting)
        return self._within_cap(found, b)

    def _schedule(self, lengths: Floats, delay: int, issued_at: Any, known_at: Any) -> tuple[Floats, str]:
        """The times that the kernel takes, and their unit."""
        schedule = np.zeros((len(lengths), 3))
        if issued_at is None:
            require(known_at is None, "known_at needs issued_at, the time at which each need began")
            schedule[:, 0] = np.arange(len(lengths)) + self._state.scalars[loops.ISSUED]
            schedule[:, 1] = schedule[:, 0] + delay
            return schedule, "rows"
        require(not delay, "pass delay= or issued_at=, not both")
        began, unit = moments(issued_at, "issued_at")
        if (backwards := np.diff(began, prepend=-np.inf) < 0).any():
            refuse(np.asarray(issued_at).reshape(-1), backwards, "issued_at", "rows must be sorted by it")
        pace = 1.0
        if known_at is not None:
            ended, known_unit = moments(known_at, "known_at", never=True)
            require(known_unit == unit and (ended >= began).all(), "known_at must be times from issued_at on")
            usable = np.isfinite(ended + lengths) & (lengths > 0)
            pace = float(np.median((ended - began)[usable] / lengths[usable])) if usable.any() else 0.0
        elif unit == "dates":
            raise InputError("with dates, give known_at too, the time at which each need ended")
        schedule[:, :2] = began[:, None]
        schedule[:, 2] = pace * self.break_even
        return schedule, unit

    def _within_cap(self, scaled: Any, b: Any) -> Floats:
        return np.asarray(np.clip(scaled * self.break_even, b / self._terms.stretch, b * self._terms.stretch))

    def _learn_the_waiting(self) -> None:
        if len(self._waiting):
            loops.learn_all(self._state, self._terms, self._waiting)
            self._waiting = np.empty((0, 5))

    def dump_state(self) -> dict[str, Any]:
        opened = np.array([(key, *rest) for key, rest in self._open.items()], np.float64).reshape(-1, 3)
        return self._state._asdict() | {
            "open": opened,
            "waiting": self._waiting,
            "unit": self._unit,
            "salt": self._terms.salt,
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        least = {"counts": 0, "sums": -1e-9, "bins": 0, "edges": -np.inf, "recent": -np.inf, "scalars": [0, 0, 1]}
        for name, array in self._state._asdict().items():
            most = [2**62, 2**62, 1e50] if name == "scalars" else np.finfo(float).max
            array[...] = stored_array(state, name, array.shape, least[name], most)
        opened = stored_array(state, "open", (None, 3), 0, [2**62, self.bins - 1, np.inf])
        self._open = {int(key): (int(place), time) for key, place, time in opened.tolist()}
        self._waiting = stored_array(
            state, "waiting", (None, 5), [-np.inf, 0, 0, 0, 0], [np.inf, 2**62, self.bins - 1, np.inf, 1]
        )
        self._unit = choice(state["unit"], "unit", ("rows", "numbers", "dates"))
        self._terms = self._terms._replace(salt=whole(state["salt"], "salt", 0, 2**32))
