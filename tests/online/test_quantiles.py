"""`QuantileRecalibrator`: its contract, its proofs, and what it learns."""

import numpy as np
import pandas as pd
import pytest
import scipy

import hedgecast as hc
from hedgecast import saving
from hedgecast.measure.quantile_curves import uncross
from hedgecast.online.kernels.quantiles import state as s
from tests.quantities import LEVELS, OPPONENTS, SCORES, calibrated, coverage_error, play

STOCK = hc.Decision.for_quantity(under="price", over=1)


def new(**options):
    return hc.QuantileRecalibrator(**{"levels": LEVELS, "seed": 0} | options)


def loss(y, q):
    return hc.pinball_loss(y, q, levels=LEVELS)


@pytest.mark.parametrize("is_point", [False, True])
@pytest.mark.parametrize(("delay", "waiting"), [(0, {}), (7, {}), (2, {"settle_after": 5})])
def test_steps_a_replay_and_saved_copies_agree_to_the_bit(is_point, delay, waiting, rng):
    y, q, _ = calibrated(rng, 200)
    y, q = y + 3, q[:, 3] if is_point else q
    shops = pd.DataFrame({"shop": rng.choice(["a", "b"], 200), "item": rng.integers(3, size=200)})
    prices, are_cut = rng.uniform(1, 9, 200), rng.random(200) < 0.2
    whole = new(decision=STOCK, **waiting)
    found = whole.replay(q, y, series=shops, delay=delay, cut_short=are_cut, data={"price": prices})
    stepped = new(decision=STOCK, **waiting)
    for row in range(200):
        issued = stepped.forecast(q[row], series=tuple(shops.iloc[row]), data={"price": prices[row]})
        assert (issued.quantiles.tolist(), issued.action) == (found[row].tolist(), found.action[row])
        if row >= delay:
            stepped.observe(row - delay, y[row - delay], cut_short=are_cut[row - delay])
        stepped = saving.loads(saving.dumps(stepped), "it") if row % 40 == 0 else stepped
    assert stepped.status() == whole.status()
    assert loss(y, found) < loss(y, q)


def test_uncrossing_is_the_nearest_ascending_row(rng):
    for values in rng.normal(size=(50, 9)):
        expected = scipy.optimize.isotonic_regression(values).x.clip(-0.5, 1)
        uncross(values, -0.5, 1.0, np.empty(9))
        assert values == pytest.approx(expected)


@pytest.mark.parametrize("delay", [0, 6])
@pytest.mark.parametrize("name", OPPONENTS)
def test_each_round_keeps_to_the_proofs(name, delay, rng):
    forecaster = new(decision=hc.Decision.for_quantity(under=4, over=1), lowest=-5)
    outcomes, issued, raw = [], [], rng.normal(size=(600, 7)) / 4 + SCORES  # The model's often cross.
    state = forecaster.algorithm.state
    for row in range(600):
        issued.append(forecaster.forecast(raw[row]).quantiles)
        outcomes.append(float(np.clip(OPPONENTS[name](issued[row], row), -5, 5)))
        excess = (np.abs(state.claims[:, s.BIAS]) - state.claims[:, s.ALLOWANCE]).clip(0)
        assert excess @ excess / 2 <= state.totals[s.SLACK]
        found = forecaster.algorithm.assess(forecaster.stream.counts)
        assert found.harm is None or (found.harm <= found.harm_bound and found.extra_cost <= found.extra_cost_bound)
        if row >= delay:
            forecaster.observe(row - delay, outcomes[row - delay])
    y, q, raw = np.array(outcomes)[: 600 - delay], np.array(issued)[: 600 - delay], raw[: 600 - delay]
    status, decision = forecaster.status(), forecaster.decision
    costs = [decision.cost(y, decision.act(each, levels=LEVELS, lowest=-5)) for each in (q, raw)]
    assert (status.harm, status.extra_cost) == pytest.approx((loss(y, q) - loss(y, raw), costs[0] - costs[1]))
    assert coverage_error(y, q) <= status.error + 1e-12
    assert (np.diff(q) >= 0).all()
    assert q.min() >= -5


def test_an_overdrawn_account_shuts_the_gate(rng):
    forecaster = new()
    forecaster.replay([SCORES] * 500, rng.normal(3, 1, 500))
    assert forecaster.forecast(SCORES).quantiles[3] > 2
    forecaster.algorithm.state.accounts[s.LOSS, s.EXTRA] = 1e9
    assert forecaster.forecast(SCORES).quantiles == pytest.approx(SCORES)


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0, 20])
@pytest.mark.parametrize("name", OPPONENTS)
def test_every_level_covers_against_an_opponent(name, delay):
    assert coverage_error(*play(new(), OPPONENTS[name], 100_000, delay)) < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shared", [0, 0.5, 0.95])
def test_a_calibrated_stream_comes_to_no_harm_with_daily_shocks(shared, seed):
    y, q, days = calibrated(np.random.default_rng(seed), 30_000, 100, shared)
    assert loss(y, new().replay(q, y, series=np.arange(30_000) % 100, issued_at=days, known_at=days + 1)) < 1.01 * loss(
        y, q
    )


@pytest.mark.slow
@pytest.mark.parametrize("usual", [30, 1000])
def test_short_durations_that_are_known_first_do_no_harm(usual, rng):
    y, q, times = usual * np.exp(rng.normal(size=40_000)), usual * np.exp([SCORES] * 40_000), np.arange(40_000)
    assert loss(y, new(lowest=0).replay(q, y, issued_at=times, known_at=times + y)) < 1.01 * loss(y, q)


@pytest.mark.slow
def test_it_learns_across_series_whose_sizes_differ_a_thousandfold(rng):
    sizes = np.tile(np.geomspace(10, 10_000, 2000), 6)
    y = sizes * rng.normal(1.2, 0.1, len(sizes))
    found = new(lowest=0).replay(sizes, y, series=np.arange(12_000) % 2000, delay=100)
    best = sizes[:, None] * (1.2 + 0.1 * SCORES)
    assert loss(y[6000:], found[6000:]) < 1.3 * loss(y[6000:], best[6000:])


@pytest.mark.slow
@pytest.mark.parametrize(("is_told", "least", "most"), [(True, 0.76, 0.84), (False, 0, 0.7)])
def test_a_sale_that_emptied_the_stock_is_not_learned_as_the_demand(is_told, least, most, rng):
    forecaster = hc.QuantileRecalibrator(decision=hc.Decision.for_quantity(under=4, over=1), lowest=0, seed=0)
    are_met = []
    for demand in rng.normal(100, 10, 20_000):
        issued = forecaster.forecast(80)
        forecaster.observe(issued.id, min(demand, issued.action), cut_short=is_told and demand > issued.action)
        are_met.append(demand <= issued.action)
    assert least <= np.mean(are_met[10_000:]) <= most


@pytest.mark.parametrize("row", [5, 300])
@pytest.mark.parametrize("column", [0, 1])
@pytest.mark.parametrize("is_rare", [False, True])
def test_a_typo_does_not_spoil_the_other_rows(is_rare, column, row, rng):
    y = 4.0 * (np.arange(900) % 31 == 0) if is_rare else rng.normal(50, 5, 900)
    log = np.array([np.full(900, 0.0 if is_rare else 50), y])
    log[column, row] = 1e9
    found = np.delete(new(lowest=0).replay(*log, series=np.arange(900) % 4), row, axis=0)
    q, y = np.delete(log, row, axis=1)
    assert loss(y, found) < (1.2 if is_rare else 0.8) * loss(y, q)


@pytest.mark.parametrize("q", [20.0, 0.0])
def test_an_order_that_always_sells_out_rises(q):
    forecaster = hc.QuantileRecalibrator(decision=hc.Decision.for_quantity(under=4, over=1), lowest=0, seed=0)
    for _ in range(50):
        issued = forecaster.forecast(q)
        forecaster.observe(issued.id, issued.action, cut_short=True)
    assert issued.action > q + 3


def test_the_unit_changes_neither_the_forecasts_nor_the_bound(rng):
    y = rng.normal(size=400)
    small, large = new(), new()
    assert large.replay(0 * y, 2**20 * y) == pytest.approx(2**20 * small.replay(0 * y, y))
    assert large.status().bound == pytest.approx(small.status().bound)


@pytest.mark.slow
def test_outcomes_that_never_come_do_not_shut_the_gate(rng):
    y, q, _ = calibrated(rng, 100_000)
    found = new().replay(q, y + 1, resolved=rng.random(100_000) < 0.4)
    assert coverage_error(y + 1, found) < 0.02


@pytest.mark.parametrize("q", [0.0, [0.0] * 7])
def test_a_series_that_is_always_zero_stays_so(q):
    forecaster = new()
    assert not forecaster.replay([q] * 300, np.zeros(300)).any()
    assert forecaster.status().error < 0.01


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: new(levels=[10, 90]), "between 0 and 1"),
        (lambda: new(levels=[0.9, 0.1]), "ascend"),
        (lambda: new().forecast([1, 2]), "each of the 7 levels"),
        (lambda: new().forecast(np.nan), "nan"),
        (lambda: new(lowest=0).replay([1], [-1]), "y"),
        (lambda: new(decision=hc.Decision([[0, 1], [1, 0]])), "for_quantity"),
        (lambda: new(decision=STOCK, levels=[0.5]), "one level"),
        (lambda: new(decision=STOCK).forecast(1), "price"),
        (lambda: new(decision=STOCK).forecast(1, data={"price": -1}), "0 or more"),
        (lambda: hc.Recalibrator(decision=STOCK), "[Dd]ecision"),
        (lambda: setattr(new(), "decision", STOCK), "fixed"),
        (lambda: hc.backtest(new(), [1], [1]), "when the outcomes"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(hc.InputError, match=message):
        call()


@pytest.mark.parametrize("levels", [[0.2, 0.8], LEVELS])
def test_a_ledger_issues_what_a_replay_does_and_can_be_mended(path, levels, rng):
    y, q, days = calibrated(rng, 240, 20)
    y, q, shops, prices = np.round(y + 2), q[:, 3], rng.choice(["a", "b"], 240), rng.uniform(1, 9, 240)
    shops[5] = "z"
    forecaster = new(levels=levels, decision=STOCK)
    book = hc.Ledger.create(path, forecaster)
    expected = forecaster.replay(q, y, series=shops, issued_at=days, known_at=days, data={"price": prices})
    for rows in np.split(np.arange(240), 12):
        book = hc.Ledger(path)
        found = book.forecast_many(rows, q[rows], series=shops[rows], at=days[rows], data={"price": prices[rows]})
        assert (found.tolist(), found.action.tolist()) == (expected[rows].tolist(), expected.action[rows].tolist())
        book.observe_many(rows, y[rows], at=days[rows])
    book.advance(12)
    forecaster.advance(12)
    book.rebuild()
    status = book.status()
    assert (status.forecaster.harm, status.forecaster.extra_cost) == (
        forecaster.status().harm,
        forecaster.status().extra_cost,
    )
    assert status.losses.audit.pinball_loss == pytest.approx(hc.pinball_loss(y, expected, levels=levels))
    assert status.losses.loss == pytest.approx(STOCK.costs_of(y, expected.action, prices[:, None]).mean())
    assert "pinball loss" in status.to_html()
    assert book.get(7).action == book.history()["action"][7].as_py() == expected.action[7]
    book.erase([5], reason="asked")
    assert "z" not in book.history()["series"].to_pylist()
    assert len(book.forecast("next", 1.0, series="a", at=13, data={"price": 2}).quantiles) == len(levels)
