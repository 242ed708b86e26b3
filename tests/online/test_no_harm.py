"""The order of learning, the gates, bursts of rare events, and early yeses."""

import math

import numpy as np
import pytest
from scipy.special import softmax

import hedgecast as hc
from hedgecast.online.kernels import gates
from hedgecast.online.kernels import recalibrator as kernel
from tests import streams
from tests.forecasters import FORECASTERS, Case


@pytest.mark.slow
@pytest.mark.parametrize("name", FORECASTERS)
def test_the_order_in_which_outcomes_come_changes_nothing(name, tmp_path):
    case = Case(*FORECASTERS[name])
    days = np.split(np.arange(400), 8)
    issued = np.arange(8).repeat(50)
    expected = case.replay(case.make(), issued_at=issued, known_at=issued)
    stepped, book = case.make(), hc.Ledger.create(tmp_path / "a.db", case.make())
    for day, rows in enumerate(days):
        np.testing.assert_array_equal([stepped.forecast(case.score(row), at=day).p for row in rows], expected[rows])
        np.testing.assert_array_equal(book.forecast_many(rows, case.score(rows), at=day), expected[rows])
        by_outcome = rows[np.argsort(case.y[rows])]
        for row in by_outcome[::-1]:
            stepped.observe(row, case.y[row])
        for file in np.split(by_outcome, 2):
            book.observe_many(file, case.y[file])


def test_a_log_sorted_by_outcome_within_each_day_does_no_harm(rng):
    p = rng.beta(2, 2, 40_000)
    y = rng.random(len(p)) < p
    day = np.arange(20).repeat(2000)
    order = np.lexsort((y, day))
    forecasts = hc.Recalibrator(seed=0).replay(p[order], y[order], issued_at=day, known_at=day)
    assert hc.brier_score(y[order], forecasts) < hc.brier_score(y, p) + 0.001


def gate_regret(weigh, delay, rounds, rng):
    """Against the better of no correction and all of it, where the outcomes always go against the weight."""
    sums = np.zeros(gates.GATES.width)
    d = rng.uniform(0.2, 0.5, rounds)
    weights, errors = np.zeros((2, rounds))
    for t in range(rounds):
        weights[t] = weigh(sums, delay)
        errors[t] = -0.5 if weights[t] > 0.5 else 0.5
        if t >= delay:
            gates.teach(sums, gates.PROVEN_GATE, 1.0, d[t - delay] * errors[t - delay], d[t - delay] ** 2)
    return ((errors - weights * d) ** 2).sum() - min(errors @ errors, (errors - d) @ (errors - d))


def gate_bound(delay, rounds):
    return 2 * (0.01 + 0.002 * delay) + 4 * (1 + delay) * math.log(1 + 100 * rounds)


@pytest.mark.parametrize("delay", [0, 5, 40])
def test_the_gate_keeps_its_bound_and_an_open_gate_does_not(delay, rng):
    bound = gate_bound(delay, 5000)
    assert gate_regret(gates.proven_weight, delay, 5000, rng) <= bound
    assert gate_regret(lambda *_: 1.0, delay, 5000, rng) > bound


@pytest.mark.parametrize("delay", [0, 20])
def test_the_hint_is_never_far_behind_the_raw_score(delay, rng):
    """The outcomes are whichever favour the raw score."""
    f, regret, outcomes = hc.Recalibrator(seed=0), 0.0, []
    for t in range(5000):
        score = rng.uniform(0.05, 0.95)
        proposed = f.stream.memory.entries[f.forecast(score).id][3][kernel.PROPOSED]
        hint = score + gates.proven_weight(f.algorithm.state.gates, min(t, delay)) * (proposed - score)
        outcomes.append(int(hint < score))
        regret += (outcomes[t] - hint) ** 2 - (outcomes[t] - score) ** 2
        if t >= delay:
            f.observe(t - delay, outcomes[t - delay])
    assert regret <= gate_bound(delay, 5000)


@pytest.mark.parametrize(
    "make",
    [streams.repeated_events, streams.daily_shocks, streams.cycle, streams.rare_bursts, streams.useless_features],
)
def test_a_calibrated_stream_comes_to_no_harm(make, rng):
    stream = make(rng, 200_000)
    forecasts = hc.Recalibrator(features=list(stream.get("features", ())), seed=0).replay(**stream)
    assert hc.brier_score(stream["y"], forecasts) <= hc.brier_score(stream["y"], stream["p"]) + 0.001


def test_a_burst_of_rare_events_does_not_bar_their_cell_for_good(rng):
    y = rng.random(200_000) < 0.0007
    y[20_000:20_060] = True
    forecasts = hc.Recalibrator(seed=0).replay(np.full(len(y), 0.0007), y, delay=100)
    assert np.median(forecasts[-50_000:]) < 0.001


def test_early_yeses_win_back_half_of_the_blind_month(rng):
    stream, truth = streams.jump(rng)
    forecasts = hc.Recalibrator(settle_after=30, on_expiry=0, seed=0).replay(**stream)
    blind = (stream["issued_at"] >= 90) & (stream["issued_at"] < 120)
    raw, ours, best = (hc.log_loss(stream["y"][blind], p[blind]) for p in (stream["p"], forecasts, truth))
    assert raw - ours > (raw - best) / 2
    calm = stream["issued_at"] < 90
    assert hc.log_loss(stream["y"][calm], forecasts[calm]) < hc.log_loss(stream["y"][calm], truth[calm]) + 0.001


@pytest.mark.slow
@pytest.mark.parametrize("name", FORECASTERS)
def test_each_row_settles_at_its_own_time(name, rng, tmp_path):
    case = Case(*FORECASTERS[name])
    issued = np.arange(400.0)
    settle_at = issued + rng.integers(3, 40, 400)
    expected = case.replay(case.make(), issued_at=issued, known_at=issued + 2, settle_at=settle_at)
    stepped, book = case.make(), hc.Ledger.create(tmp_path / "a.db", case.make())
    for row in range(120):
        times = {"at": issued[row], "settle_at": settle_at[row]}
        np.testing.assert_array_equal(stepped.forecast(case.score(row), **times).p, expected[row])
        np.testing.assert_array_equal(book.forecast(row, case.score(row), **times).p, expected[row])
        if row >= 2:
            stepped.observe(row - 2, case.y[row - 2], at=issued[row])
            book.observe(row - 2, case.y[row - 2], at=issued[row])
    assert stepped.status().open == np.count_nonzero(settle_at[:120] >= 119)
    assert book.status().forecaster == stepped.status()


def test_a_class_that_is_mistaken_for_another_is_mended(rng):
    p = rng.dirichlet(np.full(10, 0.05), 40_000)
    y = (p.cumsum(axis=1) < rng.random((len(p), 1))).sum(axis=1)
    y[(y == 3) & (rng.random(len(y)) < 0.3)] = 5
    p = 0.99 * p + 0.001
    assert hc.log_loss(y, hc.MulticlassRecalibrator(n_classes=10, seed=0).replay(p, y)) < hc.log_loss(y, p)


def rise(stream, f):
    classes = range(stream["p"].shape[1])
    return hc.brier_score(stream["y"], f.replay(**stream), classes=classes) - hc.brier_score(
        stream["y"], stream["p"], classes=classes
    )


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 3, 5, 10])
@pytest.mark.parametrize("kind", streams.DEPENDENT)
def test_classes_whose_errors_move_together_come_to_no_harm(kind, n_classes, rng):
    for rows in (20_000, 100_000):
        stream = streams.DEPENDENT[kind](rng, rows, n_classes)
        assert rise(stream, hc.MulticlassRecalibrator(n_classes=n_classes, seed=0)) <= 0.005


@pytest.mark.parametrize("extra", ["groups", "features", "costs"])
@pytest.mark.parametrize("kind", streams.DEPENDENT)
def test_two_outcomes_whose_errors_move_together_come_to_no_harm(kind, extra, rng):
    options, stream = streams.with_extra(rng, streams.DEPENDENT[kind](rng, 100_000, 2), extra)
    assert rise(stream, hc.Recalibrator(seed=0, **options)) <= (0.005 if extra == "features" else 0.002)


@pytest.mark.parametrize("kind", streams.DEPENDENT)
def test_a_real_bias_among_classes_is_still_mended(kind, rng):
    stream = streams.DEPENDENT[kind](rng, 100_000, 3)
    truth = stream["p"]
    stream["p"] = softmax(np.log(truth) + np.array([0, 1, 0]), axis=1)
    lost = hc.brier_score(stream["y"], stream["p"]) - hc.brier_score(stream["y"], truth)
    assert rise(stream, hc.MulticlassRecalibrator(seed=0)) < -0.4 * lost
