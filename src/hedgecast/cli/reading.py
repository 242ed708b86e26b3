"""Opening a user's log, and accounting for every row of it."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hedgecast.cli.options import Reading
from hedgecast.cli.screen import note, tracked
from hedgecast.inputs import InputError
from hedgecast.inputs.labels import Coded, crossed
from hedgecast.inputs.times import show
from hedgecast.tables.batches import Batch
from hedgecast.tables.log import Columns, Log
from hedgecast.tables.table import Dialect, Table, open_table
from hedgecast.tables.writing import check_target


@contextmanager
def opened(
    file: str, names: list[str], reading: Reading, *, carry: bool = False, may_be_empty: bool = False
) -> Iterator[Table]:
    """Open a file that has the columns `names`. With `carry`, its other columns are kept for writing out."""
    with open_table(file, names, Dialect(**dataclasses.asdict(reading)), carry) as table:
        if not (table.n_rows or may_be_empty):
            raise InputError(f"{table.name} has no rows")
        yield table
    if table.n_dropped:
        note(f"Left out {table.n_dropped:,} bad rows of {table.n_rows:,}. The first: {table.first_dropped}.")


@contextmanager
def open_log(
    file: str, columns: Columns, reading: Reading, *, carry: bool = False, in_order: bool = True
) -> Iterator[Log]:
    """Open a log, and say afterwards what became of its rows."""
    with opened(file, columns.names, reading, carry=carry) as table:
        log = Log(table, columns, in_order=in_order)
        yield log
    note_rows(log)


def note_rows(log: Log) -> None:
    """Say which rows were treated in a way of their own."""
    fate = "each counts as half a yes" if log.columns.meanings.ties == "half" else "are in no figure"
    counts = {
        "have no forecast, and are left out": log.n_unforecast,
        "have no outcome yet, and are in no figure": log.n_unresolved,
        "have not reached their deadline, and are in no figure": log.n_unsettled,
        f"are ties, and {fate}": log.n_tied,
    }
    for what, count in counts.items():
        if count:
            note(f"{count:,} of {log.table.n_rows:,} rows {what}.")
    if log.margin is not None:
        note(f"The odds hold a margin of {log.margin:.1%} on average, which was taken out of each row in proportion.")


def batches(log: Log, doing: str) -> Iterator[Batch]:
    """A log's batches, with a progress bar."""
    return tracked(log, log.table.n_rows, doing)


def resolved(batch: Batch) -> Batch:
    """The rows of a batch that have an outcome."""
    known = batch["y"] >= 0
    return batch if known.all() else batch.take(known)


def as_read(log: Log) -> dict[str, Any]:
    """The arguments that tell the library what a log's outcomes are, so that it need not wonder."""
    if log.columns.width > 2:
        return {"classes": range(log.columns.width)}
    return {"ties": "half" if log.columns.meanings.ties == "half" else None}


def crossed_groups(batch: Batch) -> Coded | None:
    """One label for each row, from all the `--groups` columns."""
    return crossed(list(batch["groups"].values())) if batch["groups"] else None


def require_outcomes(log: Log) -> None:
    """Refuse a log that has been read to its end without a row to judge."""
    if not log.n_judged and log.n_unsettled:
        raise InputError(f"no row of {log.table.name} has both reached its deadline and an outcome: see --as-of")
    if not log.n_judged:
        raise InputError(f"no row of {log.table.name} has an outcome in {log.columns.outcome[0]!r} yet")


def accounting(log: Log) -> dict[str, Any]:
    """What became of the rows. With --drop-bad, those that have no forecast count among the dropped."""
    blanks_dropped = log.n_unforecast * log.table.dialect.drop_bad
    counts: dict[str, Any] = {
        "rows_read": log.table.n_rows,
        "rows_without_outcome": log.n_unresolved,
        "rows_dropped": log.table.n_dropped + blanks_dropped,
        "rows_without_forecast": log.n_unforecast - blanks_dropped,
        "rows_tied": log.n_tied,
    }
    if log.deadline is not None:
        counts["rows_unsettled"] = log.n_unsettled
    if log.span[0] <= log.span[1]:
        first, last = (show(time, "dates" if log.dated else "numbers") for time in log.span)
        counts |= {"first_issued_at": first, "last_issued_at": last}
    return counts if log.margin is None else counts | {"margin": log.margin}


def check_targets(inputs: list[Path], *targets: Path | None) -> None:
    """Refuse, before any work, outputs that would destroy an input or each other."""
    wanted = [path for path in targets if path]
    for path in wanted:
        check_target(path, inputs)
    if len({path.resolve() for path in wanted}) < len(wanted):
        raise InputError(f"the outputs {', '.join(map(str, wanted))} need a name each")
