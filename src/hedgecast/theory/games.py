"""Repeated two-player games, in which each player best-responds to a forecast of the other.

If both forecasts are calibrated, the joint play approaches the set of correlated equilibria (Foster and Vohra 1997).

>>> match = play_game(*SHAPLEY, rounds=5000, seed=0)
>>> match.distance < 0.1 < fictitious_play(*SHAPLEY, rounds=5000).distance
True
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from hedgecast.decide.decision import Decision
from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import Floats, Ints, numbers
from hedgecast.inputs.options import generator, whole
from hedgecast.online.forecaster import Forecaster
from hedgecast.online.multiclass import MulticlassRecalibrator

# The row player wins by matching, and the column player by being one step ahead.
SHAPLEY = (((1, 0, 0), (0, 1, 0), (0, 0, 1)), ((0, 1, 0), (0, 0, 1), (1, 0, 0)))


@dataclass(frozen=True, eq=False)
class Match:
    """`actions[round]` is the pair played, and `joint[row, column]` how often each pair was.

    `distance` is its `equilibrium_distance`, and `swap_regrets` are each player's, per round.
    """

    actions: Ints
    joint: Floats
    distance: float
    swap_regrets: tuple[float, float]


def play_game(
    row_utility: ArrayLike,
    column_utility: ArrayLike,
    *,
    rounds: int,
    forecasters: Sequence[Forecaster] | None = None,
    seed: int | None = None,
) -> Match:
    """Play a game whose two tables are indexed `[row player's action, column player's action]`.

    `forecasters` are the row player's, of the column player, and then the reverse. One that takes a score is given
    the other's frequencies so far. By default each is a `MulticlassRecalibrator` for its own player's decision.

    Parameters
    ----------
    row_utility : array-like
        The row player's utility, indexed [row player's action, column player's action].
    column_utility : array-like
        The column player's, indexed in the same way.
    rounds : int
        How many rounds to play.
    forecasters : two Forecasters, optional
        One for each player.
    seed : int, optional
        Makes the random draws repeatable. By default they are fresh.

    References
    ----------
    Foster and Vohra 1997, "Calibrated learning and correlated equilibrium".

    Examples
    --------
    >>> play_game(*SHAPLEY, rounds=10, seed=0).actions.shape
    (10, 2)
    """
    decisions = _decisions(row_utility, column_utility)
    if forecasters is None:
        seeds = generator(seed, "players").integers(2**63, size=2).tolist()
        forecasters = [MulticlassRecalibrator(decision=d, seed=s) for d, s in zip(decisions, seeds, strict=True)]
    if len(forecasters) != 2 or forecasters[0] is forecasters[1]:
        raise InputError("forecasters must be two, one for each player")
    for f, decision in zip(forecasters, decisions, strict=True):
        if getattr(f, "n_classes", 2) not in (None, decision.n_classes):
            raise InputError(f"{f!r} must forecast the other player's {decision.n_classes} actions")
    ids = [0, 0]

    def forecast(player: int, frequencies: Floats) -> Any:
        f = forecasters[player]
        issued = f.forecast((frequencies if f.algorithm.gives_vector else frequencies[1]) if f.takes_score else None)
        ids[player] = issued.id
        return issued.p

    return _repeat(decisions, rounds, forecast, lambda player, other: forecasters[player].observe(ids[player], other))


def fictitious_play(row_utility: ArrayLike, column_utility: ArrayLike, *, rounds: int) -> Match:
    """Play a game in which each player best-responds to the other's frequencies so far. Those need not be calibrated.

    Parameters
    ----------
    row_utility : array-like
        The row player's utility, indexed [row player's action, column player's action].
    column_utility : array-like
        The column player's, indexed in the same way.
    rounds : int
        How many rounds to play.

    References
    ----------
    Brown 1951, "Iterative solution of games by fictitious play".

    Examples
    --------
    >>> fictitious_play(*SHAPLEY, rounds=10).joint.shape
    (3, 3)
    """
    return _repeat(_decisions(row_utility, column_utility), rounds, lambda _, frequencies: frequencies, lambda *_: None)


def equilibrium_distance(joint: ArrayLike, row_utility: ArrayLike, column_utility: ArrayLike) -> float:
    """The total variation distance, from 0 to 1, between joint frequencies and the nearest correlated equilibrium.

    Parameters
    ----------
    joint : array-like
        How often each pair of actions was played.
    row_utility : array-like
        The row player's utility, indexed [row player's action, column player's action].
    column_utility : array-like
        The column player's, indexed in the same way.

    Examples
    --------
    >>> round(equilibrium_distance(np.ones((3, 3)), *SHAPLEY), 6)
    0.0
    """
    row, column = (decision.relative_utility for decision in _decisions(row_utility, column_utility))
    played = numbers(joint, "joint", 0)
    if played.shape != row.shape or not played.any():
        raise InputError(f"joint must have the tables' shape {row.shape}, and some weight")
    played, cells = played.ravel() / played.sum(), np.arange(played.size).reshape(row.shape)
    gains = scipy.sparse.lil_array((len(row) ** 2 + len(column) ** 2, played.size))
    swaps = ((u, places, a, b) for u, places in ((row, cells), (column, cells.T)) for a, b in _pairs(len(u)))
    for constraint, (utility, places, action, other) in enumerate(swaps):
        gains[constraint, places[action]] = utility[other] - utility[action]
    # The equilibrium is `played − taken + given`, and the distance is the mass that moves.
    moves: Any = scipy.sparse.hstack((-gains, gains))
    ones = np.ones(played.size)
    bounds = [*((0, most) for most in played), *[(0, None)] * played.size]
    found = scipy.optimize.linprog(np.r_[ones, ones] / 2, moves, -gains @ played, [np.r_[-ones, ones]], [0], bounds)
    if found.fun is None:
        raise ArithmeticError(f"the search for an equilibrium failed: {found.message}")
    return max(float(found.fun), 0.0)


def _pairs(count: int) -> Any:
    return itertools.permutations(range(count), 2)


def _decisions(row_utility: ArrayLike, column_utility: ArrayLike) -> tuple[Decision, Decision]:
    row = numbers(row_utility, "row_utility")
    column = numbers(column_utility, "column_utility")
    if row.shape != column.shape or row.ndim != 2:
        raise InputError(f"the two tables must have one shape, not {row.shape} and {column.shape}")
    limits.within(max(row.shape), limits.GAME_ACTIONS, "actions for a player", "merge similar ones")
    return Decision(row), Decision(column.T)


def _repeat(
    decisions: tuple[Decision, Decision],
    rounds: int,
    forecast: Callable[[int, Floats], Any],
    observe: Callable[[int, int], None],
) -> Match:
    actions = np.empty((whole(rounds, "rounds", 1, limits.CELLS_IN_MEMORY), 2), np.int64)
    seen = [np.ones(decision.n_classes) for decision in decisions]
    for pair in actions:
        for player, decision in enumerate(decisions):
            pair[player] = decision.act_on_forecast(forecast(player, seen[player] / seen[player].sum()))
        for player in range(2):
            observe(player, int(pair[1 - player]))
            seen[player][pair[1 - player]] += 1
    row, column = (decision.utility for decision in decisions)
    joint = np.bincount(actions @ (row.shape[1], 1), minlength=row.size).reshape(row.shape) / rounds
    first, second = (
        float(((payoff := played @ utility.T).max(axis=1) - payoff.diagonal()).sum())
        for played, utility in ((joint, row), (joint.T, column))
    )
    return Match(actions, joint, equilibrium_distance(joint, row, column.T), (first, second))
