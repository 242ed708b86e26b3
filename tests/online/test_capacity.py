"""A capacity for each period: the limit, the pacing, exploring, and the extra cost under the same limit."""

from datetime import timedelta

import numpy as np
import pytest

import hedgecast as hc
from hedgecast.saving import dumps, loads
from tests.capacity import MONDAY, QUEUE, REVIEW, gain_of, most_in_a_day, payments

FIXED = hc.Decision.from_costs({"pass": [0, 4], "review": [1, 1]})


def replayed(decision, log, most=30, make=hc.Recalibrator, **options):
    p, y, amount, times = log
    f = make(decision=decision, capacity={"review": most}, seed=0, **options)
    return f, f.replay(p, y, data={"amount": amount}, issued_at=times, delay=timedelta(hours=6))


def cost_of(actions, y, amount):
    return np.where(actions == "review", 1, y * amount).mean()


def test_pacing_keeps_nine_tenths_of_the_gain_in_hindsight_and_the_status_is_true():
    _, y, amount, times = log = payments(1, risk=1.5)
    f, issued = replayed(REVIEW, log)
    data = {"amount": amount}
    best, more = (REVIEW.act(issued.p, data=data, capacity={"review": n}, times=times) for n in (30, 31))
    assert most_in_a_day(times, issued.action) == most_in_a_day(times, issued.raw_action) == 30
    assert gain_of(issued.action, issued.p, amount) > 0.9 * gain_of(best, issued.p, amount)

    f.advance(times[-1] + np.timedelta64(1, "D"))
    status = f.status()
    (own,) = status.capacity
    assert status.extra_cost == pytest.approx(cost_of(issued.action, y, amount) - cost_of(issued.raw_action, y, amount))
    assert status.regret is None
    assert own.used == np.count_nonzero(issued.action[times >= times[-1].astype("datetime64[D]")] == "review")
    assert own.share_used == pytest.approx(np.count_nonzero(issued.action == "review") / (60 * 30))
    assert own.worth == pytest.approx((gain_of(more, issued.p, amount) - gain_of(best, issued.p, amount)) / 60, rel=0.2)
    assert f"{own.used} of 30 used" in repr(status)


@pytest.mark.parametrize("make", [hc.Recalibrator, hc.MulticlassRecalibrator])
@pytest.mark.parametrize("decision", [REVIEW, QUEUE])
def test_single_steps_across_saves_are_a_replay(make, decision):
    p, y, amount, times = payments(2, days=4, usual=40)
    whole, f = (make(decision=decision, capacity={"review": 10}, seed=0) for _ in range(2))
    expected = whole.replay(p, y, data={"amount": amount}, issued_at=times, resolved=np.zeros(len(p), bool))
    found = []
    for row in range(len(p)):
        f = loads(dumps(f), "it") if row % 50 == 25 else f
        found.append(f.forecast(p[row], data={"amount": amount[row]}, at=times[row]))
    assert [(each.action, each.propensity) for each in found] == list(
        zip(expected.action, expected.propensity, strict=True)
    )
    assert 5 < most_in_a_day(times, expected.action) <= 10


def test_exploring_comes_out_of_the_capacity_and_the_estimated_saving_covers_the_true_one():
    _, y, amount, times = log = payments(3, risk=1.5)
    f, issued = replayed(QUEUE, log)
    f.advance(times[-1] + np.timedelta64(1, "D"))
    saving = f.status().saving
    assert most_in_a_day(times, issued.action) == 30
    assert set(issued.action[issued.explored]) == {"review"}
    assert 0.02 < issued.explored.sum() / (60 * 30) < 0.15
    assert (issued.propensity == 0).mean() < 0.01
    assert issued.explored.sum() == pytest.approx(issued.propensity[issued.propensity < 1].sum(), rel=0.25)
    assert saving.low < cost_of(issued.raw_action, y, amount) - cost_of(issued.action, y, amount) < saving.high


def test_an_opponent_who_punishes_each_departure_from_the_raw_score_gains_only_the_bound(rng):
    """Half of the rows have a feature that makes a yes likely, but never when that wins them a review."""
    f = hc.Recalibrator(decision=FIXED, features="x", capacity={"review": 5}, period=50, seed=0)
    for _ in range(12_000):
        p, x = rng.uniform(0.26, 0.5), int(rng.random() < 0.5)
        issued = f.forecast(p, features={"x": x})
        is_departure = issued.action == "review" and p < 0.46
        f.observe(issued.id, 0 if is_departure else int(p > 0.46 or rng.random() < 0.1 + 0.8 * x))
    status = f.status()
    assert 0 < status.extra_cost <= status.extra_cost_bound < 0.03


@pytest.mark.parametrize(("period", "hours", "periods"), [("week", 24 * 7, 3), (timedelta(hours=8), 8, 63)])
def test_each_period_has_its_own_limit(period, hours, periods):
    times = MONDAY + np.arange(21 * 24).astype("timedelta64[h]")
    f = hc.Recalibrator(decision=FIXED, capacity={"review": 2}, period=period)
    issued = f.replay(
        np.full(len(times), 0.9), np.ones(len(times)), issued_at=times, resolved=np.zeros(len(times), bool)
    )
    assert (issued.action == "review").reshape(periods, hours).sum(axis=1).tolist() == [2] * periods


def test_several_limits_each_hold_and_unnamed_actions_survive_a_save(rng):
    decision = hc.Decision.from_costs([[0, 10], [1, 4], [3, 3]])
    f = loads(dumps(hc.Recalibrator(decision=decision, capacity={1: 10, 2: 3}, period=100, seed=0)), "it")
    p = rng.random(3000)
    issued = f.replay(p, rng.random(3000) < p)
    assert [(issued.action == action).reshape(30, 100).sum(axis=1).max() for action in (1, 2)] == [10, 3]
    assert p[issued.action == 2].mean() > p[issued.action == 1].mean() > 0.8


def test_a_call_sets_its_own_periods_limit_and_no_other():
    f = hc.Recalibrator(decision=FIXED, capacity={"review": 2})
    today = [f.forecast(0.9, at=MONDAY, capacity={"review": 5} if row == 3 else None).action for row in range(9)]
    tomorrow = [f.forecast(0.9, at=MONDAY + 86_400).action for _ in range(9)]
    assert (today.count("review"), today[2], tomorrow.count("review")) == (5, "pass", 2)
    assert hc.Recalibrator(decision=FIXED, capacity={"review": 1}).forecast(0.9).action == "review"  # By the clock.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"capacity": {"review": 1}}, "give decision="),
        ({"decision": FIXED, "period": "day"}, "give capacity="),
        ({"decision": FIXED, "capacity": {"reveiw": 1}}, "some of the actions"),
        ({"decision": FIXED, "capacity": {"review": 1, "pass": 1}}, "every action is limited"),
        ({"decision": FIXED, "capacity": {"review": 1}, "period": "daily"}, "period is one of"),
        ({"decision": FIXED, "capacity": {"review": 1}, "settle_after": 7}, "comes each day"),
    ],
)
def test_a_capacity_that_cannot_be_kept_is_refused(options, message):
    with pytest.raises(hc.InputError, match=message):
        hc.Recalibrator(**options)


def test_a_daily_capacity_needs_dates():
    f = hc.Recalibrator(decision=FIXED, capacity={"review": 1})
    with pytest.raises(hc.InputError, match="comes each day"):
        f.replay([0.5], [1])
    with pytest.raises(hc.InputError, match="comes each day"):
        f.forecast(0.5, at=1_700_000_000)


@pytest.mark.parametrize("decision", [REVIEW, QUEUE])
def test_a_backtest_sets_the_actions_beside_the_raw_scores_under_the_same_limit(decision):
    p, y, amount, times = log = payments(4, days=14, usual=300, risk=2)
    _, issued = replayed(decision, log)
    f = hc.Recalibrator(decision=decision, capacity={"review": 30}, seed=0)
    found = hc.backtest(f, p, y, data={"amount": amount}, issued_at=times, delay=timedelta(hours=6))
    assert found.loss_before == pytest.approx(cost_of(issued.raw_action, y, amount))
    assert found.loss_before - found.saving.value == pytest.approx(cost_of(issued.action, y, amount))
    assert "One more would save" in found.to_html()
