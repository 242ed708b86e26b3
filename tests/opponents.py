"""Opponents that go after one promise each. All see the distribution, and none sees the draw."""

from collections import deque
from dataclasses import dataclass

import numpy as np

import hedgecast as hc
from hedgecast.theory.adversaries import Contrarian


def draw_from(score, rng):
    return int(rng.random() < score) if np.ndim(score) == 0 else int((np.cumsum(score)[:-1] < rng.random()).sum())


class Pinner(Contrarian):
    """The scores are sharp, and true as long as the forecast says nothing. Otherwise it is contrarian."""

    def score(self, t, rng):
        if self.n_classes == 2:
            return 0.1 if rng.random() < 0.5 else 0.9
        score = np.full(self.n_classes, 0.1 / (self.n_classes - 1))
        score[rng.integers(self.n_classes)] = 0.9
        return score

    def outcome(self, t, score, values, chances, rng):
        is_pinned = np.abs(chances @ values - 1 / self.n_classes).max() < (0.01 if self.n_classes == 2 else 0.2)
        return draw_from(score, rng) if is_pinned else super().outcome(t, score, values, chances, rng)


class Punisher(Contrarian):
    """The score is true whenever the forecast strays from it. Otherwise it is contrarian."""

    def outcome(self, t, score, values, chances, rng):
        strays = np.abs(chances @ values - score).max() > 0.02
        return draw_from(score, rng) if strays else super().outcome(t, score, values, chances, rng)


class Fraudster(Contrarian):
    """A block costs 5. A payment over 20 is a fraud whenever it is likely to be allowed."""

    def __init__(self, *, n_classes=2, spread=1.0):
        super().__init__(n_classes=n_classes)
        self.spread = spread
        harmless = [0] * (n_classes - 1)
        self.decision = hc.Decision.from_costs({"allow": [*harmless, "amount"], "block": [5] * n_classes})

    def data(self, rng):
        self.amount = rng.lognormal(3, self.spread)
        return {"amount": self.amount}

    def outcome(self, t, score, values, chances, rng):
        fraud = values if values.ndim == 1 else values[:, -1]
        is_allowed = chances @ (fraud * self.amount < 5) > 0.5
        return self.n_classes - 1 if is_allowed and self.amount > 20 else int(rng.integers(self.n_classes - 1))


class Ambusher(Fraudster):
    """A payment that is likely to be blocked is honest, so a forecaster that never looks goes on blocking."""

    def outcome(self, t, score, values, chances, rng):
        fraud = values if values.ndim == 1 else values[:, -1]
        is_allowed = chances @ (fraud * self.amount < 5) > 0.5
        return self.n_classes - 1 if is_allowed and rng.random() < 0.1 else int(rng.integers(self.n_classes - 1))


@dataclass
class Played:
    score: np.ndarray
    p: np.ndarray
    y: np.ndarray
    action: np.ndarray
    data: dict | None

    def swap_regret(self, decision):
        """That of the actions which were taken, by every outcome."""
        values = decision.table.realised(self.y, decision.amounts_in(self.data, self.y))
        by_action = [values[self.action == action].sum(axis=0) for action in decision.actions]
        return sum(sums.max() - sums[own] for own, sums in enumerate(by_action)) / len(self.y)

    @property
    def harm(self):
        return hc.brier_score(self.y, self.p) - hc.brier_score(self.y, self.score)


def duel(f, opponent, rounds, *, delay=0, seed=0, groups=0):
    """As `play`, with each row's amounts if the opponent has some, and with one of this many random groups."""
    rng = np.random.default_rng(seed)
    waiting, rows, amounts = deque(), [], []
    for t in range(rounds):
        score = opponent.score(t, rng)
        inputs = {"groups": int(rng.integers(groups))} if groups else {}
        if hasattr(opponent, "data"):
            inputs["data"] = opponent.data(rng)
            amounts.append(inputs["data"]["amount"])
        y = opponent.outcome(t, score, *f.distribution(score, **inputs), rng)
        issued = f.forecast(score, **inputs)
        rows.append((score, issued.p, y, issued.action))
        waiting.append((issued.id, y))
        if len(waiting) > delay:
            f.observe(*waiting.popleft())
    for each in waiting:
        f.observe(*each)
    return Played(*map(np.array, zip(*rows, strict=True)), {"amount": np.array(amounts)} if amounts else None)
