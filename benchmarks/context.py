"""The Recalibrator with features, against online learners that see the whole row. No method sees an outcome early."""

import tempfile
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import vowpalwabbit
from scipy.special import expit, logit

import hedgecast as hc
from benchmarks.harness import DATA, SPEED, faster, publish, race, table
from tests import streams

REFITS = 30
VW = "--loss_function logistic --link logistic --quiet"


def real_streams():
    log = hc.flights()
    when = pd.DatetimeIndex(log["issued_at"])
    features = {"carrier": log["carrier"], "origin": log["origin"], "hour": when.hour, "weekday": when.day_name()}
    times = {"issued_at": log["issued_at"], "known_at": log["known_at"]}
    yield "Flights", {"p": log["p"], "y": log["late"], "features": features, **times}
    if DATA.is_dir():
        hotel = pd.read_csv(DATA / "hotel_bookings.csv.gz", parse_dates=["booked", "arrival"])
        features = hotel.loc[:, "hotel":].astype({"agent": "category"})
        times = {"issued_at": hotel.booked, "known_at": hotel.arrival, "settle_at": hotel.arrival}
        yield "Hotel bookings", {"p": hotel.p, "y": hotel.cancelled, "features": features, **times}
        nba = pd.read_csv(DATA / "nba_games.csv", parse_dates=["date"])[::-1].reset_index()
        times = {"issued_at": nba.date, "known_at": nba.date}
        yield "NBA", {"p": nba.prob1, "y": nba.prob1_outcome, "features": nba[["team1", "team2"]], **times}


def known_before(stream):
    """The rows in the order in which their outcomes come, and how many have come before each forecast."""
    rows = np.arange(len(stream["y"]))
    issued = np.asarray(stream.get("issued_at", rows))
    known = np.asarray(stream["known_at"]) if "known_at" in stream else rows + stream["delay"]
    order = np.argsort(known, kind="stable")
    return order, np.searchsorted(known[order], issued)


def as_lines(stream):
    lines = pd.Series(logit(np.asarray(stream["p"]))).map("| logit:{:.6g}".format)
    for number, (_, column) in enumerate(pd.DataFrame(stream["features"]).items()):
        text = column.map("{:.6g}".format) if column.dtype.kind in "if" else column.map(str).astype(str).fillna("")
        lines += f" f{number}{':' if column.dtype.kind in 'if' else '='}" + text.str.replace(" ", "_")
    return lines.tolist(), np.where(stream["y"], "1 ", "-1 ").tolist()


def vowpal_wabbit(stream, lines, labels):
    model = vowpalwabbit.Workspace(VW)
    order, counts = known_before(stream)
    forecasts, done = [], 0
    for line, count in zip(lines, counts, strict=True):
        for row in order[done:count]:
            model.learn(labels[row] + lines[row])
        done = count
        forecasts.append(model.predict(line))
    return np.array(forecasts)


def refitted_trees(stream):
    """Refitted on all that is known, from the score's logit, and stopped early on the latest fifth."""
    y, start = np.asarray(stream["y"], int), logit(np.asarray(stream["p"]))
    frame = pd.DataFrame(stream["features"]).assign(logit=start)
    frame = frame.astype({name: "category" for name, kind in frame.dtypes.items() if kind.kind not in "if"})
    order, counts = known_before(stream)
    forecasts = expit(start)
    for rows in np.array_split(np.arange(len(y)), REFITS):
        if counts[rows[0]] >= 500:
            past = np.split(order[: counts[rows[0]]], [counts[rows[0]] * 4 // 5])
            train, test = (lightgbm.Dataset(frame.iloc[part], y[part], init_score=start[part]) for part in past)
            options = {"objective": "binary", "verbose": -1, "learning_rate": 0.05}
            trees = lightgbm.train(options, train, 300, [test], callbacks=[lightgbm.early_stopping(20, verbose=False)])
            forecasts[rows] = expit(start[rows] + trees.predict(frame.iloc[rows], raw_score=True))
    return forecasts


def ours(stream):
    return hc.Recalibrator(features=list(stream["features"]), seed=0).replay(**stream)


def among_useless(rng, stream):
    useless = streams.useless_features(rng, len(stream["y"]))["features"]
    return stream | {"features": stream["features"] | useless}


def quality(rng):
    simulated = {
        "40 numbers, simulated": streams.many_numbers,
        "Users and items, simulated": streams.users_and_items,
        "Users in bursts, simulated": streams.users_in_bursts,
        "The same, among 20 useless features": lambda rng, rows: among_useless(rng, streams.users_in_bursts(rng, rows)),
    }
    rows = []
    for name, stream in [*real_streams(), *((name, make(rng, 100_000)) for name, make in simulated.items())]:
        found = stream["p"], vowpal_wabbit(stream, *as_lines(stream)), refitted_trees(stream), ours(stream)
        raw, *rivals, own = (hc.brier_score(stream["y"], np.asarray(p)) for p in found)
        rows.append([name, raw, *rivals, own])
    return table(["Stream", "Raw", "Vowpal Wabbit", "LightGBM, refitted", "Recalibrator"], rows)


def speed(rng):
    rows = 200_000
    stream = streams.useless_features(rng, rows)
    stream["features"] = pd.DataFrame(stream["features"]).iloc[:, [0, 1, 2, 3, 12, 14, 16, 18]]
    lines, labels = as_lines(stream)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "rows.vw"
        file.write_text("".join(f"{label}{line}\n" for label, line in zip(labels, lines, strict=True)))
        own, python, native = race(
            lambda: ours(stream),
            lambda: vowpal_wabbit(stream, lines, labels),
            lambda: vowpalwabbit.Workspace(f"{VW} -d {file}").finish(),
            repeats=3,
        )
    job = "`replay` with eight features, per row"
    peers = [("Vowpal Wabbit, from Python", python), ("Vowpal Wabbit, native", native)]
    return table(SPEED, [faster(job, peer, own / rows, theirs / rows) for peer, theirs in peers])


if __name__ == "__main__":
    publish("context-quality", quality(np.random.default_rng(0)))
    publish("context-speed", speed(np.random.default_rng(0)))
