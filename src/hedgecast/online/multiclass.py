"""The default forecaster for a stream with several outcomes."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.decide.decision import Decision
from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import (
    READABLE,
    SUM_TOLERANCE,
    Floats,
    Ints,
    Scale,
    aligned,
    class_count,
    floats,
    on_working_scale,
    scores,
)
from hedgecast.inputs.labels import Classes
from hedgecast.inputs.options import choice, whole
from hedgecast.inputs.times import Age, Moment
from hedgecast.online.forecaster import FAIR_DRAW, Forecaster, Memos, OnExpiry, refuse_unused
from hedgecast.online.kernels import multiclass as k
from hedgecast.online.lags import Lags
from hedgecast.online.results import Status
from hedgecast.saving import require


def region_bound(
    actions: int, n_classes: int, rounds: float, n_open: int = 0, most_open: int = 0, growth: float = 0.0
) -> float:
    """The bound on the expected ℓ1 error over the regions. `growth` is what delay and overshoot add."""
    sums = actions * n_classes
    allowed = k.SIGMAS * math.sqrt(sums * (rounds + sums) * (1 + most_open / actions))
    return (allowed + math.sqrt(sums * (k.GROWTH * (rounds + n_open) + growth)) + 2 * n_open) / max(rounds, 1)


class MulticlassRecalibrator(Forecaster):
    """Keeps a classifier's vectors sharp, tracks drift, and promises low swap regret on any sequence.

    A mixture of the raw vector and drifting temperature-and-bias maps tracks the model. A guard keeps the bias on
    each action's best-response region, and hedges across a border only where that bias is more than noise. With A
    actions and utilities in [0, 1], the expected swap regret a round is at most about `5·sqrt(AK/T)`.

    - `decision`: whose regret to bound. By default, that of picking the top label.
    - `n_classes`: by default, the decision's or the first score's.
    - `scale`: whether scores are probabilities, percentages, decimal odds or logits.

    See `Forecaster` for the methods and the other options.

    >>> f = MulticlassRecalibrator(seed=0)
    >>> _ = f.replay([[0.8, 0.1, 0.1]] * 900, [0, 1, 2] * 300)
    >>> f.forecast([0.8, 0.1, 0.1]).p.round(1)
    array([0.3, 0.3, 0.3])
    """

    _kernel = k
    _vector = True

    def __init__(
        self,
        *,
        decision: Decision | None = None,
        n_classes: int | None = None,
        scale: Scale = "probability",
        seed: int | None = None,
        settle_after: Age | None = None,
        expire_after: Age | None = None,
        on_expiry: OnExpiry = "drop",
    ) -> None:
        if decision is not None:
            require(isinstance(decision, Decision), f"decision must be a Decision, not {decision!r:.80}")
            require(n_classes in (None, decision.n_classes), f"the decision has {decision.n_classes} outcomes")
            n_classes = decision.n_classes
        require(n_classes is not None or on_expiry == "drop", "on_expiry names a class, so it needs n_classes")
        self.decision = decision
        self.scale: Scale = choice(scale, "scale", READABLE)
        self._lay_out(n_classes)
        super().__init__(seed, settle_after, expire_after, on_expiry)

    def fit(self, p: ArrayLike, y: ArrayLike, *, classes: Classes | None = None) -> Self:
        """Warm the tracker up on history, oldest first. No forecast is issued, and the promise is untouched."""
        codes = self._outcomes_for(p, y, None, classes)
        aligned(p=p, y=y)
        memos, step = self._memos(p, None, y), 1024
        for start in range(0, len(codes), step):
            k.warm_up(self._state, memos(slice(start, start + step)), codes[start : start + step])
        weights = self._state[0][:, k.WEIGHT]  # History without its delays flatters the fast maps.
        weights[1:] = weights[1:].mean()
        return self

    def reset_tracker(self) -> None:
        """Forget the maps, for a retrained model. The guard, its promise and the open forecasts carry on."""
        experts, biases, _, _, dials = self._state
        experts[:], biases[:] = _fresh_tracker(self._n_classes)
        dials[[k.LESSONS, k.FIRST_LESSON]] = dials[k.LESSONS] + 1

    def distribution(self, score: Any = None, *, groups: Any = None, at: Moment | None = None) -> tuple[Floats, Floats]:
        if self.n_classes is None:  # Asking must not settle the number of classes.
            twin = MulticlassRecalibrator(**self._settings() | {"n_classes": self._row(score).shape[1]})
            return twin.distribution(score, groups=groups, at=at)
        return super().distribution(score, groups=groups, at=at)

    def _lay_out(self, n_classes: int | None) -> None:
        size = 2 if n_classes is None else whole(n_classes, "n_classes", 2, limits.STREAM_CLASSES)
        self.n_classes, self._n_classes, self._width = n_classes and size, size, k.SLOTS * size + 2
        self._lags = Lags(size)
        utility = np.empty((0, size)) if self.decision is None else self.decision._in_order_of_ties()
        dials = np.array([0, 0, 0, 0, 100 + 10 * size], np.float64)
        self._state = (*_fresh_tracker(size), np.zeros((len(utility) or size, size, 2)), utility, dials)

    def _vectors(self, p: Any, name: str = "p") -> Floats:
        if p is None:
            raise InputError("MulticlassRecalibrator needs scores: a chance for each class")
        values, _ = on_working_scale(scores(p, self.scale, name), self.scale)
        if self.n_classes not in (None, class_count(values)):
            raise InputError(f"this forecaster has {self.n_classes} classes, but {name} has {class_count(values)}")
        if values.ndim == 1:
            return np.column_stack((0 * values if self.scale == "logit" else 1 - values, values))
        return values

    def _row(self, score: Any) -> Floats:
        if type(score) is np.ndarray and score.shape == (self.n_classes,) and score.dtype == np.float64:
            listed = score.tolist()  # The usual round: Python checks a short list faster than NumPy.
            is_sound = min(listed) >= 0 and max(listed) <= 1 and abs(sum(listed) - 1) < SUM_TOLERANCE
            if is_sound and len(listed) > 2 and self.scale != "percent":
                return np.array(score, ndmin=2)
        return self._vectors(None if score is None else floats(score, "score")[None], "score")

    def _memo(self, score: Any, groups: Any, issuing: bool) -> Floats:
        refuse_unused(self, score, groups)
        return self._start(self._row(score)).ravel()

    def _memos(self, p: Any, groups: Any, y: Any) -> Memos:
        refuse_unused(self, p, groups)
        vectors = self._vectors(p)
        self._start(vectors[:0])
        return lambda rows: self._start(vectors[rows])

    def _start(self, vectors: Floats) -> Floats:
        if self.n_classes is None:
            self._lay_out(vectors.shape[1])
        memos = np.empty((len(vectors), self._width))
        k.note_scores(vectors, self.scale == "logit", memos)
        return memos

    def _cells_of(self, p: Floats) -> Ints:
        return super()._cells_of(p) if self.decision is None else self.decision._choose(p)

    def _classes_in(self, p: Any) -> int:
        return self.n_classes or self._vectors(p).shape[1]

    def _measure(self, counts: Status) -> Status:
        book, regions, overshoot = self._book, self._state[2], self._overshoot()
        growth = 4 * book.sum_open + overshoot
        bound = region_bound(len(regions), self._n_classes, counts.resolved, book.n_open, book.most_open, growth)
        return replace(
            counts,
            error=float(np.abs(regions[:, :, k.BIAS]).sum() / max(counts.resolved, 1)),
            bound=bound,
            promise=f"the expected error on its {len(regions)} regions is within the bound, {FAIR_DRAW}",
            regret_bound=bound * (1.0 if self.decision is None else float(np.ptp(self.decision.utility))),
        )

    def _overshoot(self) -> float:
        return float(self._state[4][k.OVERSHOOT])

    def _ranges(self) -> dict[str, tuple[int, Any, Any]]:
        huge, most = 1e100, self._book.issued * (1 + 1e-9)
        return {
            "experts": (0, [0, -huge, 0], [1 + 1e-9, huge, huge]),
            "biases": (1, [-huge, 0], huge),
            "regions": (2, [-most, 0], most),
            "dials": (4, 0, [huge, huge, huge, k.ALERT_ROUNDS, 100 + 10 * self._n_classes]),
        }

    def _memo_range(self) -> tuple[Floats, Floats]:
        low, high = np.full(self._width, 1e-300), np.full(self._width, 1 + 1e-9)
        logs = slice(k.LOG_SCORE * self._n_classes, k.SAID * self._n_classes)
        low[logs], high[logs] = k.LEAST_LOG, 0
        low[k.REGION :], high[k.REGION :] = 0, [len(self._state[2]) - 1, np.inf]
        return low, high

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        require(abs(self._state[0][:, k.WEIGHT].sum() - 1) < 1e-9, "the experts' weights do not sum to 1")
        require(self.n_classes or not self._book.issued, "it has forecasts but no classes")
        require(self._state[4][k.FIRST_LESSON] <= self._state[4][k.LESSONS], "its counts do not add up")


def _fresh_tracker(n_classes: int) -> tuple[Floats, Floats]:
    experts = np.tile([0.5 / (k.EXPERTS - 1), 1, k.START_VAR], (k.EXPERTS, 1))
    experts[0, k.WEIGHT] = 0.5
    return experts, np.tile([0, k.START_VAR], (k.EXPERTS, n_classes, 1))
