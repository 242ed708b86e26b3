"""Showing a ledger's monitors the forecasts that have closed."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints, Scale
from hedgecast.inputs.sample import Sample
from hedgecast.inputs.times import as_times
from hedgecast.ledger.database import Database, Page, unpacked
from hedgecast.measure.monitor import Monitor, view_of
from hedgecast.stream.pending import Rows
from hedgecast.stream.settling import AT_ONCE, UNKNOWN, Closing
from hedgecast.stream.stream import Stream


def show(before: Monitor, after: Monitor, stream: Stream, database: Database, rows: Rows, closing: Closing) -> None:
    """`before` watches the scores, and `after` the forecasts."""
    learned = np.flatnonzero(closing.outcome != UNKNOWN)
    if not len(learned):
        return
    learned = learned[np.argsort(rows.id[learned])]
    rows = rows.take(learned)
    closing = closing.take(learned)
    algorithm = stream.algorithm
    # An outcome that came too late to be learned from is still what happened.
    outcomes = np.where(closing.expired & (rows.outcome >= 0), rows.outcome, closing.outcome)
    page = database.by_id(rows.id, "score", "forecast", "known_at", "batch", "outcome_batch")
    if len(page["score"]) != len(rows):
        raise database.damaged("an open forecast is not in its history")

    # A monitor's batch is a day or, where time is counted in rows, the call that brought the rows or their outcomes.
    came_in = closing.time == AT_ONCE
    if stream.clock.unit == "rows":
        when = np.where(came_in, unpacked(page["outcome_batch"], 0), unpacked(page["batch"], 0))
    else:
        when = np.where(came_in, unpacked(page["known_at"], stream.clock.now), closing.time)
        # Rows that all settle at one age go by their own day. Either way, an alarm is dated by the forecasts.
        when = np.where(stream.settling.waits & np.isnan(rows.settle_at), rows.issued, when)
    groups = None
    if algorithm.groups and algorithm.groups.attributes:
        groups = algorithm.groups.as_columns(algorithm.group_numbers_in(rows.record))
    times = as_times(when, stream.clock.unit)
    issued = unpacked(page["batch"], 0) if stream.clock.unit == "rows" else rows.issued
    for monitor, p, scale in _watched(before, after, stream, page):
        monitor.add_batches(_view(stream, outcomes, p, scale), outcomes, groups, times, issued)


def show_late(before: Monitor, after: Monitor, stream: Stream, page: Page, groups: Any, outcomes: Ints) -> None:
    """Where silence was taken for an outcome, put right those that came after all. `page` has their forecasts."""
    if stream.settling.silence == UNKNOWN:
        return
    silences = np.full(len(outcomes), stream.settling.silence)
    for monitor, p, scale in _watched(before, after, stream, page):
        monitor.amend(_view(stream, silences, p, scale), _view(stream, outcomes, p, scale), groups)


def _watched(before: Monitor, after: Monitor, stream: Stream, page: Page) -> Iterator[tuple[Monitor, Floats, Scale]]:
    yield after, unpacked(page["forecast"]), "probability"
    if stream.algorithm.takes_score:
        yield before, stream.algorithm.main_scores(unpacked(page["score"])), stream.algorithm.scale


def _view(stream: Stream, outcomes: Ints, p: Floats, scale: Scale) -> Sample:
    n_classes = stream.algorithm.n_classes
    return view_of(outcomes, p, scale, classes=range(n_classes) if n_classes > 2 else None)
