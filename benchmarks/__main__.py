"""`python -m benchmarks [NAME ...]` runs the named benchmarks, or all, each in a process of its own."""

import os
import platform
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__

from benchmarks.harness import publish

NAMES = [
    "calls",
    "interfaces",
    "verdicts",
    "stream_quality",
    "stream_speed",
    "first_call",
    "opponents",
    "no_harm",
    "fairness",
    "hiding",
    "context",
    "grouped",
    "capacity",
    "slices",
    "batch",
    "decisions",
    "practice",
    "multiclass",
    "quantities",
    "scale",
    "text",
    "ledger",
    "ledger_service",
]
PACKAGES = [
    "numpy",
    "scipy",
    "numba",
    "duckdb",
    "scikit-learn",
    "river",
    "vowpalwabbit",
    "lightgbm",
    "mapie",
    "relplot",
    "model-diagnostics",
    "venn-abers",
    "pyspark",
]


def machine():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    cpu = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine())
    sort = "AVX-512" if __cpu_features__.get("AVX512_SKX") else "AVX2" if __cpu_features__.get("AVX2") else "generic"
    packages = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    return f"{cpu}, {os.cpu_count()} cores, with NumPy's {sort} sort. Python {platform.python_version()}, {packages}."


if __name__ == "__main__":
    publish("machine", machine())
    # A BLAS pinned to an older processor would slow the peers.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    for name in sys.argv[1:] or NAMES:
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True, env=environment)
