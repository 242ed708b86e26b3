"""What `status` says: the figures that came about, their bounds, and what a missing bound needs."""

import re

import numpy as np
import pytest

import hedgecast as hc
from hedgecast.ledger.handle import forecaster_of
from hedgecast.online.kernels import claims
from hedgecast.saving import dumps, loads
from tests.online.test_claims import recalibrator_for


class Payments:
    """Only small payments are of the last class, so calibrated forecasts would block the large ones for nothing."""

    def __init__(self, n_classes, rows, rng):
        self.n_classes = n_classes
        self.vectors = rng.dirichlet([*[9] * (n_classes - 1), 1], rows)
        self.vectors[::50] = np.eye(n_classes)[0]
        self.p = self.vectors[:, 1] if n_classes == 2 else self.vectors
        self.amount = rng.lognormal(3, 1, rows)
        self.y = np.where(self.amount < 15, n_classes - 1, rng.integers(n_classes - 1, size=rows))
        self.decision = hc.Decision.from_costs({"allow": [*[0] * (n_classes - 1), "amount"], "block": [5] * n_classes})

    def forecaster(self, **options):
        return recalibrator_for(self.n_classes, decision=self.decision, **options)

    def data(self, rows=slice(None)):
        return {"amount": self.amount[rows]}


@pytest.fixture(params=[2, 3])
def payments(request, rng):
    return Payments(request.param, 3000, rng)


def needed(status, figure):
    return int(re.search(rf"the {figure}, which needs about ([\d,]+)", status.promise)[1].replace(",", ""))


def test_flights():
    log = hc.flights()
    crew = hc.Decision.from_costs([[0, 4], [1, 1]])
    f = hc.Recalibrator(decision=crew, seed=0)
    forecasts = f.replay(log["p"], log["late"], issued_at=log["issued_at"], known_at=log["known_at"])
    status = f.status()
    assert hc.brier_score(log["late"], forecasts) < 0.15425
    assert status.error < status.bound <= 0.15
    assert status.regret < status.regret_bound <= 0.3
    assert status.harm < -0.016 < 0 < status.harm_bound < 0.03


def test_the_figures_are_those_of_the_measures(payments):
    f = payments.forecaster()
    forecasts = f.replay(payments.p, payments.y, data=payments.data(), delay=7)
    rows = slice(-7)
    scores = [hc.brier_score(payments.y[rows], p[rows]) for p in (forecasts, payments.p)]
    regret = payments.decision.swap_regret(payments.y[rows], forecasts[rows], data=payments.data(rows))
    assert (f.status().harm, f.status().regret) == pytest.approx((scores[0] - scores[1], regret))
    costs = [
        payments.decision.review(payments.y[rows], p[rows], data=payments.data(rows)) for p in (forecasts, payments.p)
    ]
    assert f.status().extra_cost == pytest.approx(costs[0].cost - costs[1].cost)
    assert repr(f.status()).index("Extra cost") < repr(f.status()).index("Harm")
    assert all(label in repr(f.status()) for label in ("Harm", "Swap regret", "Calibration error"))


def test_two_columns_get_the_figures_of_one(rng):
    p, y = rng.random(2000), rng.integers(2, size=2000)
    f = hc.MulticlassRecalibrator(n_classes=2, seed=0)
    forecasts = f.replay(p, y)
    assert f.status().harm == pytest.approx(hc.brier_score(y, forecasts) - hc.brier_score(y, p))


def test_steps_batches_files_and_ledgers_agree_with_costs_by_row(payments, place):
    day = np.arange(30).repeat(20)
    p, y = payments.p[:600], payments.y[:600]
    known = np.where(np.arange(600) % 9 == 0, np.inf, day)
    whole = payments.forecaster(expire_after=2)
    expected = whole.replay(p, y, data=payments.data(slice(600)), issued_at=day, known_at=known)
    assert whole.algorithm.state.tallies[claims.SHORTFALL] > 0
    stepped, path = payments.forecaster(expire_after=2), place()
    books = hc.Ledger.create(path, payments.forecaster(expire_after=2)), hc.Ledger(path)
    for rows in np.split(np.arange(600), 30):
        at = day[rows[0]]
        for row in rows:
            assert expected[row].tolist() in stepped.distribution(p[row], data=payments.data(row), at=at)[0].tolist()
            np.testing.assert_array_equal(stepped.forecast(p[row], data=payments.data(row), at=at).p, expected[row])
        found = books[at % 2].forecast_many(rows, p[rows], data=payments.data(rows), at=at)
        np.testing.assert_array_equal(found, expected[rows])
        stepped = loads(dumps(stepped), "test")
        if at < 29:
            answered = rows[rows % 9 != 0]
            books[0].observe_many(answered, y[answered])
            for row in answered:
                stepped.observe(row, y[row])
    assert stepped.status() == whole.status() == books[1].status().forecaster
    books[0].rebuild()
    assert books[0].status().forecaster == whole.status()


def test_a_dropped_row_is_open_on_no_claim(payments):
    f = payments.forecaster(expire_after=5)
    f.replay(payments.p, payments.y, data=payments.data(), resolved=np.arange(3000) < 2000, issued_at=np.arange(3000))
    f.advance(4000)
    f.stream.catch_up(f.stream.present)
    assert f.status().expired == 1000
    assert not f.algorithm.state.open_cells.any()
    assert not f.algorithm.state.open_claims.any()
    assert not f.algorithm.state.versus[claims.OPEN]


@pytest.mark.slow
def test_forecasts_that_this_guard_did_not_choose_widen_its_bounds(payments, path):
    """They were issued while most outcomes were wrong, so no proof covers them but by what they risked."""
    wrong = payments.y.copy()
    payments.y[:] = np.arange(3000) % (payments.n_classes - 1)
    wrong[::2] = payments.n_classes - 1
    book = hc.Ledger.create(path, payments.forecaster())
    for rows in np.split(np.arange(3000), 300):
        book.forecast_many(rows, payments.p[rows], data=payments.data(rows))
        book.observe_many(rows, wrong[rows])
    book.correct(np.arange(3000), payments.y)
    book.rebuild()
    after = book.status().forecaster
    fresh = payments.forecaster()
    fresh.replay(payments.p, payments.y, data=payments.data(), delay=9)
    widened, usual = (each.algorithm.assess(each.stream.counts).harm_bound for each in (forecaster_of(book), fresh))
    assert widened >= after.harm > usual
    for figure, bound in (
        (after.extra_cost, after.extra_cost_bound),
        (after.harm, after.harm_bound),
        (after.regret, after.regret_bound),
        (after.error, after.bound),
    ):
        assert bound is None or figure <= bound


@pytest.mark.parametrize("n_classes", [2, 5])
def test_a_bound_comes_about_when_it_was_said_to(n_classes, rng):
    p = rng.dirichlet(np.ones(n_classes), 200_000)
    y = (np.log(p) + rng.gumbel(size=p.shape)).argmax(axis=1)

    def after(rows):
        f = recalibrator_for(n_classes, decision=hc.Decision(np.eye(n_classes)))
        f.replay(p[:rows], y[:rows], delay=500)
        return f.status()

    early = after(2500)
    assert early.bound is None
    assert "no promise yet" in early.promise
    rows = needed(early, "error")
    assert after(rows * 2 // 3).bound is None
    assert after(rows * 3 // 2).bound is not None


def test_a_new_forecaster_says_what_it_needs():
    status = hc.Recalibrator(decision=hc.Decision.from_costs([[0, "amount"], [5, 5]])).status()
    assert (status.harm, status.harm_bound, status.regret, status.regret_bound, status.bound) == (None,) * 5
    assert 1 < needed(status, "harm") < needed(status, "regret") < needed(status, "error") < 1000
    assert needed(hc.FosterHart(grid=10).status(), "error") == pytest.approx(54, abs=3)


def test_yet_is_not_said_where_more_rows_will_not_help(payments, tmp_path):
    p, y = payments.p, payments.y
    delayed = hc.FosterHart()
    delayed.replay(y=[0, 1] * 5, delay=1)
    holed = hc.TreeCal(n_classes=3, expire_after=0.5)
    holed.replay(y=[0, 1] * 5, resolved=[True] * 5 + [False] * 5)
    piling_up = recalibrator_for(payments.n_classes)
    piling_up.replay(p, y, resolved=np.arange(3000) % 3 == 0)
    book = hc.Ledger.create(tmp_path / "a.db", recalibrator_for(payments.n_classes))
    book.forecast_many(range(9), p[:9])
    book.void(0)
    causes = {
        "delayed": delayed.status(),
        "will not bring one": holed.status(),
        "expire_after": piling_up.status(),
        "void": book.status().forecaster,
    }
    for cause, status in causes.items():
        assert cause in status.promise
        assert "yet" not in status.promise


def test_costs_by_row_are_refused_without_their_data(payments):
    with pytest.raises(hc.InputError, match="data= must give 'amount'"):
        payments.forecaster().replay(payments.p, payments.y)


def test_a_gain_on_the_rows_that_did_not_expire_is_not_passed_off_as_the_whole(payments):
    f = recalibrator_for(payments.n_classes, expire_after=5)
    f.replay(payments.p, payments.y, resolved=payments.y == 0, issued_at=np.arange(3000))
    assert "nothing is promised" in f.status().promise
    assert (f.status().harm_bound, f.status().bound) == (None, None)


def test_the_regret_follows_a_decision_that_is_replaced(payments):
    f = recalibrator_for(payments.n_classes)
    first, rest = slice(1000), slice(1000, None)
    f.replay(payments.p[first], payments.y[first], delay=10)
    f.decision = payments.decision
    f = loads(dumps(f), "test")
    forecasts = f.replay(payments.p[rest], payments.y[rest], data=payments.data(rest))
    f.decision = loads(dumps(f.decision), "test")  # An equal one changes nothing.
    status = f.status()
    assert status.regret == pytest.approx(f.decision.swap_regret(payments.y[rest], forecasts, data=payments.data(rest)))
    assert status.resolved == 3000
    assert "regret is that of the 2,000" in status.promise
    with pytest.raises(hc.InputError, match="outcomes"):
        f.decision = hc.Decision(np.eye(4))
