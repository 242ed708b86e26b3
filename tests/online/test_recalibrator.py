import math
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import hedgecast as hc
from hedgecast.online.kernels import recalibrator as kernel
from hedgecast.saving import dumps, loads
from hedgecast.theory.adversaries import Contrarian, play
from tests.naive.forecasters import tracker


def excess(y, p, f=None, **options):
    """Brier score after recalibration, less the raw model's."""
    return hc.brier_score(y, (f or hc.Recalibrator(seed=0)).replay(p, y, **options)) - hc.brier_score(y, p)


@pytest.fixture
def calibrated(rng):
    p = rng.beta(2, 2, 100_000)
    return rng.random(len(p)) < p, p


@pytest.mark.parametrize("delay", [0, 7])
def test_the_tracker_matches_its_matrix_form(delay, rng):
    p = rng.uniform(0.02, 0.98, 150)
    y = rng.random(150) < p**1.3
    f, mixtures = hc.Recalibrator(seed=0), []
    for row, score in enumerate(p):
        mixtures.append(f.stream.memory.entries[f.forecast(score).id][3][kernel.MIXTURE])
        if row >= delay:
            f.observe(row - delay, y[row - delay])
    np.testing.assert_allclose(mixtures, tracker(p, y, delay), atol=1e-10)


def test_the_mixture_is_never_far_behind_the_raw_score_in_log_loss(rng):
    f, regret = hc.Recalibrator(seed=0), 0.0
    for t in range(1, 2000):
        score = rng.uniform(0.05, 0.95)
        issued = f.forecast(score)
        mixed = f.stream.memory.entries[issued.id][3][kernel.MIXTURE]
        y = int(mixed < score)  # Whichever outcome favours the raw score.
        regret += math.log(score / mixed if y else (1 - score) / (1 - mixed))
        f.observe(issued.id, y)
        assert regret <= math.log(2 * t)


def test_flights():
    log = hc.flights()
    y, p, issued = log["late"], log["p"], log["issued_at"]
    assert excess(y, p, issued_at=issued, known_at=log["known_at"]) <= -0.07 * hc.brier_score(y, p)
    for days in (1, 7):
        assert excess(y, p, issued_at=issued, known_at=issued + np.timedelta64(days, "D")) <= 0


def test_a_calibrated_stream_loses_next_to_nothing(calibrated):
    assert excess(*calibrated) <= 0.0005


def test_nfl(real_data):
    games = pd.read_csv(real_data / "nfl_games.csv").query("result1 != 0.5")
    assert excess(games.result1, games.elo_prob1) <= 0.0005


@pytest.mark.slow
def test_the_contrarian():
    f = hc.Recalibrator(seed=0)
    game = play(f, Contrarian(), 100_000, seed=0)
    assert hc.calibration_error(game.y, game.p, bins=10) <= 0.015
    cell = np.searchsorted(f.edges, game.p, side="right")
    assert f.status().error == pytest.approx(np.abs(np.bincount(cell, game.y - game.p)).sum() / 100_000)
    assert f.status().error <= f.status().bound


class Pusher:
    """Knows the guard's cells, and picks the outcome that adds most to the squared biases."""

    def __init__(self, edges):
        self.edges, self.bias = edges, np.zeros(len(edges))

    def score(self, t, rng):
        return rng.random()

    def outcome(self, t, score, values, chances, rng):
        cells = np.searchsorted(self.edges, values, side="right") - 1
        y = int(chances @ self.bias[cells] >= 0)
        np.add.at(self.bias, cells, chances * (y - values))
        return y


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0, 10])
def test_the_bound_holds_against_an_adversary_who_knows_the_cells(delay):
    decision = hc.Decision.from_costs([[0, 3], [1, 1]])
    f = hc.Recalibrator(decision=decision, seed=0)
    game = play(f, Pusher(f.edges), 20_000, delay=delay, seed=0)
    assert decision.thresholds[0] in f.edges
    assert f.status().error <= f.status().bound < 0.35
    assert decision.swap_regret(game.y, game.p) <= f.status().regret_bound < 0.5


def test_a_delay_that_depends_on_the_outcome(calibrated):
    y, p = calibrated
    times = {"issued_at": np.arange(len(y)), "known_at": np.arange(len(y)) + np.where(y, 10, 5000)}
    with warnings.catch_warnings(action="error"):
        assert excess(y, p, **times) <= 0.002
        assert excess(y, p, hc.Recalibrator(settle_after=5000, seed=0), **times) <= 0.002
        silent_no = times | {"known_at": np.where(y, times["known_at"], np.inf)}
        assert excess(y, p, hc.Recalibrator(settle_after=10, on_expiry=0, seed=0), **silent_no) <= 0.002


@pytest.mark.parametrize("where", ["at the ends", "anywhere"])
def test_a_fifth_of_the_scores_exactly_0_or_1(where, rng):
    p = rng.random(50_000)
    y = rng.random(len(p)) < expit(logit(p) + np.sin(np.arange(len(p)) / 4000))
    certain = np.abs(p - 0.5) > 0.4 if where == "at the ends" else rng.random(len(p)) < 0.2
    assert excess(y, np.where(certain, p.round(), p)) < -0.005


def test_rare_events_keep_their_resolution(rng):
    truth = expit(rng.normal(-7.4, 1, 400_000))
    y = rng.random(len(truth)) < truth
    forecasts = hc.Recalibrator(seed=0).replay(5 * truth, y)
    assert forecasts.mean() == pytest.approx(y.mean(), rel=0.15)
    assert hc.log_loss(y, forecasts) < 1.02 * hc.log_loss(y, truth)


def test_each_group_is_calibrated(rng):
    n = 40_000
    p, groups = rng.uniform(0.25, 0.75, n), {"side": rng.choice(["a", "b"], n), "size": rng.integers(3, size=n)}
    groups["size"][:3] = 9
    y = rng.random(n) < p + np.where(groups["side"] == "a", 0.2, -0.2)
    f = hc.Recalibrator(groups=["side", "size"], seed=0)
    forecasts = f.replay(p, y, groups=pd.DataFrame(groups))
    found = {group.label: group for group in f.status().groups}
    assert found[9].bound is None
    for side in "ab":
        rows = groups["side"] == side
        assert hc.calibration_error(y[rows], forecasts[rows]) < 0.02
        assert found[side].resolved == rows.sum()
        assert found[side].error <= found[side].bound

    stepped = hc.Recalibrator(groups=["side", "size"], seed=0)
    for row in range(300):
        labels = (groups["side"][row], groups["size"][row])
        stepped.distribution(0.5, groups=("never issued", 0))
        issued = stepped.forecast(p[row], groups=labels)
        stepped = loads(dumps(stepped), "test") if row % 50 == 0 else stepped
        stepped.observe(issued.id, y[row])
        assert issued.p == forecasts[row]
    with pytest.raises(hc.InputError, match="each of"):
        stepped.forecast(0.5, groups={"side": "a"})


def test_a_warm_start_and_a_reset(calibrated):
    y, p = calibrated
    f = hc.Recalibrator(seed=0).fit(p**2, y)
    assert f.status().issued == 0
    issued = f.forecast(0.25)
    assert issued.p == pytest.approx(0.5, abs=0.05)
    f.reset_tracker()
    f.observe(issued.id, 1)
    assert f.forecast(0.25).p == pytest.approx(0.25)
    assert f.status().resolved == 1


def test_logits_and_actions(calibrated):
    y, p = (column[:500] for column in calibrated)
    decision = hc.Decision.from_costs({"wait": [0, 4], "act": [1, 1]})
    f = hc.Recalibrator(scale="logit", decision=decision, seed=0)
    np.testing.assert_allclose(f.replay(logit(p), y), hc.Recalibrator(decision=decision, seed=0).replay(p, y))
    assert [f.forecast(score).action for score in (-900.0, 900)] == ["wait", "act"]
