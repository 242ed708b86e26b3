"""What every plot shares: colours that colour-blind readers can tell apart, plain text, and axes."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hedgecast.measure.intervals import Estimate
from hedgecast.present.blocks import printable

# Okabe and Ito's palette. Lines differ in dash or marker too, so that grey print keeps them apart.
BLUE = "#0072B2"
VERMILION = "#D55E00"
GREEN = "#009E73"
ORANGE = "#E69F00"
PURPLE = "#CC79A7"
GREY = "#666666"
LONGEST_LABEL = 28
# Inches: on a phone, the text is then about the size of the page's.
WIDTH = 4.8
HEIGHT = 3.4


def label(value: Any) -> str:
    """Users' text, shortened, and never read as mathematics."""
    text = printable(str(value))
    return (text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…").replace("$", r"\$")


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
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=columns, frameon=False, fontsize="small", borderaxespad=0)


def rows_of(ax: Axes, names: list[Any]) -> Any:
    """Name the rows from the top down, and return their heights."""
    places = np.arange(len(names))
    ax.set_yticks(places, [label(name) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)
    return places


def with_margins(estimates: list[Estimate]) -> tuple[list[float], list[float]]:
    """Limits for an axis, with a little room at each end."""
    return [e.value for e in estimates], [e.high - e.value if np.isfinite(e.high) else 0.0 for e in estimates]


@contextmanager
def sheet(width: float = WIDTH, height: float = HEIGHT) -> Iterator[Figure]:
    """A figure apart from pyplot, whose text stays text."""
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "hedgecast", "text.usetex": False, "text.parse_math": True}
    with mpl.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The reader's browser has the font.
        yield Figure((width, height), layout="constrained")


def as_svg(figure: Figure) -> str:
    """A figure as SVG, to go inside a page."""
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]
