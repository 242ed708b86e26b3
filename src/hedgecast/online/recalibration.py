"""The algorithm of a `Recalibrator`, and its bounds."""

import math
from typing import Any, ClassVar

import numpy as np

from hedgecast.decide.decision import Decision
from hedgecast.inputs.arrays import Floats, Ints, one_score
from hedgecast.online.claims import Claims, Growth, promise_on
from hedgecast.online.context import WELL_KNOWN
from hedgecast.online.guarded import Guarded, Setup
from hedgecast.online.kernels import gates, guard
from hedgecast.online.kernels import recalibrator as loops
from hedgecast.online.kernels.states import BinaryState
from hedgecast.saving import require
from hedgecast.stream.algorithm import Assessment, Kernels
from hedgecast.stream.counts import Counts
from hedgecast.stream.fairness import ages
from hedgecast.stream.fairness.watch import Advice
from hedgecast.stream.layout import HUGE, Layout
from hedgecast.stream.records import SCORE, RecordMaker
from hedgecast.stream.settling import STAGES
from hedgecast.stream.storing import Ranges

RARE_EDGES = np.array([0.0005, 0.001, 0.002, 0.005, 0.01, 0.02])


def guard_bound(
    cells: int, rounds: Any, growth: Growth, widening: Any = 1.0, open_reach: Any = 0.0, blur: float = 0.0
) -> Any:
    """The bound on the expected error on the cells, over the `rounds` of the stream or of each group.

    docs/guarantees.md proves it.
    """
    allowed = guard.SIGMAS * np.sqrt(widening * cells * (rounds / 4 + cells))
    return (allowed + math.sqrt(cells) * (growth.root + blur) + open_reach) / np.maximum(rounds, 1)


class Recalibration(Guarded):
    """The algorithm of `Recalibrator`, which describes its arguments: a tracker, corrected by a guard."""

    kernels = Kernels(
        loops.distribution, loops.issue, loops.update, loops.glimpse, loops.drop, loops.overrule, loops.act
    )
    saved_as: ClassVar = {"scalars": "dials", "residuals": "residue"}
    WARM_UP_ROWS = 1 << 15
    N_HEADS = 0

    def __init__(self, setup: Setup, cells: int) -> None:
        super().__init__(setup, grouped_heads=False)
        decision = setup.decision
        self._lay_out_records(decision)
        thresholds = np.empty(0) if decision is None or decision.columns else decision.thresholds
        edges = np.unique(np.concatenate((np.arange(cells + 1) / cells, RARE_EDGES, 1 - RARE_EDGES, thresholds)))
        self.state = BinaryState(
            experts=_fresh_experts(),
            cells=np.zeros((1, len(edges) - 1, guard.CELL_SUMS.width)),
            shifts=_fresh_shifts(1),
            edges=edges,
            scalars=_fresh_scalars(0, self.scale == "logit"),
            residuals=np.zeros((len(edges) - 1, guard.ERRORS.width)),
            spare=np.zeros(1),
            gates=np.zeros(gates.GATES.width),
            runs=np.zeros((len(edges), guard.RUN.width)),
            open_cells=np.zeros((1, len(edges) - 1)),
            **self.claims.fresh_arrays(),
        )

    def start_record(self, score: Any, groups: Any, remember: bool) -> Floats:
        if not (isinstance(score, float) and 0.0 <= score <= 1.0 and self.scale == "probability"):
            score = one_score(score, self.scale)
        record = self.blank_record.copy()
        record[SCORE] = score
        if groups is not None or self.groups.attributes:
            for place, number in enumerate(self.groups.of_row(groups, remember), self._groups_at.start):
                record[place] = number
            self._make_room()
        return record

    def start_records(self, p: Any, groups: Any, y: Any) -> RecordMaker:
        scores = self.checked_scores(p)
        numbers = self.groups.of_batch(groups, y)
        self._make_room()

        def start(rows: slice) -> Floats:
            records = self._blank_records(len(scores[rows]))
            records[:, SCORE] = scores[rows]
            records[:, self._groups_at] = numbers[rows]
            return records

        return start

    def change_decision(self, decision: Decision | None, records: Floats) -> Floats:
        check_decision(decision)
        rest = records[:, self._groups_at.start :]
        self._lay_out_records(decision)
        return self._with_new_tickets(records, rest)

    @property
    def n_cells(self) -> int:
        return len(self.state.edges) - 1

    @property
    def learned(self) -> float:
        return float(self.state.scalars[loops.UPDATES] - self.state.scalars[loops.UPDATES_AT_RESET])

    def track(self, records: Floats, outcomes: Ints) -> None:
        loops.warm_up(self.state, records, outcomes)

    @property
    def score_at(self) -> slice:
        return slice(loops.GUARD + guard.PROBABILITY, loops.GUARD + guard.PROBABILITY + 1)

    def heed(self, advice: Advice) -> None:
        super().heed(advice)
        if advice.early is not None:
            places = [gates.SEEN, gates.EXPOSURE, gates.EXPECTED, gates.SPREAD]
            self.state.gates[places] = advice.early[[ages.SEEN, ages.EXPOSURE, ages.EXPECTED, ages.SCATTER]]
            self.state.gates[gates.YESES_BY_STAGE + gates.NOT_SEEN] = min(advice.early[ages.YESES], gates.YES_MEMORY)

    def reset_tracker(self) -> None:
        state = self.state
        state.residuals[:] = 0
        issued = state.gates[gates.ISSUED]
        state.gates[:] = 0
        state.gates[gates.ISSUED] = issued
        state.experts[:] = _fresh_experts()
        state.shifts[:] = _fresh_shifts(len(state.shifts))
        state.scalars[:] = _fresh_scalars(state.scalars[loops.UPDATES] + 1, self.scale == "logit")
        self._forget_context()

    def knows_well(self, group: int) -> bool:
        information = 1 / self.state.shifts[group, 1] - 1 / loops.SHIFT_START_VARIANCE
        return bool(information >= WELL_KNOWN)

    def take_tracker_of(self, other: Any) -> None:
        self.groups.restore([list(key) for key in other.groups.numbers])
        self._make_room()
        used = 1 + len(self.groups.numbers)
        self.state.shifts[:used] = other.state.shifts[:used]
        for name in ("experts", "scalars", "gates"):
            getattr(self.state, name)[:] = getattr(other.state, name)
        # Another decision may cut the cells elsewhere. Each of these takes the sums of those whose middles it holds.
        middles = (other.state.edges[:-1] + other.state.edges[1:]) / 2
        np.add.at(self.state.residuals, self.cells_of(middles), other.state.residuals)
        self._take_context_of(other)

    def cells_of(self, p: Floats) -> Ints:
        return np.searchsorted(self.state.edges[1:-1], p, side="right")

    def by_group(self, counts: Counts) -> tuple[Floats, Floats, Floats]:
        state = self.state
        used = 1 + len(self.groups.numbers)
        rounds = state.cells[:used, :, guard.COUNT].sum(axis=1)
        errors = np.abs(state.cells[:used, :, guard.BIAS]).sum(axis=1) / np.maximum(rounds, 1)
        judged, resolved = self.claims.with_hidden(state, counts, counts.resolved)
        growth = self.claims.growth(state, judged, resolved)
        open_reach = state.open_cells[:used].sum(axis=1) + self.claims.lost_weight(state, judged, resolved)
        widening = self.widening(counts) * self._weighting(used)
        blur = self.claims.blur(state, judged, resolved)
        return rounds, errors, guard_bound(state.cells.shape[1], rounds, growth, widening, open_reach, blur)

    def outlook(self, counts: Counts, resolved: int) -> Assessment:
        state = self.state
        n_cells = state.cells.shape[1]
        counts, resolved = self.claims.with_hidden(state, counts, resolved)
        growth = self.claims.growth(state, counts, resolved)
        widening = self.widening(counts) * self._weighting(1)[0]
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
        return super().ranges(counts) | {
            "experts": loops.EXPERT.range(),
            "cells": guard.CELL_SUMS.range(rows=most_weighted),
            "shifts": loops.GROUP.range(),
            "residuals": guard.ERRORS.range(rows=most),
            "spare": (0, most),
            "runs": guard.RUN.range(),
            "open_cells": (0, most_weighted),
            "gates": gates.GATES.range(rows=most, stages=STAGES * most),
            "scalars": loops.SCALARS.range(takes_logits=self.scale == "logit"),
        }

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
        super().restore(saved, counts)
        _, resolved = self.claims.with_hidden(self.state, counts, counts.resolved)
        require(self.state.cells[0, :, guard.COUNT].sum() == resolved, "its counts do not add up")

    def _weighting(self, n_groups: int) -> Floats:
        """For the first groups: the factor by which weighted errors have raised the variance, from 1/4 a row."""
        if not self.exploring:
            return np.ones(n_groups)
        sums = self.state.cells[:n_groups].sum(axis=1)
        variances = sums[:, guard.NOISE] + self.state.spare[:n_groups]
        return np.asarray(np.maximum(4 * variances / np.maximum(sums[:, guard.COUNT], 1), 1))

    def widening(self, counts: Counts) -> float:
        """The factor on the variance in each cell's allowance."""
        measured = float(self.state.runs[guard.ALL_CELLS, guard.WIDENING])
        return max(1 + counts.most_open / (len(self.state.edges) - 1), measured)

    def _lay_out_records(self, decision: Decision | None) -> None:
        """A record has the tracker's part, the guard's, and the groups. Those are its core, and any context follows."""
        self.record = Layout(loops.RECORD, guard.GUARDS_PART)
        self._add_ticket(Claims(decision, 2, False, guard.SWAP_WEIGHT, self.exploring, self.pacing))
        self.core_width = self.record.width
        self._add_context(self.record, self.N_HEADS, Layout(), decision.columns if decision else ())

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
    experts = np.zeros((loops.EXPERTS, loops.EXPERT.width))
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
