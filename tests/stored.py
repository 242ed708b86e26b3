"""One of each thing that can be saved, and a use for it. `python -m tests.stored` writes a new format's fixtures."""

import json
from pathlib import Path

import numpy as np

import hedgecast as hc
from hedgecast import saving
from hedgecast.ledger import schema
from tests.forecasters import CREW, FORECASTERS, Case

FORMATS = Path(__file__).parent / "formats"
P, Y = np.linspace(0.02, 0.98, 60), np.arange(60) * 7 % 11 < np.arange(60) / 5
VECTORS = np.column_stack((P / 2, P / 2, 1 - P))
COLUMNS = {"clusters": np.arange(60) // 5, "times": np.datetime64("2024-01-01") + np.arange(60) // 5, "reference": P**2}
FEATURES = {"shop": np.array(["a", "b", "c"] * 20), "price": 9 * P**2}
MODELS = np.column_stack((P, P**2))
BATCHES = {"groups": np.arange(540) % 2, "times": np.arange(540)}


def examples():
    found = {}
    for name, (n_classes, make) in FORECASTERS.items():
        case = Case(n_classes, make)
        case.replay(found.setdefault(name, make(expire_after=9)), slice(100), delay=3)
    found["Recalibrator with groups"] = hc.Recalibrator(groups="side", cells=2, seed=0)
    found["Recalibrator with groups"].replay(P, Y, groups=P > 0.5, delay=2)
    found["Recalibrator with context"] = hc.Recalibrator(features=list(FEATURES), models=2, cells=2, seed=0)
    found["Recalibrator with context"].replay(MODELS, Y, features=FEATURES, delay=2)
    hiding = hc.Decision.from_costs({"allow": [0, 70], "block": [30, 0]}, hides="block")
    found["Recalibrator that explores"] = hc.Recalibrator(decision=hiding, explore=0.3, cells=2, seed=0)
    found["Recalibrator that explores"].replay(P, Y, delay=9)
    found["Recalibrator that holds outcomes"] = hc.Recalibrator(cells=2, seed=0)
    found["Recalibrator that holds outcomes"].replay(P, Y, resolved=Y)
    found["Recalibrator with late yeses"] = hc.Recalibrator(settle_after=2, on_expiry=0, cells=2, seed=0)
    found["Recalibrator with late yeses"].replay(P, Y, resolved=Y, delay=4)
    many = {name: np.tile(column, 9) for name, column in FEATURES.items()}
    found["Multicalibrator"] = hc.Multicalibrator(seed=0).fit(
        np.tile(P, 9), np.tile(Y, 9) | (many["shop"] == "a"), features=many
    )
    binary = [hc.Isotonic(), hc.Platt(), hc.Beta(), hc.Histogram(bins=3), hc.VennAbers(), hc.BaseRate(new=0.1)]
    found |= {type(c).__name__: c.fit(P, Y) for c in [*binary, hc.AutoCalibrator(seed=0)]}
    stated = np.tile(np.where(P > 0.8, 1, P), 5)
    found["AutoCalibrator with an end"] = hc.AutoCalibrator(seed=0).fit(stated, np.tile(Y ^ (P > 0.85), 5))
    queue = hc.TriageQueue(hc.Triage(reveal=0.3, high=5))
    queue.add("a", 0.5, at=0)
    leased = hc.TriageQueue(hc.Triage(reveal=0.3, high=5, resume=0.01), max_wait=5, lease=2)
    for job in range(4):
        leased.add(job, P[9 * job], length=job + 1, at=job)
    leased.report(leased.next(at=4).job, high=True, at=4)
    live = hc.LiveRentOrBuy(price=3, bins=2, seed=0)
    live.replay(P, 9 * P, delay=3)
    is_long = many["shop"] == "a"
    trained = hc.RentOrBuy(price=3, max_ratio=2.5, seed=0).fit(None, 9 * is_long + 0.5, features=many)
    stock = hc.Decision.for_quantity(under=4, over=1)
    found["QuantileRecalibrator"] = hc.QuantileRecalibrator(decision=stock, lowest=0, seed=0)
    found["QuantileRecalibrator"].replay(P, 2 * P * Y, series=P > 0.5, cut_short=P > 0.9, delay=3)
    return found | {
        "QuantityDecision": stock,
        "Temperature": hc.Temperature(bias=True, scale="probability").fit(VECTORS, np.where(Y, np.arange(60) % 2, 2)),
        "RentOrBuy": hc.RentOrBuy(price=3, bins=2).fit(P, 9 * P),
        "RentOrBuy with features": trained,
        "LiveRentOrBuy": live,
        "Decision with costs by row": hc.Decision.from_costs([[0, "price"], [1, 1]]),
        "TriageQueue with a lease": leased,
        "Summary": hc.Summary().update(Y, P, groups=P > 0.5),
        "Summary with clusters": hc.Summary().update(Y, P, **COLUMNS),
        "Monitor": hc.Monitor().update(Y, P),
        "Monitor of batches": hc.Monitor(risk=0.99).update_batch(*[np.tile(v, 9) for v in (Y, P / 2)], **BATCHES),
        "Decision": CREW,
        "Triage": queue.triage,
        "TriageQueue": queue,
    }


def use(obj):
    """Numbers that show what a loaded object does. All but the last few kinds are probabilities."""
    if isinstance(obj, hc.Multicalibrator):
        return obj.predict(P, features=FEATURES)[::10]
    if isinstance(obj, hc.QuantileRecalibrator):
        return np.tanh(np.abs(obj.replay(P, 2 * P * Y, series=P > 0.5, delay=3)[::10]) / 100)
    if getattr(obj, "features", None):
        return obj.replay(MODELS, Y, features=FEATURES, delay=3)[::10]
    if isinstance(obj, hc.Forecaster | hc.Calibrator):
        others = (obj.n_classes_ if isinstance(obj, hc.Calibrator) else obj.algorithm.n_classes) - 1
        p = P if others == 1 else np.column_stack([P / others] * others + [1 - P])
        if isinstance(obj, hc.Calibrator):
            return obj.predict(p[::10])
        groups = P > 0.5 if getattr(obj, "groups", None) else None
        forecasts = obj.replay(p if obj.takes_score else None, Y, groups=groups, delay=3)
        obj.status()
        return forecasts[::10]
    uses = {
        hc.RentOrBuy: lambda: obj.buy_time(features=FEATURES)[:3] if obj.features_ else obj.buy_time(P[::30]),
        hc.LiveRentOrBuy: lambda: obj.replay(P, 9 * P)[::10],
        hc.Summary: lambda: use_summary(obj),
        hc.Monitor: lambda: use_monitor(obj),
        hc.Decision: lambda: [obj.swap_regret(Y, P, data=FEATURES if obj.columns else None)],
        hc.QuantityDecision: lambda: [obj.cost(Y, P)],
        hc.Triage: lambda: [obj.expected_cost(P)],
        hc.TriageQueue: lambda: [task.p for task in iter(lambda: obj.next(at=9), None)],
    }
    return np.array(uses[type(obj)]())


def use_summary(summary):
    if "clusters" in summary.dump_state()["options"]:
        found = summary.update(Y, P, **COLUMNS).audit()
        return [found.brier, found.periods[0].observed, found.units.clusters]
    return [summary.update(Y, P).audit().brier]


def use_monitor(monitor):
    if monitor.batches:
        return [monitor.update_batch(Y, P, times=np.arange(600, 660)).e_value, monitor.batches]
    return [monitor.update(Y, P).e_value]


def use_ledger(book):
    book.observe_many(range(50, 60), Y[50:])
    return [book.forecast(0, P[0], groups="False").p, book.forecast("new", 0.5, groups="True").p, book.audit().brier]


def shop_rows(rows):
    """A shop's number, as text, tells the outcome. Each row has an amount."""
    return {"features": {"shop": (np.arange(rows) % 4).astype(str)}, "data": {"amount": 5.0 + np.arange(rows) % 30}}


def write_shop(folder):
    """A forecaster with costs by row and ids for labels, saved alone and in a ledger, each with 50 forecasts open."""
    decision = hc.Decision.from_costs({"allow": [0, "amount"], "block": [5, 5]})
    p, y, inputs = np.full(1200, 0.25), np.arange(1200) % 4 == 3, shop_rows(1200)
    f = hc.Recalibrator(decision=decision, features="shop", seed=0)
    book = hc.Ledger.create(f"{folder}/shop.db", f)
    f.replay(p, y, **inputs, resolved=np.arange(1200) < 1150)
    for rows in np.split(np.arange(1200), 24):
        book.forecast_many(rows, p[rows], **{k: {n: c[rows] for n, c in v.items()} for k, v in inputs.items()})
        if rows[0] < 1150:
            book.observe_many(rows, y[rows])
    book.retrained("v1", keys=np.arange(1150), p=p[:1150])  # This saves the learner, with its open forecasts.
    return saving.dumps(f).encode(), book.path.read_bytes()


if __name__ == "__main__":
    import gzip
    import tempfile

    models = FORMATS / f"models-{saving.VERSION}.json.gz"
    if not models.exists():
        cases = {name: {"file": saving.dumps(obj), "gives": use(obj).tolist()} for name, obj in examples().items()}
        models.write_bytes(gzip.compress(json.dumps(cases).encode(), mtime=0))
    ledger = FORMATS / f"ledger-{schema.VERSION}.db.gz"
    if not ledger.exists():
        with tempfile.TemporaryDirectory() as folder:
            book = hc.Ledger.create(f"{folder}/a.db", hc.Recalibrator(groups="side", expire_after=30, seed=0))
            book.forecast_many(range(60), P, groups=(P > 0.5).astype(str))
            book.observe_many(range(20, 50), Y[20:50])
            ledger.write_bytes(gzip.compress(book.path.read_bytes(), mtime=0))
            ledger.with_suffix(".json").write_text(json.dumps(use_ledger(book)) + "\n")
    shop = [FORMATS / f"shop-{saving.VERSION}.{kind}.gz" for kind in ("json", "db")]
    if not shop[0].exists():
        with tempfile.TemporaryDirectory() as folder:
            for path, content in zip(shop, write_shop(folder), strict=True):
                path.write_bytes(gzip.compress(content, mtime=0))
