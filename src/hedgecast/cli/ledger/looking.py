"""The commands that only read a ledger."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import typer

from hedgecast.cli.command import Result
from hedgecast.cli.ledger.rows import Book
from hedgecast.cli.options import FailOn, Gap, Html, Periods, fails_on, option, parse_age
from hedgecast.cli.reading import check_targets
from hedgecast.inputs.arrays import Floats
from hedgecast.ledger import history
from hedgecast.ledger.database import unpacked
from hedgecast.ledger.ledger import Ledger
from hedgecast.present import blocks_of
from hedgecast.present.ledgers import log_table
from hedgecast.saving import replacing
from hedgecast.tables.names import forecast_names
from hedgecast.tables.writing import write_tables

Window = Annotated[str | None, option("Audit only the latest forecasts: rows, or such as 30d.", "AGE")]
EXPORTED = (
    "key",
    "groups",
    "score",
    "forecast",
    "outcome",
    "void",
    "issued_at",
    "known_at",
    "version",
    "batch",
    "outcome_batch",
    "amounts",
)
STATES = ["void", "expired", "open"]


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
        forecaster = session.learner.forecaster
        present = session.learner.present()
    for page in history.pages(book.sessions.store, forecaster, present, *EXPORTED):
        columns = [("key", pa.array(page["key"]))]
        labels = {text: json.loads(text) for text in set(page["groups"]) if text}
        for place, name in enumerate(getattr(forecaster, "groups", None) or ()):
            texts = {text: None if row[place] is None else str(row[place]) for text, row in labels.items()}
            columns.append((name, pa.array([texts[text or ""] for text in page["groups"]], pa.string())))
        forecasts = unpacked(page["forecast"])
        if forecaster.takes_score:
            columns += _numbered("score", unpacked(page["score"]))
        columns += _numbered("forecast", forecasts)
        if forecaster.decision:
            columns.append(
                ("action", forecaster.decision.act(forecasts, data=history.data_in(page, forecaster.decision)))
            )
        outcomes = pa.array(page["outcome"], pa.int64())
        is_void = unpacked(page["void"]) == 1
        states = np.select([is_void, np.asarray(page["expired"]), np.array(outcomes.is_null())], STATES, "resolved")
        columns += [("outcome", outcomes), ("state", pa.array(states))]
        dated = forecaster.stream.clock.unit == "dates"
        columns += [(name, _times(page[name], dated)) for name in ("issued_at", "known_at")]
        columns.append(("version", pa.array(page["version"], pa.string())))
        yield columns + [(name, pa.array(page[name], pa.int64())) for name in ("batch", "outcome_batch")]


def _numbered(stem: str, values: Floats) -> list[tuple[str, Any]]:
    each = np.atleast_2d(values.T)
    return list(zip(forecast_names(stem, list(map(str, range(len(each)))), ""), each, strict=True))


def _times(seconds: Sequence[float | None], dated: bool) -> Any:
    if not dated:
        return pa.array(seconds, pa.float64())
    return pa.array([time and round(time * 1e6) for time in seconds], pa.int64()).cast("timestamp[us]")
