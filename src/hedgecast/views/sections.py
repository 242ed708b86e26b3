"""What a page is made of, below its opening: sections, with pictures and tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from hedgecast import report
from hedgecast.views.blocks import Block, formatted


@dataclass(frozen=True)
class Picture:
    """A plot.

    Attributes
    ----------
    text : str
        What it shows, for a reader who cannot see it.
    caption : str
        How to read it.
    numbered : sequence of str
        The names of its rows, if it shortens and numbers them.
    """

    svg: Markup
    text: str
    caption: str
    numbered: Sequence[str]


@dataclass(frozen=True)
class Section:
    """A part of a page: a sentence that leads in, then pictures, then tables and notes.

    A page opens with the first picture of the section whose `topic` its answer names.
    """

    heading: str
    lead: str = ""
    pictures: Sequence[Picture] = ()
    blocks: Sequence[Block] = ()
    topic: str = ""


def picture_of(text: str, caption: str, plot: Callable[..., Any], *results: Any) -> Picture:
    """What `plot` draws of the results, on axes of its own."""
    with report.canvas.sheet() as figure:
        ax = figure.subplots()
        plot(*results, ax=ax)
        svg = Markup(report.canvas.as_svg(figure))  # Matplotlib escapes the text in it.
        return Picture(svg, text, caption, getattr(ax, report.canvas.NUMBERED, ()))


def in_brief(named: dict[Any, Any]) -> str:
    """A few named values, for the end of a picture's text."""
    return "; ".join(f"{formatted(name)} {formatted(value)}" for name, value in list(named.items())[:6]) + "."
