"""With no settings: the harm on calibrated streams however their outcomes come, and the gain on biased ones."""

import itertools
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import hedgecast as hc
from benchmarks.harness import publish, table
from tests import streams

RUNS = 3
KINDS = [(n_classes, rare) for n_classes in (2, 5) for rare in (False, True)]


def largest_rises(lags):
    def rise(n_classes, rare, traffic, run):
        rng = np.random.default_rng([run, n_classes, rare])
        return streams.rise_in_brier(streams.reported(rng, lags, traffic=traffic, rare=rare, n_classes=n_classes))

    cases = list(itertools.product(streams.TRAFFIC, range(RUNS)))
    unheld = streams.rise_in_brier(streams.on_arrival(streams.reported(np.random.default_rng(0), lags)))
    return [lags, *(f"{max(rise(*kind, *case) for case in cases):+.4f}" for kind in KINDS), f"{unheld:+.4f}"]


def gains_kept(lags):
    def gains(n_classes, traffic, run):
        stream = streams.reported(np.random.default_rng(run), lags, traffic=traffic, n_classes=n_classes, shift=0.8)
        is_blind = lags in streams.BLIND
        rival = streams.on_arrival(stream) if is_blind else stream
        return streams.rise_in_brier(stream), streams.rise_in_brier(rival, **{} if is_blind else {"settle_after": 30.5})

    shares = [
        np.divide(*np.sum([gains(n_classes, traffic, run) for run in range(RUNS)], axis=0))
        for n_classes in (2, 5)
        for traffic in streams.TRAFFIC
    ]
    rival = "On arrival" if lags in streams.BLIND else "`settle_after`"
    return [lags, rival, *(f"{share:.0%}" for share in shares)]


def seasons():
    found = [
        [streams.rise_in_brier(streams.seasons(np.random.default_rng(run)), **options) for run in range(RUNS)]
        for options in ({}, {"settle_after": 30.5})
    ]
    return table(["", "No settings", "`settle_after`"], [["Change in Brier score", *np.mean(found, axis=1)]])


def extra_costs():
    decision = hc.Decision.from_costs({"allow": [0, "amount"], "block": [5, 5]})
    rows = []
    for n_classes, delay in itertools.product((2, 3), (0, 1000)):
        costs = []
        for run in range(RUNS):
            stream = streams.mixed_payments(np.random.default_rng(run))
            own = decision
            if n_classes == 3:
                own = hc.Decision.from_costs({"allow": [0, "amount", 0], "block": [5, 5, 5]})
                stream["p"] = np.column_stack((0.5 - stream["p"] / 2, stream["p"], 0.5 - stream["p"] / 2))
                stream["y"] = np.where(stream["y"], 1, 2 * np.random.default_rng(9).integers(2, size=len(stream["y"])))
            kind = hc.Recalibrator if n_classes == 2 else hc.MulticlassRecalibrator
            forecasts = kind(decision=own, seed=run).replay(**stream, delay=delay)
            costs.append([own.review(stream["y"], p, data=stream["data"]).cost for p in (stream["p"], forecasts)])
        raw, ours = np.mean(costs, axis=0)
        rows.append([n_classes, f"{delay:,}", f"{raw:.3f}", f"{ours:.3f}", f"{ours / raw - 1:+.1%}"])
    return table(["Classes", "Delay", "The raw score's cost", "The issued actions'", "Change"], rows)


if __name__ == "__main__":
    publish("extra-cost", extra_costs())
    publish("fair-seasons", seasons())
    with ProcessPoolExecutor() as pool:
        kinds = [f"K = {n_classes}, {'rare' if rare else 'common'}" for n_classes, rare in KINDS]
        header = ["When outcomes come", *kinds, "Learned on arrival"]
        publish("fair-harm", table(header, pool.map(largest_rises, streams.LAGS)))
        header = ["When outcomes come", "Beside", *(f"K = {k}, {name}" for k in (2, 5) for name in streams.TRAFFIC)]
        publish("fair-gain", table(header, pool.map(gains_kept, streams.BLIND | streams.TELLING)))
