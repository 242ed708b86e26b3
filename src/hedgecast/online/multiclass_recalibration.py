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
    class_count,
    floats,
    on_working_scale,
    scores,
)
from hedgecast.inputs.options import whole
from hedgecast.online.claims import Claims, Growth, promise_on
from hedgecast.online.guarded import Guarded, Setup
from hedgecast.online.kernels import multiclass as loops
from hedgecast.online.kernels import multiclass_guard as guard
from hedgecast.online.kernels.states import MulticlassState
from hedgecast.saving import require, stored_array
from hedgecast.stream.algorithm import Assessment, Kernels
from hedgecast.stream.counts import Counts
from hedgecast.stream.layout import HUGE, Layout
from hedgecast.stream.records import RecordMaker
from hedgecast.stream.storing import Ranges


def region_bound(
    actions: int,
    n_classes: int,
    rounds: Any,
    growth: Growth,
    widening: Any = 1.0,
    open_reach: Any = 0.0,
    blur: float = 0.0,
) -> Any:
    """The bound on the expected ℓ1 error over the regions, in the stream or a group. docs/guarantees.md proves it."""
    sums = actions * n_classes
    allowed = guard.SIGMAS * np.sqrt(widening * sums * (rounds + sums))
    beyond = math.sqrt(sums) * (growth.root + math.sqrt(2) * blur) + math.sqrt(n_classes) * open_reach
    return (allowed + beyond) / np.maximum(rounds, 1)


class MulticlassRecalibration(Guarded):
    """The algorithm of `MulticlassRecalibrator`, which describes its arguments: a tracker, corrected by a guard."""

    kernels = Kernels(
        loops.distribution, loops.issue, loops.update, drop=loops.drop, overrule=loops.overrule, act=loops.act
    )
    saved_as: ClassVar = {"scalars": "dials"}
    gives_vector = True
    WARM_UP_ROWS = 1024

    def __init__(self, setup: Setup, n_classes: int | None) -> None:
        super().__init__(setup, grouped_heads=True)
        self.decision = setup.decision
        self._lay_out(n_classes)

    def start_record(self, score: Any, groups: Any, remember: bool) -> Floats:
        labels = self.groups.labels_of_row(groups)
        records = self._start(self._row(score))
        if labels:
            records[0, self._groups_at] = records[0, self._labels_of_groups] = self.groups.of_row(labels, remember)
            self._make_room()
        return records.ravel()

    def start_records(self, p: Any, groups: Any, y: Any) -> RecordMaker:
        vectors = self._vectors(p)
        if groups is not None or self.groups.attributes:
            self.groups.columns(groups, y)  # A mistake in those must not settle the number of classes.
        self._start(vectors[:0])
        numbers = self.groups.of_batch(groups, y)
        self._make_room()

        def start(rows: slice) -> Floats:
            records = self._start(vectors[rows])
            records[:, self._groups_at] = records[:, self._labels_of_groups] = numbers[rows]
            return records

        return start

    @property
    def n_cells(self) -> int:
        return len(self.state.residuals)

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
        self._forget_context()

    def knows_well(self, group: int) -> bool:
        return self._knows_label_well(self.groups, group)

    def take_tracker_of(self, other: Any) -> None:
        if not self.knows_classes:
            self._lay_out(other.n_classes)
        has_same_regions = np.array_equal(self.state.utility, other.state.utility)
        for name in ("experts", "biases", "gates", "tested", *["residuals"] * has_same_regions):
            getattr(self.state, name)[:] = getattr(other.state, name)
        counts = [guard.UPDATES, guard.UPDATES_AT_RESET]
        self.state.scalars[counts] = other.state.scalars[counts]
        self.groups.restore([list(key) for key in other.groups.numbers])
        self._make_room()
        self._take_context_of(other)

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
        rest = records[:, self._groups_at.start :]
        self._has_earlier_regions = True
        self._lay_out_records(decision)
        return self._with_new_tickets(records, rest)

    def classes_in(self, p: Any) -> int:
        return self.n_classes if self.knows_classes else self._vectors(p).shape[1]

    def cells_of(self, p: Floats) -> Ints:
        return super().cells_of(p) if self.decision is None else self.decision.choose(p)

    def by_group(self, counts: Counts) -> tuple[Floats, Floats, Floats]:
        rounds = self.state.sizes[: 1 + len(self.groups.numbers)]
        return rounds, *self._errors_and_bounds(*self.claims.with_hidden(self.state, counts, counts.resolved), rounds)

    def outlook(self, counts: Counts, resolved: int) -> Assessment:
        counts, resolved = self.claims.with_hidden(self.state, counts, resolved)
        error, bound = self._errors_and_bounds(counts, resolved, np.array([counts.resolved]))
        found = Assessment(float(error[0]), float(bound[0]), promise_on(f"its {self.n_cells} regions"))
        return self.claims.assess(found, self.state, counts, resolved)

    def _errors_and_bounds(self, counts: Counts, resolved: int, rounds: Floats) -> tuple[Floats, Floats]:
        """For the first groups, which have had so many `rounds`. The bounds are those after `resolved` rows."""
        state = self.state
        sums = state.regions[: len(rounds) * self.n_cells].reshape(len(rounds), -1, guard.REGION_SUMS.width)
        growth = self.claims.growth(state, counts, resolved)
        widening: Any = self.widening(counts)
        if self.exploring:  # Weighted errors may have raised the variance above 1 a row.
            widening *= np.maximum(sums[:, :, guard.NOISE].sum(axis=1) / np.maximum(rounds, 1), 1)
        blur = self.claims.blur(state, counts, resolved)
        open_reach = state.open_cells.reshape(-1, self.n_cells)[: len(rounds)].sum(axis=1)
        open_reach += math.sqrt(2) * self.claims.lost_weight(state, counts, resolved)
        later = rounds + resolved - counts.resolved
        bounds = region_bound(self.n_cells, self.n_classes, later, growth, widening, open_reach, blur)
        return np.abs(sums[:, :, guard.BIAS]).sum(axis=1) / np.maximum(rounds, 1), bounds

    def overshoot(self) -> float:
        return float(self.state.scalars[guard.OVERSHOOT])

    def ranges(self, counts: Counts) -> Ranges:
        most = counts.issued * (1 + 1e-9)
        most_weighted = HUGE if self.exploring else most
        by_group: Ranges = {"sizes": (0, most)} if self.groups.attributes else {}
        return (
            super().ranges(counts)
            | by_group
            | {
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
        )

    def dump(self, counts: Counts) -> dict[str, Any]:
        own = super().dump(counts) | ({"utility": self.state.utility} if self._has_earlier_regions else {})
        if not self.groups.attributes:
            return own
        used = 1 + len(self.groups.numbers)
        by_group = {name: getattr(self.state, name)[: used * self.n_cells] for name in ("regions", "open_cells")}
        return own | by_group | {"sizes": self.state.sizes[:used], "labels": list(self.groups.numbers)}

    def restore(self, saved: dict[str, Any], counts: Counts) -> None:
        if "utility" in saved:
            shape = len(saved["utility"]), self.n_classes
            self.state = self.state._replace(**self._fresh_regions(stored_array(saved, "utility", shape, -HUGE, HUGE)))
            self._has_earlier_regions = True
        if self.groups.attributes:
            self.groups.restore(saved["labels"])
            self._add_groups(len(self.groups.numbers))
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
        self._has_earlier_regions = False  # Those of a decision that has since been replaced.
        scalars = np.zeros(guard.SCALARS.width)
        scalars[guard.MOST_TRIES] = 100 + 10 * size
        experts, biases = _fresh_tracker(size)
        self.state = MulticlassState(
            experts=experts,
            biases=biases,
            sizes=np.zeros(1),
            scalars=scalars,
            gates=np.zeros(loops.GATES.width),
            tested=np.zeros(1),
            **self._fresh_regions(utility),
            **self.claims.fresh_arrays(),
            **self._fresh_context(),
        )
        self._forget_context()
        self.groups.most = min(limits.GROUPS, limits.STATE_NUMBERS // 2 // self.state.regions.size)

    def _fresh_regions(self, utility: Floats) -> dict[str, Any]:
        """The state's arrays that have a row for each region: for each action of this table, or else each class."""
        regions = np.zeros((len(utility) or self.n_classes, self.n_classes, 2))
        runs = np.zeros((len(regions) + 1, max(self.n_classes + 1, guard.ISSUED + 1)))
        others = {"residuals": regions.copy(), "runs": runs, "open_cells": np.zeros(len(regions))}
        return {"utility": utility, "regions": regions, **others}

    def _make_room(self) -> None:
        """Keep sums for the whole stream, for each group, and blank ones for a label not yet seen."""
        had = len(self.state.sizes)
        if self.groups.attributes and (missing := len(self.groups.numbers) + 2 - had) > 0:
            self._add_groups(max(missing, had // 2))

    def _add_groups(self, count: int) -> None:
        self.state = self.state._replace(
            regions=np.pad(self.state.regions, ((0, count * self.n_cells), (0, 0), (0, 0))),
            sizes=np.pad(self.state.sizes, (0, count)),
            open_cells=np.pad(self.state.open_cells, (0, count * self.n_cells)),
        )

    def _lay_out_records(self, decision: Decision | None) -> None:
        size = self.n_classes
        self.record = Layout(loops.VECTORS.of_vectors(size), loops.AFTER_VECTORS, guard.GUARDS_PART.of_vectors(size))
        self._add_ticket(Claims(decision, size, True, guard.SWAP_WEIGHT, self.exploring, self.pacing))
        self._add_heads(self.record, size, decision.columns if decision else ())

    def widening(self, counts: Counts) -> float:
        """The factor on the variance in each region's allowances."""
        measured = float(self.state.runs[guard.ALL_REGIONS, guard.WIDENING])
        return max(1 + counts.most_open / self.n_cells, measured)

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
        # The usual round: Python checks a short list faster than NumPy.
        listed = score.tolist() if type(score) is np.ndarray else score
        if type(listed) is list and len(listed) == self.n_classes > 2 and set(map(type, listed)) == {float}:
            is_sound = min(listed) >= 0 and max(listed) <= 1 and abs(sum(listed) - 1) < SUM_TOLERANCE
            if is_sound and self.scale in ("probability", "logit"):
                return np.array(score, np.float64, ndmin=2)
        return self._vectors(None if score is None else floats(score, "score")[None], "score")

    def _start(self, vectors: Floats) -> Floats:
        if not self.knows_classes:
            self._lay_out(vectors.shape[1])
        records = np.empty((len(vectors), self.record_width))
        records[:, self.ticket_at :] = self.blank_record[self.ticket_at :]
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
