"""The public face of every forecaster: it checks the user's inputs, and hands them to a stream."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.decide.capacity import Capacity
from hedgecast.decide.decision import Decision
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Bools, Floats, Ints, Scale, aligned, column, plain, scores
from hedgecast.inputs.labels import Classes, Label, outcomes
from hedgecast.inputs.options import choice, seed_or_none
from hedgecast.inputs.sample import Ties, matched_outcomes, tied_rows
from hedgecast.inputs.times import Age, Delay, Moment, Unit, age, in_rows_or_times
from hedgecast.online.promises import status_of
from hedgecast.online.results import Forecasts, Issued, Status
from hedgecast.saving import require
from hedgecast.stream.algorithm import Algorithm
from hedgecast.stream.batching import Arrivals
from hedgecast.stream.clock import settling_times
from hedgecast.stream.hiding import EXPLORED, PROPENSITY, SIGHT, TAKEN
from hedgecast.stream.records import RecordMaker
from hedgecast.stream.settling import UNKNOWN, OnExpiry, Outcomes, Settling
from hedgecast.stream.stream import Stream
from hedgecast.stream.streaming import Streaming


class Forecaster(Streaming):
    """An algorithm on a stream: what all forecasters share.

    A call that raises `InputError` has changed nothing. One forecaster serves one thread at a time. Its settings are
    fixed once it is made.

    It learns an outcome only when that is fair: if one kind is reported sooner or more often than another, it holds
    them until they are shown to speak for all. `status` says what is held, and why.

    Parameters
    ----------
    algorithm : Algorithm
        The mathematics. Each kind of forecaster brings its own.
    seed : int, optional
        By default the draws are fresh, which the guarantees need.
    settle_after : float or timedelta, optional
        An age by which every outcome is known. It learns from each row at that age, however soon its outcome came.
        An age is in rows, in the unit of the times if those are numbers, or a timedelta for dates.
    expire_after : float or timedelta, optional
        Stop waiting for an outcome at this age.
    on_expiry : "drop" or int, default "drop"
        Whether to drop a row that is still silent at that age, or the outcome to count it as. With an outcome, every
        row waits until that age.

    Examples
    --------
    >>> import hedgecast as hc
    >>> forecaster = hc.Recalibrator(settle_after=100, on_expiry=0)
    >>> isinstance(forecaster, hc.Forecaster)
    True
    """

    decision: Decision | None = None

    def __init__(
        self,
        algorithm: Algorithm,
        *,
        seed: int | None = None,
        settle_after: Age | None = None,
        expire_after: Age | None = None,
        on_expiry: OnExpiry = "drop",
    ) -> None:
        self.takes_score = algorithm.takes_score
        self.scale: Scale = algorithm.scale
        self.seed = seed_or_none(seed)
        self.settle_after = age(settle_after, "settle_after")
        self.expire_after = age(expire_after, "expire_after")
        self.on_expiry: OnExpiry = plain(on_expiry)
        choice(self.on_expiry, "on_expiry", ("drop", *algorithm.kind.silences))
        self.run(algorithm)

    def run(self, algorithm: Algorithm) -> None:
        """Internal. Put this algorithm on a new stream."""
        settling = Settling.of(self.settle_after, self.expire_after, self.on_expiry)
        self.algorithm = algorithm
        deadline = self.expire_after if self.settle_after is None else self.settle_after
        self.stream = Stream(algorithm, settling, deadline, self.seed)

    def __setattr__(self, name: str, value: Any) -> None:
        is_made = "stream" in vars(self)
        if is_made and name != "decision":
            super().__setattr__(name, value)
            return
        # A decision also chooses the actions, so it is the one setting that may be replaced.
        if is_made and not _is_same(value, self.decision):
            if getattr(value, "hides", None) or self.algorithm.choice_at:
                raise InputError(
                    "a decision that hides outcomes or has a capacity cannot be put in or replaced later: make a new "
                    "Recalibrator or MulticlassRecalibrator with it, or rebuild a ledger with one"
                )
            self.stream.change_decision(value)
        object.__setattr__(self, name, value)

    def distribution(
        self, score: Any = None, *, groups: Any = None, features: Any = None, at: Moment | None = None, data: Any = None
    ) -> tuple[Floats, Floats]:
        """The values that the next forecast may take, and their chances. It changes nothing.

        It takes the arguments of `forecast`, but for `settle_at`.

        Examples
        --------
        >>> import hedgecast as hc
        >>> forecaster = hc.Recalibrator(seed=0)
        >>> forecaster.distribution(0.5)[1]
        array([1.])
        """
        amounts = None if data is None else self.amounts_of_row(data)
        return self.stream.distribution(score, groups, features, amounts, at)

    def forecast(
        self,
        score: Any = None,
        *,
        groups: Any = None,
        features: Any = None,
        at: Moment | None = None,
        settle_at: Moment | None = None,
        data: Any = None,
        capacity: Mapping[Any, int] | None = None,
    ) -> Issued:
        """Issue one forecast. Ids count up from 0, through `replay` too.

        Parameters
        ----------
        score : float or array-like, optional
            The model's score, or one for each class. A forecaster that takes no score needs none.
        groups : label, sequence or mapping, optional
            The row's label for each attribute that the forecaster keeps calibrated.
        features : mapping, optional
            The row's value of each feature, for a forecaster that has some.
        at : float or datetime, optional
            The time of this call. By default, the row number or, if an age or a period needs dates, the wall clock.
        settle_at : float or datetime, optional
            This row's own settling time, in place of `settle_after`: a booking's arrival date, say.
        data : mapping, optional
            The row's value of each column that the decision's table names.
        capacity : mapping, optional
            For a forecaster that has one: other limits for this period, counting the rows that have used it.

        Raises
        ------
        InputError
            If the time is before one that has passed.

        Examples
        --------
        >>> import hedgecast as hc
        >>> forecaster = hc.Recalibrator(seed=0)
        >>> issued = forecaster.forecast(0.3)
        >>> issued.id, round(issued.p, 6)
        (0, 0.3)
        """
        decision = self.decision
        amounts = None if data is None and (decision is None or not decision.columns) else self.amounts_of_row(data)
        limits = None if capacity is None else self.checked_capacity(capacity)
        key, p, record = self.stream.issue(score, groups, features, amounts, at, settle_at)
        if limits:
            limits(self.stream.clock.now)
        if decision is None:
            return Issued(key, p)
        if (actions := self.algorithm.actions) is None:
            return Issued(key, p, decision.act_on_forecast(p, None if amounts is None else np.array([amounts], float)))
        if self.algorithm.choice_at is None:
            return Issued(key, p, actions.names[int(record[actions.place])])
        choice = self.stream.act(key).tolist()
        return Issued(key, p, decision.actions[int(choice[TAKEN])], choice[PROPENSITY], choice[SIGHT] == EXPLORED)

    def observe(
        self,
        id: int,
        y: Any,
        *,
        at: Moment | None = None,
        pos_label: Label | None = None,
        classes: Classes | None = None,
    ) -> None:
        """Report the outcome of an open forecast, at any time and in any order.

        The outcomes that come between two forecasts are learned together, in an order of their own. One whose
        action hid it need not be reported, and is not learned from if it is. Nor is one that comes after silence was
        taken for its outcome, but do report it: it shows that the age is too short.

        Parameters
        ----------
        id : int
            That of the forecast.
        y : int, bool or label
            What happened.
        at : float or datetime, optional
            When the outcome became known. By default, the latest time so far.
        pos_label, classes
            As in `audit`.

        Examples
        --------
        >>> import hedgecast as hc
        >>> forecaster = hc.Recalibrator(seed=0)
        >>> forecaster.observe(forecaster.forecast(0.3).id, 1)
        >>> forecaster.status().resolved
        1
        """
        if not (type(y) is int and 0 <= y < self.algorithm.n_classes and pos_label is None and classes is None):
            y = self.algorithm.kind.read_outcome(y, pos_label, classes)
        self.stream.observe(id, y, at)

    def advance(self, to: Moment) -> None:
        """Let time pass without a forecast, so that all that is due before `to` settles or expires.

        Parameters
        ----------
        to : float or datetime
            The time to move on to.

        Raises
        ------
        InputError
            If the time is before one that has passed.

        Examples
        --------
        >>> import hedgecast as hc
        >>> forecaster = hc.Recalibrator(expire_after=5)
        >>> _ = forecaster.forecast(0.3, at=0)
        >>> forecaster.advance(6)
        >>> forecaster.status().expired
        1
        """
        self.stream.advance(to)

    def replay(
        self,
        p: ArrayLike | None = None,
        y: ArrayLike | None = None,
        *,
        delay: Delay = 0,
        issued_at: ArrayLike | None = None,
        known_at: ArrayLike | None = None,
        resolved: ArrayLike | None = None,
        groups: Any = None,
        features: Any = None,
        settle_at: ArrayLike | None = None,
        pos_label: Label | None = None,
        classes: Classes | None = None,
        ties: Ties | None = None,
        data: Any = None,
    ) -> Floats:
        """Run a log through the compiled loop, and return the forecasts that step-by-step calls would give.

        The forecaster advances: outcomes that are not yet due stay pending, across batches and saves. If its
        decision `hides` outcomes, those are kept from it. With that or a capacity, the array is a `Forecasts`, which
        has the actions too.

        Parameters
        ----------
        p : array-like, optional
            The model's scores, oldest first. A forecaster that takes no score needs none.
        y : array-like, optional
            The outcomes.
        delay : int or timedelta, default 0
            Row i's outcome is known once row i + delay has been forecast or, with dates, after this length of time.
        issued_at : array-like, optional
            In place of `delay`: when each forecast is issued, as numbers or dates, in order.
        known_at : array-like, optional
            When each outcome becomes known. It informs the forecasts issued strictly after that. NaT or infinity means
            never.
        resolved : array-like of bool, optional
            Where it is false, the row is forecast and left open, and its `y` is not read.
        groups : array-like, mapping or data frame, optional
            A column of labels for each attribute that the forecaster keeps calibrated.
        features : data frame or mapping, optional
            A column for each feature, for a forecaster that has some.
        settle_at : array-like, optional
            Each row's own settling time, in place of `settle_after`. A blank leaves a row to the usual rule.
        ties : {"half", "drop"}, optional
            Learn an outcome of 0.5 as a yes or a no by the toss of a coin, or leave its row open.
        data : data frame or mapping, optional
            The columns that the decision's table names. It needs them if the costs vary by row.
        pos_label, classes
            As in `audit`.

        Raises
        ------
        InputError
            If the time is before one that has passed.

        Examples
        --------
        >>> import hedgecast as hc
        >>> forecaster = hc.Recalibrator(seed=0)
        >>> forecaster.replay([0.9] * 3, [0, 0, 0], delay=5).round(6)
        array([0.9, 0.9, 0.9])
        """
        if y is None:
            raise InputError("replay needs the outcomes y" + ("" if self.takes_score else ": call replay(y=y)"))
        stream = self.stream
        first = stream.counts.issued
        log, unit = self.arrivals(p, y, delay, issued_at, known_at, resolved, settle_at, pos_label, classes, ties)
        amounts = self.amounts_in(data, y)
        forecasts, choices = stream.replay(log, unit, records_for(self.algorithm, p, groups, features, y, amounts))
        if choices is None or self.decision is None:
            return forecasts
        found = forecasts.view(Forecasts)
        found.id = first + np.arange(len(forecasts))
        found.action = self.decision.names_of(choices.action)
        found.propensity = choices.propensity
        found.explored = choices.explored
        found.raw_action = None if self.algorithm.period is None else self.decision.names_of(choices.raw_action)
        return found

    def checked_capacity(self, capacity: Mapping[Any, int]) -> Callable[[float], None]:
        """Internal. A function that makes these the limits of the period in which a time falls."""
        pacing = getattr(self.algorithm, "pacing", None)
        require(pacing, "capacity= changes a limit for one period, so the forecaster must be made with a capacity")
        assert pacing
        assert self.decision
        Capacity.read(capacity, self.decision.actions, None, None, None)
        pacing.refuse_others(capacity)
        return lambda time: pacing.change(self.algorithm.state, time, capacity)

    def arrivals(
        self,
        p: Any,
        y: Any,
        delay: Delay,
        issued_at: Any,
        known_at: Any,
        resolved: Any,
        settle_at: Any,
        pos_label: Label | None = None,
        classes: Classes | None = None,
        ties: Ties | None = None,
    ) -> tuple[Arrivals, Unit]:
        """Internal. The checked times and outcomes of a log that is to be replayed."""
        aligned(p=p, y=y, issued_at=issued_at, known_at=known_at, resolved=resolved, settle_at=settle_at)
        delay, known_at = in_rows_or_times(delay, issued_at, known_at)
        stream = self.stream
        ids = range(stream.counts.issued, stream.counts.issued + len(np.atleast_1d(y)))
        issued, known, unit = stream.clock.read_batch(ids, stream.counts.n_open, delay, issued_at, known_at)
        if resolved is not None:
            known = np.where(column(resolved, "resolved", 0, 1) > 0, known, np.inf)
        outcomes = self._outcomes_in(p, y, np.isfinite(known), pos_label, classes, ties)
        known = np.where(outcomes == UNKNOWN, np.inf, known)
        log = Arrivals(issued, known, outcomes, settling_times(settle_at, issued, unit))
        stream.check_room_for(log)
        return log, unit

    def _outcomes_in(
        self, p: Any, y: Any, answered: Bools, pos_label: Label | None, classes: Classes | None, ties: Ties | None
    ) -> Outcomes:
        """Those of the next rows. Only the ones that are ever `answered` are read."""
        kind = self.algorithm.kind
        if not kind.is_probability:
            require(ties is None, "ties= is for an outcome that is yes or no")
            return np.where(answered, kind.read_outcomes(y, pos_label, classes, answered), UNKNOWN)
        tied = tied_rows(y, ties, self.algorithm.classes_in(p))
        readable = answered if tied is None else answered & ~tied
        codes = outcomes_for(self.algorithm, p, y, pos_label, classes, None if readable.all() else readable)
        outcomes = np.where(readable, codes, UNKNOWN)
        if tied is not None and ties == "half":
            outcomes[tied & answered] = self.stream.draws.coins(self.stream.counts.issued, len(tied))[tied & answered]
        return outcomes

    def status(self) -> Status:
        """The counts so far; the harm, the regret and the calibration error; and the bound that is promised for each.

        Examples
        --------
        >>> import hedgecast as hc
        >>> forecaster = hc.Recalibrator(seed=0)
        >>> _ = forecaster.forecast(0.3)
        >>> forecaster.status().open
        1
        """
        stream = self.stream.twin(self.stream.present)
        stream.take_stock(stream.present, stream.memory)
        return status_of(stream)

    @property
    def amount_columns(self) -> tuple[str, ...]:
        return self.decision.columns if self.decision else ()

    def amounts_in(self, data: Any, like: Any) -> Floats | None:
        if self.decision is None and data is not None:
            raise InputError(
                "data= gives the columns that a decision's costs name, and this forecaster has no decision"
            )
        return None if self.decision is None else self.decision.amounts_in(data, like)

    def amounts_of_row(self, data: Any) -> list[float] | None:
        """Internal. `amounts_in`, for one row."""
        if self.decision is None:
            self.amounts_in(data, None)
            return None
        return self.decision.table.amounts_of_row(data)


def records_for(
    algorithm: Algorithm, p: Any, groups: Any, features: Any, y: Any, amounts: Floats | None = None
) -> RecordMaker:
    """Check a batch's inputs, and return a function that starts the records of a slice of it."""
    start_records = algorithm.with_features(lambda: algorithm.start_records(p, groups, y), features, y)

    def start_with_amounts(rows: slice) -> Floats:
        records = start_records(rows)
        if amounts is not None:
            algorithm.note_amounts(records, amounts[rows])
        return records

    return start_with_amounts


def outcomes_for(
    algorithm: Algorithm, p: Any, y: Any, pos_label: Label | None, classes: Classes | None, only: Bools | None = None
) -> Ints:
    """Each outcome's class number, or -1 in the rows that `only` leaves out."""
    n_classes = algorithm.classes_in(p)
    if np.shape(p)[1:] != (n_classes,) or algorithm.n_models > 1:
        return outcomes(y, n_classes, pos_label, classes, only=only)
    return matched_outcomes(y, p, scores(p, algorithm.scale), algorithm.scale, pos_label, classes, only, is_batch=True)


def _is_same(new: object, old: Decision | None) -> bool:
    if not isinstance(new, Decision) or old is None:
        return new is old
    return (new.actions, new.table.cells(), new.hides) == (old.actions, old.table.cells(), old.hides)
