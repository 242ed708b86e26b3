"""`hedgecast ledger`: the steps of a daily job. Each is one transaction, and is safe to run again."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import typer

from hedgecast.cli.command import Result
from hedgecast.cli.forecasters import Forecasting, compact_times, forecast_columns
from hedgecast.cli.options import (
    File,
    IssuedAt,
    Labels,
    OtherModels,
    OtherScale,
    Outcome,
    Prefix,
    Prob,
    ProbabilityScale,
    Reading,
    SettleAt,
    Stakes,
    option,
)
from hedgecast.cli.reading import accounting, batches, check_targets, note_rows, opened, resolved
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.options import whole
from hedgecast.ledger import history, store
from hedgecast.ledger.ledger import Ledger
from hedgecast.online.forecaster import Forecaster, reseed
from hedgecast.present import blocks_of
from hedgecast.saving import load
from hedgecast.tables import fields
from hedgecast.tables.batches import Fault
from hedgecast.tables.log import Columns, Log
from hedgecast.tables.names import forecast_names
from hedgecast.tables.writing import extending, write_tables

Book = Annotated[Path, typer.Argument(metavar="LEDGER", help="The ledger's file.")]
Key = Annotated[str, option("The column of your own ids, one for each forecast.", "COL")]


def init(
    *,
    ledger: Book,
    model: Annotated[
        Path | None, option("Carry on from a forecaster that `replay --save` wrote.", "FILE", None, "--from")
    ] = None,
    n_classes: Annotated[int, option("The number of outcomes.", "K")] = 2,
    models: Annotated[int, option("How many models' scores each row has.", "N")] = 1,
    scale: ProbabilityScale = "probability",
    seed: Annotated[int | None, option("A seed. By default the draws are fresh, as the promise needs.", "N")] = None,
    forecasting: Forecasting,
    stakes: Stakes,
) -> Result:
    """Start a ledger. If it exists already with these settings, nothing changes."""
    decision = stakes.decision()
    if model and (decision, n_classes, models, scale, forecasting) != (None, 2, 1, "probability", Forecasting()):
        raise InputError("--from brings its own settings: leave out the other options")
    if decision and forecasting.method != "recalibrator":
        raise InputError(f"--method {forecasting.method} takes no decision: run `hedgecast decide` on its forecasts")
    if decision and n_classes == 2:
        n_classes = decision.n_classes
    forecaster = (
        load(model) if model else forecasting.build(whole(n_classes, "--n-classes", 2), decision, scale, seed, models)
    )
    if model and isinstance(forecaster, Forecaster):  # A replay's seed is fixed, and the promise needs a secret one.
        reseed(forecaster, seed)
    exists = ledger.is_file() and ledger.stat().st_size > 0
    if not exists:
        Ledger.create(ledger, forecaster)
    elif repr(found := _forecaster(Ledger(ledger))) != repr(forecaster):
        raise InputError(f"{ledger} exists already, with other settings: {found!r}. Choose another name")
    said = f"{ledger} exists already, with these settings." if exists else f"Started {ledger}, with {forecaster!r}."
    return Result({"ledger": ledger, "created": not exists}, [said])


def forecast(
    *,
    ledger: Book,
    file: File,
    key: Key,
    prob: Prob,
    out: Annotated[Path, option("Write the rows, with their forecasts, to this file.", "FILE")],
    issued_at: IssuedAt = None,
    settle_at: SettleAt = None,
    other_models: OtherModels = None,
    scale: OtherScale = None,
    prefix: Prefix = "",
    reading: Reading,
) -> Result:
    """Issue and store a forecast for each row. A key that has one already gets the same again."""
    book = Ledger(ledger)
    forecaster = _forecaster(book)
    n_classes = forecaster.algorithm.n_classes
    if max(len(prob), 2) != n_classes:
        raise InputError(f"{ledger} has {n_classes} classes: give one --prob for each, or just one for yes or no")
    columns = Columns(
        prob,
        (),
        scale or forecaster.scale,
        forecaster.scale,
        by=getattr(forecaster, "groups", None) or (),
        features=getattr(forecaster, "features", None) or (),
        other_models=other_models or (),
        issued_at=issued_at,
        settle_at=settle_at,
        compact=compact_times(forecaster),
    )
    names = forecast_names("forecast", prob, prefix) + ([prefix + "action"] if forecaster.decision else [])
    with opened(file, [key, *columns.names], reading, carry=True, may_be_empty=True) as table:
        log = Log(table, columns, {"key": fields.label(table, key, optional=False)})
        # The ledger commits before the output appears.
        with extending(table, out, names, also_read=[ledger]) as output, book.sessions.open() as session:
            start = session.stream.counts.issued
            for batch in batches(log, "Forecasting"):
                if not len(batch):
                    output.add(batch)
                    continue
                scores = batch["p"] if forecaster.takes_score else None
                times = log.moments(batch["issued_at"])
                forecasts = book.forecast_many(
                    batch["key"],
                    scores,
                    groups=batch["groups"],
                    features=batch["features"],
                    at=times,
                    settle_at=log.moments(batch["settle_at"]),
                )
                output.add(batch, forecast_columns(forecasts, len(prob), forecaster.decision))
            new = session.stream.counts.issued - start
    note_rows(log)
    repeated = table.n_rows - table.n_dropped - log.n_unforecast - new
    said = f"Issued {new:,} forecasts" + f", and {repeated:,} were stored already" * bool(repeated)
    return Result({"new": new, "repeated": repeated} | accounting(log), [f"{said}."], wrote=[out])


def resolve(
    *,
    ledger: Book,
    file: File,
    key: Key,
    outcome: Outcome,
    known_at: Annotated[str | None, option("The time at which each outcome became known.", "COL")] = None,
    labels: Labels,
    reading: Reading,
) -> Result:
    """Store outcomes, and learn from them. A key that was never forecast is a bad row."""
    labels.refuse_halves("a ledger stores each outcome as yes or no")
    book = Ledger(ledger)
    forecaster = _forecaster(book)
    n_classes = forecaster.algorithm.n_classes
    meanings = labels.meanings()
    counts = Counter(new=0, repeated=0, late=0)
    if n_classes > 2 and not meanings.classes:
        meanings = replace(meanings, classes=[str(k) for k in range(n_classes)])
    if len(meanings.classes) not in (0, n_classes):
        raise InputError(f"--classes must name the ledger's {n_classes} classes, in the order of the --prob columns")
    columns = Columns(outcome=outcome, known_at=known_at, meanings=meanings, compact=compact_times(forecaster))
    with opened(file, [key, *columns.names], reading, may_be_empty=True) as table, book.sessions.open() as session:
        log = Log(table, columns, {"key": fields.label(table, key, optional=False)})
        for batch in batches(log, "Resolving"):
            unknown = batch["y"] >= 0
            stored = session.database.outcomes_of(np.asarray(batch["key"]).tolist())
            unknown[[place for place, _, _ in stored]] = False
            rule = f"{ledger} has no forecast with that key (keys are text, so leading zeros count)"
            table.reject(batch, [Fault(unknown, key, rule, may_be_common=True)])
            if len(known := resolved(batch)):
                counts.update(vars(book.observe_many(known["key"], known["y"], at=log.moments(known["known_at"]))))
    extras = {"were stored already": counts["repeated"], "came after their forecast had expired": counts["late"]}
    extras["rows have no outcome yet"] = log.n_unresolved
    extras["are ties, and stay open"] = log.n_tied
    said = "".join(f" {count:,} {what}." for what, count in extras.items() if count)
    return Result(dict(counts) | accounting(log), [f"Stored {counts['new']:,} new outcomes.{said}"])


def status(*, ledger: Book) -> Result:
    """Show open and expired forecasts, calibration before and after, the promised bound and the alarm."""
    found = Ledger(ledger).status()
    return Result(found.to_dict(), blocks_of(found))


def export(*, ledger: Book, out: Annotated[Path, option("A CSV, TSV, JSONL or Parquet file.", "FILE")]) -> Result:
    """Write every forecast, with its score, outcome and times."""
    book = Ledger(ledger)
    check_targets([ledger], out)
    rows = write_tables(out, _exported(book), f"{ledger} has no forecasts yet")
    return Result({"rows": rows, "out": out}, [f"Wrote {rows:,} forecasts to {out}."])


def _forecaster(book: Ledger) -> Forecaster:
    with book.sessions.open(write=False) as session:
        return session.forecaster


def _exported(book: Ledger) -> Iterator[list[tuple[str, Any]]]:
    """The history, a page at a time, as named columns."""
    with book.sessions.open(write=False) as session:
        forecaster = session.forecaster
        present = session.present()
    for page in history.pages(book.path, forecaster, present):
        columns = [("key", pa.array(page.key))]
        labels = {text: json.loads(text) for text in set(page.groups) if text}
        for place, name in enumerate(getattr(forecaster, "groups", None) or ()):
            texts = {text: None if row[place] is None else str(row[place]) for text, row in labels.items()}
            columns.append((name, pa.array([texts[text or ""] for text in page.groups], pa.string())))
        forecasts = store.unpacked(page.forecast)
        if forecaster.takes_score:
            columns += _numbered("score", store.unpacked(page.score))
        columns += _numbered("forecast", forecasts)
        if forecaster.decision:
            columns.append(("action", forecaster.decision.act(forecasts)))
        outcomes = pa.array(page.outcome, pa.int64())
        states = np.select(
            [np.array(page.expired, bool), np.array(outcomes.is_null())], ["expired", "open"], "resolved"
        )
        columns += [("outcome", outcomes), ("state", pa.array(states))]
        dated = forecaster.stream.clock.unit == "dates"
        yield [*columns, ("issued_at", _times(page.issued_at, dated)), ("known_at", _times(page.known_at, dated))]


def _numbered(stem: str, values: Floats) -> list[tuple[str, Any]]:
    each = np.atleast_2d(values.T)
    return list(zip(forecast_names(stem, list(map(str, range(len(each)))), ""), each, strict=True))


def _times(seconds: tuple[float | None, ...], dated: bool) -> Any:
    if not dated:
        return pa.array(seconds, pa.float64())
    return pa.array([time and round(time * 1e6) for time in seconds], pa.int64()).cast("timestamp[us]")
