"""All that is said of one type of result: in the terminal, in a notebook and on a page."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from hedgecast.views.answers import Answer
from hedgecast.views.blocks import Block
from hedgecast.views.sections import Section

R = TypeVar("R")


@dataclass(frozen=True)
class Page(Generic[R]):
    """A result's page, which opens with its answer.

    Attributes
    ----------
    title : str
    sections : callable
        All that follows the opening.
    worth : callable
        What it is worth, in the user's units if it knows them.
    reading : callable
        How to read its terms.
    """

    title: str
    sections: Callable[[R], Iterable[Section]]
    worth: Callable[[R], str] = lambda result: ""
    reading: Callable[[R], str] = lambda result: ""


@dataclass(frozen=True)
class View(Generic[R]):
    """The `tables` of a result of this `kind` and, if it has a verdict, the `answer` before those and its `page`."""

    kind: type[R]
    tables: Callable[[R], list[Block]]
    answer: Callable[[R], Answer] | None = None
    page: Page[R] | None = None

    def __post_init__(self) -> None:
        _views[self.kind] = self


_views: dict[type, View[Any]] = {}


def view_of(result: Any) -> View[Any]:
    """That of a result's own type, or else of the nearest that it is derived from."""
    return next(_views[kind] for kind in type(result).__mro__ if kind in _views)


def answer_of(result: Any) -> Answer:
    """That of a result which has a verdict."""
    answer = view_of(result).answer
    assert answer is not None
    return answer(result)


def blocks_of(result: Any) -> list[Block]:
    """A whole result, as paragraphs and tables."""
    view = view_of(result)
    return [*(view.answer(result).blocks() if view.answer else ()), *view.tables(result)]
