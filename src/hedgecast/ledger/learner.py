"""A ledger's learner: its forecaster and its monitors as they were last saved, and then every batch since.

A call only adds to the history and the journal. Each process keeps a learner of its own up to date from those, and now
and then one of them saves it for all. So no forecast waits for another, and none pays for the size of the state.
"""

import copy
import json
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from hedgecast.inputs.arrays import Bools, Floats, Ints
from hedgecast.inputs.times import Unit
from hedgecast.ledger import actions, hiding
from hedgecast.ledger.database import Conflict, Database, Progress, new_generation
from hedgecast.ledger.journal import NO_REPORTS, Reports
from hedgecast.ledger.monitors import Monitors
from hedgecast.ledger.open_forecasts import OpenForecasts
from hedgecast.ledger.schema import NO_ID, Rulings, StoredRows, with_time_to_wait
from hedgecast.measure.monitor import Monitor
from hedgecast.migrate.histories import FirstKept
from hedgecast.online.holding import mute_actions_of
from hedgecast.online.promises import status_of
from hedgecast.online.results import Status
from hedgecast.saving import dumps, loads
from hedgecast.stream.pending import Rows
from hedgecast.stream.settling import UNKNOWN, VOID, is_held, is_outcome
from hedgecast.stream.stream import Stream
from hedgecast.stream.streaming import Streaming

SAVE_EVERY = 1000  # Rows. A large state is saved less often, down to a fifth as often.
BYTES_PER_ROW = 5000
# To save an open forecast and load it again costs about as much as for another process to take in this many rows. So a
# few large batches are left unsaved while many forecasts are yet to change.
REPLAYS_FOR_A_SAVE = 4
FEW_BATCHES = 50
HELD_NUMBERS = 4_000_000  # In the records of open forecasts.
MOST_HELD = 100_000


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
        The forecasts that the stream counts as void, although they were not: those from before its settings.
    withdrawn : int
        Those whose batches have been taken out. The stream does not count them at all.
    surplus : int
        Those that the stream counts and should not. They were open at a checkpoint, and then erased or issued again.
    gaps : list
        The stream's `gaps`, as of the last rebuild.
    last_removed : int
        The highest id that has been erased or pruned.
    vacancies : list
        The places of the outcomes that have been taken out, each as a `Vacancy`.
    limited_until : float or None
        The end of the latest period whose limit a call has set.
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
    withdrawn: int = 0
    surplus: int = 0
    gaps: list[Any] = field(default_factory=list)
    last_removed: int = -1
    vacancies: list[Any] = field(default_factory=list)
    limited_until: float | None = None


@dataclass(frozen=True)
class Present:
    """Where a ledger will stand once it has learned all that is due.

    Attributes
    ----------
    open, expired : array of int
        The ids of the forecasts that will then be open, and of those that expire but are not yet marked so.
    mute_actions : list
        Those after which no outcome is ever reported.
    """

    forecaster: Streaming
    status: Status
    monitors: Monitors
    open: Ints
    expired: Ints
    now: float
    notes: Notes
    first_kept: FirstKept
    mute_actions: list[Any]


class Learner:
    """The forecaster, its monitors, and its open forecasts.

    Attributes
    ----------
    dated : bool or None
        Whether forecasts come with their own times. It is None until the first one settles that.
    identity : str or None
        The ledger's.
    first_kept : FirstKept
    generation : int
        That of the saved learner from which this one has gone on.
    unsaved_batches : dict
        The mark of each batch that it has taken in since. `unsaved_marks` is their sum.
    is_behind : bool
        Whether the present transaction sees batches that it has not taken in. It cannot be saved then.
    most_held : int
        About how many open forecasts it keeps in memory at once.
    """

    def __init__(self, database: Database, forecaster: Streaming) -> None:
        self.forecaster = forecaster
        self.stream = forecaster.stream
        self.algorithm = forecaster.algorithm
        self.monitors = Monitors()
        self.dated: bool | None = None
        self.notes = Notes(last_id=self.stream.counts.issued - 1)
        self.pending = OpenForecasts(database, self.stream)
        self.identity: str | None = None
        self.first_kept = FirstKept(0, 0)
        self.generation = 0
        self.unsaved_batches: dict[int, int] = {}
        self.unsaved_marks = 0
        self.is_behind = False
        self.must_be_saved = False
        self.most_held = min(max(HELD_NUMBERS // self.algorithm.record_width, 1), MOST_HELD)
        self._unsaved_rows = 0
        self._late: list[Reports] = []  # Since the last save: the outcomes that came after their forecasts had closed.
        self._save_every = SAVE_EVERY

    @classmethod
    def loaded(cls, database: Database, prefix: str = "") -> Self:
        """The learner as it was last saved, or else one whose texts were saved under names with this prefix."""
        own = database.state(*(prefix + name for name in ("forecaster", "before", "after", "explored", "notes")))
        texts = database.state("dated", "identity")
        texts |= {name.removeprefix(prefix): text for name, text in own.items()}
        parts = {}
        kinds = {"forecaster": Streaming, "before": Monitor, "after": Monitor}
        for name, kind in (kinds | ({"explored": Monitor} if "explored" in texts else {})).items():
            parts[name] = loads(texts.get(name, ""), f"the state in {database.location}")
            if not isinstance(parts[name], kind):
                raise database.damaged(f"its {name} is something else")
        learner = cls(database, parts.pop("forecaster"))
        learner.monitors = Monitors(**parts)
        learner.dated = {"true": True, "false": False}.get(texts.get("dated", ""))
        learner.identity = texts.get("identity")
        learner.generation = database.progress.generation
        learner._note_size(texts)
        try:
            learner.notes = Notes(**json.loads(texts["notes"])) if "notes" in texts else learner.notes
            learner.stream.gaps = np.array(learner.notes.gaps, np.int64).reshape(-1, 2)
            learner.first_kept = FirstKept.of(database)
        except (ValueError, TypeError):
            raise database.damaged("its notes are unsound") from None
        if NO_ID < database.last_id() < learner.notes.last_id > learner.notes.last_removed:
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
        return Rows.unanswered(stored.id, stored.given_at, records, stored.settle_at.copy())

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that `rows_of` and `acted` read."""
        return (
            tuple(dict.fromkeys(StoredRows.INPUTS + hiding.COLUMNS)) if self.algorithm.choice_at else StoredRows.INPUTS
        )

    def acted(self, stored: StoredRows) -> hiding.Acted | None:
        """What was done with stored forecasts, if an action is limited or may hide their outcomes."""
        decision = actions.decision_of(self.forecaster)
        if decision is None or self.algorithm.choice_at is None:
            return None
        issued = actions.issued_with(self.database, stored, self.first_kept.id, self.forecaster)
        return hiding.Acted.of(decision, stored, issued)

    def as_chosen(self, rows: Rows, acted: hiding.Acted | None) -> Rows:
        """The same rows, which now keep the choices that they were issued with."""
        if acted is not None:
            acted.issued.write(rows.record[:, self.algorithm.choice_at])
            # A row that had no action, or one that is gone, is chosen for afresh.
            if self.algorithm.period is not None:
                rows.record[acted.issued.action < 0, self.algorithm.choice_at] = 0
        return rows

    def is_unseen(self, ids: Ints) -> Bools:
        """Whether an action keeps it from learning the outcome of each of these stored forecasts."""
        if self.algorithm.choice_at is None or not len(ids):
            return np.zeros(len(ids), bool)
        stored = self.database.by_id(ids, *hiding.COLUMNS)
        acted = self.acted(stored)
        return np.isin(ids, stored.id[acted.is_unseen] if acted else [])

    def has_seen(self, progress: Progress) -> bool:
        """Whether it has taken in just the batches that a ledger has."""
        return progress == (self.generation, len(self.unsaved_batches), self.unsaved_marks)

    def must_know_all(self) -> None:
        """If it is behind, have the call tried again with a learner that is not."""
        if self.is_behind:
            raise Conflict(f"{self.database.location} has changed meanwhile. Nothing was changed: try again")

    def note_batch(self, batch: int, mark: int | None) -> None:
        """It has taken a batch in. Others can take in one that has a `mark`, and must load this learner otherwise."""
        self.notes.last_batch = max(self.notes.last_batch, batch)
        if mark is None:
            self.must_be_saved = True
        else:
            self.unsaved_batches[batch] = mark
            self.unsaved_marks += mark

    def make_room(self, times: Floats) -> int:
        """How many of the next forecasts, at these rising times, can be played at once in bounded memory."""
        count = min(len(times), self.most_held)
        if self.stream.counts.n_open <= self.most_held:
            return count
        now = max(float(times[0]), self.stream.clock.now)
        for _ in self._in_pieces(self.stream, self.pending, now):
            self.spill()
        if count == 1:
            return 1
        crowded_at = self.database.open_deadline(now, self.most_held)
        return max(int(np.searchsorted(times[:count], crowded_at, side="right")), 1)

    def play(self, new: Rows, unit: Unit, issued: Floats | None = None) -> Floats:
        """Issue forecasts, which may have been rehearsed, and return their records. Times are moved up to the clock."""
        return self._issue(new, unit, NO_REPORTS, issued)

    def rehearse(self, new: Rows, unit: Unit) -> Floats:
        """The records that `play` would return. Nothing changes."""
        self.make_room(new.issued)
        twin = copy.copy(self)
        twin.stream = self.stream.twin(math.inf)
        twin.algorithm = twin.stream.algorithm
        twin.pending = self.pending.twin(twin.stream)
        twin.notes = copy.copy(self.notes)
        return twin.play(new.take(np.arange(len(new))), unit)

    def play_stored(self, rows: Rows, unit: Unit, reports: Reports, issued: Floats | None) -> None:
        """Take stored forecasts, by rising id, and the outcomes that came among or after them.

        Their times are moved up to the clock. Given the values that were `issued`, they keep those.
        """
        start = 0
        while start < len(rows):
            stop = len(rows)
            if max(self.stream.counts.n_open, len(rows)) > self.most_held:
                came_before = reports.informs <= rows.id[start]
                self.hand_in(reports.take(came_before))
                reports = reports.take(~came_before)
                stop = start + self.make_room(np.maximum.accumulate(rows.issued[start:]))
                if len(reports.id) > self.most_held:
                    crowded_from = np.partition(reports.informs, self.most_held)[self.most_held]
                    stop = min(stop, int(np.searchsorted(rows.id, crowded_from)))
            part = slice(start, stop)
            came_among = reports.informs <= rows.id[stop - 1]
            self._issue(rows.take(part), unit, reports.take(came_among), None if issued is None else issued[part])
            reports = reports.take(~came_among)
            start = stop
        self.hand_in(reports)

    def hand_in(self, reports: Reports) -> None:
        """Take outcomes that have come since its last forecast."""
        if len(reports.id):
            clock = self.stream.clock
            self._note_gaps(clock.now, reports.known)
            clock.now = max(clock.now, float(reports.known.max()))
            self._answer_pending(reports._replace(known=np.maximum(reports.known, self.stream.caught_up_to)))
            self._count(0, len(reports.id))

    def restate(self, said: Rows) -> None:
        """Give the open ones among these forecasts their outcomes, or their lack of one, and their times."""
        for start in range(0, len(said), self.most_held):
            piece = said.take(slice(start, start + self.most_held))
            had = self.peek(piece.id)
            differs = had.outcome != piece.outcome[np.searchsorted(piece.id, had.id)]
            rows = self.pending.take(had.id[differs])
            own = piece.take(np.searchsorted(piece.id, rows.id))
            # A held outcome cannot be made unknown again.
            own.outcome[is_held(rows.known) & (own.outcome == UNKNOWN)] = VOID
            self._write_outcomes(rows, np.arange(len(rows)), own.outcome, own.known)
            self.pending.keep(rows, self.stream.due_times(rows))
            self.flush()

    def peek(self, ids: Ints) -> Rows:
        """Those of these forecasts that are open, without their records."""
        return self.pending.peek(ids)

    def close_gaps_before(self, ids: Ints) -> None:
        """These are the next forecasts. Have the stream order them as it would if no id before them were missing."""
        gaps = self.stream.gaps
        missing = ids - self.stream.counts.issued - np.arange(len(ids))
        is_new = np.diff(missing, prepend=gaps[-1, 1] if len(gaps) else 0) != 0
        self.stream.gaps = np.concatenate((gaps, np.column_stack((ids, missing))[is_new]))
        self.notes.gaps = self.stream.gaps.tolist()

    def forget_old_gaps(self) -> None:
        """Those that matter to no open forecast."""
        if len(gaps := self.stream.gaps) > 1:
            first = np.searchsorted(gaps[:, 0], self.pending.ids().min(initial=self.next_id), side="right")
            self.stream.gaps = gaps[max(first - 1, 0) :]
            self.notes.gaps = self.stream.gaps.tolist()

    def count_as_unlearned(self, ids: Ints) -> None:
        """It has these forecasts wrong until a rebuild."""
        self.notes.unlearned += len(ids)
        self.notes.unlearned_ids += int(ids.sum())

    def count_as_open(self, outcomes: int) -> None:
        """Forecasts were issued without this many outcomes, in all, that it has learned before them."""
        self.notes.extra_open += outcomes
        self.stream.counts.sum_open += outcomes

    def take_over_from(self, old: "Learner", keeps_promise: bool) -> None:
        """After a rebuild, carry on where the old learner stood in the journal."""
        self.notes.reports = old.notes.reports
        self.notes.last_batch = old.notes.last_batch
        self.notes.last_removed = old.notes.last_removed
        self.notes.limited_until = old.notes.limited_until
        self.identity = old.identity
        self.must_be_saved = True
        if keeps_promise:
            # Each forecast that was issued while a row was wrong knew no more of it than if it had been open.
            issued_meanwhile = old.notes.unlearned * old.notes.last_id - old.notes.unlearned_ids
            self.count_as_open(old.notes.extra_open + issued_meanwhile)

    def present(self) -> Present:
        """Work out, on copies, what the outcomes and the time since the last forecast come to."""
        now = self.stream.present
        twin = self.stream.twin(now)
        pending = self.pending.twin(twin)
        monitors = copy.deepcopy(self.monitors)
        expired = []
        for _ in self._in_pieces(twin, pending, now):
            expired.append(self._show_closed(monitors, twin, pending))
            pending.forget_those_due_from(now)
        twin.take_stock(now, pending)
        expired.append(self._show_closed(monitors, twin, pending))
        self._show_late(monitors)
        status = status_of(twin, voided=twin.counts.voided - self.notes.skipped)
        notes = copy.copy(self.notes)
        issued = status.issued + notes.withdrawn - notes.surplus
        status = replace(status, issued=issued, voided=status.voided + notes.withdrawn)
        return Present(
            self.forecaster,
            status,
            monitors,
            pending.ids(),
            np.concatenate(expired),
            twin.clock.now,
            notes,
            self.first_kept,
            mute_actions_of(twin) if status.setting_needed == "hides" else [],
        )

    def take_stock(self) -> None:
        """Take for good the steps that `present` takes on copies, and `flush`."""
        now = self.stream.present
        for _ in self._in_pieces(self.stream, self.pending, now):
            self.flush()
        self.stream.take_stock(now, self.pending)
        self.flush()

    def flush(self) -> None:
        """Show the monitors what has closed, and store the expiries and the open forecasts. It must be saved then."""
        expired = self._show_closed(self.monitors, self.stream, self.pending)
        if len(expired):
            self.database.put_rulings(Rulings.of(id=expired, expired=np.ones(len(expired), bool)))
        self._show_late(self.monitors)
        self._late = []
        self.pending.save()
        self.must_be_saved = True

    def spill(self) -> None:
        """`flush`, if much is in memory, and no other writer is saving."""
        if self.pending.n_in_memory > self.most_held and not self.is_behind and self.database.lock_state(wait=False):
            self.flush()

    def save_if_due(self) -> None:
        """Save if it must, or if enough has happened and no other writer is doing so."""
        is_due = self._unsaved_rows >= self._save_every and not self.is_behind
        if is_due and len(self.unsaved_batches) < FEW_BATCHES:
            is_due = self._unsaved_rows >= REPLAYS_FOR_A_SAVE * self.pending.n_changing
        if self.must_be_saved or (is_due and self.database.lock_state(wait=False)):
            self.save()

    def save(self) -> None:
        """Write the learner. Its order of the batches becomes everyone's."""
        database = self.database
        database.lock_state(wait=True)
        self.flush()
        self.generation = new_generation()
        texts = self.texts() | {"generation": str(self.generation), "dated": json.dumps(self.dated)}
        database.put_state(texts)
        database.mark_saved()
        self.unsaved_batches = {}
        self.unsaved_marks = 0
        self.must_be_saved = False
        self._unsaved_rows = 0
        self._note_size(texts)

    def texts(self, prefix: str = "") -> dict[str, str]:
        """All but its open forecasts, as `loaded` reads it."""
        texts = {name: dumps(part) for name, part in ({"forecaster": self.forecaster} | vars(self.monitors)).items()}
        return {prefix + name: text for name, text in (texts | {"notes": json.dumps(asdict(self.notes))}).items()}

    def _in_pieces(self, stream: Stream, pending: OpenForecasts, now: float) -> Iterator[None]:
        """If too many forecasts are due before now to hold, take their steps in order, and pause after each piece."""
        if stream.counts.n_open <= self.most_held or pending.holds_all_due_before(now):
            return
        ids, issued, due_at = pending.due_before(now)
        if len(ids) <= self.most_held:
            return
        ids = ids[stream.order_of(ids, issued, due_at)]
        for start in range(0, len(ids), self.most_held):
            stream.foresee(pending.peek(ids[start : start + self.most_held]), now)
        caught_up_to = stream.caught_up_to
        for start in range(0, len(ids), self.most_held):
            stream.caught_up_to = caught_up_to  # This piece's checkpoints are still to come.
            pending.piece = ids[start : start + self.most_held]
            stream.catch_up(now, pending, is_all=False)
            pending.piece = None
            yield

    def _issue(self, new: Rows, unit: Unit, reports: Reports, issued: Floats | None) -> Floats:
        """Play forecasts, and outcomes of which each came before one of those."""
        places = np.searchsorted(new.id, reports.informs)  # For each outcome, the first new forecast that it informs.

        # No forecast is stamped before the clock, the forecast before it, or an outcome that informs it.
        clock = self.stream.clock
        start = clock.now if unit == clock.unit else -math.inf
        given = new.issued.copy()
        self.algorithm.note_times(new.record, given)
        if len(reports.id):
            np.maximum.at(new.issued, places, reports.known)
        new.issued[:] = np.maximum.accumulate(np.maximum(new.issued, start))
        if (new.settle_at < new.issued).any():
            new.settle_at[:] = with_time_to_wait(new.settle_at, given, new.issued)
        self._note_gaps(start, np.concatenate((new.issued, reports.known)))

        if len(reports.id):
            # However an outcome is dated, it was not known when the forecast before it was issued.
            earlier = np.append(self.stream.caught_up_to, new.issued)[places]
            heard = reports._replace(known=np.maximum(reports.known, earlier))
            self._answer(new, heard)
            self._answer_pending(heard.take(~np.isin(heard.id, new.id)))
        records = self.stream.play(new, unit, self.pending, (reports.id, places), issued)
        self.notes.last_id = max(self.notes.last_id, int(new.id[-1]))
        self._count(len(new), len(reports.id))
        return records

    def _answer_pending(self, reports: Reports) -> None:
        """Give open forecasts their outcomes, to be learned from when they close."""
        for start in range(0, len(reports.id), self.most_held):
            piece = reports.take(slice(start, start + self.most_held))
            rows = self.pending.take(piece.id)
            self._answer(rows, piece)
            self.pending.keep(rows, self.stream.due_times(rows))
            if len(rows) < len(piece.id) and (is_late := ~np.isin(piece.id, rows.id) & is_outcome(piece.outcome)).any():
                self._late.append(piece.take(is_late))
                self.stream.watch.note_late(piece.known[is_late & self.stream.settling.belies_silence(piece.outcome)])
            self.spill()

    def _answer(self, rows: Rows, reports: Reports) -> None:
        """Write into these rows whichever of the outcomes are theirs."""
        _, own, theirs = np.intersect1d(rows.id, reports.id, return_indices=True)
        answered = self._write_outcomes(rows, own, reports.outcome[theirs], reports.known[theirs])
        rows.known[answered] = self.stream.times_of_answers(rows.take(answered))

    def _write_outcomes(self, rows: Rows, places: Ints, outcomes: Floats, known: Floats) -> Ints:
        """Return the places that have taken their times too. A held outcome keeps its turn, unless it is made void."""
        rows.outcome[places] = outcomes
        was_held = is_held(rows.known[places])
        self.stream.watch.take_back(int(np.count_nonzero(was_held & (outcomes == VOID))))
        is_timed = ~was_held | (outcomes == VOID)
        rows.known[places[is_timed]] = np.maximum(known, rows.issued[places])[is_timed]
        return np.asarray(places[is_timed])

    def _show_closed(self, monitors: Monitors, stream: Stream, pending: OpenForecasts) -> Ints:
        """Show monitors what has closed since they last looked, and return the ids that have expired."""
        rows, closing = pending.all_closed()
        pending.closed = []
        monitors.show(stream, self.database, rows, closing)
        return rows.id[closing.expired]

    def _show_late(self, monitors: Monitors) -> None:
        for reports in self._late:
            monitors.show_late(self.stream, self.database, reports)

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
