"""The opponents, under the path that the manual shows."""

from hedgecast.theory.adversaries import Adversary, Contrarian, Drifting, Game, RegimeSwitch, Regretful, play

__all__ = ["Adversary", "Contrarian", "Drifting", "Game", "RegimeSwitch", "Regretful", "play"]
