"""The default forecaster for a stream with several outcomes."""

import copy
import math
from typing import Any, ClassVar, Self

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
from hedgecast.online.algorithm import (
    FAIR_DRAW,
    Algorithm,
    Assessment,
    Counts,
    Kernels,
    Ranges,
    RecordMaker,
)
from hedgecast.online.forecaster import Forecaster, outcomes_for
from hedgecast.online.kernels import multiclass as loops
from hedgecast.online.settling import OnExpiry
from hedgecast.saving import require

WARM_UP_ROWS = 1024
HUGE = 1e100
GATES = 6  # Two sums for each gate.


def region_bound(
    actions: int, n_classes: int, rounds: float, n_open: int = 0, most_open: int = 0, growth: float = 0.0
) -> float:
    """The bound on the expected ℓ1 error over the regions. `growth` is what delay and overshoot add."""
    sums = actions * n_classes
    allowed = loops.SIGMAS * math.sqrt(sums * (rounds + sums) * (1 + most_open / actions))
    return (allowed + math.sqrt(sums * (loops.GROWTH * (rounds + n_open) + growth)) + 2 * n_open) / max(rounds, 1)


class MulticlassRecalibration(Algorithm):
    """The algorithm of `MulticlassRecalibrator`, which describes its arguments: a tracker, corrected by a guard."""

    kernels = Kernels(loops.distribution, loops.issue, loops.update)
    saved_as: ClassVar = {"scalars": "dials"}
    gives_vector = True

    def __init__(self, decision: Decision | None, n_classes: int | None, scale: Scale) -> None:
        self.decision = decision
        self.scale = scale
        self._lay_out(n_classes)

    def start_record(self, score: Any, groups: Any, remember: bool) -> Floats:
        if groups is not None:
            self.refuse_unused(score, groups)
        return self._start(self._row(score)).ravel()

    def start_records(self, p: Any, groups: Any, y: Any) -> RecordMaker:
        self.refuse_unused(p, groups)
        vectors = self._vectors(p)
        self._start(vectors[:0])
        return lambda rows: self._start(vectors[rows])

    def warm_up(self, start_records: RecordMaker, outcomes: Ints) -> None:
        """Train the tracker on history."""
        for start in range(0, len(outcomes), WARM_UP_ROWS):
            rows = slice(start, start + WARM_UP_ROWS)
            loops.warm_up(self.state, start_records(rows), outcomes[rows])
        # History without its delays flatters the fast maps, so it decides only how far to trust the raw score.
        weights = self.state.experts[:, loops.WEIGHT]
        weights[1:] = weights[1:].mean()

    def reset_tracker(self) -> None:
        """Forget all but the guard's sums."""
        state = self.state
        state.experts[:], state.biases[:] = _fresh_tracker(self.n_classes)
        state.residuals[:] = 0
        state.gates[:] = 0
        state.scalars[[loops.UPDATES, loops.UPDATES_AT_RESET]] = state.scalars[loops.UPDATES] + 1

    def upgraded(self, records: Floats) -> Floats:
        size = self.n_classes
        if records.shape[1] != loops.MIXTURE * size + 2:
            return records
        # Format 1 has nothing for the gates. With the raw score for the tracker's, these rows teach them nothing.
        raw = records[:, loops.PREDICTIONS * size : (loops.PREDICTIONS + 1) * size]
        region = records[:, [loops.REGION]]
        return np.hstack((records[:, :-2], records[:, :size], raw, np.ones_like(region), region, records[:, -2:]))

    def classes_in(self, p: Any) -> int:
        return self.n_classes if self.knows_classes else self._vectors(p).shape[1]

    def cells_of(self, p: Floats) -> Ints:
        return super().cells_of(p) if self.decision is None else self.decision.choose(p)

    def assess(self, counts: Counts) -> Assessment:
        regions = self.state.regions
        growth = 4 * counts.sum_open + self.overshoot()
        bound = region_bound(len(regions), self.n_classes, counts.resolved, counts.n_open, counts.most_open, growth)
        return Assessment(
            error=float(np.abs(regions[:, :, loops.BIAS]).sum() / max(counts.resolved, 1)),
            bound=bound,
            promise=f"the expected error on its {len(regions)} regions is within the bound, {FAIR_DRAW}",
            regret_bound=bound * (1.0 if self.decision is None else float(np.ptp(self.decision.utility))),
        )

    def overshoot(self) -> float:
        return float(self.state.scalars[loops.OVERSHOOT])

    def ranges(self, counts: Counts) -> Ranges:
        most = counts.issued * (1 + 1e-9)
        return {
            "experts": ([0, -HUGE, 0], [1 + 1e-9, HUGE, HUGE]),
            "biases": ([-HUGE, 0], HUGE),
            "regions": ([-most, 0], most),
            "residuals": (0, most),
            "gates": ([-2 * most, 0] * 3, 2 * most),
            "scalars": (0, [HUGE, HUGE, HUGE, loops.ALERT_ROUNDS, 100 + 10 * self.n_classes]),
        }

    def record_range(self) -> tuple[Floats, Floats]:
        ends = np.tile([1e-300, 1 + 1e-9], (self.record_width, 1))
        ends[loops.LOG_SCORE * self.n_classes : loops.PREDICTIONS * self.n_classes] = loops.LEAST_LOG, 0
        ends[loops.GATE_WEIGHT] = 0, 1
        ends[[loops.MIXTURE_REGION, loops.REGION]] = 0, len(self.state.regions) - 1
        ends[loops.UPDATES_AT_ISSUE] = 0, np.inf
        return ends[:, 0], ends[:, 1]

    def restore(self, saved: dict[str, Any], counts: Counts) -> None:
        super().restore(
            {"residuals": self.state.residuals, "gates": self.state.gates} | saved, counts
        )  # New in format 2.
        require(abs(self.state.experts[:, loops.WEIGHT].sum() - 1) < 1e-9, "the experts' weights do not sum to 1")
        require(self.knows_classes or not counts.issued, "it has forecasts but no classes")
        require(
            self.state.scalars[loops.UPDATES_AT_RESET] <= self.state.scalars[loops.UPDATES], "its counts do not add up"
        )

    def _lay_out(self, n_classes: int | None) -> None:
        self.knows_classes = n_classes is not None
        size = 2 if n_classes is None else whole(n_classes, "n_classes", 2, limits.STREAM_CLASSES)
        self.n_classes = size
        self.record_width = loops.SLOTS * size + 4
        utility = np.empty((0, size)) if self.decision is None else self.decision.in_order_of_ties()
        regions = np.zeros((len(utility) or size, size, 2))
        scalars = np.zeros(5)
        scalars[loops.MOST_TRIES] = 100 + 10 * size
        self.state = loops.State(*_fresh_tracker(size), regions, utility, scalars, regions.copy(), np.zeros(GATES))

    def _vectors(self, p: Any, name: str = "p") -> Floats:
        if p is None:
            raise InputError("MulticlassRecalibrator needs scores: a chance for each class")
        values, _ = on_working_scale(scores(p, self.scale, name), self.scale)
        if self.knows_classes and self.n_classes != class_count(values):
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

    def _start(self, vectors: Floats) -> Floats:
        if not self.knows_classes:
            self._lay_out(vectors.shape[1])
        records = np.empty((len(vectors), self.record_width))
        loops.note_scores(vectors, self.scale == "logit", records)
        return records


class MulticlassRecalibrator(Forecaster):
    """Keeps a classifier's vectors sharp, tracks drift, and promises low swap regret on any sequence.

    A mixture of the raw vector and drifting temperature-and-bias maps tracks the model. A guard keeps the bias on
    each action's best-response region, and hedges across a border only where that bias is more than noise. With A
    actions and utilities in [0, 1], the expected swap regret per round is at most about `5·sqrt(AK/T)`.

    Parameters
    ----------
    decision : Decision, optional
        Whose regret to bound. By default, that of picking the top label.
    n_classes : int, optional
        By default, the decision's or the first score's.
    scale : {"probability", "percent", "odds", "logit"}, default "probability"
        What the scores are.
    seed, settle_after, expire_after, on_expiry
        As in `Forecaster`.

    Raises
    ------
    InputError
        If an option cannot be used.

    Examples
    --------
    >>> f = MulticlassRecalibrator(seed=0)
    >>> _ = f.replay([[0.8, 0.1, 0.1]] * 3000, np.random.default_rng(0).integers(3, size=3000))
    >>> bool(f.forecast([0.8, 0.1, 0.1]).p[0] < 0.4)
    True
    """

    algorithm: MulticlassRecalibration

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
        fixed = None if decision and decision.columns else decision  # Costs that vary by row have no regions.
        algorithm = MulticlassRecalibration(fixed, n_classes, choice(scale, "scale", READABLE))
        super().__init__(
            algorithm, seed=seed, settle_after=settle_after, expire_after=expire_after, on_expiry=on_expiry
        )

    @property
    def n_classes(self) -> int | None:
        """The number of classes, or None until the first score settles it."""
        return self.algorithm.n_classes if self.algorithm.knows_classes else None

    def fit(self, p: ArrayLike, y: ArrayLike, *, classes: Classes | None = None) -> Self:
        """Warm the tracker up on history, oldest first. No forecast is issued, and the promise is untouched.

        Parameters
        ----------
        p : array-like
            The model's past scores.
        y : array-like
            The outcomes.
        classes
            As in `audit`.

        Returns
        -------
        MulticlassRecalibrator
            This one.

        Raises
        ------
        InputError
            If a column or an option cannot be used.

        Examples
        --------
        >>> forecaster = MulticlassRecalibrator().fit([[0.8, 0.1, 0.1]] * 600, [0, 1, 2] * 200)
        >>> float(forecaster.forecast([0.8, 0.1, 0.1]).p[0].round(1)) < 0.7
        True
        """
        codes = outcomes_for(self.algorithm, p, y, None, classes)
        aligned(p=p, y=y)
        self.algorithm.warm_up(self.algorithm.start_records(p, None, y), codes)
        return self

    def reset_tracker(self) -> None:
        """Forget the maps, for a retrained model. The guard, its promise and the open forecasts carry on.

        Examples
        --------
        >>> forecaster = MulticlassRecalibrator().fit([[0.8, 0.1, 0.1]] * 600, [0, 1, 2] * 200)
        >>> forecaster.reset_tracker()
        >>> float(forecaster.forecast([0.8, 0.1, 0.1]).p[0].round(1))
        0.8
        """
        self.algorithm.reset_tracker()

    def distribution(
        self, score: Any = None, *, groups: Any = None, features: Any = None, at: Moment | None = None
    ) -> tuple[Floats, Floats]:
        # Asking must not settle the number of classes.
        stream = self.stream if self.algorithm.knows_classes else copy.deepcopy(self.stream)
        return stream.distribution(score, groups, features, at)


def _fresh_tracker(n_classes: int) -> tuple[Floats, Floats]:
    experts = np.tile([0.5 / (loops.EXPERTS - 1), 1, loops.START_VARIANCE], (loops.EXPERTS, 1))
    experts[0, loops.WEIGHT] = 0.5
    return experts, np.tile([0, loops.START_VARIANCE], (loops.EXPERTS, n_classes, 1))
