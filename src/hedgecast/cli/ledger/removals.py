"""The commands that delete rows. Each says what it will remove, and waits to be confirmed."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from hedgecast.cli.command import Result
from hedgecast.cli.ledger.repairs import Reason
from hedgecast.cli.ledger.rows import Book, Key, drop, keyed_log, refusing_bad_rows
from hedgecast.cli.options import File, Reading, option, parse_moment
from hedgecast.cli.reading import accounting, note_rows
from hedgecast.cli.screen import note
from hedgecast.inputs import InputError
from hedgecast.ledger import erasing, pruning
from hedgecast.ledger.archive import check_room, checked_path
from hedgecast.ledger.database import Access
from hedgecast.ledger.keys import Keys
from hedgecast.ledger.ledger import Ledger
from hedgecast.tables.columns import Columns

MOST_SHOWN = 3

Yes = Annotated[bool, option("Go ahead without asking.", None, None, "--yes")]


def erase(
    *, ledger: Book, file: File = None, key: Key, reason: Reason = None, yes: Yes = False, reading: Reading
) -> Result:
    """Delete all that the ledger has of the keys in a file, for good, and learn again without them."""
    book = Ledger(ledger)
    erasing.sweep_if_due(book.sessions.store)
    with keyed_log(file, key, Columns(), reading) as log, refusing_bad_rows(log, "erased", "erase"):
        if not log.table.n_rows:
            raise InputError(f"{log.table.name} has no rows")
        rows = log.whole()
        known = []
        if len(rows):
            keys = Keys(rows["key"], "keys", drop_bad=True)
            with book.sessions.open(Access.READ) as session:
                ids, dropped = erasing.ids_of(session, keys)
            drop(log, rows, key, dropped)
            known = [text for text, is_good in zip(keys.texts, keys.good, strict=True) if is_good]
    note_rows(log)
    if not known:
        return Result({"erased": 0} | accounting(log), [f"{book.path} has none of those keys."])
    shown = ", ".join(map(repr, known[:MOST_SHOWN])) + ", …" * (len(known) > MOST_SHOWN)
    _confirm(f"This erases {len(ids):,} forecasts ({shown}) from {book.path}, with their outcomes, for good.", yes)
    found = book.erase(known, reason=reason)
    said = (
        f"Erased {found.rows:,} forecasts, and relearned without them. Backups, exports and archives still have them."
    )
    return Result({"erased": found.rows} | accounting(log), [said])


def prune(
    *,
    ledger: Book,
    before: Annotated[str, option("Prune what was issued before this date, or this number.", "TIME")],
    archive: Annotated[Path, option("Move the rows to this new Parquet file.", "FILE")],
    yes: Yes = False,
) -> Result:
    """Move old, closed rows to an archive. The forecaster keeps what it has learned from them."""
    book = Ledger(ledger)
    checked_path(archive)
    moment = parse_moment(before, "--before")
    with book.sessions.open(Access.READ) as session:
        present = session.learner.present()
        old = pruning.old_rows(session.learner, present, moment)
    rest = f" {old.still_open:,} that are as old stay, since they are still open." * bool(old.still_open)
    if not len(old.closed):
        return Result({"pruned": 0, "still_open": old.still_open}, [f"No closed row is from before {before}.{rest}"])
    check_room(archive, len(old.closed))
    _confirm(
        f"This moves {len(old.closed):,} forecasts from before {before} out of {book.path}, to {archive}.{rest}", yes
    )
    found = book.prune(before=moment, archive=archive)
    data = {"pruned": found.rows, "still_open": found.still_open, "archive": archive}
    return Result(data, [f"Pruned {found.rows:,} forecasts."], wrote=[archive])


def _confirm(what: str, is_confirmed: bool) -> None:
    """Say what is about to happen, and stop unless the user agrees."""
    note(what)
    if not is_confirmed and sys.stdin.isatty():
        with suppress(typer.Abort):
            is_confirmed = typer.confirm("Go ahead?", err=True)
    if not is_confirmed:
        raise InputError("nothing was changed. To go ahead, add --yes")
