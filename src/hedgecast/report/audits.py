"""Plots of an audit, or of several together."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, TypeAlias

import numpy as np
import scipy
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats
from hedgecast.measure.audit import Audit
from hedgecast.measure.costs import CostCurve
from hedgecast.measure.ranking import RocCurve
from hedgecast.measure.reliability import ReliabilityCurve
from hedgecast.report import canvas
from hedgecast.report.canvas import BLUE, GREEN, GREY, ORANGE, PURPLE, VERMILION
from hedgecast.views.blocks import formatted
from hedgecast.views.phrases import group_name

Audits: TypeAlias = Audit | Mapping[str, Audit]

STYLES = ((BLUE, "o", "-"), (VERMILION, "s", "--"), (GREEN, "^", "-."), (ORANGE, "D", ":"), (PURPLE, "v", "-"))
RARE = 0.05
MOST_GROUPS = 12


def _each(results: Any) -> Iterator[tuple[str, Any, tuple[str, str, str]]]:
    """The last is drawn in blue, so that "after" looks as a single result does."""
    named = list(results.items()) if isinstance(results, Mapping) else [("", results)]
    for i, (name, result) in enumerate(named):
        yield canvas.label(name), result, STYLES[(len(named) - 1 - i) % len(STYLES)]


def _curve(result: Audit | ReliabilityCurve) -> ReliabilityCurve:
    return result.curve if isinstance(result, Audit) else result


def _logit_span(results: Any, logit: bool | None) -> tuple[float, float] | None:
    """The range of a logit axis, if one is wanted. By default it is where most forecasts are near 0 or 1."""
    curves = [_curve(result) for _, result, _ in _each(results)]
    forecasts, rows = (np.concatenate([getattr(c, name) for c in curves]) for name in ("forecast", "rows"))
    inside = forecasts[(forecasts > 0) & (forecasts < 1)]
    if logit is None:
        logit = len(inside) > 0 and rows @ (np.minimum(forecasts, 1 - forecasts) < RARE) > 0.6 * rows.sum()
    if not logit:
        return None
    ends = scipy.special.logit(np.array([inside.min(initial=0.5), inside.max(initial=RARE)]))
    low, high = scipy.special.expit(np.clip(ends, -12, 12) + np.array([-1.5, 1.5]))
    return float(low), float(high)


def _probability_axis(ax: Axes, which: str, span: tuple[float, float] | None) -> None:
    if span is None:
        ax.set(**{f"{which}lim": (-0.02, 1.02)})
        return
    tails = 10.0 ** np.arange(-6, 0)
    ticks = [t for t in (*tails, 0.5, *1 - tails[::-1]) if span[0] <= t <= span[1]]
    ticks = ticks[:: len(ticks) // 7 + 1]
    ax.set(**{f"{which}scale": "logit", f"{which}lim": span})
    axis = getattr(ax, f"{which}axis")
    axis.set_ticks(ticks, [f"{t:.6f}".rstrip("0") for t in ticks])
    axis.set_ticks([], minor=True)


def _within(values: Floats, span: tuple[float, float] | None) -> Floats:
    return values if span is None else np.clip(values, *span)


def plot_reliability(audit: Audits | ReliabilityCurve, *, logit: bool | None = None, ax: Axes | None = None) -> Axes:
    """The observed rate against the forecast, with the band that covers every bin at once.

    `logit` stretches both ends of the axes, for rare events. There, a rate of 0 sits on the frame.

    Parameters
    ----------
    audit : Audit, or a mapping of names to audits
        What to draw.
    logit : bool, optional
        Whether to stretch both ends of the axis. By default, if most forecasts lie near 0 or 1.
    ax : matplotlib Axes, optional
        Where to draw. By default, on the current axes."""
    ax = canvas.prepared(ax, "Forecast", "Observed rate")
    span = _logit_span(audit, logit)
    ax.plot(span or (0, 1), span or (0, 1), ":", color=GREY, label="Calibrated")
    for name, result, (colour, marker, dash) in _each(audit):
        curve = _curve(result)
        x, y, low, high = (_within(v, span) for v in (curve.forecast, curve.observed, curve.low, curve.high))
        ax.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
        ax.vlines(x, low, high, color=colour, alpha=0.8, linewidth=1)
        text = name or "Observed"
        ax.plot(x, y, marker + dash, color=colour, markersize=4, linewidth=1.2, label=text, clip_on=False)
    for which in "xy":
        _probability_axis(ax, which, span)
    canvas.legend(ax, 3)
    return ax


def plot_scores(audit: Audits, *, logit: bool | None = None, ax: Axes | None = None) -> Axes:
    """A histogram of the forecasts. On a `logit` axis, the end bars hold all that lies beyond them.

    Parameters
    ----------
    audit : Audit, or a mapping of names to audits
        What to draw.
    logit : bool, optional
        Whether to stretch both ends of the axis. By default, if most forecasts lie near 0 or 1.
    ax : matplotlib Axes, optional
        Where to draw. By default, on the current axes."""
    ax = canvas.prepared(ax, "Forecast", "Share of rows")
    span = _logit_span(audit, logit)
    edges = np.arange(26) / 25
    if span is not None:
        low, high = scipy.special.logit(span)
        edges = scipy.special.expit(low + (high - low) * edges)
    for name, result, (colour, _, dash) in _each(audit):
        spread = result.spread
        shares = np.histogram(np.clip(spread.score, *edges[[0, -1]]), edges, weights=spread.weight)[0]
        ax.stairs(shares / spread.weight.sum(), edges, color=colour, fill=True, alpha=0.2)
        ax.stairs(shares / spread.weight.sum(), edges, color=colour, linestyle=dash, label=name)
    _probability_axis(ax, "x", span)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    if isinstance(audit, Mapping):
        canvas.legend(ax, 3)
    return ax


def plot_decomposition(audit: Audits, *, ax: Axes | None = None) -> Axes:
    """From the score of knowing only the base rate, down by sharpness and up by miscalibration, to the Brier score."""
    ax = canvas.prepared(ax, "Brier score")
    results = list(_each(audit))
    places = canvas.rows_of(ax, ["Uncertainty", "− Sharpness", "+ Miscalibration", "= Brier score"])
    height = 0.7 / len(results)
    for i, (name, a, (colour, _, _)) in enumerate(results):
        sizes = [a.uncertainty, a.sharpness, a.miscalibration, a.brier]
        floor = a.uncertainty - a.sharpness
        bars = ax.barh(
            places - 0.35 + (i + 0.5) * height, sizes, 0.9 * height, [0, floor, floor, 0], color=colour, label=name
        )
        ax.bar_label(bars, list(map(formatted, sizes)), padding=3)
    ax.set_xlim(0, 1.45 * max(max(a.uncertainty, a.brier) for _, a, _ in results) or 1)
    ax.locator_params("x", nbins=4)
    if isinstance(audit, Mapping):
        canvas.legend(ax, 3)
    return ax


def plot_groups(audit: Audits, *, ax: Axes | None = None) -> Axes:
    """The worst groups' calibration errors. A hollow mark is a group whose gap could be noise."""
    results = list(_each(audit))
    labels = [group.label for group in results[0][1].groups[:MOST_GROUPS]]
    if not labels:
        raise InputError("this audit has no groups: pass groups= to audit")
    ax = canvas.prepared(ax, "Calibration error, in points", "Group")
    ax.xaxis.set_major_formatter(PercentFormatter(1, symbol=""))
    places = dict(zip(labels, canvas.rows_of(ax, list(map(group_name, labels))), strict=True))
    for name, result, (colour, marker, _) in results:
        shown = [group for group in result.groups if group.label in places]
        fills = [colour if group.conclusion == "miscalibrated" else "white" for group in shown]
        errors = [g.calibration_error for g in shown]
        heights = [places[g.label] for g in shown]
        ax.scatter(errors, heights, c=fills, marker=marker, edgecolors=colour, label=name, clip_on=False)
    ax.set_xlim(0, 1.1 * ax.get_xlim()[1])
    ax.locator_params("x", nbins=4)
    if isinstance(audit, Mapping):
        canvas.legend(ax, 3)
    return ax


def plot_costs(audit: Audits | CostCurve, *, logit: bool | None = None, ax: Axes | None = None) -> Axes:
    """The cost of acting at each threshold t, where a false alarm costs t and a miss 1 − t.

    For one audit, the gap to the best threshold in hindsight is shaded. A decision's thresholds are marked.
    If it has just one, the plot shows that decision's own costs instead.

    Parameters
    ----------
    audit : Audit, or a mapping of names to audits
        What to draw.
    logit : bool, optional
        Whether to stretch both ends of the axis. By default, if most forecasts lie near 0 or 1.
    ax : matplotlib Axes, optional
        Where to draw. By default, on the current axes."""
    if all(isinstance(each, Audit) and each.decision and each.decision.table for _, each, _ in _each(audit)):
        return _plot_own_costs(audit, _logit_span(audit, logit), ax)
    ax = canvas.prepared(ax, "Threshold for acting, t", "Relative cost")
    span = ((1e-4, 1 - 1e-4) if logit else None) if isinstance(audit, CostCurve) else _logit_span(audit, logit)
    for name, result, (colour, _, dash) in _each(audit):
        costs = result if isinstance(result, CostCurve) else result.costs
        ax.plot(costs.threshold, costs.cost, dash, color=colour, label=name or "As given")
    if not isinstance(audit, Mapping):
        ax.plot(costs.threshold, costs.recalibrated_cost, "--", color=GREY, linewidth=1, label="In hindsight")
        ax.fill_between(costs.threshold, costs.recalibrated_cost, costs.cost, color=ORANGE, alpha=0.4, linewidth=0)
    if isinstance(result, Audit) and result.decision:
        for i, threshold in enumerate(result.decision.thresholds[:MOST_GROUPS]):
            ax.axvline(threshold, color="black", linestyle=":", linewidth=1, label=None if i else "Your decision")
    _probability_axis(ax, "x", span)
    ax.set_ylim(bottom=0)
    canvas.legend(ax, 3)
    return ax


def _plot_own_costs(audits: Any, span: tuple[float, float] | None, ax: Axes | None) -> Axes:
    sign = -1 if all(each.decision.cost < 0 for _, each, _ in _each(audits)) else 1
    ax = canvas.prepared(ax, "Act from this probability on", "Gain per row" if sign < 0 else "Cost per row")
    for name, result, (colour, marker, dash) in _each(audits):
        bins = result.spread
        waiting, acting = (
            np.array(result.decision.table) @ [bins.weight - bins.positive, bins.positive] / bins.weight.sum()
        )
        costs = acting.sum() + np.cumsum(waiting - acting) - (waiting - acting)
        shown = np.unique(np.linspace(0, len(costs) - 1, 400).astype(int))
        ax.plot(_within(bins.score[shown], span), sign * costs[shown], dash, color=colour, label=name)
        own = result.decision.thresholds[0], sign * result.decision.cost
        ax.plot(*own, marker, color=colour)
        ax.annotate(formatted(own[1]), own, (4, -15), textcoords="offset points", color=colour)
    ax.axvline(own[0], color="black", linestyle=":", linewidth=1, label="Your threshold")
    ax.margins(y=0.2)
    _probability_axis(ax, "x", span)
    canvas.legend(ax, 3)
    return ax


def plot_periods(audit: Audits, *, ax: Axes | None = None) -> Axes:
    """The mean forecast in each period, against the observed rate and its 95% interval."""
    results = list(_each(audit))
    periods = results[0][1].periods
    if not periods:
        raise InputError("this audit has no periods: pass times= to audit")
    ax = canvas.prepared(ax, "", "Rate")
    starts = [period.start for period in periods]
    size = 4 if len(periods) <= 40 else 0
    ax.fill_between(starts, [p.low for p in periods], [p.high for p in periods], color=GREY, alpha=0.2, linewidth=0)
    ax.plot(starts, [p.observed for p in periods], "D-", color="black", markersize=size, linewidth=1, label="Observed")
    for name, result, (colour, marker, dash) in results:
        forecasts = [period.forecast for period in result.periods]
        ax.plot(
            starts, forecasts, marker + dash, color=colour, markersize=size, linewidth=1.2, label=name or "Forecast"
        )
    if isinstance(starts[0], datetime):
        canvas.dates_along(ax)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    canvas.legend(ax, 3)
    return ax


def plot_roc(audit: Audits | RocCurve, *, ax: Axes | None = None) -> Axes:
    """The share of the yeses that each threshold catches, against the share of the noes."""
    ax = canvas.prepared(ax, "False positive rate", "True positive rate")
    ax.plot((0, 1), (0, 1), ":", color=GREY, label="Guessing")
    for name, result, (colour, _, dash) in _each(audit):
        curve = result if isinstance(result, RocCurve) else result.roc
        if curve is None:
            raise InputError("this audit has no ROC curve, since only one outcome occurs")
        ax.plot(curve.false_positive_rate, curve.true_positive_rate, dash, color=colour, label=name or "The forecasts")
    canvas.legend(ax, 3)
    return ax


def plot_value(audit: Audits | CostCurve, *, logit: bool | None = None, ax: Axes | None = None) -> Axes:
    """The relative value at each threshold: 1 for perfect forecasts, and 0 for knowing only the base rate.

    Parameters
    ----------
    audit : Audit, or a mapping of names to audits
        What to draw.
    logit : bool, optional
        Whether to stretch both ends of the axis. By default, if most forecasts lie near 0 or 1.
    ax : matplotlib Axes, optional
        Where to draw. By default, on the current axes."""
    ax = canvas.prepared(ax, "Threshold for acting", "Relative value")
    span = ((1e-4, 1 - 1e-4) if logit else None) if isinstance(audit, CostCurve) else _logit_span(audit, logit)
    ax.axhline(0, color=GREY, linewidth=0.8)
    for name, result, (colour, _, dash) in _each(audit):
        costs = result if isinstance(result, CostCurve) else result.costs
        ax.plot(costs.threshold, costs.relative_value, dash, color=colour, label=name)
    _probability_axis(ax, "x", span)
    ax.set_ylim(-0.25, 1)
    if isinstance(audit, Mapping):
        canvas.legend(ax, 3)
    return ax
