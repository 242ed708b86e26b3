"""The Recalibrator's Brier score beside three ways to keep a Platt map. No method sees an outcome early."""

import math

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

import hedgecast as hc
from benchmarks.harness import DATA, ROOT, publish, table
from hedgecast.report import plot_brier, plot_error
from hedgecast.theory.adversaries import Contrarian, play

REFITS, WINDOW = 100, 0.1


def platt(x, y, issued, known, refit):
    """Fit once, a tenth of the way in, or again at each hundredth on the latest tenth. Until then, the raw score."""
    n, forecasts = len(x), expit(x)
    for start in range(n // REFITS, n, n // REFITS) if refit else [int(n * WINDOW)]:
        past = np.flatnonzero(known < issued[start])[-int(n * WINDOW) :]
        if len(set(y[past])) == 2:
            model = LogisticRegression(C=np.inf).fit(x[past, None], y[past])
            forecasts[start:] = expit(model.coef_[0, 0] * x[start:] + model.intercept_[0])
    return forecasts


def online_newton(x, y, issued, known, gamma=0.1, rho=100.0):
    """Online Platt scaling by the online Newton step (Gupta and Ramdas 2023), without its projection."""
    order, done, forecasts = np.argsort(known, kind="stable").tolist(), 0, []
    x, y, known = x.tolist(), y.tolist(), known.tolist()
    a, b, aa, ab, bb = 1.0, 0.0, rho, 0.0, rho

    def predict(row):
        return 1 / (1 + math.exp(-max(min(a * x[row] + b, 30), -30)))

    for row, now in enumerate(issued.tolist()):
        while known[order[done]] < now:
            i, done = order[done], done + 1
            gb = predict(i) - y[i]
            ga = gb * x[i]
            aa, ab, bb = aa + ga * ga, ab + ga * gb, bb + gb * gb
            step = 1 / (gamma * (aa * bb - ab * ab))
            a, b = a - step * (bb * ga - ab * gb), b - step * (aa * gb - ab * ga)
        forecasts.append(predict(row))
    return np.array(forecasts)


def compare(name, p, y, issued=None, known=None, **options):
    y = np.asarray(y, int)
    issued = np.arange(len(y)) if issued is None else issued
    known = issued if known is None else known
    x = logit(np.where(p == 0, 1e-3, np.where(p == 1, 1 - 1e-3, p)))
    ours = hc.Recalibrator(seed=0, **options).replay(p, y, issued_at=issued, known_at=known)
    rivals = [platt(x, y, issued, known, False), platt(x, y, issued, known, True), online_newton(x, y, issued, known)]
    errors = " → ".join(f"{hc.calibration_error(y, q, bins=10):.4f}" for q in (p, ours))
    return [name, *(hc.brier_score(y, q) for q in (p, *rivals, ours)), errors]


log, rng = hc.flights(), np.random.default_rng(0)
minute = log["issued_at"].astype("datetime64[m]").astype(int)
rows = [
    compare(f"Flights, known after {name}", log["p"], log["late"], minute, minute + lag)
    for name, lag in (("135 minutes", 135), ("a day", 1440), ("a week", 10080))
]
if DATA.is_dir():
    games = pd.read_csv(DATA / "nfl_games.csv").query("result1 != 0.5")
    rows.append(compare("NFL games, without the ties", games.elo_prob1.to_numpy(), games.result1))
p, t = rng.beta(2, 2, 100_000), np.arange(100_000)
y = rng.random(len(p)) < p
rows.append(compare("Calibrated already", p, y))
rows.append(compare("The same; yes known after 10 rows, no after 5,000", p, y, t, t + np.where(y, 10, 5000)))
rows.append(compare("The same, with `settle_after=5000`", p, y, t, t + np.where(y, 10, 5000), settle_after=5000))
drifted = rng.random(len(p)) < expit(logit(p) + np.sin(t / 8000))
rows.append(compare("Drifting; a fifth of scores 0 or 1", np.where(rng.random(len(p)) < 0.2, p.round(), p), drifted))
for delay in (0, 100):
    game = play(hc.Recalibrator(seed=0), Contrarian(), 100_000, delay=delay, seed=0)
    error = f"{hc.calibration_error(game.y, game.p, bins=10):.4f}"
    rows.append([f"The contrarian, `delay={delay}`", "", "", "", "", hc.brier_score(game.y, game.p), error])
header = ["Stream", "Raw", "Fixed Platt", "Refitted Platt", "Online Newton", "Recalibrator", "Its error, 10 bins"]
publish("stream-quality", table(header, rows))

flights = hc.backtest(hc.Recalibrator(seed=0), log["p"], log["late"], issued_at=minute, known_at=minute + 135)
figure = Figure((9.6, 3.2), layout="constrained")
for plot, ax in zip((plot_error, plot_brier), figure.subplots(1, 2), strict=True):
    plot(flights, ax=ax)
figure.savefig(ROOT / "docs" / "flights.png", dpi=100, metadata={"Software": None})
