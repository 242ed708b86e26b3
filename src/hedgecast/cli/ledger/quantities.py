"""The everyday commands, for a ledger of quantiles."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hedgecast.cli.command import Result
from hedgecast.cli.forecasters import compact_times
from hedgecast.cli.ledger.rows import drop, storing, what_was_issued, what_was_mended, what_was_stored
from hedgecast.cli.options import Reading
from hedgecast.cli.quantities import Quantities, accounting, new_columns, new_names, refuse_options
from hedgecast.cli.reading import opened
from hedgecast.ledger.handle import relearn
from hedgecast.ledger.ledger import Ledger
from hedgecast.ledger.results import Observed
from hedgecast.online.quantiles import QuantileRecalibrator
from hedgecast.saving import require
from hedgecast.tables import fields
from hedgecast.tables.quantities import QuantityColumns, QuantityLog
from hedgecast.tables.writing import extending


def forecast(
    book: Ledger,
    forecaster: QuantileRecalibrator,
    file: str | None,
    key: str,
    quantities: Quantities,
    reading: Reading,
    out: Path,
    prefix: str,
    issued_at: str | None,
    settle_at: str | None,
    **options: Any,
) -> Result:
    """`hedgecast ledger forecast`."""
    refuse_options()
    require(quantities, "this ledger forecasts a quantity: give --quantiles, --quantile or --point")
    series = quantities.series or ()
    has_series = any(label is not None and not place for place, label in forecaster.algorithm.groups.numbers)
    require(series or not has_series, "this ledger's forecasts have series: give their columns with --series")
    columns = QuantityColumns(
        labels=[*series, *(forecaster.groups or ())],
        features=forecaster.features or (),
        amounts=forecaster.amount_columns,
        issued_at=issued_at,
        settle_at=settle_at,
        compact=compact_times(forecaster),
    )
    with opened(file, [key, *columns.names], reading, carry=True, may_be_empty=True) as table:
        table.faults = []
        models, _ = quantities.models_in(table, forecaster.levels)
        require(len(models) == 1, "give one model's forecasts")
        log = QuantityLog(table, replace(columns, models=list(models.values())), {"key": fields.label(table, key)})
        with (
            extending(table, out, new_names(forecaster, prefix), also_read=[Path(book.path)]) as output,
            storing(book, log, is_saved=not forecaster.stream.counts.issued) as session,
        ):
            start = session.learner.stream.counts.issued
            added = []
            if len(log.rows):
                found = book.forecast_many(
                    log.rows["key"],
                    log.quantiles(),
                    series=log.named("labels", series),
                    groups=log.named("labels", forecaster.groups or ()),
                    features=log.named("features", columns.features),
                    at=log.times("issued_at"),
                    settle_at=log.times("settle_at"),
                    data=log.named("amounts", columns.amounts),
                    drop_bad=True,
                    **options,
                )
                drop(log, log.rows, key, found.dropped)
                added = [np.delete(column, [row.place for row in found.dropped]) for column in new_columns(found)]
            output.add(log.rows, added)
            new = session.learner.stream.counts.issued - start
    repeated = len(log.rows) - new
    return Result({"new": new, "repeated": repeated} | accounting(log), [what_was_issued(new, repeated)], wrote=[out])


@contextmanager
def outcomes_in(
    forecaster: QuantileRecalibrator,
    file: str | None,
    key: str,
    outcome: list[str],
    reading: Reading,
    known_at: str | None,
) -> Iterator[tuple[QuantityLog, dict[str, Any]]]:
    """The keyed rows of a file that have an outcome, and what became of the others."""
    refuse_options()
    require(len(outcome) == 1, "a quantity has one column of outcomes")
    columns = QuantityColumns((), outcome[0], forecaster.lowest, known_at=known_at, compact=compact_times(forecaster))
    with opened(file, [key, *columns.names], reading, may_be_empty=True) as table:
        table.faults = []
        log = QuantityLog(table, columns, {"key": fields.label(table, key)})
        counts = accounting(log)
        if len(log.rows):
            log.rows = log.rows.take(~np.isnan(log.rows["y"]))
        yield log, counts


def observe(
    book: Ledger,
    forecaster: QuantileRecalibrator,
    file: str | None,
    key: str,
    outcome: list[str],
    reading: Reading,
    known_at: str | None,
    allow_jump: bool,
) -> Result:
    """`hedgecast ledger observe`."""
    found = Observed(0, 0, 0)
    with outcomes_in(forecaster, file, key, outcome, reading, known_at) as (log, counts), storing(book, log) as session:
        if len(log.rows):
            at = log.times("known_at")
            found = book.observe_many(log.rows["key"], log.rows["y"], at=at, allow_jump=allow_jump, drop_bad=True)
            drop(log, log.rows, key, found.dropped)
    if session.is_to_relearn:
        relearn(book)
    counts |= {"new": found.new, "repeated": found.repeated, "late": found.late, "rows_dropped": log.table.n_dropped}
    return Result(counts, [what_was_stored(found.new, found.repeated, found.late)])


def correct(
    book: Ledger,
    forecaster: QuantileRecalibrator,
    file: str | None,
    key: str,
    outcome: list[str],
    reading: Reading,
    reason: str | None,
) -> Result:
    """`hedgecast ledger correct`."""
    with outcomes_in(forecaster, file, key, outcome, reading, None) as (log, counts), storing(book, log, is_saved=True):
        require(len(log.rows), f"no row of {log.table.name} has an outcome")
        found = book.correct(log.rows["key"], log.rows["y"], reason=reason, drop_bad=True)
        drop(log, log.rows, key, found.dropped)
    mended = {"changed": found.changed, "unchanged": found.unchanged, "need_rebuild": found.need_rebuild}
    return Result(mended | counts | {"rows_dropped": log.table.n_dropped}, [what_was_mended(**mended)])
