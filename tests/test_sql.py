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
def evaluate(request):
    """Gives an expression's value for each row of some columns."""
    if request.param == "postgres":
        import psycopg

        connection = psycopg.connect(request.getfixturevalue("server").url)
    else:
        connection = (duckdb if request.param == "duckdb" else sqlite3).connect(":memory:")

    def evaluate(expression, columns):
        rows = list(zip(*(np.asarray(values).tolist() for values in columns.values()), strict=True))
        kinds = ["TEXT" if np.asarray(values).dtype.kind in "OU" else "DOUBLE PRECISION" for values in columns.values()]
        names = ", ".join(
            f'"{name.replace(chr(34), 2 * chr(34))}" {kind}' for name, kind in zip(columns, kinds, strict=True)
        )
        connection.execute(f"CREATE TEMP TABLE rows (place INTEGER, {names})")
        marks = ", ".join(["%s" if request.param == "postgres" else "?"] * (len(columns) + 1))
        for place, row in enumerate(rows):
            connection.execute(f"INSERT INTO rows VALUES ({marks})", [place, *(None if x != x else x for x in row)])
        found = connection.execute(f"SELECT {expression} FROM rows ORDER BY place").fetchall()
        connection.execute("DROP TABLE rows")
        return np.array(found, np.float64).ravel()

    with closing(connection):
        yield evaluate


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
    (found,) = duckdb.execute(f"SELECT {result.stdout} FROM (SELECT 0.5 AS p)").fetchone()
    assert found == pytest.approx(book.forecast("new", 0.5).p, abs=1e-9)
    hc.save(hc.FosterHart(), "m.json")
    assert "cannot be written as SQL" in run.error("export", "m.json", "--to", "sql")
