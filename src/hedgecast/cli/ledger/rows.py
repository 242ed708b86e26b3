"""Files of keyed rows for a ledger. Every bad row is listed, and not only the first."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated

import numpy as np
import typer

from hedgecast.cli.forecasters import compact_times
from hedgecast.cli.options import Labels, Reading, option
from hedgecast.cli.reading import opened
from hedgecast.cli.screen import note
from hedgecast.inputs import InputError
from hedgecast.ledger.database import Access
from hedgecast.ledger.keys import MOST_LISTED, BadRow
from hedgecast.ledger.learner import SAVE_EVERY
from hedgecast.ledger.ledger import Ledger
from hedgecast.ledger.session import Session
from hedgecast.saving import require
from hedgecast.stream.streaming import Streaming
from hedgecast.tables import fields
from hedgecast.tables.batches import Batch
from hedgecast.tables.columns import Columns
from hedgecast.tables.log import Log
from hedgecast.tables.outcomes import Meanings
from hedgecast.tables.quantities import QuantityLog

Book = Annotated[str, typer.Argument(metavar="LEDGER", help="The ledger's file, or its postgresql:// URL.")]
Key = Annotated[str, option("The column of your own ids, one for each forecast.", "COL")]
AllowJump = Annotated[
    bool, option("Confirm a jump in time that would expire most open forecasts.", None, None, "--allow-jump")
]


def outcome_columns(
    forecaster: Streaming, outcome: Sequence[str], labels: Labels, known_at: str | None = None
) -> Columns:
    """Where a file has the outcomes for this forecaster. For a time-out they are durations."""
    meanings = _meanings_for(forecaster, labels)
    return Columns(outcome=outcome, known_at=known_at, meanings=meanings, compact=compact_times(forecaster))


def _meanings_for(forecaster: Streaming, labels: Labels) -> Meanings:
    """What the outcomes in a file mean to this forecaster."""
    if not forecaster.algorithm.kind.is_probability:
        require(labels == Labels(), "a time-out's outcome is a duration, which has no label")
        return Meanings(are_durations=True)
    require(
        not labels.void, "a ledger keeps a void row: give those keys to `hedgecast ledger void`, in place of --void"
    )
    labels.refuse_halves("a ledger stores each outcome as yes or no")
    n_classes = forecaster.algorithm.n_classes
    meanings = labels.meanings()
    if len(meanings.classes) not in (0, n_classes):
        raise InputError(f"--classes must name the ledger's {n_classes} classes, in the order of the --prob columns")
    if n_classes > 2 and not meanings.classes:
        return replace(meanings, classes=[str(k) for k in range(n_classes)])
    return meanings


@contextmanager
def keyed_log(
    file: str | None,
    key: str,
    columns: Columns,
    reading: Reading,
    carry: bool = False,
    labels: Mapping[str, str] | None = None,
) -> Iterator[Log]:
    """Open a file whose batches also hold `key`, and any columns of `labels` under their names. It may have no rows."""
    named = {"key": key, **(labels or {})}
    with opened(file, [*named.values(), *columns.names], reading, carry=carry, may_be_empty=True) as table:
        table.faults = []
        yield Log(table, columns, {name: fields.label(table, column) for name, column in named.items()})


@contextmanager
def storing(book: Ledger, log: Log | QuantityLog, is_saved: bool = False) -> Iterator[Session]:
    """One transaction for a whole file. Without --drop-bad, it stores nothing if any row is bad."""
    # A large file is saved as it goes. It could not be tried again if another writer saved first.
    access = Access.SAVE if is_saved or log.table.n_rows >= SAVE_EVERY else Access.WRITE
    with book.sessions.open(access) as session, refusing_bad_rows(log, "stored", "store"):
        yield session


@contextmanager
def refusing_bad_rows(log: Log | QuantityLog, done: str, do: str) -> Iterator[None]:
    """List the rows that the block finds bad. Without --drop-bad, any of them is an error."""
    try:
        yield
    finally:
        _list_faults(log)
    if log.table.faults and not log.table.dialect.drop_bad:
        count = log.table.n_dropped
        raise InputError(
            f"{count:,} of {log.table.n_rows:,} rows {'are' if count > 1 else 'is'} bad, so nothing was {done}. "
            f"Mend them, or {do} the rest with --drop-bad"
        )


def drop(log: Log | QuantityLog, batch: Batch, key: str, bad: Sequence[BadRow]) -> None:
    """Take the rows that the ledger refused out of a batch."""
    table = log.table
    if bad and table.faults is not None:
        table.faults += [(int(batch.rows[row.place]), key, row.reason) for row in bad]
        table.n_dropped += len(bad)
        table.first_dropped = table.first_dropped or bad[0].reason
        batch.leave_out(np.isin(np.arange(len(batch)), [row.place for row in bad]))


def what_was_issued(new: int, repeated: int) -> str:
    """The sentence that ends a file of forecasts."""
    return f"Issued {new:,} forecasts" + f", and {repeated:,} were stored already" * bool(repeated) + "."


def what_was_stored(new: int, repeated: int, late: int, others: Mapping[str, int] | None = None) -> str:
    """The sentences that end a file of outcomes. `others` counts further rows, by what is to be said of them."""
    extras = {"were stored already": repeated, "came after their forecast had expired": late, **(others or {})}
    return f"Stored {new:,} new outcomes." + "".join(f" {count:,} {what}." for what, count in extras.items() if count)


def what_was_mended(changed: int, unchanged: int, need_rebuild: int) -> str:
    """The sentence that ends a repair."""
    said = f"Changed {changed:,} rows" + f", and {unchanged:,} were so already" * bool(unchanged)
    return (
        said
        + f". {need_rebuild:,} had closed, so run `hedgecast ledger rebuild` to relearn them" * bool(need_rebuild)
        + "."
    )


def _list_faults(log: Log | QuantityLog) -> None:
    for count, (row, column, rule) in enumerate(sorted(log.table.faults or ())):
        # Finding a cell's text takes a pass over the file.
        where = log.table.describe(row, column) if count < MOST_LISTED else f"Row {row + 1:,} of the data"
        is_blank_key = rule.startswith("keys[")
        note(f"{where}: {'a key must be filled in' if is_blank_key else rule}.")
