"""Logs that have not settled. Where a yes is known sooner than a no, the rows that have outcomes are mostly yeses."""

import math
import time
import warnings
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any, Self

import numpy as np

from hedgecast.cli.options import AsOf, option, parse_age, parse_moment
from hedgecast.cli.reading import quiet_batches, require_outcomes
from hedgecast.cli.screen import note
from hedgecast.cli.vetting import early_outcomes_may_mislead
from hedgecast.inputs import InputError
from hedgecast.inputs.times import UNIX_TIMES, moment, show
from hedgecast.online.forecaster import Forecaster
from hedgecast.stream.settling import UNKNOWN
from hedgecast.tables.batches import Batch
from hedgecast.tables.log import Deadline, Log
from hedgecast.tables.outcomes import NO_OUTCOME

_PANEL = "A log that has not settled"


@dataclass(frozen=True)
class Deadlines:
    """The options that keep a command to the rows whose deadline has passed."""

    settle_at: Annotated[
        str | None,
        option("Each row's deadline, by which either outcome is known. Later rows are left out.", "COL", _PANEL),
    ] = None
    settle_after: Annotated[
        str | None, option("The same as an age, such as 30d, counted from --issued-at.", "AGE", _PANEL)
    ] = None
    as_of: AsOf = None

    def apply_to(self, log: Log) -> None:
        """Give a log its deadline, if there is one."""
        age = parse_age(self.settle_after, "--settle-after")
        if age is None and self.settle_at is None:
            if self.as_of is not None:
                raise InputError("--as-of needs each row's deadline: give --settle-at or --settle-after")
            return
        if age is not None and log.columns.issued_at is None:
            raise InputError("--settle-after needs --issued-at, the time of each forecast")
        if age is not None and isinstance(age, timedelta) != log.dated:
            kind = (
                "dates, so give a length of time such as 30d"
                if log.dated
                else f"plain numbers, so give a number. {UNIX_TIMES}"
            )
            raise InputError(f"for --settle-after: the times are {kind}")
        length = math.inf if age is None else age.total_seconds() if isinstance(age, timedelta) else age
        as_of = _latest(log, length)[0] if self.as_of is None else _given(self.as_of, log)
        log.deadline = Deadline(length, as_of)
        if self.as_of is None and log.columns.issued_at is None:
            warnings.warn(
                "without --issued-at or --as-of, the log is taken to end just before the first deadline that has no "
                "outcome, or else now. A lost outcome then leaves out too many rows, and a log of only the answered "
                "ones too few: say with --as-of when the log was taken",
                stacklevel=1,
            )
        if math.isfinite(as_of):
            note(f"Only rows whose deadline had passed by {show(as_of, 'dates' if log.dated else 'numbers')} count.")


class Scoring:
    """Which rows a backtest is scored on: where some have no outcome, only those whose `deadline` has passed.

    A settled row that is still silent counts as `silence`, unless that is UNKNOWN.
    """

    def __init__(self, deadline: Deadline | None, silence: float, is_found: bool = False) -> None:
        self.deadline = deadline
        self.is_stated = deadline is not None and not is_found
        self.silence = NO_OUTCOME if silence == UNKNOWN else int(silence)
        self.n_scored = 0
        self.n_unsettled = 0
        self.n_silent = 0

    @classmethod
    def of(cls, log: Log, forecaster: Forecaster, as_of: str | None) -> Self:
        """For the deadlines that a forecaster and a log give."""
        settling = forecaster.stream.settling
        waits = settling.waits or settling.silence != UNKNOWN
        if not (waits or log.columns.settle_at):
            if as_of is not None:
                raise InputError("--as-of needs each row's deadline: give --settle-at or --settle-after")
            if not (log.columns.known_at and early_outcomes_may_mislead(log)):
                return cls(None, UNKNOWN)
            note("Some outcomes come sooner than others, so only rows that are old enough for either are scored.")
            age = _longest_usual_lag(log)
            return cls(Deadline(age, _latest(log, age)[0]), UNKNOWN, is_found=True)
        if as_of is not None:
            return cls(Deadline(settling.age, _given(as_of, log)), settling.silence)
        if log.columns.issued_at is None:
            latest, lacks_outcomes = log.table.n_rows - 1.0, _latest(log, settling.age)[1]
        else:
            latest, lacks_outcomes = _latest(log, settling.age)
        return cls(Deadline(settling.age, latest) if lacks_outcomes else None, settling.silence)

    def outcomes(self, batch: Batch) -> Any:
        """The outcome to score each row by, or -1. It is None if those are the batch's own."""
        if self.deadline is None:
            return None
        settled = self.deadline.has_passed(batch)
        is_silent = settled & (batch["y"] == NO_OUTCOME)
        y = np.where(settled, np.where(is_silent, self.silence, batch["y"]), NO_OUTCOME)
        self.n_unsettled += int(np.count_nonzero(~settled))
        self.n_silent += int(np.count_nonzero(is_silent)) * (self.silence != NO_OUTCOME)
        self.n_scored += int(np.count_nonzero(y >= 0))
        return y

    def account_for(self, log: Log) -> None:
        """Say what became of the rows, once all have been read."""
        if self.deadline is None:
            require_outcomes(log)
            return
        log.deadline = self.deadline
        log.n_unsettled = self.n_unsettled
        log.n_unresolved += log.n_judged - self.n_scored  # So that the rows judged are those scored.
        require_outcomes(log)
        if self.n_silent:
            note(f"{self.n_silent:,} rows were still silent at their deadline, and count as {self.silence}.")


def _given(text: str, log: Log) -> float:
    value, unit = moment(parse_moment(text, "--as-of"), "--as-of")
    if (unit == "dates") != log.dated:
        raise InputError(f"the log's times are {'dates' if log.dated else 'plain numbers'}, so --as-of must be too")
    return value


def _longest_usual_lag(log: Log) -> float:
    """An age by which nearly all the reports of each outcome had come."""
    longest = 0.0
    for batch in quiet_batches(log.again(), "Measuring the lags"):
        lags = batch["known_at"] - batch["issued_at"]
        for outcome in np.unique(batch["y"][batch["y"] >= 0]):
            longest = max(longest, float(np.quantile(lags[batch["y"] == outcome], 0.99)))
    return longest


def _latest(log: Log, age: float) -> tuple[float, bool]:
    """The latest time at which the log is known to have been whole, and whether any row lacks an outcome."""
    again = log.again()
    latest = -math.inf
    first_unmet = math.inf
    for batch in quiet_batches(again, "Looking for the latest time"):
        answered = batch["y"] != NO_OUTCOME
        first_unmet = min(first_unmet, Deadline(age, 0).of(batch)[~answered].min(initial=math.inf))
        if batch["issued_at"] is not None:
            latest = max(latest, np.fmax.reduce(batch["issued_at"], initial=-math.inf))
        if log.columns.known_at is not None:
            latest = max(latest, batch["known_at"][answered].max(initial=-math.inf))
    if log.columns.issued_at is None:
        # With no times of issue, all that is sure is that the deadlines before the first unmet one had passed.
        latest = min(math.nextafter(first_unmet, -math.inf), time.time() if log.dated else math.inf)
        latest = math.inf if first_unmet == math.inf and not log.dated else latest
    return float(latest), again.n_unresolved > 0
