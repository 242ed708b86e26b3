"""The plots of quantiles."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from hedgecast.measure.quantile_audit import QuantileAudit
from hedgecast.online.quantile_backtesting import QuantileBacktest
from hedgecast.report import canvas
from hedgecast.report.canvas import BLUE, GREY, VERMILION

MOST_BANDS = 3
LONG_PAUSE = 8  # Times the usual step. No band is drawn across one.


def plot_coverage(audits: QuantileAudit | Mapping[str, QuantileAudit], *, ax: Axes | None = None) -> Axes:
    """How far each level's coverage is from that level, with its 95% interval, around the gaps that do not matter."""
    named = audits if isinstance(audits, Mapping) else {"The quantiles": audits}
    ax = canvas.prepared(ax, "Level", "Share covered, less the level")
    for (name, audit), colour, marker in zip(reversed(list(named.items())), (BLUE, VERMILION), "os", strict=False):
        levels, gaps, low, high, tolerances = np.array(
            [(each.level, each.gap, each.low, each.high, each.tolerance) for each in audit.levels]
        ).T
        ax.vlines(levels, low - levels, high - levels, colour, alpha=0.4)
        ax.plot(levels, gaps, marker, color=colour, markersize=4, label=canvas.label(name))
    ax.fill_between(levels, -tolerances, tolerances, color=GREY, alpha=0.2, linewidth=0)
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.set_xlim(0, 1)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    canvas.legend(ax)
    return ax


def plot_fan(result: QuantileAudit | QuantileBacktest, *, ax: Axes | None = None) -> Axes:
    """Some rows' quantiles as bands, with their outcomes. A backtest draws the series that lost most."""
    fan = result.fan
    ax = canvas.prepared(ax, canvas.label(fan.name, 45), "Outcome")
    steps = np.diff(fan.place).astype(np.float64)
    pauses = np.flatnonzero(steps > LONG_PAUSE * np.median(steps)) + 1 if len(steps) else np.empty(0, np.int64)
    places = np.insert(fan.place, pauses, fan.place[pauses])
    quantiles = np.insert(fan.quantiles, pauses, np.nan, axis=0).T
    pairs = len(fan.levels) // 2
    for low in np.unique(np.linspace(0, pairs - 1, min(pairs, MOST_BANDS)).astype(np.int64)):
        name = f"{fan.levels[0]:.3g} to {fan.levels[-1]:.3g}" if low == 0 else None
        ax.fill_between(places, quantiles[low], quantiles[-1 - low], color=BLUE, alpha=0.22, linewidth=0, label=name)
    if len(fan.levels) % 2:
        ax.plot(places, quantiles[pairs], color=BLUE, linewidth=1, label=f"Level {fan.levels[pairs]:.3g}")
    ax.plot(fan.place, fan.outcomes, ".", color=VERMILION, markersize=4, label="Outcome")
    if fan.place.dtype.kind == "M":
        canvas.dates_along(ax)
    else:
        ax.locator_params("x", nbins=4)
    canvas.legend(ax, 3)
    return ax
