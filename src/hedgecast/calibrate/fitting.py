"""An account of a fit, for its page."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hedgecast.calibrate.folds import Folds
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Bools, Floats
from hedgecast.measure.audit import Audit
from hedgecast.results import Reported

FOLDS = 5


@dataclass(frozen=True, repr=False)
class Fit(Reported):
    """What was fitted, and why.

    Attributes
    ----------
    reason : str
    rows : int
    model : str
        The file that holds the calibrator.
    losses : dict
        Each candidate's log loss on held-out rows, if there was a choice.
    left_alone : bool
        Whether the choice was to change nothing.
    curve : tuple of (score, probability)
        Points on the map, if it takes one score alone.
    before : Audit or None
        Of the scores, if they are probabilities.
    after : Audit or None
        Of what the saved kind of calibrator gives on rows that it was not fitted on.
    loss_as_given : float or None
        The scores' log loss on those rows.
    """

    reason: str
    rows: int
    model: str
    losses: dict[str, float]
    left_alone: bool
    curve: tuple[tuple[float, float], ...]
    before: Audit | None
    after: Audit | None = None
    loss_as_given: float | None = None


class HeldOut(NamedTuple):
    """The `rows` that could be predicted from others, and their probabilities."""

    rows: Bools
    p: Floats


def held_out(refit: Callable[[Bools, Bools], Floats], folds: Folds) -> HeldOut | None:
    """Predict each fold by `refit(train, test)`. It is None if the rows are too few, or some fold cannot be fitted."""
    if len(folds.number) < 2 * FOLDS or not folds.judged.any():
        return None
    numbers = np.unique(folds.number[folds.judged])
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # The real fit has given its own.
            parts = [refit(folds.before(number), folds.number == number) for number in numbers]
    except InputError:
        return None
    by_fold = np.concatenate(parts)
    p = np.empty_like(by_fold)
    p[np.argsort(folds.number[folds.judged], kind="stable")] = by_fold
    return HeldOut(folds.judged, p)
