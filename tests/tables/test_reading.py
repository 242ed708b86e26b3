import gzip
import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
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
        "March\n    p   y\n-----  --\n  0.2   0\n\n  0.6   1\n0.90    1\n",
        'p\ty\tnote\n0.2\t0\t"\n0.6\t1\t"5 inch\n0.9\t1\tx\n',
        'p,y,note\n0.2,0,"two\nlines, and, commas"\n0.6,1,5" nail\n0.9,1,\n',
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
    run("backtest", "a.csv", *AUDIT, "--issued-at", "at", "--known-at", "known", "--out", "b.csv", *options)
    return pd.read_csv("b.csv").sort_values("p").forecast.tolist()


@pytest.fixture
def dated(rng):
    at = pd.Timestamp("2024-01-25") + pd.to_timedelta(rng.integers(0, 30 * 24, 60), "h")
    return pd.DataFrame(
        {"p": rng.random(60), "y": rng.integers(2, size=60), "at": at, "known": at + pd.Timedelta("26h")}
    )


@pytest.mark.parametrize(
    "spelling",
    [
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S+02:00",
        "%a, %d %b %Y %H:%M GMT",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%B %dth, %Y at %I:%M:%S %p",
        "%Y%m%d%H%M",
    ],
)
def test_neither_the_spelling_of_dates_nor_the_order_of_rows_matters(run, dated, spelling, monkeypatch):
    expected = replayed(run, dated)
    monkeypatch.setattr(table, "BATCH_CELLS", 1)
    spelled = dated.assign(**{name: dated[name].dt.strftime(spelling) for name in ("at", "known")})
    assert replayed(run, spelled[::-1]) == expected


def test_an_ambiguous_day_and_month_is_an_error_with_a_cure(run):
    frame = FRAME.assign(at=["01/02/2024", "02/01/2024", "03/01/2024"], known="05/05/2024")
    frame.to_csv("a.csv", index=False)
    assert "--date-order" in run.error("backtest", "a.csv", *AUDIT, "--issued-at", "at", "--delay=0")
    assert np.isfinite(replayed(run, frame, "--date-order", "dmy")).all()


def test_offsets_count(run, dated):
    east = dated.assign(known=(dated.known + pd.Timedelta("5h30min")).dt.strftime("%Y-%m-%dT%H:%M:%S+05:30"))
    west = dated.assign(known=(dated.known - pd.Timedelta("8h")).dt.strftime("%d %b %Y %H:%M -0800"))
    assert replayed(run, east) == replayed(run, west) == replayed(run, dated)


def test_dates_written_as_numbers(run, dated):
    days = dated.assign(at=dated["at"].dt.floor("D"), known=dated.known.dt.floor("D"))
    compact = days.assign(**{name: days[name].dt.strftime("%Y%m%d") for name in ("at", "known")})
    expected = replayed(run, days, "--settle-after", "7d")
    assert replayed(run, compact, "--settle-after", "7d") == replayed(run, compact, "--settle-after", "7") == expected
    counted = days.assign(**{name: 20240120 + (days[name] - days["at"].min()).dt.days for name in ("at", "known")})
    assert replayed(run, counted, "--settle-after", "7") == expected


@pytest.mark.parametrize(("rows", "later"), [(300, ""), (300, '7"'), (300, '"a"'), (600_000, "")])
def test_a_quote_never_swallows_rows(run, rows, later):
    notes = [""] * rows
    notes[99], notes[200] = '"5 inch', later
    Path("a.csv").write_text("p,y,note\n" + "".join(f"0.5000000000,1,{note}\n" for note in notes))
    assert "line 101 has a quote" in run.error("audit", "a.csv", *AUDIT)


def test_archives_and_feather(run):
    for compression in ("zstd", "bz2"):
        with pa.output_stream(f"a.{compression}", compression) as stream:
            stream.write(CLEAN.encode())
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("logs/a.csv", CLEAN)
        archive.writestr("__MACOSX/logs/._a.csv", "")
    FRAME.to_feather("a.feather")
    for source in ("a.zstd", "a.bz2", "a.zip", "a.feather"):
        assert run.json("audit", source, *AUDIT)["brier"] == pytest.approx(0.07)


def test_a_folder_gives_columns_but_overrides_none(run):
    for shop, rows in {"a%20b": FRAME[:1], "c": FRAME[1:]}.items():
        Path(f"out/p=0.3/shop={shop}").mkdir(parents=True)
        rows.to_parquet(f"out/p=0.3/shop={shop}/part-0.parquet")
    Path("out/_SUCCESS").touch()
    Path("out/.part-0.crc").write_text("x")
    for source in ("out", "out/**/*.parquet"):
        found = run.json("audit", source, *AUDIT, "--groups", "shop")
        assert found["brier"] == pytest.approx(0.07)
        assert {group["label"] for group in found["groups"]} == {"a b", "c"}


@pytest.mark.parametrize("kind", ["parquet", "jsonl"])
@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"at": 1.7e9}, "has no column 'y'"),
        ({"at": 1.7e12, "y": 1}, "different units"),
        ({"at": "2024-01-01", "y": 1}, "plain numbers in 0."),
    ],
)
def test_files_that_disagree_are_refused(run, kind, second, message):
    for name, frame in enumerate([FRAME.assign(at=1.7e9), FRAME[["p"]].assign(**second)]):
        frame.to_parquet(f"{name}.{kind}") if kind == "parquet" else frame.to_json(
            f"{name}.{kind}", orient="records", lines=True
        )
    assert message in run.error("audit", f"*.{kind}", *AUDIT, "--issued-at", "at", "--drop-bad")


def test_each_file_has_its_own_unit_of_duration(run, rng):
    minutes = pd.Series(pd.to_timedelta(rng.integers(1, 60, 200), "min"))
    for name, part in {
        "all": minutes,
        "p1": minutes[:100].dt.as_unit("s"),
        "p2": minutes[100:].dt.as_unit("ns"),
    }.items():
        pd.DataFrame({"idle": part}).to_parquet(f"{name}.parquet", index=False)
    options = ("--duration", "idle", "--unit", "minutes", "--price", 20)
    assert run.json("rent-or-buy", "p*.parquet", *options) == run.json("rent-or-buy", "all.parquet", *options)


@pytest.mark.parametrize("error", ["#DIV/0!", "#N/A"])
def test_an_excel_error_is_a_bad_cell(run, error):
    FRAME.assign(y=[0, error, 1]).to_excel("a.xlsx", index=False)
    assert f"row 3, column 'y' is '{error}" in run.error("audit", "a.xlsx", *AUDIT)


def test_an_empty_json_lines_file_is_a_day_without_rows(run):
    Path("a.jsonl").touch()
    run("ledger", "init", "a.db")
    assert (
        run.json("ledger", "forecast", "a.db", "a.jsonl", "--key", "k", "--prob", "p", "--out", "b.jsonl")["new"] == 0
    )
    assert (
        run.json("ledger", "observe", "a.db", "a.jsonl", "--key", "k", "--outcome", "y", "--known-at", "at")["new"] == 0
    )


def test_two_spellings_of_a_group_are_warned_of(run):
    FRAME.assign(shop=["Café", "Cafe\u0301", "CAFÉ"]).to_csv("a.csv", index=False)
    found = run("audit", "a.csv", *AUDIT, "--groups", "shop")
    assert "both 'Café' and 'CAFÉ'" in found.stderr
