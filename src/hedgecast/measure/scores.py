"""Proper scores: lower is better, and only the true probability minimises them."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, Scale, aligned, class_count, on_working_scale, scores
from hedgecast.inputs.labels import Classes, Label
from hedgecast.inputs.options import choice
from hedgecast.inputs.sample import Sample, Ties, checked, with_zero_weights, without_zero_weights
from hedgecast.inputs.trials import Trials

RARE = 0.05  # Below this rate a gap is given as a ratio, since every gap in points looks small.


def brier_score(
    y: ArrayLike | Trials,
    p: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
    ties: Ties | None = None,
) -> float:
    """The mean of `(p − y)²`. Lower is better.

    It lies from 0 to 1. For three classes or more it is summed over the classes, and lies from 0 to 2.

    Parameters
    ----------
    y : array-like
        The outcomes.
    p : array-like
        The forecasts: one column, or one for each class.
    sample_weight, scale, pos_label, classes, ties
        As in `audit`.

    References
    ----------
    Brier 1950, "Verification of forecasts expressed in terms of probability".

    Examples
    --------
    >>> round(brier_score([0, 1, 1], [0.2, 0.6, 0.9]), 6)
    0.07
    """
    sample = checked(y, p, sample_weight, scale, pos_label, classes, ties)
    return sample.mean(squared_errors(sample))


def log_loss(
    y: ArrayLike | Trials,
    p: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
    ties: Ties | None = None,
) -> float:
    """The mean of `−ln` of the probability given to what happened. Lower is better.

    Nothing is clipped: one outcome that was given no chance makes it infinite.

    Parameters
    ----------
    y : array-like
        The outcomes.
    p : array-like
        The forecasts: one column, or one for each class.
    sample_weight, scale, pos_label, classes, ties
        As in `audit`.

    Returns
    -------
    float
        In nats per row.

    References
    ----------
    Good 1952, "Rational decisions".

    Examples
    --------
    >>> log_loss([0, 1], [40, 50], scale="logit")
    20.0
    """
    sample = checked(y, p, sample_weight, scale, pos_label, classes, ties)
    return sample.mean(surprises(sample))


def skill_score(
    y: ArrayLike | Trials,
    p: ArrayLike,
    reference: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
    ties: Ties | None = None,
) -> float:
    """The Brier skill score: `1 − Brier / the reference's Brier`. Higher is better.

    Parameters
    ----------
    y, p : array-like
        The outcomes, and the forecasts: one column, or one for each class.
    reference : array-like, optional
        The forecasts to beat, on the same `scale`: one for each row, or one for all the rows. By default it is the
        base rate of these rows.
    sample_weight, scale, pos_label, classes, ties
        As in `audit`.

    Returns
    -------
    float
        1 for a perfect forecast, 0 for one as good as the reference, and negative for a worse one.

    Raises
    ------
    InputError
        If a column cannot be used, or the reference is perfect, so that there is nothing to beat.

    References
    ----------
    Murphy 1973, "Hedging and skill scores for probability forecasts".

    Examples
    --------
    >>> round(skill_score([0, 1], [0.25, 0.75]), 6)
    0.75
    >>> round(skill_score([0, 1], [0.25, 0.75], reference=[0.125, 0.875]), 6)
    -3.0
    """
    everything = with_zero_weights(y, p, sample_weight, scale, pos_label, classes, ties)
    sample = without_zero_weights(everything)
    if reference is None:
        counts = np.bincount(sample.y, sample.weights)
        rates = counts / counts.sum()
        to_beat = float(rates @ (1 - rates)) / (2 if sample.n_classes == 2 else 1) - sample.tie_spread
    else:
        to_beat = sample.mean(reference_errors(reference, y, everything, scale))
    if to_beat <= 0:
        why = "y holds only one outcome" if reference is None else "the reference is perfect"
        raise InputError(f"{why}, so there is nothing to beat")
    return skill_of(sample.mean(squared_errors(sample)), to_beat)


def ranked_probability_score(
    y: ArrayLike | Trials,
    p: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
    ties: Ties | None = None,
) -> float:
    """The Brier score for ordered classes, by which a near miss costs less than a far one.

    Each of the `K − 1` cuts between classes asks a yes-or-no question: was the outcome at or below it? The score
    is the mean of their Brier scores. Lower is better.

    Parameters
    ----------
    y, p : array-like
        The outcomes, and one column of forecasts for each class, in the classes' natural order.
    sample_weight, scale, pos_label, classes, ties
        As in `audit`.

    Returns
    -------
    float
        From 0 to 1. For two outcomes it is the Brier score.

    References
    ----------
    Epstein 1969, "A scoring system for probability forecasts of ranked categories".

    Examples
    --------
    >>> round(ranked_probability_score(["draw"], [[0.5, 0.3, 0.2]], classes=["home", "draw", "away"]), 6)
    0.145
    """
    sample = checked(y, p, sample_weight, scale, pos_label, classes, ties)
    return sample.mean(ranked_errors(sample))


def skill_of(score: float, to_beat: float) -> float:
    """The share of a reference's score that is won, or NaN if the reference is perfect."""
    return 1 - score / to_beat if to_beat > 0 else math.nan


def ratio_of(forecast: float, observed: float) -> float:
    """The mean forecast over the observed rate."""
    return forecast / observed if observed > 0 else math.inf if forecast > 0 else 1.0


def reference_errors(reference: Any, y: Any, everything: Sample, scale: Scale) -> Floats:
    """A reference forecast's squared error in each row that has weight."""
    one_for_all = np.ndim(reference) == everything.p.ndim - 1
    values, _ = on_working_scale(scores([reference] if one_for_all else reference, scale, "reference"), scale)
    if class_count(values) != everything.n_classes:
        raise InputError(f"p has {everything.n_classes} classes, but the reference has {class_count(values)}")
    aligned(y=y, reference=None if one_for_all else reference)
    return squared_errors(without_zero_weights(replace(everything, p=np.broadcast_to(values, everything.p.shape))))


def ranked_errors(sample: Sample) -> Floats:
    """Each row's ranked probability score."""
    if sample.n_classes == 2:
        return squared_errors(sample)
    gaps = np.cumsum(sample.as_probabilities().p[:, :-1], axis=1)
    gaps -= sample.y[:, None] <= np.arange(sample.n_classes - 1)
    return np.asarray(np.einsum("ij,ij->i", gaps, gaps) / (sample.n_classes - 1))


def squared_errors(sample: Sample) -> Floats:
    """Each row's Brier score."""
    p = sample.as_probabilities().p
    if p.ndim == 1:
        errors = p - sample.y
        if sample.tied is not None:
            errors[sample.tied] = p[sample.tied] - 0.5
        return np.square(errors, out=errors)
    return np.asarray(np.einsum("ij,ij->i", p, p) - 2 * p[np.arange(len(p)), sample.y] + 1)


def surprises(sample: Sample) -> Floats:
    """Each row's log loss."""
    p = sample.p
    y = sample.y
    if choice(sample.scale, "scale", ("probability", "logit")) == "logit":
        if p.ndim == 1:
            return np.logaddexp(0, np.where(y, -p, p))
        return np.asarray(scipy.special.logsumexp(p, axis=1) - p[np.arange(len(p)), y])
    given = np.abs(p + (y - 1)) if p.ndim == 1 else p[np.arange(len(p)), y]
    with np.errstate(divide="ignore"):
        return 0.0 - np.log(given, out=given)


def is_rare(forecast: float, observed: float) -> bool:
    """Whether events are so rare that a gap is better told as a ratio, and a score as the log loss."""
    return min(forecast, observed) < RARE and max(forecast, observed) < 2 * RARE
