"""Reading a ledger's rows back, a page at a time so that writers are not kept waiting."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from hedgecast.decide.collecting import Collector
from hedgecast.inputs.times import as_times
from hedgecast.ledger import store
from hedgecast.measure.audit import Audit
from hedgecast.measure.audit_tables import binning_note, figures
from hedgecast.measure.display import Block, Shown, figure
from hedgecast.measure.monitor import Monitor
from hedgecast.online.book import UNKNOWN
from hedgecast.online.forecaster import Forecaster
from hedgecast.online.results import Status

PAGE_CELLS = 200_000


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
        if self.row is None:
            return f"off (e-value {figure(self.e_value)})"
        if self.since is None:
            return f"ON since outcome {self.row + 1:,}"
        where = "" if self.group is None else f" for {self.group!r}"
        when = self.since.date() if isinstance(self.since, datetime) else f"{self.since:.15g}"
        return f"ON since outcome {self.row + 1:,}: {self.direction}{where} from about {when}"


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

    def _blocks(self) -> list[Block]:
        audits = {name: found for name, found in (("Before", self.before), ("After", self.after)) if found}
        if not self.after:
            return [
                *self.forecaster._blocks(),
                "Nothing to audit yet: this ledger's own forecasts are unanswered or unsettled.",
            ]
        scores = f" For the model's own scores it is {self.score_alarm}." if self.score_alarm else ""
        alarms = f"The monitor's alarm for the issued forecasts is {self.alarm}.{scores}"
        if self.after.base_rate == 1 and self.after.n_classes == 2 and self.forecaster.open + self.forecaster.expired:
            alarms += " Every outcome is a yes. If silence means no, these figures mislead: see --settle-after."
        return [*self.forecaster._blocks(), figures(audits), *binning_note(self.after), alarms]


def pages(path: Path, forecaster: Forecaster, columns: str, condition: str = "1") -> Iterator[list[Any]]:
    """The rows that `forecaster` has issued, oldest first, as a list of columns for each page."""
    query = f"SELECT id, {columns} FROM forecasts WHERE id > ? AND id < ? AND ({condition}) ORDER BY id LIMIT ?"
    last, end, size = -1, forecaster._book.issued, PAGE_CELLS // forecaster._n_classes
    while True:
        with store.transaction(path, write=False) as database:
            rows = database.execute(query, (last, end, size)).fetchall()
        if not rows:
            return
        last = rows[-1][0]
        yield list(zip(*rows, strict=True))[1:]


def status(path: Path, f: Forecaster, *monitors: Monitor) -> LedgerStatus:
    cells = f._book.issued * (f._n_classes if f._n_classes > 2 else 1)
    before, after = Collector(cells, f.scale, f.decision), Collector(cells, "probability", f.decision)
    # Under settle_after, a row that has not settled would tilt the figures towards the outcome that comes sooner.
    settled = " AND id NOT IN (SELECT id FROM open)" * f._book.settles
    outcome = f"coalesce(outcome, CASE WHEN expired THEN {f._book.silence} ELSE {UNKNOWN} END)"
    seen = False
    columns = f"{outcome}, score, forecast, issued_at"
    for y, score, forecast, issued in pages(path, f, columns, f"{outcome} >= 0{settled}"):
        seen = True
        times = None if f._clock.unit == "rows" else as_times(store.unpacked(issued), f._clock.unit)
        after.add(np.array(y), store.unpacked(forecast), times=times)
        if f.takes_score:
            before.add(np.array(y), store.unpacked(score), times=times)
    on_scores, on_forecasts = map(Alarm.of, monitors)
    return LedgerStatus(
        f.status(),
        before.audit() if seen and f.takes_score else None,
        after.audit() if seen else None,
        on_forecasts,
        on_scores if f.takes_score else None,
    )
