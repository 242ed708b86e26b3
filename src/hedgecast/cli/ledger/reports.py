"""The commands that only read a ledger."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import typer

from hedgecast.cli.command import Result
from hedgecast.cli.ledger.rows import Book, decision_of
from hedgecast.cli.options import FailOn, Gap, Html, Periods, fails_on, option, parse_age
from hedgecast.cli.reading import check_targets
from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.times import as_times
from hedgecast.ledger.ledger import Ledger
from hedgecast.ledger.schema import NO_BATCH, StoredRows
from hedgecast.ledger.status import data_in, pages
from hedgecast.present import blocks_of
from hedgecast.present.ledgers import log_table
from hedgecast.saving import replacing
from hedgecast.stream.settling import UNKNOWN
from hedgecast.tables.names import forecast_names
from hedgecast.tables.writing import write_tables

Window = Annotated[str | None, option("Audit only the latest forecasts: rows, or such as 30d.", "AGE")]
EXPORTED = [name for name in StoredRows.columns if name not in ("id", "expired", "features")]


def status(
    *,
    ledger: Book,
    window: Window = None,
    period: Periods = None,
    tolerance: Gap = None,
    html: Html = None,
    fail_on: FailOn = None,
    fail_on_alarm: Annotated[
        bool,
        option(
            "Exit with 1 if the forecasts' alarm is on, or the audit's in its first batches.",
            None,
            None,
            "--fail-on-alarm",
        ),
    ] = False,
) -> Result:
    """Show the counts, the promised bound, the alarms, and calibration by period, group and version."""
    check_targets([Path(ledger)], html)
    found = Ledger(ledger).status(window=parse_age(window, "--window"), period=period, tolerance=tolerance)
    fails = (fail_on_alarm and found.needs_a_person) or fails_on(found.conclusion, fail_on)
    return Result(found.to_dict(), blocks_of(found), exit_code=int(fails), page=(found, html))


def metrics(
    *,
    ledger: Book,
    window: Window = None,
    out: Annotated[Path | None, option("Write to this file, whole or not at all.", "FILE")] = None,
) -> Result:
    """Write the status in Prometheus's text format."""
    check_targets([Path(ledger)], out)
    text = Ledger(ledger).metrics(window=parse_age(window, "--window"))
    if out:
        with replacing(out) as draft:
            draft.write_bytes(text.encode())
    return Result({"metrics": text}, [], wrote=[out], verbatim="" if out else text)


def log(*, ledger: Book) -> Result:
    """List the batches, the repairs, the retrainings and the acknowledged alarms."""
    entries = Ledger(ledger).log()
    return Result({"entries": entries}, [log_table(entries) if entries else "The log is empty."])


def copy(
    *, ledger: Book, target: Annotated[str, typer.Argument(metavar="TO", help="A new file, or a PostgreSQL URL.")]
) -> Result:
    """Copy a whole ledger, to back it up or to move it to the other store."""
    found = Ledger(ledger).copy_to(target)
    return Result({"ledger": found.path}, [f"Copied the ledger to {found.path}. The original is left as it is."])


def export(*, ledger: Book, out: Annotated[Path, option("A CSV, TSV, JSONL or Parquet file.", "FILE")]) -> Result:
    """Write every forecast, with its score, outcome and times."""
    book = Ledger(ledger)
    check_targets([Path(ledger)], out)
    rows = write_tables(out, _exported(book), f"{book.path} has no forecasts yet")
    return Result({"rows": rows, "out": out}, [f"Wrote {rows:,} forecasts to {out}."])


def _exported(book: Ledger) -> Iterator[list[tuple[str, Any]]]:
    """The history, a page at a time, as named columns."""
    with book.sessions.open(write=False) as session:
        present = session.learner.present()
    forecaster = present.forecaster
    algorithm = forecaster.algorithm
    for stored in pages(book.sessions.store, present, *EXPORTED):
        columns = [("key", pa.array(stored.key))]
        for name, coded in (stored.labels(algorithm) or {}).items():
            texts = pa.array([None if label is None else str(label) for label in coded.labels], pa.string())
            columns.append((name, texts.take(coded.codes)))
        if algorithm.takes_score:
            columns += _numbered("score", stored.score)
        columns += _numbered("forecast" if algorithm.gives_probabilities else "buy_time", stored.forecast)
        if decision := decision_of(forecaster):
            columns.append(("action", decision.act(stored.forecast, data=data_in(stored, forecaster))))
        is_silent = stored.outcome == UNKNOWN
        columns.append(("outcome", pa.array(stored.outcome.astype(algorithm.outcome_type), mask=is_silent)))
        states = np.select([stored.void, stored.expired, is_silent], ["void", "expired", "open"], "resolved")
        columns.append(("state", pa.array(states)))
        for name, times in (("issued_at", stored.issued_at), ("known_at", stored.known_at)):
            values = as_times(np.nan_to_num(times), forecaster.stream.clock.unit)
            columns.append((name, pa.array(values, mask=np.isnan(times))))
        columns.append(("version", pa.array(stored.version, pa.string())))
        batches = {"batch": stored.batch, "outcome_batch": stored.outcome_batch}
        yield columns + [(name, pa.array(numbers, mask=numbers == NO_BATCH)) for name, numbers in batches.items()]


def _numbered(stem: str, values: Floats) -> list[tuple[str, Any]]:
    each = np.atleast_2d(values.T)
    return list(zip(forecast_names(stem, list(map(str, range(len(each)))), ""), each, strict=True))
