"""A ledger's open forecasts, as a stream's store."""

from itertools import compress
from typing import Any

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.ledger.store import Database, unpacked
from hedgecast.online.pending import Rows
from hedgecast.online.settling import AT_ONCE, UNKNOWN, Closing
from hedgecast.online.stream import Stream


class DatabaseStore:
    """The `Store` of one call to a ledger.

    A forecaster that was warmed up may have brought open forecasts of its own. Those have no keys, so they stay in
    its memory, and are in no history.

    Attributes
    ----------
    scores, known : dict
        By id, the stored score of each forecast that has been loaded, and when its outcome was known.
    closed : list of (Rows, Closing)
        The ledger's own forecasts that have closed, in that order, for the caller to put on record.
    """

    def __init__(self, database: Database, stream: Stream) -> None:
        self.database = database
        self.stream = stream
        self.scores: dict[int, Any] = {}
        self.known: dict[int, float] = {}
        self.closed: list[tuple[Rows, Closing]] = []
        self._keyless = np.empty(0, np.int64)

    def load(self, ids: Ints) -> Rows:
        """Those of these forecasts that are open."""
        return self._checked(self.database.open_among(ids))

    def take_due(self, before: float, width: int) -> Rows:
        keyless = self.stream.memory.take_due(before, width)
        self._keyless = keyless.id
        return keyless + self._checked(self.database.open_before(before))

    def keep(self, rows: Rows, due_at: Floats) -> None:
        keyless = np.isin(rows.id, self._keyless)
        self.stream.memory.keep(rows.take(keyless), due_at[keyless])
        self.database.add_open(rows.id[~keyless], due_at[~keyless], rows.record[~keyless])

    def note_closed(self, rows: Rows, closing: Closing, places: Ints) -> None:
        own = places[~np.isin(rows.id[places], self._keyless)]
        self.closed.append((rows.take(own), closing.take(own)))

    def _checked(self, found: list[tuple[Any, ...]]) -> Rows:
        """A kernel trusts its records, so those from a file are checked first."""
        algorithm = self.stream.algorithm
        if not found:
            return Rows.of_entries([], algorithm.record_width)
        try:
            ids, issued, known, outcomes, records, settle_at, deadlines, scores = zip(*found, strict=True)
            # The rows of one file may have been written by different releases.
            widths = np.array(list(map(len, records)))
            upgraded = np.empty((len(ids), algorithm.record_width))
            for width in np.unique(widths):
                upgraded[widths == width] = algorithm.upgraded(unpacked(list(compress(records, widths == width))))
            due_at = np.where(unpacked(deadlines) == AT_ONCE, AT_ONCE, unpacked(known))
            rows = Rows(np.array(ids), unpacked(issued), due_at, np.array(outcomes), upgraded, unpacked(settle_at))
            low, high = algorithm.record_range()
            is_sound = bool(
                widths.min() > 8  # A record of one number would have filled a whole row.
                and ((rows.record >= low) & (rows.record <= high)).all()
                and np.isin(rows.outcome, range(UNKNOWN, algorithm.n_classes)).all()
                and len(rows) <= self.stream.counts.n_open
            )
        except (TypeError, ValueError):
            is_sound = False
        if not is_sound:
            raise self.database.damaged("an open forecast is unsound")
        self.scores.update(zip(ids, scores, strict=True))
        self.known.update(zip(ids, known, strict=True))
        return rows
