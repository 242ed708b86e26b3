"""Having the kernels compiled before a transaction needs them. That can take many seconds, while others would wait."""

import copy
import math

import numpy as np

from hedgecast.jit import as_machine_code
from hedgecast.online.guarded import Guarded
from hedgecast.online.kernels.multiclass import note_scores
from hedgecast.online.kernels.states import MulticlassState
from hedgecast.stream.algorithm import Algorithm, Kernels
from hedgecast.stream.fairness import sums
from hedgecast.stream.pending import Rows
from hedgecast.stream.stream import Stream

FEW_OPEN = 2000

_done: set[tuple[Kernels, bool]] = set()


def can_go_without(stream: Stream) -> bool:
    """Whether a call for one row can run as plain Python: its kernels allow that, and little else can fall due."""
    return stream.counts.n_open <= FEW_OPEN and not getattr(stream.algorithm.kernels.issue, "is_always_compiled", True)


def is_done_for(algorithm: Algorithm) -> bool:
    """Whether `for_stream` has been called for one of its kind."""
    return _kind_of(algorithm) in _done


@as_machine_code()
def for_stream(stream: Stream) -> None:
    """What it takes to issue, to learn and to assess. A step on no rows changes nothing but a copy's clock."""
    if is_done_for(stream.algorithm):
        return
    twin = stream.twin(-math.inf)
    twin.catch_up(-math.inf, twin.memory)
    if twin.watch.is_on:
        twin.watch.begin(twin.algorithm, 0, "rows", 0)
        twin.watch.review(0.0)
        twin.foresee(Rows.none(twin.algorithm), 0.0)
        sums.end_of_holding(twin.watch.sums)
    twin.algorithm.assess(twin.counts)
    if isinstance(twin.algorithm.state, MulticlassState):
        note_scores(np.empty((0, 0)), False, np.empty((0, 0)))
    _done.add(_kind_of(stream.algorithm))


@as_machine_code()
def for_retraining(stream: Stream) -> None:
    """What it takes to warm a tracker up, if the algorithm has one."""
    algorithm = copy.deepcopy(stream.algorithm)
    if isinstance(algorithm, Guarded):
        algorithm.warm_up(lambda rows: np.empty((0, algorithm.record_width)), np.zeros(1, np.int64))


def _kind_of(algorithm: Algorithm) -> tuple[Kernels, bool]:
    return algorithm.kernels, algorithm.choice_at is None
