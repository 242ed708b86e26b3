"""All that is said of one type of result: in the terminal, in a notebook and on a page."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from hedgecast.views.blocks import Block, Headline, Words
from hedgecast.views.sections import Section

R = TypeVar("R")


@dataclass(frozen=True)
class Page(Generic[R]):
    """A result's page.

    Attributes
    ----------
    title : str
    headline : callable
        What a reader must take from it who reads nothing else. It follows from the result's conclusion.
    sections : callable
        All that follows the opening.
    worth : callable
        What it is worth, in the user's units if it knows them.
    reading : callable
        How to read its terms.
    scores : callable
        The verdict on the model's own scores, if the result is about what was made of those.
    """

    title: str
    headline: Callable[[R], Headline]
    sections: Callable[[R], Iterable[Section]]
    worth: Callable[[R], str] = lambda result: ""
    reading: Callable[[R], str] = lambda result: ""
    scores: Callable[[R], str] = lambda result: ""


@dataclass(frozen=True)
class View(Generic[R]):
    """How a result of this `kind` is laid out in `blocks`, its `words` if it has a verdict, and any `page`."""

    kind: type[R]
    blocks: Callable[[R], list[Block]]
    words: Callable[[R], Words] | None = None
    page: Page[R] | None = None

    def __post_init__(self) -> None:
        _views[self.kind] = self


_views: dict[type, View[Any]] = {}


def view_of(result: Any) -> View[Any]:
    """That of a result's own type, or else of the nearest that it is derived from."""
    return next(_views[kind] for kind in type(result).__mro__ if kind in _views)


def blocks_of(result: Any) -> list[Block]:
    """A result as paragraphs and tables."""
    return view_of(result).blocks(result)
