"""A Spark frame's columns, as the executors get them in Arrow batches."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from hedgecast.tables.names import find_column

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

Names = str | Sequence[str]


def places_of(frame: "DataFrame", names: Names) -> list[str]:
    """The number of each column, as `by_number` names it."""
    wanted = [names] if isinstance(names, str) else names
    return [str(find_column(name, frame.columns, "the frame")) for name in wanted]


def by_number(frame: "DataFrame") -> "DataFrame":
    """Columns go by number while we work, since Spark reads dots and backticks in a name as syntax."""
    return frame.toDF(*map(str, range(len(frame.columns))))


def values_of(column: Any) -> Any:
    """An Arrow column as an array, with decimals as floats."""
    return (column.cast(pa.string()).cast(pa.float64()) if pa.types.is_decimal(column.type) else column).to_numpy(
        zero_copy_only=False
    )


def is_filled(column: Any) -> Any:
    """Whether each cell holds a value."""
    return ~values_of(column.is_null(nan_is_null=True))


def has_forecast(batch: Any, names: list[str]) -> Any:
    """Whether each row has any of these scores."""
    return np.logical_or.reduce([is_filled(batch[name]) for name in names])


def scores_in(batch: Any, names: list[str]) -> Any:
    """These columns side by side."""
    return np.column_stack([values_of(batch[name]) for name in names])
