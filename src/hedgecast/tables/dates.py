"""Dates and times as people write them.

ISO dates are left to the database. Any other spelling is cut in two: the minutes and seconds, which are simple, and
the rest, called a *stem*. A log has few distinct stems, so each is read once here, and the database looks them up.
"""

import functools
import math
import re
from datetime import datetime
from typing import Any, Literal, TypeAlias

from hedgecast.inputs import InputError, limits
from hedgecast.tables.cells import EMPTY, UNREADABLE

DateOrder: TypeAlias = Literal["dmy", "mdy", "ymd"]
TimeUnit: TypeAlias = Literal["s", "ms", "us", "ns", "excel"]

# For times that are counted: the count at the start of 1970, and what a second adds to it.
COUNTED: dict[TimeUnit, tuple[int, float]] = {
    "s": (0, 1.0),
    "ms": (0, 1e3),
    "us": (0, 1e6),
    "ns": (0, 1e9),
    "excel": (25_569, 1 / 86_400),
}
LIKELY_SECONDS = (-2.2e9, 7.3e9)  # From 1900 to 2200.
NEAR_1970 = 1e8  # Unix times that all lie within these three years of it are in a coarser unit than was said.
BASIC = r"^\s*(\d{4})(\d\d)(\d\d)[Tt](\d\d)(\d\d)"  # ISO's form without dashes and colons.
ISO = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?Z?)?)?"
MINUTES = r":[0-5]\d(?::[0-6]\d(?:[.,]\d+)?)?"
STEM = re.compile(
    r"""(?P<day>[^:]+?)
    (?: (?:\s+at\s+|t|\s) (?P<hour>\d{1,2}): \s* (?P<half>[ap])?(?:\.?m\.?)? \s* (?:z|utc|gmt)?
        \s* (?:(?P<sign>[-+]) (?P<zone_hours>\d\d?) :? (?P<zone_minutes>\d\d)?)?
    )?""",
    re.VERBOSE,
)
DAY_AND_MONTH = re.compile(r"(\d{1,2})-(\d{1,2})-(\d+)")
NUMBERED = {"dmy": ("%d-%m-%y", "%d-%m-%Y"), "mdy": ("%m-%d-%y", "%m-%d-%Y"), "ymd": ("%y-%m-%d",)}
NAMED = ("%d-%b-%y", "%d-%b-%Y", "%d-%B-%Y", "%b-%d-%y", "%b-%d-%Y", "%B-%d-%Y", "%d%b%Y", "%b-%Y", "%B-%Y")
YEAR_FIRST = ("%Y-%m-%d", "%Y-%b-%d", "%Y-%m")
EPOCH = datetime(1970, 1, 1)


def seconds_of(texts: dict[str, str], source: str, database: Any, order: DateOrder | None) -> dict[str, str]:
    """SQL for the seconds since 1970 in each of some columns of text. A time without an offset is read as UTC.

    Parameters
    ----------
    texts : dict
        The SQL for each column, under the user's name for it.
    source : str
        The SQL for the rows.
    order : {"dmy", "mdy", "ymd"} or None
        How to read 01/02/2024. By default the columns themselves must tell.
    """
    texts = {column: _with_dashes(text, source, database) for column, text in texts.items()}
    stems: set[str] = set()
    for text in texts.values():
        query = f"SELECT DISTINCT {_stem(text)} FROM {source} WHERE NOT regexp_full_match({text}, '{ISO}')"
        stems.update(stem for (stem,) in database.execute(f"{query} LIMIT {limits.HOURS + 1}").fetchall())
        limits.within(len(stems), limits.HOURS, "different hours", f"check that {list(texts)} hold dates")
    found = {stem: STEM.fullmatch(" ".join(stem.lower().replace('"', " ").split())) for stem in stems}
    order = order or _order_of({match["day"] for match in found.values() if match}, list(texts))
    ordered = sorted(stems)
    starts = [math.nan if stem.strip(' \t"').lower() in EMPTY else _start_of(found[stem], order) for stem in ordered]
    kind = f"stems_{abs(hash(tuple(ordered)))}"
    database.execute(f"CREATE TYPE IF NOT EXISTS {kind} AS ENUM (SELECT unnest(?::TEXT[]))", [ordered or [""]])

    def seconds(text: str) -> str:
        iso = f"CASE WHEN {text} IS NOT NULL THEN coalesce(epoch(try_cast({text} AS TIMESTAMP)), {UNREADABLE}) END"
        start = f"('{starts}'::DOUBLE[])[enum_code(try_cast({_stem(text)} AS {kind}))::BIGINT + 1]"
        clock = f"'00' || nullif(replace(regexp_extract({text}, '{MINUTES}'), ',', '.'), '')"
        rest = (
            f"CASE WHEN contains({text}, ':') THEN coalesce(epoch(try_cast({clock} AS TIME)), {UNREADABLE}) ELSE 0 END"
        )
        return f"CASE WHEN regexp_full_match({text}, '{ISO}') THEN {iso} ELSE {start} + {rest} END" if stems else iso

    return {column: seconds(text) for column, text in texts.items()}


def compact_seconds(number: str) -> str:
    """SQL for the seconds since 1970 in a number such as 20240131 or 202401311405, and otherwise NULL."""
    digits = f"CASE WHEN {number} = round({number}) THEN try_cast({number} AS BIGINT)::TEXT END"
    fits = f"regexp_full_match({digits}, '(19|20|21)\\d{{6}}(\\d{{4}}(\\d\\d)?)?')"
    padded = f"CASE WHEN {fits} THEN rpad({digits}, 14, '0') END"
    return f"epoch(try_strptime({padded}, '%Y%m%d%H%M%S'))"


def units_that_fit(least: float, most: float) -> list[TimeUnit]:
    """Those in which counted times that run this far are likely dates."""
    found = []
    for unit, (start, per_second) in COUNTED.items():
        first, last = ((end - start) / per_second for end in (least, most))
        is_near_1970 = unit != "excel" and max(-first, last) < NEAR_1970
        if LIKELY_SECONDS[0] <= first and last <= LIKELY_SECONDS[1] and not is_near_1970:
            found.append(unit)
    return found


def _with_dashes(text: str, source: str, database: Any) -> str:
    """SQL for the same text with 20240301T1405 as 2024-03-01T14:05, if any cell is written that way."""
    if database.execute(f"SELECT 1 FROM {source} WHERE regexp_matches({text}, '{BASIC}') LIMIT 1").fetchone() is None:
        return text
    to_minutes = f"regexp_replace({text}, '{BASIC}', '\\1-\\2-\\3T\\4:\\5')"
    return f"regexp_replace({to_minutes}, '(T\\d\\d:\\d\\d)(\\d\\d)', '\\1:\\2')"


def _stem(text: str) -> str:
    return f"regexp_replace({text}, '{MINUTES}', ':')"


@functools.lru_cache(maxsize=100_000)
def _tidy(day: str) -> str:
    """A day without its weekday or ordinal ending, and with a dash between its parts."""
    day = re.sub(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)", "", day)
    day = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", day)
    return re.sub(r"[-/.,\s]+", "-", re.sub(r"sept\b", "sep", day)).strip("-")


@functools.lru_cache(maxsize=100_000)
def _midnight(day: str, order: DateOrder) -> float:
    for spelling in (*NUMBERED[order], *YEAR_FIRST, *NAMED):
        try:
            return (datetime.strptime(_tidy(day), spelling) - EPOCH).total_seconds()
        except ValueError:
            continue
    return -math.inf


def _start_of(stem: re.Match[str] | None, order: DateOrder) -> float:
    """The seconds since 1970 at the start of a stem's hour, or minus infinity if it cannot be read."""
    if stem is None or (hour := int(stem["hour"] or 0)) > 24:
        return -math.inf
    if stem["half"]:
        hour = hour % 12 + 12 * (stem["half"] == "p")
    offset = 3600 * int(stem["zone_hours"] or 0) + 60 * int(stem["zone_minutes"] or 0)
    return _midnight(stem["day"], order) + 3600 * hour + (offset if stem["sign"] == "-" else -offset)


def _order_of(days: set[str], columns: list[str]) -> DateOrder:
    """Tell day from month by the dates in which one of them is above 12."""
    found = {day: match for day in sorted(days) if (match := DAY_AND_MONTH.fullmatch(_tidy(day)))}
    pairs = {day: (int(match[1]), int(match[2])) for day, match in found.items()}
    day_first = next((day for day, (first, _) in pairs.items() if first > 12), None)
    month_first = next((day for day, (_, second) in pairs.items() if second > 12), None)
    doubtful = next((day for day, (first, second) in pairs.items() if first != second), None)
    where = " and ".join(map(repr, columns))
    # A log has more different days than years, so these would be odd years.
    more_at_the_end = len({match[3] for match in found.values()}) > len({first for first, _ in pairs.values()})
    if more_at_the_end and all(_midnight(day, "ymd") > -math.inf for day in found):
        raise InputError(
            f"{next(iter(found))!r} in {where} may begin or end with its year: pass --date-order ymd, dmy or mdy"
        )
    if day_first and month_first:
        raise InputError(f"{where} mixes day-first ({day_first!r}) and month-first ({month_first!r}) dates: use one")
    if doubtful and not (day_first or month_first):
        raise InputError(
            f"{doubtful!r} in {where} may be day-first or month-first: pass --date-order dmy or --date-order mdy"
        )
    return "mdy" if month_first else "dmy"
