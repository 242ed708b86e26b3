"""An account of a fit, for its page."""

from dataclasses import dataclass, field

from hedgecast.measure.audit import Audit
from hedgecast.results import Reported


@dataclass(frozen=True, repr=False)
class Fit(Reported):
    """What was fitted, and why.

    Attributes
    ----------
    reason : str
    rows : int
    model : str
        The file that holds the calibrator.
    losses : dict
        Each candidate's log loss on held-out rows, if there was a choice.
    left_alone : bool
        Whether the choice was to change nothing.
    curve : tuple of (score, probability)
        Points on the map, if it takes one score alone.
    before : Audit or None
        Of the scores, if they are probabilities.
    """

    verdict: str = field(init=False)
    next_step: str = field(init=False)
    reason: str
    rows: int
    model: str
    losses: dict[str, float]
    left_alone: bool
    curve: tuple[tuple[float, float], ...]
    before: Audit | None
