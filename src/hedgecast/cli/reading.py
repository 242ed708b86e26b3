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
from hedgecast.tables.log import Columns, Log
from hedgecast.tables.table import Batch, Dialect, Table, open_table
from hedgecast.tables.writing import check_target


@contextmanager
def opened(file: str, names: list[str], reading: Reading, *, may_be_empty: bool = False) -> Iterator[Table]:
    with open_table(file, names, Dialect(**dataclasses.asdict(reading))) as table:
        if not (table.n_rows or may_be_empty):
            raise InputError(f"{table.name} has no rows under its header")
        yield table
    if table.n_dropped:
        note(f"Left out {table.n_dropped:,} bad rows of {table.n_rows:,}. The first: {table.first_dropped}.")


@contextmanager
def open_log(file: str, columns: Columns, reading: Reading, *, in_order: bool = True) -> Iterator[Log]:
    with opened(file, columns.names, reading) as table:
        log = Log(table, columns, in_order=in_order)
        yield log
    if log.n_unresolved:
        note(f"{log.n_unresolved:,} of {table.n_rows:,} rows have no outcome yet, and are in no figure.")


def batches(log: Log, doing: str) -> Iterator[Batch]:
    return tracked(log, log.table.n_rows, doing)


def resolved(batch: Batch) -> Batch:
    """The rows of a batch that have an outcome."""
    known = batch["y"] >= 0
    return batch if known.all() else batch.take(known)


def crossed_groups(batch: Batch) -> Coded | None:
    """One label for each row, from all the `--by` columns."""
    return crossed(list(batch["groups"].values())) if batch["groups"] else None


def require_outcomes(log: Log) -> None:
    if log.n_unresolved + log.table.n_dropped == log.table.n_rows:
        raise InputError(f"no row of {log.table.name} has an outcome in {log.columns.outcome!r} yet")


def accounting(log: Log) -> dict[str, Any]:
    return {
        "rows_read": log.table.n_rows,
        "rows_without_outcome": log.n_unresolved,
        "rows_dropped": log.table.n_dropped,
    }


def check_targets(inputs: list[Path], *targets: Path | None) -> None:
    """Refuse, before any work, outputs that would destroy an input or each other."""
    wanted = [path for path in targets if path]
    for path in wanted:
        check_target(path, inputs)
    if len({path.resolve() for path in wanted}) < len(wanted):
        raise InputError(f"the outputs {', '.join(map(str, wanted))} need a name each")
