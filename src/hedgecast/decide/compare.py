"""Choosing among models that forecast the same outcomes."""

import itertools
import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hedgecast.calibrate.auto import AutoCalibrator
from hedgecast.calibrate.folds import Folds, folds_of, out_of_fold
from hedgecast.decide.comparison import Comparison, ModelResult, PartComparison
from hedgecast.decide.decision import Decision
from hedgecast.decide.ranking import named_columns
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Bools, Floats, Ints, Scale, aligned, as_array, floats
from hedgecast.inputs.labels import Classes, Label, is_missing
from hedgecast.inputs.matching import classes_for
from hedgecast.inputs.options import generator, whole
from hedgecast.inputs.sample import Sample, Ties, with_zero_weights, without_zero_weights
from hedgecast.measure.audit import group_codes
from hedgecast.measure.conclusions import GainConclusion, Tolerance, conclusion_of_gain, gain_that_matters
from hedgecast.measure.decomposition import decomposition_of
from hedgecast.measure.dependence import Dependence, dependence_of
from hedgecast.measure.errors import binary_views, binned_error
from hedgecast.measure.evidence import units_of
from hedgecast.measure.findings import LEVEL
from hedgecast.measure.gaps import QUARTERS
from hedgecast.measure.intervals import Estimate, allowing_for_few_events, estimate
from hedgecast.measure.periods import Period, check_period, label_ticks, period_starts
from hedgecast.measure.scores import squared_errors, surprises
from hedgecast.measure.significance import judge_rows
from hedgecast.measure.tally import Tally, run_starts


def compare(
    y: ArrayLike,
    models: Mapping[Any, ArrayLike],
    *,
    decision: Decision | None = None,
    data: Any = None,
    groups: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    times: ArrayLike | None = None,
    period: Period | None = None,
    folds: int = 5,
    seed: int | None = None,
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
    ties: Ties | None = None,
) -> Comparison:
    """Rank models by score, sharpness, miscalibration and the cost of a decision.

    Parameters
    ----------
    y : array-like of shape (n,)
        The outcomes.
    models : mapping or data frame
        Each model's forecasts, under its name: one column, or one for each class. A forecast may be missing (NaN
        or None). Two models are compared on the rows that both have, so that skipping hard rows gains nothing.
    decision : Decision, optional
        A sharp model that is badly calibrated can lose as given and win once repaired. So with a decision, models
        are ranked by its cost after a cross-validated `AutoCalibrator`.
    data : data frame or mapping, optional
        The columns that its table names.
    groups : array-like, optional
        A label for each row. The models are also compared within each group.
    clusters, times : array-like, optional
        Which rows may move together, as in `audit`. With neither, the rows are taken as independent. Calibration
        keeps each cluster in one fold or, with `times`, fits each block of time on the earlier ones.
    period : {"day", "week", "month", "year"}, optional
        With `times`, the periods within which the models are also compared. By default they suit the log.
    folds : int, default 5
        The number of folds or blocks of time for the calibration.
    seed : int, optional
        Makes the folds repeatable.
    sample_weight, scale, pos_label, classes, ties
        As in `audit`.

    Returns
    -------
    Comparison

    Raises
    ------
    InputError
        If a column or an option cannot be used.

    Examples
    --------
    >>> compare([0, 1] * 20, {"coin": [0.5] * 40, "oracle": [0.1, 0.9] * 20}).models[0].name
    'oracle'
    """
    whole(folds, "folds", 2, 100)
    rivals = {}
    for name, p in named_columns(models, "models").items():
        try:
            aligned(y=y, p=p)
            filled, present = _with_gaps_filled(p, scale)
            named = classes_for(p, y, pos_label, classes)
            everything = with_zero_weights(y, filled, sample_weight, scale, pos_label, named, ties)
            rivals[name] = _Model.of(everything, present)
        except InputError as error:
            raise InputError(f"model {name!r}: {error}") from None
    if len({model.sample.n_classes for model in rivals.values()}) != 1:
        raise InputError("models must map each model's name to its scores, all for the same classes")
    sample = rivals[name].sample
    rows = _Rows(sample.weights, dependence_of(y, everything.used_rows, clusters, times), *_events(rivals))
    check_period(period, times is not None, rows.dependence.dated)

    if decision is None and data is not None:
        raise InputError("data= gives the columns that a decision's costs name: pass decision= too")
    if decision is not None:
        amounts = decision.table.amounts_in(data, y)
        amounts = None if amounts is None else amounts[everything.used_rows]
        cut = folds_of(sample.y, rows.dependence, folds, generator(seed, "compare"))
        calibrator = AutoCalibrator(scale=sample.scale, seed=seed)
        for name, model in rivals.items():
            model.add_costs(name, decision, amounts, calibrator, cut, rows.dependence)
    order = _ranked(rivals, rows)
    first = rivals[order[0]]
    results = tuple(_result(name, rivals[name], first, rows) for name in order)

    by_group = [] if groups is None else _groups(*group_codes(groups, y, everything))
    period, by_period = _periods(rows.dependence, period)
    gaps = {name: rivals[name].excess_over(first, -1) for name in order[1:]}
    level = 1 - LEVEL / max((len(by_group) + len(by_period)) * len(gaps), 1)
    parts = [
        PartComparison(
            label, sample.take(own).n_rows, {name: rows.estimate(*gap, own, level) for name, gap in gaps.items()}
        )
        for label, own in by_group + by_period
    ]

    ways = rows.dependence.totals(np.nan_to_num(first.losses[0]), rows.weights).independent_units()
    units = units_of(ways, rows.dependence.n_clusters)
    return Comparison(
        rows=_rows_with_any(sample, [model.losses[0] for model in rivals.values()]),
        models=results,
        units=units,
        cost_rows=_rows_with_any(sample, [model.losses[-1] for model in rivals.values()]) if decision else None,
        groups=tuple(sorted(parts[: len(by_group)], key=lambda part: (not part.better, -part.rows, str(part.label)))),
        periods=tuple(parts[len(by_group) :]),
        period=period,
        conclusion=_conclusion(results, rows.rate),
    )


def _events(models: dict[Any, "_Model"]) -> tuple[Ints | None, float]:
    """For two outcomes, those; and the rate of a yes that the models expect on average."""
    samples = [model.sample.take(model.present) for model in models.values()]
    if samples[0].n_classes > 2:
        return None, 0.5
    return next(iter(models.values())).sample.y, float(np.mean([s.mean(s.as_probabilities().p) for s in samples]))


def _conclusion(results: tuple[ModelResult, ...], rate: float) -> GainConclusion:
    """The first model is better only if it is better than every other."""
    first, *others = results
    by_cost = first.calibrated_cost is not None
    matters = gain_that_matters("cost" if by_cost else "Brier score", first.calibrated_cost or 0.0, rate)
    found = {conclusion_of_gain(each.calibrated_cost_gap or each.brier_gap, matters) for each in others}
    if "cannot tell" in found or not found:
        return "cannot tell"
    return "better" if found == {"better"} else "no gain that matters"


@dataclass(frozen=True)
class _Rows:
    """What all the models share. In a column of values, NaN marks a row that has none.

    `y` has the outcomes, if there are two, and `rate` is that of a yes as forecast.
    """

    weights: Floats | None
    dependence: Dependence
    y: Ints | None
    rate: float

    def mean_and_weight(self, values: Floats) -> tuple[float, float]:
        known = ~np.isnan(values)
        weights = known * (1.0 if self.weights is None else self.weights)
        total = float(weights.sum())
        return float(np.where(known, values, 0) @ weights) / (total or 1), total

    def estimate(
        self, values: Floats, swings: Floats | None = None, among: Ints | None = None, level: float = 0.95
    ) -> Estimate:
        rows: NDArray[Any] = ~np.isnan(values) if among is None else among[~np.isnan(values[among])]
        if not len(values[rows]):
            return Estimate(math.nan, math.nan, math.nan)
        weights = None if self.weights is None else self.weights[rows]
        dependence = self.dependence.take(rows)
        found = estimate(values[rows], weights, dependence, level)
        if swings is None or self.y is None:
            return found
        rarer = self.y[rows] if self.rate < 0.5 else 1 - self.y[rows]
        return allowing_for_few_events(found, swings[rows], rarer, weights, dependence, level)


@dataclass(frozen=True)
class _Model:
    """`losses` are each row's squared error and, with a decision, its cost as given and its cost once calibrated.

    For two outcomes, `rises` says by how much each of those is higher under a yes than under a no.
    """

    sample: Sample
    present: Bools
    losses: list[Floats]
    rises: list[Floats]

    def excess_over(self, other: "_Model", which: int) -> tuple[Floats, Floats | None]:
        """Each row's excess in one of the losses, and its standard deviation by the two models' own forecasts."""
        excess = self.losses[which] - other.losses[which]
        if not self.rises:
            return excess, None
        p = (self.sample.as_probabilities().p + other.sample.as_probabilities().p) / 2
        return excess, (self.rises[which] - other.rises[which]) * np.sqrt(p * (1 - p))

    @classmethod
    def of(cls, everything: Sample, present: Bools) -> "_Model":
        sample = without_zero_weights(everything)
        present = present[everything.used_rows]
        if not present.any():
            raise InputError("it has no forecasts")
        rises = [1 - 2 * sample.as_probabilities().p] if sample.n_classes == 2 else []
        return cls(sample, present, [np.where(present, squared_errors(sample), np.nan)], rises)

    def add_costs(
        self,
        name: Any,
        decision: Decision,
        amounts: Floats | None,
        calibrator: AutoCalibrator,
        folds: Folds,
        dependence: Dependence,
    ) -> None:
        own = self.sample.take(self.present)
        folds = replace(folds, number=folds.number[self.present])
        judged = folds.judged
        if not judged.any():
            warnings.warn(
                f"the rows of {name!r} lie in one cluster or block of time, so it is left uncalibrated", stacklevel=3
            )
        given = own.as_probabilities().p
        calibrated = out_of_fold(calibrator, own, folds, dependence.take(self.present)) if judged.any() else given
        judged = judged if judged.any() else ~judged
        for p in (given, calibrated):
            costs = np.full(len(self.sample), np.nan)
            places = np.flatnonzero(self.present)[judged]
            own_amounts = None if amounts is None else amounts[places]
            costs[places] = decision.costs_of(own.y[judged], p[judged], own_amounts)
            self.losses.append(costs)
            if self.rises:
                no, yes = (decision.costs_of(np.full(len(places), y), p[judged], own_amounts) for y in (0, 1))
                self.rises.append(np.zeros(len(costs)))
                self.rises[-1][places] = yes - no


def _with_gaps_filled(p: ArrayLike, scale: Scale) -> tuple[Floats, Bools]:
    """The forecasts with a harmless one in each empty row, and which rows had their own."""
    array = as_array(p, "p")
    if array.dtype.kind == "O":
        array = np.where(np.vectorize(is_missing, otypes=[bool])(array), np.nan, array)
    values = np.atleast_1d(floats(array, "p")).copy()
    table = values.reshape(len(values), -1)
    present = np.asarray(~np.isnan(table).all(axis=1))
    table[~present] = {"percent": 100 / table.shape[1], "odds": table.shape[1]}.get(scale, 1 / table.shape[1])
    return values, present


def _ranked(models: dict[Any, _Model], rows: _Rows) -> list[Any]:
    """The names, best first. Ties in cost go by the Brier score."""
    names = list(models)

    def standings(which: int) -> Floats:
        losses = [model.losses[which] for model in models.values()]
        if all(np.array_equal(np.isnan(loss), np.isnan(losses[0])) for loss in losses):
            return np.array([rows.mean_and_weight(loss)[0] for loss in losses])
        # Find the levels whose differences best fit each pair's mean difference on the rows that it shares.
        shared = np.zeros((len(names), len(names)))
        excess = np.zeros(len(names))
        for a, b in itertools.combinations(range(len(names)), 2):
            gap, weight = rows.mean_and_weight(losses[a] - losses[b])
            shared[a, b] = shared[b, a] = weight
            excess[[a, b]] += gap * weight, -gap * weight
        return np.asarray(np.linalg.lstsq(np.diag(shared.sum(axis=1)) - shared, excess, rcond=None)[0])

    return [names[place] for place in np.lexsort((standings(0), standings(-1)))]


def _result(name: Any, model: _Model, first: _Model, rows: _Rows) -> ModelResult:
    own = model.sample.take(model.present)
    parts = decomposition_of(own, "brier", "isotonic")
    gaps = [rows.estimate(*model.excess_over(first, which)) for which in range(len(model.losses))]
    log_loss = own.mean(surprises(own))
    result = ModelResult(name, parts.score, gaps[0], log_loss, parts.sharpness, parts.miscalibration, rows=own.n_rows)
    result = replace(result, miscalibrated=_is_miscalibrated(own, rows.dependence.take(model.present)))
    if len(gaps) == 1:
        return result
    _, before, after = model.losses
    return replace(
        result,
        cost=rows.mean_and_weight(before)[0],
        cost_gap=gaps[1],
        calibrated_cost=rows.mean_and_weight(after)[0],
        calibrated_cost_gap=gaps[2],
        calibration_gain=rows.estimate(before - after),
    )


def _is_miscalibrated(sample: Sample, dependence: Dependence) -> bool:
    """Whether a model's gap is both more than noise, and large enough to matter as it stands."""
    (view,) = binary_views(sample.as_probabilities(), "top-label")
    tally = Tally.of(view)
    if binned_error(tally.pooled(tally.quantile_starts(QUARTERS))) <= Tolerance().overall(tally.mean_score):
        return False
    return judge_rows(view, tally, dependence).p_value < LEVEL


def _rows_with_any(sample: Sample, losses: list[Floats]) -> int:
    return sample.take(np.asarray(~np.isnan(losses).all(axis=0))).n_rows


def _rows_by_code(codes: Ints) -> list[Ints]:
    order = np.argsort(codes, kind="stable")
    return np.split(order, run_starts(codes[order])[1:])


def _groups(labels: list[Any], codes: Ints) -> list[tuple[Any, Ints]]:
    """Each group's label and rows."""
    return [(labels[codes[own[0]]], own) for own in _rows_by_code(codes)]


def _periods(dependence: Dependence, period: Period | None) -> tuple[Period | None, list[tuple[Any, Ints]]]:
    """The kind of period, and each one's start and rows."""
    if dependence.ticks is None or dependence.tick_starts is None:
        return None, []
    kind, labels = label_ticks(dependence.tick_starts, dependence.dated, period)
    distinct, codes = np.unique(labels, return_inverse=True)
    starts = period_starts(distinct, dependence.dated)
    each = _rows_by_code(codes[dependence.ticks.codes])
    return kind, list(zip(starts, each, strict=True))
