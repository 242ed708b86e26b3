"""Users' names: matched as a person would match them, and quoted so that they stay text in a query."""

import glob
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from hedgecast.inputs import InputError

SEE_QUERY = "use --query: the manual's page Shapes of logs has a recipe"


class MissingColumn(InputError):
    """A column is not among those of the `header`."""

    def __init__(self, message: str, header: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.header = header

    @property
    def advice_for_a_file(self) -> str:
        """What may be wrong, besides the name."""
        if any(re.fullmatch(r"\s*-?\d*[.,]\d+\s*", name) for name in self.header):
            return f"It seems to have no header. Add one, or {SEE_QUERY}"
        return (
            f"If it is in another file, see --outcomes. If it is nested, or must be worked out from others, {SEE_QUERY}"
        )


def loosely(name: str) -> str:
    """A name without its letter case, surrounding spaces and quotes, or choice of word separator."""
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", unicodedata.normalize("NFKC", name).casefold().strip('"\ufeff \t'))


def find_column(wanted: str, header: Sequence[str], source: str) -> int:
    """The place of the one column that `wanted` names. An exact spelling beats a loose one."""
    places = [i for i, name in enumerate(header) if name == wanted]
    places = places or [i for i, name in enumerate(header) if loosely(name) == loosely(wanted)]
    if len(places) > 1:
        raise InputError(f"{source} has {len(places)} columns called {wanted!r}: rename all but one")
    if not places:
        shown = ", ".join(f"{name!r:.60}" for name in header[:60]) + (", …" if len(header) > 60 else "")
        raise MissingColumn(f"{source} has no column {wanted!r}. Its columns are: {shown}", header)
    return places[0]


def distinct(header: Sequence[str]) -> list[str]:
    """The names as they are, except that none is empty and no two are the same."""
    names: dict[str, None] = {}
    for place, spelled in enumerate(header, 1):
        name = spelled.replace("\0", "") or f"column {place}"
        while name in names:
            name += "_"
        names[name] = None
    return list(names)


def identifier(name: str) -> str:
    """A column's name, quoted for SQL."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: str | Path) -> str:
    """Text, quoted for SQL."""
    return "'" + str(text).replace("'", "''") + "'"


def path_literal(path: Path) -> str:
    """Exactly this local file: DuckDB would read brackets and stars as a pattern, and a scheme as a URL."""
    return literal(glob.escape(str(path.absolute())))


def forecast_names(stem: str, scores: list[str], prefix: str) -> list[str]:
    """One new column for one score column, and one for each class otherwise."""
    return [prefix + stem] if len(scores) == 1 else [f"{prefix}{stem}_{name}" for name in scores]
