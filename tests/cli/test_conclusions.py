"""Exit codes that follow the conclusion, logs that have not settled, and advice that follows the finding."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hedgecast as hc
from hedgecast.decide import triage

LOG = ("log.csv", "--prob", "p", "--outcome", "y")
TIMED = (*LOG, "--issued-at", "asked")


@pytest.mark.parametrize(
    ("rows", "gap", "conclusion", "codes"),
    [(20_000, 0, "within tolerance", (0, 0)), (50, 0, "cannot tell", (0, 1)), (2000, 0.2, "miscalibrated", (1, 1))],
)
def test_the_exit_code_and_the_page_follow_the_conclusion(rows, gap, conclusion, codes, run, rng):
    p = rng.uniform(0.2, 0.7, rows)
    pd.DataFrame({"p": p, "y": rng.random(rows) < p + gap}).to_csv("log.csv", index=False)
    assert run.json("audit", *LOG, "--html", "a.html")["conclusion"] == conclusion
    assert conclusion in Path("a.html").read_text(encoding="utf-8").lower()
    for flag, code in zip(("miscalibrated", "cannot-tell"), codes, strict=True):
        run("audit", *LOG, "--fail-on", flag, code=code)


def test_a_limit_can_be_held_to_the_error_within_periods(run, rng):
    day = np.arange(20_000) // 100
    y = rng.random(len(day)) < np.where(day < 100, 0.3, 0.7)
    pd.DataFrame({"p": 0.5, "y": y, "asked": np.datetime64("2024-01-01") + day}).to_csv("log.csv", index=False)
    run("audit", *TIMED, "--fail-above", 0.05)
    run("audit", *TIMED, "--fail-above", 0.05, "--within-periods", code=1)
    assert "--issued-at" in run.error("audit", *LOG, "--fail-above", 0.05, "--within-periods")


@pytest.fixture
def settled(run, rng):
    """Writes calibrated questions, of which a yes resolves early and a no at its deadline. Gives those past it."""
    day = np.sort(rng.integers(400, size=20_000))
    p = rng.uniform(0.1, 0.6, len(day))
    y = rng.random(len(day)) < p
    known = day + np.where(y, rng.integers(1, 20, len(day)), 200)
    start = np.datetime64("2023-01-01")
    log = pd.DataFrame({"p": p, "y": y.astype(int), "asked": start + day, "due": start + day + 200})
    log["known"] = start + known
    log[["y", "known"]] = log[["y", "known"]].where(pd.Series(known <= 399), axis=0)
    log.to_csv("log.csv", index=False)
    return int((day + 200 <= 399).sum())


DEADLINES = [("--settle-at", "due"), ("--settle-after", "200d"), ("--settle-at", "due", "--as-of", "2024-02-04")]


@pytest.mark.parametrize("deadline", DEADLINES)
def test_only_rows_past_their_deadline_count(deadline, settled, run):
    assert "--settle-at" in run.error("audit", *TIMED)
    found = run.json("audit", *TIMED, *deadline)
    assert found["rows"] == settled
    assert found["base_rate"] == pytest.approx(found["mean_forecast"], abs=0.015)
    assert run.json("backtest", *TIMED, "--known-at", "known", *deadline)["before"]["rows"] == settled


def test_a_backtest_finds_the_rows_that_are_old_enough(settled, run):
    found = run.json("backtest", *TIMED, "--known-at", "known")["before"]
    assert found["rows"] == pytest.approx(settled, rel=0.05)
    assert found["base_rate"] == pytest.approx(found["mean_forecast"], abs=0.015)


def test_a_fit_refuses_early_yeses_and_can_keep_clear_of_them(settled, run):
    assert "--settle-at" in run.error("fit", *TIMED, "--out", "a.json")
    assert not Path("a.json").exists()
    assert run.json("fit", *TIMED, "--out", "b.json", "--settle-at", "due")["rows"] == settled
    assert hc.load("b.json").predict([0.35]) == pytest.approx(0.35, abs=0.02)


def test_deadlines_that_cannot_be_used(settled, run):
    assert "--settle-at" in run.error("audit", *TIMED, "--as-of", "2024-01-01")
    assert "--issued-at" in run.error("audit", *LOG, "--settle-after", "30d")
    assert "deadline" in run.error("audit", *TIMED, "--settle-after", "900d")


def test_a_fit_is_audited_as_saved_on_rows_that_it_did_not_see(run, rng):
    p = rng.uniform(0.1, 0.9, 20_000)
    pd.DataFrame({"p": p, "y": rng.random(len(p)) < p**2}).to_csv("log.csv", index=False)
    found = run.json("fit", *LOG, "--out", "a.json", "--html", "a.html")
    assert (found["conclusion_before"], found["conclusion"]) == ("miscalibrated", "within tolerance")
    assert "the calibrator that was saved" in Path("a.html").read_text(encoding="utf-8")


def test_lags_are_told_in_days(settled, run):
    said = run.json("backtest", *TIMED, "--known-at", "known")["forecaster"]["why_held"]
    assert "or are 275 days old" in said


def test_triage_prescribes_the_rule_that_won(rng):
    p = rng.beta(1, 3, 20_000)
    found = triage.backtest(rng.random(len(p)) < p, p / 8, hc.Triage(reveal=0.1, high=20, low=1))
    assert "preemptive strategy is better" in found.verdict
    assert "threshold='preemptive'" in found.next_step
