"""Results as paragraphs and tables of text, which the terminal, a notebook and the report each draw."""

import dataclasses
import functools
import html
import math
import re
import textwrap
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

MOST_ROWS = 20  # Of groups, in a table for people. Plain data holds them all.
LONGEST_CELL = 120
LONGEST_NAME = 50


@dataclasses.dataclass(frozen=True)
class Grid:
    """A table whose first column names the rows."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def cells(self) -> list[list[str]]:
        """The header and the rows, as text."""
        return [[formatted(value) for value in row] for row in (self.header, *self.rows)]


Block: TypeAlias = str | Grid


class Words(NamedTuple):
    """What a result comes to, and what to do about it."""

    verdict: str
    next_step: str = ""


@functools.singledispatch
def blocks_of(result: Any) -> list[Block]:
    """A result as paragraphs and tables. Each kind registers its own layout."""
    raise NotImplementedError(type(result))


@functools.singledispatch
def words_of(result: Any) -> Words:
    """A result's verdict. Each kind registers its own wording."""
    raise NotImplementedError(type(result))


@functools.singledispatch
def worth_of(result: Any) -> str:
    """What a result is worth, in the user's units if it knows them. Each kind may register a sentence or two."""
    return ""


@functools.singledispatch
def text_of(value: Any) -> str:
    """A small value within a sentence or a cell."""
    raise NotImplementedError(type(value))


def formatted(value: Any) -> str:
    """Four decimals, or three significant digits where that says more."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return f"{value:,}"
    if not isinstance(value, float):
        return shortened(printable(str(value)), LONGEST_CELL)
    if math.isinf(value):
        return "infinite"
    size = abs(value)
    if size < 1e-13:
        return "0"
    if size < 0.01:
        return f"{value:.1e}" if size < 1e-6 else f"{value:.{2 - math.floor(math.log10(size))}f}"
    return f"{value:,.{4 if size < 10 else 2 if size < 1000 else 0}f}"


def shortened(text: str, width: int) -> str:
    """Text within a width, of which a wide letter takes two. It loses its middle, as names often differ at the end."""

    def fitting(letters: str, room: int) -> str:
        widths = np.cumsum([1 + (unicodedata.east_asian_width(letter) in "WF") for letter in letters[: room + 1]])
        return letters[: np.searchsorted(widths, room, side="right")]

    if fitting(text, width) == text:
        return text
    return f"{fitting(text, width // 2)}…{fitting(text[::-1], (width - 1) // 2)[::-1]}"


def quoted(names: Sequence[Any]) -> list[str]:
    """Users' names for a sentence: short, unless that would make two look alike."""
    texts = [printable(str(name)) for name in names]
    short = [shortened(text, LONGEST_NAME) for text in texts]
    if len(set(short)) < len(set(texts)):
        short = [shortened(text, 10 * LONGEST_NAME) for text in texts]
    return [f"'{text}'" for text in short]


def printable(text: str) -> str:
    """Control characters in users' text must not reach a terminal or a picture."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: repr(found[0])[1:-1], text)


def as_html(block: Block) -> str:
    """A block as HTML, with all its text escaped."""
    if isinstance(block, str):
        return f"<p>{html.escape(block)}</p>"
    head, *rows = ([html.escape(cell) for cell in row] for row in block.cells())
    cells = ("".join(f'<td data-name="{h}">{cell}</td>' for h, cell in zip(head, row, strict=True)) for row in rows)
    body = "".join(f"<tr>{row}</tr>" for row in cells)
    caption = f"<caption>{html.escape(block.title)}</caption>" if block.title else ""
    return f"<table>{caption}<thead><tr><th>{'</th><th>'.join(head)}</th></tr></thead><tbody>{body}</tbody></table>"


def as_text(block: Block) -> str:
    """A block as plain text, with a table's columns aligned."""
    if isinstance(block, str):
        return textwrap.fill(printable(block), 100)
    cells = block.cells()
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = ["  ".join([name.ljust(first), *map(str.rjust, rest, widths)]).rstrip() for name, *rest in cells]
    return "\n".join(filter(None, [printable(block.title), *lines]))
