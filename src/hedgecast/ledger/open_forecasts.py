"""A ledger's open forecasts, as a stream asks for them: those that were saved, and what has changed since."""

import copy
import math

import numpy as np

from hedgecast.inputs.arrays import Bools, Floats, Ints
from hedgecast.ledger.database import Database
from hedgecast.ledger.schema import OpenRows
from hedgecast.stream.algorithm import Algorithm
from hedgecast.stream.pending import Rows
from hedgecast.stream.settling import VOID, Closing
from hedgecast.stream.stream import Stream

NO_IDS = np.empty(0, np.int64)


class OpenForecasts:
    """The database changes only at `save`. Until then, a forecast that is touched moves into memory.

    A forecaster that was warmed up may have brought open forecasts of its own. Those have no keys, so they stay in
    its own memory, and are in no history.

    Attributes
    ----------
    database : Database
        That of the present transaction.
    closed : list of (Rows, Closing)
        The ledger's own forecasts that have closed since the last save, and how.
    """

    _due_at: Floats
    _taken_before: float

    def __init__(self, database: Database, stream: Stream) -> None:
        self.database = database
        self.stream = stream
        self._keyless = NO_IDS
        self._start_afresh()

    def twin(self, stream: Stream) -> "OpenForecasts":
        """A copy for another stream, whose changes leave this one alone."""
        twin = copy.copy(self)
        twin.stream = stream
        twin.closed = list(self.closed)
        return twin

    def ids(self) -> Ints:
        """Those of all the open forecasts."""
        return np.concatenate((np.setdiff1d(self.database.open_ids(), self._taken), self._rows.id))

    def take(self, ids: Ints) -> Rows:
        """Hand over those of these forecasts that are open."""
        held = self._take_held(np.isin(self._rows.id, ids))
        if len(held) == len(ids):
            return held
        return held + self._take_saved(self.database.open_by_id(ids))

    def take_due(self, before: float, algorithm: Algorithm) -> Rows:
        keyless = self.stream.memory.take_due(before, algorithm)
        self._keyless = keyless.id
        saved = self._take_saved(self.database.open_due(self._taken_before, before))
        self._taken_before = max(self._taken_before, before)
        return keyless + saved + self._take_held(self._due_at < before)

    def keep(self, rows: Rows, due_at: Floats) -> None:
        if len(self._keyless):
            keyless = np.isin(rows.id, self._keyless)
            self.stream.memory.keep(rows.take(keyless), due_at[keyless])
            rows = rows.take(~keyless)
            due_at = due_at[~keyless]
        self._rows += rows
        self._due_at = np.concatenate((self._due_at, due_at))

    def note_closed(self, rows: Rows, closing: Closing, places: Ints) -> None:
        own = places[~np.isin(rows.id[places], self._keyless)] if len(self._keyless) else places
        if len(own):
            self.closed.append((rows.take(own), closing.take(own)))

    def all_closed(self) -> tuple[Rows, Closing]:
        """`closed`, in one piece."""
        if not self.closed:
            return self._rows.take(slice(0)), Closing(np.empty(0), np.empty(0, bool), NO_IDS, np.empty(0))
        rows, closings = zip(*self.closed, strict=True)
        columns = zip(*(each.columns() for each in rows), strict=True)
        return Rows(*map(np.concatenate, columns)), Closing(*map(np.concatenate, zip(*closings, strict=True)))

    def save(self) -> None:
        """Bring the database up to date."""
        rows = self._rows
        self.database.drop_open(self._taken)
        self.database.insert(
            OpenRows.of(
                id=rows.id,
                deadline=self._due_at,
                memo=rows.record,
                issued_at=rows.issued,
                known_at=rows.known,
                outcome=rows.outcome,
                settle_at=rows.settle_at,
            )
        )
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.closed: list[tuple[Rows, Closing]] = []
        self._rows = Rows.none(self.stream.algorithm)
        self._due_at = np.empty(0)
        self._taken = NO_IDS  # The saved ones that have moved into memory, as have all that were due before a time.
        self._taken_before = -math.inf

    def _take_held(self, wanted: Bools) -> Rows:
        taken = self._rows.take(wanted)
        if len(taken):
            self._rows = self._rows.take(~wanted)
            self._due_at = self._due_at[~wanted]
        return taken

    def _take_saved(self, saved: OpenRows) -> Rows:
        if not saved:
            return self._rows.take(slice(0))
        rows = self._checked(saved)
        rows = rows.take(~np.isin(rows.id, self._taken))
        self._taken = np.concatenate((self._taken, rows.id))
        if len(rows) > self.stream.counts.n_open:
            raise self.database.damaged("it has too many open forecasts")
        return rows

    def _checked(self, saved: OpenRows) -> Rows:
        """A kernel trusts its records, so those from a database are checked first."""
        algorithm = self.stream.algorithm
        try:
            # The rows of one ledger may have been written by different releases.
            widths = np.array(list(map(len, saved.cells["memo"])))
            records = np.empty((len(saved), algorithm.record_width))
            for width in np.unique(widths):
                alike = widths == width
                records[alike] = algorithm.upgraded((saved if alike.all() else saved.take(alike)).memo)
            outcomes = saved.outcome.astype(algorithm.outcome_type)
            rows = Rows(saved.id, saved.issued_at, saved.known_at, outcomes, records, saved.settle_at)
            low, high = algorithm.record_range()
            is_sound = bool(
                widths.min() > 8  # A record of one number would have filled a whole row.
                and ((records >= low) & (records <= high)).all()
                and ((rows.outcome >= VOID) & (rows.outcome <= algorithm.highest_outcome())).all()
            )
        except (TypeError, ValueError):
            is_sound = False
        if not is_sound:
            raise self.database.damaged("an open forecast is unsound")
        return rows
