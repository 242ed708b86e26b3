"""The calls that users really make, each beside a yardstick in the same run. Name some parts to run only those."""

import functools
import itertools
import sqlite3
import sys
import tempfile
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import numpy as np
import psycopg
from river.linear_model import LogisticRegression

import hedgecast as hc
from benchmarks.harness import publish, race, table, within
from tests import streams
from tests.postgres import Server

STEPS, CALLS, DAILY, DAYS = 20_000, 1000, 10_000, 20
BY_ROW = hc.Decision.from_costs({"allow": [0, "amount"], "block": [5, 5]})
START = np.datetime64("2024-01-01")
rng = np.random.default_rng(0)


def log(rows):
    p = rng.beta(1, 4, rows)
    return p, (rng.random(rows) < p**0.9).astype(int), rng.lognormal(3, 1, rows)


def steps():
    p, y, amounts = (column.tolist() for column in log(STEPS))
    shops = [f"shop{number}" for number in rng.integers(50, size=STEPS)]
    rows = list(zip(p, y, amounts, shops, strict=True))

    def river():
        model = LogisticRegression()
        for score, outcome, amount, shop in rows:
            x = {"score": score, "amount": amount, shop: 1}
            model.predict_proba_one(x)
            model.learn_one(x, outcome)

    def plain(f):
        for score, outcome, _, _ in rows:
            f.observe(f.forecast(score).id, outcome)

    def with_costs(f):
        for score, outcome, amount, _ in rows:
            f.observe(f.forecast(score, data={"amount": amount}).id, outcome)

    def with_features(f):
        for score, outcome, amount, shop in rows:
            f.observe(f.forecast(score, features={"shop": shop, "amount": amount}).id, outcome)

    def with_a_group(f):
        for score, outcome, _, shop in rows:
            f.observe(f.forecast(score, groups=shop).id, outcome)

    jobs = {
        "One step": (plain, {}),
        "One step with costs by row": (with_costs, {"decision": BY_ROW}),
        "One step with two features": (with_features, {"features": ["shop", "amount"]}),
        "One step with a group": (with_a_group, {"groups": "shop"}),
    }
    runs = [functools.partial(run, hc.Recalibrator(seed=0, **options)) for run, options in jobs.values()]
    hc.precompile(*(run.args[0] for run in runs))
    theirs, *ours = race(river, *runs, repeats=7)
    return [
        within(job, "river's, with features", own / STEPS, theirs / STEPS) for job, own in zip(jobs, ours, strict=True)
    ]


def single_forecasts(name, place, bare, mark):
    book = hc.Ledger.create(place, hc.Recalibrator(expire_after=1000))
    bare.execute("CREATE TABLE bare (key TEXT PRIMARY KEY, p REAL)")
    keys = map(str, itertools.count())
    ours, theirs = race(
        lambda: [book.forecast(next(keys), 0.5) for _ in range(CALLS)],
        lambda: [bare.execute(f"INSERT INTO bare VALUES ({mark}, 0.5)", [next(keys)]) for _ in range(CALLS)],
        repeats=4,
    )
    return within(f"One `forecast` in a ledger, on {name}", "A durable insert", ours / CALLS, theirs / CALLS)


def singles():
    with tempfile.TemporaryDirectory() as folder, Server() as server:
        with closing(sqlite3.connect(Path(folder, "bare.db"), isolation_level=None)) as bare:
            bare.execute("PRAGMA synchronous = EXTRA")
            rows = [single_forecasts("SQLite", Path(folder, "a.db"), bare, "?")]
        with psycopg.connect(server.url, autocommit=True) as bare:
            return [*rows, single_forecasts("PostgreSQL", server.new_url(), bare, "%s")]


def days_of_work():
    """Each day: its keys, scores, outcomes and amounts. An outcome is reported on the next."""
    return [([f"{key:016x}" for key in rng.integers(2**63, size=DAILY).tolist()], *log(DAILY)) for _ in range(DAYS)]


def daily_job(path, days):
    book = hc.Ledger.create(path, hc.Recalibrator(decision=BY_ROW, settle_after=timedelta(days=3), seed=0))
    for day, (keys, p, y, amounts) in enumerate(days):
        book.forecast_many(keys, p, data={"amount": amounts}, at=START + day)
        book.observe_many(keys, y, at=START + day + 1)
    return book


def bare_job(path, days):
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE bare (key TEXT UNIQUE, score, p, amount, action, issued_at, outcome, known_at)")
        for day, (keys, p, y, amounts) in enumerate(days):
            with database:
                rows = zip(keys, p.tolist(), p.tolist(), amounts.tolist(), strict=True)
                database.executemany(f"INSERT INTO bare VALUES (?, ?, ?, ?, 'allow', {day}.5, NULL, NULL)", rows)
            with database:
                rows = zip(y.tolist(), keys, strict=True)
                database.executemany(f"UPDATE bare SET outcome = ?, known_at = {day}.5 WHERE key = ?", rows)


def bare_read(path):
    with closing(sqlite3.connect(path)) as database:
        return len(database.execute("SELECT * FROM bare").fetchall())


def ledger():
    days, rows = days_of_work(), DAILY * DAYS
    with tempfile.TemporaryDirectory() as folder:
        paths = (Path(folder, f"{number}.db") for number in itertools.count())
        book = daily_job(next(paths), days)
        bare_job(bare := next(paths), days)
        job, inserts = race(lambda: daily_job(next(paths), days), lambda: bare_job(next(paths), days), repeats=2)
        status, rebuild, read = race(book.status, book.rebuild, lambda: bare_read(bare), repeats=3)
        grouped = hc.Ledger.create(next(paths), hc.Recalibrator(groups="shop", seed=0))
        for keys, p, y, _ in days:
            grouped.forecast_many(keys, p, groups=np.arange(DAILY))
            grouped.observe_many(keys, y)
        (by_group,) = race(grouped.status, repeats=1)
    return [
        within(
            "A daily job with `settle_after` and costs by row, per row",
            "Its inserts and updates",
            job / rows,
            inserts / rows,
        ),
        within("Its `status`, per row", "A bare read", status / rows, read / rows),
        within(f"`status` with {DAILY:,} groups, per row", "A bare read", by_group / rows, read / rows),
        within("Its `rebuild`, per row", "A bare read", rebuild / rows, read / rows),
    ]


def batches():
    p, y, _ = log(10**6)
    times = START + np.sort(rng.integers(365 * 24, size=len(p))).astype("timedelta64[h]")
    groups = rng.integers(200, size=len(p))
    grouped, timed, auto, platt = race(
        lambda: hc.audit(y, p, times=times, groups=groups),
        lambda: hc.audit(y, p, times=times),
        lambda: hc.AutoCalibrator(seed=0).fit(p, y),
        lambda: hc.Platt().fit(p, y),
        repeats=3,
    )
    return [
        within("`audit` of a million rows, with times and 200 groups", "With times alone", grouped, timed),
        within("`AutoCalibrator` on a million rows", "One `Platt` fit", auto, platt),
    ]


def classes():
    scores = [rng.dirichlet(np.ones(size), 30_000) for size in (100, 10)]
    logs = [(p, streams.drawn(p, rng)) for p in scores]
    many, few = race(*(lambda own=own: hc.MulticlassRecalibrator(seed=0).replay(*own) for own in logs), repeats=3)
    return [within("`replay` of 100 classes, per row", "That of 10", many / 30_000, few / 30_000)]


if __name__ == "__main__":
    parts = [globals()[name] for name in sys.argv[1:]] or [steps, singles, ledger, batches, classes]
    rows = [row for part in parts for row in part()]
    publish(
        "calls" + "-part" * bool(sys.argv[1:]), table(["Call", "hedgecast", "Yardstick", "Its time", "Ratio"], rows)
    )
