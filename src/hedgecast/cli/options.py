"""Options that several commands share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import typer

from hedgecast.decide.decision import Decision
from hedgecast.inputs import InputError
from hedgecast.inputs.spans import Period
from hedgecast.measure.conclusions import Conclusion
from hedgecast.tables.outcomes import Meanings


def option(text: str, metavar: str | None = None, panel: str | None = None, *names: str) -> Any:
    """An option with its help, the name of its value, the panel that shows it, and any other names."""
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel)


File = Annotated[
    str | None,
    typer.Argument(
        metavar="FILE",
        show_default=False,
        help="CSV, TSV, Parquet, Feather, JSON Lines or xlsx; a folder, a quoted glob, or - for standard input.",
    ),
]
Prob = Annotated[list[str], option("The column of probabilities. Repeat it to give one for each class.", "COL")]
AnyProb = Annotated[
    list[str] | None, option("The column of probabilities. Repeat it to give one for each class.", "COL")
]
Outcome = Annotated[
    list[str], option("The column of outcomes, or one for each class. An empty cell is not known yet.", "COL")
]
Weight = Annotated[str | None, option("A column of weights.", "COL")]
TrialCounts = Annotated[
    str | None, option("The number of trials in each row. --outcome is then its count of yeses.", "COL")
]
Out = Annotated[
    Path | None, option("Write the rows, with the new columns, to this CSV, TSV, JSONL or Parquet file.", "FILE")
]
IssuedAt = Annotated[str | None, option("The time of each forecast. Rows are taken in this order.", "COL")]
Cluster = Annotated[str | None, option("A column that is the same for rows that move together, such as a game.", "COL")]
Features = Annotated[
    list[str] | None, option("A column, of labels or of numbers, that may tell more. Repeatable.", "COL")
]
OtherModels = Annotated[
    list[str] | None, option("A further model's column of scores. Repeatable.", "COL", None, "--model")
]
SettleAt = Annotated[str | None, option("Each row's own settling time, such as a booking's arrival.", "COL")]
AsOf = Annotated[str | None, option("When the log was taken. By default, its latest time.", "TIME")]
Gap = Annotated[
    float | None,
    option("The gap that would matter, such as 0.02. By default it suits the rate.", "GAP", None, "--tolerance"),
]
FailOn = Annotated[
    Literal["miscalibrated", "cannot-tell"] | None,
    option("Exit with 1 on this conclusion. cannot-tell takes in miscalibrated too."),
]
Periods = Annotated[Period | None, option("With --issued-at: the periods to show. By default they suit the log.")]
Groups = Annotated[
    list[str] | None,
    option("Also judge each group of this column. Repeat it to cross columns.", "COL", None, "--groups"),
]
TimeUnit = Annotated[
    Literal["seconds", "minutes", "hours", "days"] | None,
    option("The unit of the rent and of plain durations, where others are written as 90s or 0:01:30."),
]
Prefix = Annotated[str, option("Put this before the name of each new column.", "TEXT")]
Delay = Annotated[
    str | None, option("An outcome is known after this many more rows or, with --issued-at, a time such as 7d.", "AGE")
]
Capacities = Annotated[
    list[str] | None, option("The most rows that an action may get, as in review=200. Repeatable.", "NAME=N")
]
Html = Annotated[Path | None, option("Also write a report, as one self-contained page.", "FILE")]
Seed = Annotated[int, option("The seed of the random draws, fixed so that a run can be repeated.", "N")]
Readable = Literal["probability", "percent", "odds", "logprob", "logit"]
ProbabilityScale = Annotated[Readable, option("What the scores are. Odds are decimal.")]
WrittenScale = Annotated[
    Literal["probability", "percent", "odds", "logprob"], option("How the --prob columns are written.")
]
OtherScale = Annotated[Readable | None, option("What the scores are, if not the same as when the model was made.")]

_READING = "Reading the file"


@dataclass(frozen=True)
class Reading:
    """The options that say how to read a file."""

    drop_bad: Annotated[
        bool, option("Leave out rows with a bad cell, and report them.", None, _READING, "--drop-bad")
    ] = False
    date_order: Annotated[Literal["dmy", "mdy", "ymd"] | None, option("How to read 01/02/03.", None, _READING)] = None
    decimal: Annotated[
        Literal["point", "comma"] | None, option("The decimal mark, where 1,234 is ambiguous.", None, _READING)
    ] = None
    encoding: Annotated[str, option("The encoding of a text file.", "NAME", _READING)] = "utf-8"
    sheet: Annotated[str | None, option("The sheet of a workbook.", "NAME", _READING)] = None
    time_unit: Annotated[
        Literal["s", "ms", "us", "ns", "excel"] | None,
        option("Read times that are numbers as Unix times in this unit, or as Excel's day numbers.", None, _READING),
    ] = None
    query: Annotated[
        str | None, option("In place of FILE: a SELECT for DuckDB, for a log of any other shape.", "SQL", _READING)
    ] = None


_APART = "Outcomes in another file"


@dataclass(frozen=True)
class Apart:
    """The options for a log whose outcomes are kept apart from its forecasts."""

    outcomes: Annotated[
        str | None, option("The file that has the outcomes, and any other column that FILE lacks.", "FILE", _APART)
    ] = None
    key: Annotated[
        list[str] | None,
        option(
            "The column by which the two files match, or OWN=THEIRS if its names differ. Repeatable.", "COL", _APART
        ),
    ] = None

    def __post_init__(self) -> None:
        if bool(self.outcomes) != bool(self.key):
            raise InputError(
                "--outcomes and --key go together: the file of outcomes, and the column that both files have"
            )


@dataclass(frozen=True)
class Labels:
    """The options that say what the outcomes mean."""

    positive: Annotated[list[str] | None, option("An outcome that counts as yes. Repeatable.", "LABEL", _READING)] = (
        None
    )
    negative: Annotated[list[str] | None, option("An outcome that counts as no. Repeatable.", "LABEL", _READING)] = None
    classes: Annotated[
        str | None, option("The outcome of each --prob column, if not its name or number.", "A,B,C", _READING)
    ] = None
    ties: Annotated[
        Literal["half", "drop"] | None,
        option("Count an outcome of 0.5 as half a yes, or leave it out.", None, _READING),
    ] = None
    predicted: Annotated[
        str | None, option("A column of predicted labels. --prob is then the confidence in each.", "COL", _READING)
    ] = None
    void: Annotated[
        list[str] | None, option("An outcome that voids its row, which is left out. Repeatable.", "LABEL", _READING)
    ] = None

    def meanings(self) -> Meanings:
        """What these options say about the outcomes."""
        classes = self.classes.split(",") if self.classes else ()
        return Meanings(
            self.positive or (), self.negative or (), classes, self.ties, self.predicted, void=self.void or ()
        )

    def refuse_halves(self, why: str) -> None:
        """For a command in which a tie cannot count as half."""
        if self.ties == "half":
            raise InputError(f"{why}: use --ties drop")


@dataclass(frozen=True)
class Stakes:
    """The options that describe a decision."""

    cost: Annotated[
        list[str] | None,
        option(
            "An action and its cost under each outcome, no before yes: review=1,1. A cost may be a column. Repeat it.",
            "NAME=A,B",
            "A decision",
        ),
    ] = None
    utility: Annotated[list[str] | None, option("The same, with gains for costs.", "NAME=A,B", "A decision")] = None

    def decision(self, hides: Sequence[Any] | None = None) -> Decision | None:
        """The decision, or None if there is none."""
        if self.cost and self.utility:
            raise InputError("give the decision with --cost or with --utility, not both")
        names = []
        rows = []
        for text in self.cost or self.utility or ():
            name, _, numbers = text.rpartition("=")
            rows.append([number_or_column(cell) for cell in numbers.split(",")])
            if not name.strip() or "" in rows[-1]:
                raise InputError(f"{text!r} must be an action's name and a number for each outcome, as in review=1,1")
            names.append(name.strip())
        if len(set(map(len, rows))) > 1:
            counts = ", ".join(f"{name!r} has {len(row)}" for name, row in zip(names, rows, strict=True))
            raise InputError(f"each action needs one number per outcome, as in review=2.5,1000, but {counts}")
        if len(rows) == 1:
            raise InputError("a decision needs two actions or more: repeat --cost or --utility for each")
        if hides and not rows:
            raise InputError("--hides names an action of a decision: give each action with --cost or --utility")
        return (Decision.from_costs if self.cost else Decision)(rows, actions=names, hides=hides) if rows else None


@dataclass(frozen=True)
class Acting:
    """The options for a decision whose actions are limited, or hide outcomes."""

    hides: Annotated[
        list[str] | None,
        option("After this action the outcome is unseen or changed. Repeatable.", "ACTION", "A decision"),
    ] = None
    explore: Annotated[
        float | None,
        option("The share of those rows to let through, so as to learn: 0.02 by default, or 0.", "SHARE", "A decision"),
    ] = None
    explore_up_to: Annotated[
        float | None, option("Never explore a row on which that could lose more than this.", "STAKE", "A decision")
    ] = None
    capacity: Annotated[
        list[str] | None,
        option(
            "The most rows that an action may get in each period, as in review=200. Repeatable.", "NAME=N", "A decision"
        ),
    ] = None
    per: Annotated[
        str | None,
        option(
            "That period: day by default, week, month, year, a length such as 8h, or a number.", "PERIOD", "A decision"
        ),
    ] = None

    def settings(self, decision: Decision | None) -> dict[str, Any]:
        """Those of a recalibrator that were given."""
        given: dict[str, Any] = {"explore": self.explore, "explore_up_to": self.explore_up_to}
        given["capacity"] = parse_capacity(self.capacity, decision)
        given["period"] = self.per if self.per in get_args(Period) else parse_age(self.per, "--per")
        return {name: value for name, value in given.items() if value is not None}


def fails_on(conclusion: Conclusion, fail_on: str | None) -> bool:
    """Whether --fail-on asks for an exit code of 1."""
    return conclusion != "within tolerance" if fail_on == "cannot-tell" else conclusion == fail_on


def parse_capacity(texts: list[str] | None, decision: Decision | None) -> dict[Any, int] | None:
    """The count for each action that --capacity names."""
    actions = {str(action): action for action in (decision.actions if decision else ())}
    found = {}
    for text in texts or ():
        name, _, count = (part.strip() for part in text.rpartition("="))
        if not (name and count.isdecimal()) or actions.get(name, name) in found:
            raise InputError(f"--capacity {text!r} must be an action and a count, once for each, as in review=200")
        found[actions.get(name, name)] = int(count)
    return found or None


def amount_columns(decision: Decision | None) -> tuple[str, ...]:
    """The columns that a decision's costs name."""
    return decision.columns if decision else ()


def number_or_column(cell: str) -> float | str:
    """A cost, as it is typed."""
    try:
        return float(cell)
    except ValueError:
        return cell.strip()


_UNITS = {"s": "seconds", "m": "minutes", "min": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse_moment(text: str, flag: str) -> float | datetime:
    """A plain number, or a date."""
    try:
        return float(text) if text.replace(".", "", 1).isdecimal() else datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"{flag} must be a number, or a date such as 2025-03-31, not {text!r}") from None


def parse_delay(text: str | None) -> int | timedelta | None:
    """A number of rows, or a length of time."""
    delay = parse_age(text, "--delay")
    if not isinstance(delay, float):
        return delay
    if not delay.is_integer():
        raise InputError(f"--delay must be a whole number of rows, or a length of time such as 7d, not {text!r}")
    return int(delay)


def parse_age(text: str | None, flag: str) -> float | timedelta | None:
    """A plain number, or a length of time such as 7d."""
    if text is None:
        return None
    found = re.fullmatch(r"(\d{1,15}(?:\.\d*)?)\s*([a-z]*)", text.strip().lower())
    if found and not found[2]:
        return float(found[1])
    unit = found and next((u for short, u in _UNITS.items() if found[2] in (short, u, u[:-1])), None)
    if found and unit and float(found[1]) < 1e8:
        return timedelta(**{unit: float(found[1])})
    raise InputError(f"{flag} must be a number, or a length of time such as 90min, 12h or 7d, not {text!r}")
