"""The issued actions cost no more than the raw score's, and every bound that is stated is true."""

import numpy as np
import pytest

import hedgecast as hc
from hedgecast.online.kernels import claims
from hedgecast.saving import dumps, loads
from tests import hiding, streams
from tests.online.test_claims import recalibrator_for

PAYMENTS = {"allow": [0, "amount"], "block": [5, 5]}


def with_classes(stream, n_classes, rng):
    """A decision, and the same payments with the honest ones split between two classes."""
    if n_classes == 2:
        return hc.Decision.from_costs(PAYMENTS), stream
    p = np.column_stack((0.5 - stream["p"] / 2, stream["p"], 0.5 - stream["p"] / 2))
    y = np.where(stream["y"], 1, 2 * rng.integers(2, size=len(p)))
    return hc.Decision.from_costs({"allow": [0, "amount", 0], "block": [5, 5, 5]}), stream | {"p": p, "y": y}


@pytest.mark.parametrize("delay", [0, 1000])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_better_forecasts_do_not_double_the_cost(n_classes, delay, rng):
    decision, stream = with_classes(streams.mixed_payments(rng), n_classes, rng)
    f = recalibrator_for(n_classes, decision=decision)
    blind = recalibrator_for(n_classes).replay(stream["p"], stream["y"], delay=delay)
    raw, ours, unguarded = (
        decision.review(stream["y"], p, data=stream["data"]).cost
        for p in (stream["p"], f.replay(**stream, delay=delay), blind)
    )
    assert ours <= 1.05 * raw < 0.9 * unguarded
    assert f.status().extra_cost == pytest.approx(ours - raw, abs=0.002)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_claim_holds_the_cost_down_without_the_gate(n_classes, rng):
    decision, stream = with_classes(streams.mixed_payments(rng), n_classes, rng)
    f = recalibrator_for(n_classes, decision=decision)
    f.algorithm.state.versus[claims.PROPOSED_TOTAL] = -1e18
    f.replay(**stream)
    found = f.algorithm.assess(f.stream.counts)
    assert found.extra_cost <= min(found.extra_cost_bound, 0.03)


def test_the_columns_of_the_costs_are_features(rng):
    amount = rng.lognormal(3, 1, 30_000)
    y = rng.random(30_000) < np.where(amount > 40, 0.02, 0.25)
    decision = hc.Decision.from_costs(PAYMENTS, hides="block")
    stream = {"p": np.full(30_000, 0.2), "y": y, "data": {"amount": amount}, "delay": 50}
    f = hc.Recalibrator(decision=decision, seed=0)
    found = f.replay(**stream)
    asked = hc.Recalibrator(decision=decision, features="amount", seed=0).replay(**stream, features={"amount": amount})
    np.testing.assert_array_equal(found, asked)
    assert (
        np.where(found.action == "block", 5, y * amount).mean()
        < decision.review(y, stream["p"], data=stream["data"]).cost
    )
    assert (f.features, [each.name for each in f.status().inputs]) == (None, ["amount"])


def test_those_features_outlast_another_decision_and_a_warm_start_without_them(rng):
    amount = rng.lognormal(3, 1, 3000)
    p, y = np.full(3000, 0.2), amount < 10
    f = hc.Recalibrator(decision=hc.Decision.from_costs(PAYMENTS), seed=0).fit(p, y).fit(p, y, data={"amount": amount})
    assert f.forecast(0.2, data={"amount": 3}).p > 0.5 > f.forecast(0.2, data={"amount": 90}).p
    f.decision = hc.Decision.from_costs({"allow": [0, "amount"], "block": ["fee", "fee"]})
    data = {"fee": np.ones(3000), "amount": amount}
    assert hc.brier_score(y, loads(dumps(f), "test").replay(p, y, data=data)) < 0.05


def test_the_harm_is_not_bounded_by_too_few_explored_rows(rng):
    p = np.full(500, 0.2)
    f = hc.Recalibrator(decision=hiding.hiding(), explore=0.001, seed=0).fit(np.full(5000, 0.2), rng.random(5000) < 0.8)
    y = rng.random(500) < p
    harm = hc.brier_score(y, f.replay(p, y)) - hc.brier_score(y, p)
    assert f.algorithm.assess(f.stream.counts).harm_bound > harm > 0.2
    assert f.status().harm_bound is None


@pytest.mark.parametrize("n_classes", [2, 3])
def test_explored_rows_that_expire_widen_the_bounds_by_all_that_they_stood_for(n_classes, rng):
    costs = {"allow": [*[0] * (n_classes - 1), 70], "block": [*[30] * (n_classes - 1), 0]}
    p = streams.reported(rng, "All after 2 days", rows=20_000, n_classes=n_classes)["p"]
    y = (rng.random(20_000) < 0.2) * (n_classes - 1)
    f = recalibrator_for(n_classes, decision=hc.Decision.from_costs(costs, hides="block"), expire_after=3, explore=0.1)
    found = f.fit(p[:3000], np.full(3000, n_classes - 1), **{"classes": range(3)} if n_classes == 3 else {}).replay(
        p, y, resolved=(y > 0) | (rng.random(20_000) > 0.05), **{"classes": range(3)} if n_classes == 3 else {}
    )
    versus = f.algorithm.state.versus
    assert 0 < versus[claims.LOST_WEIGHT] <= (1 / found.propensity[found.explored]).sum()
    widened, lost = f.algorithm.assess(f.stream.counts), versus[claims.LOST_WEIGHT]
    versus[[claims.LOST_WEIGHT, claims.LOST_HARM, claims.LOST_STAKES]] = 0
    plain = f.algorithm.assess(f.stream.counts)
    assert widened.bound >= plain.bound + lost / 20_000
    for name in ("harm_bound", "regret_bound", "extra_cost_bound"):
        assert getattr(widened, name) > getattr(plain, name)


def test_no_bound_exceeds_the_whole_loss(rng):
    p = rng.beta(1, 199, 300_000)
    y = rng.random(300_000) < p
    decision = hc.Decision.from_costs([[0, 100], [1, 1]])
    found = []
    for delay in (30_000, 0):
        f = hc.Recalibrator(decision=decision, seed=0)
        f.replay(p, y, delay=delay)
        found.append(f.status())
        assert (found[-1].harm_bound or 0) <= hc.brier_score(y, p) * 1.05
        assert max(found[-1].regret_bound or 0, found[-1].extra_cost_bound or 0) <= decision.review(y, p).cost * 1.05
    assert found[0].harm_bound is None
    assert found[1].bound is not None


@pytest.mark.parametrize("costs", [hiding.BLOCKING, hiding.BY_AMOUNT])
def test_the_interval_for_the_saving_covers_it_where_outcomes_are_hidden(costs):
    decision = hiding.hiding(costs)
    misses = 0
    for seed in range(20):
        log = hiding.payments(seed, days=40, trap_from=0)
        f = hc.Recalibrator(decision=decision, explore=0.1, seed=seed)
        found = f.replay(log.score, log.fraud, data=log.data_for(decision))
        raw = decision.act(log.score, data=log.data_for(decision))
        saved = (log.cost(decision, raw) - log.cost(decision, found.action)).mean()
        saving = f.status().saving
        misses += not saving.low <= saved <= saving.high
    assert misses <= 1
    assert costs is hiding.BY_AMOUNT or saving.low > 0


def test_the_saving_allows_for_explored_rows_that_are_still_open(rng):
    decision = hc.Decision.from_costs({"allow": [0, 20], "block": [5, 5]}, hides="block")
    forecaster = hc.Recalibrator(decision=decision, seed=0)
    outcomes = (rng.random(6000) < 0.7).tolist()
    lost = 0
    for row, outcome in enumerate(outcomes):
        lost += (20 * outcome - 5) * (forecaster.forecast(0.7).action == "allow")
        if row >= 4000:
            forecaster.observe(row - 4000, outcomes[row - 4000])
    saving = forecaster.status().saving
    assert saving.low <= -lost / 6000 <= saving.high


def test_rows_that_were_set_aside_for_their_action_widen_the_bounds(rng):
    decision = hc.Decision.from_costs({"allow": [0, 20], "block": [5, 5]})
    p = np.where(np.arange(40_000) % 2, 0.9, 0.1)
    y = (rng.random(len(p)) < p) & ((p < 0.5) | (np.arange(len(p)) > 2000))
    forecaster = hc.Recalibrator(decision=decision, settle_after=20, on_expiry=0, seed=0)
    forecaster.replay(p, y, delay=1)
    status = forecaster.status()
    set_aside = status.issued - status.resolved - status.open
    assert set_aside > 900
    assert f"leave out {set_aside:,} rows" in status.promise
    assert status.extra_cost_bound > 15 * set_aside / status.resolved
