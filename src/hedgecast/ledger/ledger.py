"""The ledger's public face: opening, making and copying one, and what it can tell."""

import os
import warnings
from typing import Any, Self

from hedgecast.inputs import InputError
from hedgecast.inputs.times import Age
from hedgecast.ledger import history, rebuilding
from hedgecast.ledger.everyday import EverydayCalls
from hedgecast.ledger.metrics import exposition
from hedgecast.ledger.session import Sessions, store_at
from hedgecast.ledger.upkeep import UpkeepCalls
from hedgecast.measure.audit import Audit
from hedgecast.measure.periods import Period
from hedgecast.online.forecaster import Forecaster
from hedgecast.saving import require
from hedgecast.stream.settling import UNKNOWN


class Ledger(EverydayCalls, UpkeepCalls):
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

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.sessions = Sessions(store_at(path))
        self.path = self.sessions.store.location  # Without any password.
        with self.sessions.open(write=False) as session:
            session.database.check_pages()

    @classmethod
    def create(cls, path: str | os.PathLike[str], forecaster: Forecaster) -> Self:
        """Start a new ledger from a copy of any forecaster, warmed up or fresh. An existing one is never replaced.

        Parameters
        ----------
        path : str or path
            The file, or a URL. `?ledger=NAME` at its end names the schema, which by default is `hedgecast`.
        forecaster : Forecaster
            What to start from.

        Returns
        -------
        Ledger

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
        require(isinstance(forecaster, Forecaster), f"a ledger needs a forecaster, not {forecaster!r:.80}")
        rebuilding.start(store_at(path), forecaster)
        if silent := sum(outcome == UNKNOWN for _, _, outcome, *_ in forecaster.stream.memory.entries.values()):
            fate = "expire as if silent" if forecaster.stream.settling.has_deadline else "stay open"
            warnings.warn(f"{silent:,} earlier forecasts have no outcome and no key, so they will {fate}", stacklevel=2)
        return cls(path)

    def copy_to(self, path: str | os.PathLike[str]) -> Self:
        """Copy the whole ledger, as it stands at one moment, to a new file or URL. This one is left as it is.

        Parameters
        ----------
        path : str or path
            As in `create`.

        Returns
        -------
        Ledger
            The copy.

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
        with self.sessions.open(write=False) as session:
            rebuilding.copy(session, target)
        return type(self)(path)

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

    def status(
        self, *, window: Age | None = None, period: Period | None = None, tolerance: float | None = None
    ) -> history.LedgerStatus:
        """The counts, the promised bound, the alarms, and calibration before and after: by period, group and version.

        Parameters
        ----------
        window : float or timedelta, optional
            Audit only this much of the latest time, which is far quicker. The window ends where forecasts have
            had time to settle. By default it reads every row.
        period, tolerance
            As in `audit`.

        Returns
        -------
        LedgerStatus

        Raises
        ------
        InputError
            If the window or the period does not suit the ledger's kind of time.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = Ledger.create("orders.db", hc.Recalibrator())
        >>> _ = book.forecast("a", 0.3)
        >>> book.status().forecaster.open
        1
        """
        with self.sessions.open(write=False) as session:
            present = session.learner.present()
        return history.status(self.sessions.store, session.learner.forecaster, present, window, period, tolerance)

    def metrics(self, *, window: Age | None = None) -> str:
        """The status in Prometheus's text format.

        Parameters
        ----------
        window : float or timedelta, optional
            As in `status`.

        Returns
        -------
        str

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = Ledger.create("orders.db", hc.Recalibrator())
        >>> 'hedgecast_alarm{of="forecasts"} 0.0' in book.metrics()
        True
        """
        return exposition(self.status(window=window))

    def log(self) -> tuple[history.Entry, ...]:
        """Every repair, retraining and acknowledgement, and every batch of more than one row, oldest first.

        Returns
        -------
        tuple of Entry

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = Ledger.create("orders.db", hc.Recalibrator())
        >>> _ = book.forecast_many(["a", "b"], [0.3, 0.6])
        >>> [(entry.batch, entry.kind, entry.rows) for entry in book.log()]
        [(1, 'forecast', 2)]
        """
        with self.sessions.open(write=False) as session:
            return history.log(session.database)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.sessions.store.address,)

    def __repr__(self) -> str:
        return f"Ledger({str(self.path)!r})"
