"""Results as paragraphs and tables of text, which the terminal, a notebook and the report each draw."""

import dataclasses
import html
import math
import os
import re
import textwrap
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, TypeAlias

import numpy as np

MOST_ROWS = 20  # Of groups, in a table for people. Plain data holds them all.
LONGEST_CELL = 120
LONGEST_NAME = 50
NEARBY_LETTERS = 5


@dataclasses.dataclass(frozen=True)
class Grid:
    """A table whose first column names the rows."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def cells(self) -> list[list[str]]:
        """The header and the rows, as text."""
        names = shortened_apart([row[0] for row in self.rows if isinstance(row[0], str)], LONGEST_CELL)
        header = shortened_apart(self.header, LONGEST_CELL)
        rows = ([names[name] if isinstance(name, str) else name, *rest] for name, *rest in self.rows)
        return [[header[name] for name in self.header], *([formatted(value) for value in row] for row in rows)]


@dataclasses.dataclass(frozen=True)
class Listed:
    """Some `lines`, each after a `mark`."""

    lines: Sequence[str]
    mark: str = "-"


Block: TypeAlias = str | Grid | Listed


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


def shortened_apart(names: Iterable[Any], width: int) -> dict[str, str]:
    """A short text for each name, by its own text. No two are alike.

    Names that would be keep the part in which they differ, and get a number if that is not enough.
    """
    alike = defaultdict(list)
    for text in sorted(set(map(str, names))):
        alike[shortened(printable(text), width)].append(text)
    found = {}
    for short, texts in alike.items():
        start = shortened(short, width // 2).partition("…")[0]
        for text, part in zip(texts, without_what_all_share(texts), strict=True):
            own = shortened(printable(part), width - width // 4 - 5)
            found[text] = short if len(texts) == 1 else start * own.startswith("…") + own
    times_used = Counter(found.values())
    return {
        text: short if times_used[short] == 1 else f"{short} #{number}"
        for number, (text, short) in enumerate(found.items(), 1)
    }


def without_what_all_share(names: Sequence[str]) -> list[str]:
    """Names without a long start or end that they all have, but for a few letters next to where they differ."""
    if len(set(names)) < 2:
        return list(names)
    start = max(_shared_start(names) - NEARBY_LETTERS, 0)
    rests = [name[start:] for name in names]
    end = max(_shared_start([rest[::-1] for rest in rests]) - NEARBY_LETTERS, 0)
    return ["…" * bool(start) + rest[: len(rest) - end] + "…" * bool(end) for rest in rests]


def _shared_start(texts: Sequence[str]) -> int:
    return len(os.path.commonprefix(texts))  # noqa: RUF071 (They are names, not paths.)


def quoted(names: Sequence[Any], among: Iterable[Any] = ()) -> list[str]:
    """Users' names for a sentence. They are short, but unlike each other and those that they are `among`."""
    is_long = any(len(str(name)) > LONGEST_NAME // 2 for name in names)
    short = shortened_apart([*names, *(among if is_long else ())], LONGEST_NAME)
    return [f"'{short[str(name)]}'" for name in names]


def rounded(value: float, digits: int = 3) -> str:
    """A figure to remember: a few significant digits, with all those before the point."""
    if math.isinf(value):
        return "infinite"
    if not 1e-6 < abs(value) < 1e15:
        return f"{value + 0:.{digits}g}"  # Adding 0 takes the sign from -0.0.
    decimals = max(digits - 1 - math.floor(math.log10(abs(value))), 0)
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def percent(share: float) -> str:
    """A share, to two significant digits or, near 100%, to as many as tell it from that."""
    return f"{rounded(100 * share, 4 if 0.99 < share < 1 else 2)}%"


def signed_percent(change: float) -> str:
    """A share by which something rose or fell."""
    return ("+" if change > 0 else "−" if change < 0 else "") + percent(abs(change))


def counted(count: int, one: str, many: str = "") -> str:
    """A number with its noun, as in "1 tree" and "2 trees"."""
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def moment(when: datetime | float) -> str:
    """A time as people read it: to the minute, or to six digits beside those of a whole number."""
    if isinstance(when, datetime):
        return f"{when:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
    return rounded(when, 6).replace(",", "")


def printable(text: str) -> str:
    """Control characters in users' text must not reach a terminal or a picture."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: repr(found[0])[1:-1], text)


def as_html(block: Block) -> str:
    """A block as HTML, with all its text escaped."""
    if isinstance(block, str):
        return f"<p>{html.escape(block)}</p>"
    if isinstance(block, Listed):
        return f"<ul>{''.join(f'<li>{html.escape(line)}</li>' for line in block.lines)}</ul>"
    head, *rows = ([html.escape(cell) for cell in row] for row in block.cells())
    cells = ("".join(f'<td data-name="{h}">{cell}</td>' for h, cell in zip(head, row, strict=True)) for row in rows)
    body = "".join(f"<tr>{row}</tr>" for row in cells)
    caption = f"<caption>{html.escape(block.title)}</caption>" if block.title else ""
    return f"<table>{caption}<thead><tr><th>{'</th><th>'.join(head)}</th></tr></thead><tbody>{body}</tbody></table>"


def as_text(block: Block, width: int = 100) -> str:
    """A block as plain text, with a table's columns aligned."""
    if isinstance(block, str):
        return textwrap.fill(printable(block), width, break_on_hyphens=False)
    if isinstance(block, Listed):
        return "\n".join(f"{block.mark} " + as_text(line, width - 2).replace("\n", "\n  ") for line in block.lines)
    cells = block.cells()
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = ["  ".join([name.ljust(first), *map(str.rjust, rest, widths)]).rstrip() for name, *rest in cells]
    return "\n".join(filter(None, [printable(block.title), *lines]))
