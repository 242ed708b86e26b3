"""A ledger's status, from its whole history."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from hedgecast.decide.collecting import Collector
from hedgecast.inputs.times import as_times
from hedgecast.ledger import store
from hedgecast.ledger.session import Present
from hedgecast.measure.audit import Audit
from hedgecast.measure.monitor import Monitor
from hedgecast.online.forecaster import Forecaster
from hedgecast.online.results import Status
from hedgecast.online.settling import UNKNOWN
from hedgecast.results import Shown, in_words


@dataclass(frozen=True)
class Alarm:
    """A `Monitor`'s reading. `row` counts the outcomes that it had seen before it came `on`.

    `since`, `direction` and `group` are the monitor's. In a ledger without times, `since` is a forecast's number.
    """

    on: bool
    e_value: float
    row: int | None
    since: datetime | float | None = None
    direction: str | None = None
    group: Any = None

    @classmethod
    def of(cls, monitor: Monitor) -> "Alarm":
        """The reading now."""
        return cls(monitor.alarm, monitor.e_value, monitor.alarm_row, monitor.since, monitor.direction, monitor.group)

    def __str__(self) -> str:
        return in_words(self)


@dataclass(frozen=True, repr=False)
class LedgerStatus(Shown):
    """`before` audits the scores and `after` the issued forecasts; each is None until it has something to audit.

    `alarm` watches the issued forecasts, and `score_alarm` the scores.
    """

    forecaster: Status
    before: Audit | None
    after: Audit | None
    alarm: Alarm
    score_alarm: Alarm | None


def pages(path: Path, forecaster: Forecaster, present: Present) -> Iterator[store.Page]:
    """The history, with what has fallen due since the last forecast shown as closed."""
    for page in store.pages(path, present.status.issued, forecaster.algorithm.n_classes):
        expired = np.array(page.expired, bool) | np.isin(page.id, present.expired)
        is_open = np.array(page.is_open, bool) & ~np.isin(page.id, present.closed)
        yield page._replace(expired=tuple(expired.tolist()), is_open=tuple(is_open.tolist()))


def status(path: Path, forecaster: Forecaster, present: Present) -> LedgerStatus:
    """Audit every forecast that has an outcome."""
    stream = forecaster.stream
    n_classes = forecaster.algorithm.n_classes
    cells = stream.counts.issued * (n_classes if n_classes > 2 else 1)
    before = Collector(cells, forecaster.scale, forecaster.decision)
    after = Collector(cells, "probability", forecaster.decision)
    has_outcomes = False
    for page in pages(path, forecaster, present):
        reported = np.array(page.outcome, np.float64)
        y = np.where(np.isnan(reported), np.where(page.expired, stream.settling.silence, UNKNOWN), reported).astype(
            np.int64
        )
        # A row that has not settled would tilt the figures towards the outcome that comes sooner.
        judged = (y != UNKNOWN) & ~np.array(page.is_open, bool)
        has_outcomes |= bool(judged.any())
        unit = stream.clock.unit
        times = None if unit == "rows" else as_times(store.unpacked(page.issued_at)[judged], unit)
        after.add(y[judged], store.unpacked(page.forecast)[judged], times=times)
        if forecaster.takes_score:
            before.add(y[judged], forecaster.algorithm.main_scores(store.unpacked(page.score))[judged], times=times)
    return LedgerStatus(
        present.status,
        before.audit() if has_outcomes and forecaster.takes_score else None,
        after.audit() if has_outcomes else None,
        Alarm.of(present.after),
        Alarm.of(present.before) if forecaster.takes_score else None,
    )
