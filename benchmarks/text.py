"""The commands on a CSV file, against DuckDB on the same file. Both run in this process, so start-up is left out."""

import tempfile
from pathlib import Path

import duckdb
from typer.testing import CliRunner

from benchmarks.harness import SPEED, measured, publish, race, seconds, table, within
from hedgecast.cli import app

ROWS = 3_000_000
JOINED = 10_000_000
COLUMNS = ["--prob", "p", "--outcome", "y"]
SPELLINGS = [
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y-%m-%d",
    "%Y-%m-%d %H:%M:%S.%f+02:00",
    "%d/%m/%Y %H:%M",
    "%m/%d/%y %I:%M:%S %p",
    "%d.%m.%Y",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%B %-dth, %Y at %-I:%M %p",
    "%Y%m%d",
]


def write(path, spelling):
    moments = "TIMESTAMP '2024-01-01' + to_microseconds((random() * 3e13)::BIGINT)"
    rows = f"SELECT range AS id, round(random(), 6) AS p, {moments} AS moment FROM range({ROWS})"
    times = f"strftime(moment, '{spelling}') AS issued, strftime(moment + INTERVAL 2 HOUR, '{spelling}') AS known"
    duckdb.execute(f"COPY (SELECT id, p, (random() < p ** 1.3)::INT AS y, {times} FROM ({rows})) TO '{path}'")


def command(*args):
    def run():
        result = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
        assert result.exit_code == 0, result.output

    return run


def against_duckdb(folder):
    log, out, model = folder / "log.csv", folder / "out.csv", folder / "model.json"
    write(log, SPELLINGS[0])
    command("fit", log, *COLUMNS, "--method", "platt", "--out", model)()
    jobs = {
        "`backtest --issued-at --known-at --out`": (
            command("backtest", log, *COLUMNS, "--issued-at", "issued", "--known-at", "known", "--out", out),
            ("DuckDB reads, sorts, writes", f"COPY (FROM '{log}' ORDER BY issued) TO '{out}'"),
        ),
        "`audit`": (
            command("audit", log, *COLUMNS),
            ("DuckDB groups", f"SELECT floor(p * 3000), count(*), sum(y), sum(p) FROM '{log}' GROUP BY 1"),
        ),
        "`apply`": (
            command("apply", model, log, "--prob", "p", "--out", out),
            ("DuckDB adds a column", f"COPY (SELECT *, p ** 1.3 FROM '{log}') TO '{out}'"),
        ),
    }
    rows = []
    for name, (ours, (peer, query)) in jobs.items():
        times = race(ours, lambda query=query: duckdb.execute(query).fetchall(), repeats=3)
        rows.append(within(name, peer, *times))
    return table(SPEED, rows)


def outcomes_apart(folder):
    """The outcomes are in another order, and one forecast in twenty has none."""
    forecasts, outcomes = folder / "forecasts.csv", folder / "outcomes.csv"
    rows, peaks = [], []
    for name, key in (("numbers", "range"), ("text", "'order-' || range")):
        duckdb.execute(f"COPY (SELECT {key} AS id, round(random(), 6) AS p FROM range({JOINED})) TO '{forecasts}'")
        shuffled = f"SELECT id, (random() < p ** 1.3)::INT AS y FROM '{forecasts}' WHERE random() < 0.95"
        duckdb.execute(f"COPY ({shuffled} ORDER BY random()) TO '{outcomes}'")
        args = ["audit", forecasts, *COLUMNS, "--outcomes", outcomes, "--key", "id"]
        joined = f"'{forecasts}' JOIN '{outcomes}' USING (id)"
        query = f"SELECT floor(p * 3000), count(*), sum(y), sum(p) FROM {joined} GROUP BY 1"
        times = race(command(*args), lambda query=query: duckdb.execute(query).fetchall(), repeats=2)
        rows.append(within(f"`audit --outcomes`, with {name} for keys", "DuckDB joins and groups", *times))
        peaks.append(measured("from hedgecast.cli import main; main()", *args)[1])
    return f"{table(SPEED, rows)}\n\nThe command's memory peaks at {max(peaks):,.0f} MB."


def spellings(folder):
    times = []
    for spelling in SPELLINGS:
        write(folder / "log.csv", spelling)
        times += race(command("audit", folder / "log.csv", *COLUMNS, "--issued-at", "issued"), repeats=2)
    ratio = max(times) / min(times)
    return (
        f"Over {len(times)} spellings of the dates, `audit --issued-at` takes {seconds(min(times))} to "
        f"{seconds(max(times))}. The slowest takes {ratio:.1f}× as long as the fastest."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        publish("text-speed", against_duckdb(Path(scratch)))
        publish("join-speed", outcomes_apart(Path(scratch)))
        publish("date-speed", spellings(Path(scratch)))
