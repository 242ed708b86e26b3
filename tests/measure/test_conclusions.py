"""The three conclusions: how often each is wrong, and that nothing beside one contradicts it."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import hedgecast as hc
from hedgecast.backtesting.concluding import Gain
from hedgecast.measure.intervals import Estimate
from tests import cases, logs


@pytest.mark.slow
@pytest.mark.parametrize("name", cases.CASES)
def test_false_findings_false_all_clears_and_power(name, rng):
    case = cases.CASES[name]
    runs = {cases.five_of_many_groups: (13, 3), cases.large: (25, 20)}.get(case.make, (100, 20))
    false_findings, false_all_clears, power, cleared = case.rates(rng, *runs)
    assert false_findings <= 0.08
    assert false_all_clears <= 0.05
    assert power >= 0.9 or case.make is cases.rare_in_few_clusters
    assert cleared >= 0.8 or case.make is not cases.large


@pytest.mark.slow
@pytest.mark.parametrize(("settings", "least"), [({"carry": 0.5}, 16), ({"centre": -3}, 8)])
def test_twenty_faulty_groups_among_300(settings, least, rng):
    log, shop = logs.of_shops(rng, 300, 100, 20, wrong=20, **settings)
    named = cases.named_groups(hc.audit(log.y, log.p, groups=shop, times=log.times))
    assert len(named & {*range(20)}) >= least
    assert len(named - {*range(20)}) <= 1


@pytest.mark.slow
@pytest.mark.parametrize(("make", "settings"), [(cases.crossed, {}), (cases.rare_in_few_clusters, {"factor": 1})])
def test_false_winners_are_few(make, settings, rng):
    assert np.mean([cases.false_winner(rng, make, **settings) for _ in range(300)]) <= 0.08


def test_a_carrier_is_named():
    log = hc.flights()
    units = {"times": log["issued_at"], "groups": log["carrier"]}
    found = hc.audit(log["late"], log["p"], **units)
    assert "EV" in cases.named_groups(found)
    assert "'EV'" in found.verdict
    assert found.error_within_periods > 3 * found.calibration_error
    spoiled = hc.audit(log["late"], np.where(log["carrier"] == "UA", 0.95, log["p"]), **units)
    assert spoiled.groups[0].label == "UA"
    assert spoiled.groups[0].p_value_against_others < 1e-4
    assert spoiled.verdict.startswith("Miscalibrated. Forecasts in the group 'UA'")


def random_log(rng):
    """The arguments of an audit, with a random size, rate and fault, and a random mix of options."""
    rows = int(10 ** rng.uniform(1, 4.7))
    group = rng.integers(rng.integers(1, 8), size=rows)
    hours = rng.integers(10 ** rng.uniform(1, 4), size=rows)
    faults = [0, 1, group == 0, hours > np.median(hours), hours % 24 < 6]
    shift = rng.choice([0.05, 0.3, 1.5]) * faults[rng.integers(len(faults))]
    if rng.random() < 0.25:
        logits = rng.normal(size=(rows, 3))
        p = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
        logits[:, 0] += shift
        log = {"y": (logits + rng.gumbel(size=p.shape)).argmax(axis=1), "p": p, "classes": range(3)}
    else:
        p = expit(rng.normal(rng.choice([-5, -1, 0, 3]), rng.choice([0, 1]), rows))
        log = {"y": rng.random(rows) < expit(logit(p) + shift), "p": p}
    options = {
        "groups": group,
        "times": cases.YEAR + hours,
        "clusters": rng.integers(10 ** rng.uniform(0.3, 3), size=rows),
        "sample_weight": rng.lognormal(size=rows),
        "tolerance": rng.choice([0.005, 0.05, 0.2]),
        "decision": hc.Decision(np.eye(max(np.ndim(p) + 1, 2))),
    }
    return log | {name: value for name, value in options.items() if rng.random() < 0.4}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(4))
def test_nothing_contradicts_the_conclusion(seed):
    rng = np.random.default_rng(seed)
    seen = set()
    for _ in range(50):
        found = hc.audit(**random_log(rng))
        seen.add(found.conclusion)
        is_cleared = found.conclusion == "within tolerance"
        parts = (*found.groups, *found.classes)
        assert found.verdict.startswith("Within tolerance") == is_cleared
        assert ("as they are" in found.next_step) == is_cleared
        assert found.verdict.startswith(("Miscalibrated", "Slightly")) == (found.conclusion == "miscalibrated")
        assert ("Do not take this for an all-clear" in found.next_step) == (found.conclusion == "cannot tell")
        assert is_cleared or found.miscalibrated == (found.conclusion == "miscalibrated")
        assert found.gap_at_most >= abs(found.mean_forecast - found.base_rate) - 1e-12
        assert not found.groups or "group" in " ".join([found.verdict, *found.details])
        assert len(found.verdict.split()) <= 50
        if is_cleared:
            assert found.gap_at_most <= found.tolerance
            assert {part.conclusion for part in parts} <= {"within tolerance"}
        for part in parts:
            assert part.conclusion != "miscalibrated" or found.conclusion == "miscalibrated"
            if part.conclusion == "within tolerance":
                assert max(part.high - part.mean_forecast, part.mean_forecast - part.low) <= part.tolerance + 1e-12
    assert len(seen) == 3


def test_the_tolerance_decides_between_the_three(rng):
    p = rng.uniform(0.3, 0.7, 50_000)
    y = rng.random(len(p)) < p + 0.02
    assert hc.audit(y, p).conclusion == "within tolerance"
    assert hc.audit(y, p).miscalibrated
    assert hc.audit(y, p, tolerance=0.01).conclusion == "miscalibrated"
    assert hc.Summary().update(y, p).audit(tolerance=0.01).conclusion == "miscalibrated"
    assert hc.audit(rng.random(len(p)) < p, p, tolerance=0.001).conclusion == "cannot tell"
    with pytest.raises(hc.InputError, match="tolerance"):
        hc.audit(y, p, tolerance=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "lowest", "highest", "groups", "days"),
    [(300, 0.05, 0.95, 0, 0), (2000, 0.001, 0.03, 0, 0), (1500, 0.2, 0.8, 6, 0), (1500, 0.2, 0.8, 0, 10)],
)
def test_the_rows_that_are_said_to_clear_a_sound_log_do_so_nine_times_in_ten(rows, lowest, highest, groups, days, rng):
    def audit(rows):
        p = rng.uniform(lowest, highest, rows)
        parts = {"groups": rng.integers(groups, size=rows)} if groups else {}
        parts |= {"times": cases.YEAR + rng.integers(24 * days, size=rows)} if days else {}
        return hc.audit(cases.outcomes(rng, p), p, **parts)

    asked = [re.search(r"about ([\d,]+) rows", audit(rows).next_step) for _ in range(100)]
    needed = [int(each[1].replace(",", "")) for each in asked if each]
    assert len(needed) > 80
    assert np.mean([audit(count).conclusion == "within tolerance" for count in needed]) >= 0.87
    assert np.mean([audit(count // 4).conclusion == "within tolerance" for count in needed]) < 0.5


def test_one_bad_month_is_not_cleared_by_the_year(rng):
    p, times = cases.over_a_year(rng, 200_000)
    y = cases.outcomes(rng, p + 0.08 * (times.astype("datetime64[M]") == np.datetime64("2023-06")))
    assert hc.audit(y, p).conclusion == "within tolerance"
    assert hc.audit(y, p, times=times).conclusion == "miscalibrated"


def test_one_small_group_that_cannot_be_judged_holds_back_the_all_clear(rng):
    p = rng.uniform(0.3, 0.7, 50_000)
    found = hc.audit(cases.outcomes(rng, p), p, groups=np.where(np.arange(len(p)) < 20, "new", "old"))
    assert found.conclusion == "cannot tell"
    assert "'new'" in found.verdict


def mixture(rng, rows, forecasts, rates, shares):
    kind = rng.choice(len(shares), rows, p=shares)
    return cases.outcomes(rng, np.array(rates)[kind]), np.array(forecasts)[kind]


@pytest.mark.parametrize(
    ("forecasts", "rates", "shares"),
    [([0.15, 0.9], [0.15, 0.1], [0.98, 0.02]), ([0.005, 0.6], [0.04, 0.6], [0.5, 0.5])],
)
def test_a_gross_fault_in_one_range_is_not_cleared(forecasts, rates, shares, rng):
    found = hc.audit(*mixture(rng, 100_000, forecasts, rates, shares))
    assert found.gap_at_most <= found.tolerance
    assert found.verdict.startswith("Miscalibrated")
    assert "Forecasts of about" in found.verdict


def test_a_small_gap_that_costs_much_is_not_cleared(rng):
    y, p = mixture(rng, 400_000, [0.005, 0.3], [0.0075, 0.3], [0.5, 0.5])
    assert hc.audit(y, p).conclusion == "within tolerance"
    found = hc.audit(y, p, decision=hc.Decision.from_costs([[0, 180], [1, 1]]))
    assert found.verdict.startswith("Miscalibrated")
    assert "of the decision's cost" in found.verdict


def test_gaps_that_cancel_within_a_bin_are_in_the_bound(rng):
    forecasts = [0.05, 0.1, 0.2, 0.3, 0.41, 0.46, 0.7, 0.8, 0.9, 0.95]
    rates = [{0.41: 0.71, 0.46: 0.16}.get(each, each) for each in forecasts]
    found = hc.audit(*mixture(rng, 100_000, forecasts, rates, [0.1] * 10))
    assert found.gap_at_most >= 0.058
    assert found.verdict.startswith("Miscalibrated")


def test_the_bound_covers_a_slope_that_is_too_faint_to_see(rng):
    p = np.tile([0.3, 0.7], 500)
    bounds = [hc.audit(cases.outcomes(rng, np.tile([0.34, 0.66], 500)), p).gap_at_most for _ in range(60)]
    assert np.mean(np.array(bounds) >= 0.04) >= 0.95


def test_a_model_that_was_just_reversed_is_not_cleared(rng):
    p, times = cases.over_a_year(rng, 100_000)
    p[:300] = rng.uniform(0.05, 0.95, 300)
    times[:300] = cases.YEAR + 8770
    y = cases.outcomes(rng, np.where(np.arange(len(p)) < 300, 1 - p, p))
    assert hc.audit(y, p, times=times).conclusion != "within tolerance"


def test_a_slope_that_differs_at_weekends_is_found(rng):
    p, times = cases.over_a_year(rng, 100_000)
    slope = np.where(np.is_busday(times.astype("datetime64[D]")), 1.4, 0)
    found = hc.audit(cases.outcomes(rng, 0.5 + slope * (p - 0.5)), p, times=times)
    assert found.conclusion == "miscalibrated"
    assert "at weekends, of 5" in found.verdict


def test_a_faulty_slice_is_seldom_cleared(rng):
    def conclusion(rows):
        level = rng.integers(20, size=rows)
        p = rng.uniform(0.3, 0.7, rows)
        return hc.audit(cases.outcomes(rng, p + 0.12 * (level == 0)), p, features={"x": level.astype(str)}).conclusion

    assert [conclusion(15_000) for _ in range(20)].count("within tolerance") <= 1


@pytest.mark.parametrize("option", ["groups", "features", "times"])
def test_two_classes_that_are_swapped_in_one_part_are_found(option, rng):
    p, times = cases.over_a_year(rng, 100_000)
    part = times < cases.YEAR + 4380
    y = np.where(rng.random(len(p)) < 0.5, 0, 1 + (rng.random(len(p)) < np.where(part, 0.9, 0.1)))
    columns = {"groups": part, "features": {"x": part}, "times": times}
    found = hc.audit(y, np.tile([0.5, 0.25, 0.25], (len(p), 1)), **{option: columns[option]})
    assert found.conclusion == "miscalibrated"
    assert found.class_fault.label in (1, 2)
    assert found.to_dict()["class_fault"]["audit"]["conclusion"] == "miscalibrated"
    assert {group.conclusion for group in found.groups} <= {"miscalibrated"}


@pytest.mark.slow
def test_several_classes_with_groups_and_times_keep_the_level(rng):
    def is_false_finding():
        p = rng.dirichlet([3, 3, 3], 3000)
        y = (np.log(p) + rng.gumbel(size=p.shape)).argmax(axis=1)
        return hc.audit(y, p, groups=rng.integers(3, size=3000), times=rng.integers(200, size=3000)).miscalibrated

    assert np.mean([is_false_finding() for _ in range(100)]) <= 0.08


def test_a_comparison_has_three_conclusions(rng):
    p = rng.uniform(0.1, 0.9, 50_000)
    y = cases.outcomes(rng, p)
    assert hc.compare(y, {"a": p, "b": p**2}).conclusion == "better"
    assert hc.compare(y, {"a": p, "b": p + 0.005}).conclusion == "no gain that matters"
    assert (
        hc.compare(y[:100], {"a": p[:100], "b": p[:100] + rng.choice([-0.03, 0.03], 100)}).conclusion == "cannot tell"
    )
    assert hc.compare(y[:50], {"a": p[:50], "b": p[:50] + 0.04}).conclusion == "cannot tell"


def test_a_backtest_has_three_conclusions(rng):
    p = rng.uniform(0.1, 0.9, 50_000)
    y = cases.outcomes(rng, p)

    def backtest(scores, rows):
        return hc.backtest(hc.Recalibrator(seed=0), scores[:rows], y[:rows], delay=0)

    assert backtest(p**2, 50_000).conclusion == "better"
    assert backtest(p, 50_000).conclusion == "no gain that matters"
    assert hc.backtest(hc.Recalibrator(seed=0), p[:3000] ** 2, y[:3000], delay=4000).conclusion == "cannot tell"
    assert backtest(p**1.3, 60).conclusion == "cannot tell"


def test_a_gain_is_ruled_out_by_its_interval_alone():
    assert Gain(Estimate(0, -2, 2), loss=100).conclusion == "cannot tell"
    assert Gain(Estimate(0.5, 0.2, 0.8), loss=100).conclusion == "no gain that matters"


def test_a_model_that_is_far_off_is_not_offered_as_it_is(real_data):
    days = pd.read_csv(real_data / "niamey_rain.csv")
    step = hc.compare(days["obs"], days[["Logistic", "EMOS", "ENS", "EPC"]]).next_step
    assert "'ENS' must first be calibrated" in step
