import numpy as np
import pandas as pd
import pytest

import hedgecast as hc
from hedgecast.cli import fit
from hedgecast.decide import collecting

COLUMNS = ("--prob", "p", "--outcome", "y")
THREE = ("--prob", "home", "--prob", "draw", "--prob", "away")


@pytest.fixture
def log(run, rng):
    frame = pd.DataFrame(rng.dirichlet(np.ones(3), 900), columns=["home", "draw", "away"])
    frame = frame.assign(
        p=rng.random(900), w=rng.random(900), side=rng.choice(["a", "b"], 900), k=rng.integers(3, size=900)
    )
    frame = frame.assign(
        y=(rng.random(900) < frame.p**2).astype(int), result=np.array(["Home", "Draw", "Away"])[frame.k]
    )
    frame.to_csv("log.csv", index=False)
    return frame


@pytest.fixture
def too_big(monkeypatch):
    for module in (collecting, fit):
        monkeypatch.setattr(module, "EXACT_CELLS", 600)


def test_audit_by_group_and_weight(run, log):
    found = run.json("audit", "log.csv", *COLUMNS, "--groups", "side", "--weight", "w")
    expected = hc.audit(log.y, log.p, groups=log.side, sample_weight=log.w).to_dict()
    assert {name: found[name] for name in expected} == expected
    assert len(run.json("audit", "log.csv", *COLUMNS, "--groups", "side", "--groups", "k")["groups"]) == 6


def test_fail_above(run, log):
    assert "is above 0.05" in run("audit", "log.csv", *COLUMNS, "--fail-above", 0.05, code=1).stderr
    assert not run("audit", "log.csv", *COLUMNS, "--fail-above", 0.5).stderr


def test_classes_by_name_number_or_list(run, log):
    log.assign(code=np.array(["H", "D", "A"])[log.k]).to_csv("log.csv", index=False)
    brier = hc.brier_score(log.k, log[["home", "draw", "away"]])
    for outcome in (["result"], ["k"], ["code", "--classes", "H,D,A"]):
        assert run.json("audit", "log.csv", *THREE, "--outcome", *outcome)["brier"] == pytest.approx(brier)
    assert "--classes" in run.error("audit", "log.csv", *THREE, "--outcome", "code")
    assert "sum to 1" in run.error("audit", "log.csv", *THREE[:4], "--outcome", "y")


@pytest.mark.parametrize("method", fit.Method.__args__)
def test_fit_then_apply(run, log, method):
    rate = ("--new-rate", 0.1) if method == "base-rate" else ()
    run("fit", "log.csv", *COLUMNS, "--method", method, *rate, "--out", "m.json")
    run("apply", "m.json", "log.csv", "--prob", "p", "--out", "o.csv")
    np.testing.assert_array_equal(pd.read_csv("o.csv").calibrated, hc.load("m.json").predict(log.p))


def test_apply_to_classes_with_intervals(run, log):
    run("fit", "log.csv", *THREE, "--outcome", "result", "--method", "histogram", "--out", "m.json")
    assert len(run.json("apply", "m.json", "log.csv", *THREE, "--intervals", "--out", "o.parquet")["columns"]) == 9
    written = pd.read_parquet("o.parquet")
    assert (written.low_draw < written.high_draw).all()
    assert "3 classes" in run.error("apply", "m.json", "log.csv", "--prob", "p", "--out", "o.csv")


def test_large_files_are_binned_or_sampled_and_say_so(run, log, too_big):
    found = run.json("audit", "log.csv", *COLUMNS, "--groups", "side")
    assert found["brier"] == pytest.approx(hc.brier_score(log.y, log.p))
    assert "Scores were binned" in run("backtest", "log.csv", *COLUMNS, "--delay=0", "--details").stdout
    assert run.json("fit", "log.csv", *COLUMNS, "--out", "m.json")["basis"] == "binned"
    assert run.json("fit", "log.csv", *THREE, "--outcome", "k", "--out", "m.json")["basis"] == "sampled"
    costs = ("--cost", "a=0,1,1", "--cost", "b=1,0,0")
    assert run.json("audit", "log.csv", *THREE, "--outcome", "k", *costs)["decision"]["avoidable"] >= 0


def test_compare(run, log):
    found = run.json("compare", "log.csv", *COLUMNS, "--prob", "home", "--cost", "wait=0,4", "--cost", "act=1,1")
    assert [model["name"] for model in found["models"]] == ["p", "home"]
    assert "Sharpness" in run("compare", "log.csv", *COLUMNS, "--prob", "home", "--details").stdout


def test_clusters_periods_and_a_reference_are_as_in_python(run, log):
    log = log.assign(day=np.datetime64("2024-01-01") + np.arange(900) // 9, game=np.arange(900) // 3)
    log.to_csv("log.csv", index=False)
    units = ("--cluster", "game", "--issued-at", "day", "--period", "month")
    found = run.json("audit", "log.csv", *COLUMNS, *units, "--reference", "home")
    expected = hc.audit(log.y, log.p, clusters=log.game, times=log.day, period="month", reference=log.home)
    assert found["verdict"] == expected.verdict
    assert found["reference_skill"] == pytest.approx(expected.reference_skill)
    assert [period["rows"] for period in found["periods"]] == [279, 261, 279, 81]
    assert "300 clusters" in run.json("compare", "log.csv", *COLUMNS, "--prob", "home", *units)["details"][-1]
    assert "300 clusters" in run.json("backtest", "log.csv", *COLUMNS, *units, "--delay", 9)["details"][-1]
    run("fit", "log.csv", *COLUMNS, *units[:4], "--out", "m.json")
    assert "--issued-at" in run.error("audit", "log.csv", *COLUMNS, "--period", "month")


def test_fail_ratio_catches_what_fail_above_cannot(run):
    pd.DataFrame({"p": 0.003, "y": np.arange(10_000) < 10}).to_csv("rare.csv", index=False)
    run("audit", "rare.csv", *COLUMNS, "--fail-above", 0.01, "--fail-ratio", 4)
    assert "not within 2 times" in run("audit", "rare.csv", *COLUMNS, "--fail-ratio", 2, code=1).stderr


def test_compare_models_of_several_classes(run, log):
    models = ("--model", "new=home,draw,away", "--model", "old=away,draw,home")
    found = run.json("compare", "log.csv", *models, "--outcome", "k")
    expected = hc.brier_score(log.k, log[["home", "draw", "away"]])
    assert {model["name"]: model["brier"] for model in found["models"]}["new"] == pytest.approx(expected)
