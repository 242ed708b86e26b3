"""The steps of a daily job."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from hedgecast.cli.command import Result
from hedgecast.cli.forecasters import Forecasting, action_names, compact_times, forecast_columns
from hedgecast.cli.ledger import quantities as of_quantities
from hedgecast.cli.ledger.rows import (
    AllowJump,
    Book,
    Key,
    drop,
    keyed_log,
    outcome_columns,
    storing,
    what_was_issued,
    what_was_stored,
)
from hedgecast.cli.options import (
    Acting,
    Capacities,
    File,
    IssuedAt,
    Labels,
    OtherModels,
    OtherScale,
    Outcome,
    Prefix,
    ProbabilityScale,
    Reading,
    SettleAt,
    Stakes,
    amount_columns,
    option,
    parse_capacity,
)
from hedgecast.cli.quantities import Amounts, Quantities, refuse_options
from hedgecast.cli.reading import accounting, batches, note_rows, resolved
from hedgecast.inputs import InputError
from hedgecast.inputs.errors import without_passwords
from hedgecast.inputs.options import whole
from hedgecast.ledger.actions import decision_of
from hedgecast.ledger.database import Exists
from hedgecast.ledger.handle import forecaster_of, relearn
from hedgecast.ledger.ledger import Ledger
from hedgecast.online.quantiles import QuantileRecalibrator
from hedgecast.saving import load, require
from hedgecast.stream.streaming import Streaming
from hedgecast.tables.columns import Columns
from hedgecast.tables.names import forecast_names
from hedgecast.tables.writing import extending


def init(
    *,
    ledger: Book,
    model: Annotated[
        Path | None,
        option("Carry on from what `backtest --save` or `rent-or-buy --live --save` wrote.", "FILE", None, "--from"),
    ] = None,
    n_classes: Annotated[int, option("The number of outcomes.", "K")] = 2,
    models: Annotated[int, option("How many models' scores each row has.", "N")] = 1,
    scale: ProbabilityScale = "probability",
    seed: Annotated[int | None, option("A seed. By default the draws are fresh, as the promise needs.", "N")] = None,
    forecasting: Forecasting,
    stakes: Stakes,
    acting: Acting,
    amounts: Amounts,
) -> Result:
    """Start a ledger. If it exists already with these settings, nothing changes."""
    if amounts == Amounts():
        forecaster = chosen_forecaster(model, n_classes, models, scale, seed, forecasting, stakes, acting)
    else:
        require(model is None, "--from brings its own settings: leave out the other options")
        refuse_options()
        forecaster = amounts.forecaster(amounts.levels, forecasting, seed)
    shown = without_passwords(ledger)
    try:
        Ledger.create(ledger, forecaster)
    except Exists:
        if repr(found := forecaster_of(Ledger(ledger))) != repr(forecaster):
            raise InputError(f"{shown} exists already, with other settings: {found!r}. Choose another name") from None
        return Result({"ledger": shown, "created": False}, [f"{shown} exists already, with these settings."])
    return Result({"ledger": shown, "created": True}, [f"Started {shown}, with {forecaster!r}."])


def chosen_forecaster(
    model: Path | None,
    n_classes: int,
    models: int,
    scale: Any,
    seed: int | None,
    forecasting: Forecasting,
    stakes: Stakes,
    acting: Acting,
) -> Any:
    """The forecaster that a file holds, or else that the options describe."""
    decision = stakes.decision(acting.hides)
    if model and (decision, n_classes, models, scale, forecasting, acting) != (
        None,
        2,
        1,
        "probability",
        Forecasting(),
        Acting(),
    ):
        raise InputError("--from brings its own settings: leave out the other options")
    if decision and forecasting.method != "recalibrator":
        raise InputError(f"--method {forecasting.method} takes no decision: run `hedgecast decide` on its forecasts")
    if decision and n_classes == 2:
        n_classes = decision.n_classes
    forecaster = (
        load(model)
        if model
        else forecasting.build(whole(n_classes, "--n-classes", 2), decision, scale, seed, models, acting)
    )
    if model and isinstance(forecaster, Streaming):  # A replay's seed is fixed, and the promise needs a secret one.
        forecaster.reseed(seed)
    return forecaster


def forecast(
    *,
    ledger: Book,
    file: File = None,
    key: Key,
    prob: Annotated[list[str] | None, option("The column of scores, or one for each class.", "COL")] = None,
    out: Annotated[Path, option("Write the rows, with their forecasts, to this file.", "FILE")],
    issued_at: IssuedAt = None,
    settle_at: SettleAt = None,
    other_models: OtherModels = None,
    row_price: Annotated[str | None, option("For a time-out: each row's own price.", "COL")] = None,
    capacity: Capacities = None,
    version: Annotated[str | None, option("The model's version. By default, what `retrained` named.", "NAME")] = None,
    allow_jump: AllowJump = False,
    scale: OtherScale = None,
    prefix: Prefix = "",
    quantities: Quantities,
    reading: Reading,
) -> Result:
    """Issue and store a forecast for each row. A key that has one already gets the same again."""
    book = Ledger(ledger)
    forecaster = forecaster_of(book)
    if isinstance(forecaster, QuantileRecalibrator):
        return of_quantities.forecast(
            book,
            forecaster,
            file,
            key,
            quantities,
            reading,
            out,
            prefix,
            issued_at,
            settle_at,
            version=version,
            allow_jump=allow_jump,
        )
    require(quantities == Quantities(), f"{book.path} forecasts no quantity: start one that does with --level")
    algorithm = forecaster.algorithm
    decision = decision_of(forecaster)
    n_classes = algorithm.n_classes
    prob = prob or []
    if algorithm.kind.is_probability:
        require(prob, "give the column of probabilities with --prob")
        require(not row_price, "--row-price is for a ledger that keeps a time-out")
    if max(len(prob), 2) != n_classes:
        raise InputError(f"{book.path} has {n_classes} classes: give one --prob for each, or just one for yes or no")
    columns = Columns(
        prob,
        (),
        scale or algorithm.scale,
        algorithm.scale,
        groups=getattr(forecaster, "groups", None) or (),
        features=getattr(forecaster, "features", None) or (),
        other_models=other_models or (),
        amounts=[row_price] if row_price else amount_columns(decision),
        issued_at=issued_at,
        settle_at=settle_at,
        compact=compact_times(forecaster),
    )
    names = forecast_names(algorithm.kind.forecast_name, prob or [""], prefix)
    names += action_names(decision, prefix)
    # The ledger commits before the output appears.
    with (
        keyed_log(file, key, columns, reading, carry=True) as log,
        extending(log.table, out, names, also_read=[Path(ledger)]) as output,
        storing(book, log, is_saved=not forecaster.stream.counts.issued) as session,
    ):
        start = session.learner.stream.counts.issued
        is_limited = capacity or algorithm.period or session.learner.notes.limited_until
        for batch in [log.whole()] if is_limited and log.table.n_rows else batches(log, "Forecasting"):
            new_columns = []
            if len(batch):
                found = book.forecast_many(
                    batch["key"],
                    batch["p"] if algorithm.takes_score else None,
                    groups=batch["groups"],
                    features=batch["features"],
                    at=log.moments(batch["issued_at"]),
                    settle_at=log.moments(batch["settle_at"]),
                    data={"price": batch["data"][row_price]} if row_price else batch["data"],
                    capacity=parse_capacity(capacity, decision),
                    version=version,
                    allow_jump=allow_jump,
                    drop_bad=True,
                )
                drop(log, batch, key, found.dropped)
                bad = [row.place for row in found.dropped]
                kept = np.delete(found.p, bad, axis=0)
                if len(kept) and algorithm.kind.is_probability:
                    new_columns = forecast_columns(kept, len(prob), None, None)
                    if decision:
                        new_columns.append(_as_column(np.delete(found.action, bad).tolist()))
                    if decision and decision.hides:
                        new_columns += [np.delete(found.propensity, bad), np.delete(found.explored, bad)]
                elif len(kept):
                    new_columns = [kept]
            output.add(batch, new_columns)
        new = session.learner.stream.counts.issued - start
    note_rows(log)
    repeated = log.table.n_rows - log.table.n_dropped - log.n_unforecast - new
    return Result({"new": new, "repeated": repeated} | accounting(log), [what_was_issued(new, repeated)], wrote=[out])


def _as_column(actions: list[Any]) -> Any:
    """A repeated key may have an action of earlier costs, or none."""
    return (
        np.ma.masked_array(["" if each is None else each for each in actions], [each is None for each in actions])
        if None in actions
        else np.array(actions)
    )


def observe(
    *,
    ledger: Book,
    file: File = None,
    key: Key,
    outcome: Outcome,
    known_at: Annotated[str | None, option("The time at which each outcome became known.", "COL")] = None,
    allow_jump: AllowJump = False,
    labels: Labels,
    reading: Reading,
) -> Result:
    """Store outcomes, and learn from them. A key that was never forecast is a bad row."""
    book = Ledger(ledger)
    forecaster = forecaster_of(book)
    if isinstance(forecaster, QuantileRecalibrator):
        return of_quantities.observe(book, forecaster, file, key, outcome, reading, known_at, allow_jump)
    counts = Counter(new=0, repeated=0, late=0)
    columns = outcome_columns(forecaster, outcome, labels, known_at)
    with keyed_log(file, key, columns, reading) as log, storing(book, log) as session:
        for batch in filter(len, map(resolved, batches(log, "Storing"))):
            times = log.moments(batch["known_at"])
            found = book.observe_many(batch["key"], batch["y"], at=times, allow_jump=allow_jump, drop_bad=True)
            drop(log, batch, key, found.dropped)
            counts.update(new=found.new, repeated=found.repeated, late=found.late)
    if session.is_to_relearn:
        relearn(book)
    others = {"rows have no outcome yet": log.n_unresolved, "are ties, and stay open": log.n_tied}
    said = what_was_stored(counts["new"], counts["repeated"], counts["late"], others)
    return Result(dict(counts) | accounting(log), [said])
