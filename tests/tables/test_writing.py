import csv
import json
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

import hedgecast as hc
from hedgecast.tables import part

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


def test_parquet_columns_are_only_carried(run, model):
    frame = pd.DataFrame(
        {
            "p": [0.2, 0.5],
            "P": ["other", None],
            "took": pd.to_timedelta([90, 1], "s").as_unit("ms"),
            "price": [Decimal("1" * 45 + ".10"), Decimal("0.01")],
            "at": pd.to_datetime(["2024-01-01 00:00:00.123456789"] * 2).tz_localize("Asia/Tokyo"),
            "size": pd.Categorical(["S", "L"], ["S", "M", "L"], ordered=True),
        },
        index=pd.Index([7, 9], name="id"),
    )
    frame.to_parquet("a.parquet")
    run("apply", "m.json", "a.parquet", "--prob", "p", "--out", "b.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("b.parquet").drop(columns="calibrated"), frame)
    run("apply", "m.json", "a.parquet", "--prob", "p", "--out", "b.csv")
    assert [row[:3] for row in rows("b.csv")[:2]] == [["p", "P", "took"], ["0.2", "other", "00:01:30"]]


def test_json_values_are_only_carried(run, model):
    given = [
        {"p": 0.2, "P": "x", "id": 10**30 + 1, "inner": {"day": "2024-01-02T03:04:05Z", "n": [1, 2]}, "mixed": 1},
        {"p": 0.5, "id": 1, "mixed": "1", "none": None},
    ]
    Path("a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in given))
    run("apply", "m.json", "a.jsonl", "--prob", "p", "--out", "b.jsonl")
    written = [json.loads(line) for line in Path("b.jsonl").read_text().splitlines()]
    assert written == [row | {"calibrated": model.predict(row["p"])} for row in given]
    run("apply", "m.json", "a.jsonl", "--prob", "p", "--out", "b.parquet")
    first = pq.read_table("b.parquet").to_pylist()[0]
    assert (first["P"], int(first["id"]), first["inner"]) == ("x", given[0]["id"], given[0]["inner"])


def test_a_wide_file_is_carried_strip_by_strip(run, model, rng, monkeypatch):
    monkeypatch.setattr(part, "GROUP_CELLS", 1)
    frame = pd.DataFrame(rng.random((1500, 120))).add_prefix("x.").assign(p=0.5, size=pd.Categorical(["S", "L"] * 750))
    frame.to_parquet("a.parquet", row_group_size=1000)
    run("apply", "m.json", "a.parquet", "--prob", "p", "--out", "b.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("b.parquet").drop(columns="calibrated"), frame)
