"""Batched ledger calls against bare SQLite inserts of the same keys, and a writer killed 200 times."""

import os
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

import hedgecast as hc
from benchmarks.harness import SPEED, publish, race, seconds, table, within
from tests.ledger.crashes import kill_repeatedly

BATCH, KILLS = 10_000, 200
rng = np.random.default_rng(0)


def new_keys(count):
    """Random, as order ids and UUIDs are, so that they fall all over the index."""
    return [f"{number:016x}" for number in rng.integers(2**63, size=count).tolist()]


def insert(path, keys):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA cache_size = -65536")
        database.execute("CREATE TABLE IF NOT EXISTS bare (key TEXT PRIMARY KEY, p REAL)")
        database.executemany("INSERT INTO bare VALUES (?, 0.5)", zip(keys))


def at_size(folder, stored):
    book, bare = hc.Ledger.create(folder / f"{stored}.db", hc.Recalibrator(seed=0)), folder / f"bare-{stored}.db"
    for _ in range(0, stored, step := min(stored, 10**6)):
        keys, p = sorted(new_keys(step)), rng.random(step)
        book.forecast_many(keys, p)
        book.observe_many(keys, rng.random(step) < p)
        insert(bare, keys)
    batches, p, y = [new_keys(BATCH) for _ in range(5)], rng.random(BATCH), rng.integers(2, size=BATCH)
    first, second, third = (iter(batches) for _ in range(3))
    forecasting, observing, inserting = race(
        lambda: book.forecast_many(next(first), p),
        lambda: book.observe_many(next(second), y),
        lambda: insert(bare, next(third)),
    )
    calls = {"forecast_many": forecasting, "observe_many": observing}
    return [within(f"`{name}`, {stored:,} stored", "Bare inserts", took, inserting, 5) for name, took in calls.items()]


with tempfile.TemporaryDirectory() as scratch:
    rows = [
        row for stored in (10**5, int(float(os.environ.get("ROWS", "1e7")))) for row in at_size(Path(scratch), stored)
    ]
    single, start = hc.Ledger(Path(scratch) / "100000.db"), time.perf_counter()
    for key in new_keys(200):
        single.forecast(key, 0.5)
    one = seconds((time.perf_counter() - start) / 200)
    publish(
        "ledger",
        f"{table(SPEED, rows)}\n\nOne `forecast` call, committed to disk, takes {one}. "
        f"A writer was killed {KILLS} times, {kill_repeatedly(Path(scratch), KILLS)} of them in the middle of a write. "
        "It lost no acknowledged forecast, and its file ended with the same contents as an uninterrupted run's.",
    )
