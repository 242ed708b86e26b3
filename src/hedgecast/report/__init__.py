"""The report's plots, one function each. Each draws on `ax=`, by default the current axes, and returns them.

Those of an audit also take a mapping from names to audits, to draw several together.

>>> import hedgecast as hc
>>> from matplotlib.figure import Figure
>>> plot_reliability(hc.audit([0, 1, 1], [0.2, 0.6, 0.9]), ax=Figure().subplots()).get_xlabel()
'Forecast'
"""

from hedgecast.report.audits import (
    plot_costs,
    plot_decomposition,
    plot_groups,
    plot_periods,
    plot_reliability,
    plot_roc,
    plot_scores,
    plot_value,
)
from hedgecast.report.backtests import plot_brier, plot_error, plot_models, plot_rules, plot_strategies

__all__ = [
    "plot_brier",
    "plot_costs",
    "plot_decomposition",
    "plot_error",
    "plot_groups",
    "plot_models",
    "plot_periods",
    "plot_reliability",
    "plot_roc",
    "plot_rules",
    "plot_scores",
    "plot_strategies",
    "plot_value",
]
