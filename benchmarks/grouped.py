"""Groups and features for classes and for quantities, on the flights, whose outcomes are known a day late."""

from datetime import timedelta

import numpy as np
import pandas as pd

import hedgecast as hc
from benchmarks.harness import publish, table

LARGE = 5000  # Flights of one carrier.
LEVELS = [0.1, 0.5, 0.9]
LOG = hc.flights()
TIMES = {"issued_at": LOG["issued_at"], "delay": timedelta(days=1), "resolved": None}
FEATURES = {"origin": LOG["origin"], "hour": pd.DatetimeIndex(LOG["issued_at"]).hour}
rng = np.random.default_rng(0)
USELESS = {"label": rng.integers(50, size=len(LOG["p"])).astype(str), "number": rng.normal(size=len(LOG["p"]))}


def worst_carrier(gaps, rows=slice(None)):
    by_carrier = pd.DataFrame(gaps).groupby(LOG["carrier"][rows])
    return f"{100 * by_carrier.mean()[by_carrier.size() >= LARGE].abs().max(axis=None):.1f}"


def run(make, *inputs, groups=None, features=None, rows=slice(None)):
    forecaster = make(groups=groups and "carrier", features=features and list(features), seed=0)
    own = {name: np.asarray(column)[rows] for name, column in (features or {}).items()} or None
    times = TIMES | {"issued_at": LOG["issued_at"][rows]}
    return forecaster.replay(*inputs, groups=groups and LOG["carrier"][rows], features=own, **times)


def four_classes():
    """On time, late, an hour late, cancelled. The model's one chance is split in fixed shares."""
    minutes, late = LOG["delay_minutes"], LOG["p"].astype(float)
    y = np.select([np.isnan(minutes), minutes >= 60, minutes >= 15], [3, 2, 1], 0)
    p = np.column_stack((1 - late, *(share * late for share in (0.6, 0.3, 0.1))))
    both = {"groups": True, "features": FEATURES}
    apart = np.column_stack([run(hc.Recalibrator, p[:, k], y == k, **both) for k in range(4)])
    found = {
        "The model": p,
        "No groups or features": run(hc.MulticlassRecalibrator, p, y),
        "Two useless features": run(hc.MulticlassRecalibrator, p, y, features=USELESS),
        "By carrier": run(hc.MulticlassRecalibrator, p, y, groups=True),
        "By carrier, with origin and hour": run(hc.MulticlassRecalibrator, p, y, **both),
        "Four `Recalibrator`s with the same, scaled to sum to 1": apart / apart.sum(axis=1, keepdims=True),
    }
    rows = [
        [name, hc.log_loss(y, q), hc.brier_score(y, q), worst_carrier(np.eye(4)[y] - q)] for name, q in found.items()
    ]
    return table(["Four classes", "Log loss", "Brier score", "Worst large carrier, in points"], rows)


def minutes_late():
    rows = ~np.isnan(LOG["delay_minutes"])
    y, point = LOG["delay_minutes"][rows], 60 * LOG["p"][rows]
    options = {
        "No groups or features": {},
        "Two useless features": {"features": USELESS},
        "By carrier, with origin and hour": {"groups": True, "features": FEATURES},
    }
    found = {name: run(hc.QuantileRecalibrator, point, y, rows=rows, **own) for name, own in options.items()}
    lines = [
        [name, hc.pinball_loss(y, q, levels=LEVELS), worst_carrier((y[:, None] <= q) - np.array(LEVELS), rows)]
        for name, q in found.items()
    ]
    return table(["Minutes late", "Pinball loss", "Worst large carrier's coverage, in points"], lines)


if __name__ == "__main__":
    publish("grouped", f"{four_classes()}\n\n{minutes_late()}")
