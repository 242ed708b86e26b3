from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hedgecast as hc

FORECAST = ["ledger", "forecast", "book.db", "new.csv", "--key", "id", "--out", "out.csv"]
RESOLVE = ["ledger", "observe", "book.db", "told.csv", "--key", "id", "--outcome", "y"]


def test_a_daily_job_can_run_twice(run):
    init = [
        "ledger",
        "init",
        "book.db",
        "--groups",
        "shop",
        "--expire-after",
        "7d",
        "--cost",
        "a=0,4",
        "--cost",
        "b=1,1",
    ]
    assert [run.json(*init)["created"] for _ in range(2)] == [True, False]
    assert "other settings" in run.error(*init[:3])
    Path("new.csv").write_text("ID;p;shop;day\n=1+1;20%;x;2024-01-20\n007;0,5;y;2024-01-01\n8;.9;y;2024-01-20\n")
    Path("told.csv").write_text("id,y,day\n=1+1,yes,2024-01-21\n007,no,2024-01-21\n8,,\n")
    for new in (3, 0):
        assert run.json(*FORECAST, "--prob", "p", "--issued-at", "day")["new"] == new
        assert pd.read_csv("out.csv").forecast.tolist() == pytest.approx([0.2, 0.5, 0.9])
    assert [run.json(*RESOLVE, "--known-at", "day")["late"] for _ in range(2)] == [1, 0]
    status = run.json("ledger", "status", "book.db")
    assert [status["forecaster"][name] for name in ("held", "open", "expired")] == [1, 2, 1]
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
    run("backtest", "past.csv", "--prob", "p", "--outcome", "y", "--delay=0", "--save", "warm.json")
    started = run("ledger", "init", "book.db", "--from", "warm.json")
    assert "Recalibrator()" in started.stdout
    assert "1 earlier forecasts have no outcome" in started.stderr
    assert "has 2 classes" in run.error(*FORECAST, "--prob", "a", "--prob", "b", "--prob", "c")


def test_mistakes_are_listed_mended_and_put_on_record(run):
    run("ledger", "init", "book.db", "--settle-after", "5d", "--on-expiry", "0")
    Path("new.csv").write_text("id,p,day\n" + "".join(f"{i},0.5,2024-01-{1 + i // 10:02}\n" for i in range(200)))
    run(*FORECAST, "--prob", "p", "--issued-at", "day", "--version", "v1")
    Path("told.csv").write_text("id,y,day\n190,1,2024-01-20\nx,1,2024-01-20\n,1,2024-01-20\n191,1,2023-01-20\n192,?,\n")
    said = run.error(*RESOLVE, "--known-at", "day")
    assert all(f"row {row}," in said for row in (3, 4, 5, 6))
    assert run.json(*RESOLVE, "--known-at", "day", "--drop-bad")["new"] == 1
    Path("told.csv").write_text("id,y,day\n3,1,2024-10-20\n")
    assert "--allow-jump" in run.error(*RESOLVE, "--known-at", "day")
    assert run.json("ledger", "correct", *RESOLVE[2:], "--reason", "late charge-back")["need_rebuild"] == 1
    status = run.json("ledger", "status", "book.db", "--window", "3d")
    assert (status["need_rebuild"], status["next_step"][:30]) == (1, "Run `hedgecast ledger rebuild`")
    assert run.json("ledger", "void", *RESOLVE[2:6])["changed"] == 1
    assert "timedelta(days=7)" in run("ledger", "rebuild", "book.db", "--settle-after", "7d").stdout
    warmed = run.json("ledger", "retrained", "book.db", "new.csv", "--key", "id", "--prob", "p", "--version", "v2")
    assert warmed["warmed_on"] == 119
    run("ledger", "advance", "book.db", "--to", "2024-03-01")
    assert "late charge-back" in run("ledger", "log", "book.db").stdout
    assert 'book.db",state="open"} 0.0\n' in run("ledger", "metrics", "book.db").stdout
    assert not run.json("ledger", "acknowledge", "book.db")["acknowledged"]


def test_an_alarm_can_set_the_exit_status(run):
    book = hc.Ledger.create("book.db", hc.Rounder())
    for day in range(40):
        book.forecast_many(range(100 * day, 100 * day + 100), [0.2] * 100, at=day)
        book.observe_many(range(100 * day, 100 * day + 100), [0, 1] * 50, at=day)
    assert "too low" in run("ledger", "status", "book.db", "--fail-on-alarm", code=1).stdout
    run("ledger", "acknowledge", "book.db")
    run("ledger", "status", "book.db", "--fail-on-alarm")


HIDING = ["--cost", "allow=0,70", "--cost", "block=30,0", "--hides", "block"]


@pytest.mark.slow
def test_a_daily_job_explores_overrides_and_keeps_its_hiding_through_new_costs(run):
    Path("day.csv").write_text("id,p\n" + "".join(f"k{row},{0.9 if row else 0.1}\n" for row in range(200)))
    run("ledger", "init", "a.db", *HIDING, "--explore", "0.25", "--explore-up-to", "100", "--seed", "0")
    assert "other settings" in run.error("ledger", "init", "a.db", *HIDING[:4], "--seed", "0")
    run("ledger", "forecast", "a.db", "day.csv", "--key", "id", "--prob", "p", "--out", "out.csv")
    out = pd.read_csv("out.csv")
    assert out.propensity.round(6).tolist() == [1] + [0.25] * 199
    assert (out.action[1:] == "allow").tolist() == out.explored[1:].tolist()
    assert 30 < out.explored.sum() < 70

    Path("done.csv").write_text("id;did\nk0; Block\n")
    assert run.json("ledger", "override", "a.db", "done.csv", "--key", "id", "--action", "did")["changed"] == 1
    Path("done.csv").write_text("id,did\nk1,blok\n")
    assert "'blok' is not one" in run.error("ledger", "override", "a.db", "done.csv", "--key", "id", "--action", "did")
    run("ledger", "rebuild", "a.db", "--cost", "allow=0,200", "--cost", "block=30,0")
    assert hc.Ledger("a.db").forecast("dear", 0.9).propensity == 0
    run("ledger", "export", "a.db", "--out", "all.csv")
    history = pd.read_csv("all.csv")
    assert (history.action[0], history.taken[0], history.state[0]) == ("allow", "block", "hidden")
    assert run.json("ledger", "status", "a.db")["hidden"]["explored"] == out.explored.sum()


def test_a_ledger_starts_to_hide_by_a_rebuild(run):
    run("ledger", "init", "a.db", *HIDING[:4])
    run("ledger", "rebuild", "a.db", "--hides", "block", "--explore", "0.1")
    assert hc.Ledger("a.db").forecast("a", 0.9).propensity == pytest.approx(0.1)


def test_a_replay_plays_the_hiding_out_and_its_file_can_be_audited_by_its_chances(run, rng):
    p = rng.random(3000)
    pd.DataFrame({"p": p, "y": (rng.random(3000) < p).astype(int)}).to_csv("log.csv", index=False)
    log = ["log.csv", "--prob", "p", "--outcome", "y", "--delay", "5"]
    found = run.json("backtest", *log, *HIDING, "--explore", "0.1", "--out", "out.csv")["hiding"]
    out = pd.read_csv("out.csv")
    assert (found["hidden"], found["explored"]) == ((out.action == "block").sum(), out.explored.sum())
    assert found["cost"] == pytest.approx(np.where(out.action == "block", 30 - 30 * out.y, 70 * out.y).mean())
    assert "for the recalibrator" in run.error("backtest", *log, *HIDING, "--method", "calibeater")
    assert "give each action with --cost" in run.error("backtest", *log, "--hides", "block")
    assert "name it with hides= (--hides)" in run.error("backtest", *log, *HIDING[:4], "--explore", "0.1")
