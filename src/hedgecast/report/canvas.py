"""What every plot shares: colours that colour-blind readers can tell apart, plain text, and axes."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import EngFormatter, ScalarFormatter

from hedgecast.measure.intervals import Estimate
from hedgecast.views.blocks import printable, shortened, without_what_all_share

# Okabe and Ito's palette. Lines differ in dash or marker too, so that grey print keeps them apart.
BLUE = "#0072B2"
VERMILION = "#D55E00"
GREEN = "#009E73"
ORANGE = "#E69F00"
PURPLE = "#CC79A7"
GREY = "#666666"
LONGEST_LABEL = 28
WIDEST_LABEL = 160  # Points.
FONT_SIZE = 11.5
NUMBERED = "numbered_rows"  # The attribute in which axes keep the whole names of their numbered rows.
# On a page, these follow its light or dark theme.
THEMED = {
    "#ffffff": "paper",
    "#000000": "ink",
    "#e8e8e8": "rule",
    GREY: "muted",
    BLUE.lower(): "blue",
    VERMILION.lower(): "red",
}
# Inches: on a phone, the text is then about the size of the page's.
WIDTH = 4.8
HEIGHT = 3.6


class _PlainNumbers(ScalarFormatter):
    """Large ticks as 20M, where Matplotlib would write 2 and put 1e7 in a corner."""

    def format_ticks(self, values: list[float]) -> list[str]:
        if max(map(abs, values), default=0) < 1e5:
            return super().format_ticks(values)
        return list(map(EngFormatter(sep="").format_data, values))


def label(value: Any, width: int = LONGEST_LABEL) -> str:
    """Users' text, shortened, and never read as mathematics."""
    return shortened(printable(str(value)), width).replace("$", r"\$")


def prepared(ax: Axes | None, x: str, y: str = "") -> Axes:
    """The given axes, or those of a new pyplot figure, labelled."""
    if ax is None:
        from matplotlib import pyplot  # Only a caller without axes needs a window or a notebook.

        ax = pyplot.subplots(figsize=(WIDTH, HEIGHT), layout="constrained")[1]
    ax.set(xlabel=x, ylabel=y, axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#e8e8e8", linewidth=0.6)
    return ax


def legend(ax: Axes, columns: int = 2) -> None:
    """Above the plot, where it can hide nothing."""
    names = ax.get_legend_handles_labels()[1]
    columns = min(columns, 2) if sum(map(len, names)) > 28 else columns
    spacing = {"borderaxespad": 0, "columnspacing": 1, "handlelength": 1.6, "handletextpad": 0.5}
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=columns, frameon=False, **spacing)


def dates_along(ax: Axes) -> None:
    """Label the horizontal axis with dates."""
    ticks = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
    ax.xaxis.set(major_locator=ticks, major_formatter=ConciseDateFormatter(ticks))  # type: ignore[no-untyped-call]


def rows_of(ax: Axes, names: list[Any]) -> Any:
    """Name the rows from the top down, and return their heights."""
    places = np.arange(len(names))
    texts = [_row_label(name, LONGEST_LABEL) for name in names]
    if any("…" in text for text in texts):
        # Shortened names are numbered, so that they differ, and so that a page can give its table the same numbers.
        parts = without_what_all_share(list(map(str, names)))
        texts = [f"{place}. {_row_label(part, LONGEST_LABEL - 6)}" for place, part in enumerate(parts, 1)]
        vars(ax)[NUMBERED] = list(map(str, names))
    ax.set_yticks(places, texts)
    ax.set_ylim(len(names) - 0.4, -0.6)
    return places


def _row_label(name: Any, letters: int) -> str:
    """A name in at most so many letters, and fewer if they are wide, so that the plot beside it keeps its room."""
    if not str(name).isascii():  # The reader's font is unknown, so it cannot be measured.
        return label(name, min(letters, 18))
    font = FontProperties(size=FONT_SIZE)
    while text_to_path.get_text_width_height_descent(label(name, letters), font, False)[0] > WIDEST_LABEL:
        letters -= 1
    return label(name, letters)


def with_margins(estimates: list[Estimate]) -> tuple[list[float], list[float]]:
    """The values, and the half-widths of their intervals."""
    return [e.value for e in estimates], [e.high - e.value if np.isfinite(e.high) else 0.0 for e in estimates]


@contextmanager
def sheet(width: float = WIDTH, height: float = HEIGHT) -> Iterator[Figure]:
    """A figure apart from pyplot, whose text stays text."""
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "hedgecast", "text.usetex": False, "text.parse_math": True}
    with mpl.rc_context(settings | {"font.size": FONT_SIZE}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The reader's browser has the font.
        yield Figure((width, height), layout="constrained")


def as_svg(figure: Figure) -> str:
    """A figure as SVG, to go inside a page."""
    for axis in (axis for ax in figure.axes for axis in (ax.xaxis, ax.yaxis)):
        if type(axis.get_major_formatter()) is ScalarFormatter:
            axis.set_major_formatter(_PlainNumbers(useOffset=False))
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    colours = re.compile("|".join(THEMED))

    def themed(tag: re.Match[str]) -> str:
        return colours.sub(lambda colour: f"var(--{THEMED[colour[0]]})", tag[0])

    return re.sub(r"<[^>]*>", themed, text.getvalue()[text.getvalue().index("<svg") :])
