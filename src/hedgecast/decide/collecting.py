"""Gathering a log's rows for an audit: exactly while they are few, and in bounded memory after that."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgecast.decide.decision import Decision
from hedgecast.decide.pricing import saving_by_repair
from hedgecast.decide.running import Running
from hedgecast.inputs.arrays import Floats, Scale, probabilities, scores
from hedgecast.inputs.clusters import joined
from hedgecast.inputs.labels import Coded
from hedgecast.inputs.matching import own_words
from hedgecast.inputs.options import generator
from hedgecast.inputs.sample import with_zero_weights, without_zero_weights
from hedgecast.inputs.spans import Period
from hedgecast.measure.audit import Audit, audit, with_outcome_names
from hedgecast.measure.findings import DecisionCost
from hedgecast.measure.summary import Summary

EXACT_CELLS = 3_000_000
SAMPLED_CELLS = 2_000_000


@dataclass(frozen=True)
class Costed:
    """In place of a decision whose cost has been worked out already."""

    cost: DecisionCost

    def amounts_in(self, data: Any, like: Any) -> None:
        return None

    def cost_in_audit(self, tally: Any, sample: Any, amounts: Any = None) -> DecisionCost:
        return self.cost


class Collector:
    """Takes a log batch by batch, and gives its audit.

    Parameters
    ----------
    cells : int
        The number of scores that may come.
    scale, decision
        As in `audit`.
    class_names : sequence of str, optional
        What to call the columns' outcomes.
    """

    def __init__(
        self, cells: int, scale: Scale, decision: Decision | None = None, class_names: Sequence[Any] = ()
    ) -> None:
        self.scale = scale
        self.decision = decision
        self.class_names = list(class_names)
        self.summary = None if cells <= EXACT_CELLS else Summary()
        self.running = Running(decision) if decision else None
        self._parts: dict[str, list[Any]] = defaultdict(list)
        self._needs_rows = bool(decision and decision.needs_rows)
        self._share = SAMPLED_CELLS / max(cells, 1)
        self._rng = generator(0, "sample")

    def add(self, y: Any, p: Floats, data: Any = None, **columns: Any) -> None:
        """Add rows, whose outcomes are class numbers, 0.5 for half a yes, or counts. `columns` are those of `audit`."""
        if not len(y):
            return
        if self.running:
            self.running.update(y, probabilities(scores(p, self.scale), self.scale), columns.get("sample_weight"), data)
        if self.summary is not None:
            self.summary.update(p=p, **self._outcomes(y, p), **columns)
            if not self._needs_rows:
                return
            kept = self._rng.random(len(y)) < self._share
            y, p, data = y[kept], p[kept], data and {name: np.asarray(each)[kept] for name, each in data.items()}
            columns = {"sample_weight": None if (weights := columns.get("sample_weight")) is None else weights[kept]}
        for name, values in ({"y": y, "p": p, "data": data} | columns).items():
            if values is not None:
                self._parts[name].append(values)

    def audit(self, period: Period | None = None, tolerance: float | None = None) -> Audit:
        """The audit of all the rows so far."""
        decision = self.decision
        columns = {name: joined(parts) for name, parts in self._parts.items()}
        if self.summary is None:
            columns |= self._outcomes(columns["y"], columns["p"])
            found = audit(**columns, period=period, tolerance=tolerance, decision=decision)
        elif self._needs_rows:
            found = self.summary.audit(period=period, tolerance=tolerance, decision=Costed(self._cost(columns)))
        else:
            found = self.summary.audit(period=period, tolerance=tolerance, decision=decision)
        return with_outcome_names(found, own_words(self.class_names)) if len(self.class_names) == 2 else found

    def _cost(self, sampled: dict[str, Any]) -> DecisionCost:
        """The cost and the swap regret are of all the rows, and what a repair would save is of a sample."""
        assert self.running
        assert self.decision
        review = self.running.review()
        y, p, weights = sampled["y"], sampled["p"], sampled.get("sample_weight")
        if not len(y) or not (weights is None or weights.any()):
            return DecisionCost(review.cost, review.swap_regret)
        how = self._outcomes(y, p)
        rows = with_zero_weights(how["y"], p, weights, self.scale, None, how.get("classes"), how.get("ties"))
        amounts = self.decision.amounts_in(sampled.get("data"), y)
        sample = without_zero_weights(rows).as_probabilities()
        saved = saving_by_repair(self.decision, sample, None if amounts is None else amounts[rows.used_rows])
        return DecisionCost(review.cost, max(review.swap_regret, saved))

    def _outcomes(self, y: Any, p: Floats) -> dict[str, Any]:
        """The arguments that say how to read the rows."""
        if p.ndim == 1 or p.shape[1] <= 2:
            has_ties = isinstance(y, np.ndarray) and y.dtype.kind == "f"
            # Columns that have no names are the library's own, and cannot be the wrong way round.
            is_own = p.shape[1:] == (2,) and not self.class_names and isinstance(y, np.ndarray) and not has_ties
            return {
                "y": y,
                "scale": self.scale,
                "ties": "half" if has_ties else None,
                "classes": (0, 1) if is_own else None,
            }
        names = self.class_names or list(range(p.shape[1]))
        return {"y": Coded(names, y), "scale": self.scale, "classes": names}
