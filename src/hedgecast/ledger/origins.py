"""The forecaster that a ledger's history is learned from, and those that it has replaced."""

from collections.abc import Iterator

import numpy as np

from hedgecast.inputs import InputError
from hedgecast.ledger import journal
from hedgecast.ledger.database import Database
from hedgecast.migrate.histories import lost_origin
from hedgecast.online.guarded import Guarded
from hedgecast.saving import dumps, loads, require, usable_text
from hedgecast.stream.streaming import Streaming

EARLIER = "origin until batch "  # And then the last batch before the rebuild that replaced it.


def present_one(database: Database, current: Streaming) -> Streaming:
    """The forecaster as it was before the ledger's first row."""
    if "origin" not in database.state("origin"):
        database.put_state({"origin": dumps(lost_origin(current))})
    return _loaded(database, "origin")


def replaced_by(database: Database, rebuild: int) -> Streaming | None:
    """The one that the rebuild of this batch replaced. An earlier release may have lost it."""
    kept = [int(name.removeprefix(EARLIER)) for name in database.state_names() if name.startswith(EARLIER)]
    last = max((batch for batch in kept if batch < rebuild), default=None)
    return None if last is None else _loaded(database, f"{EARLIER}{last}")


def earlier_ones(database: Database) -> Iterator[tuple[int, Streaming]]:
    """Each that has been replaced, oldest first, after the first id that it did not issue."""
    for entry in journal.entries(database, "rebuild"):
        if entry.details["settings"] and (forecaster := replaced_by(database, entry.batch)):
            yield entry.details["before_id"], forecaster


def replace(database: Database, current: Streaming, new: Streaming, rebuild: int) -> None:
    """Put another in its place, and keep the one that was there."""
    had, has = (
        set(decision.hides) if (decision := getattr(each, "decision", None)) else set() for each in (current, new)
    )
    if had and had != has and database.has_propensities():
        raise InputError(
            f"the history has forecasts for which {sorted(had, key=str)} hid the outcome, and which were explored for "
            "that. So the new decision must hide just those: for another, start a new ledger"
        )
    present_one(database, current)
    database.put_state({f"{EARLIER}{rebuild - 1}": database.state("origin")["origin"], "origin": usable_text(new)})


def warmed(database: Database, current: Streaming, new: Streaming, start: Streaming | None) -> Streaming:
    """A forecaster with new settings, with what the ledger had learned before its first row unless it has its own.

    That is in `start`, or else in the present one. Only the tracker carries over, since the promise starts afresh.
    """
    _check_same_inputs(current, new)
    start = start or present_one(database, current)
    if _is_warm(new) or not _is_warm(start):
        return new
    found: Streaming = loads(usable_text(new), "it")
    if not (isinstance(found.algorithm, Guarded) and type(found) is type(start)):
        raise InputError(
            f"this ledger has learned from rows that it does not hold, by a warm start or before a pruning, and a "
            f"{type(new).__name__} with other settings cannot take that over. Nothing was changed. Start a new ledger"
        )
    found.algorithm.take_tracker_of(start.algorithm)
    found.stream.counts.add_void(start.stream.counts.issued)
    return found


def warm_ones(database: Database) -> dict[str, Streaming]:
    """The present one and those that it has replaced, if they had learned anything, by their saved texts' names."""
    found = {name: _loaded(database, name) for name in database.state_names() if name.startswith("origin")}
    return {name: forecaster for name, forecaster in found.items() if _is_warm(forecaster)}


def _loaded(database: Database, name: str) -> Streaming:
    found: Streaming = loads(database.state(name)[name], f"the first state in {database.location}")
    return found


def _is_warm(forecaster: Streaming) -> bool:
    fresh = type(forecaster)(**forecaster.settings())
    pairs = zip(forecaster.algorithm.state, fresh.algorithm.state, strict=False)  # Their features may differ.
    return not all(np.array_equal(own, new) for own, new in pairs if own.shape == new.shape)


def _check_same_inputs(old: Streaming, new: Streaming) -> None:
    require(
        old.algorithm.kind == new.algorithm.kind,
        f"the new forecaster must be of the same kind as {old!r}, with as many classes",
    )
    for name in ("groups", "features", "models", "scale", "takes_score"):
        had, has = (getattr(each, name, 1 if name == "models" else None) for each in (old, new))
        require(had == has, f"the history was stored with {name}={had!r}, so the new forecaster cannot have {has!r}")
    had, has = list(old.amount_columns), list(new.amount_columns)
    require(had == has, f"the history was stored for costs that vary with {had}, and not with {has}")
    if old.stream.counts.issued:
        new.stream.clock.check_unit(old.stream.clock.unit, 0)
