"""Labels of clusters, such as games or days, turned into numbers that are the same on every machine."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.features import Feature
from hedgecast.inputs.labels import Coded, factorize, label_column
from hedgecast.inputs.trials import Trials
from hedgecast.jit import kernel

KEY_BITS = 52  # A float64 holds every whole number of this size.


@dataclass(frozen=True)
class Clusters:
    """A column of cluster labels, each replaced by a hash of its text.

    Attributes
    ----------
    keys : array of float
        For each label, a whole number below `2**KEY_BITS`. The labels 7, 7.0 and "7" share a key.
    codes : array of int
        For each row, the place of its label in `keys`.
    """

    keys: Floats
    codes: Ints

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.keys, self.codes[rows])

    def without_unused(self) -> Self:
        """The same rows, without the keys that none of them has."""
        used = np.bincount(self.codes, minlength=len(self.keys)) > 0
        if used.all():
            return self
        return type(self)(self.keys[used], (np.cumsum(used) - 1)[self.codes])


def joined(parts: list[Any]) -> Any:
    """The batches of one column, one after another. Clusters and coded labels keep their form."""
    if isinstance(parts[0], Clusters):
        keys, codes = np.unique(np.concatenate([part.keys[part.codes] for part in parts]), return_inverse=True)
        return Clusters(keys, codes)
    if isinstance(parts[0], Trials):
        return Trials(joined([part.yeses for part in parts]), joined([part.trials for part in parts]))
    if isinstance(parts[0], Feature):
        return Feature.joined(parts)
    if isinstance(parts[0], dict):
        return {name: joined([part[name] for part in parts]) for name in parts[0]}
    if isinstance(parts[0], Coded):
        places: dict[Any, int] = {}
        recoded = [
            np.array([places.setdefault(x, len(places)) for x in part.labels], int)[part.codes] for part in parts
        ]
        return Coded(list(places), np.concatenate(recoded))
    return np.concatenate(parts)


def read_clusters(values: Any) -> Clusters:
    """Read a column of labels. Rows whose label is missing form one cluster, which is the cautious reading."""
    if isinstance(values, Clusters):
        return values
    labels, codes = _distinct_labels(values)
    return Clusters(_keys_of(labels), codes)


def _distinct_labels(values: Any) -> tuple[Any, Ints]:
    """An Arrow array of labels, and each row's place in it. Arrow does this ten times faster than Python."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if not hasattr(values, "__arrow_c_stream__") and not isinstance(values, pa.Array):
        values = label_column(values, "clusters")
    if isinstance(values, np.ndarray) and values.dtype.kind == "i":
        # Whole numbers that lie close together are their own codes.
        least = int(values.min())
        most = int(values.max())
        if most - least < len(values):
            return pa.array(np.arange(least, most + 1)), np.subtract(values, least, dtype=np.int64)
    try:
        column = values.to_arrow() if hasattr(values, "to_arrow") else values
        if not isinstance(column, pa.Array | pa.ChunkedArray):
            column = pa.array(column, from_pandas=True)
        if isinstance(column, pa.ChunkedArray):
            column = column.combine_chunks()
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        encoded = pc.dictionary_encode(column, null_encoding="encode")
        return encoded.dictionary.cast(pa.large_string()), encoded.indices.to_numpy().astype(np.int64)
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        # Labels of several types, or of a type that Arrow lacks.
        labels, codes = factorize(values, "clusters")
        return pa.array([None if label is None else str(label) for label in labels], pa.large_string()), codes


def _keys_of(labels: Any) -> Floats:
    import pyarrow as pa
    import pyarrow.compute as pc

    texts = labels.cast(pa.large_string()).fill_null("")
    if not pa.types.is_integer(labels.type) and pc.any(pc.ends_with(texts, ".0")).as_py():
        texts = pc.replace_substring_regex(texts, r"^(-?\d+)\.0$", r"\1")
    _, offsets, characters = texts.buffers()
    bounds = np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    return _hashes(np.frombuffer(characters or b"", np.uint8).copy(), bounds.copy())


@kernel
def _hashes(characters: NDArray[np.uint8], bounds: Ints) -> Floats:
    """FNV-1a of each text, then a multiply and shift that spreads similar texts over the high bits."""
    keys = np.empty(len(bounds) - 1)
    for label in range(len(keys)):
        state = np.uint64(0xCBF29CE484222325)
        for place in range(bounds[label], bounds[label + 1]):
            state = (state ^ np.uint64(characters[place])) * np.uint64(0x100000001B3)
        state = (state ^ (state >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        keys[label] = state >> np.uint64(64 - KEY_BITS)
    return keys
