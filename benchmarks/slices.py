"""`Multicalibrator` against mcgrad, each fitted on the first half of a log and judged on the second."""

import logging

import numpy as np
import pandas as pd
from mcgrad.methods import MCGrad

import hedgecast as hc
from benchmarks.context import real_streams
from benchmarks.harness import publish, race, seconds, table
from tests import streams


def compare(name, stream):
    frame = pd.DataFrame(stream["features"])
    numbers = [column for column, kind in frame.dtypes.items() if kind.kind in "if"]
    labels = [column for column in frame if column not in numbers]
    frame = frame.assign(p=np.asarray(stream["p"]), y=np.asarray(stream["y"], int))
    past, later = frame[: len(frame) // 2], frame[len(frame) // 2 :]
    times = np.asarray(stream["issued_at"])[: len(past)] if "issued_at" in stream else None
    kinds = {"categorical_feature_column_names": labels or None, "numerical_feature_column_names": numbers or None}
    found = {}

    def ours():
        fitted = hc.Multicalibrator(seed=0).fit(past.p, past.y, features=past[numbers + labels], times=times)
        found["ours"] = fitted.predict(later.p, features=later)

    def theirs():
        found["theirs"] = MCGrad().fit(past, "p", "y", **kinds).predict(later, "p", **kinds)

    took = race(ours, theirs, repeats=1)
    platt = hc.Platt().fit(past.p, past.y).predict(later.p)
    losses = [hc.log_loss(later.y, p) for p in (later.p, platt, found["theirs"], found["ours"])]
    return [name, *losses, seconds(took[0]), f"{took[0] / took[1]:.2f}"]


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    rng = np.random.default_rng(0)
    logs = dict(real_streams()) | {
        "40 numbers, simulated": streams.many_numbers(rng, 60_000),
        "Users and items, simulated": streams.users_and_items(rng, 100_000),
        "Twenty useless features, simulated": streams.useless_features(rng, 60_000),
    }
    compare("Compiling", streams.many_numbers(rng, 2000))
    header = ["Log", "Raw", "Platt", "mcgrad", "Multicalibrator", "Its time", "Share of mcgrad's time"]
    publish("slices", table(header, [compare(name, log) for name, log in logs.items()]))
