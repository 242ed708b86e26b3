"""What the fronts of the two recalibrators of probabilities share."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from hedgecast.decide.decision import Decision
from hedgecast.inputs.arrays import READABLE, Scale, aligned, plain
from hedgecast.inputs.features import feature_names
from hedgecast.inputs.labels import Classes, Label
from hedgecast.inputs.options import choice
from hedgecast.inputs.spans import Span
from hedgecast.online.exploring import Exploring
from hedgecast.online.forecaster import Forecaster, outcomes_for, records_for
from hedgecast.online.guarded import Guarded, Setup
from hedgecast.online.pacing import Pacing
from hedgecast.stream.groups import Groups


class Recalibrating(Forecaster):
    """It checks and keeps the settings that `Recalibrator` describes, and a subclass makes an algorithm of them."""

    algorithm: Guarded

    def __init__(
        self,
        decision: Decision | None,
        groups: str | Sequence[str] | None,
        features: str | Sequence[str] | None,
        scale: Scale,
        explore: float | None,
        explore_up_to: float | None,
        capacity: Mapping[Any, int] | None,
        period: Span | None,
        **waiting: Any,
    ) -> None:
        self.decision = decision
        exploring = Exploring.of(decision, explore, explore_up_to)
        self.explore = exploring.share if exploring else None
        self.explore_up_to = plain(explore_up_to)
        pacing = Pacing.of(decision, capacity, period)
        self.capacity = pacing.capacity if pacing else None
        self.period = pacing.period if pacing else None
        self.groups = Groups(groups).attributes or None
        self.features = feature_names(features) or None
        self.scale = choice(scale, "scale", READABLE)
        cost_features = [name for name in (decision.columns if decision else ()) if name not in (self.features or ())]
        super().__init__(self._new_algorithm(self._setup(cost_features)), **waiting)

    def restore_state(self, state: dict[str, Any]) -> None:
        self.learn_from_costs(feature_names(state.get("cost_features") or None))  # They are its first decision's.
        super().restore_state(state)

    def learn_from_costs(self, cost_features: list[str]) -> None:
        """Internal. For a fresh one: take just these columns of the costs as features."""
        if cost_features != self.algorithm.cost_features:
            self.run(self._new_algorithm(self._setup(cost_features)))

    @abstractmethod
    def _new_algorithm(self, setup: Setup) -> Guarded:
        """A fresh one."""

    def _setup(self, cost_features: list[str]) -> Setup:
        exploring = Exploring.of(self.decision, self.explore, self.explore_up_to, bool(self.capacity))
        pacing = Pacing.of(self.decision, self.capacity, self.period)
        inputs = Groups(self.groups), self.features or [], cost_features
        return Setup(self.decision, *inputs, self.scale, exploring, pacing)

    def _warm_up(
        self, p: Any, y: Any, groups: Any, features: Any, data: Any, pos_label: Label | None, classes: Classes | None
    ) -> None:
        codes = outcomes_for(self.algorithm, p, y, pos_label, classes)
        aligned(p=p, y=y)
        amounts = None if data is None else self.amounts_in(data, y)
        self.algorithm.warm_up(records_for(self.algorithm, p, groups, features, y, amounts), codes)
