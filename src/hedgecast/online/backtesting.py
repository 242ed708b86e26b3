"""A log run through a forecaster as if live, with the figures before and after, and along the way."""

import copy
import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.decide.collecting import Collector
from hedgecast.decide.decision import Decision, Review, side_by_side
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, Ints, Scale, aligned, class_count, probabilities, scores
from hedgecast.inputs.labels import Classes, Coded, Label, factorize, outcomes
from hedgecast.inputs.options import whole
from hedgecast.inputs.sample import Sample
from hedgecast.measure.audit import Audit, figures
from hedgecast.measure.display import Block, Reported, figure
from hedgecast.measure.scores import squared_errors
from hedgecast.measure.verdict import SMALL_GAIN
from hedgecast.online.forecaster import Forecaster
from hedgecast.online.results import Status

CHECKPOINTS = 40


@dataclass(frozen=True)
class Checkpoint:
    """After this many `rows`: the errors so far on the forecaster's cells, and the Brier scores since the last one."""

    rows: int
    error_before: float
    error_after: float
    bound: float | None
    brier_before: float
    brier_after: float


@dataclass(frozen=True, repr=False, eq=False)
class StreamBacktest(Reported):
    """The audits `before` and `after`, where the `forecaster` ended, and each side's review of the `decision`."""

    verdict: str
    next_step: str
    before: Audit
    after: Audit
    forecaster: Status
    decision: dict[str, Review] | None
    history: tuple[Checkpoint, ...]

    _title = "Online recalibration"

    def _audits(self) -> dict[str, Audit]:
        return {"Before": self.before, "After": self.after}

    def _reviews(self) -> list[Block]:
        return side_by_side({side.title(): r for side, r in self.decision.items()}) if self.decision else []

    def _blocks(self) -> list[Block]:
        opening: list[Block] = [f"{self.verdict} {self.next_step}", figures(self._audits())]
        return opening + self.after._binning_note() + self._reviews() + self.forecaster._blocks()


def backtest(
    forecaster: Forecaster,
    p: ArrayLike,
    y: ArrayLike,
    *,
    delay: int = 0,
    issued_at: ArrayLike | None = None,
    known_at: ArrayLike | None = None,
    groups: Any = None,
    pos_label: Label | None = None,
    classes: Classes | None = None,
) -> StreamBacktest:
    """What `hedgecast replay` shows, for arrays. It runs a copy, so `forecaster` does not advance.

    The options are those of `Forecaster.replay`.

    >>> import hedgecast as hc
    >>> found = backtest(hc.Recalibrator(seed=0), [0.9] * 1000, [0, 1] * 500, delay=10)
    >>> round(found.before.brier, 2), round(found.after.brier, 1)
    (0.41, 0.3)
    """
    aligned(p=p, y=y, issued_at=issued_at, known_at=known_at)
    values = scores(p, forecaster.scale)
    if forecaster._classes_in(values) != class_count(values):
        raise InputError(f"the forecaster has {forecaster._n_classes} classes, but p has {class_count(values)}")
    codes = outcomes(y, class_count(values), pos_label, classes)
    # Checked whole, so that an error names a row of the user's and not of a piece.
    book = forecaster._book
    forecaster._clock.read_batch(range(book.issued, book.issued + len(codes)), book.n_open, delay, issued_at, known_at)
    times = [
        column if column is None or hasattr(column, "iloc") else np.asarray(column) for column in (issued_at, known_at)
    ]
    labels = None if groups is None else forecaster._group_columns(groups, y)
    trial = Trial(copy.deepcopy(forecaster), len(codes), values.size, forecaster.decision, whole(delay, "delay"))
    trial.run(values, codes, labels and {name: Coded(*factorize(v, "groups")) for name, v in labels.items()}, *times)
    return trial.result()


class Trial:
    """Takes a log of `rows` rows and `cells` scores batch by batch. An outcome of -1 is not known yet."""

    def __init__(self, forecaster: Forecaster, rows: int, cells: int, decision: Decision | None, delay: int) -> None:
        self.forecaster, self.delay = forecaster, delay
        self.scale: Scale = forecaster.scale
        self.before, self.after = Collector(cells, self.scale, decision), Collector(cells, "probability", decision)
        self._step, self._rows = max(-(-rows // CHECKPOINTS), 20), 0
        self._bias: dict[int, Floats] = {}
        self._judged, self._recent = 0, np.zeros(3)  # Rows, and both sides' squared errors.
        self._history: list[Checkpoint] = []

    def run(self, p: Floats, y: Ints, groups: dict[str, Coded] | None, issued_at: Any, known_at: Any) -> Floats:
        f, parts = self.forecaster, []
        cuts = [0, *range(self._step - self._rows % self._step, len(y), self._step), len(y)]
        for rows in itertools.starmap(slice, itertools.pairwise(cuts)):
            known = y[rows] >= 0
            labels = groups and {name: column[rows] for name, column in groups.items()}
            issued, told = (t if t is None else getattr(t, "iloc", t)[rows] for t in (issued_at, known_at))
            shown = p[rows] if f.takes_score else None
            parts.append(
                f.replay(
                    shown, y[rows], resolved=known, groups=labels, delay=self.delay, issued_at=issued, known_at=told
                )
            )
            if known.any():
                # Several attributes overlap, so those are left to the forecaster's own table.
                group = next(iter(labels.values()))[known] if labels and len(labels) == 1 else None
                self._judge(y[rows][known], p[rows][known], parts[-1][known], group)
            self._rows += len(known)
            if self._rows % self._step == 0:
                self._mark()
        return np.concatenate(parts)

    def _judge(self, y: Ints, given: Floats, forecasts: Floats, groups: Coded | None) -> None:
        self.before.add(y, given, None, groups)
        self.after.add(y, forecasts, None, groups)
        raw = probabilities(scores(given, self.scale), self.scale)
        self._recent += len(y), *(squared_errors(Sample(y, p)).sum() for p in (raw, scores(forecasts)))
        self._judged += len(y)
        cells, gaps = self.forecaster._cells_of(raw), y - raw if raw.ndim == 1 else -raw
        if raw.ndim > 1:
            gaps[np.arange(len(y)), y] += 1
        sums = np.column_stack([np.bincount(cells, column) for column in np.atleast_2d(gaps.T)])
        for cell in np.flatnonzero(sums.any(axis=1)).tolist():
            self._bias[cell] = self._bias.get(cell, 0) + sums[cell]

    def _mark(self) -> None:
        rows, before, after = self._recent.tolist()
        if rows:
            status, error = self.forecaster.status(), float(np.abs(list(self._bias.values())).sum() / self._judged)
            own = status.error if status.resolved else math.nan
            self._history.append(Checkpoint(self._rows, error, own, status.bound, before / rows, after / rows))
            self._recent[:] = 0

    def result(self) -> StreamBacktest:
        self._mark()
        before, after = self.before.audit(), self.after.audit()
        reviews = None
        if self.before.running and self.after.running:
            reviews = {"before": self.before.running.review(), "after": self.after.running.review()}
        status, history = self.forecaster.status(), tuple(self._history)
        return StreamBacktest(*_judge(before, after), before, after, status, reviews, history)


def _judge(before: Audit, after: Audit) -> tuple[str, str]:
    change = f" ({after.brier / before.brier - 1:+.1%})" if before.brier else ""
    verdict = (
        f"Recalibrating as the outcomes came in took the Brier score from {figure(before.brier)} to "
        f"{figure(after.brier)}{change}, and the calibration error from {figure(before.calibration_error)} to "
        f"{figure(after.calibration_error)}."
    )
    if after.brier < before.brier * (1 - SMALL_GAIN):
        return verdict, "It helps on this log. To run it live, start with `hedgecast ledger init`."
    if after.brier > before.brier * (1 + SMALL_GAIN):
        return verdict, "It costs sharpness on this log: keep the scores as they are, or try `hedgecast fit`."
    return verdict, "It changes little on this log, so its worth would be as a guard against future drift."
