"""A time-out that learns in service."""

import math
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.decide.rent_or_buy import live_kernels as loops
from hedgecast.decide.rent_or_buy.learned import Objective
from hedgecast.decide.rent_or_buy.live_algorithm import TimeOuts
from hedgecast.decide.rent_or_buy.terms import LEAST, MOST, break_even_time, same_rows
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, aligned, times
from hedgecast.inputs.options import choice, positive, real, seed_or_none, whole
from hedgecast.inputs.times import Delay, Moment, Unit, in_rows_or_times
from hedgecast.saving import require
from hedgecast.stream.clock import Clock
from hedgecast.stream.draws import HashedDraws
from hedgecast.stream.pending import Rows
from hedgecast.stream.settling import NO_TIME, Settling
from hedgecast.stream.stream import Stream
from hedgecast.stream.streaming import Streaming

MOST_BINS = 100


@dataclass(frozen=True)
class TimeOut:
    """When to buy for one need, and its `id` for `observe`, which in a ledger is its key."""

    id: Any
    buy_time: float


class LiveRentOrBuy(Streaming):
    """Buy times that learn as they are used, although each one hides how long its need would have lasted.

    It starts at the break-even time, follows demand as that changes, and now and then waits longer in order to see
    what that would bring. The cap holds for every row. All that it gains is measured, not proven. A `Ledger` can keep
    it, so that it survives a crash.

    This is the ski rental problem with censored feedback.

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

    References
    ----------
    Karlin, Manasse, Rudolph and Sleator 1988, "Competitive snoopy caching".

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
        by_ratio = objective == "ratio"
        self.algorithm = TimeOuts(
            self.break_even, self.rent, self.max_ratio, by_ratio, self.bins, self.memory, self.explore
        )
        self.stream = Stream(self.algorithm, Settling(), None, self.seed)

    def start(self, score: float | None = None, *, price: float | None = None, at: Moment | None = None) -> TimeOut:
        """The buy time for a need that begins now.

        Parameters
        ----------
        score : float, optional
            Any number that tells long needs from short ones.
        price : float, optional
            This row's own.
        at : float or datetime, optional
            The time of this call. It is needed only after a `replay` with times, whose last results come as it passes.

        Raises
        ------
        InputError
            If an input cannot be used, or too many rows have had no `observe`.

        Examples
        --------
        >>> LiveRentOrBuy(price=10).start(0.3)
        TimeOut(id=0, buy_time=10.0)
        """
        amounts = None if price is None else [real(positive(price, "price"), "price", LEAST, MOST)]
        key, buy_time, _ = self.stream.issue(score, None, None, amounts, at, None)
        return TimeOut(key, buy_time)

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
        self.stream.observe(id, self.algorithm.kind.read_outcome(duration), None)

    def replay(
        self,
        score: ArrayLike | None,
        durations: ArrayLike,
        *,
        price: ArrayLike | None = None,
        delay: Delay = 0,
        issued_at: ArrayLike | None = None,
        known_at: ArrayLike | None = None,
    ) -> Floats:
        """Run a log as if live, and return its buy times. It sees each duration only up to its own buy time.

        The rule advances. Results that have not come by the last row stay pending, across calls and saves.

        Parameters
        ----------
        score : array-like or None
            Each row's score, oldest first.
        durations : array-like
            How long each need really lasted.
        price : float or array-like, optional
            Each row's own.
        delay : int or timedelta, default 0
            Row i's result is known once row i + delay has begun or, with dates, after this length of time.
        issued_at : array-like, optional
            In place of `delay`: when each need began, in order. Its result comes when it ends or is bought for.
        known_at : array-like, optional
            When each ended. It is needed if the times are dates, or in another unit than the durations.

        Examples
        --------
        >>> LiveRentOrBuy(price=10).replay([0.1, 0.9], [3, 60], price=[10, 40])
        array([10., 40.])
        """
        aligned(score=score, durations=durations, issued_at=issued_at, known_at=known_at)
        delay, known_at = in_rows_or_times(delay, issued_at, known_at)
        same_rows(durations=durations, price=price)
        lengths = times(durations, "durations").reshape(-1)
        records = self.algorithm.start_records(score, None, lengths)(slice(0, len(lengths)))
        if price is not None:
            records[:, loops.BREAK_EVEN] = break_even_time(price, self.rent)

        # A log's times stand alone, so that a rule can be warmed up on one history and then go through another.
        ids = range(self.stream.counts.issued, self.stream.counts.issued + len(lengths))
        began, ended, unit = Clock().read_batch(ids, 0, delay, issued_at, known_at)
        pace = self.break_even * _pace(lengths, began, None if known_at is None else ended, unit)
        if unit != self.stream.clock.unit:
            self._start_again_at(float(began[0]))

        def loop(rows: Rows, draws: Floats) -> None:
            loops.replay(self.algorithm.state, rows.record, rows.issued, rows.known, rows.outcome, draws, pace)

        earliest = ended if unit == "rows" else began.copy()
        new = Rows(np.arange(ids.start, ids.stop), began, earliest, lengths, records, np.full(len(ids), NO_TIME))
        return self.stream.play_with(loop, new, unit)

    @property
    def amount_columns(self) -> tuple[str, ...]:
        return ("price",)

    def amounts_in(self, data: Any, like: Any) -> Floats:
        require(
            data is None or "price" in getattr(data, "keys", tuple)(),
            'data= must give "price", which is each row\'s own',
        )
        prices = self.price if data is None else data["price"]
        same_rows(keys=like, price=prices)
        return np.broadcast_to(break_even_time(prices, 1.0), len(like)).reshape(-1, 1)

    def _start_again_at(self, now: float) -> None:
        """Change to a time in another unit. The pending results cannot be placed in it, so they are learned first."""
        self.stream.catch_up(math.inf)
        entries = self.stream.memory.entries
        for key, (_, known, duration, record, settle_at) in entries.items():
            entries[key] = (now, known, duration, record, settle_at)

    def dump_state(self) -> dict[str, Any]:
        return super().dump_state() | {"salt": self._draws.salt}

    def restore_state(self, state: dict[str, Any]) -> None:
        super().restore_state(state)
        self._draws.salt = whole(state["salt"], "salt", 0, 2**32)

    @property
    def _draws(self) -> HashedDraws:
        return cast(HashedDraws, self.stream.draws)


def _pace(lengths: Floats, began: Floats, ended: Floats | None, unit: Unit) -> float:
    """How much of the log's time a unit of duration takes. In rows it takes none, and only the delay counts."""
    if ended is None:
        if unit == "dates":
            raise InputError("with dates, give known_at too, the time at which each need ended")
        return float(unit != "rows")
    usable = np.isfinite(ended + lengths) & (lengths > 0)
    return float(np.median((ended - began)[usable] / lengths[usable])) if usable.any() else 0.0
