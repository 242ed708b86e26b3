"""A ledger's everyday calls: checks at the door, and one transaction each."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.inputs.arrays import Floats, aligned
from hedgecast.inputs.labels import Classes, Label, identity, one_outcome, outcomes
from hedgecast.inputs.times import Moment, moment, moments
from hedgecast.ledger import recording, repairs
from hedgecast.ledger.keys import BadRow, Keys
from hedgecast.ledger.recording import Observed, Request
from hedgecast.ledger.session import Session, Sessions
from hedgecast.ledger.timing import Times
from hedgecast.online.forecaster import records_for
from hedgecast.online.results import Issued
from hedgecast.saving import require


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


class EverydayCalls:
    """The part of `Ledger` that stores forecasts and outcomes."""

    sessions: Sessions

    def forecast(
        self,
        key: str | int,
        score: Any = None,
        *,
        groups: Any = None,
        features: Any = None,
        at: Moment | None = None,
        settle_at: Moment | None = None,
        data: Any = None,
        version: str | None = None,
        allow_jump: bool = False,
    ) -> Issued:
        """Issue and store a forecast, whose `id` is the key. The same key and score give the stored one again.

        Parameters
        ----------
        key : str or int
            Your own id for the forecast.
        score : float or array-like, optional
            The model's score, or one for each class. A forecaster that takes no score needs none.
        groups : label, sequence or mapping, optional
            The row's label for each attribute that the forecaster keeps calibrated.
        at : float or datetime, optional
            The time of this call. By default, the row number or, for an age that is a timedelta, the wall clock.
        features : mapping, optional
            The row's value of each feature, for a forecaster that has some.
        settle_at : float or datetime, optional
            This row's own settling time, in place of `settle_after`: a booking's arrival date, say.
        data : data frame or mapping, optional
            The columns that the decision's table names. They are stored too.
        version : str, optional
            That of the model. By default, the one that `retrained` last named.
        allow_jump : bool, default False
            Confirms a jump in time that would expire most of the open forecasts.

        Returns
        -------
        Issued

        Raises
        ------
        InputError
            If a key was forecast already with another score or other groups, or an input cannot be used.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = hc.Ledger.create("orders.db", hc.Recalibrator())
        >>> book.forecast("a", 0.3).id
        'a'
        """

        def work(session: Session) -> Issued:
            algorithm = session.learner.algorithm
            record = algorithm.start_record(score, groups, True)
            algorithm.note_features(record, features)
            given = algorithm.given_scores([score]) if algorithm.takes_score else None
            decision = session.learner.forecaster.decision
            amounts = session.learner.forecaster.amounts_in(data, [key])
            own_time = None if settle_at is None else [settle_at]
            request = Request(given, record[None], _times(at, 1), own_time, version_name(version), allow_jump, amounts)
            (forecast,), _ = recording.forecast(session, Keys([key], "key"), request)
            p = forecast if algorithm.gives_vector else float(forecast)
            return Issued(key, p, decision and decision.act_on_forecast(p, amounts))

        return self.sessions.run(work)

    def forecast_many(
        self,
        keys: ArrayLike,
        p: ArrayLike | None = None,
        *,
        groups: Any = None,
        features: Any = None,
        at: Any = None,
        settle_at: ArrayLike | None = None,
        data: Any = None,
        version: str | None = None,
        allow_jump: bool = False,
        drop_bad: bool = False,
    ) -> Forecasts:
        """`forecast` for each row in turn, in one transaction.

        Parameters
        ----------
        keys : array-like
            Your own id for each forecast.
        p : array-like, optional
            The model's scores, oldest first.
        groups : array-like, mapping or data frame, optional
            A column of labels for each attribute that the forecaster keeps calibrated.
        at : time or array-like, optional
            One time for all the rows, or one per row.
        features : data frame or mapping, optional
            A column for each feature, for a forecaster that has some.
        settle_at : array-like, optional
            Each row's own settling time, in place of `settle_after`. A blank leaves a row to the usual rule.
        data : data frame or mapping, optional
            The columns that the decision's table names. They are stored too.
        version : str, optional
            That of the model. By default, the one that `retrained` last named.
        allow_jump : bool, default False
            Confirms a jump in time that would expire most of the open forecasts.
        drop_bad : bool, default False
            Store the good rows even if others have a bad key or a conflict. The result lists those as `dropped`.

        Returns
        -------
        Forecasts
            An array, whose `action` has each row's action.

        Raises
        ------
        InputError
            If an input cannot be used. For bad keys and conflicts, the error's `rows` lists them all.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = hc.Ledger.create("orders.db", hc.Recalibrator())
        >>> book.forecast_many(["a", "b"], [0.3, 0.6]).round(6)
        array([0.3, 0.6])
        """
        aligned(keys=keys, p=p, settle_at=settle_at, at=at if np.ndim(at) else None)

        def work(session: Session) -> Forecasts:
            algorithm = session.learner.algorithm
            names = Keys(keys, "keys", drop_bad)
            records = records_for(algorithm, p, groups, features, keys)(slice(0, len(names)))
            given = None if p is None else algorithm.given_scores(p)
            decision = session.learner.forecaster.decision
            amounts = session.learner.forecaster.amounts_in(data, keys)
            request = Request(
                given, records, _times(at, len(names)), settle_at, version_name(version), allow_jump, amounts
            )
            values, dropped = recording.forecast(session, names, request)
            found = values.view(Forecasts)
            found.id = keys
            found.dropped = dropped
            if decision:
                found.action = decision.act(np.nan_to_num(values, nan=1 / algorithm.n_classes), data=data)
                found.action = np.where(names.good, found.action, np.array(None)) if dropped else found.action
            return found

        return self.sessions.run(work)

    def observe(
        self,
        key: str | int,
        y: Any,
        *,
        at: Moment | None = None,
        pos_label: Label | None = None,
        classes: Classes | None = None,
        allow_jump: bool = False,
    ) -> None:
        """Store an outcome and learn from it. One that comes after its forecast expired is only stored.

        Parameters
        ----------
        key : str or int
            Your own id for the forecast.
        y : int, bool or label
            What happened.
        at : float or datetime, optional
            When the outcome became known.
        pos_label, classes
            As in `audit`.
        allow_jump : bool, default False
            Confirms a jump in time that would expire most of the open forecasts.

        Raises
        ------
        InputError
            If a key is unknown or has another outcome already, or the outcome is dated before its forecast.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = hc.Ledger.create("orders.db", hc.Recalibrator())
        >>> _ = book.forecast("a", 0.3)
        >>> book.observe("a", 1)
        """

        def work(session: Session) -> None:
            outcome = one_outcome(y, session.learner.algorithm.n_classes, pos_label, classes)
            recording.observe(session, Keys([key], "key"), np.array([outcome]), _times(at, 1), allow_jump)

        self.sessions.run(work)

    def observe_many(
        self,
        keys: ArrayLike,
        y: ArrayLike,
        *,
        at: Any = None,
        pos_label: Label | None = None,
        classes: Classes | None = None,
        allow_jump: bool = False,
        drop_bad: bool = False,
    ) -> Observed:
        """`observe` for each row, in one transaction. It returns how many were `new`, `repeated` and `late`.

        Parameters
        ----------
        keys : array-like
            Your own id for each forecast.
        y : array-like
            The outcomes.
        at : time or array-like, optional
            One time for all the rows, or one per row.
        pos_label, classes
            As in `audit`.
        allow_jump : bool, default False
            Confirms a jump in time that would expire most of the open forecasts.
        drop_bad : bool, default False
            Store the good rows even if others have a bad key or a conflict. The result lists those as `dropped`.

        Returns
        -------
        Observed

        Raises
        ------
        InputError
            As for `observe`. The error's `rows` lists all the bad rows.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = hc.Ledger.create("orders.db", hc.Recalibrator())
        >>> _ = book.forecast("a", 0.3)
        >>> book.observe_many(["a", "a"], [1, 1])
        Observed(new=1, repeated=1, late=0)
        """
        aligned(keys=keys, y=y, at=at if np.ndim(at) else None)

        def work(session: Session) -> Observed:
            names = Keys(keys, "keys", drop_bad)
            codes = outcomes(y, session.learner.algorithm.n_classes, pos_label, classes)
            return recording.observe(session, names, codes, _times(at, len(names)), allow_jump)

        return self.sessions.run(work)

    def advance(self, to: Moment) -> None:
        """Let time pass without a forecast, so that rows settle or expire. A jump needs no confirming here.

        Parameters
        ----------
        to : float or datetime
            The time to move on to.

        Raises
        ------
        InputError
            If the time is of another kind than earlier ones.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = hc.Ledger.create("orders.db", hc.Recalibrator())
        >>> _ = book.forecast("a", 0.3, at=1)
        >>> book.advance(9)
        """
        self.sessions.run(lambda session: repairs.advance(session, *moment(to, "to")))


def version_name(version: Any) -> str | None:
    """A model's version, as it is stored."""
    name = None if version is None else identity(version)
    require(name is None or name.isprintable(), f"version must be a line of text, not {version!r:.80}")
    return name


def _times(at: Any, rows: int) -> Times | None:
    if at is None or np.ndim(at):
        return None if at is None else moments(at, "at")
    now, unit = moment(at, "at")
    return np.full(rows, now), unit
