"""Showing a ledger's monitors the forecasts that have closed."""

from typing import Any

import numpy as np

from hedgecast.inputs.times import as_times
from hedgecast.ledger.database import Database, unpacked
from hedgecast.measure.monitor import Monitor
from hedgecast.online.pending import Rows
from hedgecast.online.settling import AT_ONCE, UNKNOWN, Closing
from hedgecast.online.stream import Stream


def show(before: Monitor, after: Monitor, stream: Stream, database: Database, rows: Rows, closing: Closing) -> None:
    """`before` watches the scores, and `after` the forecasts."""
    learned = np.flatnonzero(closing.outcome != UNKNOWN)
    if not len(learned):
        return
    learned = learned[np.argsort(rows.id[learned])]
    rows = rows.take(learned)
    closing = closing.take(learned)
    algorithm = stream.algorithm
    page = database.by_id(rows.id, "score", "known_at", "batch", "outcome_batch")
    if len(page["score"]) != len(rows):
        raise database.damaged("an open forecast is not in its history")

    # A monitor's batch is a day or, where time is counted in rows, the call that brought the rows or their outcomes.
    came_in = closing.time == AT_ONCE
    if stream.clock.unit == "rows":
        when = np.where(came_in, unpacked(page["outcome_batch"], 0), unpacked(page["batch"], 0))
    else:
        when = np.where(came_in, unpacked(page["known_at"], stream.clock.now), closing.time)
        # Rows that all settle at one age go by their own day, so that an alarm names the forecasts that were wrong.
        when = np.where(stream.settling.waits & np.isnan(rows.settle_at), rows.issued, when)
    options: dict[str, Any] = {"times": as_times(when, stream.clock.unit)}
    if algorithm.n_classes > 2:
        options["classes"] = range(algorithm.n_classes)
    if algorithm.groups and algorithm.groups.attributes:
        options["groups"] = algorithm.groups.as_columns(algorithm.group_numbers_in(rows.record))
    after.update_batch(closing.outcome, algorithm.forecasts_in(rows.record), **options)
    if algorithm.takes_score:
        scores = algorithm.main_scores(unpacked(page["score"]))
        before.update_batch(closing.outcome, scores, scale=algorithm.scale, **options)
