"""Choosing among models that forecast the same outcomes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.calibrate.auto import AutoCalibrator, out_of_fold, stratified_folds
from hedgecast.decide.decision import Decision
from hedgecast.decide.ranking import named_columns
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, Ints, Scale, aligned
from hedgecast.inputs.labels import Classes, Label
from hedgecast.inputs.options import generator, whole
from hedgecast.inputs.sample import Sample, with_zero_weights, without_zero_weights
from hedgecast.inputs.times import moments
from hedgecast.measure.decomposition import decomposition_of
from hedgecast.measure.display import Block, Grid, Shown
from hedgecast.measure.intervals import Estimate, estimate
from hedgecast.measure.scores import squared_errors, surprises


@dataclass(frozen=True)
class ModelResult:
    """One model's figures. Each `_gap` is its excess over the first-ranked model, paired row by row.

    The costs are None without a decision. `calibration_gain` is `cost − calibrated_cost`.
    """

    name: Any
    brier: float
    brier_gap: Estimate
    log_loss: float
    sharpness: float
    miscalibration: float
    cost: float | None = None
    cost_gap: Estimate | None = None
    calibrated_cost: float | None = None
    calibrated_cost_gap: Estimate | None = None
    calibration_gain: Estimate | None = None


@dataclass(frozen=True, repr=False)
class Comparison(Shown):
    """`models`, best first: by the cost after calibration if there is a decision, and otherwise by Brier score."""

    verdict: str
    rows: int
    models: tuple[ModelResult, ...]

    def _blocks(self) -> list[Block]:
        scores = [[m.name, m.brier, m.brier_gap, m.log_loss, m.sharpness, m.miscalibration] for m in self.models]
        header = ["Model", "Brier", "Gap to first", "Log loss", "Sharpness", "Miscalibration"]
        blocks: list[Block] = [
            self.verdict,
            Grid(f"Scores on {self.rows:,} rows, with paired 95% intervals", header, scores),
        ]
        if self.models[0].cost is not None:
            costs = [
                [m.name, m.cost, m.cost_gap, m.calibrated_cost, m.calibrated_cost_gap, m.calibration_gain]
                for m in self.models
            ]
            header = ["Model", "As given", "Gap to first", "Calibrated", "Gap to first", "Calibration gains"]
            blocks.append(Grid("The decision's cost a row", header, costs))
        return blocks


def compare(
    y: ArrayLike,
    models: Mapping[Any, ArrayLike],
    *,
    decision: Decision | None = None,
    times: ArrayLike | None = None,
    folds: int = 5,
    seed: int | None = None,
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
) -> Comparison:
    """Rank models, given as a mapping or a data frame, by score, sharpness, miscalibration and decision cost.

    A sharp model that is badly calibrated can lose as given and win once repaired, so with a `decision` each is
    also costed after cross-validated `AutoCalibrator`. For rows from a stream, pass their `times`: each block of
    time is then calibrated on earlier blocks only, and the first is left as given. The intervals assume
    independent rows, and do not allow for the winner having been picked on the same rows.

    >>> compare([0, 1] * 20, {"coin": [0.5] * 40, "oracle": [0.1, 0.9] * 20}).models[0].name
    'oracle'
    """
    whole(folds, "folds", 2, 100)
    samples = {}
    for name, p in named_columns(models, "models").items():
        try:
            everything = with_zero_weights(y, p, sample_weight, scale, pos_label, classes)
        except InputError as error:
            raise InputError(f"model {name!r}: {error}") from None
        samples[name] = without_zero_weights(everything)
    if len({each.n_classes for each in samples.values()}) != 1:
        raise InputError("models must map each model's name to its scores, all for the same classes")
    sample = samples[name]
    losses: dict[Any, list[Floats]] = {name: [squared_errors(each)] for name, each in samples.items()}
    if decision is not None:
        fold = (
            stratified_folds(sample.y, folds, generator(seed, "compare"))
            if times is None
            else _blocks_of_time(times, y, everything, folds)
        )
        for name, each in samples.items():
            given = each.as_probabilities().p
            calibrated = out_of_fold(AutoCalibrator(scale=scale, seed=seed), each, fold, forward=times is not None)
            losses[name] += [0.0 - decision.utility[decision._choose(p), sample.y] for p in (given, calibrated)]
    order = sorted(samples, key=lambda name: (sample.mean(losses[name][-1]), sample.mean(losses[name][0])))
    results = tuple(_result(name, samples[name], losses[name], losses[order[0]]) for name in order)
    return Comparison(_verdict(results), len(sample), results)


def _blocks_of_time(times: ArrayLike, y: ArrayLike, rows: Sample, folds: int) -> Ints:
    aligned(y=y, times=times)
    when = moments(times, "times")[0]
    when = when if rows.weights is None else when[rows.weights > 0]
    return np.searchsorted(np.sort(when), when) * folds // len(when)


def _result(name: Any, sample: Sample, own: list[Floats], best: list[Floats]) -> ModelResult:
    parts = decomposition_of(sample, "brier", "isotonic")
    gaps = [estimate(mine - theirs, sample.weights) for mine, theirs in zip(own, best, strict=True)]
    scores = (name, parts.score, gaps[0], sample.mean(surprises(sample)), parts.sharpness, parts.miscalibration)
    if len(own) == 1:
        return ModelResult(*scores)
    _, before, after = own
    gain = estimate(before - after, sample.weights)
    return ModelResult(*scores, sample.mean(before), gaps[1], sample.mean(after), gaps[2], gain)


def _verdict(results: tuple[ModelResult, ...]) -> str:
    best, *rest = results
    measure = "Brier score" if best.cost is None else "cost after calibration"
    close = [repr(m.name) for m in rest if (m.calibrated_cost_gap or m.brier_gap).low <= 0]
    lead = f", but its lead over {', '.join(close)} could be noise" if close else ", by more than noise" if rest else ""
    return f"{best.name!r} has the lowest {measure}{lead}."
