"""Work on all the cores."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

# Work on many rows is cut at fixed places, so that a sum does not depend on the number of cores.
BLOCK_ROWS = 1 << 18


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map over items on all cores. The pool lasts for one call, so forking stays safe."""
    items = list(items)
    if len(items) == 1:
        return [work(items[0])]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(work, items))


def over_blocks(work: Callable[[slice], R], rows: int, size: int = BLOCK_ROWS) -> list[R]:
    """Call `work` on each block of rows, in threads, and return the results in order."""
    return in_threads(work, (slice(start, start + size) for start in range(0, rows, size)))


def ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items, each made in another thread while the one before it is used."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(list, itertools.islice(items, 1))
        while made := coming.result():
            coming = pool.submit(list, itertools.islice(items, 1))
            yield made[0]
