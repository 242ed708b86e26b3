"""The algorithm of a `MulticlassRecalibrator`, and its bounds."""

import math
from typing import Any, ClassVar

import numpy as np

from hedgecast.decide.decision import Decision
from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import (
    SUM_TOLERANCE,
    Floats,
    Ints,
    Scale,
    class_count,
    floats,
    on_working_scale,
    scores,
)
from hedgecast.inputs.options import whole
from hedgecast.online.claims import Claims, Growth, promise_on
from hedgecast.online.exploring import Exploring
from hedgecast.online.guarded import Guarded
from hedgecast.online.kernels import multiclass as loops
from hedgecast.online.kernels import multiclass_guard as guard
from hedgecast.online.kernels.states import MulticlassState
from hedgecast.saving import require
from hedgecast.stream.algorithm import Assessment, Kernels
from hedgecast.stream.counts import Counts
from hedgecast.stream.layout import HUGE, Layout
from hedgecast.stream.records import RecordMaker
from hedgecast.stream.storing import Ranges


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


class MulticlassRecalibration(Guarded):
    """The algorithm of `MulticlassRecalibrator`, which describes its arguments: a tracker, corrected by a guard."""

    kernels = Kernels(
        loops.distribution, loops.issue, loops.update, drop=loops.drop, overrule=loops.overrule, act=loops.act
    )
    saved_as: ClassVar = {"scalars": "dials"}
    gives_vector = True
    WARM_UP_ROWS = 1024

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

    @property
    def n_cells(self) -> int:
        return len(self.state.regions)

    @property
    def learned(self) -> float:
        return float(self.state.scalars[guard.UPDATES] - self.state.scalars[guard.UPDATES_AT_RESET])

    def track(self, records: Floats, outcomes: Ints) -> None:
        loops.warm_up(self.state, records, outcomes)

    def reset_tracker(self) -> None:
        state = self.state
        state.experts[:], state.biases[:] = _fresh_tracker(self.n_classes)
        state.residuals[:] = 0
        state.gates[:] = 0
        state.scalars[[guard.UPDATES, guard.UPDATES_AT_RESET]] = state.scalars[guard.UPDATES] + 1

    def take_tracker_of(self, other: Any) -> None:
        if not self.knows_classes:
            self._lay_out(other.n_classes)
        has_same_regions = np.array_equal(self.state.utility, other.state.utility)
        for name in ("experts", "biases", "gates", "tested", *["residuals"] * has_same_regions):
            getattr(self.state, name)[:] = getattr(other.state, name)
        counts = [guard.UPDATES, guard.UPDATES_AT_RESET]
        self.state.scalars[counts] = other.state.scalars[counts]

    @property
    def score_at(self) -> slice:
        return slice(self.ticket_at - self.n_classes, self.ticket_at)

    def change_decision(self, decision: Decision | None, records: Floats) -> Floats:
        # The regions stay as they are, since the error so far was measured on them.
        if decision is not None:
            check_decision(decision, self.n_classes if self.knows_classes else None)
        if not self.knows_classes:
            self.decision = decision
            self._lay_out(None if decision is None else decision.n_classes)
            return records
        self._lay_out_records(decision)
        return self._with_new_tickets(records, records[:, :0])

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
        widening = self.widening(counts)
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
            "experts": loops.EXPERT.range(),
            "biases": loops.CLASS_BIAS.range(),
            "regions": guard.REGION_SUMS.range(rows=most_weighted),
            "residuals": (0, most),
            "gates": loops.GATES.range(rows=2 * most),
            "scalars": guard.SCALARS.range(alert_rounds=guard.ALERT_ROUNDS, most_tries=100 + 10 * self.n_classes),
        }

    def restore(self, saved: dict[str, Any], counts: Counts) -> None:
        super().restore(saved, counts)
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
        scalars = np.zeros(guard.SCALARS.width)
        scalars[guard.MOST_TRIES] = 100 + 10 * size
        self.state = MulticlassState(
            *_fresh_tracker(size),
            regions=regions,
            utility=utility,
            scalars=scalars,
            residuals=regions.copy(),
            gates=np.zeros(loops.GATES.width),
            tested=np.zeros(1),
            runs=np.zeros((len(regions) + 1, max(size + 1, guard.ISSUED + 1))),
            open_cells=np.zeros(len(regions)),
            **self.claims.fresh_arrays(),
        )

    def _lay_out_records(self, decision: Decision | None) -> None:
        size = self.n_classes
        self.record = Layout(loops.VECTORS.of_vectors(size), loops.AFTER_VECTORS, guard.GUARDS_PART.of_vectors(size))
        self._add_ticket(
            Claims(decision, size, top_label=True, swap_weight=guard.SWAP_WEIGHT, exploring=self.exploring)
        )
        self.record_width = self.record.width

    def widening(self, counts: Counts) -> float:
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
        records[:, self.ticket_at :] = 0
        loops.note_scores(vectors, self.scale == "logit", records)
        return records


def check_decision(decision: Any, n_classes: int | None) -> None:
    """Refuse what a `MulticlassRecalibrator` with this many classes cannot act on."""
    require(isinstance(decision, Decision), f"decision must be a Decision, not {decision!r:.80}")
    require(n_classes in (None, decision.n_classes), f"the decision has {decision.n_classes} outcomes")


def _fresh_tracker(n_classes: int) -> tuple[Floats, Floats]:
    experts = np.tile([0.5 / (loops.EXPERTS - 1), 1, loops.START_VARIANCE], (loops.EXPERTS, 1))
    experts[0, loops.WEIGHT] = 0.5
    return experts, np.tile([0, loops.START_VARIANCE], (loops.EXPERTS, n_classes, 1))
