"""The public calls that change what a ledger has stored or learned: repairs, rebuilds and removals."""

import os
import warnings
from collections.abc import Iterable, Set
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.decide.rent_or_buy.live import LiveRentOrBuy
from hedgecast.inputs.arrays import aligned, plain
from hedgecast.inputs.labels import Classes, Label
from hedgecast.inputs.options import whole
from hedgecast.inputs.times import Moment
from hedgecast.ledger import compiling, erasing, events, overrides, pruning, repairs
from hedgecast.ledger.archive import checked_path
from hedgecast.ledger.database import Access
from hedgecast.ledger.handle import Handle, forecaster_of, relearn, sessions_to_relearn, version_name
from hedgecast.ledger.keys import Keys
from hedgecast.ledger.rebuild import rebuild
from hedgecast.ledger.results import Removed, Repaired
from hedgecast.ledger.session import Session
from hedgecast.online.forecaster import Forecaster
from hedgecast.saving import require
from hedgecast.stream.settling import VOID
from hedgecast.stream.streaming import Streaming


class Mending(Handle):
    """Those calls of a `Ledger`."""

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
            kind = session.learner.algorithm.kind
            if np.ndim(key):
                aligned(key=key, y=y)
                outcomes = kind.read_outcomes(y, pos_label, classes)
            else:
                outcomes = np.array([kind.read_outcome(y, pos_label, classes)], np.float64)
            return repairs.repair(session, _keys(key, drop_bad), outcomes, _text(reason))

        return self.sessions.run(work)

    def void(self, key: Any, *, reason: str | None = None, drop_bad: bool = False) -> Repaired:
        """Say that a forecast has no outcome and will get none, as for an order that was only a test.

        It is in no audit, and is not taken for silence. If it has been learned from already, `rebuild` undoes that.
        A row whose action the decision `hides` needs no such call.

        Parameters
        ----------
        key : str, int or array-like
            One key, or several.
        reason, drop_bad
            As in `correct`.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = hc.Ledger.create("orders.db", hc.Recalibrator())
        >>> _ = book.forecast("a", 0.9)
        >>> book.void("a", reason="a test").changed, book.status().forecaster.open
        (1, 0)
        """

        def work(session: Session) -> Repaired:
            keys = _keys(key, drop_bad)
            return repairs.repair(session, keys, np.full(len(keys), VOID), _text(reason))

        return self.sessions.run(work)

    def override(self, key: Any, action: Any, *, reason: str | None = None, drop_bad: bool = False) -> Repaired:
        """Say that a person or a rule took another action than the one issued, which stays on record.

        The costs use it at once. If it hides the outcome, the row teaches nothing. Nor does a row that it lets through,
        since whoever picked that row may have known more than the forecast did.

        Parameters
        ----------
        key : str, int or array-like
            One key, or several.
        action : name or array-like
            What was done: to all of them, or to each.
        reason, drop_bad
            As in `correct`.

        Examples
        --------
        >>> import hedgecast as hc
        >>> costs = hc.Decision.from_costs({"allow": [0, 70], "block": [30, 0]}, hides="block")
        >>> book = hc.Ledger.create("payments.db", hc.Recalibrator(decision=costs))
        >>> book.forecast("a", 0.1).action
        'allow'
        >>> book.override("a", "block", reason="a stolen card").changed, book.status().forecaster.open
        (1, 0)
        """

        def work(session: Session) -> Repaired:
            keys = _keys(key, drop_bad)
            if np.ndim(action):
                aligned(key=key if np.ndim(key) else [key], action=action)
            names = np.asarray(action, object).tolist() if np.ndim(action) else [action] * len(keys)
            return overrides.override(session, keys, [plain(name) for name in names], _text(reason))

        return self.sessions.run(work)

    def rebuild(
        self,
        forecaster: Forecaster | LiveRentOrBuy | None = None,
        *,
        without: int | Iterable[int] = (),
        back_to: Moment | None = None,
        reason: str | None = None,
        allow_jump: bool = False,
    ) -> None:
        """Learn again from the whole history as it now stands. Nothing that was given or issued changes.

        Parameters
        ----------
        forecaster : Forecaster, optional
            A fresh one with other settings, and the same groups, features, models and scale. It keeps any warm start,
            and goes through the history as if it had run from the start. Its error and its promise count that run.
        without : int or iterable of int, optional
            Batches from `log` to take out, as if those calls had never been made. Their forecasts stay on record as
            void, and the keys may be forecast again. A repair is undone, and so is an earlier rebuild.
        back_to : float or datetime, optional
            Winds the clock back. Every later time is taken for a slip, and gives way to the last good one before it.
        reason : str, optional
            For the log.
        allow_jump : bool, default False
            Confirms a `back_to` that would take many times for slips.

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
        batches = {
            whole(batch, "without", 1, 2**62) for batch in (without if isinstance(without, Iterable) else [without])
        }
        require(isinstance(forecaster, Streaming | None), f"rebuild needs a forecaster, not {forecaster!r:.80}")

        def change(session: Session) -> None:
            rebuild(session, forecaster, batches, back_to, _text(reason), allow_jump)

        relearn(self, change, forecaster)

    def erase(self, keys: Any, *, reason: str | None = None, drop_bad: bool = False) -> Removed:
        """Delete all that the ledger has of some keys, for good, and learn again without them.

        The key, the inputs, the forecast and the outcome leave every table, the log and the free space, and the
        learner forgets any label that only these rows had. It takes as long as `rebuild`, so erase many keys at once.
        It cannot reach a backup, an export or an archive.

        Parameters
        ----------
        keys : str, int or array-like
            One key, or several.
        reason : str, optional
            For the log, which says how many rows were erased, and not whose.
        drop_bad : bool, default False
            Erase the others even if some keys are unknown. The result lists those as `dropped`.

        Raises
        ------
        InputError
            If a key has no forecast.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = hc.Ledger.create("orders.db", hc.Recalibrator())
        >>> _ = book.forecast_many(["a", "b"], [0.3, 0.6])
        >>> book.erase(["a"], reason="asked to be forgotten").rows
        1
        >>> book.history()["key"].to_pylist()
        ['b']
        """
        erasing.sweep_if_due(self.sessions.store)
        names = _keys(list(keys) if isinstance(keys, Set) else keys, drop_bad)
        with self.sessions.open(Access.READ) as session:
            ids, dropped = erasing.ids_of(session, names)
        if len(ids):
            relearn(self, lambda session: erasing.erase(session, ids, _text(reason)))
            erasing.sweep_if_due(self.sessions.store)
        return Removed(len(ids), dropped=dropped)

    def prune(self, *, before: Moment, archive: str | os.PathLike[str]) -> Removed:
        """Move the closed forecasts that were issued before a time to an archive. The forecaster keeps what it learned.

        The archive is read back and compared before anything is deleted. Later rows can still be repaired and rebuilt.
        The audits then cover the rows that are left, and the pruned keys are unknown.

        Parameters
        ----------
        before : float or datetime
            In a ledger without times, a row's number.
        archive : str or path
            A new Parquet file. It is not written if no row is to go.

        Raises
        ------
        InputError
            If the file exists, or the time is of another kind than the ledger's.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = hc.Ledger.create("orders.db", hc.Recalibrator())
        >>> _ = book.forecast_many(["a", "b", "c"], [0.3, 0.6, 0.1], at=[1, 2, 9])
        >>> book.observe("a", 1)
        >>> book.prune(before=5, archive="old.parquet")
        Removed(rows=1, still_open=1)
        """
        path = checked_path(archive)
        found = sessions_to_relearn(self).run(lambda session: pruning.prune(session, before, path), Access.SAVE)
        try:
            if found.rows:
                self.sessions.store.sweep()
        except OSError:
            warnings.warn("the space of the pruned rows could not be given back, so new rows will use it", stacklevel=2)
        return found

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
        if keys is not None:
            compiling.for_retraining(forecaster_of(self).stream)
        return self.sessions.run(
            lambda session: events.retrain(session, name, None if keys is None else Keys(keys, "keys"), p)
        )

    def reset_tracker(self) -> None:
        """`retrained`, with no version and no scores.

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
        return self.sessions.run(lambda session: events.acknowledge(session, _text(reason)))


def _keys(key: Any, drop_bad: bool) -> Keys:
    return Keys(key, "keys", drop_bad) if np.ndim(key) else Keys([key], "key", drop_bad)


def _text(reason: Any) -> str | None:
    return None if reason is None else str(reason)
