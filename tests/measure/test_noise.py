"""The pieces of a test's noise, against their formulas."""

import numpy as np
import pytest

import hedgecast as hc
from hedgecast.measure import peers
from hedgecast.measure.units import UnitTable


def test_the_variance_of_a_sum_ignores_a_gap_that_all_units_share(rng):
    values, units = rng.normal(size=1000), np.arange(1000) % 50
    sums = np.bincount(units, values)
    for gap in (0, 3):
        assert UnitTable.of_values(values + gap, None, units, 50).variance == pytest.approx(50 * sums.var(ddof=1))


@pytest.mark.parametrize("freedom", [6, 40])
def test_groups_that_share_one_design_effect_borrow_about_that(freedom, rng):
    effects = 3 * rng.chisquare(freedom, 4000) / freedom
    typical, _ = peers._prior(effects, np.full(4000, float(freedom)))
    assert typical == pytest.approx(3, rel=0.08)


def test_an_alarm_names_the_column_of_its_group():
    monitor = hc.Monitor()
    shop = np.array(["a", "b", "c", "d"] * 50)
    for _ in range(40):
        monitor.update_batch(np.where(shop == "a", 1, np.arange(200) // 4 % 2), [0.5] * 200, groups={"shop": shop})
    assert monitor.group == "shop: a"
