import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hedgecast as hc
from tests.naive import regret


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(2, 5), st.booleans())
def test_regrets_equal_brute_force_and_stay_within_the_bound(seed, n_actions, n_classes, coarse):
    rng = np.random.default_rng(seed)
    utility = rng.integers(-2, 3, (n_actions, n_classes)) if coarse else rng.normal(0, 9, (n_actions, n_classes))
    p, y = rng.dirichlet(np.ones(n_classes), 30), rng.integers(n_classes, size=30)
    decision = hc.Decision(utility)
    actions, review = decision.act(p), decision.review(y, p)
    np.testing.assert_allclose((p * utility[actions]).sum(axis=1), (p @ utility.T).max(axis=1), atol=1e-9)
    assert review.utility == pytest.approx(utility[actions, y].mean())
    assert decision.swap_regret(y, p) == pytest.approx(regret.swap_regret(utility, actions, y), abs=1e-9)
    assert decision.external_regret(y, p) == pytest.approx(utility[:, y].mean(axis=1).max() - review.utility)
    assert review.external_regret - 1e-9 <= review.swap_regret <= decision.regret_bound(y, p) + 1e-9
    full = hc.calibration_error(y, p, bins="exact", kind="full") * (2 if n_classes == 2 else 1)
    assert review.regret_bound <= np.ptp(utility) * full + 1e-9


def test_thresholds_skip_actions_that_are_never_best():
    decision = hc.Decision.from_costs({"pass": [0, 10], "silly": [9, 9], "check": [1, 2], "block": [4, 0]})
    np.testing.assert_allclose(decision.thresholds, [1 / 9, 0.6])
    assert decision.act([0, 0.2, 0.6, 1]).tolist() == ["pass", "check", "block", "block"]
    assert decision.act(0.6) == decision.act(np.float32(0.7)) == "block"


def test_the_best_swap_and_weights():
    decision = hc.Decision(np.eye(2), actions=["no", "yes"])
    review = decision.review([0, 0, 1] * 100, [0.9] * 300)
    assert (review.best_swap.played, review.best_swap.better) == ("yes", "no")
    assert 0 < review.swap_gain.low < review.swap_regret == pytest.approx(1 / 3)
    assert decision.swap_regret([0, 1], [0.9, 0.9], sample_weight=[2, 1]) == pytest.approx(1 / 3)
    assert decision.review([1], [0.9]).best_swap is None


@pytest.mark.parametrize("stake", [1, "amount"])
def test_no_swap_is_named_within_noise(stake, rng):
    decision = hc.Decision.from_costs({"pass": [0, stake], "check": [0.2, 0.5], "block": [0.7, 0.3]})

    def named(power):
        p = rng.uniform(0.1, 0.7, 300)
        data = {"amount": rng.uniform(0.5, 1.5, 300)} if decision.columns else None
        return decision.review(rng.random(300) < p**power, p, data=data).best_swap is not None

    assert np.mean([named(1) for _ in range(200)]) <= 0.05
    assert np.mean([named(4) for _ in range(50)]) >= 0.9


@pytest.mark.parametrize("table", [[], [1, 2], [[1], [2]], [[1, np.nan]], [[1, 2], [3]], {"a": "text"}])
def test_bad_tables(table):
    with pytest.raises(hc.InputError):
        hc.Decision(table)


def test_forecasts_must_fit_the_table():
    with pytest.raises(hc.InputError, match="3 outcomes"):
        hc.Decision(np.eye(3)).swap_regret([0, 1], [0.2, 0.4])
