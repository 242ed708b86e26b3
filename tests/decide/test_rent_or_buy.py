import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import hedgecast as hc
from hedgecast.decide import rent_or_buy as rb
from hedgecast.decide.rent_or_buy.backtesting import randomized_time_paid

B = 7.0
GRID = [(v, alpha) for v in np.linspace(0, 1, 41) for alpha in (0, 0.01, 0.05, 0.2, 0.6)]
DURATIONS = B * np.concatenate((np.geomspace(1e-6, 1, 300), np.geomspace(1 + 1e-9, 1e3, 50)))


def ratios(k):
    durations = np.append(DURATIONS, k * (1 + 1e-12) + 1e-12)
    return durations, rb.competitive_ratio(durations, k, price=B)


def worst_mean(durations, each, v, alpha):
    """The worst distribution puts each side's mass on that side's worst duration."""
    short, long = each[durations <= B].max(), each[durations > B].max()
    return max((1 - q) * short + q * long for q in np.clip([v - alpha, v + alpha], 0, 1))


def test_the_calibrated_and_randomized_bounds_hold_against_the_worst_distribution():
    for v, alpha in GRID:
        k = rb.calibrated(v, price=B, alpha=alpha)
        assert worst_mean(*ratios(k), v, alpha) <= rb.calibrated_bound(v, alpha=alpha) + 1e-9
        each = randomized_time_paid(DURATIONS, np.asarray(v), alpha, B) / np.minimum(DURATIONS, B)
        assert worst_mean(DURATIONS, each, v, alpha) <= rb.randomized_bound(v, alpha=alpha) + 1e-9 < 1.582
        assert each.max() <= rb.randomized_worst_ratio(v, alpha=alpha) * (1 + 1e-9)


def test_the_overall_bound_holds(rng):
    for alpha in (0, 0.02, 0.1):
        for _ in range(20):
            v = rng.beta(0.1, 0.1, 5)
            truth = np.clip(v + alpha * rng.choice([-1, 1], 5), 0, 1)
            times = rb.calibrated(v, price=B, alpha=alpha)
            worst = np.mean([worst_mean(*ratios(k), q, 0) for k, q in zip(times, truth, strict=True)])
            brier = np.mean(truth * (1 - v) ** 2 + (1 - truth) * v**2)
            assert worst <= rb.overall_bound(long_rate=truth.mean(), brier=brier, alpha=alpha) + 1e-9


@pytest.mark.parametrize("v", [0.1, 0.5, 0.8, 0.9, 0.99])
def test_the_lower_bound_is_attained(v):
    def against(k):
        durations, chances = rb.hard_distribution(v, k, price=B)
        return chances @ rb.competitive_ratio(durations, k, price=B)

    assert min(map(against, np.linspace(0, 3 * B, 301))) >= rb.lower_bound(v) - 1e-9
    assert against(float(rb.calibrated(v, price=B))) == pytest.approx(rb.lower_bound(v))


@pytest.mark.parametrize("v", [0.3, 0.6, 0.8, 0.95])
def test_the_randomized_value_matches_a_linear_programme(v):
    times = np.linspace(0, 1, 301)
    short = np.array([np.where(z <= times, 1, (times + 1) / z) for z in times[1:] - 1e-9])
    found = linprog(
        np.append(v * (times + 1), 1 - v),
        np.column_stack((short, -np.ones(len(short)))),
        np.zeros(len(short)),
        [np.append(np.ones(len(times)), 0)],
        [1],
    )
    assert rb.randomized_bound(v) == pytest.approx(found.fun, abs=3e-3)


def test_randomized_draws_have_the_stated_mean():
    times = rb.randomized(np.full(400_000, 0.8), price=B, seed=0)
    for z in (1.0, 4.0, 30.0):
        mean = randomized_time_paid(np.asarray(z), np.asarray(0.8), 0, B)
        assert rb.cost(z, times, price=B).mean() == pytest.approx(mean, rel=0.01)
    q = 1 - np.geomspace(1e-12, 0.41, 200)
    z = (rb.randomized_bound(q) - 1) / q
    np.testing.assert_allclose(np.expm1(z) - z, (1 - q) / q, rtol=1e-7)


@given(st.floats(0, 30), st.floats(0, 30), st.floats(0.01, 0.9))
def test_the_conformal_bound_holds(low, width, risk):
    high = low + width
    k = rb.conformal(low, high, price=B, risk=risk)
    durations = np.append(DURATIONS, [low, high, np.nextafter(k, np.inf)])
    each = rb.competitive_ratio(durations, k, price=B)
    worst = (1 - risk) * each[(low <= durations) & (durations <= high)].max() + risk * each.max()
    assert worst <= rb.conformal_bound(low, high, price=B, risk=risk) + 1e-9 <= 2 + 2e-9


def test_the_trust_and_binary_bounds_and_worst_ratios():
    for long in (True, False):
        durations, each = ratios(k := rb.trust(long, price=B, doubt=0.25))
        assert each.max() == pytest.approx(rb.worst_ratio(k, price=B)) == 5
        assert each[(durations > B) if long else (durations <= B)].max() <= 1.25
        for rate in (0.01, 0.3):
            k = rb.binary(long, price=B, error_rate=rate)
            assert worst_mean(*ratios(k), 1 - rate if long else rate, 0) <= rb.binary_bound(rate) + 1e-9


def test_conformal_intervals_cover(rng):
    covered = []
    for z in rng.lognormal(size=(3000, 40)):
        low, high = rb.conformal_intervals(1, past_predicted=np.ones(39), past_durations=z[1:])
        covered.append(low <= z[0] <= high)
    assert np.mean(covered) == pytest.approx(0.9, abs=0.02)


@given(
    st.lists(st.one_of(st.integers(0, 20), st.floats(0.01, 80), st.just(np.inf)), min_size=1, max_size=20),
    st.sampled_from(["ratio", "cost"]),
    st.sampled_from([None, 2, 3, 10]),
    st.sampled_from([0, 2]),
)
def test_the_learned_time_is_the_best_allowed(durations, objective, cap, caution):
    rule = hc.RentOrBuy(price=B, objective=objective, max_ratio=cap, caution=caution)
    k = rule.fit(np.zeros(len(durations)), durations).buy_time(0)

    def loss(k):
        each = (
            rb.cost(durations, k, price=B) / B if objective == "cost" else rb.competitive_ratio(durations, k, price=B)
        )
        return each.sum() + (caution and caution * rb.worst_ratio(k, price=B))

    rivals = [t for t in [*durations, B, *np.linspace(0, 90, 91)] if rb.worst_ratio(t, price=B) < (cap or np.inf)]
    assert rb.worst_ratio(k, price=B) <= (cap or np.inf)
    assert loss(k) <= min(map(loss, [B, *rivals])) + 1e-9


def test_caution_helps_on_thin_history(rng):
    future = rng.lognormal(np.log(B), 1.5, 5000)

    def mean_ratio(**options):
        rules = (hc.RentOrBuy(price=B, **options).fit(np.zeros(8), z) for z in future[:2400].reshape(-1, 8))
        return np.mean([rb.competitive_ratio(future, rule.buy_time(0), price=B) for rule in rules])

    assert mean_ratio() < mean_ratio(caution=0)


def test_units_saving_and_cut_short_history(rng, tmp_path):
    score = rng.normal(size=2000)
    durations = rng.lognormal(score + 2)
    rule = hc.RentOrBuy(price=B * 0.5, rent=0.5).fit(score, durations)
    hc.save(rule, tmp_path / "rule.json")
    times = hc.RentOrBuy(price=B).fit(score, durations).buy_time(score)
    np.testing.assert_array_equal(hc.load(tmp_path / "rule.json").buy_time(score), times)
    censored = hc.RentOrBuy(price=B).fit(score, np.minimum(durations, B), cut_short=durations > B).buy_time(score)
    np.testing.assert_allclose(censored[times <= B], times[times <= B])
    with pytest.raises(hc.InputError, match="cut short before"):
        rb.backtest(np.minimum(durations, 3), score, price=B, cut_short=durations > 3)


def test_a_backtest_fits_on_what_was_known_and_ranks_models(rng):
    score, began = rng.normal(size=4000), np.arange(4000.0)
    durations = rng.lognormal(score + 2)
    models, times = {"noise": rng.random(4000), "sharp": score}, {"issued_at": began, "known_at": began + durations}
    found = rb.backtest(durations, models, price=B, **times)
    assert [model.name for model in found.models] == ["sharp", "noise"]
    old, known = slice(2000 - 7), np.where(began + durations < 2000, durations, np.inf)
    k = hc.RentOrBuy(price=B).fit(score[old], known[old]).buy_time(score[2000:])
    assert found.rules[-1].total_cost.value == pytest.approx(rb.cost(durations[2000:], k, price=B).sum())
    assert found.unknown_rows == 7
    assert all(rule.worst_ratio <= rule.cap + 1e-9 for rule in found.rules)


def test_needs_still_running_at_the_split_do_not_bias_the_fit(rng):
    began, durations = np.linspace(0, 1000, 20_000), rng.lognormal(4, 2, 20_000)
    found = rb.backtest(durations, np.zeros(20_000), price=30, issued_at=began, known_at=began + durations)
    assert all(rule.mean_ratio.low <= rule.bound for rule in found.rules if "intervals" in rule.name)


def test_the_best_of_many_useless_models_is_seldom_recommended(rng):
    def advice():
        return rb.backtest(rng.exponential(10, 400), dict(enumerate(rng.random((20, 400)))), price=10, objective="cost")

    assert sum(advice().next_step.startswith("Use") for _ in range(30)) <= 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rb.competitive_ratio([1, -1], 1, price=B), r"durations\[1\] is -1"),
        (lambda: rb.competitive_ratio([1, 2, 3], [1, 2], price=B), "lengths differ"),
        (lambda: rb.calibrated([0.5], price=0), "price is 0"),
        (lambda: rb.calibrated([np.nan], price=1), r"p\[0\]"),
        (lambda: rb.randomized([0.5], price=1, alpha=-0.1), "alpha"),
        (lambda: rb.trust([0.7], price=1), "true or false"),
        (lambda: rb.conformal([3], [2], price=1), "above high"),
        (lambda: hc.RentOrBuy(price=0), "price"),
        (lambda: hc.RentOrBuy(price=1, max_ratio=1.5), "max_ratio"),
        (lambda: hc.RentOrBuy(price=1).buy_time([1]), "not fitted"),
        (lambda: rb.backtest([1], [1], price=1), "nothing to fit on"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(hc.InputError, match=message):
        call()
