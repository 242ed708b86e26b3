"""Which outcome each column of forecasts stands for, and the signs that a column has been mistaken for another."""

import math
import warnings
from typing import Any

import numpy as np

from hedgecast.inputs.arrays import READABLE, Floats, Ints, Scale, plain, probabilities
from hedgecast.inputs.errors import InputError
from hedgecast.inputs.labels import Classes, Label, factorize, identity

# How many times likelier the outcomes must be if classes count from 1, before counting from 0 is refused. Forecasts
# that are right are refused with a chance of at most one in this, so a stream's many batches need far more.
ODDS_FOR_A_LOG = 20.0
ODDS_FOR_A_BATCH = 1e9
REVERSED_SIGMAS = 4.0


def column_names(p: Any) -> list[Any]:
    """The names of a frame's columns, if it has several."""
    names = [plain(name) for name in getattr(p, "columns", ())] if len(getattr(p, "shape", ())) == 2 else []
    return names if len(names) > 1 else []


def classes_for(p: Any, y: Any, pos_label: Label | None, classes: Classes | None) -> Classes | None:
    """The `classes` that were given, or those that a frame's columns name. Names that contradict them are refused."""
    names = column_names(p)
    named = list(map(identity, names))
    if classes is not None:
        refuse_another_order(names, [plain(label) for label in classes], "classes= lists them as")
        return classes
    if pos_label is not None:
        if len(names) == 2 and named[0] == identity(pos_label):
            raise InputError(f"of two columns the second is yes, but {pos_label!r} is the first: pass p[{names[0]!r}]")
        if np.shape(p)[1:] == (2,) and identity(pos_label) not in named:
            _warn_of_sorted_columns(y, pos_label)
        return None
    if not names:
        return None
    refuse_class_numbers_out_of_order(names)
    if np.shape(y)[1:] == (len(names),):
        refuse_another_order(names, column_names(y), "those of y are")
        return None
    if named == list(map(str, range(len(names)))):
        return None
    found = {identity(label): label for label in factorize(y, "y")[0] if label is not None}
    if not found.keys() <= set(named):
        return None
    return [found.get(text, name) for text, name in zip(named, names, strict=True)]


def refuse_class_numbers_out_of_order(names: list[Any]) -> None:
    """Columns are read by position, so those called 1 and 0 would be taken for each other."""
    for expected in (list(range(len(names))), [False, True], [-1, 1]):
        refuse_another_order(names, expected, "by position they stand for")


def refuse_another_order(names: list[Any], expected: list[Any], whose: str) -> None:
    """Refuse columns that have the expected names in another order."""
    given = list(map(identity, names))
    wanted = list(map(identity, expected))
    if given != wanted and set(given) == set(wanted):
        ordered = [names[given.index(text)] for text in wanted]
        raise InputError(
            f"the columns of p are {names!r:.200}, but {whose} {expected!r:.200}: pass p[{ordered!r:.200}]"
        )


def check_numbered_outcomes(codes: Ints, values: Floats, scale: Scale, odds: float) -> None:
    """Refuse class numbers that seem to count from 1. Codes of -1 are passed over."""
    if values.ndim == 1 or scale == "score" or (codes == 0).any():
        return
    rows = np.flatnonzero(codes > 0)
    chances = probabilities(values[rows], scale)
    from_one, from_zero = (
        np.log(np.maximum(chances[np.arange(len(rows)), codes[rows] - first], 1e-3)).sum() for first in (1, 0)
    )
    if len(rows) > 2 and from_one - from_zero > math.log(odds):
        count = values.shape[1]
        raise InputError(
            "no outcome is 0, and the forecasts fit far better if the classes count from 1: "
            f"pass classes=range(1, {count + 1}) if they do, or classes=range({count}) if they count from 0"
        )


def warn_if_reversed(codes: Ints, values: Floats, scale: Scale) -> None:
    """For a forecast that came as two columns: warn if the first one is plainly the chance of yes."""
    if scale not in READABLE:
        return
    agreement = (probabilities(values, scale) - 0.5) * (codes - 0.5)
    if agreement.sum() < -REVERSED_SIGMAS * math.sqrt(agreement @ agreement):
        warnings.warn(
            "the two columns look reversed: the second is read as the chance of yes, but the first fits far better. "
            "Give only the column for yes",
            stacklevel=1,
        )


def _warn_of_sorted_columns(y: Any, pos_label: Label) -> None:
    """Of two columns the second is yes, but `predict_proba` sorts its labels, and "fraud" comes before "ok"."""
    if any(label is not None and str(label) > str(pos_label) for label in factorize(y, "y")[0]):
        warnings.warn(
            f"the second column of p is read as the chance of {pos_label!r}, but scikit-learn would put that label "
            "first. If p came from predict_proba, pass only that label's column",
            stacklevel=1,
        )
