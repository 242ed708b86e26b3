"""Whole programs with an empty cache of machine code and with a full one, and live calls while it fills."""

import os
import subprocess
import sys
import tempfile
import time

from benchmarks.harness import publish, seconds, table

START = """
import time
import numpy as np
import hedgecast as hc
rng = np.random.default_rng(0)
p = rng.random(500)
y = rng.random(500) < p
"""
PROGRAMS = {
    "One forecast": "hc.Recalibrator().forecast(0.3)",
    "A replay of 500 rows with four features": """
features = {"a": rng.integers(5, size=500).astype(str), "b": rng.integers(50, size=500), "c": p**2, "d": p[::-1]}
hc.Recalibrator(features=list(features)).replay(p, y, features=features)
""",
    "A replay of 500 rows with five classes": """
hc.MulticlassRecalibrator().replay(rng.dirichlet([1] * 5, 500), rng.integers(5, size=500))
""",
    "An audit of 500 rows": "hc.audit(y, p)",
    "A ledger's first forecast": """
import tempfile
with tempfile.TemporaryDirectory() as folder:
    hc.Ledger.create(folder + "/a.db", hc.Recalibrator()).forecast("a", 0.3)
""",
    "`hedgecast demo`": "from hedgecast.cli import app; app(['demo'])",
}
LIVE = """
f = hc.Recalibrator()
times = []
while not (f.algorithm.kernels.issue.is_compiled and f.algorithm.kernels.update.is_compiled):
    start = time.perf_counter()
    f.observe(f.forecast(p[len(times) % 500]).id, y[len(times) % 500])
    times.append(time.perf_counter() - start)
print(len(times), np.median(times), np.quantile(times, 0.99), max(times))
"""


def run(program, cache):
    """Its seconds and what it printed."""
    start = time.perf_counter()
    printed = subprocess.check_output(
        [sys.executable, "-c", START + program], env=os.environ | {"NUMBA_CACHE_DIR": cache}
    )
    return time.perf_counter() - start, printed


def empty_and_full(name, program):
    with tempfile.TemporaryDirectory() as cache:
        empty, _ = run(program, cache)
        run("from hedgecast import jit; compiling = jit.as_machine_code(); compiling.__enter__()\n" + program, cache)
        full, _ = run(program, cache)
    return [name, seconds(empty), seconds(full), f"{empty / full:.1f}×"]


def while_it_compiles():
    with tempfile.TemporaryDirectory() as cache:
        rounds, *times = run(LIVE, cache)[1].split()
    usual, slow, worst = (seconds(float(each)) for each in times)
    return (
        f"From an empty cache, {int(rounds):,} rounds of `forecast` and `observe` ran before the machine code was "
        f"ready. The median took {usual}, the 99th percentile {slow}, and the slowest {worst}."
    )


if __name__ == "__main__":
    rows = [empty_and_full(*each) for each in PROGRAMS.items()]
    publish("first-call", table(["Program", "Empty cache", "Full cache", "Ratio"], rows))
    publish("while-compiling", while_it_compiles())
