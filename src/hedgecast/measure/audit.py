"""Every measure in one result, from rows in memory or from a `Summary`."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.inputs import limits
from hedgecast.inputs.arrays import Floats, Ints, Scale, aligned
from hedgecast.inputs.labels import Classes, Label, factorize
from hedgecast.inputs.sample import Sample, with_zero_weights, without_zero_weights
from hedgecast.measure import verdict
from hedgecast.measure.costs import CostCurve, costs_of
from hedgecast.measure.decomposition import Decomposition, decomposition_of, split
from hedgecast.measure.display import MOST_ROWS, Block, Grid, Reported, figure
from hedgecast.measure.errors import binary_views, binned_error, pooled
from hedgecast.measure.ranking import area_and_ties
from hedgecast.measure.reliability import ReliabilityCurve, curve_of, largest_gap
from hedgecast.measure.scores import squared_errors, surprises
from hedgecast.measure.significance import CalibrationTest, bonferroni, kuiper
from hedgecast.measure.smooth import smooth_error
from hedgecast.measure.tally import Tally, run_starts

BINS = 15
ROWS_A_BIN = 20


@dataclass(frozen=True)
class GroupAudit:
    """One group's figures. `p_value` is corrected for the number of groups."""

    label: Any
    rows: int
    mean_forecast: float
    base_rate: float
    calibration_error: float
    brier: float
    p_value: float


@dataclass(frozen=True)
class DecisionCost:
    """The mean `cost` of best-responding to the forecasts, and how much of it is `avoidable`.

    That is what the best thresholds in hindsight would have saved or, for three classes or more, the swap regret.
    """

    cost: float
    avoidable: float
    thresholds: tuple[float, ...] = ()


@dataclass(frozen=True)
class Binning:
    """The error that a `Summary`'s bins add.

    Scores moved by at most `width`. Sharpness and miscalibration are each understated by at most `sharpness`,
    and the AUC is off by at most `auc`. Both scores, the uncertainty and the calibration error are exact.
    """

    width: float
    sharpness: float
    auc: float


class Priced(Protocol):
    """What an audit needs of a `Decision`, which lives in a higher layer."""

    def _cost_of(self, tally: Tally | None, sample: Sample | None) -> DecisionCost: ...


@dataclass(frozen=True, repr=False, eq=False)
class Audit(Reported):
    """How far some probabilities can be trusted. `verdict` says it in words, and `next_step` what to do.

    `calibration_error` is the ℓ1 error on 15 uniform bins, and `noise_floor` is about what a perfectly
    calibrated model would show on these rows. `error_bound` is `calibration_error_bound` on the bins of `curve`.
    `miscalibration`, `sharpness` and `uncertainty` decompose `brier`. For three classes or more, the errors,
    rates and curves are of the top label, and `test` covers the top label and each class.
    `groups` come worst first: those whose test rejects, then by error.
    """

    verdict: str
    next_step: str
    miscalibrated: bool
    rows: int
    n_classes: int
    base_rate: float
    mean_forecast: float
    brier: float
    log_loss: float
    auc: float
    calibration_error: float
    noise_floor: float
    debiased_l2_error: float
    smooth_calibration_error: float
    error_bound: float
    miscalibration: float
    sharpness: float
    uncertainty: float
    log_loss_parts: Decomposition | None
    test: CalibrationTest
    curve: ReliabilityCurve
    costs: CostCurve
    groups: tuple[GroupAudit, ...]
    decision: DecisionCost | None
    binning: Binning | None
    _spread: Tally = field(compare=False)

    _title = "Calibration audit"

    def _blocks(self) -> list[Block]:
        details = self._group_table() + self._cost_note() + self._binning_note()
        return [f"{self.verdict} {self.next_step}", figures({"Value": self}), *details]

    def _group_table(self) -> list[Block]:
        header = ["Group", "Rows", "Forecast", "Observed", "Error", "Brier", "p-value"]
        rows = [
            [
                verdict.group_name(g.label),
                *list(vars(g).values())[1:-1],
                "< 0.001" if g.p_value < 0.001 else f"{g.p_value:.3f}",
            ]
            for g in self.groups[:MOST_ROWS]
        ]
        some = f" ({MOST_ROWS} of {len(self.groups):,})" if len(self.groups) > MOST_ROWS else ""
        return [Grid(f"Groups, worst first{some}", header, rows)] if rows else []

    def _cost_note(self) -> list[Block]:
        if self.decision is None:
            return []
        cost = self.decision.cost
        return [
            f"Acting on these forecasts {'costs' if cost >= 0 else 'gains'} {figure(abs(cost))} a row. "
            f"In hindsight, miscalibration lost {figure(self.decision.avoidable)} a row."
        ]

    def _binning_note(self) -> list[Block]:
        if self.binning is None:
            return []
        return [
            f"Scores were binned, to within {figure(self.binning.width)}. The Brier score, log loss and "
            "calibration error are exact. Sharpness and miscalibration may each be up to "
            f"{figure(self.binning.sharpness)} higher, and the AUC is within {figure(self.binning.auc)}. "
            "The rest are computed on the bins."
        ]


def figures(audits: dict[str, Audit]) -> Grid:
    """The main figures of one audit, or of several side by side."""
    top = "" if next(iter(audits.values())).n_classes == 2 else ", top label"
    labels = {
        "rows": "Rows",
        "mean_forecast": f"Mean forecast{top}",
        "base_rate": f"Observed rate{top}",
        "calibration_error": f"Calibration error{top}",
        "noise_floor": "… expected from noise alone",
        "smooth_calibration_error": "Smooth calibration error",
        "error_bound": "Largest gap, at most (95%)",
        "log_loss": "Log loss",
        "brier": "Brier score",
        "uncertainty": "… uncertainty",
        "sharpness": "… less sharpness",
        "miscalibration": "… plus miscalibration",
        "auc": "AUC",
    }
    return Grid(
        "", ["", *audits], [[label, *(getattr(a, name) for a in audits.values())] for name, label in labels.items()]
    )


def audit(
    y: ArrayLike,
    p: ArrayLike,
    *,
    groups: ArrayLike | None = None,
    decision: Priced | None = None,
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
) -> Audit:
    """Measure everything, and say in words whether the miscalibration is real or could be sampling noise.

    `groups` gives each row a label, for results by group. With a `Decision`, the result says what
    miscalibration costs. The test and the bounds assume independent rows.

    >>> audit([0, 1] * 100, [0.9] * 200).miscalibrated
    True
    """
    everything = with_zero_weights(y, p, sample_weight, scale, pos_label, classes)
    given = without_zero_weights(everything)
    sample = given.as_probabilities()
    errors = squared_errors(sample)
    (view,) = binary_views(sample, "top-label")
    parts = []
    if groups is not None:
        labels, codes = group_codes(groups, y, everything)
        order = np.argsort(codes, kind="stable")
        for rows in np.split(order, run_starts(codes[order])[1:]):
            group = view.take(rows)
            parts.append((labels[codes[rows[0]]], len(rows), group.mean(errors[rows]), Tally.of(group)))
    several = sample.n_classes > 2
    evidence = Evidence(
        rows=len(sample),
        brier=sample.mean(errors),
        log_loss=given.mean(surprises(given)),
        main=Tally.of(view),
        classes=[Tally.of(sample.one_against_rest(k)) for k in range(sample.n_classes) if several],
        groups=parts,
        log_loss_parts=decomposition_of(given, "log", "isotonic") if several else None,
    )
    return evidence.audit(decision._cost_of(None if several else evidence.main, sample) if decision else None)


def group_codes(groups: Any, y: Any, rows: Sample) -> tuple[list[Any], Ints]:
    """The labels, and the place among them of each row that has weight."""
    aligned(y=y, groups=groups)
    labels, codes = factorize(groups, "groups")
    limits.within(len(labels), limits.GROUPS, "groups", "merge the small ones")
    return labels, codes if rows.weights is None else codes[rows.weights > 0]


@dataclass(frozen=True)
class Evidence:
    """All that an audit is computed from. A group is its label, rows, Brier score and tally."""

    rows: int
    brier: float
    log_loss: float
    main: Tally
    classes: list[Tally]
    groups: list[tuple[Any, int, float, Tally]]
    log_loss_parts: Decomposition | None = None

    def audit(self, decision: DecisionCost | None, width: float | None = None) -> Audit:
        """`width` is that of the widest bin, if the tallies are binned."""
        main, each = self.main, self.classes or [self.main]
        levels = [tally.isotonic() for tally in each]
        parts = split(self.brier, levels, "brier")
        log_parts = self.log_loss_parts if self.classes else split(self.log_loss, levels, "log")
        bins = pooled(main, BINS, "uniform")
        curve = curve_of(pooled(main, _curve_bins(main), "quantile"), 0.95)
        test = kuiper(main)
        if self.classes:
            test = bonferroni([test, bonferroni([kuiper(tally) for tally in self.classes])])
        area, ties = area_and_ties(each)
        groups = self._groups()
        facts = verdict.Facts(
            n_classes=len(self.classes) or 2,
            p_value=test.p_value,
            error=binned_error(bins),
            noise_floor=_noise_floor(bins),
            curve=curve,
            parts=[parts, *filter(None, [log_parts])],
            failing=[group.label for group in groups if group.p_value < verdict.LEVEL],
        )
        binning = None
        if width is not None:
            sharpest = split(self.brier, [_best_case(tally).isotonic() for tally in each], "brier")
            binning = Binning(width, max(sharpest.sharpness - parts.sharpness, 0.0), ties)
        return Audit(
            *verdict.judge(facts),
            miscalibrated=test.p_value < verdict.LEVEL,
            rows=self.rows,
            n_classes=facts.n_classes,
            base_rate=main.base_rate,
            mean_forecast=bins.mean_score,
            brier=self.brier,
            log_loss=self.log_loss,
            auc=area,
            calibration_error=facts.error,
            noise_floor=facts.noise_floor,
            debiased_l2_error=binned_error(bins, "l2", debias=True),
            smooth_calibration_error=smooth_error(main),
            error_bound=largest_gap(curve),
            miscalibration=parts.miscalibration,
            sharpness=parts.sharpness,
            uncertainty=parts.uncertainty,
            log_loss_parts=log_parts,
            test=test,
            curve=curve,
            costs=costs_of(main, main.isotonic() if self.classes else levels[0]),
            groups=groups,
            decision=decision,
            binning=binning,
            _spread=pooled(main, 2000, "quantile"),
        )

    def _groups(self) -> tuple[GroupAudit, ...]:
        found = [
            GroupAudit(
                label,
                rows,
                tally.mean_score,
                tally.base_rate,
                binned_error(pooled(tally, BINS, "uniform")),
                brier,
                min(kuiper(tally).p_value * len(self.groups), 1.0),
            )
            for label, rows, brier, tally in self.groups
        ]
        return tuple(sorted(found, key=lambda g: (g.p_value >= verdict.LEVEL, -g.calibration_error, str(g.label))))


def _curve_bins(tally: Tally) -> int:
    rows = tally.weight.sum() ** 2 / tally.square.sum()
    return int(np.clip(rows / ROWS_A_BIN + 1e-9, 3, BINS))


def _noise_floor(bins: Tally) -> float:
    """The mean absolute gap of a calibrated bin: the normal's, or at most that of a single rare event."""
    variance: Floats = bins.score * (1 - bins.score)
    return float(np.average(np.minimum(np.sqrt(2 / np.pi * variance / bins.rows), 2 * variance), weights=bins.weight))


def _best_case(tally: Tally) -> Tally:
    """The sharpest rows that these bins could hold: in each, every negative scored below every positive."""
    weight = np.column_stack((tally.weight - tally.positive, tally.positive)).ravel()
    positive = weight * (np.arange(len(weight)) % 2)
    kept = weight > 0
    return Tally(np.repeat(tally.score, 2)[kept], weight[kept], positive[kept], weight[kept])
