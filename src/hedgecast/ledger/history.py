"""A ledger's status, from its history."""

import bisect
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from hedgecast.decide.collecting import Collector
from hedgecast.decide.decision import Decision
from hedgecast.inputs.arrays import Floats, Ints, probabilities
from hedgecast.inputs.labels import crossed, factorize
from hedgecast.inputs.times import Age, age, as_times
from hedgecast.ledger.database import Database, Page, Store, unpacked
from hedgecast.ledger.learner import Present, groups_in
from hedgecast.measure.audit import Audit
from hedgecast.measure.conclusions import Conclusion, check_tolerance
from hedgecast.measure.monitor import Monitor
from hedgecast.measure.periods import Period, check_period
from hedgecast.online.forecaster import Forecaster
from hedgecast.online.results import Status
from hedgecast.results import Reported, in_words
from hedgecast.saving import require
from hedgecast.stream.settling import UNKNOWN

PAGE_CELLS = 200_000


@dataclass(frozen=True)
class Alarm:
    """A `Monitor`'s reading. `row` counts the outcomes that it had seen before it came `on`.

    The other attributes are the monitor's. In a ledger without times, `since` is a batch's number.
    """

    on: bool
    e_value: float
    row: int | None
    since: datetime | float | None = None
    direction: str | None = None
    group: Any = None
    gap: float | None = None
    batches: int = 0
    is_too_young: bool = False

    @classmethod
    def of(cls, monitor: Monitor) -> "Alarm":
        """The reading now."""
        found = monitor.since, monitor.direction, monitor.group, monitor.gap
        return cls(monitor.alarm, monitor.e_value, monitor.alarm_row, *found, monitor.batches, monitor.is_too_young)

    def __str__(self) -> str:
        return in_words(self)


@dataclass(frozen=True)
class VersionStatus:
    """The `rows` that one `version` of the model scored, and the Brier score before and after recalibration."""

    version: str | None
    rows: int
    brier_before: float | None
    brier_after: float


@dataclass(frozen=True, repr=False)
class LedgerStatus(Reported):
    """Where a ledger stands.

    Attributes
    ----------
    conclusion : {"miscalibrated", "within tolerance", "cannot tell"}
        For the issued forecasts: miscalibrated while their alarm is on, and otherwise their audit's.
    forecaster : Status
        The counts and the promise, over the ledger's whole life.
    before, after : Audit or None
        Of the scores, and of the issued forecasts, by period and group. Each is None until a row has closed.
    alarm, score_alarm : Alarm
        For the issued forecasts, and for the scores.
    versions : tuple of VersionStatus
    since : datetime, float or None
        With a window, the audits and the versions cover the forecasts issued from this time on.
    need_rebuild : int
        The repaired rows that the learner has wrong until `rebuild`.
    late : int
        The audited rows whose outcome came after they had expired, and was not what silence was taken for.
    acknowledged : Entry or None
        The last time that an alarm was turned off.
    """

    verdict: str = field(init=False)
    next_step: str = field(init=False)
    forecaster: Status
    before: Audit | None
    after: Audit | None
    alarm: Alarm
    score_alarm: Alarm | None
    versions: tuple[VersionStatus, ...] = ()
    since: datetime | float | None = None
    need_rebuild: int = 0
    late: int = 0
    acknowledged: "Entry | None" = None
    conclusion: Conclusion = field(init=False)

    def __post_init__(self) -> None:
        audited: Conclusion = "cannot tell" if self.after is None else self.after.conclusion
        vars(self)["conclusion"] = "miscalibrated" if self.alarm.on else audited
        super().__post_init__()

    @property
    def needs_a_person(self) -> bool:
        """Whether the alarm is on or, while its monitor is too young to raise it, the audit has found a fault."""
        audit_speaks = self.alarm.is_too_young and self.acknowledged is None
        return self.alarm.on or (audit_speaks and self.conclusion == "miscalibrated")


@dataclass(frozen=True)
class Entry:
    """One line of a ledger's log.

    Attributes
    ----------
    batch : int
        Its number, for `rebuild(without=...)`.
    kind : str
        One of forecast, outcome, correct, void, advance, retrained, acknowledge and rebuild.
    made_at : datetime
        By the wall clock, in UTC.
    rows : int
    details : dict
        For a repair: its `reason`, its `keys`, and what each one `was` and is `now`.
    """

    batch: int
    kind: str
    made_at: datetime
    rows: int
    details: dict[str, Any]


def log(database: Database, only: str | None = None) -> tuple[Entry, ...]:
    """Every repair, and every call for more than one row; or `only` those of one kind."""
    found = []
    for batch, kind, made_at, size, text in database.entries(only):
        details = {name: value for name, value in json.loads(text or "{}").items() if name != "warm"}
        if text or size > 1:
            found.append(Entry(batch, kind, datetime.fromtimestamp(made_at, UTC), size, details))
    return tuple(found)


def pages(store: Store, forecaster: Forecaster, present: Present, *columns: str, after: int = -1) -> Iterator[Page]:
    """Some columns of the history, with `is_open` and `expired` as they stand at present.

    Each page is a transaction, so that writers are not kept waiting.
    """
    size = PAGE_CELLS // forecaster.algorithm.n_classes
    while True:
        with store.transaction(write=False) as database:
            page: dict[str, Any] = database.page(after, present.notes.last_id, size, "id", "expired", *columns)
        if not page["id"]:
            return
        after = page["id"][-1]
        ids = np.array(page["id"])
        page["expired"] = np.array(page["expired"], bool) | np.isin(ids, present.expired)
        yield page | {"is_open": np.isin(ids, present.open)}


def status(
    store: Store,
    forecaster: Forecaster,
    present: Present,
    window: Age | None,
    period: Period | None,
    tolerance: float | None,
) -> LedgerStatus:
    """Audit every forecast that has closed with an outcome, or those of a recent window."""
    stream = forecaster.stream
    algorithm = forecaster.algorithm
    unit = stream.clock.unit
    check_tolerance(tolerance)
    check_period(period, unit != "rows", unit == "dates")
    since, after_id = _window(store, forecaster, present, age(window, "window"))
    cells = (present.notes.last_id - after_id) * (algorithm.n_classes if algorithm.n_classes > 2 else 1)
    before = Collector(cells, forecaster.scale, forecaster.decision)
    after = Collector(cells, "probability", forecaster.decision)
    versions: dict[str | None, Floats] = {}
    late = 0
    columns = "score", "forecast", "issued_at", "outcome", "void", "groups", "version", "amounts"
    for page in pages(store, forecaster, present, *columns, after=after_id):
        silent = np.where(page["expired"], stream.settling.silence, UNKNOWN)
        reported = unpacked(page["outcome"])
        y = np.where(np.isnan(reported), silent, reported).astype(np.int64)
        # A row that has not settled would tilt the figures towards the outcome that comes sooner.
        judged = (y != UNKNOWN) & ~np.asarray(page["is_open"]) & (unpacked(page["void"]) != 1)
        late += int(np.count_nonzero(judged & page["expired"] & (y != stream.settling.silence)))
        y = y[judged]
        times = None if unit == "rows" else as_times(unpacked(page["issued_at"])[judged], unit)
        groups = groups_in(page, algorithm)
        forecasts = unpacked(page["forecast"])[judged]
        data = data_in(page, forecaster.decision, judged)
        labelled = crossed(list(groups.values()))[judged] if groups else None
        after.add(y, forecasts, data, times=times, groups=labelled)
        scores = forecasts
        if forecaster.takes_score and len(y):
            given = algorithm.main_scores(unpacked(page["score"]))[judged]
            before.add(y, given, data, times=times, groups=labelled)
            scores = probabilities(given, forecaster.scale)
        labels, codes = factorize(np.array(page["version"], object)[judged], "version") if len(y) else ([], y)
        for code, label in enumerate(labels):
            own = codes == code
            sums = [own.sum(), _squared_errors(y[own], scores[own]), _squared_errors(y[own], forecasts[own])]
            versions[label] = versions.get(label, 0) + np.array(sums)
    with store.transaction(write=False) as database:
        acknowledged = log(database, "acknowledge")
    return LedgerStatus(
        present.status,
        before.audit(period, tolerance) if versions and forecaster.takes_score else None,
        after.audit(period, tolerance) if versions else None,
        Alarm.of(present.after),
        Alarm.of(present.before) if forecaster.takes_score else None,
        tuple(
            VersionStatus(label, int(rows), float(raw / rows) if forecaster.takes_score else None, float(own / rows))
            for label, (rows, raw, own) in versions.items()
        ),
        None if since is None else as_times(np.array([since]), unit).tolist()[0],
        present.notes.unlearned,
        late,
        acknowledged[-1] if acknowledged else None,
    )


def data_in(page: Page, decision: Decision | None, rows: Any = slice(None)) -> dict[str, Floats] | None:
    """The stored columns that a decision's table names, for some rows of a page."""
    if decision is None or not decision.columns:
        return None
    return dict(zip(decision.columns, unpacked(page["amounts"])[rows].T, strict=True))


def _window(store: Store, forecaster: Forecaster, present: Present, window: Any) -> tuple[float | None, int]:
    """When a window begins, and the last id before it. It ends where forecasts have had time to settle."""
    if window is None or present.now == -np.inf:
        return None, -1
    stream = forecaster.stream
    require(
        isinstance(window, timedelta) == (stream.clock.unit == "dates"),
        f"this ledger keeps time in {stream.clock.unit}: for dates a window is a length of time (30d, or a "
        "timedelta), and otherwise a plain number",
    )
    length = window.total_seconds() if isinstance(window, timedelta) else window
    end = present.now + (stream.clock.unit == "rows") - (stream.settling.age if stream.settling.waits else 0)
    last = present.notes.last_id
    with store.transaction(write=False) as database:
        # Where rows have settling times of their own, it ends at the last one before the run of those that wait.
        open_ids = np.sort(present.open)[::-1]
        waiting = int(np.count_nonzero(np.logical_and.accumulate(open_ids == last - np.arange(len(open_ids)))))
        ends = database.by_id(np.array([last - waiting, last - waiting + 1]), "issued_at", "settle_at")
        if waiting and len(ends["settle_at"]) == 2 and ends["settle_at"][1] is not None:
            end = ends["issued_at"][1]
        since = max(end - length, -6e10)  # No date is earlier.

        def issued_from(first: int) -> float:
            return float(next(iter(database.page(first - 1, last, 1, "issued_at")["issued_at"]), np.inf))

        return since, bisect.bisect_left(range(last + 1), since, key=issued_from) - 1


def _squared_errors(y: Ints, p: Floats) -> float:
    if p.ndim == 1 or p.shape[1] == 2:
        return float(((p.reshape(len(p), -1)[:, -1] - y) ** 2).sum())
    return float((p**2).sum() - 2 * p[np.arange(len(y)), y].sum() + len(y))
