"""What a ledger's rows lack if an earlier release stored them, and what stands in for that."""

import functools
import json
import math
import warnings
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from hedgecast.inputs.arrays import Bools, Floats, Ints
from hedgecast.kinds import Kind
from hedgecast.ledger.schema import NO_BATCH, StoredRows
from hedgecast.migrate.tables import UPGRADED_AT
from hedgecast.stream.settling import VOID
from hedgecast.stream.streaming import Streaming

if TYPE_CHECKING:
    from hedgecast.ledger.database import Database


class FirstKept(NamedTuple):
    """The first `id` and `batch` that were stored in format 3 or later.

    Before those, no action was stored, a repair kept nothing of what it replaced, and some features were written down
    differently.
    """

    id: float
    batch: float

    @classmethod
    def of(cls, database: "Database") -> Self:
        """A ledger's."""
        if database.version < 3:
            return cls(math.inf, math.inf)
        return cls(*json.loads(database.state(UPGRADED_AT).get(UPGRADED_AT, "[0, 0]")))

    def as_text(self, next_id: int, next_batch: int) -> dict[str, str]:
        """For a copy, which is in today's format."""
        return {UPGRADED_AT: json.dumps([min(self.id, next_id), min(self.batch, next_batch)])} if any(self) else {}


def issuers_of_old_rows(
    stored: StoredRows, first_kept: float, issuers: Iterable[tuple[float, Streaming]]
) -> Iterator[tuple[Ints, Streaming]]:
    """The places of the rows that have no stored action, with the forecaster whose costs were in force for them.

    Each of the `issuers` comes after the first id that it did not issue, oldest first.
    """
    is_left = stored.id < first_kept
    for before_id, forecaster in issuers if is_left.any() else ():
        own = np.flatnonzero(is_left & (stored.id < before_id))
        is_left[own] = False
        if len(own):
            yield own, forecaster


def lost_origin(current: Streaming) -> Streaming:
    """A fresh forecaster, for a ledger that began in format 1 and so did not keep its first one."""
    warnings.warn(
        "this ledger began in format 1, which kept neither a warm start nor a reset of the tracker, so it is "
        "relearned from its rows alone",
        stacklevel=1,
    )
    fresh = type(current)(**current.settings())
    fresh.stream.draws = fresh.algorithm.draws_from(current.stream.draws.entropy)
    return fresh


class Places:
    """Format 1 kept no outcome's place among the forecasts. They go by their times, unless they came last."""

    def __init__(self, database: "Database") -> None:
        self._database = database

    def informs(self, stored: StoredRows, has_outcome: Bools) -> Ints:
        """A copy of that column, with what is known of those."""
        informs = stored.informs.copy()
        if (has_no_place := has_outcome & (stored.outcome_batch == NO_BATCH)).any():
            last_id, last_time = self._last
            informs[has_no_place & (stored.known_at >= last_time)] = last_id + 1
        return informs

    @functools.cached_property
    def _last(self) -> Any:
        return self._database.rows("SELECT max(id), max(issued_at) FROM forecasts WHERE batch IS NULL")[0]


def with_todays_void(outcomes: Floats, kind: Kind) -> Floats:
    """Formats 2 and 3 wrote -2 for a void, in the journal and in open rows. They had no kind with such an outcome."""
    return outcomes if kind.lowest < 0 else np.where(outcomes == -2, VOID, outcomes)
