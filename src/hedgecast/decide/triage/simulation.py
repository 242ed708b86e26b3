"""A queue's history, played through by several workers. It makes the choices that `TriageQueue` makes."""

import heapq
import math

import numpy as np

from hedgecast.decide.triage import indexes
from hedgecast.decide.triage.indexes import LEAST_IDLE, LOAD_MEMORY, Terms
from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.jit import kernel, lean

WAITING, ASIDE, TAKEN = range(3)
NO_JOB = -1

_is_worth_putting_off = lean(indexes.is_worth_putting_off)
_aside_index = lean(indexes.aside_index)


@kernel
def finishing_times(
    terms: Terms, arrivals: Floats, lengths: Floats, p: Floats, y: Ints, ranks: Floats, workers: int, max_wait: float
) -> Floats:
    """When each job is done. Jobs come in the order of their arrivals, and are opened by falling `ranks`."""
    count = len(arrivals)
    finished = np.empty(count)
    states = np.full(count, TAKEN, np.int8)
    waiting = [(0.0, 0) for _ in range(0)]
    aside = [(0.0, 0, 0) for _ in range(0)]
    # When each worker next has a choice, and the job whose priority shows then.
    choices = [(arrivals[0], NO_JOB) for _ in range(workers)]
    arrived = oldest = n_queued = n_put_off = 0
    queued_weight = 0.0
    idle_share = 1.0
    done = 0
    while done < count:
        now, job = heapq.heappop(choices)
        while arrived < count and arrivals[arrived] <= now:
            if done or job != NO_JOB or n_queued < arrived:
                idle_share += ((LEAST_IDLE if n_queued else 1.0) - idle_share) / LOAD_MEMORY
            heapq.heappush(waiting, (-ranks[arrived], arrived))
            states[arrived] = WAITING
            queued_weight += terms.low + p[arrived] * (terms.high - terms.low)
            n_queued += 1
            arrived += 1
        while waiting and states[waiting[0][1]] != WAITING:
            heapq.heappop(waiting)
        while aside and states[aside[0][2]] != ASIDE:
            heapq.heappop(aside)

        if job != NO_JOB:
            puts_off = False
            if waiting and not y[job] and now - arrivals[job] < max_wait:
                rival = waiting[0][1]
                held_up = queued_weight / idle_share
                puts_off = _is_worth_putting_off(terms, lengths[job], ranks[rival], lengths[rival], held_up)
            if not puts_off:
                finished[job] = now + (1 - terms.reveal) * lengths[job]
                done += 1
                heapq.heappush(choices, (finished[job], NO_JOB))
                continue
            heapq.heappush(aside, (-_aside_index(terms, lengths[job]), n_put_off, job))
            states[job] = ASIDE
            oldest = min(oldest, job)
            queued_weight += terms.low
            n_queued += 1
            n_put_off += 1
        if not n_queued:
            heapq.heappush(choices, (arrivals[arrived] if arrived < count else math.inf, NO_JOB))
            continue

        job = aside[0][2] if aside and (not waiting or aside[0][0] <= waiting[0][0]) else waiting[0][1]
        if max_wait < math.inf:
            while states[oldest] == TAKEN:
                oldest += 1
            job = oldest if now - arrivals[oldest] >= max_wait else job
        n_queued -= 1
        if states[job] == ASIDE:
            queued_weight -= terms.low
            finished[job] = now + terms.resume + (1 - terms.reveal) * lengths[job]
            done += 1
            heapq.heappush(choices, (finished[job], NO_JOB))
        else:
            queued_weight -= terms.low + p[job] * (terms.high - terms.low)
            heapq.heappush(choices, (now + terms.reveal * lengths[job], job))
        states[job] = TAKEN
    return finished
