"""Erasing a person: their rows, what the journal says of those, and the labels that only they had."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from hedgecast.inputs.arrays import Bools, Ints
from hedgecast.inputs.labels import identity
from hedgecast.ledger import checkpoint, events, journal, origins
from hedgecast.ledger.checkpoint import Checkpoint
from hedgecast.ledger.database import Access, Database, Store, short_key
from hedgecast.ledger.keys import BadRow, Keys
from hedgecast.ledger.learner import Learner
from hedgecast.ledger.schema import StoredRows
from hedgecast.ledger.session import Session
from hedgecast.ledger.shedding import delete_rows, drop_from_journal, without_names
from hedgecast.ledger.write import look_up
from hedgecast.saving import dumps, require
from hedgecast.stream.algorithm import Algorithm

UNSWEPT = "unswept"  # A saved text, which is there from an erasure until the free space has been swept.
PAGE_ROWS = 20_000


def ids_of(session: Session, keys: Keys) -> tuple[Ints, tuple[BadRow, ...]]:
    """Of the rows that have these keys, or had them until they were withdrawn. The keys that it drops come second."""
    ids = look_up(session, keys).id
    dropped = keys.settle()
    spelled = {short_key(key) for key, is_good in zip(keys.texts, keys.good, strict=True) if is_good}
    freed = session.database.having("freed_key", session.learner.notes.last_id, "id", "freed_key")
    is_theirs = np.array([short_key(key or "") in spelled for key in freed.freed_key], bool)
    return np.union1d(ids[keys.good], freed.id[is_theirs]), dropped


def erase(session: Session, ids: Ints, reason: str | None) -> None:
    """All that an erasure does to the history and the journal. The learner must then relearn."""
    learner = session.learner
    database = session.database
    stored = database.by_id(ids, *StoredRows.INPUTS, "key", "freed_key", "at_checkpoint")
    require(len(stored) == len(ids), f"another call has just removed some of those rows from {database.location}")
    keys = {freed or key or "" for key, freed in zip(stored.key, stored.freed_key, strict=True)}
    start = Checkpoint.of(database)
    earlier = start and start.learner(database)
    if earlier and (was_open := np.array([cell is not None for cell in stored.at_checkpoint])).any():
        checkpoint.close_as_void(earlier, stored.take(was_open))
    delete_rows(learner, ids)

    new_labels = _new_labels(database, stored)
    is_theirs = _features_of_theirs_alone(learner, stored)
    _forget_labels(learner, earlier, stored, new_labels, is_theirs)
    names = {*keys, *map(short_key, keys), *(label for _, label in new_labels)}
    if is_theirs.any():  # A feature's label is stored as a hash, so it is known only when a reason spells it.
        values = set(learner.algorithm.feature_values(stored.features)[is_theirs].tolist())
        reasons = [reason, *(entry.details.get("reason") for entry in journal.entries(database))]
        words = {word.rstrip(".:!?") for text in reasons for word in re.findall(r"[^\s,;()<>\"']+", text or "")}
        names |= {word for word in words if word and learner.algorithm.feature_value_of(word) in values}
    drop_from_journal(database, ids, keys, names)
    _drop_from_retrainings(database, ids)
    database.drop_digests(None)
    session.record("erase", len(stored), reason=reason and without_names(reason, names))
    database.put_state({UNSWEPT: "true"})


def sweep_if_due(store: Store) -> None:
    """End an erasure, which may be one that was cut short."""
    with store.transaction(Access.READ) as database:
        if not database.state(UNSWEPT):
            return
    try:
        store.sweep()
    except OSError as error:
        raise type(error)(
            f"the erased rows have left the ledger, but copies may remain in its free space, which could not be "
            f"swept: {str(error).partition('. Nothing was changed')[0]}. Run the same erase again, with room on the "
            "disk for a copy of the ledger, and on PostgreSQL as the tables' owner"
        ) from None
    with store.transaction(Access.SAVE) as database:
        database.drop_state(UNSWEPT)


def _new_labels(database: Database, erased: StoredRows) -> dict[tuple[int, str], str]:
    """A label that says nothing, for each attribute's place and label that only these deleted rows had."""
    found: dict[tuple[int, str], str] = {}
    for row, text in zip(erased.id.tolist(), erased.groups, strict=True):
        for place, label in enumerate(json.loads(text or "[]")):
            if name := identity(label):
                found.setdefault((place, name), f"(erased {row})")
    texts = database.distinct_groups() if found else []
    left = {(place, identity(label)) for text in texts for place, label in enumerate(json.loads(text))}
    return {key: new for key, new in found.items() if key not in left}


def _forget_labels(
    learner: Learner,
    earlier: Learner | None,
    erased: StoredRows,
    new_labels: Mapping[tuple[int, str], str],
    is_theirs: Bools,
) -> None:
    """Relearning starts from a warm start or from the checkpoint's learner, either of which may know them.

    If it knows a label well, that is from many other rows, and so it keeps it.
    """
    database = learner.database
    warm = origins.warm_ones(database)
    if not (warm or earlier):
        return
    algorithms = [each.algorithm for each in warm.values()] + ([earlier.algorithm] if earlier else [])
    new_labels = {
        key: new for key, new in new_labels.items() if not any(_knows_well(each, *key) for each in algorithms)
    }
    for algorithm in algorithms:
        if algorithm.groups:
            algorithm.groups.rename(new_labels)
        algorithm.forget_features(_records_for(algorithm, erased), is_theirs)
    database.put_state({name: dumps(forecaster) for name, forecaster in warm.items()})
    if earlier is None:
        return
    attributes = learner.algorithm.groups.attributes if learner.algorithm.groups else []
    for monitor in vars(earlier.monitors).values():
        monitor.rename_groups({(attributes[place], name): new for (place, name), new in new_labels.items()})
    database.put_state(earlier.texts(checkpoint.PREFIX))
    pruned = database.having("pruned", learner.notes.last_id, "id", "groups")
    if new_labels and pruned:
        database.update(pruned.id, StoredRows.of(groups=[_renamed(text or "", new_labels) for text in pruned.groups]))


def _knows_well(algorithm: Algorithm, place: int, label: str) -> bool:
    number = algorithm.groups and algorithm.groups.number_of(place, label)
    return bool(number and algorithm.knows_well(number))


def _renamed(groups: str, new_labels: Mapping[Any, str]) -> str:
    labels = enumerate(json.loads(groups))
    return json.dumps([new_labels.get((place, identity(label)), label) for place, label in labels])


def _records_for(algorithm: Algorithm, stored: StoredRows) -> Any:
    """Records that have only the rows' features and amounts."""
    records = np.zeros((len(stored), algorithm.record_width))
    if len(places := algorithm.feature_places()):
        records[:, places] = stored.features
    if stored.cells["amounts"][0] is not None:
        algorithm.note_amounts(records, stored.amounts)
    return records


def _features_of_theirs_alone(learner: Learner, erased: StoredRows) -> Bools:
    """For each of these deleted rows and each feature: whether no row that is left has its value."""
    algorithm = learner.algorithm
    if not len(algorithm.feature_places()):
        return np.zeros((len(erased), 0), bool)
    own = algorithm.feature_values(erased.features)
    is_shared = np.zeros(own.shape, bool)
    for page in learner.database.pages(learner.notes.last_id, PAGE_ROWS, "id", "features"):
        columns = zip(own.T, algorithm.feature_values(page.features).T, strict=True)
        is_shared |= np.column_stack([np.isin(theirs, others) for theirs, others in columns])
    return ~is_shared


def _drop_from_retrainings(database: Database, ids: Ints) -> None:
    for entry in journal.entries(database, "retrained"):
        warm = events.warm_rows_in(entry.details, entry.rows)
        if (is_theirs := np.isin(warm[:, 0], ids)).any():
            details = entry.details | {"warm": events.warm_rows_as_text(warm[~is_theirs])}
            database.change_batch(entry.batch, size=int(np.count_nonzero(~is_theirs)), details=json.dumps(details))
