"""The commands, on logs of quantities."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hedgecast as hc
from hedgecast.tables.quantities import quantile_columns
from tests.quantities import calibrated

LEVELS = [0.1, 0.5, 0.9]
NAMES = ["q0.1", "q0.5", "q0.9"]
NEW = [f"forecast_{name}" for name in NAMES]
LOG = ["log.csv", "--quantiles", "q", "--outcome", "y"]
COSTS = ["--under", "price", "--over", 1]


@pytest.fixture
def log(run, rng):
    y, q, days = calibrated(rng, 300, 10)
    log = pd.DataFrame(q[:, [1, 3, 5]], columns=NAMES).assign(y=np.round(y + 4), shop=np.arange(300) % 10, price=4)
    log = log.round(3).assign(day=np.datetime64("2024-01-01") + days, key=log.index)
    log.to_csv("log.csv", index=False)
    return log


@pytest.mark.parametrize(
    ("prefix", "header"),
    [
        ("q", ["q0.1", "Q0.50", "q_0.9", "quota"]),
        ("p", ["p10", "p50", "p90"]),
        ("m", ["m-lo-80", "m-median", "m-hi-80", "m"]),
    ],
)
def test_levels_are_read_from_names(prefix, header):
    assert quantile_columns(prefix, header[::-1]) == dict(zip(LEVELS, header, strict=False))


@pytest.mark.parametrize(
    "header", [["q0.5", "q90"], ["q025", "q975"], ["q0.1", "q0.10"], ["q1", "q5", "q9"], ["q50", "q100"], ["x"]]
)
def test_names_that_can_be_read_two_ways_are_refused(header):
    with pytest.raises(hc.InputError):
        quantile_columns("q", header)


def test_an_audit_and_a_comparison_are_those_of_python(run, log):
    log.assign(y=log.y.mask(log.index < 3))[::-1].to_csv("log.csv", index=False, sep=";", decimal=",")
    found = run.json(
        "audit", *LOG, "--issued-at", "day", *COSTS, "--html", "a.html", "--fail-on", "miscalibrated", code=1
    )
    expected = hc.pinball_loss(log.y[3:], log[NAMES][3:], levels=LEVELS)
    assert (found["pinball_loss"], found["rows_without_outcome"]) == (pytest.approx(expected), 3)
    assert "too low" in Path("a.html").read_text(encoding="utf-8")
    run("audit", *LOG, "--groups", "shop", "--html", "a.html")
    assert "--series" in Path("a.html").read_text(encoding="utf-8")
    best = run.json("compare", *LOG, "--point", "q0.1", "--html", "c.html")["models"][0]
    assert (best["name"], best["loss"]["value"]) == ("q", pytest.approx(expected))


def test_a_backtest_and_a_daily_job_issue_what_a_replay_does(run, log):
    forecaster = hc.QuantileRecalibrator(levels=LEVELS, decision=hc.Decision.for_quantity(under="price", over=1))
    expected = forecaster.replay(log[NAMES], log.y, series=log.shop, issued_at=log.day, known_at=log.day, data=log)
    issuing = ["--series", "shop", "--issued-at", "day", "--out", "out.csv"]
    found = run.json("backtest", *LOG, *issuing, *COSTS, "--known-at", "day", "--html", "b.html")
    assert (found["conclusion"], found["measure"]) == ("better", "cost")
    assert pd.read_csv("out.csv")[[*NEW, "action"]].to_numpy() == pytest.approx(np.c_[expected, expected.action])

    run("ledger", "init", "book.db", *(word for level in LEVELS for word in ("--level", level)), *COSTS)
    for _, day in log[:60].groupby("day"):
        day.to_csv("day.csv", index=False)
        run("ledger", "forecast", "book.db", "day.csv", "--key", "key", "--quantiles", "q", *issuing)
        assert pd.read_csv("out.csv")[NEW].to_numpy() == pytest.approx(expected[day.index])
        assert (
            run.json("ledger", "observe", "book.db", "day.csv", "--key", "key", "--outcome", "y", "--known-at", "day")[
                "new"
            ]
            == 10
        )
    log[:1].assign(y=-1.5).to_csv("day.csv", index=False)
    assert run.json("ledger", "correct", "book.db", "day.csv", "--key", "key", "--outcome", "y")["changed"] == 1
    run("ledger", "rebuild", "book.db")
    assert "Correcting the" in run("ledger", "status", "book.db", "--html", "s.html").stdout
    run("ledger", "export", "book.db", "--out", "all.csv")
    assert pd.read_csv("all.csv").loc[0, ["outcome", "score_q0.9"]].tolist() == [-1.5, log["q0.9"][0]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--scale", "percent"], "--scale is for"),
        (["--under", 4], "go together"),
        (["--lowest", 0], "column 'y'"),
        (["--level", 0.3], "no column for"),
    ],
)
def test_a_refusal_names_its_cause(run, log, options, message):
    assert message in run.error("audit", *LOG, *options)


def test_a_row_with_only_some_quantiles_is_bad(run, log):
    log.assign(**{"q0.5": log["q0.5"].mask(log.index == 4)}).to_csv("log.csv", index=False)
    assert "row 6, column 'q0.5' is empty" in run.error("audit", *LOG)
    assert run.json("audit", *LOG, "--drop-bad")["rows"] == 299


@pytest.mark.slow
def test_one_command_takes_the_flu_file_to_quantiles_and_a_page(run, real_data):
    columns = "--quantiles q --outcome admissions --series model --series location --series horizon --lowest 0"
    times = "--issued-at reference_date --known-at target_end_date"
    outputs = "--out flu.csv --html flu.html"
    found = run.json("backtest", real_data / "flu_forecasts.csv.gz", *f"{columns} {times} {outputs}".split())
    assert found["after"]["pinball_loss"] < 1.01 * found["before"]["pinball_loss"]
    quantiles = pd.read_csv("flu.csv").filter(like="forecast_q").to_numpy()
    assert quantiles.shape == (35_340, 23)
    assert (np.diff(quantiles, prepend=0) >= 0).all()
    assert "Does each level cover?" in Path("flu.html").read_text(encoding="utf-8")
