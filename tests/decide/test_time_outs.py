"""Time-outs that learn in service, logs that were cut short, and buy times from features."""

import numpy as np
import pandas as pd
import pytest

import hedgecast as hc
from hedgecast.decide import rent_or_buy as rb
from hedgecast.decide.objective import CACHED_ROWS, CostObjective
from hedgecast.decide.rent_or_buy.censoring import Survival
from hedgecast.saving import dumps, loads


def gaps(rng, rows):
    score = rng.normal(size=rows)
    return score, rng.lognormal(2.3 + 1.5 * score)


def mean_ratio(durations, buy_times, price=10):
    return rb.competitive_ratio(durations, buy_times, price=price).mean()


@pytest.mark.parametrize("delay", [0, 9])
def test_steps_batches_and_saving_agree(delay, rng):
    score, durations = gaps(rng, 3000)
    prices = rng.choice([5.0, 10.0, 40.0], 3000)
    expected = hc.LiveRentOrBuy(price=10, seed=0).replay(score, durations, price=prices, delay=delay)
    stepped, cut, found, parts = hc.LiveRentOrBuy(price=10, seed=0), hc.LiveRentOrBuy(price=10, seed=0), [], []
    for rows in np.split(np.arange(3000), 6):
        parts.append(cut.replay(score[rows], durations[rows], price=prices[rows], delay=delay))
        for row in rows:
            found.append(stepped.start(score[row], price=prices[row]).buy_time)
            if row >= delay:
                lasted = durations[row - delay]
                stepped.observe(row - delay, lasted if lasted <= found[row - delay] else None)
        stepped, cut = (loads(dumps(each), "test") for each in (stepped, cut))
    np.testing.assert_array_equal(np.concatenate(parts), expected)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("times", [{"delay": 10**6}, {"issued_at": np.arange(200) / 1000}])
def test_results_that_are_not_due_wait_for_their_time(times):
    rule = hc.LiveRentOrBuy(price=10, explore=0)
    rule.replay(None, [500] * 200, **times)
    rule = loads(dumps(rule), "test")
    assert rule.start().buy_time == 10
    if "issued_at" in times:
        assert rule.start(at=10).buy_time == 10
        assert rule.start(at=11).buy_time < 2
        with pytest.raises(hc.InputError, match="before 11"):
            rule.start(at=5)


def test_each_log_brings_its_own_times(rng):
    rule = hc.LiveRentOrBuy(price=10, explore=0)
    first = rule.start()
    rule.replay(None, [500] * 200, delay=10**6)
    for _ in range(2):
        assert rule.replay(None, [500] * 50, issued_at=np.arange(50)).max() < 2
    loads(dumps(rule), "test").observe(first.id)


def test_it_sees_nothing_past_its_own_time_out_nor_before_it_has_happened(rng):
    score, durations = gaps(rng, 5000)
    began = np.arange(5000.0)
    expected = hc.LiveRentOrBuy(price=10, seed=0).replay(score, durations, issued_at=began)
    hidden = np.where(durations > expected, np.inf, durations)
    hidden[began + np.minimum(durations, expected) > 3000] = np.inf
    found = hc.LiveRentOrBuy(price=10, seed=0).replay(score, hidden, issued_at=began)
    np.testing.assert_array_equal(found[:3001], expected[:3001])
    assert (found != expected).any()


@pytest.mark.parametrize("max_ratio", [2, 2.2, 10])
def test_the_cap_holds_against_durations_that_end_just_after_each_time_out(max_ratio, rng):
    rule = hc.LiveRentOrBuy(price=10, max_ratio=max_ratio, explore=0.3, seed=0)
    for row, price in enumerate(rng.lognormal(2, 3, 1500)):
        time_out = rule.start(price=price)
        assert mean_ratio([time_out.buy_time * (1 + 1e-12)], time_out.buy_time, price) <= max_ratio + 1e-9
        rule.observe(time_out.id, None if row < 700 else 1.01 * time_out.buy_time / 2)


def test_it_nears_hindsight_follows_a_change_and_needs_to_explore(rng):
    score, durations = gaps(rng, 40_000)
    fitted = hc.RentOrBuy(price=10).fit(score, durations).buy_time(score)
    assert (
        mean_ratio(durations, hc.LiveRentOrBuy(price=10, seed=0).replay(score, durations))
        < mean_ratio(durations, fitted) + 0.04
    )
    changed = np.append(np.full(10_000, 500), rng.uniform(2, 3, 30_000))
    curious, blind = (hc.LiveRentOrBuy(price=10, explore=share, seed=0).replay(None, changed) for share in (0.02, 0))
    assert mean_ratio(changed[-9000:], curious[-9000:]) < 1.01
    assert mean_ratio(changed[10_000:], curious[10_000:]) < mean_ratio(changed[10_000:], blind[10_000:]) - 0.1


@pytest.mark.parametrize("objective", ["ratio", "cost"])
def test_a_log_that_was_cut_short_at_random_gives_nearly_the_same_rule(objective, rng):
    durations = np.where(rng.random(40_000) < 0.4, rng.uniform(0, 2, 40_000), rng.uniform(6, 60, 40_000))
    cuts = rng.choice([0.5, 1.5, 4, 30], 40_000)
    whole, cut = (hc.RentOrBuy(price=10, objective=objective) for _ in range(2))
    cut.fit(None, np.minimum(durations, cuts), cut_short=durations > cuts)
    assert cut.buy_time() == pytest.approx(whole.fit(None, durations).buy_time(), rel=0.05)
    assert cut.judged_until_.tolist() == [30]


def test_one_early_time_out_says_what_it_cannot_judge(rng):
    score, durations = gaps(rng, 5000)
    with pytest.warns(UserWarning, match="cannot judge a buy time after 3,"):
        rule = hc.RentOrBuy(price=10).fit(score, np.minimum(durations, 3), cut_short=durations > 3)
    assert rule.judged_until_.tolist() == [3] * len(rule.buy_times_)
    assert mean_ratio(durations, rule.buy_time(score)) < mean_ratio(durations, 3)


@pytest.mark.parametrize(("cuts", "gain"), [([np.inf], 0.05), ([2, 30], 0)])
def test_features_are_trained_on_the_cost_within_the_cap(cuts, gain, rng):
    score, durations = gaps(rng, 6000)
    frame = pd.DataFrame({"x": score, "shop": rng.choice(["a", "b"], 6000)})
    durations *= np.where(frame.shop == "a", 0.2, 5)
    cut = rng.choice(cuts, 4000)
    rule = hc.RentOrBuy(price=10, max_ratio=5, seed=0)
    rule.fit(None, np.minimum(durations[:4000], cut), cut_short=durations[:4000] > cut, features=frame[:4000])
    found = loads(dumps(rule), "test").buy_time(None, features=frame[4000:])
    binned = hc.RentOrBuy(price=10, max_ratio=5).fit(score[:4000], durations[:4000]).buy_time(score[4000:])
    assert mean_ratio(durations[4000:], found) < mean_ratio(durations[4000:], binned) - gain
    assert rb.worst_ratio(found, price=10).max() <= 5
    useless = hc.RentOrBuy(price=10).fit(None, durations, features={"same": np.ones(6000)})
    assert len(set(useless.buy_time(features={"same": [1, 2]}))) == 1


def test_features_find_a_rare_tail(rng):
    x = rng.normal(size=60_000)
    minutes = np.where(x > 2.5, 500, 3) * rng.lognormal(0, 0.3, 60_000)
    rule = hc.RentOrBuy(price=10, objective="cost", seed=0).fit(None, minutes[:30_000], features={"x": x[:30_000]})
    paid = rb.cost(minutes[30_000:], rule.buy_time(features={"x": x[30_000:]}), price=10)
    assert paid.sum() < 1.009 * np.minimum(minutes[30_000:], 10).sum()


def test_features_leave_break_even_alone_if_the_cap_allows_nothing_else(rng):
    x = rng.normal(size=400)
    rule = hc.RentOrBuy(price=1, max_ratio=2).fit(None, np.exp(x), features={"x": x})
    assert rule.buy_time(features={"x": [-3, 3]}).tolist() == [1, 1]


def test_a_feature_that_is_too_nearly_constant_to_split_gives_one_buy_time(rng):
    features = {"x": np.r_[np.linspace(-3, 0.5, 51), np.ones(349)]}
    rule = hc.RentOrBuy(price=1, seed=0).fit(None, rng.lognormal(size=400), features=features)
    assert len(set(rule.buy_time(features=features))) == 1


def test_the_objectives_gradient_is_that_of_the_expected_cost_in_every_row(rng):
    costs = rng.exponential(size=(2 * CACHED_ROWS + 7, 3))
    scores = rng.normal(size=costs.shape)
    chances = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    expected = chances * (costs - (chances * costs).sum(axis=1, keepdims=True))
    unit = (costs - costs.min(axis=1, keepdims=True)).mean()
    np.testing.assert_allclose(CostObjective(costs)(scores, None)[0], expected / unit, atol=1e-5)


def test_the_command_warns_of_a_total_row_and_reads_a_feature_with_a_unit(run, rng):
    log = pd.DataFrame({"gap": rng.lognormal(3, 1, 60).round(2), "fare": rng.uniform(1, 9, 60).round(2)})
    command = ["rent-or-buy", "log.csv", "--duration", "gap", "--price", 20]
    log.to_csv("log.csv", index=False)
    assert "Warning" not in run(*command, "--feature", "fare").stderr
    plain = run.json(*command, "--feature", "fare")
    log.assign(fare="$" + log.fare.astype(str)).to_csv("log.csv", index=False)
    assert run.json(*command, "--feature", "fare") == plain
    pd.concat([log, log.sum().to_frame().T]).to_csv("log.csv", index=False)
    assert "the sum of all the others" in run(*command).stderr


def test_the_commands(run, rng):
    score, minutes = gaps(rng, 4000)
    began = np.datetime64("2024-01-01T00:00") + np.arange(4000)
    pd.DataFrame({"score": score, "minutes": minutes, "began": began, "fee": 10}).to_csv("log.csv", index=False)
    options = ["rent-or-buy", "log.csv", "--duration", "minutes", "--price", 10, "--save", "m.json", "--out", "a.csv"]
    live = [*options, "--live", "--score", "score", "--issued-at", "began", "--unit", "minutes", "--row-price", "fee"]
    assert "Lately it has usually timed out at" in run(*live).stdout
    expected = hc.LiveRentOrBuy(price=10, seed=0).replay(score, minutes, issued_at=np.arange(4000))
    np.testing.assert_allclose(pd.read_csv("a.csv").buy_time, expected)
    found = run.json(*options, "--feature", "score")
    assert (found["rules"][-1]["name"], found["conclusion"]) == ("learned, with features", "better")
    run("apply", "m.json", "log.csv", "--out", "b.csv")
    assert pd.read_csv("a.csv").buy_time.tolist() == pd.read_csv("b.csv").buy_time.tolist()


@pytest.mark.parametrize("bins", [2, 5])
@pytest.mark.parametrize("share", [0.15, 0.5, 0.85])
def test_a_score_with_two_values_is_used_whichever_is_the_common_one(share, bins, rng):
    is_long = rng.random(6000) < share
    durations = np.where(is_long, 100.0, 3.0)
    for score in (is_long, ~is_long):
        buy_times = hc.LiveRentOrBuy(price=10, bins=bins, seed=0).replay(score.astype(float), durations)[3000:]
        assert np.median(buy_times[is_long[3000:]]) < 1.5 < 3 <= np.median(buy_times[~is_long[3000:]])


def test_a_need_that_was_cut_short_passes_its_weight_to_longer_ones_only():
    """Kaplan and Meier's product, by hand. A need that ends at the moment of a cut was not at risk after it."""
    lengths, cut = np.array([2, 2, 1, 3, 2, 3.0]), np.array([True, False, False, True, False, False])
    survival = Survival.of(lengths, cut)
    by_length = np.bincount(lengths[survival.order].astype(int), survival.weights)
    assert [*by_length, survival.endless] == pytest.approx([0, 1, 2, 1.5, 1.5])
