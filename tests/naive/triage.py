"""Triage by brute force."""

import functools
import itertools


def finishing_times(y, order, p, reveal, cutoff):
    """Work the jobs one event at a time."""
    now, finished, aside = 0.0, {}, []
    for job in (job for job in order if p[job] > cutoff):
        now += reveal
        if y[job]:
            finished[job] = now = now + 1 - reveal
        else:
            aside.append(job)
    for job in aside:
        finished[job] = now = now + 1 - reveal
    for job in (job for job in order if p[job] <= cutoff):
        finished[job] = now = now + 1
    return [finished[job] for job in range(len(y))]


def cost(y, p, reveal, high, low, cutoff):
    """The mean over every order in which p falls."""
    orders = [o for o in itertools.permutations(range(len(p))) if all(p[a] >= p[b] for a, b in itertools.pairwise(o))]
    return sum(
        (high if y[job] else low) * time
        for order in orders
        for job, time in enumerate(finishing_times(y, order, p, reveal, cutoff))
    ) / len(orders)


def hindsight(y, high, low):
    return sum((high if label else low) * turn for turn, label in enumerate(sorted(y, reverse=True), 1))


def least_expected_cost(p, reveal, high, low):
    """A dynamic programme over all policies that do not see the future."""

    @functools.cache
    def best(closed, highs, lows):
        waiting = sum(low + (high - low) * p[job] for job in closed) + high * highs + low * lows
        moves = [
            reveal * waiting
            + p[job] * best(closed - {job}, highs + 1, lows)
            + (1 - p[job]) * best(closed - {job}, highs, lows + 1)
            for job in closed
        ]
        moves += [(1 - reveal) * waiting + best(closed, highs - 1, lows)] if highs else []
        moves += [(1 - reveal) * waiting + best(closed, highs, lows - 1)] if lows else []
        return min(moves, default=0.0)

    return best(frozenset(range(len(p))), 0, 0)
