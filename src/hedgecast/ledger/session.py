"""One transaction's work: keys, repeats and conflicts, around a stream whose open forecasts are in the file."""

import copy
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.times import as_times
from hedgecast.ledger import store
from hedgecast.ledger.pending import DatabaseStore
from hedgecast.ledger.state import State
from hedgecast.ledger.timing import Times, Timing
from hedgecast.measure.monitor import Monitor
from hedgecast.online.clock import settling_times
from hedgecast.online.forecaster import status_of
from hedgecast.online.lags import FEWEST_OUTCOMES
from hedgecast.online.pending import Rows
from hedgecast.online.results import Status
from hedgecast.online.settling import AT_ONCE, UNKNOWN


@dataclass(frozen=True)
class Observed:
    """Of a batch of outcomes, how many were `new`, `repeated`, or `late`: stored, but after their forecast expired."""

    new: int
    repeated: int
    late: int


@dataclass(frozen=True)
class Present:
    """Where a ledger will stand once it has learned all that is due.

    Attributes
    ----------
    status : Status
    before, after : Monitor
    closed, expired : array of int
        The ids of the forecasts that will then have closed, and of those among them that expire.
    """

    status: Status
    before: Monitor
    after: Monitor
    closed: Ints
    expired: Ints


class Session:
    """The calls that can be made within one transaction."""

    def __init__(self, database: store.Database, state: State) -> None:
        self.database = database
        self.state = state
        self.forecaster = state.forecaster
        self.stream = state.forecaster.stream
        self.algorithm = state.forecaster.algorithm
        self.timing = Timing(state)
        if database.last_id() not in (None, self.stream.counts.issued - 1):
            raise database.damaged("its forecasts and its state disagree")

    def forecast(
        self, keys: list[str], scores: Floats | None, records: Floats, times: Times | None, settle_at: Any
    ) -> Floats:
        """Issue a forecast for each new key, and give the stored one for each other."""
        given = [None] * len(keys) if scores is None else store.packed(scores)
        groups = self._labels_in(records)
        first = _first_places(keys)
        is_new = first == np.arange(len(keys))

        # A key that is stored already, or comes twice in this batch, must come with the same inputs.
        found = self.database.forecasts_of(keys)
        twins = [(place, given[first[place]], groups[first[place]], None) for place in np.flatnonzero(~is_new)]
        for place, score, labels, _ in found + twins:
            if (score, labels) != (given[place], groups[place]):
                what = "other groups" if score == given[place] else f"the score {store.unpacked([score])[0]}"
                raise InputError(f"key {keys[place]!r} was forecast already, with {what}. Nothing was changed")

        forecasts = np.empty((len(keys), self.algorithm.n_classes) if self.algorithm.gives_vector else len(keys))
        if found:
            places, _, _, stored = map(list, zip(*found, strict=True))
            forecasts[places] = store.unpacked(stored)
            is_new[places] = False
        if len(new := np.flatnonzero(is_new)):
            inputs: list[list[Any]] = [keys, given, groups]
            if not is_new.all():
                inputs = [[column[place] for place in new] for column in inputs]
            own_times = None if settle_at is None else np.asarray(settle_at)[new]
            forecasts[new] = self._issue(inputs, records[new], times and (times[0][new], times[1]), own_times)
        return forecasts[first]

    def observe(self, keys: list[str], outcomes: Ints, times: Times | None) -> Observed:
        """Store each outcome that is new, to be learned from before the next forecast."""
        ids, new = self._new_outcomes(keys, outcomes)
        if not len(new):
            return Observed(0, len(keys), 0)
        known = self.timing.of_outcomes(times and (times[0][new], times[1]), len(new))
        self.database.set_outcomes(ids[new], outcomes[new], known)
        answered = DatabaseStore(self.database, self.stream).load(ids[new])
        due_at, late = self.stream.due_after_answers(answered)
        self.database.set_deadlines(answered.id, due_at)
        in_time = int(np.count_nonzero(~late))
        self.stream.warn()
        self._warn_of_silence()
        if in_time < len(new) and times is not None:
            self._warn_of_late_reports(ids[new])
        return Observed(in_time, len(keys) - len(new), len(new) - in_time)

    def present(self) -> Present:
        """Work out, on copies, what the outcomes and the time since the last forecast come to."""
        twin = self.stream.twin(self.stream.present)
        pending = DatabaseStore(self.database, twin)
        twin.catch_up(twin.present, pending)
        ((rows, closing),) = pending.closed
        before, after = copy.deepcopy((self.state.before, self.state.after))
        self._watch(before, after, pending)
        return Present(status_of(twin), before, after, rows.id, rows.id[closing.expired])

    def _issue(self, inputs: list[list[Any]], records: Floats, times: Times | None, settle_at: Any) -> Floats:
        """Issue forecasts for new rows. `inputs` are their keys, their scores and their groups, as they are stored."""
        keys, scores, groups = inputs
        count = len(keys)
        ids = np.arange(count) + self.stream.counts.issued
        issued, unit = self.timing.of_forecasts(times, count)
        # A forecast that is stamped later than it was dated may have settled already.
        own_times = np.maximum(settling_times(settle_at, times[0] if times else issued, unit), issued)
        new = Rows(ids, issued, np.full(count, np.inf), np.full(count, UNKNOWN), records, own_times)
        pending = DatabaseStore(self.database, self.stream)
        forecasts = self.stream.play(new, unit, pending)
        self.database.add_forecasts(keys, scores, groups, forecasts, new)
        if self.stream.settling.has_deadline:  # A new forecast may have closed already.
            pending.scores.update(zip(ids.tolist(), scores, strict=True))
        ((rows, closing),) = pending.closed
        self.database.close_forecasts(rows.id, rows.id[closing.expired])
        self._watch(self.state.before, self.state.after, pending)
        self.stream.warn()
        return forecasts

    def _new_outcomes(self, keys: list[str], outcomes: Ints) -> tuple[Ints, Ints]:
        """Each key's id, and the places of the outcomes that are new. An unknown key or a conflict is refused."""
        found = self.database.outcomes_of(keys)
        if len(found) < len(keys):
            first, *others = sorted(set(range(len(keys))) - {place for place, _, _ in found})
            more = f" and {len(others):,} more" * bool(others)
            raise InputError(f"{self.database.path} has no forecast for key {keys[first]!r}{more}. Nothing was changed")
        _, ids, stored = np.array(sorted(found), np.int64).T
        firsts = _first_places(keys)
        earlier = np.where(stored == UNKNOWN, outcomes[firsts], stored)
        if (earlier != outcomes).any():
            at = (earlier != outcomes).argmax()
            raise InputError(f"key {keys[at]!r} has the outcome {earlier[at]}, not {outcomes[at]}. Nothing was changed")
        return ids, np.flatnonzero((stored == UNKNOWN) & (firsts == np.arange(len(keys))))

    def _watch(self, before: Monitor, after: Monitor, pending: DatabaseStore) -> None:
        """Show the monitors the outcomes of the forecasts that have closed."""
        ((rows, closing),) = pending.closed
        learned = closing.outcome != UNKNOWN
        if not learned.any():
            return
        rows = rows.take(learned)
        closing = closing.take(learned)
        # A monitor's batch is a day or, where time is counted in rows, all that closes between two calls.
        unit = self.stream.clock.unit
        when = closing.time.copy()
        when[when == AT_ONCE] = [pending.known[key] for key in rows.id[when == AT_ONCE].tolist()]
        options: dict[str, Any] = {"times": as_times(np.full(len(when), when.max()) if unit == "rows" else when, unit)}
        if self.algorithm.n_classes > 2:
            options["classes"] = range(self.algorithm.n_classes)
        if self.algorithm.groups and self.algorithm.groups.attributes:
            options["groups"] = self.algorithm.groups.as_columns(self.algorithm.group_numbers_in(rows.record))
        after.update_batch(closing.outcome, self.algorithm.forecasts_in(rows.record), **options)
        if self.algorithm.takes_score:
            given = self.algorithm.main_scores(store.unpacked([pending.scores[key] for key in rows.id.tolist()]))
            before.update_batch(closing.outcome, given, scale=self.algorithm.scale, **options)

    def _labels_in(self, records: Floats) -> list[Any]:
        """Each row's groups as they are stored: as a JSON list, or None."""
        groups = self.algorithm.groups
        if groups is None or not groups.attributes:
            return [None] * len(records)
        return groups.as_json(self.algorithm.group_numbers_in(records))

    def _warn_of_silence(self) -> None:
        noes, yeses, *others = self.stream.lags.table(self.algorithm.n_classes)[:, 0]
        some_are_silent = self.stream.counts.issued > noes + yeses
        if not others and not noes and yeses >= FEWEST_OUTCOMES and some_are_silent:
            warnings.warn(
                f"all {yeses:,.0f} outcomes so far are yes, so the forecasts will climb. If silence means no, start a "
                "ledger with --settle-after AGE --on-expiry 0",
                stacklevel=1,
            )

    def _warn_of_late_reports(self, ids: Ints) -> None:
        times = store.unpacked(self.database.times_of_expired(ids)).tolist()
        missed = sum(not self.stream.settling.closing_of(*each)[1] for each in times)
        if missed:
            warnings.warn(
                f"{missed:,} outcomes were known in time, but were reported after their forecasts had expired. "
                "Report outcomes before issuing later forecasts, or allow a greater age",
                stacklevel=1,
            )


class Sessions(threading.local):
    """Opens sessions on one file. Each thread has its own copy of the state, and the database does the locking."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._state = State()
        self._current: Session | None = None

    @contextmanager
    def open(self, write: bool = True) -> Iterator[Session]:
        """All of the block or none of it. Within another session, this joins its transaction."""
        if self._current is not None:
            yield self._current
            return
        try:
            with store.transaction(self.path, write=write) as database:
                self._state.read(database)
                self._current = Session(database, self._state)
                yield self._current
                if write:
                    self._state.write(database)
        except BaseException:
            self._state = State()  # It may be ahead of the file.
            raise
        finally:
            self._current = None


def _first_places(keys: list[str]) -> Ints:
    """Where each key first appears."""
    if ".0" in "".join(keys):
        keys = list(map(store.short_key, keys))
    if len(set(keys)) == len(keys):
        return np.arange(len(keys))
    places: dict[str, int] = {}
    return np.array([places.setdefault(key, place) for place, key in enumerate(keys)])
