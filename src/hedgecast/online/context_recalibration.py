"""The algorithm of a `Recalibrator` that has features, costs that vary by row, or several models' scores."""

from typing import Any

import numpy as np
import scipy

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, Ints, floats, on_working_scale, within_scale
from hedgecast.online.guarded import Setup
from hedgecast.online.kernels import with_context as loops
from hedgecast.online.kernels.context import MODELS
from hedgecast.online.kernels.states import ContextState
from hedgecast.online.recalibration import Recalibration
from hedgecast.stream.algorithm import Kernels
from hedgecast.stream.records import RecordMaker

SUREST = 1e-6  # Another model's probability is kept this far from 0 and 1.


class ContextRecalibration(Recalibration):
    """It has one head. Its groups are no features, since each has a shift of its own in the tracker."""

    kernels = Kernels(
        loops.distribution, loops.issue, loops.update, loops.glimpse, loops.drop, loops.overrule, loops.act
    )

    N_HEADS = 1

    def __init__(self, setup: Setup, cells: int, models: int) -> None:
        self.n_models = models
        super().__init__(setup, cells)
        self.state = ContextState(**self.state._asdict(), **self._fresh_context())
        self._forget_context()

    def track(self, records: Floats, outcomes: Ints) -> None:
        loops.warm_up(self.state, records, outcomes)


class SeveralModels(ContextRecalibration):
    """Each row has a score from each model, side by side."""

    def start_record(self, score: Any, groups: Any, remember: bool) -> Floats:
        given = self.given_scores([score])
        record = super().start_record(given[0, 0], groups, remember)
        record[self._models_at] = self._disagreements(given)
        return record

    def start_records(self, p: Any, groups: Any, y: Any) -> RecordMaker:
        given = self.given_scores(p)
        start_cores = super().start_records(given[:, 0], groups, y)

        def start(rows: slice) -> Floats:
            records = start_cores(rows)
            records[:, self._models_at] = self._disagreements(given[rows])
            return records

        return start

    def given_scores(self, p: Any) -> Floats:
        given = floats(p if p is not None else np.nan, "p")
        if given.ndim != 2 or given.shape[1] != self.n_models:
            raise InputError(
                f"this forecaster takes {self.n_models} models' scores per row, not shape {given.shape[1:]}"
            )
        # A further model that has no score for a row is taken to agree with the first.
        return within_scale(np.where(np.isnan(given), given[:, :1], given), self.scale, "p")

    def main_scores(self, given: Floats) -> Floats:
        return given[:, 0]

    @property
    def _models_at(self) -> slice:
        return slice(self.core_width + MODELS, self._features_start)

    def _disagreements(self, given: Floats) -> Floats:
        """Each further model's logit, less the first's."""
        values, scale = on_working_scale(given, self.scale)
        most = scipy.special.logit(1 - SUREST)
        logits = np.clip(values if scale == "logit" else scipy.special.logit(values), -most, most)
        return np.asarray(logits[:, 1:] - logits[:, :1])
