"""What every backtest shares: no choice sees a later row, and a gain counts only beyond its noise."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.isotonic import IsotonicRegression

import hedgecast as hc
from hedgecast.backtesting.runner import Backtest, Policy
from hedgecast.decide import rent_or_buy as rb
from hedgecast.decide import triage
from hedgecast.views.view import view_of


def needs(rng, rows):
    score = rng.normal(size=rows)
    return score, rng.lognormal(2.3 + 1.5 * score)


@pytest.mark.slow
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
    assert not any(each.conclusion == "better" for each in unsure)
    assert backtest(*needs(rng, 4000)).conclusion == "better"


TRIAGE = hc.Triage(reveal=0.3, high=5)
CREW = hc.Decision.from_costs({"none": [0, "amount"], "reserve": [2, 2]})


def history(rng, rows=2000):
    """A log for every backtest. Its scores are too high, and `y` says whether a need is long."""
    score, durations = needs(rng, rows)
    columns = {"p": 1 / (1 + np.exp(-2 * score - 1)), "durations": durations, "y": durations > 10}
    return pd.DataFrame(columns | {"amount": rng.choice([5.0, 10, 20], rows), "time": 1.2 * np.arange(rows)})


def gaps(result):
    return [each.gap for each in result.standings.policies if each.name != result.standings.on_trial]


def of_forecaster(log, **options):
    forecaster = hc.Recalibrator(decision=CREW, seed=0)
    return [hc.backtest(forecaster, log.p, log.y, data=log, issued_at=log.time, **{"delay": 0} | options).saving]


def of_models(log, **options):
    found = hc.compare(log.y, {"a": log.p, "b": log.p**3}, decision=CREW, data=log, times=log.time, seed=0, **options)
    return [model.calibration_gain for model in sorted(found.models, key=lambda model: model.name)]


def of_rules(log, **options):
    return gaps(rb.backtest(log.durations, log.p, price=log.amount, issued_at=log.time, **options))


def of_live_rule(log, **options):
    rule = hc.LiveRentOrBuy(price=10, seed=0)
    return gaps(rb.backtest_live(rule, log.p, log.durations, price=log.amount, issued_at=log.time, **options))


def of_queue(log, **options):
    return gaps(triage.backtest_queue(log.y, log.p, TRIAGE, issued_at=log.time // 24 * 24, **options))


def of_strategies(log, **options):
    return gaps(triage.backtest(log.y, log.p, TRIAGE, queue_size=30, **options))


def of_daily_strategies(log, **options):
    return gaps(triage.backtest(log.y, log.p, TRIAGE, groups=log.index // 20, **options))


LEARNERS = [of_forecaster, of_models, of_rules, of_live_rule]
ALL = [*LEARNERS, of_queue, of_strategies, of_daily_strategies]


def values(estimates):
    return [each.value for each in estimates]


@pytest.mark.slow
@pytest.mark.parametrize("backtest", [*LEARNERS, of_queue])
def test_changing_later_rows_changes_no_earlier_choice(backtest, rng):
    log = history(rng)
    other = pd.concat([log[:1600], history(rng).assign(amount=log.amount, durations=500.0, y=True)[1600:]])
    earlier = (log.index < 1550) + 1e-14  # The queue has done these by the time that the others come.
    assert values(backtest(other, sample_weight=earlier)) == pytest.approx(values(backtest(log, sample_weight=earlier)))
    assert values(backtest(other)) != pytest.approx(values(backtest(log)))


@pytest.mark.parametrize("backtest", LEARNERS)
def test_no_choice_uses_an_outcome_before_its_delay_is_over(backtest, rng):
    log = history(rng)
    judged = (log.index >= 1200) & (log.index < 1500)
    unknown = (log.index >= 850) & (log.index < 1000)
    other = log.assign(durations=log.durations.mask(unknown, 0.5), y=log.y & ~unknown)
    found = {
        delay: [values(backtest(each, delay=delay, sample_weight=judged + 1e-14)) for each in (log, other)]
        for delay in (1, 700)
    }
    assert found[700][0] == pytest.approx(found[700][1], abs=1e-7)
    assert found[1][0] != pytest.approx(found[1][1])


def test_a_comparison_leaves_out_the_rows_that_nothing_was_known_for(rng):
    log = history(rng)
    found = [hc.compare(log.y, {"a": log.p}, decision=CREW, data=log, delay=delay).cost_rows for delay in (1, 500)]
    assert found == [1600, 1200]


@pytest.mark.parametrize("backtest", ALL)
def test_weights_count_at_any_scale(backtest, rng):
    log = history(rng)
    plain = backtest(log)
    for found, expected in zip(backtest(log, sample_weight=np.full(len(log), 1e200)), plain, strict=True):
        assert vars(found) == pytest.approx(vars(expected), rel=0.05)  # Weighted queues go by their rows.
    assert values(backtest(log, sample_weight=1 + 4 * log.y)) != pytest.approx(values(plain), rel=0.02)
    for bad in (np.zeros(len(log)), -np.ones(len(log)), [1, 2]):
        with pytest.raises(hc.InputError, match="sample_weight"):
            backtest(log, sample_weight=bad)


@pytest.mark.parametrize("backtest", [of_forecaster, of_rules, of_live_rule, of_queue])
def test_a_weighted_figure_is_the_weighted_mean_of_its_parts(backtest, rng):
    log = history(rng)
    is_odd = log.index % 2 == 1
    odd, even = (np.array(values(backtest(log, sample_weight=part))) for part in (is_odd, ~is_odd))
    assert values(backtest(log, sample_weight=1 + 2 * is_odd)) == pytest.approx((3 * odd + even) / 4, rel=0.01)


@pytest.mark.parametrize("queues", [{"queue_size": 30}, {"queues": True}])
def test_a_job_of_twice_the_weight_stands_for_two(queues, rng):
    log = history(rng).assign(day=lambda log: log.index // 100)
    twice = pd.concat([log, log[~log.y]])

    def regrets(log, **options):
        options |= {"groups": log.day} if "queues" in queues else queues
        found = triage.backtest(log.y, log.p, TRIAGE, **options)
        return np.array([each.regret.value for each in found.strategies]) / found.queue_size

    assert regrets(log, sample_weight=2 - log.y) == pytest.approx(regrets(twice), rel=0.03)


@pytest.mark.parametrize("backtest", ALL)
def test_rows_that_repeat_within_a_cluster_widen_the_intervals(backtest, rng):
    events = rng.integers(25, size=2000)
    log = history(rng, 25).iloc[events].reset_index(drop=True).assign(time=1.2 * np.arange(2000))
    plain, clustered = backtest(log), backtest(log, clusters=events)
    assert values(clustered) == pytest.approx(values(plain), abs=0.05)
    assert (
        max((wide.high - wide.low) / (each.high - each.low or 1) for wide, each in zip(clustered, plain, strict=True))
        > 1.3
    )


def test_a_dearer_need_is_a_shorter_one_with_a_higher_rent(rng):
    log = history(rng)
    dearness = log.amount / 10
    found = rb.backtest(log.durations * dearness, log.p, price=log.amount)
    usual = rb.backtest(log.durations, log.p, price=10)
    assert [rule.mean_ratio.value for rule in found.rules] == pytest.approx([r.mean_ratio.value for r in usual.rules])
    later = log[1000:]
    expected = rb.cost((log.durations * dearness)[1000:], later.amount, price=later.amount).sum()
    assert found.rules[0].total_cost.value == pytest.approx(expected)
    assert found.hindsight_cost == pytest.approx((np.minimum(later.durations, 10) * dearness[1000:]).sum())
    assert "of the row's own price" in found.next_step


def test_an_audit_takes_costs_by_row(rng):
    log = history(rng)
    weights = rng.integers(3, size=len(log))
    found = hc.audit(log.y, log.p, decision=CREW, data=log, sample_weight=weights).decision
    review = CREW.review(log.y, log.p, data=log, sample_weight=weights)
    repaired = IsotonicRegression(out_of_bounds="clip").fit(log.p, log.y, sample_weight=weights).predict(log.p)
    once_repaired = CREW.review(log.y, repaired, data=log, sample_weight=weights)
    assert (found.cost, found.avoidable) == pytest.approx((review.cost, review.cost - once_repaired.cost))
    assert found.avoidable > review.swap_regret
    for options, message in (({"decision": CREW}, "must give 'amount'"), ({"data": log}, "pass decision")):
        with pytest.raises(hc.InputError, match=message):
            hc.audit(log.y, log.p, **options)


def test_the_commands_take_what_the_functions_take(run, rng):
    log = history(rng).assign(
        time=lambda log: log.time // 24 * 24, w=rng.integers(1, 4, 2000), shop=rng.integers(40, size=2000)
    )
    log = log.sort_values(["time", "p"], ignore_index=True)  # As the commands order equal times.
    log.to_csv("log.csv", index=False)
    shared = ["log.csv", "--weight", "w", "--cluster", "shop", "--issued-at", "time"]
    options = {"sample_weight": log.w, "clusters": log.shop}
    costs = ["--outcome", "y", "--prob", "p", "--cost", "none=0,amount", "--cost", "reserve=2,2", "--delay", 9]
    assert run.json("backtest", *shared, *costs)["saving"] == pytest.approx(
        vars(*of_forecaster(log, delay=9, **options))
    )
    prices = ["--duration", "durations", "--score", "p", "--price", 10, "--row-price", "amount", "--delay", 9]
    for live, backtest in (([], of_rules), (["--live"], of_live_rule)):
        plain, *_, own = run.json("rent-or-buy", *shared, *prices, *live, "--out", "out.csv")["rules"]
        gain = plain["mean_ratio"]["value"] - own["mean_ratio"]["value"]
        assert gain == pytest.approx(backtest(log, delay=9, **options)[0].value)
        assert rb.worst_ratio(pd.read_csv("out.csv").buy_time, price=log.amount).max() <= 10 + 1e-9
    jobs = ["--outcome", "y", "--prob", "p", "--reveal", 0.3, "--high", 5]
    assert run.json("triage", *shared, *jobs)["policies"][1]["gap"] == pytest.approx(vars(of_queue(log, **options)[0]))
    found = run.json("triage", *shared[:-2], *jobs, "--queue-size", 30)["strategies"][-1]["gap"]
    assert found == pytest.approx(vars(of_strategies(log, **options)[-1]))


def test_the_table_has_a_line_for_each_policy(rng):
    log = history(rng)
    found = triage.backtest_queue(log.y, log.p, TRIAGE)
    header, *lines = view_of(found).tables(found)[0].cells()
    assert header[:3] == ["Policy", "Cost per job", "Gap to triage"]
    assert [(line[0], line[2]) for line in lines] == [(each.name, str(each.gap)) for each in found.policies]


def test_where_nothing_can_be_foreseen_no_policy_beats_the_best_fixed_one(rng):
    log = history(rng, 6000).assign(p=rng.random(6000), durations=rng.choice([5, 500.0], 6000))
    best_fixed = min(rb.competitive_ratio(log.durations[3000:], time, price=10).mean() for time in (0, 5))
    for found in (
        rb.backtest(log.durations, log.p, price=10),
        rb.backtest_live(hc.LiveRentOrBuy(price=10), log.p, log.durations),
    ):
        assert min(rule.mean_ratio.value for rule in found.rules) > best_fixed - 0.02
    assert min(each.regret.value for each in triage.backtest(log.y, log.p, TRIAGE, queue_size=30).strategies) > 5


def test_the_delay_leaves_exactly_so_many_rows_out_of_the_fit(rng):
    found = rb.backtest(*needs(rng, 200)[::-1], price=10, delay=7)
    assert (found.fit_rows, found.unknown_rows, found.test_rows) == (93, 7, 100)


def test_an_age_with_both_a_delay_and_times_is_refused(run, rng):
    log = history(rng, 200)
    with pytest.raises(hc.InputError, match="in rows or in the log's time"):
        hc.backtest(hc.Recalibrator(settle_after=30), log.p, log.y, issued_at=log.time, delay=1)
    log.to_csv("log.csv")
    options = ["--prob", "p", "--outcome", "y", "--issued-at", "time", "--delay", 1, "--expire-after", 30]
    assert "in rows or in the log's time" in run.error("backtest", "log.csv", *options)


def test_a_queues_weight_is_how_much_it_counts(rng):
    log = history(rng, 1200).assign(day=lambda log: log.index // 30)

    def figures(log, **options):
        own = triage.backtest(log.y, log.p, TRIAGE, groups=log.day, **options).strategies[0]
        return np.array([own.regret.value, own.cost, own.regret.high - own.regret.low])

    first, second = figures(log[:600]), figures(log[600:])
    assert figures(log, sample_weight=log.day < 20)[:2] == pytest.approx(first[:2])
    assert figures(log, sample_weight=1 + 2 * (log.day < 20))[:2] == pytest.approx((3 * first + second)[:2] / 4)
    assert figures(log, sample_weight=log.day < 1)[2] > 0
    assert figures(log, clusters=log.index)[2] >= 0.99 * figures(log)[2]


def test_queues_stay_a_unit_where_clusters_cross_them(rng):
    day = np.arange(3000) // 100
    p = rng.random(3000)
    y = rng.random(3000) < np.where(day % 2, p, 1 - p)
    plain, crossed = (
        triage.backtest(y, p, TRIAGE, groups=day, clusters=each).strategies[0].regret for each in (None, range(3000))
    )
    assert crossed.high - crossed.low == pytest.approx(plain.high - plain.low, rel=0.05)


def test_waits_and_hindsight_are_weighted_too(rng):
    log = history(rng)
    is_early = log.index < 1500
    arrivals = np.where(is_early, log.time // 24 * 24, 1e4)
    found, expected = (
        triage.backtest_queue(
            each.y, each.p, TRIAGE, issued_at=arrivals[: len(each)], sample_weight=is_early[: len(each)]
        )
        for each in (log, log[:1500])
    )
    assert vars(found.policies[1].low) == pytest.approx(vars(expected.policies[1].low), rel=0.05)
    hindsight = rb.backtest(log.durations, log.p, price=10, sample_weight=is_early).hindsight_cost
    assert hindsight == pytest.approx(2 * np.minimum(log.durations[1000:1500], 10).sum())


def test_the_fit_minds_each_rows_price(run, rng):
    price = np.where(rng.random(4000) < 0.1, 1000.0, 10)
    plain, *_, learned = rb.backtest(np.full(4000, 500.0), None, price=price, objective="cost").rules
    assert learned.total_cost.value <= plain.total_cost.value
    durations = price * np.where(rng.random(4000) < 0.8, 3, 0.05)
    fitted = rb.backtest(durations, None, price=price).rules[-1].mean_ratio.value
    frozen = rb.backtest_live(hc.LiveRentOrBuy(price=10), None, durations, price=price).rules[1].mean_ratio.value
    pd.DataFrame({"wait": durations, "fee": price}).to_csv("log.csv")
    run("rent-or-buy", "log.csv", "--duration", "wait", "--price", 1000, "--row-price", "fee", "--out", "out.csv")
    written = rb.competitive_ratio(durations, pd.read_csv("out.csv").buy_time, price=price)[2000:].mean()
    assert [frozen, written] == pytest.approx([fitted] * 2, abs=0.005)
    assert fitted < 1.1


def test_the_load_is_the_work_over_the_workers_time():
    jobs = {"lengths": [2, 4, 6], "issued_at": [10, 12, 18], "workers": 2}
    assert triage.backtest_queue([0, 1, 0], [0.1, 0.5, 0.2], hc.Triage(reveal=0.3, high=5), **jobs).load == 0.75


def test_a_file_that_is_sorted_by_outcome_does_not_flatter_first_come_first_served():
    y = np.arange(400) < 100
    first_come = triage.backtest_queue(y, np.full(400, 0.25), hc.Triage(reveal=0.3, high=5)).policies[-1]
    assert 150 < first_come.high.mean < 250


def test_a_kind_of_job_that_never_came_has_no_waits():
    result = triage.backtest_queue([0, 0], [0.1, 0.5], hc.Triage(reveal=0.3, high=5))
    assert np.isnan(result.policies[0].high.mean)


def test_only_a_pause_that_is_most_of_the_history_is_doubted():
    def backtest(last):
        times = np.append(np.arange(999), last)
        triage.backtest_queue(times % 2, np.full(1000, 0.5), hc.Triage(reveal=0.3, high=5), issued_at=times)

    with warnings.catch_warnings(action="error"):
        backtest(1500)
    with pytest.raises(hc.InputError, match="one pause"):
        backtest(3000)


@pytest.mark.parametrize(("objective", "measure"), [("ratio", "Mean ratio"), ("cost", "Mean cost")])
def test_a_live_backtest_names_its_measure_and_its_cap(objective, measure, rng):
    result = rb.backtest_live(hc.LiveRentOrBuy(price=10, max_ratio=2.5, objective=objective), *needs(rng, 200))
    assert (result.standings.measure, [rule.cap for rule in result.rules]) == (measure, [2, 2.5, 2.5])


def test_a_row_of_no_weight_is_not_the_worst():
    durations = np.array([1, 1, 1, 1, 1, 50])
    result = rb.backtest(durations, np.zeros(6), price=10, sample_weight=durations < 10)
    assert result.rules[0].worst_ratio == 1


def test_policies_that_a_yes_would_cost_alike_have_no_doubt_between_them():
    same = Policy("same", np.zeros(50), p=np.full(50, 0.01), rises=np.full(50, 70.0))
    assert Backtest(rarer=np.zeros(50, int)).gap(same, same).high == 0
