"""What a ledger's actions have cost, over all its rows. docs/guarantees.md has the estimate for the hidden ones."""

import itertools
import math
from collections import Counter
from typing import Any

import numpy as np
import scipy

from hedgecast.decide.decision import Decision
from hedgecast.inputs.arrays import Bools, Floats, Ints, scores
from hedgecast.inputs.times import Unit
from hedgecast.ledger.hiding import Acted
from hedgecast.ledger.results import MOST_UNSEEN, ActionStatus
from hedgecast.ledger.schema import RuledRows
from hedgecast.measure.intervals import Estimate
from hedgecast.measure.running import RunningMean, axes_of
from hedgecast.stream.settling import NO_CLASS, UNKNOWN, as_classes

FEWEST_EXPLORED = 30  # Rows of equal weight, before their spread is trusted for the interval of a saving.


class _Prices:
    """What one action for each row costs: `expected` under its forecast, and `realised` if it has an outcome."""

    def __init__(self, decision: Decision, actions: Ints, stored: RuledRows, rows: Ints) -> None:
        table = 0.0 - decision.table.by_outcome(actions, stored.amounts[rows] if decision.columns else None)
        p = scores(stored.forecast[rows])
        chances = np.column_stack((1 - p, p)) if p.ndim == 1 else p
        outcomes = as_classes(stored.outcome[rows])
        self.least = table.min(axis=1)
        self.most = table.max(axis=1)
        self.expected = self.least + ((table - self.least[:, None]) * chances).sum(axis=1)
        self.variance = ((table - self.expected[:, None]) ** 2 * chances).sum(axis=1)
        # Without an outcome it is what was expected.
        self.realised = np.where(outcomes == NO_CLASS, self.expected, table[np.arange(len(rows)), outcomes])


class Costs:
    """Counts the actions that were taken, and adds up what they cost at the decision's present costs."""

    def __init__(self, decision: Decision, unit: Unit) -> None:
        self.decision = decision
        self.unit = unit
        self._taken: Counter[Any] = Counter(dict.fromkeys(decision.actions, 0))
        # For each action, its closed rows: those with an outcome, those whose cost is known or estimated, and the rest.
        self._judged, self._priced, self._unknown, self._totals = np.zeros((4, len(decision.actions)))
        self._limits = np.zeros((2, len(decision.actions)))  # The least and the most that each total could be.
        self._closed = 0
        self._lacking = 0.0  # The closed rows of unknown cost, with those for which they would have stood.
        self._doubt = np.zeros(2)  # How far below and above what was expected those may have cost.
        self._mean = RunningMean(unit)
        self._uncorrected = RunningMean(unit)
        self._saving = RunningMean(unit)
        self._paid = 0.0
        self._variance = 0.0  # Of the corrections' total, if the forecasts are right.
        self._squared_swings = 0.0  # The same, if each error were as large as it can be.
        self._squared_errors = np.ones(2)  # As shares of that, and their number. It starts from one of the largest.

    def count(self, taken: list[Any], counts: Bools) -> None:
        """Count a page's actions, by their names. Only some rows count."""
        self._taken.update(action for action in itertools.compress(taken, counts) if action is not None)

    def add(self, stored: RuledRows, acted: Acted, closed: Bools) -> None:
        """Add what a page's `closed` rows have cost. A row has an outcome only if its action showed one."""
        self._closed += int(np.count_nonzero(closed))
        self._lacking += np.count_nonzero(closed & (acted.taken < 0))
        rows = np.flatnonzero(closed & (acted.taken >= 0))
        if not len(rows):
            return
        taken = acted.taken[rows]
        own = _Prices(self.decision, taken, stored, rows)
        has_outcome = stored.outcome[rows] != UNKNOWN
        is_estimated = (acted.issued.hidden & ~acted.issued.unexplorable & ~acted.is_overridden)[rows]
        is_void = (stored.void & ~acted.issued.hidden)[rows]  # It may never have happened.
        is_priced = has_outcome | is_estimated | ((own.least == own.most) & ~is_void)
        self._note_doubt(own, ~is_priced)
        n_actions = len(self.decision.actions)
        self._judged += np.bincount(taken, has_outcome, n_actions)
        self._priced += np.bincount(taken, is_priced, n_actions)
        self._unknown += np.bincount(taken, ~is_priced, n_actions)
        self._totals += np.bincount(taken, own.realised * is_priced, n_actions)
        self._limits += [np.bincount(taken, limit * is_priced, n_actions) for limit in (own.least, own.most)]

        axes = axes_of(None, stored.counts_as_issued_at[rows], self.unit)
        corrected = own.realised.copy()
        if self.decision.hides:
            self._uncorrected.add(own.realised, None, axes)
            drawn = ((acted.issued.hidden | acted.issued.explored) & ~acted.issued.unexplorable)[rows]
            if drawn.any():
                corrected[drawn] += self._corrections(stored, acted, rows[drawn], own.realised[drawn])
        self._mean.add(corrected, None, axes)

    def by_action(self, unanswered: float) -> tuple[ActionStatus, ...]:
        """Each action that has been taken, or could be, given the rows that `unanswered` explored rows stand for."""
        total = self._taken.total()
        unknown = self._unknown + unanswered * (self._limits[0] < self._limits[1])
        is_known = (self._priced > 0) & ~(self.decision.is_hiding & (unknown > MOST_UNSEEN * self._priced))
        means = (np.clip(self._totals, *self._limits) / np.maximum(self._priced, 1)).tolist()
        costs = dict(itertools.compress(zip(self.decision.actions, means, strict=True), is_known))
        judged = dict(zip(self.decision.actions, self._judged.astype(int).tolist(), strict=True))
        return tuple(
            ActionStatus(action, rows, rows / total, judged.get(action, 0), costs.get(action))
            for action, rows in self._taken.items()
            if total
        )

    def per_row(self, overdue: float) -> Estimate | None:
        """The cost over all the closed rows, unless too many are unknown, with those that `overdue` rows stand for."""
        if not self._mean.weight or self._lacking + overdue > MOST_UNSEEN * self._closed:
            return None
        found = self._mean.estimate()
        margin = found.high - found.value
        if self.decision.hides:
            # The explored rows' own spread misses the large stakes that happen not to have been drawn.
            variance = max(self._variance, self._squared_swings * self._squared_errors[0] / self._squared_errors[1])
            uncorrected = self._uncorrected.estimate()
            from_draws = float(scipy.special.ndtri(0.975)) * math.sqrt(variance) / self._mean.weight
            margin = max(margin, math.hypot(uncorrected.high - uncorrected.value, from_draws))
        below, above = (self._doubt / self._mean.weight).tolist()
        return Estimate(found.value, found.value - margin - below, found.value + margin + above)

    def of_exploring(self) -> float | None:
        """What the explored rows cost beyond their best actions, spread over all the closed rows."""
        return self._paid / self._closed if self._closed else None

    def saving_by_hiding(self) -> Estimate | None:
        """On the rows that could be explored: what the best action saves over the cheapest that shows the outcome."""
        return self._saving.estimate() if self._saving.weight and self._saving.rows >= FEWEST_EXPLORED else None

    def _corrections(self, stored: RuledRows, acted: Acted, rows: Ints, costs: Floats) -> Floats:
        """For rows that were hidden or explored by a draw: what each adds to the hidden rows' expected cost."""
        decision = self.decision
        values = decision.table.expected(
            scores(stored.forecast[rows]), stored.amounts[rows] if decision.columns else None
        )
        best = np.where(decision.is_hiding, values, -np.inf).argmax(axis=1)
        hiding = _Prices(decision, best, stored, rows)
        errors = hiding.realised - hiding.expected
        swings = hiding.most - hiding.least
        propensity = acted.issued.propensity[rows]
        odds = 1 / propensity - 1
        explored = acted.issued.explored[rows]
        has_outcome = stored.outcome[rows] != UNKNOWN
        # A hidden row with an outcome was let through by an override. The explored rows have stood for it already.
        corrections = np.where(explored, odds, -1) * errors
        self._totals += np.bincount(best, corrections, len(decision.actions))
        self._note_doubt(hiding, odds * (explored & ~has_outcome & (swings > 0)))
        self._variance += float(odds @ hiding.variance)
        self._squared_swings += float(odds @ swings**2)

        seen = explored & has_outcome
        if seen.any():
            lost = (costs - hiding.realised)[seen]
            self._paid += float(lost.sum())
            axes = axes_of(None, stored.counts_as_issued_at[rows[seen]], self.unit)
            self._saving.add(lost, 1 / propensity[seen], axes)
            shares = errors[seen & (swings > 0)] / swings[seen & (swings > 0)]
            self._squared_errors += shares @ shares, len(shares)
        return np.asarray(corrections)

    def _note_doubt(self, prices: _Prices, rows_each: Floats | Bools) -> None:
        """For each of these prices, this many rows have no outcome, and nothing to stand for it."""
        self._lacking += float(rows_each.sum())
        self._doubt += rows_each @ (prices.expected - prices.least), rows_each @ (prices.most - prices.expected)
