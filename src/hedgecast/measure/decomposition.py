"""A score split into what the outcomes, the model's knowledge and its miscalibration each contribute."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import scipy
from numpy.typing import ArrayLike

from hedgecast.inputs.arrays import Floats, Scale
from hedgecast.inputs.labels import Classes, Label
from hedgecast.inputs.options import choice
from hedgecast.inputs.sample import Sample, Ties, checked
from hedgecast.inputs.trials import Trials
from hedgecast.measure.errors import binary_views
from hedgecast.measure.scores import squared_errors, surprises
from hedgecast.measure.tally import Tally

Loss: TypeAlias = Literal["brier", "log"]


@dataclass(frozen=True)
class Decomposition:
    """`score == uncertainty - sharpness + miscalibration`.

    `uncertainty` is the score of always forecasting the base rate, `sharpness` is what a recalibrated
    forecast gains on that (higher is better), and `miscalibration` is what the forecast as given loses again.
    """

    score: float
    uncertainty: float
    sharpness: float
    miscalibration: float


def decompose(
    y: ArrayLike | Trials,
    p: ArrayLike,
    *,
    loss: Loss = "brier",
    method: Literal["isotonic", "exact"] = "isotonic",
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
    ties: Ties | None = None,
) -> Decomposition:
    """Split the Brier score or the log loss into uncertainty, sharpness and miscalibration.

    The recalibrated forecast is the isotonic regression of outcome on forecast (Dimitriadis, Gneiting, Jordan
    2021) or, with `method="exact"`, the mean outcome at each distinct forecast (Murphy 1973), which suits only
    forecasts that take few values. For three classes or more, the isotonic method recalibrates each class
    against the rest; for the log loss it then rescales each row to sum to 1.

    Parameters
    ----------
    y : array-like
        The outcomes.
    p : array-like
        The forecasts: one column, or one for each class.
    loss : {"brier", "log"}, default "brier"
        The score to split.
    method : {"isotonic", "exact"}, default "isotonic"
        How to recalibrate.
    sample_weight, scale, pos_label, classes, ties
        As in `audit`.

    References
    ----------
    - Dimitriadis, Gneiting and Jordan 2021, "Stable reliability diagrams for probabilistic classifiers".
    - Murphy 1973, "A new vector partition of the probability score".

    Examples
    --------
    >>> decompose([0, 0, 1, 1], [0.25, 0.25, 0.75, 0.75])
    Decomposition(score=0.0625, uncertainty=0.25, sharpness=0.25, miscalibration=0.0625)
    """
    choice(loss, "loss", ("brier", "log"))
    choice(method, "method", ("isotonic", "exact"))
    return decomposition_of(checked(y, p, sample_weight, scale, pos_label, classes, ties), loss, method)


def decomposition_of(given: Sample, loss: Loss, method: str) -> Decomposition:
    """`decompose`, for rows that are checked already."""
    score = given.mean(squared_errors(given) if loss == "brier" else surprises(given))
    sample = given.as_probabilities()
    if sample.n_classes == 2:
        tally = Tally.of(sample)
        return split(score, [tally if method == "exact" else tally.isotonic()], loss, sample.tie_spread)
    if method == "exact":
        return split(score, _by_vector(sample), loss)
    views = binary_views(sample, "classwise")
    fits = [_isotonic_levels(view) for view in views]
    parts = split(score, [levels for levels, _ in fits], loss)
    if loss == "brier":
        return parts
    fitted = np.column_stack(
        [
            levels.rate[np.searchsorted(cuts, view.p, side="right")]
            for view, (levels, cuts) in zip(views, fits, strict=True)
        ]
    )
    recalibrated = Sample(sample.y, fitted / fitted.sum(axis=1, keepdims=True), sample.weights)
    return _from_scores(score, parts.uncertainty, sample.mean(surprises(recalibrated)))


def split(score: float, levels: list[Tally], loss: Loss, tie_spread: float = 0.0) -> Decomposition:
    """Decompose `score`, given the recalibrated levels of a binary forecast, or of each class.

    The levels count a tie as half a no and half a yes, which adds `tie_spread` to their Brier scores.
    """

    def entropy(rate: Floats) -> Floats:
        if loss == "brier":
            return rate * (1 - rate)
        own = scipy.special.entr(rate)
        return np.asarray(own + scipy.special.entr(1 - rate) if len(levels) == 1 else own)

    uncertainty = float(entropy(np.array([level.base_rate for level in levels])).sum())
    recalibrated = sum(float(np.average(entropy(level.rate), weights=level.weight)) for level in levels)
    excess = tie_spread if loss == "brier" else 0.0
    return _from_scores(score, uncertainty - excess, recalibrated - excess)


def _from_scores(score: float, uncertainty: float, recalibrated: float) -> Decomposition:
    recalibrated = min(recalibrated, score, uncertainty)
    return Decomposition(score, uncertainty, uncertainty - recalibrated, score - recalibrated)


def _isotonic_levels(sample: Sample) -> tuple[Tally, Floats]:
    tally = Tally.of(sample)
    starts = tally.isotonic_starts()
    return tally.pooled(starts), tally.score[starts[1:]]


def _by_vector(sample: Sample) -> list[Tally]:
    """Each class's outcomes, tallied by the row's whole forecast."""
    cell = np.unique(sample.p, axis=0, return_inverse=True)[1].reshape(-1).astype(np.float64)
    return [Tally.of(Sample((sample.y == k).astype(np.int64), cell, sample.weights)) for k in range(sample.n_classes)]
