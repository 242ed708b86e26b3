"""Features, and several models' scores."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import hedgecast as hc
from hedgecast.online import context
from hedgecast.saving import dumps, loads
from hedgecast.theory.adversaries import Contrarian, play
from tests import streams

FEATURES = ["shop", "price", "noise"]


def shops(rng, rows):
    """The score knows nothing of the shop or the price. A second model knows a little, and a third is noise."""
    shop = rng.choice(np.array(["north", "south", "=east", None], object), rows)
    price = np.where(rng.random(rows) < 0.05, np.nan, rng.lognormal(3, 1, rows))
    known, hidden = rng.normal(size=(2, rows))
    y = rng.random(rows) < expit(known + hidden + (shop == "north") - (price > 30))
    scores = expit(np.column_stack((known, hidden, rng.normal(size=rows))))
    return scores, y, pd.DataFrame({"shop": shop, "price": price, "noise": rng.normal(size=rows)})


def test_features_and_models_sharpen_and_those_that_earn_their_place_are_named(rng):
    scores, y, frame = shops(rng, 40_000)
    plain = hc.Recalibrator(seed=0).replay(scores[:, 0], y, delay=50)
    f = hc.Recalibrator(features=FEATURES, models=3, seed=0)
    forecasts = f.replay(scores, y, features=frame, delay=50)
    assert hc.brier_score(y, forecasts) < hc.brier_score(y, plain) - 0.03
    assert {each.name for each in f.status().inputs if each.earned} == {"shop", "price", "model 2"}


def test_steps_batches_files_and_a_ledger_agree(rng, tmp_path):
    scores, y, frame = shops(rng, 600)
    scores[::7, 2] = np.nan
    sides = rng.integers(2, size=600)

    def make():
        return hc.Recalibrator(features=FEATURES, groups="side", models=3, seed=0)

    day = np.arange(12).repeat(50)
    expected = make().replay(scores, y, features=frame, groups=sides, issued_at=day, known_at=day)
    stepped, book = make(), hc.Ledger.create(tmp_path / "a.db", make())
    for rows in np.split(np.arange(600), 12):
        at = day[rows[0]]
        found = [stepped.forecast(scores[i], features=frame.iloc[i].to_dict(), groups=sides[i], at=at).p for i in rows]
        np.testing.assert_array_equal(found, expected[rows])
        found = hc.Ledger(book.path).forecast_many(
            rows, scores[rows], features=frame.iloc[rows], groups=sides[rows], at=at
        )
        np.testing.assert_array_equal(found, expected[rows])
        stepped = loads(dumps(stepped), "test")
        for row in rows:
            stepped.observe(row, y[row])
        book.observe_many(rows, y[rows])
    assert book.status().forecaster == stepped.status()
    assert book.status().before.brier == pytest.approx(hc.brier_score(y, scores[:, 0]))


def test_the_command_line_agrees(run, rng):
    scores, y, frame = shops(rng, 3000)
    frame.assign(a=scores[:, 0], b=scores[:, 1], y=y.astype(int)).to_csv("log.csv", index=False, sep=";", decimal=",")
    f = hc.Recalibrator(features=FEATURES[:2], models=2, seed=0)
    expected = f.replay(scores[:, :2], y, features=frame, delay=9)
    options = "--prob a --model b --outcome y --feature shop --feature price --delay 9"
    said = run("backtest", "log.csv", *options.split(), "--out", "out.parquet").stdout
    np.testing.assert_allclose(pd.read_parquet("out.parquet").forecast, expected, atol=1e-9)
    assert "price" in said
    assert "not known when" in run.error("backtest", "log.csv", *options.split(), "--feature", "y")


def test_more_ids_than_there_is_room_for_keep_the_common_ones(rng, monkeypatch):
    monkeypatch.setattr(context, "SLOTS", 1 << 12)
    stream = streams.users_and_items(rng, 60_000)
    f = hc.Recalibrator(features=["user", "item"], seed=0)
    forecasts = f.replay(**stream)
    assert np.count_nonzero(f.algorithm.state.keys) == 1 << 12
    assert hc.brier_score(stream["y"], forecasts) < hc.brier_score(stream["y"], stream["p"]) - 0.005


def test_an_outcome_not_yet_known_changes_no_forecast(rng):
    scores, y, frame = shops(rng, 2000)
    found = [
        hc.Recalibrator(features=FEATURES, seed=0).replay(scores[:, 0], outcomes, features=frame, delay=100)
        for outcomes in (y, np.where(np.arange(2000) >= 1000, ~y, y))
    ]
    assert np.flatnonzero(found[0] != found[1])[0] == 1101


@pytest.mark.slow
def test_the_guard_holds_with_context():
    class Twice(Contrarian):
        def score(self, t, rng):
            return [rng.random(), rng.random()]

    f = hc.Recalibrator(models=2, seed=0)
    play(f, Twice(), 20_000, seed=0)
    assert f.status().error <= f.status().bound < 0.2


def test_the_first_model_is_the_one_to_keep_up_with(rng):
    p = rng.beta(2, 2, 50_000)
    y = rng.random(len(p)) < p
    forecasts = hc.Recalibrator(models=3, seed=0).replay(np.column_stack((p, 1 - p, expit(9 * logit(p)))), y)
    assert hc.brier_score(y, forecasts) < hc.brier_score(y, p) + 0.001


def test_bad_context_is_refused_and_changes_nothing():
    f = hc.Recalibrator(features=["a"], groups="side", seed=0)
    state = dumps(f)
    calls = {
        "lacks": lambda: f.forecast(0.5, groups="x"),
        "finite": lambda: f.forecast(0.5, groups="x", features={"a": np.inf}),
        "no column 'a'": lambda: f.replay([0.5], [1], groups=["x"], features={"b": [1]}),
        "takes no features": lambda: hc.Recalibrator().forecast(0.5, features={"a": 1}),
        "2 models": lambda: hc.Recalibrator(models=2).replay([0.5], [1]),
    }
    for message, call in calls.items():
        with pytest.raises(hc.InputError, match=message):
            call()
    assert dumps(f) == state
