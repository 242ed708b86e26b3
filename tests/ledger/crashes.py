"""Kill a ledger's writer at random points. The tests do it a few times, and the benchmarks many."""

import multiprocessing
import time

import numpy as np

import hedgecast as hc
from hedgecast.ledger.database import Access
from hedgecast.ledger.schema import TABLES

FORK = multiprocessing.get_context("fork")


def work(path, steps, acknowledge=lambda message: None):
    """Single and batched calls. After a crash it is simply run again, from a little before where it stopped."""
    book = hc.Ledger(path)
    for step in steps:
        rng = np.random.default_rng(step)
        keys = [f"{step}-{i}" for i in range(20)]
        acknowledge((step, keys[:1], [book.forecast(keys[0], rng.random()).p]))
        acknowledge((step, keys[1:], book.forecast_many(keys[1:], rng.random(19)).tolist()))
        if step:
            book.observe_many([f"{step - 1}-{i}" for i in range(18)], rng.random(18) < 0.3)


def contents(book):
    """Every table, but for the wall clock's times and what is drawn at random."""
    with book.sessions.open(Access.READ) as session:
        pages = {table.table: list(session.database.whole_table(table, 10**6)) for table in TABLES}
    tables = {}
    for name, found in pages.items():
        columns = [cells for page in found for column, cells in page.cells.items() if column not in ("made_at", "mark")]
        tables[name] = [
            row for row in zip(*columns, strict=True) if row[0] not in ("generation", "identity", "upgraded at")
        ]
    return tables


def kill_repeatedly(folder, kills):
    """Return how many kills fell inside a transaction, having checked that none lost anything."""
    rng, interrupted, last = np.random.default_rng(0), 0, 0
    killed, calm, warm = (
        hc.Ledger.create(folder / name, hc.Recalibrator(seed=0, expire_after=90)).path for name in "abc"
    )
    work(warm, range(3))  # Children inherit the compiled kernels.
    for _ in range(kills):
        receiver, sender = FORK.Pipe(duplex=False)
        child = FORK.Process(target=work, args=(killed, range(max(last - 1, 0), 10**9), sender.send))
        child.start()
        sender.close()
        acknowledged = [receiver.recv()]
        time.sleep(rng.uniform(0, 0.05))
        child.kill()
        child.join()
        interrupted += killed.with_name("a-journal").exists()
        try:
            acknowledged.extend(iter(receiver.recv, None))
        except EOFError:
            last = max(last, acknowledged[-1][0])
        stored = {row[1]: row[4] for row in contents(hc.Ledger(killed))["forecasts"]}
        assert all([stored[key] for key in keys] == forecasts for _, keys, forecasts in acknowledged)
    work(killed, range(max(last - 1, 0), last + 3))
    work(calm, range(last + 3))
    assert contents(hc.Ledger(killed)) == contents(hc.Ledger(calm))
    return interrupted
