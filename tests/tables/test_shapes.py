"""Counts, outcomes in another file, and queries, through the commands."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hedgecast as hc
from hedgecast.cli import fit
from hedgecast.decide import collecting
from hedgecast.tables import joining
from scripts.update_docs import BLOCK, DOCS
from tests.measure.test_counts import Log, assert_alike

ONE = ["--prob", "p", "--outcome", "y"]
APART = ["--outcomes", "b.csv", "--key", "id"]
COSTS = ["--cost", "no=0,4", "--cost", "yes=1,1"]
ACCOUNTS = ("rows_read", "rows_without_outcome", "rows_unmatched", "outcomes_unmatched")


def write(name, text):
    Path(name).write_text(text.replace("/", "\n") + "\n")
    return name


def without_accounts(found):
    return {name: value for name, value in found.items() if name not in ACCOUNTS}


@pytest.mark.slow
@pytest.mark.parametrize("beyond_memory", [False, True])
@pytest.mark.parametrize(
    "command",
    [
        "audit --groups groups --issued-at times --cost a=0,amount --cost b=5,5",
        "audit --weight sample_weight --cluster clusters",
        "compare --prob other --cluster clusters --cost no=0,4 --cost yes=1,1",
        "decide --cost no=0,4 --cost yes=1,1",
        "decide --cost a=0,amount --cost b=5,5",
        "fit --method platt --out m.json",
    ],
)
def test_trials_give_what_their_rows_would(run, command, beyond_memory, monkeypatch):
    if beyond_memory:
        monkeypatch.setattr(collecting, "EXACT_CELLS", 10)
        monkeypatch.setattr(fit, "EXACT_CELLS", 10)

    def work(y, columns):
        is_counted = not isinstance(y, np.ndarray)
        pd.DataFrame(columns | ({"y": y.yeses, "n": y.trials} if is_counted else {"y": y})).to_csv("a.csv")
        found = run.json(*command.split(), "a.csv", *ONE, *["--trials", "n"] * is_counted)
        return without_accounts(found), hc.load("m.json").predict([0.3]) if "fit" in command else None

    assert_alike(*Log().both(work))


def test_a_fit_on_two_rows_of_counts_has_a_page(run):
    file = write("a.csv", "p,n,y/.01,10000,300/.05,10000,1500/.2,50,")
    found = run.json("fit", file, *ONE, "--trials", "n", "--out", "m.json", "--html", "page.html")
    assert (found["rows"], found["rows_without_outcome"]) == (20_000, 1)
    assert (found["conclusion_before"], found["conclusion"]) == ("miscalibrated", "within tolerance")
    page = Path("page.html").read_text(encoding="utf-8")
    assert (">0.0900<" in page, ">0.9100<" in page) == (True, False)  # The base rate of the rows that were held out.
    assert hc.load("m.json").predict([0.01, 0.05]) == pytest.approx([0.03, 0.15], abs=0.003)


@pytest.mark.parametrize(
    ("row", "message"), [(".1,5,6", "more than the trials"), (".1,5,.4", "whole number"), (".1,,1", "needs its number")]
)
def test_a_bad_count_is_named(run, row, message):
    file = write("a.csv", f"p,n,y/.1,5,1/{row}")
    assert re.search(f"row 3.*{message}", " ".join(run.error("audit", file, *ONE, "--trials", "n").split()))


@pytest.fixture(params=["whole", "in shares"])
def shares(request, monkeypatch):
    if request.param == "in shares":
        monkeypatch.setattr(joining, "ROWS_A_SHARE", 1)


@pytest.fixture
def two_files(run, rng):
    """A log as one file, and as forecasts with their outcomes apart and shuffled. Some rows of each match nothing."""
    p = rng.random(300)
    whole = pd.DataFrame({"id": np.arange(300) // 2, "p": p, "q": p**2, "day": np.arange(300)})
    results = pd.DataFrame({"id": np.arange(5, 160), "y": rng.integers(2, size=155), "length": rng.exponential(9, 155)})
    results["known"] = 2 * results.id + 5
    whole.merge(results, how="left").to_csv("whole.csv", index=False)
    whole.to_csv("a.csv", index=False)
    results.sample(frac=1, random_state=0).to_csv("b.csv", index=False, sep=";", decimal=",")


@pytest.mark.usefixtures("two_files")
@pytest.mark.parametrize(
    "command",
    [
        "audit --prob p --outcome y --cluster id",
        "fit --prob p --outcome y --out m.json",
        "compare --prob p --prob q --outcome y",
        "decide --prob p --outcome y --cost no=0,4 --cost yes=1,1",
        "backtest --prob p --outcome y --delay 3",
        "backtest --prob p --outcome y --issued-at day --known-at known",
        "triage --prob p --outcome y --reveal 0.3 --high 5",
        "rent-or-buy --duration length --price 9 --score p",
    ],
)
def test_outcomes_in_another_file_give_what_one_file_would(run, command):
    found = run.json(*command.split(), "a.csv", *APART)
    assert (found["rows_unmatched"], found["outcomes_unmatched"], found["rows_without_outcome"]) == (10, 10, 10)
    assert without_accounts(found) == without_accounts(run.json(*command.split(), "whole.csv"))


@pytest.mark.usefixtures("two_files")
@pytest.mark.parametrize("out", ["out.csv", "out.parquet", "out.jsonl"])
def test_an_output_keeps_the_forecasts_rows_and_replaces_neither_file(run, out, monkeypatch):
    monkeypatch.setattr(joining, "ROWS_A_SHARE", 100)
    result = run("decide", "a.csv", *ONE, *APART, *COSTS, "--out", out)
    said = " ".join(result.stderr.split())
    assert "10 of 300 rows of a.csv have a key that is not in b.csv" in said
    assert "10 of 155 rows of b.csv match no forecast" in said
    written = {"csv": pd.read_csv, "parquet": pd.read_parquet}.get(
        out[4:], lambda name: pd.read_json(name, lines=True)
    )(out)
    assert list(written) == ["id", "p", "q", "day", "action"]
    assert (written.action == "yes").tolist() == (written.p.astype(float) >= 0.25).tolist()
    assert "would be destroyed" in run.error("decide", "a.csv", *ONE, *APART, *COSTS, "--out", "b.csv")


@pytest.mark.parametrize(
    ("forecasts", "outcomes", "keys"),
    [
        ("id,p/1,.2/2,.7/3,.6", "id,y/3,1/1,0/2,1", ["id"]),
        ("id,p,y/1.0,.2,/ 2 ,.7,/3,.6,0", "A title/ID,Y/3,1/1,0/2.0,1/,0/,1", ["id"]),
        ("id,p/007,.2/7,.7/x,.6", "id,y/x,1/007,0/7,1", ["id"]),
        ("id,day,p/a,1,.2/a,2,.7/b,1,.6", "day,id,y/1,b,1/1,a,0/2,a,1/,a,0/,a,0", ["id", "day"]),
    ],
)
def test_keys_match_as_they_do_everywhere(run, shares, forecasts, outcomes, keys):
    files = write("a.csv", forecasts), "--outcomes", write("b.csv", outcomes)
    assert run.json("audit", *files, *ONE, *(f"--key={key}" for key in keys))["brier"] == pytest.approx(0.29 / 3)


def test_keys_match_across_formats(run, shares):
    days = pd.to_datetime(["2025-01-01", "2025-01-02"])
    pd.DataFrame({"id": [1.0, 2.0], "day": days, "p": [0.2, 0.7]}).to_parquet("a.parquet")
    write("b.csv", "id,day,y/2,2025-01-02,1/1,2025-01-01,0")
    assert run.json("audit", "a.parquet", *ONE, *APART, "--key", "day")["brier"] == pytest.approx(0.065)


@pytest.mark.parametrize(
    ("outcomes", "options", "message"),
    [
        ("id,y/9,1/1,0/9.0,1", APART, "repeated among the outcomes: b.csv, row 2, .*b.csv, row 4"),
        ("id,y/2,maybe/1,0", APART, "b.csv, row 2, column 'y' is 'maybe'"),
        ("id,y/A1,1/A2,0", APART, "no key of the forecasts is among the outcomes.*'1'.*'A1'"),
        ("id,y/1,1", [*APART, "--weight", "w"], "neither a.csv nor b.csv has a column 'w'"),
        ("id,y,w/1,1,2/2,0,", [*APART, "--weight", "w"], "b.csv, row 3, column 'w' is empty"),
        ("id,y/1,1", APART[:2], "go together"),
    ],
)
def test_a_fault_in_either_file_is_named(run, shares, outcomes, options, message):
    write("b.csv", outcomes)
    assert re.search(message, " ".join(run.error("audit", write("a.csv", "id,p/1,.2/2,.7"), *ONE, *options).split()))


def test_each_recipe_of_the_manual_gives_the_right_number(run):
    briers = []
    for language, code in BLOCK.findall((DOCS / "shapes.md").read_text(encoding="utf-8")):
        if language == "python":
            exec(code, {"Path": Path, "hc": hc, "print": lambda *_: None})
        elif language == "sh":
            found = run.json(*shlex.split(code)[1:])
            briers.append(found.get("brier") or found["hindsight_cost"])
    later_trips = sum(min(day * 7 % 50 + 1, 15) for day in range(15, 29))
    grades = (300 * 0.99**2 + 9700 * 0.01**2 + 1500 * 0.95**2 + 8500 * 0.05**2) / 20_000
    assert briers == pytest.approx([grades, 0.29 / 3, 0.46, *[0.065] * 6, 0.29 / 3, later_trips])


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELEKT 1", "the query failed. Parser Error"),
        ("SELECT pp FROM 'a.csv'", 'column "pp" not found'),
        ("FROM 'gone.csv'", "gone.csv"),
        ("FROM database", "does not exist"),
        ("FROM read_xlsx('a.xlsx')", "excel extension"),
        ("CREATE TABLE t AS FROM 'a.csv'", "takes one SELECT"),
        ("SET threads = 1; FROM 'a.csv'", "takes one SELECT"),
        ("", "takes one SELECT"),
        ("SELECT p FROM 'a.csv'", "the query has no column 'y'"),
        ("FROM 'a.csv' WHERE false", "the query has no rows"),
        ("SELECT if(y = 1, 7, p) AS p, y FROM 'a.csv'", "the query, row 2, column 'p' is '7.0'"),
    ],
)
def test_a_bad_query_gets_its_message(run, query, message):
    write("a.csv", "p,y/0.2,0/0.7,1")
    assert message in " ".join(run.error("audit", *ONE, "--query", query).split())


def test_a_query_serves_wherever_a_file_does(run):
    write("a.csv", "id,p/1,0.2/2,0.7")
    write("b.csv", "id,y/2,1/1,0")
    query = ["--query", "FROM 'a.csv'"]
    assert run.json("audit", *query, *ONE, *APART, "--html", "page.html")["brier"] == pytest.approx(0.065)
    assert "FROM &#39;a.csv&#39;" in Path("page.html").read_text(encoding="utf-8")
    assert "not both" in run.error("audit", "a.csv", *query, *ONE)
    assert "give FILE, or --query" in run.error("audit", *ONE)
    assert "would be destroyed" in run.error("decide", *query, "--prob", "p", *COSTS, "--out", "a.csv")
    run("ledger", "init", "a.db")
    run("ledger", "forecast", "a.db", *query, "--key", "id", "--prob", "p", "--out", "out.csv")
    run("ledger", "observe", "a.db", "--query", "FROM 'b.csv'", "--key", "id", "--outcome", "y")
    assert (pd.read_csv("out.csv").forecast.round(6).tolist(), hc.Ledger("a.db").audit().rows) == ([0.2, 0.7], 2)


def test_a_query_keeps_long_integers_and_names_a_negative_duration(run):
    query = "SELECT 18446744073709551001::HUGEINT + range AS id, 0.5 AS p FROM range(2)"
    run("decide", "--query", query, "--prob", "p", *COSTS, "--out", "out.csv")
    assert pd.read_csv("out.csv", dtype=str).id.tolist() == ["18446744073709551001", "18446744073709551002"]
    query = "SELECT to_minutes(5 - 10 * (range = 3)::INT) AS length FROM range(30)"
    assert "row 4" in run.error(
        "rent-or-buy", "--query", query, "--duration", "length", "--unit", "minutes", "--price", 9
    )
