"""Gathering a log's rows for an audit: exactly while they are few, and in bounded memory after that."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hedgecast.decide.decision import Decision, Running
from hedgecast.inputs.arrays import Floats, Scale, probabilities, scores
from hedgecast.inputs.clusters import joined
from hedgecast.inputs.labels import Coded
from hedgecast.measure.audit import Audit, DecisionCost, audit
from hedgecast.measure.periods import Period
from hedgecast.measure.summary import Summary

EXACT_CELLS = 3_000_000


class Collector:
    """Takes a log batch by batch, and gives its audit.

    Parameters
    ----------
    cells : int
        The number of scores that may come.
    scale, decision
        As in `audit`.
    class_names : sequence of str, optional
        For three classes or more, what to call them.
    """

    def __init__(
        self, cells: int, scale: Scale, decision: Decision | None = None, class_names: Sequence[Any] = ()
    ) -> None:
        self.scale = scale
        self.decision = decision
        self.class_names = list(class_names) if len(class_names) > 2 else None
        self.summary = None if cells <= EXACT_CELLS else Summary()
        self.running = Running(decision) if decision else None
        self._parts: dict[str, list[Any]] = defaultdict(list)

    def add(self, y: Any, p: Floats, data: Any = None, **columns: Any) -> None:
        """Add rows, whose outcomes are class numbers, 0.5 for half a yes, or counts. `columns` are those of `audit`."""
        if not len(y):
            return
        if self.running:
            self.running.update(y, probabilities(scores(p, self.scale), self.scale), columns.get("sample_weight"), data)
        if self.summary is not None:
            self.summary.update(p=p, **self._outcomes(y, p), **columns)
            return
        for name, values in ({"y": y, "p": p, "data": data} | columns).items():
            if values is not None:
                self._parts[name].append(values)

    def audit(self, period: Period | None = None, tolerance: float | None = None) -> Audit:
        """The audit of all the rows so far."""
        decision = self.decision
        if self.summary is None:
            columns = {name: joined(parts) for name, parts in self._parts.items()}
            columns |= self._outcomes(columns["y"], columns["p"])
            return audit(**columns, period=period, tolerance=tolerance, decision=decision)
        if not (self.running and decision and (decision.columns or decision.n_classes > 2)):
            return self.summary.audit(period=period, tolerance=tolerance, decision=decision)
        # A summary cannot work out costs that vary by row, nor those among several classes.
        found = self.summary.audit(period=period, tolerance=tolerance)
        review = self.running.review()
        return replace(found, decision=DecisionCost(review.cost, review.swap_regret))

    def _outcomes(self, y: Any, p: Floats) -> dict[str, Any]:
        """The arguments that say how to read the rows."""
        if p.ndim == 1 or p.shape[1] <= 2:
            return {
                "y": y,
                "scale": self.scale,
                "ties": "half" if isinstance(y, np.ndarray) and y.dtype.kind == "f" else None,
            }
        names = self.class_names or list(range(p.shape[1]))
        return {"y": Coded(names, y), "scale": self.scale, "classes": names}
