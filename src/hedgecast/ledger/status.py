"""A ledger's status, from its history."""

import bisect
from collections.abc import Iterator
from datetime import timedelta

import numpy as np

from hedgecast.decide.collecting import Collector
from hedgecast.decide.rent_or_buy.live import LiveRentOrBuy
from hedgecast.decide.rent_or_buy.terms import time_paid
from hedgecast.inputs.arrays import Bools, Floats, Ints, probabilities
from hedgecast.inputs.labels import crossed, factorize
from hedgecast.inputs.times import Age, age, as_times
from hedgecast.ledger import journal
from hedgecast.ledger.database import Store
from hedgecast.ledger.learner import Present
from hedgecast.ledger.results import Alarm, LedgerStatus, TimeOutStatus, VersionStatus
from hedgecast.ledger.schema import NO_ID, StoredRows
from hedgecast.measure.conclusions import check_tolerance
from hedgecast.measure.periods import Period, check_period
from hedgecast.online.forecaster import Forecaster
from hedgecast.saving import require
from hedgecast.stream.settling import UNKNOWN
from hedgecast.stream.streaming import Streaming

PAGE_CELLS = 200_000
AUDITED = ("score", "forecast", "issued_at", "outcome", "void", "groups", "version", "amounts")


def status(
    store: Store, present: Present, window: Age | None, period: Period | None, tolerance: float | None
) -> LedgerStatus:
    """Audit every forecast that has closed with an outcome, or those of a recent window."""
    forecaster = present.forecaster
    unit = forecaster.stream.clock.unit
    check_tolerance(tolerance)
    check_period(period, unit != "rows", unit == "dates")
    since, after_id = _window(store, present, age(window, "window"))
    closed = _closed(store, present, after_id)
    audits = _Audits(forecaster, present.notes.last_id - after_id)
    time_outs = None
    if isinstance(forecaster, LiveRentOrBuy):
        time_outs = _time_outs(forecaster, closed)
    else:
        for stored in closed:
            audits.add(stored)
    with store.transaction(write=False) as database:
        acknowledged = journal.log(database, "acknowledge")
    has_scores = forecaster.algorithm.takes_score and forecaster.algorithm.gives_probabilities
    return LedgerStatus(
        present.status,
        before=audits.before.audit(period, tolerance) if audits.by_version and has_scores else None,
        after=audits.after.audit(period, tolerance) if audits.by_version else None,
        alarm=Alarm.of(present.monitors.after),
        score_alarm=Alarm.of(present.monitors.before) if has_scores else None,
        versions=audits.versions(),
        since=None if since is None else as_times(np.array([since]), unit).tolist()[0],
        need_rebuild=present.notes.unlearned,
        late=audits.late,
        acknowledged=acknowledged[-1] if acknowledged else None,
        time_outs=time_outs,
    )


def pages(store: Store, present: Present, *columns: str, after: int = NO_ID) -> Iterator[StoredRows]:
    """Some columns of the history, with `expired` as it stands at present.

    Each page is a transaction, so that writers are not kept waiting.
    """
    size = PAGE_CELLS // present.forecaster.algorithm.n_classes
    while True:
        with store.transaction(write=False) as database:
            stored = database.page(after, present.notes.last_id, size, "id", "expired", *columns)
        if not stored:
            return
        after = int(stored.id[-1])
        stored.expired |= np.isin(stored.id, present.expired)
        yield stored


def data_in(stored: StoredRows, forecaster: Streaming, rows: Bools | slice = slice(None)) -> dict[str, Floats] | None:
    """The stored columns that give each row's own costs, by name."""
    names = forecaster.amount_columns
    return dict(zip(names, stored.amounts[rows].T, strict=True)) if names else None


def _closed(store: Store, present: Present, after: int) -> Iterator[StoredRows]:
    """The history, in which only the rows that have closed have an outcome.

    A row that has not settled would tilt the figures towards the outcome that comes sooner.
    """
    silence = present.forecaster.stream.settling.silence
    for stored in pages(store, present, *AUDITED, after=after):
        stored.outcome[stored.expired & (stored.outcome == UNKNOWN)] = silence
        stored.outcome[stored.void | np.isin(stored.id, present.open)] = UNKNOWN
        yield stored


class _Audits:
    """Gathers the audits of the scores (`before`) and of the forecasts (`after`), and the sums by version."""

    def __init__(self, forecaster: Streaming, rows: int) -> None:
        algorithm = forecaster.algorithm
        decision = forecaster.decision if isinstance(forecaster, Forecaster) else None
        cells = rows * (algorithm.n_classes if algorithm.n_classes > 2 else 1)
        self.forecaster = forecaster
        self.before = Collector(cells, algorithm.scale, decision)
        self.after = Collector(cells, "probability", decision)
        self.by_version: dict[str | None, Floats] = {}  # The rows, and the squared errors before and after.
        self.late = 0

    def add(self, stored: StoredRows) -> None:
        algorithm = self.forecaster.algorithm
        stream = self.forecaster.stream
        judged = stored.outcome != UNKNOWN
        if not judged.any():
            return
        self.late += int(np.count_nonzero(judged & stored.expired & (stored.outcome != stream.settling.silence)))
        y = stored.outcome[judged].astype(np.int64)
        times = None if stream.clock.unit == "rows" else as_times(stored.issued_at[judged], stream.clock.unit)
        labels = stored.labels(algorithm)
        groups = crossed(list(labels.values()))[judged] if labels else None
        data = data_in(stored, self.forecaster, judged)
        raw = forecasts = stored.forecast[judged]
        self.after.add(y, forecasts, data, times=times, groups=groups)
        if algorithm.takes_score:
            scores = algorithm.main_scores(stored.score)[judged]
            self.before.add(y, scores, data, times=times, groups=groups)
            raw = probabilities(scores, algorithm.scale)
        versions, codes = factorize(np.array(stored.version, object)[judged], "version")
        for code, version in enumerate(versions):
            own = codes == code
            sums = [own.sum(), _squared_errors(y[own], raw[own]), _squared_errors(y[own], forecasts[own])]
            self.by_version[version] = self.by_version.get(version, 0) + np.array(sums)

    def versions(self) -> tuple[VersionStatus, ...]:
        has_scores = self.forecaster.algorithm.takes_score
        return tuple(
            VersionStatus(version, int(rows), float(raw / rows) if has_scores else None, float(own / rows))
            for version, (rows, raw, own) in self.by_version.items()
        )


def _time_outs(rule: LiveRentOrBuy, closed: Iterator[StoredRows]) -> TimeOutStatus:
    rows = bought = buy_times = paid = 0.0
    for stored in closed:
        judged = stored.outcome != UNKNOWN
        durations = stored.outcome[judged]
        rows += len(durations)
        bought += np.count_nonzero(durations > stored.forecast[judged])
        buy_times += stored.forecast[judged].sum()
        paid += time_paid(durations, stored.forecast[judged], stored.amounts[judged, 0] / rule.rent).sum()
    per_row = 1 / rows if rows else np.nan
    return TimeOutStatus(
        int(rows), float(bought * per_row), float(buy_times * per_row), float(rule.rent * paid * per_row)
    )


def _window(store: Store, present: Present, window: float | timedelta | None) -> tuple[float | None, int]:
    """When a window begins, and the last id before it. It ends where forecasts have had time to settle."""
    if window is None or present.now == -np.inf:
        return None, NO_ID
    stream = present.forecaster.stream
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
        if waiting and len(ends) == 2 and not np.isnan(ends.settle_at[1]):
            end = float(ends.issued_at[1])
        since = max(end - length, -6e10)  # No date is earlier.

        def issued_from(first: int) -> float:
            return float(database.page(first - 1, last, 1, "issued_at").issued_at.min(initial=np.inf))

        return since, bisect.bisect_left(range(last + 1), since, key=issued_from) - 1


def _squared_errors(y: Ints, p: Floats) -> float:
    if p.ndim == 1 or p.shape[1] == 2:
        return float(((p.reshape(len(p), -1)[:, -1] - y) ** 2).sum())
    return float((p**2).sum() - 2 * p[np.arange(len(y)), y].sum() + len(y))
