"""A ledger's history as a table for people and programs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.times import Unit, as_times
from hedgecast.kinds import Kind, Quantiles
from hedgecast.ledger import actions, origins
from hedgecast.ledger.database import Access, Database, Store
from hedgecast.ledger.hiding import Acted, taken_with
from hedgecast.ledger.learner import Present
from hedgecast.ledger.schema import NO_BATCH, RuledRows, StoredRows
from hedgecast.ledger.status import pages
from hedgecast.online.quantiles import QuantileRecalibrator
from hedgecast.stream.settling import UNKNOWN
from hedgecast.stream.streaming import Streaming

COLUMNS = [name for name in StoredRows.columns if name not in ("id", "features", "pruned", "at_checkpoint")]


def tables(store: Store, present: Present) -> Iterator[Any]:
    """The history as PyArrow tables, a page at a time. An empty ledger gives one with no rows."""
    with store.transaction(Access.READ) as database:
        names = action_names(database, present.forecaster)
    is_empty = True
    for stored, issued in pages(store, present, *COLUMNS):
        is_empty = False
        yield table_of(present, stored, issued, names)
    if is_empty:
        yield table_of(present, RuledRows(dict.fromkeys([*StoredRows.columns, *RuledRows.columns], ())), [], names)


def action_names(database: Database, forecaster: Streaming) -> list[Any]:
    """Those of every decision that a ledger has had."""
    if isinstance(forecaster, QuantileRecalibrator):
        return [0.0]  # Any number.
    decisions = map(actions.decision_of, [forecaster, *(each for _, each in origins.earlier_ones(database))])
    return [name for decision in decisions if decision for name in decision.actions]


def table_of(present: Present, stored: RuledRows, issued: list[Any], names: list[Any]) -> Any:
    """Some rows' `COLUMNS`, given the actions that were `issued` with them, and the `action_names`."""
    import pyarrow as pa  # It is slow to import, and a service may never need it.

    forecaster = present.forecaster
    algorithm = forecaster.algorithm
    unit = forecaster.stream.clock.unit
    columns = {
        "key": pa.array([freed or key for key, freed in zip(stored.key, stored.freed_key, strict=True)], pa.string())
    }
    if algorithm.takes_score:
        columns |= _numbered("score", stored.score, algorithm.kind)
    columns |= _numbered(algorithm.kind.forecast_name, stored.forecast, algorithm.kind)
    columns["action"] = _actions(issued, names)
    is_silent = stored.outcome == UNKNOWN
    columns["outcome"] = pa.array(
        np.where(is_silent, 0, stored.outcome).astype(algorithm.kind.outcome_type), mask=is_silent
    )
    decision = actions.decision_of(forecaster)
    acted = Acted.of(decision, stored, issued) if decision and decision.hides else None
    is_hidden = np.zeros(len(stored), bool) if acted is None else acted.is_unseen
    marks = [stored.void, is_hidden, stored.expired, is_silent]
    states = np.select(marks, ["void", "hidden", "expired", "open"], "resolved")
    columns["state"] = pa.array(states.tolist(), pa.string())
    columns["issued_at"] = _times(stored.given_at, unit)
    given = stored.given_known_at
    columns["known_at"] = _times(np.where(np.isnan(given), stored.counts_as_known_at, given), unit)
    columns["version"] = pa.array(stored.version, pa.string())
    for name, numbers in (("batch", stored.batch), ("outcome_batch", stored.outcome_batch)):
        columns[name] = pa.array(numbers, mask=numbers == NO_BATCH)
    columns["stamped_at"] = _times(stored.counts_as_issued_at, unit)
    columns["settle_at"] = _times(stored.settle_at, unit)
    columns["deadline"] = _times(stored.deadline(forecaster.stream.settling.age), unit)
    columns["taken"] = _actions(taken_with(stored, issued), names)
    if algorithm.period is not None:
        columns["raw_action"] = _actions(actions.of_cells(stored.raw_action), names)
    if acted is not None:
        columns["propensity"] = pa.array(acted.issued.propensity)
        columns["explored"] = pa.array(acted.issued.explored)

    # The user's own columns come after the key and at the end, each under a name that no other has.
    groups: dict[str, Any] = {}
    for name, coded in (stored.labels(algorithm) or {}).items():
        texts = pa.array([None if label is None else str(label) for label in coded.labels], pa.string())
        groups[unused(name, "group_", [*columns, *groups])] = texts.take(coded.codes)
    for place, name in enumerate(forecaster.amount_columns):
        columns[unused(name, "data_", [*columns, *groups])] = stored.amounts[:, place] if stored else np.empty(0)
    return pa.table({"key": columns["key"]} | groups | columns)


def _actions(issued: Sequence[Any], names: list[Any]) -> Any:
    """Actions are of the one kind that all the `names` which the ledger has had are of, and otherwise text."""
    import pyarrow as pa

    for kinds, arrow_type in (({bool}, pa.bool_()), ({int}, pa.int64()), ({int, float}, pa.float64())):
        if names and set(map(type, names)) <= kinds:
            return pa.array(issued, arrow_type)
    return pa.array([None if action is None else str(action) for action in issued], pa.string())


def _numbered(stem: str, values: Floats, kind: Kind) -> dict[str, Floats]:
    if values.ndim == 1:
        return {stem: values}
    suffixes = kind.suffixes if isinstance(kind, Quantiles) else range(values.shape[1])
    return {f"{stem}_{suffix}": each for suffix, each in zip(suffixes, values.T, strict=True)}


def _times(times: Floats, unit: Unit) -> Any:
    import pyarrow as pa

    is_blank = ~np.isfinite(times)
    return pa.array(as_times(np.where(is_blank, 0, times), unit), mask=is_blank)


def unused(name: str, prefix: str, taken: list[str]) -> str:
    """A column's name, with the prefix in front for as long as another column has it."""
    while name.lower() in map(str.lower, taken):
        name = prefix + name
    return name
