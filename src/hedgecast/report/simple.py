"""Small plots for the pages."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from hedgecast.measure.audit import Audit
from hedgecast.measure.intervals import Estimate
from hedgecast.report import canvas
from hedgecast.report.canvas import BLUE, GREY, VERMILION
from hedgecast.views.blocks import MOST_ROWS, rounded

MOST_NAMED = 12


def plot_estimates(values: Mapping[Any, Estimate], what: str, *, ax: Axes | None) -> Axes:
    """Named values with their intervals, beside a line at 0."""
    shown = dict(list(values.items())[:MOST_ROWS])
    centres, margins = canvas.with_margins(list(shown.values()))
    ax = canvas.prepared(ax, what)
    ax.errorbar(centres, canvas.rows_of(ax, list(shown)), xerr=margins, fmt="o", color=BLUE, capsize=3)
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.locator_params("x", nbins=3)
    return ax


def plot_classes(audits: Mapping[str, Audit], *, ax: Axes) -> None:
    """How often each class came, and how often it was forecast. Of many, the worst are shown."""
    classes = next(iter(audits.values())).classes
    places = sorted(sorted(range(len(classes)), key=lambda k: -classes[k].calibration_error)[:MOST_NAMED])
    heights = canvas.rows_of(canvas.prepared(ax, "Share of rows"), [classes[k].label for k in places])
    ax.barh(heights, [classes[k].base_rate for k in places], 0.6, color=GREY, alpha=0.35, label="Observed")
    for (name, audit), colour, marker in zip(reversed(list(audits.items())), (BLUE, VERMILION), "os", strict=False):
        ax.plot([audit.classes[k].mean_forecast for k in places], heights, marker, color=colour, label=name)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.locator_params("x", nbins=4)
    canvas.legend(ax, 3)


def plot_amounts(values: Mapping[Any, float], what: str, *, ax: Axes) -> None:
    """Named amounts as bars, of which the first is the one on trial."""
    shown = dict(list(values.items())[:MOST_NAMED])
    heights = canvas.rows_of(canvas.prepared(ax, what), list(shown))
    bars = ax.barh(heights, list(shown.values()), 0.6, color=[BLUE, *[GREY] * (len(shown) - 1)])
    ax.bar_label(bars, list(map(rounded, shown.values())), padding=3)
    ax.margins(x=0.3)
    ax.locator_params("x", nbins=3)


def plot_map(curve: Sequence[tuple[float, float]], *, ax: Axes) -> None:
    """The probability that a calibrator gives for each score."""
    scores, chances = zip(*curve, strict=True)
    canvas.prepared(ax, "Score", "Calibrated probability").plot(scores, chances, color=BLUE, label="The map")
    if min(scores) >= 0 and max(scores) <= 1:
        ax.plot(scores, scores, ":", color=GREY, label="No change")
    canvas.legend(ax)
