"""What a ledger's capacity has allowed in each period, and what has been used.

The counts are in the database and not in a learner, which may be behind. A call that changes one writes its row, so
two workers cannot both take the last unit.
"""

import json
import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.times import as_times
from hedgecast.ledger import actions
from hedgecast.ledger.database import Database
from hedgecast.ledger.learner import Learner, Present
from hedgecast.ledger.times import last_id_before
from hedgecast.ledger.undoing import Withdrawals
from hedgecast.online.pacing import Pacing
from hedgecast.online.results import CapacityStatus
from hedgecast.stream.streaming import Streaming

PAGE_ROWS = 50_000
LATEST_PERIODS = 28  # Those that a status counts again after a withdrawal, and averages the worth over.


@dataclass
class Booked:
    """One period. Each mapping goes by an action's stored name.

    Attributes
    ----------
    end : float
    withdrawn : int
        The ledger's count of those when the rows were counted. Once that changes, they are counted again.
    usual, own : dict
        The forecaster's limits, and those that a call has put in their place.
    used, raw_used : dict
        The rows that got each action, and those that the raw score would have given it.
    brought : dict
        What the forecaster had used before the ledger began.
    worth : dict
        For a forecaster that has no capacity of its own: what the best row that was turned away would have gained.
    """

    end: float
    withdrawn: int
    usual: dict[str, int] = field(default_factory=dict)
    own: dict[str, int] = field(default_factory=dict)
    used: dict[str, int] = field(default_factory=dict)
    raw_used: dict[str, int] = field(default_factory=dict)
    brought: dict[str, int] = field(default_factory=dict)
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

    def count(self, taken: Any, raw_taken: Any = ()) -> None:
        """Add rows, given the stored names of their actions. Only the limited ones are counted."""
        for counts, names in ((self.used, Counter(taken)), (self.raw_used, Counter(raw_taken))):
            counts |= {name: counts.get(name, 0) + names[name] for name in self.most if names[name]}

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
    stale = {}
    for start, end, text in zip(starts.tolist(), ends.tolist(), texts, strict=True):
        had = Booked.read(database, text) if text else Booked(math.nan, 0)
        booked = replace(had, end=end, withdrawn=learner.notes.withdrawn, usual=usual)
        booked.own = (had.own if had.end == end else {}) | own
        is_counted = (had.end, had.withdrawn) == (end, booked.withdrawn) and booked.most.keys() <= had.most.keys()
        if booked.most and not is_counted:
            stale[start] = booked
        found.append(booked)
    if stale:
        _count_afresh(database, stale)
    return found, texts


def bring_along(database: Database, forecaster: Streaming) -> None:
    """For a new ledger: count what its forecaster has used of the present period."""
    pacing = pacing_of(forecaster)
    if pacing and (use := pacing.use_in(forecaster.algorithm.state)):
        most, used, raw_used = (by_cell(dict(zip(pacing.capacity, each, strict=True))) for each in use[1:])
        usual = by_cell(pacing.capacity)
        own = {name: count for name, count in most.items() if count != usual[name]}
        database.put_period(use.start, Booked(pacing.end_of(use.start), 0, usual, own, used, raw_used, used).as_text())


def capacity_status(database: Database, present: Present) -> tuple[CapacityStatus, ...]:
    """For each action that is limited in the latest period."""
    rows = database.periods()
    if not rows:
        return ()
    periods = [Booked.read(database, text) for text in rows.json]
    latest = list(zip(rows.start.tolist(), periods, strict=True))[-LATEST_PERIODS:]
    if stale := {start: each for start, each in latest if each.withdrawn != present.notes.withdrawn}:
        _count_afresh(database, stale)
    since = as_times(rows.start[-1:], present.forecaster.stream.clock.unit).tolist()[0]
    paced = {each.action: each.worth for each in present.status.capacity}
    found = []
    for name, most in periods[-1].most.items():
        own = [each for each in periods if name in each.most]
        allowed = sum(each.most[name] for each in own)
        share = sum(each.used.get(name, 0) for each in own) / allowed if allowed else math.nan
        turned_away = float(np.mean([each.worth.get(name, 0) for each in own[-LATEST_PERIODS:]]))
        action = json.loads(name)
        used = periods[-1].used.get(name, 0)
        found.append(CapacityStatus(action, most, used, since, len(own), share, paced.get(action, turned_away)))
    return tuple(found)


def _count_afresh(database: Database, periods: dict[float, Booked]) -> None:
    """From the history, by the times that the rows came with."""
    for booked in periods.values():
        booked.used, booked.raw_used = dict(booked.brought), dict(booked.brought)
    last_id = database.last_id()
    after = last_id_before(database, min(periods), last_id)
    withdrawals = Withdrawals.of(database)
    columns = "id", "batch", "void", "issued_at", "dated_at", "action", "raw_action"
    while page := database.page(after, last_id, PAGE_ROWS, *columns):
        after = int(page.id[-1])
        counts = ~withdrawals.among(page)
        times = page.given_at
        for start, booked in periods.items():
            own = page.take(counts & (times >= start) & (times < booked.end))
            booked.count(own.action, own.raw_action)
