"""The commands for mistakes, retraining and alarms."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from hedgecast.cli.command import Result
from hedgecast.cli.forecasters import Forecasting
from hedgecast.cli.ledger import quantities as of_quantities
from hedgecast.cli.ledger.daily import chosen_forecaster
from hedgecast.cli.ledger.rows import Book, Key, drop, keyed_log, outcome_columns, storing, what_was_mended
from hedgecast.cli.options import (
    Acting,
    File,
    Labels,
    OtherModels,
    OtherScale,
    Outcome,
    Reading,
    Stakes,
    option,
    parse_age,
    parse_moment,
)
from hedgecast.cli.reading import accounting, batches, note_rows, resolved
from hedgecast.decide.decision import Decision
from hedgecast.inputs import InputError
from hedgecast.inputs.labels import identity
from hedgecast.inputs.times import show
from hedgecast.ledger import compiling
from hedgecast.ledger.actions import decision_of
from hedgecast.ledger.handle import forecaster_of
from hedgecast.ledger.keys import Keys
from hedgecast.ledger.ledger import Ledger
from hedgecast.ledger.results import Repaired
from hedgecast.ledger.write import look_up
from hedgecast.online.quantiles import QuantileRecalibrator
from hedgecast.tables.batches import Batch
from hedgecast.tables.columns import Columns
from hedgecast.tables.log import Log

MOST_NAMED = 5

Reason = Annotated[str | None, option("Why, for the log.", "TEXT")]


def correct(
    *,
    ledger: Book,
    file: File = None,
    key: Key,
    outcome: Outcome,
    reason: Reason = None,
    labels: Labels,
    reading: Reading,
) -> Result:
    """Replace the outcomes of the keys in a file. No forecast changes."""
    book = Ledger(ledger)
    if isinstance(forecaster := forecaster_of(book), QuantileRecalibrator):
        return of_quantities.correct(book, forecaster, file, key, outcome, reading, reason)
    columns = outcome_columns(forecaster, outcome, labels)
    with keyed_log(file, key, columns, reading) as log:
        return _repair(book, log, key, lambda rows: book.correct(rows["key"], rows["y"], reason=reason, drop_bad=True))


def void(*, ledger: Book, file: File = None, key: Key, reason: Reason = None, reading: Reading) -> Result:
    """Say that the keys in a file have no outcome and will get none, as for orders that were only tests."""
    book = Ledger(ledger)
    with keyed_log(file, key, Columns(), reading) as log:
        return _repair(book, log, key, lambda rows: book.void(rows["key"], reason=reason, drop_bad=True))


def override(
    *,
    ledger: Book,
    file: File = None,
    key: Key,
    action: Annotated[str, option("The column of the actions that were really taken.", "COL")],
    reason: Reason = None,
    reading: Reading,
) -> Result:
    """Say that a person or a rule took other actions than those issued, for the keys in a file."""
    book = Ledger(ledger)
    decision = decision_of(forecaster_of(book))

    def mend(rows: Batch) -> Repaired:
        names = [_action_called(decision, text) for text in rows["action"].labels]
        return book.override(rows["key"], [names[code] for code in rows["action"].codes], reason=reason, drop_bad=True)

    with keyed_log(file, key, Columns(), reading, labels={"action": action}) as log:
        return _repair(book, log, key, mend)


def rebuild(
    *,
    ledger: Book,
    without: Annotated[
        list[int] | None, option("Take out this batch of `ledger log`, or undo this repair. Repeatable.", "N")
    ] = None,
    back_to: Annotated[str | None, option("Wind the clock back: any later time was mistyped.", "TIME")] = None,
    settle_after: Annotated[str | None, option("Relearn with this age, in place of the old one.", "AGE")] = None,
    expire_after: Annotated[str | None, option("The same, for this age.", "AGE")] = None,
    on_expiry: Annotated[str | None, option("Relearn with this meaning of silence: drop, or a class.", "WHAT")] = None,
    model: Annotated[Path | None, option("Relearn with this saved, fresh forecaster.", "FILE", None, "--from")] = None,
    allow_jump: Annotated[
        bool, option("Confirm a --back-to that would move many times.", None, None, "--allow-jump")
    ] = False,
    reason: Reason = None,
    stakes: Stakes,
    acting: Acting,
) -> Result:
    """Learn again from the history as it now stands. Settings that are not given stay as they are."""
    book = Ledger(ledger)
    old = forecaster_of(book)
    changes: dict[str, Any] = {}
    if settle_after or expire_after:
        changes["settle_after"] = parse_age(settle_after, "--settle-after")
        changes["expire_after"] = parse_age(expire_after, "--expire-after")
    if on_expiry:
        changes["on_expiry"] = int(on_expiry) if on_expiry.isdecimal() else on_expiry
    if decision := _new_decision(decision_of(old), stakes, acting):
        changes["decision"] = decision
    changes |= acting.settings(decision or decision_of(old))
    if model and changes:
        raise InputError("--from brings its own settings: leave out the other options")
    if unknown := changes.keys() - old.settings().keys():
        raise InputError(f"a {type(old).__name__} takes no {unknown.pop()}")
    new: Any = type(old)(**old.settings() | changes) if changes else None
    if model:
        new = chosen_forecaster(model, 2, 1, "probability", None, Forecasting(), Stakes(), Acting())
    book.rebuild(
        new,
        without=without or (),
        back_to=None if back_to is None else parse_moment(back_to, "--back-to"),
        reason=reason,
        allow_jump=allow_jump,
    )
    now = forecaster_of(book)
    entry = [entry for entry in book.log() if entry.kind == "rebuild"][-1]
    said = f"Relearned from {entry.rows:,} forecasts, with {now!r}."
    if without:
        said += f" Took out {len(entry.details['removed']):,} outcomes. Any forecasts of those batches are void."
        for batch, count in entry.details["stand"][:MOST_NAMED]:
            said += f" {count:,} outcomes stand, since batch {batch} reported them too."
    if without or back_to or new:
        said += f" `--without {entry.batch}` undoes this."
    if now.stream.clock.unit != "rows" and entry.rows:
        said += f" The clock stands at {show(now.stream.clock.now, now.stream.clock.unit)}."
    return Result({"rows": entry.rows, "forecaster": repr(now)}, [said])


def retrained(
    *,
    ledger: Book,
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="The new model's scores for recent keys, to warm up on.")
    ] = None,
    version: Annotated[str | None, option("What to record with the forecasts from now on.", "NAME")] = None,
    key: Annotated[str | None, option("With FILE: the column of keys.", "COL")] = None,
    prob: Annotated[list[str] | None, option("With FILE: the column of scores, or one for each class.", "COL")] = None,
    other_models: OtherModels = None,
    scale: OtherScale = None,
    reading: Reading,
) -> Result:
    """Say that the model is a new one, so that the tracker forgets the old one's faults."""
    book = Ledger(ledger)
    if not (file or reading.query or key or prob):
        book.retrained(version)
        return Result({"warmed_on": 0}, ["The tracker starts afresh."])
    if not ((file or reading.query) and key and prob):
        raise InputError("to warm the tracker up, give FILE, --key and --prob together")
    forecaster = forecaster_of(book)
    compiling.for_retraining(forecaster.stream)
    wanted = forecaster.algorithm.scale
    columns = Columns(prob, (), scale or wanted, wanted, other_models=other_models or ())
    with keyed_log(file, key, columns, reading) as log, storing(book, log, is_saved=True) as session:
        if not log.table.n_rows:
            raise InputError(f"{log.table.name} has no rows")
        rows = log.whole()
        keys = Keys(rows["key"], "keys", drop_bad=True)
        look_up(session, keys)
        drop(log, rows, key, keys.settle())
        if not len(rows):
            raise InputError(f"{book.path} has none of the keys in {log.table.name}")
        count = book.retrained(version, keys=rows["key"], p=rows["p"])
    note_rows(log)
    rest = f" The other {len(rows) - count:,} are open, void, or have no outcome." * (count < len(rows))
    return Result(
        {"warmed_on": count} | accounting(log), [f"The tracker starts afresh, warmed on {count:,} rows.{rest}"]
    )


def acknowledge(*, ledger: Book, reason: Reason = None) -> Result:
    """Turn off any alarm that is on. A fault that lasts raises it again."""
    was_on = Ledger(ledger).acknowledge(reason)
    return Result({"acknowledged": was_on}, ["The alarm is off, and watches afresh." if was_on else "No alarm is on."])


def advance(*, ledger: Book, to: Annotated[str, option("A number, or a date such as 2025-03-31.", "TIME")]) -> Result:
    """Let time pass without a forecast, so that rows settle or expire."""
    moment = parse_moment(to, "--to")
    Ledger(ledger).advance(moment)
    return Result({"to": moment}, [f"The ledger has reached {to}."])


def _action_called(decision: Decision | None, text: Any) -> Any:
    """The action that a user's text names, in any letter case if only one fits. Otherwise the text."""
    actions = decision.actions if decision else []
    exact = [action for action in actions if identity(action) == identity(text)]
    alike = exact or [action for action in actions if str(action).casefold() == str(text).strip().casefold()]
    return alike[0] if len(alike) == 1 else text


def _new_decision(old: Decision | None, stakes: Stakes, acting: Acting) -> Decision | None:
    """What the options make of a ledger's decision, if they change it. It keeps whatever they do not give."""
    if old is None or stakes != Stakes():
        return stakes.decision(acting.hides or [str(action) for action in (old.hides if old else ())] or None)
    if not acting.hides:
        return None
    return Decision(**old.settings() | {"hides": [_action_called(old, text) for text in acting.hides]})


def _repair(book: Ledger, log: Log, key: str, mend: Callable[[Batch], Repaired]) -> Result:
    counts = Counter(changed=0, unchanged=0, need_rebuild=0)
    with storing(book, log, is_saved=True):
        for batch in batches(log, "Mending"):
            if len(rows := resolved(batch) if log.columns.outcome else batch):
                found = mend(rows)
                drop(log, rows, key, found.dropped)
                counts.update(changed=found.changed, unchanged=found.unchanged, need_rebuild=found.need_rebuild)
    note_rows(log)
    return Result(dict(counts) | accounting(log), [what_was_mended(**counts)])
