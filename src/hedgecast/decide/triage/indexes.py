"""Gittins indexes: each is the waiting cost that a job's next piece of work ends, per unit of that work.

These are plain arithmetic, so that the live queue, the plan and the compiled replay all share them.
"""

from typing import Any, NamedTuple

import numpy as np

from hedgecast.inputs.arrays import Bools, Floats, Ints
from hedgecast.measure.tally import running_sums

LOAD_MEMORY = 500.0  # In arrivals.
LEAST_IDLE = 0.01


class Terms(NamedTuple):
    """A strategy's numbers. `aside_rate` is the index of a set-aside job of length 1, if resuming were free."""

    reveal: float
    high: float
    low: float
    resume: float
    aside_rate: float


def opening_rate(terms: Terms, p: Any) -> Any:
    """The index of an unopened job of length 1: the better of doing it all, and of doing it only if it is high."""
    whole = terms.low + p * (terms.high - terms.low)
    return np.maximum(whole, p * terms.high / (terms.reveal + p * (1 - terms.reveal)))


def aside_index(terms: Terms, length: Any) -> Any:
    """The index of a job that has been set aside."""
    return terms.aside_rate / (length + terms.resume / (1 - terms.reveal))


def is_worth_putting_off(terms: Terms, length: float, rival_index: float, rival_length: float, held_up: float) -> bool:
    """Whether a job that has proved low should make way for the best one waiting.

    Resuming it later holds up others too. `held_up` is the waiting cost of them all, per unit of time.
    """
    if not terms.resume:
        return rival_index > terms.aside_rate / length
    gain = (rival_index * length - terms.aside_rate) * (1 - terms.reveal) * rival_length
    return gain > terms.resume * (held_up + terms.low)


def plan_of(terms: Terms, p: Floats, lengths: Floats, may_wait: Bools) -> tuple[Ints, Bools, Bools, float]:
    """For one worker and a fixed batch: the order of the pieces of work, and what that is expected to cost.

    Returns
    -------
    rows : array of int
        The job of each piece.
    is_second : array of bool
        Whether a piece is the rest of a job that was set aside.
    may_wait : array of bool
        The jobs that have such a piece.
    cost : float
    """
    weights = terms.low + p * (terms.high - terms.low)
    opening = np.where(may_wait, opening_rate(terms, p), weights) / lengths
    plan = _in_order(terms, p, lengths, may_wait, opening)
    if terms.resume:
        # Keep only the waits that gain more than their rework costs, and none at all if that is cheaper still.
        may_wait = _paying(terms, p, lengths, *plan[:2])
        tried = (may_wait, np.zeros(len(p), bool))
        plans = [_in_order(terms, p, lengths, own, np.where(own, opening, weights / lengths)) for own in tried]
        plan = min([*plans, plan], key=lambda each: each[-1])
    return plan


def _in_order(
    terms: Terms, p: Floats, lengths: Floats, may_wait: Bools, opening: Floats
) -> tuple[Ints, Bools, Bools, float]:
    waiting = np.flatnonzero(may_wait)
    later = np.minimum(aside_index(terms, lengths[waiting]), opening[waiting])
    pieces = falling(np.concatenate((opening, later)))
    is_second = pieces >= len(p)
    rows = np.concatenate((np.arange(len(p)), waiting))[pieces]
    durations, weights = _pieces(terms, p[rows], lengths[rows], may_wait[rows], is_second)
    # A piece ends its job only under one outcome, which then says how long that job's own pieces took.
    own_first = is_second * lengths[rows] * (terms.reveal + p[rows] * (1 - terms.reveal))
    own = lengths[rows] + is_second * terms.resume - own_first
    return rows, is_second, may_wait, float(weights @ (running_sums(durations)[:-1] + own))


def _pieces(terms: Terms, p: Floats, lengths: Floats, may_wait: Bools, is_second: Bools) -> tuple[Floats, Floats]:
    """Each piece's expected duration, and the expected waiting cost that it ends."""
    rest = (1 - p) * (1 - terms.reveal) * lengths
    durations = np.where(is_second, rest + (1 - p) * terms.resume, lengths - may_wait * rest)
    return durations, np.where(is_second, 0, p * terms.high) + (is_second | ~may_wait) * (1 - p) * terms.low


def _paying(terms: Terms, p: Floats, lengths: Floats, rows: Ints, is_second: Bools) -> Bools:
    """The jobs whose wait, in this order of pieces, gains more than it costs."""
    may_wait = np.bincount(rows) > 1
    durations, weights = map(running_sums, _pieces(terms, p[rows], lengths[rows], may_wait[rows], is_second))
    firsts = np.empty(len(p), np.int64)
    firsts[rows[~is_second]] = np.flatnonzero(~is_second)
    seconds = np.flatnonzero(is_second)
    jobs = rows[seconds]
    between = firsts[jobs] + 1
    gain = (1 - terms.reveal) * lengths[jobs] * (weights[seconds] - weights[between])
    loss = terms.low * (durations[seconds] - durations[between] + terms.resume)
    may_wait[jobs] = gain > loss + terms.resume * (weights[-1] - weights[seconds + 1])
    return may_wait


def falling(values: Floats) -> Ints:
    """A stable descending order. Two unstable sorts, the second only for ties, beat one stable sort."""
    order = np.argsort(-values)
    ordered = values[order]
    changes = ordered[1:] != ordered[:-1]
    if changes.all():
        return order
    bits = len(values).bit_length()
    return np.sort(np.concatenate(([0], np.cumsum(changes))) << bits | order) & ((1 << bits) - 1)
