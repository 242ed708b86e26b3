"""Files larger than memory, each command in a process of its own; and Spark."""

import os
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
from pyspark.sql import SparkSession

import hedgecast as hc
from benchmarks.harness import measured, publish, seconds, table
from hedgecast.tables import spark

ROWS = int(float(os.environ.get("ROWS", "2e8")))
COLUMNS = ["--prob", "p", "--outcome", "y"]
GROUP_BY = (
    "import duckdb, sys; duckdb.execute("
    "'SELECT floor(p * 3000), count(*), sum(y), sum(p) FROM read_parquet(?) GROUP BY 1', [sys.argv[1]]).fetchall()"
)


def write(path, rows):
    source = f"SELECT random() AS p, (random() * 1e9)::BIGINT AS at FROM range({rows})"
    duckdb.execute(f"COPY (SELECT p, (random() < p ** 1.3)::TINYINT AS y, \"at\" FROM ({source})) TO '{path}'")
    return path


def command(*args):
    return measured("from hedgecast.cli import main; main()", *args)


def files(folder):
    big, model, out = write(folder / "big.parquet", ROWS), folder / "m.json", folder / "out.parquet"
    turns = [(command("audit", big, *COLUMNS), measured(GROUP_BY, big)) for _ in range(3)]
    (ours, memory), (bare, _) = (min(side) for side in zip(*turns, strict=True))
    verdict = (
        f"A bare DuckDB group-by over the audit's file takes {seconds(bare)}, so the audit takes {ours / bare:.1f}× as "
        "long."
    )
    rows = [["audit", ROWS, ours, memory], ["fit", ROWS, *command("fit", big, *COLUMNS, "--out", model)]]
    for size in (ROWS // 20, ROWS // 4):
        write(big, size)
        rows.append(["apply", size, *command("apply", model, big, "--prob", "p", "--out", out)])
        rows.append(
            [
                "backtest, sorted by time",
                size,
                *command("backtest", big, *COLUMNS, "--issued-at", "at", "--delay=0", "--out", out),
            ]
        )
    cells = [[f"`{name}`", f"{size:,}", seconds(took), f"{peak:.0f}"] for name, size, took, peak in rows]
    return f"{table(['Command', 'Parquet rows', 'Time', 'Peak MB'], cells)}\n\n{verdict}"


def on_spark(folder):
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    path = write(folder / "spark.parquet", ROWS // 10)
    columns = duckdb.execute(f"SELECT y, p FROM '{path}'").fetchnumpy()
    local, rows = hc.Summary().update(columns["y"], columns["p"]).audit().to_dict(), []
    settings = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false", "spark.log.level": "ERROR"}
    for workers in (1, 2):
        with SparkSession.builder.master(f"local[{workers}]").config(map=settings).getOrCreate() as session:
            frame, times = session.read.parquet(str(path)), []
            for _ in range(3):
                start = time.perf_counter()
                found = spark.audit(frame, prob="p", outcome="y").to_dict()
                times.append(time.perf_counter() - start)
        gap = np.max([abs(found[name] - value) for name, value in local.items() if isinstance(value, float)])
        rows.append([workers, f"{ROWS // 10:,}", seconds(min(times)), f"{gap:.0e}"])
    return table(["Workers", "Rows", "Audit time", "Largest gap to the local Summary"], rows)


with tempfile.TemporaryDirectory() as scratch:
    publish("large-files", files(Path(scratch)))
    publish("spark", on_spark(Path(scratch)))
