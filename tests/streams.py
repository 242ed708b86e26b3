"""Simulated streams on which a learner can do harm, or has something to find. Each gives the arguments of `replay`."""

import numpy as np
from scipy.special import expit, log_ndtr, logit, softmax

import hedgecast as hc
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


def users_in_bursts(rng, rows, burst=50, delay=0, leaning=0.9, items=3000):
    """Each user rates some `burst` items in a row, and then leaves for good."""
    user = np.cumsum(rng.random(rows) < 1 / burst)
    item = (items * rng.random(rows) ** 3).astype(int)
    known = rng.normal(0, 0.7, rows)
    truth = expit(known + rng.normal(0, leaning, user[-1] + 1)[user] + rng.normal(0, 0.6, items)[item])
    features = {"user": np.char.add("u", user.astype(str)), "item": np.char.add("i", item.astype(str))}
    return {"p": expit(0.8 * known), "y": rng.random(rows) < truth, "features": features, "delay": delay}


# ---- Calibrated streams with any number of classes. Each gives a column of scores for each class.


def drawn(p, rng):
    return (np.log(p) + rng.gumbel(size=p.shape)).argmax(axis=1)


def events_of_classes(rng, rows, n_classes, size=50):
    """Each event is forecast many times, from evidence that builds up, and is known after its last forecast."""
    prior = rng.dirichlet(np.ones(n_classes), rows // size)
    y = drawn(prior, rng)
    # Each step is the exact log likelihood of a noisy look at the outcome.
    looks = rng.normal(np.eye(n_classes)[y, None] / size, 1 / np.sqrt(size), (len(y), size, n_classes))
    p = softmax(np.log(prior)[:, None] + looks.cumsum(axis=1), axis=2).reshape(-1, n_classes)
    event = np.arange(len(y)).repeat(size)
    return {"p": p, "y": y[event], "issued_at": event, "known_at": event}


def shocks_of_classes(rng, rows, n_classes, day=2000, shared=0.05):
    """A day's rows share a part of their luck, and are known on the next day."""
    p = rng.dirichlet(np.ones(n_classes), rows)
    days = np.arange(rows) // day
    luck = np.sqrt(shared) * rng.normal(size=(days[-1] + 1, n_classes))[days]
    luck += np.sqrt(1 - shared) * rng.normal(size=p.shape)
    y = (np.log(p) - np.log(-log_ndtr(luck))).argmax(axis=1)  # That is Gumbel noise, so each row keeps its chances.
    return {"p": p, "y": y, "issued_at": days, "known_at": days}


def bursts_of_classes(rng, rows, n_classes):
    """The last class is rare, and half of it comes in runs of a hundred."""
    common = rng.dirichlet(np.ones(n_classes - 1), rows)
    y = np.where(rng.random(rows) < 0.002, n_classes - 1, drawn(common, rng))
    for start in rng.integers(rows, size=max(rows // 50_000, 1)):
        y[start : start + 100] = n_classes - 1
    return {"p": np.column_stack((0.996 * common, np.full(rows, 0.004))), "y": y, "delay": 200}


def long_delay_of_classes(rng, rows, n_classes):
    """Events that are forecast 50 times each, and are known only a tenth of the log later."""
    stream = events_of_classes(rng, rows, n_classes)
    return {"p": stream["p"], "y": stream["y"], "delay": rows // 10}


DEPENDENT = {
    "Repeated events": events_of_classes,
    "Daily shocks": shocks_of_classes,
    "Rare bursts": bursts_of_classes,
    "Long delays": long_delay_of_classes,
}


def with_extra(rng, stream, extra):
    """A forecaster's options, and the stream with groups, features or costs by row that say nothing of the outcome."""
    rows = len(stream["y"])
    shop = rng.integers(20, size=-(-rows // 50)).repeat(50)[:rows]  # An event stays in one shop.
    if extra == "groups":
        return {"groups": "shop"}, stream | {"groups": shop}
    if extra == "features":
        return {"features": ["shop", "x"]}, stream | {
            "features": {"shop": shop.astype(str), "x": rng.normal(size=rows)}
        }
    decision = hc.Decision.from_costs([[0, "amount"], [5, 5]])
    return {"decision": decision}, stream | {"data": {"amount": rng.lognormal(2.5, 1, rows)}}
