"""Columns of outcomes, as class numbers."""

import functools
import re
import sys
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import Bools, Ints
from hedgecast.inputs.matching import are_named_by, in_words, own_words
from hedgecast.inputs.sample import Ties
from hedgecast.tables import cells, fields
from hedgecast.tables.batches import Field, coded
from hedgecast.tables.names import SEE_QUERY, loosely
from hedgecast.tables.table import Table

NO_OUTCOME = -1
BAD = -2
TIE = -3
VOID = -4
YES = ("1", "true", "yes", "t", "y")
NO = ("0", "false", "no", "f", "n")
TIED = ("0.5", "tie", "draw")
MOST_LABELS = 20_000
RATE_DECIMALS = 2  # For a rate that is stored as a number, and may have been rounded.
COMMON_SHARE = 0.1
CURE = "Say what it means, or mend it. Leaving such rows out with --drop-bad is sound only if chance picked them"
NAME_THEM = "name each label that means yes with --positive, and each that means no with --negative"
COUNTS = f"If the column counts each row's yeses, give their trials with --trials. If it is a measurement, {SEE_QUERY}"


@dataclass(frozen=True)
class Meanings:
    """What the user has said about the labels. `classes` are in the order of the scores."""

    positive: Sequence[str] = ()
    negative: Sequence[str] = ()
    classes: Sequence[str] = ()
    ties: Ties | None = None
    predicted: str | None = None
    are_durations: bool = False
    void: Sequence[str] = ()


def _durations(table: Table, column: str) -> Field:
    """How long each need lasted, infinity if it timed out, and NO_OUTCOME for an empty cell."""
    field = fields.number(table, column, 0, optional=True)
    name, _ = table.find(column)
    # In a field of numbers, infinity marks a cell that cannot be read. So the largest number stands in for it.
    sql = f"CASE WHEN try_cast({name}::TEXT AS DOUBLE) = 'inf'::DOUBLE THEN {sys.float_info.max!r} ELSE {field.sql} END"

    def convert(values: Any) -> tuple[Any, Bools | None]:
        lengths, is_bad = field.convert(values)
        return np.select([np.isnan(lengths), lengths == sys.float_info.max], [NO_OUTCOME, np.inf], lengths), is_bad

    return Field(column, sql, convert, "it must be a duration of 0 or more, or inf for a need that timed out")


def count(table: Table, column: str, *, optional: bool) -> Field:
    """Whole numbers of 0 or more. An empty cell is NaN."""
    field = fields.number(table, column, 0, optional=optional, is_whole=True)

    def convert(values: Any) -> tuple[Any, Bools]:
        numbers, is_bad = field.convert(values)
        return numbers, (numbers % 1 > 0) | (numbers > limits.TRIALS) | (False if is_bad is None else is_bad)

    return Field(column, field.sql, convert, f"a count is a whole number from 0 to a limit of {limits.TRIALS:.0e}")


def yeses(table: Table, column: str, trials: Field) -> Field:
    """A count or, from a column of rates, the whole number of yeses that gives each one as it is printed."""
    field = count(table, column, optional=True)
    sql = field.sql
    most, fractions, ones = table.ask(
        f"max({sql}) FILTER (isfinite({sql})), count_if({sql} % 1 > 0), count_if({sql} = 1)"
    )
    if most is None or most > 1 or not fractions:
        return field
    if fractions <= ones:
        cell = table.describe(table.ask(f"min(place) FILTER ({sql} % 1 > 0)")[0], column)
        raise InputError(f"{cell}, but a count is a whole number. If these are rates, give the yeses: {SEE_QUERY}")
    exact = f"({field.sql}) * ({trials.sql})"
    slack = f"0.5 * 10 ** -{fields.printed_decimals(table, [column], 'probability') or RATE_DECIMALS} * ({trials.sql})"
    sql = f"CASE WHEN abs({exact} - round({exact})) <= {slack} + 1e-9 THEN round({exact}) ELSE {exact} END"
    return replace(
        field, sql=f"coalesce({sql}, {field.sql})", rule="a rate times its trials is a whole number of yeses"
    )


def spelling(text: str | None) -> str:
    """One spelling for each label: 1, 1.0 and 1,00 are the same outcome, and so are Yes and yes."""
    try:
        value = float((text or "").replace(",", ".").replace("−", "-").strip('" '))
    except ValueError:
        return loosely(text or "")
    return str(int(value)) if value.is_integer() and abs(value) < 2**53 else str(value)


def outcome(table: Table, column: str, said: Meanings, score_names: Sequence[str] = (), among: str = "true") -> Field:
    """Class numbers, NO_OUTCOME for an empty cell, TIE and VOID.

    `score_names` are the scores' columns, if several. Only the rows `among` which some SQL holds tell what labels mean.
    """
    if said.are_durations:
        return _durations(table, column)
    void = set(map(spelling, said.void))
    labels = _Labels(table, column, among, void)
    classes = said.classes or score_names
    if classes:
        if said.positive or said.negative:
            raise InputError(
                "--positive and --negative are for one --prob column: give only that of yes, or use --classes"
            )
        meaning = _by_class(labels, classes)
        rule = f"an outcome is one of {list(classes)} (see --classes), or a class number"
    elif said.positive:
        meaning = _by_name(labels, said)
        rule = f"an outcome is one of {list(meaning)} ({NAME_THEM})"
    elif said.negative:
        raise InputError("--negative needs --positive")
    else:
        meaning = dict.fromkeys(YES, 1) | dict.fromkeys(NO, 0)
        rule = "an outcome is 1 or 0, yes or no, or true or false (name other labels with --positive, or --void)"
    if said.ties:
        if len(classes) > 2:
            raise InputError("--ties is for yes-or-no outcomes: among several classes, a draw is a class of its own")
        meaning = dict.fromkeys(TIED, TIE) | meaning
    meaning |= dict.fromkeys(void, VOID)
    is_plain = not classes and not said.positive

    def code_of(label: str) -> int:
        # Beside zeros, -1 may stand for "unknown", which is no outcome to guess.
        if is_plain and label == "-1" and label not in void and "0" not in labels.counts:
            return 0
        return meaning.get(label, NO_OUTCOME if label in cells.EMPTY else BAD)

    def convert(values: Any) -> tuple[Ints, Bools | None]:
        if is_plain and not void and not values.null_count and labels.are_whole_numbers:
            numbers = values.to_numpy()
            if numbers.min() >= 0 and numbers.max() <= 1:
                return numbers.astype(np.int64), None
        found = coded(values)
        codes = np.array([code_of(spelling(None if x is None else str(x))) for x in found.labels])[found.codes]
        return codes, codes == BAD

    def diagnose() -> str | None:
        return _diagnose(labels, {label: code_of(label) for label in labels.counts}, max(len(classes), 2), rule, said)

    sql = labels.name if labels.are_whole_numbers else f"{labels.name}::TEXT"
    return Field(column, sql, convert, rule, diagnose, CURE)


def flag(table: Table, column: str) -> Field:
    """Yes or no, or NO_OUTCOME for an empty cell."""
    rule = "it must be 1 or 0, yes or no, or true or false"
    return replace(outcome(table, column, Meanings()), rule=rule, diagnose=lambda: None)


def hits(table: Table, column: str, predicted: str, void: Sequence[str], is_whole_log: bool) -> Field:
    """Whether each predicted label came true."""
    came, guessed = (_Labels(table, name) for name in (column, predicted))
    are_all_seen = is_whole_log and 0 < len(came.counts) < MOST_LABELS / 2 and len(guessed.counts) < MOST_LABELS / 2
    if are_all_seen and not came.counts.keys() & guessed.counts.keys():
        raise InputError(f"{came}, and {guessed}. They share no label, so no prediction can be right: spell them alike")

    def convert(pairs: Any) -> tuple[Ints, Bools]:
        places: dict[str, int] = dict.fromkeys(cells.EMPTY, NO_OUTCOME) | dict.fromkeys(map(spelling, void), VOID)
        happened, said = (
            np.array([places.setdefault(spelling(label), len(places)) for label in each.labels])[each.codes]
            for each in map(coded, pairs.flatten())
        )
        return np.where(happened < 0, happened, happened == said), (said < 0) & (happened >= 0)

    sql = f"{{'happened': {table.find(column)[0]}::TEXT, 'said': {table.find(predicted)[0]}::TEXT}}"
    return Field(predicted, sql, convert, "it must be filled in")


class _Labels:
    """A column's labels, counted only if that is needed."""

    def __init__(self, table: Table, column: str, among: str = "true", void: Collection[str] = ()) -> None:
        self.among = among
        self.void = void
        self.table = table
        self.column = column
        self.name, kind = table.find(column)
        self.are_whole_numbers = kind in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UTINYINT")

    @functools.cached_property
    def counts(self) -> Counter[str]:
        """The commonest first."""
        rows = f"{self.table.source} WHERE {self.among}"
        query = f"SELECT {self.name}::TEXT, count(*) FROM {rows} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {MOST_LABELS}"
        counts: Counter[str] = Counter()
        for text, count in self.table.database.execute(query).fetchall():
            if spelling(text) not in cells.EMPTY and spelling(text) not in self.void:
                counts[spelling(text)] += count
        return counts

    def __str__(self) -> str:
        return f"the labels in column {self.column!r} are {list(self.counts)[:10]}"


def _by_class(labels: _Labels, classes: Sequence[str]) -> dict[str, int]:
    meaning = {spelling(text): number for number, text in enumerate(classes)}
    words = own_words(classes)
    if len(meaning) == len(classes):
        if any(text.lstrip("-").isdigit() for text in meaning) or meaning.keys() & labels.counts.keys():
            return meaning
    elif len(set(words)) < len(classes):
        raise InputError(f"the classes {list(classes)} must all differ")

    # The names may be the labels with a prefix, as p_home is.
    spelled = {label: in_words(label) for label in labels.counts}
    if spelled and are_named_by(words, list(spelled.values())[: len(words)]):
        return {label: words.index(word) for label, word in spelled.items() if word in words}

    # No label names a class, so the outcomes must number them.
    count = len(classes)
    if labels.counts and not any(label.isdigit() for label in list(labels.counts)[:2]):
        raise InputError(
            f"{labels}, not {list(classes)}: give the label of each --prob column, in order, with --classes"
        )
    first = int("0" not in labels.counts and str(count) in labels.counts)
    if (count > 2 or words == ["1", "2"]) and labels.counts and not {"0", str(count)} & labels.counts.keys():
        raise _either_numbering(labels, count)
    if count == 2 and not first:
        no_words, yes_words = (set(re.split(r"[\W_]+", name.lower())) for name in classes)
        if labels.column.lower() in no_words - yes_words:
            raise InputError(
                f"of two --prob columns the second is yes, but {classes[0]!r} and {classes[1]!r} look reversed: "
                f"give only {classes[0]!r} if it is the chance of a 1, or pass --classes 0,1 if it is that of a 0"
            )
    return {str(first + number): number for number in range(count)}


def _either_numbering(labels: _Labels, count: int) -> InputError:
    from_zero, from_one = (",".join(map(str, range(first, first + count))) for first in (0, 1))
    return InputError(
        f"{labels}, so they may count from 0 or from 1: pass --classes {from_zero} or --classes {from_one}"
    )


def _by_name(labels: _Labels, said: Meanings) -> dict[str, int]:
    yes = dict.fromkeys(map(spelling, said.positive), 1)
    no = dict.fromkeys(map(spelling, said.negative), 0)
    if both := yes.keys() & no.keys():
        raise InputError(f"{both.pop()!r} is given both as --positive and as --negative")
    if no:
        return no | yes
    others = [label for label in labels.counts if label not in yes and not (said.ties and label in TIED)]
    if others and (missing := [label for label in yes if label not in labels.counts]):
        raise InputError(
            f"column {labels.column!r} never holds {missing[0]!r}; its labels are {list(labels.counts)[:10]}. "
            "Check --positive or, if it has simply not happened yet, name the other label with --negative"
        )
    if len(others) > 1:
        raise InputError(f"{labels}: {NAME_THEM}")
    return dict.fromkeys(others, 0) | yes


def _diagnose(labels: _Labels, codes: dict[str, int], n_classes: int, rule: str, said: Meanings) -> str | None:
    """Raise if the bad labels are really a class, which leaving them out would lose."""
    bad = Counter({label: labels.counts[label] for label, code in codes.items() if code == BAD})
    if n_classes == 2 and "0.5" in bad:
        return f"{rule}. For a tie, pass --ties half to count it as half a yes, or --ties drop to leave it out"
    if said.negative or not bad:
        return None
    if n_classes == 2 and len(bad) > 1 and all(label.isdigit() for label in bad):
        rule = f"{rule}. {COUNTS}"
    elif n_classes == 2 and len(bad) > 1 and all(re.fullmatch(r"-?[\d.]+", label) for label in bad):
        rule = f"{rule}. If the outcome is whether a measurement passed some level, {SEE_QUERY}"
    elif n_classes == 2 and not any(label.isdigit() for label in bad) and not any(code >= 0 for code in codes.values()):
        rule = f"{rule}. If there is a row for each class, {SEE_QUERY}"
    ((commonest, count),) = bad.most_common(1)
    sizes = [sum(labels.counts[label] for label, code in codes.items() if code == k) for k in range(n_classes)]
    if n_classes > 2 and commonest == str(n_classes) and codes.get("0") == 0 and count > max(sizes[0] / 10, 1):
        raise _either_numbering(labels, n_classes)
    if not any(sizes) or (count >= max(COMMON_SHARE * labels.counts.total(), 2) and min(sizes) < count / 10):
        raise InputError(f"{labels}, but {rule}")
    return rule
