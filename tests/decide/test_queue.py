"""Triage with lengths, arrivals, several workers and a cost of resuming."""

import functools
import heapq
import itertools
import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import hedgecast as hc
from hedgecast.decide.triage import backtest_queue
from hedgecast.saving import dumps, loads

TRIAGE = hc.Triage(reveal=0.3, high=5)


def arriving(rng, jobs, load=0.85, spread=0.0):
    p = rng.beta(1, 2, jobs)
    lengths = rng.lognormal(-(spread**2) / 2, spread, jobs)
    return {
        "y": rng.random(jobs) < p,
        "p": p,
        "lengths": lengths,
        "issued_at": rng.exponential(1 / load, jobs).cumsum(),
    }


def cost_of(plan, triage, y, lengths):
    now = cost = 0.0
    for opened, job in enumerate(plan.order, 1):
        puts_off = plan.set_aside[job] and not y[job]
        now += lengths[job] * (triage.reveal if puts_off else 1)
        cost += 0 if puts_off else now * (triage.high if y[job] else triage.low)
        for other in sorted(np.flatnonzero((plan.resume_after == opened) & ~y), key=lambda row: lengths[row]):
            now += (1 - triage.reveal) * lengths[other] + triage.resume
            cost += now * triage.low
    return cost


def least_cost(p, lengths, reveal, high):
    """By dynamic programming over every policy. A job is unopened (0), proved low (1), proved high (2) or done (3)."""

    @functools.cache
    def rest(states):
        weight = sum((1 + q * (high - 1), 1, high, 0)[state] for q, state in zip(p, states, strict=True))
        options = []
        for job, state in enumerate(states):
            after = [(*states[:job], new, *states[job + 1 :]) for new in (1, 2, 3)]
            if state == 0:
                options.append(weight * reveal * lengths[job] + (1 - p[job]) * rest(after[0]) + p[job] * rest(after[1]))
            elif state < 3:
                options.append(weight * (1 - reveal) * lengths[job] + rest(after[2]))
        return min(options, default=0)

    return rest((0,) * len(p))


@pytest.mark.parametrize("resume", [0, 0.05, 1])
def test_a_plans_expected_cost_is_exact_and_is_the_least_if_resuming_is_free(resume, rng):
    triage = hc.Triage(reveal=0.3, high=5, resume=resume)
    for _ in range(20):
        p, lengths = rng.random(5) ** 2, rng.lognormal(0, 0.5, 5)
        plan = triage.plan(p, lengths=lengths)
        worlds = np.array(list(itertools.product([False, True], repeat=5)))
        costs = [np.where(y, p, 1 - p).prod() * cost_of(plan, triage, y, lengths) for y in worlds]
        assert plan.expected_cost == pytest.approx(sum(costs))
        never = hc.Triage(reveal=0.3, high=5, threshold="non-preemptive").plan(p, lengths=lengths)
        assert plan.expected_cost <= never.expected_cost + 1e-9
        assert resume or plan.expected_cost == pytest.approx(least_cost(p, lengths, 0.3, 5))


def test_equal_lengths_give_the_plain_plan(rng):
    p = rng.random(200).round(2)
    plain, scaled = TRIAGE.plan(p), TRIAGE.plan(p, lengths=np.full(200, 3))
    assert (scaled.order.tolist(), scaled.set_aside.tolist()) == (plain.order.tolist(), plain.set_aside.tolist())
    assert scaled.expected_cost == pytest.approx(3 * plain.expected_cost)
    y, p = rng.random(200) < p, rng.random(200)
    assert backtest_queue(y, p, TRIAGE).policies[0].cost == pytest.approx(TRIAGE.cost(y, p) / 200)


@pytest.mark.parametrize(("workers", "resume", "max_wait"), [(1, 0, None), (3, 0.02, None), (2, 0, 6)])
def test_the_replay_does_what_a_live_queue_does(workers, resume, max_wait, rng):
    triage = hc.Triage(reveal=0.3, high=5, resume=resume)
    log = arriving(rng, 1500, 0.9 * workers, 0.7)
    y, p, lengths, arrivals = log.values()
    queue, free = hc.TriageQueue(triage, max_wait=max_wait), [(arrivals[0], -1)] * workers
    finished, arrived = {}, 0
    while len(finished) < 1500:
        now, job = heapq.heappop(free)
        while arrived < 1500 and arrivals[arrived] <= now:
            queue.add(arrived, p[arrived], length=lengths[arrived], at=arrivals[arrived])
            arrived += 1
            queue = loads(dumps(queue), "test") if arrived % 100 == 0 else queue
        if job >= 0 and queue.report(job, y[job], at=now) == "finish":
            finished[job] = now + 0.7 * lengths[job]
            heapq.heappush(free, (finished[job], -1))
        elif (task := queue.next(at=now)) is None:
            heapq.heappush(free, (arrivals[arrived] if arrived < 1500 else np.inf, -1))
        elif task.resumed:
            finished[task.job] = now + resume + 0.7 * lengths[task.job]
            heapq.heappush(free, (finished[task.job], -1))
        else:
            heapq.heappush(free, (now + 0.3 * lengths[task.job], task.job))
    stays = np.array([finished[job] for job in range(1500)]) - arrivals
    found = backtest_queue(**log, triage=triage, workers=workers, max_wait=max_wait).policies[0]
    assert found.cost == pytest.approx(np.mean(np.where(y, 5, 1) * stays))
    assert found.low.p95 == pytest.approx(np.quantile((stays - lengths)[~y], 0.95))


@pytest.mark.parametrize(("resume", "spread", "most"), [(0, 0, 0.97), (0.05, 0, 1.01), (0.1, 0, 1.01), (0, 1, 0.7)])
def test_it_is_not_dearer_than_sorting_by_probability(resume, spread, most, rng):
    triage = hc.Triage(reveal=0.3, high=5, resume=resume)
    own, by_probability, in_turn = backtest_queue(**arriving(rng, 100_000, 0.9, spread), triage=triage).policies
    assert own.cost <= most * by_probability.cost < in_turn.cost


def test_first_come_first_served_waits_as_the_formula_says_and_max_wait_cuts_the_tail(rng):
    log = arriving(rng, 200_000, 0.8)
    free, _, in_turn = backtest_queue(**log, triage=TRIAGE).policies
    assert in_turn.low.mean == pytest.approx(0.8 / (2 * 0.2), rel=0.08)
    assert backtest_queue(**log, triage=TRIAGE, max_wait=5).policies[0].low.p95 < 0.7 * free.low.p95


def test_rescoring_cancelling_and_a_worker_who_vanishes():
    queue = hc.TriageQueue(TRIAGE, lease=10)
    for job, p in {"a": 0.9, "b": 0.5, "c": 0.2, "d": 0.1}.items():
        queue.add(job, p, at=0)
    queue.cancel("a")
    for _ in range(200):
        queue.rescore("d", 0.8)
    assert queue.next(at=1).job == "d"
    assert queue.report("d", high=True, at=5) == "finish"
    assert queue.next(at=6).job == "b"
    queue = loads(dumps(queue), "a restart")
    assert [(task.job, task.resumed) for task in (queue.next(at=15), queue.next(at=16))] == [("d", True), ("b", False)]
    queue.done("d")
    queue.release("b")
    with pytest.raises(hc.InputError, match="not open"):
        queue.report("b", high=False)
    assert [task.job for task in iter(lambda: queue.next(at=99), None)] == ["b", "c"]


def add_two(queue, first, second):
    queue.add("old", 0.01, at=first)
    queue.add("likely", 0.99, at=second)
    return loads(dumps(queue), "a restart")


@pytest.fixture
def west_of_utc(monkeypatch):
    monkeypatch.setattr(time, "timezone", 5 * 3600)


@pytest.mark.parametrize("limit", ["max_wait", "lease"])
def test_times_that_cannot_be_compared_are_refused(limit, west_of_utc):
    local = datetime.now(UTC).replace(tzinfo=None) - timedelta(hours=5)
    for given, other, message in [(0, None, "numbers"), (None, 1, "dates"), (local, None, "time zone")]:
        queue = add_two(hc.TriageQueue(TRIAGE, **{limit: timedelta(hours=1)}), given, given)
        with pytest.raises(hc.InputError, match=message):
            queue.next(at=other)
        assert queue.next(at=given).job == "likely"


def test_times_that_can_be_compared_or_do_not_matter_may_be_mixed(west_of_utc):
    queue = add_two(hc.TriageQueue(TRIAGE, max_wait=3600), time.time() - 4000, datetime.now(UTC))
    assert queue.next().job == "old"
    assert add_two(hc.TriageQueue(TRIAGE), 0, datetime(2024, 1, 1)).next().job == "likely"


def test_only_a_job_that_a_worker_has_had_can_be_done():
    queue = add_two(hc.TriageQueue(TRIAGE, lease=5), 0, 0)
    queue.release(queue.next(at=0).job)
    queue = loads(dumps(queue), "a restart")
    with pytest.raises(hc.InputError, match="never been opened"):
        queue.done("old")
    for _ in range(2):
        queue.done("likely")
    assert len(queue) == 1


def test_saving_keeps_the_order_of_jobs_with_equal_times(rng):
    queue = hc.TriageQueue(TRIAGE, max_wait=5, lease=3)
    for job, p in enumerate(rng.random(30).round(1)):
        queue.add(job, p, at=0)
    for _ in range(10):
        queue.next(at=1)
    twin = loads(dumps(queue), "a restart")
    assert [twin.next(at=9).job for _ in range(30)] == [queue.next(at=9).job for _ in range(30)]


def test_a_lease_of_no_time_is_refused():
    with pytest.raises(hc.InputError, match="lease"):
        hc.TriageQueue(TRIAGE, lease=0)


def test_the_command(run, rng):
    log = arriving(rng, 3000, 1.7, 1)
    came = pd.Timestamp(2024, 1, 1) + pd.to_timedelta(log["issued_at"], "min")
    pd.DataFrame(log).assign(came=came).sort_values("y").to_csv("log.csv", index=False)
    options = ["triage", "log.csv", "--prob", "p", "--reveal", 0.3, "--high", 5, "--length", "lengths"]
    live = [*options, "--outcome", "y", "--issued-at", "came", "--workers", 2]
    assert "--unit" in run.error(*live)
    found = run.json(*live, "--unit", "minutes")["policies"][0]
    assert found["cost"] == pytest.approx(backtest_queue(**log, triage=TRIAGE, workers=2).policies[0].cost, rel=1e-3)
    assert "less in waiting than working by probability" in run(*live, "--unit", "minutes").stdout
    run(*options, "--out", "plan.csv")
    plan = pd.read_csv("plan.csv")
    assert plan.p.tolist() == pytest.approx(log["p"][TRIAGE.plan(log["p"], lengths=log["lengths"]).order])
    assert (plan.resume_after_turn.notna() == plan.set_aside_if_low).all()


def test_arrivals_that_would_mislead_are_named(rng):
    log = arriving(rng, 300, 1.7, 1)
    unix = log | {"issued_at": 1.7e9 + 60 * log["issued_at"]}
    with pytest.raises(hc.InputError, match="look like Unix times"):
        backtest_queue(**unix, triage=TRIAGE, unit="minutes")
    with pytest.raises(hc.InputError, match="look like Unix times"):
        backtest_queue(**unix, triage=TRIAGE)
    with pytest.raises(hc.InputError, match="mistyped time"):
        backtest_queue(**log | {"issued_at": np.append(log["issued_at"][1:], 1e7)}, triage=TRIAGE)
    with pytest.warns(UserWarning, match="taken to last 1 minute"):
        backtest_queue(
            log["y"], log["p"], TRIAGE, issued_at=pd.date_range("2024", periods=300, freq="min"), unit="minutes"
        )


def test_the_command_says_that_jobs_left_out_shorten_the_waits(run, rng):
    log = pd.DataFrame(arriving(rng, 300, 1.7, 1))
    log.assign(y=log.y.astype(float).mask(log.index % 4 == 0)).to_csv("log.csv", index=False)
    options = ["--prob", "p", "--outcome", "y", "--reveal", 0.3, "--high", 5, "--issued-at", "issued_at"]
    assert "took no time in the replay" in run("triage", "log.csv", *options).stderr
