"""An exported expression gives what `predict` gives, on three databases."""

import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pytest
from scipy.special import logit

import hedgecast as hc
from tests import streams

NAME = 'my "score"; --'
SCALED = {"probability": lambda p: p, "percent": lambda p: 100 * p, "odds": lambda p: 1 / p, "logit": logit}
BINARY = {
    "Platt": hc.Platt,
    "Beta": hc.Beta,
    "Isotonic": hc.Isotonic,
    "strict": lambda scale: hc.Isotonic(strict=True, scale=scale),
    "Histogram": hc.Histogram,
    "VennAbers": hc.VennAbers,
    "Temperature": lambda scale: hc.Temperature(bias=True, scale=scale),
    "BaseRate": lambda scale: hc.BaseRate(old=0.5, scale=scale),
    "Auto": lambda scale: hc.AutoCalibrator(scale=scale, seed=0),
}


@pytest.fixture(params=["duckdb", "sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def connection(request):
    if request.param == "postgres":
        import psycopg

        connection = psycopg.connect(request.getfixturevalue("server").url)
    else:
        connection = (duckdb if request.param == "duckdb" else sqlite3).connect(":memory:")
    with closing(connection):
        yield connection


@pytest.fixture
def evaluate(connection):
    """Gives an expression's value for each row of some columns."""
    mark = "?" if isinstance(connection, sqlite3.Connection | duckdb.DuckDBPyConnection) else "%s"

    def evaluate(expression, columns):
        rows = list(zip(*(np.asarray(values).tolist() for values in columns.values()), strict=True))
        kinds = ["TEXT" if np.asarray(values).dtype.kind in "OU" else "DOUBLE PRECISION" for values in columns.values()]
        names = ", ".join(
            f'"{name.replace(chr(34), 2 * chr(34))}" {kind}' for name, kind in zip(columns, kinds, strict=True)
        )
        connection.execute(f"CREATE TEMP TABLE rows (place INTEGER, {names})")
        marks = ", ".join([mark] * (len(columns) + 1))
        for place, row in enumerate(rows):
            connection.execute(f"INSERT INTO rows VALUES ({marks})", [place, *(None if x != x else x for x in row)])
        found = connection.execute(f"SELECT {expression} FROM rows ORDER BY place").fetchall()
        connection.execute("DROP TABLE rows")
        return np.array(found, np.float64).ravel()

    return evaluate


@pytest.mark.parametrize("name", BINARY)
def test_a_calibrator_for_yes_or_no(evaluate, name, rng):
    p = rng.uniform(0.01, 0.99, 2000).round(3)
    y = rng.random(2000) < p**2
    for scale, scaled in SCALED.items():
        calibrator = BINARY[name](scale=scale).fit(scaled(p), y)
        ends = {"probability": [0, 1], "logit": [-900, 900]}.get(scale, [])
        new = np.concatenate((scaled(np.concatenate((p[:20], rng.random(20), [1e-12, 1 - 1e-12]))), ends))
        found = evaluate(hc.to_sql(calibrator, NAME), {NAME: [*new, np.nan]})
        np.testing.assert_allclose(found, [*calibrator.predict(new), np.nan], rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", ["Temperature", "Platt", "Isotonic", "Auto"])
@pytest.mark.parametrize("scale", ["probability", "logit", "odds"])
def test_a_calibrator_for_three_classes(evaluate, name, scale, rng):
    p = rng.dirichlet(np.ones(3), 900)
    y = (p.cumsum(axis=1) ** 1.5 < rng.random((900, 1))).sum(axis=1)
    scores = {"probability": p, "logit": np.log(p), "odds": 0.95 / np.minimum(p, 0.95)}[scale]
    calibrator = BINARY[name](scale=scale).fit(scores, y)
    columns = dict(zip("abc", scores[:30].T, strict=True))
    found = [evaluate(hc.to_sql(calibrator, ["a", "b", "c"], of_class=k), columns) for k in range(3)]
    np.testing.assert_allclose(np.transpose(found), calibrator.predict(scores[:30]), rtol=0, atol=1e-9)


def test_a_multicalibrator(evaluate, rng):
    shops = rng.choice(np.array(["it's", "b", "c", None], object), 4000)
    features = {"shop": shops, "age": np.where(rng.random(4000) < 0.1, np.nan, rng.normal(size=4000))}
    p = rng.random(4000)
    y = rng.random(4000) < p ** np.where((shops == "it's") | ~(features["age"] < 0.5), 3, 1)
    calibrator = hc.Multicalibrator(seed=0).fit(p, y, features=features)
    new = {name: column[:60].copy() for name, column in features.items()}
    new["shop"][:5] = "never seen"
    assert calibrator.n_trees_
    found = evaluate(hc.to_sql(calibrator), new | {"p": p[:60]})
    np.testing.assert_allclose(found, calibrator.predict(p[:60], features=new), rtol=0, atol=1e-9)


@pytest.mark.parametrize("scale", ["probability", "logit"])
def test_a_forecasters_present_map(evaluate, scale, rng):
    stream, _ = streams.jump(rng, days=100, day=300, centre=-1.0)
    shops = rng.choice(["it's", "b"], len(stream["p"]))
    stream["p"] = SCALED[scale](stream["p"] ** np.where(shops == "b", 1.2, 1.1))
    f = hc.Recalibrator(groups="shop", scale=scale, settle_after=30, on_expiry=0, seed=0)
    f.replay(**stream, groups=shops)
    scores = [*SCALED[scale](rng.uniform(0.02, 0.7, 28)), 0.0, 1.0]
    labels = ["it's", "b", "never seen"] * 10
    found = evaluate(hc.to_sql(f), {"p": scores, "shop": labels})
    f.algorithm.state.cells[:] = 0  # Now the guard has nothing to correct.
    now = stream["issued_at"][-1]
    expected = [f.distribution(score, groups=label, at=now)[0][0] for score, label in zip(scores, labels, strict=True)]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9)


def test_the_command_takes_a_model_or_a_ledger_and_says_what_is_given_up(run, rng):
    f = hc.Recalibrator(seed=0)
    book = hc.Ledger.create("book.db", f)
    p = rng.random(500)
    book.forecast_many(range(500), p)
    book.observe_many(range(500), rng.random(500) < p**2)
    result = run("export", "book.db", "--to", "sql")
    assert "promise does not hold" in result.stderr
    [(found,)] = duckdb.execute(f"SELECT {result.stdout} FROM (SELECT 0.5 AS p)").fetchall()
    assert found == pytest.approx(book.forecast("new", 0.5).p, abs=1e-9)
    hc.save(hc.FosterHart(), "m.json")
    assert "cannot be written as SQL" in run.error("export", "m.json", "--to", "sql")


def fitted_on(features, is_raised, rng):
    p = rng.uniform(0.2, 0.8, len(is_raised))
    calibrator = hc.Multicalibrator(seed=0).fit(
        p, rng.random(len(p)) < np.where(is_raised, 0.9, 0.1), features=features
    )
    assert calibrator.n_trees_
    return calibrator


@pytest.mark.parametrize("names", ["q f0 F1", "f1 q input0", "F0 kept z", "score by_group INPUT_1"])
def test_a_column_may_have_any_name(evaluate, names, rng):
    score, label, number = names.split()
    features = {label: rng.choice(["a", "b"], 2000), number: rng.random(2000)}
    calibrator = fitted_on(features, (features[label] == "a") ^ (features[number] > 0.5), rng)
    new = {name: column[:20] for name, column in features.items()} | {score: rng.random(20)}
    found = evaluate(hc.to_sql(calibrator, score), new)
    np.testing.assert_allclose(found, calibrator.predict(new[score], features=new), rtol=0, atol=1e-9)
    fresh = hc.Recalibrator(groups=label)
    fresh.forecast(0.5, groups="a")
    np.testing.assert_allclose(evaluate(hc.to_sql(fresh, score), new), new[score], rtol=0, atol=1e-9)


def test_labels_are_told_apart_as_they_are_in_python(evaluate, rng):
    raised = ["True", "café", "tab", "2024-01-05", "2024-01-06 10:30:00", "-3"]
    labels = rng.choice([*raised, "false", "2024-01-06", "2024-01-06 10:03:00", "x", "y", "z"], 4000)
    calibrator = fitted_on({"label": labels}, np.isin(labels, raised), rng)
    cells = ["TRUE", "False", "cafe\u0301", "tab\t", "\u00a0tab\r\n", "2024-01-05 00:00:00", "2024-01-06T10:30", "-3.0"]
    new = {"label": [*cells, "2024-01-06 10:03:00.000", "2024-01-05 at 10", "new"], "p": np.full(11, 0.5)}
    found = evaluate(hc.to_sql(calibrator), new)
    np.testing.assert_allclose(found, calibrator.predict(new["p"], features=new), rtol=0, atol=1e-9)


@pytest.mark.parametrize("label", ["2024-01-05 10:00:00+01:00", "1e-07", "0.30000000000000004"])
def test_a_label_that_databases_write_differently_is_refused(label):
    forecaster = hc.Recalibrator(groups="label")
    forecaster.forecast(0.5, groups=label)
    with pytest.raises(hc.InputError, match="write differently"):
        hc.to_sql(forecaster)


def test_nan_is_a_blank_and_the_result_is_a_float(connection, rng):
    age = np.where(rng.random(2000) < 0.3, np.nan, rng.random(2000))
    calibrator = fitted_on({"age": age}, ~(age > 0.5), rng)
    nan = "''" if isinstance(connection, sqlite3.Connection) else "CAST('NaN' AS DOUBLE PRECISION)"

    def value(model, p):
        return connection.execute(f"SELECT {hc.to_sql(model)} FROM (SELECT {p} AS p, {nan} AS age) AS t").fetchone()[0]

    assert value(calibrator, 0.5) == pytest.approx(calibrator.predict([0.5], features={"age": [np.nan]})[0])
    assert value(calibrator, nan) is None
    assert type(value(hc.Histogram(bins=2).fit([0.1, 0.2, 0.7, 0.8], [0, 0, 0, 1]), 0.9)) is float


@pytest.mark.parametrize("missing", ["p", "shop", "age"])
def test_a_missing_column_is_an_error(evaluate, missing, rng):
    features = {"shop": rng.choice(["a", "b"], 2000), "age": rng.random(2000)}
    calibrator = fitted_on(features, (features["shop"] == "a") ^ (features["age"] > 0.5), rng)
    columns = {"p": [0.5], "shop": ["a"], "age": [0.3]}
    del columns[missing]
    with pytest.raises(Exception, match=f'integer overflow|"{missing}"'):
        evaluate(hc.to_sql(calibrator), columns)
