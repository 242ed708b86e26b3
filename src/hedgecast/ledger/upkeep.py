"""A ledger's calls for mistakes, retraining and alarms. Each goes on record in its log."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.inputs.arrays import aligned
from hedgecast.inputs.labels import Classes, Label, one_outcome, outcomes
from hedgecast.inputs.options import whole
from hedgecast.inputs.times import Moment
from hedgecast.ledger import rebuilding, repairs
from hedgecast.ledger.everyday import version_name
from hedgecast.ledger.keys import Keys
from hedgecast.ledger.repairs import Repaired
from hedgecast.ledger.session import Session, Sessions
from hedgecast.online.forecaster import Forecaster
from hedgecast.saving import require
from hedgecast.stream.settling import VOID


class UpkeepCalls:
    """The part of `Ledger` that mends it."""

    sessions: Sessions

    def correct(
        self,
        key: Any,
        y: Any,
        *,
        reason: str | None = None,
        pos_label: Label | None = None,
        classes: Classes | None = None,
        drop_bad: bool = False,
    ) -> Repaired:
        """Replace an outcome, or give one to a forecast that has expired or is void. No forecast changes.

        The audits use it at once. So does the learner if the forecast is still open, and otherwise after `rebuild`.

        Parameters
        ----------
        key : str, int or array-like
            One key, or several.
        y : outcome or array-like
            What really happened to each.
        reason : str, optional
            For the log.
        pos_label, classes, drop_bad
            As in `observe_many`.

        Returns
        -------
        Repaired

        Raises
        ------
        InputError
            If a key is unknown, or an outcome cannot be read.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = hc.Ledger.create("orders.db", hc.Recalibrator())
        >>> _ = book.forecast("a", 0.3)
        >>> book.observe("a", 1)
        >>> book.correct("a", 0, reason="the charge-back was withdrawn")
        Repaired(changed=1, unchanged=0, need_rebuild=0)
        """

        def work(session: Session) -> Repaired:
            n_classes = session.learner.algorithm.n_classes
            if np.ndim(key):
                aligned(key=key, y=y)
                codes = outcomes(y, n_classes, pos_label, classes)
            else:
                codes = np.array([one_outcome(y, n_classes, pos_label, classes)])
            return repairs.repair(session, _keys(key, drop_bad), codes, _text(reason))

        return self.sessions.run(work)

    def void(self, key: Any, *, reason: str | None = None, drop_bad: bool = False) -> Repaired:
        """Say that a forecast has no outcome and will get none, as for a payment that was blocked.

        It is in no audit, and is not taken for silence. If it has been learned from already, `rebuild` undoes that.

        Parameters
        ----------
        key : str, int or array-like
            One key, or several.
        reason, drop_bad
            As in `correct`.

        Returns
        -------
        Repaired

        Raises
        ------
        InputError
            If a key is unknown.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = hc.Ledger.create("orders.db", hc.Recalibrator())
        >>> _ = book.forecast("a", 0.9)
        >>> book.void("a", reason="blocked").changed, book.status().forecaster.open
        (1, 0)
        """

        def work(session: Session) -> Repaired:
            keys = _keys(key, drop_bad)
            return repairs.repair(session, keys, np.full(len(keys), VOID), _text(reason))

        return self.sessions.run(work)

    def rebuild(
        self,
        forecaster: Forecaster | None = None,
        *,
        without: int | Iterable[int] = (),
        back_to: Moment | None = None,
        reason: str | None = None,
    ) -> None:
        """Learn again from the whole history as it now stands. The forecasts that were issued never change.

        Parameters
        ----------
        forecaster : Forecaster, optional
            A fresh one with other settings, and the same groups, features, models and scale. It goes through the
            history as if it had run from the start, and its error and its promise count the forecasts of that run.
        without : int or iterable of int, optional
            Batches from `log` to take out for good. Their outcomes are removed, and may be reported again. Their
            forecasts become void, and their times no longer count.
        back_to : float or datetime, optional
            Winds the clock back. Every later time is taken for a slip, and gives way to the last good one before it.
            No row is lost.
        reason : str, optional
            For the log.

        Raises
        ------
        InputError
            If there is no such batch, or the forecaster does not suit the history.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = hc.Ledger.create("orders.db", hc.Recalibrator())
        >>> _ = book.forecast_many(["a", "b"], [0.3, 0.6])
        >>> _ = book.observe_many(["a", "b"], [1, 1])
        >>> book.rebuild(without=book.log()[-1].batch)
        >>> book.status().forecaster.open
        2
        """
        batches = {whole(batch, "without", 1) for batch in (without if isinstance(without, Iterable) else [without])}
        self.sessions.run(lambda session: rebuilding.rebuild(session, forecaster, batches, back_to, _text(reason)))

    def retrained(
        self, version: str | None = None, *, keys: ArrayLike | None = None, p: ArrayLike | None = None
    ) -> int:
        """Say that the model is a new one. The tracker and the scores' monitor start again. The promise holds.

        Parameters
        ----------
        version : str, optional
            What to record with the forecasts from now on.
        keys, p : array-like, optional
            The new model's scores for recent rows of this ledger that did not train it. The tracker is warmed up on
            those that have closed with an outcome, so that it need not wait for new ones.

        Returns
        -------
        int
            The number of rows that it was warmed up on.

        Raises
        ------
        InputError
            If its forecaster has no tracker, or a key is unknown.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = hc.Ledger.create("orders.db", hc.Recalibrator())
        >>> _ = book.forecast("a", 0.3)
        >>> book.observe("a", 1)
        >>> book.retrained("v2", keys=["a"], p=[0.8])
        1
        """
        require((keys is None) == (p is None), "keys and p go together: the new model's score for each key")
        aligned(keys=keys, p=p)
        name = version_name(version)
        return self.sessions.run(
            lambda session: repairs.retrain(session, name, None if keys is None else Keys(keys, "keys"), p)
        )

    def reset_tracker(self) -> None:
        """`retrained`, with no version and no scores.

        Raises
        ------
        InputError
            If its forecaster has no tracker.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = hc.Ledger.create("orders.db", hc.Recalibrator())
        >>> book.reset_tracker()
        """
        self.retrained()

    def acknowledge(self, reason: str | None = None) -> bool:
        """Turn off any alarm that is on. Its monitor starts again, so a fault that lasts raises it again.

        Parameters
        ----------
        reason : str, optional
            For the log.

        Returns
        -------
        bool
            Whether an alarm was on.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = hc.Ledger.create("orders.db", hc.Recalibrator())
        >>> book.acknowledge()
        False
        """
        return self.sessions.run(lambda session: repairs.acknowledge(session, _text(reason)))


def _keys(key: Any, drop_bad: bool) -> Keys:
    return Keys(key, "keys", drop_bad) if np.ndim(key) else Keys([key], "key", drop_bad)


def _text(reason: Any) -> str | None:
    return None if reason is None else str(reason)
