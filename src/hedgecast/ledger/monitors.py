"""A ledger's monitors, and how they are shown the forecasts that have closed."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints, Scale
from hedgecast.inputs.sample import Sample
from hedgecast.inputs.times import as_times
from hedgecast.ledger.database import Database
from hedgecast.ledger.journal import Reports
from hedgecast.ledger.schema import RuledRows, StoredRows
from hedgecast.measure.monitor import Monitor, view_of
from hedgecast.stream.algorithm import Algorithm
from hedgecast.stream.pending import Rows
from hedgecast.stream.settling import AT_ONCE, UNKNOWN, Closing, as_classes, is_held, is_outcome
from hedgecast.stream.stream import Stream


@dataclass
class Monitors:
    """`before` watches the scores, `after` the forecasts, and `explored` those of the explored rows alone.

    None needs weights: which rows are seen is settled before their outcomes, so a bet on those is still a fair one.
    """

    before: Monitor = field(default_factory=Monitor)
    after: Monitor = field(default_factory=Monitor)
    explored: Monitor = field(default_factory=Monitor)

    def show(self, stream: Stream, database: Database, rows: Rows, closing: Closing) -> None:
        """Show them forecasts that have closed, whose records are the numbers of their groups."""
        algorithm = stream.algorithm
        learned = np.flatnonzero(closing.outcome != UNKNOWN)
        if not (len(learned) and algorithm.kind.is_probability):
            return
        learned = learned[np.argsort(rows.id[learned])]
        rows = rows.take(learned)
        closing = closing.take(learned)
        # An outcome that came too late to be learned from is still what happened.
        outcomes = as_classes(np.where(closing.expired & is_outcome(rows.outcome), rows.outcome, closing.outcome))
        stored = database.with_rulings(
            database.by_id(rows.id, "id", "score", "forecast", "known_at", "batch", "outcome_batch", "explored")
        )
        if len(stored) != len(rows):
            raise database.damaged("an open forecast is not in its history")
        groups = None
        if algorithm.groups and algorithm.groups.attributes:
            groups = algorithm.groups.as_columns(rows.record.astype(np.int64))
        times = as_times(_times_of_batches(stream, rows, closing, stored), stream.clock.unit)
        issued = stored.batch.astype(np.float64) if stream.clock.unit == "rows" else rows.issued
        for monitor, p, scale in self._watched(algorithm, stored):
            monitor.add_batches(_view(algorithm, outcomes, p, scale), outcomes, groups, times, issued)
        if (own := stored.explored).any():  # They are so few that a batch of the usual size would take weeks.
            view = _view(algorithm, outcomes[own], stored.forecast[own], "probability")
            self.explored.add_batches(view, outcomes[own], None, times[own], issued[own], fewest_rows=1)

    def show_late(self, stream: Stream, database: Database, late: Reports) -> None:
        """Where silence was taken for an outcome, put right those that came after all."""
        if stream.settling.silence == UNKNOWN:
            return
        algorithm = stream.algorithm
        late = late.take(np.argsort(late.id))
        stored = database.by_id(late.id, "score", "forecast", "groups", "explored")
        silences = np.full(len(stored), int(stream.settling.silence))
        for monitor, p, scale in self._watched(algorithm, stored):
            was, now = (_view(algorithm, y, p, scale) for y in (silences, late.outcome.astype(np.int64)))
            monitor.amend(was, now, stored.labels(algorithm))
        if (own := stored.explored).any():
            outcomes = silences[own], late.outcome[own].astype(np.int64)
            was, now = (_view(algorithm, y, stored.forecast[own], "probability") for y in outcomes)
            self.explored.amend(was, now, None)

    def _watched(self, algorithm: Algorithm, stored: StoredRows) -> Iterator[tuple[Monitor, Floats, Scale]]:
        yield self.after, stored.forecast, "probability"
        if algorithm.takes_score:
            yield self.before, algorithm.main_scores(stored.score), algorithm.scale


def _times_of_batches(stream: Stream, rows: Rows, closing: Closing, stored: RuledRows) -> Floats:
    """A monitor's batch is a day or, where time is in rows, the call that brought the rows or their outcomes."""
    came_in = closing.time == AT_ONCE
    was_held = is_held(rows.known)
    if stream.clock.unit == "rows":
        # An outcome that was held goes with the call that freed it, or the early ones would make a batch of their own.
        reported = np.where(was_held, np.maximum.accumulate(stored.outcome_batch), stored.outcome_batch)
        return np.where(came_in | was_held, reported, stored.batch).astype(np.float64)
    when = np.where(came_in, np.nan_to_num(stored.counts_as_known_at, nan=stream.clock.now), closing.time)
    # Rows that all settle at one age go by their own day. Either way, an alarm is dated by the forecasts.
    return np.where(stream.settling.waits & np.isnan(rows.settle_at), rows.issued, when)


def _view(algorithm: Algorithm, outcomes: Ints, p: Floats, scale: Scale) -> Sample:
    return view_of(outcomes, p, scale, classes=range(algorithm.n_classes) if algorithm.n_classes > 2 else None)
