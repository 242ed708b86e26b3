"""The algorithm of a `Recalibrator` that has features, or several models' scores."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import RANGES, Floats, Ints, floats, numbers, on_working_scale
from hedgecast.inputs.features import IS_NUMBER, label_key, read_features, read_value
from hedgecast.online.algorithm import Assessment, Counts, Kernels, Ranges, RecordMaker
from hedgecast.online.kernels import context as loops
from hedgecast.online.kernels import tokens as token_table
from hedgecast.online.recalibration import HUGE, WARM_UP_ROWS, Recalibration
from hedgecast.online.results import InputStatus
from hedgecast.saving import require, stored_array

SLOTS = 1 << 19  # Of tokens. When they are full, the least informative are forgotten.
SAMPLE = 512
STACK_VARIANCE = 0.02
MODEL_VARIANCE = 0.1
SUREST = 1e-6  # Another model's probability is kept this far from 0 and 1.
EARNED_SIGMAS = 3.0


class ContextRecalibration(Recalibration):
    """It takes the names of the `features`, the number of `models`, and then the arguments of `Recalibration`."""

    kernels = Kernels(loops.distribution, loops.issue, loops.update, loops.glimpse)

    def __init__(self, features: list[str], models: int, *args: Any) -> None:
        super().__init__(*args)
        self.features = features
        self.takes_features = bool(features)
        self.n_models = models
        self._core_width = self.record_width
        self._features_start = self._core_width + loops.MODELS + models - 1
        self.record_width = self._features_start + len(features) * loops.PER_FEATURE
        slots = 1 + (SLOTS if features else token_table.WAYS)
        self.state = loops.State(
            **self.state._asdict(),
            keys=np.zeros(slots, np.int64),
            tokens=np.zeros((slots, token_table.TOKEN_COLUMNS)),
            numbers=np.zeros((len(features) + 1, loops.NUMBER_WEIGHTS + 4)),
            samples=np.zeros((len(features), SAMPLE)),
            trust=np.zeros((len(features), 2, token_table.N_MEMORIES, 2)),
            stack=np.zeros((loops.MODELS + models + 1, loops.MODELS + models - 1)),
            worth=np.zeros((len(features) + models - 1, 3)),
            pairs=np.zeros(loops.PAIRED * (loops.PAIRED + 1) // 2, np.int64),
        )
        self._forget_context()

    def start_record(self, score: Any, groups: Any, remember: bool) -> Floats:
        given = self.given_scores([score])[0] if self.n_models > 1 else None
        record = np.zeros(self.record_width)
        record[: self._core_width] = super().start_record(score if given is None else given[0], groups, remember)
        if given is not None:
            record[self._core_width + loops.MODELS : self._features_start] = self._disagreements(given[None])
        return record

    def start_records(self, p: Any, groups: Any, y: Any) -> RecordMaker:
        given = self.given_scores(p) if self.n_models > 1 else None
        start_cores = super().start_records(p if given is None else given[:, 0], groups, y)

        def start(rows: slice) -> Floats:
            records = start_cores(rows)
            if given is not None:
                records[:, self._core_width + loops.MODELS : self._features_start] = self._disagreements(given[rows])
            return records

        return start

    def note_features(self, record: Floats, features: Any) -> None:
        if not self.features:
            super().note_features(record, features)
            return
        missing = [name for name in self.features if not hasattr(features, "keys") or name not in features]
        if missing:
            raise InputError(f"features= must be a mapping that gives each of {self.features}, but lacks {missing}")
        for name, start in zip(self.features, self._starts(), strict=True):
            number, label = read_value(features[name], name)
            record[start + loops.LABEL] = label_key(label) if math.isnan(number) else 0.0
            record[start + loops.NUMBER] = math.inf if math.isnan(number) else number

    def feature_places(self) -> Ints:
        return np.add.outer(np.array(self._starts(), np.int64), [loops.LABEL, loops.NUMBER]).ravel()

    def with_features(self, check_the_rest: Callable[[], RecordMaker], features: Any, y: Any) -> RecordMaker:
        if not self.features:
            return super().with_features(check_the_rest, features, y)
        columns = list(read_features(features, y, self.features).values())
        keys = [np.array([*map(label_key, column.labels), 0.0]) for column in columns]
        start_records = check_the_rest()

        def start(rows: slice) -> Floats:
            records = start_records(rows)
            for column, key, first in zip(columns, keys, self._starts(), strict=True):
                codes = column.codes[rows]
                records[:, first + loops.LABEL] = key[codes]
                records[:, first + loops.NUMBER] = np.where(codes == IS_NUMBER, column.numbers[rows], np.inf)
            return records

        return start

    def given_scores(self, p: Any) -> Floats:
        if self.n_models == 1:
            return super().given_scores(p)
        given = floats(p if p is not None else np.nan, "p")
        if given.ndim != 2 or given.shape[1] != self.n_models:
            raise InputError(
                f"this forecaster takes {self.n_models} models' scores per row, not shape {given.shape[1:]}"
            )
        # A further model that has no score for a row is taken to agree with the first.
        return numbers(
            np.where(np.isnan(given), given[:, :1], given), "p", *RANGES.get(self.scale, (-math.inf, math.inf))
        )

    def main_scores(self, given: Floats) -> Floats:
        return given[:, 0] if self.n_models > 1 else given

    def group_numbers_in(self, records: Floats) -> Ints:
        return super().group_numbers_in(records[:, : self._core_width])

    def warm_up(self, start_records: RecordMaker, outcomes: Ints) -> None:
        for start in range(0, len(outcomes), WARM_UP_ROWS):
            rows = slice(start, min(start + WARM_UP_ROWS, len(outcomes)))
            loops.warm_up(self.state, start_records(rows), outcomes[rows])
        # History without its delays flatters the short memories, so the live stream must judge those afresh.
        self.even_out_maps()
        self._doubt_the_weights()
        self.state.worth[:] = 0

    def reset_tracker(self) -> None:
        super().reset_tracker()
        self._forget_context()

    def assess(self, counts: Counts) -> Assessment:
        names = [*self.features, *(f"model {number}" for number in range(2, self.n_models + 1))]
        inputs = [
            InputStatus(name, gain / max(rows, 1), gain > EARNED_SIGMAS * math.sqrt(squares))
            for name, (gain, squares, rows) in zip(names, self.state.worth.tolist(), strict=True)
        ]
        return replace(super().assess(counts), inputs=tuple(sorted(inputs, key=lambda each: -each.gain)))

    def ranges(self, counts: Counts) -> Ranges:
        return super().ranges(counts) | {
            "numbers": ([0, -HUGE, 0, *[-HUGE, 0] * 2], [2.0**62, HUGE, HUGE**3, *[HUGE] * 4]),
            "samples": (-HUGE, HUGE),
            "trust": ([-HUGE, 0], HUGE),
            "stack": (-HUGE, HUGE),
            "worth": ([-HUGE, 0, 0], HUGE),
        }

    def record_range(self) -> tuple[Floats, Floats]:
        ends = np.tile([-HUGE, HUGE], (self.record_width, 1))
        ends[: self._core_width] = np.transpose(super().record_range())
        for start in self._starts():
            ends[start + loops.NUMBER, 1] = np.inf
            ends[[start + loops.LABEL, start + loops.KEYS, start + loops.KEYS + 1]] = 0, 2.0**53
        return ends[:, 0], ends[:, 1]

    def dump(self, counts: Counts) -> dict[str, Any]:
        used = np.append(0, np.flatnonzero(self.state.keys))
        return super().dump(counts) | {"slots": used, "keys": self.state.keys[used], "tokens": self.state.tokens[used]}

    def restore(self, saved: dict[str, Any], counts: Counts) -> None:
        super().restore(saved, counts)
        slots = stored_array(saved, "slots", (None,), 0, len(self.state.keys) - 1, np.int64)
        self.state.keys[slots] = stored_array(saved, "keys", slots.shape, 0, 2**53, np.int64)
        tokens = stored_array(saved, "tokens", (len(slots), token_table.TOKEN_COLUMNS), -HUGE, HUGE)
        require(
            (tokens[:, token_table.INFORMATION : token_table.WEIGHTS] >= 0).all(), "a token's information is negative"
        )
        self.state.tokens[slots] = tokens

    def _starts(self) -> range:
        """Where each feature's places begin in a record."""
        return range(self._features_start, self.record_width, loops.PER_FEATURE)

    def _disagreements(self, given: Floats) -> Floats:
        """Each further model's logit, less the first's."""
        values, scale = on_working_scale(given, self.scale)
        most = scipy.special.logit(1 - SUREST)
        logits = np.clip(values if scale == "logit" else scipy.special.logit(values), -most, most)
        return np.asarray(logits[:, 1:] - logits[:, :1])

    def _forget_context(self) -> None:
        state = self.state
        state.keys[np.flatnonzero(state.keys)] = 0
        state.tokens[0] = 0
        start = [0, token_table.START_VARIANCES[0], 0, token_table.START_VARIANCES[1]]
        state.tokens[0, token_table.WEIGHTS :] = start
        state.numbers[:, loops.NUMBER_WEIGHTS :] = start
        for array in (state.trust, state.stack, state.worth):
            array[:] = 0
        self._doubt_the_weights()

    def _doubt_the_weights(self) -> None:
        self.state.trust[..., token_table.VARIANCE] = loops.TRUST_VARIANCE
        self.state.stack[:-2] = np.diag([STACK_VARIANCE] * loops.MODELS + [MODEL_VARIANCE] * (self.n_models - 1))
