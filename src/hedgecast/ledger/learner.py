"""A ledger's learner: its forecaster and its monitors as they were last saved, and then every batch since.

A call only adds to the history and the journal. Each process keeps a learner of its own up to date from those, and now
and then one of them saves it. So no forecast waits for another, and none pays for the size of the state.
"""

import copy
import json
import math
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.labels import Coded, factorize
from hedgecast.inputs.times import Unit
from hedgecast.ledger import watching
from hedgecast.ledger.database import Database, Page, unpacked
from hedgecast.ledger.pending import NO_IDS, OpenForecasts
from hedgecast.measure.monitor import Monitor
from hedgecast.online.forecaster import Forecaster
from hedgecast.online.promises import status_of
from hedgecast.online.results import Status
from hedgecast.saving import dumps
from hedgecast.stream.pending import Rows
from hedgecast.stream.settling import UNKNOWN

SAVE_EVERY = 1000  # Rows. A large state is saved less often, down to a fifth as often.
BYTES_PER_ROW = 5000
INPUTS = ("id", "score", "groups", "features", "amounts", "forecast", "issued_at", "dated_at", "settle_at")


class Reports(NamedTuple):
    """Outcomes as they were handed in. Each may inform the forecasts from the id `informs` on."""

    id: Ints
    outcome: Ints
    known: Floats
    informs: Ints

    @classmethod
    def of_table(cls, table: Floats) -> "Reports":
        """From a row for each."""
        ids, outcomes, known, informs = table.reshape(-1, 4).T
        return cls(ids.astype(np.int64), outcomes.astype(np.int64), known, informs.astype(np.int64))

    def table(self) -> Floats:
        """With a row for each."""
        return np.column_stack(self)

    def take(self, rows: Any) -> "Reports":
        """Some of them."""
        return Reports(self.id[rows], self.outcome[rows], self.known[rows], self.informs[rows])


NO_REPORTS = Reports.of_table(np.empty(0))


@dataclass
class Notes:
    """What a learner keeps besides its forecaster and its monitors.

    Attributes
    ----------
    last_id, last_batch : int
        The highest that it has seen.
    reports : int
        The outcomes that it has been handed.
    longest_gap : float
        Between two times at which it heard anything.
    version : str or None
        That of the model, for a forecast that names none.
    unlearned, unlearned_ids : int
        How many closed rows have been repaired since the last rebuild, and the sum of their ids.
    extra_open : int
        Over all forecasts, the outcomes that each had missed or had wrong. The bound counts these as open.
    skipped : int
        The forecasts of a warm start that a rebuild has lost. The stream counts them as void.
    """

    last_id: int = -1
    last_batch: int = 0
    reports: int = 0
    longest_gap: float = 0.0
    version: str | None = None
    unlearned: int = 0
    unlearned_ids: int = 0
    extra_open: int = 0
    skipped: int = 0


@dataclass(frozen=True)
class Present:
    """Where a ledger will stand once it has learned all that is due.

    Attributes
    ----------
    status : Status
    before, after : Monitor
    open, expired : array of int
        The ids of the forecasts that will then be open, and of those that expire but are not yet marked so.
    now : float
    notes : Notes
    """

    status: Status
    before: Monitor
    after: Monitor
    open: Ints
    expired: Ints
    now: float
    notes: Notes


class Learner:
    """The forecaster, the monitors of the scores (`before`) and of the forecasts (`after`), and the open forecasts.

    `dated` says whether forecasts come with their own times. It is None until the first one settles that.
    """

    def __init__(self, database: Database, forecaster: Forecaster) -> None:
        self.forecaster = forecaster
        self.stream = forecaster.stream
        self.algorithm = forecaster.algorithm
        self.before = Monitor()
        self.after = Monitor()
        self.dated: bool | None = None
        self.notes = Notes(last_id=self.stream.counts.issued - 1)
        self.pending = OpenForecasts(database, self.stream)
        self.late: list[Reports] = []  # Since the last save: the outcomes that came after their forecasts had closed.
        self.generation = 0
        self.unsaved_rows = 0
        self.unsaved_batches: set[int] = set()
        self._save_every = SAVE_EVERY

    @property
    def database(self) -> Database:
        """That of the present transaction."""
        return self.pending.database

    def play(self, new: Rows, unit: Unit, reports: Reports = NO_REPORTS, issued: Floats | None = None) -> Floats:
        """Take forecasts, in the order of their ids, and the outcomes that came among them. Return the forecasts.

        Forecasts that were `issued` already keep those values. The times in `new` are moved up to the clock.
        """
        clock = self.stream.clock
        start = clock.now if unit == clock.unit else -math.inf
        places = np.searchsorted(new.id, reports.informs)
        among = places < len(new)
        np.maximum.at(new.issued, places[among], reports.known[among])
        new.issued[:] = np.maximum.accumulate(np.maximum(new.issued, start))
        self._note_gaps(start, np.concatenate((new.issued, reports.known)))

        forecasts = np.empty(0)
        if len(new):
            if among.any():
                # However an outcome is dated, it was not known when the forecast before it was issued.
                earlier = np.append(self.stream.caught_up_to, new.issued)[places]
                heard = reports._replace(known=np.maximum(reports.known, earlier)).take(among)
                self._hear(new, heard)
                self.hear(heard.take(~np.isin(heard.id, new.id)))
            forecasts = self.stream.play(new, unit, self.pending, (reports.id[among], places[among]), issued)
            self.notes.last_id = max(self.notes.last_id, int(new.id[-1]))
        if not among.all():
            last = reports.take(~among)
            clock.now = max(clock.now, float(last.known.max()))
            self.hear(last._replace(known=np.maximum(last.known, self.stream.caught_up_to)))
        self.notes.reports += len(reports.id)
        self.unsaved_rows += len(new) + len(reports.id)
        return forecasts

    def hear(self, reports: Reports) -> None:
        """Give open forecasts their outcomes, to be learned from when they close."""
        if len(reports.id):
            rows = self.pending.take(reports.id)
            self._hear(rows, reports)
            self.pending.keep(rows, self.stream.due_times(rows))
            if (is_late := ~np.isin(reports.id, rows.id) & (reports.outcome >= 0)).any():
                self.late.append(reports.take(is_late))

    def peek(self, ids: Ints) -> Rows:
        """Those of these forecasts that are open."""
        return self.pending.twin(self.stream).take(ids)

    def rows_of(self, page: Page) -> Rows:
        """Stored forecasts, as they were before they were issued. `page` has the columns INPUTS."""
        algorithm = self.algorithm
        ids = np.array(page["id"], np.int64)
        if not len(ids):
            return Rows.none(algorithm)
        scores = unpacked(page["score"]) if algorithm.takes_score else None
        records = algorithm.start_records(scores, groups_in(page, algorithm), ids)(slice(0, len(ids)))
        if len(places := algorithm.feature_places()):
            records[:, places] = unpacked(page["features"])
        if self.forecaster.decision and self.forecaster.decision.columns:
            algorithm.note_amounts(records, unpacked(page["amounts"]))
        dated = unpacked(page["dated_at"])
        dated = np.where(np.isnan(dated), unpacked(page["issued_at"]), dated)
        silent = np.full(len(ids), math.inf), np.full(len(ids), UNKNOWN)
        return Rows(ids, dated, *silent, records, unpacked(page["settle_at"]))

    def note_batch(self, batch: int, is_saved: bool = False) -> None:
        """This learner has taken a batch in."""
        self.notes.last_batch = max(self.notes.last_batch, batch)
        if not is_saved:
            self.unsaved_batches.add(batch)

    def present(self) -> Present:
        """Work out, on copies, what the outcomes and the time since the last forecast come to."""
        twin = self.stream.twin(self.stream.present)
        pending = self.pending.twin(twin)
        twin.catch_up(twin.present, pending)
        before, after = copy.deepcopy((self.before, self.after))
        rows, closing = pending.all_closed()
        watching.show(before, after, twin, self.database, rows, closing)
        self._show_late(before, after)
        expired = rows.id[closing.expired]
        status = status_of(twin, voided=twin.counts.voided - self.notes.skipped)
        return Present(status, before, after, pending.ids(), expired, twin.clock.now, copy.copy(self.notes))

    def flush(self) -> Ints:
        """Show the monitors what has closed, and save the open forecasts. Return the ids that have expired."""
        rows, closing = self.pending.all_closed()
        watching.show(self.before, self.after, self.stream, self.database, rows, closing)
        self._show_late(self.before, self.after)
        self.late = []
        self.pending.save()
        return rows.id[closing.expired] if len(rows) else NO_IDS

    def save_if_due(self) -> None:
        """Save, if enough has happened and no other writer is doing so."""
        if self.unsaved_rows >= self._save_every:
            self.save(wait=False)

    def save(self, wait: bool = True) -> None:
        """Write the learner. Its order of the batches becomes everyone's."""
        database = self.database
        if not database.lock_state(wait) and not wait:
            return
        database.set_expired(self.flush(), True)
        self.generation += 1
        texts = {name: dumps(getattr(self, name)) for name in ("forecaster", "before", "after")}
        texts |= {"notes": json.dumps(asdict(self.notes)), "generation": str(self.generation)}
        database.put_state(texts | ({} if self.dated is None else {"dated": json.dumps(self.dated)}))
        database.mark_saved()
        self.unsaved_batches = set()
        self.unsaved_rows = 0
        self.note_size(texts)

    def _show_late(self, before: Monitor, after: Monitor) -> None:
        for reports in self.late:
            reports = reports.take(np.argsort(reports.id))
            page = self.database.by_id(reports.id, "score", "forecast", "groups")
            watching.show_late(before, after, self.stream, page, groups_in(page, self.algorithm), reports.outcome)

    def _hear(self, rows: Rows, reports: Reports) -> None:
        _, own, theirs = np.intersect1d(rows.id, reports.id, return_indices=True)
        rows.outcome[own] = reports.outcome[theirs]
        rows.known[own] = np.maximum(reports.known[theirs], rows.issued[own])
        rows.known[own] = self.stream.times_of_answers(rows.take(own))

    def _note_gaps(self, start: float, times: Floats) -> None:
        if self.dated:
            later = np.sort(np.append(times[times > start], [start] if start > -math.inf else []))
            self.notes.longest_gap = max(self.notes.longest_gap, float(np.diff(later).max(initial=0)))

    def note_size(self, texts: dict[str, str]) -> None:
        """Choose how often to save, from the size of what was last saved."""
        self._save_every = min(max(SAVE_EVERY, sum(map(len, texts.values())) // BYTES_PER_ROW), 5 * SAVE_EVERY)


def groups_in(page: Page, algorithm: Any) -> dict[str, Coded] | None:
    """The stored groups of some forecasts, as a column of labels for each attribute."""
    if not (algorithm.groups and algorithm.groups.attributes):
        return None
    texts, codes = factorize(np.array(page["groups"], object), "groups")
    labels = zip(*map(json.loads, texts), strict=True)
    return {name: Coded(list(own), codes) for name, own in zip(algorithm.groups.attributes, labels, strict=True)}
