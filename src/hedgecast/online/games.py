"""The games, under the path that the manual shows."""

from hedgecast.theory.games import SHAPLEY, Match, equilibrium_distance, fictitious_play, play_game

__all__ = ["SHAPLEY", "Match", "equilibrium_distance", "fictitious_play", "play_game"]
