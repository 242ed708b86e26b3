"""The algorithm of a `Recalibrator`, and its bound."""

import math
from typing import Any, ClassVar

import numpy as np

from hedgecast.decide.decision import Decision
from hedgecast.inputs.arrays import Floats, Ints, Scale, one_score
from hedgecast.online.algorithm import (
    FAIR_DRAW,
    SCORE,
    Algorithm,
    Assessment,
    Counts,
    Kernels,
    Ranges,
    RecordMaker,
)
from hedgecast.online.groups import Groups
from hedgecast.online.kernels import gates, guard
from hedgecast.online.kernels import recalibrator as loops
from hedgecast.online.results import GroupStatus
from hedgecast.online.settling import STAGES
from hedgecast.saving import require, stored_array

RARE_EDGES = np.array([0.0005, 0.001, 0.002, 0.005, 0.01, 0.02])
WARM_UP_ROWS = 1 << 15
HUGE = 1e100


def guard_bound(
    cells: int,
    rounds: int,
    *,
    group_rounds: int | None = None,
    pressures: int = 1,
    n_open: int = 0,
    most_open: int = 0,
    sum_open: int = 0,
    widening: float = 0.0,
) -> float:
    """The bound on the expected error on the cells, for the stream or one group. docs/guarantees.md proves it."""
    own = rounds if group_rounds is None else group_rounds
    allowed = guard.SIGMAS * math.sqrt(max(cells + most_open, cells * widening) * (own / 4 + cells))
    issued = rounds + n_open
    excess = math.sqrt(pressures * (issued + 2 * sum_open)) + 4 * guard.INSET * pressures * issued
    return (allowed + math.sqrt(cells) * excess + n_open) / max(own, 1)


class Recalibration(Algorithm):
    """The algorithm of `Recalibrator`, which describes its arguments: a tracker, corrected by a guard."""

    kernels = Kernels(loops.distribution, loops.issue, loops.update, loops.glimpse)
    saved_as: ClassVar = {"scalars": "dials", "residuals": "residue"}
    groups: Groups

    def __init__(self, decision: Decision | None, groups: Groups, cells: int, scale: Scale) -> None:
        self.utility_range = None if decision is None else float(np.ptp(decision.utility))
        self.groups = groups
        self.scale = scale
        self.record_width = loops.GROUPS + len(groups.attributes)
        self._blank_record = np.zeros(self.record_width)
        thresholds = np.empty(0) if decision is None else decision.thresholds
        edges = np.unique(np.concatenate((np.arange(cells + 1) / cells, RARE_EDGES, 1 - RARE_EDGES, thresholds)))
        self.state = loops.State(
            experts=_fresh_experts(),
            cells=np.zeros((1, len(edges) - 1, 3)),
            shifts=_fresh_shifts(1),
            edges=edges,
            scalars=_fresh_scalars(0, scale == "logit"),
            residuals=np.zeros((len(edges) - 1, 2)),
            spare=np.zeros(1),
            gates=np.zeros(gates.SUMS),
            runs=np.zeros((len(edges), 2)),
        )

    def start_record(self, score: Any, groups: Any, remember: bool) -> Floats:
        if not (isinstance(score, float) and 0.0 <= score <= 1.0 and self.scale == "probability"):
            score = one_score(score, self.scale)
        record = self._blank_record.copy()
        record[SCORE] = score
        if groups is not None or self.groups.attributes:
            record[loops.GROUPS :] = self.groups.of_row(groups, remember)
            self._make_room()
        return record

    def start_records(self, p: Any, groups: Any, y: Any) -> RecordMaker:
        scores = self.checked_scores(p)
        numbers = self.groups.of_batch(groups, y)
        self._make_room()

        def start(rows: slice) -> Floats:
            records = np.zeros((len(scores[rows]), self.record_width))
            records[:, SCORE] = scores[rows]
            records[:, loops.GROUPS : len(self._blank_record)] = numbers[rows]
            return records

        return start

    def warm_up(self, start_records: RecordMaker, outcomes: Ints) -> None:
        """Train the tracker on history."""
        for start in range(0, len(outcomes), WARM_UP_ROWS):
            rows = slice(start, start + WARM_UP_ROWS)
            loops.warm_up(self.state, start_records(rows), outcomes[rows])
        self.even_out_maps()

    def even_out_maps(self) -> None:
        """History without its delays flatters the fast maps, so it decides only how far to trust the raw score."""
        weights = self.state.experts[:, loops.WEIGHT]
        weights[1:] = weights[1:].mean()

    def reset_tracker(self) -> None:
        """Forget all but the guard's sums."""
        state = self.state
        state.residuals[:] = 0
        issued = state.gates[gates.ISSUED]
        state.gates[:] = 0
        state.gates[gates.ISSUED] = issued
        state.experts[:] = _fresh_experts()
        state.shifts[:] = _fresh_shifts(len(state.shifts))
        state.scalars[:] = _fresh_scalars(state.scalars[loops.UPDATES] + 1, self.scale == "logit")

    def upgraded(self, records: Floats) -> Floats:
        if records.shape[1] != self.record_width - (loops.GROUPS - loops.TRACKED):
            return records
        # Format 1 has nothing for the gates. With no correction on record, these rows teach them nothing.
        added = np.zeros((len(records), loops.GROUPS - loops.TRACKED))
        added[:, : loops.NUMBER - loops.TRACKED] = records[:, [loops.PREDICTIONS + loops.RAW]]
        added[:, -1] = loops.NEVER_GLIMPSED
        return np.hstack((records[:, : loops.TRACKED], added, records[:, loops.TRACKED :]))

    def cells_of(self, p: Floats) -> Ints:
        return np.searchsorted(self.state.edges[1:-1], p, side="right")

    def assess(self, counts: Counts) -> Assessment:
        groups = []
        for (attribute, label), number in self.groups.numbers.items():
            rounds, error, bound = self._assess_group(number, counts)
            groups.append(
                GroupStatus(self.groups.attributes[attribute], label, rounds, error, bound if bound < 1 else None)
            )
        _, error, bound = self._assess_group(0, counts)
        return Assessment(
            error=error,
            bound=bound,
            promise=f"the expected error on its {len(self.state.edges) - 1} cells is within the bound, {FAIR_DRAW}",
            regret_bound=None if self.utility_range is None else 2 * bound * self.utility_range,
            groups=tuple(sorted(groups, key=lambda group: (-group.error, group.attribute, str(group.label)))),
        )

    def ranges(self, counts: Counts) -> Ranges:
        most = counts.issued
        takes_logits = self.scale == "logit"
        return {
            "experts": ([0, *[-HUGE] * 5], [1 + 1e-9, *[HUGE] * 5]),
            "cells": ([-most, 0, 0], most),
            "shifts": ([-HUGE, 0], [HUGE, loops.SHIFT_START_VARIANCE]),
            "residuals": ([-most, 0], most),
            "spare": (0, most),
            "runs": ([-HUGE, 0], HUGE),
            "gates": ([-most, 0] * 3 + [-1] + [0] * (gates.SUMS - gates.ISSUED), STAGES * most),
            "scalars": ([0, 0, takes_logits, -HUGE, 0, -HUGE, 0], [HUGE, HUGE, takes_logits, *[HUGE] * 4]),
        }

    def record_range(self) -> tuple[Floats, Floats]:
        ends = np.tile([0.0, 1.0], (len(self._blank_record), 1))
        ends[SCORE] = -np.inf, np.inf
        ends[loops.LOGIT] = -loops.MOST_LOGIT, loops.MOST_LOGIT
        ends[loops.UPDATES_AT_ISSUE] = 0, np.inf
        ends[loops.PREDICTIONS : loops.NUMBER] = 1e-12, 1 - 1e-12
        ends[loops.NUMBER] = 0, HUGE
        ends[loops.YES_STAGE] = loops.NEVER_GLIMPSED, gates.NOT_SEEN
        ends[loops.GROUPS :] = 1, len(self.groups.numbers)
        return ends[:, 0], ends[:, 1]

    def dump(self, counts: Counts) -> dict[str, Any]:
        used = 1 + len(self.groups.numbers)
        by_group = {
            "cells": self.state.cells[:used],
            "shifts": self.state.shifts[:used],
            "spare": self.state.spare[:used],
        }
        return super().dump(counts) | by_group | {"labels": list(self.groups.numbers)}

    def restore(self, saved: dict[str, Any], counts: Counts) -> None:
        self.groups.restore(saved["labels"])
        self._add_rows(len(self.groups.numbers))
        if "gates" not in saved:  # Format 1 has no gates, and the spare variance follows from its cells.
            cells = stored_array(saved, "cells", self.state.cells.shape)
            spare = np.maximum((cells[:, :, guard.COUNT] / 4 - cells[:, :, guard.NOISE]).sum(axis=1), 0)
            self.state.gates[gates.ISSUED] = counts.issued
            saved = saved | {"spare": spare, "gates": self.state.gates, "runs": self.state.runs}
        super().restore(saved, counts)
        require(abs(self.state.experts[:, loops.WEIGHT].sum() - 1) < 1e-9, "the experts' weights do not sum to 1")
        require(self.state.cells[0, :, guard.COUNT].sum() == counts.resolved, "its counts do not add up")

    def _assess_group(self, number: int, counts: Counts) -> tuple[int, float, float]:
        """A group's resolved rows, its error, and the bound on that. Group 0 is the whole stream."""
        cells = self.state.cells[number]
        rounds = int(cells[:, guard.COUNT].sum())
        bound = guard_bound(
            len(cells),
            counts.resolved,
            group_rounds=rounds,
            pressures=1 + len(self.groups.attributes),
            n_open=counts.n_open,
            most_open=counts.most_open,
            sum_open=counts.sum_open,
            widening=self.state.runs[guard.ALL_CELLS, guard.WIDENING],
        )
        return rounds, float(np.abs(cells[:, guard.BIAS]).sum() / max(rounds, 1)), bound

    def _make_room(self) -> None:
        """Keep a row for the whole stream, one for each group, and a blank one for a label not yet seen."""
        missing = len(self.groups.numbers) + 2 - len(self.state.cells)
        if missing > 0:
            self._add_rows(max(missing, len(self.state.cells) // 2))

    def _add_rows(self, count: int) -> None:
        self.state = self.state._replace(
            cells=np.pad(self.state.cells, ((0, count), (0, 0), (0, 0))),
            shifts=np.concatenate((self.state.shifts, _fresh_shifts(count))),
            spare=np.pad(self.state.spare, (0, count)),
        )


def _fresh_experts() -> Floats:
    experts = np.zeros((loops.EXPERTS, 6))
    experts[:, loops.WEIGHT] = 0.5 / (loops.EXPERTS - 1)
    experts[loops.RAW, loops.WEIGHT] = 0.5
    experts[:, loops.SLOPE] = 1
    experts[:, [loops.SLOPE_VARIANCE, loops.OFFSET_VARIANCE]] = loops.START_VARIANCE
    return experts


def _fresh_shifts(count: int) -> Floats:
    return np.tile([0.0, loops.SHIFT_START_VARIANCE], (count, 1))


def _fresh_scalars(updates: float, takes_logits: bool) -> Floats:
    zero = math.log(loops.CERTAINTY / (1 - loops.CERTAINTY))
    return np.array([updates, updates, takes_logits, zero, loops.END_START_VARIANCE, -zero, loops.END_START_VARIANCE])
