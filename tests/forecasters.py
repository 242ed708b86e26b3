"""Every forecaster, with a stream to run it on. A new one joins all the shared tests by a line in FORECASTERS."""

import numpy as np

import hedgecast as hc
from examples.own_forecaster import BinRates

CREW = hc.Decision.from_costs([[0, 3], [1, 1]])
BETS = hc.Decision([[1, 0, 0], [0, 0, 1], [0.4, 0.6, 0.4]])
FORECASTERS = {
    "FosterHart": (2, lambda **options: hc.FosterHart(grid=7, seed=1, **options)),
    "Calibeater": (2, lambda **options: hc.Calibeater(grid=5, bins=3, seed=1, **options)),
    "Rounder": (2, lambda **options: hc.Rounder(grid=5, **options)),
    "Recalibrator": (2, lambda **options: hc.Recalibrator(seed=1, **options)),
    "Recalibrator with a decision": (2, lambda **options: hc.Recalibrator(decision=CREW, cells=3, seed=1, **options)),
    "BinRates, from examples/": (2, lambda **options: BinRates(bins=4, seed=1, **options)),
    "SimplexHedger": (3, lambda **options: hc.SimplexHedger(n_classes=3, grid=3, seed=1, **options)),
    "TreeCal": (4, lambda **options: hc.TreeCal(n_classes=4, branching=3, depth=4, seed=1, **options)),
    "TreeCal, held": (3, lambda **options: hc.TreeCal(n_classes=3, hold=3, smoothing=True, seed=1, **options)),
    "MulticlassRecalibrator": (4, lambda **options: hc.MulticlassRecalibrator(n_classes=4, seed=1, **options)),
    "MulticlassRecalibrator with a decision": (
        3,
        lambda **options: hc.MulticlassRecalibrator(decision=BETS, seed=1, **options),
    ),
}
WAITING = [{}, {"expire_after": 6}, {"settle_after": 6}, {"settle_after": 6, "on_expiry": 0}]
N = 400


class Case:
    def __init__(self, n_classes, make):
        rng = np.random.default_rng(5)
        self.make, self.n_classes = make, n_classes
        self.scored = make().takes_score
        self.p = rng.random(N) if n_classes == 2 else rng.dirichlet(np.ones(n_classes), N)
        self.y = np.where(rng.random(N) < 0.7, np.arange(N) // 130 % n_classes, rng.integers(n_classes, size=N))
        self.issued = np.sort(rng.integers(0, 150, N)).astype(float)
        self.known = np.where(rng.random(N) < 0.05, np.inf, self.issued + rng.integers(0, 10, N))

    def score(self, row):
        return self.p[row] if self.scored else None

    def replay(self, f, rows=slice(None), timed=False, **options):
        times = {"issued_at": self.issued[rows], "known_at": self.known[rows]} if timed else {}
        return f.replay(self.score(rows), self.y[rows], **times, **options)
