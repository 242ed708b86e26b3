"""The Recalibrator against river's logistic regression, and the start-up times."""

import subprocess
import sys
import tempfile

import numpy as np
from river.linear_model import LogisticRegression

import hedgecast as hc
from benchmarks.harness import SPEED, faster, publish, race, seconds, table

STEPS, ROWS = 50_000, 500_000
rng = np.random.default_rng(0)
p = rng.random(ROWS)
y = (rng.random(ROWS) < p**1.3).astype(int)
pairs = list(zip(p[:STEPS].tolist(), y[:STEPS].tolist(), strict=True))
features = [({"x": float(np.log(score / (1 - score)))}, bool(outcome)) for score, outcome in pairs]


def river():
    model = LogisticRegression()
    for x, outcome in features:
        model.predict_proba_one(x)
        model.learn_one(x, outcome)


def python(*args):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, *args], check=True, capture_output=True, cwd=folder)


theirs, replayed, delayed = race(
    river,
    lambda: hc.Recalibrator(seed=0).replay(p, y),
    lambda: hc.Recalibrator(seed=0).replay(p, y, delay=100),
    repeats=15,
)
imported, demo = race(lambda: python("-c", "import hedgecast"), lambda: python("-m", "hedgecast", "demo"), repeats=3)
peer = "river LogisticRegression"
rows = [
    faster("`replay`, per row", peer, replayed / ROWS, theirs / STEPS),
    faster("`replay` with `delay=100`, per row", peer, delayed / ROWS, theirs / STEPS),
    ["`import hedgecast`, with Python's start", seconds(imported), "", "", ""],
    ["`hedgecast demo`, warm", seconds(demo), "", "", ""],
]
publish("stream-speed", table(SPEED, rows))
