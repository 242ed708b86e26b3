"""Each promise against the opponent that goes after it, and the promises on the flights log."""

from concurrent.futures import ProcessPoolExecutor

import numpy as np

import hedgecast as hc
from benchmarks.harness import publish, table
from hedgecast.theory.adversaries import Contrarian
from tests.opponents import Fraudster, Pinner, Punisher, duel

ROUNDS, RUNS = 100_000, 3
FIGURES = {"extra_cost": "extra_cost_bound", "harm": "harm_bound", "regret": "regret_bound", "error": "bound"}
HEADER = ["Extra cost", "Harm", "Swap regret", "Calibration error"]


def beside_its_bound(statuses, figure):
    if getattr(statuses[0], figure) is None:
        return ""
    worst = max(statuses, key=lambda status: getattr(status, figure))
    bound = getattr(worst, FIGURES[figure])
    return f"{getattr(worst, figure):.4f} ({'none' if bound is None else f'{bound:.3f}'})"


def row_for(game):
    kind, n_classes, delay = game
    statuses = []
    for seed in range(RUNS):
        opponent = kind(n_classes=n_classes)
        options = {"decision": getattr(opponent, "decision", None), "seed": seed}
        f = hc.Recalibrator(**options) if n_classes == 2 else hc.MulticlassRecalibrator(n_classes=n_classes, **options)
        duel(f, opponent, ROUNDS, delay=delay, seed=seed)
        statuses.append(f.status())
    return [kind.__name__, n_classes, delay, *(beside_its_bound(statuses, figure) for figure in FIGURES)]


def flights():
    log = hc.flights()
    issued = log["issued_at"]
    rows = []
    for name, minutes in (("135 minutes", 135), ("A day", 1440), ("A week", 10080)):
        f = hc.Recalibrator(decision=hc.Decision.from_costs([[0, 4], [1, 1]]), seed=0)
        f.replay(log["p"], log["late"], issued_at=issued, known_at=issued + np.timedelta64(minutes, "m"))
        rows.append([name, *(beside_its_bound([f.status()], figure) for figure in FIGURES)])
    return table(["Known after", *HEADER], rows)


if __name__ == "__main__":
    publish("flights-promises", flights())
    kinds = Pinner, Punisher, Fraudster, Contrarian
    games = [(kind, n_classes, delay) for n_classes in (2, 3) for kind in kinds for delay in (0, 100)]
    with ProcessPoolExecutor() as pool:
        publish("opponents", table(["Opponent", "Classes", "Delay", *HEADER], pool.map(row_for, games)))
