import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hedgecast as hc
from hedgecast.decide.triage import backtest
from tests.naive import triage as naive

TRIAGE = hc.Triage(reveal=0.3, high=5, low=1)
CHANCES = st.sampled_from([0, 0.05, 0.1, 0.4, 0.9, 1])
JOBS = st.lists(st.tuples(st.integers(0, 1), CHANCES), min_size=1, max_size=6)
STRATEGIES = st.builds(
    hc.Triage,
    reveal=st.floats(0.05, 0.95),
    high=st.floats(1.1, 20),
    threshold=st.sampled_from(["optimal", "published", "preemptive", "non-preemptive", 0.4]),
)


def test_the_published_threshold_can_cost_more():
    published = hc.Triage(reveal=0.3, high=5, low=1, threshold="published")
    assert (TRIAGE.expected_cost([0.5, 0.4]), published.expected_cost([0.5, 0.4])) == pytest.approx((7.79, 8.2))


@given(st.lists(st.floats(0, 1), min_size=1, max_size=5), st.floats(0.05, 0.95), st.floats(1.1, 20))
def test_the_optimal_threshold_matches_a_dynamic_programme(p, reveal, high):
    best = naive.least_expected_cost(p, reveal, high, 1)
    assert hc.Triage(reveal=reveal, high=high).expected_cost(p) == pytest.approx(best)


@given(JOBS, STRATEGIES)
def test_cost_regret_and_timeline_match_a_simulation(jobs, t):
    y, p = zip(*jobs, strict=True)
    cost = naive.cost(y, p, t.reveal, t.high, t.low, t.cutoff)
    assert t.cost(y, p) == pytest.approx(cost)
    assert t.regret(y, p) == pytest.approx(cost - naive.hindsight(y, t.high, t.low), abs=1e-9)
    order = sorted(range(len(p)), key=lambda job: -p[job])
    assert t.plan(p).order.tolist() == order
    assert t.timeline(y, p).finished == pytest.approx(naive.finishing_times(y, order, p, t.reveal, t.cutoff))


@given(st.lists(CHANCES, min_size=1, max_size=5), STRATEGIES)
def test_the_expected_cost_is_the_mean_over_all_outcomes(p, t):
    outcomes = list(itertools.product((0, 1), repeat=len(p)))
    odds = np.array([np.prod(np.where(y, p, 1 - np.array(p))) for y in outcomes])
    assert t.expected_cost(p) == pytest.approx(odds @ [t.cost(y, p) for y in outcomes])
    assert t.expected_regret(p) == pytest.approx(odds @ [t.regret(y, p) for y in outcomes])
    assert t.plan(p).expected_cost == t.expected_cost(p)


def mean_regret(t, scores, jobs):
    return np.mean([t.expected_regret(p) for p in itertools.product(scores, repeat=jobs)])


@given(st.lists(st.floats(0, 1), min_size=1, max_size=5), STRATEGIES)
def test_the_sharpness_bound_holds(scores, t):
    assert mean_regret(t, scores, 3) <= t.sharpness_bound(scores, jobs=3) + 1e-9


def test_the_sharpness_bound_is_exact_for_two_values_either_side_of_the_cutoff():
    assert TRIAGE.sharpness_bound([0.05, 0.05, 0.7], jobs=4) == pytest.approx(mean_regret(TRIAGE, [0.05, 0.05, 0.7], 4))


@given(JOBS, STRATEGIES)
def test_the_live_queue_costs_what_the_timeline_does(jobs, t):
    y, p = zip(*jobs, strict=True)
    queue, now, cost = hc.TriageQueue(t), 0.0, 0.0
    for job, chance in enumerate(p):
        queue.add(job, chance)
    while task := queue.next():
        now += 0 if task.resumed else t.reveal
        if task.resumed or queue.report(task.job, y[task.job]) == "finish":
            now += 1 - t.reveal
            cost += now * (t.high if y[task.job] else t.low)
    assert cost == pytest.approx(np.where(y, t.high, t.low) @ t.timeline(y, p).finished)


def test_an_arrival_goes_before_set_aside_work_and_the_queue_saves(tmp_path):
    queue = hc.TriageQueue(TRIAGE)
    assert queue.next() is None
    for job, p in {"a": 0.9, "b": 0.8, "c": 0.01}.items():
        queue.add(job, p)
    assert queue.report(queue.next().job, False) == "set aside"
    assert queue.next().job == "b"
    hc.save(queue, tmp_path / "q.json")
    queue = hc.load(tmp_path / "q.json")
    assert queue.report("b", True) == "finish"
    queue.add("d", 0.5)
    for call in (lambda: queue.add("d", 0.5), lambda: queue.report("b", True), lambda: queue.add("e", 2)):
        with pytest.raises(hc.InputError):
            call()
    assert [(task.job, task.resumed) for task in iter(queue.next, None)] == [("d", False), ("a", True), ("c", False)]


def test_a_backtest_is_exact_and_ignores_row_order(rng):
    p = rng.choice([0.05, 0.3, 0.8], 9)
    y, day = rng.random(9) < p, np.arange(9) % 2
    by_day = backtest(y, p, TRIAGE, groups=day).strategies[0]
    assert by_day.regret.value * 9 == pytest.approx(sum(TRIAGE.regret(y[day == d], p[day == d]) for d in (0, 1)))
    assert by_day.cost * 9 == pytest.approx(sum(TRIAGE.cost(y[day == d], p[day == d]) for d in (0, 1)))
    drawn = backtest(y, p, TRIAGE, queue_size=3).strategies[0]
    costs = [TRIAGE.cost(y[list(rows)], p[list(rows)]) / 3 for rows in itertools.combinations(range(9), 3)]
    assert drawn.cost == pytest.approx(np.mean(costs))
    p = rng.random(500).round(1)
    y, order = rng.random(500) < p, rng.permutation(500)
    models = {"blind": np.full(500, 0.5), "sharp": p}
    found = backtest(y, models, TRIAGE)
    assert [model.name for model in found.models] == ["sharp", "blind"]
    assert found == backtest(y[order], {name: v[order] for name, v in models.items()}, TRIAGE)


def test_the_backtest_interval_covers(rng):
    truth = TRIAGE.sharpness_bound([0.05, 0.7], jobs=20) / 20
    covered = 0
    for _ in range(200):
        p = rng.choice([0.05, 0.7], 300)
        found = backtest(rng.random(300) < p, p, TRIAGE, queue_size=20).strategies[0].regret
        covered += found.low <= truth <= found.high
    assert covered >= 180


@pytest.mark.parametrize(
    "bad", [{"reveal": 0}, {"reveal": 1}, {"high": 1}, {"low": 0}, {"threshold": "best"}, {"threshold": np.nan}]
)
def test_bad_settings_are_named(bad):
    with pytest.raises(hc.InputError, match=next(iter(bad))):
        hc.Triage(**{"reveal": 0.3, "high": 5} | bad)
