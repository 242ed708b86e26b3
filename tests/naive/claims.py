"""The guard's claims, kept from their definitions in docs/guarantees.md. Every forecast is a vector here."""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np


@dataclass
class Row:
    hint: np.ndarray
    score: np.ndarray
    costs: np.ndarray  # [action, outcome]
    groups: tuple
    scale: float = 0.0
    forecast: np.ndarray = None

    @property
    def stake(self):
        return np.ptp(self.costs, axis=0).max()

    @property
    def share(self):
        return min(20 * self.scale / self.stake, 1)


class Claims:
    """With `edges`, those of a `Recalibrator`. Without, those of a `MulticlassRecalibrator` on the top label."""

    def __init__(self, edges=None):
        self.edges = edges
        self.swap_weight = 1 if edges is None else 1 / 8
        self.totals, self.squares, self.rows = defaultdict(float), defaultdict(float), defaultdict(int)
        self.stakes, self.scale, self.first_stake = [], 1e-100, 0.0
        self.outsized = defaultdict(float)
        self.open = {}
        self.overlap = 0.0

    def price(self, row):
        self.stakes.append(min(row.stake, 20 * self.scale if any(self.stakes) else self.first_stake))
        self.first_stake = self.first_stake or row.stake
        self.scale = max(self.scale, math.sqrt(sum(np.square(self.stakes)) / max(len(self.stakes), 400)))
        row.scale = self.scale

    def steps(self, row, q):
        """Each claim's step under each outcome. A cell has one claim for both directions."""
        corners = np.eye(len(q))
        action = int((row.costs @ q).argmin())
        found = {
            ("swap", action, other): row.share * (row.costs[action] - costs) for other, costs in enumerate(row.costs)
        }
        if action != (raw_action := int((row.costs @ row.score).argmin())):
            found["extra",] = row.share * (row.costs[action] - row.costs[raw_action])
        for name, rival in (("hint", row.hint), ("score", row.score)):
            found[name,] = ((corners - q) ** 2 - (corners - rival) ** 2).sum(axis=1) / (1 if self.edges is None else 2)
        if self.edges is None:
            return found | {("cell", int(q.argmax()), k): corners[k] - q[k] for k in range(len(q))}
        cell = int(np.searchsorted(self.edges, q[1], side="right"))
        return found | {("cell", group, cell): corners[1] - q[1] for group in ("all", *row.groups)}

    def weight(self, claim, row):
        if claim[0] == "swap":
            return self.swap_weight / (len(row.costs) - 1) / row.scale**2
        if claim[0] == "extra":
            return self.swap_weight / row.scale**2
        return 1 if claim[0] == "cell" else 1 / 2

    def pressure(self, claim, row, cell_allowance):
        total = self.totals[claim]
        if claim[0] == "cell":
            return math.copysign(max(abs(total) - cell_allowance(claim), 0), total)
        is_cost = claim[0] in ("swap", "extra")
        allowance = 1.5 * math.sqrt(self.squares[claim]) if is_cost else 3 * math.sqrt(self.squares[claim] + 1)
        return self.weight(claim, row) * max(total - allowance, 0)

    def binary_allowance(self, claim, widening):
        _, group, _ = claim
        noise = sum(each for key, each in self.squares.items() if key[:2] == ("cell", group))
        n_cells = len(self.edges) - 1
        return 3 * math.sqrt((self.squares[claim] + (self.rows[group] / 4 - noise) / n_cells + 1) * widening)

    def risks(self, row, q, cell_allowance):
        return sum(self.pressure(claim, row, cell_allowance) * step for claim, step in self.steps(row, q).items())

    def reaches(self, row):
        """Each family of claims that the row touches, with its reach there, times the root of the family's weight."""
        steps = self.steps(row, row.forecast)
        found = {(name,): np.abs(steps[name,]).max() / math.sqrt(2) for name in ("hint", "score")}
        action = int((row.costs @ row.forecast).argmin())
        found["swap", action] = math.sqrt(self.swap_weight) * row.share * row.stake / row.scale
        if ("extra",) in steps:
            found["extra",] = found["swap", action]
        if self.edges is None:
            lengths = np.linalg.norm(np.eye(len(row.forecast)) - row.forecast, axis=1)
            return found | {("cell", int(row.forecast.argmax())): lengths.max()}
        return found | {claim: np.abs(step).max() for claim, step in steps.items() if claim[0] == "cell"}

    def issue(self, key, row):
        own = self.reaches(row)
        self.overlap += sum(reach**2 for reach in own.values())
        for (_, theirs), family in itertools.product(self.open.values(), own):
            self.overlap += 2 * own[family] * theirs.get(family, 0)
        self.open[key] = row, own

    def close(self, key, outcome):
        row, _ = self.open.pop(key)
        for claim, step in self.steps(row, row.forecast).items():
            self.totals[claim] += step[outcome]
            self.outsized[claim] += step[outcome] * (1 / row.share - 1)
            self.squares[claim] += row.forecast.prod() if claim[0] == "cell" else step[outcome] ** 2
        for group in ("all", *row.groups):
            self.rows[group] += 1
