"""An audit is a list of checks, and each finding says where, which way and how much."""

import numpy as np
import pytest

import hedgecast as hc
from hedgecast.measure import figures
from hedgecast.measure.checks import CHECKS
from hedgecast.measure.checks.check import Check, Seen
from hedgecast.measure.findings import Finding
from hedgecast.measure.significance import judge_sums

ROWS = 40_000
DAYS = np.datetime64("2024-01-01") + np.arange(ROWS) * 182 // ROWS
SHOPS = np.arange(ROWS) % 8


def in_memory(y, p, **columns):
    return hc.audit(y, p, **columns)


def in_a_summary(y, p, **columns):
    return hc.Summary().update(y, p, **columns).audit()


@pytest.mark.parametrize("audit", [in_memory, in_a_summary])
@pytest.mark.parametrize(
    ("rows", "gap", "expected"),
    [
        (SHOPS >= 0, 0.1, ("over the whole log", "too low")),
        (SHOPS == 3, -0.15, ("in the group 3", "too high")),
        (DAYS.astype(int) % 7 == 4, 0.15, ("on Mondays", "too low")),
    ],
)
def test_a_planted_fault_is_found_with_its_place_its_direction_and_its_size(audit, rows, gap, expected, rng):
    p = rng.uniform(0.2, 0.7, ROWS)
    found = audit(rng.random(ROWS) < p + gap * rows, p, groups=SHOPS, times=DAYS)
    first = found.findings[0]
    assert (first.where, first.direction) == expected
    assert first.size == pytest.approx(abs(gap), abs=0.02)


@pytest.mark.parametrize("audit", [in_memory, in_a_summary])
def test_a_check_of_one_range_goes_by_the_clusters_of_that_range(audit, monkeypatch, rng):
    p_values = []

    def look(case, share):
        tally, ways = case.between(0.8, 1)
        assert tally.score.min() >= 0.8
        assert ways["clusters"].weight.sum() == pytest.approx(tally.weight.sum())
        p_values.append(judge_sums(tally, ways).p_value)
        return Seen([1.0], [], True)

    monkeypatch.setattr(figures, "CHECKS", (*CHECKS, Check(lambda evidence: True, look)))
    clusters = np.arange(4000) // 100
    for gap in [0] * 20 + [0.5]:
        p = rng.random(4000)
        audit(np.where(p > 0.8, rng.random(40)[clusters] + gap, rng.random(4000)) < p, p, clusters=clusters)
    assert sum(p_value < 0.05 for p_value in p_values[:-1]) <= 3
    assert p_values[-1] < 0.01


@pytest.mark.parametrize("audit", [in_memory, in_a_summary])
def test_a_check_that_is_added_to_the_list_decides_and_is_told_of(audit, monkeypatch, rng):
    p = rng.random(ROWS)
    y = rng.random(ROWS) < p
    assert (audit(y, p).conclusion, audit(y, p).findings) == ("within tolerance", ())

    def look(case, share):
        return Seen([0.001 / share], [Finding.of("moon", "at full moon", 0.5, 0.3, 0.001 / share)], is_clear=False)

    monkeypatch.setattr(figures, "CHECKS", (*CHECKS, Check(lambda evidence: True, look)))
    found = audit(y, p)
    assert (found.conclusion, found.p_value) == ("miscalibrated", pytest.approx(0.0025))
    assert "Forecasts at full moon are 20 points too high" in found.verdict
    assert "<b>20 points too high</b> Forecasts at full moon" in found.to_html()
