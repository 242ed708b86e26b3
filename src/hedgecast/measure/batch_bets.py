"""Bets against forecasts, one for each batch of rows that may move together.

A *series* is one sum of residuals that is watched: the whole log's, the contrast between its high and low
forecasts, or one group's. Each series has gamblers who bet on the sign of each batch's sum. A gambler stakes no more
than it could pay if the batch were as bad as a batch can be. So its losses are never cut short, and if the sum has a
mean of zero, so have its winnings, however lopsided the days are.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgecast.inputs import limits
from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.labels import Places
from hedgecast.inputs.options import whole
from hedgecast.measure.changes import Changes
from hedgecast.saving import require, stored_array

# What each gambler would lose in the worst batch. A positive one bets that the forecasts are too low.
STAKES = np.array([0.1, 0.4, 0.95, -0.1, -0.4, -0.95])
CAPITAL = np.array([0.1, 0.15, 0.25] * 2)
WORST_RATIO = 10.0  # A rare outcome is taken never to come more than this many times as often as was forecast.
PATIENCE = 50.0  # Half of the capital is handed out within this many bets.
MOST_WEALTH = 1e300
WHOLE, CONTRAST, FIRST_GROUP = range(3)
CONTRAST_SHARE = 0.2
GROUPS_SHARE = 0.5

# A single rare event could be many times what was forecast, so batches are pooled until their sum has this variance,
# or is this far from zero.
LEAST_VARIANCE = 1.0
CLEAR_RESIDUAL = 3.0
MEMORY = 0.95  # Of the recent sums that say where the trouble is.

# The columns of `sums`. The open batch's come first: MOST_ABOVE and MOST_BELOW are how far its residual can go, and
# DATES is the sum of its rows' dates.
COLUMNS = 9
RESIDUAL, VARIANCE, ROWS, DATES, MOST_ABOVE, MOST_BELOW, FIRST_DATE, RECENT_RESIDUAL, RECENT_VARIANCE = range(COLUMNS)
OPEN_BATCH = slice(FIRST_DATE)
# The layers of `gamblers`. A run is the log of the gain since the gambler last began to win.
WEALTH, RUN = range(2)


@dataclass(frozen=True)
class Finding:
    """What the leading gambler has found: `since` when, the `direction`, the `group` or None, and the `gap`."""

    since: float
    direction: str
    group: Any
    gap: float | None


class BatchBets:
    """The state of every series. Add a batch's rows in any number of steps, and then `close` it."""

    def __init__(self) -> None:
        self.rounds = 0
        self.labels = Places()
        self.sums = np.zeros((FIRST_GROUP, COLUMNS))
        self.gamblers = np.zeros((2, FIRST_GROUP, len(STAKES)))
        self.changes = Changes(FIRST_GROUP)
        self.forecasts = np.zeros(2)  # The sums of p(1 − p) and of p·p(1 − p), whose ratio parts high from low.

    @property
    def wealth(self) -> float:
        """All that the gamblers hold, and the capital not yet handed out."""
        return float(self.gamblers[WEALTH].sum()) + PATIENCE / (self.rounds + PATIENCE)

    def series_of(self, labels: list[Any]) -> Ints:
        """The number of each group's series, which is made if it is new."""
        new = self.labels.count_new(labels)
        limits.within(len(self.labels) + new, limits.GROUPS, "groups", "merge the small ones")
        if new:
            self.sums = np.pad(self.sums, ((0, new), (0, 0)))
            self.gamblers = np.pad(self.gamblers, ((0, 0), (0, new), (0, 0)))
            self.changes.make_room(new)
        return FIRST_GROUP + self.labels.of(labels)

    def add(self, y: Ints, p: Floats, series: list[Ints], dates: Floats, sizes: Floats) -> None:
        """Add rows to the open batch, each as often as its size. `series` has a column for each grouping."""
        variances = p * (1 - p)
        self.forecasts += (sizes * variances).sum(), (sizes * variances) @ p
        above = np.minimum(1 - p, (WORST_RATIO - 1) * p)
        below = np.minimum(p, (WORST_RATIO - 1) * (1 - p))
        side = self._side(p)
        rows = np.column_stack((y - p, variances, np.ones(len(p)), dates, above, below))
        mirrored = np.column_stack((p - y, rows[:, VARIANCE:MOST_ABOVE], below, above))
        rows *= sizes[:, None]
        mirrored *= sizes[:, None]

        sums = self.sums
        sums[sums[:, ROWS] == 0, FIRST_DATE] = dates.min()
        sums[WHOLE, OPEN_BATCH] += rows.sum(axis=0)
        sums[CONTRAST, OPEN_BATCH] += rows[side > 0].sum(axis=0) + mirrored[side < 0].sum(axis=0)
        for codes in series:
            sums[:, OPEN_BATCH] += np.column_stack([np.bincount(codes, column, len(sums)) for column in rows.T])

    def amend(self, changes: Ints, p: Floats, series: list[Ints]) -> None:
        """Add to the open batch what some earlier rows' outcomes have changed by."""
        self.sums[:FIRST_GROUP, RESIDUAL] += changes.sum(), changes @ self._side(p)
        for codes in series:
            self.sums[:, RESIDUAL] += np.bincount(codes, changes, len(self.sums))

    def close(self) -> None:
        """End the batch, and settle the bets of each series that has seen enough."""
        ready = (self.sums[:, VARIANCE] >= LEAST_VARIANCE) | (np.abs(self.sums[:, RESIDUAL]) >= CLEAR_RESIDUAL)
        if not ready[WHOLE]:
            return
        self._hand_out_capital()
        sums = self.sums[ready]
        wealth, run = self.gamblers[:, ready]
        worst = np.maximum(np.where(STAKES > 0, sums[:, [MOST_BELOW]], sums[:, [MOST_ABOVE]]), LEAST_VARIANCE)
        gains = 1 + np.clip(STAKES * sums[:, [RESIDUAL]] / worst, -1, 1)
        run = np.maximum(run + np.log(np.maximum(gains, 1e-300)), 0)
        self.gamblers[:, ready] = np.minimum(wealth * gains, MOST_WEALTH), run

        # A batch's date is its rows' mean, since some may be far older than the rest.
        mean_dates = np.floor(sums[:, DATES] / np.maximum(sums[:, ROWS], 1) + 1e-6)
        dates = np.maximum(mean_dates, sums[:, FIRST_DATE], where=sums[:, ROWS] > 0, out=sums[:, FIRST_DATE].copy())
        self.changes.add(ready, sums[:, RESIDUAL], np.maximum(sums[:, VARIANCE], LEAST_VARIANCE), sums[:, ROWS], dates)
        sums[:, [RECENT_RESIDUAL, RECENT_VARIANCE]] += sums[:, [RESIDUAL, VARIANCE]]
        sums[:, OPEN_BATCH] = 0
        self.sums[ready] = sums
        self.sums[:, [RECENT_RESIDUAL, RECENT_VARIANCE]] *= MEMORY

    def finding(self) -> Finding:
        """What the richest gambler has been betting on."""
        wealth = self.gamblers[WEALTH]
        series, stake = map(int, np.unravel_index(wealth.argmax(), wealth.shape))
        sign = 1 if STAKES[stake] > 0 else -1
        if series == WHOLE:
            series = self._source(sign)
        since, gap = self.changes.likeliest(series, sign)
        if series == CONTRAST:
            return Finding(since, "too timid" if sign > 0 else "too extreme", None, gap)
        group = self.labels.labels[series - FIRST_GROUP] if series >= FIRST_GROUP else None
        return Finding(since, "too low" if sign > 0 else "too high", group, gap)

    def _side(self, p: Floats) -> Floats:
        """1 for a high forecast, and -1 for a low one."""
        return np.asarray(np.sign(np.round(p - self.forecasts[1] / (self.forecasts[0] or 1), 12)))

    def _hand_out_capital(self) -> None:
        """Fresh gamblers start at every round, so that a late change is caught too."""
        fresh = PATIENCE / (self.rounds + PATIENCE) - PATIENCE / (self.rounds + 1 + PATIENCE)
        self.rounds += 1
        shares = np.full(len(self.sums), GROUPS_SHARE / max(len(self.labels), 1))
        shares[[WHOLE, CONTRAST]] = np.array([1 - CONTRAST_SHARE, CONTRAST_SHARE]) * (1 - shares[FIRST_GROUP:].sum())
        self.gamblers[WEALTH] += fresh * shares[:, None] * CAPITAL

    def _source(self, sign: int) -> int:
        """The series of the one group that accounts for most of the whole log's recent gap, or else the whole's."""
        residual = sign * self.sums[:, RECENT_RESIDUAL]
        variance = np.maximum(self.sums[:, RECENT_VARIANCE], 1e-300)
        # A group is the source if it has won on its own, and the other rows are off by under a third as much.
        has_won = self.gamblers[RUN][:, sign * STAKES > 0].max(axis=1) > np.log(20)
        stands_out = residual * (variance[WHOLE] - variance) > 3 * (residual[WHOLE] - residual) * variance
        sources = has_won & stands_out & (variance < 0.9 * variance[WHOLE])
        sources[:FIRST_GROUP] = False
        return int(np.argmax(sources * residual / np.sqrt(variance))) if sources.any() else WHOLE

    def dump(self) -> dict[str, Any]:
        """The state as plain values and arrays."""
        return vars(self) | {"labels": self.labels.labels, "changes": self.changes.runs}

    def restore(self, state: dict[str, Any]) -> None:
        """Take back what `dump` gave."""
        self.rounds = whole(state["rounds"], "rounds", 0, 2**62)
        self.series_of(state["labels"])
        self.sums = stored_array(state, "sums", self.sums.shape)
        self.gamblers = stored_array(state, "gamblers", self.gamblers.shape, 0)
        self.forecasts = stored_array(state, "forecasts", (2,), 0)
        self.changes.runs = stored_array(state, "changes", self.changes.runs.shape)
        counts = self.sums[:, [VARIANCE, ROWS, MOST_ABOVE, MOST_BELOW, RECENT_VARIANCE]]
        require((counts >= 0).all(), "a count is negative")
