"""SQL that reads numbers as people write them.

Each expression gives a DOUBLE: NULL or NaN for an empty cell, and minus infinity for one that cannot be read.
"""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from hedgecast.inputs import InputError

Ask: TypeAlias = Callable[[str], tuple[Any, ...]]  # Evaluates aggregates over the whole table.
Decimal: TypeAlias = Literal["point", "comma"]

EMPTY = ("", "na", "n/a", "#n/a", "nan", "nat", "null", "none")
UNREADABLE = "'-inf'::DOUBLE"
_GAP = "[\\s\u00a0\u202f]"


def _tidy(text: str) -> str:
    return f"""trim({text}, ' \t\r\n"\u00a0\u202f')"""


def is_filled(text: str) -> str:
    """Whether a cell holds something other than a word for nothing."""
    return f"lower({_tidy(text)}) NOT IN {EMPTY}"


def without_point_zero(text: str) -> str:
    """A whole number without the ".0" that it gains in a column with gaps."""
    return f"regexp_replace({text}, '^(-?\\d+)\\.0$', '\\1')"


def _or_unreadable(text: str, value: str) -> str:
    return f"CASE WHEN {is_filled(text)} THEN coalesce({value}, {UNREADABLE}) END"


def _float(text: str, percent_sign: str = "e-2") -> str:
    """A percentage moves the decimal point in the text: dividing by 100 could round across a bin's edge."""
    tidy = f"regexp_replace(replace({_tidy(text)}, '−', '-'), '{_GAP}*%$', '{percent_sign}')"
    return f"try_cast({tidy} AS DOUBLE)"


def chance(text: str, in_percent: bool) -> str:
    """A probability, a percentage or odds. None has thousands, so a comma can only be the decimal mark."""
    slow = _or_unreadable(text, _float(f"replace({text}, ',', '.')", "" if in_percent else "e-2"))
    return f"coalesce(try_cast({text} AS DOUBLE), try_cast(replace({text}, ',', '.') AS DOUBLE), {slow})"


def number(text: str, decimal: Decimal) -> str:
    """A number with this decimal mark, and perhaps with its thousands set off."""
    mark, other = (".", ",") if decimal == "point" else (",", ".")
    between = f"(?:[{other}'']|{_GAP})"
    grouped = f"regexp_full_match({_tidy(text)}, '[-+−]?[1-9]\\d{{0,2}}({between}\\d{{3}})+([{mark}]\\d*)?')"
    bare = (
        f"CASE WHEN {grouped} THEN regexp_replace({text}, '{between}', '', 'g') "
        f"WHEN NOT contains({text}, '{other}') THEN {text} END"
    )
    slow = _or_unreadable(text, _float(f"replace({bare}, ',', '.')"))
    return f"coalesce(try_cast({text} AS DOUBLE), {slow})" if decimal == "point" else slow


def span(text: str) -> str:
    """The seconds in 90s, 1.3h or 2 days 00:01:30, and otherwise NULL. 1:30 could be hours or minutes."""
    part = r"\d+(\.\d+)?\s*(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?),?\s*"
    tidy = f"lower({_tidy(text)})"
    shape = rf"({part})*(\d+:\d\d:\d\d(\.\d+)?)?"
    return (
        f"CASE WHEN regexp_full_match({tidy}, '{shape}') THEN epoch(try_cast(replace({tidy}, ',', '') AS INTERVAL)) END"
    )


def decimal_mark(text: str, ask: Ask, column: str, semicolons: bool, is_whole: bool = False) -> Decimal:
    """Tell the decimal mark from the cells that can be read only one way. 1,234 alone could be either."""

    def telling(mark: str) -> str:
        grouped = f"regexp_full_match({_tidy(text)}, '[-+−]?[1-9]\\d{{0,2}}([{mark}]\\d{{3}})+')"
        last = f"regexp_matches({text}, '[{mark}]\\d[^.,]*$')"
        return f"count_if({last} AND NOT {grouped}), any_value({text}) FILTER ({last} AND {grouped})"

    points, doubtful_point, commas, doubtful_comma = ask(f"{telling('.')}, {telling(',')}")
    if points or commas:
        return "comma" if commas > points else "point"
    doubtful = doubtful_comma or (doubtful_point if semicolons else None)
    if doubtful and is_whole and not (doubtful_comma and doubtful_point):
        return "point" if doubtful_comma else "comma"
    if doubtful:
        raise InputError(
            f"column {column!r} has {doubtful!r}, where the mark may set off decimals or thousands: "
            "pass --decimal point or --decimal comma"
        )
    return "point"
