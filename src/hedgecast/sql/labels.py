"""Telling a column's labels apart in SQL, as `identity` does in Python."""

import re
import unicodedata

from hedgecast.inputs.features import NUMERAL
from hedgecast.saving import require
from hedgecast.sql import expressions as sql

SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))
DAY = re.compile(r"\d{4}-\d\d-\d\d")
ZONED_TIME = re.compile(rf"{DAY.pattern}[T ][\d:.]+[+-]\d\d:\d\d")
SUREST_DIGITS = 15  # SQLite writes a float with no more.


def by_label(name: str, values: dict[str | None, str], otherwise: str) -> str:
    """A value for each label of a column, by its identity. None stands for a blank."""
    if not values:
        return otherwise
    cases = {label or "": value for label, value in values.items()}
    for label, value in values.items():
        _refuse_unless_portable(name, label or "")
        for spelling in _other_spellings(label):
            cases.setdefault(spelling, value)
    listed = "".join(f" WHEN {sql.text(spelling)} THEN {value}" for spelling, value in cases.items())
    found = f"CASE {_tidied(name, list(cases))}{listed} ELSE {otherwise} END"
    return found if name in cases else f"CASE WHEN {sql.exist([name])} THEN {found} END"


def _tidied(name: str, labels: list[str]) -> str:
    """A cell's text without the spaces around it and, if it is a time, without its trailing zeros."""
    cell = f"coalesce(trim({sql.as_text(name)}, {sql.text(SPACES)}), '')"
    if not any(map(DAY.match, labels)):
        return cell
    is_time = f"{cell} LIKE '____-__-___%' AND trim(substr({cell}, 12), '0123456789:.') = ''"
    time = f"rtrim(substr({cell}, 1, 10) || ' ' || rtrim(substr({cell}, 12), '0:.'))"
    return f"CASE WHEN {is_time} AND substr({cell}, 11, 1) IN (' ', 'T') THEN {time} ELSE {cell} END"


def _other_spellings(label: str | None) -> list[str]:
    """Databases differ in how they write a boolean, NaN, or a whole number that is a float."""
    if label is None:
        return ["NaN", "nan", "-nan"]
    if label in ("true", "false"):
        return [label.title(), label.upper(), str(int(label == "true"))]
    return [f"{label}.0"] if label.removeprefix("-").isdecimal() else [unicodedata.normalize("NFD", label)]


def _refuse_unless_portable(name: str, label: str) -> None:
    is_fraction = NUMERAL.fullmatch(label) and not label.removeprefix("-").isdecimal()
    is_long = is_fraction and ("e" in label or len(label.lstrip("-0.").replace(".", "")) > SUREST_DIGITS)
    require(
        not (is_long or ZONED_TIME.fullmatch(label)),
        f"{name!r} has the label {label!r}, which each database would write differently. Round such numbers, or "
        "leave out the time zone, and fit again",
    )
