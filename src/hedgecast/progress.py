"""Long loops say how far they are, to whoever is listening. The library itself prints nothing."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

# A listener takes a loop's steps and what it is doing, and gives the steps back one at a time.
listener: ContextVar[Callable[[Sequence[Any], str], Iterable[Any]] | None] = ContextVar("listener", default=None)
# Another takes what a wait is for, where there are no steps to count, and lasts as long as the wait.
wait_listener: ContextVar[Callable[[str], AbstractContextManager[Any]] | None] = ContextVar("waits", default=None)


def waiting(doing: str) -> AbstractContextManager[Any]:
    """A long wait, by way of the listener if there is one."""
    listening = wait_listener.get()
    return nullcontext() if listening is None else listening(doing)


def stepping(steps: Sequence[T], doing: str) -> Iterable[T]:
    """The steps of a long loop, by way of the listener if there is one."""
    listening = listener.get()
    return steps if listening is None else listening(steps, doing)
