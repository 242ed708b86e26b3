"""What a backtest's verdict goes by, and what it warns of."""

import numpy as np
import pytest
from scipy.special import expit

import hedgecast as hc


@pytest.fixture
def three_times_too_high(rng):
    truth = expit(rng.normal(-7.4, 1, 300_000))
    return np.minimum(3 * truth, 1), rng.random(len(truth)) < truth


def test_rare_events_are_judged_by_the_log_loss(three_times_too_high):
    found = hc.backtest(hc.Recalibrator(seed=0), *three_times_too_high, delay=100)
    assert (found.measure, found.conclusion) == ("log loss", "better")
    assert found.saving.value == pytest.approx(found.before.log_loss - found.after.log_loss)
    assert found.verdict.startswith("It helps")


def test_a_decision_is_judged_by_its_cost(three_times_too_high):
    decision = hc.Decision.from_costs({"allow": [0, 500], "check": [1, 1]})
    found = hc.backtest(hc.Recalibrator(decision=decision, seed=0), *three_times_too_high, delay=100)
    assert (found.measure, found.conclusion) == ("cost", "better")
    assert found.saving.value == pytest.approx(found.decision["before"].cost - found.decision["after"].cost)
    assert str(found.saving) in " ".join(found.details)


def test_a_missing_delay_is_refused(rng, run):
    p = rng.random(500)
    y = rng.random(500) < p
    for times in ({}, {"issued_at": np.arange(500)}):
        with pytest.raises(hc.InputError, match="delay=0"):
            hc.backtest(hc.Recalibrator(expire_after=9), p, y, **times)
    assert "--delay" in run.error("backtest", "-", "--prob", "p", "--outcome", "y", stdin="p,y\n0.5,1\n")
    assert hc.backtest(hc.Recalibrator(settle_after=9), p, y).forecaster.open == 10
    assert "Take care" not in hc.backtest(hc.Recalibrator(seed=0), p, y, delay=0).verdict


def test_a_log_sorted_by_outcome_is_refused():
    with pytest.raises(hc.InputError, match="sorted by outcome"):
        hc.backtest(hc.Recalibrator(seed=0), [0.5] * 200, [0] * 100 + [1] * 100, delay=1)
