"""Simulated streams on which a learner can do harm, or has something to find. Each gives the arguments of `replay`."""

import numpy as np
from scipy.special import expit, logit

from tests import logs


def by_cluster(log):
    return {"p": log.p, "y": log.y, "issued_at": log.cluster, "known_at": log.cluster}


def repeated_events(rng, rows):
    return by_cluster(logs.repeated(rng, rows // 50, 50))


def daily_shocks(rng, rows, day=10_000):
    return by_cluster(logs.shocked(rng, rows // day, day, shared=0.05))


def cycle(rng, rows, period=2000):
    """The truth swings about the score, and each outcome comes half a swing late."""
    p = rng.beta(2, 2, rows)
    swing = 0.15 * np.minimum(p, 1 - p) * 2 * np.sin(2 * np.pi * np.arange(rows) / period)
    return {"p": p, "y": rng.random(rows) < p + swing, "delay": period // 2}


def rare_bursts(rng, rows):
    """Half of the yeses come in runs of a hundred."""
    p = np.full(rows, 0.004)
    y = rng.random(rows) < p / 2
    for start in rng.integers(rows, size=rows // 50_000):
        y[start : start + 100] = True
    return {"p": p, "y": y, "delay": 200}


def jump(rng, days=150, day=1000, shift=1.0, centre=-3.0):
    """The rate jumps on day 90. A yes is reported within 30 days, and mostly much sooner. A no never is."""
    issued = np.arange(days * day) / day
    p = expit(rng.normal(centre, 1, len(issued)))
    truth = expit(logit(p) + shift * (issued >= 90))
    y = rng.random(len(p)) < truth
    known = np.where(y, issued + np.minimum(rng.exponential(7, len(p)), 29.9), np.inf)
    return {"p": p, "y": y, "issued_at": issued, "known_at": known}, truth


def useless_features(rng, rows):
    """Ten numbers and ten columns of labels, none of which says anything."""
    p = rng.beta(2, 2, rows)
    numbers = {f"number {i}": rng.normal(size=rows) for i in range(10)}
    labels = {f"label {i}": rng.integers(3**i + 1, size=rows).astype(str) for i in range(10)}
    return {"p": p, "y": rng.random(rows) < p, "features": numbers | labels, "delay": 100}


def many_numbers(rng, rows, count=40):
    """Correlated numbers on very different scales, of which the model has seen only a part."""
    values = rng.normal(size=(rows, count)) + 0.7 * rng.normal(size=(rows, 1))
    effects = rng.normal(0, 0.25, count)
    y = rng.random(rows) < expit(values @ effects + 0.5 * np.abs(values[:, 0]) - 1)
    features = {f"x{i}": values[:, i] * 10.0 ** (i % 4) for i in range(count)}
    return {"p": expit(values[:, :10] @ effects[:10] - 0.5), "y": y, "features": features, "delay": 100}


def users_and_items(rng, rows, users=100_000, items=3000):
    """Each has a leaning of its own, and a few of each account for most rows."""
    user, item = ((count * rng.random(rows) ** 4).astype(int) for count in (users, items))
    known = rng.normal(-1, 0.7, rows)
    y = rng.random(rows) < expit(known + rng.normal(0, 0.8, users)[user] + rng.normal(0, 0.8, items)[item])
    features = {"user": np.char.add("u", user.astype(str)), "item": np.char.add("i", item.astype(str))}
    return {"p": expit(0.8 * known), "y": y, "features": features, "delay": 100}
