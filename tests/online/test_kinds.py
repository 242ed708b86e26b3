"""A forecaster of a real number, from outside the package, through all that takes a forecaster."""

import numpy as np
import pytest

import hedgecast as hc
from examples.own_forecaster import RecentError
from hedgecast import saving


@pytest.fixture
def log(rng):
    """Its outcomes are often -1 and -2."""
    y = np.round(rng.normal(-1, 2, 600))
    return y + rng.normal(2, 1, 600), y


def by_hand(p, y, memory=50):
    shift = 0.0
    for score, outcome in zip(p, y, strict=True):
        yield score + shift
        shift += (outcome - score - shift) / memory


@pytest.mark.parametrize("waiting", [{}, {"expire_after": 5}])
def test_steps_a_replay_and_a_saved_copy_learn_from_every_outcome(log, waiting):
    p, y = log
    stepped = RecentError(**waiting)
    found = []
    for row, (score, outcome) in enumerate(zip(p, y, strict=True)):
        issued = stepped.forecast(score)
        stepped.observe(issued.id, outcome)
        found.append(issued.p)
        stepped = saving.loads(saving.dumps(stepped), "it") if row % 20 == 0 else stepped
    replayed = RecentError(**waiting)
    assert replayed.replay(p, y).tolist() == found == pytest.approx(list(by_hand(p, y)))
    assert (stepped.status().resolved, replayed.status().resolved, stepped.status().open) == (600, 600, 0)


def test_a_forecaster_that_has_diverged_stores_nothing_and_is_not_judged(tmp_path):
    forecaster = RecentError()
    forecaster.algorithm.state.shift[0] = 1e200
    book = hc.Ledger.create(tmp_path / "a.db", forecaster)
    for call in (lambda: book.forecast("a", 1.0), lambda: hc.backtest(forecaster, [1.0], [1.0], delay=0)):
        with pytest.raises(hc.InputError, match="diverged"):
            call()
    assert book.status().forecaster.issued == 0


def test_a_row_that_gets_no_outcome_stays_open_and_is_not_read(log):
    p, y = log
    forecaster = RecentError()
    forecaster.replay(p, np.where(np.arange(600) % 3, y, np.nan), resolved=np.arange(600) % 3 > 0)
    assert saving.loads(saving.dumps(forecaster), "it").status().open == 200


def test_a_backtest_concludes_by_the_squared_error_and_has_a_page(log):
    p, y = log
    result = hc.backtest(RecentError(), p, y, delay=0)
    errors = [np.mean((each - y) ** 2) for each in (p, np.array(list(by_hand(p, y))))]
    assert (result.loss_before, result.saving.value) == pytest.approx((errors[0], errors[0] - errors[1]))
    assert (result.conclusion, result.measure) == ("better", "squared error")
    assert "It helps" in result.to_html()
    assert hc.backtest(RecentError(memory=2), p - 2, y, delay=0).conclusion == "no gain that matters"
    with pytest.raises(hc.InputError, match="say when"):
        hc.backtest(RecentError(), p, y)


@pytest.mark.parametrize("waiting", [{}, {"settle_after": 30}])
def test_a_ledger_keeps_mends_and_reports_it(path, log, waiting, tmp_path):
    p, y = log
    book = hc.Ledger.create(path, RecentError(**waiting))
    assert "Nothing yet" in book.status().to_html()
    for rows in np.split(np.arange(600), 30):
        hc.Ledger(path).forecast_many(rows, p[rows])
        book.observe_many(rows[1:], y[rows[1:]])
    book.observe(580, -2)
    book.void(599)
    book.correct(598, -1.5)
    assert book.history()["outcome"].to_pylist()[580:] == [-2, *y[581:598], -1.5, y[599]]
    before = book.status()
    assert (before.forecaster.voided, before.losses.rows) == (1, before.forecaster.resolved)
    assert before.losses.saving.low > 2
    assert ("It helps" in before.to_html(), "hedgecast_loss" in book.metrics()) == (True, True)
    book.prune(before=300, archive=tmp_path / "old.parquet")
    book.rebuild()
    assert repr(book.status().forecaster) == repr(before.forecaster)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, "a", None])
def test_what_is_no_number_is_no_outcome(bad):
    forecaster = RecentError()
    with pytest.raises(hc.InputError):
        forecaster.observe(forecaster.forecast(-3.0).id, bad)
    with pytest.raises(hc.InputError):
        forecaster.replay([1, 2], [0, bad])
