"""Timing, and the tables that benchmarks write into the docs."""

import gc
import os
import re
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("HEDGECAST_DATA", ROOT.parent / "shared" / "data"))


def race(*contenders, repeats=5):
    """The best time of each, taking turns, so that a slow spell of the machine falls on all alike."""
    best = [float("inf")] * len(contenders)
    for _ in range(repeats):
        for i, contender in enumerate(contenders):
            gc.collect()
            start = time.perf_counter()
            contender()
            best[i] = min(best[i], time.perf_counter() - start)
    return best


def peak_megabytes(work):
    """The most memory that Python and NumPy allocate during the call, beyond its inputs."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def measured(*args):
    """Seconds and peak megabytes. The child reports its own, since one that was forked starts with its parent's."""
    report = "import atexit, sys; atexit.register(lambda: print(open('/proc/self/status').read(), file=sys.stderr)); "
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", report + args[0], *map(str, args[1:])], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return time.perf_counter() - start, int(done.stderr.split("VmHWM:")[1].split()[0]) / 1024


def seconds(value):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if value >= size:
            return f"{value / size:.3g} {unit}"
    return f"{value * 1e9:.3g} ns"


def faster(job, peer, ours, theirs):
    """A row for a job that is set beside a peer."""
    return [job, seconds(ours), peer, seconds(theirs), f"{theirs / ours:.1f}× as fast"]


def within(job, yardstick, ours, theirs):
    """A row for a job that is set beside a simpler one."""
    return [job, seconds(ours), yardstick, seconds(theirs), f"{ours / theirs:.2f}× as long"]


SPEED = ["Job", "hedgecast", "Peer", "Its time", "Ratio"]


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(f"{c:.4f}" if isinstance(c, float) else str(c) for c in row) + " |" for row in lines
    )


def publish(name, text):
    """Print a result, and put it between its two markers in whichever page has them."""
    print(f"\n{name}\n{text}", flush=True)
    block = re.compile(rf"(<!-- {name} -->\n).*?(<!-- /{name} -->)", re.DOTALL)
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        old = page.read_text(encoding="utf-8")
        if block.search(old):
            page.write_text(block.sub(lambda found: f"{found[1]}{text}\n{found[2]}", old), encoding="utf-8")
