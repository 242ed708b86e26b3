"""The public face of every forecaster: it checks the user's inputs, and hands them to a stream."""

import inspect
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.decide.decision import Decision
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Bools, Floats, Ints, Scale, aligned, column, plain, scores
from hedgecast.inputs.labels import Classes, Label, one_outcome, outcomes
from hedgecast.inputs.options import choice, seed_or_none
from hedgecast.inputs.sample import Ties, matched_outcomes, tied_rows
from hedgecast.inputs.times import Age, Moment, age
from hedgecast.online.algorithm import Algorithm
from hedgecast.online.draws import Draws
from hedgecast.online.results import Issued, Status
from hedgecast.online.settling import OnExpiry, Settling
from hedgecast.online.stream import Stream
from hedgecast.saving import Saveable


class Forecaster(Saveable):
    """An algorithm on a stream: what all forecasters share.

    A call that raises `InputError` has changed nothing. One forecaster serves one thread at a time. Its settings are
    fixed once it is made.

    Parameters
    ----------
    algorithm : Algorithm
        The mathematics. Each kind of forecaster brings its own.
    seed : int, optional
        By default the draws are fresh, which the guarantees need.
    settle_after : float or timedelta, optional
        Learn from every row at this age, however soon its outcome came. Use it when one outcome is known sooner
        than the other. An age is in rows, in the unit of the times if those are numbers, or a timedelta for dates.
    expire_after : float or timedelta, optional
        Learn on arrival, but stop waiting at this age.
    on_expiry : "drop" or int, default "drop"
        Whether to drop a row that is still silent at that age, or the outcome to count it as.

    Raises
    ------
    InputError
        If an option cannot be used.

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
        self.algorithm = algorithm
        self.takes_score = algorithm.takes_score
        self.scale: Scale = algorithm.scale
        self.seed = seed_or_none(seed)
        self.settle_after = age(settle_after, "settle_after")
        self.expire_after = age(expire_after, "expire_after")
        self.on_expiry: Any = choice(plain(on_expiry), "on_expiry", ("drop", *range(algorithm.n_classes)))
        settling = Settling.of(self.settle_after, self.expire_after, self.on_expiry)
        self.stream = Stream(algorithm, settling, self.settle_after if settling.waits else self.expire_after, self.seed)

    def __setattr__(self, name: str, value: Any) -> None:
        # The state was laid out for the first value. A decision also chooses the actions, and may be replaced.
        is_setting = "stream" in vars(self) and name in vars(self) and name in inspect.signature(type(self)).parameters
        if is_setting and name != "decision" and value != getattr(self, name):
            raise InputError(f"{name} is fixed once a forecaster is made: make a new one with {name}={value!r}")
        super().__setattr__(name, value)

    def distribution(self, score: Any = None, *, groups: Any = None, at: Moment | None = None) -> tuple[Floats, Floats]:
        """The values that the next forecast may take, and their chances. It changes nothing."""
        return self.stream.distribution(score, groups, at)

    def forecast(self, score: Any = None, *, groups: Any = None, at: Moment | None = None) -> Issued:
        """Issue one forecast. Ids count up from 0, through `replay` too."""
        key, p = self.stream.issue(score, groups, at)
        return Issued(key, p, None if self.decision is None else self.decision.act_on_forecast(p))

    def observe(
        self,
        id: int,
        y: Any,
        *,
        at: Moment | None = None,
        pos_label: Label | None = None,
        classes: Classes | None = None,
    ) -> None:
        """Report the outcome of an open forecast, at any time and in any order."""
        if not (type(y) is int and 0 <= y < self.algorithm.n_classes and pos_label is None and classes is None):
            y = one_outcome(y, self.algorithm.n_classes, pos_label, classes)
        self.stream.observe(id, y, at)

    def advance(self, to: Moment) -> None:
        """Let time pass without a forecast, learning from all that settles, arrives or expires before `to`."""
        self.stream.advance(to)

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

        The forecaster advances: outcomes that are not yet due stay pending, across batches and saves.
        """
        if y is None:
            raise InputError("replay needs the outcomes y" + ("" if self.takes_score else ": call replay(y=y)"))
        aligned(p=p, y=y, issued_at=issued_at, known_at=known_at, resolved=resolved)
        stream = self.stream
        ids = range(stream.counts.issued, stream.counts.issued + len(np.atleast_1d(y)))
        issued, known, unit = stream.clock.read_batch(ids, stream.counts.n_open, delay, issued_at, known_at)
        if resolved is not None:
            known = np.where(column(resolved, "resolved", 0, 1) > 0, known, np.inf)

        # Only the outcomes that ever come are read.
        answered = np.isfinite(known)
        tied = tied_rows(y, ties, self.algorithm.classes_in(p))
        readable = answered if tied is None else answered & ~tied
        codes = outcomes_for(self.algorithm, p, y, pos_label, classes, None if readable.all() else readable)
        if tied is not None and ties == "half":
            codes[tied & answered] = stream.draws.coins(ids.start, len(ids))[tied & answered]
        elif tied is not None:
            known = np.where(tied, np.inf, known)

        stream.check_room_for(issued, known, codes, unit)
        return stream.replay(issued, known, codes, unit, self.algorithm.start_records(p, groups, y))

    def status(self) -> Status:
        """The counts so far, the calibration error, and the bound that is promised for it."""
        counts = self.stream.counts
        n_classes = self.algorithm.n_classes
        found = self.algorithm.assess(counts)
        if self.algorithm.gives_vector and n_classes == 2:  # As `calibration_error` does, report the scalar error.
            found = replace(found, error=found.error / 2, bound=found.bound and found.bound / 2)
        if found.bound is not None and found.bound >= (2 if n_classes > 2 else 1):
            found = replace(found, bound=None, regret_bound=None, promise="too few outcomes for a promise yet")
        return Status(counts.issued, counts.resolved, counts.n_open, counts.expired, **vars(found))

    def dump_state(self) -> dict[str, Any]:
        return self.stream.dump() | self.algorithm.dump(self.stream.counts)

    def restore_state(self, state: dict[str, Any]) -> None:
        self.stream.restore(state)


def reseed(forecaster: Forecaster, seed: int | None) -> None:
    """Give a forecaster other draws from here on."""
    vars(forecaster)["seed"] = seed_or_none(seed)
    forecaster.stream.draws = Draws(seed)


def outcomes_for(
    algorithm: Algorithm, p: Any, y: Any, pos_label: Label | None, classes: Classes | None, only: Bools | None = None
) -> Ints:
    """Each outcome's class number, or -1 in the rows that `only` leaves out."""
    n_classes = algorithm.classes_in(p)
    if np.shape(p)[1:] != (n_classes,):
        return outcomes(y, n_classes, pos_label, classes, only=only)
    return matched_outcomes(y, p, scores(p, algorithm.scale), algorithm.scale, pos_label, classes, only, is_batch=True)
