"""Shapley's game: fictitious play cycles for ever, and calibrated players approach a correlated equilibrium."""

from hedgecast.online.games import SHAPLEY, fictitious_play, play_game

print("Distance of the joint play from the nearest correlated equilibrium")
print(f"{'Rounds':>8} {'Fictitious play':>16} {'Calibrated':>11}")
for rounds in (300, 3_000, 30_000):
    cycling, calibrated = fictitious_play(*SHAPLEY, rounds=rounds), play_game(*SHAPLEY, rounds=rounds, seed=0)
    print(f"{rounds:>8,} {cycling.distance:>16.3f} {calibrated.distance:>11.3f}")
print(f"How often the calibrated players chose each pair:\n{calibrated.joint.round(2)}")
