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


# ---- Logs on which a verdict once went wrong. Each gives the arguments of `audit`.

YEAR = np.datetime64("2023-01-01T00")


def outcomes(rng, truth):
    return rng.random(len(truth)) < truth


def halved_seasons(rng, factor=0.5):
    """A row an hour, forecast with the seasons."""
    p = 0.3 + 0.2 * np.sin(2 * np.pi * np.arange(8760) / 8760)
    return {"y": outcomes(rng, factor * p), "p": p, "times": YEAR + np.arange(8760)}


def rare_in_few_clusters(rng, factor=3.0):
    log = shocked(rng, 15, 1000, centre=-5.5)
    return {"y": log.y, "p": np.minimum(factor * log.p, 1), "clusters": log.cluster}


def shops_as_clusters(rng, worst=0.86):
    shop = np.arange(40).repeat(200)
    p = np.full(len(shop), 0.3)
    return {"y": outcomes(rng, np.where(shop == 7, worst, p)), "p": p, "groups": shop, "clusters": shop}


def over_a_year(rng, rows):
    return rng.uniform(0.25, 0.75, rows), YEAR + rng.integers(8760, size=rows)


def weekends(rng, gap=0.2, rows=20_000):
    p, times = over_a_year(rng, rows)
    is_weekend = ~np.is_busday(times.astype("datetime64[D]"))
    return {"y": outcomes(rng, p + np.where(is_weekend, gap, -0.4 * gap)), "p": p, "times": times}


def nights(rng, gap=0.15, rows=20_000):
    p, times = over_a_year(rng, rows)
    is_night = (times - times.astype("datetime64[D]")).astype(int) < 6
    return {"y": outcomes(rng, p + np.where(is_night, gap, -gap / 3)), "p": p, "times": times}


def changing_slope(rng, slopes=(0.4, 2.2), rows=20_000):
    p, times = over_a_year(rng, rows)
    return {"y": outcomes(rng, expit(np.where(times < YEAR + 4380, *slopes) * logit(p))), "p": p, "times": times}


def five_of_many_groups(rng, gaps=(0.14, -0.17, 0.21, -0.25, 0.29), groups=300, rows=1000):
    group = np.arange(groups).repeat(rows)
    p = rng.uniform(0.3, 0.7, len(group))
    truth = p + np.pad(gaps, (0, groups - len(gaps)))[group]
    return {"y": outcomes(rng, truth), "p": p, "groups": group, "times": YEAR + rng.integers(2400, size=len(p))}


def crossed(rng, bias=0.0, size=40):
    """Every cluster is seen on every day, and each cluster and each day has a shock of its own."""
    cluster, day = np.divmod(np.arange(size * size * 4) // 4, size)
    luck = 0.3 * rng.normal(size=size)[cluster] + 0.3 * rng.normal(size=size)[day]
    truth = rng.uniform(0.2, 0.8, len(day))
    y = luck + np.sqrt(0.82) * rng.normal(size=len(day)) < ndtri(truth)
    return {"y": y, "p": expit(logit(truth) + bias), "clusters": cluster, "times": YEAR + 24 * day}


def large(rng, gap=0.0, rows=100_000):
    """Independent rows in five groups over a year."""
    p, times = over_a_year(rng, rows)
    return {"y": outcomes(rng, p + gap), "p": p, "groups": rng.integers(5, size=rows), "times": times}


def long_memory(rng, hurst, days=300, rows=50):
    """Daily shocks that are fractional Gaussian noise, so that no block of time is independent of the others."""
    lags = np.abs(np.subtract.outer(np.arange(days), np.arange(days)))
    covariance = ((lags + 1.0) ** (2 * hurst) - 2.0 * lags ** (2 * hurst) + np.abs(lags - 1.0) ** (2 * hurst)) / 2
    day = np.arange(days).repeat(rows)
    shock = (np.linalg.cholesky(covariance) @ rng.normal(size=days))[day]
    p = expit(rng.normal(-0.5, 1, len(day)))
    y = np.sqrt(0.2) * shock + np.sqrt(0.8) * rng.normal(size=len(day)) < ndtri(p)
    return {"y": y, "p": p, "times": YEAR + 24 * day}
