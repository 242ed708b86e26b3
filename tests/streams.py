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


# ---- Outcomes that come late, or never. Each way gives every row's lag in days, from its outcome and its scores.


def _by_outcome(yes, no):
    """The last class stands for yes, and the others for no."""
    return lambda rng, y, p: np.where(y == p.shape[1] - 1, yes(rng, len(y)), no(rng, len(y)))


def _after(days):
    return lambda rng, rows: np.full(rows, float(days))


def _about(days):
    return lambda rng, rows: rng.exponential(days, rows)


def _never_for(share):
    return lambda rng, rows: np.where(rng.random(rows) < share, np.inf, rng.exponential(3, rows))


def _by_score(rng, y, p):
    return rng.exponential(1 + 8 * p[:, -1] / p[:, -1].mean() / 2)


def _cancellations(rng, y, p):
    """A likelier yes is booked further ahead, and a yes comes at any time before then. So the two effects offset."""
    lead = rng.exponential(10 * p[:, -1] / p[:, -1].mean())
    return np.where(y == p.shape[1] - 1, lead * rng.random(len(y)), lead)


BLIND = {
    "All after 2 days": _by_outcome(_after(2), _after(2)),
    "After 3 days on average": _by_outcome(_about(3), _about(3)),
    "A fifth never, at random": _by_outcome(_never_for(0.2), _never_for(0.2)),
}
TELLING = {
    "A yes after 3 days on average, a no after 30": _by_outcome(_about(3), _after(30)),
    "A no after 1 day, a yes after 10 on average": _by_outcome(_about(10), _after(1)),
    "Later, the higher the score": _by_score,
    "Later by the score, and a yes sooner": _cancellations,
}
ENDLESS = {
    "Only the yeses": _by_outcome(_about(3), _after(np.inf)),
    "Only the noes": _by_outcome(_after(np.inf), _about(3)),
    "Half of the noes never": _by_outcome(_about(3), _never_for(0.5)),
    "Half of the yeses never": _by_outcome(_never_for(0.5), _about(3)),
}
LAGS = BLIND | TELLING | ENDLESS
TRAFFIC = {
    "steady": lambda days: np.ones(len(days)),
    "weekly": lambda days: np.where(days % 7 < 5, 1, 0.1),
    "growing": lambda days: np.exp(3 * days / len(days)),
}


def reported(rng, lags, *, rows=60_000, days=120, traffic="steady", rare=False, n_classes=2, shift=0.0):
    """The last class is truly `shift` likelier than its score, in log odds. It is a fifth of the rows, or else 1%."""
    busy = TRAFFIC[traffic](np.arange(days))
    issued = np.sort(rng.choice(days, rows, p=busy / busy.sum()) + rng.random(rows))
    last = rng.beta(2, 198 if rare else 8, rows)
    p = np.column_stack(((1 - last[:, None]) * rng.dirichlet(np.full(n_classes - 1, 2), rows), last))
    y = drawn(p * np.exp(shift * (np.arange(n_classes) == n_classes - 1)), rng)
    known = issued + LAGS[lags](rng, y, p)
    return {"p": last if n_classes == 2 else p, "y": y, "issued_at": issued, "known_at": known}


def rise_in_brier(stream, **options):
    """What a recalibrator with these settings adds to the scores' Brier score. Below 0 is a gain."""
    n_classes = 2 if stream["p"].ndim == 1 else stream["p"].shape[1]
    f = hc.Recalibrator(seed=0, **options) if n_classes == 2 else hc.MulticlassRecalibrator(seed=0, **options)
    classes = {"classes": range(n_classes)} if n_classes > 2 else {}
    raw, ours = (hc.brier_score(stream["y"], p, **classes) for p in (stream["p"], f.replay(**stream, **classes)))
    return ours - raw


def on_arrival(stream):
    """The same stream, in which each outcome is vouched for as it comes, so that none is held."""
    return stream | {"settle_at": stream["known_at"]}


def seasons(rng, days=400, day=300):
    """The truth swings about the score every 80 days. A yes comes after 3 days on average, and a no after 30."""
    issued = np.arange(days * day) / day
    p = rng.beta(2, 8, len(issued))
    y = rng.random(len(p)) < expit(logit(p) + 0.8 * np.sin(2 * np.pi * issued / 80))
    lags = np.where(y, np.minimum(rng.exponential(3, len(p)), 29), 30)
    return {"p": p, "y": y, "issued_at": issued, "known_at": issued + lags}


def mixed_payments(rng, rows=100_000):
    """The scores are exact on the large payments, and noise on the small ones, which far outnumber them."""
    amount = np.where(rng.random(rows) < 0.1, 100.0, 4.0)
    p = np.where(rng.random(rows) < 0.2, 0.3, 0.005)
    return {"p": p, "y": rng.random(rows) < np.where(amount > 4, p, 0.064), "data": {"amount": amount}}
