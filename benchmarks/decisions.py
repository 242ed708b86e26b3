"""Rent or buy and triage: speed against a sort, and the two studies on public data."""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

import hedgecast as hc
from benchmarks.harness import DATA, SPEED, publish, race, table, within
from hedgecast.decide import rent_or_buy as rb
from hedgecast.theory import sepsis
from hedgecast.views import blocks_of


def speed():
    rng = np.random.default_rng(0)
    many = rng.random(10**7)
    p, durations = many[: 10**6].copy(), rng.lognormal(2, 1, 10**6)
    triage, tied = hc.Triage(reveal=0.3, high=5), p.round(4)
    jobs = [
        ("1e7 calibrated buy times", lambda: rb.calibrated(many, price=7), many),
        ("1e7 randomized buy times", lambda: rb.randomized(many, price=7), many),
        ("1e7 learned buy times", lambda rule=hc.RentOrBuy(price=7).fit(p, durations): rule.buy_time(many), many),  # noqa: B008
        ("Plan and expected cost, 1e6 jobs", lambda: triage.plan(p), p),
        ("The same with tied scores", lambda: triage.plan(tied), tied),
        ("RentOrBuy fit, 1e6 rows", lambda: hc.RentOrBuy(price=7).fit(p, durations), p),
    ]
    rows = [within(job, "np.argsort", *race(ours, keys.argsort)) for job, ours, keys in jobs]
    return table(SPEED, rows)


def edinburgh():
    trips = pd.read_csv(DATA / "edinburgh_trips.csv.gz")
    start = pd.to_datetime(trips.started_at, format="ISO8601")
    features = np.column_stack((start.dt.hour, start.dt.day_of_week, trips.iloc[:, 2:]))
    minutes, began = trips.duration.to_numpy() / 60, (start - start[0]).dt.total_seconds().to_numpy() / 60
    later = np.arange(len(trips)) >= len(trips) * 0.4
    train = began + minutes < began[later][0]
    times = {"issued_at": began[later], "known_at": (began + minutes)[later]}
    names = ["break-even", "binary", "conformal", "calibrated", "randomized", "learned"]
    rows, cuts = [], []
    for price in (5, 10, 20, 40):
        model = HistGradientBoostingClassifier(random_state=0).fit(features[train], minutes[train] > price)
        score = model.predict_proba(features[later])[:, 1]
        found = rb.backtest(minutes[later], score, price=price, max_ratio=None, **times)
        ratios = {rule.name: rule.mean_ratio.value for rule in found.rules}
        cuts.append(1 - (ratios["learned"] - 1) / (ratios["calibrated"] - 1))
        rows.append([price, *(f"{ratios[name]:.3f}" for name in names), f"{cuts[-1]:.0%}"])
    header = ["Break-even, minutes", *map(str.capitalize, names), "Learned cuts calibrated's excess by"]
    return f"{table(header, rows)}\n\nThe mean cut is {np.mean(cuts):.0%}."


def admissions():
    cohort = pd.read_csv(DATA / "sepsis_primary_cohort.csv").to_numpy()
    study = sepsis.sepsis(cohort[:, :3].astype(float), 1 - cohort[:, 3], splits=20, seed=0)
    header, *rows = blocks_of(study)[1].cells()
    return f"{table(header, rows)}\n\n{' '.join(study.details)}"


publish("decisions-speed", speed())
if DATA.is_dir():
    publish("edinburgh", edinburgh())
    publish("sepsis", admissions())
