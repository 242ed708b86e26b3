"""Features as they really come: typed in several ways, with long ids, and changing as the stream goes on."""

import math
from collections import defaultdict
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import expit

import hedgecast as hc
from hedgecast.inputs.features import read_feature
from hedgecast.online.kernels import numbers
from hedgecast.saving import dumps, loads
from tests import streams

LONG = 4_611_686_018_427_387_000  # Near this, floats are over 500 apart.


def by_shop(rng, rows=4000, shops=20):
    shop = rng.integers(shops, size=rows)
    return shop, np.full(rows, 0.5), rng.random(rows) < np.where(shop % 2, 0.85, 0.15)


def replayed(p, y, **features):
    return hc.Recalibrator(features=list(features), seed=0).replay(p, y, features=features)


COLUMNS = {
    "floats": lambda ids: ids.astype(float),
    "text": lambda ids: ids.astype(str),
    "padded text": lambda ids: [f" {each}.0" for each in ids],
    "categorical": lambda ids: pd.Series(ids, dtype="category"),
    "mixed": lambda ids: [(int, str, float, Decimal)[row % 4](int(each)) for row, each in enumerate(ids)],
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", COLUMNS)
def test_a_label_is_one_label_however_it_is_typed(kind, rng, tmp_path):
    shop, p, y = by_shop(rng)
    f = hc.Recalibrator(features="shop", seed=0)
    np.testing.assert_array_equal(f.replay(p, y, features={"shop": COLUMNS[kind](shop)}), replayed(p, y, shop=shop))
    book = hc.Ledger.create(tmp_path / "a.db", f)
    found = {f.distribution(0.5, features={"shop": seven})[0][0] for seven in (7, "7", 7.0, np.int8(7), "7.0")}
    assert len(found) == 1
    assert book.forecast("a", 0.5, features={"shop": 7}).p == found.pop() > 0.75
    assert f.distribution(0.5, features={"shop": "007"})[0][0] < 0.65


@pytest.mark.parametrize("as_labels", [lambda codes: codes.astype(str), pd.Categorical])
def test_codes_that_look_like_decimals_are_labels(as_labels, rng):
    shop, p, y = by_shop(rng, shops=50)
    f = hc.Recalibrator(features="code", seed=0)
    forecasts = f.replay(p, y, features={"code": as_labels((25_001 + shop) / 100)})
    assert hc.brier_score(y[2000:], forecasts[2000:]) < 0.14
    assert len({f.distribution(0.5, features={"code": code})[0][0] for code in (250.02, "250.02")}) == 1


def test_a_rare_flag_keeps_its_scale(rng):
    flag = np.where(np.arange(6000) < 500, rng.random(6000) < 0.1, 0) * 1.5
    f = hc.Recalibrator(features="flag", seed=0)
    f.replay(np.full(6000, 0.5), rng.integers(2, size=6000), features={"flag": flag})
    assert f.algorithm.state.numbers[0, numbers.SQUARES] > 0


def test_ids_that_came_as_labels_are_paired_however_they_come_later(rng):
    first, second = rng.integers(2, size=(2, 5000))
    f = hc.Recalibrator(features=["a", "b"], seed=0)
    f.replay(np.full(5000, 0.5), first ^ second, features={"a": first.astype(str), "b": pd.Categorical(second)})
    f = loads(dumps(f), "test")
    assert f.forecast(0.5, features={"a": 1, "b": 0}).p > 0.9 > 0.1 > f.forecast(0.5, features={"a": 1, "b": 1}).p


LONG_COLUMNS = {
    "list": lambda ids: ids,
    "list with NaN": lambda ids: [np.nan if each is None else each for each in ids],
    "pandas": lambda ids: pd.Series(ids, dtype="Int64"),
    "categorical": lambda ids: pd.Series(ids, dtype="Int64").astype("category"),
    "Polars": pl.Series,
    "Arrow": pa.array,
}


def long_ids(shop):
    return [None if row % 100 == 0 else LONG + each for row, each in enumerate(shop.tolist())]


@pytest.mark.parametrize("kind", LONG_COLUMNS)
def test_long_ids_stay_exact(kind, rng):
    shop, p, y = by_shop(rng)
    column = LONG_COLUMNS[kind](long_ids(shop))
    forecasts = replayed(p, y, shop=column)
    np.testing.assert_array_equal(forecasts, replayed(p, y, shop=[each and str(each) for each in long_ids(shop)]))
    assert hc.brier_score(y, forecasts) < 0.15
    assert len(hc.audit(y, p, groups=column).groups) == 21


def test_long_ids_in_single_calls_files_trees_and_slices(rng, run):
    shop, p, y = by_shop(rng)
    ids = LONG + shop
    expected = replayed(p, y, shop=ids)
    f = hc.Recalibrator(features="shop", seed=0)
    for row in range(300):
        assert f.forecast(0.5, features={"shop": (ids[row], int(ids[row]), str(ids[row]))[row % 3]}).p == expected[row]
        f.observe(row, y[row])
    frame = pd.DataFrame({"p": p, "y": y.astype(int), "shop": ids})
    frame.to_csv("log.csv", index=False)
    frame.to_parquet("log.parquet")
    for name in ("log.csv", "log.parquet"):
        run(
            "backtest",
            name,
            *["--prob", "p", "--outcome", "y", "--feature", "shop", "--delay", "0", "--out", "out.parquet"],
        )
        np.testing.assert_array_equal(pd.read_parquet("out.parquet").forecast, expected)
    trees = hc.Multicalibrator(seed=0).fit(p, y, features={"shop": ids})
    assert trees.predict([0.5] * 2, features={"shop": [LONG + 7, str(LONG + 8)]}) == pytest.approx(
        [0.85, 0.15], abs=0.1
    )
    (condition, *_) = hc.audit(y, p, features={"shop": ids}).worst_slice.conditions
    assert int(condition.value) in ids.tolist()


def test_times_in_nanoseconds_still_have_a_size(rng):
    when = 1_700_000_000 * 10**9 + rng.integers(10**15, size=4000)
    p, y = np.full(4000, 0.5), rng.random(4000) < np.where(when > np.median(when), 0.85, 0.15)
    trees = hc.Multicalibrator(seed=0).fit(p, y, features={"when": when})
    assert hc.brier_score(y, trees.predict(p, features={"when": when + 1})) < 0.15
    assert hc.brier_score(y, replayed(p, y, when=when)) < 0.17


def test_trees_read_a_number_that_comes_as_text(rng):
    shop, p, y = by_shop(rng, shops=2)
    trees = hc.Multicalibrator(seed=0).fit(p, y, features={"shop": shop})
    found = [trees.predict([0.5] * 2, features={"shop": ids}).tolist() for ids in ([0, 1], ["0", "1"], [0, "1"])]
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize("until", [600, 12_000])
@pytest.mark.parametrize("before", [lambda x: 100 * x, np.zeros_like, lambda x: x + 1e6], ids=["cents", "0", "offset"])
def test_bins_and_scale_follow_a_feature_that_changes(before, until, rng):
    price = rng.lognormal(3, 1, 30_000)
    size = np.log(price) - 3
    p, y = np.full(30_000, 0.5), rng.random(30_000) < expit(2 * np.abs(size) + size / 2 - 1.6)
    changed = np.where(np.arange(30_000) < until, before(price), price)
    later = slice(until + 5000, None)
    clean, found = (0.25 - hc.brier_score(y[later], replayed(p, y, x=x)[later]) for x in (price, changed))
    assert found > 0.9 * clean > 0.04


def test_one_wild_value_does_not_spoil_the_scale_for_good(rng):
    x = rng.normal(size=20_000)
    x[1000] = 1e12
    f = hc.Recalibrator(features="x", seed=0)
    f.replay(np.full(20_000, 0.5), rng.random(20_000) < expit(2 * x.clip(-9, 9)), features={"x": x})
    assert f.distribution(0.5, features={"x": 3.0})[0][0] > f.distribution(0.5, features={"x": 1.3})[0][0] + 0.03


def adagrad(stream):
    """Online logistic regression on the labels and the score's logit, as Vowpal Wabbit's defaults roughly are."""
    weights, squares, forecasts = defaultdict(float), defaultdict(float), []
    for p, y, user, item in zip(stream["p"], stream["y"], *stream["features"].values(), strict=True):
        row = {"constant": 1.0, "logit": math.log(p / (1 - p)), user: 1.0, item: 1.0}
        forecasts.append(1 / (1 + math.exp(-sum(weights[name] * value for name, value in row.items()))))
        for name, value in row.items():
            slope = (forecasts[-1] - y) * value
            squares[name] += slope**2
            weights[name] -= 0.25 * slope / math.sqrt(squares[name])
    return forecasts


def test_it_keeps_up_with_a_plain_learner_where_each_user_comes_in_one_burst(rng):
    stream = streams.users_in_bursts(rng, 60_000)
    forecasts = hc.Recalibrator(features=["user", "item"], seed=0).replay(**stream)
    assert hc.brier_score(stream["y"], forecasts) < hc.brier_score(stream["y"], adagrad(stream))


def test_what_helps_with_bursts_does_no_harm_where_outcomes_come_late():
    log = hc.flights()
    features = {name: log[name] for name in ("carrier", "origin")}
    times = {name: log[name] for name in ("issued_at", "known_at")}
    forecasts = hc.Recalibrator(features=list(features), seed=0).replay(
        log["p"], log["late"], features=features, **times
    )
    assert hc.brier_score(log["late"], forecasts) < 0.1499


def test_the_nulls_of_a_chunked_dictionary_are_blanks():
    column = pa.chunked_array([pa.array(["no", None, "yes", None]).dictionary_encode()])
    found = read_feature(column, "x")
    assert [found.labels[code] for code in found.codes] == ["no", None, "yes", None]
    with pytest.raises(hc.InputError, match=r"y\[1\]"):
        hc.brier_score(column, [0.1, 0.2, 0.9, 0.3], pos_label="yes")


@pytest.mark.parametrize("dtype", ["str", "string"])
def test_a_column_that_pandas_factorizes_reads_as_a_list_does(dtype):
    cells = ["a", None, " a", "7", "7.0", "007", "TRUE", "true", "", "é", "e\u0301", "9007199254740993", "-0", "b"]
    from_pandas = read_feature(pd.Series(cells, dtype="string").astype(dtype).where(pd.notna(cells)), "x")
    labels = [from_pandas.labels[code] for code in from_pandas.codes]
    assert labels == ["a", None, "a", "7", "7", "007", "true", "true", None, "é", "é", "9007199254740993", "-0", "b"]
    np.testing.assert_array_equal(from_pandas.as_numbers().numbers, read_feature(cells, "x").as_numbers().numbers)
