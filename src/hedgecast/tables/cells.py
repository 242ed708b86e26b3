"""SQL that reads numbers and times as people write them.

Each expression gives a DOUBLE: NULL or NaN for an empty cell, and minus infinity for one that cannot be read.
"""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from hedgecast.inputs import InputError

Ask: TypeAlias = Callable[[str], tuple[Any, ...]]  # Evaluates aggregates over the whole table.
Decimal: TypeAlias = Literal["point", "comma"]
DateOrder: TypeAlias = Literal["dmy", "mdy"]

EMPTY = ("", "na", "n/a", "#n/a", "nan", "nat", "null", "none")
UNREADABLE = "'-inf'::DOUBLE"
_GAP = "[\\s\u00a0\u202f]"


def _tidy(text: str) -> str:
    return f"""trim({text}, ' \t\r\n"\u00a0\u202f')"""


def _or_unreadable(text: str, value: str) -> str:
    return f"CASE WHEN lower({_tidy(text)}) NOT IN {EMPTY} THEN coalesce({value}, {UNREADABLE}) END"


def _float(text: str) -> str:
    """A percentage moves the decimal point in the text: dividing by 100 could round across a bin's edge."""
    tidy = f"regexp_replace(replace({_tidy(text)}, '−', '-'), '{_GAP}*%$', 'e-2')"
    return f"try_cast({tidy} AS DOUBLE)"


def probability(text: str) -> str:
    """No probability has thousands, so a comma can only be the decimal mark."""
    slow = _or_unreadable(text, _float(f"replace({text}, ',', '.')"))
    return f"coalesce(try_cast({text} AS DOUBLE), {slow})"


def number(text: str, decimal: Decimal) -> str:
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
    tidy, shape = f"lower({_tidy(text)})", rf"({part})*(\d+:\d\d:\d\d(\.\d+)?)?"
    return (
        f"CASE WHEN regexp_full_match({tidy}, '{shape}') THEN epoch(try_cast(replace({tidy}, ',', '') AS INTERVAL)) END"
    )


def decimal_mark(text: str, ask: Ask, column: str, semicolons: bool) -> Decimal:
    """Tell the decimal mark from the cells that can be read only one way. 1,234 alone could be either."""

    def telling(mark: str) -> str:
        grouped = f"regexp_full_match({_tidy(text)}, '[-+−]?[1-9]\\d{{0,2}}([{mark}]\\d{{3}})+')"
        last = f"regexp_matches({text}, '[{mark}]\\d[^.,]*$')"
        return f"count_if({last} AND NOT {grouped}), any_value({text}) FILTER ({last} AND {grouped})"

    points, doubtful_point, commas, doubtful_comma = ask(f"{telling('.')}, {telling(',')}")
    if points or commas:
        return "comma" if commas > points else "point"
    doubtful = doubtful_comma or (doubtful_point if semicolons else None)
    if doubtful:
        raise InputError(
            f"column {column!r} has {doubtful!r}, where the mark may set off decimals or thousands: "
            "pass --decimal point or --decimal comma"
        )
    return "point"


_CLOCK = (
    r"(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*([ap])?(?:\.?m\.?)?\s*(?:z|utc|gmt)?\s*(?:([-+])(\d\d?):?(\d\d)?)?"
)
_NOT_THE_DAY = r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(\s+at\s+|t|\s)\d{1,2}:\d\d.*$"
_NAMED_MONTHS = ["%d-%b-%y", "%d-%b-%Y", "%d-%B-%Y", "%b-%d-%y", "%b-%d-%Y", "%B-%d-%Y"]
_SHORT = r"^\W*(\d{1,2})[-/. ]+(\d{1,2})[-/. ]+\d{2}"


def seconds(text: str, order: DateOrder) -> str:
    """Seconds since 1970. A time without an offset is read as UTC."""
    tidy = f"regexp_replace(lower({_tidy(text)}), '{_GAP}', ' ', 'g')"
    day = f"regexp_replace({tidy}, '{_NOT_THE_DAY}', '', 'g')"
    day = f"trim(regexp_replace(regexp_replace({day}, '(\\d)(st|nd|rd|th)', '\\1'), '[-/.,\\s]+', '-', 'g'), '-')"
    numeric = ["%d-%m-%y", "%d-%m-%Y"] if order == "dmy" else ["%m-%d-%y", "%m-%d-%Y"]
    date = (
        f"CASE WHEN regexp_matches({day}, '^\\d{{4}}-') THEN try_strptime({day}, ['%Y-%m-%d', '%Y-%b-%d']) "
        f"ELSE try_strptime({day}, {numeric + _NAMED_MONTHS}) END"
    )
    parts = f"regexp_extract({tidy}, '{_CLOCK}$', ['h', 'm', 's', 'half', 'sign', 'zh', 'zm'])"
    hour, minute, second, zone_hour, zone_minute = (
        f"coalesce(try_cast(replace({parts}.{part}, ',', '.') AS DOUBLE), 0)" for part in ("h", "m", "s", "zh", "zm")
    )
    clock = f"""CASE
        WHEN NOT contains({text}, ':') THEN 0
        WHEN {parts}.h <> '' AND {hour} <= 24 AND {minute} < 60 AND {second} < 61 THEN
            3600 * CASE {parts}.half WHEN 'a' THEN {hour} % 12 WHEN 'p' THEN {hour} % 12 + 12 ELSE {hour} END
            + 60 * {minute} + {second}
            - CASE {parts}.sign WHEN '-' THEN -1 ELSE 1 END * (3600 * {zone_hour} + 60 * {zone_minute})
        END"""
    plain = f"regexp_full_match({text}, '\\d{{4}}-\\d\\d-\\d\\d([ T][\\d:.]+)?')"
    return (
        f"CASE WHEN {plain} THEN coalesce(epoch(try_cast({text} AS TIMESTAMP)), {UNREADABLE}) "
        f"ELSE {_or_unreadable(text, f'epoch({date}) + {clock}')} END"
    )


def holds_numbers(text: str, ask: Ask) -> bool:
    """Whether a column of times holds numbers, not dates. A stray cell must not decide it."""
    (share,) = ask(f"avg((try_cast({text} AS DOUBLE) IS NOT NULL)::INT) FILTER (lower({_tidy(text)}) NOT IN {EMPTY})")
    return share is not None and share > 0.5


def date_order(texts: list[str], ask: Ask, columns: list[str]) -> DateOrder:
    """Tell day from month by the cells in which one of them is above 12."""
    seen: list[Any] = [None, None, None]
    for text in texts:
        first, second = (f"try_cast(regexp_extract({text}, '{_SHORT}', {i}) AS INT)" for i in (1, 2))
        tests = (f"{first} > 12", f"{second} > 12", f"{first} <> {second}")
        found = ask(", ".join(f"min({text}) FILTER ({test})" for test in tests))
        seen = [old or new for old, new in zip(seen, found, strict=True)]
    day_first, month_first, doubtful = seen
    where = " and ".join(map(repr, columns))
    if day_first and month_first:
        raise InputError(f"{where} mixes day-first ({day_first!r}) and month-first ({month_first!r}) dates: use one")
    if doubtful and not (day_first or month_first):
        raise InputError(
            f"{doubtful!r} in {where} may be day-first or month-first: pass --date-order dmy or --date-order mdy"
        )
    return "mdy" if month_first else "dmy"
