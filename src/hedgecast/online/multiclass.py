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
    plain,
    scores,
)
from hedgecast.inputs.labels import Classes
from hedgecast.inputs.options import choice, whole
from hedgecast.inputs.times import Age, Moment
from hedgecast.online.claims import NEW_IN_FORMAT_4, Claims, Growth, from_format_3, head_start, promise_on
from hedgecast.online.exploring import Exploring
from hedgecast.online.forecaster import Forecaster, outcomes_for
from hedgecast.online.kernels import claims
from hedgecast.online.kernels import multiclass as loops
from hedgecast.online.kernels import multiclass_guard as guard
from hedgecast.online.kernels.states import MulticlassState
from hedgecast.saving import require
from hedgecast.stream.algorithm import (
    Algorithm,
    Assessment,
    Counts,
    Kernels,
    Ranges,
    RecordMaker,
)
from hedgecast.stream.fairness.watch import Advice
from hedgecast.stream.settling import OnExpiry

WARM_UP_ROWS = 1024
HUGE = 1e100
GATES = 6  # Two sums for each gate.


def region_bound(
    actions: int,
    n_classes: int,
    rounds: float,
    growth: Growth,
    widening: float = 1.0,
    open_reach: float = 0.0,
    blur: float = 0.0,
) -> float:
    """The bound on the expected ℓ1 error over the regions. docs/guarantees.md proves it."""
    sums = actions * n_classes
    allowed = guard.SIGMAS * math.sqrt(widening * sums * (rounds + sums))
    return (allowed + math.sqrt(sums) * (growth.root + math.sqrt(2) * blur) + math.sqrt(n_classes) * open_reach) / max(
        rounds, 1
    )


class MulticlassRecalibration(Algorithm):
    """The algorithm of `MulticlassRecalibrator`, which describes its arguments: a tracker, corrected by a guard."""

    kernels = Kernels(
        loops.distribution, loops.issue, loops.update, drop=loops.drop, overrule=loops.overrule, act=loops.act
    )
    saved_as: ClassVar = {"scalars": "dials"}
    gives_vector = True

    def __init__(
        self, decision: Decision | None, n_classes: int | None, scale: Scale, exploring: Exploring | None = None
    ) -> None:
        self.exploring = exploring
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
        state.scalars[[guard.UPDATES, guard.UPDATES_AT_RESET]] = state.scalars[guard.UPDATES] + 1

    def take_tracker_of(self, other: Any) -> None:
        """For a fresh one: start from the tracker of another, which has as many classes."""
        if not self.knows_classes:
            self._lay_out(other.n_classes)
        has_same_regions = np.array_equal(self.state.utility, other.state.utility)
        for name in ("experts", "biases", "gates", "tested", *["residuals"] * has_same_regions):
            getattr(self.state, name)[:] = getattr(other.state, name)
        counts = [guard.UPDATES, guard.UPDATES_AT_RESET]
        self.state.scalars[counts] = other.state.scalars[counts]

    @property
    def score_at(self) -> slice:
        return slice(self._ticket_start - self.n_classes, self._ticket_start)

    def heed(self, advice: Advice) -> None:
        scalars = self.state.scalars
        self.claims.heed(self.state, advice, scalars[guard.UPDATES] - scalars[guard.UPDATES_AT_RESET])

    def passes_the_score(self) -> bool:
        return bool(self.state.versus[claims.PASSES])

    def note_amounts(self, records: Floats, amounts: Floats) -> None:
        self.claims.note_amounts(records[:, self._ticket_start :], amounts)

    def change_decision(self, decision: Decision | None, records: Floats) -> Floats:
        # The regions stay as they are, since the error so far was measured on them.
        if decision is not None:
            check_decision(decision, self.n_classes if self.knows_classes else None)
        if not self.knows_classes:
            self.decision = decision
            self._lay_out(None if decision is None else decision.n_classes)
            return records
        self._lay_out_records(decision)
        self.state = self.claims.carried_over(self.state)
        tickets = self.claims.unpriced_tickets(records[:, self._ticket_start + claims.CELL])
        return np.hstack((records[:, : self._ticket_start], tickets))

    def upgraded(self, records: Floats) -> Floats:
        size = self.n_classes
        if records.shape[1] == self.record_width - NEW_IN_FORMAT_4:
            return from_format_3(records, self._ticket_start)
        if records.shape[1] == loops.MIXTURE * size + 2:
            # Format 1 has nothing for the gates. With the raw score for the tracker's, these rows teach them nothing.
            raw = records[:, loops.PREDICTIONS * size : (loops.PREDICTIONS + 1) * size]
            core = np.hstack((records[:, :-2], records[:, :size], raw, np.ones((len(raw), 1)), records[:, -2:]))
        elif records.shape[1] == loops.SLOTS * size + 4:
            core = np.delete(records, -2, axis=1)  # The forecast's region, which is worked out again.
        else:
            return records
        # Before format 3, a forecast was guarded for its region alone.
        tickets = self.claims.unpriced_tickets(np.full(len(core), claims.UNGUARDED))
        return np.hstack((core, np.zeros((len(core), guard.TICKET * size)), tickets))

    def classes_in(self, p: Any) -> int:
        return self.n_classes if self.knows_classes else self._vectors(p).shape[1]

    def cells_of(self, p: Floats) -> Ints:
        return super().cells_of(p) if self.decision is None else self.decision.choose(p)

    def assess(self, counts: Counts) -> Assessment:
        return self.outlook(counts, counts.resolved)

    def outlook(self, counts: Counts, resolved: int) -> Assessment:
        state = self.state
        counts, resolved = self.claims.with_hidden(state, counts, resolved)
        growth = self.claims.growth(state, counts, resolved)
        widening = self._widening(counts)
        if self.exploring:  # Weighted errors may have raised the variance above 1 a row.
            widening *= max(state.regions[:, :, guard.NOISE].sum() / max(counts.resolved, 1), 1)
        blur = self.claims.blur(state, counts, resolved)
        open_reach = float(state.open_cells.sum()) + math.sqrt(2) * self.claims.lost_weight(state, counts, resolved)
        found = Assessment(
            error=float(np.abs(state.regions[:, :, guard.BIAS]).sum() / max(counts.resolved, 1)),
            bound=region_bound(len(state.regions), self.n_classes, resolved, growth, float(widening), open_reach, blur),
            promise=promise_on(f"its {len(state.regions)} regions"),
        )
        return self.claims.assess(found, state, counts, resolved)

    def overshoot(self) -> float:
        return float(self.state.scalars[guard.OVERSHOOT])

    def ranges(self, counts: Counts) -> Ranges:
        most = counts.issued * (1 + 1e-9)
        most_weighted = HUGE if self.exploring else most
        return self.claims.ranges() | {
            "tested": (0, HUGE),
            "runs": (-HUGE, HUGE),
            "open_cells": (0, 2 * most_weighted),
            "experts": ([0, -HUGE, 0], [1 + 1e-9, HUGE, HUGE]),
            "biases": ([-HUGE, 0], HUGE),
            "regions": ([-most_weighted, 0], most_weighted),
            "residuals": (0, most),
            "gates": ([-2 * most, 0] * 3, 2 * most),
            "scalars": (0, [HUGE, HUGE, HUGE, guard.ALERT_ROUNDS, 100 + 10 * self.n_classes]),
        }

    def record_range(self) -> tuple[Floats, Floats]:
        ends = np.tile([0, 1 + 1e-9], (self.record_width, 1))
        core = ends[: loops.SLOTS * self.n_classes + loops.NUMBERS]
        core[self.n_classes :, 0] = 1e-300  # The forecast may be a raw score with a 0 in it.
        core[loops.LOG_SCORE * self.n_classes : loops.PREDICTIONS * self.n_classes] = loops.LEAST_LOG, 0
        core[loops.GATE_WEIGHT] = 0, 1
        core[loops.MIXTURE_REGION] = 0, len(self.state.regions) - 1
        core[loops.UPDATES_AT_ISSUE] = 0, np.inf
        ends[self._ticket_start :] = self.claims.ticket_range(len(self.state.regions))
        return ends[:, 0], ends[:, 1]

    def restore(self, saved: dict[str, Any], counts: Counts) -> None:
        new_since_format_1 = ("residuals", "gates", "tested", "runs", "open_cells", *self.claims.ranges())
        fresh = {name: getattr(self.state, name) for name in new_since_format_1}
        super().restore(fresh | self.claims.restored(saved), counts)
        if "claims" not in saved:
            self.state.tested[0] = self.state.scalars[guard.UPDATES]
            biases, noise = np.moveaxis(self.state.regions, 2, 0)
            allowances = guard.SIGMAS * np.sqrt((noise + 1) * self._widening(counts))
            self.state.tallies[claims.HEAD_START] = head_start(biases, allowances, counts.n_open, math.sqrt(2))
        require(abs(self.state.experts[:, loops.WEIGHT].sum() - 1) < 1e-9, "the experts' weights do not sum to 1")
        require(self.knows_classes or not counts.issued, "it has forecasts but no classes")
        require(
            self.state.scalars[guard.UPDATES_AT_RESET] <= self.state.scalars[guard.UPDATES], "its counts do not add up"
        )

    def _lay_out(self, n_classes: int | None) -> None:
        self.knows_classes = n_classes is not None
        size = 2 if n_classes is None else whole(n_classes, "n_classes", 2, limits.STREAM_CLASSES)
        self.n_classes = size
        self._lay_out_records(self.decision)
        if self.decision is not None and self.decision.columns:  # Costs that vary by row have no regions of their own.
            self.decision = None
        utility = np.empty((0, size)) if self.decision is None else self.decision.in_order_of_ties()
        regions = np.zeros((len(utility) or size, size, 2))
        scalars = np.zeros(5)
        scalars[guard.MOST_TRIES] = 100 + 10 * size
        self.state = MulticlassState(
            *_fresh_tracker(size),
            regions=regions,
            utility=utility,
            scalars=scalars,
            residuals=regions.copy(),
            gates=np.zeros(GATES),
            tested=np.zeros(1),
            runs=np.zeros((len(regions) + 1, max(size + 1, guard.ISSUED + 1))),
            open_cells=np.zeros(len(regions)),
            **self.claims.fresh_arrays(),
        )

    def _lay_out_records(self, decision: Decision | None) -> None:
        self.claims = Claims(
            decision, self.n_classes, top_label=True, swap_weight=guard.SWAP_WEIGHT, exploring=self.exploring
        )
        self._ticket_start = (loops.SLOTS + guard.TICKET) * self.n_classes + loops.NUMBERS
        self.record_width = self._ticket_start + self.claims.ticket_width
        self.choice_at = self.claims.choice_in(self._ticket_start)
        self.actions = self.claims.actions_in(self._ticket_start)

    def _widening(self, counts: Counts) -> float:
        """The factor on the variance in each region's allowances."""
        measured = float(self.state.runs[guard.ALL_REGIONS, guard.WIDENING])
        return max(1 + counts.most_open / len(self.state.regions), measured)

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
            if is_sound and len(listed) > 2 and self.scale in ("probability", "logit"):
                return np.array(score, ndmin=2)
        return self._vectors(None if score is None else floats(score, "score")[None], "score")

    def _start(self, vectors: Floats) -> Floats:
        if not self.knows_classes:
            self._lay_out(vectors.shape[1])
        records = np.empty((len(vectors), self.record_width))
        records[:, self._ticket_start :] = 0
        loops.note_scores(vectors, self.scale == "logit", records)
        return records


class MulticlassRecalibrator(Forecaster):
    """Corrects a classifier's vectors on a stream, with bounds on its extra cost, harm, regret and error.

    A mixture of the raw vector and drifting temperature-and-bias maps tracks the model. A guard keeps the bias on
    each action's best-response region, the Brier score against the raw vector's, and what each swap of actions would
    have gained. It hedges only where one of those is more than noise. `status` gives each figure and its bound.

    Parameters
    ----------
    decision : Decision, optional
        Whose regret to bound. By default, that of picking the top label. Give costs that vary by row as `data=`.
    n_classes : int, optional
        By default, the decision's or the first score's.
    scale : {"probability", "percent", "odds", "logprob", "logit"}, default "probability"
        What the scores are.
    explore, explore_up_to
        As in `Recalibrator`.
    seed, settle_after, expire_after, on_expiry
        As in `Forecaster`.

    References
    ----------
    Noarov, Ramalingam, Roth and Xie 2023, "High-dimensional prediction for sequential decision making". The guard
    builds on it, and the manual has its proof.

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
        explore: float | None = None,
        explore_up_to: float | None = None,
    ) -> None:
        if decision is not None:
            check_decision(decision, n_classes)
            n_classes = decision.n_classes
        require(n_classes is not None or on_expiry == "drop", "on_expiry names a class, so it needs n_classes")
        self.decision = decision
        exploring = Exploring.of(decision, explore, explore_up_to)
        self.explore = exploring and exploring.share
        self.explore_up_to = plain(explore_up_to)
        algorithm = MulticlassRecalibration(decision, n_classes, choice(scale, "scale", READABLE), exploring)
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
        self, score: Any = None, *, groups: Any = None, features: Any = None, at: Moment | None = None, data: Any = None
    ) -> tuple[Floats, Floats]:
        # Asking must not settle the number of classes.
        stream = self.stream if self.algorithm.knows_classes else copy.deepcopy(self.stream)
        amounts = None if data is None else self.amounts_in(data, [score])
        return stream.distribution(score, groups, features, amounts, at)


def check_decision(decision: Any, n_classes: int | None) -> None:
    """Refuse what a `MulticlassRecalibrator` with this many classes cannot act on."""
    require(isinstance(decision, Decision), f"decision must be a Decision, not {decision!r:.80}")
    require(n_classes in (None, decision.n_classes), f"the decision has {decision.n_classes} outcomes")


def _fresh_tracker(n_classes: int) -> tuple[Floats, Floats]:
    experts = np.tile([0.5 / (loops.EXPERTS - 1), 1, loops.START_VARIANCE], (loops.EXPERTS, 1))
    experts[0, loops.WEIGHT] = 0.5
    return experts, np.tile([0, loops.START_VARIANCE], (loops.EXPERTS, n_classes, 1))
