import importlib
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hedgecast as hc

pytestmark = pytest.mark.spark


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    from pyspark.sql import SparkSession

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        settings = {
            "spark.ui.enabled": "false",
            "spark.sql.shuffle.partitions": "2",
            "spark.sql.execution.arrow.maxRecordsPerBatch": "700",
            "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        }
        with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as running:
            yield running


@pytest.fixture
def spark():
    return importlib.import_module("hedgecast.tables.spark")


@pytest.fixture
def rows(rng):
    p, at = rng.random(6000), pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.permutation(6000), "min")
    y = np.where(rng.random(6000) < 0.05, np.nan, rng.random(6000) < p**2)
    columns = {"model.p`": p, "y": y, "shop": rng.choice(["a", "b", "c"], 6000), "w": rng.random(6000), "at": at}
    return pd.DataFrame(columns).assign(known=at + pd.Timedelta("30min"))


def test_audit_and_fit_equal_the_local_summary(session, spark, rows):
    frame, known = session.createDataFrame(rows).repartition(3), rows.dropna()
    local = hc.Summary().update(known.y, known["model.p`"], known.w, groups=known.shop)
    columns = {"prob": "MODEL.P`", "outcome": "y", "by": "shop", "weight": "w"}
    with pytest.warns(UserWarning, match=f"{len(rows) - len(known)} rows have no outcome"):
        found, fitted = spark.audit(frame, **columns), spark.fit(hc.Platt(), frame, **columns)
    expected = local.audit()
    for ours, theirs in zip((found, *found.groups), (expected, *expected.groups), strict=True):
        numbers = {name: value for name, value in vars(theirs).items() if isinstance(value, int | float)}
        assert {name: getattr(ours, name) for name in numbers} == pytest.approx(numbers, abs=1e-9)
    applied = spark.apply(fitted, frame, prob="model.p`").toPandas()
    np.testing.assert_allclose(
        applied.calibrated, hc.Platt().fit_summary(local).predict(applied["model.p`"]), atol=1e-9
    )


def test_counts_give_the_result_of_the_rows_written_out(session, spark, rng):
    p, shown = rng.random(300), rng.integers(1, 40, 300)
    clicks = rng.binomial(shown, p**2)
    frame = session.createDataFrame(pd.DataFrame({"p": p, "clicks": clicks, "shown": shown})).repartition(3)
    y = np.concatenate([np.arange(n) < k for k, n in zip(clicks, shown, strict=True)])
    local = hc.Summary().update(y, p.repeat(shown))
    columns = {"prob": "p", "outcome": "clicks", "trials": "shown"}
    found, expected = spark.audit(frame, **columns), local.audit()
    for name in ("rows", "brier", "calibration_error", "base_rate"):
        assert getattr(found, name) == pytest.approx(getattr(expected, name))
    fitted = spark.fit(hc.Platt(), frame, **columns)
    np.testing.assert_allclose(fitted.predict(p), hc.Platt().fit_summary(local).predict(p), atol=1e-9)
    with pytest.raises(hc.InputError, match="shown"):
        spark.audit(frame, prob="p", outcome="shown", trials="clicks")


def test_each_key_is_replayed_in_time_order(session, spark, rows):
    columns = {"key": "shop", "prob": "model.p`", "outcome": "y", "issued_at": "at", "known_at": "known"}
    found = spark.replay(hc.Recalibrator(seed=0), session.createDataFrame(rows), **columns).toPandas()
    assert len(found) == len(rows)
    for _, own in found.sort_values("at").groupby("shop"):
        times = {"issued_at": own["at"], "known_at": own.known, "resolved": own.y.notna()}
        np.testing.assert_array_equal(own.forecast, hc.Recalibrator(seed=0).replay(own["model.p`"], own.y, **times))


def test_bad_input_is_an_input_error_on_the_driver(session, spark):
    frame = session.createDataFrame([(0.5, 1), (1.5, 0)], "p double, y int")
    with pytest.raises(hc.InputError, match="1.5 in 'p'"):
        spark.audit(frame, prob="p", outcome="y")
    with pytest.raises(hc.InputError, match="Its columns are"):
        spark.audit(frame, prob="q", outcome="y")
    with pytest.raises(hc.InputError, match="empty"):
        spark.audit(frame.limit(0), prob="p", outcome="y")


def test_clusters_and_periods_equal_the_local_summary(session, spark, rows):
    rows = rows.dropna().assign(game=lambda frame: (frame.w * 700).astype(int))
    frame = session.createDataFrame(rows).repartition(3)
    found = spark.audit(frame, prob="model.p`", outcome="y", cluster="game", issued_at="at", period="day")
    local = hc.Summary().update(rows.y, rows["model.p`"], clusters=rows.game, times=rows["at"]).audit(period="day")
    assert found.verdict == local.verdict
    assert found.slope.low == pytest.approx(local.slope.low)
    assert [period.rows for period in found.periods] == [period.rows for period in local.periods]


def test_each_key_has_draws_of_its_own(session, spark, rng):
    one = pd.DataFrame({"p": 0.5, "y": rng.integers(2, size=500), "at": np.arange(500)})
    frame = session.createDataFrame(pd.concat([one.assign(shop=shop) for shop in "aA"]))
    frame = frame.withColumn("shop", frame.shop.cast("string collate UTF8_LCASE"))
    found = spark.replay(hc.FosterHart(seed=0), frame, key="shop", prob="p", outcome="y", issued_at="at").toPandas()
    first, second = (own.sort_values("at").forecast.tolist() for _, own in found.groupby("shop"))
    assert first[0] == second[0]
    assert first != second


def test_equal_times_go_as_on_the_command_line(session, spark, run, rng):
    columns = {"p": rng.choice([0.3, 0.6, np.nan], 900), "y": rng.integers(2, size=900), "at": np.arange(900) // 300}
    rows = pd.DataFrame(columns).assign(side=rng.choice(["a", "B", None], 900), shop=1, row=np.arange(900))
    rows.to_parquet("a.parquet")
    run(
        "backtest",
        "--delay=0",
        "a.parquet",
        "--prob",
        "p",
        "--outcome",
        "y",
        "--issued-at",
        "at",
        "--groups",
        "side",
        "--out",
        "b.parquet",
    )
    frame = session.read.parquet(str(Path("a.parquet").absolute()))
    frame = frame.withColumn("side", frame.side.cast("string collate UTF8_LCASE"))
    found = spark.replay(hc.Recalibrator(groups="side"), frame, key="shop", prob="p", outcome="y", issued_at="at")
    np.testing.assert_allclose(found.toPandas().sort_values("row").forecast, pd.read_parquet("b.parquet").forecast)


def test_dates_and_decimals(session, spark):
    rows = [(Decimal("0.25"), Decimal(day % 2), date(2024, 1, day), date(2024, 2, day)) for day in range(1, 21)]
    frame = session.createDataFrame(
        [*rows, (*rows[0][:1], None, rows[0][2], None)], "p decimal(4, 2), y decimal(1, 0), at date, known date"
    )
    with pytest.warns(UserWarning, match="1 rows have no outcome"):
        assert spark.audit(frame, prob="p", outcome="y", by="at", issued_at="at", weight="p").brier == pytest.approx(
            0.3125
        )
    found = spark.replay(hc.Recalibrator(), frame, key="p", prob="p", outcome="y", issued_at="at", known_at="known")
    assert found.toPandas().forecast.tolist() == pytest.approx([0.25] * 21)


def test_times_with_and_without_a_zone_are_not_mixed(session, spark):
    frame = session.createDataFrame([], "k int, p double, y int, at timestamp, known timestamp_ntz")
    session.conf.set("spark.sql.session.timeZone", "America/New_York")
    try:
        with pytest.raises(hc.InputError, match="time zone"):
            spark.replay(hc.Recalibrator(), frame, key="k", prob="p", outcome="y", issued_at="at", known_at="known")
    finally:
        session.conf.unset("spark.sql.session.timeZone")


def test_features_and_models_give_the_local_forecasts(session, spark, rng):
    log = pd.DataFrame({"k": 1, "at": np.arange(900), "a": rng.random(900), "b": rng.random(900)})
    log = log.assign(shop=rng.choice(["x", "y", None], 900), price=rng.lognormal(size=900), y=rng.integers(2, size=900))
    f = hc.Recalibrator(features=["shop", "price"], models=2, seed=0)
    frame = session.createDataFrame(log.astype(object).where(log.notna(), None).to_numpy().tolist(), list(log))
    found = spark.replay(f, frame, key="k", prob=["a", "b"], outcome="y", issued_at="at").toPandas()
    expected = f.replay(log[["a", "b"]].to_numpy(), log.y, features=log)
    np.testing.assert_allclose(found.sort_values("at").forecast, expected)


def test_order_and_early_yeses_are_noticed_on_spark_too(session, spark, rng):
    p = rng.uniform(0.2, 0.6, 200).repeat(30)
    y = (rng.random(200).repeat(30) < p).astype(float)
    columns = {"prob": "p", "outcome": "y"}
    assert spark.audit(session.createDataFrame(pd.DataFrame({"p": p, "y": y})), **columns).units.from_order
    unsettled = pd.DataFrame({"p": p, "y": np.where((y == 1) | (rng.random(len(y)) < 0.4), y, np.nan)})
    with pytest.raises(hc.InputError, match="not shown to be like them"):
        spark.audit(session.createDataFrame(unsettled), **columns)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_decision_that_needs_rows_costs_what_it_does_in_memory(session, spark, rng, n_classes):
    truth = rng.dirichlet(np.ones(n_classes), 20_000)
    y = (np.log(truth) + rng.gumbel(size=truth.shape)).argmax(axis=1)
    p = truth * [2.5, *[1] * (n_classes - 1)]
    p /= p.sum(axis=1, keepdims=True)
    log = pd.DataFrame(p).add_prefix("p").assign(y=y, amount=rng.uniform(5, 20, len(y)), w=rng.uniform(1, 3, len(y)))
    decision = hc.Decision.from_costs({"allow": [0, "amount"], "block": [5, 5]} if n_classes == 2 else 1 - np.eye(3))
    names = [f"p{k}" for k in range(n_classes)]
    found = spark.audit(session.createDataFrame(log), prob=names, outcome="y", weight="w", decision=decision)
    expected = hc.audit(y, p, sample_weight=log.w, decision=decision, data=log if n_classes == 2 else None)
    assert found.decision.cost == pytest.approx(expected.decision.cost)
    assert found.decision.avoidable == pytest.approx(expected.decision.avoidable, rel=0.1)
    assert found.is_costly
