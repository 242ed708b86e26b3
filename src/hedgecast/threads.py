"""Work on all the cores."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Work on many rows is cut at fixed places, so that a sum does not depend on the number of cores.
BLOCK_ROWS = 1 << 18


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map over items on all cores. The pool lasts for one call, so forking stays safe."""
    items = list(items)
    if len(items) == 1:
        return [work(items[0])]
    with _pool(os.cpu_count()) as start:
        return [result() for result in [start(work, item) for item in items]]


def over_blocks(work: Callable[[slice], R], rows: int, size: int = BLOCK_ROWS) -> list[R]:
    """Call `work` on each block of rows, in threads, and return the results in order."""
    return in_threads(work, (slice(start, start + size) for start in range(0, rows, size)))


def ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items, each made in another thread while the one before it is used."""
    with _pool(1) as start:
        coming = start(list, itertools.islice(items, 1))
        while made := coming():
            coming = start(list, itertools.islice(items, 1))
            yield made[0]


@contextmanager
def _pool(size: int | None) -> Iterator[Callable[[Callable[[Any], Any], Any], Callable[[], Any]]]:
    """What starts some work, and returns what waits for its result.

    Once the main thread has returned, Python gives no more work to a pool, so it is done by whoever waits for it.
    """
    pools: list[futures.Executor] = []

    def start(work: Callable[[Any], Any], item: Any) -> Callable[[], Any]:
        try:
            if not pools:
                pools.append(futures.ThreadPoolExecutor(size))
            return pools[0].submit(work, item).result
        except RuntimeError as error:
            if "shutdown" not in str(error):
                raise
            return functools.partial(work, item)

    try:
        yield start
    finally:
        for pool in pools:
            pool.shutdown(cancel_futures=True)
