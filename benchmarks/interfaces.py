"""Every feature through each interface that it has, on a small log and a large one. Name features to run only those."""

import itertools
import sys
import tempfile
import warnings
from contextlib import chdir
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from river.linear_model import LogisticRegression
from typer.testing import CliRunner

import hedgecast as hc
from benchmarks.harness import publish, race, seconds, table
from hedgecast import jit
from hedgecast.cli import app
from hedgecast.decide import rent_or_buy, triage
from tests import streams

SMALL, LARGE, SINGLES, DAYS = 1000, 100_000, 300, 10
CLASSES, QUANTILES = ["a", "b", "c", "d"], ["q0.1", "q0.5", "q0.9"]
BY_ROW = hc.Decision.from_costs({"allow": [0, "amount"], "block": [5, 5]})
HIDING = hc.Decision.from_costs({"allow": [0, 20], "block": [5, 5]}, hides="block")
BINARY = "--prob p --outcome y"
OF_CLASSES = "--prob a --prob b --prob c --prob d --outcome label"
OF_QUANTILES = "--quantiles q --outcome size"
COSTS = "--cost allow=0,amount --cost block=5,5"
TIMES = "--issued-at day --known-at day"
names = (f"{number}.db" for number in itertools.count())


def made_up(rows):
    rng = np.random.default_rng(rows)
    p, middle, chances = rng.beta(1, 4, rows), rng.normal(10, 3, rows), rng.dirichlet([2] * 4, rows)
    log = pd.DataFrame(np.c_[chances, middle[:, None] + [-1.28, 0, 1.28]], columns=CLASSES + QUANTILES)
    return log.assign(
        p=p,
        other=np.sqrt(p),
        y=(rng.random(rows) < p**0.9).astype(int),
        label=streams.drawn(chances, rng),
        size=middle + rng.normal(0.3, 1, rows),
        amount=rng.lognormal(3, 1, rows),
        shop=[f"shop{number}" for number in rng.integers(50, size=rows)],
        day=np.datetime64("2024-01-01") + np.arange(rows) * DAYS // rows,
        key=np.arange(rows),
    )


class Live(NamedTuple):
    """A forecaster, the columns of its scores and outcomes, its options for a command, and its other inputs."""

    make: Any
    scores: Any
    outcome: str
    options: str
    inputs: Any = lambda rows: {}

    def single_calls(self, log):
        rows = log[:SINGLES].to_dict("records")
        calls = list(zip(log[self.scores][:SINGLES].to_numpy().tolist(), rows, map(self.inputs, rows), strict=True))
        f = self.make()
        at = {"at": np.datetime64("2024-01-01")} if f.algorithm.period else {}
        return lambda: [f.observe(f.forecast(p, **own, **at).id, row[self.outcome], **at) for p, row, own in calls]

    def batch(self, log):
        self.make().replay(log[self.scores], log[self.outcome], issued_at=log.day, known_at=log.day, **self.inputs(log))

    def ledger(self, log):
        book = hc.Ledger.create(next(names), self.make())
        for day, rows in log.groupby("day"):
            book.forecast_many(rows.key, rows[self.scores], at=day, **self.inputs(rows))
            book.observe_many(rows.key, rows[self.outcome], at=day)

    @property
    def command(self):
        return f"backtest {{}} {self.options} {TIMES}"


class Job(NamedTuple):
    """Anything that is done to a whole log."""

    batch: Any
    command: str
    single_calls: Any = None
    ledger: Any = None


def groups(rows):
    return {"groups": rows["shop"]}


def features(rows):
    return {"features": {"shop": rows["shop"], "amount": rows["amount"]}}


def amounts(rows):
    return {"data": {"amount": rows["amount"]}}


def live(kind, make, scores, outcome, options):
    return {
        kind: Live(make, scores, outcome, options),
        f"{kind}, with groups": Live(lambda: make(groups="shop"), scores, outcome, f"{options} --groups shop", groups),
        f"{kind}, with features": Live(
            lambda: make(features=["shop", "amount"]),
            scores,
            outcome,
            f"{options} --feature shop --feature amount",
            features,
        ),
    }


def one_by_one(make, call):
    def prepare(log):
        made, rows = make(log), log[:SINGLES].to_dict("records")
        return lambda: [call(made, row) for row in rows]

    return prepare


FEATURES = {
    **live("Probabilities", hc.Recalibrator, "p", "y", BINARY),
    "Costs by row": Live(lambda: hc.Recalibrator(decision=BY_ROW), "p", "y", f"{BINARY} {COSTS}", amounts),
    "A capacity": Live(
        lambda: hc.Recalibrator(decision=BY_ROW, capacity={"block": 20}),
        "p",
        "y",
        f"{BINARY} {COSTS} --capacity block=20",
        amounts,
    ),
    "Hidden outcomes": Live(
        lambda: hc.Recalibrator(decision=HIDING), "p", "y", f"{BINARY} --cost allow=0,20 --cost block=5,5 --hides block"
    ),
    **live("Four classes", lambda **own: hc.MulticlassRecalibrator(n_classes=4, **own), CLASSES, "label", OF_CLASSES),
    **live("Quantiles", hc.QuantileRecalibrator, QUANTILES, "size", OF_QUANTILES),
    "An audit": Job(
        lambda log: hc.audit(log.y, log.p, times=log.day, groups=log.shop),
        f"audit {{}} {BINARY} --issued-at day --groups shop",
    ),
    "An audit of classes": Job(lambda log: hc.audit(log.label, log[CLASSES]), f"audit {{}} {OF_CLASSES}"),
    "An audit of quantiles": Job(
        lambda log: hc.audit(log["size"], log[QUANTILES], levels=[0.1, 0.5, 0.9]), f"audit {{}} {OF_QUANTILES}"
    ),
    "A comparison": Job(lambda log: hc.compare(log.y, log[["p", "other"]]), f"compare {{}} {BINARY} --prob other"),
    "A calibrator": Job(
        lambda log: hc.AutoCalibrator().fit(log.p, log.y).predict(log.p),
        f"fit {{}} {BINARY} --out model.json",
        one_by_one(lambda log: hc.AutoCalibrator().fit(log.p, log.y), lambda fitted, row: fitted.predict([row["p"]])),
    ),
    "A decision": Job(
        lambda log: BY_ROW.review(log.y, log.p, data=log),
        f"decide {{}} {BINARY} {COSTS}",
        one_by_one(lambda log: BY_ROW, lambda decision, row: decision.act(row["p"], **amounts(row))),
    ),
    "Rent or buy": Job(
        lambda log: rent_or_buy.backtest(log.amount, log.p, price=20),
        "rent-or-buy {} --duration amount --score p --price 20",
        one_by_one(lambda log: hc.LiveRentOrBuy(price=20), lambda rule, row: rule.observe(rule.start(row["p"]).id)),
    ),
    "Triage": Job(
        lambda log: triage.backtest(log.y, log.p, hc.Triage(reveal=0.3, high=5), queue_size=100),
        f"triage {{}} {BINARY} --reveal 0.3 --high 5 --queue-size 100",
        one_by_one(
            lambda log: hc.TriageQueue(hc.Triage(reveal=0.3, high=5)),
            lambda queue, row: (queue.add(row["key"], row["p"]), queue.done(queue.next().job)),
        ),
    ),
}


def river_step(log):
    rows, model = log[:10_000].to_dict("records"), LogisticRegression()
    rows = [({"p": row["p"], "amount": row["amount"], row["shop"]: 1}, row["y"]) for row in rows]
    return race(lambda: [(model.predict_proba_one(x), model.learn_one(x, y)) for x, y in rows])[0] / len(rows)


def run_command(words):
    done = CliRunner().invoke(app, words.split(), catch_exceptions=False)
    assert done.exit_code == 0, done.output


def per_row(feature, small, large):
    """Seconds through each interface, or None where it lacks one. The small log's first run loads the machine code."""

    def on_both(run):
        if run is None:
            return [None, None]
        return [race(lambda own=log: run(own), repeats=2)[0] / len(log) for log in (small, large)]

    return [
        feature.single_calls and race(feature.single_calls(small), repeats=4)[0] / SINGLES,
        *on_both(feature.batch),
        *on_both(feature.ledger),
        *on_both(lambda log: run_command(feature.command.format(f"{len(log)}.parquet"))),
    ]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logs = [made_up(SMALL), made_up(LARGE)]
    step, rows = river_step(logs[1]), []
    with tempfile.TemporaryDirectory() as folder, chdir(folder), jit.as_machine_code():
        for log in logs:
            log.to_parquet(f"{len(log)}.parquet")
        for name in sys.argv[1:] or FEATURES:
            rows.append([name, *("" if own is None else f"{own / step:.1f}" for own in per_row(FEATURES[name], *logs))])
            print(rows[-1], file=sys.stderr)
    sizes = [f"{way}, {size}" for way in ("Batch", "Ledger", "Command") for size in ("small", "large")]
    text = f"{table(['Feature', 'One call', *sizes], rows)}\n\nRiver's step took {seconds(step)}."
    publish("interfaces" + "-part" * bool(sys.argv[1:]), text)
