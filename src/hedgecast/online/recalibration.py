"""The algorithm of a `Recalibrator`, and its bounds."""

import math
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from hedgecast.decide.decision import Decision
from hedgecast.inputs.arrays import Floats, Ints, Scale, one_score
from hedgecast.online.claims import NEW_IN_FORMAT_4, Claims, Growth, from_format_3, head_start, promise_on
from hedgecast.online.exploring import Exploring
from hedgecast.online.kernels import claims, gates, guard
from hedgecast.online.kernels import recalibrator as loops
from hedgecast.online.kernels.states import BinaryState
from hedgecast.online.results import GroupStatus
from hedgecast.saving import require, stored_array
from hedgecast.stream.algorithm import (
    SCORE,
    Algorithm,
    Assessment,
    Counts,
    Kernels,
    Ranges,
    RecordMaker,
)
from hedgecast.stream.fairness import ages
from hedgecast.stream.fairness.watch import Advice
from hedgecast.stream.groups import Groups
from hedgecast.stream.settling import STAGES

RARE_EDGES = np.array([0.0005, 0.001, 0.002, 0.005, 0.01, 0.02])
WARM_UP_ROWS = 1 << 15
HUGE = 1e100
# The information on a label, about that of 100 rows at even odds, from which it is taken for no one person's. A lower
# one leaves more labels after an erasure, and a higher one loses more of what was learned.
WELL_KNOWN = 25.0
TICKET = loops.GUARD + guard.TICKET  # Where the claims' part of a record begins.


def guard_bound(
    cells: int, rounds: Any, growth: Growth, widening: Any = 1.0, open_reach: Any = 0.0, blur: float = 0.0
) -> Any:
    """The bound on the expected error on the cells, over the `rounds` of the stream or of each group.

    docs/guarantees.md proves it.
    """
    allowed = guard.SIGMAS * np.sqrt(widening * cells * (rounds / 4 + cells))
    return (allowed + math.sqrt(cells) * (growth.root + blur) + open_reach) / np.maximum(rounds, 1)


class Recalibration(Algorithm):
    """The algorithm of `Recalibrator`, which describes its arguments: a tracker, corrected by a guard."""

    kernels = Kernels(
        loops.distribution, loops.issue, loops.update, loops.glimpse, loops.drop, loops.overrule, loops.act
    )
    saved_as: ClassVar = {"scalars": "dials", "residuals": "residue"}
    groups: Groups

    def __init__(
        self, decision: Decision | None, groups: Groups, cells: int, scale: Scale, exploring: Exploring | None = None
    ) -> None:
        self.exploring = exploring
        self.groups = groups
        self.scale = scale
        self._lay_out_records(decision)
        thresholds = np.empty(0) if decision is None or decision.columns else decision.thresholds
        edges = np.unique(np.concatenate((np.arange(cells + 1) / cells, RARE_EDGES, 1 - RARE_EDGES, thresholds)))
        self.state = BinaryState(
            experts=_fresh_experts(),
            cells=np.zeros((1, len(edges) - 1, 3)),
            shifts=_fresh_shifts(1),
            edges=edges,
            scalars=_fresh_scalars(0, scale == "logit"),
            residuals=np.zeros((len(edges) - 1, 2)),
            spare=np.zeros(1),
            gates=np.zeros(gates.SUMS),
            runs=np.zeros((len(edges), 2)),
            open_cells=np.zeros((1, len(edges) - 1)),
            **self.claims.fresh_arrays(),
        )

    def start_record(self, score: Any, groups: Any, remember: bool) -> Floats:
        if not (isinstance(score, float) and 0.0 <= score <= 1.0 and self.scale == "probability"):
            score = one_score(score, self.scale)
        record = self._blank_record.copy()
        record[SCORE] = score
        if groups is not None or self.groups.attributes:
            record[self._groups_start :] = self.groups.of_row(groups, remember)
            self._make_room()
        return record

    def start_records(self, p: Any, groups: Any, y: Any) -> RecordMaker:
        scores = self.checked_scores(p)
        numbers = self.groups.of_batch(groups, y)
        self._make_room()

        def start(rows: slice) -> Floats:
            records = np.zeros((len(scores[rows]), self.record_width))
            records[:, SCORE] = scores[rows]
            records[:, self._groups_start : self.core_width] = numbers[rows]
            return records

        return start

    def note_amounts(self, records: Floats, amounts: Floats) -> None:
        self.claims.note_amounts(records[:, TICKET:], amounts)

    def change_decision(self, decision: Decision | None, records: Floats) -> Floats:
        check_decision(decision)
        rest = records[:, self._groups_start :]
        self._lay_out_records(decision)
        self.state = self.claims.carried_over(self.state)
        return np.hstack((records[:, :TICKET], self.claims.unpriced_tickets(records[:, TICKET + claims.CELL]), rest))

    @property
    def score_at(self) -> slice:
        return slice(loops.GUARD + guard.PROBABILITY, loops.GUARD + guard.PROBABILITY + 1)

    def heed(self, advice: Advice) -> None:
        scalars = self.state.scalars
        self.claims.heed(self.state, advice, scalars[loops.UPDATES] - scalars[loops.UPDATES_AT_RESET])
        if advice.early is not None:
            places = [gates.SEEN, gates.EXPOSURE, gates.EXPECTED, gates.SPREAD]
            self.state.gates[places] = advice.early[[ages.SEEN, ages.EXPOSURE, ages.EXPECTED, ages.SCATTER]]
            self.state.gates[gates.YESES_BY_STAGE + gates.NOT_SEEN] = min(advice.early[ages.YESES], gates.YES_MEMORY)

    def passes_the_score(self) -> bool:
        return bool(self.state.versus[claims.PASSES])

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

    def knows_well(self, group: int) -> bool:
        information = 1 / self.state.shifts[group, 1] - 1 / loops.SHIFT_START_VARIANCE
        return bool(information >= WELL_KNOWN)

    def take_tracker_of(self, other: Any) -> None:
        """For a fresh one: start from the tracker of another, which takes the same inputs."""
        self.groups.restore([list(key) for key in other.groups.numbers])
        self._make_room()
        used = 1 + len(self.groups.numbers)
        self.state.shifts[:used] = other.state.shifts[:used]
        for name in ("experts", "scalars", "gates"):
            getattr(self.state, name)[:] = getattr(other.state, name)
        # Another decision may cut the cells elsewhere. Each of these takes the sums of those whose middles it holds.
        middles = (other.state.edges[:-1] + other.state.edges[1:]) / 2
        np.add.at(self.state.residuals, self.cells_of(middles), other.state.residuals)

    def upgraded(self, records: Floats) -> Floats:
        missing = self.record_width - records.shape[1]
        guard_width = self._groups_start - loops.GUARD
        if missing == NEW_IN_FORMAT_4:
            return from_format_3(records, TICKET)
        if missing == guard_width + loops.GUARD - loops.TRACKED:
            # Format 1 has nothing for the gates. With no correction on record, these rows teach them nothing.
            added = np.zeros((len(records), loops.GUARD - loops.TRACKED))
            added[:, : loops.NUMBER - loops.TRACKED] = records[:, [loops.PREDICTIONS + loops.RAW]]
            added[:, -1] = loops.NEVER_GLIMPSED
            records = np.hstack((records[:, : loops.TRACKED], added, records[:, loops.TRACKED :]))
        elif missing != guard_width:
            return records
        # Before format 3, a forecast was guarded for its cell alone.
        tickets = self.claims.unpriced_tickets(np.full(len(records), claims.UNGUARDED))
        no_hints = np.zeros((len(records), guard.TICKET))
        return np.hstack((records[:, : loops.GUARD], no_hints, tickets, records[:, loops.GUARD :]))

    def cells_of(self, p: Floats) -> Ints:
        return np.searchsorted(self.state.edges[1:-1], p, side="right")

    def assess(self, counts: Counts) -> Assessment:
        state = self.state
        used = 1 + len(self.groups.numbers)
        rounds = state.cells[:used, :, guard.COUNT].sum(axis=1)
        errors = np.abs(state.cells[:used, :, guard.BIAS]).sum(axis=1) / np.maximum(rounds, 1)
        judged, resolved = self.claims.with_hidden(state, counts, counts.resolved)
        growth = self.claims.growth(state, judged, resolved)
        open_reach = state.open_cells[:used].sum(axis=1) + self.claims.lost_weight(state, judged, resolved)
        widening = self._widening(counts) * self._weighting(used)
        blur = self.claims.blur(state, judged, resolved)
        bounds = guard_bound(state.cells.shape[1], rounds, growth, widening, open_reach, blur)
        groups = [
            GroupStatus(
                self.groups.attributes[attribute],
                label,
                int(rounds[number]),
                float(errors[number]),
                float(bounds[number]) if bounds[number] < 1 else None,
            )
            for (attribute, label), number in self.groups.numbers.items()
        ]
        groups.sort(key=lambda group: (-group.error, group.attribute, str(group.label)))
        return replace(self.outlook(counts, counts.resolved), groups=tuple(groups))

    def outlook(self, counts: Counts, resolved: int) -> Assessment:
        state = self.state
        n_cells = state.cells.shape[1]
        counts, resolved = self.claims.with_hidden(state, counts, resolved)
        growth = self.claims.growth(state, counts, resolved)
        widening = self._widening(counts) * self._weighting(1)[0]
        blur = self.claims.blur(state, counts, resolved)
        open_reach = state.open_cells[0].sum() + self.claims.lost_weight(state, counts, resolved)
        found = Assessment(
            error=float(np.abs(state.cells[0, :, guard.BIAS]).sum() / max(counts.resolved, 1)),
            bound=float(guard_bound(n_cells, resolved, growth, widening, open_reach, blur)),
            promise=promise_on(f"its {n_cells} cells"),
        )
        return self.claims.assess(found, state, counts, resolved)

    def ranges(self, counts: Counts) -> Ranges:
        most = counts.issued
        most_weighted = HUGE if self.exploring else most
        takes_logits = self.scale == "logit"
        return self.claims.ranges() | {
            "experts": ([0, *[-HUGE] * 5], [1 + 1e-9, *[HUGE] * 5]),
            "cells": ([-most_weighted, 0, 0], most_weighted),
            "shifts": ([-HUGE, 0], [HUGE, loops.SHIFT_START_VARIANCE]),
            "residuals": ([-most, 0], most),
            "spare": (0, most),
            "runs": ([-HUGE, 0], HUGE),
            "open_cells": (0, most_weighted),
            "gates": ([-most, 0] * 3 + [-1] + [0] * (gates.SUMS - gates.ISSUED), STAGES * most),
            "scalars": ([0, 0, takes_logits, -HUGE, 0, -HUGE, 0], [HUGE, HUGE, takes_logits, *[HUGE] * 4]),
        }

    def record_range(self) -> tuple[Floats, Floats]:
        ends = np.tile([0.0, 1.0], (self.core_width, 1))
        ends[SCORE] = -np.inf, np.inf
        ends[loops.LOGIT] = -loops.MOST_LOGIT, loops.MOST_LOGIT
        ends[loops.UPDATES_AT_ISSUE] = 0, np.inf
        ends[loops.PREDICTIONS : loops.NUMBER] = 1e-12, 1 - 1e-12
        ends[loops.NUMBER] = 0, HUGE
        ends[loops.YES_STAGE] = loops.NEVER_GLIMPSED, gates.NOT_SEEN
        ends[TICKET : self._groups_start] = self.claims.ticket_range(len(self.state.edges) - 1)
        ends[self._groups_start :] = 1, len(self.groups.numbers)
        return ends[:, 0], ends[:, 1]

    def dump(self, counts: Counts) -> dict[str, Any]:
        used = 1 + len(self.groups.numbers)
        by_group = {
            "cells": self.state.cells[:used],
            "shifts": self.state.shifts[:used],
            "spare": self.state.spare[:used],
            "open_cells": self.state.open_cells[:used],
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
        super().restore(self._new_in_format_3() | self.claims.restored(saved), counts)
        if "claims" not in saved:
            variances = self.state.cells[:, :, guard.NOISE] + self.state.spare[:, None] / self.state.cells.shape[1]
            allowances = guard.SIGMAS * np.sqrt((variances + 1) * self._widening(counts))
            reach = math.sqrt(1 + len(self.groups.attributes))
            biases = self.state.cells[:, :, guard.BIAS]
            self.state.tallies[claims.HEAD_START] = head_start(biases, allowances, counts.n_open, reach)
        require(abs(self.state.experts[:, loops.WEIGHT].sum() - 1) < 1e-9, "the experts' weights do not sum to 1")
        _, resolved = self.claims.with_hidden(self.state, counts, counts.resolved)
        require(self.state.cells[0, :, guard.COUNT].sum() == resolved, "its counts do not add up")

    def _weighting(self, n_groups: int) -> Floats:
        """For the first groups: the factor by which weighted errors have raised the variance, from 1/4 a row."""
        if not self.exploring:
            return np.ones(n_groups)
        sums = self.state.cells[:n_groups].sum(axis=1)
        variances = sums[:, guard.NOISE] + self.state.spare[:n_groups]
        return np.asarray(np.maximum(4 * variances / np.maximum(sums[:, guard.COUNT], 1), 1))

    def _widening(self, counts: Counts) -> float:
        """The factor on the variance in each cell's allowance."""
        measured = float(self.state.runs[guard.ALL_CELLS, guard.WIDENING])
        return max(1 + counts.most_open / (len(self.state.edges) - 1), measured)

    def _new_in_format_3(self) -> dict[str, Floats]:
        return {name: getattr(self.state, name) for name in ("open_cells", *self.claims.ranges())}

    def _lay_out_records(self, decision: Decision | None) -> None:
        """A record has the tracker's part, the guard's, and the groups. Those are its core, and any context follows."""
        self.claims = Claims(decision, 2, top_label=False, swap_weight=guard.SWAP_WEIGHT, exploring=self.exploring)
        self.choice_at = self.claims.choice_in(TICKET)
        self.actions = self.claims.actions_in(TICKET)
        self._groups_start = TICKET + self.claims.ticket_width
        self.core_width = self._groups_start + len(self.groups.attributes)
        self.record_width = self.core_width
        self._blank_record = np.zeros(self.core_width)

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
            open_cells=np.pad(self.state.open_cells, ((0, count), (0, 0))),
        )


def check_decision(decision: Any) -> None:
    """Refuse what a `Recalibrator` cannot act on."""
    is_usable = decision is None or (isinstance(decision, Decision) and decision.n_classes == 2)
    require(is_usable, "decision must be a Decision with two outcomes; for more use MulticlassRecalibrator")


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
