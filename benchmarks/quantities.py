"""Quantiles on a stream: the loss on real logs beside the peers', coverage against opponents, and speed."""

import numpy as np

import hedgecast as hc
from benchmarks.harness import SPEED, faster, publish, race, table, within
from benchmarks.quantity_logs import LOGS
from benchmarks.quantity_peers import each_series, mapie_intervals, multi_qt, rolling
from tests.quantities import LEVELS, OPPONENTS, calibrated, coverage_error, play

RATES = (0.1, 0.02, 0.004)  # The first is MultiQT's default.
WINDOWS = (30, 150, 1000)
MAPIE_RATE = 0.01
MAPIE_ROWS = 20_000  # It takes milliseconds for each.


def losses_on(log):
    """Each way's pinball loss, as a share of the model's own."""

    def loss(q):
        return hc.pinball_loss(log.y, q, levels=log.levels) / hc.pinball_loss(log.y, log.q, levels=log.levels)

    forecaster = hc.QuantileRecalibrator(levels=log.levels, lowest=log.lowest)
    ours = forecaster.replay(log.q, log.y, series=log.series, issued_at=log.issued, known_at=log.known)
    by_rate = [loss(each_series(multi_qt, log, rate)) for rate in RATES]
    by_window = [loss(each_series(rolling, log, window)) for window in WINDOWS]
    by_mapie = loss(each_series(mapie_intervals, log, MAPIE_RATE)) if len(log.y) <= MAPIE_ROWS else np.nan
    return [loss(ours), by_rate[0], min(by_rate), min(by_window), by_mapie]


def real_logs():
    logs = {name: make() for name, make in LOGS.items()}
    found = {name: losses_on(log) for name, log in logs.items()}
    for title, width in (("**Geometric mean, from quantiles**", 2), ("**The same, from points**", 1)):
        found[title] = np.exp(np.log([found[name] for name, log in logs.items() if log.q.ndim == width]).mean(axis=0))
    rows = [[name, *(f"{share:.3f}".replace("nan", "") for share in shares)] for name, shares in found.items()]
    return table(["Log", "hedgecast", "MultiQT", "At its best rate", "Rolling, at its best window", "MAPIE"], rows)


def opponents():
    delays = (0, 20, 100)
    rows = [
        [name.capitalize()]
        + [coverage_error(*play(hc.QuantileRecalibrator(levels=LEVELS), opponent, 100_000, delay)) for delay in delays]
        for name, opponent in OPPONENTS.items()
    ]
    return table(["The outcome falls", *(f"Delay {delay}" for delay in delays)], rows)


def speed():
    rng = np.random.default_rng(0)
    y, q, _ = calibrated(rng, 1_000_000)
    p = rng.random(len(y))
    happened = rng.random(len(y)) < p
    few = np.arange(10_000)
    ours, binary, peer = race(
        lambda: hc.QuantileRecalibrator(levels=LEVELS).replay(q, y),
        lambda: hc.Recalibrator().replay(p, happened),
        lambda: multi_qt(q[few], y[few], np.array(LEVELS), few, few, RATES[0]),
        repeats=3,
    )
    job = "`replay` with seven levels, for each row"
    rows = [
        faster(job, "MultiQT in NumPy", ours / len(y), peer / len(few)),
        within(job, "A binary `replay`", ours / len(y), binary / len(y)),
    ]
    return table(SPEED, rows)


if __name__ == "__main__":
    publish("quantity-logs", real_logs())
    publish("quantity-opponents", opponents())
    publish("quantity-speed", speed())
