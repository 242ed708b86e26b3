"""The K-class forecasters: speed against peers, and error against rounds."""

import copy
import time
from functools import partial

import numpy as np
import pandas as pd
from river.linear_model import SoftmaxRegression
from scipy.optimize import linprog

import hedgecast as hc
from benchmarks.harness import DATA, SPEED, faster, publish, race, seconds, table
from hedgecast import jit
from hedgecast.online.kernels import multiclass
from hedgecast.theory import games
from hedgecast.theory.adversaries import Contrarian, Regretful, play
from hedgecast.theory.kernels import simplex
from tests import streams

rng = np.random.default_rng(0)
ROUNDS = (10**3, 10**4, 10**5)


def with_recalibrator(p, y):
    hc.MulticlassRecalibrator(seed=0).replay(p, y)


def with_river(p, y):
    model = SoftmaxRegression()
    for x, outcome in zip(p, y, strict=True):
        model.predict_proba_one(x)
        model.learn_one(x, outcome)


def with_linprog(loss):
    m, n = loss.shape
    linprog(
        [0] * n + [1], np.c_[loss, -np.ones(m)], np.zeros(m), [[1] * n + [0]], [1], [(0, None)] * n + [(None, None)]
    )


def a_round(ours, our_rounds, theirs, their_rounds):
    mine, other = race(ours, theirs, repeats=3)
    return mine / our_rounds, other / their_rounds


def guarded_round():
    """Each round that has pressure, replayed alone from the state it met, against one small programme."""
    f, adversary, met = hc.MulticlassRecalibrator(n_classes=3, seed=0), Contrarian(n_classes=3), []
    for t in range(3000):
        score = adversary.score(t, rng)
        values, chances = f.distribution(score)
        if len(chances) > 1:
            met.append((copy.deepcopy(f.algorithm.state), f.algorithm.start_record(score, None, False)))
        f.observe(f.forecast(score).id, adversary.outcome(t, score, values, chances, rng))
    losses = rng.random((100, 3, 9))
    return a_round(
        lambda: [multiclass.distribution(state, record, 0) for state, record in met],
        len(met),
        lambda: list(map(with_linprog, losses)),
        len(losses),
    )


def calibrated_streams(n_classes, n_streams):
    """Rows for the mean stream and the slowest, which differ in how long the guard spends hedging."""
    found = []
    for _ in range(n_streams):
        p = rng.dirichlet(np.ones(n_classes), 10**5)
        y = streams.drawn(p, rng)
        features = [dict(enumerate(row)) for row in np.log(p[:1000]).tolist()]
        ours = partial(with_recalibrator, p, y)
        theirs = partial(with_river, features, y[:1000].tolist())
        found.append(a_round(ours, len(y), theirs, len(features)))
    job = f"MulticlassRecalibrator, K = {n_classes}"
    return [
        faster(f"{job}, mean of {n_streams} streams", "river SoftmaxRegression", *np.mean(found, axis=0)),
        faster("The slowest of them", "river SoftmaxRegression", *max(found)),
    ]


def speed():
    hedger = hc.SimplexHedger(n_classes=3, grid=5)
    outcomes = play(hedger, Contrarian(n_classes=3), 10**4).y
    loss = simplex.losses(hedger.algorithm.state.counts, hedger.algorithm.state.points)
    grid = a_round(lambda: hedger.replay(y=outcomes), 10**4, lambda: [with_linprog(loss) for _ in range(100)], 100)
    rows = [
        *calibrated_streams(n_classes=10, n_streams=10),
        *calibrated_streams(n_classes=30, n_streams=3),
        faster("SimplexHedger, K = 3", "one linprog call", *grid),
        faster("A guarded round, K = 3", "one linprog call", *guarded_round()),
    ]
    tree = hc.TreeCal(n_classes=1000)
    tree.replay(y=[0])
    start = time.perf_counter()
    tree.replay(y=rng.integers(1000, size=10**4))
    return f"{table(SPEED, rows)}\n\nTreeCal at K = 1,000 takes {seconds((time.perf_counter() - start) / 1e4)} a round."


def against_rounds():
    def row(name, f, adversary, measure):
        record = play(f, adversary, ROUNDS[-1], seed=0)
        return [name, *(measure(record.y[:t], record.p[:t]) for t in ROUNDS)]

    def exact(y, p):
        return hc.calibration_error(y, p, bins="exact", kind="full")

    def binned(y, p):
        return hc.calibration_error(y, p, bins=10)

    three = Contrarian(n_classes=3)
    rows = [
        row("FosterHart, exact error", hc.FosterHart(seed=0), Contrarian(), exact),
        row("Recalibrator, 10-bin error", hc.Recalibrator(seed=0), Contrarian(), binned),
        row("SimplexHedger, K = 3, exact error", hc.SimplexHedger(n_classes=3, seed=0), three, exact),
        row("TreeCal, K = 3, exact error", hc.TreeCal(n_classes=3, seed=0), three, exact),
    ]
    runs = []
    for k in (3, 4, 5):
        for name, utility in (("top label", np.eye(k)), ("4 random actions", rng.random((4, k)))):
            d = hc.Decision(utility)
            f = hc.MulticlassRecalibrator(decision=d, seed=0)
            rows.append(row(f"MulticlassRecalibrator, K = {k}, {name}, swap regret", f, Regretful(d), d.swap_regret))
            again = [
                play(hc.MulticlassRecalibrator(decision=d, seed=s), Regretful(d), 10**4, seed=s) for s in range(20)
            ]
            runs.append([d.swap_regret(record.y, record.p) for record in again])
    mean = np.mean(runs, axis=1).max()
    goal = (
        "Each row is one run. Over 20 seeds, the hardest decision's mean swap regret after 10,000 rounds is "
        f"{mean:.3f}. It was above 0.03 in {np.sum(np.array(runs) > 0.03)} of the {np.size(runs)} single runs, "
        f"and the worst was {np.max(runs):.3f}."
    )
    return f"{table(['After this many rounds', *(f'{t:,}' for t in ROUNDS)], rows)}\n\n{goal}"


def real_streams():
    matches, names = pd.read_csv(DATA / "soccer_matches.csv.gz"), ["home", "draw", "away"]
    p, y = matches[names].to_numpy(), matches.result.map(names.index).to_numpy()
    raw, ours = hc.brier_score(y, p), hc.brier_score(y, hc.MulticlassRecalibrator(seed=0).replay(p, y))
    rows = [["Soccer, Brier score", raw, "", ours]]
    cifar = np.load(DATA / "cifar10_resnet50.npz")
    kept = (np.arange(10_000) < 5000) | (cifar["test_labels"] < 3) | (rng.random(10_000) < 0.1)
    z, y = cifar["test_logits"][kept], cifar["test_labels"][kept]
    fixed = hc.log_loss(y, hc.Temperature(scale="logit").fit(cifar["val_logits"], cifar["val_labels"]).predict(z))
    raw, ours = hc.log_loss(y, z, scale="logit"), hc.log_loss(y, hc.MulticlassRecalibrator(scale="logit").replay(z, y))
    rows.append(["CIFAR-10 with a shift, log loss", raw, fixed, ours])
    z = rng.normal(0, 6, (30_000, 10))
    y = (z + np.outer(z[:, 1] / 2, np.eye(10)[0]) + rng.gumbel(size=z.shape)).argmax(axis=1)
    ours = hc.log_loss(y, hc.MulticlassRecalibrator(scale="logit", seed=0).replay(z, y))
    rows.append(["One of 10 classes mistaken for another, log loss", hc.log_loss(y, z, scale="logit"), "", ours])
    return table(["Stream", "Raw", "Fixed temperature", "MulticlassRecalibrator"], rows)


with jit.as_machine_code():
    publish("multiclass-speed", speed())
publish("error-against-rounds", against_rounds())
publish(
    "shapley",
    table(
        ["Distance from equilibrium after", *(f"{t:,}" for t in ROUNDS)],
        [
            ["Fictitious play", *(games.fictitious_play(*games.SHAPLEY, rounds=t).distance for t in ROUNDS)],
            ["Calibrated players", *(games.play_game(*games.SHAPLEY, rounds=t, seed=0).distance for t in ROUNDS)],
        ],
    ),
)
if DATA.is_dir():
    publish("multiclass-quality", real_streams())
