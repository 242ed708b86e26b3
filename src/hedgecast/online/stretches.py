"""A log as a backtest of a forecaster takes it: a stretch of checked rows at a time."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.clusters import Clusters
from hedgecast.inputs.features import Feature
from hedgecast.inputs.labels import Coded


@dataclass(frozen=True)
class Stretch:
    """Consecutive rows of a log. An outcome of -1 is not known yet, and one of 0.5 counts as half a yes.

    `scored` has the outcomes to judge by, where those are not the ones to learn from.
    """

    p: Floats
    y: NDArray[Any]
    groups: dict[str, Coded] | None
    clusters: Clusters | None
    issued_at: NDArray[Any] | None
    known_at: Any
    features: dict[str, Feature] | None = None
    settle_at: Any = None
    data: dict[str, Floats] | None = None
    scored: NDArray[Any] | None = None
    weights: Floats | None = None

    def take(self, rows: Any) -> "Stretch":
        """Some of the rows."""

        def part(column: Any) -> Any:
            if isinstance(column, dict):
                return {name: part(labels) for name, labels in column.items()}
            return None if column is None else getattr(column, "iloc", column)[rows]

        return Stretch(**part(vars(self)))
