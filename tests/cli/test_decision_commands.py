from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hedgecast as hc


@pytest.fixture
def history(run, rng):
    score = rng.normal(size=600)
    p = 1 / (1 + np.exp(-score))
    frame = pd.DataFrame({"day": np.arange(600) // 50, "score": score, "noise": rng.random(600), "p": p})
    frame = frame.assign(idle=rng.lognormal(score + 2).round(1), high=(rng.random(600) < p).astype(int))
    frame.to_csv("history.csv", index=False)
    return frame


RENT = ["rent-or-buy", "history.csv", "--duration", "idle", "--price", 7]
TRIAGE = ["triage", "history.csv", "--reveal", 0.3, "--high", 5]


def test_rent_or_buy_ranks_models_and_times_new_rows(run, history):
    history[["score"]].head(5).to_csv("new.csv", index=False)
    options = ["--score", "noise", "--score", "score", "--issued-at", "day", "--save", "rule.json"]
    found = run.json(*RENT, *options, "--new", "new.csv", "--out", "times.csv")
    assert (found["models"][0]["name"], found["test_rows"]) == ("score", 300)
    expected = hc.RentOrBuy(price=7).fit(history.score, history.idle).buy_time(history.score[:5])
    run("apply", "rule.json", "new.csv", "--prob", "score", "--out", "again.csv")
    for name in ("times.csv", "again.csv"):
        np.testing.assert_allclose(pd.read_csv(name).buy_time, expected)


def test_rent_or_buy_needs_no_score_and_counts_new_rows(run, history):
    history.assign(idle=history.idle.mask(history.index >= 590)).to_csv("history.csv", index=False)
    assert run.json(*RENT, "--out", "times.csv")["rows_without_outcome"] == 10
    assert pd.read_csv("times.csv").buy_time.nunique(dropna=False) == 1
    assert "scores as given" in run(*RENT, "--prob", "p", "--details").stdout
    assert "backtest cannot tell" in run(*RENT, "--cut-short", "high").stdout


def test_triage_writes_the_order_and_backtests(run, history):
    assert "set aside" in run(*TRIAGE, "--prob", "p", "--out", "plan.csv").stdout
    plan = pd.read_csv("plan.csv")
    assert plan.p.is_monotonic_decreasing
    assert plan.set_aside_if_low.tolist() == (plan.p > 0.3 / 0.7 / 4).tolist()
    found = run.json(*TRIAGE, "--prob", "noise", "--prob", "p", "--outcome", "high", "--groups", "day")
    assert (found["models"][0]["name"], found["queue_size"]) == ("p", 50)
    assert "high must be above low" in run.error(*TRIAGE, "--prob", "p", "--low", 9)


def test_the_sepsis_study_gives_the_known_table(run, real_data):
    assert "doi.org" in run.error("study", "sepsis", "--data", "missing.csv")
    found = run.json(
        "study", "sepsis", "--data", real_data / "sepsis_primary_cohort.csv", "--splits", 4, "--plot", "a.png"
    )
    arms = [("two-valued", "published"), ("calibrated", "published"), ("calibrated", "optimal")]
    table = [
        cell["regret"]["value"]
        for cell in found["cells"]
        if (cell["rates"], cell["high"]) == ("balanced", 0.9) and (cell["predictor"], cell["threshold"]) in arms
    ]
    assert table == pytest.approx([0.91, 1.02, 0.83, 4.92, 4.12, 2.42, 7.00, 6.08, 3.97], rel=0.15)
    assert Path("a.png").stat().st_size > 10_000


def test_the_rent_or_buy_study_shows_where_conformal_advice_is_no_help(run, history):
    found = run.json("study", "rent-or-buy", "--data", "history.csv", "--duration", "idle", "--plot", "a.svg")
    ratios = {rule["name"]: rule["mean_ratio"]["value"] for rule in found["high_variance"]["rules"]}
    assert ratios["calibrated"] < ratios["conformal"] == ratios["break-even"]
    assert len(found["by_price"]) == 4


def test_durations_as_people_write_them(run, history):
    expected = run.json(*RENT)["rules"][-1]["total_cost"]["value"]
    spans = pd.to_timedelta((history.idle * 60).round(), "s")
    history.assign(idle=spans).to_parquet("a.parquet")
    history.assign(idle=spans).to_csv("a.csv")
    history.assign(idle=[f"{m * 60:.0f} s" if m < 5 else m for m in history.idle]).to_csv("b.csv")
    for name in ("a.parquet", "a.csv", "b.csv"):
        assert "--unit" in run.error(RENT[0], name, *RENT[2:], "--drop-bad")
        found = run.json(RENT[0], name, *RENT[2:], "--unit", "minutes")
        assert found["rules"][-1]["total_cost"]["value"] == pytest.approx(expected)
    history.assign(idle=history.idle.clip(upper=10)).to_csv("history.csv")
    assert "--cut-short" in run(*RENT, "--save", "rule.json").stderr
    run("apply", "rule.json", "history.csv", "--out", "times.csv")
