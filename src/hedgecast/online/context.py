"""What a recalibrator of any kind does with its rows' features: reading them, and keeping what it learns of them."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import Bools, Floats, Ints
from hedgecast.inputs.features import IS_NUMBER, Feature, is_label, label_key, number_spelled, read_features, read_value
from hedgecast.inputs.labels import LONG_ID, identity
from hedgecast.online.kernels import context as loops
from hedgecast.online.kernels import heads
from hedgecast.online.kernels import numbers as numbers_kernel
from hedgecast.online.kernels import tokens as token_table
from hedgecast.online.kernels.states import Context
from hedgecast.online.results import InputStatus
from hedgecast.saving import require, stored_array
from hedgecast.stream.algorithm import Algorithm
from hedgecast.stream.counts import Counts
from hedgecast.stream.groups import Groups
from hedgecast.stream.layout import HUGE, Layout
from hedgecast.stream.records import RecordMaker
from hedgecast.stream.storing import Ranges

# The slots for tokens, which the heads share out. When they are full, the least informative are forgotten.
SLOTS = 1 << 19
GROUP_SLOTS = 1 << 16  # Where the only labels are groups.
FEW_SLOTS = 1 << 12  # Where the only features are the columns of the costs.
FEWEST_SLOTS = 1 << 8  # Of one head.
SAMPLE = 512
LONGEST_REMEMBERED = 200  # Of a label, in letters.
STACK_VARIANCE = 0.02
MODEL_VARIANCE = 0.1
# The stack's first weight on the settled model, given groups. From 0, one group's fault is mended slowly.
GROUP_TRUST = 0.7
EARNED_SIGMAS = 3.0
# The information on a label, about that of 100 rows at even odds, from which it is taken for no one person's. A lower
# one leaves more labels after an erasure, and a higher one loses more of what was learned.
WELL_KNOWN = 25.0


class Contextual(Algorithm):
    """That part of an algorithm. Its state has the arrays of a `Context` for each of its `n_heads`, end to end.

    A value means the same however it is typed, so a label that spells a number is read as that number.

    Attributes
    ----------
    features, cost_features : list of str
        A cost feature is a column that the costs name, and comes with the row's amounts. It decides the action, and so
        which rows matter and which are seen.
    learned_as_labels : list of str
        The features of which an earlier release learned only labels. For those it is the other way round, and a whole
        number is read as a label, so that nothing learned is lost.
    blank_record : array of float
        What every record starts from.
    """

    blank_record: Floats

    def read_features(self, features: Any) -> list[float]:
        if not self.features:
            return super().read_features(features)
        given = features if hasattr(features, "keys") else {}
        found: list[float] = []
        for name in self.features:
            if name not in given:
                missing = [name for name in self.features if name not in given]
                raise InputError(f"features= must be a mapping that gives each of {self.features}, but lacks {missing}")
            found += self._read_cell(name, features[name])
        return found

    def _note_cost_features(self, cells: Floats, amounts: Any) -> None:
        for start, column in self._columns_of_costs:
            amount = amounts[column]
            cells[start + loops.LABEL] = 0
            cells[start + loops.NUMBER] = (
                amount if type(amount) is float and abs(amount) <= HUGE else np.clip(amount, -HUGE, HUGE)
            )

    def feature_places(self) -> Ints:
        return self._feature_places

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
        for context in self._contexts():
            start = self._features_start - context.stack.shape[1]
            for record, marks in zip(records, is_theirs, strict=True):
                _forget_row(context, record[start : self._features_end], marks)

    def with_features(self, check_the_rest: Callable[[], RecordMaker], features: Any, y: Any) -> RecordMaker:
        if not self.features:
            return super().with_features(check_the_rest, features, y)
        columns = [self._read_column(*named) for named in read_features(features, y, self.features).items()]
        start_records = check_the_rest()

        def start(rows: slice) -> Floats:
            records = start_records(rows)
            for (column, places), first in zip(columns, self._starts, strict=True):
                codes = column.codes[rows]
                records[:, first + loops.LABEL] = places[codes, 0]
                records[:, first + loops.NUMBER] = np.where(codes == IS_NUMBER, column.numbers[rows], places[codes, 1])
            return records

        return start

    def _take_inputs(self, features: list[str], cost_features: list[str], attributes: list[str]) -> None:
        """The groups of these `attributes` serve as features too."""
        self.features = features
        self.cost_features = cost_features
        self._attributes = attributes
        self._n_features = len(features) + len(cost_features) + len(attributes)
        self.takes_features = bool(features)
        self.learned_as_labels: list[str] = []

    def _add_context(self, record: Layout, n_heads: int, head: Layout, cost_columns: Sequence[str]) -> None:
        """End a record with a part for each head. The features are written into the first."""
        limits.within(n_heads * self._n_features, limits.HEAD_FEATURES, "features times classes or levels", "use fewer")
        self.n_heads = n_heads
        part = Layout(head)
        part.field(-HUGE, HUGE, loops.MODELS + self.n_models - 1)  # The stack's inputs.
        self._features_start = record.width + part.part(Layout(*[loops.FEATURE] * self._n_features))
        self._features_end = record.width + part.width
        record.part(Layout(*[part] * n_heads))
        self.record_width = record.width
        starts = range(self._features_start, self._features_end, loops.PER_FEATURE)
        self._starts = starts[: len(self.features)]
        self._feature_places: Ints = np.add.outer(np.array(self._starts, np.int64), [loops.LABEL, loops.NUMBER]).ravel()
        of_costs = starts[len(self.features) :][: len(self.cost_features)]
        # A later decision may name other columns.
        named = zip(self.cost_features, of_costs, strict=True)
        self._columns_of_costs = [(start, cost_columns.index(name)) for name, start in named if name in cost_columns]
        self._labels_of_groups = np.array(starts[len(starts) - len(self._attributes) :], np.int64) + loops.LABEL
        self.blank_record = np.zeros(self.record_width)
        for start in starts[len(self.features) :]:
            self.blank_record[[start + loops.LABEL, start + loops.NUMBER]] = loops.ABSENT, np.inf

    def _add_heads(self, record: Layout, size: int, cost_columns: Sequence[str]) -> None:
        """The same for a vector of this size. It has no heads unless there is something for them to learn from."""
        self._add_context(record, size if self._n_features else 0, heads.HEAD, cost_columns)

    def _blank_records(self, count: int) -> Floats:
        records = np.zeros((count, self.record_width))
        filled = np.flatnonzero(self.blank_record)
        records[:, filled] = self.blank_record[filled]
        return records

    def _fresh_context(self) -> dict[str, Any]:
        """Its arrays of a new state. They need `_forget_context` before they are used."""
        count = self._n_features
        in_all = SLOTS if self.features else GROUP_SLOTS if self._attributes else FEW_SLOTS
        slots = 1 + (max(in_all >> (self.n_heads - 1).bit_length(), FEWEST_SLOTS) if count else token_table.WAYS)
        inputs = loops.MODELS + self.n_models - 1
        shapes = {
            "keys": (slots,),
            "tokens": (slots, token_table.TOKEN_COLUMNS),
            "numbers": (count + 1, numbers_kernel.MOMENTS.width),
            "swing": (heads.SWING,),
            "samples": (count, SAMPLE),
            "windows": (count, numbers_kernel.LATEST + SAMPLE),
            "labelled": (count,),
            "trust": (count, 2, token_table.N_MEMORIES, 2),
            "stack": (inputs + 2, inputs),
            "worth": (count + self.n_models - 1, loops.WORTH.width),
            "pairs": (loops.PAIRED * (loops.PAIRED + 1) // 2,),
        }
        return {
            name: np.zeros((self.n_heads * rows, *rest), np.int64 if name in ("keys", "labelled", "pairs") else float)
            for name, (rows, *rest) in shapes.items()
        }

    def _contexts(self) -> list[Context]:
        """Each head's own view of the state."""
        arrays = (np.split(getattr(self.state, name), self.n_heads) for name in Context._fields if self.n_heads)
        return [Context(*own) for own in zip(*arrays, strict=True)]

    def _forget_context(self) -> None:
        start = [0, token_table.START_VARIANCES[0], 0, token_table.START_VARIANCES[1]]
        for context in self._contexts():
            context.keys[np.flatnonzero(context.keys)] = 0
            context.tokens[0] = 0
            context.tokens[0, token_table.WEIGHTS :] = start
            context.numbers[:, numbers_kernel.NUMBER_WEIGHTS :] = start
            context.swing[:] = start
            context.trust[:] = context.stack[:] = 0
            context.stack[-1, loops.ADDITIVE] = GROUP_TRUST * bool(self._attributes)
        self._doubt_the_weights()

    def _doubt_the_weights(self) -> None:
        """History without its delays flatters the short memories, so the live stream must judge those afresh."""
        for context in self._contexts():
            context.trust[..., token_table.VARIANCE] = loops.TRUST_VARIANCE
            context.stack[:-2] = np.diag([STACK_VARIANCE] * loops.MODELS + [MODEL_VARIANCE] * (self.n_models - 1))
            context.worth[:] = 0

    def _take_context_of(self, other: Any) -> None:
        if not (self.n_heads and other.n_heads and len(other.state.keys) == len(self.state.keys)):
            return
        self.learned_as_labels = other.learned_as_labels
        for own, theirs in zip(self._contexts(), other._contexts(), strict=True):  # noqa: SLF001
            for name in ("keys", "tokens", "swing", "stack"):
                getattr(own, name)[:] = getattr(theirs, name)
            shared = min(len(own.samples), len(theirs.samples))  # An earlier release had no cost features.
            for name in ("numbers", "samples", "windows", "labelled", "trust"):
                getattr(own, name)[:shared] = getattr(theirs, name)[:shared]
            own.numbers[-1] = theirs.numbers[-1]

    def _knows_label_well(self, groups: Groups, number: int) -> bool:
        """For a group that serves as a feature: whether any head has much information on it."""
        attribute, _ = next(itertools.islice(groups.numbers, number - 1, None))
        key = token_table.key_of(self._n_features - len(groups.attributes) + attribute, 0, float(number))
        slots = ((context, token_table.find_slot(context, int(key))) for context in self._contexts())
        return any(slot >= 0 and context.tokens[slot, token_table.WEIGHTS - 1] >= WELL_KNOWN for context, slot in slots)

    def _worth_of_inputs(self) -> tuple[InputStatus, ...]:
        """With several heads, each figure is their mean."""
        if not self.n_heads:
            return ()
        models = (f"model {number}" for number in range(2, self.n_models + 1))
        names = [*self.features, *self.cost_features, *self._attributes, *models]
        sums = self.state.worth.reshape(self.n_heads, len(names), loops.WORTH.width).sum(axis=0)
        # The heads' gains move together, so the noise in their sum is taken at its most.
        inputs = [
            InputStatus(name, gain / max(rows, 1), gain > EARNED_SIGMAS * math.sqrt(self.n_heads * squares))
            for name, (gain, squares, rows) in zip(names, sums.tolist(), strict=True)
        ]
        return tuple(sorted(inputs, key=lambda each: -each.gain))

    def ranges(self, counts: Counts) -> Ranges:
        if not self.n_heads:
            return {}
        return {
            "numbers": numbers_kernel.MOMENTS.range(),
            "swing": Layout(*[numbers_kernel.WEIGHTS_OF_MODELS] * self.n_heads).range(),
            "samples": (-HUGE, HUGE),
            "windows": (-HUGE, HUGE),
            "labelled": (0, 1),
            "trust": ([-HUGE, 0], HUGE),
            "stack": (-HUGE, HUGE),
            "worth": loops.WORTH.range(),
        }

    def dump(self, counts: Counts) -> dict[str, Any]:
        if not self.n_heads:
            return super().dump(counts)
        keys = self.state.keys
        used = np.union1d(np.arange(0, len(keys), len(keys) // self.n_heads), np.flatnonzero(keys))
        tokens = {"slots": used, "keys": keys[used], "tokens": self.state.tokens[used]}
        names = {"learned_as_labels": self.learned_as_labels, "cost_features": self.cost_features}
        return super().dump(counts) | tokens | names

    def restore(self, saved: dict[str, Any], counts: Counts) -> None:
        super().restore(saved, counts)
        if not self.n_heads:
            return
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
        if type(value) is str and len(value) <= LONGEST_REMEMBERED:
            return _cell_of_text(value, name in self.learned_as_labels)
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
        return _cell_of_label(label, name in self.learned_as_labels)


def _cell_of_label(label: str | None, is_only_a_label: bool) -> tuple[float, float]:
    number = math.nan if is_only_a_label else number_spelled(label)
    if abs(number) < LONG_ID:
        return loops.SPELLED, number
    return label_key(label), math.inf if math.isnan(number) else number


@functools.lru_cache(1 << 16)
def _cell_of_text(text: str, is_only_a_label: bool) -> tuple[float, float]:
    """Hashing a label takes as long as the rest of a round, and most labels come again."""
    return _cell_of_label(identity(text), is_only_a_label)


def _forget_row(context: Context, part: Floats, is_theirs: Bools) -> None:
    features = part[context.stack.shape[1] :].reshape(-1, loops.PER_FEATURE)
    for feature, own in enumerate(features):
        loops.name_tokens(context, own, feature)
        _drop_number(context.samples[feature], own[loops.NUMBER])
        _drop_number(context.windows[feature, numbers_kernel.LATEST :], own[loops.NUMBER])
    if slots := _little_known(context, features[: len(is_theirs), loops.KEYS][is_theirs]):
        context.keys[[*slots, *_little_known(context, context.pairs[: loops.name_pairs(context, part)])]] = 0


def _little_known(context: Context, keys: Floats | Ints) -> list[int]:
    """The slots of those of these tokens that have one, and little information."""
    slots = (token_table.find_slot(context, int(key)) for key in keys if key)
    return [slot for slot in slots if slot >= 0 and context.tokens[slot, token_table.WEIGHTS - 1] < WELL_KNOWN]


def _drop_number(sample: Floats, number: float) -> None:
    """If only one row can have put a number in a sorted sample, let its neighbour stand in for it."""
    if len(places := np.flatnonzero(sample == number)) == 1:
        sample[places] = sample[places - 1 if places[0] else 1]
