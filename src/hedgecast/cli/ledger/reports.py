"""The commands that only read a ledger."""

from pathlib import Path
from typing import Annotated

import typer

from hedgecast.cli.command import Result
from hedgecast.cli.ledger.rows import Book
from hedgecast.cli.options import FailOn, Gap, Html, Periods, fails_on, option, parse_age
from hedgecast.cli.reading import check_targets
from hedgecast.ledger.export import tables
from hedgecast.ledger.handle import present_of
from hedgecast.ledger.ledger import Ledger
from hedgecast.saving import replacing
from hedgecast.tables.writing import write_tables
from hedgecast.views.log import log_table

Window = Annotated[str | None, option("Audit only the latest forecasts: rows, or such as 30d.", "AGE")]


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
            "Exit with 1 if learning is stalled, or the forecasts' alarm is on, or the audit's in its first batches.",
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
    return Result(found.to_dict(), exit_code=int(fails), page=(found, html))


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
    """Write every forecast, with its inputs, its action, its outcome and its times."""
    book = Ledger(ledger)
    check_targets([Path(ledger)], out)
    pages = (
        list(zip(page.column_names, page.columns, strict=True))
        for page in tables(book.sessions.store, present_of(book))
        if len(page)
    )
    rows = write_tables(out, pages, f"{book.path} has no forecasts yet")
    return Result({"rows": rows, "out": out}, [f"Wrote {rows:,} forecasts to {out}."])
