"""A ledger's status, from its history."""

import bisect
import itertools
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import numpy as np

from hedgecast.decide.collecting import Collector
from hedgecast.decide.rent_or_buy.live import LiveRentOrBuy
from hedgecast.decide.rent_or_buy.terms import time_paid
from hedgecast.inputs.arrays import Bools, Floats, Ints, probabilities
from hedgecast.inputs.labels import crossed, factorize
from hedgecast.inputs.times import Age, age, as_times
from hedgecast.ledger import actions, journal
from hedgecast.ledger.database import Access, Store
from hedgecast.ledger.learner import Present
from hedgecast.ledger.results import ActionStatus, Alarm, LedgerStatus, TimeOutStatus, VersionStatus
from hedgecast.ledger.schema import NO_ID, RuledRows, StoredRows
from hedgecast.ledger.undoing import InForce
from hedgecast.measure.conclusions import check_tolerance
from hedgecast.measure.intervals import Estimate
from hedgecast.measure.periods import Period, check_period
from hedgecast.measure.running import RunningMean, axes_of
from hedgecast.saving import require
from hedgecast.stream.settling import UNKNOWN
from hedgecast.stream.streaming import Streaming

MOST_UNSEEN = 0.01  # With more of the closed rows than this lacking an outcome, the others' cost says too little.
PAGE_CELLS = 200_000
AUDITED = ("score", "forecast", "issued_at", "outcome", "void", "groups", "version", "batch")


def status(
    store: Store, present: Present, window: Age | None, period: Period | None, tolerance: float | None
) -> LedgerStatus:
    """Audit every forecast that has closed with an outcome, or those of a recent window."""
    forecaster = present.forecaster
    unit = forecaster.stream.clock.unit
    check_tolerance(tolerance)
    check_period(period, unit != "rows", unit == "dates")
    since, after_id = _window(store, present, age(window, "window"))
    with store.transaction(Access.READ) as database:
        entries = journal.log(database, "acknowledge")
        left_out = InForce.of(journal.entries(database, "rebuild")).left_out
    audits = _Audits(forecaster, present.notes.last_id - after_id)
    costs = _Costs(forecaster)
    time_outs = None
    if isinstance(forecaster, LiveRentOrBuy):
        time_outs = _time_outs(forecaster, (stored for stored, _ in _closed(store, present, after_id)))
    else:
        for stored, issued in _closed(store, present, after_id):
            audits.add(stored)
            costs.add(stored, issued, ~np.isin(stored.batch, list(left_out)) | ~stored.void, present.open)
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
        acknowledged=entries[-1] if entries else None,
        time_outs=time_outs,
        actions=costs.by_action(),
        cost=costs.per_row(),
    )


def pages(store: Store, present: Present, *columns: str, after: int = NO_ID) -> Iterator[tuple[RuledRows, list[Any]]]:
    """Some columns of the history, with `expired` as it stands at present, and each row's action.

    Each page is a transaction, so that writers are not kept waiting.
    """
    size = PAGE_CELLS // present.forecaster.algorithm.n_classes
    columns = tuple(dict.fromkeys((*actions.COLUMNS, *columns)))
    while True:
        with store.transaction(Access.READ) as database:
            stored = database.with_rulings(database.page(after, present.notes.last_id, size, *columns))
            issued = actions.issued_with(database, stored, present.first_kept.id, present.forecaster)
        if not stored:
            return
        after = int(stored.id[-1])
        stored.expired |= np.isin(stored.id, present.expired)
        yield stored, issued


def data_in(stored: StoredRows, forecaster: Streaming, rows: Bools | slice = slice(None)) -> dict[str, Floats] | None:
    """The stored columns that give each row's own costs, by name."""
    names = forecaster.amount_columns
    return dict(zip(names, stored.amounts[rows].T, strict=True)) if names else None


def _closed(store: Store, present: Present, after: int) -> Iterator[tuple[RuledRows, list[Any]]]:
    """The history, in which only the rows that have closed have an outcome.

    A row that has not settled would tilt the figures towards the outcome that comes sooner.
    """
    silence = present.forecaster.stream.settling.silence
    for stored, issued in pages(store, present, *AUDITED, after=after):
        stored.outcome[stored.expired & (stored.outcome == UNKNOWN)] = silence
        stored.outcome[stored.void | np.isin(stored.id, present.open)] = UNKNOWN
        yield stored, issued


class _Audits:
    """Gathers the audits of the scores (`before`) and of the forecasts (`after`), and the sums by version."""

    def __init__(self, forecaster: Streaming, rows: int) -> None:
        algorithm = forecaster.algorithm
        decision = actions.decision_of(forecaster)
        cells = rows * (algorithm.n_classes if algorithm.n_classes > 2 else 1)
        self.forecaster = forecaster
        self.before = Collector(cells, algorithm.scale, decision)
        self.after = Collector(cells, "probability", decision)
        self.by_version: dict[str | None, Floats] = {}  # The rows, and the squared errors before and after.
        self.late = 0

    def add(self, stored: RuledRows) -> None:
        algorithm = self.forecaster.algorithm
        stream = self.forecaster.stream
        judged = stored.outcome != UNKNOWN
        if not judged.any():
            return
        self.late += int(np.count_nonzero(judged & stored.expired & (stored.outcome != stream.settling.silence)))
        y = stored.outcome[judged].astype(np.int64)
        times = None if stream.clock.unit == "rows" else as_times(stored.counts_as_issued_at[judged], stream.clock.unit)
        # A batch that was left out may have brought any number of labels, so only those of the judged rows are read.
        labels = StoredRows({"groups": np.array(stored.groups, object)[judged].tolist()}).labels(algorithm)
        groups = crossed(list(labels.values())) if labels else None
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


class _Costs:
    """Counts the actions that were issued, and adds up what they cost at the decision's present costs."""

    def __init__(self, forecaster: Streaming) -> None:
        self.forecaster = forecaster
        self.decision = actions.decision_of(forecaster)
        self._issued: Counter[Any] = Counter(dict.fromkeys(self.decision.actions if self.decision else (), 0))
        self._judged: Counter[Any] = Counter()
        self._totals: Counter[Any] = Counter()
        self._closed = 0
        self._mean = RunningMean(forecaster.stream.clock.unit)

    def add(self, stored: RuledRows, issued: list[Any], counts: Bools, open_ids: Ints) -> None:
        """Add a page, of which only some rows count."""
        self._issued.update(action for action in itertools.compress(issued, counts) if action is not None)
        if self.decision is None:
            return
        self._closed += int(np.count_nonzero(counts & ~np.isin(stored.id, open_ids)))
        numbers = {action: number for number, action in enumerate(self.decision.actions)}
        chosen = np.array([numbers.get(action, -1) for action in issued])
        judged = np.flatnonzero((stored.outcome != UNKNOWN) & (chosen >= 0))
        if not len(judged):
            return
        amounts = stored.amounts[judged] if self.decision.columns else None
        values = self.decision.table.realised(stored.outcome[judged].astype(np.int64), amounts)
        costs = 0.0 - values[np.arange(len(judged)), chosen[judged]]
        self._mean.add(
            costs, None, axes_of(None, stored.counts_as_issued_at[judged], self.forecaster.stream.clock.unit)
        )
        self._judged.update(dict(zip(numbers, np.bincount(chosen[judged]).tolist(), strict=False)))
        self._totals.update(dict(zip(numbers, np.bincount(chosen[judged], costs).tolist(), strict=False)))

    def by_action(self) -> tuple[ActionStatus, ...]:
        total = self._issued.total()
        return tuple(
            ActionStatus(
                action,
                rows,
                rows / total,
                self._judged[action],
                self._totals[action] / self._judged[action] if self._judged[action] else None,
            )
            for action, rows in self._issued.items()
            if total
        )

    def per_row(self) -> Estimate | None:
        is_known = self._mean.weight and self._mean.weight >= (1 - MOST_UNSEEN) * self._closed
        return self._mean.estimate() if is_known else None


def _time_outs(rule: LiveRentOrBuy, closed: Iterator[RuledRows]) -> TimeOutStatus:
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
    with store.transaction(Access.READ) as database:

        def stamp_from(first: int) -> float:
            """That of the first forecast from this id on."""
            found = database.with_rulings(database.page(first - 1, last, 1, "id", "issued_at"))
            return float(found.counts_as_issued_at.min(initial=np.inf))

        # Where rows have settling times of their own, it ends at the last one before the run of those that wait.
        latest = database.last_ids(len(present.open) + 1, last)
        waiting = latest[np.logical_and.accumulate(np.isin(latest, present.open))]
        if 0 < len(waiting) < len(latest) and not np.isnan(database.by_id(waiting[-1:], "settle_at").settle_at[0]):
            end = stamp_from(int(waiting[-1]))
        since = max(end - length, -6e10)  # No date is earlier.
        return since, bisect.bisect_left(range(last + 1), since, key=stamp_from) - 1


def _squared_errors(y: Ints, p: Floats) -> float:
    if p.ndim == 1 or p.shape[1] == 2:
        return float(((p.reshape(len(p), -1)[:, -1] - y) ** 2).sum())
    return float((p**2).sum() - 2 * p[np.arange(len(y)), y].sum() + len(y))
