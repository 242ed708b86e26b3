import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hedgecast.tables import table

CLEAN = "p,y\n0.2,0\n0.6,1\n0.9,1\n"
FRAME = pd.read_csv(io.StringIO(CLEAN))
AUDIT = ["--prob", "p", "--outcome", "y"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff P ; Y \r\n0,2;no\r\n0,6;YES\r\n0,9;yes\r\n",
        "Forecasts, March\n\np\ty\n20%\tFalse\n\n60 %\tTrue\n\t\n90%\ttrue",
        'p|y\r2e-1|-1\r".6"|1\r0.90|1.0\r',
        "sep=;\np;y\n0.2;0;\n0.6;1;\n0.9;1;\n0.5;;\n",
        '{"P": 0.2, "y": false}\n\n{"P": 0.6, "y": true}\n{"P": 0.9, "y": true}\n{"P": 0.1}\n',
    ],
)
def test_text_as_people_save_it(run, text):
    Path("a.txt").write_bytes(text.encode())
    Path("a.gz").write_bytes(gzip.compress(text.encode()))
    for source in ("a.txt", "a.gz", "-"):
        assert run.json("audit", source, *AUDIT, stdin=text.encode())["brier"] == pytest.approx(0.07)


def test_workbooks_parquet_and_globs(run):
    FRAME.to_excel("a.xlsx", startrow=2, index=False)
    FRAME[:1].to_parquet("it's [1].parquet")
    FRAME[["y", "p"]][1:].to_parquet("it's [2].parquet")
    for source in ("a.xlsx", "*.parquet"):
        assert run.json("audit", source, *AUDIT)["brier"] == pytest.approx(0.07)
    assert run.json("audit", "it's [1].parquet", *AUDIT)["rows"] == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("p,y\n", "no rows"),
        ("prob,y\n0.1,0\n", "Its columns are: 'prob', 'y'"),
        ("title\n\np,y\n0.1,0\n\n20,1\n", "row 6, column 'p' is '20'"),
        ("p,y\n0.1,0\n0.2,0.5\n", "--drop-bad"),
        ("p,y\n0.1,fraud\n", "--positive"),
        ("p,y\n0.1,0\n0,2,1\n", "row 3 has 3 cells"),
        ("P,P ,y\n0.1,0.2,0\n", "2 columns called"),
        ("p,y\n0.1,\n", "no row"),
    ],
)
def test_a_refusal_names_its_cause(run, text, message):
    Path("a.csv").write_text(text)
    assert message in run.error("audit", "a.csv", *AUDIT)


def test_every_row_is_accounted_for(run):
    Path("a.csv").write_text("p,y\n0.2,ok\n0.6,Fraud\n0.9,fraud\n0.3,\nhigh,ok\n")
    found = run.json("audit", "a.csv", *AUDIT, "--positive", "fraud", "--drop-bad")
    assert [found[name] for name in ("rows", "rows_read", "rows_without_outcome", "rows_dropped")] == [3, 5, 1, 1]


def replayed(run, frame, *options):
    frame.to_csv("a.csv", index=False)
    run("replay", "a.csv", *AUDIT, "--issued-at", "at", "--known-at", "known", "--out", "b.csv", *options)
    return pd.read_csv("b.csv").sort_values("p").forecast.tolist()


@pytest.fixture
def dated(rng):
    at = pd.Timestamp("2024-01-25") + pd.to_timedelta(rng.integers(0, 30 * 24, 60), "h")
    return pd.DataFrame(
        {"p": rng.random(60), "y": rng.integers(2, size=60), "at": at, "known": at + pd.Timedelta("26h")}
    )


@pytest.mark.parametrize(
    "spelling",
    ["%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d.%m.%Y %H:%M:%S", "%Y-%m-%dT%H:%M:%S+02:00", "%a, %d %b %Y %H:%M GMT"],
)
def test_neither_the_spelling_of_dates_nor_the_order_of_rows_matters(run, dated, spelling, monkeypatch):
    expected = replayed(run, dated)
    monkeypatch.setattr(table, "BATCH_CELLS", 1)
    spelled = dated.assign(**{name: dated[name].dt.strftime(spelling) for name in ("at", "known")})
    assert replayed(run, spelled[::-1]) == expected


def test_an_ambiguous_day_and_month_is_an_error_with_a_cure(run):
    frame = FRAME.assign(at=["01/02/2024", "02/01/2024", "03/01/2024"], known="05/05/2024")
    frame.to_csv("a.csv", index=False)
    assert "--date-order" in run.error("replay", "a.csv", *AUDIT, "--issued-at", "at")
    assert np.isfinite(replayed(run, frame, "--date-order", "dmy")).all()
