"""Streams on which there is nothing to gain, and streams whose yeses come early."""

import numpy as np
import pandas as pd

import hedgecast as hc
from benchmarks.harness import DATA, publish, table
from tests import streams

ROWS, RUNS = 200_000, 5
SIMULATED = {
    "Events that are forecast 50 times each": streams.repeated_events,
    "A shock each day of 10,000 rows, 20 days": streams.daily_shocks,
    "The same, 100 days": lambda rng, rows: streams.daily_shocks(rng, 5 * rows),
    "A cycle, with outcomes half a period late": streams.cycle,
    "Rare events that come in bursts": streams.rare_bursts,
    "Twenty useless features": streams.useless_features,
}


def scores_of(stream):
    forecasts = hc.Recalibrator(features=list(stream.get("features", ())), seed=0).replay(**stream)
    return hc.brier_score(stream["y"], stream["p"]), hc.brier_score(stream["y"], forecasts)


def no_harm():
    found = {
        name: [scores_of(make(np.random.default_rng(run), ROWS)) for run in range(RUNS)]
        for name, make in SIMULATED.items()
    }
    log = hc.flights()
    for name, lag in (("a day", 1), ("a week", 7)):
        issued = log["issued_at"]
        stream = {"y": log["late"], "issued_at": issued, "known_at": issued + np.timedelta64(lag, "D")}
        repaired = hc.Recalibrator(seed=1).replay(log["p"], **stream)
        found[f"Flights, repaired already, {name} late"] = [scores_of(stream | {"p": repaired})]
    rows = [[name, *np.mean(runs, axis=0), f"{np.diff(runs).max():+.4f}"] for name, runs in found.items()]
    return table(["Stream", "Raw", "Recalibrator", "Largest rise in any run"], rows)


def rise(make, rows, column, run):
    rng = np.random.default_rng(run)
    n_classes = column if isinstance(column, int) else 2
    stream = make(rng, rows, n_classes)
    if isinstance(column, int):
        f = hc.MulticlassRecalibrator(n_classes=n_classes, seed=run)
    else:
        options, stream = ({}, stream) if column == "plain" else streams.with_extra(rng, stream, column)
        f = hc.Recalibrator(seed=run, **options)
    raw, ours = (hc.brier_score(stream["y"], p, classes=range(n_classes)) for p in (stream["p"], f.replay(**stream)))
    return ours - raw


def crossed():
    columns = {"Recalibrator": "plain", "… groups": "groups", "… features": "features", "… costs by row": "costs"}
    columns |= {f"K = {n_classes}": n_classes for n_classes in (2, 3, 5, 10)}
    found = [
        [name, f"{rows:,}", *(f"{max(rise(make, rows, c, run) for run in range(RUNS)):+.4f}" for c in columns.values())]
        for name, make in streams.DEPENDENT.items()
        for rows in (ROWS // 10, ROWS)
    ]
    return table(["Stream", "Rows", *columns], found)


def won_back(run, **options):
    stream, truth = streams.jump(np.random.default_rng(run), **options)
    forecasts = hc.Recalibrator(settle_after=30, on_expiry=0, seed=0).replay(**stream)
    blind = (stream["issued_at"] >= 90) & (stream["issued_at"] < 120)
    raw, ours, best = (hc.log_loss(stream["y"][blind], p[blind]) for p in (stream["p"], forecasts, truth))
    return (raw - ours) / (raw - best)


def early_yeses():
    jumps = {"rises by 1": {}, "falls by 1": {"shift": -1.0}, "rises by 1, from 1%": {"centre": -5.0}}
    shares = {name: np.mean([won_back(run, **options) for run in range(RUNS)]) for name, options in jumps.items()}
    text = table(["The rate's log odds", "Won back"], [[name, f"{share:.0%}"] for name, share in shares.items()])
    if not DATA.is_dir():
        return text
    hotel = pd.read_csv(DATA / "hotel_bookings.csv.gz", parse_dates=["booked", "known", "arrival"])
    ways = {
        "on arrival day": {"known_at": hotel.arrival},
        "as soon as known": {"known_at": hotel.known},
        "as soon as known, with `settle_at=arrival`": {"known_at": hotel.known, "settle_at": hotel.arrival},
    }
    rows = [["Raw scores", hc.brier_score(hotel.cancelled, hotel.p)]]
    for name, times in ways.items():
        forecasts = hc.Recalibrator(seed=0).replay(hotel.p, hotel.cancelled, issued_at=hotel.booked, **times)
        rows.append([f"Outcomes reported {name}", hc.brier_score(hotel.cancelled, forecasts)])
    return f"{text}\n\n{table(['Hotel bookings', 'Brier score'], rows)}"


if __name__ == "__main__":
    publish("no-harm", no_harm())
    publish("no-harm-crossed", crossed())
    publish("early-yeses", early_yeses())
