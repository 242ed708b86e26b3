"""Choosing among models that forecast quantiles of the same outcomes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgecast.backtesting.concluding import GainConclusion
from hedgecast.backtesting.runner import Backtest, Backtested, Policy, Standing, read_weights
from hedgecast.decide.quantity import QuantityDecision
from hedgecast.decide.ranking import named_columns
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import aligned, floats
from hedgecast.inputs.quantiles import LARGEST, pinball_losses, read_levels, read_quantiles
from hedgecast.measure.dependence import dependence_of
from hedgecast.measure.quantile_audit import in_order
from hedgecast.measure.quantile_scores import read_outcomes
from hedgecast.saving import require


@dataclass(frozen=True, repr=False)
class QuantileComparison(Backtested):
    """Models of quantiles, ranked on the rows that they all have.

    Attributes
    ----------
    conclusion : {"better", "no gain that matters", "cannot tell"}
        On the first model, against all the others.
    models : tuple of Standing
        Best first. Each has its `name`, its mean `loss`, and its `gap` to the first.
    measure : str
        The pinball loss or, given a decision, its cost.
    rows, left_out : int
        The rows that they all have, and the rest.
    """

    conclusion: GainConclusion
    models: tuple[Standing, ...]
    measure: str
    rows: int
    left_out: int


def compare_quantiles(
    y: Any,
    models: Any,
    levels: Any,
    decision: QuantityDecision | None,
    data: Any,
    clusters: Any,
    times: Any,
    sample_weight: Any,
) -> QuantileComparison:
    """`compare`, for quantiles."""
    checked = read_levels(levels)
    outcomes = read_outcomes(y)
    is_shared = np.ones(len(outcomes), bool)
    given = {}
    for name, q in named_columns(models, "models").items():
        try:
            aligned(y=y, q=q)
            values = floats(q, "q")
            is_shared &= ~np.isnan(values).reshape(len(values), -1).any(axis=1)
            given[name] = read_quantiles(np.where(np.isnan(values), 0, values), len(checked))
        except InputError as error:
            raise InputError(f"model {name!r}: {error}") from None
    require(len(given) > 1, "models must map the names of two models or more to their quantiles")
    require(is_shared.any(), "no row has a forecast from every model: compare fewer at a time")
    rows = np.flatnonzero(is_shared)
    amounts = None if decision is None else decision.amounts_in(data, y)
    policies = []
    for name, quantiles in given.items():
        losses = pinball_losses(outcomes, quantiles, checked)
        if decision is not None:
            losses = decision.costs_of(outcomes, decision.amounts_for(quantiles, checked, -LARGEST, amounts), amounts)
        crossed = int(np.count_nonzero((np.diff(quantiles[rows]) < 0).any(axis=1)))
        policies.append(Policy(name, losses[rows], {"Rows that cross": crossed}))
    runner = Backtest(
        read_weights(y, sample_weight, rows), in_order(dependence_of(y, rows, clusters, times), len(rows))
    )
    policies.sort(key=lambda policy: runner.mean(policy.losses))
    measure = "pinball loss" if decision is None else "cost"
    found = runner.standings(f"Mean {measure}", policies, on_trial=policies[0], rivals=policies[1:])
    return QuantileComparison(
        found.conclusion, found.policies, measure, len(rows), len(outcomes) - len(rows), standings=found
    )
