from pathlib import Path

import pandas as pd
import pytest

FORECAST = ["ledger", "forecast", "book.db", "new.csv", "--key", "id", "--out", "out.csv"]
RESOLVE = ["ledger", "resolve", "book.db", "told.csv", "--key", "id", "--outcome", "y"]


def test_a_daily_job_can_run_twice(run):
    init = ["ledger", "init", "book.db", "--by", "shop", "--expire-after", "7d", "--cost", "a=0,4", "--cost", "b=1,1"]
    assert [run.json(*init)["created"] for _ in range(2)] == [True, False]
    assert "other settings" in run.error(*init[:3])
    Path("new.csv").write_text("ID;p;shop;day\n=1+1;20%;x;2024-01-20\n007;0,5;y;2024-01-01\n8;.9;y;2024-01-20\n")
    Path("told.csv").write_text("id,y,day\n=1+1,yes,2024-01-21\n007,no,2024-01-21\n8,,\n")
    for new in (3, 0):
        assert run.json(*FORECAST, "--prob", "p", "--issued-at", "day")["new"] == new
        assert pd.read_csv("out.csv").forecast.tolist() == pytest.approx([0.2, 0.5, 0.9])
    assert [run.json(*RESOLVE, "--known-at", "day")["late"] for _ in range(2)] == [1, 0]
    status = run.json("ledger", "status", "book.db")
    assert [status["forecaster"][name] for name in ("resolved", "open", "expired")] == [1, 1, 1]
    assert "alarm" in run("ledger", "status", "book.db").stdout
    run("ledger", "export", "book.db", "--out", "all.csv")
    exported = pd.read_csv("all.csv", dtype=str)
    assert exported[["key", "shop", "state"]].to_numpy().tolist() == [
        ["007", "y", "expired"],
        ["'=1+1", "x", "resolved"],
        ["8", "y", "open"],
    ]
    assert exported.issued_at[0] == "2024-01-01 00:00:00"


def test_a_bad_row_leaves_the_ledger_as_it_was(run):
    run("ledger", "init", "book.db", "--n-classes", 3)
    Path("new.csv").write_text("id,a,b,c\n1,.2,.3,.5\n2,.6,.3,.1\n")
    run(*FORECAST, "--prob", "a", "--prob", "b", "--prob", "c")
    before = Path("book.db").read_bytes()
    Path("told.csv").write_text("id,y\n1,c\n3,a\n")
    assert "row 3, column 'id' is '3'" in run.error(*RESOLVE, "--classes", "a,b,c")
    assert "would be destroyed" in run.error("ledger", "export", "book.db", "--out", "book.db")
    assert Path("book.db").read_bytes() == before
    assert run.json(*RESOLVE, "--classes", "a,b,c", "--drop-bad")["new"] == 1
    run("ledger", "export", "book.db", "--out", "all.parquet")
    assert pd.read_parquet("all.parquet").loc[0, ["score_2", "outcome"]].tolist() == [0.5, 2]


def test_a_day_with_no_rows_is_no_failure(run):
    run("ledger", "init", "book.db", "--expire-after", "7d")
    Path("new.csv").write_text("id,p,day\n")
    Path("told.csv").write_text("id,y,day")
    assert run.json(*FORECAST, "--prob", "p", "--issued-at", "day")["new"] == 0
    assert Path("out.csv").read_text() == "id,p,day,forecast\n"
    assert run.json(*RESOLVE, "--known-at", "day")["new"] == 0


def test_a_warm_start_gets_a_fresh_seed_and_reports_what_cannot_be_resolved(run):
    Path("past.csv").write_text("p,y\n0.2,0\n0.6,1\n0.9,\n")
    run("replay", "past.csv", "--prob", "p", "--outcome", "y", "--save", "warm.json")
    started = run("ledger", "init", "book.db", "--from", "warm.json")
    assert "Recalibrator()" in started.stdout
    assert "1 earlier forecasts have no outcome" in started.stderr
    assert "has 2 classes" in run.error(*FORECAST, "--prob", "a", "--prob", "b", "--prob", "c")
