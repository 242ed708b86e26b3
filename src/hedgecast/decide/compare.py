"""Choosing among models that forecast the same outcomes."""

import itertools
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.backtesting.concluding import Gain, conclusion_of_gains
from hedgecast.backtesting.runner import Backtest, Policy
from hedgecast.calibrate.auto import AutoCalibrator
from hedgecast.calibrate.folds import Folds, cut_into_folds, out_of_fold
from hedgecast.decide.comparison import Comparison, ModelResult, PartComparison
from hedgecast.decide.decision import Decision
from hedgecast.decide.quantile_comparison import QuantileComparison, compare_quantiles
from hedgecast.decide.ranking import named_columns
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Bools, Floats, Ints, Scale, aligned, as_array, even_chance, floats
from hedgecast.inputs.labels import Classes, Label, is_missing
from hedgecast.inputs.matching import classes_for
from hedgecast.inputs.options import generator, whole
from hedgecast.inputs.sample import Sample, Ties, with_zero_weights, without_zero_weights
from hedgecast.inputs.spans import Period
from hedgecast.inputs.times import Delay, delay_in_seconds, moments
from hedgecast.inputs.trials import Trials
from hedgecast.measure.audit import group_codes
from hedgecast.measure.conclusions import LEVEL, Tolerance
from hedgecast.measure.decomposition import decomposition_of
from hedgecast.measure.dependence import Dependence, dependence_of
from hedgecast.measure.errors import binary_views, binned_error
from hedgecast.measure.evidence import units_of
from hedgecast.measure.gaps import QUARTERS
from hedgecast.measure.periods import check_period, label_ticks, period_starts
from hedgecast.measure.quantile_audit import check_kind
from hedgecast.measure.scores import squared_errors, surprises
from hedgecast.measure.significance import judge_rows
from hedgecast.measure.tally import Tally, run_starts
from hedgecast.saving import require


@overload
def compare(y: ArrayLike | Trials, models: Any, *, levels: None = None, **options: Any) -> Comparison: ...
@overload
def compare(y: ArrayLike, models: Any, *, levels: ArrayLike, **options: Any) -> QuantileComparison: ...
def compare(  # type: ignore[misc]
    y: ArrayLike | Trials,
    models: Mapping[Any, ArrayLike],
    *,
    levels: ArrayLike | None = None,
    decision: Any = None,
    data: Any = None,
    groups: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    times: ArrayLike | None = None,
    period: Period | None = None,
    delay: Delay = 0,
    folds: int = 5,
    seed: int | None = None,
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
    ties: Ties | None = None,
) -> Comparison | QuantileComparison:
    """Rank models by score, sharpness, miscalibration and the cost of a decision.

    Parameters
    ----------
    y : array-like of shape (n,)
        The outcomes.
    models : mapping or data frame
        Each model's forecasts, under its name: one column, or one for each class. A forecast may be missing (NaN
        or None). Two models are compared on the rows that both have, so that skipping hard rows gains nothing.
    levels : array-like, optional
        For a quantity: the level of each column of a model's quantiles. They are ranked as given, by pinball loss or
        by a decision's cost, on the rows that they all have. The result is a `QuantileComparison`.
    decision : Decision, optional
        A sharp model that is badly calibrated can lose as given and win once repaired. So with a decision, models
        are ranked by its cost after a cross-validated `AutoCalibrator`.
    data : data frame or mapping, optional
        The columns that its table names.
    groups : array-like, optional
        A label for each row. The models are also compared within each group.
    clusters, times : array-like, optional
        Which rows may move together, as in `audit`. With neither, their order tells. Calibration
        keeps each cluster in one fold or, with `times`, fits each block of time on the earlier ones.
    period : {"day", "week", "month", "year"}, optional
        With `times`, the periods within which the models are also compared. By default they suit the log.
    delay : int or timedelta, default 0
        An outcome is known once this many more rows have been forecast or, with dates in `times`, after this length of
        time. No calibration uses it sooner. Without `times`, the rows must then run oldest first.
    folds : int, default 5
        The number of folds or blocks of time for the calibration.
    seed : int, optional
        Makes the folds repeatable.
    sample_weight, scale, pos_label, classes, ties
        As in `audit`.

    References
    ----------
    Diebold and Mariano 1995, "Comparing predictive accuracy".

    Examples
    --------
    >>> compare([0, 1] * 20, {"coin": [0.5] * 40, "oracle": [0.1, 0.9] * 20}).models[0].name
    'oracle'
    """
    check_kind(levels, decision, scale, groups=groups, period=period, pos_label=pos_label, classes=classes, ties=ties)
    if levels is not None:
        return compare_quantiles(y, models, levels, decision, data, clusters, times, sample_weight)
    whole(folds, "folds", 2, 100)
    seconds = delay_in_seconds(delay, times, "times")
    rows_late = 0 if seconds is not None else whole(delay, "delay")
    require(
        not (rows_late and isinstance(y, Trials)), "a delay counts rows, so with counts give it as a length of time"
    )
    if rows_late and times is None:
        times = np.arange(len(np.atleast_1d(np.asarray(y))))
    rivals = {}
    for name, p in named_columns(models, "models").items():
        try:
            aligned(y=y, p=p)
            filled, present = _with_gaps_filled(p, scale)
            named = classes_for(p, y, pos_label, classes)
            everything = with_zero_weights(y, filled, sample_weight, scale, pos_label, named, ties)
            rivals[name] = _Model.of(name, everything, present)
        except InputError as error:
            raise InputError(f"model {name!r}: {error}") from None
    if len({model.sample.n_classes for model in rivals.values()}) != 1:
        raise InputError("models must map each model's name to its scores, all for the same classes")
    sample = rivals[name].sample
    rate = _mean_forecast(list(rivals.values()))
    dependence = dependence_of(y, everything.used_rows, clusters, times).noticing(
        *(model.sample for model in rivals.values())
    )
    sources: Ints | slice = slice(None)
    if decision is not None:
        sample, dependence, cut, sources = cut_into_folds(sample, dependence, folds, generator(seed, "compare"))
        rivals = {name: model.like(sample, sources) for name, model in rivals.items()}
    rarer = None if sample.n_classes > 2 else sample.y if rate < 0.5 else 1 - sample.y
    backtest = Backtest(sample.weights, dependence, rarer=rarer)
    check_period(period, times is not None, dependence.dated)

    if decision is None and data is not None:
        raise InputError("data= gives the columns that a decision's costs name: pass decision= too")
    if decision is not None:
        amounts = decision.table.amounts_in(data, y)
        amounts = None if amounts is None else amounts[everything.used_rows][sources]
        if delay:
            issued = moments(times, "times")[0][everything.used_rows]
            cut = cut.delayed(issued, rows_late) if seconds is None else cut.late_by(issued, seconds)
            length = f"{rows_late:,} rows" if rows_late else delay
            require(cut.judged.any(), f"with a delay of {length}, no outcome is known in time to calibrate on")
        calibrator = AutoCalibrator(scale=sample.scale, seed=seed)
        for model in rivals.values():
            model.add_costs(decision, amounts, calibrator, cut, dependence)
    ranked = _ranked(list(rivals.values()), backtest)
    first, *others = ranked
    results = tuple(_result(model, first, backtest) for model in ranked)

    by_group = [] if groups is None else _groups(*group_codes(groups, y, everything), sources)
    period, by_period = _periods(dependence, period)
    level = 1 - LEVEL / max((len(by_group) + len(by_period)) * len(others), 1)

    def within(label: Any, own: Ints) -> PartComparison:
        gaps = {model.brier.name: backtest.gap(model.ranking, first.ranking, own, level) for model in others}
        return PartComparison(label, sample.take(own).n_rows, gaps)

    in_groups = [within(*group) for group in by_group]
    ways = dependence.totals(np.nan_to_num(first.brier.losses), sample.weights).independent_units()
    terms = results[0].calibrated_cost or 0.0, "cost" if decision else "Brier score", rate
    return Comparison(
        rows=_rows_with_any(sample, [model.brier for model in ranked]),
        models=results,
        units=units_of(ways, dependence.n_clusters, dependence.from_order),
        cost_rows=_rows_with_any(sample, [model.ranking for model in ranked]) if decision else None,
        groups=tuple(sorted(in_groups, key=lambda part: (not part.better, -part.rows, str(part.label)))),
        periods=tuple(within(*each) for each in by_period),
        period=period,
        conclusion=conclusion_of_gains(
            Gain(each.calibrated_cost_gap or each.brier_gap, *terms) for each in results[1:]
        ),
    )


def _mean_forecast(models: list["_Model"]) -> float:
    """The rate of a yes that the models expect on average, or a half for more than two outcomes."""
    samples = [model.sample.take(model.present) for model in models]
    return 0.5 if samples[0].n_classes > 2 else float(np.mean([s.mean(s.as_probabilities().p) for s in samples]))


@dataclass
class _Model:
    """A model as a policy in each measure: its squared error and, with a decision, its cost before and after a fit."""

    sample: Sample
    present: Bools
    brier: Policy
    cost: Policy | None = None
    calibrated_cost: Policy | None = None

    @classmethod
    def of(cls, name: Any, everything: Sample, present: Bools) -> "_Model":
        return cls.of_ready(name, without_zero_weights(everything), present[everything.used_rows])

    @classmethod
    def of_ready(cls, name: Any, sample: Sample, present: Bools) -> "_Model":
        if not present.any():
            raise InputError("it has no forecasts")
        brier = Policy(name, np.where(present, squared_errors(sample), np.nan))
        if sample.n_classes == 2:
            p = sample.as_probabilities().p
            brier = replace(brier, p=p, rises=1 - 2 * p)
        return cls(sample, present, brier)

    def like(self, cut: Sample, sources: Ints | slice) -> "_Model":
        """The same model, with its counts dealt among the folds as those of another have been."""
        if isinstance(sources, slice):
            return self
        return self.of_ready(self.brier.name, self.sample.with_counts(sources, cut.sizes), self.present[sources])

    @property
    def ranking(self) -> Policy:
        """The measure that ranks the models."""
        return self.calibrated_cost or self.brier

    def add_costs(
        self,
        decision: Decision,
        amounts: Floats | None,
        calibrator: AutoCalibrator,
        folds: Folds,
        dependence: Dependence,
    ) -> None:
        own = self.sample.take(self.present)
        folds = folds.take(self.present)
        judged = folds.judged
        given = own.as_probabilities().p
        if judged.any():
            calibrated = out_of_fold(calibrator, own, folds, dependence.take(self.present))
        else:
            problem = "lie in one cluster or block of time, or are known too late"
            warnings.warn(f"the rows of {self.brier.name!r} {problem}, so it is left uncalibrated", stacklevel=4)
            calibrated = given
            judged = ~judged
        places = np.flatnonzero(self.present)[judged]

        def costs(y: Ints, p: Floats) -> Floats:
            found = np.full(len(self.sample), np.nan)
            found[places] = decision.costs_of(y, p[judged], None if amounts is None else amounts[places])
            return found

        def acting_on(p: Floats) -> Policy:
            noes = np.zeros(len(places), np.int64)
            rises = None if own.n_classes > 2 else costs(noes + 1, p) - costs(noes, p)
            return replace(self.brier, losses=costs(own.y[judged], p), rises=rises)

        self.cost = acting_on(given)
        self.calibrated_cost = acting_on(calibrated)


def _with_gaps_filled(p: ArrayLike, scale: Scale) -> tuple[Floats, Bools]:
    """The forecasts with a harmless one in each empty row, and which rows had their own."""
    array = as_array(p, "p")
    if array.dtype.kind == "O":
        array = np.where(np.vectorize(is_missing, otypes=[bool])(array), np.nan, array)
    values = np.atleast_1d(floats(array, "p")).copy()
    table = values.reshape(len(values), -1)
    present = np.asarray(~np.isnan(table).all(axis=1))
    table[~present] = even_chance(scale, table.shape[1])
    return values, present


def _ranked(models: list[_Model], backtest: Backtest) -> list[_Model]:
    """The models, best first. Ties in cost go by the Brier score."""

    def levels(policies: list[Policy]) -> Floats:
        losses = [policy.losses for policy in policies]
        if all(np.array_equal(np.isnan(loss), np.isnan(losses[0])) for loss in losses):
            return np.array([backtest.mean_and_weight(loss)[0] for loss in losses])
        # Find the levels whose differences best fit each pair's mean difference on the rows that it shares.
        shared = np.zeros((len(models), len(models)))
        excess = np.zeros(len(models))
        for a, b in itertools.combinations(range(len(models)), 2):
            gap, weight = backtest.mean_and_weight(losses[a] - losses[b])
            shared[a, b] = shared[b, a] = weight
            excess[[a, b]] += gap * weight, -gap * weight
        return np.asarray(np.linalg.lstsq(np.diag(shared.sum(axis=1)) - shared, excess, rcond=None)[0])

    order = np.lexsort((levels([model.brier for model in models]), levels([model.ranking for model in models])))
    return [models[place] for place in order]


def _result(model: _Model, first: _Model, backtest: Backtest) -> ModelResult:
    own = model.sample.take(model.present)
    parts = decomposition_of(own, "brier", "isotonic")
    result = ModelResult(
        model.brier.name,
        brier=parts.score,
        brier_gap=backtest.gap(model.brier, first.brier),
        log_loss=own.mean(surprises(own)),
        sharpness=parts.sharpness,
        miscalibration=parts.miscalibration,
        rows=own.n_rows,
        miscalibrated=_is_miscalibrated(own, backtest.dependence.take(model.present)),
    )
    if model.cost is None or first.cost is None:
        return result
    return replace(
        result,
        cost=backtest.mean_and_weight(model.cost.losses)[0],
        cost_gap=backtest.gap(model.cost, first.cost),
        calibrated_cost=backtest.mean_and_weight(model.ranking.losses)[0],
        calibrated_cost_gap=backtest.gap(model.ranking, first.ranking),
        calibration_gain=backtest.estimate(model.cost.losses - model.ranking.losses),
    )


def _is_miscalibrated(sample: Sample, dependence: Dependence) -> bool:
    """Whether a model's gap is both more than noise, and large enough to matter as it stands."""
    (view,) = binary_views(sample.as_probabilities(), "top-label")
    tally = Tally.of(view)
    if binned_error(tally.pooled(tally.quantile_starts(QUARTERS))) <= Tolerance().overall(tally.mean_score):
        return False
    return judge_rows(view, tally, dependence).p_value < LEVEL


def _rows_with_any(sample: Sample, policies: list[Policy]) -> int:
    return sample.take(np.asarray(~np.isnan([policy.losses for policy in policies]).all(axis=0))).n_rows


def _rows_by_code(codes: Ints) -> list[Ints]:
    order = np.argsort(codes, kind="stable")
    return np.split(order, run_starts(codes[order])[1:])


def _groups(labels: list[Any], codes: Ints, sources: Ints | slice) -> list[tuple[Any, Ints]]:
    """Each group's label and rows, where those come from these `sources`."""
    codes = codes[sources]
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
