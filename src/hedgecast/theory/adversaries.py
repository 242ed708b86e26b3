"""Opponents for any forecaster, your own included, with two outcomes or more.

>>> import hedgecast as hc
>>> game = play(hc.Rounder(), Contrarian(), rounds=100)
>>> hc.calibration_error(game.y, game.p, bins="exact") >= 0.5
True
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from hedgecast.decide.decision import Decision
from hedgecast.inputs import limits
from hedgecast.inputs.arrays import Floats, Ints, scores
from hedgecast.inputs.options import generator, positive, real, whole


class Adversary(Protocol):
    """Chooses each round's score and outcome. It sees the forecaster's distribution, but never the draw."""

    def score(self, t: int, rng: np.random.Generator) -> Any:
        """The model's score for round `t`: a probability, or a vector of them.

        Parameters
        ----------
        t : int
            The round, from 0.
        rng : numpy.random.Generator
            The source of any randomness.

        Returns
        -------
        float or array
        """

    def outcome(self, t: int, score: Any, values: Floats, chances: Floats, rng: np.random.Generator) -> int:
        """The outcome, given what the forecast will be drawn from.

        Parameters
        ----------
        t : int
            The round, from 0.
        score : float or array
            This round's score.
        values : array
            The values that the forecast may take.
        chances : array
            The chance of each.
        rng : numpy.random.Generator
            The source of any randomness.

        Returns
        -------
        int
            A class number.
        """


@dataclass(frozen=True)
class Game:
    """A row for each round: the model's `score`, the forecast `p` and the outcome `y`."""

    score: Floats
    p: Floats
    y: Ints


def play(forecaster: Any, adversary: Adversary, rounds: int, *, delay: int = 0, seed: int | None = None) -> Game:
    """Play `rounds` rounds, revealing each outcome `delay` rounds late, and the last ones at the end.

    The forecaster needs `distribution(score)`, `forecast(score)` and `observe(id, y)`. If it has
    `takes_score = False`, the first two are called without the score.

    Parameters
    ----------
    forecaster : Forecaster
        Or any object with those methods.
    adversary : Adversary
        The opponent.
    rounds : int
        How many rounds to play.
    delay : int, default 0
        How many more forecasts are issued before an outcome is revealed.
    seed : int, optional
        Makes the random draws repeatable. By default they are fresh.

    Examples
    --------
    >>> import hedgecast as hc
    >>> len(play(hc.Recalibrator(), Contrarian(), rounds=10).y)
    10
    """
    whole(delay, "delay")
    rng = generator(seed, "adversary")
    pending: deque[tuple[Any, int]] = deque()
    record = []
    for t in range(whole(rounds, "rounds", 1)):
        score = adversary.score(t, rng)
        shown = (score,) if getattr(forecaster, "takes_score", True) else ()
        values, chances = forecaster.distribution(*shown)
        y = adversary.outcome(t, score, np.asarray(values), np.asarray(chances), rng)
        issued = forecaster.forecast(*shown)
        record.append((score, issued.p, y))
        pending.append((issued.id, y))
        if len(pending) > delay:
            forecaster.observe(*pending.popleft())
    while pending:
        forecaster.observe(*pending.popleft())
    return Game(*map(np.array, zip(*record, strict=True)))


class _RandomScores:
    """Scores drawn evenly from all probabilities, or all vectors of them."""

    def __init__(self, *, n_classes: int = 2) -> None:
        self.n_classes = whole(n_classes, "n_classes", 2, limits.CLASSES)

    def score(self, t: int, rng: np.random.Generator) -> Any:
        return rng.random() if self.n_classes == 2 else rng.dirichlet(np.ones(self.n_classes))


class Contrarian(_RandomScores):
    """Picks the outcome that the mean forecast finds least likely.

    It drives every deterministic yes-or-no forecaster to a calibration error of 1/2 or more (Oakes 1985).

    Parameters
    ----------
    n_classes : int, default 2
        The number of outcomes.

    References
    ----------
    Oakes 1985, "Self-calibrating priors do not exist".

    Examples
    --------
    >>> import hedgecast as hc
    >>> play(hc.Recalibrator(), Contrarian(), rounds=10).p.shape
    (10,)
    """

    def outcome(self, t: int, score: Any, values: Floats, chances: Floats, rng: np.random.Generator) -> int:
        mean = chances @ values
        return int(mean < 0.5) if mean.ndim == 0 else int(mean.argmin())


class Regretful(_RandomScores):
    """Picks the outcome under which best-responding to the forecast loses most, for this `decision`.

    Parameters
    ----------
    decision : Decision
        The decision that is made on the forecasts.

    Examples
    --------
    >>> import hedgecast as hc
    >>> play(hc.Recalibrator(), Regretful(hc.Decision([[1, 0], [0, 1]])), rounds=10).p.shape
    (10,)
    """

    def __init__(self, decision: Decision) -> None:
        super().__init__(n_classes=decision.n_classes)
        self.decision = decision

    def outcome(self, t: int, score: Any, values: Floats, chances: Floats, rng: np.random.Generator) -> int:
        played = self.decision.choose(scores(values))
        return int((chances @ self.decision.relative_utility[played]).argmin())


class _Shifted(_RandomScores):
    """Outcomes from the score, after its log odds have been moved."""

    def __init__(self, *, period: int = 5000, strength: float = 1.5, n_classes: int = 2) -> None:
        super().__init__(n_classes=n_classes)
        self.period = positive(period, "period")
        self.strength = real(strength, "strength", 0, 30)

    def _draw(self, phase: float, score: Any, rng: np.random.Generator) -> int:
        """At a whole `phase`, the class of that number is favoured most."""
        turns = (np.arange(self.n_classes) - phase) / self.n_classes
        odds = np.array([1 - score, score] if np.ndim(score) == 0 else score)
        reach = np.cumsum(odds * np.exp(self.strength / 2 * np.cos(2 * math.pi * turns)))
        return int(np.searchsorted(reach, rng.random() * reach[-1]))


class Drifting(_Shifted):
    """The truth swings smoothly around the score, by up to `strength` in log odds, once every `period` rounds.

    With `strength=0` the score is the true probability.

    Parameters
    ----------
    period : int, default 5000
        The length of a swing or a regime, in rounds.
    strength : float, default 1.5
        How far the truth strays from the score, in log odds.
    n_classes : int, default 2
        The number of outcomes.

    Examples
    --------
    >>> import hedgecast as hc
    >>> play(hc.Recalibrator(), Drifting(strength=0), rounds=10).p.shape
    (10,)
    """

    def outcome(self, t: int, score: Any, values: Floats, chances: Floats, rng: np.random.Generator) -> int:
        return self._draw(self.n_classes * t / self.period, score, rng)


class RegimeSwitch(_Shifted):
    """Every `period` rounds, the next class in turn becomes likelier than scored, by `strength` in log odds.

    Parameters
    ----------
    period : int, default 5000
        The length of a swing or a regime, in rounds.
    strength : float, default 1.5
        How far the truth strays from the score, in log odds.
    n_classes : int, default 2
        The number of outcomes.

    Examples
    --------
    >>> import hedgecast as hc
    >>> play(hc.Recalibrator(), RegimeSwitch(period=5), rounds=10).p.shape
    (10,)
    """

    def outcome(self, t: int, score: Any, values: Floats, chances: Floats, rng: np.random.Generator) -> int:
        return self._draw(t // self.period, score, rng)
