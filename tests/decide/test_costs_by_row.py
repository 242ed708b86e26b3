"""Costs that vary by row, limited capacity, and training for a decision."""

import itertools

import lightgbm
import numpy as np
import pandas as pd
import pytest

import hedgecast as hc
from hedgecast.saving import dumps, loads

FRAUD = hc.Decision.from_costs({"allow": [0, "amount"], "block": [5, 5]})
THREE = hc.Decision.from_costs({"allow": [0, "amount"], "review": [2, "0.2*amount"], "block": ["fee", 0.5]})


@pytest.mark.parametrize("amount", [np.nan, np.inf, 1e200, "5", None])
def test_a_single_row_with_a_bad_amount_is_refused_as_in_a_batch(amount):
    for call in (FRAUD.act, hc.Recalibrator(decision=FRAUD).forecast):
        with pytest.raises(hc.InputError, match="amount"):
            call(0.3, data={"amount": amount})


def payments(rng, rows):
    p = rng.beta(1, 6, rows)
    frame = pd.DataFrame({"amount": rng.lognormal(3, 1.2, rows), "fee": rng.uniform(3, 9, rows)})
    return (rng.random(rows) < p).astype(int), p, frame


def costs_of(chances, frame):
    """THREE's costs, with a column for each action."""
    fraud = np.asarray(chances)
    return np.column_stack(
        (fraud * frame.amount, 2 * (1 - fraud) + 0.2 * fraud * frame.amount, (1 - fraud) * frame.fee + fraud / 2)
    )


@pytest.mark.parametrize("limited", [[], ["review"], ["review", "block"], ["block", "allow", "review"]])
def test_actions_and_the_worth_of_capacity_equal_brute_force(limited, rng):
    plans = np.array(list(itertools.product(range(3), repeat=6)))
    for _ in range(25):
        y, p, frame = payments(rng, 6)
        capacity = {name: int(rng.integers(3) + 2 * (len(limited) == 3)) for name in limited}
        totals = costs_of(p, frame)[np.arange(6), plans].sum(axis=1)

        def least(extra=None, capacity=capacity, totals=totals):
            fits = [(plans == THREE.actions.index(a)).sum(axis=1) <= n + (a == extra) for a, n in capacity.items()]
            return totals[np.logical_and.reduce([totals >= 0, *fits])].min()

        chosen = [THREE.actions.index(a) for a in THREE.act(p, data=frame, capacity=capacity or None)]
        assert costs_of(p, frame)[np.arange(6), chosen].sum() == pytest.approx(least())
        review = THREE.review(y, p, data=frame, capacity=capacity or None)
        assert review.cost == pytest.approx(costs_of(y, frame)[np.arange(6), chosen].mean())
        assert review.capacity_worth == pytest.approx({name: least() - least(name) for name in limited})


@pytest.mark.parametrize("cell", ["-0.5*amount", "amount*-0.5", "-amount * .5", " -5E-1 * amount"])
def test_a_multiple_may_be_written_either_way_round(cell):
    decision = hc.Decision.from_costs({"allow": [0, cell], "block": [5, 5]})
    assert decision.review([1], [0.5], data={"amount": [8]}).cost == -4


def test_the_regret_is_within_its_bound_and_a_constant_column_is_a_number(rng):
    y, p, frame = payments(rng, 3000)
    wrong = THREE.review(y, p**2, data=frame)
    assert 0.1 < wrong.swap_regret <= wrong.regret_bound
    fixed, p = hc.Decision.from_costs({"allow": [0, 20], "block": [5, 5]}), p.round(2)
    data = {"amount": np.full(3000, 20)}
    np.testing.assert_array_equal(FRAUD.act(p, data=data), fixed.act(p))
    ties = np.where(np.arange(3000) % 9, y, 0.5)
    options = {"sample_weight": rng.integers(3, size=3000), "ties": "half"}
    assert FRAUD.review(ties, p, data=data, **options).cost == pytest.approx(fixed.review(ties, p, **options).cost)


@pytest.mark.parametrize("capacity", [None, {"block": 7}])
def test_it_is_set_beside_the_best_single_threshold(capacity, rng):
    y, p, frame = payments(rng, 1000)
    days = np.datetime64("2024-01-01T00") + rng.integers(240, size=1000)
    review = FRAUD.review(y, p, data=frame, capacity=capacity, times=capacity and days)
    room = pd.Series(-p).groupby(days.astype("datetime64[D]")).rank() <= (7 if capacity else 1000)
    best = min(np.where((p >= cut) & room, 5, y * frame.amount).mean() for cut in [*p, 2])
    assert review.cost < review.threshold_cost == pytest.approx(best)
    assert "single threshold" in repr(review)


def test_compare_backtest_and_a_ledger_take_the_columns(rng, path):
    y, p, frame = payments(rng, 2000)
    cost = FRAUD.review(y, p, data=frame).cost
    models = hc.compare(y, {"true": p, "noise": rng.permutation(p)}, decision=FRAUD, data=frame, seed=0).models
    assert (models[0].name, models[0].cost) == ("true", pytest.approx(cost))
    f = hc.Recalibrator(decision=loads(dumps(FRAUD), "test"), seed=0)
    assert hc.backtest(f, p, y, data=frame, delay=0).loss_before == pytest.approx(cost)
    book = hc.Ledger.create(path, f)
    np.testing.assert_array_equal(book.forecast_many(range(2000), p, data=frame).action, FRAUD.act(p, data=frame))
    book.observe_many(range(2000), y)
    assert book.audit().decision.cost == pytest.approx(cost)
    assert book.status().forecaster.regret_bound is None
    assert [book.forecast(f"x{a}", 0.2, data={"amount": a}).action for a in (1, 900)] == ["allow", "block"]
    assert f.forecast(0.2, data={"amount": 900}).action == "block"


def test_what_needs_one_table_refuses_costs_by_row():
    calls = [
        lambda: FRAUD.act(0.5),
        lambda: FRAUD.thresholds,
        lambda: FRAUD.act([0.5], data={"amount": [np.nan]}),
        lambda: hc.audit([0, 1], [0.2, 0.6], decision=FRAUD),
        lambda: hc.Recalibrator(decision=FRAUD).forecast(0.5),
    ]
    for call in calls:
        with pytest.raises(hc.InputError, match="amount"):
            call()


def test_the_commands(run, rng):
    y, p, frame = payments(rng, 2000)
    days = np.datetime64("2024-01-01") + np.arange(2000) // 100
    frame.assign(p=p, y=y, day=days, id=range(2000)).to_csv("log.csv", index=False)
    costs = ["--cost", "allow=0,amount", "--cost", "block=5,5"]
    options = ["log.csv", "--prob", "p", "--outcome", "y", *costs]
    cost = pytest.approx(FRAUD.review(y, p, data=frame).cost)
    assert run.json("decide", *options)["cost"] == cost
    assert run.json("audit", *options, "--html", "a.html")["decision"]["cost"] == cost
    assert run.json("compare", *options)["models"][0]["cost"] == cost
    assert run.json("backtest", *options, "--delay", 0, "--out", "r.csv", "--html", "r.html")["loss_before"] == cost
    said = run("decide", *options, "--capacity", "block=5", "--issued-at", "day", "--out", "out.csv").stdout
    assert "one more 'block'" in said
    assert pd.read_csv("out.csv").query("action == 'block'").groupby("day").size().tolist() == [5] * 20
    run("ledger", "init", "book.db", *costs)
    run("ledger", "forecast", "book.db", "log.csv", "--key", "id", "--prob", "p", "--out", "out.csv")
    run("ledger", "export", "book.db", "--out", "all.csv")
    assert (
        pd.read_csv("all.csv").action.tolist()
        == pd.read_csv("out.csv").action.tolist()
        == list(FRAUD.act(p, data=frame))
    )


def test_the_objective_trains_your_own_lightgbm(rng):
    y, p, frame = payments(rng, 20_000)
    table = np.column_stack((p, frame))
    options = {"objective": THREE.objective(y[:10_000], data=frame[:10_000]), "num_class": 3, "verbose": -1}
    model = lightgbm.train(options | {"num_leaves": 7, "num_threads": 1}, lightgbm.Dataset(table[:10_000], y[:10_000]))
    later = THREE.objective(y[10_000:], data=frame[10_000:])
    cost = later.metric(model.predict(table[10_000:]), None)[1]
    assert cost < 1.1 * THREE.review(y[10_000:], p[10_000:], data=frame[10_000:]).cost < later.costs.mean(axis=0).min()


def test_unix_times_do_not_silently_lift_a_capacity():
    with pytest.raises(hc.InputError, match="each of their 3 values would get the whole capacity"):
        FRAUD.act([0.9] * 3, data={"amount": [99] * 3}, capacity={"block": 1}, times=1.7e9 + 60 * np.arange(3))
