"""Logs on which a verdict is easily wrong. Each gives the arguments of `audit`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, ndtri

import hedgecast as hc
from tests.logs import shocked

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


def is_condemned(found):
    return found.conclusion == "miscalibrated"


def named_groups(found):
    return {group.label for group in found.groups if group.conclusion == "miscalibrated"}


@dataclass
class Case:
    """`make` takes the settings of the `faulty` log, or of its `sound` twin."""

    make: Callable
    sound: dict
    faulty: dict
    is_found: Callable = is_condemned

    def rates(self, rng, sound_runs, faulty_runs):
        """The shares of false findings, of false all-clears, of faults found, and of sound logs cleared."""
        sound = [hc.audit(**self.make(rng, **self.sound)) for _ in range(sound_runs)]
        faulty = [hc.audit(**self.make(rng, **self.faulty)) for _ in range(faulty_runs)]
        return (
            np.mean([each.miscalibrated for each in sound]),
            np.mean([each.conclusion == "within tolerance" for each in faulty]),
            np.mean([self.is_found(each) for each in faulty]),
            np.mean([each.conclusion == "within tolerance" for each in sound]),
        )


CASES = {
    "Twice too high, through the seasons": Case(halved_seasons, {"factor": 1}, {}),
    "Three times too high, on rare events in 15 clusters": Case(rare_in_few_clusters, {"factor": 1}, {}),
    "One of 40 shops that are also the clusters": Case(
        shops_as_clusters,
        {"worst": 0.3},
        {},
        lambda found: "'7' are 5" in found.verdict or "'7' are 6" in found.verdict,
    ),
    "Weekends": Case(weekends, {"gap": 0}, {}, lambda found: "at weekends" in found.verdict),
    "Nights": Case(nights, {"gap": 0}, {}, lambda found: ":00 UTC are" in found.verdict),
    "A slope that changes": Case(
        changing_slope, {"slopes": (1, 1)}, {}, lambda found: "slope changes" in found.verdict
    ),
    "Five of 300 groups": Case(
        five_of_many_groups, {"gaps": (0,)}, {}, lambda found: named_groups(found) >= {*range(5)}
    ),
    "Clusters and days that cross": Case(crossed, {}, {"bias": 0.7}),
    "3.5 points, on 100,000 rows in five groups": Case(large, {}, {"gap": 0.035}),
}


def storms(rng, days=365, rows=200):
    """A monitor on forecasts of 10%, which are right: 8% on most days, and 75% on a few."""
    rate = np.where(rng.random(days) < 0.02 / 0.67, 0.75, 0.08).repeat(rows)
    return hc.Monitor().update_batch(outcomes(rng, rate), np.full(len(rate), 0.1), times=np.arange(days).repeat(rows))


def fall_in_one_group(rng, day=30, days=150):
    """A monitor on 600 rows a day in four groups, of which the first falls 15 points."""
    times = np.arange(days).repeat(600)
    group = rng.integers(4, size=len(times))
    p = rng.uniform(0.3, 0.7, len(times))
    y = outcomes(rng, p - 0.15 * ((times >= day) & (group == 0)))
    return hc.Monitor().update_batch(y, p, groups=group, times=times)


def false_winner(rng, make, **settings):
    """Whether `compare` prefers one of two models that are equally good, each with errors that its units share."""
    log = make(rng, **settings)
    units = {name: log[name] for name in ("clusters", "times") if name in log}
    codes = [np.unique(column, return_inverse=True)[1] for column in units.values()]
    errors = sum(rng.normal(0, 0.3, (2, each.max() + 1))[:, each] for each in codes)
    models = dict(zip("ab", expit(logit(log["p"]) + errors), strict=True))
    return hc.compare(log["y"], models, **units).conclusion == "better"
