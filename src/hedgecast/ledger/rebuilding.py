"""Learning again from a ledger's whole history, and copying a ledger to another store."""

import json
import math
import warnings

import numpy as np

from hedgecast.inputs.times import Moment, moment, show
from hedgecast.ledger import repairs
from hedgecast.ledger.database import TABLES, Database, Store
from hedgecast.ledger.learner import Learner
from hedgecast.ledger.relearning import Relearning
from hedgecast.ledger.session import Session
from hedgecast.online.context import ContextRecalibration
from hedgecast.online.forecaster import Forecaster
from hedgecast.saving import dumps, loads, require, usable_text
from hedgecast.stream.draws import Draws

COPIED_ROWS = 20_000
EVENTS = ("advance", "retrained", "acknowledge")


def start(store: Store, forecaster: Forecaster) -> None:
    """Make a new ledger, with a copy of the forecaster."""
    text = usable_text(forecaster)
    with store.transaction(write=True, create=True) as database:
        _lay_out(database, forecaster)
        database.count_from(forecaster.stream.counts.issued, 1)
        database.put_state({"origin": text})
        Learner(database, loads(text, "it")).save()


def copy(session: Session, target: Store) -> None:
    """Write all that this session sees into a new ledger."""
    notes = session.learner.notes
    with target.transaction(write=True, create=True) as database:
        _lay_out(database, session.learner.forecaster)
        for table in TABLES:
            for page in session.database.whole_table(table, COPIED_ROWS):
                database.insert(table, page)
        database.put_state({"generation": str(session.learner.generation)})
        database.count_from(notes.last_id + 1, notes.last_batch + 1)


def rebuild(
    session: Session, forecaster: Forecaster | None, without: set[int], back_to: Moment | None, reason: str | None
) -> None:
    """Replace the session's learner by one that has been through the history as it now stands."""
    old = session.learner
    database = session.database
    database.lock_state(wait=True)
    latest, unit = (math.inf, old.stream.clock.unit) if back_to is None else moment(back_to, "back_to")
    require(
        unit == old.stream.clock.unit, f"this ledger keeps time in {old.stream.clock.unit}, so it cannot take {unit}"
    )
    journal = [(batch, kind, size, json.loads(text or "{}")) for batch, kind, _, size, text in database.entries()]
    without = without | {batch for batch, kind, _, details in journal if kind == "advance" and details["to"] > latest}
    earlier = [details for _, kind, _, details in journal if kind == "rebuild"]
    left_out = {batch for details in earlier for batch in details["without"]}
    without -= left_out
    kinds = {batch: kind for batch, kind, _, _ in journal}
    removed = {key: was for batch in without for key, was in _undo(database, batch, kinds.get(batch)).items()}

    # A forecaster with other settings would have issued other forecasts, and it is those that its promise is about.
    first_id, _ = database.id_range()
    own_from = max((details["before_id"] for details in earlier if details["settings"]), default=0)
    if forecaster is not None:
        _check_same_inputs(old.forecaster, forecaster)
        _replace_origin(database, forecaster, old.notes.last_batch)
        own_from = old.notes.last_id + 1
    learner = Learner(database, _origin(database, old.forecaster))
    _skip_to(learner, old.notes.last_id + 1 if first_id is None else first_id)
    learner.dated = old.dated
    if isinstance(learner.algorithm, ContextRecalibration) and isinstance(old.algorithm, ContextRecalibration):
        learner.algorithm.learned_as_labels = old.algorithm.learned_as_labels  # The history was stored that way.
    database.drop_open(None)
    relearning = Relearning(learner, old, own_from, without, latest)
    for batch, kind, size, details in journal:
        if kind in EVENTS and batch not in left_out | without:
            relearning.run_to(details["before_id"] - 1)
            repairs.apply(learner, kind, size, details)
    relearning.finish()
    if not without and back_to is None:  # Format 1 has no record of the calls that only moved the clock.
        learner.stream.clock.restore(old.stream.clock.dump())

    # The forecasts that were issued while a row was wrong knew no more of it than if it had been open.
    notes = learner.notes
    if forecaster is None:
        notes.extra_open = old.notes.extra_open + old.notes.unlearned * old.notes.last_id - old.notes.unlearned_ids
        learner.stream.counts.sum_open += notes.extra_open
    notes.reports = old.notes.reports
    notes.last_batch = old.notes.last_batch
    learner.generation = old.generation
    session.learner = learner
    session.record(
        "rebuild",
        0 if first_id is None else notes.last_id + 1 - first_id,
        reason=reason,
        before_id=notes.last_id + 1,
        settings=forecaster and repr(forecaster),
        without=sorted(without),
        back_to=None if back_to is None else show(latest, unit),
        removed=removed,
    )
    learner.save()


def _undo(database: Database, batch: int, kind: str | None) -> dict[str, int]:
    """Take a batch out of the history, and return any outcomes that it had brought."""
    if kind in EVENTS:
        return {}
    require(kind in (None, "forecast", "outcome"), f"batch {batch} is a repair: undo it with another repair")
    ids = database.in_batch("batch", batch, "id")["id"]
    if ids:  # The forecasts stay as they were issued, but they are void.
        database.update(
            np.array(ids), {"void": [1] * len(ids)} | dict.fromkeys(("known_at", "informs"), [None] * len(ids))
        )
        return {}
    found = database.in_batch("outcome_batch", batch, "id", "key", "outcome")
    require(found["id"] or kind, f"{database.location} has no batch {batch}: `hedgecast ledger log` lists them")
    if found["id"]:
        blank = ("outcome", "known_at", "informs", "outcome_batch")
        database.update(np.array(found["id"]), dict.fromkeys(blank, [None] * len(found["id"])))
    return dict(zip(found["key"], found["outcome"], strict=True))


def _replace_origin(database: Database, forecaster: Forecaster, last_batch: int) -> None:
    """The earlier one is kept under another name."""
    texts = {"origin": usable_text(forecaster)}
    if had := database.state("origin").get("origin"):
        texts[f"origin until batch {last_batch}"] = had
        if _is_warm(loads(had, "its first state")) and not _is_warm(forecaster):
            warnings.warn(
                "this ledger began from a warm start, which the new settings lack: it has learned its own rows alone. "
                "To keep one, pass a forecaster that `fit` has warmed up",
                stacklevel=1,
            )
    database.put_state(texts)


def _is_warm(forecaster: Forecaster) -> bool:
    fresh = type(forecaster)(**forecaster.settings())
    return not all(map(np.array_equal, forecaster.algorithm.state, fresh.algorithm.state))


def _origin(database: Database, current: Forecaster) -> Forecaster:
    """The forecaster as it was when the ledger began."""
    if "origin" not in (texts := database.state("origin")):
        warnings.warn(
            "this ledger began in format 1, which kept neither a warm start nor a reset of the tracker, so it is "
            "relearned from its rows alone",
            stacklevel=1,
        )
        fresh = type(current)(**current.settings())
        fresh.stream.draws = Draws(current.stream.draws.entropy)
        texts = {"origin": dumps(fresh)}
        database.put_state(texts)
    found: Forecaster = loads(texts["origin"], f"the first state in {database.location}")
    return found


def _skip_to(learner: Learner, first_id: int) -> None:
    """Ids and row numbers go on from those of a warm start, even if it is gone."""
    counts = learner.stream.counts
    require(counts.issued <= first_id, "the new forecaster must be a fresh one, or one that only `fit` has warmed up")
    learner.notes.skipped = first_id - counts.issued
    counts.voided += first_id - counts.issued
    counts.dropped += first_id - counts.issued
    counts.issued = first_id
    learner.notes.last_id = first_id - 1


def _check_same_inputs(old: Forecaster, new: Forecaster) -> None:
    require(isinstance(new, Forecaster), f"rebuild needs a forecaster, not {new!r:.80}")
    for name in ("groups", "features", "models", "scale", "takes_score"):
        had, has = (getattr(each, name, 1 if name == "models" else None) for each in (old, new))
        require(had == has, f"the history was stored with {name}={had!r}, so the new forecaster cannot have {has!r}")
    had, has = (each.decision.columns if each.decision else () for each in (old, new))
    require(had == has, f"the history was stored for costs that vary with {list(had)}, and not with {list(has)}")
    shapes = {(each.algorithm.n_classes, each.algorithm.gives_vector) for each in (old, new)}
    require(len(shapes) == 1, f"the new forecaster must be of the same kind, with {old.algorithm.n_classes} classes")
    if old.stream.counts.issued:
        new.stream.clock.check_unit(old.stream.clock.unit, 0)


def _lay_out(database: Database, forecaster: Forecaster) -> None:
    algorithm = forecaster.algorithm
    has_vectors = algorithm.n_classes > 2 or not getattr(algorithm, "knows_classes", True)
    database.lay_out(has_vectors or algorithm.n_models > 1, algorithm.gives_vector)
