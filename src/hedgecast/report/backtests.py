"""Plots of the backtests: of a stream, of rent or buy, and of triage."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, LogLocator

from hedgecast.decide.rent_or_buy.backtesting import RentOrBuyBacktest
from hedgecast.decide.triage.backtesting import TriageBacktest
from hedgecast.online.backtesting import StreamBacktest
from hedgecast.report import canvas
from hedgecast.report.canvas import BLUE, GREY, VERMILION
from hedgecast.report.simple import plot_estimates


def _over_rows(backtest: StreamBacktest, stem: str, y: str, ax: Axes | None) -> Axes:
    is_dated = bool(backtest.history and backtest.history[0].time)
    ax = canvas.prepared(ax, "" if is_dated else "Rows so far", y)
    rows: Any = [mark.time or mark.rows for mark in backtest.history]
    for side, line, colour in (("before", "s--", VERMILION), ("after", "o-", BLUE)):
        values = [getattr(mark, f"{stem}_{side}") for mark in backtest.history]
        ax.plot(rows, values, line, color=colour, markersize=2.5, linewidth=1.2, label=side.title())
    if is_dated:
        canvas.dates_along(ax)
    else:
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        ax.set_xlim(left=0)
    return ax


def plot_error(backtest: StreamBacktest, *, ax: Axes | None = None) -> Axes:
    """The calibration error so far on the forecaster's cells, before and after, beside the promised bound."""
    ax = _over_rows(backtest, "error", "Calibration error so far", ax)
    if promised := [(mark.time or mark.rows, mark.bound) for mark in backtest.history if mark.bound is not None]:
        ax.plot(*zip(*promised, strict=True), ":", color="black", label="Bound")
    if any(mark.error_before > 0 for mark in backtest.history):
        ax.set_yscale("log")
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.minorticks_off()
    canvas.legend(ax, 3)
    return ax


def plot_brier(backtest: StreamBacktest, *, ax: Axes | None = None) -> Axes:
    """The Brier score of each stretch of the stream, before and after."""
    ax = _over_rows(backtest, "brier", "Brier score of each stretch", ax)
    canvas.legend(ax)
    return ax


def plot_rules(backtest: RentOrBuyBacktest, *, ax: Axes | None = None) -> Axes:
    """Each rent-or-buy rule's mean ratio, with its 95% interval, beside its bound where that is 2 or less."""
    ax = canvas.prepared(ax, "Mean ratio to hindsight")
    rules = backtest.rules
    places = canvas.rows_of(ax, [rule.name for rule in rules])
    values, margins = canvas.with_margins([rule.mean_ratio for rule in rules])
    ax.errorbar(values, places, xerr=margins, fmt="o", color=BLUE, label="Measured")
    bounds = [rule.bound if rule.bound and rule.bound <= 2 else float("nan") for rule in rules]
    ax.plot(bounds, places, "|", color=VERMILION, markersize=10, markeredgewidth=2, label="Bound")
    ax.axvline(1, color=GREY, linewidth=0.8)
    canvas.legend(ax)
    return ax


def plot_strategies(backtest: TriageBacktest, *, ax: Axes | None = None) -> Axes:
    """Each triage strategy's regret per job, with its 95% interval."""
    ax = canvas.prepared(ax, "Regret per job")
    places = canvas.rows_of(ax, [strategy.name for strategy in backtest.strategies])
    values, margins = canvas.with_margins([strategy.regret for strategy in backtest.strategies])
    ax.barh(places, values, 0.6, xerr=margins, color=[BLUE, *[GREY] * (len(values) - 1)], alpha=0.55)
    ax.set_xlim(left=0)
    ax.locator_params("x", nbins=5)
    return ax


def plot_models(backtest: RentOrBuyBacktest | TriageBacktest, *, ax: Axes | None = None) -> Axes:
    """How much more each model's decisions cost than the best one's, with paired 95% intervals."""
    return plot_estimates({model.name: model.gap for model in backtest.models}, "Gap to the best model", ax=ax)
