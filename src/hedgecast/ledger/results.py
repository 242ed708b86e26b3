"""What a ledger's calls hand back."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.ledger.journal import Entry
from hedgecast.ledger.keys import BadRow
from hedgecast.measure.audit import Audit
from hedgecast.measure.conclusions import Conclusion
from hedgecast.measure.intervals import Estimate
from hedgecast.measure.monitor import Monitor
from hedgecast.online.results import Status
from hedgecast.results import Reported, in_words


class Forecasts(np.ndarray[Any, np.dtype[np.float64]]):
    """An array of forecasts that also has the attributes of `Issued`. What is made from it is a plain array.

    Attributes
    ----------
    id : array-like
        The keys.
    p : array of float
        The forecasts. A dropped row has NaN.
    action : array or None
        Each row's action, if the forecaster has a decision. A dropped row has None.
    dropped : tuple of BadRow
    """

    id: Any = None
    action: Any = None
    dropped: tuple[BadRow, ...] = ()

    @property
    def p(self) -> Floats:
        """The forecasts, as a plain array."""
        return self.view(np.ndarray)

    def __getitem__(self, rows: Any) -> Any:
        return self.p[rows]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.ndarray.view, (self.p, Forecasts), vars(self)

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state)

    def __repr__(self) -> str:
        return repr(self.p)


@dataclass(frozen=True)
class Observed:
    """Of a batch of outcomes, how many were `new`, `repeated`, or `late`: stored, but after their forecast expired.

    `dropped` lists the bad rows that `drop_bad` left out.
    """

    new: int
    repeated: int
    late: int
    dropped: tuple[BadRow, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Repaired:
    """What a correction or a voiding did.

    Attributes
    ----------
    changed, unchanged : int
        The rows that it changed, and those that were so already.
    need_rebuild : int
        Of the changed rows, those that had closed. The learner has them wrong until `rebuild`.
    dropped : tuple of BadRow
        The bad rows that `drop_bad` left out.
    """

    changed: int
    unchanged: int
    need_rebuild: int
    dropped: tuple[BadRow, ...] = field(default=(), repr=False)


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


@dataclass(frozen=True)
class ActionStatus:
    """The `rows` that were given an `action`, and their `share`. `cost` is per row, over the `judged` ones."""

    action: Any
    rows: int
    share: float
    judged: int
    cost: float | None


@dataclass(frozen=True)
class TimeOutStatus:
    """The `rows` whose needs have been reported, the share that were `bought` for, and the means of the rest."""

    rows: int
    bought: float
    buy_time: float
    cost: float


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
    time_outs : TimeOutStatus or None
        For a ledger that keeps a `LiveRentOrBuy`. It issues no probabilities, so it has no audit and no alarm.
    actions : tuple of ActionStatus
        Those that were issued, open and void rows' too.
    cost : Estimate or None
        What they cost per row, at the decision's present costs. It is None if over 1% of the closed rows have no
        outcome, since the action may have decided which those are.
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
    acknowledged: Entry | None = None
    time_outs: TimeOutStatus | None = None
    actions: tuple[ActionStatus, ...] = ()
    cost: Estimate | None = None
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
