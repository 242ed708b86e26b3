import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import hedgecast as hc

COLUMNS = ("--prob", "p", "--outcome", "y")
COSTS = ("--cost", "wait=0,4", "--cost", "act=1,1")
FIGURES = {"rows", "brier", "log_loss", "calibration_error", "miscalibration", "sharpness", "uncertainty"}


@pytest.fixture
def log(run, rng):
    frame = pd.DataFrame({"t": np.arange(500), "p": rng.random(500), "side": rng.choice(["a", "b"], 500)})
    frame["y"] = (rng.random(500) < frame.p**2).astype(int)
    frame.to_csv("log.csv", index=False)
    frame.to_parquet("log.parquet")
    return frame


@pytest.mark.parametrize("file", ["log.csv", "log.parquet"])
def test_audit_agrees_with_the_library(run, log, file):
    found = run.json("audit", file, *COLUMNS)
    assert found.keys() >= FIGURES
    assert found["brier"] == pytest.approx(hc.brier_score(log.y, log.p), abs=1e-15)
    assert f"{found['brier']:.4f}" in run("audit", file, *COLUMNS, "--details").stdout


def test_an_infinite_log_loss_is_valid_json(run):
    assert run.json("audit", "-", *COLUMNS, stdin="p,y\n0,1\n0.5,0\n")["log_loss"] == "Infinity"


def test_replay_agrees_with_the_library_and_saves(run, log):
    found = run.json("backtest", "log.csv", *COLUMNS, *COSTS, "--delay", 5, "--out", "o.parquet", "--save", "f.json")
    decision = hc.Decision.from_costs({"wait": [0, 4], "act": [1, 1]})
    forecasts = hc.Recalibrator(decision=decision, seed=0).replay(log.p, log.y, delay=5)
    written = pd.read_parquet("o.parquet")
    np.testing.assert_array_equal(written.forecast, forecasts)
    assert written.action.tolist() == decision.act(forecasts).tolist()
    assert found["before"].keys() >= FIGURES
    assert found["after"]["brier"] == pytest.approx(hc.brier_score(log.y, forecasts))
    assert found["decision"]["after"]["cost"] == pytest.approx(decision.review(log.y, forecasts).cost)
    assert hc.load("f.json").status().open == 5


def test_replay_takes_rows_in_time_order_and_writes_them_in_the_files(run, log):
    log["known"] = log.t + 3
    log[::-1].to_csv("newest_first.csv", index=False)
    run(
        "backtest",
        "newest_first.csv",
        *COLUMNS,
        "--issued-at",
        "t",
        "--known-at",
        "known",
        "--groups",
        "side",
        "--out",
        "o.csv",
    )
    expected = hc.Recalibrator(groups="side", seed=0).replay(log.p, log.y, delay=3, groups=log.side)
    np.testing.assert_array_equal(pd.read_csv("o.csv").forecast[::-1], expected)


@pytest.mark.parametrize("method", ["calibeater", "foster-hart"])
def test_replay_with_the_other_forecasters(run, log, method):
    assert run.json("backtest", "log.csv", *COLUMNS, "--delay=0", "--method", method)["forecaster"]["resolved"] == 500


def test_decide(run, log):
    found = run.json("decide", "log.csv", *COLUMNS, *COSTS, "--out", "o.csv")
    assert found["thresholds"] == [0.25]
    assert found["swap_regret"] == pytest.approx(hc.Decision([[0, -4], [-1, -1]]).swap_regret(log.y, log.p))
    assert (pd.read_csv("o.csv").action == np.where(log.p < 0.25, "wait", "act")).all()
    assert "--cost" in run.error("decide", "log.csv", "--prob", "p")
    assert "review=1,1" in run.error("decide", "log.csv", "--prob", "p", "--cost", "wait")


def test_the_demo(run):
    found = run.json("demo")
    assert found["after"]["rows"] == 255_987
    assert found["after"]["calibration_error"] < found["before"]["calibration_error"]
    assert found["decision"]["after"]["cost"] < found["decision"]["before"]["cost"]


def test_importing_loads_nothing_heavy():
    code = (
        "import sys, hedgecast; assert 'numpy' not in sys.modules;"
        "hedgecast.brier_score([1], [0.5]); assert not {'numba', 'duckdb', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
