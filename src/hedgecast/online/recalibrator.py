"""The default forecaster for a stream of yes-or-no outcomes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.decide.decision import Decision
from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import READABLE, Floats, Ints, Scale, aligned, binary_scores, on_working_scale, one_score
from hedgecast.inputs.labels import Coded, Label
from hedgecast.inputs.options import choice, whole
from hedgecast.inputs.times import Age
from hedgecast.online.forecaster import BATCH_ROWS, FAIR_DRAW, Forecaster, Memos, OnExpiry
from hedgecast.online.groups import Groups
from hedgecast.online.kernels import recalibrator as k
from hedgecast.online.results import GroupStatus, Status
from hedgecast.saving import require

RARE_EDGES = np.array([0.0005, 0.001, 0.002, 0.005, 0.01, 0.02])


def guard_bound(
    cells: int,
    rounds: int,
    *,
    group_rounds: int | None = None,
    pressures: int = 1,
    n_open: int = 0,
    most_open: int = 0,
    sum_open: int = 0,
) -> float:
    """The bound on the expected error on the cells, for the stream or one group. docs/guarantees.md proves it."""
    own = rounds if group_rounds is None else group_rounds
    allowed = k.SIGMAS * math.sqrt((cells + most_open) * (own / 4 + cells))
    issued = rounds + n_open
    excess = math.sqrt(pressures * (issued + 2 * sum_open)) + 4 * k.NUDGE * pressures * issued
    return (allowed + math.sqrt(cells) * excess + n_open) / max(own, 1)


class Recalibrator(Forecaster):
    """Keeps a model's probabilities calibrated on any sequence of outcomes, and keeps their sharpness.

    A mixture of the raw score and drifting Platt maps tracks the model. A guard keeps the bias of each cell of
    [0, 1], and hedges across an edge only where that bias is more than noise. On its B cells the expected error
    is about `2.5·sqrt(B/T)` at most, and of order `sqrt(BD/T)` with D forecasts open; `status` gives the figure.

    - `decision`: its thresholds become edges, so that swap regret is bounded too, and forecasts carry an action.
    - `groups`: names of attributes, such as `["region"]`. Every call then gives the row's labels as `groups=`,
      and each label's rows are calibrated too.
    - `cells`: the number of equal cells. Six finer ones at each end serve rare events.
    - `scale`: whether scores are probabilities, percentages, decimal odds or logits.

    See `Forecaster` for the methods and the other options.

    >>> f = Recalibrator(seed=0)
    >>> _ = f.replay([0.9] * 500, [0, 1] * 250)  # The model says 0.9, and is right half the time.
    >>> issued = f.forecast(0.9)
    >>> round(issued.p, 1)
    0.5
    >>> f.observe(issued.id, 1)
    """

    _kernel = k

    def __init__(
        self,
        *,
        decision: Decision | None = None,
        groups: str | Sequence[str] | None = None,
        cells: int = 20,
        scale: Scale = "probability",
        seed: int | None = None,
        settle_after: Age | None = None,
        expire_after: Age | None = None,
        on_expiry: OnExpiry = "drop",
    ) -> None:
        super().__init__(seed, settle_after, expire_after, on_expiry)
        if decision is not None and not (isinstance(decision, Decision) and decision.n_classes == 2):
            raise InputError("decision must be a Decision with two outcomes; for more use MulticlassRecalibrator")
        self.decision = decision
        self._groups = Groups(groups)
        self.groups = self._groups.attributes or None
        self.cells = whole(cells, "cells", 1, limits.CELLS)
        self.scale: Scale = choice(scale, "scale", READABLE)
        self._width = k.GROUPS + len(self._groups.attributes)
        thresholds = np.empty(0) if decision is None else decision.thresholds
        edges = np.unique(np.concatenate((np.arange(cells + 1) / cells, RARE_EDGES, 1 - RARE_EDGES, thresholds)))
        dials = _fresh_dials(0, scale == "logit")
        guard, residue = np.zeros((1, len(edges) - 1, 3)), np.zeros((len(edges) - 1, 2))
        self._state = (_fresh_experts(), guard, _fresh_shifts(1), edges, dials, residue)

    @property
    def edges(self) -> Floats:
        """The edges of the cells on which the error is promised, from 0 to 1."""
        return np.array(self._state[3])

    def fit(self, p: ArrayLike, y: ArrayLike, *, groups: Any = None, pos_label: Label | None = None) -> Self:
        """Warm the tracker up on history, oldest first. No forecast is issued, and the promise is untouched."""
        codes = self._outcomes_for(p, y, pos_label, None)
        aligned(p=p, y=y)
        memos = self._memos(p, groups, y)
        for start in range(0, len(codes), BATCH_ROWS):
            rows = slice(start, start + BATCH_ROWS)
            k.warm_up(self._state, memos(rows), codes[rows])
        # History without its delays flatters the fast maps, so it decides only how far to trust the raw score.
        weights = self._state[0][:, k.WEIGHT]
        weights[1:] = weights[1:].mean()
        return self

    def reset_tracker(self) -> None:
        """Forget the maps, for a retrained model. The guard, its promise and the open forecasts carry on."""
        experts, _, shifts, _, dials, residue = self._state
        residue[:] = 0
        experts[:] = _fresh_experts()
        shifts[:] = _fresh_shifts(len(shifts))
        dials[:] = _fresh_dials(dials[k.LESSONS] + 1, self.scale == "logit")

    def _memo(self, score: Any, groups: Any, issuing: bool) -> Floats:
        if not (isinstance(score, float) and 0 <= score <= 1 and self.scale == "probability"):
            score = one_score(score, self.scale)
        memo = np.empty(self._width)
        memo[k.SCORE] = score
        if groups is not None or self.groups:
            memo[k.GROUPS :] = self._groups.of_row(groups, issuing)
            self._make_room()
        return memo

    def _memos(self, p: Any, groups: Any, y: Any) -> Memos:
        if p is None:
            raise InputError("Recalibrator needs the scores p")
        scores, _ = on_working_scale(binary_scores(p, self.scale), self.scale)
        numbers = self._groups.of_batch(groups, y)
        self._make_room()

        def start(rows: slice) -> Floats:
            memos = np.empty((len(scores[rows]), self._width))
            memos[:, k.SCORE], memos[:, k.GROUPS :] = scores[rows], numbers[rows]
            return memos

        return start

    def _cells_of(self, p: Floats) -> Ints:
        return np.searchsorted(self._state[3][1:-1], p, side="right")

    def _group_columns(self, groups: Any, y: Any) -> dict[str, Any]:
        return dict(zip(self._groups.attributes, self._groups.columns(groups, y), strict=True))

    def _labels_in(self, memos: Floats) -> list[str] | None:
        return self._groups.as_json(memos[:, k.GROUPS :].astype(np.int64)) if self.groups else None

    def _groups_in(self, memos: Floats) -> dict[str, Coded] | None:
        return self._groups.as_columns(memos[:, k.GROUPS :].astype(np.int64)) if self.groups else None

    def _make_room(self) -> None:
        """Keep a row for the whole stream, one for each group, and a blank one for a label not yet seen."""
        experts, cells, shifts, *rest = self._state
        missing = len(self._groups.numbers) + 2 - len(cells)
        if missing > 0:
            extra = max(missing, len(cells) // 2)
            cells = np.concatenate((cells, np.zeros((extra, *cells.shape[1:]))))
            self._state = (experts, cells, np.concatenate((shifts, _fresh_shifts(extra))), *rest)

    def _measure(self, counts: Status) -> Status:
        book, cells = self._book, self._state[1]

        def measure(group: int) -> tuple[int, float, float]:
            rounds = int(cells[group, :, k.COUNT].sum())
            bound = guard_bound(
                cells.shape[1],
                counts.resolved,
                group_rounds=rounds,
                pressures=1 + len(self._groups.attributes),
                n_open=book.n_open,
                most_open=book.most_open,
                sum_open=book.sum_open,
            )
            return rounds, float(np.abs(cells[group, :, k.BIAS]).sum() / max(rounds, 1)), bound

        groups = []
        for (attribute, label), number in self._groups.numbers.items():
            rounds, error, bound = measure(number)
            name = self._groups.attributes[attribute]
            groups.append(GroupStatus(name, label, rounds, error, bound if bound < 1 else None))
        _, error, bound = measure(0)
        return replace(
            counts,
            error=error,
            bound=bound,
            promise=f"the expected error on its {cells.shape[1]} cells is within the bound, {FAIR_DRAW}",
            regret_bound=None if self.decision is None else 2 * bound * float(np.ptp(self.decision.utility)),
            groups=tuple(sorted(groups, key=lambda group: (-group.error, group.attribute, str(group.label)))),
        )

    def _ranges(self) -> dict[str, tuple[int, Any, Any]]:
        huge, most, takes_logits = 1e100, self._book.issued, self.scale == "logit"
        return {
            "experts": (0, [0, *[-huge] * 5], [1 + 1e-9, *[huge] * 5]),
            "cells": (1, [-most, 0, 0], most),
            "shifts": (2, [-huge, 0], [huge, k.SHIFT_START_VAR]),
            "residue": (5, [-most, 0], most),
            "dials": (4, [0, 0, takes_logits, -huge, 0, -huge, 0], [huge, huge, takes_logits, *[huge] * 4]),
        }

    def _memo_range(self) -> tuple[Floats, Floats]:
        low, high = np.zeros(self._width), np.ones(self._width)
        low[k.SCORE], high[k.SCORE] = -np.inf, np.inf
        low[k.LOGIT], high[k.LOGIT], high[k.ISSUED_LESSONS] = -k.MOST_LOGIT, k.MOST_LOGIT, np.inf
        low[k.SAID : k.GROUPS], high[k.SAID : k.GROUPS] = 1e-12, 1 - 1e-12
        low[k.GROUPS :], high[k.GROUPS :] = 1, len(self._groups.numbers)
        return low, high

    def _dump(self) -> dict[str, Any]:
        used = 1 + len(self._groups.numbers)
        state = super()._dump()
        return (
            state | {name: state[name][:used] for name in ("cells", "shifts")} | {"labels": list(self._groups.numbers)}
        )

    def _restore(self, state: dict[str, Any]) -> None:
        self._groups.restore(state["labels"])
        experts, cells, _, *rest = self._state
        used = 1 + len(self._groups.numbers)
        self._state = (experts, np.zeros((used, *cells.shape[1:])), _fresh_shifts(used), *rest)
        super()._restore(state)
        require(abs(experts[:, k.WEIGHT].sum() - 1) < 1e-9, "the experts' weights do not sum to 1")
        require(self._state[1][0, :, k.COUNT].sum() == self._book.resolved, "its counts do not add up")


def _fresh_experts() -> Floats:
    experts = np.zeros((k.EXPERTS, 6))
    experts[:, k.WEIGHT] = [0.5, *[0.5 / (k.EXPERTS - 1)] * (k.EXPERTS - 1)]
    experts[:, k.SLOPE] = 1
    experts[:, [k.SLOPE_VAR, k.OFFSET_VAR]] = k.START_VAR
    return experts


def _fresh_shifts(count: int) -> Floats:
    return np.tile([0.0, k.SHIFT_START_VAR], (count, 1))


def _fresh_dials(lessons: float, takes_logits: bool) -> Floats:
    zero = math.log(k.CERTAINTY / (1 - k.CERTAINTY))
    return np.array([lessons, lessons, takes_logits, zero, k.END_START_VAR, -zero, k.END_START_VAR])
