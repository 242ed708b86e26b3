"""The ledger's public face. Each call checks its inputs, and hands them to one transaction."""

import json
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.decide.rent_or_buy.live import LiveRentOrBuy, TimeOut
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, aligned, plain
from hedgecast.inputs.labels import Classes, Label, identity
from hedgecast.inputs.options import whole
from hedgecast.inputs.times import Age, Moment, moment
from hedgecast.ledger import actions, compiling, erasing, events, export, journal, overrides, pruning, repairs, write
from hedgecast.ledger.archive import checked_path
from hedgecast.ledger.database import Access, new_identity
from hedgecast.ledger.keys import Keys
from hedgecast.ledger.learner import Learner, Present
from hedgecast.ledger.metrics import exposition
from hedgecast.ledger.rebuild import rebuild
from hedgecast.ledger.redoing import redo
from hedgecast.ledger.results import LedgerStatus, Observed, Removed, Repaired
from hedgecast.ledger.schema import TABLES
from hedgecast.ledger.session import Needs, Session, Sessions, store_at
from hedgecast.ledger.status import status
from hedgecast.ledger.times import Times
from hedgecast.measure.audit import Audit
from hedgecast.measure.periods import Period
from hedgecast.online.forecaster import Forecaster, records_for
from hedgecast.online.results import Forecasts, Issued
from hedgecast.saving import loads, require, usable_text
from hedgecast.stream.algorithm import Algorithm
from hedgecast.stream.settling import UNKNOWN, VOID
from hedgecast.stream.streaming import Streaming

COPIED_ROWS = 20_000


class Ledger:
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
        with self.sessions.open(Access.READ, Needs.SETTINGS) as session:
            session.database.check_pages()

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
            if session.database.version < 3:
                copy.put_state({"upgraded at": json.dumps([first_id, first_batch])})
        return type(self)(path)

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
        """Issue and store a forecast, whose `id` is the key. The same key and inputs give the stored one again.

        Parameters
        ----------
        key : str or int
            Your own id for the forecast.
        score, groups, features, at, settle_at, data
            As in `Forecaster.forecast`. For a time-out, `data` may give the row's "price", and `p` is the buy time.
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
            record = algorithm.start_record(score, groups, True)
            algorithm.note_features(record, features)
            batch = write.NewForecasts(
                _scores(algorithm, None if score is None else [score], 1),
                lambda rows: record[None],
                forecaster.amounts_in(data, [key]),
                Times.of(at, 1),
                None if settle_at is None else [settle_at],
                _version_name(version),
                allow_jump,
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
            answers = write.Answers.blank(learner.algorithm, 1)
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
        at: Any = None,
        settle_at: ArrayLike | None = None,
        data: Any = None,
        capacity: Mapping[Any, int] | None = None,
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
        groups, features, settle_at, data
            As in `Forecaster.replay`.
        at : time or array-like, optional
            One time for all the rows, or one per row.
        capacity : mapping, optional
            The most rows of this call that some actions may get, as in `Decision.act`. Repeated keys keep their
            actions, which count towards it.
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
            records = records_for(algorithm, p, groups, features, keys)
            batch = write.NewForecasts(
                _scores(algorithm, p, len(names)),
                records,
                forecaster.amounts_in(data, keys),
                Times.of(at, len(names)),
                settle_at,
                _version_name(version),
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
            outcome = session.learner.algorithm.read_outcome(y, pos_label, classes)
            write.observe(session, Keys([key], "key"), np.array([outcome]), Times.of(at, 1), allow_jump)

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
            outcomes = session.learner.algorithm.read_outcomes(y, pos_label, classes)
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
            algorithm = session.learner.algorithm
            if np.ndim(key):
                aligned(key=key, y=y)
                outcomes = algorithm.read_outcomes(y, pos_label, classes)
            else:
                outcomes = np.array([algorithm.read_outcome(y, pos_label, classes)])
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
        found = _sessions_to_relearn(self).run(lambda session: pruning.prune(session, before, path), Access.SAVE)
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
        name = _version_name(version)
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

    def audit(self) -> Audit:
        """The audit of the issued forecasts that have an outcome. `status` has that of the scores too.

        Raises
        ------
        InputError
            If no forecast has an outcome yet, or none that it is fair to count.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = Ledger.create("orders.db", hc.Recalibrator())
        >>> _ = book.forecast("a", 0.3)
        >>> book.observe("a", 1)
        >>> round(book.audit().brier, 6)
        0.49
        """
        found = self.status()
        require(not found.time_outs, f"{self.path} keeps a time-out, which issues no probabilities: see `status`")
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
        >>> book = Ledger.create("orders.db", hc.Recalibrator())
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
        >>> book = Ledger.create("orders.db", hc.Recalibrator())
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
        >>> book = Ledger.create("orders.db", hc.Recalibrator())
        >>> f'hedgecast_alarm{{ledger="{book.path}",of="forecasts"}} 0.0' in book.metrics()
        True
        """
        return exposition(self.status(window=window), str(self.path))

    def log(self) -> tuple[journal.Entry, ...]:
        """Every repair, retraining and acknowledgement, and every batch of more than one row, oldest first.

        Examples
        --------
        >>> import hedgecast as hc
        >>> book = Ledger.create("orders.db", hc.Recalibrator())
        >>> _ = book.forecast_many(["a", "b"], [0.3, 0.6])
        >>> [(entry.batch, entry.kind, entry.rows) for entry in book.log()]
        [(1, 'forecast', 2)]
        """
        with self.sessions.open(Access.READ, Needs.SETTINGS) as session:
            return journal.log(session.database)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.sessions.store.address,)

    def __repr__(self) -> str:
        return f"Ledger({str(self.path)!r})"


def forecaster_of(book: Ledger) -> Streaming:
    """A ledger's forecaster, for its settings."""
    with book.sessions.open(Access.READ, Needs.SETTINGS) as session:
        return session.learner.forecaster


def present_of(book: Ledger) -> Present:
    """Where a ledger stands now."""
    with book.sessions.open(Access.READ) as session:
        return session.learner.present()


def relearn(
    book: Ledger, change: Callable[[Session], None] = lambda session: None, forecaster: Streaming | None = None
) -> None:
    """Make a change to a ledger's history, which may bring in another forecaster, and learn from all of it again."""
    sessions = _sessions_to_relearn(book, forecaster)
    sessions.run(lambda session: redo(session, change, keeps_promise=forecaster is None), Access.SAVE)


def _sessions_to_relearn(book: Ledger, forecaster: Streaming | None = None) -> Sessions:
    """Sessions of its own, so that this process's other threads carry on, with all that they need compiled."""
    sessions = Sessions(book.sessions.store)
    with sessions.open(Access.READ, Needs.SETTINGS) as session:
        streams = [session.learner.stream, *([forecaster.stream] if forecaster else [])]
        was_retrained = journal.entries(session.database, "retrained")
    for stream in streams:
        compiling.for_stream(stream)
        if was_retrained:
            compiling.for_retraining(stream)
    return sessions


def _issued(key: str | int, answers: write.Answers) -> Issued:
    p = answers.forecasts[0] if answers.forecasts.ndim > 1 else float(answers.forecasts[0])
    return Issued(key, p, answers.actions[0], float(answers.propensity[0]), bool(answers.explored[0]))


def _scores(algorithm: Algorithm, p: Any, rows: int) -> Floats | None:
    """The scores as they are stored. An algorithm that takes them, but can do without, is given 0."""
    if not algorithm.takes_score:
        return None
    return np.zeros(rows) if p is None else algorithm.given_scores(p)


def _version_name(version: Any) -> str | None:
    """A model's version, as it is stored."""
    name = None if version is None else identity(version)
    require(name is None or name.isprintable(), f"version must be a line of text, not {version!r:.80}")
    return name


def _keys(key: Any, drop_bad: bool) -> Keys:
    return Keys(key, "keys", drop_bad) if np.ndim(key) else Keys([key], "key", drop_bad)


def _text(reason: Any) -> str | None:
    return None if reason is None else str(reason)
