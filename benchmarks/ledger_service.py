"""A ledger under a service: single calls beside bare inserts, by the number of workers; and a large file's memory."""

import functools
import os
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.parquet

import hedgecast as hc
from benchmarks.harness import publish, seconds, table
from tests.ledger.crashes import FORK
from tests.postgres import Server

CALLS, TURNS, FEATURES = 2000, 2, 40
WORKERS = (1, 2, 8)


def per_call(workers, turn, write):
    """The time on the wall and on the workers' processors, for each call by several processes at once."""

    def work(worker):
        for call in range(CALLS):
            write(f"{workers}-{turn}-{worker}-{call}")

    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    children = [FORK.Process(target=work, args=(worker,)) for worker in range(workers)]
    start = np.array([time.perf_counter(), used()])
    for child in children:
        child.start()
    for child in children:
        child.join()
        assert child.exitcode == 0
    return ([time.perf_counter(), used()] - start) / (workers * CALLS)


def by_workers(name, place, connect, mark):
    book = hc.Ledger.create(place, hc.Recalibrator(expire_after=1000))
    book.forecast("first", 0.5)
    with closing(connect()) as database:
        database.execute("CREATE TABLE bare (key TEXT PRIMARY KEY, p REAL)")
    own_connection = functools.cache(lambda process: connect())
    writers = (
        lambda key: book.forecast(key, 0.5),
        lambda key: own_connection(os.getpid()).execute(f"INSERT INTO bare VALUES ({mark}, 0.5)", [key]),
    )
    turns = [[[per_call(count, turn, write) for write in writers] for count in WORKERS] for turn in range(TURNS)]
    best = np.min(turns, axis=0)
    alone = best[0, 0, 1]
    rows = []
    for workers, ((wall, processor), (bare, _)) in zip(WORKERS, best, strict=True):
        figures = f"{1 / wall:,.0f}", f"{wall / bare:.1f}×", seconds(processor), f"{processor / alone:.2f}×"
        rows.append([name, workers, *figures])
    return rows


def large_file(folder, rows):
    """The peak memory of `ledger forecast`, and the bytes that each row takes in the ledger."""
    rng = np.random.default_rng(0)
    features = {f"x{number}": rng.integers(100, size=rows) / 10 for number in range(FEATURES)}
    file, book = folder / f"{rows}.parquet", folder / f"{rows}.db"
    pa.parquet.write_table(pa.table({"key": np.arange(rows), "p": rng.random(rows)} | features), file)
    hc.Ledger.create(book, hc.Recalibrator(features=list(features)))
    command = ["ledger", "forecast", book, file, "--key", "key", "--prob", "p", "--out", folder / "out.parquet"]
    start = time.perf_counter()
    # A child of its own measures it, since a process's peak starts from its parent's.
    measure = (
        "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:], check=True); print(r.getrusage(-1)[2])"
    )
    said = subprocess.check_output([sys.executable, "-c", measure, sys.executable, "-m", "hedgecast", *command])
    peak = int(said.split()[-1]) / 1000
    return [f"{rows:,}", seconds(time.perf_counter() - start), f"{peak:,.0f} MB", f"{book.stat().st_size / rows:,.0f}"]


with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    with Server() as server:
        bare_file = functools.partial(sqlite3.connect, folder / "bare.db", timeout=120, isolation_level=None)
        bare_server = functools.partial(psycopg.connect, server.url, autocommit=True)
        rows = by_workers("SQLite", folder / "a.db", bare_file, "?")
        rows += by_workers("PostgreSQL", server.new_url(), bare_server, "%s")
    header = ["Store", "Workers", "Calls a second", "Time against bare inserts", "Processor time", "Against one worker"]
    publish("ledger-workers", table(header, rows))
    rows = [large_file(folder, size) for size in (150_000, 1_500_000)]
    publish("ledger-memory", table(["Rows", "Time", "Peak memory", "Bytes a row"], rows))
