"""Buy times from a row's features, by boosting the cost itself. It needs the `boost` extra."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hedgecast.calibrate.trees import AS_ZERO, QUIET, FeatureTable, as_text, raw_scores, trained
from hedgecast.decide.objective import CostObjective
from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.errors import import_extra
from hedgecast.inputs.features import Feature
from hedgecast.saving import require, stored_array

TIMES_EACH_SIDE = 8  # Of the break-even time.
WIDEST = 30.0  # How far from it they reach, if the cap allows.
HELD_SHARE = 0.25
FEWEST_ROWS = 200
MOST_ROUNDS = 200
PATIENCE = 15
HEAD_START = 0.001  # In raw score, so that without trees the buy time that is best for all the rows wins.
TREES = {
    "learning_rate": 0.3,
    "num_leaves": 31,
    "min_data_in_leaf": 50,
    "feature_fraction": 0.8,
    "feature_pre_filter": False,  # LightGBM would fail if that left it no feature.
    "metric": "None",
}


@dataclass(frozen=True)
class BoostedTimes:
    """The `times` to choose from, the raw scores that they `start` with, and the `trees` that add to those."""

    features: FeatureTable
    times: Floats
    start: Floats
    trees: str
    takes_score: bool

    @classmethod
    def fitted(cls, columns: dict[str, Feature], score: Floats | None, times: Floats, costs: Floats, seed: int) -> Self:
        """Learn from each row's cost at each time. The latest rows say how many rounds are worth having."""
        lightgbm = import_extra("lightgbm", "boost")
        features = FeatureTable.fitted_to(columns)
        table = features.of(columns, np.zeros(len(costs)) if score is None else score)
        options = TREES | QUIET | {"num_class": len(times), "seed": seed}

        def rows(part: slice, start: Floats, like: Any = None) -> Any:
            scores = np.tile(start, (len(table[part]), 1))
            own = {"init_score": scores, "categorical_feature": features.categorical, "params": options}
            return lightgbm.Dataset(table[part], np.zeros(len(scores)), like, **own)

        def start_for(part: slice) -> Floats:
            means = costs[part].mean(axis=0)
            return np.asarray(HEAD_START * (means.min() - means) / (np.ptp(means) or 1))

        rounds = 0
        if len(costs) >= FEWEST_ROWS and len(times) > 1 and _varies(np.where(np.abs(table) <= AS_ZERO, 0, table)):
            earlier = slice(None, cut := int(len(costs) * (1 - HELD_SHARE)))
            start = start_for(earlier)
            train = rows(earlier, start)
            tried = trained(
                options | {"objective": CostObjective(costs[earlier])},
                train,
                MOST_ROUNDS,
                [rows(slice(cut, None), start, train)],
                feval=CostObjective(costs[cut:]).metric,
                callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
            )
            has_gained = tried.best_score["valid_0"]["cost"] < costs[cut:, start.argmax()].mean()
            rounds = tried.best_iteration if has_gained else 0
        start = start_for(slice(None))
        trees = ""
        if rounds:
            everything = options | {"objective": CostObjective(costs)}
            trees = as_text(trained(everything, rows(slice(None), start), rounds))
        return cls(features, times, start, trees, score is not None)

    @classmethod
    def restored(cls, state: dict[str, Any], span: tuple[float, float]) -> Self:
        """Take back what `dump` gave."""
        features = FeatureTable(state["features"], state["labels"])
        times = stored_array(state, "times", (None,), *span)
        trees = state["trees"]
        require(
            len(times) and (trees == "" or features.booster(trees).num_model_per_iteration() == len(times)),
            "its trees are for other times",
        )
        return cls(features, times, stored_array(state, "start", times.shape), trees, bool(state["takes_score"]))

    def dump(self) -> dict[str, Any]:
        """As plain values and arrays."""
        return vars(self) | {"features": self.features.names, "labels": self.features.labels}

    def buy_times(self, columns: dict[str, Feature], score: Floats | None) -> Floats:
        """The time of the highest score, for each row."""
        require(
            (score is not None) == self.takes_score,
            f"this was fitted {'with' if self.takes_score else 'without'} a score",
        )
        table = self.features.of(columns, np.zeros(len(next(iter(columns.values())))) if score is None else score)
        if not self.trees:
            return np.full(len(table), self.times[self.start.argmax()])
        added = raw_scores(self.features.booster(self.trees), table)
        return np.asarray(self.times[(self.start + added).argmax(axis=1)])


def times_within(b: float, earliest: float, latest: float) -> Floats:
    """Buy times that are evenly spread in their logarithm, with the break-even time among them."""
    steps = np.arange(-TIMES_EACH_SIDE, TIMES_EACH_SIDE + 1) / TIMES_EACH_SIDE
    return np.unique(np.clip(b * min(latest / b, WIDEST) ** steps, earliest, latest))


def _varies(table: Floats) -> bool:
    """Whether some column can part the earlier rows. LightGBM fails if none can."""
    ordered = np.sort(np.nan_to_num(table[: int(len(table) * (1 - HELD_SHARE))], nan=-np.inf), axis=0)
    least = int(TREES["min_data_in_leaf"])  # type: ignore[call-overload]
    return bool((ordered[least] != ordered[-least - 1]).any())
