"""The studies' pictures."""

from pathlib import Path

from matplotlib.axes import Axes

from hedgecast.inputs import InputError
from hedgecast.report import canvas
from hedgecast.report.backtests import plot_rules
from hedgecast.report.canvas import BLUE, GREEN, GREY, ORANGE, PURPLE, VERMILION
from hedgecast.saving import replacing
from hedgecast.theory import sepsis
from hedgecast.theory.rent_or_buy import RentOrBuyStudy

RULES = {
    "break-even": (GREY, "x"),
    "binary": (ORANGE, "v"),
    "conformal": (PURPLE, "D"),
    "calibrated": (VERMILION, "s"),
    "randomized": (GREEN, "^"),
    "learned": (BLUE, "o"),
}


def plot_sepsis(study: sepsis.SepsisStudy, rates: str, reveal: float, *, ax: Axes | None = None) -> Axes:
    """The regret of each predictor and threshold, as the high weight grows."""
    ax = canvas.prepared(ax, f"Weight ratio, high to low ({rates} rates, θ = {reveal})", "Regret per job")
    for arm in sepsis.ARMS:
        cells = [c for c in study.cells if (c.rates, c.reveal, c.predictor, c.threshold) == (rates, reveal, *arm)]
        colour, marker = (BLUE, "o") if arm[0] == "calibrated" else (VERMILION, "s")
        values, margins = canvas.with_margins([cell.regret for cell in cells])
        line = marker + ("-" if arm[1] == "optimal" else ":")
        ratios = [cell.high / sepsis.LOW for cell in cells]
        ax.errorbar(ratios, values, margins, fmt=line, color=colour, markersize=3, label=", ".join(arm))
    ax.set_ylim(bottom=0)
    canvas.legend(ax)
    return ax


def plot_prices(study: RentOrBuyStudy, *, ax: Axes | None = None) -> Axes:
    """Each rule's mean ratio, across prices."""
    ax = canvas.prepared(ax, "Break-even time", "Mean ratio to hindsight")
    tests = sorted(study.by_price, key=lambda test: test.break_even)
    prices = [test.break_even for test in tests]
    for name, (colour, marker) in RULES.items():
        values, margins = canvas.with_margins([r.mean_ratio for test in tests for r in test.rules if r.name == name])
        ax.errorbar(prices, values, margins, color=colour, marker=marker, fillstyle="none", label=name)
    ax.set_xscale("log")
    ax.minorticks_off()
    ax.set_xticks(prices, [f"{price:g}" for price in prices])
    canvas.legend(ax, 3)
    return ax


def save_study(study: sepsis.SepsisStudy | RentOrBuyStudy, path: Path) -> None:
    """Draw a study's results to a PNG, SVG or PDF file."""
    kind = path.suffix.lower().removeprefix(".")
    if kind not in ("png", "svg", "pdf"):
        raise InputError(f"cannot draw {path}: end its name in .png, .svg or .pdf")
    rows, columns = (len(sepsis.RATES), len(sepsis.REVEALS)) if isinstance(study, sepsis.SepsisStudy) else (1, 2)
    with canvas.sheet(columns * canvas.WIDTH, rows * canvas.HEIGHT) as figure, replacing(path) as draft:
        grid = figure.subplots(rows, columns, squeeze=False)
        if isinstance(study, RentOrBuyStudy):
            plot_prices(study, ax=grid[0, 0])
            plot_rules(study.high_variance, ax=grid[0, 1]).set_xlabel("Mean ratio, high-variance case")
        else:
            for row, rates in zip(grid, sepsis.RATES, strict=True):
                for ax, reveal in zip(row, sepsis.REVEALS, strict=True):
                    plot_sepsis(study, rates, reveal, ax=ax)
        figure.savefig(draft, format=kind, dpi=130)
