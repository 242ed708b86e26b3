"""The ledger's public face: checks at the door, and one transaction a call."""

import os
import warnings
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, aligned, plain
from hedgecast.inputs.errors import CellError
from hedgecast.inputs.labels import Classes, Label, label_column, one_outcome, outcomes
from hedgecast.inputs.times import Moment, moment, moments
from hedgecast.ledger import history, store
from hedgecast.ledger.session import Observed, Sessions
from hedgecast.ledger.state import State
from hedgecast.ledger.timing import Times
from hedgecast.measure.audit import Audit
from hedgecast.measure.monitor import Monitor
from hedgecast.online.forecaster import Forecaster, records_for
from hedgecast.online.results import Issued
from hedgecast.online.settling import UNKNOWN
from hedgecast.saving import require, usable_text


class Ledger:
    """A forecaster, each forecast that it issued and each outcome, under your own keys, in one SQLite file.

    A forecast is committed, with the state, before it is returned. Repeating a call is harmless, a conflicting
    one raises `InputError`, and a call that raises has changed nothing. Threads and processes may share the file,
    and there is nothing to close. A key is text or a whole number; 7, 7.0 and "7" are the same key.

    Parameters
    ----------
    path : str or path
        The file.

    Raises
    ------
    InputError
        If the file is missing, damaged, or not a ledger.

    Examples
    --------
    >>> import hedgecast as hc
    >>> book = Ledger.create("orders.db", hc.Recalibrator())
    >>> _ = book.forecast("a", 0.3)
    >>> Ledger("orders.db").observe("a", 1)  # Perhaps in another process.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        require(
            self.path.is_file(), f"there is no ledger {path}: make one with Ledger.create or `hedgecast ledger init`"
        )
        self.sessions = Sessions(self.path)
        with self.sessions.open(write=False) as session:
            session.database.check_pages()

    @classmethod
    def create(cls, path: str | os.PathLike[str], forecaster: Forecaster) -> Self:
        """Start a new file from a copy of any forecaster, warmed up or fresh. An existing file is never replaced.

        Parameters
        ----------
        path : str or path
            The file.
        forecaster : Forecaster
            What to start from.

        Returns
        -------
        Ledger

        Raises
        ------
        InputError
            If the file exists, or the forecaster cannot be saved.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = Ledger.create("orders.db", hc.Recalibrator())
        >>> book.path.name
        'orders.db'
        """
        require(isinstance(forecaster, Forecaster), f"a ledger needs a forecaster, not {forecaster!r:.80}")
        usable_text(forecaster)
        file = Path(path).absolute()
        state = State()
        state.forecaster = forecaster
        state.before = Monitor()
        state.after = Monitor()
        with store.transaction(file, write=True, create=True) as database:
            database.lay_out()
            state.write(database)
        if silent := sum(outcome == UNKNOWN for _, _, outcome, *_ in forecaster.stream.memory.entries.values()):
            fate = "expire as if silent" if forecaster.stream.settling.has_deadline else "stay open"
            warnings.warn(f"{silent:,} earlier forecasts have no outcome and no key, so they will {fate}", stacklevel=2)
        return cls(file)

    def forecast(
        self,
        key: str | int,
        score: Any = None,
        *,
        groups: Any = None,
        features: Any = None,
        at: Moment | None = None,
        settle_at: Moment | None = None,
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

        Returns
        -------
        Issued

        Raises
        ------
        InputError
            If a key was forecast already with other inputs, or an input cannot be used.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = Ledger.create("orders.db", hc.Recalibrator())
        >>> book.forecast("a", 0.3).id
        'a'
        """
        keys = _keys([key], "key")
        times = _times(at, 1)
        with self.sessions.open() as session:
            algorithm = session.algorithm
            record = algorithm.start_record(score, groups, True)
            algorithm.note_features(record, features)
            given = algorithm.given_scores([score]) if algorithm.takes_score else None
            (forecast,) = session.forecast(keys, given, record[None], times, None if settle_at is None else [settle_at])
            p = forecast if algorithm.gives_vector else float(forecast)
            decision = session.forecaster.decision
            return Issued(key, p, decision and decision.act_on_forecast(p))

    def forecast_many(
        self,
        keys: ArrayLike,
        p: ArrayLike | None = None,
        *,
        groups: Any = None,
        features: Any = None,
        at: Any = None,
        settle_at: ArrayLike | None = None,
    ) -> Floats:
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

        Returns
        -------
        array of float

        Raises
        ------
        InputError
            If a key was forecast already with other inputs, or an input cannot be used.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = Ledger.create("orders.db", hc.Recalibrator())
        >>> book.forecast_many(["a", "b"], [0.3, 0.6]).round(6)
        array([0.3, 0.6])
        """
        aligned(keys=keys, p=p, settle_at=settle_at, at=at if np.ndim(at) else None)
        names = _keys(keys, "keys")
        with self.sessions.open() as session:
            records = records_for(session.algorithm, p, groups, features, keys)(slice(0, len(names)))
            given = None if p is None else session.algorithm.given_scores(p)
            return session.forecast(names, given, records, _times(at, len(names)), settle_at)

    def observe(
        self,
        key: str | int,
        y: Any,
        *,
        at: Moment | None = None,
        pos_label: Label | None = None,
        classes: Classes | None = None,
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

        Raises
        ------
        InputError
            If a key is unknown, or has another outcome already.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = Ledger.create("orders.db", hc.Recalibrator())
        >>> _ = book.forecast("a", 0.3)
        >>> book.observe("a", 1)
        """
        with self.sessions.open() as session:
            outcome = one_outcome(y, session.algorithm.n_classes, pos_label, classes)
            session.observe(_keys([key], "key"), np.array([outcome]), _times(at, 1))

    def observe_many(
        self,
        keys: ArrayLike,
        y: ArrayLike,
        *,
        at: Any = None,
        pos_label: Label | None = None,
        classes: Classes | None = None,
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

        Returns
        -------
        Observed

        Raises
        ------
        InputError
            If a key is unknown, or has another outcome already.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = Ledger.create("orders.db", hc.Recalibrator())
        >>> _ = book.forecast("a", 0.3)
        >>> book.observe_many(["a", "a"], [1, 1])
        Observed(new=1, repeated=1, late=0)
        """
        aligned(keys=keys, y=y, at=at if np.ndim(at) else None)
        names = _keys(keys, "keys")
        with self.sessions.open() as session:
            codes = outcomes(y, session.algorithm.n_classes, pos_label, classes)
            return session.observe(names, codes, _times(at, len(names)))

    def advance(self, to: Moment) -> None:
        """Let time pass without a forecast, so that rows settle or expire.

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
        >>> book = Ledger.create("orders.db", hc.Recalibrator())
        >>> _ = book.forecast("a", 0.3, at=1)
        >>> book.advance(9)
        """
        with self.sessions.open() as session:
            session.timing.advance(*moment(to, "to"))

    def reset_tracker(self) -> None:
        """For a retrained model: see `Recalibrator.reset_tracker`. The monitor of the scores starts again too.

        Raises
        ------
        InputError
            If its forecaster has no tracker.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = Ledger.create("orders.db", hc.Recalibrator())
        >>> book.reset_tracker()
        """
        with self.sessions.open() as session:
            reset = getattr(session.forecaster, "reset_tracker", None)
            if reset is None:
                raise InputError(f"{type(session.forecaster).__name__} has no tracker to reset")
            reset()
            session.state.before = Monitor()

    def audit(self) -> Audit:
        """The audit of the issued forecasts that have an outcome. `status` has that of the scores too.

        Returns
        -------
        Audit

        Raises
        ------
        InputError
            If no forecast has an outcome yet.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = Ledger.create("orders.db", hc.Recalibrator())
        >>> _ = book.forecast("a", 0.3)
        >>> book.observe("a", 1)
        >>> round(book.audit().brier, 6)
        0.49
        """
        found = self.status().after
        if found is None:
            raise InputError(f"no forecast in {self.path} has an outcome yet, or has settled")
        return found

    def status(self) -> history.LedgerStatus:
        """The counts, calibration before and after, the promised bound and the alarms. It reads every row.

        Returns
        -------
        LedgerStatus

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = Ledger.create("orders.db", hc.Recalibrator())
        >>> _ = book.forecast("a", 0.3)
        >>> book.status().forecaster.open
        1
        """
        with self.sessions.open(write=False) as session:
            present = session.present()
        return history.status(self.path, session.forecaster, present)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path,)

    def __repr__(self) -> str:
        return f"Ledger({str(self.path)!r})"


def _keys(keys: Any, name: str) -> list[str]:
    given = keys if type(keys) is list and keys else label_column(keys, name).tolist()
    texts = given if set(map(type, given)) == {str} else [_key_text(plain(key)) for key in given]
    if "" in texts or not _is_storable("".join(texts)):
        i = next(i for i, text in enumerate(texts) if not (text and _is_storable(text)))
        raise CellError(name, (i,) * (name == "keys"), given[i], "a key must be text or a whole number, and not empty")
    return texts


def _key_text(key: Any) -> str:
    if isinstance(key, float) and key.is_integer() and abs(key) <= 2**53:  # A larger one may have lost digits.
        return str(int(key))
    return str(key) if isinstance(key, str | int) and not isinstance(key, bool) else ""


def _is_storable(text: str) -> bool:
    return "\0" not in text and text.encode(errors="replace").decode() == text


def _times(at: Any, rows: int) -> Times | None:
    if at is None or np.ndim(at):
        return None if at is None else moments(at, "at")
    now, unit = moment(at, "at")
    return np.full(rows, now), unit
