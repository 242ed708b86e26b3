"""Bets against forecasts, one for each batch of rows that may move together.

A *series* is one sum of residuals that is watched: the whole log's, the contrast between its high and low
forecasts, or one group's. Each batch's sum is divided by the spread that earlier batches showed, and each series
has gamblers who bet on the sign of that.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgecast.inputs import limits
from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.labels import Places
from hedgecast.inputs.options import whole
from hedgecast.saving import require, stored_array

STAKES = np.array([0.1, 0.25, 0.5, -0.1, -0.25, -0.5])  # A positive one bets that the forecasts are too low.
PATIENCE = 50.0  # Half of the capital is handed out within this many bets.
MOST_WEALTH = 1e300
WHOLE, CONTRAST, FIRST_GROUP = range(3)
CONTRAST_SHARE = 0.2
GROUPS_SHARE = 0.5

# Rare events have a lopsided sum, so batches are pooled until it has this variance, or is this far from zero.
LEAST_VARIANCE = 1.0
CLEAR_RESIDUAL = 3.0
FEW_EVENTS = 5.0
UNSEEN_BURST = 4.0  # In standard deviations.
MEMORY = 0.95  # Of the recent sums that say where the trouble is.

# The columns of `sums`: the open batch, the settled ones' count, mean square and extremes, and the recent ones.
COLUMNS = 9
RESIDUAL, VARIANCE, OPENED_AT, SETTLED, SQUARES, HIGHEST, LOWEST, RECENT_RESIDUAL, RECENT_VARIANCE = range(COLUMNS)
# The layers of `gamblers`. A run is the log of the gain since the gambler last began to win.
WEALTH, RUN, RUN_BEGAN = range(3)


@dataclass(frozen=True)
class Finding:
    """What the leading gambler has found: `since` when, the `direction`, and the `group` (None for all rows)."""

    since: float
    direction: str
    group: Any


class BatchBets:
    """The state of every series. Add a batch's rows in any number of steps, and then `close` it."""

    def __init__(self) -> None:
        self.rounds = 0
        self.labels = Places()
        self.sums = np.zeros((FIRST_GROUP, COLUMNS))
        self.gamblers = np.zeros((3, FIRST_GROUP, len(STAKES)))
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
        return FIRST_GROUP + self.labels.of(labels)

    def add(self, y: Ints, p: Floats, series: list[Ints], when: float) -> None:
        """Add rows to the open batch. `series` has a column of groups' series for each way of grouping them."""
        residuals = y - p
        variances = p * (1 - p)
        self.forecasts += variances.sum(), variances @ p
        side = np.sign(np.round(p - self.forecasts[1] / (self.forecasts[0] or 1), 12))
        sums = self.sums
        sums[(sums[:, VARIANCE] == 0) & (sums[:, RESIDUAL] == 0), OPENED_AT] = when
        sums[:FIRST_GROUP, RESIDUAL] += residuals.sum(), residuals @ side
        sums[:FIRST_GROUP, VARIANCE] += variances.sum(), variances @ np.abs(side)
        for codes in series:
            sums[:, RESIDUAL] += np.bincount(codes, residuals, len(sums))
            sums[:, VARIANCE] += np.bincount(codes, variances, len(sums))

    def close(self) -> None:
        """End the batch, and settle the bets of each series that has seen enough."""
        ready = (self.sums[:, VARIANCE] >= LEAST_VARIANCE) | (np.abs(self.sums[:, RESIDUAL]) >= CLEAR_RESIDUAL)
        if not ready[WHOLE]:
            return
        self._hand_out_capital()
        sums = self.sums[ready]
        wealth, run, run_began = self.gamblers[:, ready]

        # Shared shocks make a sum vary more than its rows would alone. Only earlier batches say by how much.
        scaled = sums[:, RESIDUAL] / np.sqrt(np.maximum(sums[:, VARIANCE], LEAST_VARIANCE))
        spread = np.sqrt(np.maximum(sums[:, [SQUARES]], 1))
        # A loss stops at the whole stake, which would favour a bet against rare, huge shocks. So no gambler stakes more
        # than it could pay if its worst batch so far came again.
        worst = np.where(STAKES > 0, -sums[:, [LOWEST]], sums[:, [HIGHEST]])
        # Where a batch holds few events, a burst of them is to be expected before any has been seen.
        against_rare = STAKES * (self.forecasts[0] - 2 * self.forecasts[1]) < 0
        worst = np.maximum(worst, UNSEEN_BURST * spread * (against_rare & (sums[:, [VARIANCE]] < FEW_EVENTS)))
        stakes = STAKES / np.maximum(spread, np.abs(STAKES) * worst)
        gains = 1 + np.clip(scaled[:, None] * stakes, -1, 1)
        run_began = np.where(run > 0, run_began, sums[:, [OPENED_AT]])
        run = np.maximum(run + np.log(np.maximum(gains, 1e-300)), 0)
        self.gamblers[:, ready] = np.minimum(wealth * gains, MOST_WEALTH), run, run_began

        sums[:, SETTLED] += 1
        sums[:, HIGHEST] = np.maximum(sums[:, HIGHEST], scaled)
        sums[:, LOWEST] = np.minimum(sums[:, LOWEST], scaled)
        sums[:, SQUARES] += (scaled**2 - sums[:, SQUARES]) / sums[:, SETTLED]
        sums[:, [RECENT_RESIDUAL, RECENT_VARIANCE]] += sums[:, [RESIDUAL, VARIANCE]]
        sums[:, [RESIDUAL, VARIANCE]] = 0
        self.sums[ready] = sums
        self.sums[:, [RECENT_RESIDUAL, RECENT_VARIANCE]] *= MEMORY

    def finding(self) -> Finding:
        """What the richest gambler has been betting on."""
        wealth = self.gamblers[WEALTH]
        series, stake = map(int, np.unravel_index(wealth.argmax(), wealth.shape))
        too_low = STAKES[stake] > 0
        # A timid gambler's run may have begun by luck, long before. The latest of the good runs is nearer the truth.
        _, runs, beginnings = self.gamblers[:, series, STAKES * STAKES[stake] > 0]
        since = float(beginnings[runs >= runs.max() / 2].max())
        if series == CONTRAST:
            return Finding(since, "too timid" if too_low else "too extreme", None)
        if series == WHOLE:
            series = self._source(1 if too_low else -1)
        group = self.labels.labels[series - FIRST_GROUP] if series >= FIRST_GROUP else None
        return Finding(since, "too low" if too_low else "too high", group)

    def _hand_out_capital(self) -> None:
        """Fresh gamblers start at every round, so that a late change is caught too."""
        fresh = PATIENCE / (self.rounds + PATIENCE) - PATIENCE / (self.rounds + 1 + PATIENCE)
        self.rounds += 1
        shares = np.full(len(self.sums), GROUPS_SHARE / max(len(self.labels), 1))
        shares[[WHOLE, CONTRAST]] = np.array([1 - CONTRAST_SHARE, CONTRAST_SHARE]) * (1 - shares[FIRST_GROUP:].sum())
        self.gamblers[WEALTH] += fresh * shares[:, None] / len(STAKES)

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
        return vars(self) | {"labels": self.labels.labels}

    def restore(self, state: dict[str, Any]) -> None:
        """Take back what `dump` gave."""
        self.rounds = whole(state["rounds"], "rounds", 0, 2**62)
        self.series_of(state["labels"])
        self.sums = stored_array(state, "sums", self.sums.shape)
        self.gamblers = stored_array(state, "gamblers", self.gamblers.shape)
        self.forecasts = stored_array(state, "forecasts", (2,), 0)
        counts = self.sums[:, [VARIANCE, SETTLED, SQUARES, RECENT_VARIANCE]]
        require((counts >= 0).all() and (self.gamblers[:RUN_BEGAN] >= 0).all(), "a count or a wealth is negative")
