"""Groups and features, for classes and for quantities."""

import numpy as np
import pytest

import hedgecast as hc
from hedgecast.saving import dumps, loads

LEVELS = np.array([0.1, 0.5, 0.9])
HIDING = hc.Decision.from_costs({"allow": [0, 1, "x"], "block": [1, 1, 1]}, hides="block")
KINDS = {
    "classes": lambda **options: hc.MulticlassRecalibrator(seed=0, **options),
    "classes that hide": lambda **options: hc.MulticlassRecalibrator(decision=HIDING, explore=0.2, seed=0, **options),
    "quantiles": lambda **options: hc.QuantileRecalibrator(seed=0, **options),
}
BOTH = {"groups": "shop", "features": ["x", "till"]}


def log(kind, n, effect=1.0, seed=0):
    """The model knows nothing of shop 0 or of x."""
    rng = np.random.default_rng(seed)
    shop, x = rng.integers(5, size=n), rng.uniform(0, 4, n)
    shift = effect * ((shop == 0) + (x - 2) / 2)
    inputs = {"groups": shop, "features": {"x": x, "till": rng.choice(list("abcdefgh"), n)}}
    if kind == "quantiles":
        middle = rng.normal(10, 3, n)
        return middle[:, None] + [-1.2816, 0, 1.2816], middle + shift + rng.normal(size=n), inputs
    p = rng.dirichlet([3, 3, 3], n)
    y = (np.log(p) + shift[:, None] * [0, 0, 1] + rng.gumbel(size=p.shape)).argmax(axis=1)
    return p, y, inputs | ({"data": {"x": x}} if "hide" in kind else {})


def part(inputs, rows):
    return {name: part(each, rows) if isinstance(each, dict) else each[rows] for name, each in inputs.items()}


def loss_and_gaps(kind, y, q):
    if kind == "quantiles":
        return hc.pinball_loss(y, q, levels=LEVELS), (y[:, None] <= q) - LEVELS
    return hc.brier_score(y, q), np.eye(3)[y] - q


@pytest.mark.parametrize("kind", ["classes", "quantiles"])
def test_a_groups_fault_is_mended_features_gain_and_useless_ones_cost_little(kind):
    p, y, inputs = log(kind, 20_000)
    options = {}, {"groups": "shop"}, BOTH
    runs = (KINDS[kind](**own).replay(p, y, delay=100, **{name: inputs[name] for name in own}) for own in options)
    (plain, before), (grouped, after), (both, _) = (loss_and_gaps(kind, y, q) for q in runs)
    assert both < 0.98 * grouped < 0.98 * plain
    once_it_was_seen = (inputs["groups"] == 0) & (np.arange(len(y)) >= 2500)  # The shop's first 500 rows show it.
    assert abs(after[once_it_was_seen].mean(axis=0)).max() < 0.03
    assert abs(before[once_it_was_seen].mean(axis=0)).max() > 0.12

    p, y, inputs = log(kind, 20_000, effect=0)
    useless = KINDS[kind](**BOTH).replay(p, y, delay=100, **inputs)
    assert loss_and_gaps(kind, y, useless)[0] < loss_and_gaps(kind, y, p)[0] + 0.002


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["classes", "quantiles"])
def test_each_group_keeps_its_promise_against_an_opponent_whose_faults_cancel(kind, rng):
    """In one group it picks the least likely outcome, or one above the median. The other makes up for that."""
    f = KINDS[kind](groups="shop")
    gaps = np.zeros((2, 3))
    for _ in range(30_000):
        shop = int(rng.integers(2))
        if kind == "quantiles":
            issued = f.forecast([-1, 0, 1], groups=shop)
            y = float(np.clip(issued.p[1] + (2 * shop - 1) * 0.01, -1.5, 1.5))
            gaps[shop] += (y <= issued.p) - LEVELS
        else:
            values, chances = f.distribution([0.4, 0.3, 0.3], groups=shop)
            y = int((chances @ values).argmin() if shop else (chances @ values).argmax())
            issued = f.forecast([0.4, 0.3, 0.3], groups=shop)
            gaps[shop] += np.eye(3)[y] - issued.p
        f.observe(issued.id, y)
    for group in f.status().groups:
        assert group.error <= (group.bound or 0.1)
        assert abs(gaps[group.label]).max() / group.resolved <= group.error + 1e-3 < 0.15


@pytest.mark.parametrize("kind", KINDS)
def test_single_steps_a_replay_a_save_and_a_ledger_agree(kind, place):
    p, y, inputs = log(kind, 3040, effect=3)
    whole = KINDS[kind](**BOTH)
    expected = whole.replay(p, y, **inputs)
    f = KINDS[kind](**BOTH)
    f.replay(p[:3000], y[:3000], **part(inputs, slice(3000)))
    book = hc.Ledger.create(place(), f)
    f = loads(dumps(f), "it")
    for row in range(3000, 3040):
        issued = f.forecast(p[row], **part(inputs, row))
        assert issued.p.tolist() == book.forecast(row, p[row], **part(inputs, row)).p.tolist() == expected[row].tolist()
        f.observe(issued.id, y[row])
        book.observe(row, y[row])
    book.rebuild()
    assert book.status().forecaster.groups == whole.status().groups
    assert len(whole.status().groups) == 5
    assert whole.status().inputs[-1].name == "till"
    assert book.erase([3001], reason="asked").rows == 1
    assert "shop" in book.history().column_names


@pytest.mark.parametrize("kind", KINDS)
def test_a_backtest_judges_each_group(kind):
    p, y, inputs = log(kind, 6000)
    found = hc.backtest(KINDS[kind](**BOTH), p, y, delay=10, **inputs)
    assert found.forecaster.harm < -0.005
    assert len(found.after.groups) == 5


def test_history_warms_the_features_up_and_a_retraining_forgets_them():
    p, y, inputs = log("classes", 4000, effect=2)
    f = hc.MulticlassRecalibrator(**BOTH).fit(p, y, **inputs)

    def gap():
        low, high = (f.forecast(p[0], groups=1, features={"x": x, "till": "a"}).p[2] for x in (0.1, 3.9))
        return high - low

    assert gap() > 0.1
    f.reset_tracker()
    assert gap() == pytest.approx(0)


@pytest.mark.parametrize("kind", ["classes", "quantiles"])
def test_a_row_without_its_groups_or_features_is_refused(kind):
    f = KINDS[kind](**BOTH)
    with pytest.raises(hc.InputError, match="groups= must give"):
        f.forecast([0.2, 0.3, 0.5], features={"x": 1, "till": "a"})
    with pytest.raises(hc.InputError, match="lacks"):
        f.forecast([0.2, 0.3, 0.5], groups=1)
    assert not f.algorithm.groups.numbers
