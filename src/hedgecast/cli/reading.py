"""Opening a user's log, and accounting for every row of it."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hedgecast.cli.options import Apart, Reading
from hedgecast.cli.screen import note, tracked
from hedgecast.inputs import InputError
from hedgecast.inputs.labels import Coded, crossed
from hedgecast.inputs.times import show
from hedgecast.tables.batches import Batch
from hedgecast.tables.columns import Columns
from hedgecast.tables.joining import JoinedTable, Key
from hedgecast.tables.log import Log
from hedgecast.tables.names import SEE_QUERY
from hedgecast.tables.part import Request
from hedgecast.tables.queries import Query
from hedgecast.tables.table import Dialect, Table, table_of, workspace
from hedgecast.tables.writing import check_target

EXCEL_DAYS = (36_526, 51_136)  # From 2000 to 2040.
EXPORT_COLUMNS = ("state", "stamped_at", "outcome_batch")  # These mark a ledger's export.


@contextmanager
def opened(
    file: str | None,
    names: list[str],
    reading: Reading,
    apart: Apart | None = None,
    outcomes: Sequence[str] = (),
    *,
    carry: bool = False,
    may_be_empty: bool = False,
) -> Iterator[Table]:
    """Open a file or a query that has the columns `names`. With `carry`, its other columns are kept for writing out.

    If the outcomes are kept `apart`, the columns of `outcomes` come from there, and so do any that this one lacks.
    """
    if (file is None) == (reading.query is None):
        raise InputError("give FILE, or --query in its place" + ", but not both" * (file is not None))
    source = file if file is not None else Query(str(reading.query))
    dialect = Dialect(**{name: value for name, value in vars(reading).items() if name != "query"})
    with workspace(f"working on {source}") as (database, scratch):

        def read(source: str | Query, wanted: Sequence[str], carry: bool, welcome: Sequence[str] = ()) -> Table:
            request = Request(wanted, carry, dialect.encoding, dialect.sheet, welcome)
            return table_of(source, request, dialect, database, scratch)

        if apart is None or not (apart.outcomes and apart.key):
            table = read(source, names, carry, EXPORT_COLUMNS if outcomes else ())
        else:
            if not outcomes:
                raise InputError("--outcomes needs --outcome, the column in that file")
            keys = list(map(Key.of, apart.key))
            forecasts = read(
                source, [key.in_forecasts for key in keys], carry, [name for name in names if name not in outcomes]
            )
            theirs = [name for name in names if name in outcomes or not forecasts.has(name)]
            answers = read(apart.outcomes, [*(key.in_outcomes for key in keys), *outcomes], False, theirs)
            for name in (name for name in theirs if not answers.has(name)):
                raise InputError(f"neither {forecasts.name} nor {answers.name} has a column {name!r}")
            table = JoinedTable(forecasts, answers, keys, theirs)
            _note_unmatched(table, outcomes[0])
        if not (table.n_rows or may_be_empty):
            raise InputError(f"{table.name} has no rows")
        yield table
    if table.n_dropped:
        note(f"Left out {table.n_dropped:,} bad rows of {table.n_rows:,}. The first: {table.first_dropped}.")


@contextmanager
def open_log(
    file: str | None,
    columns: Columns,
    reading: Reading,
    apart: Apart | None = None,
    *,
    carry: bool = False,
    in_order: bool = True,
) -> Iterator[Log]:
    """Open a log, and say afterwards what became of its rows."""
    with opened(file, columns.names, reading, apart, columns.outcome, carry=carry) as table:
        log = Log(table, columns, in_order=in_order)
        if isinstance(table, JoinedTable) and columns.trials is not None:
            _refuse_shared_counts(table, columns.outcome[0], columns.trials)
        yield log
    note_rows(log)


def _note_unmatched(table: JoinedTable, outcome: str) -> None:
    found = table.unmatched
    answers = table.holder_of(outcome)
    if found.forecasts:
        note(f"{found.forecasts:,} of {table.n_rows:,} rows of {table.name} have a key that is not in {answers.name}.")
    if found.outcomes:
        note(f"{found.outcomes:,} of {answers.n_rows:,} rows of {answers.name} match no forecast, and are left out.")


def _refuse_shared_counts(table: JoinedTable, outcome: str, trials: str) -> None:
    answers = table.holder_of(outcome)
    are_shared = table.n_rows - table.unmatched.forecasts > answers.n_rows - table.unmatched.outcomes
    if are_shared and table.holder_of(trials) is not answers:
        raise InputError(
            f"several rows of {table.name} share a key, and each would be given all its yeses: give a second --key "
            "that tells them apart"
        )


def _refuse_only_the_yeses(log: Log) -> None:
    table = log.table
    is_yes_or_no = log.columns.width <= 2 and log.columns.trials is None and not log.columns.meanings.are_durations
    is_partial = isinstance(table, JoinedTable) and table.unmatched.forecasts
    if is_yes_or_no and is_partial and log.n_judged > 1 and len(log.outcomes_seen) == 1:
        raise InputError(
            "every forecast that was matched has the same outcome. If the outcomes' file lists only the yeses, the "
            f"forecasts that match nothing are the noes: {SEE_QUERY}"
        )


def note_rows(log: Log) -> None:
    """Say which rows were treated in a way of their own."""
    fate = "each counts as half a yes" if log.columns.meanings.ties == "half" else "are in no figure"
    counts = {
        "have no forecast, and are left out": log.n_unforecast,
        "have no outcome yet, and are in no figure": log.n_unresolved,
        "have not reached their deadline, and are in no figure": log.n_unsettled,
        "are void, and are left out": log.n_void,
        f"are ties, and {fate}": log.n_tied,
    }
    for what, count in counts.items():
        if count:
            note(f"{count:,} of {log.table.n_rows:,} rows {what}.")
    if not log.dated and EXCEL_DAYS[0] <= log.span[0] <= log.span[1] <= EXCEL_DAYS[1]:
        note("Warning: the times are read as plain numbers. If they are Excel's day numbers, pass --time-unit excel.")
    if log.margin is not None:
        note(f"The odds hold a margin of {log.margin:.1%} on average, which was taken out of each row in proportion.")


def batches(log: Log, doing: str) -> Iterator[Batch]:
    """A log's batches, with a progress bar."""
    return tracked(log, log.table.n_rows, doing)


def quiet_batches(log: Log, doing: str) -> Iterator[Batch]:
    """The batches that have rows, for a pass whose warnings the real one gives."""
    with warnings.catch_warnings(action="ignore"):
        yield from filter(len, batches(log, doing))


def resolved(batch: Batch) -> Batch:
    """The rows of a batch that have an outcome."""
    known = batch["y"] >= 0
    return batch if known.all() else batch.take(known)


def outcomes_in(batch: Batch) -> Any:
    """A batch's outcomes, or its counts."""
    return batch["y"] if batch["counts"] is None else batch["counts"]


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
    if log.deadline is None:
        _refuse_only_the_yeses(log)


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
    if isinstance(log.table, JoinedTable):
        counts["rows_unmatched"] = log.table.unmatched.forecasts
        counts["outcomes_unmatched"] = log.table.unmatched.outcomes
    if log.columns.meanings.void:
        counts["rows_void"] = log.n_void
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
