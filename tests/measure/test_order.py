"""With no options, a log's own order tells whether its rows move together. And its size changes no conclusion."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import hedgecast as hc
from hedgecast.decide import collecting
from hedgecast.inputs.sample import checked
from hedgecast.measure.order import Order
from hedgecast.saving import dumps, loads

CREW = hc.Decision.from_costs({"no reserve": [0, 4], "reserve": [1, 1]})


def repeated_events(rng, gap=0.0, events=300, each=20):
    p = rng.uniform(0.15, 0.85, events)
    return (rng.random(events) < p + gap).repeat(each), (p.repeat(each) + rng.normal(0, 0.01, events * each))


def daily_shocks(rng, gap=0.0, days=100, each=200):
    p = rng.uniform(0.2, 0.8, days * each)
    return rng.random(len(p)) < p + gap + rng.normal(0, 0.05, days).repeat(each), p


def share(conclusion, logs):
    return np.mean([hc.audit(y, p).conclusion == conclusion for y, p in logs])


@pytest.mark.slow
@pytest.mark.parametrize("kind", [repeated_events, daily_shocks])
def test_false_findings_false_all_clears_and_power(kind, rng):
    assert share("miscalibrated", (kind(rng) for _ in range(200))) <= 0.08
    assert share("within tolerance", (kind(rng, 0.03) for _ in range(200))) <= 0.05
    assert share("miscalibrated", (kind(rng, 0.12) for _ in range(50))) >= 0.85


@pytest.mark.slow
@pytest.mark.parametrize("key", [None, "p", "y"])
def test_independent_rows_keep_their_power_in_any_order(key, rng, monkeypatch):
    logs = []
    for _ in range(300):
        p = rng.uniform(0.1, 0.9, 2000)
        log = pd.DataFrame({"p": p, "y": rng.random(2000) < p + 0.03})
        log = log.sort_values(key, ascending=False, kind="stable") if key else log
        logs.append((log.y.to_numpy(), log.p.to_numpy()))
    power = share("miscalibrated", logs)
    monkeypatch.setattr(Order, "moves_together", False)
    assert 0.5 < share("miscalibrated", logs) <= power + 0.02


def test_what_was_seen_is_said_and_is_never_a_drift(rng):
    p = rng.uniform(0.3, 0.7, 40_000)
    found = hc.audit(rng.random(len(p)) < p + np.linspace(-0.1, 0.1, len(p)), p)
    assert (found.conclusion, found.drift, found.periods) == ("cannot tell", None, ())
    assert found.units.from_order
    assert "near each other in the log" in found.details[-1]


def test_batches_merges_and_a_save_give_the_same_sums(rng):
    y, p = daily_shocks(rng)
    whole = Order.of(checked(y, p))
    parts = Order(2)
    for rows in np.array_split(np.arange(len(y)), 37):
        parts.add(checked(y[rows], p[rows]))
    assert parts.widening == pytest.approx(whole.widening)
    assert whole.widening > 1.3
    halves = hc.Summary().update(y[:9000], p[:9000]) + hc.Summary().update(y[9000:], p[9000:])
    assert loads(dumps(halves), "it").audit().units.from_order


def test_a_review_and_a_comparison_widen_their_intervals(rng):
    y, p = repeated_events(rng, 0.1, each=50)
    rows = rng.permutation(len(y))

    def widths(y, p):
        gains = CREW.review(y, p / 2).swap_gain, hc.compare(y, {"a": p, "b": p / 2}).models[1].brier_gap
        return np.array([gain.high - gain.low for gain in gains])

    assert (widths(y, p) > 3 * widths(y[rows], p[rows])).all()


def random_log(rng):
    rows = int(rng.choice([500, 5000, 40_000]))
    n_classes = int(rng.choice([2, 2, 3]))
    groups = rng.integers(3, size=rows)
    days = np.sort(rng.integers(60, size=rows))
    p = rng.dirichlet(np.full(n_classes, 2.0), rows)
    truth = p ** rng.choice([1, 1, 0.7])
    truth[:, 0] *= np.exp(rng.choice([0, 0, 0.6]) * (groups == 0) + rng.choice([0, 0.3]) * rng.normal(size=60)[days])
    y = (np.log(truth) + rng.gumbel(size=p.shape)).argmax(axis=1)
    columns = {
        "groups": groups,
        "times": np.datetime64("2025-01-01") + days,
        "clusters": days,
        "sample_weight": rng.uniform(0.5, 2, rows),
    }
    return y, p[:, 1] if n_classes == 2 else p, {name: each for name, each in columns.items() if rng.random() < 0.35}


@pytest.mark.parametrize("seed", range(60))
def test_a_summary_comes_to_the_same_conclusion_or_cannot_tell(seed):
    y, p, columns = random_log(np.random.default_rng(seed))
    summary = hc.Summary()
    for rows in np.array_split(np.arange(len(y)), 3):
        summary.update(y[rows], p[rows], **{name: each[rows] for name, each in columns.items()})
    assert summary.audit().conclusion in (hc.audit(y, p, **columns).conclusion, "cannot tell")


def test_classes_that_are_swapped_in_a_group_are_found_by_a_summary(rng):
    groups = rng.integers(2, size=120_000)
    p = np.tile([0.6, 0.3, 0.1], (len(groups), 1))
    p[groups == 1] = 0.6, 0.1, 0.3
    y = (np.log(np.where(groups[:, None], [0.6, 0.1, 0.3], [0.6, 0.3, 0.1])) + rng.gumbel(size=p.shape)).argmax(axis=1)
    shop = np.where(rng.random(len(y)) < 0.02, "small", "large")
    y = np.where((shop == "small") & (y > 0), 3 - y, y)
    halves = (hc.Summary().update(y[rows], p[rows], groups=shop[rows]) for rows in np.split(np.arange(len(y)), 2))
    found = loads(dumps(sum(halves)), "it").audit()
    assert found.conclusion == hc.audit(y, p, groups=shop).conclusion == "miscalibrated"
    assert sum(group.rows for group in found.class_fault.audit.groups) == len(y)


def test_classes_that_cannot_be_parted_get_no_all_clear(rng, monkeypatch):
    p = rng.dirichlet([3, 3, 3], 100_000)
    y = (np.log(p) + rng.gumbel(size=p.shape)).argmax(axis=1)
    groups = rng.integers(2, size=len(y))
    assert hc.audit(y, p, groups=groups).conclusion == "within tolerance"
    monkeypatch.setattr("hedgecast.measure.audit.MOST_PARTS_APART", 5)
    for found in (hc.audit(y, p, groups=groups), hc.Summary().update(y, p, groups=groups).audit()):
        assert (found.conclusion, found.are_classes_unseen) == ("cannot tell", True)


def test_costs_by_row_count_beyond_memory_too(rng, monkeypatch):
    p = rng.uniform(0.03, 0.07, 400_000)
    y, data = (rng.random(len(p)) < p + 0.008).astype(int), {"amount": rng.normal(100, 5, len(p))}
    found = []
    for most in (10**9, 10):
        monkeypatch.setattr(collecting, "EXACT_CELLS", most)
        decision = hc.Decision.from_costs({"allow": [0, "amount"], "block": [5, 5]})
        collector = collecting.Collector(len(p), "probability", decision)
        collector.add(y, p, data)
        found.append(collector.audit())
    assert [each.conclusion for each in found] == ["miscalibrated"] * 2
    assert found[1].decision.avoidable == pytest.approx(found[0].decision.avoidable)


def test_among_classes_what_a_repair_would_save_is_avoidable(rng):
    truth = rng.dirichlet([1, 1, 1], 50_000)
    y = (np.log(truth) + rng.gumbel(size=truth.shape)).argmax(axis=1)
    p = truth * [2.5, 1, 1]
    p /= p.sum(axis=1, keepdims=True)
    pick = hc.Decision.from_costs(1 - np.eye(3))
    saving = pick.review(y, p).cost - pick.review(y, truth).cost
    assert pick.swap_regret(y, p) < saving / 4
    assert hc.audit(y, p, decision=pick).decision.avoidable == pytest.approx(saving, rel=0.25)


@pytest.mark.parametrize(("unit", "when"), [("weekday", "on Wednesdays"), ("hour", "from 03:00 to 06:00")])
def test_a_slope_that_differs_on_one_weekday_or_hour_is_found(unit, when, rng):
    times = pd.Series(pd.Timestamp("2025-01-01") + pd.to_timedelta(np.sort(rng.random(400_000)) * 364, "D"))
    p = rng.uniform(0.15, 0.85, len(times))
    is_off = times.dt.day_of_week == 2 if unit == "weekday" else times.dt.hour // 3 == 1
    y = rng.random(len(p)) < expit(logit(p) * np.where(is_off, 0.3, 1))
    for found in (hc.audit(y, p, times=times), hc.Summary().update(y, p, times=times).audit()):
        assert found.conclusion == "miscalibrated"
        assert when in found.verdict


def test_three_certain_rows_give_no_more_certainty_than_they_hold(rng):
    p = np.append(rng.choice([0.8, 0.85, 0.9, 0.95], 2000), [1.0] * 3)
    y = (rng.random(len(p)) < 0.54 + (p - 0.8) * 1.13) | (p == 1)
    assert 0.7 < hc.AutoCalibrator(seed=0).fit(p, y).predict([1.0])[0] <= 0.875


def test_real_logs_get_no_advice_to_fit_a_map_that_will_not_last(real_data):
    log = pd.read_csv(real_data / "hotel_bookings.csv.gz")
    found = hc.audit(log.cancelled, log.p)
    assert found.units.from_order
    assert "hedgecast fit" not in found.next_step


@pytest.mark.slow
@pytest.mark.parametrize("is_dated", [True, False])
def test_a_ledger_finds_a_recent_fault_by_itself(is_dated, rng, tmp_path):
    days = np.arange(60).repeat(800)
    p, shop = rng.uniform(0.2, 0.6, len(days)), rng.choice(list("abcd"), len(days))
    times = {"at": np.datetime64("2025-01-01") + days} if is_dated else {}
    for name, gap in (("sound", 0), ("faulty", 0.17)):
        y = rng.random(len(p)) < p + gap * ((shop == "c") & (days >= 46))
        book = hc.Ledger.create(tmp_path / name, hc.Recalibrator(groups="shop", seed=0))
        book.forecast_many(range(len(p)), p, groups={"shop": shop}, **times)
        book.observe_many(range(len(p)), y)
        status = book.status()
        assert (status.conclusion == "miscalibrated") == bool(gap)
    assert "'c'" in status.verdict


def test_a_late_shift_in_a_long_ledger_is_dated(rng, tmp_path):
    p = rng.uniform(0.2, 0.6, 60_000)
    book = hc.Ledger.create(tmp_path / "book", hc.Recalibrator(seed=0))
    book.forecast_many(range(len(p)), p)
    book.observe_many(range(len(p)), rng.random(len(p)) < p + 0.2 * (np.arange(len(p)) >= 57_000))
    status = book.status()
    assert status.conclusion == "miscalibrated"
    assert status.recent_since > 53_000
    assert "That is in the latest" in status.verdict


def test_long_batches_are_summed_as_short_ones_are(rng):
    y, p = daily_shocks(rng, days=400, each=2500)
    weights = rng.uniform(0.5, 1, len(y))
    short = hc.Summary()
    for rows in np.array_split(np.arange(len(y)), 500):
        short.update(y[rows], p[rows], weights[rows])
    found, expected = hc.Summary().update(y, p, weights).audit(), short.audit()
    assert found.units.from_order
    assert (found.gap_at_most, found.slope.low) == pytest.approx((expected.gap_at_most, expected.slope.low))
