"""Models side by side, ranked by what acting on each has cost."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hedgecast.backtesting.runner import Backtest, Policy
from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.sample import Sample
from hedgecast.measure.decomposition import decomposition_of
from hedgecast.measure.intervals import Estimate


@dataclass(frozen=True)
class Ranked:
    """A model's mean `loss` in a backtest, its paired `gap` to the first, and its Brier score with two parts."""

    name: Any
    loss: Estimate
    gap: Estimate
    brier: float
    sharpness: float
    miscalibration: float


def rank(backtest: Backtest, models: list[Policy], samples: dict[Any, Sample]) -> tuple[Ranked, ...]:
    """The models, lowest mean loss first. `samples` has each one's probabilities, by name."""
    models = sorted(models, key=lambda model: backtest.mean(model.losses))
    found = []
    for model in models:
        parts = decomposition_of(samples[model.name], "brier", "isotonic")
        loss = backtest.estimate(model.losses)
        gap = backtest.gap(model, models[0])
        found.append(Ranked(model.name, loss, gap, parts.score, parts.sharpness, parts.miscalibration))
    return tuple(found)


def weighted(y: Ints, p: Floats, weights: Floats | None) -> Sample:
    """Checked rows, without any that have no weight."""
    return Sample(y, p) if weights is None else Sample(y, p, weights / weights.max()).take(weights > 0)


def named_columns(models: Any, name: str) -> dict[Any, Any]:
    """A mapping or a data frame as a dictionary of columns. A single column goes by `name`."""
    if hasattr(models, "columns"):
        return {key: models[key] for key in models.columns}
    return dict(models) if isinstance(models, Mapping) else {name: models}
