"""What every result can do. Results are data: each method here hands its wording or layout to a higher layer."""

import dataclasses
import math
import os
from typing import Any

import numpy as np


def in_words(value: Any) -> str:
    """A small value, such as an estimate, as people write it."""
    from hedgecast.views import text_of

    return text_of(value)


def jsonable(value: Any) -> Any:
    """Plain data that is valid JSON: NaN becomes None, and an infinity the text "Infinity" or "-Infinity"."""
    if dataclasses.is_dataclass(value):
        public = (field.name for field in dataclasses.fields(value) if field.metadata.get("plain", True))
        return {name: jsonable(getattr(value, name)) for name in public}
    if isinstance(value, dict):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return jsonable(value.tolist())
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value if value is None or isinstance(value, str | int | float) else str(value)


class Shown:
    """A result that prints as text, shows itself in a notebook, and converts to plain data."""

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` turns into valid JSON. An infinite value is the text "Infinity".

        Examples
        --------
        >>> import hedgecast as hc
        >>> found = hc.audit([0, 1], [0.5, 0.5])
        >>> found.to_dict()["brier"]
        0.25
        """
        return dict(jsonable(self))

    def __repr__(self) -> str:
        from hedgecast.views import plain_text

        return plain_text(self)

    def _repr_html_(self) -> str:
        from hedgecast.views import notebook_html

        return notebook_html(self)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Reported(Shown):
    """A result that opens with an answer in words, which follows from its other fields, and can become a page.

    Attributes
    ----------
    verdict : str
        The conclusion and the worst finding, in at most 50 words.
    details : tuple of str
        The other findings, a line each, and then the method.
    next_step : str
        What to do about it.
    """

    verdict: str = dataclasses.field(init=False)
    details: tuple[str, ...] = dataclasses.field(init=False)
    next_step: str = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        from hedgecast.views import answer_of

        answer = answer_of(self)
        vars(self).update(verdict=answer.verdict, details=answer.details, next_step=answer.next_step)

    def to_html(self, path: str | os.PathLike[str] | None = None, *, title: str | None = None) -> str:
        """One self-contained page, which works offline, on a phone and in print.

        Parameters
        ----------
        path : str or path, optional
            Where to write the page too.
        title : str, optional
            Its heading. By default, the kind of result.

        Examples
        --------
        >>> import hedgecast as hc
        >>> found = hc.audit([0, 1], [0.5, 0.5])
        >>> "My model" in found.to_html(title="My model")
        True
        """
        from hedgecast.report.page import write_page

        return write_page(self, path, title)
