"""The ledger's public face, and its everyday calls. Each checks its inputs, and hands them to one transaction."""

import os
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.decide.rent_or_buy.live import LiveRentOrBuy, TimeOut
from hedgecast.inputs.arrays import Floats, aligned
from hedgecast.inputs.labels import Classes, Label
from hedgecast.inputs.times import Moment, moment
from hedgecast.kinds import Binary
from hedgecast.ledger import actions, events, write
from hedgecast.ledger.database import Access, new_identity
from hedgecast.ledger.handle import relearn, version_name
from hedgecast.ledger.issuing import Answers, NewForecasts
from hedgecast.ledger.keys import Keys
from hedgecast.ledger.learner import Learner
from hedgecast.ledger.mending import Mending
from hedgecast.ledger.periods import bring_along
from hedgecast.ledger.reporting import Reporting
from hedgecast.ledger.results import Observed
from hedgecast.ledger.schema import TABLES
from hedgecast.ledger.session import Needs, Session, Sessions, store_at
from hedgecast.ledger.times import Times
from hedgecast.online.forecaster import Forecaster, records_for
from hedgecast.online.results import Forecasts, Issued
from hedgecast.saving import loads, require, usable_text
from hedgecast.stream.algorithm import Algorithm
from hedgecast.stream.groups import Series
from hedgecast.stream.settling import UNKNOWN
from hedgecast.stream.streaming import Streaming

COPIED_ROWS = 20_000


class Ledger(Mending, Reporting):
    """A forecaster, each forecast that it issued and each outcome, under your own keys, in SQLite or PostgreSQL.

    A forecast is committed before it is returned. Repeating a call is harmless, a conflicting
    one raises `InputError`, and a call that raises has changed nothing. Threads and processes may share a ledger,
    and there is nothing to close. A key is text or a whole number; 7, 7.0 and "7" are the same key.

    Parameters
    ----------
    path : str or path
        The file, or a URL that begins with `postgresql://`, which needs the `postgres` extra.

    Raises
    ------
    InputError
        If it is missing, damaged, or not a ledger.
    OSError
        If it cannot be reached. Any call may raise this, and can then be repeated.

    Examples
    --------
    >>> import hedgecast as hc
    >>> book = Ledger.create("orders.db", hc.Recalibrator())
    >>> _ = book.forecast("a", 0.3)
    >>> Ledger("orders.db").observe("a", 1)  # Perhaps in another process.
    """

    @classmethod
    def create(cls, path: str | os.PathLike[str], forecaster: Forecaster | LiveRentOrBuy) -> Self:
        """Start a new ledger from a copy of any forecaster, warmed up or fresh. An existing one is never replaced.

        Parameters
        ----------
        path : str or path
            The file, or a URL. `?ledger=NAME` at its end names the schema, which by default is `hedgecast`.
        forecaster : Forecaster or LiveRentOrBuy
            What to start from.

        Raises
        ------
        InputError
            If the ledger exists, or the forecaster cannot be saved.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = Ledger.create("orders.db", hc.Recalibrator())
        >>> book.path.name
        'orders.db'
        """
        require(
            isinstance(forecaster, Streaming), f"a ledger needs a forecaster or a LiveRentOrBuy, not {forecaster!r:.80}"
        )
        text = usable_text(forecaster)
        copy = loads(text, "it")
        with store_at(path).transaction(Access.CREATE) as database:
            database.lay_out(forecaster.algorithm)
            database.count_from(forecaster.stream.counts.issued, 1)
            database.put_state({"origin": text, "identity": new_identity()})
            Learner(database, copy).save()
            bring_along(database, copy)
        if silent := sum(outcome == UNKNOWN for _, _, outcome, *_ in forecaster.stream.memory.entries.values()):
            fate = "expire as if silent" if forecaster.stream.settling.has_deadline else "stay open"
            warnings.warn(f"{silent:,} earlier forecasts have no outcome and no key, so they will {fate}", stacklevel=2)
        return cls(path)

    def copy_to(self, path: str | os.PathLike[str]) -> Self:
        """Copy the whole ledger, as it stands at one moment, to a new file or URL. This one is left as it is.

        Raises
        ------
        InputError
            If there is a ledger there already.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = Ledger.create("orders.db", hc.Recalibrator())
        >>> book.copy_to("backup.db").path.name
        'backup.db'
        """
        target = store_at(path)
        require(target.location != self.path, f"{self.path} cannot be copied onto itself")
        # With sessions of its own, so that this process's other threads carry on.
        with Sessions(self.sessions.store).open(Access.READ) as session, target.transaction(Access.CREATE) as copy:
            learner = session.learner
            copy.lay_out(learner.algorithm)
            for table in TABLES:
                for page in session.database.whole_table(table, COPIED_ROWS):
                    copy.insert(page)
            first_id, first_batch = learner.next_id, learner.notes.last_batch + 1
            copy.count_from(first_id, first_batch)
            copy.put_state({"generation": str(learner.generation), "identity": learner.identity or new_identity()})
            copy.put_state(learner.first_kept.as_text(first_id, first_batch))
        return type(self)(path)

    def forecast(
        self,
        key: str | int,
        score: Any = None,
        *,
        groups: Any = None,
        features: Any = None,
        series: Any = None,
        at: Moment | None = None,
        settle_at: Moment | None = None,
        data: Any = None,
        capacity: Mapping[Any, int] | None = None,
        version: str | None = None,
        allow_jump: bool = False,
    ) -> Issued:
        """Issue and store a forecast, whose `id` is the key. The same key and inputs give the stored one again.

        Parameters
        ----------
        key : str or int
            Your own id for the forecast.
        score, groups, features, at, settle_at, data
            As in `Forecaster.forecast`. For a time-out, `data` may give the row's "price", and `p` is the buy time.
        series
            As in `QuantileRecalibrator.forecast`.
        capacity
            As in `forecast_many`.
        version : str, optional
            That of the model. By default, the one that `retrained` last named.
        allow_jump : bool, default False
            Confirms a jump in time that would expire most of the open forecasts.

        Raises
        ------
        InputError
            If a key was forecast already with another score, or other groups, features or costs.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = hc.Ledger.create("orders.db", hc.Recalibrator())
        >>> book.forecast("a", 0.3).id
        'a'
        """

        def work(session: Session) -> Issued:
            forecaster = session.learner.forecaster
            algorithm = forecaster.algorithm
            record = algorithm.record_of(score, _labels(algorithm, groups, series, None), features, None, True)
            batch = NewForecasts(
                _score_of(algorithm, score),
                lambda rows: record[None],
                forecaster.amounts_in(data, [key]),
                Times.of(at, 1),
                None if settle_at is None else [settle_at],
                version_name(version),
                allow_jump,
                capacity,
            )
            answers, _ = write.forecast(session, Keys([key], "key"), batch)
            return _issued(key, answers)

        return self.sessions.run(work, needs=Needs.MOST)

    def get(self, key: str | int) -> Issued:
        """The forecast and the action that were issued for a key. It issues nothing.

        Raises
        ------
        InputError
            If the key has no forecast.

        Examples
        --------
        >>> import hedgecast as hc
        >>> crew = hc.Decision.from_costs({"no reserve": [0, 4], "reserve": [1, 1]})
        >>> book = Ledger.create("flights.db", hc.Recalibrator(decision=crew))
        >>> _ = book.forecast("a", 0.3)
        >>> book.get("a").action
        'reserve'
        """
        keys = Keys([key], "key")
        with self.sessions.open(Access.READ, Needs.SETTINGS) as session:
            learner = session.learner
            stored = write.look_up(session, keys, *write.answer_columns(learner))
            answers = Answers.blank(learner.algorithm, 1)
            if keys.good.all():
                answers.put_stored(slice(None), learner, stored)
        keys.settle()  # Outside the session, where a failure would cost this process its learner.
        return _issued(key, answers)

    def start(
        self, key: str | int, score: float | None = None, *, price: float | None = None, at: Moment | None = None
    ) -> TimeOut:
        """`forecast` in the words of a time-out, for a ledger that keeps a `LiveRentOrBuy`.

        Parameters
        ----------
        key, at
            As in `forecast`.
        score, price
            As in `LiveRentOrBuy.start`.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = hc.Ledger.create("sessions.db", hc.LiveRentOrBuy(price=10))
        >>> book.start("a", 0.3)
        TimeOut(id='a', buy_time=10.0)
        >>> book.observe("a", 3.5)
        """

        def work(session: Session) -> TimeOut:
            is_time_out = isinstance(session.learner.forecaster, LiveRentOrBuy)
            require(is_time_out, f"{self.path} keeps a forecaster, and no time-out: call `forecast`")
            return TimeOut(key, self.forecast(key, score, at=at, data=None if price is None else {"price": price}).p)

        return self.sessions.run(work, needs=Needs.MOST)

    def forecast_many(
        self,
        keys: ArrayLike,
        p: ArrayLike | None = None,
        *,
        groups: Any = None,
        features: Any = None,
        series: Any = None,
        at: Any = None,
        settle_at: ArrayLike | None = None,
        data: Any = None,
        capacity: Mapping[Any, int] | None = None,
        version: str | None = None,
        allow_jump: bool = False,
        drop_bad: bool = False,
    ) -> Forecasts:
        """`forecast` for each row in turn, in one transaction. What is left of a capacity goes where it gains most.

        Parameters
        ----------
        keys : array-like
            Your own id for each forecast.
        p : array-like, optional
            The model's scores, oldest first.
        groups, features, settle_at, data
            As in `Forecaster.replay`.
        series
            As in `QuantileRecalibrator.replay`.
        at : time or array-like, optional
            One time for all the rows, or one per row.
        capacity : mapping, optional
            The most rows that some actions may get in these rows' periods, counting those that have had them. It
            holds for the later calls in those too. If the forecaster has no capacity of its own, the period is a day
            or, without dates, this call.
        version, allow_jump
            As in `forecast`.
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
            forecaster = session.learner.forecaster
            algorithm = forecaster.algorithm
            names = Keys(keys, "keys", drop_bad)
            records = records_for(algorithm, p, _labels(algorithm, groups, series, keys), features, keys)
            batch = NewForecasts(
                _scores(algorithm, p, len(names)),
                records,
                forecaster.amounts_in(data, keys),
                Times.of(at, len(names)),
                settle_at,
                version_name(version),
                allow_jump,
                capacity,
            )
            answers, dropped = write.forecast(session, names, batch)
            found = answers.forecasts.view(Forecasts)
            found.id = keys
            found.dropped = dropped
            found.propensity = answers.propensity
            found.explored = answers.explored
            if actions.decision_of(forecaster) or any(action is not None for action in answers.actions):
                is_mixed = len(set(map(type, answers.actions))) > 1
                found.action = np.array(answers.actions.tolist(), object if is_mixed else None)
            return found

        return self.sessions.run(work)

    def observe(
        self,
        key: str | int,
        y: Any = None,
        *,
        at: Moment | None = None,
        pos_label: Label | None = None,
        classes: Classes | None = None,
        allow_jump: bool = False,
    ) -> None:
        """Store an outcome and learn from it. If its forecast has expired, or its action hides it, it is only stored.

        Parameters
        ----------
        key : str or int
            Your own id for the forecast.
        y : int, bool or label
            What happened. For a time-out, it is the duration, or None if the need was still going at the buy time.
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
            outcome = session.learner.algorithm.kind.read_outcome(y, pos_label, classes)
            write.observe(session, Keys([key], "key"), np.array([outcome], np.float64), Times.of(at, 1), allow_jump)

        self.sessions.run(work, needs=Needs.MOST)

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
            The outcomes. For a time-out they are durations, with infinity for each need that timed out.
        at : time or array-like, optional
            One time for all the rows, or one per row.
        pos_label, classes, allow_jump
            As in `observe`.
        drop_bad
            As in `forecast_many`.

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

        def work(session: Session) -> tuple[Observed, bool]:
            names = Keys(keys, "keys", drop_bad)
            outcomes = session.learner.algorithm.kind.read_outcomes(y, pos_label, classes)
            return write.observe(session, names, outcomes, Times.of(at, len(names)), allow_jump), session.is_to_relearn

        found, is_to_relearn = self.sessions.run(work)
        if is_to_relearn and not self.sessions.is_in_use:
            relearn(self)
        return found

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
        self.sessions.run(lambda session: events.advance(session, *moment(to, "to")))


def _issued(key: str | int, answers: Answers) -> Issued:
    p = answers.forecasts[0] if answers.forecasts.ndim > 1 else float(answers.forecasts[0])
    return Issued(key, p, answers.actions[0], float(answers.propensity[0]), bool(answers.explored[0]))


def _labels(algorithm: Algorithm, groups: Any, series: Any, keys: Any) -> Any:
    """Those of a batch with these keys, or else of one row. A ledger stores a series as it does a group."""
    if isinstance(own := algorithm.groups, Series):
        return own.row_with(series, groups) if keys is None else own.columns_with(series, groups, keys)
    require(series is None, "series= is for a ledger that keeps a QuantileRecalibrator")
    return groups


def _score_of(algorithm: Algorithm, score: Any) -> Floats | None:
    """That of one row, whose record has been started. A plain probability needs no second reading."""
    if type(score) is float and 0 <= score <= 1 and algorithm.scale == "probability" and algorithm.kind == Binary():
        return np.array([score])
    return _scores(algorithm, None if score is None else [score], 1)


def _scores(algorithm: Algorithm, p: Any, rows: int) -> Floats | None:
    """The scores as they are stored. An algorithm that takes them, but can do without, is given 0."""
    if not algorithm.takes_score:
        return None
    return np.zeros(rows) if p is None else algorithm.given_scores(p)
