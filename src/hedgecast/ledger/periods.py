"""What a ledger's capacity has allowed in each period, and what has been used.

The counts are in the database and not in a learner, which may be behind. A call that changes one writes its row, so
two workers cannot both take the last unit. They also outlast the rows that are erased or pruned.
"""

import json
import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.spans import bounds_of
from hedgecast.inputs.times import as_times
from hedgecast.ledger import actions
from hedgecast.ledger.database import Database
from hedgecast.ledger.learner import Learner, Present
from hedgecast.ledger.times import last_id_before
from hedgecast.ledger.undoing import Withdrawals
from hedgecast.online.pacing import Pacing, next_gain
from hedgecast.online.results import CapacityStatus
from hedgecast.stream.streaming import Streaming

PAGE_ROWS = 50_000
LATEST_PERIODS = 28  # Over which what one more unit would save is averaged.
COUNTED = "issued_at", "dated_at", "action", "raw_action"


@dataclass
class Booked:
    """One period. Each mapping goes by an action's stored name.

    Attributes
    ----------
    end : float
    usual, own : dict
        The forecaster's limits, and those that a call has put in their place.
    used, raw_used : dict
        The rows that got each action, and those that the raw score would have given it.
    worth : dict
        For a forecaster that has no capacity of its own: what the best row that was turned away would have gained.
    """

    end: float
    usual: dict[str, int] = field(default_factory=dict)
    own: dict[str, int] = field(default_factory=dict)
    used: dict[str, int] = field(default_factory=dict)
    raw_used: dict[str, int] = field(default_factory=dict)
    worth: dict[str, float] = field(default_factory=dict)

    @classmethod
    def read(cls, database: Database, text: str | None) -> Self:
        """From its row."""
        try:
            return cls(**json.loads(text or ""))
        except (ValueError, TypeError):
            raise database.damaged("a period's counts are unsound") from None

    @property
    def most(self) -> dict[str, int]:
        """The limits that hold."""
        return self.usual | self.own

    def count(self, taken: Any, raw_taken: Any = (), change: int = 1) -> None:
        """Add rows or, with -1, take them off, given the stored names of their actions. Only limited ones count."""
        for counts, names in ((self.used, Counter(taken)), (self.raw_used, Counter(raw_taken))):
            counts |= {name: counts.get(name, 0) + change * names[name] for name in self.most if names[name]}

    def as_text(self) -> str:
        """For its row."""
        return json.dumps(vars(self), sort_keys=True)


def pacing_of(forecaster: Streaming) -> Pacing | None:
    """Its own capacity, if it has one."""
    return getattr(forecaster.algorithm, "pacing", None)


def by_cell(capacity: Any) -> dict[str, int]:
    """Counts by the stored names of their actions."""
    return dict(zip(map(str, actions.as_cells(list(capacity))), map(int, capacity.values()), strict=True))


def open_periods(
    learner: Learner, starts: Floats, ends: Floats, own: dict[str, int]
) -> tuple[list[Booked], list[str | None]]:
    """These periods, by rising start and with a call's `own` limits, and the texts that are stored for them."""
    database = learner.database
    pacing = pacing_of(learner.forecaster)
    usual = by_cell(pacing.capacity) if pacing else {}
    rows = database.periods(float(starts[0]), float(starts[-1]))
    stored = dict(zip(rows.start.tolist(), rows.json, strict=True))
    texts = [stored.get(start) for start in starts.tolist()]
    found = []
    uncounted = {}
    for start, end, text in zip(starts.tolist(), ends.tolist(), texts, strict=True):
        had = Booked.read(database, text) if text else Booked(end)
        found.append(booked := replace(had, usual=usual, own=had.own | own))
        if booked.most.keys() - had.most.keys():
            uncounted[start] = booked
    _count_from_history(database, uncounted)
    return found, texts


def bring_along(database: Database, forecaster: Streaming) -> None:
    """For a new ledger: count what its forecaster has used of the present period."""
    pacing = pacing_of(forecaster)
    if pacing and (use := pacing.use_in(forecaster.algorithm.state)):
        most, used, raw_used = (by_cell(dict(zip(pacing.capacity, each, strict=True))) for each in use[1:])
        usual = by_cell(pacing.capacity)
        own = {name: count for name, count in most.items() if count != usual[name]}
        database.put_period(use.start, Booked(pacing.end_of(use.start), usual, own, used, raw_used).as_text())


def recount(database: Database, were_withdrawn: Ints, withdrawn: Ints) -> None:
    """Forecasts that are taken out give their room back, and those that are put back take it again."""
    stored = database.by_id(np.setxor1d(were_withdrawn, withdrawn), "id", *COUNTED)
    is_out = np.isin(stored.id, withdrawn)
    for start, booked in _stored(database).items() if stored else ():
        if (is_own := (stored.given_at >= start) & (stored.given_at < booked.end)).any():
            for rows, change in ((stored.take(is_own & is_out), -1), (stored.take(is_own & ~is_out), 1)):
                booked.count(rows.action, rows.raw_action, change)
            database.put_period(start, booked.as_text())


def follow(old: Learner, new: Streaming) -> None:
    """For a forecaster with other settings: put its limits in place of the old one's, from the present period on."""
    database = old.database
    before, pacing = pacing_of(old.forecaster), pacing_of(new)
    if pacing == before:
        return
    periods = _stored(database)
    keeps_periods = (pacing.period if pacing else "day") == (before.period if before else "day")
    if not (keeps_periods and pacing):
        database.drop_periods()
    if pacing is None or (not periods and not old.stream.counts.issued):
        return
    start, end = (
        float(each[0]) for each in bounds_of(np.array([max(periods, default=old.stream.clock.now)]), pacing.period)
    )
    booked = Booked(end, by_cell(pacing.capacity))
    for inner in (each for began, each in periods.items() if start <= began < end and each.end <= end):
        booked.used = dict(Counter(booked.used) + Counter(inner.used))
        booked.raw_used = dict(Counter(booked.raw_used) + Counter(inner.raw_used))
    _count_from_history(database, {start: booked})
    database.put_period(start, booked.as_text())


def capacity_status(database: Database, present: Present) -> tuple[CapacityStatus, ...]:
    """For each action that is limited in the latest period."""
    if not (stored := _stored(database)):
        return ()
    periods = list(stored.values())
    since = as_times(np.array([max(stored)]), present.forecaster.stream.clock.unit).tolist()[0]
    algorithm: Any = present.forecaster.algorithm
    pacing = pacing_of(present.forecaster)
    found = []
    for name, most in periods[-1].most.items():
        own = [each for each in periods if name in each.most]
        allowed = sum(each.most[name] for each in own)
        share = sum(each.used.get(name, 0) for each in own) / allowed if allowed else math.nan
        action = json.loads(name)
        worth = float(np.mean([each.worth.get(name, 0) for each in own[-LATEST_PERIODS:]]))
        if pacing and action in pacing.capacity:
            worth = algorithm.claims.unit * next_gain(algorithm.state, list(pacing.capacity).index(action), most)
        used = periods[-1].used.get(name, 0)
        found.append(CapacityStatus(action, most, used, since, len(own), share, worth))
    return tuple(found)


def _stored(database: Database) -> dict[float, Booked]:
    rows = database.periods()
    return {start: Booked.read(database, text) for start, text in zip(rows.start.tolist(), rows.json, strict=True)}


def _count_from_history(database: Database, periods: dict[float, Booked]) -> None:
    """By the times that the rows came with. No count falls, since rows may have left the history."""
    if not periods:
        return
    fresh = {start: Booked(booked.end, booked.most) for start, booked in periods.items()}
    last_id = database.last_id()
    after = last_id_before(database, min(periods), last_id)
    withdrawals = Withdrawals.of(database)
    while page := database.page(after, last_id, PAGE_ROWS, "id", "batch", "void", *COUNTED):
        after = int(page.id[-1])
        counts = ~withdrawals.among(page)
        times = page.given_at
        for start, booked in fresh.items():
            own = page.take(counts & (times >= start) & (times < booked.end))
            booked.count(own.action, own.raw_action)
    for booked, counted in zip(periods.values(), fresh.values(), strict=True):
        booked.used = dict(Counter(booked.used) | Counter(counted.used))
        booked.raw_used = dict(Counter(booked.raw_used) | Counter(counted.raw_used))
