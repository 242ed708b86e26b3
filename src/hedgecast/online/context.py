"""The algorithm of a `Recalibrator` that has features, costs that vary by row, or several models' scores."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from hedgecast.decide.decision import Decision
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Bools, Floats, Ints, floats, on_working_scale, within_scale
from hedgecast.inputs.features import IS_NUMBER, Feature, is_label, label_key, number_spelled, read_features, read_value
from hedgecast.inputs.labels import LONG_ID, identity
from hedgecast.online.kernels import context as loops
from hedgecast.online.kernels import numbers as numbers_kernel
from hedgecast.online.kernels import tokens as token_table
from hedgecast.online.kernels.states import ContextState
from hedgecast.online.recalibration import WELL_KNOWN, Recalibration
from hedgecast.online.results import InputStatus
from hedgecast.saving import require, stored_array
from hedgecast.stream.algorithm import Assessment, Kernels
from hedgecast.stream.counts import Counts
from hedgecast.stream.layout import HUGE, Layout
from hedgecast.stream.records import RecordMaker
from hedgecast.stream.storing import Ranges

SLOTS = 1 << 19  # Of tokens. When they are full, the least informative are forgotten.
FEW_SLOTS = 1 << 12  # Where the only features are the columns of the costs.
SAMPLE = 512
STACK_VARIANCE = 0.02
MODEL_VARIANCE = 0.1
SUREST = 1e-6  # Another model's probability is kept this far from 0 and 1.
EARNED_SIGMAS = 3.0


class ContextRecalibration(Recalibration):
    """It takes the names of the `features` and of the `cost_features`, the number of `models`, and then the rest.

    A cost feature is a column that the costs name, and comes with the row's amounts. It decides the action, and so
    which rows matter and which are seen. The rest are the arguments of `Recalibration`.

    A value means the same however it is typed, so a label that spells a number is read as that number.

    Attributes
    ----------
    learned_as_labels : list of str
        The features of which an earlier release learned only labels. For those it is the other way round, and a whole
        number is read as a label, so that nothing learned is lost.
    """

    kernels = Kernels(
        loops.distribution, loops.issue, loops.update, loops.glimpse, loops.drop, loops.overrule, loops.act
    )

    def __init__(self, features: list[str], cost_features: list[str], models: int, *args: Any) -> None:
        self.features = features
        self.cost_features = cost_features
        self._n_features = count = len(features) + len(cost_features)
        self.takes_features = bool(features)
        self.n_models = models
        self.learned_as_labels: list[str] = []
        super().__init__(*args)
        slots = 1 + (SLOTS if features else FEW_SLOTS if cost_features else token_table.WAYS)
        self.state = ContextState(
            **self.state._asdict(),
            keys=np.zeros(slots, np.int64),
            tokens=np.zeros((slots, token_table.TOKEN_COLUMNS)),
            numbers=np.zeros((count + 1, numbers_kernel.MOMENTS.width)),
            swing=np.zeros(4),
            samples=np.zeros((count, SAMPLE)),
            windows=np.zeros((count, numbers_kernel.LATEST + SAMPLE)),
            labelled=np.zeros(count, np.int64),
            trust=np.zeros((count, 2, token_table.N_MEMORIES, 2)),
            stack=np.zeros((loops.MODELS + models + 1, loops.MODELS + models - 1)),
            worth=np.zeros((count + models - 1, 3)),
            pairs=np.zeros(loops.PAIRED * (loops.PAIRED + 1) // 2, np.int64),
        )
        self._forget_context()

    def start_record(self, score: Any, groups: Any, remember: bool) -> Floats:
        given = self.given_scores([score])[0] if self.n_models > 1 else None
        record = self._blank_context.copy()
        record[: self.core_width] = super().start_record(score if given is None else given[0], groups, remember)
        if given is not None:
            record[self.core_width + loops.MODELS : self._features_start] = self._disagreements(given[None])
        return record

    def start_records(self, p: Any, groups: Any, y: Any) -> RecordMaker:
        given = self.given_scores(p) if self.n_models > 1 else None
        start_cores = super().start_records(p if given is None else given[:, 0], groups, y)

        def start(rows: slice) -> Floats:
            records = start_cores(rows)
            records[:, self._cost_places] = self._blank_context[self._cost_places]
            if given is not None:
                records[:, self.core_width + loops.MODELS : self._features_start] = self._disagreements(given[rows])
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
            record[start + loops.LABEL], record[start + loops.NUMBER] = self._read_cell(name, features[name])

    def note_amounts(self, records: Floats, amounts: Floats) -> None:
        super().note_amounts(records, amounts)
        for start, column in self._columns_of_costs:
            records[:, start + loops.LABEL] = 0
            records[:, start + loops.NUMBER] = amounts[:, column].clip(-HUGE, HUGE)

    def feature_places(self) -> Ints:
        return np.add.outer(np.array(self._starts(), np.int64), [loops.LABEL, loops.NUMBER]).ravel()

    def are_same_features(self, first: Floats, second: Floats) -> bool:
        labels, values = np.reshape([first, second], (2, -1, 2)).transpose(2, 0, 1)
        labels = np.where(labels == loops.SPELLED, 0, labels)  # A number is the same if it came as text.
        return np.array_equal(*labels) and np.array_equal(*values)

    def feature_values(self, features: Floats) -> Floats:
        labels, values = features[:, loops.LABEL :: 2], features[:, loops.NUMBER :: 2]
        return np.where(labels > 0, labels, values)

    def feature_value_of(self, label: str) -> float:
        return label_key(identity(label))

    def feature_columns(self, features: Floats) -> dict[str, Floats]:
        endings = "_hash", ""
        return dict(zip((f"feature_{name}{end}" for name in self.features for end in endings), features.T, strict=True))

    def forget_features(self, records: Floats, is_theirs: Bools) -> None:
        state = self.state
        for record, marks in zip(records, is_theirs, strict=True):
            parts = record[self._features_start :].reshape(-1, loops.PER_FEATURE)
            for feature, own in enumerate(parts):
                loops.name_tokens(state, own, feature)
                _drop_number(state.samples[feature], own[loops.NUMBER])
                _drop_number(state.windows[feature, numbers_kernel.LATEST :], own[loops.NUMBER])
            slots = self._little_known(parts[: len(marks), loops.KEYS][marks])
            if slots:
                state.keys[[*slots, *self._little_known(state.pairs[: loops.name_pairs(state, record)])]] = 0

    def _little_known(self, keys: Floats | Ints) -> list[int]:
        """The slots of those of these tokens that have one, and little information."""
        slots = (token_table.find_slot(self.state, int(key)) for key in keys if key)
        return [slot for slot in slots if slot >= 0 and self.state.tokens[slot, token_table.WEIGHTS - 1] < WELL_KNOWN]

    def take_tracker_of(self, other: Any) -> None:
        super().take_tracker_of(other)
        if not isinstance(other, ContextRecalibration) or len(other.state.keys) != len(self.state.keys):
            return
        self.learned_as_labels = other.learned_as_labels
        for name in ("keys", "tokens", "swing", "stack"):
            getattr(self.state, name)[:] = getattr(other.state, name)
        shared = min(self._n_features, len(other.state.samples))  # An earlier release had no cost features.
        for name in ("numbers", "samples", "windows", "labelled", "trust"):
            getattr(self.state, name)[:shared] = getattr(other.state, name)[:shared]
        self.state.numbers[-1] = other.state.numbers[-1]

    def with_features(self, check_the_rest: Callable[[], RecordMaker], features: Any, y: Any) -> RecordMaker:
        if not self.features:
            return super().with_features(check_the_rest, features, y)
        columns = [self._read_column(*named) for named in read_features(features, y, self.features).items()]
        start_records = check_the_rest()

        def start(rows: slice) -> Floats:
            records = start_records(rows)
            for (column, places), first in zip(columns, self._starts(), strict=True):
                codes = column.codes[rows]
                records[:, first + loops.LABEL] = places[codes, 0]
                records[:, first + loops.NUMBER] = np.where(codes == IS_NUMBER, column.numbers[rows], places[codes, 1])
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
        return within_scale(np.where(np.isnan(given), given[:, :1], given), self.scale, "p")

    def main_scores(self, given: Floats) -> Floats:
        return given[:, 0] if self.n_models > 1 else given

    def warm_up(self, start_records: RecordMaker, outcomes: Ints) -> None:
        super().warm_up(start_records, outcomes)
        # History without its delays flatters the short memories, so the live stream must judge those afresh.
        self._doubt_the_weights()
        self.state.worth[:] = 0

    def track(self, records: Floats, outcomes: Ints) -> None:
        loops.warm_up(self.state, records, outcomes)

    def reset_tracker(self) -> None:
        super().reset_tracker()
        self._forget_context()

    def assess(self, counts: Counts) -> Assessment:
        names = [*self.features, *self.cost_features, *(f"model {number}" for number in range(2, self.n_models + 1))]
        inputs = [
            InputStatus(name, gain / max(rows, 1), gain > EARNED_SIGMAS * math.sqrt(squares))
            for name, (gain, squares, rows) in zip(names, self.state.worth.tolist(), strict=True)
        ]
        return replace(super().assess(counts), inputs=tuple(sorted(inputs, key=lambda each: -each.gain)))

    def ranges(self, counts: Counts) -> Ranges:
        return super().ranges(counts) | {
            "numbers": numbers_kernel.MOMENTS.range(),
            "swing": numbers_kernel.WEIGHTS_OF_MODELS.range(),
            "samples": (-HUGE, HUGE),
            "windows": (-HUGE, HUGE),
            "labelled": (0, 1),
            "trust": ([-HUGE, 0], HUGE),
            "stack": (-HUGE, HUGE),
            "worth": loops.WORTH.range(),
        }

    def dump(self, counts: Counts) -> dict[str, Any]:
        used = np.append(0, np.flatnonzero(self.state.keys))
        tokens = {"slots": used, "keys": self.state.keys[used], "tokens": self.state.tokens[used]}
        return (
            super().dump(counts)
            | tokens
            | {
                "learned_as_labels": self.learned_as_labels,
                "cost_features": self.cost_features,
            }
        )

    def restore(self, saved: dict[str, Any], counts: Counts) -> None:
        super().restore(saved, counts)
        counters = self.state.windows[:, : numbers_kernel.LATEST]
        require(((counters >= 0) & (counters < SAMPLE)).all(), "a feature's window is unsound")
        slots = stored_array(saved, "slots", (None,), 0, len(self.state.keys) - 1, np.int64)
        self.state.keys[slots] = stored_array(saved, "keys", slots.shape, 0, 2**53, np.int64)
        tokens = stored_array(saved, "tokens", (len(slots), token_table.TOKEN_COLUMNS), -HUGE, HUGE)
        require(
            (tokens[:, token_table.INFORMATION : token_table.WEIGHTS] >= 0).all(), "a token's information is negative"
        )
        self.state.tokens[slots] = tokens
        self.learned_as_labels = [name for name in self.features if name in saved["learned_as_labels"]]

    def _read_cell(self, name: str, value: Any) -> tuple[float, float]:
        """A value's LABEL and NUMBER in a record."""
        number, label = read_value(value, name)
        if is_label(number, label):
            return self._read_label(name, label)
        if name in self.learned_as_labels and number % 1 == 0:
            return self._read_label(name, identity(number))
        return 0.0, number

    def _read_column(self, name: str, column: Feature) -> tuple[Feature, Floats]:
        """A column, and the LABEL and NUMBER of each of its labels. The last row is for its numbers."""
        if name in self.learned_as_labels:
            column = column.as_labels(only_whole=True)
        return column, np.array([*(self._read_label(name, label) for label in column.labels), (0.0, 0.0)])

    def _read_label(self, name: str, label: str | None) -> tuple[float, float]:
        number = math.nan if name in self.learned_as_labels else number_spelled(label)
        if abs(number) < LONG_ID:
            return loops.SPELLED, number
        return label_key(label), math.inf if math.isnan(number) else number

    def _lay_out_records(self, decision: Decision | None) -> None:
        super()._lay_out_records(decision)
        self.record.field(-HUGE, HUGE, loops.MODELS + self.n_models - 1)  # The stack's inputs.
        self._features_start = self.record.part(Layout(*[loops.FEATURE] * self._n_features))
        self.record_width = self.record.width
        starts = np.arange(self._starts().stop, self.record_width, loops.PER_FEATURE)
        columns = decision.columns if decision else ()  # A later decision may name others.
        named = zip(self.cost_features, starts.tolist(), strict=True)
        self._columns_of_costs = [(start, columns.index(name)) for name, start in named if name in columns]
        self._cost_places = np.concatenate((starts + loops.LABEL, starts + loops.NUMBER))
        self._blank_context = np.zeros(self.record_width)
        self._blank_context[self._cost_places] = np.repeat([loops.ABSENT, np.inf], len(starts))

    def _starts(self) -> range:
        """Where the places of each of the `features` begin in a record. Those of the cost features follow."""
        end = self._features_start + len(self.features) * loops.PER_FEATURE
        return range(self._features_start, end, loops.PER_FEATURE)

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
        state.numbers[:, numbers_kernel.NUMBER_WEIGHTS :] = start
        state.swing[:] = start
        for array in (state.trust, state.stack, state.worth):
            array[:] = 0
        self._doubt_the_weights()

    def _doubt_the_weights(self) -> None:
        self.state.trust[..., token_table.VARIANCE] = loops.TRUST_VARIANCE
        self.state.stack[:-2] = np.diag([STACK_VARIANCE] * loops.MODELS + [MODEL_VARIANCE] * (self.n_models - 1))


def _drop_number(sample: Floats, number: float) -> None:
    """If only one row can have put a number in a sorted sample, let its neighbour stand in for it."""
    if len(places := np.flatnonzero(sample == number)) == 1:
        sample[places] = sample[places - 1 if places[0] else 1]
