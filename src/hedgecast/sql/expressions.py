"""Pieces of SQL that DuckDB, SQLite and PostgreSQL all read alike.

So there is no GREATEST, which SQLite lacks, and no exponential may overflow or underflow, which PostgreSQL refuses.
"""

from collections.abc import Sequence

from hedgecast.inputs.arrays import Scale
from hedgecast.saving import require

MOST_EXPONENT = 300.0


def number(value: float) -> str:
    """A constant, which its exponent marks as a float."""
    text = repr(float(value))
    text += "e0" * ("e" not in text)
    return f"({text})" if text[0] == "-" else text


def column(name: str) -> str:
    """A column's name, which stays a name whatever is in it."""
    require(name and "\0" not in name, f"{name!r} cannot be the name of a column")
    return '"' + name.replace('"', '""') + '"'


def as_float(name: str) -> str:
    """A column of any numeric type, as a float."""
    return f"CAST({column(name)} AS DOUBLE PRECISION)"


def as_text(name: str) -> str:
    """A column of any type, as text."""
    return f"CAST({column(name)} AS TEXT)"


def has_number(name: str) -> str:
    """The condition that a cell is neither NULL, empty nor NaN."""
    return f"lower({as_text(name)}) NOT IN ('', 'nan', '-nan')"


def exist(names: Sequence[str]) -> str:
    """A condition that is true, or else fails with an overflow, where SQLite takes a missing column's name for text."""
    is_sqlite = "'a' LIKE 'A'"
    reads_as_its_name = " OR ".join(f"{as_text(name)} = {text(name)}" for name in names)
    return f"abs(CASE WHEN {is_sqlite} AND ({reads_as_its_name}) THEN -9223372036854775807 - 1 ELSE 0 END) = 0"


def text(value: str) -> str:
    """A constant of text."""
    require("\0" not in value, f"the label {value!r} cannot be written in SQL")
    return "'" + value.replace("'", "''") + "'"


def clipped(x: str, low: float, high: float) -> str:
    """A value, kept between two constants."""
    return (
        f"CASE WHEN {x} < {number(low)} THEN {number(low)} WHEN {x} > {number(high)} THEN {number(high)} ELSE {x} END"
    )


def exp(x: str, most: float = MOST_EXPONENT) -> str:
    """The exponential, of a value that is kept within `most` of 0."""
    return f"exp({clipped(f'({x})', -most, most)})"


def expit(x: str, most: float = MOST_EXPONENT) -> str:
    """A probability from its log odds."""
    return f"(1 / (1 + {exp(f'-({x})', most)}))"


def logit(p: str) -> str:
    """The log odds of a probability that is neither 0 nor 1."""
    return f"ln({p} / (1 - {p}))"


def linear(constant: float, *terms: tuple[float, str]) -> str:
    """A constant, and some values each times its weight."""
    return f"({' + '.join([*(f'{number(weight)} * {x}' for weight, x in terms), number(constant)])})"


def pieces(x: str, cuts: Sequence[tuple[str, float]], values: Sequence[str]) -> str:
    """One of the values, by where `x` falls among rising cuts such as ("<", 0.5). It takes log₂ of them to tell."""
    if len(set(values)) == 1:
        return values[0]
    middle = len(cuts) // 2
    relation, cut = cuts[middle]
    below = pieces(x, cuts[:middle], values[: middle + 1])
    above = pieces(x, cuts[middle + 1 :], values[middle + 1 :])
    return f"CASE WHEN {x} {relation} {number(cut)} THEN {below} ELSE {above} END"


def in_steps(steps: Sequence[dict[str, str]], result: str) -> str:
    """One expression in which each step names some values for the later ones. Its size is the sum of theirs."""
    # Only the first step reads the user's columns. DuckDB would confuse one of those with a value of the same name.
    first, *later = steps
    stem = "input"
    while stem in "".join(first.values()).lower():
        stem += "_"
    inputs = {f"{stem}{place}": value for place, value in enumerate(first.values())}
    source = ""
    for depth, step in enumerate([inputs, dict(zip(first, inputs, strict=True)), *later]):
        named = ", ".join(f"{value} AS {name}" for name, value in step.items())
        # The limit keeps a planner from writing each value out again wherever it is used.
        source = f" FROM (SELECT {'*, ' * bool(depth)}{named}{source} LIMIT 1) AS step{depth}"
    return f"(SELECT {result}{source})"


def on_working_scale(x: str, scale: Scale) -> tuple[str, Scale]:
    """Any way of writing a probability as that, and any other score as it is."""
    if scale == "logprob":  # PostgreSQL refuses an exponential that is too small to hold.
        return f"(CASE WHEN {x} < -700 THEN 0 ELSE exp({x}) END)", "probability"
    if scale in ("percent", "odds"):
        return f"({x} / 100)" if scale == "percent" else f"(1 / {x})", "probability"
    return x, scale
