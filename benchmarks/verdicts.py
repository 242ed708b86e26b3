"""How often the verdicts are wrong on logs whose rows move together, how often they find a fault, and their speed."""

import os
import warnings
from unittest import mock

import numpy as np

import hedgecast as hc
from benchmarks.harness import SPEED, publish, race, table, within
from hedgecast.measure.order import Order
from tests import cases, logs

RUNS = int(os.environ.get("RUNS", "300"))

# Each kind of log: how to make it, and whether it is judged by clusters or by times.
KINDS = {
    "Repeated events": (logs.repeated, {}, "clusters"),
    "… of unequal sizes": (logs.repeated, {"unequal": True}, "clusters"),
    "Daily shocks": (logs.shocked, {}, "clusters"),
    "… of unequal sizes, by day": (logs.shocked, {"unequal": True}, "clusters"),
    "… on rare events": (logs.shocked, {"centre": -5}, "clusters"),
    "… with `times=` alone": (logs.shocked, {}, "times"),
    "… correlated 0.5, `times=` alone": (logs.shocked, {"carry": 0.5}, "times"),
}


def levels(rng):
    rows = []
    for name, (make, settings, option) in KINDS.items():
        found = []
        for _ in range(RUNS):
            log = make(rng, **settings)
            units = {option: log.cluster if option == "clusters" else log.times}
            audit = hc.audit(log.y, log.p, **units)
            found.append(
                [
                    hc.calibration_test(log.y, log.p).p_value < 0.05,
                    audit.test.p_value < 0.05,
                    audit.miscalibrated,
                    hc.compare(log.y, logs.rivals(rng, log), **units).conclusion == "better",
                    logs.backtest(log, **({"clusters": log.cluster} if option == "clusters" else {})).conclusion
                    == "better",
                    ((audit.curve.low <= audit.curve.forecast) & (audit.curve.forecast <= audit.curve.high)).all(),
                    audit.slope.low <= 1 <= audit.slope.high,
                    audit.intercept.low <= 0 <= audit.intercept.high,
                ]
            )
        naive, *rates = np.mean(found, axis=0)
        errors = [f"{rate:.1%}" for rate in rates[:4]]
        if "carry" in settings:  # Shocks that linger can be forecast, so there the gain is real.
            errors[3] = f"{rates[3]:.1%}, rightly"
        rows.append([name, f"{naive:.0%}", *errors, *(f"{rate:.1%}" for rate in rates[4:])])
    header = ["Log", "With no options", "Test", "Headline", "`compare`", '"It helps"', "Band", "Slope", "Intercept"]
    return table(header, rows)


def orders(rng):
    def share(conclusion, made):
        return f"{np.mean([hc.audit(y, p).conclusion == conclusion for y, p in made]):.1%}"

    def runs(make, gap=0.0, **settings):
        return ((log.y, np.clip(log.p + gap, 0, 1)) for log in (make(rng, **settings) for _ in range(RUNS)))

    kinds = {
        "Repeated events": (logs.repeated, {}),
        "… of unequal sizes": (logs.repeated, {"unequal": True}),
        "Daily shocks": (logs.shocked, {}),
        "… of unequal days": (logs.shocked, {"unequal": True}),
        "… correlated 0.5": (logs.shocked, {"carry": 0.5}),
    }
    rows = [
        [
            name,
            share("miscalibrated", runs(make, **settings)),
            share("within tolerance", runs(make, 0.035, **settings)),
            share("miscalibrated", runs(make, bias=0.5, **settings)),
        ]
        for name, (make, settings) in kinds.items()
    ]
    scores = rng.uniform(0.1, 0.9, (RUNS, 2000))
    independent = list(zip(rng.random(scores.shape) < scores + 0.03, scores, strict=True))
    with mock.patch.object(Order, "moves_together", False):
        unused = share("miscalibrated", independent)
    for name, column in (("Independent rows", None), ("… sorted by outcome", 0), ("… sorted by score", 1)):
        places = [slice(None) if column is None else np.argsort(log[column]) for log in independent]
        found = share("miscalibrated", ((y[own], p[own]) for (y, p), own in zip(independent, places, strict=True)))
        rows.append([name, "", "", f"{found} ({unused})"])
    return table(["Log", "False findings", "False all-clears", "Found"], rows)


def conclusions(rng):
    rows = []
    for name, case in cases.CASES.items():
        runs = RUNS // 10 if case.make is cases.five_of_many_groups else RUNS
        rows.append([name, *(f"{rate:.1%}" for rate in case.rates(rng, runs, runs // 2))])
    return table(["Fault", "False findings", "False all-clears", "Found", "Sound logs cleared"], rows)


def limits(rng):
    trials = {
        "`compare`, where clusters and days cross": lambda: cases.false_winner(rng, cases.crossed),
        "`compare`, on rare events in 15 clusters": lambda: cases.false_winner(
            rng, cases.rare_in_few_clusters, factor=1
        ),
        "A monitor, where 3% of the days are storms": lambda: cases.storms(rng).alarm,
        "A monitor dates a fall over 3 days wrongly": lambda: abs(cases.fall_in_one_group(rng).since - 30) > 3,
        "An audit under long memory, Hurst 0.7": lambda: hc.audit(**cases.long_memory(rng, 0.7)).miscalibrated,
        "… Hurst 0.85": lambda: hc.audit(**cases.long_memory(rng, 0.85)).miscalibrated,
    }
    rows = [[name, f"{np.mean([is_wrong() for _ in range(RUNS)]):.1%}"] for name, is_wrong in trials.items()]
    return table(["Case", "Wrong"], rows)


def powers(rng):
    def biased(option, **settings):
        log = logs.shocked(rng, bias=0.4, **settings)
        return hc.audit(log.y, log.p, **{option: log.cluster if option == "clusters" else log.times}).biased

    def sampled_down(bias):
        y, p, _, weights = logs.sampled_down(rng, bias=bias)
        return hc.calibration_test(y, p, sample_weight=weights).p_value < 0.05

    def better_model():
        log = logs.shocked(rng, bias=0.4)
        return hc.compare(log.y, {"true": log.truth, "biased": log.p}, clusters=log.cluster).models[1].brier_gap.low > 0

    faults = {
        "A bias of 0.4 under daily shocks, by `clusters=`": lambda: biased("clusters"),
        "… by `times=`": lambda: biased("times"),
        "… with shocks correlated 0.5": lambda: biased("times", carry=0.5),
        "… `compare` prefers the true model": better_model,
        "… the backtest says that it helps": lambda: logs.backtest(logs.shocked(rng, bias=0.4)).conclusion == "better",
        "A bias of 0.4, with the noes sampled down": lambda: sampled_down(0.4),
        "No bias, with the noes sampled down (false rejections)": lambda: sampled_down(0),
    }
    rows = [[name, f"{np.mean([found() for _ in range(RUNS)]):.1%}"] for name, found in faults.items()]
    return table(["Fault", "Found"], rows)


def groups(rng):
    kinds = {
        "Daily shocks": {},
        "… correlated 0.5": {"carry": 0.5},
        "… on events with a rate of 7%": {"centre": -3},
    }
    rows = []
    for name, settings in kinds.items():
        found = []
        for _ in range(RUNS // 10):
            log, shop = logs.of_shops(rng, 300, 100, 20, wrong=20, **settings)
            audit = hc.audit(log.y, log.p, groups=shop, times=log.times)
            named = np.array([group.label for group in audit.groups if group.p_value < 0.05])
            found.append([(named < 20).sum() / 20, (named >= 20).any()])
        rows.append([name, *(f"{share:.0%}" for share in np.mean(found, axis=0))])
    return table(["Each group has", "Faulty groups named", "Logs with a sound group named"], rows)


def monitors(rng):
    kinds = {
        "Independent rows": {"shared": 0},
        "Daily shocks": {},
        "… of unequal sizes": {"unequal": True},
        "Rare events (0.4%)": {"centre": -6, "rows": 500, "shared": 0},
        "… with daily shocks": {"centre": -6, "rows": 500},
        "Shocks correlated 0.5, which count as drift": {"carry": 0.5},
        "A bias of 0.5 under daily shocks": {"bias": 0.5},
        "A rare rate that is twice the forecast": {"centre": -6, "rows": 500, "shared": 0, "bias": -0.7},
    }
    rows = []
    for name, settings in kinds.items():
        runs = [logs.shocked(rng, days=200, **settings) for _ in range(RUNS)]
        by_row = np.mean([hc.Monitor().update(log.y, log.p).alarm for log in runs])
        alarms = [batch for log in runs if (batch := logs.watched(log).alarm_batch) is not None]
        median = f"{np.median(alarms):.0f}" if "bias" in settings else ""
        rows.append([name, f"{by_row:.1%}", f"{len(alarms) / RUNS:.1%}", median])
    return table(["200 batches of", "`update` alarms", "`update_batch` alarms", "Median batch"], rows)


def speed(rng):
    p = rng.random(10_000_000)
    y = rng.random(len(p)) < p
    rows = []
    for count in (1000, 1_000_000):
        clusters = rng.integers(count, size=len(p))
        times = race(lambda: hc.audit(y, p, clusters=clusters), lambda: hc.audit(y, p))  # noqa: B023
        rows.append(within(f"Audit of 10 million rows in {count:,} clusters", "A plain audit", *times))
    return table(SPEED, rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    for part in (speed, monitors, levels, orders, conclusions, limits, powers, groups):
        publish(f"verdict-{part.__name__}", part(np.random.default_rng(1)))
