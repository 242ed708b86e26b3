"""Gathering a log's rows for an audit or a fit: exactly while they are few, and in bounded memory after that."""

from dataclasses import replace
from typing import Any

import numpy as np

from hedgecast.decide.decision import Decision, Running
from hedgecast.inputs.arrays import Scale, probabilities, scores
from hedgecast.measure.audit import Audit, DecisionCost, audit
from hedgecast.measure.summary import Summary

EXACT_CELLS = 3_000_000


class Collector:
    """`cells` is the number of scores that may come."""

    def __init__(self, cells: int, scale: Scale, decision: Decision | None = None) -> None:
        self.scale, self.decision = scale, decision
        self.summary = None if cells <= EXACT_CELLS else Summary()
        self.running = Running(decision) if decision else None
        self._parts: list[tuple[Any, ...]] = []

    def add(self, y: Any, p: Any, weight: Any = None, groups: Any = None) -> None:
        if not len(y):
            return
        if self.running:
            self.running.update(y, probabilities(scores(p, self.scale), self.scale), weight)
        if self.summary is None:
            self._parts.append((y, p, weight, groups))
        else:
            self.summary.update(y, p, weight, groups=groups, scale=self.scale)

    def audit(self) -> Audit:
        if self.summary is None:
            joined: list[Any] = [
                None if part[0] is None else np.concatenate(part) for part in zip(*self._parts, strict=True)
            ]
            y, p, weight, groups = joined
            return audit(y, p, groups=groups, decision=self.decision, sample_weight=weight, scale=self.scale)
        if self.running and self.running.decision.n_classes > 2:
            review = self.running.review()
            return replace(self.summary.audit(), decision=DecisionCost(review.cost, review.swap_regret))
        return self.summary.audit(decision=self.decision)
