"""A log run through a forecaster as if live, with the figures before and after, and along the way."""

import copy
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hedgecast.backtesting.concluding import GainConclusion
from hedgecast.backtesting.runner import read_weights
from hedgecast.decide.collecting import Collector
from hedgecast.decide.decision import Decision
from hedgecast.decide.reviews import Review
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, Scale, aligned, class_count, probabilities, scores
from hedgecast.inputs.clusters import read_clusters
from hedgecast.inputs.features import read_features
from hedgecast.inputs.labels import Classes, Label, class_labels, group_labels
from hedgecast.inputs.options import whole
from hedgecast.inputs.sample import Ties, matched_outcomes, tied_rows
from hedgecast.inputs.spans import Period
from hedgecast.inputs.times import Delay, Unit, as_times, in_rows_or_times, moments
from hedgecast.measure.audit import Audit
from hedgecast.measure.findings import Units
from hedgecast.measure.intervals import Estimate
from hedgecast.measure.periods import check_period
from hedgecast.online.delays import refuse_an_age_with_a_delay, require_a_delay
from hedgecast.online.forecaster import Forecaster
from hedgecast.online.hiding_trial import HidingCost, HidingTrial
from hedgecast.online.loss_backtesting import LossBacktest, Replayed, judge_losses, timing_of
from hedgecast.online.quantile_backtesting import judge_quantiles
from hedgecast.online.quantiles import QuantileRecalibrator
from hedgecast.online.results import Forecasts, Status
from hedgecast.online.savings import Savings, losses_of
from hedgecast.online.stretches import Stretch
from hedgecast.results import Reported
from hedgecast.saving import require
from hedgecast.stream.clock import Clock
from hedgecast.stream.hiding import Choices

CHECKPOINTS = 40
SORTED = "the rows seem to be sorted by outcome, which shows the forecaster the future: put them in time order"
FEWEST_SORTED = 30  # Rows of other outcomes than the commonest, before their coming in one run looks like sorting.


@dataclass(frozen=True)
class Checkpoint:
    """After this many `rows`: the errors so far on the forecaster's cells, and the Brier scores since the last one."""

    rows: int
    error_before: float
    error_after: float
    bound: float | None
    brier_before: float
    brier_after: float
    time: datetime | None = None  # That of the latest row, if the log has dates.


@dataclass(frozen=True, repr=False, eq=False)
class StreamBacktest(Reported):
    """What recalibrating a log as if live would have done.

    Attributes
    ----------
    conclusion : {"better", "no gain that matters", "cannot tell"}
        Whether the saving's interval lies above zero, or below any gain that matters, or neither.
    before, after : Audit
        Of the scores, and of the forecasts.
    forecaster : Status
        Where the forecaster ended.
    decision : dict of Review, or None
        The decision's review, under "before" and "after". Under a capacity there is none, and the `saving` is
        against the scores under the same limit.
    history : tuple of Checkpoint
    measure : {"cost", "log loss", "Brier score"}
        What the verdict goes by: the decision's cost if there is one, and otherwise the log loss for rare events.
    saving : Estimate
        The fall in that measure per row, with a 95% interval by blocks of time and by clusters.
    units : Units
        The blocks and clusters behind the interval.
    loss_before : float
        The measure's mean for the scores as given.
    hiding : HidingCost or None
        If the decision hides outcomes, that is played out. The `saving` then counts exploring, and `decision` does not.
    """

    before: Audit
    after: Audit
    forecaster: Status
    decision: dict[str, Review] | None
    history: tuple[Checkpoint, ...]
    measure: str
    saving: Estimate
    units: Units
    loss_before: float
    conclusion: GainConclusion = "cannot tell"
    hiding: HidingCost | None = None


def backtest(
    forecaster: Forecaster,
    p: ArrayLike,
    y: ArrayLike,
    *,
    delay: Delay | None = None,
    issued_at: ArrayLike | None = None,
    known_at: ArrayLike | None = None,
    groups: Any = None,
    features: Any = None,
    series: Any = None,
    settle_at: ArrayLike | None = None,
    data: Any = None,
    clusters: ArrayLike | None = None,
    period: Period | None = None,
    sample_weight: ArrayLike | None = None,
    pos_label: Label | None = None,
    classes: Classes | None = None,
    ties: Ties | None = None,
) -> StreamBacktest | LossBacktest:
    """Run a log through a forecaster as if live, and say whether that helps.

    Each forecast is made before its outcome is learned from (prequential evaluation, or progressive validation). For
    quantiles the result is a `QuantileBacktest`, and for any other number a `LossBacktest`.

    Parameters
    ----------
    forecaster : Forecaster
        A copy is run, so this one does not advance.
    p, y : array-like
        The scores and the outcomes, oldest first.
    delay, issued_at, known_at, groups, features, settle_at, pos_label, classes, ties
        As in `Forecaster.replay`. `issued_at` also gives the audits their `times`, and with a `delay` only that.
    series
        As in `QuantileRecalibrator.replay`.
    clusters, period, sample_weight
        As in `audit`. Weights count in the figures, and the forecaster learns from every row alike.
    data : data frame or mapping, optional
        The columns that the decision's table names.

    Raises
    ------
    InputError
        If nothing says when outcomes become known: `delay`, `known_at`, `settle_at` or the forecaster's `settle_after`.

    Warns
    -----
    UserWarning
        If the rows seem to be sorted by outcome.

    References
    ----------
    Dawid 1984, "Statistical theory: the prequential approach".

    Examples
    --------
    >>> import hedgecast as hc
    >>> found = backtest(hc.Recalibrator(seed=0), [0.9] * 1000, [0, 1] * 500, delay=10)
    >>> round(found.before.brier, 2), round(found.after.brier, 1), found.conclusion
    (0.41, 0.3, 'better')
    """
    aligned(p=p, y=y, issued_at=issued_at, known_at=known_at, settle_at=settle_at, clusters=clusters)
    if delay is not None:
        delay, known_at = in_rows_or_times(delay, issued_at, known_at)
    algorithm = forecaster.algorithm
    require(series is None or isinstance(forecaster, QuantileRecalibrator), "series= is for a QuantileRecalibrator")
    if not algorithm.kind.is_probability:
        own = copy.deepcopy(forecaster)
        times = timing_of(own, delay, issued_at, known_at, settle_at)
        judging = {"issued_at": issued_at, "clusters": clusters, "sample_weight": sample_weight}
        inputs = {"groups": groups, "features": features, "data": data}
        others: dict[str, Any] = {"pos_label": pos_label, "classes": classes, "ties": ties}
        if isinstance(own, QuantileRecalibrator):
            for name in (name for name, value in others.items() if value is not None):
                raise InputError(f"{name}= is for probabilities")
            replayed = Replayed.of(own, p, y, series=series, **inputs, **times)
            return judge_quantiles(own, replayed, series=series, groups=groups, data=data, period=period, **judging)
        require(period is None, "period= is for the audits, which only probabilities and quantiles have")
        return judge_losses(own, Replayed.of(own, p, y, **inputs, **times, **others), **judging)
    given = algorithm.given_scores(p)
    values = algorithm.main_scores(given)
    main = p if algorithm.n_models == 1 else values
    if algorithm.classes_in(values) != class_count(values):
        raise InputError(f"the forecaster has {algorithm.n_classes} classes, but p has {class_count(values)}")
    tied = tied_rows(y, ties, class_count(values))
    codes: Any = matched_outcomes(
        y, main, values, forecaster.scale, pos_label, classes, None if tied is None else ~tied
    )
    if tied is not None and ties == "half":
        codes = np.where(tied, 0.5, codes)
    # Checked whole, so that an error names a row of the user's and not of a piece.
    counts = forecaster.stream.counts
    ids = range(counts.issued, counts.issued + len(codes))
    require(not (delay and known_at is not None), "pass delay= or known_at=, not both")
    if delay and issued_at is not None:
        require(settle_at is None, "pass delay= or settle_at=, not both")
        refuse_an_age_with_a_delay(forecaster)
    clock = Clock() if delay else forecaster.stream.clock
    issued, _, unit = clock.read_batch(ids, 0 if delay else counts.n_open, 0, issued_at, known_at)
    check_period(period, issued_at is not None, unit == "dates")
    labels = {}
    if groups is not None and algorithm.groups is not None:
        labels = dict(zip(algorithm.groups.attributes, algorithm.groups.columns(groups, y), strict=True))
    else:
        algorithm.refuse_unused(None, groups)
    decision = forecaster.decision
    amounts = forecaster.amounts_in(data, y)
    log = Stretch(
        data=None if amounts is None or decision is None else dict(zip(decision.columns, amounts.T, strict=True)),
        p=given,
        y=codes,
        groups={name: group_labels(column) for name, column in labels.items()} or None,
        clusters=None if clusters is None else read_clusters(clusters),
        issued_at=None if issued_at is None else as_times(issued, unit),
        known_at=known_at if known_at is None or hasattr(known_at, "iloc") else np.asarray(known_at),
        features=None if features is None else read_features(features, y, getattr(forecaster, "features", None)),
        settle_at=settle_at if settle_at is None or hasattr(settle_at, "iloc") else np.asarray(settle_at),
        weights=read_weights(y, sample_weight),
    )
    require_a_delay(forecaster, delay, known_at, settle_at)
    names = class_labels(p, classes) if values.ndim > 1 else []
    trial = Trial(copy.deepcopy(forecaster), len(codes), values.size, forecaster.decision, delay, names)
    trial.run(log)
    return trial.result(period)


def _how_to_read(y: NDArray[Any], p: Floats) -> dict[str, Any]:
    """What `replay` needs to know about outcomes that have been read already."""
    if p.ndim > 1 and p.shape[1] > 2:
        return {"classes": range(p.shape[1])}
    return {"ties": "half" if y.dtype.kind == "f" else None}


class Trial:
    """Takes a log of `rows` rows and `cells` scores, one stretch at a time."""

    def __init__(
        self,
        forecaster: Forecaster,
        rows: int,
        cells: int,
        decision: Decision | None,
        delay: int | None,
        class_names: Sequence[Any] = (),
    ) -> None:
        self.forecaster = forecaster
        self.delay = 0 if delay is None else whole(delay, "delay")
        self.scale: Scale = forecaster.scale
        self.decision = decision
        reviewed = decision if forecaster.algorithm.period is None else None  # A review knows of no capacity.
        self.before = Collector(cells, self.scale, reviewed, class_names)
        self.after = Collector(cells, "probability", reviewed, class_names)
        self._savings = Savings(decision)
        self._hiding = HidingTrial(forecaster, decision) if decision and decision.hides else None
        self._step = max(-(-rows // CHECKPOINTS), 20)
        self._rows = 0
        self._bias: dict[int, Floats] = {}
        self._recent = np.zeros(3)  # The rows' weight, and both sides' squared errors.
        self._history: list[Checkpoint] = []
        self._outcome_counts: Counter[int] = Counter()
        self._last_outcome = -1
        self._outcome_runs = 0
        self._date: datetime | None = None

    def run(self, log: Stretch) -> Floats:
        """Replay the next rows, and return their forecasts, as `Forecaster.replay` does."""
        parts = []
        cuts = [0, *range(self._step - self._rows % self._step, len(log.y), self._step), len(log.y)]
        for rows in itertools.starmap(slice, itertools.pairwise(cuts)):
            piece = log.take(rows)
            forecasts = self._replay(self.forecaster, piece)
            parts.append(forecasts)
            twins = self._replay(self._hiding.twin, piece) if self._hiding else forecasts
            piece = piece if piece.scored is None else replace(piece, y=piece.scored)
            judged = piece.y >= 0 if piece.weights is None else (piece.y >= 0) & (piece.weights > 0)
            if judged.any():
                own = piece.take(judged)
                when = moments(self._rows + np.flatnonzero(judged) if own.issued_at is None else own.issued_at, "times")
                choices = self._choices_in(forecasts).take(judged) if isinstance(forecasts, Forecasts) else None
                if self._hiding and choices:
                    self._hiding.add(own, forecasts[judged], choices, self._choices_in(twins).action[judged], *when)
                self._judge(own, forecasts[judged], choices, *when)
            self._rows += len(piece.y)
            if self._rows % self._step == 0:
                self._mark()
        return Forecasts.joined(parts) if isinstance(parts[0], Forecasts) else np.concatenate(parts)

    def _choices_in(self, issued: Any) -> Choices:
        assert self.decision
        taken = self.decision.numbers_of(issued.action.tolist())
        raw = (
            np.full(len(taken), -1)
            if issued.raw_action is None
            else self.decision.numbers_of(issued.raw_action.tolist())
        )
        return Choices(taken, issued.propensity, issued.explored, self.decision.is_hiding[taken], raw)

    def _replay(self, forecaster: Forecaster, piece: Stretch) -> Floats:
        return forecaster.replay(
            piece.p if forecaster.takes_score else None,
            piece.y,
            resolved=piece.y >= 0,
            groups=piece.groups,
            delay=self.delay,
            issued_at=None if self.delay else piece.issued_at,
            known_at=piece.known_at,
            features=piece.features,
            settle_at=piece.settle_at,
            data=piece.data,
            **_how_to_read(piece.y, forecaster.algorithm.main_scores(piece.p)),
        )

    def _judge(self, log: Stretch, forecasts: Floats, choices: Choices | None, times: Floats, unit: Unit) -> None:
        y = log.y
        log = replace(log, p=self.forecaster.algorithm.main_scores(log.p))
        # Several attributes overlap, so those are left to the forecaster's own table.
        groups = next(iter(log.groups.values())) if log.groups and len(log.groups) == 1 else None
        for collector, p in ((self.before, log.p), (self.after, forecasts)):
            data = log.data if self.forecaster.algorithm.period is None else None
            collector.add(
                y, p, data, groups=groups, clusters=log.clusters, times=log.issued_at, sample_weight=log.weights
            )
        raw = probabilities(scores(log.p, self.scale), self.scale)
        sides = raw, scores(forecasts)
        self._savings.add(log, *sides, times, unit, choices)
        weights = np.ones(len(y)) if log.weights is None else log.weights
        self._recent += weights.sum(), *((weights * losses_of("Brier score", y, side, None)).sum() for side in sides)

        self._outcome_counts += Counter(dict(enumerate(np.bincount(y.astype(np.int64)).tolist())))
        self._outcome_runs += int(np.count_nonzero(np.diff(y, prepend=self._last_outcome)))
        self._last_outcome = int(y[-1])
        if log.issued_at is not None and log.issued_at.dtype.kind == "M":
            self._date = log.issued_at[-1].astype("datetime64[us]").item()

        # The scores' own error, on the forecaster's cells. As in its promise, every row counts alike.
        gaps = y - raw if raw.ndim == 1 else -raw
        if raw.ndim > 1:
            gaps[np.arange(len(y)), y] += 1
        cells = self.forecaster.algorithm.cells_of(raw)
        sums = np.column_stack([np.bincount(cells, column) for column in np.atleast_2d(gaps.T)])
        for cell in np.flatnonzero(sums.any(axis=1)).tolist():
            self._bias[cell] = self._bias.get(cell, 0) + sums[cell]

    def _mark(self) -> None:
        rows, before, after = self._recent.tolist()
        if rows:
            status = self.forecaster.status()
            error = float(np.abs(list(self._bias.values())).sum() / self._outcome_counts.total())
            own = status.error if status.resolved else math.nan
            self._history.append(
                Checkpoint(self._rows, error, own, status.bound, before / rows, after / rows, self._date)
            )
            self._recent[:] = 0

    def _refuse_if_sorted(self) -> None:
        counts = self._outcome_counts
        if self._outcome_runs == len(counts) and counts.total() - max(counts.values(), default=0) >= FEWEST_SORTED:
            raise InputError(SORTED)

    def result(self, period: Period | None = None) -> StreamBacktest:
        """The figures and the verdict for all the rows so far."""
        self._refuse_if_sorted()
        self._mark()
        before = self.before.audit(period)
        after = self.after.audit(period)
        reviews = None
        if self.before.running and self.after.running:
            reviews = {"before": self.before.running.review(), "after": self.after.running.review()}
        saving = self._savings.result(before, after)
        return StreamBacktest(
            before=before,
            after=after,
            forecaster=self.forecaster.status(),
            decision=reviews,
            history=tuple(self._history),
            measure=saving.measure,
            saving=saving.per_row,
            units=saving.units,
            loss_before=saving.before,
            conclusion=saving.conclusion,
            hiding=self._hiding.result() if self._hiding else None,
        )
