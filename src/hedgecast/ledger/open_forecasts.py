"""A ledger's open forecasts, as a stream asks for them: those that were saved, and what has changed since."""

import copy
import math
import zlib
from dataclasses import replace

import numpy as np

from hedgecast.inputs.arrays import Bools, Floats, Ints
from hedgecast.ledger.database import Database
from hedgecast.ledger.schema import OpenRows
from hedgecast.migrate.histories import with_todays_void
from hedgecast.migrate.records import upgraded
from hedgecast.stream.algorithm import Algorithm
from hedgecast.stream.pending import Rows
from hedgecast.stream.settling import HELD_FROM, Closing, are_possible, held_until, id_held_until, is_held
from hedgecast.stream.stream import Stream

NO_IDS = np.empty(0, np.int64)
READ_AHEAD = 100  # Saved forecasts, so that few calls need to ask which are due.
CLOSED_FOR_ONE = 3  # A closed forecast has lost its record.


class _InMemory:
    """Open forecasts in memory. Each is added at the end, and leaves a gap when it is taken."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._rows = Rows.none(algorithm)
        self._due_at = np.empty(0)  # NaN in a gap.
        self.size = 0
        self.count = 0

    def __copy__(self) -> "_InMemory":
        """It shares the rows. It adds its own beyond them, so it must be done with before these grow."""
        twin = _InMemory.__new__(_InMemory)
        vars(twin).update(vars(self), _due_at=self._due_at.copy())
        return twin

    @property
    def due_at(self) -> Floats:
        return self._due_at[: self.size]

    @property
    def rows(self) -> Rows:
        return self._rows.take(slice(self.size))

    def add(self, rows: Rows, due_at: Floats) -> None:
        stop = self.size + len(rows)
        if stop > len(self._due_at):
            self._make_room(len(rows))
            stop = self.size + len(rows)
        for own, new in zip(self._rows.columns(), rows.columns(), strict=True):
            own[self.size : stop] = new
        self._due_at[self.size : stop] = due_at
        self.size = stop
        self.count += len(rows)

    def places_of(self, ids: Ints) -> Bools:
        own = self._rows.id[: self.size]
        return np.asarray((own == ids[0] if len(ids) == 1 else np.isin(own, ids)) & ~np.isnan(self.due_at))

    def take(self, wanted: Bools) -> Rows:
        places = np.flatnonzero(wanted)
        self._due_at[places] = math.nan
        self.count -= len(places)
        return self._rows.take(places)

    def _make_room(self, more: int) -> None:
        """Close the gaps, in new arrays that have half as much again to spare."""
        kept = np.flatnonzero(~np.isnan(self.due_at))
        self.size = len(kept)
        capacity = (self.size + more) * 3 // 2 + 16
        grown = []
        for column in (self._due_at, *self._rows.columns()):
            grown.append(np.empty((capacity, *column.shape[1:]), column.dtype))
            grown[-1][: self.size] = column[kept]
        self._due_at, *columns = grown
        self._rows = Rows(*columns)


class OpenForecasts:
    """The database changes only at `save`. Until then, a forecast that is touched moves into memory.

    A forecaster that was warmed up may have brought open forecasts of its own. Those have no keys, so they stay in
    its own memory, and are in no history.

    Attributes
    ----------
    database : Database
        That of the present transaction.
    closed : list of (Rows, Closing)
        The ledger's own forecasts that have closed since the last save, and how. Of a record, only its groups remain.
    piece : array of int or None
        While it is set, these are the only ones that are handed over as due.
    """

    _taken: Ints  # The saved ones that have moved into memory.
    _taken_before: float  # All that were due before this have.
    _held_taken_before: float  # The same, for those whose outcomes are held.
    _forgotten: Ints

    def __init__(self, database: Database, stream: Stream) -> None:
        self.database = database
        self.stream = stream
        self.piece: Ints | None = None
        self._keyless = NO_IDS
        self._start_afresh()

    @property
    def n_in_memory(self) -> int:
        """How many open ones would take the memory of those that it has, open or closed."""
        return self._in_memory.count + self._n_closed // CLOSED_FOR_ONE

    @property
    def n_changing(self) -> int:
        """How many in memory are due again at some time, and so would be written more than once if saved now."""
        return int(np.count_nonzero(self._in_memory.due_at < HELD_FROM))

    def twin(self, stream: Stream) -> "OpenForecasts":
        """A copy for another stream, whose changes leave this one alone."""
        twin = copy.copy(self)
        vars(twin).update(stream=stream, closed=list(self.closed), _in_memory=copy.copy(self._in_memory))
        return twin

    def ids(self) -> Ints:
        """Those of all the open forecasts."""
        held = self._in_memory.rows.id[~np.isnan(self._in_memory.due_at)]
        return np.concatenate((np.setdiff1d(self.database.open_ids(), self._taken), held, self._forgotten))

    def take(self, ids: Ints) -> Rows:
        """Hand over those of these forecasts that are open."""
        held = self._in_memory.take(self._in_memory.places_of(ids))
        if len(held) == len(ids):
            return held
        return held + self._take_saved(self.database.open_by_id(ids))

    def peek(self, ids: Ints) -> Rows:
        """The same without their records, and they stay where they are."""
        held = self._in_memory.rows
        held = replace(held, record=held.record[:, :0]).take(np.flatnonzero(self._in_memory.places_of(ids)))
        if len(held) == len(ids):
            return held
        saved = self.database.open_by_id(ids, "id", "issued_at", "known_at", "outcome", "settle_at")
        outcomes = with_todays_void(saved.reported, self.stream.algorithm.kind)
        rows = Rows(saved.id, saved.issued_at, saved.known_at, outcomes, np.empty((len(saved), 0)), saved.settle_at)
        return held + rows.take(~np.isin(rows.id, self._taken))

    def holds_all_due_before(self, time: float) -> bool:
        """Whether those are in memory already."""
        return time <= self._taken_before

    def take_due(self, before: float, algorithm: Algorithm) -> Rows:
        if self.piece is None and before > self._taken_before:
            ahead = min(self.database.open_deadline(before, READ_AHEAD), HELD_FROM)
            self._load(self._taken_before, ahead)
            self._taken_before = ahead
        own = self._in_memory.take(self._in_memory.due_at < before) if self.piece is None else self.take(self.piece)
        if not self.stream.memory.entries:
            self._keyless = NO_IDS
            return own
        keyless = self.stream.memory.take_due(before, algorithm)
        self._keyless = keyless.id
        return keyless + own

    def take_held(self, before: int, most: int, algorithm: Algorithm) -> tuple[Rows, int]:
        keyless, end_of_keyless = self.stream.memory.take_held(before, most, algorithm)
        self._keyless = np.append(self._keyless, keyless.id)
        end = held_until(end_of_keyless)
        if end > self._held_taken_before:
            end = min(end, self.database.open_deadline(self._held_taken_before, most))
            self._load(self._held_taken_before, end)
            self._held_taken_before = end
        rows = keyless + self._in_memory.take(is_held(self._in_memory.due_at) & (self._in_memory.due_at < end))
        return rows.take(np.argsort(rows.id)), id_held_until(end)

    def due_before(self, time: float) -> tuple[Ints, Floats, Floats]:
        """The ids of those that are due before a time, when each was issued, and when it is due. None is taken."""
        saved = self.database.open_due(self._taken_before, time, "id", "issued_at", "deadline")
        is_left = ~np.isin(saved.id, self._taken)
        held = self._in_memory.rows
        is_due = self._in_memory.due_at < time
        return (
            np.append(saved.id[is_left], held.id[is_due]),
            np.append(saved.issued_at[is_left], held.issued[is_due]),
            np.append(saved.deadline[is_left], self._in_memory.due_at[is_due]),
        )

    def keep(self, rows: Rows, due_at: Floats) -> None:
        if len(self._keyless):
            keyless = np.isin(rows.id, self._keyless)
            self.stream.memory.keep(rows.take(keyless), due_at[keyless])
            rows = rows.take(~keyless)
            due_at = due_at[~keyless]
        self._in_memory.add(rows, due_at)

    def forget_those_due_from(self, time: float) -> None:
        """For a twin, which will go no further than this time: of the later ones in memory, keep only the ids."""
        later = self._in_memory.take((self._in_memory.due_at >= time) & ~is_held(self._in_memory.due_at))
        self._forgotten = np.append(self._forgotten, later.id)

    def note_closed(self, rows: Rows, closing: Closing, places: Ints) -> None:
        own = places[~np.isin(rows.id[places], self._keyless)] if len(self._keyless) else places
        if len(own):
            groups = self.stream.algorithm.group_numbers_in(rows.record).astype(np.float64)
            self.closed.append((replace(rows, record=groups).take(own), closing.take(own)))
            self._n_closed += len(own)

    def all_closed(self) -> tuple[Rows, Closing]:
        """`closed`, in one piece."""
        if not self.closed:
            return Rows.none(self.stream.algorithm), Closing(np.empty(0), np.empty(0, bool), np.empty(0), np.empty(0))
        rows, closings = zip(*self.closed, strict=True)
        columns = zip(*(each.columns() for each in rows), strict=True)
        return Rows(*map(np.concatenate, columns)), Closing(*map(np.concatenate, zip(*closings, strict=True)))

    def save(self) -> None:
        """Bring the database up to date."""
        due_at = self._in_memory.due_at[~np.isnan(self._in_memory.due_at)]
        rows = self._in_memory.take(~np.isnan(self._in_memory.due_at))
        rows.record[:, self.stream.algorithm.feature_places()] = 0
        self.database.delete(self._taken, OpenRows)
        self.database.insert(
            OpenRows.of(
                id=rows.id,
                deadline=due_at,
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
        self._in_memory = _InMemory(self.stream.algorithm)
        self._n_closed = 0
        self._forgotten = NO_IDS
        self._taken = NO_IDS
        self._taken_before = -math.inf
        self._held_taken_before = HELD_FROM

    def _load(self, start: float, end: float) -> None:
        """Move into memory the saved ones that are due from one time on, and before another."""
        saved = self.database.open_due(start, end)
        due_at = saved.deadline[~np.isin(saved.id, self._taken)]
        self._in_memory.add(self._take_saved(saved), due_at)

    def _take_saved(self, saved: OpenRows) -> Rows:
        if (was_taken := np.isin(saved.id, self._taken)).any():
            saved = saved.take(~was_taken)
        if not saved:
            return Rows.none(self.stream.algorithm)
        if len(saved) > self.stream.counts.n_open:
            raise self.database.damaged("it has too many open forecasts")
        self._taken = np.concatenate((self._taken, saved.id))
        return self.checked(saved)

    def checked(self, saved: OpenRows) -> Rows:
        """A kernel trusts its records, so those from a database are checked first."""
        algorithm = self.stream.algorithm
        try:
            records = self._records_of(saved)
            outcomes = with_todays_void(saved.reported, algorithm.kind)
            low, high = algorithm.record_range()
            is_sound = bool(((records >= low) & (records <= high)).all() and are_possible(outcomes, algorithm.kind))
        except (TypeError, ValueError, zlib.error):
            is_sound = False
        if not is_sound:
            raise self.database.damaged("an open forecast is unsound")
        return Rows(saved.id, saved.issued_at, saved.known_at, outcomes, records, saved.settle_at)

    def _records_of(self, saved: OpenRows) -> Floats:
        algorithm = self.stream.algorithm
        records = np.empty((len(saved), algorithm.record_width))
        # The rows of one ledger may have been written by different releases. Only this one compresses them.
        sizes = np.fromiter(map(len, saved.cells["memo"]), np.int64)
        sizes[sizes % 8 > 0] = 0
        for size in np.unique(sizes):
            alike = sizes == size
            memos = (saved if alike.all() else saved.take(alike)).memo
            if memos.shape[1] < 2:  # A record of one number would fill a whole row.
                raise ValueError
            records[alike] = upgraded(algorithm, memos)
        if len(places := algorithm.feature_places()):
            features = self.database.by_id(saved.id, "features").features
            records[np.argsort(saved.id)[:, None], places] = features
        return records
