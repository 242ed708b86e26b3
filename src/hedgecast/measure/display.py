"""Results as paragraphs and tables of text, which the terminal, a notebook and the report each draw."""

import dataclasses
import html
import math
import os
import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from hedgecast.saving import replacing

MOST_ROWS = 20  # Of groups, in a table for people. Plain data holds them all.
LONGEST_CELL = 120


@dataclasses.dataclass(frozen=True)
class Grid:
    """A table whose first column names the rows."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def cells(self) -> list[list[str]]:
        return [[figure(value) for value in row] for row in (self.header, *self.rows)]


Block: TypeAlias = str | Grid


def figure(value: Any) -> str:
    """Four decimals, or three significant digits where that says more."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "-"
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return f"{value:,}"
    if not isinstance(value, float):
        text = printable(str(value))
        return text if len(text) <= LONGEST_CELL else text[: LONGEST_CELL - 1] + "…"
    if math.isinf(value):
        return "infinite"
    size = abs(value)
    if size < 1e-13:
        return "0"
    if size < 0.01:
        return f"{value:.1e}" if size < 1e-6 else f"{value:.{2 - math.floor(math.log10(size))}f}"
    return f"{value:,.{4 if size < 10 else 2 if size < 1000 else 0}f}"


def printable(text: str) -> str:
    """Control characters in users' text must not reach a terminal or a picture."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: repr(found[0])[1:-1], text)


def jsonable(value: Any) -> Any:
    """Plain data that is valid JSON: NaN becomes None, and an infinity the text "Infinity" or "-Infinity"."""
    if dataclasses.is_dataclass(value):
        public = (field.name for field in dataclasses.fields(value) if not field.name.startswith("_"))
        return {name: jsonable(getattr(value, name)) for name in public}
    if isinstance(value, dict):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return jsonable(value.tolist())
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value if value is None or isinstance(value, str | int | float) else str(value)


def as_html(block: Block) -> str:
    if isinstance(block, str):
        return f"<p>{html.escape(block)}</p>"
    head, *rows = ([html.escape(cell) for cell in row] for row in block.cells())
    cells = ("".join(f'<td data-name="{h}">{cell}</td>' for h, cell in zip(head, row, strict=True)) for row in rows)
    body = "".join(f"<tr>{row}</tr>" for row in cells)
    caption = f"<caption>{html.escape(block.title)}</caption>" if block.title else ""
    return f"<table>{caption}<thead><tr><th>{'</th><th>'.join(head)}</th></tr></thead><tbody>{body}</tbody></table>"


def as_text(block: Block) -> str:
    if isinstance(block, str):
        return textwrap.fill(printable(block), 100)
    cells = block.cells()
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = ["  ".join([name.ljust(first), *map(str.rjust, rest, widths)]).rstrip() for name, *rest in cells]
    return "\n".join(filter(None, [printable(block.title), *lines]))


class Shown(ABC):
    """A result that prints as text, shows itself in a notebook, and converts to plain data."""

    @abstractmethod
    def _blocks(self) -> list[Block]: ...

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` turns into valid JSON. An infinite value is the text "Infinity"."""
        return dict(jsonable(self))

    def __repr__(self) -> str:
        return "\n\n".join(map(as_text, self._blocks()))

    def _repr_html_(self) -> str:
        # The classes ask Jupyter not to typeset users' dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(as_html, self._blocks()))}</div>'


class Reported(Shown):
    """A result that opens with a verdict and a next step, and can become a page."""

    verdict: str
    next_step: str
    _title: ClassVar[str]

    def to_html(self, path: str | os.PathLike[str] | None = None, *, title: str | None = None) -> str:
        """One self-contained page, which works offline, on a phone and in print. With `path`, it is also written."""
        from hedgecast.report.page import as_page

        page = as_page(self, title)
        if path is not None:
            with replacing(path) as draft:
                draft.write_text(page, encoding="utf-8")
        return page
