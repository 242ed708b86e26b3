"""The best actions when some can be given to only so many rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, Ints, aligned
from hedgecast.inputs.options import whole
from hedgecast.inputs.spans import Period
from hedgecast.inputs.times import look_like_unix_times, moments
from hedgecast.measure.periods import check_period, label_ticks
from hedgecast.measure.ticks import DAY


@dataclass(frozen=True)
class Capacity:
    """The limited `actions` by number, the `most` rows that each may get, and the rows of each of the `periods`."""

    actions: Ints
    most: Ints
    periods: list[Any]

    @classmethod
    def read(cls, capacity: Any, actions: list[Any], like: Any, times: Any, period: Period | None) -> Self | None:
        """Check the options. Without times all the rows are one period, and with dates a day is, by default."""
        if capacity is None:
            if times is not None or period is not None:
                raise InputError("times and period say how often the capacity comes: give capacity= too")
            return None
        if not isinstance(capacity, Mapping) or not capacity or not set(capacity) <= set(actions):
            raise InputError(f"capacity must map some of the actions {actions} to counts, not {capacity!r:.80}")
        most = [whole(count, f"the capacity of {name!r}", 0, 2**60) for name, count in capacity.items()]
        aligned(forecasts=like, times=times)
        labels, unit = (np.zeros(1), None) if times is None else moments(times, "times")
        check_period(period, times is not None, unit == "dates")
        periods: list[Any] = [slice(None)]
        if times is not None:
            labels = label_ticks(labels / DAY, True, period or "day")[1] if unit == "dates" else labels
            order = np.argsort(labels, kind="stable")
            periods = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
        if unit == "numbers" and (look_like_unix_times(labels) or (labels % 1).any()):
            raise InputError(
                f"the times are plain numbers, so each of their {len(periods):,} values would get the whole capacity. "
                "For a capacity per day, give dates, or a whole number for each day. In a file, Unix times and Excel's "
                "day numbers are read as dates with --time-unit"
            )
        return cls(np.array([actions.index(name) for name in capacity]), np.array(most), periods)

    def choose(self, values: Floats, extra: Any = 0) -> Ints:
        """The actions of the highest total value within each period's capacity, and any `extra`."""
        free = np.setdiff1d(np.arange(values.shape[1]), self.actions)
        most = self.most + extra
        if len(free):
            chosen = free[values[:, free].argmax(axis=1)]
            fallback = values[:, free].max(axis=1)
        else:
            largest = max(len(values[rows]) for rows in self.periods)
            if largest > most.sum():
                raise InputError(f"every action is limited, to {most.sum():,} rows in all, but there are {largest:,}")
            # Going without an action is made worse than any chain of exchanges, so that no row does.
            chosen = np.zeros(len(values), np.int64)
            fallback = values.min(axis=1) - (len(most) + 1) * (np.ptp(values) or 1)
        gains = values[:, self.actions] - fallback[:, None]
        for rows in self.periods:
            places, limited = _best_within(gains[rows], most)
            chosen[places if isinstance(rows, slice) else rows[places]] = self.actions[limited]
        return np.asarray(chosen)

    def worth(self, values: Floats, chosen: Ints) -> Floats:
        """For each limited action: what one more row of it would add to a period's value, on average."""
        rows = np.arange(len(values))
        more = (self.choose(values, extra) for extra in np.eye(len(self.most), dtype=np.int64))
        return np.array([(values[rows, each] - values[rows, chosen]).sum() / len(self.periods) for each in more])


def _best_within(gains: Floats, most: Ints) -> tuple[Ints, Ints]:
    """The rows to give a limited action to, and which one."""
    if len(most) == 1:
        rows = _top(gains[:, 0], most[0])
        return rows, np.zeros(len(rows), np.int64)
    # No action need look beyond its own best rows, as many as all the actions together can take.
    wanted = [_top(own, most.sum() if count else 0) for own, count in zip(gains.T, most, strict=True)]
    rows = np.concatenate(wanted)
    limited = np.repeat(np.arange(len(most)), list(map(len, wanted)))
    if not len(rows):
        return rows, limited
    # It is a transport problem, so the simplex method ends on whole numbers.
    distinct, codes = np.unique(rows, return_inverse=True)
    pairs = np.arange(len(rows))
    uses: Any = scipy.sparse.coo_array(
        (np.ones(2 * len(rows)), (np.append(codes, len(distinct) + limited), np.tile(pairs, 2)))
    )
    room = np.append(np.ones(len(distinct)), np.minimum(most, len(rows)))[: uses.shape[0]]
    offered = gains[rows, limited]
    found = scipy.optimize.linprog(-offered / np.median(offered), uses, room, bounds=(0, 1), method="highs-ds")
    if not found.success or found.x is None:
        raise InputError(f"the capacities could not be shared out ({found.message}): check the costs' sizes")
    return rows[found.x > 0.5], limited[found.x > 0.5]


def _top(gains: Floats, count: int) -> Ints:
    """The rows of the largest gains above 0. Of equal ones, the first are taken."""
    rows = np.flatnonzero(gains > 0)
    if len(rows) <= count or not count:
        return rows[:count]
    least = np.partition(gains[rows], -count)[-count]
    above = rows[gains[rows] > least]
    return np.append(above, rows[gains[rows] == least][: count - len(above)])
