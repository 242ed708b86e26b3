"""The measures of quantiles, their audit and their comparison."""

from collections import Counter

import numpy as np
import pytest
import scipy
from sklearn.metrics import mean_pinball_loss

import hedgecast as hc
from tests.quantities import LEVELS, calibrated


def test_the_scores_match_their_definitions(rng):
    y, q, _ = calibrated(rng, 300)
    weights = rng.random(300)
    each = [
        mean_pinball_loss(y, column, alpha=level, sample_weight=weights)
        for column, level in zip(q.T, LEVELS, strict=True)
    ]
    assert hc.pinball_loss(y, q, levels=LEVELS, sample_weight=weights) == pytest.approx(np.mean(each))
    low, high = q[:, 1], q[:, 5]
    outside = np.maximum(low - y, 0) + np.maximum(y - high, 0)
    assert hc.interval_score(y, low, high, level=0.8) == pytest.approx(np.mean(high - low + 10 * outside))
    assert hc.coverage(y, high) == np.mean(y <= high)
    assert hc.audit(y, q, levels=LEVELS).intervals[1].score == pytest.approx(hc.interval_score(y, low, high, level=0.8))


def test_ties_are_no_fault_and_crossings_are_counted(rng):
    means = rng.uniform(0.05, 2, 40_000)
    q = scipy.stats.poisson.ppf(LEVELS, means[:, None])
    q[:5, 0] = 99
    found = hc.audit(rng.poisson(means), q, levels=LEVELS)
    assert (found.conclusion, found.crossed) == ("within tolerance", 5)
    assert [(each.gap, each.p_value) for each in found.levels] == [(0, 1)] * len(LEVELS)


def test_a_level_that_too_few_rows_support_is_not_covered(rng):
    found = hc.audit(rng.random(200), [[0.5, 0.999]] * 200, levels=[0.5, 0.999])
    assert (found.levels[1].at_or_below, found.levels[1].conclusion) == (1, "cannot tell")


@pytest.mark.parametrize("where", ["the group 'b'", "in March 2024", "the highest third"])
def test_a_fault_in_one_part_is_named(where, rng):
    y, q, days = calibrated(rng, 30_000, 200)
    times, groups = np.datetime64("2024-01-01") + days, rng.choice(list("abcde"), 30_000)
    rows = {"the g": groups == "b", "in Ma": (days >= 60) & (days < 91), "the h": q[:, 3] > 2.5}[where[:5]]
    found = hc.audit(
        y + np.where(rows, 1, -rows.mean() / (1 - rows.mean())),
        q,
        levels=LEVELS,
        groups=groups,
        times=times,
        period="month",
    )
    part = max((*found.groups, *found.periods, *found.sizes), key=lambda part: -part.worst.gap)
    assert (found.conclusion, part.conclusion, part.rows) == (
        "miscalibrated",
        "miscalibrated",
        pytest.approx(rows.sum(), 0.1),
    )
    assert where.removeprefix("in ").replace("'", "&#x27;") in found.to_html()


@pytest.mark.slow
@pytest.mark.parametrize("told", ["clusters", "times", None])
@pytest.mark.parametrize(("each_day", "shared"), [(50, 0), (50, 0.3), (50, 1), (400, 0.3)])
def test_false_findings_false_all_clears_and_power(each_day, shared, told, rng):
    seen = Counter()
    for _ in range(100):
        y, q, days = calibrated(rng, 8000, each_day, shared)
        spreads = (q[:, 5] - q[:, 3]) / 1.2816
        options = {"levels": LEVELS} | ({told: days} if told else {})
        seen["false finding"] += hc.audit(y, q, **options).conclusion == "miscalibrated"
        seen["false all-clear"] += hc.audit(y + 0.1 * spreads, q, **options).conclusion == "within tolerance"
        seen["found"] += hc.audit(y + (1.5 if shared else 0.1) * spreads, q, **options).conclusion == "miscalibrated"
    assert seen["false finding"] <= 9
    assert seen["false all-clear"] <= 3
    assert seen["found"] >= 80


def test_models_are_ranked_on_the_rows_that_they_share(rng):
    y, q, _ = calibrated(rng, 3000)
    picky = np.where(np.abs(y - q[:, 3])[:, None] < 2, q + 0.7, np.nan)  # It skips the hard rows.
    found = hc.compare(y, {"picky": picky, "true": q}, levels=LEVELS)
    shared = ~np.isnan(picky[:, 0])
    assert ([model.name for model in found.models], found.conclusion, found.rows) == (
        ["true", "picky"],
        "better",
        shared.sum(),
    )
    assert found.models[0].loss.value == pytest.approx(hc.pinball_loss(y[shared], q[shared], levels=LEVELS))
    assert "better than every other" in found.to_html()
