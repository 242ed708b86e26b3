"""Which outcome each column of forecasts stands for, and the signs that a column has been mistaken for another."""

import math
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from hedgecast.inputs.arrays import READABLE, Floats, Ints, Scale, index_of, plain, probabilities
from hedgecast.inputs.errors import InputError
from hedgecast.inputs.labels import Classes, Label, factorize, identity
from hedgecast.inputs.trials import Trials

# How many times likelier the outcomes must be if classes count from 1, before counting from 0 is refused. Forecasts
# that are right are refused with a chance of at most one in this, so a stream's many batches need far more.
ODDS_FOR_A_LOG = 20.0
ODDS_FOR_A_BATCH = 1e9
REVERSED_SIGMAS = 4.0
# A number, with a minus only where that cannot be a hyphen; or a word, which a capital may begin.
WORD = re.compile(r"(?:(?<![^\W_])-)?\d+|[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*|[<>=+≤≥]")


def column_names(p: Any) -> list[Any]:
    """The names of a frame's or an xarray's columns, if it has several."""
    labels = getattr(p, "columns", index_of(p, 1)) if len(getattr(p, "shape", ())) == 2 else None
    names = [] if labels is None else [plain(name) for name in labels]
    return names if len(names) > 1 else []


def in_words(label: Any) -> str:
    """A label as `own_words` would spell it."""
    return " ".join(WORD.findall(identity(label) or "")).casefold()


def own_words(names: Sequence[Any]) -> list[str]:
    """Names without the words that they all begin or end with: p_home and p_away give home and away."""
    words = [WORD.findall(identity(name) or "") for name in names]
    for end in (0, -1):
        while words and all(len(each) > 1 and each[end].casefold() == words[0][end].casefold() for each in words):
            words = [each[1:] if end == 0 else each[:-1] for each in words]
    return [" ".join(each).casefold() for each in words]


def in_order_of(names: Sequence[Any], labels: Sequence[Any]) -> list[Any] | None:
    """If these names stand for just these labels, but in another order: the names in the labels' order."""
    exactly = [[str(identity(name)) for name in each] for each in (names, labels)]
    for given, wanted in (exactly, [own_words(names), own_words(labels)]):
        if len(set(given)) == len(given) and set(given) == set(wanted):
            return None if given == wanted else [names[given.index(text)] for text in wanted]
    return None


def in_natural_order(names: Sequence[Any]) -> list[Any] | None:
    """The same for names that are numbered, or say no and yes, since by position those would rise."""
    words = own_words(names)
    if all(re.fullmatch(r"-?\d+", word) for word in words):
        numbers = sorted(map(int, words))
        is_numbering = numbers in (list(range(len(names))), [-1, 1]) or words != list(map(identity, names))
        return in_order_of(names, numbers) if is_numbering else None
    return in_order_of(names, [False, True]) or (in_order_of(names, ["no", "yes"]) if words != list(names) else None)


def are_named_by(words: Sequence[str | None], outcomes: Collection[str | None]) -> bool:
    """Whether the outcomes are the columns' `own_words`. Columns numbered from 1 may stand for classes from 0."""
    from_one = [str(number + 1) for number in range(len(words))]
    may_be_positions = list(words) == from_one and from_one[-1] not in outcomes
    return len(set(words)) == len(words) and set(outcomes) <= set(words) and not may_be_positions


def classes_for(p: Any, y: Any, pos_label: Label | None, classes: Classes | None) -> Classes | None:
    """The `classes` that were given, or those that a frame's columns name. Names that contradict them are refused."""
    if isinstance(y, Trials):
        return classes
    names = column_names(p)
    named = list(map(identity, names))
    if classes is not None:
        refuse_another_order(names, [plain(label) for label in classes], "classes= lists them as")
        return classes
    if pos_label is not None:
        if len(names) == 2 and (named[0] == identity(pos_label) or own_words(names)[0] == in_words(pos_label)):
            raise InputError(f"of two columns the second is yes, but {pos_label!r} is the first: pass p[{names[0]!r}]")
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
        named = list(own_words(names))
        found = {in_words(text): label for text, label in found.items()}
        if named == ["1", "2"] and list(found) == ["1"]:
            raise InputError(
                f"every outcome is 1, which may be either of the columns {names}: "
                "pass classes=[1, 2] if it is the first, or classes=[0, 1] if it is the second"
            )
        if not are_named_by(named, found):
            return None
    return [found.get(text, name) for text, name in zip(named, names, strict=True)]


def refuse_class_numbers_out_of_order(names: list[Any]) -> None:
    """Columns are read by position, so those called 1 and 0 would be taken for each other."""
    if ordered := in_natural_order(names):
        raise InputError(
            f"the columns of p are {names!r:.200}, but by position they stand for {own_words(ordered)!r:.200}: "
            f"pass p[{ordered!r:.200}]"
        )


def refuse_another_order(names: list[Any], expected: list[Any], whose: str) -> None:
    """Refuse columns that have the expected names in another order."""
    if ordered := in_order_of(names, expected):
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


def refuse_if_reversed(codes: Ints, values: Floats, scale: Scale, y: Any, pos_label: Label | None) -> None:
    """For a forecast that came as two columns: refuse it if the first one is the chance of yes.

    That must be plain, unless `predict_proba` would have put the label first: it sorts "fraud" before "ok".
    """
    if scale not in READABLE:
        return
    labels = [] if pos_label is None else factorize(y, "y")[0]
    sorts_first = any(label is not None and str(label) > str(pos_label) for label in labels)
    agreement = (probabilities(values, scale) - 0.5) * (codes - 0.5)
    if agreement.sum() < -REVERSED_SIGMAS * math.sqrt(agreement @ agreement) * (not sorts_first):
        yes = "yes" if pos_label is None else repr(pos_label)
        raise InputError(
            f"the two columns look reversed: the second is read as the chance of {yes}, but the first fits better. "
            f"Give only the column for {yes}"
        )
