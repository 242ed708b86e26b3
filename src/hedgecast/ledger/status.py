"""A ledger's status, from its history."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from hedgecast.decide.collecting import Collector
from hedgecast.decide.rent_or_buy.live import LiveRentOrBuy
from hedgecast.inputs.arrays import Bools, Floats, Ints, probabilities, scores
from hedgecast.inputs.clusters import Clusters, read_clusters
from hedgecast.inputs.labels import crossed, factorize
from hedgecast.inputs.spans import Period
from hedgecast.inputs.times import Age, Unit, age, as_times
from hedgecast.ledger import actions, hiding, journal
from hedgecast.ledger.costs import Costs
from hedgecast.ledger.database import Access, Store
from hedgecast.ledger.hiding import Acted, Unanswered
from hedgecast.ledger.latest import Latest
from hedgecast.ledger.learner import Present
from hedgecast.ledger.losses import losses_in, time_outs_in
from hedgecast.ledger.periods import capacity_status
from hedgecast.ledger.results import MOST_UNSEEN, Alarm, HiddenStatus, LedgerStatus, VersionStatus
from hedgecast.ledger.schema import NO_ID, RuledRows, StoredRows
from hedgecast.ledger.times import last_id_before, stamp_from
from hedgecast.ledger.undoing import Withdrawals, first_with_its_settings
from hedgecast.measure.audit import Audit
from hedgecast.measure.conclusions import check_tolerance
from hedgecast.measure.periods import check_period
from hedgecast.measure.ticks import DAY
from hedgecast.online.promises import without_costs
from hedgecast.saving import require
from hedgecast.stream.settling import UNKNOWN
from hedgecast.stream.streaming import Streaming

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
        rebuilds = journal.entries(database, "rebuild")
        withdrawals = Withdrawals.of(database)
        was_capped = bool(database.state(actions.CAPPED)) and forecaster.algorithm.period is None
        capacity = capacity_status(database, present)
    audits = _Audits(forecaster, present.notes.last_id - after_id)
    conduct = _Conduct(present, withdrawals, first_with_its_settings(rebuilds))
    time_outs = losses = None
    closed = _closed(store, present, after_id)
    if isinstance(forecaster, LiveRentOrBuy):
        time_outs = time_outs_in(forecaster, (page.stored for page in closed))
    elif not forecaster.algorithm.kind.is_probability:
        losses = losses_in(forecaster, (page.stored for page in closed), period, tolerance)
    else:
        for page in closed:
            audits.add(page.stored, page.acted if forecaster.algorithm.choice_at else None)
            conduct.add(page)
    own = replace(present.status, capacity=capacity)
    cost = conduct.costs.per_row(conduct.unanswered.overdue_stand_for) if conduct.costs and not own.is_stalled else None
    if was_capped or conduct.counts["capped"]:
        own = without_costs(
            own,
            "a call's capacity has kept rows from their best action, so no regret or extra cost is stated. Give the "
            "forecaster the capacity, and its extra cost is",
        )

    def audit_of(collector: Collector) -> Audit:
        found = collector.audit(period, tolerance)
        # An audit's own cost is that of the rows in it, which would pass for that of them all.
        is_of_all = cost is not None and not (forecaster.algorithm.choice_at or was_capped)
        return found if is_of_all or found.decision is None else replace(found, decision=None)

    has_scores = forecaster.algorithm.takes_score and forecaster.algorithm.kind.is_probability
    after = audit_of(audits.after) if audits.by_version else None
    recent, recent_since = audits.latest.fault(after, tolerance) if after and window is None else (None, None)
    return LedgerStatus(
        own,
        before=audit_of(audits.before) if audits.by_version and has_scores else None,
        after=after,
        recent=recent,
        recent_since=None if recent_since is None else as_times(np.array([recent_since]), unit).tolist()[0],
        alarm=Alarm.of(present.monitors.after),
        score_alarm=Alarm.of(present.monitors.before) if has_scores else None,
        versions=audits.versions(),
        since=None if since is None else as_times(np.array([since]), unit).tolist()[0],
        need_rebuild=present.notes.unlearned,
        late=audits.late,
        acknowledged=entries[-1] if entries else None,
        time_outs=time_outs,
        losses=losses,
        actions=conduct.costs.by_action(conduct.unanswered.stand_for) if conduct.costs else (),
        cost=cost,
        hidden=conduct.hidden_side(audits.explored.audit(None, tolerance) if audits.n_explored else None),
        overridden=conduct.counts["overridden"],
        is_partial=conduct.counts["lost"] + conduct.unanswered.stand_for > MOST_UNSEEN * conduct.counts["closed"],
        age_needed=_age_needed(store, present) if own.setting_needed == "settle_after" else None,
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


class _Page(NamedTuple):
    """Some of the history, the names of the actions that were `issued` with it, and what was done under a decision."""

    stored: RuledRows
    issued: list[Any]
    acted: Acted | None


def _closed(store: Store, present: Present, after: int) -> Iterator[_Page]:
    """The history, in which only the rows that have closed have an outcome, and only if their action showed it.

    A row that has not settled, or is held, would tilt the figures towards the outcome that comes sooner. So would one
    whose silence is not to be believed.
    """
    silence = present.forecaster.stream.settling.silence
    decision = actions.decision_of(present.forecaster)
    columns = (*AUDITED, *hiding.COLUMNS, "dated_at", "settle_at") if decision else AUDITED
    for stored, issued in pages(store, present, *columns, after=after):
        acted = None if decision is None else Acted.of(decision, stored, issued)
        has_expired = stored.expired
        is_withheld = stored.void | np.isin(stored.id, present.open)
        if acted and decision and decision.hides:  # The learner does not wait for a row that an override let through.
            has_expired = has_expired | (acted.issued.hidden & _is_past_deadline(stored, present))
            is_withheld |= acted.is_taken_hiding
        if present.mute_actions:
            is_withheld |= np.array([action in present.mute_actions for action in issued])
        elif present.status.is_stalled:
            is_withheld[:] = True
        stored.outcome[has_expired & (stored.outcome == UNKNOWN)] = silence
        stored.outcome[is_withheld] = UNKNOWN
        yield _Page(stored, issued, acted)


class _Audits:
    """Gathers audits of the scores (`before`), the forecasts (`after`) and the `explored` rows, and version sums."""

    def __init__(self, forecaster: Streaming, rows: int) -> None:
        algorithm = forecaster.algorithm
        decision = actions.decision_of(forecaster)
        cells = rows * (algorithm.n_classes if algorithm.n_classes > 2 else 1)
        self.forecaster = forecaster
        self.before = Collector(cells, algorithm.scale, decision)
        self.after = Collector(cells, "probability", decision)
        self.explored = Collector(cells, "probability")
        self.latest = Latest(cells // max(rows, 1))
        self.n_explored = 0
        self.by_version: dict[
            str | None, Floats
        ] = {}  # The rows, their weight, and the squared errors before and after.
        self.late = 0

    def add(self, stored: RuledRows, acted: Acted | None) -> None:
        """Add a page, with what was done if an action may hide outcomes."""
        algorithm = self.forecaster.algorithm
        stream = self.forecaster.stream
        judged = stored.outcome != UNKNOWN if acted is None else (stored.outcome != UNKNOWN) & ~acted.is_unseen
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
        weights = None if acted is None else 1 / acted.issued.propensity[judged]
        self.after.add(y, forecasts, data, times=times, groups=groups, sample_weight=weights)
        self.latest.add(
            stored.counts_as_issued_at[judged], y=y, p=forecasts, times=times, groups=groups, sample_weight=weights
        )
        if acted and (own := acted.issued.explored[judged]).any():
            days = _days_of(stored.counts_as_issued_at[judged][own], stream.clock.unit)
            self.explored.add(y[own], forecasts[own], clusters=days, groups=None if groups is None else groups[own])
            self.n_explored += int(np.count_nonzero(own))
        if algorithm.takes_score:
            scores = algorithm.main_scores(stored.score)[judged]
            self.before.add(y, scores, data, times=times, groups=groups, sample_weight=weights)
            raw = probabilities(scores, algorithm.scale)
        versions, codes = factorize(np.array(stored.version, object)[judged], "version")
        for code, version in enumerate(versions):
            own = codes == code
            weight = np.ones(own.sum()) if weights is None else weights[own]
            sums = [own.sum(), weight.sum(), *(weight @ _squared_errors(y[own], p[own]) for p in (raw, forecasts))]
            self.by_version[version] = self.by_version.get(version, 0) + np.array(sums)

    def versions(self) -> tuple[VersionStatus, ...]:
        has_scores = self.forecaster.algorithm.takes_score
        return tuple(
            VersionStatus(version, int(rows), float(raw / weight) if has_scores else None, float(own / weight))
            for version, (rows, weight, raw, own) in self.by_version.items()
        )


class _Conduct:
    """Goes through what was done with each row: the `costs`, and the counts of those whose outcomes are not seen."""

    def __init__(self, present: Present, withdrawals: Withdrawals, own_from: int) -> None:
        self.present = present
        self.own_from = own_from
        self.withdrawals = withdrawals
        decision = actions.decision_of(present.forecaster)
        self.costs = None if decision is None else Costs(decision, present.forecaster.stream.clock.unit)
        self.counts: Counter[str] = Counter()
        self.unanswered = Unanswered()
        self._last_seen_has_closed = not len(present.open)

    def add(self, page: _Page) -> None:
        stored, issued, acted = page
        counts = ~self.withdrawals.among(stored)
        closed = counts & ~np.isin(stored.id, self.present.open)
        if acted and self.present.forecaster.algorithm.choice_at:
            # A hidden row counts from when it would have closed, or else the latest rows would all be hidden ones.
            is_due = counts & self._is_due(stored, acted, closed)
            closed = np.where(acted.is_unseen, is_due, closed)
            self.unanswered.add(acted.issued, stored.outcome != UNKNOWN, closed, is_due)
        marks = {"closed": closed, "lost": closed & stored.void}
        if acted and self.costs:
            self.costs.count(hiding.taken_with(stored, issued) if acted.is_overridden.any() else issued, counts)
            self.costs.add(stored, acted, closed)
            marks = {
                "closed": closed,
                "lost": closed & (stored.void | acted.is_taken_hiding) & ~acted.issued.hidden,
                "overridden": acted.is_overridden,
                "capped": self._was_capped(stored, acted),
                "hidden": acted.issued.hidden,
                "explored": acted.issued.explored,
                "unexplorable": acted.issued.unexplorable,
            }
        self.counts.update({name: int(np.count_nonzero(counts & marked)) for name, marked in marks.items()})

    def hidden_side(self, audit: Audit | None) -> HiddenStatus | None:
        """Given the audit of the explored rows."""
        exploring = getattr(self.present.forecaster.algorithm, "exploring", None)
        if exploring is None or self.costs is None:
            return None
        return HiddenStatus(
            self.counts["hidden"],
            self.counts["explored"],
            self.counts["unexplorable"],
            exploring.limit_in_words if self.counts["unexplorable"] else None,
            audit,
            Alarm.of(self.present.monitors.explored),
            self.costs.saving_by_hiding(),
            self.costs.of_exploring(),
            self.unanswered.rows,
        )

    def _was_capped(self, stored: RuledRows, acted: Acted) -> Bools:
        """For a ledger that did not note it: whether each row was issued with another action than its best."""
        decision = actions.decision_of(self.present.forecaster)
        if decision is None or self.present.forecaster.algorithm.choice_at:
            return np.zeros(len(stored), bool)
        best = decision.choose(scores(stored.forecast), stored.amounts if decision.columns else None)
        return np.asarray((acted.issued.action != best) & (stored.id >= self.own_from))

    def _is_due(self, stored: RuledRows, acted: Acted, closed: Bools) -> Bools:
        """A row that waits has its own time to close. Any other goes with the last row before it that is to be seen."""
        is_seen = ~acted.is_unseen & ~stored.void
        of_seen = np.append(self._last_seen_has_closed, closed[is_seen])
        self._last_seen_has_closed = bool(of_seen[-1])
        waits = self.present.forecaster.stream.settling.waits | ~np.isnan(stored.settle_at)
        return np.where(waits, _is_past_deadline(stored, self.present), of_seen[np.cumsum(is_seen) - is_seen])


def _age_needed(store: Store, present: Present) -> float | timedelta | None:
    """An age by which nearly all the outcomes so far have come, with room for some that are slower still."""
    stream = present.forecaster.stream
    lags = [
        (stored.counts_as_known_at - stored.counts_as_issued_at)[stream.settling.belies_silence(stored.outcome)]
        for stored, _ in pages(store, present, "issued_at", "known_at", "outcome")
    ]
    if not any(map(len, lags)):
        return None
    age = max(float(np.quantile(np.concatenate(lags), 0.99)), stream.settling.age) * 1.25
    if stream.clock.unit == "dates":
        return timedelta(days=math.ceil(age / DAY)) if age > DAY else timedelta(minutes=math.ceil(age / 60))
    return math.ceil(age) if age > 10 else float(f"{age:.2g}")


def _days_of(times: Floats, unit: Unit) -> Clusters | None:
    """Explored rows may move together within a day or a plain number. As for a monitor, what lasts is a fault.

    In longer blocks, a change that the forecaster has since learned would pass for one shock, however gross it was.
    """
    return None if unit == "rows" else read_clusters(np.floor(times / DAY) if unit == "dates" else times)


def _is_past_deadline(stored: RuledRows, present: Present) -> Bools:
    return np.asarray(stored.deadline(present.forecaster.stream.settling.age) < present.now)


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
        # Where rows have settling times of their own, it ends at the last one before the run of those that wait.
        latest = database.last_ids(len(present.open) + 1, last)
        waiting = latest[np.logical_and.accumulate(np.isin(latest, present.open))]
        if 0 < len(waiting) < len(latest) and not np.isnan(database.by_id(waiting[-1:], "settle_at").settle_at[0]):
            end = stamp_from(database, int(waiting[-1]), last)
        since = max(end - length, -6e10)  # No date is earlier.
        return since, last_id_before(database, since, last)


def _squared_errors(y: Ints, p: Floats) -> Floats:
    if p.ndim == 1 or p.shape[1] == 2:
        return np.asarray((p.reshape(len(p), -1)[:, -1] - y) ** 2)
    return np.asarray((p**2).sum(axis=1) - 2 * p[np.arange(len(y)), y] + 1)
