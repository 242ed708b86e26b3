"""What a ledger's calls hand back."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from hedgecast.ledger.journal import Entry
from hedgecast.ledger.keys import BadRow
from hedgecast.measure.audit import Audit
from hedgecast.measure.conclusions import Conclusion
from hedgecast.measure.intervals import Estimate
from hedgecast.measure.monitor import Monitor
from hedgecast.measure.quantile_audit import QuantileAudit
from hedgecast.online.results import Status
from hedgecast.results import Reported, in_words

MOST_UNSEEN = 0.01  # With more of the closed rows than this lacking an outcome, the others say too little of them all.
MOST_UNANSWERED = 0.05  # The same, for the explored rows.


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
    """What a correction, a voiding or an override did.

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
class Removed:
    """What an erasure or a pruning did.

    Attributes
    ----------
    rows : int
        The forecasts that have left the ledger.
    still_open : int
        For a pruning: those that are old enough, but stay because they have not closed.
    dropped : tuple of BadRow
        For an erasure: the unknown keys that `drop_bad` left out.
    """

    rows: int
    still_open: int = 0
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
    """The `rows` for which an `action` was taken, their `share`, and its `cost` per row.

    That is over the `judged` rows, which have an outcome. For an action that hides outcomes, it is an estimate.
    """

    action: Any
    rows: int
    share: float
    judged: int
    cost: float | None


@dataclass(frozen=True)
class HiddenStatus:
    """The rows whose best action hides the outcome. They get a finding of their own, which the others cannot drown.

    Attributes
    ----------
    conclusion : {"miscalibrated", "within tolerance", "cannot tell"}
        Miscalibrated while the alarm is on, and otherwise the audit's. None is cleared while some rows were
        unexplorable, or over 5% of the explored ones are unanswered.
    rows, explored : int
        Those that were hidden, and those that were let through in order to see their outcomes.
    unexplorable : int
        The hidden ones that had no chance of that, and of which nothing is known. `why_unexplorable` says why.
    audit : Audit or None
        Of the explored rows that have closed, each counted once, and with each day as a cluster.
    alarm : Alarm
        For the explored rows.
    saving : Estimate or None
        What hiding saves on such a row, against the cheapest action that shows the outcome. It needs 30 explored rows.
    exploring_cost : float or None
        What the explored rows cost beyond their best actions, per row of the whole ledger. `cost` includes it.
    unanswered : int
        The explored rows that closed with no outcome, or are still open although the rows beside them have closed.
    """

    rows: int
    explored: int
    unexplorable: int
    why_unexplorable: str | None
    audit: Audit | None
    alarm: Alarm
    saving: Estimate | None
    exploring_cost: float | None
    unanswered: int = 0
    conclusion: Conclusion = field(init=False)

    def __post_init__(self) -> None:
        audited: Conclusion = "cannot tell" if self.audit is None else self.audit.conclusion
        if audited == "within tolerance" and self.has_gaps:
            audited = "cannot tell"
        vars(self)["conclusion"] = "miscalibrated" if self.alarm.on else audited

    @property
    def has_gaps(self) -> bool:
        """Whether the explored rows that have outcomes cannot speak for all the hidden ones."""
        return bool(self.unexplorable) or self.unanswered > MOST_UNANSWERED * self.explored

    @property
    def leaves_doubt(self) -> bool:
        """Whether it bars an all-clear: unless its forecasts are cleared, its action must be shown to pay."""
        pays = self.saving is not None and self.saving.low > 0 and not self.has_gaps
        return bool(self.rows) and self.conclusion != "within tolerance" and not pays


@dataclass(frozen=True)
class TimeOutStatus:
    """The `rows` whose needs have been reported, the share that were `bought` for, and the means of the rest."""

    rows: int
    bought: float
    buy_time: float
    cost: float


@dataclass(frozen=True)
class LossStatus:
    """The mean `loss` of the forecasts that have closed, and the `saving` over their scores, with a 95% interval.

    Under a decision, the `measure` is its cost. Quantiles have an `audit`, of as many of the latest as memory allows.
    """

    rows: int
    measure: str
    loss: float
    saving: Estimate | None
    audit: QuantileAudit | None = None


@dataclass(frozen=True, repr=False)
class LedgerStatus(Reported):
    """Where a ledger stands.

    Attributes
    ----------
    conclusion : {"miscalibrated", "within tolerance", "cannot tell"}
        For the issued forecasts: miscalibrated while their alarm is on, and otherwise their audit's. A fault among
        the `hidden` rows counts too, and there is no all-clear while those leave doubt, while it `is_partial`, or
        while the forecaster needs a setting.
    forecaster : Status
        The counts and the promise, over the ledger's whole life.
    before, after : Audit or None
        Of the scores, and of the issued forecasts, by period and group. Each is None until a row has closed. An
        explored row has the weight of all those for which it stands.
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
    losses : LossStatus or None
        For any other forecaster of a number. It has no alarm either.
    actions : tuple of ActionStatus
        Those that were taken, open and void rows' too.
    cost : Estimate or None
        What they cost per row, at the decision's present costs, with the hidden rows and exploring. It is None if over
        1% of the closed rows are void, or lack an outcome that their cost depends on and that no explored row gives.
    hidden : HiddenStatus or None
        For a decision that hides outcomes.
    overridden : int
        The rows for which another action was taken than the one issued.
    is_partial : bool
        Whether over 1% of the closed rows are void, hidden by an override, or stood for by an unanswered explored
        row, so that the audits cannot speak for all.
    age_needed : float, timedelta or None
        If outcomes have overrun `settle_after`: one that would have been long enough.
    recent : Audit or None
        Without a window: that of the latest forecasts, from `recent_since` on, if they have a fault that is new.
    """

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
    hidden: HiddenStatus | None = None
    overridden: int = 0
    is_partial: bool = False
    age_needed: float | timedelta | None = None
    recent: Audit | None = None
    recent_since: datetime | float | None = None
    losses: LossStatus | None = None
    conclusion: Conclusion = field(init=False)

    def __post_init__(self) -> None:
        audit = self.losses.audit if self.losses else self.after
        audited: Conclusion = "cannot tell" if audit is None else audit.conclusion
        is_in_doubt = self.is_partial or self.forecaster.setting_needed or (self.hidden and self.hidden.leaves_doubt)
        if audited == "within tolerance" and is_in_doubt:
            audited = "cannot tell"
        is_off = self.alarm.on or self.recent or (self.hidden and self.hidden.conclusion == "miscalibrated")
        vars(self)["conclusion"] = "miscalibrated" if is_off and not self.forecaster.is_stalled else audited
        super().__post_init__()

    @property
    def needs_a_person(self) -> bool:
        """Whether learning is stalled, the forecasts' alarm is on or, while that is too young, their audit fails."""
        watched = [(self.alarm, self.after), *([(self.hidden.alarm, self.hidden.audit)] if self.hidden else [])]
        return self.forecaster.is_stalled or any(
            alarm.on or (alarm.is_too_young and not self.acknowledged and audit and audit.conclusion == "miscalibrated")
            for alarm, audit in watched
        )
