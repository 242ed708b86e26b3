"""A review queue whose traffic varies by hour and by weekday."""

import numpy as np

import hedgecast as hc

COSTS = {"pass": [0, "amount"], "review": [1, 1]}
REVIEW = hc.Decision.from_costs(COSTS)
QUEUE = hc.Decision.from_costs(COSTS, hides="pass")
MONDAY = np.datetime64("2024-01-01T00:00:00")


def payments(seed, days=60, usual=1000, risk=1.0):
    """Weekends have a third of the rows, and most come at noon or in the evening. `risk` scales the true chances."""
    rng = np.random.default_rng(seed)
    sizes = rng.poisson(usual * np.resize([1.2, 1, 1, 1, 1.3, 0.4, 0.3], days) * rng.lognormal(0, 0.15, days))
    day = np.repeat(np.arange(days), sizes)
    hour = (np.where(rng.random(len(day)) < 0.6, 12, 20) + rng.normal(0, 2.5, len(day))) % 24
    seconds = np.sort(day * 86_400 + (hour * 3600).astype(int))
    p = rng.beta(0.6, 8, len(day))
    amount = rng.lognormal(3.5, 1, len(day))
    return p, (rng.random(len(day)) < risk * p).astype(int), amount, MONDAY + seconds.astype("timedelta64[s]")


def most_in_a_day(times, actions, action="review"):
    days = np.asarray(times).astype("datetime64[D]")[np.asarray(actions) == action]
    return int(np.unique(days, return_counts=True)[1].max(initial=0))


def gain_of(actions, p, amount):
    """What reviewing is expected to save."""
    return float(((p * amount - 1) * (np.asarray(actions) == "review")).sum())
