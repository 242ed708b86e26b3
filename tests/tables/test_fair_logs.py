"""A log gets a true verdict or a refusal, through a file and through a query."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hedgecast as hc
from hedgecast.inputs.features import read_feature
from hedgecast.measure import missing

ONE = ["--prob", "p", "--outcome", "y"]


def write(text, name="a.csv"):
    Path(name).write_text(text.replace("|", "\n") + "\n", encoding="utf-8")
    return name


def refused(run, *args):
    return " ".join(run.error(*args).split())


def misleads(y, p, known):
    stretches = np.arange(len(y)) * missing.STRETCHES // len(y)
    return missing.may_mislead(missing.sums_of(np.where(known, y, -1), p, None, stretches))


@pytest.mark.parametrize(
    ("gap", "chance_known", "least", "most"),
    [
        (0, lambda y, place: 0.7, 0, 0.06),
        (0.1, lambda y, place: 0.7, 0, 0.03),
        (0.1, lambda y, place: place < 0.8, 0, 0),
        (0, lambda y, place: np.where(y, 1, 0.7), 0.97, 1),
        (0, lambda y, place: np.where(y, 0.7, 1), 0.97, 1),
        (0, lambda y, place: y | (place < 0.7), 0.97, 1),
        (0.1, lambda y, place: y | (place < 0.8), 0.97, 1),
    ],
)
def test_how_often_missing_outcomes_are_refused(gap, chance_known, least, most, rng):
    found = []
    for _ in range(200):
        p = rng.beta(2, 4, 5000)
        y = rng.random(len(p)) < p + gap
        found.append(misleads(y, p, rng.random(len(p)) < chance_known(y, np.linspace(0, 1, len(p)))))
    assert least <= np.mean(found) <= most


@pytest.mark.parametrize(
    "command",
    [
        "audit",
        "fit --out m.json",
        "compare --prob q",
        "audit --trials n",
        "backtest --delay 9 --save m.json",
        "decide --cost a=0,4 --cost b=1,1",
    ],
)
def test_every_command_refuses_early_yeses(command, run, rng):
    p = rng.uniform(0.1, 0.6, 4000)
    y = rng.random(len(p)) < p
    pd.DataFrame({"p": p, "q": p / 2, "n": 1, "y": np.where(y | (np.arange(len(p)) < 2400), y, np.nan)}).to_csv("a.csv")
    assert "not shown to be like them" in refused(run, *command.split()[:1], "a.csv", *ONE, *command.split()[1:])
    assert not Path("m.json").exists()


def test_a_one_sided_log_gets_no_verdict_and_no_map(run):
    file = write("p,y" + "|0.7,1" * 28 + "|0.3,1" * 12)
    found = run.json("audit", file, *ONE)
    assert (found["conclusion"], found["miscalibrated"]) == ("cannot tell", False)
    assert "one-sided" in found["verdict"]
    assert "the log is one-sided" in hc.audit([1] * 40, [0.6] * 40).to_html()
    assert "one-sided" in refused(run, "fit", file, *ONE, "--out", "m.json")
    assert not Path("m.json").exists()


@pytest.mark.parametrize("hides", [(), "block"])
def test_an_export_with_expired_or_hidden_rows_is_refused(hides, run, rng):
    decision = hc.Decision.from_costs({"allow": [0, 10], "block": [4, 4]}, hides=hides)
    options = {} if hides else {"settle_after": 10, "on_expiry": 0}
    book = hc.Ledger.create("book.db", hc.Recalibrator(decision=decision, seed=0, **options))
    p = rng.uniform(0.1, 0.6, 500)
    book.forecast_many(range(500), p)
    book.observe_many([0, 1, 2], [1, 0, 1])
    run("ledger", "export", "book.db", "--out", "a.csv")
    assert "ledger status" in refused(run, "audit", "a.csv", "--prob", "forecast", "--outcome", "outcome")


@pytest.mark.parametrize("rows", ["A,0,0.8|B,1,0.8", "True,1,0.8|False,0,0.8"])
def test_predictions_that_share_no_label_with_the_outcomes_are_refused(rows, run):
    file = write(f"answer,y,p|{rows}")
    assert "share no label" in refused(run, "fit", file, *ONE, "--predicted", "answer", "--out", "m.json")


@pytest.mark.parametrize("positive", [[], ["--positive", "fraud"]])
def test_of_two_named_columns_the_verdict_says_which(positive, run):
    file = write(".pred_fraud,.pred_legit,class" + "|0.4,0.6,fraud" * 4 + "|0.4,0.6,legit" * 36)
    found = run.json("audit", file, "--prob", ".pred_fraud", "--prob", ".pred_legit", "--outcome", "class", *positive)
    assert found["mean_forecast"] == pytest.approx(0.4 if positive else 0.6)
    assert ("'fraud'" if positive else "'legit'") in found["verdict"]
    assert f"30 points too {'high' if positive else 'low'}" in found["verdict"]


@pytest.mark.parametrize("extra", ["", "--positive yes", "--weight w --issued-at t"])
def test_rows_that_are_left_out_are_not_checked(extra, run):
    file = write("p,y,w,t|0.8,yes,1,2025-01-01|0.3,no,1,2025-01-02|,412,,|,blue,1,|0.5,,,")
    found = run.json("audit", file, *ONE, *extra.split())
    assert (found["rows"], found["brier"]) == (2, pytest.approx(0.065))


def test_a_key_with_two_names_and_a_void_outcome(run):
    write("id,y|1,yes|2,no|3,annulled", "b.csv")
    apart = ["--outcomes", "b.csv", "--key", "marketId=id", "--void", "annulled"]
    found = run.json("audit", write("marketId,p|1,0.8|2,0.3|3,0.5"), *ONE, *apart)
    assert (found["rows"], found["rows_void"], found["brier"]) == (2, 1, pytest.approx(0.065))


@pytest.mark.parametrize(
    ("row", "trials", "yeses"), [("100,0.1,0.12", 100, 12), ('"1,631",0.1,163', 1631, 163), ("300,0.1,12.3%", 300, 37)]
)
def test_rates_and_thousands_among_counts(row, trials, yeses, run):
    found = run.json("audit", write(f"n,p,y|{row}"), *ONE, "--trials", "n")
    assert (found["rows"], found["base_rate"]) == (trials, pytest.approx(yeses / trials))


def test_numbers_past_a_limit_are_refused(run):
    assert "limit" in refused(run, "audit", write("n,p,y" + "|1000000000000000,0.1,5" * 20_000), *ONE, "--trials", "n")
    hc.Ledger.create("book.db", hc.Recalibrator())
    assert "limit" in refused(run, "ledger", "rebuild", "book.db", "--without", "9" * 20)


@pytest.mark.parametrize("rows", ['"[0.8, 0.2]",1|"[0.3, 0.7]",0', "0.2,0.4|0.3,-1.5|0.6,2.5"])
def test_a_list_in_a_cell_or_a_measurement_names_the_recipe(rows, run):
    assert "has a recipe" in refused(run, "audit", write(f"p,y|{rows}"), *ONE)


@pytest.mark.parametrize("column", [[True, 1, 2.5], np.array([True, 1, 2.5], object)])
def test_true_is_not_one_in_a_feature(column):

    assert np.isnan(read_feature(column, "x").numbers).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("p,y,t|0.2,0,01/02/2025|0.7,1,03/10/2025", "--issued-at t --date-order mdy"),
        ("p;y;n|0,2;300;2.000|0,7;3.000;4.000", "--trials n --decimal comma"),
        ("p,y,n|0.2,3,2.000|0.7,30,4.000", "--trials n --decimal comma"),
        ("Results||P;Y|0,2;no||0,7;yes", ""),
        ("p,y,g|0.2,0,007|0.7,1,7", "--groups g"),
    ],
)
def test_a_query_gives_what_its_file_does(text, options, run):
    expected = run.json("audit", write(text), *ONE, *options.split())
    assert run.json("audit", "--query", "SELECT * FROM 'a.csv'; -- all", *ONE, *options.split()) == expected


def test_a_query_is_refused_where_its_file_would_be(run):
    write("p,y,t|0.2,0,01/02/2025|0.7,1,03/10/2025")
    timed = ["audit", *ONE, "--issued-at", "t", "--query"]
    assert "--date-order" in refused(run, *timed, "FROM 'a.csv'")
    assert "all_varchar" in refused(run, *timed, "FROM read_csv('a.csv')", "--date-order", "mdy")
    assert "2 columns called 'p'" in refused(run, "audit", *ONE, "--query", "SELECT p, 1 - p AS p, y FROM 'a.csv'")


def test_a_query_may_name_its_file_in_any_way(run):
    write("p,y,t|0.2,0,01/02/2025|0.7,1,03/10/2025")
    found = run.json("audit", *ONE, "--issued-at", "t", "--date-order", "mdy", "--query", "select * from a.csv")
    assert found["last_issued_at"].startswith("2025-03-10")
    assert run.json("audit", *ONE, "--query", "SELECT a.p, a.y, filename FROM 'a.csv'")["rows"] == 2


def test_a_sum_in_a_query_is_a_number(run, rng):
    size = rng.integers(1000, size=6000)
    pd.DataFrame({"p": 0.4, "y": rng.random(6000) < 0.4 + 0.22 * (size > 800), "a": size}).to_csv(
        "a.csv", index_label="id"
    )
    query = "SELECT p, y, sum(a) AS total FROM 'a.csv' GROUP BY id, p, y ORDER BY id"
    assert "total is above" in run.json("audit", *ONE, "--feature", "total", "--query", query)["verdict"]


def test_dates_as_numbers_are_refused_where_an_age_is_set(tmp_path):
    def forecaster():
        return hc.Recalibrator(settle_after=7)

    calls = [
        lambda: forecaster().forecast(0.5, at=20240131),
        lambda: forecaster().replay([0.5] * 2, [0, 1], issued_at=[20240131, 20240201]),
        lambda: hc.Ledger.create(tmp_path / "book", forecaster()).forecast("a", 0.5, at=20240131),
    ]
    for call in calls:
        with pytest.raises(hc.InputError, match="20240131"):
            call()
