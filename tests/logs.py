"""Simulated logs whose rows move together. Each is calibrated unless it is given a bias, in log odds."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

import hedgecast as hc


@dataclass
class Log:
    y: np.ndarray
    p: np.ndarray
    truth: np.ndarray  # Each row's real chance.
    cluster: np.ndarray

    @property
    def times(self):
        return np.datetime64("2024-01-01") + self.cluster


def sizes_of(rng, count, mean, unequal):
    return np.ceil(mean * rng.lognormal(-0.7, 1.2, count)).astype(int) if unequal else np.full(count, mean)


def repeated(rng, events=200, rows=30, *, unequal=False, centre=0.0, bias=0.0):
    """Each event is forecast many times, from evidence that builds up, and has one outcome."""
    sizes = sizes_of(rng, events, rows, unequal)
    cluster = np.arange(events).repeat(sizes)
    prior = centre + rng.normal(0, 0.7, events)
    y = (rng.random(events) < expit(prior))[cluster]
    # Each step is the exact log likelihood ratio of a noisy look at the outcome.
    information = 1 / sizes[cluster]
    steps = rng.normal(information * (y - 0.5), np.sqrt(information))
    walk = np.cumsum(steps)
    first = np.cumsum(sizes) - sizes
    odds = prior[cluster] + walk - (walk - steps)[first][cluster]
    return Log(y, expit(odds + bias), expit(odds), cluster)


def shocked(rng, days=300, rows=50, *, unequal=False, centre=-0.5, bias=0.0, shared=0.2, carry=0.0):
    """A day's rows share this part of their luck, and each day's luck is correlated `carry` with the last."""
    cluster = np.arange(days).repeat(sizes_of(rng, days, rows, unequal))
    shock = rng.normal(size=days)
    for day in range(1, days):
        shock[day] = carry * shock[day - 1] + np.sqrt(1 - carry**2) * shock[day]
    truth = expit(centre + rng.normal(size=len(cluster)))
    luck = np.sqrt(shared) * shock[cluster] + np.sqrt(1 - shared) * rng.normal(size=len(cluster))
    return Log(luck < ndtri(truth), expit(logit(truth) + bias), truth, cluster)


def of_shops(rng, shops, days, rows, *, wrong=0, bias=1.0, **settings):
    """Each shop has daily shocks of its own, and the first few are `wrong`. Returns the log, and each row's shop."""
    parts = [shocked(rng, days, rows, bias=bias * (-1) ** shop * (shop < wrong), **settings) for shop in range(shops)]
    columns = (np.concatenate([getattr(part, name) for part in parts]) for name in ("y", "p", "truth", "cluster"))
    return Log(*columns), np.arange(shops).repeat([len(part.y) for part in parts])


def sampled_down(rng, rows=100_000, *, keep=0.02, bias=0.0):
    """Rare events, with few of the noes kept, and those weighted back up. Returns y, p, the truth and weights."""
    truth = expit(rng.normal(-5, 1, rows))
    y = rng.random(rows) < truth
    kept = y | (rng.random(rows) < keep)
    return y[kept], expit(logit(truth[kept]) + bias), truth[kept], np.where(y[kept], 1, 1 / keep)


def rivals(rng, log):
    """Two equally good models, each with an error of its own that a cluster's rows share."""
    errors = rng.normal(0, 0.5, (2, log.cluster.max() + 1))[:, log.cluster]
    return {name: ndtr(ndtri(log.p) + error / 2) for name, error in zip("ab", errors, strict=True)}


def backtest(log, **options):
    """Recalibrate with each cluster's outcomes known once all its rows have been forecast."""
    return hc.backtest(hc.Recalibrator(seed=0), log.p, log.y, issued_at=log.times, known_at=log.times, **options)


def watched(log, groups=None):
    """A monitor that has seen each cluster as one batch."""
    monitor = hc.Monitor()
    for rows in np.split(np.arange(len(log.y)), np.flatnonzero(np.diff(log.cluster)) + 1):
        monitor.update_batch(log.y[rows], log.p[rows], groups=None if groups is None else groups[rows])
    return monitor
