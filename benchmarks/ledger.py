"""A ledger's calls by its groups and its size, beside bare inserts; and a writer killed 200 times."""

import os
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

import hedgecast as hc
from benchmarks.harness import publish, race, seconds, table
from tests.ledger.crashes import kill_repeatedly
from tests.postgres import Server

BATCH, CALLS, KILLS = 10_000, 1500, 200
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
    book.forecast("learns the last of them", 0.5)
    forecasting, observing, inserting = race(
        lambda: book.forecast_many(next(first), p),
        lambda: book.observe_many(next(second), y),
        lambda: insert(bare, next(third)),
    )
    (window,) = race(lambda: book.status(window=100_000))
    whole, rebuilding = race(book.status, book.rebuild, repeats=1)
    batched = [f"{seconds(took)} ({took / inserting:.1f}×)" for took in (forecasting, observing)]
    return [f"{stored:,}", *batched, *map(seconds, (per_call(book, 1), window, whole, rebuilding))]


def per_call(book, groups):
    """The mean time of one forecast, with its share of the saves, while outcomes come in between."""
    took = 0.0
    for key in new_keys(CALLS):
        start = time.perf_counter()
        book.forecast(key, 0.5, groups=int(rng.integers(groups)) if groups > 1 else None)
        took += time.perf_counter() - start
        book.observe(key, int(rng.integers(2)))
    return took / CALLS


def by_groups(name, place):
    times = []
    for groups in (10, 1000, 10_000):
        book = hc.Ledger.create(place(), hc.Recalibrator(groups="shop"))
        keys = new_keys(20_000)
        book.forecast_many(keys, rng.random(20_000), groups=np.arange(20_000) % groups)
        book.observe_many(keys, rng.integers(2, size=20_000))
        book.forecast("learns them", 0.5, groups=0)
        times.append(per_call(book, groups))
    return [name, *map(seconds, times), f"{times[-1] / times[0]:.1f}×"]


with tempfile.TemporaryDirectory() as scratch, Server() as server:
    folder = Path(scratch)
    stores = {"SQLite": lambda: folder / f"{new_keys(1)[0]}.db", "PostgreSQL": server.new_url}
    header = ["Store", "10 groups", "1,000", "10,000", "10,000 against 10"]
    publish("ledger-groups", table(header, [by_groups(name, place) for name, place in stores.items()]))
    header = [
        "Rows stored",
        "`forecast_many`",
        "`observe_many`",
        "`forecast`",
        "`status`, last 100,000",
        "`status`",
        "`rebuild`",
    ]
    rows = [at_size(folder, stored) for stored in (10**5, int(float(os.environ.get("ROWS", "1e7"))))]
    publish(
        "ledger",
        f"{table(header, rows)}\n\n"
        f"A writer was killed {KILLS} times, {kill_repeatedly(folder, KILLS)} of them in the middle of a write. "
        "It lost no acknowledged forecast, and its file ended with the same contents as an uninterrupted run's.",
    )
