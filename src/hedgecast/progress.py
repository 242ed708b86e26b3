"""Long loops say how far they are, to whoever is listening. The library itself prints nothing."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

# A listener takes a loop's steps and what it is doing, and gives the steps back one at a time.
listener: ContextVar[Callable[[Sequence[Any], str], Iterable[Any]] | None] = ContextVar("listener", default=None)


def stepping(steps: Sequence[T], doing: str) -> Iterable[T]:
    """The steps of a long loop, by way of the listener if there is one."""
    listening = listener.get()
    return steps if listening is None else listening(steps, doing)
