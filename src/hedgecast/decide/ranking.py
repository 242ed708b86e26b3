"""Models side by side, ranked by what acting on each has cost."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.sample import Sample
from hedgecast.measure.decomposition import decomposition_of
from hedgecast.measure.dependence import INDEPENDENT, Dependence
from hedgecast.measure.intervals import Estimate, estimate


@dataclass(frozen=True)
class Ranked:
    """A model's mean `loss` in a backtest, its paired `gap` to the first, and its Brier score with two parts."""

    name: Any
    loss: Estimate
    gap: Estimate
    brier: float
    sharpness: float
    miscalibration: float


def rank(
    losses: dict[Any, Floats], samples: dict[Any, Sample], dependence: Dependence = INDEPENDENT
) -> tuple[Ranked, ...]:
    """The models, lowest mean loss first."""
    order = sorted(losses, key=lambda name: losses[name].mean())
    parts = {name: decomposition_of(sample, "brier", "isotonic") for name, sample in samples.items()}
    return tuple(
        Ranked(
            name,
            estimate(losses[name], None, dependence),
            estimate(losses[name] - losses[order[0]], None, dependence),
            parts[name].score,
            parts[name].sharpness,
            parts[name].miscalibration,
        )
        for name in order
    )


def named_columns(models: Any, name: str) -> dict[Any, Any]:
    """A mapping or a data frame as a dictionary of columns. A single column goes by `name`."""
    if hasattr(models, "columns"):
        return {key: models[key] for key in models.columns}
    return dict(models) if isinstance(models, Mapping) else {name: models}
