"""A ledger's learner: its forecaster and its monitors as they were last saved, and then every batch since.

A call only adds to the history and the journal. Each process keeps a learner of its own up to date from those, and now
and then one of them saves it. So no forecast waits for another, and none pays for the size of the state.
"""

import copy
import json
import math
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.times import Unit
from hedgecast.ledger.database import Database
from hedgecast.ledger.journal import NO_REPORTS, Reports
from hedgecast.ledger.monitors import Monitors
from hedgecast.ledger.open_forecasts import OpenForecasts
from hedgecast.ledger.schema import StoredRows
from hedgecast.measure.monitor import Monitor
from hedgecast.online.promises import status_of
from hedgecast.online.results import Status
from hedgecast.saving import dumps, loads
from hedgecast.stream.pending import Rows
from hedgecast.stream.stream import Stream
from hedgecast.stream.streaming import Streaming

SAVE_EVERY = 1000  # Rows. A large state is saved less often, down to a fifth as often.
BYTES_PER_ROW = 5000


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
    open, expired : array of int
        The ids of the forecasts that will then be open, and of those that expire but are not yet marked so.
    """

    forecaster: Streaming
    status: Status
    monitors: Monitors
    open: Ints
    expired: Ints
    now: float
    notes: Notes


class Learner:
    """The forecaster, its monitors, and its open forecasts.

    Attributes
    ----------
    dated : bool or None
        Whether forecasts come with their own times. It is None until the first one settles that.
    generation : int
        How often the ledger's learner had been saved when this one was loaded or saved.
    unsaved_batches : set of int
        Those that it has taken in since.
    """

    def __init__(self, database: Database, forecaster: Streaming) -> None:
        self.forecaster = forecaster
        self.stream = forecaster.stream
        self.algorithm = forecaster.algorithm
        self.monitors = Monitors()
        self.dated: bool | None = None
        self.notes = Notes(last_id=self.stream.counts.issued - 1)
        self.pending = OpenForecasts(database, self.stream)
        self.generation = 0
        self.unsaved_batches: set[int] = set()
        self._unsaved_rows = 0
        self._late: list[Reports] = []  # Since the last save: the outcomes that came after their forecasts had closed.
        self._save_every = SAVE_EVERY

    @classmethod
    def loaded(cls, database: Database, generation: int) -> Self:
        """The learner as it was last saved."""
        texts = database.state("forecaster", "before", "after", "dated", "notes")
        parts = {}
        for name, kind in (("forecaster", Streaming), ("before", Monitor), ("after", Monitor)):
            parts[name] = loads(texts.get(name, ""), f"the state in {database.location}")
            if not isinstance(parts[name], kind):
                raise database.damaged(f"its {name} is something else")
        learner = cls(database, parts["forecaster"])
        learner.monitors = Monitors(parts["before"], parts["after"])
        learner.dated = texts["dated"] == "true" if "dated" in texts else None
        learner.generation = generation
        learner._note_size(texts)
        try:
            learner.notes = Notes(**json.loads(texts["notes"])) if "notes" in texts else learner.notes
        except (ValueError, TypeError):
            raise database.damaged("its notes are unsound") from None
        _, last = database.id_range()
        if last is not None and last < learner.notes.last_id:
            raise database.damaged("its forecasts and its state disagree")
        return learner

    @property
    def database(self) -> Database:
        """That of the present transaction."""
        return self.pending.database

    @property
    def next_id(self) -> int:
        """No forecast that it has yet to see has a lower id."""
        return self.notes.last_id + 1

    def rows_of(self, stored: StoredRows) -> Rows:
        """Stored forecasts, as they were before they were issued. It reads the columns `StoredRows.INPUTS`."""
        algorithm = self.algorithm
        if not stored:
            return Rows.none(algorithm)
        scores = stored.score if algorithm.takes_score else None
        records = algorithm.start_records(scores, stored.labels(algorithm), stored.id)(slice(0, len(stored)))
        if len(places := algorithm.feature_places()):
            records[:, places] = stored.features
        if self.forecaster.amount_columns:
            algorithm.note_amounts(records, stored.amounts)
        return Rows.unanswered(stored.id, stored.given_at, records, stored.settle_at, algorithm)

    def play(self, new: Rows, unit: Unit, reports: Reports = NO_REPORTS, issued: Floats | None = None) -> Floats:
        """Take forecasts, in the order of their ids, and the outcomes that came among or after them.

        The times in `new` are moved up to the clock. Forecasts that were `issued` already keep those values.
        """
        came_among = reports.informs <= (new.id[-1] if len(new) else -1)
        forecasts = self._issue(new, unit, reports.take(came_among), issued) if len(new) else np.empty(0)
        self.hand_in(reports.take(~came_among))
        return forecasts

    def hand_in(self, reports: Reports) -> None:
        """Take outcomes that have come since its last forecast."""
        if len(reports.id):
            clock = self.stream.clock
            self._note_gaps(clock.now, reports.known)
            clock.now = max(clock.now, float(reports.known.max()))
            self._answer_pending(reports._replace(known=np.maximum(reports.known, self.stream.caught_up_to)))
            self._count(0, len(reports.id))

    def peek(self, ids: Ints) -> Rows:
        """Those of these forecasts that are open."""
        return self.pending.twin(self.stream).take(ids)

    def note_batch(self, batch: int, is_saved: bool = False) -> None:
        """This learner has taken a batch in."""
        self.notes.last_batch = max(self.notes.last_batch, batch)
        if not is_saved:
            self.unsaved_batches.add(batch)

    def count_as_open(self, outcomes: int) -> None:
        """Forecasts were issued without this many outcomes, in all, that it has learned before them."""
        self.notes.extra_open += outcomes
        self.stream.counts.sum_open += outcomes

    def take_over_from(self, old: "Learner", keeps_promise: bool) -> None:
        """After a rebuild, carry on where the old learner stood in the journal."""
        self.notes.reports = old.notes.reports
        self.notes.last_batch = old.notes.last_batch
        self.generation = old.generation
        if keeps_promise:
            # Each forecast that was issued while a row was wrong knew no more of it than if it had been open.
            issued_meanwhile = old.notes.unlearned * old.notes.last_id - old.notes.unlearned_ids
            self.count_as_open(old.notes.extra_open + issued_meanwhile)

    def present(self) -> Present:
        """Work out, on copies, what the outcomes and the time since the last forecast come to."""
        twin = self.stream.twin(self.stream.present)
        pending = self.pending.twin(twin)
        twin.catch_up(twin.present, pending)
        monitors = copy.deepcopy(self.monitors)
        expired = self._show(monitors, twin, pending)
        status = status_of(twin, voided=twin.counts.voided - self.notes.skipped)
        return Present(self.forecaster, status, monitors, pending.ids(), expired, twin.clock.now, copy.copy(self.notes))

    def flush(self) -> Ints:
        """Show the monitors what has closed, and save the open forecasts. Return the ids that have expired."""
        expired = self._show(self.monitors, self.stream, self.pending)
        self._late = []
        self.pending.save()
        return expired

    def save_if_due(self) -> None:
        """Save, if enough has happened and no other writer is doing so."""
        if self._unsaved_rows >= self._save_every:
            self.save(wait=False)

    def save(self, wait: bool = True) -> None:
        """Write the learner. Its order of the batches becomes everyone's."""
        database = self.database
        if not database.lock_state(wait) and not wait:
            return
        database.set_expired(self.flush(), True)
        self.generation += 1
        texts = {name: dumps(part) for name, part in ({"forecaster": self.forecaster} | vars(self.monitors)).items()}
        texts |= {"notes": json.dumps(asdict(self.notes)), "generation": str(self.generation)}
        database.put_state(texts | ({} if self.dated is None else {"dated": json.dumps(self.dated)}))
        database.mark_saved()
        self.unsaved_batches = set()
        self._unsaved_rows = 0
        self._note_size(texts)

    def _issue(self, new: Rows, unit: Unit, reports: Reports, issued: Floats | None) -> Floats:
        """`play`, where every outcome came before one of the new forecasts."""
        places = np.searchsorted(new.id, reports.informs)  # For each outcome, the first new forecast that it informs.

        # No forecast is stamped before the clock, the forecast before it, or an outcome that informs it.
        clock = self.stream.clock
        start = clock.now if unit == clock.unit else -math.inf
        np.maximum.at(new.issued, places, reports.known)
        new.issued[:] = np.maximum.accumulate(np.maximum(new.issued, start))
        self._note_gaps(start, np.concatenate((new.issued, reports.known)))

        if len(reports.id):
            # However an outcome is dated, it was not known when the forecast before it was issued.
            earlier = np.append(self.stream.caught_up_to, new.issued)[places]
            heard = reports._replace(known=np.maximum(reports.known, earlier))
            self._answer(new, heard)
            self._answer_pending(heard.take(~np.isin(heard.id, new.id)))
        forecasts = self.stream.play(new, unit, self.pending, (reports.id, places), issued)
        self.notes.last_id = max(self.notes.last_id, int(new.id[-1]))
        self._count(len(new), len(reports.id))
        return forecasts

    def _answer_pending(self, reports: Reports) -> None:
        """Give open forecasts their outcomes, to be learned from when they close."""
        if len(reports.id):
            rows = self.pending.take(reports.id)
            self._answer(rows, reports)
            self.pending.keep(rows, self.stream.due_times(rows))
            if (is_late := ~np.isin(reports.id, rows.id) & (reports.outcome >= 0)).any():
                self._late.append(reports.take(is_late))

    def _answer(self, rows: Rows, reports: Reports) -> None:
        """Write into these rows whichever of the outcomes are theirs."""
        _, own, theirs = np.intersect1d(rows.id, reports.id, return_indices=True)
        rows.outcome[own] = reports.outcome[theirs]
        rows.known[own] = np.maximum(reports.known[theirs], rows.issued[own])
        rows.known[own] = self.stream.times_of_answers(rows.take(own))

    def _show(self, monitors: Monitors, stream: Stream, pending: OpenForecasts) -> Ints:
        """Show monitors all that has closed since the last save, and return the ids that have expired."""
        rows, closing = pending.all_closed()
        monitors.show(stream, self.database, rows, closing)
        for reports in self._late:
            monitors.show_late(stream, self.database, reports)
        return rows.id[closing.expired]

    def _count(self, forecasts: int, outcomes: int) -> None:
        self.notes.reports += outcomes
        self._unsaved_rows += forecasts + outcomes

    def _note_gaps(self, start: float, times: Floats) -> None:
        if self.dated:
            later = np.sort(np.append(times[times > start], [start] if start > -math.inf else []))
            self.notes.longest_gap = max(self.notes.longest_gap, float(np.diff(later).max(initial=0)))

    def _note_size(self, texts: dict[str, str]) -> None:
        """Choose how often to save, from the size of what was last saved."""
        self._save_every = min(max(SAVE_EVERY, sum(map(len, texts.values())) // BYTES_PER_ROW), 5 * SAVE_EVERY)
