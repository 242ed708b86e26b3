import math

import numpy as np
import pytest

import hedgecast as hc
from hedgecast.theory.adversaries import Contrarian, Drifting, RegimeSwitch, play
from tests.naive.forecasters import hedging_errors


@pytest.mark.parametrize("grid", [1, 3, 10])
@pytest.mark.parametrize("contrary", [False, True])
def test_the_two_hedging_inequalities_hold_at_every_round(grid, contrary, rng):
    f, forecasts, outcomes = hc.FosterHart(grid=grid, seed=0), [], []
    for _ in range(400):
        values, chances = f.distribution()
        errors = hedging_errors(grid, forecasts, outcomes)
        e = np.array([errors[value] for value in values])
        assert (len(values) == 1) == any(abs(error) < 1e-12 for error in errors.values())
        assert chances @ e == pytest.approx(0, abs=1e-12)
        for a in (0, 1):
            assert chances @ (e * (a - values)) <= chances @ np.abs(e) / (2 * grid) + 1e-12
        issued = f.forecast()
        forecasts.append(issued.p)
        outcomes.append(int(chances @ values < 0.5) if contrary else int(rng.random() < 0.37))
        f.observe(issued.id, outcomes[-1])


def test_hedging_meets_its_bound_where_a_deterministic_forecaster_fails():
    rounds = 5000
    bound = math.sqrt(1 / (4 * 10**2) + 11 * (math.log(rounds) + 1) / rounds)
    f = hc.FosterHart(grid=10, seed=0)
    hedged, rounded = (play(g, Contrarian(), rounds, seed=0) for g in (f, hc.Rounder(grid=10)))
    assert f.status().error == pytest.approx(hc.calibration_error(hedged.y, hedged.p, bins="exact"))
    assert f.status().error <= f.status().bound == pytest.approx(bound)
    assert hc.calibration_error(rounded.y, rounded.p, bins="exact") >= 0.5 > bound


def test_no_bound_is_claimed_under_delay(rng):
    f = hc.FosterHart(seed=0)
    f.replay(y=rng.integers(2, size=5000), delay=1)
    assert f.status().bound is None


@pytest.mark.slow
def test_calibeating_keeps_the_refinement_of_a_wrong_model(rng):
    score = rng.random(100_000)
    y = rng.random(len(score)) < (1 - score) ** 2
    parts = hc.decompose(y, np.floor(score * 5) / 5, method="exact")
    allowance = 1 / 400 + 5 * 11 * (math.log(len(y)) + 1) / len(y)
    forecasts = hc.Calibeater(grid=10, bins=5, seed=0).replay(score, y)
    assert hc.brier_score(y, forecasts) <= parts.uncertainty - parts.sharpness + allowance


def test_rounding_a_known_probability_is_calibrated_to_half_a_cell():
    game = play(hc.Rounder(grid=5), Drifting(strength=0), 5000, seed=0)
    assert set(game.p) == {0.1, 0.3, 0.5, 0.7, 0.9}
    assert hc.calibration_error(game.y, game.p, bins="exact") < 0.1


@pytest.mark.parametrize("adversary", [Drifting(period=2000), RegimeSwitch(period=1000)])
def test_a_users_own_forecaster_can_face_the_adversaries(adversary):
    class Trusting:
        def distribution(self, score):
            return [score], [1.0]

        def forecast(self, score):
            return type("Issued", (), {"id": 0, "p": score})

        def observe(self, id, y):
            pass

    trusting, tracking = (play(f, adversary, 4000, seed=0) for f in (Trusting(), hc.Recalibrator(seed=0)))
    np.testing.assert_array_equal(trusting.p, trusting.score)
    assert hc.brier_score(tracking.y, tracking.p) < hc.brier_score(trusting.y, trusting.p) - 0.01


def test_a_calibeater_with_no_errors_yet_takes_the_point_nearest_the_score():
    f = hc.Calibeater(grid=5, bins=1, seed=0)
    assert [f.distribution(score)[0].tolist() for score in (0.05, 0.45, 0.75)] == [[0], [0.4], [0.8]]
