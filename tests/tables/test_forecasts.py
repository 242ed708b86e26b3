"""Forecasts and outcomes as people publish them give the right number, or a refusal that names the cure."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hedgecast as hc

ONE = "--prob p --outcome y"
THREE = "--prob H --prob D --prob A --outcome y"
PERCENTAGES = "p,y/0,0/1,0/1,0/20,0/40,1/80,1/90,1/10,0/70,1/30,0"
FROM_ONE = "H,D,A,y/.7,.2,.1,1/.2,.7,.1,2/"


def saved(rows, name="a.csv"):
    Path(name).write_text(rows.replace("/", "\n") + "\n")
    return name


@pytest.mark.parametrize(
    ("rows", "options", "brier"),
    [
        (PERCENTAGES, f"{ONE} --scale percent", 0.06402),
        ("p,y/90.0,True/20%,False/70.0,True/40.0,False", f"{ONE} --scale percent", 0.075),
        ("p,y/1.25,1/4.0,0", f"{ONE} --scale odds", 0.05125),
        ("H,D,A,y/1.9,3.8,3.8,H", f"{THREE} --scale odds", 0.375),
        ("H,D,A,y,d,a1/.7,.2,.1,1,0,0/.1,.2,.7,0,0,1/.3,.6,.1,0,1,0", f"{THREE} --outcome d --outcome a1", 0.18),
        (FROM_ONE + ".6,.3,.1,1", f"{THREE} --classes 1,2,3", 0.18),
        (FROM_ONE + ".6,.3,.1,1", f"{THREE} --classes 0,1,2", 3.34 / 3),
        (FROM_ONE + ".1,.3,.6,3", f"{THREE} --drop-bad", 0.18),
        ("p,y/.9,1/.2,0/.6,0.5", f"{ONE} --ties half", 0.02),
        ("p,y/.9,1/.2,0/.6,0.5", f"{ONE} --ties drop", 0.025),
        ("p,y/.9,1/NA,1/.2,0", ONE, 0.025),
        ("H,D,A,y/.33,.33,.33,H/.10,.20,.70,A/.46,.27,.28,D", THREE, 0.5425875),
        ("H,D,A,y/33,33,33,H/10,20,70,A/46,27,28,D", f"{THREE} --scale percent", 0.5425875),
        ("p,y/1.0000000000000002,1/-2.8e-17,0", ONE, 0),
        ("y,said,p/cat,Cat,.9/dog,cat,.6/,cat,.5", f"{ONE} --predicted said", 0.185),
        ("p,y/.9,fraud/.2,ok/.5,pending/.5,pending", f"{ONE} --positive fraud --negative ok --drop-bad", 0.025),
        ("p,y/.9,1/.2,0", f"{ONE} --scale probability --scale probability", 0.025),
    ],
)
@pytest.mark.parametrize("command", ["audit", "backtest --delay=0"])
def test_the_right_number(run, command, rows, options, brier):
    found = run.json(*command.split(), saved(rows), *options.split())
    assert found.get("before", found)["brier"] == pytest.approx(brier, abs=1e-6)


@pytest.mark.parametrize(
    ("rows", "options", "cure"),
    [
        (PERCENTAGES, ONE, "--scale percent"),
        ("p,y/1.25,1/4.0,0", ONE, "--scale odds"),
        (FROM_ONE + ".6,.3,.1,1", THREE, "--classes 1,2,3"),
        ("p,y/.9,1/.2,2/.3,2/.8,1", ONE, "--positive"),
        ("p,y/.9,fraud/.2,ok/.5,pending/.5,pending", f"{ONE} --positive fraud", "--negative"),
        ("p_won,p_lost,won/.9,.1,1/.2,.8,0", "--prob p_won --prob p_lost --outcome won", "reversed"),
        ("H,D,A,y" + "/.10,.20,.60,H" * 3, THREE, "sum to 1"),
        ("p,y,z/.9,1,0", f"{ONE} --outcome z", "--outcome is given 2 times"),
        ("p,y,z/.9,1,0", f"{ONE} --weight y --weight z", "--weight takes one value"),
        ("p,y/,1/,0", ONE, "no row"),
    ],
)
@pytest.mark.parametrize("dropping", [[], ["--drop-bad"]])
def test_a_whole_columns_fault_is_never_dropped(run, rows, options, cure, dropping):
    message = run.error("audit", saved(rows), *options.split(), *dropping)
    assert cure in message
    assert "--drop-bad" not in message


def test_what_was_done_to_the_rows_is_reported(run):
    assert "--ties half" in run.error("audit", saved("p,y/.9,1/.2,0/.6,0.5"), *ONE.split())
    found = run.json("audit", saved("p,y/.9,1/,1/.2,0/.6,0.5"), *ONE.split(), "--ties", "half")
    assert [found[name] for name in ("rows", "rows_without_forecast", "rows_tied")] == [3, 1, 1]
    assert "margin of 5.3%" in run("audit", saved("H,D,A,y/1.9,3.8,3.8,H"), *THREE.split(), "--scale", "odds").stderr


def test_every_command_reads_percentages_and_ties(run, rng):
    p = rng.integers(1, 100, 400)
    frame = pd.DataFrame({"p": p, "y": rng.choice([0, 0.5, 1], 400), "key": np.arange(400), "minutes": p[::-1]})
    frame.to_csv("percent.csv", index=False)
    frame.assign(p=p / 100).to_csv("probability.csv", index=False)
    costs = "--cost a=0,4 --cost b=1,1"
    commands = [
        f"compare FILE {ONE} --ties half {costs}",
        f"decide FILE {ONE} --ties half {costs}",
        f"backtest FILE {ONE} --ties half --delay 5 {costs}",
        f"triage FILE {ONE} --ties drop --reveal 0.3 --high 5",
        "rent-or-buy FILE --prob p --duration minutes --price 30",
    ]
    found = []
    for scale in ("percent", "probability"):
        file, told = f"{scale}.csv", ["--scale", scale]
        results = [run.json(*command.replace("FILE", file).split(), *told) for command in commands]
        run("fit", file, *ONE.split(), "--ties", "half", "--out", "m.json", *told)
        run("apply", "m.json", file, "--prob", "p", "--out", "same.csv")
        run("apply", "m.json", "percent.csv", "--prob", "p", "--out", "other.csv", "--scale", "percent")
        run("ledger", "init", f"{scale}.db", "--seed", 0, *told)
        run("ledger", "forecast", f"{scale}.db", file, "--key", "key", "--prob", "p", "--out", "issued.csv")
        found.append(
            [results, *(pd.read_csv(f"{name}.csv").iloc[:, -1].tolist() for name in ("same", "other", "issued"))]
        )
    assert found[0] == found[1]


def test_the_same_in_python():
    assert hc.brier_score([1, 0], [1.25, 4], scale="odds") == pytest.approx(0.05125)
    assert hc.brier_score(np.eye(3)[[0, 2]], [[70, 20, 10], [10, 20, 70]], scale="percent") == pytest.approx(0.14)
    assert hc.brier_score([0, 2], [[0.33] * 3, [0.1, 0.2, 0.7]]) == pytest.approx((2 / 3 + 0.14) / 2)
    assert hc.brier_score([1, 0], [np.nextafter(1, 2), 1 - 0.9 - 0.1]) == 0
    assert hc.Recalibrator().forecast(np.nextafter(1, 2)).p == hc.Recalibrator().forecast(1.0).p
    assert hc.Recalibrator(scale="percent").forecast(0.5).p == pytest.approx(0.005)
    with pytest.raises(hc.InputError, match="sum to 1"):
        hc.brier_score([0], [[0.3, 0.3, 0.3]])
    with pytest.raises(hc.InputError, match="count from 1"):
        hc.brier_score([1, 2, 1], [[0.7, 0.2, 0.1], [0.2, 0.7, 0.1], [0.6, 0.3, 0.1]])


def test_a_tie_counts_as_an_outcome_of_a_half(rng):
    p, y = rng.random(900), rng.choice([0, 0.5, 1], 900)
    columns = {"groups": p > 0.5, "times": np.arange(900) // 9, "ties": "half"}
    for found in (hc.audit(y, p, **columns), hc.Summary().update(y, p, **columns).audit()):
        assert [found.brier, found.base_rate, found.uncertainty] == pytest.approx(
            [np.mean((p - y) ** 2), y.mean(), y.var()]
        )
        assert (
            found.rows == sum(group.rows for group in found.groups) == sum(each.rows for each in found.periods) == 900
        )
    assert hc.audit(y, p, ties="drop").brier == pytest.approx(hc.brier_score(y[y != 0.5], p[y != 0.5]))
    assert hc.Monitor().update([0.5] * 500, [0.9] * 500, ties="half").alarm
    assert hc.Recalibrator(seed=0).replay([0.9] * 2000, [0.5] * 2000, ties="half")[-500:].mean() == pytest.approx(
        0.5, abs=0.05
    )


def test_a_frames_column_names_count():
    fraud = np.array([0.9, 0.2, 0.1, 0.6, 0.3])
    frame = pd.DataFrame({"fraud": fraud, "ok": 1 - fraud})
    y = np.array(["fraud", "ok", "ok", "fraud", "ok"])
    assert hc.brier_score(y, frame) == pytest.approx(0.062)
    numbered = frame.set_axis([1, 0], axis=1)
    assert hc.brier_score(y == "fraud", numbered, classes=[1, 0]) == pytest.approx(0.062)
    mistakes = [
        lambda: hc.brier_score(y, frame, pos_label="fraud"),
        lambda: hc.brier_score(y, frame, classes=["ok", "fraud"]),
        lambda: hc.brier_score(y == "fraud", numbered),
        lambda: hc.compare(y == "fraud", {"only": numbered}),
        lambda: hc.Recalibrator().replay(numbered, y == "fraud"),
        lambda: hc.Decision([[1, 0], [0, 1]]).act(numbered),
        lambda: hc.Platt().fit(frame, y).predict(frame[["ok", "fraud"]]),
    ]
    for mistake in mistakes:
        with pytest.raises(hc.InputError, match=r"pass p\["):
            mistake()


def test_columns_that_look_reversed_are_called_so():
    p, y = [[0.9, 0.1], [0.2, 0.8], [0.7, 0.3], [0.4, 0.6]] * 50, [1, 0, 1, 0] * 50
    with pytest.raises(hc.InputError, match="look reversed"):
        hc.audit(y, p)
    assert "look reversed" in hc.audit(y, [each[1] for each in p]).verdict


def test_no_column_of_a_score_is_lost(rng):
    scores = rng.normal(size=(50, 2))
    with pytest.raises(hc.InputError, match="two columns"):
        hc.Platt(scale="score").fit(scores, scores[:, 0] > 0)
    with pytest.raises(hc.InputError, match="two columns"):
        hc.RentOrBuy(price=1).fit(scores, rng.random(50))


def test_seven_is_one_key_and_one_group_however_it_is_written(run):
    book = hc.Ledger.create("a.db", hc.Recalibrator(groups="shop"))
    book.forecast_many([7.0, 8.0], [0.5, 0.5], groups=[7, 7.0])
    forecast = ("ledger", "forecast", "a.db", saved("key,p,shop/7.0,.5,7/9.0,.5,7.0"), "--key", "key", "--prob", "p")
    assert run.json(*forecast, "--out", "b.csv")["new"] == 1
    assert book.observe_many([9, "8.0", "7"], [1, 1, 0]).new == 3
    assert len(book.status().forecaster.groups) == 1
    assert len(hc.audit([0, 1, 1], [0.5] * 3, groups=[7, 7.0, "7"]).groups) == 1
    assert len(hc.Summary().update([0], [0.5], groups=[7]).update([1], [0.5], groups=["7"]).audit().groups) == 1


def test_slips_in_the_scale_and_the_order_of_columns_are_caught(run):
    american = saved("p,y/+150,1/-200,1/+300,0/+120,0")
    assert "American odds" in run.error("audit", american, *ONE.split(), "--scale", "odds", "--drop-bad")
    fractions = saved("p,y" + "/0.3,0/0.6,1" * 20)
    assert "never above 1%" in run.error("audit", fractions, *ONE.split(), "--scale", "percent")
    run("fit", saved("H,D,A,y" + "/.7,.2,.1,H/.2,.7,.1,D/.1,.2,.7,A" * 9), *THREE.split(), "--out", "m.json")
    swapped = ["--prob", "A", "--prob", "D", "--prob", "H"]
    assert "in that order" in run.error("apply", "m.json", "a.csv", *swapped, "--out", "b.csv")


def test_a_two_digit_year_in_front_is_not_taken_for_a_day(run):
    options = [
        "audit",
        saved("p,y,day" + "".join(f"/.5,{day % 2},24-01-{day:02}" for day in range(1, 29))),
        *ONE.split(),
    ]
    assert "--date-order ymd" in run.error(*options, "--issued-at", "day")
    assert run.json(*options, "--issued-at", "day", "--date-order", "ymd")["periods"][0]["start"] > "2023-12-24"


def test_files_are_read_in_the_order_of_their_numbers(run):
    for month in (2, 10):
        Path(f"log/month={month}").mkdir(parents=True)
        pd.DataFrame({"p": [0.5], "y": 1, "x": np.inf if month == 2 else np.nan}).to_parquet(f"log/month={month}/a.pq")
    run("decide", "log", "--prob", "p", "--cost", "a=0,1", "--cost", "b=1,0", "--out", "out.jsonl")
    rows = [json.loads(line, parse_constant=pytest.fail) for line in Path("out.jsonl").read_text().splitlines()]
    assert [(row["month"], row["x"]) for row in rows] == [("2", "inf"), ("10", None)]
