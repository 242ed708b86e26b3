"""The public calls that only read a ledger."""

from typing import Any

from hedgecast.inputs import InputError
from hedgecast.inputs.spans import Period
from hedgecast.inputs.times import Age
from hedgecast.ledger import export, journal
from hedgecast.ledger.database import Access
from hedgecast.ledger.handle import Handle, forecaster_of, present_of
from hedgecast.ledger.metrics import exposition
from hedgecast.ledger.results import LedgerStatus
from hedgecast.ledger.session import Needs
from hedgecast.ledger.status import status
from hedgecast.measure.audit import Audit
from hedgecast.saving import require


class Reporting(Handle):
    """Those calls of a `Ledger`."""

    def audit(self) -> Audit:
        """The audit of the issued forecasts that have an outcome. `status` has that of the scores too.

        Raises
        ------
        InputError
            If no forecast has an outcome yet, or none that it is fair to count.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = hc.Ledger.create("orders.db", hc.Recalibrator())
        >>> _ = book.forecast("a", 0.3)
        >>> book.observe("a", 1)
        >>> round(book.audit().brier, 6)
        0.49
        """
        found = self.status()
        require(forecaster_of(self).algorithm.kind.is_probability, f"{self.path} issues no probabilities: see `status`")
        if found.after is None:
            why = found.forecaster.why_held or "no forecast has an outcome yet, or has settled"
            raise InputError(f"there is nothing to audit in {self.path}: {why}")
        return found.after

    def status(
        self, *, window: Age | None = None, period: Period | None = None, tolerance: float | None = None
    ) -> LedgerStatus:
        """The counts, the promised bound, the alarms, and calibration before and after: by period, group and version.

        Parameters
        ----------
        window : float or timedelta, optional
            Audit only this much of the latest time, which is far quicker. The window ends where forecasts have
            had time to settle. By default it reads every row.
        period, tolerance
            As in `audit`.

        Raises
        ------
        InputError
            If the window or the period does not suit the ledger's kind of time.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = hc.Ledger.create("orders.db", hc.Recalibrator())
        >>> _ = book.forecast("a", 0.3)
        >>> book.status().forecaster.open
        1
        """
        return status(self.sessions.store, present_of(self), window, period, tolerance)

    def history(self) -> Any:
        """Every forecast as a PyArrow table, with its inputs, its action, its outcome and its times.

        `issued_at` and `known_at` are as they were given, and `stamped_at` is the time that a forecast counts as. The
        groups and the columns of the costs come under their own names, with `group_` or `data_` in front if a name
        is taken. `taken` is the action with any override. Where actions hide outcomes, there are `propensity` and
        `explored` too. It all goes into memory, where `hedgecast ledger export` writes a file of any size.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = hc.Ledger.create("orders.db", hc.Recalibrator())
        >>> _ = book.forecast("a", 0.3)
        >>> book.history().select(["key", "score", "state"]).to_pylist()
        [{'key': 'a', 'score': 0.3, 'state': 'open'}]
        """
        import pyarrow as pa  # It is slow to import, and a service may never need it.

        return pa.concat_tables(export.tables(self.sessions.store, present_of(self)))

    def metrics(self, *, window: Age | None = None) -> str:
        """The status in Prometheus's text format. `window` is as in `status`.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = hc.Ledger.create("orders.db", hc.Recalibrator())
        >>> f'hedgecast_alarm{{ledger="{book.path}",of="forecasts"}} 0.0' in book.metrics()
        True
        """
        return exposition(self.status(window=window), str(self.path))

    def log(self) -> tuple[journal.Entry, ...]:
        """Every repair, retraining and acknowledgement, and every batch of more than one row, oldest first.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = hc.Ledger.create("orders.db", hc.Recalibrator())
        >>> _ = book.forecast_many(["a", "b"], [0.3, 0.6])
        >>> [(entry.batch, entry.kind, entry.rows) for entry in book.log()]
        [(1, 'forecast', 2)]
        """
        with self.sessions.open(Access.READ, Needs.SETTINGS) as session:
            return journal.log(session.database)
