"""What every backtest shares: no choice sees a later row, and a gain counts only beyond its noise."""

import numpy as np
import pytest

import hedgecast as hc
from hedgecast.decide import rent_or_buy as rb


def needs(rng, rows):
    score = rng.normal(size=rows)
    return score, rng.lognormal(2.3 + 1.5 * score)


def test_the_fitted_rules_are_those_of_the_earlier_rows_alone(rng):
    score, durations = needs(rng, 4000)
    durations[2000:] = np.where(score[2000:] > 0, 3, 60)  # A fit that saw these would do far better on them.
    buy_times = hc.RentOrBuy(price=10).fit(score[:2000], durations[:2000]).buy_time(score[2000:])
    expected = rb.cost(durations[2000:], buy_times, price=10).sum()
    frozen = rb.backtest_live(hc.LiveRentOrBuy(price=10, seed=0), score, durations).rules[1]
    learned = rb.backtest(durations, score, price=10).rules[-1]
    assert [frozen.total_cost.value, learned.total_cost.value] == pytest.approx([expected] * 2)


@pytest.mark.parametrize(
    "backtest",
    [
        lambda score, durations: rb.backtest(durations, score, price=10),
        lambda score, durations: rb.backtest_live(hc.LiveRentOrBuy(price=10, seed=0), score, durations),
    ],
    ids=["fitted", "live"],
)
def test_a_gain_within_its_noise_does_not_help(backtest, rng):
    found = [backtest(*needs(rng, 60)) for _ in range(40)]
    unsure = [each for each in found if each.conclusion == "cannot tell"]
    assert len(unsure) > 5
    assert not any(each.helps for each in unsure)
    assert backtest(*needs(rng, 4000)).helps
