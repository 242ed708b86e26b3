"""The contract that every forecaster follows: distribution, forecast, observe, replay, status."""

import copy
import heapq
import math
import warnings
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.decide.decision import Decision
from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import Bools, Floats, Ints, Scale, aligned, column, plain, scores
from hedgecast.inputs.labels import Classes, Coded, Label, outcomes
from hedgecast.inputs.options import choice, seed_or_none, whole
from hedgecast.inputs.sample import Ties, matched_outcomes, tied_rows
from hedgecast.inputs.times import Age, Moment, Unit, age
from hedgecast.jit import direct
from hedgecast.online.book import UNKNOWN, Book, Rows, as_rows
from hedgecast.online.clock import Clock
from hedgecast.online.draws import Draws
from hedgecast.online.lags import Lags
from hedgecast.online.results import Issued, Status
from hedgecast.saving import Saveable, require, stored_array

OnExpiry: TypeAlias = Literal["drop"] | int
Memos: TypeAlias = Callable[[slice], Floats]

BATCH_ROWS = 1 << 15
FEW_OPEN = 100  # Below any limit on open forecasts, so that the usual round need not check it.
FAIR_DRAW = "if no outcome, nor whether it is reported, depends on the forecast's random draw"
NEEDS_NO_DELAY = "no promise: the proof needs each outcome before the next forecast, and some were delayed"


class Forecaster(Saveable):
    """What all forecasters share. Each takes these options:

    - `seed`: None, the default, draws fresh randomness, which the guarantees need.
    - `settle_after`: learn from every row at this age, however soon its outcome came. Use it when one outcome
      is known sooner than the other.
    - `expire_after`: learn on arrival, but stop waiting at this age.
    - `on_expiry`: `"drop"` a row that is still silent at that age, or count it as this outcome.

    An age is in rows, in the unit of `at` and `issued_at` if those are numbers, or a timedelta if they are
    dates. A call that raises `InputError` has changed nothing. One forecaster serves one thread at a time.
    """

    takes_score: ClassVar[bool] = True
    decision: Decision | None = None
    scale: Scale = "probability"

    # A kernel module has issue, learn, run and distribution, which work on the arrays of `_state` and on memos.
    # A memo begins with the forecast; `_memo` writes the score and groups where the kernel expects them.
    _kernel: Any
    _state: Any
    _width: int
    _n_classes: int = 2
    _vector: ClassVar[bool] = False
    _overshoot_told = 0.0

    def __init__(
        self, seed: int | None, settle_after: Age | None, expire_after: Age | None, on_expiry: OnExpiry
    ) -> None:
        self._set_seed(seed)
        self.settle_after = age(settle_after, "settle_after")
        self.expire_after = age(expire_after, "expire_after")
        self.on_expiry = choice(plain(on_expiry), "on_expiry", ("drop", *range(self._n_classes)))
        if settle_after is not None and expire_after is not None:
            raise InputError("settle_after already expires silent rows: leave out expire_after")
        deadline = self.expire_after if settle_after is None else self.settle_after
        if deadline is None and on_expiry != "drop":
            raise InputError("on_expiry needs settle_after, the age at which silence counts")
        self._book = Book(deadline, settle_after is not None, UNKNOWN if on_expiry == "drop" else int(on_expiry))
        self._clock = Clock(deadline)
        self._lags = Lags(self._n_classes)

    def distribution(self, score: Any = None, *, groups: Any = None, at: Moment | None = None) -> tuple[Floats, Floats]:
        """The values that the next forecast may take, and their chances. It changes nothing."""
        book = self._book
        now, _ = self._clock.read(at, book.issued, book.n_open)
        memo, source = self._memo(score, groups, False), self
        if book.queue and book.queue[0][0] < now:
            source = self._after_closing(now)
        load = max(book.most_open, source._book.n_open)
        values, chances = self._kernel.distribution(source._state, memo, load)
        return values[chances > 0], chances[chances > 0]

    def forecast(self, score: Any = None, *, groups: Any = None, at: Moment | None = None) -> Issued:
        """Issue one forecast. Ids count up from 0, through `replay` too."""
        book, clock = self._book, self._clock
        row = book.issued
        now, unit = (row, clock.unit) if at is None and clock.unit == "rows" else clock.read(at, row, book.n_open)
        if book.n_open > FEW_OPEN:
            self._check_room(1, now)
        memo = self._memo(score, groups, True)
        clock.now, clock.unit = now, unit
        if book.queue and book.queue[0][0] < now:
            self._close_due(now)
        if book.n_open > book.most_open:
            book.most_open = book.n_open
        p = self._issue(self._state, memo, self._draws.one(row), book.most_open)
        book.entries[row] = (now, math.inf, UNKNOWN, memo)
        if book.age is not None:
            heapq.heappush(book.queue, (math.nextafter(now + book.age, math.inf), row))
        book.sum_open += book.n_open
        book.n_open += 1
        book.issued += 1
        if self._vector:
            p = memo[: self._n_classes].copy()
            self._warn_of_overshoot()
        return Issued(row, p, None if self.decision is None else self.decision._act_once(p))

    def observe(self, id: int, y: Any, *, at: Moment | None = None) -> None:
        """Report the outcome of an open forecast, at any time and in any order."""
        book, clock = self._book, self._clock
        entry = book.entries.get(id) if type(id) is int or isinstance(id, np.integer) else None
        if entry is None or entry[2] != UNKNOWN:
            known = type(plain(id)) is int and 0 <= id < book.issued
            raise InputError(f"id {id!r} " + ("has its outcome already, or has expired" if known else "is unknown"))
        if not (type(y) is int and 0 <= y < self._n_classes):
            y = self._outcome(y)
        if at is not None:
            now, _ = clock.read(at, book.issued, book.n_open)
            if book.age is not None and now > entry[0] + book.age:
                raise InputError(f"id {id!r} expired before this outcome came")
            self.advance(at)
        if book.settles:
            book.entries[id] = (entry[0], clock.now, y, entry[3])
            return
        del book.entries[id]
        book.n_open -= 1
        self._learn(self._state, entry[3], y, book.n_open)
        self._lags.add(y, clock.now - entry[0], clock.unit)

    def advance(self, to: Moment) -> None:
        """Let time pass without a forecast, learning from all that settles, arrives or expires before `to`."""
        self._clock.now, self._clock.unit = self._clock.read(to, self._book.issued, self._book.n_open)
        self._close_due(self._clock.now)

    def replay(
        self,
        p: ArrayLike | None = None,
        y: ArrayLike | None = None,
        *,
        delay: int = 0,
        issued_at: ArrayLike | None = None,
        known_at: ArrayLike | None = None,
        resolved: ArrayLike | None = None,
        groups: Any = None,
        pos_label: Label | None = None,
        classes: Classes | None = None,
        ties: Ties | None = None,
    ) -> Floats:
        """Run a log through the compiled loop, and return the forecasts that step-by-step calls would give.

        With `delay=d`, row i's outcome is known once row i + d has been forecast. With `issued_at` and
        `known_at`, an outcome informs the forecasts issued strictly after it is known. Rows where `resolved`
        is false, or `known_at` is NaT or infinite, are forecast and left open, and their `y` is not read.
        With `ties="drop"` so are ties, and with `"half"` each is learned as a yes or a no by the toss of a coin.
        The forecaster advances: outcomes that are not yet due stay pending, across batches and saves.
        """
        if y is None:
            raise InputError("replay needs the outcomes y" + ("" if self.takes_score else ": call replay(y=y)"))
        aligned(p=p, y=y, issued_at=issued_at, known_at=known_at, resolved=resolved)
        book, size = self._book, len(np.atleast_1d(y))
        ids = range(book.issued, book.issued + size)
        issued, known, unit = self._clock.read_batch(ids, book.n_open, delay, issued_at, known_at)
        if resolved is not None:
            known = np.where(column(resolved, "resolved", 0, 1) > 0, known, np.inf)
        answered = np.isfinite(known)
        tied = tied_rows(y, ties, self._classes_in(p))
        readable = answered if tied is None else answered & ~tied
        codes = self._outcomes_for(p, y, pos_label, classes, None if readable.all() else readable)
        if tied is not None and ties == "half":
            codes[tied & answered] = self._draws.coins(book.issued, size)[tied & answered]
        elif tied is not None:
            known = np.where(tied, np.inf, known)
        horizon = horizon_after(issued[-1], unit)
        self._check_room(int(np.count_nonzero(book.closing(issued, known)[0] >= horizon)), horizon)
        memos = self._memos(p, groups, y)
        forecasts = np.empty((size, self._n_classes) if self._vector else size)
        start = 0
        while start < size:
            # Rows that stay open across a cut cost far more than the rest, so long delays get long batches.
            step = min(max(BATCH_ROWS, 32 * len(book.entries)), max(limits.STATE_NUMBERS // 8 // self._width, 1))
            rows = slice(start, min(start + step, size))
            part = ids[rows]
            new = Rows(np.arange(part.start, part.stop), issued[rows], known[rows], codes[rows], memos(rows))
            forecasts[rows], played, closed = self._play(new, unit)
            book.add(played.take(~closed))
            start = rows.stop
        return forecasts

    def status(self) -> Status:
        """The counts so far, the calibration error, and the bound that is promised for it."""
        book = self._book
        status = self._measure(Status(book.issued, book.resolved, book.n_open, book.expired, 0.0, None, ""))
        if self._vector and self._n_classes == 2:  # As `calibration_error` does, report the scalar error.
            status = replace(status, error=status.error / 2, bound=status.bound and status.bound / 2)
        if status.bound is not None and status.bound >= (2 if self._n_classes > 2 else 1):
            return replace(status, bound=None, regret_bound=None, promise="too few outcomes for a promise yet")
        return status

    @abstractmethod
    def _memo(self, score: Any, groups: Any, issuing: bool) -> Floats:
        """Check one row and start its memo. Only when `issuing` may new labels be remembered."""

    @abstractmethod
    def _memos(self, p: Any, groups: Any, y: Any) -> Memos:
        """Check a batch, aligned with `y`, and give a function that starts the memos of a slice of it."""

    @abstractmethod
    def _measure(self, counts: Status) -> Status:
        """Fill in the error and the promise."""

    @abstractmethod
    def _ranges(self) -> dict[str, tuple[int, Any, Any]]:
        """For each array that learning changes: its name when saved, place in `_state`, and possible range."""

    @abstractmethod
    def _memo_range(self) -> tuple[Floats, Floats]:
        """The least and the most that each column of a memo can hold."""

    @classmethod
    def _issue(cls, *args: Any) -> Any:
        """The first call puts the kernel's machine code in this method's place."""
        cls._issue = staticmethod(direct(cls._kernel.issue, args))  # type: ignore[method-assign]
        return cls._issue(*args)

    @classmethod
    def _learn(cls, *args: Any) -> Any:
        cls._learn = staticmethod(direct(cls._kernel.learn, args))  # type: ignore[method-assign]
        return cls._learn(*args)

    def _set_seed(self, seed: int | None) -> None:
        self.seed = seed_or_none(seed)
        self._draws = Draws(self.seed)

    def _outcomes_for(
        self, p: Any, y: Any, pos_label: Label | None, classes: Classes | None, only: Bools | None = None
    ) -> Ints:
        """Each outcome's class number, or -1 in the rows that `only` leaves out."""
        n_classes = self._classes_in(p)
        if np.shape(p)[1:] != (n_classes,):
            return outcomes(y, n_classes, pos_label, classes, only=only)
        return matched_outcomes(y, p, scores(p, self.scale), self.scale, pos_label, classes, only, is_batch=True)

    def _classes_in(self, p: Any) -> int:
        return self._n_classes

    def _overshoot(self) -> float:
        """How far a solver has fallen short so far. The promised bound allows for it."""
        return 0.0

    def _warn_of_overshoot(self) -> None:
        if self._overshoot() > self._overshoot_told:
            self._overshoot_told = 10 * self._overshoot()
            warnings.warn("a round's game was not solved in full, so status() now promises a wider bound", stacklevel=1)

    def _without_delay(self, measured: Status, bound: float) -> Status:
        if self._book.most_open:
            return replace(measured, promise=NEEDS_NO_DELAY)
        return replace(measured, bound=bound, promise=f"the expected error is within the bound, {FAIR_DRAW}")

    def _outcome(self, y: Any) -> int:
        if isinstance(y, Real | np.bool_):
            if y in range(self._n_classes):
                return int(y)  # type: ignore[arg-type]
            if y == -1 and self._n_classes == 2:
                return 0
        wanted = "0 or 1" if self._n_classes == 2 else f"a class number from 0 to {self._n_classes - 1}"
        raise InputError(f"y must be {wanted}, not {y!r}")

    def _check_room(self, arriving: int, now: float) -> None:
        book = self._book
        limit = min(limits.OPEN_FORECASTS, limits.STATE_NUMBERS // self._width)
        if len(book.entries) + arriving > limit:
            left = len(book.entries) + arriving - len(book.only_due(now).entries)
            limits.within(left, limit, "open forecasts", "set expire_after or settle_after, or use a Ledger")

    def _close_due(self, now: float) -> None:
        book = self._book
        for _, (issued, known, outcome, memo) in book.pop_due(now):
            book.n_open -= 1
            if book.age is not None and known > issued + book.age:
                book.expired += 1
                known, outcome = issued + book.age, book.silence
            if outcome != UNKNOWN:
                self._learn(self._state, memo, outcome, book.n_open)
                if not book.settles:
                    self._lags.add(outcome, known - issued, self._clock.unit)

    def _after_closing(self, now: float) -> "Forecaster":
        """A throw-away twin that has learned what is due before `now`, at the cost of those rows alone."""
        twin = copy.copy(self)
        twin._state = tuple(array.copy() for array in self._state)
        twin._lags = Lags(self._n_classes)
        twin._lags.warned = True
        twin._book = self._book.only_due(now)
        twin._close_due(now)
        return twin

    def _play(self, new: Rows, unit: Unit, stored: Rows | None = None) -> tuple[Floats, Rows, Bools]:
        """Issue `new` and close what falls due. Return the forecasts, all the rows in play, and which have closed."""
        horizon = horizon_after(new.issued[-1], unit)
        self._clock.now, self._clock.unit = float(new.issued[-1]), unit
        rows = as_rows(self._book.pop_due(horizon), self._width) + (new if stored is None else stored + new)
        closed = self._run(rows, len(rows) - len(new), horizon)
        return self._forecasts_in(rows.memo[-len(new) :]), rows, closed

    def _forecasts_in(self, memos: Floats) -> Floats:
        return memos[:, : self._n_classes] if self._vector else memos[:, 0]

    def _cells_of(self, p: Floats) -> Ints:
        """The cells on which a model's own probabilities are set beside this forecaster's error."""
        return (p * 20).astype(np.int64) if p.ndim == 1 else p.argmax(axis=1)

    def _group_columns(self, groups: Any, y: Any) -> dict[str, Any]:
        refuse_unused(self, None, groups)
        return {}

    def _labels_in(self, memos: Floats) -> list[str] | None:
        """Each row's groups, as a JSON list."""
        return None

    def _groups_in(self, memos: Floats) -> dict[str, Coded] | None:
        """Each attribute's column of labels."""
        return None

    def _run(self, rows: Rows, n_earlier: int, horizon: float) -> Bools:
        book = self._book
        draws = self._draws.many(book.issued, len(rows) - n_earlier)
        plan = book.schedule(rows, n_earlier, horizon)
        draws = np.concatenate((np.zeros(n_earlier), draws))
        self._kernel.run(self._state, rows.memo, draws, plan.lesson, plan.events, plan.loads)
        self._warn_of_overshoot()
        if not book.settles:
            learned = np.flatnonzero(plan.closed & (plan.lesson != UNKNOWN))
            self._lags.add_many(plan.lesson[learned], (plan.closes_at - rows.issued)[learned], self._clock.unit)
        return plan.closed

    def _dump(self) -> dict[str, Any]:
        return {
            "entropy": str(self._draws.entropy),
            "clock": self._clock.dump(),
            "book": self._book.dump(self._width),
            "lags": np.array(self._lags.sums),
            "warned": self._lags.warned,
        } | {name: self._state[place] for name, (place, _, _) in self._ranges().items()}

    def _restore(self, state: dict[str, Any]) -> None:
        self._draws = Draws(whole(int(state["entropy"]), "entropy"))
        self._clock.restore(state["clock"])
        self._book.restore(state["book"], self._n_classes, *self._memo_range())
        require(self._clock.unit != "rows" or self._clock.now < self._book.issued, "its clock is ahead")
        self._lags.sums = stored_array(state, "lags", (self._n_classes, 3), 0).tolist()
        self._lags.warned = bool(state["warned"])
        for name, (place, low, high) in self._ranges().items():
            self._state[place][...] = stored_array(state, name, self._state[place].shape, low, high)


class Unscored(Forecaster):
    """A forecaster of vectors that takes no score."""

    takes_score = False
    _vector = True

    def _memo(self, score: Any, groups: Any, issuing: bool) -> Floats:
        refuse_unused(self, score, groups)
        return np.empty(self._width)

    def _memos(self, p: Any, groups: Any, y: Any) -> Memos:
        refuse_unused(self, p, groups)
        return lambda rows: np.empty((rows.stop - rows.start, self._width))


def horizon_after(last: float, unit: Unit) -> float:
    """What closes before this time is learned by the end of a batch.

    More forecasts may yet share the last time of day, but none can share the last row number.
    """
    return math.nextafter(last, math.inf) if unit == "rows" else float(last)


def refuse_unused(forecaster: Forecaster, score: Any, groups: Any) -> None:
    """For forecasters that take no groups, and perhaps no score."""
    name = type(forecaster).__name__
    if groups is not None:
        raise InputError(f"{name} takes no groups: Recalibrator(groups=[...]) does")
    if score is not None and not forecaster.takes_score:
        raise InputError(f"{name} takes no score: call forecast(), distribution() and replay(y=y) without one")
