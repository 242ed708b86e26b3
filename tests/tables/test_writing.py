import csv
from pathlib import Path

import pandas as pd
import pytest

import hedgecast as hc

ODD = 'p"; DROP TABLE x; --'


@pytest.fixture
def model(run):
    calibrator = hc.Platt().fit([0.2, 0.6, 0.9, 0.4], [0, 1, 1, 1])
    hc.save(calibrator, "m.json")
    return calibrator


def rows(name):
    with Path(name).open(newline="") as file:
        return list(csv.reader(file))


def test_other_columns_stay_as_they_were_and_probabilities_lose_no_digit(run, model):
    given = [["id", ODD, "", "id"], ["007", "0.123456789012345678", "1e5", 'a,"b"\nc'], ["1.50", "20%", "", " NA "]]
    with Path("it's.csv").open("w", newline="") as file:
        csv.writer(file).writerows(given)
    run("apply", "m.json", "it's.csv", "--prob", ODD, "--out", "o'ut.csv")
    assert [row[:-1] for row in rows("o'ut.csv")] == given
    assert [float(row[-1]) for row in rows("o'ut.csv")[1:]] == model.predict([0.123456789012345678, 0.2]).tolist()


def test_text_does_not_become_a_formula(run, model):
    pd.DataFrame({"=h": ["=1+1", "@x", "-5"], "p": 0.5}).to_parquet("a.parquet")
    run("decide", "a.parquet", "--prob", "p", "--cost", "=A1=0,0", "--cost", "b=1,1", "--out", "b.csv")
    assert [row[::2] for row in rows("b.csv")] == [
        ["'=h", "action"],
        ["'=1+1", "'=A1"],
        ["'@x", "'=A1"],
        ["-5", "'=A1"],
    ]


def test_a_failed_run_destroys_nothing(run, model):
    Path("a.csv").write_text("p\n0.5\nbad\n")
    Path("b.csv").write_text("earlier")
    Path("link.csv").symlink_to("a.csv")
    assert "row 3" in run.error("apply", "m.json", "a.csv", "--prob", "p", "--out", "b.csv")
    assert "would be destroyed" in run.error("apply", "m.json", "a.csv", "--prob", "p", "--out", "link.csv")
    assert Path("b.csv").read_text() == "earlier"
    assert sorted(path.name for path in Path().iterdir()) == ["a.csv", "b.csv", "link.csv", "m.json"]


@pytest.mark.parametrize("name", ["b.tsv.gz", "b.jsonl", "b.parquet"])
def test_what_is_written_reads_back_with_dropped_rows_in_place(run, model, name):
    Path("a.csv").write_text("p,y\n0.5,1\nbad,0\n0.2,0\n")
    run("apply", "m.json", "a.csv", "--prob", "p", "--out", name, "--drop-bad")
    found = run.json("audit", name, "--prob", "calibrated", "--outcome", "y", "--drop-bad")
    assert (found["rows_dropped"], found["brier"]) == (1, hc.brier_score([1, 0], model.predict([0.5, 0.2])))
